//! Answers in the shapes of `chat/completions`.

use serde_json::{Value, json};

use super::answer::Answer;
use super::question::Form;
use super::server::{CREATED_AT, error_body};
use super::stream::Events;

pub(super) fn body(answer: &Answer) -> Value {
    let text = answer.pieces().concat();
    let message = match &answer.question.form {
        Form::ToolCall { name, .. } => {
            json!({ "role": "assistant", "content": null, "tool_calls": [tool_call(answer, name, &text)] })
        }
        _ => json!({ "role": "assistant", "content": text, "refusal": null }),
    };
    let choices = (0..answer.question.choices)
        .map(|index| json!({ "index": index, "message": message, "finish_reason": finish_reason(answer) }));
    let mut body = envelope(answer, "chat.completion", choices.collect());
    if answer.reports_usage {
        body["usage"] = usage(answer);
    }
    body
}

pub(super) fn events(answer: &Answer) -> Events {
    let chunk = |choices: Value, usage: Value| {
        let mut chunk = envelope(answer, "chat.completion.chunk", choices);
        if answer.question.wants_stream_usage {
            chunk["usage"] = usage;
        }
        format!("data: {chunk}\n\n")
    };
    let for_each_choice = |delta: Value, finish_reason: Option<&str>| -> String {
        (0..answer.question.choices)
            .map(|index| json!([{ "index": index, "delta": delta, "finish_reason": finish_reason }]))
            .map(|choices| chunk(choices, Value::Null))
            .collect()
    };
    let mut opening = vec![for_each_choice(json!({ "role": "assistant", "content": "" }), None)];
    if let Form::ToolCall { name, .. } = &answer.question.form {
        let mut call = tool_call(answer, name, "");
        call["index"] = 0.into();
        opening.push(for_each_choice(json!({ "tool_calls": [call] }), None));
    }
    let delta = |piece: String| match answer.question.form {
        Form::ToolCall { .. } => json!({ "tool_calls": [{ "index": 0, "function": { "arguments": piece } }] }),
        _ => json!({ "content": piece }),
    };
    let tokens = answer.pieces().into_iter().map(|piece| for_each_choice(delta(piece), None)).collect();
    let mut closing = vec![for_each_choice(json!({}), Some(finish_reason(answer)))];
    if answer.question.wants_stream_usage && answer.reports_usage {
        closing.push(chunk(json!([]), usage(answer)));
    }
    closing.push("data: [DONE]\n\n".to_owned());
    Events { opening, tokens, closing }
}

pub(super) fn failure(code: &str) -> String {
    format!("data: {}\n\n", error_body(code, "The simulated provider failed mid-stream."))
}

fn envelope(answer: &Answer, object: &str, choices: Value) -> Value {
    json!({
        "id": format!("chatcmpl-{}", answer.number),
        "object": object,
        "created": CREATED_AT,
        "model": answer.question.model,
        "choices": choices,
    })
}

fn tool_call(answer: &Answer, name: &str, arguments: &str) -> Value {
    let id = format!("call_{}", answer.number);
    json!({ "id": id, "type": "function", "function": { "name": name, "arguments": arguments } })
}

fn finish_reason(answer: &Answer) -> &'static str {
    match answer.question.form {
        _ if answer.hit_cap => "length",
        Form::ToolCall { .. } => "tool_calls",
        _ => "stop",
    }
}

fn usage(answer: &Answer) -> Value {
    json!({
        "prompt_tokens": answer.input_tokens,
        "completion_tokens": answer.output_tokens(),
        "total_tokens": answer.input_tokens + answer.output_tokens(),
        "prompt_tokens_details": answer.input_details(),
        "completion_tokens_details": { "reasoning_tokens": answer.all_reasoning_tokens() },
    })
}
