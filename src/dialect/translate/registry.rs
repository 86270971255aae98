//! Finding a format's reader and writer.

use super::format::Format;
use super::{chat, gemini, messages, responses};
use crate::facts::Route;

/// `route` must be one of [`Route::FORMATS`].
pub fn format_of(route: Route) -> &'static Format {
    match route {
        Route::Responses => &responses::FORMAT,
        Route::Messages => &messages::FORMAT,
        Route::GenerateContent => &gemini::FORMAT,
        _ => &chat::FORMAT,
    }
}
