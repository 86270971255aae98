//! Checks the first two promises against what the provider really billed.
//!
//! 1. **The worst case is a number.** No budget's bill passes its limit, carry, grants and overdraft. Three things widen that,
//!    each as `spendgate check` says: the outage allowance, `unsynced_limit` for each replica that is lost together with
//!    the store, and calls that such a replica admitted while SQL was away as well.
//! 2. **People pay what was billed, and can spend what they have.** SQL has each call once, at its bill or else at its
//!    estimate with the rest at risk. No counter shows more than that and the open holds.
//!
//! It does its own sums, from the bills, and shares none with the state machine.

use std::collections::{BTreeMap, BTreeSet};

use spendgate::events::{Attribution, Event, Outcome, Settlement};
use spendgate::limits::{EffectiveBudget, EffectiveLimits, LimitUsage};
use spendgate::policy::{Measure, Percent};
use spendgate::types::{Money, RowId, Subject};
use tokio::time::Instant;

use crate::process::Process;
use crate::world::{START, World};

#[derive(Default)]
pub struct Auditor {
    pub failure: Option<String>,
    /// The settlements of the durable holds that are in no batch, for any replica to make.
    pub durable: Vec<(Settlement, EffectiveLimits)>,
    calls: BTreeMap<RowId, Call>,
    /// How many replicas were dismissed while a rebuild waited for them.
    lost_with_store: i64,
    /// The events in SQL that have been checked.
    checked: BTreeSet<RowId>,
    /// The most that any call found to have rolled over for each subject.
    carries: BTreeMap<Subject, i64>,
}

/// A call or a spend of credits that was offered to the counters.
struct Call {
    who: Attribution,
    is_credit: bool,
    /// The most that it ever asked to hold.
    worst: i64,
    /// Set once it has gone ahead.
    bill: Option<i64>,
    /// `None` once the process that made it has died.
    machine: Option<usize>,
    offered_at: Instant,
    has_had_entry: bool,
    is_on_allowance: bool,
    was_database_away: bool,
    fills_slot: bool,
}

impl Call {
    fn counts_in(&self, id: RowId, budget: &EffectiveBudget) -> bool {
        let is_of_credits = matches!(budget.rule.measure, Measure::Credit(_));
        self.is_credit == is_of_credits && budget.window.contains(id.time()) && self.who.counts_toward(&budget.subject)
    }
}

impl Auditor {
    pub fn fail(&mut self, failure: String) {
        self.failure.get_or_insert(failure);
    }

    pub fn note_offer(&mut self, machine: usize, event: &Event) {
        if matches!(event, Event::Hold(hold) if hold.call().is_durable && !hold.takes.slots.is_empty()) {
            self.fail("a line for a slice fills a slot".to_owned());
        }
        let call = self.calls.entry(event.id()).or_insert_with(|| Call {
            who: event.who().clone(),
            is_credit: matches!(event, Event::Credit(_)),
            worst: 0,
            bill: None,
            machine: Some(machine),
            offered_at: Instant::now(),
            has_had_entry: false,
            is_on_allowance: false,
            was_database_away: false,
            fills_slot: false,
        });
        call.worst = call.worst.max(amounts(&event.if_interrupted()).iter().sum());
    }

    pub fn note_entry(&mut self, id: RowId) {
        self.calls.entry(id).and_modify(|call| call.has_had_entry = true);
    }

    pub fn note_answer(&mut self, id: RowId) {
        self.calls.entry(id).and_modify(|call| call.fills_slot = false);
    }

    pub fn note_death(&mut self, machine: usize) {
        for call in self.calls.values_mut().filter(|call| call.machine == Some(machine)) {
            (call.machine, call.fills_slot) = (None, false);
        }
    }
}

/// An event's cost, and its amount at risk.
fn amounts(event: &Event) -> [i64; 2] {
    match event {
        Event::Settlement(it) => [it.charge.cost, it.charge.at_risk.total().usd].map(Money::nanodollars),
        Event::Correction(it) => [it.cost, it.at_risk.total().usd].map(Money::nanodollars),
        Event::Credit(spend) => [spend.amount, 0],
        _ => unreachable!("no other event reaches SQL here"),
    }
}

