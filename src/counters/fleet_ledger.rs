//! The real `FleetLedger`: this process's ledger, and the fleet's tables in Postgres.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use super::error::{Pending, StoreError};
use super::replica::{CheckIn, FleetLedger, Registration, Registry, Snapshot, to_book};
use crate::accounting::{Balance, CounterKey};
use crate::db::{self, Transaction};
use crate::events::Event;
use crate::ledger::{self, Ledger, NewRow, PeriodStarts};
use crate::limits::EffectiveLimits;
use crate::types::{Name, RowId, Subject};

/// The fields of `CheckIn`, in one round trip.
const CHECK_IN: &str = "
    WITH seen AS (UPDATE replicas SET seen_at = now() WHERE id = $1 RETURNING 1)
    SELECT (SELECT epoch FROM fleet, seen),
        ARRAY(SELECT id FROM missed_rows WHERE (SELECT true FROM ledger WHERE ledger.id = missed_rows.id) LIMIT 1000),
        ARRAY(SELECT id FROM holds WHERE is_durable = 0 AND replica = $1),
        ARRAY(SELECT id FROM replicas WHERE seen_at < now() - $2 * interval '1 ms')";

#[derive(Debug)]
pub(super) struct PostgresFleetLedger {
    ledger: Arc<Ledger>,
    lease: Duration,
    /// Names the replica that is using the journal, or that died using it.
    id_file: PathBuf,
}

impl PostgresFleetLedger {
    /// Also gives the replica that last used this journal, if it never left.
    pub fn open(ledger: Arc<Ledger>, lease: Duration) -> io::Result<(Self, Option<Name>)> {
        let id_file = ledger.data_dir().join("replica");
        let predecessor = id_file.try_exists()?.then(|| fs::read(&id_file)).transpose()?;
        Ok((Self { ledger, lease, id_file }, predecessor.map(|id| Name::from_utf8_lossy(&id))))
    }
}

impl FleetLedger for PostgresFleetLedger {
    fn is_ready(&self) -> bool {
        self.ledger.is_ready()
    }

    fn record(&self, event: Event, limits: &EffectiveLimits, is_missed: bool) -> (u64, Pending<'_, ()>) {
        let staged = self.ledger.stage(event, PeriodStarts::of(limits), is_missed);
        (staged.number, Box::pin(async { Ok(staged.write_with_others().await?) }))
    }

    fn in_sql_through(&self) -> u64 {
        self.ledger.in_sql_through()
    }

