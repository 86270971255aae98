//! Gemini's own API: `generateContent`, `countTokens` and the two methods that embed.
//!
//! Its requests name the model and streaming in the URL. Inside the gateway the body has them as `model` and `stream`,
//! as on every other route, and they are taken out again when it is sent.

mod content;
mod count;
mod edit;
mod embedding;
mod error;
mod options;
mod reply;
mod request;
mod spelling;
mod usage;

pub use count::{COUNT_TOKENS, count_body, unwrap_count};
pub use embedding::Embedding;
pub use error::{error_as_gemini_answer, plain_gemini_error};

pub struct Gemini;