/// What SQL has for a call, as its cost and its amount at risk, and whether that is only an estimate.
fn booked(world: &World, id: RowId) -> Option<([i64; 2], bool)> {
    let own = world.database.events.get(&id)?;
    let ([cost, at_risk], correction) = (amounts(own), world.database.events.get(&id.of_correction()));
    let [more, more_at_risk] = correction.map(amounts).unwrap_or_default();
    let is_estimate = matches!(own, Event::Settlement(it) if it.result.outcome == Outcome::Interrupted);
    Some(([cost + more, at_risk + more_at_risk], is_estimate && correction.is_none()))
}

pub fn is_booked_at_its_bill(world: &World, id: RowId) -> bool {
    booked(world, id) == world.auditor.calls[&id].bill.map(|bill| ([bill, 0], false))
}

pub fn note_dismissal(world: &mut World, replica: &str) {
    let fleet = world.store.records.get("_fleet").map_or("", |record| &record.text);
    let fleet: serde_json::Value = serde_json::from_str(fleet).unwrap_or_default();
    if fleet["members"][replica]["is_awaited"] == true {
        world.auditor.lost_with_store += 1;
        world.note("lost with the store", ());
    }
}

/// The provider has taken a call, and will bill what `event` says. The first promise is checked here, since nothing
/// else adds to a bill.
pub fn note_bill(world: &mut World, process: &Process, event: &Event, limits: &EffectiveLimits) {
    note_bill_of(world, process, event, amounts(event)[0], limits);
}

/// The same, for a provider that works out its own bill.
pub fn note_bill_of(world: &mut World, process: &Process, event: &Event, bill: i64, limits: &EffectiveLimits) {
    let (id, machine) = (event.id(), process.link.machine);
    world.note("call", (machine, event.who().user.clone(), bill));
    let is_on_allowance = process.replica.is_on_allowance(id);
    let call = world.auditor.calls.get_mut(&id).unwrap();
    (call.bill, call.is_on_allowance) = (Some(bill), is_on_allowance);
    call.was_database_away = process.ledger.was_database_away_since(call.offered_at);
    call.fills_slot = matches!(event, Event::Settlement(it) if !it.call.is_durable) && !is_on_allowance;
    if is_on_allowance {
        world.note("on the allowance", ());
    } else if !call.has_had_entry {
        world.auditor.fail("a call went ahead with no hold".to_owned());
    }
    for budget in &limits.budgets {
        check_ceiling(world, budget);
        check_unsynced(world, machine, budget);
    }
    check_allowance(world, machine);
    for cap in &limits.concurrency {
        // A call whose replica has lapsed has been booked, and no longer holds its slot.
        let calls = world.auditor.calls.iter().filter(|(id, _)| !world.database.events.contains_key(id));
        let running = calls.filter(|(_, call)| call.fills_slot && call.who.counts_toward(&cap.subject)).count();
        if running as i64 > cap.limit && world.auditor.lost_with_store == 0 {
            world.auditor.fail(format!("{running} calls of {:?} are running at once", cap.subject));
        }
    }
}

fn size(world: &World, budget: &EffectiveBudget) -> i64 {
    let carried =
        world.auditor.carries.get(&budget.subject).filter(|_| budget.most_carried > 0 && budget.window.start > START);
    budget.own_limit() + carried.unwrap_or(&0) + budget.grants.iter().map(|grant| grant.amount).sum::<i64>()
}

fn unsynced_limit(world: &World, budget: &EffectiveBudget) -> i64 {
    world.settings.unsynced_limit.unwrap_or(Percent::new(0)).of(size(world, budget))
}

fn check_ceiling(world: &mut World, budget: &EffectiveBudget) {
    let lost = world.auditor.lost_with_store;
    let calls = world.auditor.calls.iter().filter(|(id, call)| call.counts_in(**id, budget));
    let bounded = calls.filter(|(_, call)| !(call.is_on_allowance || call.was_database_away && lost > 0));
    let bill: i64 = bounded.filter_map(|(_, call)| call.bill).sum();
    let most =
        size(world, budget) + budget.rule.overdraft.of(size(world, budget)) + lost * unsynced_limit(world, budget);
    if bill > most {
        world
            .auditor
            .fail(format!("{:?} is billed {bill} on `{}`, which allows {most}", budget.subject, budget.rule.name));
    }
}

