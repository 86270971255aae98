//! Facts about a call: all that pricing and deciding need to know of it, and none of its text.

mod call;
mod input;

pub use call::{Batching, CallFacts, Edits, Effort, Feature, Features, Route};
pub use input::{FileSize, Images, Input, KnownPrefix, Rest, Shortened, Shortening};
