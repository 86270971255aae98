//! HTTP's content codings: reading their names, decoding a body in small steps, and encoding one whole.

use std::io::{self, Write};

use bytes::{Buf, Bytes};
use compression_codecs::core::util::{PartialBuffer, WriteBuffer};
use compression_codecs::zstd::params::DParameter;
use compression_codecs::{DecodeV2, GzipDecoder, ZlibDecoder, ZstdDecoder};
use flate2::Compression;
use flate2::write::{GzEncoder, ZlibEncoder};
use http::HeaderMap;
use http::header::{ACCEPT_ENCODING, CONTENT_ENCODING};

/// A zstd frame says how much memory its decoder must keep. RFC 9659 limits that to 8 MiB in HTTP.
const MAX_ZSTD_WINDOW_LOG: u32 = 23;
/// Both bound the time of one step, since a little input can give much output, and much input none.
const STEP_INPUT_BYTES: usize = 4 << 10;
const STEP_OUTPUT_BYTES: usize = 32 << 10;
/// Level 1 has fixed codes, with which a list of numbers hardly shrinks.
const DEFLATE_LEVEL: Compression = Compression::new(2);
const MAX_QUOTED_CHARS: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Coding {
    Zstd,
    Gzip,
    Deflate,
}

/// The start of a `Content-Encoding` that names another coding, or more than one.
#[derive(Debug, PartialEq, Eq)]
pub struct UnknownCoding(pub String);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DecodeError {
    Corrupt,
    WindowTooLarge,
}

impl Coding {
    /// The cheapest to write comes first.
    const ALL: [Self; 3] = [Self::Zstd, Self::Gzip, Self::Deflate];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Zstd => "zstd",
            Self::Gzip => "gzip",
            Self::Deflate => "deflate",
        }
    }

    fn named(name: &str) -> Option<Self> {
        let name = if name.eq_ignore_ascii_case("x-gzip") { "gzip" } else { name };
        Self::ALL.into_iter().find(|coding| coding.as_str().eq_ignore_ascii_case(name))
    }

    /// The coding of the body that has these headers. `None` if it isn't encoded.
    pub fn of_body(headers: &HeaderMap) -> Result<Option<Self>, UnknownCoding> {
        if !headers.contains_key(CONTENT_ENCODING) {
            return Ok(None);
        }
        let lines = headers.get_all(CONTENT_ENCODING).iter().map(|line| line.to_str().unwrap_or("?"));
        let names = lines.flat_map(|line| line.split(',')).map(str::trim);
        let names: Vec<_> = names.filter(|name| !name.is_empty() && !name.eq_ignore_ascii_case("identity")).collect();
        let unknown = || UnknownCoding(names.join(", ").chars().take(MAX_QUOTED_CHARS).collect());
        match names[..] {
            [] => Ok(None),
            [name] => Self::named(name).map(Some).ok_or_else(unknown),
            _ => Err(unknown()),
        }
    }

    /// The cheapest coding that a request's `Accept-Encoding` names and doesn't rule out.
    pub fn accepted_by(headers: &HeaderMap) -> Option<Self> {
        let lines = headers.get_all(ACCEPT_ENCODING).iter().filter_map(|line| line.to_str().ok());
        let accepted = lines.flat_map(|line| line.split(',')).filter_map(|entry| {
            let (name, weight) = entry.split_once(';').unwrap_or((entry, "q=1"));
            let weight: f32 = weight.split_once('=')?.1.trim().parse().ok()?;
            Self::named(name.trim()).filter(|_| weight > 0.0)
        });
        accepted.min_by_key(|&coding| coding as u8)
    }

    /// Encodes for speed rather than size.
    pub fn encode(self, body: &[u8]) -> io::Result<Vec<u8>> {
        match self {
            Self::Zstd => zstd::bulk::compress(body, 1),
            Self::Gzip => {
                let mut encoder = GzEncoder::new(Vec::new(), DEFLATE_LEVEL);
                encoder.write_all(body).and_then(|()| encoder.finish())
            }
            Self::Deflate => {
                let mut encoder = ZlibEncoder::new(Vec::new(), DEFLATE_LEVEL);
                encoder.write_all(body).and_then(|()| encoder.finish())
            }
        }
    }
}

/// Decodes a body that arrives in pieces, in constant memory. Its user bounds the total, and can stop after any step.
pub struct Decoder {
    codec: Box<dyn DecodeV2 + Send + Sync>,
    input: Bytes,
    output: Box<[u8]>,
    /// The last step filled `output`, so the codec may be holding more.
    is_backed_up: bool,
    /// A body may be several gzip members or zstd frames, one after another.
    is_between_frames: bool,
}

impl Decoder {
    pub fn new(coding: Coding) -> Self {
        let codec: Box<dyn DecodeV2 + Send + Sync> = match coding {
            Coding::Zstd => Box::new(ZstdDecoder::new_with_params(&[DParameter::window_log_max(MAX_ZSTD_WINDOW_LOG)])),
            Coding::Gzip => Box::new(GzipDecoder::new()),
            Coding::Deflate => Box::new(ZlibDecoder::new()),
        };
        let output = vec![0; STEP_OUTPUT_BYTES].into();
        Self { codec, input: Bytes::new(), output, is_backed_up: false, is_between_frames: true }
    }

    /// Gives it the next piece of the body. Call it only when it `needs_input`.
    pub fn push(&mut self, input: Bytes) {
        debug_assert!(self.needs_input());
        self.input = input;
    }

    pub fn needs_input(&self) -> bool {
        self.input.is_empty() && !self.is_backed_up
    }

    pub fn unread_bytes(&self) -> usize {
        self.input.len()
    }

    /// Whether the body could end here, and not have been cut off.
    pub fn is_complete(&self) -> bool {
        self.is_between_frames && self.needs_input()
    }

