//! Builds the input of one decision, and answers its questions as the gateway would.
//!
//! The prices make the sums easy. On `big`, $1 buys 1,000 tokens of output, 10,000 of input or 100,000 of cached
//! input. `small` costs a tenth of that. A prompt has a token for every four bytes, and by default it is empty.

use std::sync::LazyLock;
use std::time::Duration;

use crate::facts::{CallFacts, Edits, Feature, KnownPrefix, Rest, Shortened};
use crate::limits::{
    Bucket, BudgetUsage, Caller, Cause, DecisionInput, EffectiveLimits, LimitUsage, Measured, Measurement, Purpose,
    Question, UserState, Verdict, decide,
};
use crate::policy::{DEFAULT_TASK, Flow, Policy};
use crate::pricing::{Capability, Catalogue, Model, Prices, Rate, Tokenizer};
use crate::types::{Money, Time, allows_model};

const NOW: Time = Time::from_unix_ms(1_800_000_000_000);
/// More than any case needs: a few texts, each for a few models.
pub const MAX_QUESTIONS: usize = 16;
pub const BYTES_PER_TOKEN: u64 = 4;
pub const MAX_OUTPUT_TOKENS: u64 = 128_000;
/// In nanodollars a token on `big`: cached input, input and output.
pub const RATES: [i64; 3] = [10_000, 100_000, 1_000_000];

static CATALOGUE: LazyLock<Catalogue> = LazyLock::new(|| {
    let model = |name: &str, divisor: i64| {
        let per_million = |rate| Some(Rate::per_million_tokens(Money::from_nanodollars(rate / divisor * 1_000_000)));
        let [cached_input, input, output] = RATES.map(per_million);
        Model {
            prices: Prices { cached_input, input, output, ..Prices::default() },
            max_output_tokens: Some(MAX_OUTPUT_TOKENS),
            tokenizer: Some(Tokenizer::O200kBase),
            ..Model::new(name.into(), "provider".into())
        }
    };
    let models = [
        Model { features: vec![Capability::Tools], ..model("big", 1) },
        model("small", 10),
        model("tiny", 100),
        Model { features: vec![Capability::Reasoning], ..model("thinker", 1) },
        Model { max_input_tokens: Some(10_000), ..model("narrow", 1) },
        // The only one whose provider counts input.
        Model { tokenizer: None, max_input_tokens: Some(200_000), ..model("counted", 1) },
        Model::new("unpriced".into(), "provider".into()),
    ];
    Catalogue::new(models, |_| true)
});

/// A bucket from which `taken` has just been taken.
fn bucket(rate: Flow, burst: i64, taken: i64) -> Bucket {
    let mut bucket = Bucket::default().refilled(rate, burst, NOW);
    bucket.take(taken);
    bucket
}

fn user_state(larger_cap_until: Time, paused_until: Time) -> UserState {
    UserState { larger_cap_until, paused_until }
}

/// A policy, what has been used of it, and a call.
#[derive(Clone)]
pub struct Case {
    policy: Policy,
    limits: EffectiveLimits,
    pub usage: LimitUsage,
    pub facts: CallFacts,
    pub degrade_off: bool,
    pub is_last_try: bool,
    is_fallback: bool,
    /// The budget that `used` and its like describe.
    budget: usize,
}

/// A plan with these fields.
pub fn plan(fields: &str) -> Case {
    policy(fields, "")
}

/// A plan whose only budget, `monthly`, has these fields.
pub fn budget(fields: &str) -> Case {
    plan(&format!("budgets: {{ monthly: {{ {fields} }} }}"))
}

/// The fields of the caller's plan, and those of `global`.
pub fn policy(plan: &str, global: &str) -> Case {
    let tasks = "tasks: { default: { passage_tag: document } }";
    let text = format!("default_plan: free\nplans: {{ free: {{ {plan} }} }}\nglobal: {{ {global} }}\n{tasks}");
    let policy = Policy::parse(&text).unwrap_or_else(|error| panic!("{error} in {text}"));
    let caller = Caller { user: Some("ada".into()), ..Caller::on_plan(policy.default_plan.clone()) };
    let limits = EffectiveLimits::new(&policy, &caller, Purpose::Call { task: DEFAULT_TASK }, NOW);
    let usage = LimitUsage {
        budgets: limits.budgets.iter().map(|_| BudgetUsage::default()).collect(),
        buckets: limits.governors.iter().map(|governor| bucket(governor.rate, governor.burst, 0)).collect(),
        running: limits.concurrency.iter().map(|_| 0).collect(),
        user: user_state(Time::EPOCH, Time::EPOCH),
    };
    let facts = CallFacts { model: "big".into(), n: 1, ..CallFacts::default() };
    Case { policy, limits, usage, facts, degrade_off: false, is_last_try: false, is_fallback: false, budget: 0 }
}

