//! Gemini's own API: `generateContent` and the two methods that embed.
//!
//! Its requests name the model and streaming in the URL. Inside the gateway the body has them as `model` and `stream`,
//! as on every other route, and they are taken out again when it is sent.

mod embedding;
mod error;
mod reply;
mod request;

pub use embedding::Embedding;
pub use error::{error_as_gemini_answer, plain_gemini_error};

pub struct Gemini;
