//! The ownership table: whose each id is that names something stored at a provider.
//!
//! Its entries take the same way as rows: staged in memory, written to the journal, and moved to SQL in batches.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use sqlx::AssertSqlSafe;

use super::journal::{Journal, JournalRecord};
use super::ownership::{Origin, Ownership};
use crate::db::{self, BulkInsert, Db, DbError, Value, placeholders};
use crate::types::{Name, Time};

const IDS_PER_STATEMENT: usize = 256;
/// After `id`, and before `is_repeated`.
const OWNER_COLUMNS: [&str; 6] = ["origin", "provider", "maker", "maker_org", "provider_key", "time"];
/// OpenAI keeps a response and its items for 30 days.
const KEPT_FOR: Duration = Duration::from_hours(31 * 24);

/// Entries that SQL doesn't have yet. They are sorted, so that replicas lock the same rows in the same order.
pub(super) type UnwrittenOwners = BTreeMap<Name, Arc<Ownership>>;

#[derive(Debug)]
pub struct OwnerTable {
    db: Db,
    journal: Arc<Journal>,
    unwritten: Mutex<UnwrittenOwners>,
    sql_turn: tokio::sync::Mutex<()>,
}

impl OwnerTable {
    pub(super) fn new(db: Db, journal: Arc<Journal>) -> Self {
        Self { db, journal, unwritten: <_>::default(), sql_turn: <_>::default() }
    }

    pub(super) fn unwritten(&self) -> usize {
        self.unwritten.lock().len()
    }

    /// The entries survive a crash once this returns. If the journal fails, they are written when it recovers.
    pub fn record(&self, entries: &[Arc<Ownership>]) -> io::Result<()> {
        add(&mut self.unwritten.lock(), entries);
        self.journal.append(&JournalRecord::Owners(entries.to_vec()))
    }

    /// Records entries for the ids that have none, here or on any replica. `find` then says who came first.
    pub async fn claim(&self, entries: &[Arc<Ownership>]) -> Result<(), DbError> {
        add(&mut self.unwritten.lock(), entries);
        self.store().await
    }

    /// Leaves out the ids that have no owner.
    pub async fn find(&self, ids: &[Name]) -> Result<HashMap<Name, Arc<Ownership>>, DbError> {
        // An entry leaves memory only after it is in SQL, so reading in this order misses none.
        let unwritten: Vec<_> = {
            let unwritten = self.unwritten.lock();
            ids.iter().filter_map(|id| unwritten.get(id).cloned()).collect()
        };
        let mut found = UnwrittenOwners::new();
        for ids in ids.chunks(IDS_PER_STATEMENT) {
            let sql = format!("SELECT * FROM stored_responses WHERE id IN {}", placeholders(ids.len()));
            let query = db::query_as::<Ownership>(AssertSqlSafe(sql)).persistent(ids.len() == 1);
            let stored = ids.iter().fold(query, |query, id| query.bind(id.as_str())).fetch_all(self.db.pool()).await?;
            found.extend(stored.into_iter().map(|entry| (entry.id.clone(), Arc::new(entry))));
        }
        // A claim counts only once the database has decided between replicas.
        add(&mut found, unwritten.iter().filter(|entry| entry.origin != Origin::Claim));
        Ok(found.into_iter().collect())
    }

    /// When this returns, every entry staged before it is in SQL. Those who wait for their turn share one transaction.
    pub(super) async fn store(&self) -> Result<(), DbError> {
        let _turn = self.sql_turn.lock().await;
        let batch = self.unwritten.lock().clone();
        insert(&self.db, &batch).await?;
        let is_written = |id: &Name, entry: &Arc<Ownership>| batch.get(id).is_some_and(|it| Arc::ptr_eq(it, entry));
        self.unwritten.lock().retain(|id, entry| !is_written(id, entry));
        Ok(())
    }

    pub async fn drop_expired(&self, now: Time) -> Result<(), DbError> {
        let mut transaction = self.db.write().await?;
        db::query("DELETE FROM stored_responses WHERE time < $1")
            .bind(now - KEPT_FOR)
            .execute(&mut *transaction)
            .await?;
        transaction.commit().await
    }
}

pub(super) fn add<'a>(owners: &mut UnwrittenOwners, entries: impl IntoIterator<Item = &'a Arc<Ownership>>) {
    for entry in entries {
        let kept = owners.remove(&entry.id).map_or_else(|| entry.clone(), |first| first.followed_by(entry.clone()));
        owners.insert(entry.id.clone(), kept);
    }
}

static INSERT: LazyLock<BulkInsert> = LazyLock::new(|| {
    let unless_claimed = |column: &str, otherwise: &str| {
        format!("{column} = CASE owners.origin WHEN 'claim' THEN excluded.{column} ELSE {otherwise} END")
    };
    let kept = OWNER_COLUMNS.map(|column| unless_claimed(column, &format!("owners.{column}"))).join(", ");
    let conflict = format!(
        "ON CONFLICT (id) DO UPDATE SET {kept}, {} WHERE excluded.origin <> 'claim' AND owners.is_repeated = 0
        AND (owners.origin = 'claim' OR owners.maker <> excluded.maker OR excluded.is_repeated = 1)",
        unless_claimed("is_repeated", "1")
    );
    let columns = OWNER_COLUMNS.join(", ");
    BulkInsert::new(OWNER_COLUMNS.len() + 2, |_, rows| {
        format!("INSERT INTO stored_responses AS owners (id, {columns}, is_repeated) {rows} {conflict}")
    })
});

pub(super) async fn insert(db: &Db, owners: &UnwrittenOwners) -> Result<(), DbError> {
    if owners.is_empty() {
        return Ok(());
    }
    let (mut transaction, entries) = (db.write().await?, Vec::from_iter(owners.values()));
    let inserted = INSERT.execute(&mut transaction, &entries, |entry, values| {
        values.extend([entry.id.as_str(), entry.origin.as_str(), &entry.provider, &entry.user_digest].map(Value::from));
        values.extend([entry.org_digest.as_deref().into(), entry.provider_key.map(i64::from).into()]);
        values.extend([entry.month_starts.map_or(i64::MAX, Time::unix_ms), entry.is_repeated.into()].map(Value::from));
    });
    inserted.await?;
    transaction.commit().await
}
