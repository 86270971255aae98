//! The `policy_versions` table: each change of the policy in force, in order.

use serde::Serialize;
use utoipa::ToSchema;

use crate::config::{Config, Publication, PublishedText, Settings};
use crate::db::{self, Connection, DbError, FromRow, SqlRow, peek};
use crate::policy::{Percent, Policy};
use crate::types::{Name, Time};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum VersionAction {
    /// A gateway loaded it from the policy file.
    #[default]
    File,
    Publish,
    Rollback,
}

impl VersionAction {
    const ALL: [Self; 3] = [Self::File, Self::Publish, Self::Rollback];

    pub const fn as_str(self) -> &'static str {
        match self {
            Self::File => "file",
            Self::Publish => "publish",
            Self::Rollback => "rollback",
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, ToSchema)]
pub struct PolicyVersion {
    /// Counts up from 1.
    #[serde(rename = "version")]
    pub number: i64,
    #[schema(value_type = String, format = DateTime)]
    pub time: Time,
    pub action: VersionAction,
    pub author: String,
    /// The hash of its text, which ledger rows and reports have as `policy`.
    #[schema(value_type = String)]
    pub policy: Name,
    /// For a trial, the percentage of callers who get it.
    #[serde(rename = "to_percent")]
    #[schema(value_type = Option<f64>)]
    pub share: Option<Percent>,
    /// For a trial, the version that the rest keep.
    pub rest: Option<i64>,
    /// For a rollback, the version that it brings back.
    pub restores: Option<i64>,
    pub note: Option<String>,
    #[serde(skip)]
    pub text: String,
    /// Whether the text is the policy file's.
    #[serde(skip)]
    pub is_file: bool,
    /// The policy file that it stands over.
    #[serde(skip)]
    pub file_hash: String,
    /// The publisher's own policy file, if no gateway had loaded that yet.
    #[serde(skip)]
    pub next_file_hash: Option<String>,
}

impl PolicyVersion {
    pub fn title(&self) -> String {
        format!("policy version {}", self.number)
    }

    /// The number of the version that it changed. The first is its own.
    pub fn previous(&self) -> i64 {
        self.rest.unwrap_or(self.number - 1).max(1)
    }
}

impl FromRow for PolicyVersion {
    fn from_row(row: &SqlRow) -> Result<Self, DbError> {
        let undecodable = |cause: String| DbError::Decode(cause.into());
        let (action, text): (String, String) = (row.get("action")?, row.get("text")?);
        let share = row.get::<Option<String>>("share")?.map(|share| share.parse().map_err(undecodable));
        Ok(Self {
            number: row.get("number")?,
            time: row.get("time")?,
            action: VersionAction::ALL.into_iter().find(|it| it.as_str() == action).ok_or(undecodable(action))?,
            author: row.get("author")?,
            policy: Policy::version_of(&text),
            share: share.transpose()?,
            rest: row.get("rest")?,
            restores: row.get("restores")?,
            note: row.get("note")?,
            text,
            is_file: row.get::<i64>("is_file")? != 0,
            file_hash: row.get("file_hash")?,
            next_file_hash: row.get("next_file_hash")?,
        })
    }
}

/// A version, and if it is a trial, the one that the rest of the callers keep.
#[derive(Clone, Debug)]
pub struct InForce {
    pub latest: PolicyVersion,
    pub rest: Option<PolicyVersion>,
}

impl InForce {
    /// The version of everyone who is in no trial.
    pub fn standing(&self) -> &PolicyVersion {
        self.rest.as_ref().unwrap_or(&self.latest)
    }

    /// `None` if this release can't read it.
    pub fn policy(&self) -> Option<Policy> {
        let standing = Policy::parse(&self.standing().text).ok()?;
        Some(match self.latest.share {
            Some(share) => standing.with_trial(&Policy::parse(&self.latest.text).ok()?, share),
            None => standing,
        })
    }

    /// Whether it is the policy file's, for everyone.
    pub fn is_file(&self) -> bool {
        self.latest.is_file && self.latest.share.is_none()
    }

    pub fn publication(&self) -> Publication {
        let text = |it: &PolicyVersion| {
            (!it.is_file).then(|| PublishedText { title: it.title(), text: it.text.as_str().into() })
        };
        Publication {
            standing: text(self.standing()),
            trial: self.latest.share.map(|share| (text(&self.latest), share)),
        }
    }

