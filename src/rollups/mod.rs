//! The sums that reports read, so that they needn't scan the ledger's rows. No limit depends on them.

mod figures;
mod table;
mod tag_bounds;
mod tags;

pub use self::figures::{Figures, Label, rate_limits_elsewhere};
pub use self::table::{Rollups, Span, add, past_orgs};
pub use self::tag_bounds::OTHER_TAGS;
pub use self::tags::KeptTags;