/// What has been used.
impl Case {
    /// Makes `used` and its like describe the budget of this name. At first they describe the first one.
    pub fn on(self, name: &str) -> Self {
        Self { budget: self.limits.budgets.iter().position(|budget| budget.rule.name == name).unwrap(), ..self }
    }

    pub fn used(self, amount: &str) -> Self {
        self.set(amount, |usage, amount| usage.used = amount)
    }

    pub fn held(self, amount: &str) -> Self {
        self.set(amount, |usage, amount| usage.held = amount)
    }

    pub fn held_for_misses(self, amount: &str) -> Self {
        self.set(amount, |usage, amount| usage.held_for_misses = amount)
    }

    pub fn at_risk(self, amount: &str) -> Self {
        self.set(amount, |usage, amount| usage.at_risk = amount)
    }

    /// A grant with this much left.
    pub fn grant(self, amount: &str) -> Self {
        self.set(amount, |usage, amount| usage.grants_left.push(amount))
    }

    fn set(mut self, amount: &str, set: fn(&mut BudgetUsage, i64)) -> Self {
        let amount = self.policy.parse_amount(amount, &self.limits.budgets[self.budget].rule.measure).unwrap();
        set(&mut self.usage.budgets[self.budget], amount);
        self
    }

    /// Takes this much from every governor.
    pub fn taken(mut self, amount: &str) -> Self {
        for (governor, stored) in self.limits.governors.iter().zip(&mut self.usage.buckets) {
            let amount = self.policy.parse_amount(amount, &governor.rule.measure).unwrap();
            *stored = bucket(governor.rate, governor.burst, amount);
        }
        self
    }

    /// A call has just passed the pace of the budget's ladder.
    pub fn just_paced(mut self) -> Self {
        let rate = self.limits.budgets[self.budget].rule.degrade.iter().find_map(|step| step.pace).unwrap();
        self.usage.budgets[self.budget].pace = bucket(rate, 1, 1);
        self
    }

    pub fn running(mut self, calls: i64) -> Self {
        self.usage.running.fill(calls);
        self
    }

    /// Our cap cut the user's last answer, and that is remembered for this much longer.
    pub fn cut_for(mut self, seconds: u64) -> Self {
        self.usage.user = user_state(NOW + Duration::from_secs(seconds), Time::EPOCH);
        self
    }

    pub fn paused_for(mut self, seconds: u64) -> Self {
        self.usage.user = user_state(Time::EPOCH, NOW + Duration::from_secs(seconds));
        self
    }
}

/// The call.
impl Case {
    pub fn call(mut self, change: impl FnOnce(&mut CallFacts)) -> Self {
        change(&mut self.facts);
        self
    }

    pub fn model(self, name: &str) -> Self {
        self.call(|facts| facts.model = name.into())
    }

    pub fn cap(self, tokens: u64) -> Self {
        self.call(|facts| facts.cap = Some(tokens))
    }

    pub fn with(self, feature: Feature) -> Self {
        self.call(|facts| facts.features.insert(feature))
    }

    pub fn prompt(self, tokens: u64) -> Self {
        self.call(|facts| facts.text_bound = tokens * BYTES_PER_TOKEN)
    }

    /// Puts a known prefix before the prompt. The provider's cache has `cached_tokens` of it.
    pub fn prefix(self, tokens: u64, cached_tokens: u64) -> Self {
        self.call(|facts| {
            let rest = Rest { text_bound: facts.text_bound, ..Rest::default() };
            facts.known = vec![KnownPrefix { model: facts.model.clone(), turns: 1, tokens, cached_tokens, rest }];
            facts.text_bound += tokens * BYTES_PER_TOKEN;
        })
    }

    pub fn degrade_off(self) -> Self {
        Self { degrade_off: true, ..self }
    }

    pub fn last_try(self) -> Self {
        Self { is_last_try: true, ..self }
    }

