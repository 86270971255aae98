//! Reading the input file of a batch, as strictly as OpenAI does.

use std::collections::HashSet;

use bytes::Bytes;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::store::Line;

const MAX_LINES: usize = 50_000;

#[derive(Deserialize)]
struct InputLine<'a> {
    custom_id: String,
    method: String,
    url: String,
    #[serde(borrow)]
    body: &'a RawValue,
}

#[derive(Default)]
pub(super) struct Input {
    /// How many lines the file has, valid or not.
    pub size: usize,
    pub model: Option<String>,
    pub lines: Vec<Line>,
    /// The entries of `errors.data`. Any one fails the whole batch.
    pub errors: Vec<Value>,
}

impl Input {
    pub fn read(content: &[u8], endpoint: &str) -> Self {
        let (mut input, mut ids) = (Self::default(), HashSet::new());
        for text in content.split_inclusive(|&byte| byte == b'\n') {
            input.size += 1;
            match input.read_line(text, endpoint, &mut ids) {
                Ok(line) => input.lines.push(line),
                Err((code, message)) => input.errors.push(error(code, message, Some(input.size))),
            }
        }
        if input.size == 0 {
            input.errors.push(error("empty_file", "The input file is empty.", None));
        } else if input.size > MAX_LINES {
            input.errors.push(error("too_many_tasks", "The input file has too many lines.", None));
        }
        input
    }

    /// The error is a code and a message.
    fn read_line(
        &mut self,
        text: &[u8],
        endpoint: &str,
        ids: &mut HashSet<String>,
    ) -> Result<Line, (&'static str, &'static str)> {
        let check = |holds: bool, code, message| if holds { Ok(()) } else { Err((code, message)) };
        let line: InputLine = serde_json::from_slice(text)
            .map_err(|_| ("invalid_json_line", "A line must be JSON with `custom_id`, `method`, `url` and `body`."))?;
        let body: Value = serde_json::from_str(line.body.get()).unwrap_or_default();
        check(ids.insert(line.custom_id.clone()), "duplicate_custom_id", "Each `custom_id` must be unique.")?;
        check(line.method == "POST", "invalid_method", "`method` must be `POST`.")?;
        check(line.url == endpoint, "mismatched_endpoint", "`url` must be the batch's endpoint.")?;
        let model = body["model"].as_str().ok_or(("missing_required_parameter", "`body.model` is required."))?;
        let first_model = self.model.get_or_insert_with(|| model.to_owned());
        check(first_model == model, "mismatched_model", "Every line must name the same model.")?;
        check(body["stream"] != true, "streaming_unsupported", "A request in a batch cannot stream.")?;
        Ok(Line { custom_id: line.custom_id, raw: Bytes::from(line.body.get().to_owned()) })
    }
}

pub(super) fn error(code: &str, message: &str, line: Option<usize>) -> Value {
    json!({ "code": code, "message": message, "param": null, "line": line })
}
