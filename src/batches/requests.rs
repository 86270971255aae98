//! Cutting the body that creates one of Anthropic's batches into its requests, as it arrives.
//!
//! serde can't pause for more input, so this only counts brackets. serde then checks each request, and the rest.

use serde::Deserialize;

use super::content::{LinePlace, RawLine};

/// The bound on what is around the requests. Each of them adds two bytes to it.
const MAX_OUTLINE_BYTES: usize = 1 << 20;
/// A request is an object within an array within the body.
const DEPTH_OF_REQUESTS: usize = 2;
const EXPECTED: &str = "The body must be a JSON object whose only field, `requests`, is a list of objects.";

#[derive(Default)]
pub struct RequestSplitter {
    max_request_bytes: usize,
    /// The body so far, with `{}` in place of each request, and without the white space between its values.
    outline: Vec<u8>,
    request: Vec<u8>,
    count: u32,
    depth: usize,
    is_in_text: bool,
    is_escaped: bool,
}

impl RequestSplitter {
    pub fn new(max_request_bytes: usize) -> Self {
        Self { max_request_bytes, ..Self::default() }
    }

    /// The size of the request that has yet to end.
    pub fn buffered_bytes(&self) -> usize {
        self.request.len()
    }

    /// Returns the requests that end in this part of the body, each on one line. The error is a sentence for the caller.
    pub fn push(&mut self, mut part: &[u8]) -> Result<Vec<RawLine>, &'static str> {
        let mut requests = Vec::new();
        while let Some(&byte) = part.first() {
            let (was_in_request, was_in_text) = (self.depth > DEPTH_OF_REQUESTS, self.is_in_text);
            let (step, rest) = part.split_at(self.advance(part)?);
            part = rest;
            let is_in_request = self.depth > DEPTH_OF_REQUESTS;
            let is_space = !was_in_text && byte.is_ascii_whitespace();
            if was_in_request || is_in_request {
                self.request.extend_from_slice(if is_space { b" " } else { step });
            }
            if !(was_in_request && is_in_request || is_space) {
                self.outline.extend_from_slice(step);
            }
            let is_too_long = self.request.len() > self.max_request_bytes;
            if was_in_request && !is_in_request || is_too_long {
                let (place, bytes) = (LinePlace { index: self.count, offset: 0 }, std::mem::take(&mut self.request));
                self.count += 1;
                requests.push(RawLine { place, number: self.count.into(), bytes: bytes.into(), is_too_long });
            }
        }
        if self.outline.len() > MAX_OUTLINE_BYTES { Err(EXPECTED) } else { Ok(requests) }
    }

    /// Checks all that was around the requests.
    pub fn finish(&self) -> Result<(), &'static str> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Outline {
            requests: Vec<serde_json::Map<String, serde_json::Value>>,
        }
        let outline = self.outline.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&self.outline);
        let parsed = serde_json::from_slice::<Outline>(outline).ok().filter(|_| outline.starts_with(b"{"));
        parsed.filter(|it| it.requests.len() == self.count as usize).map(drop).ok_or(EXPECTED)
    }

    /// Takes in the next byte, or a run of a text's plain bytes. Returns how many bytes that was.
    fn advance(&mut self, part: &[u8]) -> Result<usize, &'static str> {
        match part[0] {
            _ if self.is_escaped => self.is_escaped = false,
            b'"' => self.is_in_text = !self.is_in_text,
            b'\\' if self.is_in_text => self.is_escaped = true,
            _ if self.is_in_text => return Ok(memchr::memchr2(b'"', b'\\', part).unwrap_or(part.len())),
            b'{' | b'[' => self.depth += 1,
            b'}' | b']' => self.depth = self.depth.checked_sub(1).ok_or(EXPECTED)?,
            _ => {}
        }
        Ok(1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn split(body: &str, part_bytes: usize) -> Result<Vec<String>, &'static str> {
        let (mut splitter, mut requests) = (RequestSplitter::new(100), Vec::new());
        for part in body.as_bytes().chunks(part_bytes) {
            requests.extend(splitter.push(part)?.into_iter().map(|it| String::from_utf8(it.bytes.into()).unwrap()));
        }
        splitter.finish().map(|()| requests)
    }

    #[test]
    fn requests_come_out_on_one_line_each_however_the_body_is_cut() {
        let body = "\u{feff}{ \"requests\": [\r\n {\"a\":\n[\"}\\\"\\\\\", {}]} , {\"b\": \" ]é\"}\n]}\n";
        for part_bytes in 1..=body.len() {
            assert_eq!(split(body, part_bytes).unwrap(), [r#"{"a": ["}\"\\", {}]}"#, r#"{"b": " ]é"}"#]);
        }
    }

    #[test]
    fn any_other_outline_is_refused() {
        let bodies = [r#"{"requests":[{}"#, r#"{"requests":[{},1]}"#, r#"{"requests":[[]]}"#, r#"{"other":[{}]}"#];
        for body in bodies.into_iter().chain([r#"{"requests":[{}{}]}"#, r#"{"requests":[{}]}}"#, "[[{}]]", ""]) {
            assert_eq!(split(body, 3), Err(EXPECTED), "{body}");
        }
    }
}
