//! Anthropic's `messages/batches`.

use http::Uri;
use http::header::HOST;
use serde_json::json;

use super::caller::{BatchCaller, BatchObject};
use super::download::download;
use super::paging::{Page, cut_to, read_cursor, read_limit};
use crate::batches::{
    Batch, COMPLETION_WINDOW, LineChecker, LineError, NewBatch, Order, RequestSplitter, Upload, max_input_bytes,
};
use crate::facts::Route;
use crate::gateway::body::Unread;
use crate::gateway::failure::Failure;
use crate::gateway::reply::Response;
use crate::shares::Share;
use crate::vendors::BatchApi;

const API: BatchApi = BatchApi::Anthropic;
const ROUTE: &str = "messages/batches";
const ENDPOINT: &str = "/v1/messages";

pub(super) async fn create(caller: &BatchCaller<'_>, uri: &Uri, body: Unread) -> Result<Response, Failure> {
    body.check_plain()?;
    check_size(body.declared_bytes())?;
    let submission = caller.submission(Route::Messages, ENDPOINT, caller.kept_for(None)?)?;
    caller.batches().check_unended(&caller.maker.user).await?;
    let (mut upload, share) = caller.begin_upload(body.declared_bytes()).await?;
    let created = async {
        let checked_lines = Some(store_requests(caller, body, &mut upload, share).await?);
        // The batch keeps its file for as long as it runs.
        upload.finish(None, String::new(), COMPLETION_WINDOW).await?;
        let (owner, input_file) = (caller.maker.clone(), upload.file.id.clone());
        Ok(caller.batches().create(NewBatch { api: API, owner, input_file, submission, checked_lines }).await?)
    };
    let created = created.await;
    caller.ok(&object_of(caller, uri, &caller.keep_if_ok(&upload, created).await?))
}

/// Checks each request and stores it as a line. Returns how many there are.
async fn store_requests(
    caller: &BatchCaller<'_>,
    mut body: Unread,
    upload: &mut Upload<'_>,
    mut share: Share,
) -> Result<u32, Failure> {
    let invalid = |LineError { line, message, .. }| match line {
        Some(number) => Failure::invalid(format!("Request {number} (`requests.{}`): {message}", number - 1)),
        None => Failure::invalid(message),
    };
    let (max_body, mut bytes) = (caller.context.settings.config.max_body, 0);
    let (mut splitter, mut checker) = (RequestSplitter::new(max_body), LineChecker::new(API, ENDPOINT, max_body));
    while let Some(part) = body.next_part().await? {
        bytes += part.len();
        check_size(bytes)?;
        for request in splitter.push(&part).map_err(Failure::invalid)? {
            checker.check(&request).map_err(invalid)?;
            upload.write(&request.bytes).await?;
            upload.write(b"\n").await?;
        }
        caller.grow(&mut share, Upload::BUFFER_BYTES + splitter.buffered_bytes())?;
    }
    splitter.finish().map_err(Failure::invalid)?;
    checker.check_end().map_err(invalid).map(|()| checker.count())
}

fn check_size(bytes: usize) -> Result<(), Failure> {
    let too_large =
        || Failure::too_large(format!("A batch may be {} bytes. Split it into several.", max_input_bytes(API)));
    (bytes <= max_input_bytes(API)).then_some(()).ok_or_else(too_large)
}

/// Newest first. `before_id` gives the page that comes just before that batch.
pub(super) async fn list(caller: &BatchCaller<'_>, uri: &Uri) -> Result<Response, Failure> {
    let (limit, filter) = (read_limit(uri, 20, 1000)?, caller.viewer.filter(API));
    let (order, cursor) = match read_cursor(uri, "before_id")? {
        Some(before) => (Order::OldestFirst, Some(before)),
        None => (Order::NewestFirst, read_cursor(uri, "after_id")?),
    };
    let batches = caller.batches().list(&filter, (order, cursor.as_deref()), limit + 1);
    let mut batches = batches.await.map_err(Failure::store)?;
    let has_more = cut_to(&mut batches, limit);
    batches.sort_by(|one, other| other.id.cmp(&one.id));
    caller.ok(&Page::of(has_more, &batches, Batch::public_id, |batch| object_of(caller, uri, batch)))
}

pub(super) async fn get(caller: &BatchCaller<'_>, uri: &Uri, id: &str, cancels: bool) -> Result<Response, Failure> {
    caller.ok(&object_of(caller, uri, &caller.find_batch(API, id, cancels).await?))
}

pub(super) async fn results(caller: &BatchCaller<'_>, id: &str) -> Result<Response, Failure> {
    let batch = find_ended(caller, id, "Its results can be read once it has.").await?;
    Ok(download(caller, &batch.output_file, batch.progress.output_bytes))
}

pub(super) async fn delete(caller: &BatchCaller<'_>, id: &str) -> Result<Response, Failure> {
    let batch = find_ended(caller, id, "Cancel it, and delete it once it has.").await?;
    caller.batches().delete(&batch).await.map_err(Failure::store)?;
    caller.ok(&json!({ "id": batch.public_id(), "type": "message_batch_deleted" }))
}

async fn find_ended(caller: &BatchCaller<'_>, id: &str, advice: &str) -> Result<Batch, Failure> {
    let batch = Some(caller.find_batch(API, id, false).await?).filter(|batch| batch.ended_at.is_some());
    batch.ok_or_else(|| Failure::invalid(format!("The batch has not ended yet. {advice}")))
}

fn object_of<'a>(caller: &BatchCaller<'_>, uri: &Uri, batch: &'a Batch) -> BatchObject<'a> {
    let progress = &batch.progress;
    let status = match (batch.ended_at, batch.cancelled_at) {
        (Some(_), _) => "ended",
        (None, Some(_)) => "canceling",
        (None, None) => "in_progress",
    };
    let fields = json!({
        "id": batch.public_id(),
        "type": "message_batch",
        "processing_status": status,
        "request_counts": {
            "processing": progress.left(),
            "succeeded": progress.succeeded,
            "errored": progress.errored,
            "canceled": progress.cancelled,
            "expired": progress.expired,
        },
        "created_at": batch.created_at,
        "expires_at": batch.expires_at,
        "ended_at": batch.ended_at,
        "cancel_initiated_at": batch.cancelled_at,
        "archived_at": null,
        "results_url": batch.ended_at.map(|_| format!("{}/{}/results", url_of_batches(caller, uri), batch.public_id())),
    });
    BatchObject::new(fields, batch)
}

/// The URL of the list, as this caller reached it. The SDK fetches `results_url` as it is given, with its key.
fn url_of_batches(caller: &BatchCaller<'_>, uri: &Uri) -> String {
    let context = caller.context;
    let header = |name: &str| context.headers.get(name)?.to_str().ok()?.split(',').next().map(str::trim);
    let own_scheme = if context.settings.config.tls.is_some() { "https" } else { "http" };
    let scheme = header("x-forwarded-proto").unwrap_or(own_scheme);
    let host = header("x-forwarded-host").or(uri.authority().map(|host| host.as_str())).or(header(HOST.as_str()));
    let outer = header("x-forwarded-prefix").unwrap_or_default().trim_end_matches('/');
    let prefix = uri.path().split_once(ROUTE).map_or("/v1/", |(prefix, _)| prefix);
    format!("{scheme}://{}{outer}{prefix}{ROUTE}", host.unwrap_or_default())
}
