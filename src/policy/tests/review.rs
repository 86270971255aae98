use proptest::prelude::*;

use super::{assert_refused, policy_of, seeded, text_of};
use crate::policy::{DEFAULT_POLICY, Policy, Review};
use crate::pricing::{Catalogue, Model, bundled_models};
use crate::types::{Money, Time, allows_model};

const NOW: Time = Time::from_unix_ms(1_798_200_000_000);
const SECTIONS: &str = "tasks: { chat: {}, extract: {} }\nglobal: { budgets: { backstop: { limit: $500 } } }";

/// Reviews a policy with OpenAI as the only provider.
pub(super) fn review(policy: &Policy) -> Review {
    let models = bundled_models().into_values().chain([Model::new("unpriced".into(), "openai".into())]);
    policy.review(&Catalogue::new(models, |provider| provider == "openai"), NOW)
}

fn with_budgets(budgets: &str) -> Policy {
    policy_of(&format!("budgets: {{ {budgets} }}"), SECTIONS)
}

fn totals(policy: &Policy) -> String {
    let totals = policy.worst_cases().into_iter().filter(|case| case.plan.is_some() && case.budget.is_none());
    let shown = totals.map(|case| case.month_usd.map_or("unbounded".into(), |most| format!("{most} per {}", case.per)));
    shown.collect::<Vec<_>>().join(", ")
}

#[track_caller]
fn assert_one(findings: &[String], expected: &str) {
    assert!(matches!(findings, [only] if only.contains(expected)), "expected {expected:?} in {findings:?}");
}

#[test]
fn a_plans_total_is_the_least_that_bounds_every_call() {
    let (chat, rest) = ("chat: { limit: $1, tasks: [chat] }", "rest: { limit: $2, except_tasks: [chat] }");
    for (budgets, expected) in [
        ("a: { limit: $1, resets: monthly:1, stop_at: 120% }", "$1.70 per user"),
        ("a: { limit: $1, resets: daily }", "$46.50 per user"),
        ("a: { limit: $1, resets: weekly:mon }", "$7.50 per user"),
        ("a: { limit: $1, resets: 1hr }", "$1116 per user"),
        ("a: { limit: $1, resets: 30days }", "$3 per user"),
        ("a: { limit: $1, resets: daily }, b: { limit: $20, resets: billing }", "$25 per user"),
        (&format!("{chat}, {rest}"), "$4.50 per user"),
        (&format!("{chat}, {rest}, all: {{ limit: $10 }}"), "$4.50 per user"),
        (&format!("{chat}, {rest}, all: {{ limit: $2.50 }}"), "$3.75 per user"),
        ("a: { limit: $9, per: org, per_seat: true }, b: { limit: $15 }", "$13.50 per seat, $20 per user"),
        (&format!("{rest}, pool: {{ limit: $5, per: org, tasks: [chat] }}"), "$10.50 per org+user"),
        ("big: { limit: $1, models: [gpt-6.2-sol] }, all: { limit: $4 }", "$6 per user"),
        ("a: { limit: $200 }", "$205 per user"),
        ("a: { limit: $200, overdraft: 0% }", "$200 per user"),
        ("a: { limit: $200, overdraft: 10%, stop_at: 150% }", "$320 per user"),
        ("a: { limit: $1, overdraft: $7 }", "$8 per user"),
        (chat, "unbounded"),
        ("a: { limit: $1, mode: soft }", "unbounded"),
        ("a: { limit: $1, per: run }", "unbounded"),
        ("a: { limit: 10 requests }", "unbounded"),
    ] {
        assert_eq!(totals(&with_budgets(budgets)), expected, "{budgets}");
    }
}

#[test]
fn a_way_round_every_dollar_budget_is_a_problem() {
    for (budgets, expected) in [
        ("a: { limit: $1, except_tasks: [extract] }", "plan `free`: task `extract` escapes every dollar budget."),
        ("a: { limit: $1, tasks: [chat, extract] }", "task `default` escapes"),
        ("a: { limit: $1, except_tasks: [chat] }, b: { limit: $1, per: run }", "when a call names no run"),
        ("a: { limit: $1, except_tasks: [chat] }, b: { limit: $1, models: [gpt-6-luna] }", "on some models"),
    ] {
        assert_one(&review(&with_budgets(budgets)).problems, expected);
    }
}

#[test]
fn a_budget_for_each_allowed_model_leaves_no_way_round() {
    let budgets = "budgets: { a: { limit: $1, models: [gpt-6.2-sol] }, b: { limit: $2, models: [gpt-6-luna] } }";
    let policy = policy_of(&format!("models: [gpt-6.2-sol, gpt-6-luna], {budgets}"), SECTIONS);
    assert_eq!((review(&policy), totals(&policy)), (Review::default(), "$4.50 per user".to_owned()));
}