    /// Whether a gateway that starts with these files leaves it in force.
    pub fn stands_over(&self, files: &Settings) -> bool {
        let (hash, latest) = (files.policy_file_hash(), &self.latest);
        files.config.policy_publishing && (latest.file_hash == hash || latest.next_file_hash == Some(hash))
    }
}

pub async fn find(sql: &mut Connection, number: i64) -> Result<Option<PolicyVersion>, DbError> {
    db::query_as("SELECT * FROM policy_versions WHERE number = $1").bind(number).fetch_optional(sql).await
}

/// The number of the last version that was made before this time, or 0.
pub async fn number_before(sql: &mut Connection, time: Time) -> Result<i64, DbError> {
    let query = db::query_scalar("SELECT number FROM policy_versions WHERE time < $1 ORDER BY number DESC LIMIT 1");
    Ok(query.bind(time).fetch_optional(sql).await?.unwrap_or(0))
}

pub async fn latest_number(sql: &mut Connection) -> Result<i64, DbError> {
    number_before(sql, Time::FAR_FUTURE).await
}

/// What was in force once the version of this number had been made.
pub async fn in_force_with(sql: &mut Connection, number: i64) -> Result<Option<InForce>, DbError> {
    let Some(latest) = find(sql, number).await? else { return Ok(None) };
    let rest = match latest.rest {
        Some(rest) => find(sql, rest).await?,
        None => None,
    };
    Ok(Some(InForce { latest, rest }))
}

pub async fn in_force(sql: &mut Connection) -> Result<Option<InForce>, DbError> {
    let number = latest_number(sql).await?;
    in_force_with(sql, number).await
}

/// The same, from a database that may be missing or of an older release, which is left as it is. It has only what
/// `publication` and `stands_over` need. The caller bounds the wait.
pub async fn peek_in_force(config: &Config) -> Result<Option<InForce>, DbError> {
    let statement = "SELECT number, text, is_file, share, file_hash, next_file_hash FROM policy_versions
        WHERE number = (SELECT MAX(number) FROM policy_versions)
            OR number = (SELECT rest FROM policy_versions ORDER BY number DESC LIMIT 1)
        ORDER BY number DESC LIMIT $1";
    type Columns = (i64, String, i64, Option<String>, String, Option<String>);
    let found: Vec<Columns> = peek(config, statement, 2).await?;
    let mut versions = found.into_iter().map(|(number, text, is_file, share, file_hash, next_file_hash)| {
        let share = share.and_then(|share| share.parse().ok());
        PolicyVersion { number, text, is_file: is_file != 0, share, file_hash, next_file_hash, ..<_>::default() }
    });
    Ok(versions.next().map(|latest| InForce { latest, rest: versions.next() }))
}

/// Up to so many from before the one of this number, newest first.
pub async fn list(sql: &mut Connection, before: i64, most: i64) -> Result<Vec<PolicyVersion>, DbError> {
    let query = db::query_as("SELECT * FROM policy_versions WHERE number < $1 ORDER BY number DESC LIMIT $2");
    query.bind(before).bind(most).fetch_all(sql).await
}

/// The last version from before the one of this number that was for everyone, and had another text.
pub async fn standing_before(sql: &mut Connection, number: i64, text: &str) -> Result<Option<PolicyVersion>, DbError> {
    let statement = "SELECT * FROM policy_versions WHERE number < $1 AND share IS NULL AND text <> $2
        ORDER BY number DESC LIMIT 1";
    db::query_as(statement).bind(number).bind(text).fetch_optional(sql).await
}

/// Notes that the gateways now have the policy file that the version's publisher had.
pub async fn move_to_next_file(sql: &mut Connection, number: i64) -> Result<(), DbError> {
    let statement = "UPDATE policy_versions SET file_hash = next_file_hash, next_file_hash = NULL WHERE number = $1";
    db::query(statement).bind(number).execute(sql).await.map(drop)
}

pub async fn insert(sql: &mut Connection, version: &PolicyVersion) -> Result<(), DbError> {
    let statement = "INSERT INTO policy_versions
        (number, time, action, author, note, text, is_file, restores, share, rest, file_hash, next_file_hash)
        VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12)";
    db::query(statement)
        .bind(version.number)
        .bind(version.time)
        .bind(version.action.as_str())
        .bind(version.author.as_str())
        .bind(version.note.as_deref())
        .bind(version.text.as_str())
        .bind(i64::from(version.is_file))
        .bind(version.restores)
        .bind(version.share.map(|share| share.to_string()))
        .bind(version.rest)
        .bind(version.file_hash.as_str())
        .bind(version.next_file_hash.as_deref())
        .execute(sql)
        .await
        .map(drop)
}
