//! The framing of server-sent events: lines that end in LF, CRLF or CR, and events that end in a blank line.

use std::borrow::Cow;

use crate::dialect::json::ByteRange;

#[derive(Default)]
pub struct SseEvent<'a> {
    pub name: &'a [u8],
    /// The data lines, joined. Empty for a comment.
    pub data: Cow<'a, [u8]>,
    /// It has a line that isn't data, such as its name or a comment.
    pub has_other_lines: bool,
}

impl<'a> SseEvent<'a> {
    /// Parses the first event of `bytes`. Returns it with its length, blank line included, or `None` until that line
    /// comes.
    #[inline]
    pub fn first(bytes: &'a [u8]) -> Option<(Self, usize)> {
        let mut event = Self::default();
        let mut start = 0;
        loop {
            let rest = &bytes[start..];
            let length = if let [b'\n', ..] = rest { 0 } else { memchr::memchr2(b'\n', b'\r', rest)? };
            start += length + if rest[length..].starts_with(b"\r\n") { 2 } else { 1 };
            if length == 0 {
                return Some((event, start));
            }
            event.add_line(&rest[..length]);
        }
    }

    #[inline]
    fn add_line(&mut self, line: &'a [u8]) {
        let line = without_mark(line);
        if let Some(data) = line.strip_prefix(b"data:") {
            if self.data.is_empty() {
                self.data = Cow::Borrowed(data.trim_ascii());
            } else {
                self.data.to_mut().push(b'\n');
                self.data.to_mut().extend_from_slice(data);
            }
        } else {
            self.has_other_lines = true;
            if let Some(name) = line.strip_prefix(b"event:") {
                self.name = name.trim_ascii();
            }
        }
    }

    pub fn is_done(&self) -> bool {
        *self.data == *b"[DONE]"
    }
}

/// Whether an event ends in `bytes`. The first `searched` bytes are known to have no end, and are skipped.
pub fn has_event_end(bytes: &[u8], searched: usize) -> bool {
    memchr::memchr2_iter(b'\n', b'\r', &bytes[searched..])
        .any(|at| matches!(bytes[..=searched + at], [_] | [.., b'\n', _] | [.., b'\r', b'\r']))
}

/// Where one whole event has its data lines and its blank line, each with its line ending.
pub fn data_lines(event: &[u8]) -> impl Iterator<Item = ByteRange> {
    let mut end = 0;
    let lines = std::iter::from_fn(move || {
        let (start, at) = (end, end + memchr::memchr2(b'\n', b'\r', &event[end..])?);
        end = at + if event[at..].starts_with(b"\r\n") { 2 } else { 1 };
        Some(start..end)
    });
    lines.filter(|line| line.end == event.len() || without_mark(&event[line.clone()]).starts_with(b"data:"))
}

/// A stream may begin with a byte order mark.
#[inline]
fn without_mark(line: &[u8]) -> &[u8] {
    line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line)
}