    /// Decodes a little more, and returns what that gave, which may be nothing.
    pub fn step(&mut self) -> Result<&[u8], DecodeError> {
        if self.needs_input() {
            return Ok(&[]);
        }
        let mut input = PartialBuffer::new(&self.input[..self.input.len().min(STEP_INPUT_BYTES)]);
        let mut output = WriteBuffer::new_initialized(&mut self.output);
        let has_frame_ended = match self.input.is_empty() {
            true => self.codec.flush(&mut output).map(|_| false)?,
            false => self.codec.decode(&mut input, &mut output)?,
        };
        let (read, written) = (input.written_len(), output.written_len());
        if has_frame_ended {
            self.codec.reinit()?;
        } else if read + written == 0 && !self.input.is_empty() {
            return Err(DecodeError::Corrupt);
        }
        self.input.advance(read);
        self.is_between_frames = has_frame_ended;
        self.is_backed_up = !has_frame_ended && written == self.output.len();
        Ok(&self.output[..written])
    }
}

impl From<io::Error> for DecodeError {
    /// zstd tells its errors apart only by their text.
    fn from(error: io::Error) -> Self {
        if error.to_string().contains("too much memory") { Self::WindowTooLarge } else { Self::Corrupt }
    }
}

#[cfg(test)]
mod tests {
    use http::HeaderValue;

    use super::*;

    /// What the pieces decode to, and whether they were a whole body.
    fn decode<'a>(coding: Coding, pieces: impl IntoIterator<Item = &'a [u8]>) -> Result<(Vec<u8>, bool), DecodeError> {
        let (mut decoder, mut decoded) = (Decoder::new(coding), Vec::new());
        for piece in pieces {
            decoder.push(Bytes::copy_from_slice(piece));
            while !decoder.needs_input() {
                decoded.extend_from_slice(decoder.step()?);
            }
        }
        Ok((decoded, decoder.is_complete()))
    }

    #[test]
    fn a_body_decodes_the_same_however_it_is_split() {
        let lengths = [0, 1, STEP_OUTPUT_BYTES - 1, STEP_OUTPUT_BYTES, STEP_OUTPUT_BYTES + 1, 8 * STEP_OUTPUT_BYTES];
        for (coding, length) in Coding::ALL.into_iter().flat_map(|coding| lengths.map(|length| (coding, length))) {
            let text: Vec<u8> = (0..length).map(|at| (at / 7 % 26) as u8).collect();
            let two_frames = coding.encode(&text).unwrap().repeat(2);
            for piece_bytes in [1, 7, two_frames.len()] {
                let decoded = decode(coding, two_frames.chunks(piece_bytes));
                assert!(decoded == Ok((text.repeat(2), true)), "{coding:?}, {length} in pieces of {piece_bytes}");
            }
        }
    }

    #[test]
    fn all_that_was_flushed_comes_out_before_the_body_ends() {
        for length in [10, STEP_OUTPUT_BYTES, 100_000] {
            let event = vec![b'a'; length];
            let mut gzip = GzEncoder::new(Vec::new(), Compression::best());
            gzip.write_all(&event).and_then(|()| gzip.flush()).unwrap();
            let mut zstd = zstd::Encoder::new(Vec::new(), 3).unwrap();
            zstd.write_all(&event).and_then(|()| zstd.flush()).unwrap();
            for (coding, flushed) in [(Coding::Gzip, gzip.get_ref()), (Coding::Zstd, zstd.get_ref())] {
                assert!(decode(coding, [&flushed[..]]) == Ok((event.clone(), false)), "{coding:?}, {length}");
            }
        }
    }

    #[test]
    fn a_damaged_body_is_corrupt_or_incomplete() {
        for coding in Coding::ALL {
            let whole = coding.encode(b"Say hello.").unwrap();
            assert_eq!(decode(coding, [&b"{\"model\": \"plain\"}"[..]]), Err(DecodeError::Corrupt));
            assert_eq!(decode(coding, [&whole[..], b"trailing rubbish"]), Err(DecodeError::Corrupt));
            for cut in 1..whole.len() {
                assert!(!decode(coding, [&whole[..cut]]).unwrap().1, "{coding:?} cut at {cut}");
            }
        }
    }

    #[test]
    fn a_zstd_window_is_bounded() {
        for (window_log, expected) in [(23, Ok((b"a".to_vec(), true))), (24, Err(DecodeError::WindowTooLarge))] {
            let mut encoder = zstd::Encoder::new(Vec::new(), 1).unwrap();
            encoder.window_log(window_log).and_then(|()| encoder.write_all(b"a")).unwrap();
            assert_eq!(decode(Coding::Zstd, [&encoder.finish().unwrap()[..]]), expected);
        }
    }

    #[test]
    fn headers_are_read_however_they_are_written() {
        let only = |name, value| HeaderMap::from_iter([(name, HeaderValue::from_static(value))]);
        for (value, expected) in [
            ("identity", Ok(None)),
            ("X-GZip", Ok(Some(Coding::Gzip))),
            ("identity, zstd", Ok(Some(Coding::Zstd))),
            ("br", Err(UnknownCoding("br".into()))),
            ("gzip,gzip", Err(UnknownCoding("gzip, gzip".into()))),
        ] {
            assert_eq!(Coding::of_body(&only(CONTENT_ENCODING, value)), expected, "{value}");
        }
        for (value, expected) in [
            ("gzip, deflate, br, zstd", Some(Coding::Zstd)),
            ("zstd;q=0.0, GZIP ; q=0.5", Some(Coding::Gzip)),
            ("br, identity", None),
        ] {
            assert_eq!(Coding::accepted_by(&only(ACCEPT_ENCODING, value)), expected, "{value}");
        }
    }
}
