//! Sizing a call's files, whose bytes say nothing of their tokens.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD_INDIFFERENT as BASE64;
use bytes::Bytes;

use super::Request;
use super::json::{Json, List, Object, Splices, quoted, unescape};
use super::media::measure_pdf;
use crate::types::{Feature, FileSize};

impl Request {
    /// Blocking. `None` unless every file is an inline PDF whose pages and text can be bounded.
    pub fn measure_files(&self) -> Option<FileSize> {
        let files = Some(self.outline().files).filter(|files| !files.is_empty())?;
        files.into_iter().try_fold(FileSize::default(), |size, part| {
            let [chat, responses, messages] =
                Json::parse(&self.body()[part]).ok()?.pick(["file", "file_data", "source"]);
            let data = chat.get("file_data").or(responses).or(messages.get("data")).text().decode();
            let base64 = data.split_once(";base64,").map_or(&*data, |(_, base64)| base64);
            size.plus(measure_pdf(&BASE64.decode(base64).ok()?)?)
        })
    }

    /// For a chat call: a Responses body with the same files and images, and all the rest of its JSON as one text.
    /// OpenAI has no count route for chat, but counts this. `None` if the call has a part that Responses lacks.
    pub(super) fn files_as_responses(&self, model_name: &str) -> Option<Bytes> {
        let outline = Some(self.outline()).filter(|_| !self.facts.features.has(Feature::Audio))?;
        let (mut parts, mut without_media) = (Vec::new(), Splices::default());
        for span in outline.files.into_iter().chain(outline.images) {
            let [file, image] = Json::parse(&self.body()[span.clone()]).ok()?.pick(["file", "image_url"]);
            let (kind, of, fields) = match (file.is_null(), image.is_null()) {
                (false, true) => {
                    ("input_file", file, ["file_data", "file_id", "filename"].map(|name| (name, name)).to_vec())
                }
                (true, false) => ("input_image", image, vec![("url", "image_url"), ("detail", "detail")]),
                _ => return None,
            };
            parts.push(fields.into_iter().fold(Object::of_type(kind), |part, (from, to)| part.copy(to, of.get(from))));
            without_media.replace(span, "{}");
        }
        parts.push(Object::of_type("input_text").put("text", quoted(&unescape(&without_media.apply(self.body())))));
        let turn = Object::default().put("role", quoted("user")).put("content", List(parts));
        Some(Object::default().put("model", quoted(model_name)).put("input", List(vec![turn])).to_string().into())
    }
}
