//! Reads a request, and refuses what its vendor would.

use std::collections::BTreeSet;

use http::StatusCode;
use serde_json::Value;

use super::books::{Books, Call};
use super::prompt::{Prefix, prefixes};
use super::reply::Refusal;
use super::{Setup, Tariff, messages};

const MIN_RESPONSES_CAP: u64 = 16;
const MAX_CHOICES: u64 = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Api {
    Chat,
    Responses,
    Messages,
    Embeddings,
}

/// The kind of answer that a request asks for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Form {
    Prose,
    Json {
        field: String,
    },
    ToolCall {
        name: String,
        field: String,
    },
    /// A call of one of Responses' `custom` tools, whose input is plain text.
    CustomToolCall {
        name: String,
    },
}

#[derive(Debug)]
pub(super) struct Question {
    pub api: Api,
    pub model: String,
    pub tariff: Tariff,
    pub stream: bool,
    pub wants_stream_usage: bool,
    pub cap: u64,
    pub choices: u64,
    pub form: Form,
    pub prefixes: Vec<Prefix>,
    pub input_tokens: u64,
}

impl Question {
    pub fn read(call: &Call, setup: &Setup, books: &mut Books) -> Result<Self, Refusal> {
        let not_found = |code, message| Refusal { status: StatusCode::NOT_FOUND, code, message };
        let api = match call.path.as_str() {
            "/v1/chat/completions" => Api::Chat,
            "/v1/responses" | "/v1/responses/input_tokens" => Api::Responses,
            "/v1/messages" | "/v1/messages/count_tokens" => Api::Messages,
            "/v1/embeddings" => Api::Embeddings,
            path => return Err(not_found("unknown_url", format!("Unknown request URL: {path}."))),
        };
        let body = &call.body;
        require(body.is_object(), "The body must be a JSON object.")?;
        let model = call.model().to_owned();
        let Some(&tariff) = setup.models.get(&model) else {
            return Err(not_found("model_not_found", format!("The model `{model}` does not exist.")));
        };
        let stream = body["stream"] == true;
        let cap = call.cap().unwrap_or(tariff.max_output_tokens);
        let choices = body["n"].as_u64().unwrap_or(1);
        let has_one_cap = body["max_tokens"].is_null() || body["max_completion_tokens"].is_null();
        require(has_one_cap, "Set only one of `max_tokens` and `max_completion_tokens`.")?;
        require(cap <= tariff.max_output_tokens, "The output cap is above the model's maximum.")?;
        require(api != Api::Responses || cap >= MIN_RESPONSES_CAP, "`max_output_tokens` is below its minimum.")?;
        require((1..=MAX_CHOICES).contains(&choices), "`n` is out of range.")?;
        require(stream || body["stream_options"].is_null(), "`stream_options` needs `stream`.")?;

        if api == Api::Messages {
            messages::check(call)?;
        }

        let prompt = &body[if matches!(api, Api::Chat | Api::Messages) { "messages" } else { "input" }];
        require(!prompt.is_null(), "The request has no input.")?;
        let stored_tokens = stored_tokens(body, books)?;
        require(stored_tokens > 0 || tool_calls_are_paired(items(prompt)), "A tool call or its result is missing.")?;
        let prefixes = prefixes(body, prompt, setup.manner);
        Ok(Self {
            api,
            model,
            tariff,
            stream,
            wants_stream_usage: body["stream_options"]["include_usage"] == true,
            cap,
            choices,
            form: form(body, items(prompt)),
            input_tokens: prefixes.last().map_or(0, |whole| whole.tokens) + stored_tokens,
            prefixes,
        })
    }
}

pub(super) fn require(holds: bool, otherwise: &str) -> Result<(), Refusal> {
    if holds { Ok(()) } else { Err(Refusal::invalid(otherwise)) }
}

pub(super) fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn stored_tokens(body: &Value, books: &mut Books) -> Result<u64, Refusal> {
    let Some(id) = body["previous_response_id"].as_str() else { return Ok(0) };
    let entry = id.strip_prefix("resp_").and_then(|number| books.entry(number.parse().ok()?));
    entry.map(|entry| entry.context_tokens).ok_or_else(|| Refusal::invalid("The previous response was not found."))
}

/// The id of the tool call that this item answers.
fn answered_call(item: &Value) -> Option<&str> {
    item[if item["type"] == "function_call_output" { "call_id" } else { "tool_call_id" }].as_str()
}

fn tool_calls_are_paired(prompt: &[Value]) -> bool {
    let mut unanswered = BTreeSet::new();
    for item in prompt {
        unanswered.extend(items(&item["tool_calls"]).iter().filter_map(|call| call["id"].as_str()));
        unanswered.extend(item["call_id"].as_str().filter(|_| item["type"] == "function_call"));
        if answered_call(item).is_some_and(|id| !unanswered.remove(id)) {
            return false;
        }
    }
    unanswered.is_empty()
}

/// Calls the first tool unless a tool has just answered. JSON has one string field: the schema's first.
fn form(body: &Value, prompt: &[Value]) -> Form {
    let first_field = |schema: &Value| {
        let name = schema["properties"].as_object().and_then(|fields| fields.keys().next());
        name.map_or("answer", String::as_str).to_owned()
    };
    let tool = body["tools"][0].get("function").unwrap_or(&body["tools"][0]);
    let is_result = |item: &Value| answered_call(item).is_some() || item["content"][0]["type"] == "tool_result";
    let last = prompt.iter().rfind(|item| item["role"] != "system");
    let may_call = body["tool_choice"] != "none" && !last.is_some_and(is_result);
    if let Some(name) = tool["name"].as_str().filter(|_| may_call) {
        return Form::ToolCall {
            name: name.to_owned(),
            field: first_field(tool.get("input_schema").unwrap_or(&tool["parameters"])),
        };
    }
    let format = body.get("response_format").or(body["output_config"].get("format")).unwrap_or(&body["text"]["format"]);
    match format["type"].as_str() {
        Some("json_schema" | "json_object") => {
            Form::Json { field: first_field(&format.get("json_schema").unwrap_or(format)["schema"]) }
        }
        _ => Form::Prose,
    }
}