    /// In a task of its own, since a batch that is dropped half-way would be written again.
    fn flush(&self) -> Pending<'_, ()> {
        let ledger = self.ledger.clone();
        let stored = tokio::spawn(async move { ledger.flush_to_sql().await });
        Box::pin(async { Ok(stored.await.map_err(io::Error::other)??) })
    }

    fn insert_hold<'a>(&'a self, replica: &'a str, hold: &'a Event) -> Pending<'a, bool> {
        Box::pin(
            async move { Ok(ledger::insert_hold(&mut self.ledger.db.pool().acquire().await?, replica, hold).await?) },
        )
    }

    fn insert_ended(&self, events: Vec<Event>) -> Pending<'_, ()> {
        let rows: Vec<_> = events.into_iter().map(|event| NewRow::new(event, false)).collect();
        Box::pin(async move { Ok(self.ledger.writer.store(&rows).await?) })
    }

    fn find(&self, ids: Vec<RowId>) -> Pending<'_, Vec<Event>> {
        Box::pin(async move { Ok(ledger::find_events(&mut self.ledger.db.pool().acquire().await?, &ids).await?) })
    }

    fn find_by_idempotency_key<'a>(&'a self, hash: &'a str) -> Pending<'a, Option<Event>> {
        Box::pin(async { Ok(self.ledger.find_by_idempotency_key(hash).await?) })
    }

    fn snapshot(&self) -> Pending<'_, Box<dyn Snapshot>> {
        Box::pin(async { Ok(Box::new(self.ledger.db.snapshot().await?) as _) })
    }

    fn register_in_sql<'a>(&'a self, registration: &'a Registration) -> Pending<'a, Registry> {
        Box::pin(async move {
            let (Registration { replica, store, .. }, mut sql) = (registration, self.ledger.db.write().await?);
            let fleet = db::query_as::<(i64, String)>("SELECT epoch, counter_store FROM fleet FOR UPDATE");
            let (epoch, last_store) = fleet.fetch_one(&mut *sql).await?;
            if registration.is_first {
                refuse_beside_another_store(&mut sql, registration, self.lease).await?;
            }
            let statement = match registration.is_new {
                true => "INSERT INTO replicas VALUES ($1, $2, now()) ON CONFLICT (id) DO UPDATE SET store = $2",
                false => "UPDATE replicas SET store = $2, seen_at = now() WHERE id = $1",
            };
            db::query(statement).bind(replica.as_str()).bind(store).execute(&mut *sql).await?;
            let epoch = registration.next_epoch(epoch, &last_store);
            db::query("UPDATE fleet SET epoch = $1, counter_store = $2")
                .bind(epoch)
                .bind(store)
                .execute(&mut *sql)
                .await?;
            let replicas: Vec<String> = db::query_scalar("SELECT id FROM replicas").fetch_all(&mut *sql).await?;
            sql.commit().await?;
            Ok(Registry { epoch, replicas: replicas.into_iter().map(Name::from).collect() })
        })
    }

    fn check_in<'a>(&'a self, replica: &'a str) -> Pending<'a, CheckIn> {
        Box::pin(async move {
            let mut sql = self.ledger.db.pool().acquire().await?;
            let query = sqlx::query_as::<_, (_, _, _, Vec<String>)>(CHECK_IN).bind(replica);
            let query = query.bind(self.lease.as_millis() as i64);
            let (epoch, missed, holds, silent) = query.fetch_one(sql.postgres()?).await?;
            let parse = |ids: Vec<String>| Vec::from_iter(ids.iter().filter_map(|id| id.parse().ok()));
            let missed = ledger::find_events(&mut sql, &parse(missed)).await?;
            Ok(CheckIn { epoch, missed, holds: parse(holds), silent: silent.into_iter().map(Name::from).collect() })
        })
    }

    fn clear(&self, repaired: Vec<RowId>, holds: Vec<RowId>) -> Pending<'_, ()> {
        let statement =
            "WITH repaired AS (DELETE FROM missed_rows WHERE id = ANY($1)) DELETE FROM holds WHERE id = ANY($2)";
        let query = sqlx::query(statement).bind(db::texts(&repaired)).bind(db::texts(&holds));
        Box::pin(async { Ok(query.execute(self.ledger.db.pool().postgres()?).await.map(drop)?) })
    }

    fn dismiss<'a>(&'a self, replica: &'a str, epoch: i64, entries: Vec<Event>) -> Pending<'a, bool> {
        Box::pin(async move {
            let mut sql = self.ledger.db.write().await?;
            if db::query_scalar::<i64>("SELECT epoch FROM fleet FOR SHARE").fetch_one(&mut *sql).await? != epoch {
                return Ok(false);
            }
            if db::query("DELETE FROM replicas WHERE id = $1").bind(replica).execute(&mut *sql).await? > 0 {
                let booked = to_book(entries, ledger::take_holds_of(&mut sql, replica).await?);
                let rows: Vec<_> = booked.into_iter().map(|(event, is_missed)| NewRow::new(event, is_missed)).collect();
                self.ledger.writer.insert(&mut sql, &rows).await?;
            }
            sql.commit().await?;
            Ok(true)
        })
    }

    fn save_replica_id(&self, replica: Option<&str>) -> io::Result<()> {
        let mut saved = self.ledger.replica.lock();
        if saved.as_deref() != replica {
            replica.map_or_else(|| fs::remove_file(&self.id_file), |id| fs::write(&self.id_file, id))?;
            *saved = replica.map(Name::from);
        }
        Ok(())
    }
}

/// Replicas on two stores would each rebuild their own, for ever.
async fn refuse_beside_another_store(
    sql: &mut Transaction,
    new: &Registration,
    lease: Duration,
) -> Result<(), StoreError> {
    let query =
        db::query_scalar("SELECT id FROM replicas WHERE store <> $1 AND seen_at > now() - $2 * interval '1 ms'");
    let others: Vec<String> = query.bind(&new.store).bind(lease.as_millis() as i64).fetch_all(&mut **sql).await?;
    if others.iter().all(|other| new.replica == other || new.predecessors.iter().any(|own| own == other)) {
        return Ok(());
    }
    let cause = "other replicas on this database keep their counters in another store; all must have the same `redis`";
    Err(StoreError::Unreachable(cause.to_owned()))
}

impl Snapshot for Transaction {
    fn read<'a>(
        mut self: Box<Self>,
        subject: &'a Subject,
        keys: &'a [CounterKey],
        ids: Vec<RowId>,
    ) -> Pending<'a, (Vec<Balance>, Vec<Event>)> {
        Box::pin(async move {
            let mut balances = ledger::stored_balances(&mut self, subject, keys).await?;
            let mut found = ledger::find_events(&mut self, &ids).await?;
            for hold in ledger::durable_holds(&mut self, subject).await? {
                keys.iter().zip(&mut balances).for_each(|(key, balance)| balance.add_event(key, subject, &hold, 1));
                found.extend(ids.contains(&hold.id()).then_some(hold));
            }
            self.commit().await?;
            Ok((balances, found))
        })
    }
}
