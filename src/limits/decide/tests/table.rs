//! The rules of `docs/policy.md`, each with a worked case. `case` gives the prices: $1 buys 1,000 tokens of output.

use super::case::{Case, budget, plan, policy};
use crate::facts::{Effort, Feature, Route};
use crate::limits::{Admission, Verdict};

/// Each row has a rule, a case, and the outcome that the rule gives it. Every wrong row is reported.
#[track_caller]
fn check<const N: usize>(rows: [(&str, Case, &str); N]) {
    let wrong = rows.iter().filter_map(|(rule, case, expected)| {
        let found = case.outcome();
        (found != *expected).then(|| format!("\n{rule}\n  expected: {expected}\n     found: {found}"))
    });
    let wrong: String = wrong.collect();
    assert!(wrong.is_empty(), "{wrong}");
}

#[track_caller]
fn admitted(case: Case) -> Admission {
    match case.decide() {
        (_, Verdict::Admit(admission)) => admission,
        (_, other) => panic!("{other:?}"),
    }
}

fn limit(amount: &str) -> Case {
    budget(&format!("limit: {amount}"))
}

#[test]
#[rustfmt::skip]
fn caps_and_shares() {
    let huge = |amount| limit(amount).cap(128_000);
    check([
        ("with no limit nothing changes", plan(""), "admit"),
        ("a cap of 16,384 that fits stays", limit("$17").cap(16_384), "admit"),
        ("one token more, and it gets half of the room", limit("$17").cap(16_385), "admit cap=8500"),
        ("a large cap gets its share, a tenth", huge("$500"), "admit cap=50000"),
        ("so does a call with none", limit("$500"), "admit cap=50000"),
        ("or 16,384 if that is more", huge("$50"), "admit cap=16384"),
        ("but at most half of the room", huge("$20"), "admit cap=10000"),
        ("and at least 4,096", huge("$6"), "admit cap=4096"),
        ("or what the room buys", huge("$3"), "admit cap=3000"),
        ("down to the model's smallest cap", huge("$0.256"), "admit cap=256"),
        ("under that it is refused", huge("$0.255"), "monthly: needs $0.256, has $0.255"),
        ("unless the caller's own cap is smaller", limit("$0.10").cap(100), "admit"),
        ("a model that reasons needs 2,048", huge("$2").model("thinker"), "monthly: needs $2.048, has $2"),
        ("a cap within its share is not raised", limit("$500").cap(20_000), "admit"),
        ("no cap is set if the longest answer fits the share", limit("$1280"), "admit"),
        ("the share is of what no call holds", huge("$500").held("$300"), "admit cap=20000"),
        ("an org's is a hundredth", budget("limit: $5000, per: org"), "admit cap=50000"),
        ("so is the global one", policy("", "budgets: { all: { limit: $5000 } }"), "admit cap=50000"),
        ("the tightest budget decides", plan("budgets: { a: { limit: $900 }, b: { limit: $300 } }"), "admit cap=30000"),
        ("answers divide the room", huge("$500").call(|call| call.n = 2), "admit cap=25000"),
        ("tokens are shared out like dollars", huge("500k tokens"), "admit cap=50000"),
        ("a budget of requests sets no cap", huge("1 requests"), "admit"),
        ("nor does one for other models", budget("limit: $1, models: [small]"), "admit"),
        ("embeddings get none", limit("$1").call(|call| call.route = Route::Embeddings), "admit"),
        ("after a cut it gets all that is unheld", huge("$50").held("$10").cut_for(1), "admit cap=40000 after a cut"),
        ("until the cut is forgotten", huge("$50").held("$10").cut_for(0), "admit cap=16384"),
        ("degrade-off keeps any cap that fits", huge("$128").degrade_off(), "admit"),
        ("but not one that doesn't", huge("$127").degrade_off(), "admit cap=16384"),
        ("our cap leaves room for the prompt", huge("$500").model("narrow").prompt(1000), "measure, admit cap=9000"),
    ]);
}

