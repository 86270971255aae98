//! Calling a vendor's own batch API: OpenAI's `files` and `batches`, or Anthropic's `messages/batches`.

mod client;
mod format;

pub use self::client::{BatchClient, BatchFailure};
pub use self::format::{SliceBody, SliceWriter, VendorAnswer, VendorBatch, VendorEnd, VendorOutcome, VendorResult};
