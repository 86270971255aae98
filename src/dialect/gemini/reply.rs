//! Reading a `GenerateContentResponse`. A stream is a series of them, with no event to mark its end.

use super::{Gemini, error, usage};
use crate::dialect::json::{Cursor, Json, Malformed, Text};
use crate::dialect::reply::{AnswerState, EventAction, ReplyDialect, ReplyProgress, SseEvent, ToolUse};
use crate::dialect::{ErrorBody, Unreadable};

impl ReplyDialect for Gemini {
    fn read_reply(&self, body: &[u8], progress: &mut ReplyProgress) -> Result<(), Unreadable> {
        if read_response(body, true, progress)?.has_answer { Ok(()) } else { Err(Unreadable::NoAnswer) }
    }

    /// The stream is read on after its finish reason, since the usage may come in a later chunk.
    fn read_event(&self, event: &SseEvent, progress: &mut ReplyProgress) -> Result<EventAction, Malformed> {
        // Some proxies end every stream in OpenAI's way, which Google's clients can't parse.
        if event.is_done() {
            progress.end(false);
            return Ok(EventAction::Withhold);
        }
        let had_output = std::mem::take(&mut progress.has_output);
        let response = read_response(&event.data, false, progress);
        let adds_output = progress.has_output;
        progress.has_output |= had_output;
        Ok(match response?.is_cut_short {
            false if !progress.has_finished_answers() => EventAction::Relay,
            // Some servers put a finish reason on every chunk.
            false if adds_output && !progress.is_cut_short() => EventAction::KeepInstead,
            _ => EventAction::Keep,
        })
    }

    fn error_body(&self, error: &ErrorBody) -> String {
        error::body(error)
    }

    fn error_event(&self, error: &ErrorBody) -> String {
        error::event(error)
    }
}

#[derive(Default)]
struct Response {
    /// It has candidates, usage, or the reason why there are no candidates.
    has_answer: bool,
    is_cut_short: bool,
    tool_use: ToolUse,
}

fn read_response(json: &[u8], is_whole: bool, progress: &mut ReplyProgress) -> Result<Response, Malformed> {
    let (mut response, mut metadata, mut is_blocked) = (Response::default(), None, false);
    Cursor::whole(json, |cursor| {
        cursor.object(|value, key| match key {
            b"candidates" => value.array(|candidate| read_candidate(candidate, is_whole, &mut response, progress)),
            b"usageMetadata" => value.non_null().map(|json| metadata = json),
            b"promptFeedback" => Json::take(value).map(|feedback| is_blocked = !feedback.get("blockReason").is_null()),
            b"error" => value.non_null().map(|error| progress.note_error(error)),
            _ => value.skip(),
        })
    })?;
    response.has_answer |= is_blocked || metadata.is_some();
    progress.note_tool_use(response.tool_use);
    if is_blocked {
        progress.end(true);
    }
    if let Some(usage) = metadata.and_then(usage::read) {
        progress.update_usage(usage);
        progress.note_usage_may_grow();
    }
    Ok(response)
}

fn read_candidate(
    candidate: &mut Cursor,
    is_whole: bool,
    response: &mut Response,
    progress: &mut ReplyProgress,
) -> Result<(), Malformed> {
    let (mut index, mut finish_reason) = (0, Text::EMPTY);
    let mut added = AnswerState { is_whole, ..AnswerState::default() };
    candidate.object(|value, key| match key {
        b"index" => value.whole_number().map(|number| index = number.unwrap_or(0)),
        b"content" => value.object(|value, key| match key {
            b"parts" => value.array(|part| read_part(part, &mut added, progress)),
            _ => value.skip(),
        }),
        b"finishReason" => value.text_or_empty().map(|reason| finish_reason = reason),
        b"groundingMetadata" => Json::take(value).map(|grounding| add_grounding(grounding, &mut response.tool_use)),
        _ => value.skip(),
    })?;
    // A function call that the cap cuts is never sent, and this reason is given in its place.
    added.has_broken_json |= finish_reason.raw == b"MALFORMED_FUNCTION_CALL";
    progress.add_to_answer(index, added);
    response.has_answer = true;
    if !matches!(finish_reason.raw, b"" | b"FINISH_REASON_UNSPECIFIED") {
        response.is_cut_short |= progress.finish_answer(index, finish_reason.raw == b"MAX_TOKENS");
    }
    Ok(())
}

fn read_part(part: &mut Cursor, added: &mut AnswerState, progress: &mut ReplyProgress) -> Result<(), Malformed> {
    let (mut text, mut is_thought) = (Text::EMPTY, false);
    part.object(|value, key| match key {
        b"text" => value.text_or_empty().map(|found| text = found),
        b"thought" => value.raw().map(|flag| is_thought = flag == b"true"),
        b"functionCall" | b"executableCode" => value.non_null().map(|json| {
            added.has_tool_call |= json.is_some() && key == b"functionCall";
            progress.note_output(Text { raw: json.unwrap_or_default(), has_escapes: true });
        }),
        b"inlineData" => value.non_null().map(|media| {
            added.has_text |= media.is_some();
            progress.has_output |= media.is_some();
        }),
        _ => value.skip(),
    })?;
    if is_thought {
        progress.note_words(text);
    } else {
        progress.note_text(text, added);
    }
    Ok(())
}

/// Web searches are counted. Maps, image search and retrieval have fees that the reply gives no way to work out.
fn add_grounding(grounding: Json, tool_use: &mut ToolUse) {
    let [web, images, retrievals, chunks] =
        grounding.pick(["webSearchQueries", "imageSearchQueries", "retrievalQueries", "groundingChunks"]);
    tool_use.web_searches += web.items().filter(|query| query.has_text()).count() as u64;
    tool_use.is_uncounted |=
        images.is_on() || retrievals.is_on() || chunks.items().any(|chunk| chunk.get("web").is_null());
}