#[test]
#[rustfmt::skip]
fn why_a_budget_refuses() {
    let call = || limit("$10").cap(1000);
    check([
        ("the last dollar can be spent", call().used("$9"), "admit"),
        ("then it is spent", call().used("$10"), "monthly: Spent"),
        ("as is a budget of nothing", limit("$0"), "monthly: Spent"),
        ("or of requests", limit("5 requests").used("5"), "monthly: Spent"),
        ("from warn_at on, a call that can't fit finds it spent", call().used("$8").prefix(30_000, 0),
            "monthly: Spent, for its input"),
        ("before that, the call is too expensive", call().used("$7").prefix(30_000, 0),
            "monthly: needs $3.256, has $3, for its input"),
        ("a call fits beside others' holds", call().held("$9"), "admit"),
        ("or waits for them", call().held("$9.50"), "monthly: Busy"),
        ("on its last try it takes a smaller cap", call().held("$9.50").last_try(), "admit cap=500"),
        ("but not under the model's smallest", call().held("$9.90").last_try(), "monthly: Busy"),
        ("holds don't make it spent", call().held("$10"), "monthly: Busy"),
        ("the refusal names the budget", plan("budgets: { a: { limit: $9 }, b: { limit: $0 } }"), "b: Spent"),
        ("a model with no price is never sent", call().model("unpriced"), "unpriced"),
        ("nor is a call that nothing bounds", call().with(Feature::ServerTools), "unpriced"),
    ]);
}

const LADDER: &str = "limit: $100, degrade: [
    { at: 50%, max_tokens: 1000 },
    { at: 80%, model: { big: small } },
    { at: 90%, max_tokens: 500, model: { big: tiny } } ]";

/// A budget of $100 whose one step is reached.
fn step(fields: &str) -> Case {
    budget(&format!("limit: $100, degrade: [{{ at: 0%, {fields} }}]")).cap(3000)
}

#[test]
#[rustfmt::skip]
fn the_ladder() {
    let call = || budget(LADDER).cap(2000);
    let two = || {
        let a = "a: { limit: $100, degrade: [{ at: 50%, max_tokens: 700, model: { big: small } }] }";
        let b = "b: { limit: $100, degrade: [{ at: 50%, max_tokens: 900, model: { big: tiny } }] }";
        plan(&format!("budgets: {{ {a}, {b} }}")).used("$70").on("b")
    };
    let late_swap = || budget("limit: $3, degrade: [{ at: 90%, model: { big: small } }]");
    check([
        ("before the first step nothing changes", call().used("$49.99"), "admit"),
        ("a step applies from its mark", call().used("$50"), "admit cap=1000 max_tokens=1000"),
        ("every step reached applies", call().used("$80"), "admit cap=1000 max_tokens=1000 model=small"),
        ("a later step overrides an earlier", call().used("$90"), "admit cap=500 max_tokens=500 model=tiny"),
        ("steps don't follow holds", call().held("$90"), "admit"),
        ("or amounts at risk", call().at_risk("$90"), "admit"),
        ("the smallest value wins, and the fullest budget's model", two().used("$80"),
            "admit cap=700 max_tokens=700 model=tiny"),
        ("whichever that is", two().used("$60"), "admit cap=700 max_tokens=700 model=small"),
        ("a later step is tried before the cap is lowered", late_swap().cap(4000), "admit model=small"),
        ("but not if the call fits", late_swap().cap(3000), "admit"),
        ("degrade-off skips the steps reached", call().used("$90").degrade_off(), "admit"),
        ("and the later ones", late_swap().cap(4000).degrade_off(), "admit cap=3000"),
    ]);
}

