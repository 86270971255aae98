//! The sums that reports read, so that they needn't scan the ledger's rows. No limit depends on them.

mod customers;
mod deployments;
mod figures;
mod labels;
mod select;
mod span;
mod table;
mod tag_bounds;
mod tags;
mod upgrade;
mod upsert;

pub use self::customers::{LastLabels, last_labels, past_members, past_orgs};
pub use self::deployments::{DeploymentFigures, DeploymentName, deployment_sums};
pub use self::figures::{Figures, rate_limits_elsewhere, stand_ins};
pub use self::labels::{Condition, Label, read_parents};
pub use self::select::{Rollups, Sum};
pub use self::span::Span;
pub use self::table::{add, drop_old_quarters, is_of_users};
pub use self::tag_bounds::OTHER_TAGS;
pub use self::tags::KeptTags;
pub use self::upgrade::Upgrade;
