use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;

use super::*;
use crate::events::{
    AdmittedCall, Attribution, BucketTake, CallResult, Charge, CreditSpend, Decision, Event, Hold, Outcome,
    RiskRelease, Settlement, Takes,
};
use crate::limits::{
    BudgetUsage, Caller, EffectiveLimits, LimitUsage, Purpose, apportion, earmark, still_stands, tolerance,
};
use crate::policy::{Flow, Measure, Policy};
use crate::types::{Account, AtRisk, Grant, Money, Risk, RowId, Subject, Time, Unit};

const NOW: Time = Time::from_unix_ms(1_800_000_000_000);
const DOLLAR: i64 = Unit::Usd.one();

/// Ada's limits on a plan with these fields, with grants of so many dollars on the budget `b`.
fn limits(plan: &str, grants: &[i64]) -> EffectiveLimits {
    let policy = Policy::parse(&format!("default_plan: p\nplans: {{ p: {{ {plan} }} }}")).unwrap();
    let grant = |(id, dollars): (u8, &i64)| Grant {
        id: id.to_string().into(),
        budget: "b".into(),
        amount: dollars * DOLLAR,
        unit: Unit::Usd,
        expires_at: None,
        revoked_at: None,
    };
    let account = Account { grants: (0..).zip(grants).map(grant).collect(), ..Account::default() };
    let (user, user_account) = (Some("ada".into()), Some(Arc::new(account)));
    let caller = Caller { user, user_account, ..Caller::on_plan(policy.default_plan.clone()) };
    EffectiveLimits::new(&policy, &caller, Purpose::Call { task: "default" }, NOW)
}

fn state_for(limits: &EffectiveLimits) -> State {
    let mut state = State::new(1);
    for (subject, key) in CounterKey::all_of(limits) {
        state.get_or_add(subject).open(Counter::new(key, Balance::default(), NOW));
    }
    state
}

fn ada() -> Attribution {
    Attribution { user: Some("ada".into()), task: Some("default".into()), ..Attribution::default() }
}

fn hold(number: u64, nanodollars: i64) -> Hold {
    let (id, hold) = (RowId::new(NOW, number, 0), Money::from_nanodollars(nanodollars));
    let decision = Decision { model: Some("m".into()), hold, ..Decision::default() };
    let call = Arc::new(AdmittedCall { id, who: ada(), decision, ..AdmittedCall::default() });
    let result = CallResult { outcome: Outcome::Interrupted, attempts: 1, ..CallResult::default() };
    Hold {
        if_interrupted: Settlement::new(call, Charge { cost: hold, ..Charge::default() }, result),
        takes: Takes::default(),
    }
}

fn held(hold: &Hold) -> Event {
    Event::Hold(Arc::new(hold.clone()))
}

fn settled(hold: &Hold, nanodollars: i64) -> Event {
    let charge = Charge { cost: Money::from_nanodollars(nanodollars), ..Charge::default() };
    Event::Settlement(Arc::new(Settlement::new(hold.call().clone(), charge, CallResult::default())))
}

fn budget(state: &mut State, limits: &EffectiveLimits) -> BudgetUsage {
    state.usage(limits, NOW).unwrap().budgets.remove(0)
}

#[test]
fn a_hold_is_placed_once_and_ended_once() {
    let (limits, call) = (limits("budgets: { b: { limit: $9 } }", &[]), hold(1, 70));
    let mut state = state_for(&limits);
    let events = [held(&call), held(&call), settled(&call, 30), settled(&call, 50), Event::Release(Arc::new(call))];
    let steps = events
        .map(|event| (state.apply(&event, NOW), budget(&mut state, &limits)))
        .map(|(is_new, it)| (is_new, it.used, it.held));
    assert_eq!(steps, [(true, 0, 70), (false, 0, 70), (true, 30, 0), (false, 30, 0), (false, 30, 0)]);
}

