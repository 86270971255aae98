//! What must hold of every decision. The sums here are worked out afresh from the rules, with none of `limits`' code.

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};
use proptest::{collection, option};

use super::case::{BYTES_PER_TOKEN, Case, MAX_OUTPUT_TOKENS, RATES, policy};
use crate::facts::Feature;
use crate::limits::{Admission, BudgetUsage, Cause, Question, Verdict};

const DOLLAR: i64 = 1_000_000_000;
const LADDERS: [&str; 5] = [
    "",
    "{ at: 80%, model: { big: small, counted: small } }",
    "{ at: 50%, max_tokens: 1000 }, { at: 100%, model: { big: tiny } }",
    "{ at: 30%, max_input_tokens: 2000, reasoning_effort: low }",
    "{ at: 60%, keep_passages: 3 }, { at: 90%, model: { big: small }, max_input_tokens: 500 }",
];

/// A budget and its usage. Amounts are in units: a token, or the price of one token of `big`'s output.
#[derive(Clone, Debug)]
struct RandomBudget {
    per: &'static str,
    mode: &'static str,
    counts_dollars: bool,
    only_model: Option<&'static str>,
    ladder: &'static str,
    limit: i64,
    grace_percent: i64,
    overdraft_percent: Option<i64>,
    grants: i64,
    used: i64,
    held: i64,
    held_for_misses: i64,
    at_risk: i64,
}

#[derive(Clone, Debug)]
struct RandomCall {
    model: &'static str,
    cap: Option<u64>,
    answers: u64,
    new_tokens: u64,
    /// Its tokens, and whether they are cached.
    prefix: Option<(u64, bool)>,
    has_tools: bool,
    follows_cut: bool,
    degrade_off: bool,
    is_last_try: bool,
}

/// Up to about 2^`bits`, with small amounts as likely as large ones.
fn amount(bits: u32) -> impl Strategy<Value = u64> {
    (7..=bits).prop_flat_map(|bits| 1..1_u64 << bits)
}

prop_compose! {
    fn budget(modes: &'static [&'static str])(
        (per, mode) in (select(&["user", "user", "org", "global"][..]), select(modes)),
        counts_dollars in proptest::bool::weighted(0.8),
        only_model in option::weighted(0.2, select(&["big", "small"][..])),
        ladder in select(&LADDERS[..]),
        limit in amount(20).prop_map(|units| units as i64 - 1),
        grace_percent in select(&[0, 0, 20][..]),
        overdraft_percent in option::of(select(&[0, 25][..])),
        used_percent in 0..125_i64,
        [grants, held, held_for_misses, at_risk] in proptest::array::uniform4(option::weighted(0.3, 0..70_i64)),
    ) -> RandomBudget {
        let share = |percent: Option<i64>| limit * percent.unwrap_or(0) / 100;
        RandomBudget {
            per, mode, counts_dollars, only_model, ladder, limit, grace_percent, overdraft_percent,
            grants: if per == "global" { 0 } else { share(grants) },
            used: share(Some(used_percent)),
            held: share(held),
            held_for_misses: if counts_dollars { share(held_for_misses) } else { 0 },
            at_risk: share(at_risk),
        }
    }
}

prop_compose! {
    fn call()(
        model in select(&["big", "big", "big", "thinker", "narrow", "counted"][..]),
        cap in option::weighted(0.7, amount(17).prop_map(|cap| cap.min(MAX_OUTPUT_TOKENS))),
        answers in select(&[1, 1, 1, 3][..]),
        new_tokens in amount(13),
        prefix in option::of((amount(16), any::<bool>())),
        [has_tools, follows_cut, degrade_off, is_last_try] in proptest::array::uniform4(proptest::bool::weighted(0.2)),
    ) -> RandomCall {
        let prefix = prefix.filter(|_| model != "narrow");
        RandomCall { model, cap, answers, new_tokens, prefix, has_tools, follows_cut, degrade_off, is_last_try }
    }
}

/// With the global ones last, which is the order of `EffectiveLimits`.
fn budgets(modes: &'static [&'static str]) -> impl Strategy<Value = Vec<RandomBudget>> {
    collection::vec(budget(modes), 1..4).prop_map(|mut budgets| {
        budgets.sort_by_key(|budget| ["user", "org", "global"].iter().position(|per| *per == budget.per));
        budgets
    })
}

fn any_budgets() -> impl Strategy<Value = Vec<RandomBudget>> {
    budgets(&["hard", "hard", "hard", "hard", "soft", "observe"])
}

impl RandomBudget {
    /// From units to nanodollars or tokens.
    fn parts(&self, units: i64) -> i64 {
        if self.counts_dollars { units * RATES[2] } else { units }
    }