/// What a replica has sent that only the store knows of is within `unsynced_limit`.
fn check_unsynced(world: &mut World, machine: usize, budget: &EffectiveBudget) {
    let is_in_sql = |id| world.database.events.contains_key(id) || world.database.holds.contains_key(id);
    let calls =
        world.auditor.calls.iter().filter(|(id, call)| call.machine == Some(machine) && call.counts_in(**id, budget));
    let exposed = calls.filter(|(id, call)| !(is_in_sql(id) || call.is_on_allowance || call.was_database_away));
    let bill: i64 = exposed.filter_map(|(_, call)| call.bill).sum();
    if bill > unsynced_limit(world, budget) {
        world.auditor.fail(format!("machine {machine} has {bill} of {:?} in the store alone", budget.subject));
    }
}

/// What a replica has sent that no other can know of is within `outage_allowance`.
fn check_allowance(world: &mut World, machine: usize) {
    let calls = world.auditor.calls.iter().filter(|(_, call)| call.machine == Some(machine) && call.is_on_allowance);
    let unknown = calls.filter(|(id, call)| !call.has_had_entry && !world.database.events.contains_key(id));
    let bill: i64 = unknown.filter_map(|(_, call)| call.bill).sum();
    if bill > world.settings.outage_allowance.nanodollars() {
        world.auditor.fail(format!("machine {machine} has spent {bill} in one outage"));
    }
}

/// Runs after each thing that a server does, and checks the events that have reached SQL.
pub fn check_step(world: &mut World) {
    if world.auditor.checked.len() == world.database.events.len() {
        return;
    }
    let new: Vec<_> =
        world.database.events.values().filter(|it| !world.auditor.checked.contains(&it.id())).cloned().collect();
    for event in new {
        world.auditor.checked.insert(event.id());
        let id = if let Event::Correction(correction) = &event { correction.booked.call.id } else { event.id() };
        let (bill, ([cost, at_risk], is_estimate)) = (world.auditor.calls[&id].bill, booked(world, id).unwrap());
        let is_right = match (&event, is_estimate) {
            (Event::Credit(_), _) => true,
            (_, true) => cost <= crate::callers::CENT && bill.unwrap_or(0) <= cost + at_risk,
            (_, false) => [cost, at_risk] == [bill.unwrap_or(0), 0],
        };
        if !is_right {
            world.auditor.fail(format!("a call that was billed {bill:?} is booked at {cost}, with {at_risk} at risk"));
        }
        if event.draws().iter().any(|draw| draw.parent.is_some()) {
            world.note("draw on a department's grant", ());
        }
        if id != event.id() {
            world.note(if bill.is_some() { "correction" } else { "refund" }, cost);
        }
        let uses = world.database.events.values().filter(|other| other.idempotency() == event.idempotency());
        if event.idempotency().is_some() && uses.count() > 1 && world.auditor.lost_with_store == 0 {
            world.auditor.fail("an idempotency key was spent twice".to_owned());
        }
    }
}

pub type ClosedCalls = BTreeMap<RowId, (i64, bool)>;

/// The calls that every counter must by now count as SQL has them, each with that amount and whether it is an estimate.
pub fn closed_calls(world: &World) -> ClosedCalls {
    let is_pending = |id: RowId| {
        world.store.entries.contains_key(id.encode(&mut [0; _]))
            || [id, id.of_correction()].iter().any(|id| world.database.missed.contains(id))
    };
    let closed =
        world.auditor.calls.keys().filter_map(|&id| Some((id, booked(world, id).filter(|_| !is_pending(id))?)));
    closed.map(|(id, (amounts, is_estimate))| (id, (amounts.iter().sum(), is_estimate))).collect()
}

