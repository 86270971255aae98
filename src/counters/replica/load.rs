//! Filling counters from the ledger, while other replicas go on spending.
//!
//! A load has two transactions. The first creates the counter at zero, marked as loading, and lists the subject's entries.
//! From then on every event adds to it. The second adds what came before:
//!
//! > a snapshot of SQL − its rows that also have an entry + the entries
//!
//! The snapshot is taken before the listing. An entry that was trimmed in between would be in neither, so the first
//! transaction fails if any was.

use std::time::Duration;

use super::client::{FleetOp, Session};
use super::context::ReplicaContext;
use super::entries::{listed_events, subject_list};
use super::membership::random_stamp;
use super::view::{View, subjects_of};
use crate::accounting::{Balance, Counter, CounterKey, SubjectState};
use crate::counters::commit::MAX_TRIES;
use crate::counters::error::StoreError;
use crate::counters::store::Transaction;
use crate::limits::{EffectiveLimits, LimitUsage};
use crate::types::Subject;

const MAX_LOAD_TIME: Duration = Duration::from_secs(8);

/// The usage of some limits in `view`. If that lacks a counter, it is fetched or loaded, and a new view is returned.
pub(super) async fn with_usage(
    context: &ReplicaContext,
    session: &Session,
    mut view: View,
    limits: &EffectiveLimits,
) -> Result<(View, LimitUsage), StoreError> {
    for _ in 0..MAX_TRIES {
        if let Some(usage) = view.usage(limits) {
            return Ok((view, usage));
        }
        // Another replica may have loaded what the cache lacks, so the store is asked before SQL is.
        for (subject, keys) in view.state.missing(limits).into_iter().filter(|_| view.is_fresh) {
            Box::pin(load(context, session, subject, &keys)).await?;
        }
        let subjects = view.subjects().chain(subjects_of(limits)).collect();
        view = context.fetch(&context.client.latest(session)?, subjects).await?;
    }
    Err(StoreError::Contended)
}

/// Loads counters that a repair has dropped. Other replicas may be making the same repair, which undoes an attempt.
pub(super) async fn reload(
    context: &ReplicaContext,
    session: &Session,
    subject: &Subject,
    keys: &[CounterKey],
) -> Result<(), StoreError> {
    for _ in 0..MAX_TRIES {
        load(context, session, subject, keys).await?;
        let mut view = context.fetch(&context.client.latest(session)?, vec![subject.clone()]).await?;
        if are_loaded(view.state.get_or_add(subject), keys) {
            return Ok(());
        }
    }
    Err(StoreError::Contended)
}

fn are_loaded(state: &mut SubjectState, keys: &[CounterKey]) -> bool {
    keys.iter().all(|key| state.counter(key).is_some_and(|counter| counter.loading.is_none()))
}

/// Makes one attempt to load these counters. The caller then looks again.
async fn load(
    context: &ReplicaContext,
    session: &Session,
    subject: &Subject,
    keys: &[CounterKey],
) -> Result<(), StoreError> {
    let load = async {
        let _turn = context.loads.lock(subject.clone()).await;
        match begin_load(context, session, subject, keys).await? {
            Some(lacking) => fill(context, session, subject, &lacking).await,
            None => Ok(()),
        }
    };
    tokio::time::timeout(MAX_LOAD_TIME, load).await.map_err(|_| StoreError::LoadTimedOut)?
}

/// The first transaction. Returns each counter that is still loading, with the balance that it lacks.
async fn begin_load(
    context: &ReplicaContext,
    session: &Session,
    subject: &Subject,
    keys: &[CounterKey],
) -> Result<Option<Vec<Counter>>, StoreError> {
    let session = context.client.latest(session)?;
    // No counter is loaded during a rebuild, since SQL and the entries are incomplete.
    session.membership.is_admitting().then_some(()).ok_or_else(StoreError::session_ended)?;
    let (mut view, opening) = (context.view(&session, [subject.clone()]), Some(random_stamp()));
    let opened =
        |key: &CounterKey, now| Counter { loading: opening, ..Counter::new(key.clone(), Balance::default(), now) };
    let state = view.state.get_or_add(subject);
    keys.iter().for_each(|key| state.open(opened(key, view.now)));
    if are_loaded(state, keys) {
        return Ok(None);
    }

    let snapshot = context.ledger.snapshot().await?;
    let transaction = Transaction { list: Some(subject_list(subject)), ..Transaction::default() };
    let fleet = FleetOp { if_untrimmed: true, ..FleetOp::default() };
    let (reply, mut before) = context.send(&session, view, transaction, fleet).await?;
    if !reply.is_applied {
        return Ok(None);
    }
    let mut entries = listed_events(&reply)?;
    entries.retain(|entry| entry.who().counts_toward(subject));
    // An entry also stands for its call's correction, if SQL has one.
    let ids = entries.iter().flat_map(|entry| [entry.id(), entry.id().of_correction()]).collect();
    let (balances, also_in_sql) = snapshot.read(subject, keys, ids).await?;

    let lacking = keys.iter().zip(balances).map(|(key, mut balance)| {
        also_in_sql.iter().for_each(|event| balance.add_event(key, subject, event, -1));
        entries.iter().for_each(|entry| balance.add_event(key, subject, entry, 1));
        // If another replica began this load earlier, the counter has some of these events already.
        let counter = before.state.get_or_add(subject).counter(key).cloned().unwrap_or(opened(key, before.now));
        balance.add(counter.balance, -1);
        Counter { balance, ..counter }
    });
    Ok(Some(lacking.filter(|counter| counter.loading.is_some()).collect()))
}

/// The second transaction. It adds what each counter lacks, unless it has been filled or dropped since.
async fn fill(
    context: &ReplicaContext,
    session: &Session,
    subject: &Subject,
    lacking: &[Counter],
) -> Result<(), StoreError> {
    for _ in 0..MAX_TRIES {
        let session = context.client.latest(session)?;
        let mut view = context.view(&session, [subject.clone()]);
        for Counter { key, loading, balance, .. } in lacking {
            if let Some(counter) = view.state.get_or_add(subject).counter(key).filter(|it| it.loading == *loading) {
                counter.balance.add(*balance, 1);
                counter.loading = None;
            }
        }
        if context.send(&session, view, Transaction::default(), FleetOp::default()).await?.0.is_applied {
            return Ok(());
        }
    }
    Err(StoreError::Contended)
}