#[test]
#[rustfmt::skip]
fn what_each_step_does_and_skips() {
    let swap = || step("model: { big: small, small: tiny, tiny: big }");
    let only_big = "models: [big], budgets: { monthly: { limit: $9, degrade: [{ at: 0%, model: { big: small } }] } }";
    let effort = |asked| step("reasoning_effort: low").model("thinker").call(|call| call.effort = Some(asked));
    check([
        ("swaps don't chain", swap(), "admit model=small"),
        ("a target must be cheaper", swap().model("tiny"), "admit"),
        ("have the call's features", swap().with(Feature::Tools), "admit"),
        ("be allowed", plan(only_big).cap(3000), "admit"),
        ("and have a price", step("model: { big: unpriced }"), "admit"),
        ("embeddings are not swapped", swap().call(|call| call.route = Route::Embeddings), "admit"),
        ("max_tokens stops at the model's smallest cap", step("max_tokens: 10"), "admit cap=256 max_tokens=256"),
        ("never raises a cap", step("max_tokens: 5000"), "admit"),
        ("and skips a call with tools", step("max_tokens: 1000").with(Feature::Tools), "admit"),
        ("or structured output", step("max_tokens: 1000").with(Feature::JsonSchema), "admit"),
        ("effort is lowered", effort(Effort::High), "admit reasoning_effort=low"),
        ("but not raised", effort(Effort::Minimal), "admit"),
        ("nor set on a model that doesn't reason", step("reasoning_effort: low"), "admit"),
        ("a long prompt is trimmed", step("max_input_tokens: 500").prompt(9000), "measure, admit max_input_tokens=500"),
        ("a short one is not even measured", step("max_input_tokens: 500").prompt(100), "admit"),
        ("a trim that costs more in lost cache is skipped", step("max_input_tokens: 5000").prompt(9000),
            "measure, admit"),
        ("unless the call needs it", step("max_input_tokens: 5000").prompt(9000).used("$96.50"),
            "measure, measure, admit max_input_tokens=5000"),
        ("passages are dropped", step("keep_passages: 2").prompt(9000), "measure, admit keep_passages=2"),
    ]);
}

#[test]
#[rustfmt::skip]
fn grace_and_grants() {
    let graced = || budget("limit: $10, stop_at: 120%, degrade: [{ at: 100%, model: { big: small } }]").cap(2000);
    check([
        ("grace serves a fully degraded call", graced().used("$10"), "admit model=small"),
        ("a call that needs it takes the last step early", graced().used("$9.90"), "admit model=small"),
        ("it ends at stop_at", graced().used("$11.90"), "admit cap=1000 model=small"),
        ("and is then spent", graced().used("$12"), "monthly: Spent"),
        ("degrade-off gets none", graced().used("$10").degrade_off(), "monthly: Spent"),
        ("a grant ends degradation", graced().used("$10").grant("$5"), "admit"),
        ("a prepaid user lives on grants", limit("$0").grant("$1").grant("$2"), "admit cap=3000"),
        ("which earn no grace", budget("limit: $0, stop_at: 200%").grant("$3"), "admit cap=3000"),
    ]);
}

/// A call whose 50,000 tokens of history cost $0.50 from the cache and $5 on a miss. Its output costs $1.
fn agent(budget: Case) -> Case {
    budget.cap(1000).prefix(50_000, 50_000)
}

#[test]
#[rustfmt::skip]
fn cached_prefixes_and_the_overdraft() {
    let strict = || budget("limit: $10, overdraft: 0%");
    let global = policy("", "budgets: { all: { limit: $10 } }");
    check([
        ("only the cached price must fit the limit", agent(limit("$10")).used("$8.50"), "admit"),
        ("but it must", agent(limit("$10")).used("$9"), "admit cap=500"),
        ("a prefix that isn't cached is held in full", limit("$10").cap(1000).prefix(50_000, 0).used("$8.50"),
            "monthly: Spent, for its input"),
        ("the overdraft is half of the limit", agent(limit("$3.80")), "admit cap=700"),
        ("and of the grants", agent(limit("$1.80")).grant("$2"), "admit cap=700"),
        ("and at most $5", limit("$100").cap(1000).prefix(60_000, 60_000).used("$98.50"), "admit cap=500"),
        ("it may be an amount", agent(budget("limit: $2, overdraft: $3.50")), "admit cap=500"),
        ("with 0% a miss must fit the limit", agent(strict()).used("$4.50"), "admit cap=500"),
        ("or the call is refused", agent(strict()).used("$5"), "monthly: needs $5.256, has $5, for its input"),
        ("a global budget has none", agent(global).used("$4.50"), "admit cap=500"),
        ("nor has one of tokens", agent(limit("50500 tokens")), "admit cap=500"),
        ("output can't use it", limit("$10").cap(1000).used("$9.50"), "admit cap=500"),
        ("other calls' misses hold it too", agent(limit("$10")).held("$1.50").held_for_misses("$9"), "monthly: Busy"),
    ]);
    let Admission { expected, hold, .. } = admitted(agent(limit("$10")));
    assert_eq!([expected, hold].map(|amount| amount.to_string()), ["$1.50", "$6"]);
}

