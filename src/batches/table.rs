//! The `batches` table, as callers and operators use it: making, finding, listing and cancelling batches.

use sqlx::AssertSqlSafe;

use super::batch::{Batch, COMPLETION_WINDOW, Maker, Submission, Viewer, api_name};
use super::files::StoredFile;
use super::order::Order;
use super::progress::Progress;
use super::store::{BatchError, Batches};
use crate::db::{self, Connection, DbError, to_json};
use crate::types::{Name, Time};
use crate::vendors::BatchApi;

const MAX_UNENDED_PER_USER: i64 = 100;
const MAX_UNENDED: i64 = 5000;

pub struct NewBatch {
    pub api: BatchApi,
    pub owner: Maker,
    pub input_file: Name,
    pub submission: Submission,
    /// How many lines it has, if they have been checked already.
    pub checked_lines: Option<u32>,
}

/// Which batches to list. The default is all.
#[derive(Clone, Debug, Default)]
pub struct Filter<'a> {
    pub user: Option<&'a str>,
    pub org: Option<&'a str>,
    pub api: Option<BatchApi>,
    pub only_unended: bool,
}

impl Viewer {
    pub fn filter(&self, api: BatchApi) -> Filter<'_> {
        Filter { user: Some(&self.user), org: self.only_org.as_deref(), api: Some(api), only_unended: false }
    }
}

impl Batches {
    /// Fails with `Gone` if the input file has expired or been deleted.
    pub async fn create(&self, new: NewBatch) -> Result<Batch, BatchError> {
        let NewBatch { api, owner, input_file, submission, checked_lines } = new;
        let (id, now) = (self.new_id(), self.clock.now());
        let progress =
            Progress { started_at: checked_lines.map(|_| now), total: checked_lines.unwrap_or(0), ..<_>::default() };
        let batch = Batch {
            id,
            api,
            owner,
            input_file,
            output_file: self.new_id(),
            error_file: self.new_id(),
            created_at: now,
            expires_at: now + COMPLETION_WINDOW,
            cancelled_at: None,
            ended_at: None,
            submission,
            progress,
        };
        let mut write = self.write().await?;
        check_unended(&mut write.sql, &batch.owner.user).await?;
        // The row's lock keeps the file from being deleted until this batch can be seen to need it.
        let lock = db::query("UPDATE batch_files SET bytes = bytes WHERE id = $1 AND expires_at > $2");
        if lock.bind(&*batch.input_file).bind(now).execute(&mut *write.sql).await? == 0 {
            return Err(BatchError::Gone);
        }
        for (id, name) in [(&batch.output_file, "output"), (&batch.error_file, "error")] {
            let (id, filename) = (id.clone(), format!("{}_{name}.jsonl", batch.public_id()));
            let file =
                StoredFile { id, purpose: None, filename, bytes: 0, created_at: now, expires_at: Time::FAR_FUTURE };
            file.insert(&mut write.sql, &batch.owner).await?;
        }
        db::query(
            "INSERT INTO batches VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, NULL, NULL, $10, '', 0, 0, $11, $12)",
        )
        .bind(&*batch.id)
        .bind(api_name(api))
        .bind(&*batch.owner.user)
        .bind(batch.owner.org.as_deref())
        .bind(&*batch.input_file)
        .bind(&*batch.output_file)
        .bind(&*batch.error_file)
        .bind(now)
        .bind(batch.expires_at)
        .bind(Time::FAR_FUTURE)
        .bind(to_json(&batch.submission)?)
        .bind(to_json(&batch.progress)?)
        .execute(&mut *write.sql)
        .await?;
        write.commit().await?;
        self.changed.notify_one();
        Ok(batch)
    }

    /// Fails if the user, or the gateway, may have no more batches under way.
    pub async fn check_unended(&self, user: &str) -> Result<(), BatchError> {
        check_unended(&mut self.db.pool().acquire().await?, user).await
    }

    pub async fn find(&self, filter: &Filter<'_>, id: &str) -> Result<Option<Batch>, DbError> {
        let query = db::query_as("SELECT * FROM batches WHERE id = $1 AND kept_until > $2");
        let batch: Option<Batch> = query.bind(id).bind(self.clock.now()).fetch_optional(self.db.pool()).await?;
        Ok(batch.filter(|Batch { owner, api, .. }| {
            filter.user.is_none_or(|user| user == owner.user)
                && filter.org.is_none_or(|org| Some(org) == owner.org.as_deref())
                && filter.api.is_none_or(|wanted| wanted == *api)
        }))
    }

    /// Up to `limit` batches that come after the id `after` in this order.
    pub async fn list(
        &self,
        filter: &Filter<'_>,
        (order, after): (Order, Option<&str>),
        limit: i64,
    ) -> Result<Vec<Batch>, DbError> {
        let given = [(r#""user""#, filter.user), ("org", filter.org), ("api", filter.api.map(api_name))];
        let given = Vec::from_iter(given.into_iter().filter_map(|(column, value)| Some((column, value?))));
        let conditions: String =
            (4..).zip(&given).map(|(number, (column, _))| format!("{column} = ${number} AND ")).collect();
        let unended = if filter.only_unended { "ended_at IS NULL AND " } else { "" };
        let statement = format!(
            "SELECT * FROM batches WHERE {conditions}{unended}kept_until > $1 AND {} LIMIT $3",
            order.after("$2")
        );
        let query = db::query_as(AssertSqlSafe(statement)).bind(self.clock.now()).bind(order.start(after)).bind(limit);
        given.into_iter().fold(query, |query, (_, value)| query.bind(value)).fetch_all(self.long_reads.pool()).await
    }

    /// Asks a batch to stop. One that has ended is left as it is.
    pub async fn cancel(&self, id: &str) -> Result<(), DbError> {
        let mut write = self.write().await?;
        cancel_batch(&mut write.sql, id, self.clock.now()).await?;
        write.commit().await?;
        self.changed.notify_one();
        Ok(())
    }
}

/// The same within a transaction. Returns whether the batch was under way, and not yet asked to stop.
pub async fn cancel_batch(sql: &mut Connection, id: &str, now: Time) -> Result<bool, DbError> {
    let query =
        db::query("UPDATE batches SET cancelled_at = $2 WHERE id = $1 AND ended_at IS NULL AND cancelled_at IS NULL");
    Ok(query.bind(id).bind(now).execute(sql).await? > 0)
}

async fn check_unended(sql: &mut Connection, user: &str) -> Result<(), BatchError> {
    let statement = r#"SELECT COUNT(CASE WHEN "user" = $1 THEN 1 END), COUNT(*) FROM batches WHERE ended_at IS NULL"#;
    let message = match db::query_as(statement).bind(user).fetch_one(sql).await? {
        (MAX_UNENDED_PER_USER.., _) => {
            format!("Each user may have {MAX_UNENDED_PER_USER} batches under way. Wait for one to end, or cancel one.")
        }
        (_, MAX_UNENDED..) => "The gateway has too many batches under way. Try again later.".to_owned(),
        _ => return Ok(()),
    };
    Err(BatchError::TooMany(message))
}
