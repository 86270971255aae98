//! What Gemini's API refuses in a request, and the kind of answer that one asks for.

use serde_json::Value;

use super::call::RecordedCall;
use super::prompt::items;
use super::reply::{AnswerKind, ErrorReply, first_field, require};

const FIELDS: &str = "contents systemInstruction tools toolConfig generationConfig safetySettings cachedContent \
    serviceTier labels store";

/// `body` is the call's own, or the one that a count wraps.
pub(super) fn check(call: &RecordedCall, body: &Value) -> Result<(), ErrorReply> {
    let is_known = |name: &String| FIELDS.split(' ').any(|known| known == name) || name == "model" && call.is_count();
    let mut names = body.as_object().into_iter().flat_map(|fields| fields.keys());
    require(names.all(is_known), "Invalid JSON payload received. Unknown name.")?;
    let is_sse = call.query.split('&').any(|pair| pair == "alt=sse");
    require(is_sse || call.route() != "streamGenerateContent", "The simulator streams only with `alt=sse`.")?;
    let thinking = &body["generationConfig"]["thinkingConfig"];
    let has_one_setting = thinking["thinkingBudget"].is_null() || thinking["thinkingLevel"].is_null();
    require(has_one_setting, "You can only set only one of thinking budget and thinking level.")?;

    let turns = items(&body["contents"]);
    require(!turns.is_empty(), "`contents` is not specified.")?;
    let (mut calls, mut follows_user) = (0, false);
    for turn in turns {
        let is_model = turn["role"] == "model";
        require(is_model || turn["role"] == "user" || turn["role"].is_null(), "Use a valid role: user, model.")?;
        require(!items(&turn["parts"]).is_empty(), "`contents.parts` must not be empty.")?;
        require(count(turn, "functionResponse") == calls, "Each function call needs its response in the next turn.")?;
        calls = count(turn, "functionCall");
        require(calls == 0 || follows_user, "A function call must come after a user turn or a function response.")?;
        follows_user = !is_model;
    }
    Ok(())
}

pub(super) fn check_embedding(call: &RecordedCall) -> Result<(), ErrorReply> {
    let name = format!("models/{}", call.model());
    let names_it = items(&call.body["requests"]).iter().all(|request| request["model"] == *name);
    require(names_it, "Each request of a batch must name the batch's model.")
}

/// If there are functions, the answer calls the first, unless one has just answered.
pub(super) fn form(body: &Value) -> AnswerKind {
    let function = items(&body["tools"]).iter().find_map(|tool| items(&tool["functionDeclarations"]).first());
    let has_result = items(&body["contents"]).last().is_some_and(|turn| count(turn, "functionResponse") > 0);
    let may_call = !has_result && body["toolConfig"]["functionCallingConfig"]["mode"] != "NONE";
    let config = &body["generationConfig"];
    match function.filter(|_| may_call) {
        Some(function) => AnswerKind::ToolCall {
            name: function["name"].as_str().unwrap_or_default().to_owned(),
            field: first_field(schema_of(function)),
        },
        None if config["responseMimeType"] == "application/json" => AnswerKind::Json {
            field: first_field(config.get("responseJsonSchema").unwrap_or(&config["responseSchema"])),
        },
        None => AnswerKind::Prose,
    }
}

/// How many of a turn's parts are of this kind.
fn count(turn: &Value, kind: &str) -> usize {
    items(&turn["parts"]).iter().filter(|part| part[kind].is_object()).count()
}

/// Google's Python SDK writes this field in snake case.
fn schema_of(function: &Value) -> &Value {
    let schema = function.get("parametersJsonSchema").or(function.get("parameters_json_schema"));
    schema.unwrap_or(&function["parameters"])
}