#[test]
fn gaps_that_the_author_chose_are_only_warnings() {
    let unlimited = SECTIONS.replace("extract: {}", "extract: { unlimited: true }");
    for (plan, sections, expected) in [
        ("budgets: { a: { limit: $1 } }", &*unlimited, "task `extract` is unlimited"),
        ("budgets: { a: { limit: $1, mode: observe } }", SECTIONS, "bounds what one user can spend"),
        ("", SECTIONS, "bounds what one user can spend"),
        ("budgets: { a: { limit: $1 } }", "", "bounds the whole bill"),
        ("models: [x], budgets: { a: { limit: $1 }, b: { limit: $1, models: [y] } }", SECTIONS, "`b` counts no calls"),
    ] {
        let review = review(&policy_of(plan, sections));
        assert_eq!(review.problems, [""; 0]);
        assert_one(&review.warnings, expected);
    }
}

#[test]
fn a_step_that_can_never_apply_is_a_warning() {
    for (models, step, expected) in [
        ("", "model: { gpt-6.2-sol: gpt-6-lunna }", "Did you mean `gpt-6-luna`?"),
        ("", "model: { gpt-6.2-soll: gpt-6-luna }", "Did you mean `gpt-6.2-sol`?"),
        ("", "model: { gpt-6.2-sol: gemini-3.8-flash }", "not configured"),
        ("", "model: { gpt-6.2-sol: unpriced }", "has no price"),
        ("", "model: { gpt-6-luna: gpt-6.2-sol }", "isn't cheaper"),
        ("", "model: { text-embedding-3-large: text-embedding-3-small }", "never swapped"),
        ("[gpt-6.2-sol]", "model: { gpt-6.2-sol: gpt-6-luna }", "may not use `gpt-6-luna`"),
        ("", "model: { lama-*: gpt-6-luna }", "matches no model"),
        ("", "model: { gpt-6-lun*: gpt-6-luna }", "no other model"),
        ("", "model: { text-embedding-*: gpt-6-luna }", "never swapped"),
        ("['*-luna']", "model: { '*-sol': gpt-6-luna }", "no other model that the plan may use"),
        ("['*-sol']", "model: { gpt-*: gpt-6-luna }", "may not use `gpt-6-luna`"),
        ("", "max_tokens: 50", "which is 256"),
        ("", "max_tokens: 500, model: { gpt-6.2-sol: gpt-6-luna }", "2048 for `gpt-6-luna`"),
        ("[gpt-4o]", "max_tokens: 20000", "no model writes more"),
        ("[gpt-4o]", "max_input_tokens: 200k", "no model takes that much"),
        ("[gpt-4o]", "reasoning_effort: low", "`reasoning_effort` can never apply"),
        ("", "keep_passages: 5", "`passage_tag`"),
    ] {
        let plan = format!("models: {models}, budgets: {{ a: {{ limit: $1, degrade: [{{ at: 80%, {step} }}] }} }}");
        let warnings = review(&policy_of(&plan, SECTIONS)).warnings;
        assert_one(&warnings, expected);
        assert_one(&warnings, "plan `free`, budget `a`, step at 80%: ");
    }
}

#[test]
fn the_default_policy_is_clean_with_a_provider_and_without() {
    let policy = Policy::parse(DEFAULT_POLICY).unwrap();
    assert_eq!(review(&policy), Review::default());
    assert_eq!(policy.review(&Catalogue::new(bundled_models().into_values(), |_| false), NOW), Review::default());
}

#[test]
fn a_ladder_for_other_providers_is_a_warning_unless_one_swap_is_of_use() {
    let warnings = |swaps: &str| {
        review(&with_budgets(&format!("a: {{ limit: $1, degrade: [{{ at: 80%, model: {{ {swaps} }} }}] }}"))).warnings
    };
    assert_one(&warnings("claude-*: gpt-6-luna, gemini-3.8-flash: gpt-6-luna"), "match no model that can be called");
    assert_eq!(warnings("claude-*: gpt-6-luna, gpt-*: gpt-6-luna"), [""; 0]);
}

