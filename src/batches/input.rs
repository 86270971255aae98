//! The lines of an input file, and what makes a file unsound. A line's body is checked only when it runs.

use std::hash::BuildHasher;

use foldhash::HashMap;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::content::RawLine;
use super::progress::LineError;
use crate::vendors::BatchApi;

const MAX_CUSTOM_ID_BYTES: usize = 512;

/// The vendor's own bound on a batch's file or request.
pub const fn max_input_bytes(api: BatchApi) -> usize {
    match api {
        BatchApi::OpenAi => 200 << 20,
        BatchApi::Anthropic => 256 << 20,
    }
}

const fn max_lines(api: BatchApi) -> usize {
    match api {
        BatchApi::OpenAi => 50_000,
        BatchApi::Anthropic => 100_000,
    }
}

/// Every field is taken as it is, since serde's message for one of the wrong type would quote it.
#[derive(Deserialize)]
struct Fields<'a> {
    #[serde(borrow)]
    custom_id: Option<&'a RawValue>,
    method: Option<&'a RawValue>,
    url: Option<&'a RawValue>,
    body: Option<&'a RawValue>,
    params: Option<&'a RawValue>,
}

pub struct InputLine<'a> {
    pub custom_id: String,
    /// The call's request.
    pub body: &'a [u8],
    method: Option<String>,
    url: Option<String>,
}

impl<'a> InputLine<'a> {
    pub fn parse(api: BatchApi, line: &'a [u8]) -> Result<Self, LineError> {
        let not_json = |message: String| error("invalid_json_line", None, message);
        if line.starts_with(b"\xff\xfe") || line.starts_with(b"\xfe\xff") {
            return Err(not_json("The file is UTF-16. Save it as UTF-8.".to_owned()));
        }
        let line = str::from_utf8(line).map_err(|_| not_json("It is not UTF-8 text. Save it as UTF-8.".to_owned()))?;
        if !line.starts_with('{') {
            return Err(not_json("It is not a JSON object. Each request is one object, on one line.".to_owned()));
        }
        let fields: Fields = serde_json::from_str(line).map_err(|cause| {
            not_json(format!("It is not valid JSON: {}.", cause.to_string().replace(" line 1 column", " column")))
        })?;
        let text = |field: Option<&RawValue>| serde_json::from_str::<String>(field?.get()).ok();
        let custom_id = text(fields.custom_id).filter(|id| (1..=MAX_CUSTOM_ID_BYTES).contains(&id.len()));
        let custom_id =
            custom_id.ok_or_else(|| missing("custom_id", &format!("text of 1 to {MAX_CUSTOM_ID_BYTES} bytes")))?;
        let (name, body) = if api == BatchApi::OpenAi { ("body", fields.body) } else { ("params", fields.params) };
        let body =
            body.map(RawValue::get).filter(|body| body.starts_with('{')).ok_or_else(|| missing(name, "an object"))?;
        Ok(Self { custom_id, body: body.as_bytes(), method: text(fields.method), url: text(fields.url) })
    }
}

/// Checks the lines of one batch, in order.
pub struct LineChecker {
    api: BatchApi,
    endpoint: String,
    max_line_bytes: usize,
    count: usize,
    /// The line that has each custom id, by the id's hash.
    custom_ids: HashMap<u64, u64>,
    hasher: std::hash::RandomState,
}

impl LineChecker {
    pub fn new(api: BatchApi, endpoint: &str, max_line_bytes: usize) -> Self {
        let (custom_ids, hasher) = <_>::default();
        Self { api, endpoint: without_version(endpoint).to_owned(), max_line_bytes, count: 0, custom_ids, hasher }
    }

    pub fn count(&self) -> u32 {
        self.count as u32
    }

    /// Whether the lines after the last one are worth checking.
    pub fn is_over_limit(&self) -> bool {
        self.count > max_lines(self.api)
    }

    pub fn check(&mut self, line: &RawLine) -> Result<(), LineError> {
        self.count += 1;
        self.find_fault(line).map_err(|fault| LineError { line: Some(line.number), ..fault })
    }

    /// The fault of a batch that has no line.
    pub fn check_end(&self) -> Result<(), LineError> {
        if self.count > 0 { Ok(()) } else { Err(error("empty_file", None, "The batch has no requests.".to_owned())) }
    }

