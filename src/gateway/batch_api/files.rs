//! OpenAI's `files`, for the input and the results of batches.

use compact_str::format_compact;
use http::Uri;
use serde::Serialize;
use serde_json::json;

use super::caller::BatchCaller;
use super::download::download;
use super::form::{MAX_FILE_BYTES, file_too_large, read_boundary, read_form};
use super::paging::{Page, cut_to, read_cursor, read_limit};
use crate::batches::{FILE_PREFIX, Order, Purpose, StoredFile, parse_id};
use crate::gateway::body::Unread;
use crate::gateway::failure::Failure;
use crate::gateway::reply::Response;
use crate::gateway::routes::query_value;
use crate::types::Name;

/// Room for a form's boundaries and other fields.
const MAX_BYTES_AROUND_FILE: usize = 64 << 10;
const MAX_LISTED: i64 = 10_000;

#[derive(Serialize)]
struct FileObject {
    id: Name,
    object: &'static str,
    bytes: i64,
    created_at: i64,
    expires_at: i64,
    filename: String,
    purpose: Option<&'static str>,
    status: &'static str,
}

impl From<StoredFile> for FileObject {
    fn from(StoredFile { id, purpose, filename, bytes, created_at, expires_at }: StoredFile) -> Self {
        let (created_at, expires_at) = (created_at.unix_seconds(), expires_at.unix_seconds());
        let (id, purpose) = (public_id(&id), purpose.map(Purpose::as_str));
        Self { id, object: "file", bytes, created_at, expires_at, filename, purpose, status: "processed" }
    }
}

pub(super) fn public_id(id: &str) -> Name {
    format_compact!("{FILE_PREFIX}{id}")
}

pub(super) async fn create(caller: &BatchCaller<'_>, body: Unread) -> Result<Response, Failure> {
    let boundary = read_boundary(&caller.context.headers)?;
    body.check_plain()?;
    if body.declared_bytes() > MAX_FILE_BYTES + MAX_BYTES_AROUND_FILE {
        return Err(file_too_large());
    }
    let (mut upload, _share) = caller.begin_upload(body.declared_bytes()).await?;
    let stored = async {
        let form = read_form(body, boundary, &mut upload).await?;
        Ok(upload.finish(Some(Purpose::Input), form.filename, caller.kept_for(form.expires_after_seconds)?).await?)
    };
    let stored = stored.await;
    caller.keep_if_ok(&upload, stored).await?;
    caller.ok(&FileObject::from(upload.file))
}

pub(super) async fn list(caller: &BatchCaller<'_>, uri: &Uri) -> Result<Response, Failure> {
    let (limit, after) = (read_limit(uri, MAX_LISTED, MAX_LISTED)?, read_cursor(uri, "after")?);
    let order = match query_value(uri, "order").as_deref() {
        None | Some("desc") => Order::NewestFirst,
        Some("asc") => Order::OldestFirst,
        Some(_) => return Err(Failure::invalid("`order` must be `asc` or `desc`.")),
    };
    // Postgres can't compare text that has a NUL.
    let purpose = query_value(uri, "purpose").map(|purpose| purpose.replace('\0', " "));
    let files = caller.batches().list_files(&caller.viewer, purpose.as_deref(), (order, after.as_deref()), limit + 1);
    let mut files = files.await.map_err(Failure::store)?;
    caller.ok(&Page::of(
        cut_to(&mut files, limit),
        &files,
        |file| public_id(&file.id),
        |file| FileObject::from(file.clone()),
    ))
}

pub(super) async fn get(caller: &BatchCaller<'_>, id: &str) -> Result<Response, Failure> {
    caller.ok(&FileObject::from(find(caller, id).await?))
}

pub(super) async fn content(caller: &BatchCaller<'_>, id: &str) -> Result<Response, Failure> {
    find(caller, id).await.map(|file| download(caller, &file.id, file.bytes))
}

pub(super) async fn delete(caller: &BatchCaller<'_>, id: &str) -> Result<Response, Failure> {
    let file = find(caller, id).await?;
    caller.batches().delete_file(&file.id).await.map_err(Failure::store)?;
    caller.ok(&json!({ "id": public_id(&file.id), "object": "file", "deleted": true }))
}

/// The same 404 for another user's file as for one that never was.
pub(super) async fn find(caller: &BatchCaller<'_>, id: &str) -> Result<StoredFile, Failure> {
    let not_found = || Failure::not_found("This user has no file with that id. It may have expired or been deleted.");
    let found = caller.batches().find_file(&caller.viewer, parse_id(id).ok_or_else(not_found)?).await;
    found.map_err(Failure::store)?.ok_or_else(not_found)
}
