//! Reading the multipart form of an upload, and storing its file as it arrives.

use std::io;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::stream::try_unfold;
use http::HeaderMap;
use http::header::CONTENT_TYPE;
use multer::{Field, Multipart};

use crate::batches::{Upload, max_input_bytes};
use crate::gateway::body::Unread;
use crate::gateway::failure::Failure;
use crate::vendors::BatchApi;

pub(super) const MAX_FILE_BYTES: usize = max_input_bytes(BatchApi::OpenAi);
const MAX_FIELDS: usize = 16;
const MAX_FIELD_BYTES: usize = 256;

pub(super) struct Form {
    pub filename: String,
    pub expires_after_seconds: Option<u64>,
}

pub(super) fn read_boundary(headers: &HeaderMap) -> Result<String, Failure> {
    let boundary = headers.get(CONTENT_TYPE).and_then(|kind| multer::parse_boundary(kind.to_str().ok()?).ok());
    boundary
        .ok_or_else(|| Failure::invalid("Send the file as multipart/form-data, with the fields `purpose` and `file`."))
}

pub(super) fn file_too_large() -> Failure {
    Failure::too_large(format!("A batch's file may be {MAX_FILE_BYTES} bytes. Split it into several."))
}

pub(super) async fn read_form(body: Unread, boundary: String, upload: &mut Upload<'_>) -> Result<Form, Failure> {
    // The parser keeps all that it can't yet make sense of, so the reading stops if that grows.
    let unparsed = &AtomicUsize::new(0);
    let parts = try_unfold(body, move |mut body| async move {
        // The parser also takes all that is ready, unless it is made to wait.
        tokio::task::yield_now().await;
        let part = body.next_part().await.map_err(|failure| io::Error::other(failure.message().to_owned()))?;
        match part {
            Some(part) if unparsed.fetch_add(part.len(), Relaxed) > Upload::BUFFER_BYTES => Err(io::Error::other("")),
            part => Ok(part.map(|part| (part, body))),
        }
    });
    let mut form = Multipart::new(parts, boundary);
    let (mut filename, mut has_purpose, mut expires_after_seconds) = (None, false, None);
    for _ in 0..MAX_FIELDS {
        let Some(mut field) = form.next_field().await.map_err(malformed)? else {
            return match filename.filter(|_| has_purpose) {
                Some(filename) => Ok(Form { filename, expires_after_seconds }),
                None => Err(Failure::invalid("The form needs the fields `file` and `purpose`, which must be `batch`.")),
            };
        };
        match field.name().unwrap_or_default() {
            "file" if filename.is_none() => {
                let name = field.file_name().unwrap_or("batch.jsonl").chars().filter(|letter| !letter.is_control());
                filename = Some(name.take(MAX_FIELD_BYTES).collect());
                while let Some(part) = field.chunk().await.map_err(malformed)? {
                    unparsed.store(0, Relaxed);
                    if upload.bytes() + part.len() > MAX_FILE_BYTES {
                        return Err(file_too_large());
                    }
                    upload.write(&part).await?;
                }
            }
            "file" => return Err(Failure::invalid("The form may have only one `file`.")),
            "purpose" => {
                has_purpose = text_of(field).await? == "batch";
                if !has_purpose {
                    return Err(Failure::invalid(
                        "Only files whose `purpose` is `batch` are taken. No other is metered.",
                    ));
                }
            }
            "expires_after[seconds]" => {
                let seconds = text_of(field).await?.parse();
                expires_after_seconds =
                    Some(seconds.map_err(|_| Failure::invalid("`expires_after[seconds]` must be a number."))?);
            }
            _ => {}
        }
    }
    Err(Failure::invalid("The form has too many fields."))
}

async fn text_of(field: Field<'_>) -> Result<String, Failure> {
    field.text().await.map_err(malformed)
}

/// The parser's own message may quote the body.
fn malformed(_: multer::Error) -> Failure {
    Failure::invalid("The upload stalled, was cut off, or is not well-formed multipart/form-data.")
}
