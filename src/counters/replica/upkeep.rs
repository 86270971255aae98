//! A joined replica's background work: bringing the store back in line with SQL and with its own calls.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures_util::future::try_join_all;

use super::calls::{end_in_session, send_event, stage_of};
use super::client::{FleetOp, Session};
use super::context::ReplicaContext;
use super::entries::{ENTRIES_PER_TRANSACTION, remove_entry};
use super::ledger::CheckIn;
use super::load::reload;
use super::local::{LocalCalls, Unsynced};
use super::view::View;
use crate::counters::commit::MAX_TRIES;
use crate::counters::error::StoreError;
use crate::counters::store::{Stage, Transaction};
use crate::events::{Event, Hold, Takes};
use crate::limits::EffectiveLimits;
use crate::types::{Money, Name, RowId, Subject};

/// One round. Each step is safe to repeat, so a round that fails is simply run again. Returns `CheckIn::silent`.
pub(super) async fn run_upkeep(context: &ReplicaContext, session: &Session) -> Result<Vec<Name>, StoreError> {
    let outage_spend = {
        let local = context.local.lock();
        let is_known = local.in_flight.values().all(|call| call.posted_in.is_some())
            && local.ended.iter().all(|ended| !ended.is_missed);
        is_known.then_some(local.outage_spend)
    };
    undo_abandoned(context, session).await?;
    post_holds(context, session).await?;
    trim_flushed(context, session).await?;
    let silent = check_in_and_repair(context, session).await?;
    // An outage is over once the counters have all that was spent in it.
    let mut local = context.local.lock();
    if outage_spend == Some(local.outage_spend) && context.client.is_admitting() {
        (local.outage_spend, local.is_allowance_spent) = (Money::ZERO, false);
    }
    Ok(silent)
}

/// Takes out the events that the store applied though their calls didn't go ahead. The join that began this session
/// has fenced any that were still on their way.
async fn undo_abandoned(context: &ReplicaContext, session: &Session) -> Result<(), StoreError> {
    while let Some(event) = { context.local.lock().to_undo.first().cloned() } {
        match &event {
            Event::Hold(hold) => {
                let mut release = Event::Release(hold.clone());
                end_in_session(context, session, hold, &mut release, &EffectiveLimits::default()).await?;
                let journalled =
                    context.record(&mut context.local.lock(), release, &<_>::default(), false, Unsynced::default());
                // The journal logs a failure, and writes the event when it can.
                let _ = journalled.await;
            }
            _ if stage_of(context, session, &event).await? == Stage::Absent => {}
            // A retry with the same idempotency key may have been told that this succeeded, so it is kept.
            _ if event.idempotency().is_some() => {
                context.ledger.insert_ended(vec![event.clone()]).await?;
                trim(context, session, &[event.id()]).await?;
            }
            _ => repair(context, session, std::slice::from_ref(&event)).await?,
        }
        context.local.lock().to_undo.remove(0);
    }
    Ok(())
}

/// Gives the store the holds that it lacks: those made on the outage allowance, and after a rebuild all of them.
pub(super) async fn post_holds(context: &ReplicaContext, session: &Session) -> Result<(), StoreError> {
    let tenure = Some(context.client.latest(session)?.tenure());
    let unposted = |local: &LocalCalls| -> Vec<_> {
        local.in_flight.values().filter(|call| call.posted_in != tenure).map(|call| call.hold.clone()).collect()
    };
    let holds = unposted(&context.local.lock());
    for holds in holds.chunks(ENTRIES_PER_TRANSACTION) {
        // A hold that was booked when this replica was dismissed is counted from SQL.
        let booked = context.ledger.find(holds.iter().map(|hold| hold.id()).collect()).await?;
        let lacking = holds.iter().filter(|hold| booked.iter().all(|event| event.id() != hold.id()));
        try_join_all(lacking.map(|hold| post_hold(context, session, hold))).await?;
        let mut local = context.local.lock();
        for hold in holds {
            local.in_flight.entry(hold.id()).and_modify(|call| call.posted_in.clone_from(&tenure));
        }
    }
    Ok(())
}

async fn post_hold(context: &ReplicaContext, session: &Session, hold: &Hold) -> Result<(), StoreError> {
    // What it took from buckets is restored with them, or was never more than this replica's guess.
    let takes = Takes { buckets: Vec::new(), slots: hold.takes.slots.clone() };
    let event = Event::Hold(Arc::new(Hold { if_interrupted: hold.if_interrupted.clone(), takes }));
    for _ in 0..MAX_TRIES {
        let session = context.client.latest(session)?;
        // If the call ends after this check, its settlement is flagged as missed. The repair then removes this entry, or
        // fences this transaction.
        if !context.local.lock().in_flight.contains_key(&hold.id()) {
            return Ok(());
        }
        let (reply, _) =
            send_event(context, &session, context.view(&session, event.who().subjects()), &event, None).await?;
        if reply.is_applied || reply.stage != Stage::Absent {
            return Ok(());
        }
    }
    Err(StoreError::Contended)
}

