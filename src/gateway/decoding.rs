//! Decoding a compressed request, off the threads that serve calls.

use bytes::Bytes;

use super::failure::Failure;
use crate::compression::{Coding, DecodeError, Decoder, UnknownCoding};

/// One batch of work ends after about this much has been read and written. Between batches the body's size is checked,
/// and other requests have their turn.
const BATCH_BYTES: usize = 512 << 10;
/// A body can be nothing but empty blocks, which take time to read and never reach the bound on size. So it may be no
/// more than twice what it has decoded to, and this much: room for a header and one block.
const MAX_OVERHEAD_BYTES: usize = 256 << 10;

pub(super) struct Decoding {
    coding: Coding,
    decoder: Decoder,
    encoded_bytes: usize,
    /// A piece for each batch. One buffer would be copied each time that it grew.
    decoded: Vec<Vec<u8>>,
    decoded_bytes: usize,
}

impl Decoding {
    pub fn new(coding: Coding, encoded: Bytes) -> Self {
        let (mut decoder, encoded_bytes) = (Decoder::new(coding), encoded.len());
        decoder.push(encoded);
        Self { coding, decoder, encoded_bytes, decoded: Vec::new(), decoded_bytes: 0 }
    }

    pub fn is_done(&self) -> bool {
        self.decoder.needs_input()
    }

    pub fn decoded_bytes(&self) -> usize {
        self.decoded_bytes
    }

    pub fn run_batch(mut self) -> Result<Self, Failure> {
        let (coding, end) = (self.coding, self.read_bytes() + self.decoded_bytes + BATCH_BYTES);
        let mut piece = Vec::new();
        while !self.is_done() && self.read_bytes() + self.decoded_bytes < end {
            let step = self.decoder.step().map_err(|error| match error {
                DecodeError::Corrupt => undecodable(coding, "it is corrupt"),
                DecodeError::WindowTooLarge => Failure::too_large(
                    "The request body's zstd encoding needs a window of more than the 8 MiB allowed.",
                ),
            })?;
            piece.extend_from_slice(step);
            self.decoded_bytes += step.len();
            if self.read_bytes() > 2 * self.decoded_bytes + MAX_OVERHEAD_BYTES {
                return Err(undecodable(coding, "it is mostly padding"));
            }
        }
        self.decoded.push(piece);
        Ok(self)
    }

    pub fn finish(self) -> Result<Bytes, Failure> {
        if !self.decoder.is_complete() {
            return Err(undecodable(self.coding, "it is cut off"));
        }
        Ok(self.decoded.concat().into())
    }

    fn read_bytes(&self) -> usize {
        self.encoded_bytes - self.decoder.unread_bytes()
    }
}

fn undecodable(coding: Coding, reason: &str) -> Failure {
    Failure::invalid(format!("The request body can't be decoded as `Content-Encoding: {}`: {reason}.", coding.as_str()))
}

impl From<UnknownCoding> for Failure {
    fn from(UnknownCoding(name): UnknownCoding) -> Self {
        let message =
            format!("`Content-Encoding: {name}` is not supported. Send one of gzip, zstd or deflate, or none.");
        Self::new(415, "unsupported_encoding", message)
    }
}
