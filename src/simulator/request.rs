//! Parsing a request, and refusing what its vendor would refuse.

use std::collections::BTreeSet;

use http::StatusCode;
use serde_json::Value;

use super::call::RecordedCall;
use super::prompt::{Prefix, items, prefixes, rerank_size};
use super::reply::{AnswerKind, ErrorReply, first_field, require};
use super::{Setup, Tariff, gemini_request};

const MIN_THINKING_BUDGET: u64 = 1024;

const MESSAGES_FIELDS: &str = "model max_tokens messages system stream tools tool_choice thinking output_config metadata \
    stop_sequences temperature top_p top_k cache_control context_management service_tier speed inference_geo \
    safeguards";

const MIN_RESPONSES_CAP: u64 = 16;
const MAX_CHOICES: u64 = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Api {
    Chat,
    Responses,
    Messages,
    Gemini,
    Embeddings,
    GeminiEmbeddings,
    Rerank,
}

#[derive(Debug)]
pub(super) struct ParsedRequest {
    pub api: Api,
    pub model: String,
    pub tariff: Tariff,
    pub stream: bool,
    pub wants_stream_usage: bool,
    pub cap: u64,
    pub choices: u64,
    pub form: AnswerKind,
    pub prefixes: Vec<Prefix>,
    pub input_tokens: u64,
    pub search_units: u64,
    /// Whether a Gemini call asks to see a summary of the thoughts.
    pub shows_thoughts: bool,
}

impl ParsedRequest {
    /// `context_tokens` gives the size of an earlier call by its number, for a request that continues one.
    pub fn read(
        call: &RecordedCall,
        setup: &Setup,
        context_tokens: impl Fn(usize) -> Option<u64>,
    ) -> Result<Self, ErrorReply> {
        let not_found = |code, message| ErrorReply { status: StatusCode::NOT_FOUND, code, message };
        let api = match call.route() {
            "chat/completions" => Api::Chat,
            "responses" | "responses/input_tokens" => Api::Responses,
            "messages" | "messages/count_tokens" => Api::Messages,
            "generateContent" | "streamGenerateContent" | "countTokens" => Api::Gemini,
            "embeddings" => Api::Embeddings,
            "embedContent" | "batchEmbedContents" => Api::GeminiEmbeddings,
            "rerank" => Api::Rerank,
            _ => return Err(not_found("unknown_url", format!("Unknown request URL: {}.", call.path))),
        };
        let body = call.body.get("generateContentRequest").filter(|_| call.is_count()).unwrap_or(&call.body);
        require(body.is_object(), "The body must be a JSON object.")?;
        let model = call.model().to_owned();
        let Some(&tariff) = setup.models.get(&model) else {
            return Err(not_found("model_not_found", format!("The model `{model}` does not exist.")));
        };
        let stream = body["stream"] == true || call.route() == "streamGenerateContent";
        let cap = call.cap().unwrap_or(tariff.max_output_tokens);
        let choices = body["n"].as_u64().or(body["generationConfig"]["candidateCount"].as_u64()).unwrap_or(1);
        let has_one_cap = body["max_tokens"].is_null() || body["max_completion_tokens"].is_null();
        require(has_one_cap, "Set only one of `max_tokens` and `max_completion_tokens`.")?;
        require(cap <= tariff.max_output_tokens, "The output cap is above the model's maximum.")?;
        require(api != Api::Responses || cap >= MIN_RESPONSES_CAP, "`max_output_tokens` is below its minimum.")?;
        require((1..=MAX_CHOICES).contains(&choices), "`n` is out of range.")?;
        require(stream || body["stream_options"].is_null(), "`stream_options` needs `stream`.")?;
        require(!(call.is_batched && stream), "A request in a batch cannot stream.")?;
        require(!(call.is_batched && api == Api::Messages && cap == 0), "`max_tokens` must be at least 1 in a batch.")?;

        match api {
            Api::Messages => check_messages(call)?,
            Api::Gemini => gemini_request::check(call, body)?,
            Api::GeminiEmbeddings => gemini_request::check_embedding(call)?,
            _ => {}
        }

        let prompt = match api {
            Api::Chat | Api::Messages => &body["messages"],
            Api::Responses | Api::Embeddings => &body["input"],
            Api::Gemini => &body["contents"],
            Api::GeminiEmbeddings => body.get("requests").unwrap_or(&body["content"]),
            Api::Rerank => &body["documents"],
        };
        require(!prompt.is_null(), "The request has no input.")?;
        let stored_tokens = stored_tokens(body, context_tokens)?;
        require(stored_tokens > 0 || tool_calls_are_paired(items(prompt)), "A tool call or its result is missing.")?;
        let prefixes = prefixes(&model, body, prompt, setup.manner);
        let (input_tokens, search_units) = match api {
            Api::Rerank => rerank_size(body, setup.manner),
            _ => (prefixes.last().map_or(0, |whole| whole.tokens) + stored_tokens, 0),
        };
        Ok(Self {
            api,
            model,
            tariff,
            stream,
            wants_stream_usage: body["stream_options"]["include_usage"] == true,
            cap,
            choices,
            form: if api == Api::Gemini { gemini_request::form(body) } else { form(body, items(prompt)) },
            input_tokens,
            search_units,
            shows_thoughts: body["generationConfig"]["thinkingConfig"]["includeThoughts"] == true,
            prefixes,
        })
    }
}

