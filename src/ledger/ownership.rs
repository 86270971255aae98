//! Whose an id is that names something stored at a provider.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::db::{DbError, FromRow, SqlRow};
use crate::types::{Name, Time};

/// How an id came to be its owner's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    /// It is the id of a response to one of their calls.
    Response,
    /// A reply gave it for something else that the call made, such as an output item or a container.
    Reply,
    /// It was made elsewhere, and they were the first to name it.
    Claim,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ownership {
    pub id: Name,
    pub origin: Origin,
    /// Empty for a claim.
    pub provider: Name,
    /// The id of the provider's key that it was made under, if that was recorded.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub provider_key: Option<u32>,
    pub user_digest: Name,
    /// `None` if the org wasn't recorded.
    pub org_digest: Option<Name>,
    /// The provider has given the same id to another user too, as some local servers do.
    pub is_repeated: bool,
    /// Set for what the provider keeps for a month, and not until it is deleted.
    pub month_starts: Option<Time>,
}

impl Ownership {
    /// The entry that stands when `later` is recorded for the same id: the first, unless that is only a claim.
    /// `INSERT` follows the same rule.
    pub fn followed_by(self: Arc<Self>, later: Arc<Self>) -> Arc<Self> {
        match (self.origin, later.origin) {
            (_, Origin::Claim) => self,
            (Origin::Claim, _) => later,
            _ if self.user_digest == later.user_digest => self,
            _ => Arc::new(Self { is_repeated: true, ..Arc::unwrap_or_clone(self) }),
        }
    }
}

impl Origin {
    pub(super) fn as_str(self) -> &'static str {
        match self {
            Self::Response => "response",
            Self::Reply => "reply",
            Self::Claim => "claim",
        }
    }
}

impl FromRow for Ownership {
    fn from_row(row: &SqlRow) -> Result<Self, DbError> {
        let (text, origin) = (|column: &str| row.get::<String>(column), row.get::<String>("origin")?);
        let origin = [Origin::Response, Origin::Reply, Origin::Claim].into_iter().find(|it| it.as_str() == origin);
        Ok(Self {
            id: text("id")?.into(),
            origin: origin.ok_or_else(|| DbError::Decode("an id has an unknown origin".into()))?,
            provider: text("provider")?.into(),
            provider_key: row.get::<Option<i64>>("provider_key")?.and_then(|id| id.try_into().ok()),
            user_digest: text("maker")?.into(),
            org_digest: row.get::<Option<String>>("maker_org")?.map(Name::from),
            is_repeated: row.get::<i64>("is_repeated")? != 0,
            month_starts: Some(row.get("time")?).filter(|&ms| ms < i64::MAX).map(Time::from_unix_ms),
        })
    }
}