#[test]
fn a_bucket_is_exact_and_follows_a_change_of_rate_from_its_last_take() {
    let slow = limits("governors: { g: { rate: 1 requests/hr, burst: 3 } }", &[]);
    let fast = limits("governors: { g: { rate: 1 requests/s, burst: 3 } }", &[]);
    let (subject, rate) = (Subject::User("ada".into()), Flow { amount: 1, period_ms: 3_600_000 });
    let take = BucketTake { subject, name: "g".into(), measure: Measure::Requests, rate, burst: 3, amount: 3 };
    let mut state = State::new(1);
    state.apply(&held(&Hold { takes: Takes { buckets: vec![take], slots: Vec::new() }, ..hold(1, 0) }), NOW);
    let mut left = |limits: &EffectiveLimits, ms| {
        let now = NOW + Duration::from_millis(ms);
        state.usage(&EffectiveLimits { now, ..limits.clone() }, now).unwrap().buckets[0].left()
    };
    assert_eq!([left(&slow, 3_599_999), left(&slow, 3_600_000), left(&fast, 2000)], [0, 1, 2]);
}

#[test]
fn a_clock_that_is_set_back_goes_on_from_where_it_was() {
    let mut clock = SteadyClock::default();
    let readings = [5000, 4500, 6000, 1000, 1500].map(|ms| clock.read(Time::from_unix_ms(ms)).unix_ms());
    assert_eq!(readings, [5000, 5000, 6000, 6000, 6500]);
}

#[test]
fn what_an_interrupted_call_failed_to_draw_is_not_spent_again() {
    let limits = limits("budgets: { b: { limit: $1, overdraft: 0% } }", &[2]);
    let (mut state, mut first, second) = (state_for(&limits), hold(1, DOLLAR), hold(2, DOLLAR));
    // The first call expects the plan to pay, but the second ends sooner and takes all of that.
    earmark(&mut first, &limits, &state.usage(&limits, NOW).unwrap());
    for event in [held(&first), held(&second), settled(&second, DOLLAR), held(&first).if_interrupted()] {
        state.apply(&event, NOW);
    }
    assert_eq!(limits.budgets[0].remaining(&budget(&mut state, &limits)), DOLLAR);
}

#[test]
fn amounts_at_the_providers_risk_pause_a_user_until_a_release() {
    let limits = EffectiveLimits { provider_risk_limit: Some(Money::from_nanodollars(10)), ..limits("", &[]) };
    let (mut state, at_risk) =
        (State::new(1), AtRisk::of_provider(Risk { usd: Money::from_nanodollars(6), tokens: 0 }));
    let mut is_paused_after = |events: &[Event]| {
        events.iter().for_each(|event| assert!(state.apply(event, NOW)));
        NOW < state.usage(&limits, NOW).unwrap().user.paused_until
    };
    let failed = |call: Hold| {
        let settlement =
            Settlement::new(call.call().clone(), Charge { at_risk, ..Charge::nothing() }, CallResult::default());
        [held(&call), Event::Settlement(Arc::new(settlement))]
    };
    let release = Event::RiskRelease(Arc::new(RiskRelease { who: ada(), at_risk: -at_risk, ..RiskRelease::default() }));
    let pauses = [&failed(hold(1, 6))[..], &failed(hold(2, 6)), &[release]].map(&mut is_paused_after);
    assert_eq!(pauses, [false, true, false]);
}

#[test]
fn a_correction_and_a_release_leave_nothing_at_risk_in_either_order() {
    let at_risk = |nanodollars| AtRisk::of_caller(Risk { usd: Money::from_nanodollars(nanodollars), tokens: 0 });
    let mut call = hold(1, 10);
    call.if_interrupted.charge.at_risk = at_risk(90);
    let charge = Charge { cost: Money::from_nanodollars(40), at_risk: at_risk(5), ..Charge::default() };
    let real = Event::Settlement(Arc::new(Settlement::new(call.call().clone(), charge, CallResult::default())));
    let release = RiskRelease { call: call.id(), who: ada(), at_risk: at_risk(-90), ..RiskRelease::default() };
    let release = Event::RiskRelease(Arc::new(release));
    for offers in [[&real, &release, &real], [&release, &real, &release]] {
        let mut stored = vec![held(&call).if_interrupted()];
        for offered in offers {
            let new = reconcile(offered, |id| stored.iter().find(|event| event.id() == id));
            stored.extend(new);
        }
        let rows: Vec<_> = stored.iter().map(Event::to_row).collect();
        let cost: Money = rows.iter().map(|row| row.cost_usd).sum();
        let left = rows.iter().fold(AtRisk::default(), |sum, row| sum + row.at_risk);
        assert_eq!((rows.len(), cost.nanodollars(), left), (3, 40, AtRisk::default()));
        // Each reads back from its row as an event with the same row.
        assert!(rows.iter().all(|row| Event::from(row.clone()).to_row() == *row));
    }
}