#[test]
#[rustfmt::skip]
fn amounts_at_risk_and_the_pause() {
    let call = || limit("$10").cap(2000).used("$8");
    check([
        ("risk takes the overdraft first", call().at_risk("$5"), "admit"),
        ("then the limit", call().at_risk("$6"), "admit cap=1000"),
        ("until that is spent", call().at_risk("$7"), "monthly: Spent"),
        ("it leaves less for a miss", agent(limit("$10")).at_risk("$9.50"), "admit cap=500"),
        ("a paused user sends nothing", call().paused_for(60), "paused for 60s"),
        ("even with no limits", plan("").paused_for(60), "paused for 60s"),
        ("until the pause ends", call().paused_for(0), "admit"),
    ]);
}

#[test]
#[rustfmt::skip]
fn governors_pace_and_concurrency() {
    let governor = |fields: &str| plan(&format!("governors: {{ rate: {{ {fields} }} }}"));
    let requests = || governor("rate: 2 requests/s, burst: 5");
    let tokens = || governor("rate: 1000 tokens/s, burst: 10000");
    let both = "budgets: { monthly: { limit: $0 } }, governors: { rate: { rate: 1 requests/s } }";
    let two = "governors: { fast: { rate: 1 requests/s }, slow: { rate: 1 requests/min } }";
    let paced = || budget("limit: $100, degrade: [{ at: 50%, pace: 6 requests/min }]").cap(1000).just_paced();
    let workers = || plan("concurrency: { workers: { limit: 2 } }");
    check([
        ("the last of a burst passes", requests().taken("4"), "admit"),
        ("the next call waits for the refill", requests().taken("5"), "rate: wait 500ms"),
        ("a fallback has paid for its request already", requests().taken("5").fallback(), "admit"),
        ("a governor of another model is skipped", governor("rate: 1 requests/s, models: [small]").taken("1"), "admit"),
        ("tokens are the estimated input and the cap", tokens().taken("10000").prompt(500).cap(1000), "rate: wait 1.5s"),
        ("with no cap, 4,096", tokens().taken("10000"), "rate: wait 4.096s"),
        ("and never more than the burst", tokens().cap(100_000), "admit"),
        ("debt is repaid first", tokens().taken("12000").cap(1000), "rate: wait 3s"),
        ("dollars are weighed alike", governor("rate: $1/s, burst: $5").taken("$5").cap(2000), "rate: wait 2s"),
        ("the longest wait is given", plan(two).taken("1"), "slow: wait 60s"),
        ("governors answer before budgets", plan(both).taken("1"), "rate: wait 1s"),
        ("a pace spaces calls", paced().used("$50"), "monthly: wait 10s"),
        ("only from its step on", paced().used("$49"), "admit"),
        ("and not with degrade-off", paced().used("$50").degrade_off(), "admit"),
        ("the last slot is taken", workers().running(1), "admit"),
        ("and then there is none", workers().running(2), "workers: TooManyAtOnce"),
    ]);
}

