//! A batch, as its row has it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use compact_str::format_compact;
use serde::{Deserialize, Serialize};

use super::progress::Progress;
use crate::config::{Config, Person};
use crate::db::{DbError, FromRow, SqlRow, from_json};
use crate::facts::Route;
use crate::types::{Name, RowId, Time};
use crate::vendors::BatchApi;

/// How long a batch has to run its lines. It is the only window that the vendors offer.
pub const COMPLETION_WINDOW: Duration = Duration::from_hours(24);

#[derive(Clone, Debug)]
pub struct Batch {
    /// Without its API's prefix. Ids sort by when they were made.
    pub id: Name,
    /// The API that it was made through, which sets the format of its lines and results.
    pub api: BatchApi,
    pub owner: Maker,
    pub input_file: Name,
    pub output_file: Name,
    /// Always empty on Anthropic's API, which has all results in one file.
    pub error_file: Name,
    pub created_at: Time,
    /// The end of its window.
    pub expires_at: Time,
    /// When it was asked to stop.
    pub cancelled_at: Option<Time>,
    pub ended_at: Option<Time>,
    pub submission: Submission,
    pub progress: Progress,
}

/// Whom a batch or a file belongs to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Maker {
    pub user: Name,
    pub org: Option<Name>,
}

/// Whose batches and files a caller may see.
#[derive(Clone, Debug)]
pub struct Viewer {
    pub user: Name,
    /// Set for an app key that is pinned to an org. It sees only what the user made in that org.
    pub only_org: Option<Name>,
}

/// What the creating call said. Each line is sent as if it had come with this key and these headers.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Submission {
    pub route: Route,
    /// The route as the caller wrote it.
    pub endpoint: Name,
    /// All zeros if the batch was made with an issuer's token.
    pub key_hash: [u8; 32],
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub token: Option<Arc<TokenHolder>>,
    pub key: Name,
    /// Whether the key is from the config, and not from the database.
    pub is_key_configured: bool,
    pub task: Name,
    /// Only those that label a call, or that go on to a provider.
    pub headers: Vec<(Name, Name)>,
    pub address: Name,
    pub metadata: Option<BTreeMap<String, String>>,
    /// How long it is kept after it ends, and how long its results are.
    pub kept_for: Duration,
    pub results_kept_for: Duration,
}

/// What a batch keeps of the issuer's token that it was made with.
#[derive(Debug, Serialize, Deserialize)]
pub struct TokenHolder {
    pub issuer: Name,
    pub person: Person,
}

impl TokenHolder {
    pub fn has_issuer_in(&self, config: &Config) -> bool {
        config.issuers.iter().any(|issuer| issuer.name == self.issuer)
    }
}

/// In OpenAI's words.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Validating,
    InProgress,
    Cancelling,
    Completed,
    Failed,
    Expired,
    Cancelled,
}

impl Status {
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Validating => "validating",
            Self::InProgress => "in_progress",
            Self::Cancelling => "cancelling",
            Self::Completed => "completed",
            Self::Failed => "failed",
            Self::Expired => "expired",
            Self::Cancelled => "cancelled",
        }
    }
}

impl Batch {
    pub fn public_id(&self) -> Name {
        format_compact!("{}{}", prefix_of(self.api), self.id)
    }

    pub fn status(&self) -> Status {
        let Progress { errors, started_at, cancelled, expired, .. } = &self.progress;
        match self.ended_at {
            None if self.cancelled_at.is_some() => Status::Cancelling,
            None if started_at.is_none() => Status::Validating,
            None => Status::InProgress,
            Some(_) if !errors.is_empty() => Status::Failed,
            Some(_) if self.cancelled_at.is_some() || *cancelled > 0 => Status::Cancelled,
            Some(_) if *expired > 0 => Status::Expired,
            Some(_) => Status::Completed,
        }
    }
}

impl FromRow for Batch {
    fn from_row(row: &SqlRow) -> Result<Self, DbError> {
        let name = |column| row.get::<String>(column).map(Name::from);
        Ok(Self {
            id: name("id")?,
            api: if name("api")? == api_name(BatchApi::Anthropic) { BatchApi::Anthropic } else { BatchApi::OpenAi },
            owner: Maker { user: name("user")?, org: row.get::<Option<String>>("org")?.map(Name::from) },
            input_file: name("input_file")?,
            output_file: name("output_file")?,
            error_file: name("error_file")?,
            created_at: row.get("created_at")?,
            expires_at: row.get("expires_at")?,
            cancelled_at: row.get("cancelled_at")?,
            ended_at: row.get("ended_at")?,
            submission: from_json(&row.get::<String>("submission")?)?,
            progress: from_json(&row.get::<String>("progress")?)?,
        })
    }
}

pub(super) const fn api_name(api: BatchApi) -> &'static str {
    match api {
        BatchApi::OpenAi => "openai",
        BatchApi::Anthropic => "anthropic",
    }
}

const fn prefix_of(api: BatchApi) -> &'static str {
    match api {
        BatchApi::OpenAi => "batch_",
        BatchApi::Anthropic => "msgbatch_",
    }
}

/// The id of a new batch, file or slice.
pub(super) fn id_from(id: RowId) -> Name {
    id.to_string().replace('-', "").into()
}

/// The id of a batch or a file, without its prefix. `None` if it can't be one of ours.
pub fn parse_id(public: &str) -> Option<&str> {
    let (_, id) = public.split_once(['_', '-'])?;
    (id.len() == 32 && id.bytes().all(|byte| byte.is_ascii_hexdigit())).then_some(id)
}
