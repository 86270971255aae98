//! What a provider's reply says about the call: its usage, how it ended, and whether our cap broke it.

mod context;
mod dialect;
mod failure;
mod output;
mod progress;
mod reader;
mod sse;
mod stream;
mod summary;
mod usage;

pub use dialect::{EventAction, ReplyDialect};
pub use failure::{FailureKind, ProviderFailure};
pub use output::OutputText;
pub use progress::{AnswerState, ReplyProgress, ToolUse};
pub use reader::ReplyReader;
pub use sse::SseEvent;
pub use stream::StreamWatcher;
pub use summary::ReplySummary;
pub use usage::TokenCount;
