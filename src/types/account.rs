//! Keys, and what is stored about a user or an org.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Name, Time, Unit};

/// What a key may do. Its secret is not kept.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Key {
    pub name: Name,
    /// Set on a user key. An app key has none, and is trusted to say who is calling.
    pub user: Option<Name>,
    pub org: Option<Name>,
    pub plan: Option<Name>,
    /// The tasks it may name; the first is its default. `None` allows all.
    pub tasks: Option<Vec<Name>>,
    pub models: Option<Vec<Name>>,
    pub tags: BTreeMap<Name, Name>,
    pub expires_at: Option<Time>,
    pub usual: Usual,
}

/// For a key that a person made: the org and the plan that an app last named for them. A stored org or plan wins.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Usual {
    pub org: Option<Name>,
    pub plan: Option<Name>,
}

impl Key {
    pub const UNNAMED_USER_PREFIX: &str = "key:";

    /// Whether it is an app key that is pinned to an org, and so is trusted to name only that org's users.
    pub fn is_pinned_app_key(&self) -> bool {
        self.user.is_none() && self.org.is_some()
    }

    /// A hash of its list of models, if it has one.
    pub fn models_hash(&self) -> Option<u32> {
        let add = |hash, model: &Name| twox_hash::XxHash3_64::oneshot_with_seed(hash, model.as_bytes());
        self.models.as_ref().map(|models| models.iter().fold(0, add) as u32)
    }

    /// The user of a call that names none.
    pub fn unnamed_user(&self) -> Name {
        compact_str::format_compact!("{}{}", Self::UNNAMED_USER_PREFIX, self.name)
    }
}

/// A user or an org. One that was never written to has the default.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Account {
    pub plan: Option<Name>,
    pub org: Option<Name>,
    /// The org above an org.
    pub parent: Option<Name>,
    pub blocked: bool,
    pub billing_anchor: Option<Time>,
    pub seats: Option<u32>,
    pub overrides: Vec<Override>,
    /// In the order they are spent: soonest expiry first, then oldest first.
    #[serde(skip)]
    pub grants: Vec<Grant>,
}

impl Account {
    /// The most orgs in one line from parent to child.
    pub const MAX_ORG_LEVELS: usize = 5;
}

/// One customer's own version of a budget, governor or concurrency cap.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Override {
    pub name: Name,
    pub unit: Unit,
    /// Use this plan's limit of the same name.
    pub from_plan: Option<Name>,
    /// In the smallest parts of the limit's unit, as are `burst` and the amount of `rate`.
    pub limit: Option<i64>,
    /// An amount, and the milliseconds that it takes to refill.
    pub rate: Option<(i64, i64)>,
    pub burst: Option<i64>,
    /// It no longer applies from this instant.
    pub expires_at: Option<Time>,
}

/// A top-up of one budget. What has been drawn from it is in the ledger.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Grant {
    pub id: Name,
    pub budget: Name,
    /// In the smallest parts of `unit`.
    pub amount: i64,
    pub unit: Unit,
    pub expires_at: Option<Time>,
    pub revoked_at: Option<Time>,
}

impl Grant {
    /// Whether a call that is admitted at this time may draw on it.
    pub fn is_usable(&self, now: Time) -> bool {
        [self.expires_at, self.revoked_at].into_iter().flatten().all(|end| now < end)
    }
}
