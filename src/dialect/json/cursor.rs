//! A cursor that reads JSON front to back. It validates all of it, and builds no tree.

use super::ByteRange;
use super::string::{self, Text};

/// The deepest nesting read, which bounds the recursion. It is serde_json's limit too.
const MAX_DEPTH: usize = 127;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    #[error("is not valid JSON at byte {0}")]
    At(usize),
    #[error("is nested more than {MAX_DEPTH} deep")]
    TooDeep,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Object,
    Array,
    String,
    Null,
    /// A number, a boolean, or something that will fail when it is read.
    Other,
}

/// A position in a JSON text. Each reading method consumes exactly one value, and skips it if it is of the wrong kind.
#[derive(Clone)]
pub struct Cursor<'a> {
    bytes: &'a [u8],
    at: usize,
    depth: usize,
    key_start: usize,
}

impl<'a> Cursor<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        let mut cursor = Self { bytes, at: 0, depth: 0, key_start: 0 };
        cursor.skip_space();
        cursor
    }

    /// Reads `bytes` with `read`, and fails if anything but space follows the value.
    #[inline]
    pub fn whole<T, E: From<Malformed>>(bytes: &'a [u8], read: impl FnOnce(&mut Self) -> Result<T, E>) -> Result<T, E> {
        let mut cursor = Self::new(bytes);
        let value = read(&mut cursor)?;
        cursor.skip_space();
        if cursor.at == bytes.len() { Ok(value) } else { Err(cursor.malformed().into()) }
    }

    /// The start of the next value, or the end of the one just read.
    pub fn position(&self) -> usize {
        self.at
    }

    /// Where the current member's key starts, inside a visitor of `object`.
    pub fn key_start(&self) -> usize {
        self.key_start
    }

    /// The current member's key, and whether it belongs to the outermost object.
    pub fn key(&self) -> (Text<'a>, bool) {
        let key = self.bytes.get(self.key_start + 1..).and_then(string::scan);
        (key.unwrap_or_default(), self.depth == 1)
    }

    /// The bytes that are still to be read.
    pub fn rest(&self) -> &'a [u8] {
        &self.bytes[self.at..]
    }

    /// The range of bytes read since `start`.
    pub fn since(&self, start: usize) -> ByteRange {
        start..self.at
    }

    #[inline]
    pub fn kind(&self) -> Kind {
        match self.peek() {
            b'{' => Kind::Object,
            b'[' => Kind::Array,
            b'"' => Kind::String,
            b'n' => Kind::Null,
            _ => Kind::Other,
        }
    }

    /// Calls `visit` for each member, with the cursor at its value and its key unescaped. `visit` must consume the
    /// value.
    #[inline]
    pub fn object<E: From<Malformed>>(
        &mut self,
        mut visit: impl FnMut(&mut Self, &[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        if self.peek() != b'{' {
            return Ok(self.skip()?);
        }
        let mut more = self.open(b'}')?;
        while more {
            self.key_start = self.at;
            let key = self.string()?.bytes();
            if !self.take(b':') {
                return Err(self.malformed().into());
            }
            self.skip_space();
            visit(self, &key)?;
            more = self.advance(b'}')?;
        }
        Ok(())
    }

    /// Calls `visit` with the cursor at each element. `visit` must consume the element.
    #[inline]
    pub fn array<E: From<Malformed>>(&mut self, mut visit: impl FnMut(&mut Self) -> Result<(), E>) -> Result<(), E> {
        if self.peek() != b'[' {
            return Ok(self.skip()?);
        }
        let mut more = self.open(b']')?;
        while more {
            visit(self)?;
            more = self.advance(b']')?;
        }
        Ok(())
    }

    /// Consumes the value, and returns it if it is a string.
    #[inline]
    pub fn text(&mut self) -> Result<Option<Text<'a>>, Malformed> {
        if self.peek() == b'"' { self.string().map(Some) } else { self.skip().map(|()| None) }
    }

    /// Consumes the value, and returns it if it is a string. Any other value gives the empty string.
    #[inline]
    pub fn text_or_empty(&mut self) -> Result<Text<'a>, Malformed> {
        Ok(self.text()?.unwrap_or(Text::EMPTY))
    }

    /// Consumes the value, and returns its bytes.
    #[inline]
    pub fn raw(&mut self) -> Result<&'a [u8], Malformed> {
        let start = self.at;
        self.skip()?;
        Ok(&self.bytes[start..self.at])
    }

    /// Consumes the value, and returns its bytes unless it is null.
    #[inline]
    pub fn non_null(&mut self) -> Result<Option<&'a [u8]>, Malformed> {
        self.raw().map(|raw| (raw != b"null").then_some(raw))
    }

    /// Consumes the value, and returns it if it has only digits and fits a `u64`.
    #[inline]
    pub fn whole_number(&mut self) -> Result<Option<u64>, Malformed> {
        let append = |number: u64, &byte| number.checked_mul(10)?.checked_add(char::from(byte).to_digit(10)?.into());
        Ok(self.raw()?.iter().try_fold(0, append))
    }

    #[inline]
    pub fn skip(&mut self) -> Result<(), Malformed> {
        match self.peek() {
            b'"' => self.string().map(drop),
            b'{' | b'[' => self.skip_container(),
            b'n' => self.word(b"null"),
            b't' => self.word(b"true"),
            b'f' => self.word(b"false"),
            _ => self.number(),
        }
    }

    /// Consumes a value that is known to be valid, and to have this many bytes.
    pub fn step_over(&mut self, bytes: usize) {
        self.at += bytes;
    }

    #[inline(never)]
    fn skip_container(&mut self) -> Result<(), Malformed> {
        if self.peek() == b'{' { self.object(|value, _| value.skip()) } else { self.array(Self::skip) }
    }

    /// Steps into an object or array, and returns whether it has any entry.
    #[inline(always)]
    fn open(&mut self, closer: u8) -> Result<bool, Malformed> {
        if self.depth == MAX_DEPTH {
            return Err(Malformed::TooDeep);
        }
        self.at += 1;
        let is_empty = self.take(closer);
        self.depth += usize::from(!is_empty);
        Ok(!is_empty)
    }

    /// Steps to the next entry of an object or array and returns true, or steps out of it and returns false.
    #[inline(always)]
    fn advance(&mut self, closer: u8) -> Result<bool, Malformed> {
        if self.take(b',') {
            self.skip_space();
            Ok(true)
        } else if self.take(closer) {
            self.depth -= 1;
            Ok(false)
        } else {
            Err(self.malformed())
        }
    }

    #[inline(always)]
    fn string(&mut self) -> Result<Text<'a>, Malformed> {
        let Some([b'"', inside @ ..]) = self.bytes.get(self.at..) else { return Err(self.malformed()) };
        let text = string::scan(inside).ok_or(self.malformed())?;
        self.at += text.raw.len() + 2;
        Ok(text)
    }

    fn number(&mut self) -> Result<(), Malformed> {
        self.at += usize::from(self.peek() == b'-');
        if self.peek() == b'0' {
            self.at += 1;
        } else {
            self.digits()?;
        }
        if self.peek() == b'.' {
            self.at += 1;
            self.digits()?;
        }
        if matches!(self.peek(), b'e' | b'E') {
            self.at += 1;
            self.at += usize::from(matches!(self.peek(), b'+' | b'-'));
            self.digits()?;
        }
        Ok(())
    }

    #[inline(always)]
    fn digits(&mut self) -> Result<(), Malformed> {
        let count = self.bytes[self.at..].iter().take_while(|byte| byte.is_ascii_digit()).count();
        self.at += count;
        if count > 0 { Ok(()) } else { Err(self.malformed()) }
    }

    #[inline(always)]
    fn word(&mut self, word: &[u8]) -> Result<(), Malformed> {
        if !self.bytes[self.at..].starts_with(word) {
            return Err(self.malformed());
        }
        self.at += word.len();
        Ok(())
    }

    /// Skips any space, then consumes `mark` if it comes next. Returns whether it did.
    #[inline(always)]
    fn take(&mut self, mark: u8) -> bool {
        if self.peek() != mark {
            self.skip_space();
            if self.peek() != mark {
                return false;
            }
        }
        self.at += 1;
        true
    }

    #[inline(always)]
    fn skip_space(&mut self) {
        while matches!(self.peek(), b' ' | b'\n' | b'\r' | b'\t') {
            self.at += 1;
        }
    }

    /// The next byte. At the end of the text it is zero, which is valid nowhere in JSON.
    #[inline(always)]
    fn peek(&self) -> u8 {
        self.bytes.get(self.at).copied().unwrap_or(0)
    }

    fn malformed(&self) -> Malformed {
        Malformed::At(self.at)
    }
}
