//! OpenAI's files, which hold a batch's input and its results.

use std::convert::Infallible;

use bytes::Bytes;
use futures_util::stream;
use http::header::CONTENT_TYPE;
use serde_json::{Value, json};

use super::store::{BatchStore, File, Vendor};
use crate::simulator::RecordedCall;
use crate::simulator::reply::{ErrorReply, require};

const LIFETIME_SECONDS: i64 = 30 * 24 * 60 * 60;

/// The name and the content of the file in a multipart upload.
pub(super) async fn read_upload(request: &RecordedCall) -> Result<(String, Bytes), ErrorReply> {
    let malformed = |error: multer::Error| ErrorReply::invalid(format!("The form is malformed: {error}."));
    let content_type = request.headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let boundary = multer::parse_boundary(content_type).map_err(malformed)?;
    let mut form = multer::Multipart::new(stream::iter([Ok::<_, Infallible>(request.raw.clone())]), boundary);
    let (mut file, mut purpose) = (None, String::new());
    while let Some(field) = form.next_field().await.map_err(malformed)? {
        match (field.name(), field.file_name()) {
            (Some("file"), Some(name)) => file = Some((name.to_owned(), field.bytes().await.map_err(malformed)?)),
            (Some("purpose"), _) => purpose = field.text().await.map_err(malformed)?,
            _ => {}
        }
    }
    require(purpose == "batch", "`purpose` must be `batch`.")?;
    file.ok_or_else(|| ErrorReply::invalid("`file` is required, with a file name."))
}

pub(super) fn find<'a>(id: &str, store: &'a BatchStore) -> Result<&'a File, ErrorReply> {
    store.files.get(id).ok_or_else(|| Vendor::OpenAi.not_found(id))
}

pub(super) fn object(id: &str, store: &BatchStore) -> Result<Value, ErrorReply> {
    let file = find(id, store)?;
    Ok(json!({
        "id": id,
        "object": "file",
        "bytes": file.content.len(),
        "created_at": file.created_at.as_second(),
        "expires_at": file.created_at.as_second() + LIFETIME_SECONDS,
        "filename": file.name,
        "purpose": file.purpose,
        "status": "processed",
    }))
}

pub(super) fn delete(id: &str, store: &mut BatchStore) -> Result<Value, ErrorReply> {
    store.files.remove(id).ok_or_else(|| Vendor::OpenAi.not_found(id))?;
    Ok(json!({ "id": id, "object": "file", "deleted": true }))
}
