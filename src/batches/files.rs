//! The `batch_files` table: finding and listing files, and the bounds on what is stored.

use sqlx::AssertSqlSafe;

use super::batch::{Maker, Viewer};
use super::order::Order;
use super::store::{BatchError, Batches};
use crate::config::BatchStorage;
use crate::db::{self, Connection, DbError, FromRow, SqlRow};
use crate::types::{Name, Time};

pub const FILE_PREFIX: &str = "file-";
/// Each file counts this much beyond its contents, which bounds how many files and batches there are.
const BYTES_PER_FILE: i64 = 4096;
/// The condition for a file that the viewer `$1`, `$2` may see at the time `$3`.
const IS_VISIBLE: &str =
    r#""user" = $1 AND (CAST($2 AS TEXT) IS NULL OR org = $2) AND expires_at > $3 AND purpose IS NOT NULL"#;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Input,
    Results,
}

impl Purpose {
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Input => "batch",
            Self::Results => "batch_output",
        }
    }
}

#[derive(Clone, Debug)]
pub struct StoredFile {
    /// Without its prefix.
    pub id: Name,
    /// `None` while it is being written, and for the files behind Anthropic's API. Its owner can't see such a file.
    pub purpose: Option<Purpose>,
    pub filename: String,
    pub bytes: i64,
    pub created_at: Time,
    pub expires_at: Time,
}

impl FromRow for StoredFile {
    fn from_row(row: &SqlRow) -> Result<Self, DbError> {
        let purpose = row.get::<Option<String>>("purpose")?;
        Ok(Self {
            id: row.get::<String>("id")?.into(),
            purpose: [Purpose::Input, Purpose::Results].into_iter().find(|it| Some(it.as_str()) == purpose.as_deref()),
            filename: row.get("filename")?,
            bytes: row.get("bytes")?,
            created_at: row.get("created_at")?,
            expires_at: row.get("expires_at")?,
        })
    }
}

impl StoredFile {
    pub(super) async fn insert(&self, sql: &mut Connection, owner: &Maker) -> Result<(), DbError> {
        db::query("INSERT INTO batch_files VALUES ($1, $2, $3, $4, $5, $6, $7, $8)")
            .bind(&*self.id)
            .bind(&*owner.user)
            .bind(owner.org.as_deref())
            .bind(self.purpose.map(Purpose::as_str))
            .bind(&self.filename)
            .bind(self.bytes)
            .bind(self.created_at)
            .bind(self.expires_at)
            .execute(sql)
            .await
            .map(drop)
    }
}

impl Batches {
    pub async fn find_file(&self, viewer: &Viewer, id: &str) -> Result<Option<StoredFile>, DbError> {
        self.visible_files(viewer, "id = $4").bind(id).fetch_optional(self.db.pool()).await
    }

    /// Up to `limit` files that come after the id `after` in this order.
    pub async fn list_files(
        &self,
        viewer: &Viewer,
        purpose: Option<&str>,
        (order, after): (Order, Option<&str>),
        limit: i64,
    ) -> Result<Vec<StoredFile>, DbError> {
        let rest = format!("(CAST($4 AS TEXT) IS NULL OR purpose = $4) AND {} LIMIT $6", order.after("$5"));
        let query = self.visible_files(viewer, &rest).bind(purpose).bind(order.start(after)).bind(limit);
        query.fetch_all(self.long_reads.pool()).await
    }

    fn visible_files(&self, viewer: &Viewer, rest: &str) -> db::Query<StoredFile> {
        let query = db::query_as(AssertSqlSafe(format!("SELECT * FROM batch_files WHERE {IS_VISIBLE} AND {rest}")));
        query.bind(&*viewer.user).bind(viewer.only_org.as_deref()).bind(self.clock.now())
    }

    /// Fails if the user's files, or everyone's, would be over their bound with `more` bytes.
    pub async fn check_room(&self, user: &str, more: i64, bounds: BatchStorage) -> Result<(), BatchError> {
        let statement = r#"SELECT CAST(COALESCE(SUM(CASE WHEN "user" = $1 THEN bytes + $2 ELSE 0 END), 0) AS BIGINT),
            CAST(COALESCE(SUM(bytes + $2), 0) AS BIGINT) FROM batch_files"#;
        let query = db::query_as(statement).bind(user).bind(BYTES_PER_FILE);
        let (of_user, of_all): (i64, i64) = query.fetch_one(self.long_reads.pool()).await?;
        if of_user.saturating_add(more) > bounds.max_bytes_per_user {
            return Err(BatchError::Full(format!(
                "Each user may store {} bytes of batch files, and this would pass that. Delete some files first.",
                bounds.max_bytes_per_user
            )));
        }
        if of_all.saturating_add(more) > bounds.max_bytes {
            return Err(BatchError::Full("The gateway's storage for batch files is full.".to_owned()));
        }
        Ok(())
    }
}
