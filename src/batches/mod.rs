//! Batches and their files, in SQL. It is the only place where prompts and answers are stored.
//!
//! A *batch* is a file of *lines*, each of which is one call and gets one *result*. A *slice* is some of a batch's lines,
//! sent together to a vendor's own batch API. `gateway/batch_api` takes batches in, and `batch_worker` runs them.

mod batch;
mod claims;
mod content;
mod erasure;
mod expiry;
mod files;
mod input;
mod order;
mod progress;
mod records;
mod requests;
mod results;
mod slices;
mod store;
mod summary;
mod table;
mod upload;

pub use self::batch::{Batch, COMPLETION_WINDOW, Maker, Status, Submission, TokenHolder, Viewer, parse_id};
pub use self::claims::{Claim, Unended};
pub use self::content::{LinePlace, Lines, RawLine};
pub use self::erasure::{erase_batches_of, has_unended_batches_of, stop_batches_of};
pub use self::files::{FILE_PREFIX, Purpose, StoredFile};
pub use self::input::{InputLine, LineChecker, max_input_bytes, without_version};
pub use self::order::Order;
pub use self::progress::{LineError, Progress, Tokens, Wait, WaitKind};
pub use self::requests::RequestSplitter;
pub use self::results::{LineReply, LineResult, ResultKind, Unrun};
pub use self::slices::{Slice, SlicedLine};
pub use self::store::{BatchError, Batches};
pub use self::summary::BatchSummary;
pub use self::table::{Filter, NewBatch, cancel_batch};
pub use self::upload::Upload;