#[test]
fn an_event_keeps_its_meaning_in_the_store() {
    let slots = vec![(Subject::OrgOfOne("ada".into()), "workers".into())];
    let call = Arc::new(Hold { takes: Takes { buckets: Vec::new(), slots }, ..hold(1, 70) });
    let spend = CreditSpend { id: call.id(), who: ada(), credit: "page".into(), amount: -3, ..CreditSpend::default() };
    for event in [settled(&call, 30), Event::Hold(call.clone()), Event::Release(call), Event::Credit(Arc::new(spend))] {
        assert_eq!(Event::from_stored(&event.to_stored()).unwrap(), event);
    }
}

/// A store lets a transaction through if each sum is within its own range, so any point of that box must be safe.
#[test]
fn a_decision_stands_everywhere_within_its_tolerance() {
    let (mut random, mut wide) = (Rng::with_seed(1), 0);
    for _ in 0..400 {
        let fields =
            ["", "overdraft: 0%,", "stop_at: 130%,", "mode: observe,", "degrade: [{ at: 50%, max_tokens: 9 }],"];
        let plan = format!("budgets: {{ b: {{ {} limit: ${} }} }}", random.choice(fields).unwrap(), random.u8(..20));
        let limits = limits(&plan, &[3, 5][..random.usize(..=2)]);
        let mut state = state_for(&limits);
        let mut dollars = |most: i64| if random.bool() { 0 } else { random.i128(0..i128::from(most * DOLLAR)) };
        for counter in &mut state.get_or_add(&limits.budgets[0].subject).counters {
            let is_grant = matches!(counter.key, CounterKey::Grant(_));
            let [used, held, at_risk, estimated] = [if is_grant { 3 } else { 22 }, 3, 1, 2].map(&mut dollars);
            counter.balance = Balance { used, held, at_risk, estimated, ..Balance::default() };
        }
        let (seen, call) = (state.usage(&limits, NOW).unwrap(), hold(1, random.i64(1..DOLLAR)));
        let mut event = if random.bool() { held(&call) } else { settled(&call, random.i64(1..4 * DOLLAR)) };
        apportion(&mut event, &limits, &seen);
        let by = tolerance(&event, &limits.budgets[0], &seen.budgets[0], &seen.budgets[0]);
        wide += u32::from(by.settled_worse.min(by.pending_worse) > DOLLAR / 100);

        let subject = state.get_or_add(&limits.budgets[0].subject).clone();
        for _ in 0..30 {
            let mut shift =
                |fall: i64, rise: i64| i128::from(random.choice([-fall, rise, 0, rise / 2]).unwrap().min(99 * DOLLAR));
            let mut moved = subject.clone();
            for Counter { balance, .. } in &mut moved.counters {
                balance.used = (balance.used + shift(by.settled_better, by.settled_worse)).max(0);
                balance.drawn +=
                    if limits.budgets[0].grants.is_empty() { 0 } else { shift(by.settled_worse, by.settled_better) };
                for sum in [
                    &mut balance.held,
                    &mut balance.held_for_misses,
                    &mut balance.at_risk,
                    &mut balance.held_in_other_periods,
                ] {
                    *sum = (*sum + shift(by.pending_better, by.pending_worse)).max(0);
                }
            }
            *state.get_or_add(&limits.budgets[0].subject) = moved;
            let current: LimitUsage = state.usage(&limits, NOW).unwrap();
            assert!(still_stands(&event, &limits, &seen, &current), "{plan}: {by:?}\n{event:?}\n{seen:?}\n{current:?}");
        }
    }
    assert!(wide > 200, "only {wide} decisions left other calls any room");
}
