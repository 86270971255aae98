//! Reading and editing requests: the parts that all routes share.

mod bounds;
mod content;
mod dialect;
mod editor;
mod field;
mod layout;
mod options;
mod outgoing;
mod pairing;
mod parsed;
mod path_fields;
mod read;
mod scan;
mod tally;
mod tools;
mod values;
mod walk;

pub use self::bounds::Bound;
pub use self::content::read_content;
pub use self::dialect::RequestDialect;
pub use self::editor::Editor;
pub use self::field::{FieldKind, FieldTable, GENERATION_FIELDS, USER_FIELDS};
pub use self::options::{read_cache_mark, read_effort, read_format};
pub use self::outgoing::Outgoing;
pub use self::parsed::{RepeatedInput, Request};
pub use self::path_fields::PathFields;
pub use self::scan::{BILLING_LINE, MAX_ANSWERS};
pub use self::tally::InputTally;
pub use self::tools::read_tools;
pub use self::values::{object_with_unique, required_name, short_name, text_under};
pub use self::walk::{ConversationItem, ItemRole, PieceKind, WalkEvent};
