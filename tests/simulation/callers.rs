//! The callers, and the provider that bills them. A call is admitted as the meter does it: look, decide, commit.

use std::sync::{Arc, LazyLock};

use spendgate::counters::{Commit, MAX_TRIES};
use spendgate::events::{
    AdmittedCall, Attribution, CallResult, CreditSpend, Decision, Event, Hold, Outcome, RequestRecord, Settlement,
};
use spendgate::facts::{Batching, CallFacts};
use spendgate::limits::{
    Admission, Caller, Carry, DecisionInput, EffectiveLimits, Ending, LastCall, LimitUsage, LookBack, Parent,
    PastTerms, Purpose, Verdict, apportion, charge, decide, decide_credit, earmark,
};
use spendgate::policy::{Percent, Policy};
use spendgate::pricing::{Catalogue, Model, Per, Prices, Rate};
use spendgate::types::{Account, Grant, Money, Name, RowId, Time, Unit, Usage};
use spendgate::vendors::BatchApi;
use tokio::time::sleep;

use crate::auditor;
use crate::process::Process;
use crate::world::{START, World};

pub const CENT: i64 = 10_000_000;

/// Input is free, and 1,000 tokens of output cost a cent. The provider has a batch API.
static CATALOGUE: LazyLock<Catalogue> = LazyLock::new(|| {
    let rate = |cents| Some(Rate::listed(Money::from_nanodollars(cents * CENT), Per::Million));
    let prices = Prices { input: rate(0), output: rate(1000), ..Prices::default() };
    let (max_output_tokens, batch_api) = (Some(8000), Some(BatchApi::OpenAi));
    Catalogue::new([Model { prices, max_output_tokens, batch_api, ..Model::new("m".into(), "p".into()) }], |_| true)
});

/// Users come in pairs that share an org, and two orgs share a department, which is under a division of its own. Every
/// third user has a grant, and so has every second department.
pub fn caller(policy: &Policy, user: usize) -> Caller {
    let account = |plan: Option<&str>, grant: Option<(String, &str)>| {
        let grant = grant.map(|(id, budget)| {
            let (id, budget) = (id.into(), budget.into());
            Grant { id, budget, amount: 6 * CENT, unit: Unit::Usd, expires_at: None, revoked_at: None }
        });
        Arc::new(Account { plan: plan.map(Name::from), grants: Vec::from_iter(grant), ..Account::default() })
    };
    let department = user / 4;
    let of_department = department.is_multiple_of(2).then(|| (format!("funding{department}"), "pool"));
    let mut caller = Caller {
        user: Some(format!("user{user}").into()),
        org: Some(format!("org{}", user / 2).into()),
        user_account: Some(account(None, user.is_multiple_of(3).then(|| (format!("grant{user}"), "daily")))),
        parents: vec![
            Parent {
                name: format!("department{department}").into(),
                account: account(Some("department"), of_department),
            },
            Parent { name: format!("division{department}").into(), account: account(None, None) },
        ],
        ..Caller::on_plan(policy.default_plan.clone())
    };
    caller.choose_plan(policy, None);
    caller
}

fn attribution(caller: &Caller) -> Attribution {
    let mut who = Attribution { task: Some("default".into()), ..<_>::default() };
    caller.attribute(&mut who);
    who
}

/// Adds what has rolled over, as the meter does. Everyone was first seen when the run began.
async fn carry_over(process: &Process, policy: &Policy, caller: &Caller, limits: &mut EffectiveLimits) -> Option<()> {
    let (policy, now) = (caller.policy_in(policy), limits.now);
    for budget in limits.budgets.iter_mut().filter(|budget| budget.most_carried > 0) {
        let Some(end) = LookBack::new(budget, START).next_end() else { continue };
        let last_calls = vec![LastCall { time: START, plan: caller.plan.name.clone(), was_default: false, org: None }];
        let orgs = caller.org.iter().chain(caller.parents.iter().map(|parent| &parent.name));
        let orgs = orgs.map(|org| (org.clone(), <_>::default())).collect();
        let terms = PastTerms { caller, budget, first_seen: START, end, user: <_>::default(), last_calls, orgs };
        let Some(last) = terms.period(policy).map(Arc::new) else { continue };
        let closed = auditor::closed_calls(&process.link.world.lock());
        let usage = process.replica.read(&last.limits()).await.ok()?;
        budget.carry(Carry::new(last.clone(), &usage, now).unspent);
        auditor::check_carry(&mut process.link.world.lock(), budget, &last.budget, &closed);
    }
    Some(())
}

pub fn limits_of_call(policy: &Policy, user: usize, now: Time) -> EffectiveLimits {
    EffectiveLimits::new(policy, &caller(policy, user), Purpose::Call { task: "default" }, now)
}

/// A call that is held, and all that settling it takes.
#[derive(Clone)]
pub struct HeldCall {
    pub hold: Arc<Hold>,
    pub limits: EffectiveLimits,
    admission: Admission,
    facts: CallFacts,
}