    fn find_fault(&mut self, line: &RawLine) -> Result<(), LineError> {
        if self.is_over_limit() {
            return Err(error(
                "too_many_requests",
                None,
                format!("A batch may have {} requests.", max_lines(self.api)),
            ));
        }
        if line.is_too_long {
            let message = format!("It is larger than the {} bytes that a request may be.", self.max_line_bytes);
            return Err(error("request_too_large", None, message));
        }
        let InputLine { custom_id, method, url, .. } = InputLine::parse(self.api, &line.bytes)?;
        if self.api == BatchApi::OpenAi {
            if !method.is_some_and(|method| method.eq_ignore_ascii_case("POST")) {
                return Err(error("invalid_method", Some("method"), "`method` must be `POST`.".to_owned()));
            }
            if url.as_deref().map(without_version) != Some(&self.endpoint) {
                let message = format!("`url` must be the batch's endpoint, `/v1/{}`.", self.endpoint);
                return Err(error("mismatched_endpoint", Some("url"), message));
            }
        }
        match *self.custom_ids.entry(self.hasher.hash_one(custom_id)).or_insert(line.number) {
            first if first == line.number => Ok(()),
            first => {
                let what = if self.api == BatchApi::OpenAi { "line" } else { "request" };
                let message = format!("Its `custom_id` is also that of {what} {first}. Each must be unique.");
                Err(error("duplicate_custom_id", Some("custom_id"), message))
            }
        }
    }
}

/// A route's path with no `/v1/`. Azure's clients leave the `/v1` out.
pub fn without_version(url: &str) -> &str {
    url.strip_prefix("/v1/").unwrap_or(url.trim_start_matches('/'))
}

fn missing(name: &str, what: &str) -> LineError {
    error("missing_required_parameter", Some(name), format!("`{name}` must be {what}."))
}

fn error(code: &str, param: Option<&str>, message: String) -> LineError {
    LineError { code: code.to_owned(), line: None, message, param: param.map(str::to_owned) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::batches::Lines;

    const GOOD: &str = r#"{"custom_id":"a","method":"POST","url":"/v1/embeddings","body":{"input":"SECRET"}}"#;

    async fn faults(file: &[u8]) -> Vec<(Option<u64>, String)> {
        let (mut lines, mut checker) = (Lines::new(file, 200), LineChecker::new(BatchApi::OpenAi, "/embeddings", 200));
        let mut faults = Vec::new();
        while let Some(line) = lines.next().await.unwrap() {
            faults.extend(checker.check(&line).err());
        }
        faults.extend(checker.check_end().err());
        assert!(faults.iter().all(|fault| !fault.message.contains("SECRET")), "{faults:?}");
        faults.into_iter().map(|fault| (fault.line, fault.code)).collect()
    }

    #[tokio::test]
    async fn marks_line_ends_and_blank_lines_are_fine() {
        let file = format!("\u{feff}{GOOD}\r\n\r\n \t\n\u{feff}{}", GOOD.replace("\"a\"", "\"b\""));
        assert_eq!(faults(file.as_bytes()).await, []);
    }

    #[tokio::test]
    async fn each_fault_has_its_line_and_quotes_nothing() {
        for (line, code) in [
            ("{broken".to_owned(), "invalid_json_line"),
            ("\"SECRET\"".to_owned(), "invalid_json_line"),
            (format!("[{GOOD}]"), "invalid_json_line"),
            (GOOD.replace("\"method\"", "\"body\""), "invalid_json_line"),
            (GOOD.to_owned(), "duplicate_custom_id"),
            (GOOD.replace("\"a\"", "7"), "missing_required_parameter"),
            (GOOD.replace(r#"{"input":"SECRET"}"#, "\"SECRET\""), "missing_required_parameter"),
            (GOOD.replace("POST", "GET"), "invalid_method"),
            (GOOD.replace("embeddings", "responses"), "mismatched_endpoint"),
            (" ".repeat(130) + GOOD, "request_too_large"),
            (" ".repeat(300), "request_too_large"),
        ] {
            assert_eq!(faults(format!("{GOOD}\n\n{line}\n").as_bytes()).await[0], (Some(3), code.to_owned()), "{line}");
        }
        assert_eq!(faults(b"\n\r\n").await, [(None, "empty_file".to_owned())]);
        assert_eq!(faults(b"\xff\xfe{\0}\0").await, [(Some(1), "invalid_json_line".to_owned())]);
    }
}
