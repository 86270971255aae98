//! Reading a response, whole or as events.

use super::Responses;
use super::numbering::STAND_IN_ID;
use super::tools::ToolActivity;
use crate::dialect::json::{Cursor, Malformed, Text, quoted};
use crate::dialect::reply::{AnswerState, EventAction, ReplyDialect, ReplyProgress, SseEvent};
use crate::dialect::request::text_under;
use crate::dialect::{ErrorBody, Unreadable};

impl ReplyDialect for Responses {
    fn read_reply(&self, body: &[u8], progress: &mut ReplyProgress) -> Result<(), Unreadable> {
        if read_response(body, progress)? { Ok(()) } else { Err(Unreadable::NoAnswer) }
    }

    fn read_event(&self, event: &SseEvent, progress: &mut ReplyProgress) -> Result<EventAction, Malformed> {
        if event.is_done() {
            progress.end(false);
            return Ok(EventAction::Keep);
        }
        let (mut kind, mut delta) = (event.name, Text::EMPTY);
        let (mut response, mut error, mut item) = (None, None, None);
        Cursor::whole(&event.data, |cursor| {
            cursor.object(|value, key| match key {
                b"type" => value.text().map(|text| kind = text.map_or(kind, |text| text.raw)),
                b"delta" => value.text_or_empty().map(|text| delta = text),
                b"response" => value.non_null().map(|json| response = json),
                b"error" => value.non_null().map(|json| error = json),
                b"item" => value.non_null().map(|json| item = json),
                _ => value.skip(),
            })
        })?;

        let kind = kind.strip_prefix(b"response.").unwrap_or(kind);
        if let Some(item) = item.filter(|_| kind == b"output_item.added") {
            progress.note_item_id(text_under("id", &mut Cursor::new(item)).unwrap_or_default());
        }
        Ok(match kind {
            b"completed" | b"incomplete" | b"failed" => {
                read_response(response.unwrap_or(b"{}"), progress)?;
                if kind == b"failed" {
                    progress.note_error(Some(b"{}"));
                }
                progress.end(true);
                EventAction::Keep
            }
            b"created" => {
                let id = text_under("id", &mut Cursor::new(response.unwrap_or(b"{}"))).ok();
                progress.note_stored_ids(id.into_iter());
                progress.is_pending = true;
                read_running_usage(response, progress)?;
                EventAction::Relay
            }
            b"in_progress" => read_running_usage(response, progress).map(|()| EventAction::Relay)?,
            b"error" | b"" if kind == b"error" || error.is_some() => {
                progress.note_error(Some(&event.data));
                EventAction::Keep
            }
            // A message is empty until its first delta. Any other item shows that output has begun.
            b"output_item.added" if item.is_some_and(is_message) => EventAction::Release,
            _ if kind.ends_with(b".delta") || kind == b"output_item.added" => {
                progress.has_output = true;
                if kind != b"audio.delta" {
                    progress.note_delta(delta, kind == b"output_text.delta");
                }
                EventAction::Release
            }
            // Held back, because clients run a tool or parse JSON on these events, and only a later one says whether
            // our cap cut it.
            _ if kind.ends_with(b".done") && progress.context.guards_structure() => EventAction::Defer,
            _ => EventAction::Relay,
        })
    }

