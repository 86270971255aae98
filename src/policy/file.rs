//! The shape of a policy file. The comments on its fields are what an editor shows from the schema.

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema};
use serde::Deserialize;

use super::Mode;
use super::scalar::{Entries, Keyword, Scalar};
use super::schedule::EXAMPLES;
use crate::facts::Effort;
use crate::types::Scope;

/// The JSON Schema of the policy file, in draft 7, which editors support best.
pub fn json_schema() -> Schema {
    SchemaSettings::draft07().into_generator().into_root_schema_for::<PolicyFile>()
}

/// Who may spend how much, and what happens as they near it.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "spendgate policy")]
pub(super) struct PolicyFile {
    /// The plan of a user who has no other.
    pub default_plan: Scalar,
    /// The plan of calls that name no user. Default: `default_plan`.
    pub anonymous_plan: Option<Scalar>,
    /// The IANA zone of calendar resets, such as Europe/Berlin. Default: UTC.
    pub timezone: Option<Scalar>,
    /// The kinds of work that a call may name in `x-spendgate-task`.
    #[serde(default)]
    pub tasks: Entries<Option<TaskFile>>,
    /// Things that the app meters itself, such as reports or storage.
    #[serde(default)]
    pub credits: Entries<Option<CreditFile>>,
    /// Limits with one counter for everyone.
    pub global: Option<GlobalFile>,
    /// Each plan's limits, by name.
    pub plans: Entries<PlanFile>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Task")]
pub(super) struct TaskFile {
    /// Only global limits apply to this task.
    pub unlimited: Option<bool>,
    /// Calls wait on governors, concurrency and pace, where others get a 429.
    pub background: Option<bool>,
    /// The longest that a call waits to be admitted. Default: 30s.
    pub max_wait: Option<Scalar>,
    /// With `document`, each `<document>…</document>` is a passage that `keep_passages` may drop.
    pub passage_tag: Option<Scalar>,
    /// The only models that this task may use, by name or by a pattern such as `gpt-*`. Default: all.
    pub models: Option<Vec<Scalar>>,
    /// A call with more input gets a 413.
    pub max_input_tokens: Option<Scalar>,
    /// Instructions that go first in every call.
    pub instructions: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Credit")]
pub(super) struct CreditFile {
    /// What one credit is. With a size such as MB, amounts in other sizes are converted.
    pub unit: Option<Scalar>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Global")]
pub(super) struct GlobalFile {
    /// Amounts that everyone together may use in each period.
    #[serde(default)]
    pub budgets: Entries<BudgetFile>,
    /// Rates that everyone together may not pass.
    #[serde(default)]
    pub governors: Entries<GovernorFile>,
    /// Caps on all calls in flight.
    #[serde(default)]
    pub concurrency: Entries<ConcurrencyFile>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Plan")]
pub(super) struct PlanFile {
    /// What a customer, or a seat, pays a month. Used in margin reports.
    pub price: Option<Scalar>,
    /// Added to each call's cost to make its price, which a limit with `counts: price` spends. Default: 0%.
    #[schemars(extend("examples" = ["30%"]))]
    pub markup: Option<Scalar>,
    /// Where a refusal sends the user to buy more.
    pub upgrade_url: Option<Scalar>,
    /// The only models that this plan may use, by name or by a pattern such as `gpt-*`. Default: all.
    pub models: Option<Vec<Scalar>>,
    /// Amounts that may be used in each period. A spent one gives a 402.
    #[serde(default)]
    pub budgets: Entries<BudgetFile>,
    /// Rates, as token buckets. An empty one gives a 429.
    #[serde(default)]
    pub governors: Entries<GovernorFile>,
    /// Caps on calls in flight.
    #[serde(default)]
    pub concurrency: Entries<ConcurrencyFile>,
    /// Catches a caller that keeps repeating one request.
    pub loops: Option<LoopsFile>,
}

/// The fields that all limits share: which calls a limit counts, for whom, and in which mode.
pub(super) struct CommonFields<'a> {
    pub per: &'a Option<Keyword<Scope>>,
    pub mode: &'a Option<Keyword<Mode>>,
    pub tasks: &'a Option<Vec<Scalar>>,
    pub except_tasks: &'a Option<Vec<Scalar>>,
    pub models: &'a Option<Vec<Scalar>>,
}

/// Defines a limit's struct, adding the fields that all limits share. `#[serde(flatten)]` would lose line numbers and
/// let unknown fields through.
macro_rules! limit_file {
    ($(#[$attribute:meta])* struct $name:ident { $($fields:tt)* }) => {
        #[derive(Deserialize, JsonSchema)]
        #[serde(deny_unknown_fields)]
        $(#[$attribute])*
        pub(super) struct $name {
            $($fields)*
            /// Who has a counter of their own. Default: user. `ip` is for governors only.
            per: Option<Keyword<Scope>>,
            /// `hard` (default) refuses; `soft` degrades and alerts; `observe` only records what it would have done.
            mode: Option<Keyword<Mode>>,
            /// Count only these tasks. Default: all.
            tasks: Option<Vec<Scalar>>,
            /// Count all tasks but these.
            except_tasks: Option<Vec<Scalar>>,
            /// Count only these models, by name or by a pattern such as `gpt-*`. Default: all.
            models: Option<Vec<Scalar>>,
        }

        impl $name {
            pub fn common_fields(&self) -> CommonFields<'_> {
                let Self { per, mode, tasks, except_tasks, models, .. } = self;
                CommonFields { per, mode, tasks, except_tasks, models }
            }
        }
    };
}

limit_file! {
    #[schemars(rename = "Budget")]
    struct BudgetFile {
        /// The amount for each period. A bare number needs `counts`.
        #[schemars(extend("examples" = ["$5", "1000 requests", "2M tokens"]))]
        pub limit: Scalar,
        /// The credit that this budget counts, or usd, price, tokens or requests.
        pub counts: Option<Scalar>,
        /// When usage starts again from zero. Default: never.
        #[schemars(extend("examples" = EXAMPLES))]
        pub resets: Option<Scalar>,
        /// Carry what a period leaves unspent into the next, up to this amount or this share of the limit.
        #[schemars(extend("examples" = ["$15", "50%"]))]
        pub rollover: Option<Scalar>,
        /// With `per: org`, multiply the limit by the org's seats.
        pub per_seat: Option<bool>,
        /// From this share of the budget, replies carry a warning. Default: 80%.
        pub warn_at: Option<Scalar>,
        /// Fully degraded calls are served up to this share. Default: 100%.
        pub stop_at: Option<Scalar>,
        /// How far cache misses and amounts at risk may pass the limit: an amount or a share. 0% is a strict ceiling.
        /// Default: 50% and at most $5, for a plan's budget in dollars; otherwise 0%.
        #[schemars(extend("examples" = ["0%", "25%", "$2"]))]
        pub overdraft: Option<Scalar>,
        /// Whether grants add to this budget. Default: true, for a user's or an org's.
        pub grants_apply: Option<bool>,
        /// The word in which the allowance counts what is left, such as `answers`.
        pub show_as: Option<Scalar>,
        /// Steps that make calls cheaper as the budget fills, in ascending order.
        pub degrade: Option<Vec<StepFile>>,
    }
}

limit_file! {
    #[schemars(rename = "Governor")]
    struct GovernorFile {
        /// How fast the bucket refills. A bare number needs `counts`.
        #[schemars(extend("examples" = ["60 requests/min", "200k tokens/min", "$0.50/min"]))]
        pub rate: Scalar,
        /// The size of the bucket. Default: one period's amount.
        pub burst: Option<Scalar>,
        /// The credit that this governor counts, or usd, price, tokens or requests.
        pub counts: Option<Scalar>,
    }
}

limit_file! {
    #[schemars(rename = "Concurrency")]
    struct ConcurrencyFile {
        /// How many calls may be in flight at once.
        pub limit: Scalar,
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Step")]
pub(super) struct StepFile {
    /// The share of the budget from which this step applies, such as 80%.
    pub at: Scalar,
    /// For each model asked for, the cheaper one to use. An exact name wins, then the longest pattern.
    #[serde(default)]
    pub model: Entries<Scalar>,
    /// Cap the output. Skips calls with tools or structured output.
    pub max_tokens: Option<Scalar>,
    /// Lower the reasoning effort to this.
    pub reasoning_effort: Option<Keyword<Effort>>,
    /// Drop the oldest turns until the input fits.
    pub max_input_tokens: Option<Scalar>,
    /// Keep only this many of the passages that the task's `passage_tag` marks.
    pub keep_passages: Option<Scalar>,
    /// Slow calls to this rate, such as 6 requests/min.
    pub pace: Option<Scalar>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Loops")]
pub(super) struct LoopsFile {
    /// How many identical requests pass, from 1 to 1000.
    pub same_request: Scalar,
    /// The span in which they are counted, such as 15min.
    pub within: Scalar,
    /// How long that request is then refused. Without it, a loop only raises an alert.
    pub block_for: Option<Scalar>,
}