/// The least and the most that a budget can have spent, at risk and held.
fn spent_or_held(world: &World, budget: &EffectiveBudget, closed: &ClosedCalls) -> [i64; 2] {
    let calls = world.auditor.calls.iter().filter(|(id, call)| call.counts_in(**id, budget));
    let most = calls.clone().map(|(id, call)| closed.get(id).map_or(call.worst, |closed| closed.0)).sum();
    [calls.filter_map(|(id, _)| closed.get(id)).filter(|closed| !closed.1).map(|closed| closed.0).sum(), most]
}

/// What rolls over is what the period before left, within the rollover's bound.
pub fn check_carry(world: &mut World, budget: &EffectiveBudget, before: &EffectiveBudget, closed: &ClosedCalls) {
    let bound = budget.rule.rollover.of(budget.rule.limit);
    let [most, least] = spent_or_held(world, before, closed).map(|spent| (budget.rule.limit - spent).clamp(0, bound));
    if !(least..=most).contains(&budget.carried) {
        let (subject, carried) = (&budget.subject, budget.carried);
        world.auditor.fail(format!("{subject:?} carries {carried}, and left from {least} to {most}"));
    }
    if (1..bound).contains(&budget.carried) {
        world.note("partial carry", ());
    }
    let highest = world.auditor.carries.entry(budget.subject.clone()).or_default();
    *highest = budget.carried.max(*highest);
}

/// A reading that began when these calls were closed shows what they cost, and beyond that at most the others' holds.
pub fn check_reading(world: &mut World, limits: &EffectiveLimits, usage: &LimitUsage, closed: &ClosedCalls) {
    for (budget, usage) in limits.with_usage(usage) {
        let [least, most] = spent_or_held(world, budget, closed);
        // With grants, `held` has other periods' holds too.
        let shown = usage.used + usage.at_risk + if budget.grants.is_empty() { usage.held } else { 0 };
        if !(least..=most).contains(&shown) {
            let (subject, name) = (&budget.subject, &budget.rule.name);
            world.auditor.fail(format!("{subject:?} shows {shown} on `{name}`, and has from {least} to {most}"));
        }
    }
}

/// Once every fault has ended and every call has too, a reading is exactly what SQL has, and nothing is held.
pub fn check_final_reading(world: &mut World, limits: &EffectiveLimits, usage: &LimitUsage) {
    for (budget, usage) in limits.with_usage(usage) {
        let calls = world.auditor.calls.iter().filter(|(id, call)| call.counts_in(**id, budget));
        let sums = calls
            .filter_map(|(&id, _)| booked(world, id))
            .fold([0, 0, 0], |[used, at_risk, _], ([cost, more], _)| [used + cost, at_risk + more, 0]);
        let shown = [usage.used, usage.at_risk, usage.held + usage.held_for_misses];
        if shown != sums {
            world
                .auditor
                .fail(format!("{:?} ends at {shown:?} on `{}`, not {sums:?}", budget.subject, budget.rule.name));
        }
    }
    if usage.running.iter().any(|&running| running != 0) {
        world.auditor.fail(format!("{:?} slots are still filled", usage.running));
    }
}

/// Every bill is in SQL. Only the death of a process can leave an estimate, or a charge for a call that was never sent.
pub fn check_end(world: &mut World) {
    let mut failures = Vec::new();
    for (&id, call) in &world.auditor.calls {
        let has_died = call.machine.is_none();
        let may_be_forgotten = has_died && (call.is_on_allowance || world.auditor.lost_with_store > 0);
        match (call.bill, booked(world, id)) {
            (Some(bill), None) if !may_be_forgotten => failures.push(format!("a bill of {bill} never reached SQL")),
            // An old copy of the store can have a hold that has since been released.
            (None, Some((_, true))) if world.auditor.lost_with_store > 0 => {}
            (bill, Some((_, true))) if !has_died => {
                failures.push(format!("a bill of {bill:?} was left at its estimate"))
            }
            _ => {}
        }
    }
    let (entries, holds) = (world.store.entries.len(), world.database.holds.len());
    failures.extend((entries + holds > 0).then(|| format!("{entries} entries and {holds} stored holds are left")));
    failures.into_iter().for_each(|failure| world.auditor.fail(failure));
}
