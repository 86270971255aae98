//! Writing JSON front to back. Values that are copied keep their exact bytes.

use std::fmt::Display;
use std::io::Write;

use bytes::Bytes;

use super::{Cursor, Json, Malformed};

const ENVELOPE_BYTES: usize = 512;

/// Writes JSON into one buffer, so nested values are never copied. It adds the commas, but the caller must end each
/// object and list that it begins.
#[derive(Default)]
pub struct JsonWriter(Vec<u8>);

impl JsonWriter {
    pub fn with_capacity(bytes: usize) -> Self {
        Self(Vec::with_capacity(bytes))
    }

    /// A writer with room for about `bytes` of input, and for a model's name and a few options around it.
    pub fn for_request(bytes: usize) -> Self {
        Self::with_capacity(bytes + ENVELOPE_BYTES)
    }

    pub fn begin_object(&mut self) -> &mut Self {
        self.next().push("{")
    }

    /// Begins an object whose first member is its `type`.
    pub fn begin_typed(&mut self, kind: &str) -> &mut Self {
        self.begin_object().put_word("type", kind)
    }

    pub fn end_object(&mut self) -> &mut Self {
        self.push("}")
    }

    pub fn begin_list(&mut self) -> &mut Self {
        self.next().push("[")
    }

    pub fn end_list(&mut self) -> &mut Self {
        self.push("]")
    }

    /// Writes a member's key. `name` must be escaped already.
    pub fn key(&mut self, name: impl AsRef<[u8]>) -> &mut Self {
        self.next().push("\"").push(name).push("\":")
    }

    /// Writes a value whose `Display` output is valid JSON.
    pub fn value(&mut self, json: impl Display) -> &mut Self {
        write!(self.next().0, "{json}").expect("a buffer takes any text");
        self
    }

    /// Writes bytes that are valid JSON already.
    pub fn raw(&mut self, json: impl AsRef<[u8]>) -> &mut Self {
        self.next().push(json.as_ref().trim_ascii_end())
    }

    /// Writes `text` as a string.
    pub fn text(&mut self, text: &str) -> &mut Self {
        serde_json::to_writer(&mut self.next().0, text).expect("a buffer takes any text");
        self
    }

    /// Writes one string made of `pieces`, which must be escaped already.
    pub fn string<P: AsRef<[u8]>>(&mut self, pieces: impl IntoIterator<Item = P>) -> &mut Self {
        self.next().push("\"");
        pieces.into_iter().fold(self, Self::push).push("\"")
    }

    /// Writes one string made of `pieces` with `separator` between them. All must be escaped already.
    pub fn joined<'a>(&mut self, pieces: impl IntoIterator<Item = &'a [u8]>, separator: &'a str) -> &mut Self {
        self.string(pieces.into_iter().flat_map(|piece| [separator.as_bytes(), piece]).skip(1))
    }

    /// Writes a member whose value is a string that needs no escapes.
    pub fn put_word(&mut self, name: &str, word: &str) -> &mut Self {
        self.key(name).string([word])
    }

    pub fn put_count(&mut self, name: &str, count: u64) -> &mut Self {
        self.key(name).push(itoa::Buffer::new().format(count))
    }

    /// Writes an object without its closing brace, so that more members can follow.
    pub fn reopen(&mut self, object: &[u8]) -> &mut Self {
        self.raw(object.trim_ascii_end().strip_suffix(b"}").unwrap_or(b"{").trim_ascii_end())
    }

    /// Begins a server-sent event, whose data is the one value that is written next.
    pub fn begin_event(&mut self, name: Option<&str>) -> &mut Self {
        if let Some(name) = name {
            self.push("event: ").push(name).push("\n");
        }
        self.push("data: ")
    }

    pub fn end_event(&mut self) -> &mut Self {
        self.push("\n\n")
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn put(&mut self, name: &str, json: Json) -> &mut Self {
        self.key(name).raw(json.raw())
    }

    pub fn put_some(&mut self, name: &str, json: Option<impl Display>) -> &mut Self {
        match json {
            Some(json) => self.key(name).value(json),
            None => self,
        }
    }

    /// Writes a member, unless its value is null.
    pub fn copy(&mut self, name: &str, json: Json) -> &mut Self {
        if json.is_null() { self } else { self.put(name, json) }
    }

    /// Writes a member whose value is a list, unless there are no items.
    pub fn put_list<T>(
        &mut self,
        name: &str,
        items: impl IntoIterator<Item = T>,
        mut write: impl FnMut(T, &mut Self),
    ) -> &mut Self {
        let mut items = items.into_iter().peekable();
        if items.peek().is_none() {
            return self;
        }
        self.key(name).begin_list();
        items.for_each(|item| write(item, self));
        self.end_list()
    }

    /// Writes `object` with `name` set to `json`, and its other members as they were. Any other value counts as `{}`.
    pub fn with_member(&mut self, object: &[u8], name: &str, json: &str) -> Result<&mut Self, Malformed> {
        self.begin_object();
        Cursor::new(object).object(|value, key| {
            let start = value.key_start();
            value.skip()?;
            if key != name.as_bytes() {
                self.raw(&object[value.since(start)]);
            }
            Ok::<_, Malformed>(())
        })?;
        Ok(self.key(name).raw(json).end_object())
    }

    pub fn finish(self) -> Bytes {
        self.0.into()
    }

    /// Writes a comma if an entry has just ended.
    fn next(&mut self) -> &mut Self {
        if matches!(self.0.last(), None | Some(b'{' | b'[' | b':' | b' ')) { self } else { self.push(",") }
    }

    fn push(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        self.0.extend_from_slice(bytes.as_ref());
        self
    }
}

impl From<JsonWriter> for String {
    fn from(written: JsonWriter) -> Self {
        Self::from_utf8(written.0).unwrap_or_else(|error| Self::from_utf8_lossy(error.as_bytes()).into_owned())
    }
}

/// Encodes `text` as a JSON string.
pub fn quoted(text: &str) -> String {
    let mut out = JsonWriter::with_capacity(quoted_bytes(text));
    out.text(text);
    out.into()
}

/// The length of `text` once it is encoded as a JSON string.
pub fn quoted_bytes(text: &str) -> usize {
    let escaped_bytes = |byte| match byte {
        b'"' | b'\\' | b'\n' | b'\r' | b'\t' | 0x08 | 0x0c => 2,
        ..b' ' => 6,
        _ => 1,
    };
    text.bytes().map(escaped_bytes).sum::<usize>() + 2
}

/// See [`JsonWriter::with_member`].
pub fn with_member(object: &[u8], name: &str, json: &str) -> Result<Vec<u8>, Malformed> {
    let mut out = JsonWriter::with_capacity(object.len() + name.len() + json.len() + r#"{,"":}"#.len());
    out.with_member(object, name, json)?;
    Ok(out.0)
}
