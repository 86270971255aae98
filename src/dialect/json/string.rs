//! Finding the end of a JSON string many bytes at a time, and decoding its escapes.

use std::borrow::Cow;

use wide::u8x16;

const LANE: usize = 16;
const BLOCK: usize = 64;
const EVEN_BITS: u64 = 0x5555_5555_5555_5555;

/// The bytes between a JSON string's quotes, still escaped.
#[derive(Clone, Copy, Default)]
pub struct Text<'a> {
    pub raw: &'a [u8],
    pub has_escapes: bool,
}

impl<'a> Text<'a> {
    pub const EMPTY: Self = Self { raw: b"", has_escapes: false };

    #[inline]
    pub fn of_escaped(raw: &'a [u8]) -> Self {
        Self { raw, has_escapes: memchr::memchr(b'\\', raw).is_some() }
    }

    #[inline]
    pub fn bytes(self) -> Cow<'a, [u8]> {
        if self.has_escapes {
            Cow::Owned(unescape(self.raw).into_owned().into_bytes())
        } else {
            Cow::Borrowed(self.raw)
        }
    }

    pub fn decode(self) -> Cow<'a, str> {
        unescape(self.raw)
    }

    /// Whether it has only white space. It reads no further than the first character that isn't.
    pub fn is_blank(self) -> bool {
        let mut rest = self.raw;
        loop {
            let (character, length) = match rest.first() {
                None => return true,
                Some(b'\\') => read_escape(rest),
                Some(&byte) if byte.is_ascii() => (Some(byte.into()), 1),
                Some(_) => {
                    let character = to_text(&rest[..rest.len().min(char::MAX_LEN_UTF8)]).chars().next();
                    (character, character.map_or(1, char::len_utf8))
                }
            };
            if !character.is_some_and(char::is_whitespace) {
                return false;
            }
            rest = rest.get(length..).unwrap_or_default();
        }
    }
}

/// The inside of a JSON string, still escaped: borrowed from a body, or made here.
#[derive(Clone, Default)]
pub struct Escaped<'a>(Cow<'a, [u8]>);

impl<'a> Escaped<'a> {
    pub fn encode(text: &str) -> Self {
        let mut quoted = serde_json::to_vec(text).expect("a buffer takes any text");
        quoted.pop();
        quoted.remove(0);
        Self(quoted.into())
    }

    /// Joins pieces that are escaped already.
    pub fn concat(pieces: &[&[u8]]) -> Self {
        Self(pieces.concat().into())
    }

    /// Wraps bytes that are escaped already.
    pub fn borrowed(raw: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        Self(raw.as_ref().into())
    }

    pub fn raw(&self) -> &[u8] {
        &self.0
    }

    pub fn text(&self) -> Text<'_> {
        Text::of_escaped(&self.0)
    }
}

/// Reads a string from just after its opening quote. Returns `None` if it is invalid or never closed.
#[inline(always)]
pub fn scan(bytes: &[u8]) -> Option<Text<'_>> {
    // The fast path: keys and most values end within 32 bytes, and have no escapes.
    for (index, lane) in bytes.as_chunks::<LANE>().0.iter().take(2).enumerate() {
        let lane = u8x16::from_array(*lane);
        let stops = (equal(lane, b'"') | equal(lane, b'\\') | controls(lane)).to_bitmask();
        if stops != 0 {
            let end = index * LANE + stops.trailing_zeros() as usize;
            if bytes[end] == b'"' {
                return Some(Text { raw: &bytes[..end], has_escapes: false });
            }
            break;
        }
    }
    scan_blocks(bytes)
}

/// The general path. It reads 64 bytes at a time, and describes them by masks with one bit for each byte.
fn scan_blocks(bytes: &[u8]) -> Option<Text<'_>> {
    let mut padded = [b' '; BLOCK];
    let mut first_is_escaped = false;
    let mut has_escapes = false;
    for start in (0..bytes.len()).step_by(BLOCK) {
        let rest = &bytes[start..];
        if let Some(shifted @ [before, .., last]) =
            bytes.get(start.wrapping_sub(1)..).and_then(<[u8]>::first_chunk::<{ BLOCK + 1 }>)
            && first_is_escaped == (*before == b'\\')
            && let Some(found_escapes) = skim(shifted)
        {
            (first_is_escaped, has_escapes) = (*last == b'\\', has_escapes | found_escapes);
            continue;
        }
        let block = match rest.first_chunk::<BLOCK>() {
            Some(block) => block,
            None => {
                padded[..rest.len()].copy_from_slice(rest);
                &padded
            }
        };
        let quotes = mask(block, |lane| equal(lane, b'"'));
        let escaped = escaped_bytes(mask(block, |lane| equal(lane, b'\\')), &mut first_is_escaped);
        let stops = quotes & !escaped | mask(block, controls);
        let escaped_inside = escaped & stops.wrapping_sub(1) & !stops;
        has_escapes |= escaped_inside != 0;

        let mut rare_escapes = escaped_inside & !quotes & !mask(block, |lane| equal(lane, b'n'));
        while rare_escapes != 0 {
            if !is_escape(&rest[rare_escapes.trailing_zeros() as usize..]) {
                return None;
            }
            rare_escapes &= rare_escapes - 1;
        }
        if stops != 0 {
            let end = start + stops.trailing_zeros() as usize;
            return (bytes[end] == b'"').then(|| Text { raw: &bytes[..end], has_escapes });
        }
    }
    None
}

