//! OpenAI's `batches`.

use std::collections::BTreeMap;

use http::Uri;
use serde::Deserialize;
use serde_json::json;

use super::caller::{BatchCaller, BatchObject};
use super::files;
use super::paging::{Page, cut_to, read_cursor, read_limit};
use crate::batches::{Batch, NewBatch, Order, Purpose, Status, Submission, Tokens, without_version};
use crate::facts::Route;
use crate::gateway::body::Unread;
use crate::gateway::failure::Failure;
use crate::gateway::reply::Response;
use crate::gateway::routes::METERED_ROUTES;
use crate::types::{Name, Time};
use crate::vendors::BatchApi;

const ROUTES: [Route; 7] = [
    Route::Chat,
    Route::Responses,
    Route::Embeddings,
    Route::Completions,
    Route::Moderations,
    Route::Images,
    Route::ImageEdits,
];
const MAX_BODY_BYTES: usize = 64 << 10;
const MAX_METADATA_PAIRS: usize = 16;
/// The characters in a key, and in a value.
const MAX_METADATA_CHARS: (usize, usize) = (64, 512);

#[derive(Deserialize)]
struct Creation {
    input_file_id: String,
    endpoint: String,
    completion_window: String,
    metadata: Option<BTreeMap<String, String>>,
    output_expires_after: Option<Expiry>,
}

#[derive(Deserialize)]
struct Expiry {
    seconds: u64,
}

pub(super) async fn create(caller: &BatchCaller<'_>, body: Unread) -> Result<Response, Failure> {
    let context = caller.context;
    let body = body.begin(MAX_BODY_BYTES, &context.gateway.bodies, context.principal())?.read().await?;
    let Creation { input_file_id, endpoint, completion_window, metadata, output_expires_after } =
        serde_json::from_slice(&body)
            .map_err(|cause| Failure::invalid(format!("The request body is not valid: {cause}.")))?;
    if completion_window != "24h" {
        return Err(Failure::invalid("`completion_window` must be `24h`."));
    }
    metadata.iter().try_for_each(check_metadata)?;
    let kept_for = caller.kept_for(output_expires_after.map(|expiry| expiry.seconds))?;
    let submission = Submission { metadata, ..caller.submission(route_of(&endpoint)?, &endpoint, kept_for)? };
    let file = files::find(caller, &input_file_id).await?;
    if file.purpose != Some(Purpose::Input) {
        return Err(Failure::invalid("`input_file_id` must be a file whose purpose is `batch`."));
    }
    caller.batches().check_room(&caller.maker.user, 0, caller.storage()).await?;
    let (api, owner) = (BatchApi::OpenAi, caller.maker.clone());
    let batch = caller.batches().create(NewBatch { api, owner, input_file: file.id, submission, checked_lines: None });
    caller.ok(&object_of(&batch.await?))
}

pub(super) async fn list(caller: &BatchCaller<'_>, uri: &Uri) -> Result<Response, Failure> {
    let (limit, after, filter) =
        (read_limit(uri, 20, 100)?, read_cursor(uri, "after")?, caller.viewer.filter(BatchApi::OpenAi));
    let batches = caller.batches().list(&filter, (Order::NewestFirst, after.as_deref()), limit + 1);
    let mut batches = batches.await.map_err(Failure::store)?;
    caller.ok(&Page::of(cut_to(&mut batches, limit), &batches, Batch::public_id, object_of))
}

pub(super) async fn get(caller: &BatchCaller<'_>, id: &str, cancels: bool) -> Result<Response, Failure> {
    caller.ok(&object_of(&caller.find_batch(BatchApi::OpenAi, id, cancels).await?))
}

fn route_of(endpoint: &str) -> Result<Route, Failure> {
    let served = || METERED_ROUTES.into_iter().filter(|(_, route)| ROUTES.contains(route));
    served().find(|(path, _)| *path == without_version(endpoint)).map(|(_, route)| route).ok_or_else(|| {
        let paths = Vec::from_iter(served().map(|(path, _)| format!("/v1/{path}")));
        Failure::invalid(format!("`endpoint` must be one of {}.", paths.join(", ")))
    })
}

fn check_metadata(metadata: &BTreeMap<String, String>) -> Result<(), Failure> {
    let (of_key, of_value) = MAX_METADATA_CHARS;
    let fits = |(key, value): (&String, &String)| key.chars().count() <= of_key && value.chars().count() <= of_value;
    (metadata.len() <= MAX_METADATA_PAIRS && metadata.iter().all(fits)).then_some(()).ok_or_else(|| {
        Failure::invalid(format!(
            "`metadata` may have {MAX_METADATA_PAIRS} keys of {of_key} characters, with values of {of_value}."
        ))
    })
}

fn object_of(batch: &Batch) -> BatchObject<'_> {
    let (status, progress) = (batch.status(), &batch.progress);
    let ended_as = |wanted: Status| batch.ended_at.filter(|_| status == wanted).map(Time::unix_seconds);
    let file = |id: &Name, bytes: i64| (batch.ended_at.is_some() && bytes > 0).then(|| files::public_id(id));
    let Tokens { input, cached_input, output, reasoning } = progress.tokens;
    let fields = json!({
        "id": batch.public_id(),
        "object": "batch",
        "endpoint": batch.submission.endpoint,
        "input_file_id": files::public_id(&batch.input_file),
        "completion_window": "24h",
        "status": status.as_str(),
        "errors": (!progress.errors.is_empty()).then(|| json!({ "object": "list", "data": progress.errors })),
        "output_file_id": file(&batch.output_file, progress.output_bytes),
        "error_file_id": file(&batch.error_file, progress.error_bytes),
        "created_at": batch.created_at.unix_seconds(),
        "in_progress_at": progress.started_at.map(Time::unix_seconds),
        "expires_at": batch.expires_at.unix_seconds(),
        "finalizing_at": ended_as(Status::Completed),
        "completed_at": ended_as(Status::Completed),
        "failed_at": ended_as(Status::Failed),
        "expired_at": ended_as(Status::Expired),
        "cancelling_at": batch.cancelled_at.map(Time::unix_seconds),
        "cancelled_at": ended_as(Status::Cancelled),
        "request_counts": { "total": progress.total, "completed": progress.succeeded, "failed": progress.done() - progress.succeeded },
        "usage": {
            "input_tokens": input,
            "input_tokens_details": { "cached_tokens": cached_input },
            "output_tokens": output,
            "output_tokens_details": { "reasoning_tokens": reasoning },
            "total_tokens": input.saturating_add(output),
        },
        "metadata": batch.submission.metadata,
    });
    BatchObject::new(fields, batch)
}
