//! What must hold for any input to the parsers that spendgate has of its own. Each `check` panics if it doesn't.
//!
//! `tests/commands/fuzzing.rs` runs the same checks on `seeds/`, so they stay in step with the code.

pub mod amount;
pub mod batch;
pub mod journal;
mod providers;
pub mod request;
pub mod schedule;
pub mod stream;