/// A quick test of one block, which `shifted` holds after the byte before it. If the string runs through the block with
/// no escapes but `\"` and `\n`, as most text does, this returns whether there are any. Otherwise it returns `None`.
#[inline(always)]
fn skim(shifted: &[u8; BLOCK + 1]) -> Option<bool> {
    let (mut unusual, mut escaped, mut least) = (u8x16::splat(0), u8x16::splat(0), u8x16::splat(0xff));
    for (before, lane) in shifted.as_chunks::<LANE>().0.iter().zip(shifted[1..].as_chunks::<LANE>().0) {
        let (after_backslash, lane) = (equal(u8x16::from_array(*before), b'\\'), u8x16::from_array(*lane));
        unusual |= equal(lane, b'"') ^ (after_backslash & !equal(lane, b'n'));
        (escaped, least) = (escaped | after_backslash, least.min(lane));
    }
    ((unusual | controls(least)).to_bitmask() == 0).then(|| escaped.to_bitmask() != 0)
}

#[inline(always)]
fn equal(lane: u8x16, byte: u8) -> u8x16 {
    lane.simd_eq(u8x16::splat(byte))
}

#[inline(always)]
fn controls(lane: u8x16) -> u8x16 {
    lane.min(u8x16::splat(0x1f)).simd_eq(lane)
}

#[inline(always)]
fn mask(block: &[u8; BLOCK], test: impl Fn(u8x16) -> u8x16) -> u64 {
    let lanes = block.as_chunks::<LANE>().0.iter().enumerate();
    lanes.fold(0, |bits, (index, lane)| bits | u64::from(test(u8x16::from_array(*lane)).to_bitmask()) << (index * LANE))
}

/// The mask of the bytes that follow an odd number of backslashes. This is the method of Langdale and Lemire's
/// simdjson: adding a run's first bit to the run carries past its end, which tells runs on odd bits from those on even
/// ones.
#[inline(always)]
fn escaped_bytes(backslashes: u64, first_is_escaped: &mut bool) -> u64 {
    let carried = u64::from(*first_is_escaped);
    let backslashes = backslashes & !carried;
    let after_backslash = backslashes << 1 | carried;
    let odd_run_starts = backslashes & !after_backslash & !EVEN_BITS;
    let (even_runs, overflowed) = backslashes.overflowing_add(odd_run_starts);
    *first_is_escaped = overflowed;
    (EVEN_BITS ^ even_runs << 1) & after_backslash
}

fn is_escape(after_backslash: &[u8]) -> bool {
    match after_backslash {
        [b'u', a, b, c, d, ..] => [a, b, c, d].iter().all(|digit| digit.is_ascii_hexdigit()),
        [letter, ..] => matches!(letter, b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't'),
        [] => false,
    }
}

/// The same as `String::from_utf8_lossy`, which is several times slower on valid text.
pub fn to_text(bytes: &[u8]) -> Cow<'_, str> {
    simdutf8::basic::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::Borrowed)
}

/// Undoes the escapes in any piece of JSON. An invalid character becomes U+FFFD, where serde_json would fail:
/// JavaScript clients send half a surrogate pair when they cut a string through an emoji.
pub fn unescape(raw: &[u8]) -> Cow<'_, str> {
    if memchr::memchr(b'\\', raw).is_none() {
        return to_text(raw);
    }
    let mut text = String::with_capacity(raw.len());
    let mut rest = raw;
    while let Some(at) = memchr::memchr(b'\\', rest) {
        text.push_str(&to_text(&rest[..at]));
        let (character, length) = read_escape(&rest[at..]);
        text.push(character.unwrap_or(char::REPLACEMENT_CHARACTER));
        rest = rest.get(at + length..).unwrap_or_default();
    }
    text.push_str(&to_text(rest));
    Cow::Owned(text)
}

/// The character that the escape at the start of `bytes` stands for, and the escape's length.
fn read_escape(bytes: &[u8]) -> (Option<char>, usize) {
    let code_unit = |at: usize| {
        let digits = bytes.get(at..at + 6)?.strip_prefix(b"\\u")?;
        u16::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
    };
    let character = match bytes.get(1) {
        Some(b'u') => {
            let units = [0, 6].into_iter().map_while(code_unit);
            let character = char::decode_utf16(units).next().and_then(Result::ok);
            return (character, 6 * character.map_or(1, char::len_utf16));
        }
        Some(b'b') => '\u{8}',
        Some(b'f') => '\u{c}',
        Some(b'n') => '\n',
        Some(b'r') => '\r',
        Some(b't') => '\t',
        Some(&other) => char::from(other),
        None => char::REPLACEMENT_CHARACTER,
    };
    (Some(character), 2)
}