    fn yaml(&self) -> String {
        let Self { mode, ladder, limit, .. } = self;
        let limit = if self.counts_dollars { format!("${limit}e-3") } else { format!("{limit} tokens") };
        let mut fields = format!("limit: {limit}, mode: {mode}, per: {}, degrade: [{ladder}]", self.per);
        fields += &format!(", stop_at: {}%", 100 + self.grace_percent);
        fields.extend(self.overdraft_percent.map(|percent| format!(", overdraft: {percent}%")));
        fields.extend(self.only_model.map(|model| format!(", models: [{model}]")));
        fields
    }

    fn usage(&self) -> BudgetUsage {
        let drawn = (self.used - self.limit).clamp(0, self.grants);
        BudgetUsage {
            used: self.parts(self.used),
            held: self.parts(self.held),
            held_for_misses: self.parts(self.held_for_misses),
            at_risk: self.parts(self.at_risk),
            drawn: self.parts(drawn),
            grants_left: vec![self.parts(self.grants - drawn)].into(),
            ..BudgetUsage::default()
        }
    }

    fn overdraft(&self) -> i64 {
        let size = self.parts(self.limit + self.grants);
        match self.overdraft_percent {
            Some(percent) => size * percent / 100,
            None if self.counts_dollars && self.per != "global" => (size / 2).min(5 * DOLLAR),
            None => 0,
        }
    }

    fn binds(&self, model: &str) -> bool {
        self.mode == "hard" && self.only_model.is_none_or(|only| only == model)
    }
}

/// `throttles` are more fields of the plan.
fn case_of(budgets: &[RandomBudget], throttles: &str, call: &RandomCall) -> Case {
    let section = |is_global: bool| {
        let budgets = budgets.iter().enumerate().filter(|(_, budget)| (budget.per == "global") == is_global);
        let entries: Vec<_> = budgets.map(|(index, budget)| format!("b{index}: {{ {} }}", budget.yaml())).collect();
        format!("budgets: {{ {} }}", entries.join(", "))
    };
    let mut case = policy(&(section(false) + throttles), &section(true))
        .model(call.model)
        .prompt(call.new_tokens)
        .cut_for(call.follows_cut.into());
    if let Some((tokens, is_cached)) = call.prefix {
        case = case.prefix(tokens, if is_cached { tokens } else { 0 });
    }
    if call.has_tools {
        case = case.with(Feature::Tools);
    }
    (case.facts.cap, case.facts.n) = (call.cap, call.answers);
    (case.degrade_off, case.is_last_try) = (call.degrade_off, call.is_last_try);
    case.usage.budgets = budgets.iter().map(RandomBudget::usage).collect();
    case
}

fn verdict(budgets: &[RandomBudget], call: &RandomCall) -> Verdict {
    case_of(budgets, "", call).decide().1
}

/// What the provider bills if the answers fill their cap.
struct Bill {
    tokens: i64,
    on_a_hit: i64,
    on_a_miss: i64,
}

impl Bill {
    fn of(call: &RandomCall, admission: &Admission) -> Self {
        let (prefix, is_cached) = call.prefix.unwrap_or_default();
        let mut input = prefix + call.new_tokens;
        if let Some(how) = admission.shortened.map(|measurement| measurement.how) {
            input = (input * how.keep_passages.unwrap_or(10) / 10).min(how.max_input_tokens.unwrap_or(u64::MAX));
        }
        let is_as_cached = is_cached && admission.shortened.is_none() && admission.model.name == call.model;
        let output = admission.edits.cap.or(call.cap).unwrap_or(MAX_OUTPUT_TOKENS) * call.answers;
        let [cached, input, output] = [if is_as_cached { prefix } else { 0 }, input, output].map(|it| it as i64);
        let divisor = match admission.model.name.as_str() {
            "small" => 10,
            "tiny" => 100,
            _ => 1,
        };
        let [cached_rate, input_rate, output_rate] = RATES.map(|rate| rate / divisor);
        let on_a_miss = input * input_rate + output * output_rate;
        Self { tokens: input + output, on_a_hit: on_a_miss - cached * (input_rate - cached_rate), on_a_miss }
    }
}