#[test]
fn an_admission_says_what_it_takes_and_which_budget_bore_on_it() {
    let throttles = "governors: { rate: { rate: 9000 tokens/s } }, concurrency: { workers: { limit: 1 } }";
    let taken = admitted(plan(throttles).prompt(500).cap(1000)).taken;
    assert_eq!((taken.buckets[0].amount, taken.slots[0].1.as_str()), (1500, "workers"));

    let named = |case| admitted(case).limiting_budget;
    assert_eq!(named(step("max_tokens: 500")), Some(0));
    assert_eq!(named(limit("$3").cap(4000)), Some(0));
    assert_eq!(named(limit("$500")), None, "a share is no shortage");

    // The next turn may find the cache empty, and a miss costs more than the $4.50 that would be left.
    assert_eq!(admitted(agent(limit("$10")).used("$4")).nearly_spent, Some(0));
    assert_eq!(admitted(agent(limit("$10"))).nearly_spent, None);
}

#[test]
#[rustfmt::skip]
fn soft_and_observe_modes() {
    let ladder = |mode| budget(&format!("mode: {mode}, {LADDER}")).cap(2000);
    let governor = |mode| plan(&format!("governors: {{ rate: {{ rate: 1 requests/s, mode: {mode} }} }}")).taken("1");
    let workers = |mode| plan(&format!("concurrency: {{ workers: {{ limit: 1, mode: {mode} }} }}")).running(1);
    let mixed = plan("budgets: { trial: { limit: $0, mode: observe }, monthly: { limit: $0 } }");
    check([
        ("a soft budget degrades", ladder("soft").used("$50"), "admit cap=1000 max_tokens=1000"),
        ("but never refuses", ladder("soft").used("$900"), "admit cap=500 max_tokens=500 model=tiny"),
        ("and sets no cap of its own", budget("limit: $1, mode: soft"), "admit"),
        ("nor does a soft governor refuse", governor("soft"), "admit"),
        ("or a soft concurrency cap", workers("soft"), "admit"),
        ("observing notes nothing while all is well", ladder("observe"), "admit"),
        ("then a step", ladder("observe").used("$50"), "admit but monthly would give max_tokens cap=1000"),
        ("a lower cap", budget("limit: $1, mode: observe"), "admit but monthly would give cap=1000"),
        ("a refusal", ladder("observe").used("$100"), "admit but monthly would give budget_exceeded"),
        ("a governor's", governor("observe"), "admit but rate would give rate_limited"),
        ("and a concurrency cap's", workers("observe"), "admit but workers would give rate_limited"),
        ("a hard budget beside it still refuses", mixed, "monthly: Spent"),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_loose_bound_is_made_tight_only_when_it_matters() {
    // Until it is measured, a prompt of 10,000 tokens is bounded at 40,000, which is $4.
    let call = |amount| limit(amount).cap(1000).prompt(10_000);
    let throttled = plan("budgets: { monthly: { limit: $2 } }, governors: { rate: { rate: 1 requests/s } }");
    let turn = |amount| limit(amount).model("counted").cap(1000).prompt(1000).prefix(50_000, 50_000);
    check([
        ("a bound within the call's share is left alone", call("$40"), "admit"),
        ("one that holds more is measured", call("$39"), "measure, admit"),
        ("as is one that would refuse the call", call("$2"), "measure, admit"),
        ("or delay it", call("$40").held("$38"), "measure, admit"),
        ("a refusal gives the tight figure", call("$1"), "measure, monthly: needs $1.256, has $1, for its input"),
        ("even a spent budget measures first", call("$0"), "measure, monthly: Spent"),
        ("but a governor refuses at once", throttled.taken("1").prompt(10_000), "rate: wait 1s"),
        ("with no tokenizer the provider counts", call("$3").model("counted"), "count, admit"),
        ("as it does a file", limit("$3").cap(1000).model("counted").with(Feature::Files), "count, admit"),
        ("but not an agent's short turn", turn("$10").used("$7"), "admit"),
        ("unless that would harm it", turn("$10").used("$8.30"), "count, admit"),
    ]);
}
