//! The providers' wire formats: reading a request, editing it, and reading the usage in its reply.
//!
//! `request`, `shorten` and `reply` hold what all routes share. Each route has a module for the rest, which `registry`
//! finds. `translate` converts between the formats of conversations.

mod chat;
mod completions;
mod counting;
mod embeddings;
mod error;
mod files;
mod gemini;
mod ids;
mod json;
mod media;
mod messages;
mod moderations;
mod notice;
mod prefix;
mod registry;
mod reply;
mod request;
mod rerank;
mod responses;
mod shorten;
mod stated_charge;
#[cfg(test)]
mod tests;
mod tokens;
mod translate;
mod vertex;

pub use counting::{can_be_counted, count_route, read_count};
pub use error::{BadRequest, ErrorBody, Unreadable};
pub use gemini::{COUNT_TOKENS, error_as_gemini_answer, plain_gemini_error, unwrap_count};
pub use ids::{IdUse, ListedIds, as_id};
pub use notice::CutNotice;
pub use prefix::PromptHashes;
pub use reply::{FailureKind, OutputText, ProviderFailure, ReplyReader, ReplySummary, StreamWatcher};
pub use request::{Outgoing, PathFields, Request};
pub use responses::Numbering;
pub use stated_charge::mark_up_stated_charge;
pub use translate::Untranslatable;
pub use vertex::body_for_vertex;
