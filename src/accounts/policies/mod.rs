//! Publishing a policy, and rolling it back.
//!
//! Every change of the policy in force is a numbered version, also one that comes from the file. So the last version is
//! what every gateway follows, and the list of them is the whole history.

mod follow;
mod publish;
mod read;

pub use self::follow::follow_versions;
pub use self::publish::{NewVersion, Published, Publisher, Rollback, publish, roll_back};
pub use self::read::{VersionWithText, diff, find_version, list_versions, with_base_line, without_base_line};
pub use crate::ledger::policy_versions::PolicyVersion;
