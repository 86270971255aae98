//! What an admin token, or a person who has signed in, may do.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Every role may read. `policy` may also publish policies, `billing` may also bill, and `admin` may do everything.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Read,
    Policy,
    Billing,
    Admin,
}

impl Role {
    /// Whether it may do all that `needed` may.
    pub fn covers(self, needed: Self) -> bool {
        self == needed || self == Self::Admin || needed == Self::Read
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Policy => "policy",
            Self::Billing => "billing",
            Self::Admin => "admin",
        }
    }
}