#[test]
fn a_total_needs_budgets_that_count_all_of_each_allowed_pattern() {
    for (allowed, of_task, first, second, expected) in [
        ("[gpt-*, '*-mini']", "", "gpt-*", "'*-mini'", "$3 per user"),
        ("[gpt-*-mini]", "", "gpt-*", "'*-mini'", "$1 per user"),
        ("[gpt-*]", "['*-mini']", "o3", "'*-mini'", "$2 per user"),
        ("[gpt-*]", "", "gpt-4*", "'*-mini'", "unbounded"),
        ("", "", "gpt-*", "'*-mini'", "unbounded"),
        ("", "", "gpt-*", "'*'", "$2 per user"),
        // `gpt-mini` is allowed, and only the second budget can count it.
        ("[gpt-*]", "['*-mini']", "gpt-*-mini", "o3", "unbounded"),
        ("[gpt-*]", "['*-mini']", "gpt-*-mini", "gpt-mini", "$3 per user"),
    ] {
        let budget = |limit, models| format!("{{ limit: ${limit}, overdraft: 0%, models: [{models}] }}");
        let plan = format!("models: {allowed}, budgets: {{ a: {}, b: {} }}", budget(1, first), budget(2, second));
        let policy = policy_of(&plan, &format!("tasks: {{ default: {{ models: {of_task} }} }}"));
        assert_eq!(totals(&policy), expected, "{plan}");
        assert_eq!(review(&policy).problems.is_empty(), expected != "unbounded", "{plan}");
    }
}

fn model_lists() -> impl Strategy<Value = String> {
    prop::collection::vec("[ab]{0,2}\\*[ab]{0,1}|[ab]\\*[ab]{2}|[ab]{1,3}", 1..4).prop_map(|names| format!("{names:?}"))
}

proptest! {
    #![proptest_config(seeded(400))]

    /// Tries every short name. A caller can spend at least the least that covers them all, and there is no bound just
    /// when one of them escapes.
    #[test]
    fn a_total_with_patterns_counts_every_name(lists in prop::array::uniform5(model_lists())) {
        let [of_plan, of_task, filters @ ..] = &lists;
        let budgets = (1..).zip(filters).map(|(n, list)| format!("b{n}: {{ limit: ${n}, overdraft: 0%, models: {list} }}"));
        let plan = format!("models: {of_plan}, budgets: {{ {} }}", budgets.collect::<Vec<_>>().join(", "));
        let policy = policy_of(&plan, &format!("tasks: {{ default: {{ models: {of_task} }} }}"));
        let (plan, task) = (&policy.default_plan, &policy.tasks["default"]);
        let mut names = vec![String::new()];
        for next in 0..121 {
            names.extend(["a", "b", "c"].map(|letter| names[next].clone() + letter));
        }
        names.retain(|name| [&plan.models, &task.models].iter().all(|list| allows_model(list.as_deref(), name)));
        let total = policy.worst_cases().into_iter().find(|case| case.budget.is_none()).unwrap();
        let summed: Vec<_> =
            plan.limits.budgets.iter().filter(|it| total.month_usd.is_none() || total.note.contains(&*it.name)).collect();
        let all_are_counted = names.iter().all(|name| summed.iter().any(|budget| budget.filter.has_model(name)));
        prop_assert_eq!(all_are_counted, total.month_usd.is_some());
        let sum = Money::from_nanodollars(summed.iter().map(|budget| budget.limit).sum());
        prop_assert!(total.month_usd.is_none_or(|most| most == sum));
    }
}

#[test]
fn an_exact_swap_wins_then_the_longest_pattern() {
    let swaps = "'*': any, gpt-*: gpt-small, gpt-*-pro: mid, gpt-9-pro: exact, o3: o3";
    let policy = with_budgets(&format!("a: {{ limit: $1, degrade: [{{ at: 80%, model: {{ {swaps} }} }}] }}"));
    let step = &policy.default_plan.limits.budgets[0].degrade[0];
    let targets = ["gpt-9-pro", "gpt-8-pro", "gpt-8", "llama", "gpt-small", "o3"];
    let targets = targets.map(|asked| step.swap_for(asked).map_or("-", |target| target.as_str()));
    assert_eq!(targets, ["exact", "mid", "gpt-small", "any", "-", "-"]);
}

#[test]
fn a_wrong_pattern_gives_its_line_and_cause() {
    let ladder = |swap| format!("budgets: {{ a: {{ limit: $1, degrade: [{{ at: 80%, model: {{ {swap} }} }}] }} }}");
    for (plan, expected) in [
        ("models: [g*t*]".to_owned(), "line 3: the pattern `g*t*` has more than one `*`"),
        ("concurrency: { a: { limit: 1, models: ['**'] } }".to_owned(), "line 3: the pattern `**`"),
        (ladder("g*t*: small"), "line 3: the pattern `g*t*`"),
        (ladder("gpt-*: gpt-*-mini"), "line 3: a swap needs one model to swap to"),
        ("models: [*-mini]".to_owned(), "put it in quotes"),
        ("models: [*]".to_owned(), "put it in quotes"),
        (format!("models: [{}]", "a*, ".repeat(257)), "at most 256 patterns"),
    ] {
        assert_refused(Policy::parse(&text_of(&plan, "")), expected);
    }
}