fn stored_tokens(body: &Value, context_tokens: impl Fn(usize) -> Option<u64>) -> Result<u64, ErrorReply> {
    let Some(id) = body["previous_response_id"].as_str() else { return Ok(0) };
    let tokens = id.strip_prefix("resp_").and_then(|number| context_tokens(number.parse().ok()?));
    tokens.ok_or_else(|| ErrorReply::invalid("The previous response was not found."))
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

/// The kind of answer to give. If there are tools, it calls the first, unless a tool has just answered. JSON output has
/// one string field, the first in the schema.
fn form(body: &Value, prompt: &[Value]) -> AnswerKind {
    let tool = body["tools"][0].get("function").unwrap_or(&body["tools"][0]);
    let is_result = |item: &Value| answered_call(item).is_some() || item["content"][0]["type"] == "tool_result";
    let last = prompt.iter().rfind(|item| item["role"] != "system");
    let may_call = body["tool_choice"] != "none" && !last.is_some_and(is_result);
    if let Some(name) = tool["name"].as_str().filter(|_| may_call) {
        return AnswerKind::ToolCall {
            name: name.to_owned(),
            field: first_field(tool.get("input_schema").unwrap_or(&tool["parameters"])),
        };
    }
    let format = body.get("response_format").or(body["output_config"].get("format")).unwrap_or(&body["text"]["format"]);
    match format["type"].as_str() {
        Some("json_schema" | "json_object") => {
            AnswerKind::Json { field: first_field(&format.get("json_schema").unwrap_or(format)["schema"]) }
        }
        _ => AnswerKind::Prose,
    }
}

/// Refuses what Anthropic's `messages` would.
fn check_messages(call: &RecordedCall) -> Result<(), ErrorReply> {
    let (body, turns) = (&call.body, items(&call.body["messages"]));
    let on_vertex = call.claude_on_vertex().map(|_| "anthropic_version");
    let has_version = on_vertex.map_or(call.headers.contains_key("anthropic-version"), |field| body[field].is_string());
    require(has_version, "The API's version is required.")?;
    let mut names = body.as_object().into_iter().flat_map(|fields| fields.keys());
    require(
        names.all(|name| MESSAGES_FIELDS.split(' ').chain(on_vertex).any(|known| known == name)),
        "Extra inputs are not permitted.",
    )?;
    let cap = body["max_tokens"].as_u64().or(call.is_count().then_some(u64::MAX));
    let cap = cap.ok_or_else(|| ErrorReply::invalid("`max_tokens` is required."))?;
    let budget = body["thinking"]["budget_tokens"].as_u64();
    require(budget.is_none_or(|budget| (MIN_THINKING_BUDGET..cap).contains(&budget)), "Bad `budget_tokens`.")?;
    require(turns.first().is_some_and(|turn| turn["role"] == "user"), "The first turn must be the user's.")?;

    let mut calls = Vec::new();
    for turn in turns.iter().filter(|turn| turn["role"] != "system") {
        let blocks = items(&turn["content"]);
        let results = blocks.iter().take_while(|block| block["type"] == "tool_result");
        require(results.map(|result| &result["tool_use_id"]).eq(calls), "Each `tool_use` needs its result next.")?;
        require(blocks.iter().all(|block| block["text"] != ""), "A text block is empty.")?;
        calls = blocks.iter().filter(|block| block["type"] == "tool_use").map(|call| &call["id"]).collect();
    }
    Ok(())
}
