//! A request in the neutral form, which belongs to no format.

mod conversation;
mod fit;
mod history;
mod media;
mod names;
mod options;
mod schema;
mod schema_walk;
mod target;
mod tools;

pub use conversation::{Call, Content, Conversation, Part, Role, ToolResult, Turn};
pub use fit::Fitted;
pub use media::{Media, MediaKind, Source};
pub use names::{ToolName, encode_id};
pub use options::{NeutralRequest, Options, OutputFormat, Sampling, hashed, no_equal, refuse_any, type_has_no_equal};
pub use schema::{Schema, Vendor};
pub use target::{Rules, Target};
pub use tools::{CUSTOM_INPUT, Tool, ToolChoice, Toolbox};