    pub fn fallback(self) -> Self {
        Self { is_fallback: true, ..self }
    }
}

/// The decision.
impl Case {
    /// The questions that were asked, and the verdict after them. That is a question only after `MAX_QUESTIONS`.
    pub fn decide(&self) -> (Vec<Question>, Verdict) {
        let (mut facts, mut measured, mut questions) = (self.facts.clone(), Vec::new(), Vec::new());
        loop {
            let call = DecisionInput {
                facts: &facts,
                model: &CATALOGUE.get(&facts.model).unwrap(),
                adapted: self.is_fallback.then(Edits::default),
                admitted_as: &Vec::from_iter(self.is_fallback.then(|| "failed".into())),
                task: &self.policy.tasks[DEFAULT_TASK],
                swap_target: &|name| {
                    CATALOGUE.get(name).filter(|_| allows_model(self.policy.default_plan.models.as_deref(), name))
                },
                can_count: &|model| model.name == "counted",
                degrade_off: self.degrade_off,
                is_last_try: self.is_last_try,
                measured: &measured,
            };
            let question = match decide(&call, &self.limits, &self.usage) {
                Verdict::Ask(question) if questions.len() < MAX_QUESTIONS => question,
                verdict => return (questions, verdict),
            };
            match &question {
                Question::Measure(of) => measured.push(Measured { of: *of, found: self.measure(*of) }),
                Question::Count(model) => {
                    facts.counts.push((model.name.clone(), Some(facts.text_bound / BYTES_PER_TOKEN)));
                }
            }
            questions.push(question);
        }
    }

    /// The text has ten passages of one size, and can be trimmed to any length.
    fn measure(&self, Measurement { how, tokenizer, known_turns }: Measurement) -> Shortened {
        let bytes = if known_turns > 0 { self.facts.known[0].rest.text_bound } else { self.facts.text_bound };
        let untrimmed = bytes / BYTES_PER_TOKEN * how.keep_passages.unwrap_or(10).min(10) / 10;
        let tokens = untrimmed.min(how.max_input_tokens.unwrap_or(u64::MAX));
        let bound = |tokens| if tokenizer.is_some() { tokens } else { tokens * BYTES_PER_TOKEN };
        Shortened {
            dropped_turns: tokens < untrimmed,
            dropped_passages: untrimmed < bytes / BYTES_PER_TOKEN,
            text_bound: bound(tokens),
            text_tokens: Some(tokens),
            untrimmed_text_bound: bound(untrimmed),
            calls_per_cut: 1,
            ..Shortened::default()
        }
    }

    /// The questions and the verdict in a few words, as in `measure, admit cap=4096 model=small`.
    pub fn outcome(&self) -> String {
        let (questions, verdict) = self.decide();
        let questions = questions.iter().map(|question| match question {
            Question::Measure(_) => "measure, ",
            Question::Count(_) => "count, ",
        });
        questions.collect::<String>() + &describe(verdict)
    }
}

fn describe(verdict: Verdict) -> String {
    match verdict {
        Verdict::Admit(admission) => {
            let mut words = vec!["admit".to_owned()];
            words.extend(admission.edits.cap.map(|cap| format!("cap={cap}")));
            words.extend(admission.changes.iter().map(ToString::to_string));
            words.extend(admission.follows_cut.then(|| "after a cut".to_owned()));
            if let Some(would) = admission.would_have {
                words.push(format!("but {} would give", would.limit));
                words.extend(would.error_code.iter().chain(&would.degraded).map(ToString::to_string));
                words.extend(would.cap.map(|cap| format!("cap={cap}")));
            }
            words.join(" ")
        }
        Verdict::Refuse(refusal) => {
            let cause = match refusal.cause {
                Cause::TooFast { wait } => format!("wait {wait:?}"),
                Cause::TooExpensive { needed, remaining } => {
                    format!("needs {}, has {}", refusal.measure.show(needed), refusal.measure.show(remaining))
                }
                other => format!("{other:?}"),
            };
            format!("{}: {cause}{}", refusal.limit, if refusal.is_for_input { ", for its input" } else { "" })
        }
        Verdict::Paused { until } => format!("paused for {:?}", until.since(NOW)),
        Verdict::Unpriced(_) => "unpriced".to_owned(),
        Verdict::Ask(_) => "questions without end".to_owned(),
    }
}
