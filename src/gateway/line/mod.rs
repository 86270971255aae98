//! The path of a line of a batch. It has the phases of `call.rs`, with two differences.
//!
//! What stops a line only for now is an `Obstacle`, which leaves no row, and the line is tried again later. And a line
//! that is admitted for a vendor's batch API leaves the path with its hold, and comes back when its slice has results.

mod obstacle;
mod path;
mod sliced;

pub use self::obstacle::Obstacle;
pub use self::path::{AdmittedLine, LineCaller, PlainLine, SlicedCall};
pub use self::sliced::{lost_line, read_vendor_answer};
