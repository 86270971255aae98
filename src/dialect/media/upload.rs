//! Reading a request whose body may be a form.

use std::sync::Arc;

use bytes::Bytes;

use super::duration::longest_audio_ms;
use super::form::{MAX_HEAD_BYTES, MAX_PARTS, MultipartForm};
use crate::dialect::{BadRequest, PathFields, Request};
use crate::facts::{Feature, Route};

impl Request {
    /// Reads a body as a form or as JSON, whichever its `Content-Type` says.
    pub fn read_upload(
        route: Route,
        content_type: &str,
        body: Bytes,
        path_fields: &PathFields,
    ) -> Result<Self, BadRequest> {
        let (kind, parameters) = content_type.split_once(';').unwrap_or((content_type, ""));
        match (route, kind.trim().eq_ignore_ascii_case("multipart/form-data")) {
            (Route::ImageEdits | Route::Transcriptions | Route::Translations, true) => {}
            (Route::Transcriptions | Route::Translations, false) => {
                return Err(BadRequest::in_body("must be sent as multipart/form-data"));
            }
            _ => return Self::read(route, path_fields.put_into(body)?),
        }
        let form = MultipartForm::parse(parameters, &body).ok_or_else(|| {
            BadRequest::in_body(format_args!(
                "is not well-formed multipart/form-data of at most {MAX_PARTS} parts, each with at most \
                 {MAX_HEAD_BYTES} bytes of headers"
            ))
        })?;
        let mut request = Self::read(route, path_fields.put_into(form.as_json()?)?)?;
        for file in form.files() {
            if route == Route::ImageEdits {
                request.facts.features.insert(Feature::Vision);
                request.facts.images.auto += 1;
            } else {
                request.facts.features.insert(Feature::Audio);
                request.facts.units.audio_ms += longest_audio_ms(file, file.len());
            }
        }
        request.form = Some(Arc::new(form));
        Ok(request)
    }
}