impl HeldCall {
    /// How much the provider writes.
    pub fn draw_output(&self, world: &mut World) -> u64 {
        let most = self.admission.output_bound;
        if world.random.bool() { most } else { world.random.u64(..=most) }
    }

    /// Has the provider take the call.
    pub fn bill(&self, world: &mut World, process: &Process) -> Settlement {
        let settlement = self.settlement(self.draw_output(world));
        auditor::note_bill(world, process, &Event::Settlement(Arc::new(settlement.clone())), &self.limits);
        settlement
    }

    /// The settlement once the provider has written so much.
    pub fn settlement(&self, output_tokens: u64) -> Settlement {
        let ending = Ending::Reported(Usage { output_tokens, ..Usage::default() });
        let charge = charge(ending, &self.admission, &self.facts, self.limits.now);
        let result = CallResult { attempts: 1, ..CallResult::default() };
        Settlement::new(self.hold.call().clone(), charge, result)
    }
}

/// Looks at the usage, decides on it, and commits, again for as long as that conflicts.
async fn decide_and_commit<T>(
    process: &Process,
    limits: &EffectiveLimits,
    decide: impl Fn(&LimitUsage) -> Option<(Event, T)>,
) -> Option<T> {
    let (mut usage, mut is_fresh) = process.replica.peek(limits).await.ok()?;
    for _ in 0..MAX_TRIES {
        usage = match decide(&usage) {
            Some((event, decided)) => {
                process.link.world.lock().auditor.note_offer(process.link.machine, &event);
                match process.replica.commit(event, limits, &usage).await.ok()? {
                    Commit::Done(_) => return Some(decided),
                    Commit::Conflict(usage) => usage,
                }
            }
            None if is_fresh => break,
            None => read_and_audit(process, limits).await?,
        };
        is_fresh = true;
    }
    process.link.world.lock().note("refusal", ());
    None
}

async fn read_and_audit(process: &Process, limits: &EffectiveLimits) -> Option<LimitUsage> {
    let closed = auditor::closed_calls(&process.link.world.lock());
    let usage = process.replica.read(limits).await.ok()?;
    auditor::check_reading(&mut process.link.world.lock(), limits, &usage, &closed);
    Some(usage)
}

pub async fn admit(process: &Process, user: usize, cap: Option<u64>) -> Option<HeldCall> {
    admit_line(process, user, cap, Batching::Off, None).await
}

pub async fn admit_line(
    process: &Process,
    user: usize,
    cap: Option<u64>,
    batching: Batching,
    batch: Option<usize>,
) -> Option<HeldCall> {
    let (policy, id) = (process.link.world.lock().policy.clone(), process.clock.new_id());
    let mut limits = limits_of_call(&policy, user, id.time());
    let caller = caller(&policy, user);
    carry_over(process, &policy, &caller, &mut limits).await?;
    // The auditor wants the plan's own limits, with no slot spared.
    let own_limits = limits.clone();
    if !std::ptr::eq(caller.policy_in(&policy), &*policy) {
        process.link.world.lock().note("call on trial", ());
    }
    if batching.is_line() {
        limits.spare_a_slot(&policy);
    }
    let facts = CallFacts { model: "m".into(), cap, n: 1, batching, ..CallFacts::default() };
    let who = attribution(&caller);
    let hold = |usage: &LimitUsage| {
        let admission = admission(&policy, &facts, &limits, usage)?;
        let (model, cap) = (Some("m".into()), admission.edits.cap);
        let decision = Decision { model, hold: admission.hold, cap, ..Decision::default() };
        let is_durable = admission.model.is_sliced(&facts);
        let mut call = AdmittedCall { id, who: who.clone(), decision, is_durable, ..AdmittedCall::default() };
        call.request.record =
            batch.map(|batch| RequestRecord { batch: Some(batch.to_string().into()), batching, ..<_>::default() });
        let result = CallResult { outcome: Outcome::Interrupted, attempts: 1, ..CallResult::default() };
        let charge = charge(Ending::Died, &admission, &facts, id.time());
        let if_interrupted = Settlement::new(Arc::new(call), charge, result);
        let mut hold = Hold { if_interrupted, takes: admission.taken.clone() };
        earmark(&mut hold, &limits, usage);
        let hold = Arc::new(hold);
        Some((Event::Hold(hold.clone()), (hold, admission)))
    };
    let (hold, admission) = decide_and_commit(process, &limits, hold).await?;
    Some(HeldCall { hold, limits: own_limits, admission, facts })
}

