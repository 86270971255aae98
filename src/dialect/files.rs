//! Sizing a call's files, whose bytes say nothing of their tokens.

use base64::Engine;
use base64::engine::general_purpose::{
    STANDARD_NO_PAD_INDIFFERENT as BASE64, URL_SAFE_NO_PAD_INDIFFERENT as URL_BASE64,
};
use bytes::Bytes;

use super::Request;
use super::json::{ByteRange, Json, JsonWriter, rewrite, unescape};
use super::media::PdfMeter;
use super::request::WalkEvent;
use crate::facts::{Feature, FileSize};

impl Request {
    /// Bounds the pages and text of the call's files. It blocks the thread. Returns `None` unless every file is an
    /// inline PDF that can be measured.
    pub fn measure_files(&self) -> Option<FileSize> {
        let (mut meter, mut size) = (PdfMeter::for_bytes(self.body().len()), None::<FileSize>);
        self.try_for_each_media(|span, is_file| {
            if is_file {
                size = Some(size.unwrap_or_default().plus(meter.measure(&inline_file(&self.body()[span])?)?)?);
            }
            Some(())
        })?;
        size
    }

    /// Rewrites a chat call for the count route of Responses, since OpenAI has none for chat. Files and images stay as
    /// they are, and the rest of the JSON becomes one text. Returns `None` if Responses has no equivalent for some
    /// part.
    pub(super) fn files_as_responses(self) -> Option<Bytes> {
        if self.facts.features.has(Feature::Audio) {
            return None;
        }
        let mut out = JsonWriter::for_request(2 * self.body().len());
        out.begin_object().key("model").text(&self.facts.model);
        out.key("input").begin_list().begin_object().key("role").text("user").key("content").begin_list();
        self.try_for_each_media(|span, _| write_as_input(Json::parse(&self.body()[span]).ok()?, &mut out))?;
        let without_media = rewrite(self.body(), |replace| {
            self.try_for_each_media(|span, _| {
                replace(span, b"{}");
                Some(())
            });
        });
        let rest = without_media.unwrap_or_else(|| self.body().clone());
        drop(self);
        out.begin_typed("input_text").key("text").text(&unescape(&rest)).end_object();
        out.end_list().end_object().end_list().end_object();
        Some(out.finish())
    }

    /// Calls `visit` with each part that is a file or an image, and whether it is a file. Returns `None` if one lies
    /// inside another: no provider reads that, and its bytes would be processed again at each level.
    fn try_for_each_media(&self, mut visit: impl FnMut(ByteRange, bool) -> Option<()>) -> Option<()> {
        let mut last_end = Some(0);
        self.walk(|found| {
            if let WalkEvent::File(span) | WalkEvent::Image(span) = &found {
                let follows_last = last_end.filter(|&end| end <= span.start);
                last_end = follows_last
                    .and_then(|_| visit(span.clone(), matches!(found, WalkEvent::File(_))))
                    .map(|()| span.end);
            }
        });
        last_end.map(drop)
    }
}

/// Decodes the inline file of a content part, in any route's format.
fn inline_file(part: &[u8]) -> Option<Vec<u8>> {
    let [chat, responses, messages, gemini, snake_case] =
        Json::parse(part).ok()?.pick(["file", "file_data", "source", "inlineData", "inline_data"]);
    let data = chat.get("file_data").or(responses).or(messages.or(gemini).or(snake_case).get("data")).text().decode();
    let base64 = data.split_once(";base64,").map_or(&*data, |(_, base64)| base64);
    // Google's Python SDK uses the alphabet for URLs.
    BASE64.decode(base64).or_else(|_| URL_BASE64.decode(base64)).ok()
}

/// Writes a chat file or image part in the format of Responses. Returns `None` for any other part.
fn write_as_input(part: Json, out: &mut JsonWriter) -> Option<()> {
    let [file, image] = part.pick(["file", "image_url"]);
    let ([data, id, name], [url, detail]) =
        (file.pick(["file_data", "file_id", "filename"]), image.pick(["url", "detail"]));
    match (file.is_null(), image.is_null()) {
        (false, true) => {
            out.begin_typed("input_file").copy("file_data", data).copy("file_id", id).copy("filename", name)
        }
        (true, false) => out.begin_typed("input_image").copy("image_url", url).copy("detail", detail),
        _ => return None,
    };
    out.end_object();
    Some(())
}
