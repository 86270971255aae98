//! Batches in Anthropic's shapes.

use std::collections::HashSet;

use bytes::Bytes;
use http::header::HOST;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::store::{Batch, BatchStore, Ending, Line, Vendor, WINDOW};
use crate::simulator::RecordedCall;
use crate::simulator::reply::{ErrorReply, require};

const MAX_REQUESTS: usize = 100_000;
const MAX_CUSTOM_ID_BYTES: usize = 64;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Submission {
    requests: Vec<Entry>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    custom_id: String,
    params: Box<RawValue>,
}

/// The batch that a request asks for. Each line's `params` are checked only when it runs.
pub(super) fn read(request: &RecordedCall, store: &BatchStore) -> Result<Batch, ErrorReply> {
    let Submission { requests } =
        serde_json::from_slice(&request.raw).map_err(|error| ErrorReply::invalid(error.to_string()))?;
    require((1..=MAX_REQUESTS).contains(&requests.len()), "`requests` is empty or too long.")?;
    let mut ids = HashSet::new();
    for Entry { custom_id, .. } in &requests {
        require(is_valid_id(custom_id), "`custom_id` must match ^[a-zA-Z0-9_-]{1,64}$.")?;
        require(ids.insert(custom_id), "Each `custom_id` must be unique.")?;
    }
    let line = |entry: Entry| Line { custom_id: entry.custom_id, raw: Bytes::from(entry.params.get().to_owned()) };
    let (id, lines) = (format!("msgbatch_{}", store.all.len()), requests.into_iter().map(line).collect());
    Ok(Batch::new(id, Vendor::Anthropic, "/v1/messages", &request.headers, lines))
}

fn is_valid_id(id: &str) -> bool {
    (1..=MAX_CUSTOM_ID_BYTES).contains(&id.len())
        && id.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-'))
}

pub(super) fn object(batch: &Batch) -> Value {
    let (has_ended, succeeded) = (batch.ended.is_some(), batch.succeeded());
    let once_ended = |count| if has_ended { count } else { 0 };
    let unrun_if = |ending| if batch.ending() == Some(ending) { batch.size - batch.outcomes.len() } else { 0 };
    let host = batch.headers.get(HOST).and_then(|host| host.to_str().ok()).unwrap_or_default();
    json!({
        "id": batch.id,
        "type": "message_batch",
        "processing_status": if has_ended { "ended" } else { "in_progress" },
        "request_counts": {
            "processing": batch.size - once_ended(batch.size),
            "succeeded": once_ended(succeeded),
            "errored": once_ended(batch.outcomes.len() - succeeded),
            "canceled": unrun_if(Ending::Cancelled),
            "expired": unrun_if(Ending::Expired),
        },
        "created_at": batch.created_at,
        "expires_at": batch.created_at + WINDOW,
        "ended_at": batch.ended.map(|(_, at)| at),
        "cancel_initiated_at": batch.ended_at(Ending::Cancelled),
        "archived_at": null,
        "results_url": has_ended.then(|| format!("http://{host}/v1/messages/batches/{}/results", batch.id)),
    })
}

pub(super) fn results(batch: &Batch) -> Result<Bytes, ErrorReply> {
    require(batch.ended.is_some(), "The batch has no results until it ends.")?;
    let lines = batch.results().map(|(line, outcome)| {
        let result = match outcome {
            Some(outcome) if outcome.status.is_success() => json!({ "type": "succeeded", "message": outcome.body }),
            Some(outcome) => json!({ "type": "errored", "error": outcome.body }),
            None if batch.ending() == Some(Ending::Cancelled) => json!({ "type": "canceled" }),
            None => json!({ "type": "expired" }),
        };
        format!("{}\n", json!({ "custom_id": line.custom_id, "result": result }))
    });
    Ok(lines.collect::<String>().into())
}

pub(super) fn delete(batch: &mut Batch) -> Result<Value, ErrorReply> {
    require(batch.ended.is_some(), "A batch cannot be deleted until it ends.")?;
    batch.is_deleted = true;
    Ok(json!({ "id": batch.id, "type": "message_batch_deleted" }))
}
