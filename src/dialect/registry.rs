//! Finding the code for a route's format. Shared code reaches the routes' own modules only through here.

use bytes::Bytes;

use super::reply::ReplyDialect;
use super::request::RequestDialect;
use super::{ErrorBody, chat, completions, embeddings, gemini, media, messages, moderations, rerank, responses};
use crate::facts::Route;

/// One route's format, for both requests and replies.
pub(super) trait Dialect: RequestDialect + ReplyDialect {}

impl<T: RequestDialect + ReplyDialect> Dialect for T {}

pub(super) fn dialect_of(route: Route) -> &'static dyn Dialect {
    match route {
        Route::Chat => &chat::Chat,
        Route::Responses => &responses::Responses,
        Route::Messages => &messages::Messages,
        Route::Embeddings => &embeddings::Embeddings,
        Route::Completions => &completions::Completions,
        Route::Images => &media::ImageGeneration { path: "images/generations" },
        Route::ImageEdits => &media::ImageGeneration { path: "images/edits" },
        Route::Speech => &media::Speech,
        Route::Transcriptions => &media::Transcription { path: "audio/transcriptions" },
        Route::Translations => &media::Transcription { path: "audio/translations" },
        Route::Moderations => &moderations::Moderations,
        Route::GenerateContent => &gemini::Gemini,
        Route::EmbedContent => &gemini::Embedding::Single,
        Route::BatchEmbedContents => &gemini::Embedding::Batch,
        Route::Rerank => &rerank::Rerank,
    }
}

impl ErrorBody {
    /// The error as the body of a reply, in the route's format.
    pub fn to_json(&self, route: Route) -> Bytes {
        dialect_of(route).error_body(self).into()
    }

    /// The error as the last event of a stream, in the route's format.
    pub fn to_event(&self, route: Route) -> Bytes {
        dialect_of(route).error_event(self).into()
    }
}
