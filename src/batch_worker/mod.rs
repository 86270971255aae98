//! Running batches. Start at `life.rs`, which has one batch from its checking to its end.
//!
//! `worker.rs` claims the batches that are this process's to run, and gives each a `Job`. A job's `feeder.rs` admits one
//! line at a time, and has it sent as a plain call, or adds it to a slice in `gathering.rs`. `slice.rs` follows a slice at
//! its vendor. Every result reaches SQL through `recorder.rs`.
//!
//! A line's result is stored before its hold ends. So a crash between the two never sends the line again.

mod backoff;
mod feeder;
mod gathering;
mod hooks;
mod job;
mod life;
mod pace;
mod recorder;
mod search;
mod shared;
mod slice;
mod slice_results;
mod state;
mod worker;

pub use self::worker::run_batches;