/// `PROPTEST_CASES=50000` gives a longer run.
fn seeded() -> Config {
    Config { cases: 300, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_hold_covers_the_bill_and_fits_every_hard_budget(budgets in any_budgets(), call in call()) {
        let Verdict::Admit(admission) = verdict(&budgets, &call) else { return Ok(()) };
        let bill = Bill::of(&call, &admission);
        let [expected_usd, worst_usd] = [admission.expected, admission.hold].map(|usd| usd.nanodollars());
        let tokens = (admission.input_bound + admission.output_bound) as i64;
        prop_assert!(bill.on_a_hit <= expected_usd && bill.on_a_miss <= worst_usd && bill.tokens <= tokens);

        for budget in budgets.iter().filter(|budget| budget.binds(&admission.model.name)) {
            let (expected, worst) = if budget.counts_dollars { (expected_usd, worst_usd) } else { (tokens, tokens) };
            let grace = if call.degrade_off { 0 } else { budget.parts(budget.limit) * budget.grace_percent / 100 };
            let limit = budget.parts(budget.limit + budget.grants) + grace;
            let taken = budget.parts(budget.used + budget.held);
            prop_assert!(taken + expected <= limit, "{admission:?}");
            let in_doubt = budget.parts(budget.held_for_misses + budget.at_risk);
            prop_assert!(taken + in_doubt + worst <= limit + budget.overdraft(), "{admission:?}");
        }
    }

    #[test]
    fn a_cap_is_never_raised_or_set_too_low_to_be_of_use(budgets in any_budgets(), call in call()) {
        let Verdict::Admit(admission) = verdict(&budgets, &call) else { return Ok(()) };
        let Some(ours) = admission.edits.cap else { return Ok(()) };
        prop_assert!(ours < call.cap.unwrap_or(MAX_OUTPUT_TOKENS));
        let smallest = if admission.model.name == "thinker" { 2048 } else { 256 };
        prop_assert!(ours >= smallest);
    }

    /// With more room a budget degrades a call less, which gives two exceptions. The larger call may have to wait for
    /// other holds. And it may not fit another budget, whose own ladder can't shrink it.
    #[test]
    fn more_room_never_turns_an_admission_into_a_refusal(
        budgets in any_budgets(), call in call(), which in 0..3_usize, more in amount(18), is_refund in any::<bool>(),
    ) {
        let Verdict::Admit(before) = verdict(&budgets, &call) else { return Ok(()) };
        let (mut roomier, which) = (budgets.clone(), which % budgets.len());
        let budget = &mut roomier[which];
        match is_refund {
            true => budget.used = (budget.used - more as i64).max(0),
            false => budget.limit += more as i64,
        }
        let has_holds = budgets.iter().any(|budget| budget.held + budget.held_for_misses > 0);
        match verdict(&roomier, &call) {
            Verdict::Admit(_) => {}
            Verdict::Refuse(refusal) if has_holds && refusal.cause == Cause::Busy => {}
            Verdict::Refuse(refusal) if !before.changes.is_empty() && refusal.limit != format!("b{which}") => {}
            other => prop_assert!(false, "{other:?}"),
        }
    }

    #[test]
    fn a_call_that_fits_as_it_was_sent_is_admitted(budgets in any_budgets(), call in call()) {
        let input = (call.prefix.unwrap_or_default().0 + call.new_tokens) * BYTES_PER_TOKEN;
        let units = (input + call.cap.unwrap_or(MAX_OUTPUT_TOKENS) * call.answers) as i64;
        let make_room = |budget: RandomBudget| {
            let taken = budget.used + budget.held + budget.held_for_misses + budget.at_risk;
            RandomBudget { limit: taken + units, ..budget }
        };
        let verdict = verdict(&budgets.into_iter().map(make_room).collect::<Vec<_>>(), &call);
        prop_assert!(matches!(verdict, Verdict::Admit(_)), "{verdict:?}");
    }

    #[test]
    fn questions_end_and_none_is_asked_twice(budgets in any_budgets(), call in call()) {
        let (questions, verdict) = case_of(&budgets, "", &call).decide();
        prop_assert!(!matches!(verdict, Verdict::Ask(_)), "{questions:?}");
        let is_same = |one: &Question, other: &Question| match (one, other) {
            (Question::Measure(one), Question::Measure(other)) => one == other,
            (Question::Count(one), Question::Count(other)) => one.name == other.name,
            _ => false,
        };
        for (index, question) in questions.iter().enumerate() {
            prop_assert!(!questions[..index].iter().any(|earlier| is_same(earlier, question)), "{questions:?}");
        }
    }

    #[test]
    fn soft_and_observe_limits_never_refuse(
        budgets in budgets(&["soft", "observe"]), mode in select(&["soft", "observe"][..]), call in call(),
    ) {
        let throttles = format!(
            ", governors: {{ rate: {{ rate: 1 tokens/s, mode: {mode} }} }}\
             , concurrency: {{ workers: {{ limit: 1, mode: {mode} }} }}"
        );
        let (_, verdict) = case_of(&budgets, &throttles, &call).taken("1").running(1).decide();
        prop_assert!(matches!(verdict, Verdict::Admit(_)), "{verdict:?}");
    }

    #[test]
    fn observing_changes_nothing(budgets in budgets(&["observe"]), call in call()) {
        let Verdict::Admit(admission) = verdict(&budgets, &call) else { panic!("it was not admitted") };
        prop_assert!(admission.edits == <_>::default() && admission.shortened.is_none() && admission.limiting_budget.is_none());
        prop_assert_eq!(&admission.model.name, call.model);
    }

    #[test]
    fn degrade_off_never_degrades(budgets in any_budgets(), call in call()) {
        let call = RandomCall { degrade_off: true, ..call };
        let Verdict::Admit(admission) = verdict(&budgets, &call) else { return Ok(()) };
        prop_assert!(admission.changes.is_empty() && admission.shortened.is_none() && admission.edits.effort.is_none());
        prop_assert_eq!(&admission.model.name, call.model);
    }
}