fn admission(policy: &Policy, facts: &CallFacts, limits: &EffectiveLimits, usage: &LimitUsage) -> Option<Admission> {
    let input = DecisionInput {
        facts,
        model: &CATALOGUE.get("m")?,
        adapted: <_>::default(),
        admitted_as: &[],
        task: &policy.tasks["default"],
        swap_target: &|name| CATALOGUE.get(name),
        can_count: &|_| false,
        degrade_off: false,
        is_last_try: true,
        measured: &[],
    };
    if let Verdict::Admit(admission) = decide(&input, limits, usage) { Some(admission) } else { None }
}

/// One call, from its arrival to its settlement. A durable one is left for `settle_durable`, so that replicas race to
/// end it far more often than they do for a batch's.
pub async fn call(process: Arc<Process>, user: usize) {
    let world = &process.link.world;
    let (cap, is_durable, falls_back, settles_twice, duration) = {
        let mut world = world.lock();
        let cap = world.random.choice([Some(300), Some(1000), Some(1000), Some(2500), None]).unwrap();
        let longest = if world.one_in(4) { 6000 } else { 400 };
        (cap, world.one_in(15), world.one_in(8), world.one_in(8), world.millis(0..longest))
    };
    let batching = if is_durable { Batching::InSlice } else { Batching::Off };
    let Some(held) = admit_line(&process, user, cap, batching, None).await else { return };
    if falls_back && !is_durable {
        sleep(duration).await;
        return process.replica.release(&held.hold).await;
    }
    let settlement = held.bill(&mut world.lock(), &process);
    if is_durable {
        return world.lock().auditor.durable.push((settlement, held.limits));
    }
    sleep(duration).await;
    world.lock().auditor.note_answer(held.hold.id());
    let again = async {
        if settles_twice {
            process.replica.settle(settlement.clone().into(), &held.limits).await;
        }
    };
    futures_util::future::join(process.replica.settle(settlement.clone().into(), &held.limits), again).await;
}

/// Settles one of the durable holds, which may have been placed by another replica, and settled before.
pub async fn settle_durable(process: Arc<Process>) {
    let chosen = {
        let world = &mut *process.link.world.lock();
        world.random.choice(&world.auditor.durable).cloned()
    };
    if let Some((settlement, limits)) = chosen {
        process.replica.settle(settlement.into(), &limits).await;
    }
}

/// Spends a credit. Other replicas are sent the same idempotency key.
pub async fn spend_credit(process: Arc<Process>, user: usize, key: Option<Name>) {
    let (policy, id): (_, RowId) = (process.link.world.lock().policy.clone(), process.clock.new_id());
    let (caller, amount) = (caller(&policy, user), Unit::Credits.one());
    let limits = EffectiveLimits::new(&policy, &caller, Purpose::Credit { task: "default", credit: "page" }, id.time());
    let spend = |usage: &LimitUsage| {
        let (takes, _) = decide_credit(amount, &limits, usage).ok()?;
        let (who, credit, idempotency) = (attribution(&caller), "page".into(), key.clone());
        let spend = CreditSpend { id, who, credit, amount, takes, idempotency, ..CreditSpend::default() };
        let mut event = Event::Credit(Arc::new(spend));
        apportion(&mut event, &limits, usage);
        Some((event.clone(), event))
    };
    if let Some(event) = decide_and_commit(&process, &limits, spend).await {
        auditor::note_bill(&mut process.link.world.lock(), &process, &event, &limits);
    }
}

/// Half of the runs have a second policy on trial, for a share of the divisions.
pub fn policy(random: &mut fastrand::Rng) -> Policy {
    let (standing, tried) = (random_policy(random), random_policy(random));
    if random.bool() { standing.with_trial(&tried, Percent::new(random.u16(1..100))) } else { standing }
}

/// It has budgets in three scopes, so that calls meet on counters, and every other kind of limit.
fn random_policy(random: &mut fastrand::Rng) -> Policy {
    let overdraft = if random.bool() { "0%" } else { "$0.02" };
    let (rollover, department) = (random.choice(["0%", "50%", "$0.05"]).unwrap(), random.u32(12..40));
    let (daily, pool, global) = (random.u32(4..16), random.u32(10..30), random.u32(30..99));
    let text = format!(
        "credits: {{ page: {{}} }}
default_plan: plan
global: {{ budgets: {{ backstop: {{ limit: $0.{global}, resets: daily }} }} }}
plans:
  plan:
    budgets:
      daily: {{ limit: $0.{daily:02}, resets: daily, overdraft: {overdraft}, rollover: {rollover},
        degrade: [{{ at: 50%, max_tokens: 800 }}] }}
      pool: {{ limit: $0.{pool}, per: org, overdraft: 0% }}
      pages: {{ counts: page, limit: 3 }}
    governors: {{ rate: {{ rate: 2 requests/s, burst: 8 }} }}
    concurrency: {{ workers: {{ limit: 6, per: org }} }}
  department:
    budgets: {{ pool: {{ limit: $0.{department}, per: org, overdraft: 0% }} }}
    concurrency: {{ workers: {{ limit: 7, per: org }} }}"
    );
    Policy::parse(&text).unwrap()
}
