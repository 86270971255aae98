//! Publishing a policy, and rolling it back.
//!
//! Every change of the policy in force is a numbered version, also one that comes from the file. So the last version is
//! what every gateway follows, and the list of them is the whole history.

mod drafts;
mod follow;
mod publish;
mod read;

pub(super) use self::drafts::erase_from_drafts;
pub use self::drafts::{Draft, close_draft, drafts_of, find_draft, open_draft_of, save_draft, update_draft};
pub use self::follow::follow_versions;
pub use self::publish::{NewVersion, Published, Publisher, Rollback, publish, read_share, review_draft, roll_back};
pub use self::read::{VersionWithText, diff, find_version, list_versions, with_base_line, without_base_line};
pub use crate::ledger::policy_versions::PolicyVersion;
