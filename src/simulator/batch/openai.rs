//! Batches in OpenAI's shapes.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::files;
use super::openai_input::{Input, error};
use super::store::{Batch, BatchStore, Ending, Vendor, WINDOW};
use crate::simulator::RecordedCall;
use crate::simulator::reply::{ErrorReply, require};

const ENDPOINTS: [&str; 4] = ["/v1/chat/completions", "/v1/responses", "/v1/embeddings", "/v1/completions"];
const MAX_METADATA_PAIRS: usize = 16;
const MAX_METADATA_KEY_CHARS: usize = 64;
const MAX_METADATA_VALUE_CHARS: usize = 512;

/// The batch that a request asks for, and the errors that will fail it. `failure` is a code to add to those.
pub(super) fn read(
    request: &RecordedCall,
    store: &BatchStore,
    failure: Option<&str>,
) -> Result<(Batch, Vec<Value>), ErrorReply> {
    let body = &request.body;
    let [endpoint, file_id] = ["endpoint", "input_file_id"].map(|field| body[field].as_str().unwrap_or_default());
    require(ENDPOINTS.contains(&endpoint), "`endpoint` is not one that takes batches.")?;
    require(body["completion_window"] == "24h", "`completion_window` must be `24h`.")?;
    require(is_valid_metadata(&body["metadata"]), "`metadata` must be at most 16 short strings.")?;
    let file = files::find(file_id, store).ok().filter(|file| file.purpose == "batch");
    let file = file.ok_or_else(|| ErrorReply::invalid("`input_file_id` must name a file whose purpose is `batch`."))?;

    let Input { size, model, lines, mut errors } = Input::read(&file.content, endpoint);
    errors.extend(failure.map(|code| error(code, "The simulated provider failed this batch.", None)));
    let lines = if errors.is_empty() { lines } else { Vec::new() };
    let batch = Batch::new(format!("batch_{}", store.all.len()), Vendor::OpenAi, endpoint, &request.headers, lines);
    let details = json!({
        "input_file_id": file_id,
        "metadata": body["metadata"],
        "model": model,
        "output_file_id": null,
        "error_file_id": null,
        "errors": null,
    });
    Ok((Batch { size, details, ..batch }, errors))
}

fn is_valid_metadata(metadata: &Value) -> bool {
    let Some(pairs) = metadata.as_object() else { return metadata.is_null() };
    let fits = |(key, value): (&String, &Value)| {
        key.chars().count() <= MAX_METADATA_KEY_CHARS
            && value.as_str().is_some_and(|value| value.chars().count() <= MAX_METADATA_VALUE_CHARS)
    };
    pairs.len() <= MAX_METADATA_PAIRS && pairs.iter().all(fits)
}

/// The reply to the request that creates a batch, which OpenAI sends before it has read the file.
pub(super) fn receipt(batch: &Batch) -> Value {
    let mut object = object(batch);
    object["status"] = "validating".into();
    object["in_progress_at"] = Value::Null;
    object["request_counts"]["total"] = 0.into();
    object
}

pub(super) fn object(batch: &Batch) -> Value {
    let status = match batch.ending() {
        None => "in_progress",
        Some(Ending::Completed) => "completed",
        Some(Ending::Failed) => "failed",
        Some(Ending::Expired) => "expired",
        Some(Ending::Cancelled) => "cancelled",
    };
    let at = |ending| batch.ended_at(ending).map(Timestamp::as_second);
    let (created_at, completed) = (batch.created_at.as_second(), batch.succeeded());
    let decided = if batch.ended.is_some() { batch.lines.len() } else { batch.outcomes.len() };
    let mut object = json!({
        "id": batch.id,
        "object": "batch",
        "endpoint": batch.endpoint,
        "completion_window": "24h",
        "status": status,
        "created_at": created_at,
        "in_progress_at": at(Ending::Failed).is_none().then_some(created_at),
        "expires_at": created_at + WINDOW.as_secs(),
        "finalizing_at": at(Ending::Completed),
        "completed_at": at(Ending::Completed),
        "failed_at": at(Ending::Failed),
        "expired_at": at(Ending::Expired),
        "cancelling_at": at(Ending::Cancelled),
        "cancelled_at": at(Ending::Cancelled),
        "request_counts": { "total": batch.lines.len(), "completed": completed, "failed": decided - completed },
        "usage": usage(batch),
    });
    for (name, value) in batch.details.as_object().into_iter().flatten() {
        object[name] = value.clone();
    }
    object
}

/// The totals of the lines' usage, which leave out cache writes.
fn usage(batch: &Batch) -> Value {
    let sum = |spellings: [&str; 2]| -> u64 {
        let tokens = |usage: &Value| spellings.iter().find_map(|path| usage.pointer(path)?.as_u64());
        batch.outcomes.iter().filter_map(|outcome| tokens(&outcome.body["usage"])).sum()
    };
    let (input, output) = (sum(["/input_tokens", "/prompt_tokens"]), sum(["/output_tokens", "/completion_tokens"]));
    let cached = sum(["/input_tokens_details/cached_tokens", "/prompt_tokens_details/cached_tokens"]);
    let reasoning = sum(["/output_tokens_details/reasoning_tokens", "/completion_tokens_details/reasoning_tokens"]);
    json!({
        "input_tokens": input,
        "output_tokens": output,
        "total_tokens": input + output,
        "input_tokens_details": { "cached_tokens": cached },
        "output_tokens_details": { "reasoning_tokens": reasoning },
    })
}

/// Writes the output file and the error file of a batch that has ended. A file with no lines is not written.
pub(super) fn write_results(place: usize, store: &mut BatchStore) {
    let batch = &store.all[place];
    let unrun = match batch.ending() {
        Some(Ending::Cancelled) => json!({ "code": "batch_cancelled", "message": "The batch was cancelled." }),
        _ => json!({ "code": "batch_expired", "message": "The batch expired before this request could run." }),
    };
    let (mut output, mut errors) = (String::new(), String::new());
    for (number, (line, outcome)) in batch.results().enumerate() {
        let response = outcome.map(|outcome| {
            let request_id = format!("req_{}", outcome.call_number);
            json!({ "status_code": outcome.status.as_u16(), "request_id": request_id, "body": outcome.body })
        });
        let result = json!({
            "id": format!("batch_req_{place}_{number}"),
            "custom_id": line.custom_id,
            "response": response,
            "error": outcome.is_none().then_some(&unrun),
        });
        let file = if outcome.is_some_and(|outcome| outcome.status.is_success()) { &mut output } else { &mut errors };
        *file += &format!("{result}\n");
    }
    for (kind, content) in [("output", output), ("error", errors)].into_iter().filter(|file| !file.1.is_empty()) {
        let id = store.add_file(format!("{}_{kind}.jsonl", store.all[place].id), "batch_output", content.into());
        store.all[place].details[format!("{kind}_file_id")] = id.into();
    }
}