    /// Sends the error in three forms. Python's SDK raises only on a nested `error`, other clients read the flat form
    /// in the specification, and Codex reads only `response.failed`.
    fn error_event(&self, error: &ErrorBody) -> String {
        let param = error.param.as_deref().map_or("null".into(), quoted);
        let flat = format!(r#""code":{},"message":{},"param":{param}"#, quoted(&error.code), quoted(&error.message));
        let data = format!(r#"{{"type":"error","sequence_number":1,{flat},"error":{}}}"#, error.details());
        // Codex retries five times and then hides the message, unless the code is one that it knows to be final.
        let code = if error.status == 402 { "invalid_prompt" } else { &error.code };
        let reason = format!(r#"{{"code":{},"message":{}}}"#, quoted(code), quoted(&error.message));
        let response =
            format!(r#"{{"id":"{STAND_IN_ID}","object":"response","status":"failed","output":[],"error":{reason}}}"#);
        let failed = format!(r#"{{"type":"response.failed","sequence_number":0,"response":{response}}}"#);
        format!("event: response.failed\ndata: {failed}\n\nevent: error\ndata: {data}\n\n")
    }
}

fn read_running_usage(response: Option<&[u8]>, progress: &mut ReplyProgress) -> Result<(), Malformed> {
    Cursor::new(response.unwrap_or(b"{}")).object(|value, key| match key {
        b"usage" => value.non_null().map(|usage| progress.note_usage(usage)),
        _ => value.skip(),
    })?;
    // A usage of zeros is only a placeholder for the counts to come.
    progress.usage.take_if(|usage| usage.input_tokens == 0);
    progress.opening = progress.usage.take().map(Box::new).or(progress.opening.take());
    Ok(())
}

/// Reads a response object. Returns whether it is a real one, with output, usage or a status that explains their
/// absence.
fn read_response(json: &[u8], progress: &mut ReplyProgress) -> Result<bool, Malformed> {
    // A stream's last event repeats the output of its deltas, so only the longer of the two is kept.
    let streamed = std::mem::take(&mut progress.output);
    let mut answer = AnswerState { is_whole: true, ..AnswerState::default() };
    let (mut id, mut status, mut reason) = (None, Text::EMPTY, None);
    let (mut item_ids, mut usage, mut has_output) = (Vec::new(), None, false);
    let mut tools = ToolActivity::default();
    let read = Cursor::whole(json, |cursor| {
        cursor.object(|value, key| match key {
            b"id" => value.text().map(|text| id = text),
            b"status" => value.text_or_empty().map(|text| status = text),
            b"incomplete_details" => value.object(|value, key| match key {
                b"reason" => value.text().map(|text| reason = text),
                _ => value.skip(),
            }),
            b"output" => {
                has_output = true;
                value.array(|item| read_item(item, &mut answer, &mut tools, progress).map(|id| item_ids.extend(id)))
            }
            b"usage" => value.non_null().map(|json| usage = json),
            b"tool_usage" => tools.read_totals(value),
            b"service_tier" => value.text().map(|tier| progress.note_tier(tier)),
            b"error" => value.non_null().map(|error| progress.note_error(error)),
            _ => value.skip(),
        })
    });
    progress.output.keep_longer(streamed);
    read?;

    if status.raw == b"failed" {
        progress.note_error(Some(b"{}"));
    }
    if let Some(id) = id {
        progress.note_stored_ids(std::iter::once(id).chain(item_ids));
    }
    progress.is_pending = matches!(status.raw, b"queued" | b"in_progress");
    if usage.is_some() {
        progress.usage = progress.opening.as_deref().cloned();
        progress.note_usage(usage);
    }
    // For a response that is still running or was cancelled, a usage of zeros means unknown.
    let is_unfinished = progress.is_pending || status.raw == b"cancelled";
    progress.usage.take_if(|usage| is_unfinished && usage.input_tokens + usage.output_tokens == 0);
    tools.add_to(progress);
    progress.add_to_answer(0, answer);
    let hit_cap =
        reason.map_or(status.raw == b"incomplete", |why| matches!(why.raw, b"max_output_tokens" | b"max_tokens"));
    progress.finish_answer(0, hit_cap);
    Ok(has_output || usage.is_some() || progress.is_pending || status.raw == b"cancelled")
}

/// Reads one output item, and returns its id.
fn read_item<'a>(
    item: &mut Cursor<'a>,
    answer: &mut AnswerState,
    tools: &mut ToolActivity,
    progress: &mut ReplyProgress,
) -> Result<Option<Text<'a>>, Malformed> {
    let mut id = None;
    item.object(|value, key| match key {
        b"id" => value.text().map(|text| id = text),
        b"type" => value.text_or_empty().map(|kind| {
            answer.has_tool_call |= is_call_for_the_caller(kind.raw);
            tools.note_item(kind.raw);
        }),
        b"arguments" => value.text_or_empty().map(|text| progress.note_arguments(text, answer)),
        b"name" | b"input" => value.text_or_empty().map(|text| progress.note_output(text)),
        b"content" | b"summary" => value.array(|part| read_part(part, answer, progress)),
        _ => value.skip(),
    })?;
    Ok(id)
}

fn is_message(item: &[u8]) -> bool {
    Cursor::whole(item, |item| text_under("type", item)).is_ok_and(|kind| kind.raw == b"message")
}

fn is_call_for_the_caller(kind: &[u8]) -> bool {
    let tool = kind.strip_suffix(b"_call").unwrap_or_default();
    matches!(tool, b"function" | b"custom_tool" | b"computer" | b"local_shell" | b"shell" | b"apply_patch")
}

fn read_part(part: &mut Cursor, answer: &mut AnswerState, progress: &mut ReplyProgress) -> Result<(), Malformed> {
    let (mut kind, mut text) = (Text::EMPTY, Text::EMPTY);
    part.object(|value, key| match key {
        b"type" => value.text_or_empty().map(|found| kind = found),
        b"text" | b"refusal" => value.text_or_empty().map(|found| text = found),
        _ => value.skip(),
    })?;
    match kind.raw {
        b"reasoning_text" | b"summary_text" => progress.note_words(text),
        b"refusal" => progress.note_refusal(text, answer),
        _ => progress.note_text(text, answer),
    }
    Ok(())
}
