//! A reply in the neutral form: a list of items, each of which is begun, written and ended before the next.

mod answer;
mod item;
mod nesting;
mod stops;

pub use answer::{Answer, AnswerReader, CallNumber, ReplySettings};
pub use item::{AnswerWriter, Ending, Finish, Head, Item, ItemKind, ToolCall, write_arguments};