/// Trims the entries of this replica's events that have reached SQL.
async fn trim_flushed(context: &ReplicaContext, session: &Session) -> Result<(), StoreError> {
    let in_sql_through = context.ledger.in_sql_through();
    let stored = |local: &LocalCalls| -> Vec<_> {
        let stored = local.ended.iter().take_while(|ended| ended.number <= in_sql_through);
        // A hold that is yet to be undone must keep its entry until then.
        stored
            .take_while(|ended| local.to_undo.iter().all(|it| it.id() != ended.id))
            .map(|it| (it.id, it.is_release))
            .collect()
    };
    let stored = stored(&context.local.lock());
    let released: Vec<_> = stored.iter().filter(|(_, is_release)| *is_release).map(|&(id, _)| id).collect();
    refund_if_booked(context, released).await?;
    trim(context, session, &stored.iter().map(|&(id, _)| id).collect::<Vec<_>>()).await?;
    context.local.lock().forget_ended(stored.len());
    Ok(())
}

/// A released hold may have been booked when this replica was dismissed. A settlement with no charge has it corrected.
async fn refund_if_booked(context: &ReplicaContext, released: Vec<RowId>) -> Result<(), StoreError> {
    if released.is_empty() {
        return Ok(());
    }
    for event in context.ledger.find(released).await? {
        if let Event::Settlement(booked) = event {
            let free = Event::Settlement(Arc::new(booked.cancelled()));
            // The journal logs a failure, and writes the event when it can.
            let _ = context.ledger.record(free, &EffectiveLimits::default(), true).1.await;
        }
    }
    Ok(())
}

/// Repairs the missed events of all replicas. It ends the session if SQL has another epoch, or lacks this replica.
pub(super) async fn check_in_and_repair(context: &ReplicaContext, session: &Session) -> Result<Vec<Name>, StoreError> {
    loop {
        let check_in = context.ledger.check_in(&session.replica).await;
        context.local.lock().note_check_in(check_in.is_err());
        let CheckIn { epoch, missed, mut holds, silent } = check_in?;
        if epoch != Some(context.client.latest(session)?.membership.epoch) {
            return Err(context.client.outdate(session));
        }
        context.local.lock().keep_unknown(&mut holds);
        if missed.is_empty() && holds.is_empty() {
            return Ok(silent);
        }
        repair(context, session, &missed).await?;
        // An insert into `holds` that timed out can land after its call has ended, so those are deleted too.
        context.ledger.clear(missed.iter().map(Event::id).collect(), holds).await?;
    }
}

/// Removes entries whose events are in SQL as the counters have them.
pub(super) async fn trim(context: &ReplicaContext, session: &Session, ids: &[RowId]) -> Result<(), StoreError> {
    for ids in ids.chunks(ENTRIES_PER_TRANSACTION) {
        let transaction =
            Transaction { entries: ids.iter().copied().map(remove_entry).collect(), ..Transaction::default() };
        context
            .client
            .send_until_applied(session, transaction, FleetOp { is_trim: true, ..FleetOp::default() })
            .await?;
    }
    Ok(())
}

/// Removes the entries of events that the counters may have wrong, and drops the counters of those events' subjects.
/// No other subject is touched.
pub(super) async fn repair(context: &ReplicaContext, session: &Session, events: &[Event]) -> Result<(), StoreError> {
    for events in events.chunks(ENTRIES_PER_TRANSACTION) {
        let mut dropped = drop_counters(context, session, events).await?;
        // Many callers share these, so they are loaded now, while SQL is known to be up. A call does it otherwise.
        for subject in dropped.subjects().collect::<Vec<_>>() {
            let counters = dropped.state.get_or_add(&subject).counters.iter();
            let keys: Vec<_> = counters.map(|it| it.key.clone()).filter(|key| dropped.now < key.ends_at()).collect();
            if !keys.is_empty() && matches!(subject, Subject::Global | Subject::Key(_) | Subject::Org(_)) {
                let _ = reload(context, session, &subject, &keys).await;
            }
        }
    }
    Ok(())
}

/// Returns the subjects as they were before.
async fn drop_counters(context: &ReplicaContext, session: &Session, events: &[Event]) -> Result<View, StoreError> {
    let entry_of = |event: &Event| if let Event::Correction(it) = event { it.booked.call.id } else { event.id() };
    let ids: BTreeSet<_> = events.iter().map(entry_of).collect();
    for _ in 0..MAX_TRIES {
        let session = context.client.latest(session)?;
        let mut view = context.view(&session, events.iter().flat_map(|event| event.who().subjects()));
        view.state.shards().iter_mut().flat_map(|shard| shard.values_mut()).for_each(|state| state.counters.clear());
        let transaction =
            Transaction { entries: ids.iter().copied().map(remove_entry).collect(), ..Transaction::default() };
        // Without the fence, a late transaction could put one of these entries back.
        let fleet = FleetOp { is_trim: true, ..FleetOp::fence(&session) };
        let (reply, before) = context.send(&session, view, transaction, fleet).await?;
        if reply.is_applied {
            return Ok(before);
        }
    }
    Err(StoreError::Contended)
}
