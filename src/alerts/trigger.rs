//! What raises an alert, how often it may, and in what words.

use std::time::Duration;

use crate::batches::{Batch, COMPLETION_WINDOW};
use crate::events::Settlement;
use crate::limits::{EffectiveBudget, LimitExceeded};
use crate::policy::Mode;
use crate::provider::{FAILURES_TO_OPEN, KEY_RETRY};
use crate::telemetry::AlertType;
use crate::types::{Name, Subject, Time, Window, describe_reset};

const QUIET_FOR: Duration = Duration::from_hours(1);
const RUNAWAY_WITHIN: Duration = Duration::from_mins(1);
const PROVIDER_LIMITS_BORNE: i64 = 9;
const PROVIDER_LIMITS_WITHIN: Duration = Duration::from_mins(5);
const MAX_QUOTED_CHARS: usize = 500;

#[derive(Clone, Copy, Debug)]
pub enum Trigger<'a> {
    Threshold {
        budget: &'a EffectiveBudget,
        used: i64,
        size: i64,
    },
    Exhausted {
        budget: &'a EffectiveBudget,
        used: i64,
    },
    AtRisk {
        budget: &'a EffectiveBudget,
        at_risk: i64,
    },
    GovernorRefused(&'a LimitExceeded),
    Loop {
        user: &'a Name,
        times: u32,
        is_blocked: bool,
    },
    /// An attempt met a 429. Here and below, `deployment` is the provider's name, unless that is ambiguous.
    ProviderLimited {
        deployment: &'a str,
    },
    KeyRefused {
        provider: &'a str,
        /// Which of its keys, in words.
        key: &'a str,
        model: &'a str,
        lacks_credit: bool,
    },
    ProviderDown {
        deployment: &'a str,
        model: &'a str,
        cause: &'a str,
    },
    AboveHold(&'a Settlement),
    StoreFailed(&'a str),
    ReloadFailed(&'a str),
    MissingPlan(&'a str),
    BatchEnded(&'a Batch),
    BatchStuck {
        batch: &'a Batch,
        refusal: &'a LimitExceeded,
    },
}

/// Events with the same topic raise one alert between them.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Topic {
    pub kind: AlertType,
    pub subject: Subject,
    pub about: Name,
    pub period_start: Time,
}

/// For a trigger that raises an alert only when many come together.
#[derive(Clone, Copy, Debug)]
pub(super) struct Streak {
    /// What this event adds.
    pub amount: i64,
    /// The largest sum that raises no alert.
    pub borne: i64,
    pub within: Duration,
}

impl Trigger<'_> {
    pub(super) fn topic(&self) -> Topic {
        let (kind, subject) = match *self {
            Self::Threshold { budget, .. } => (AlertType::Threshold, budget.subject.clone()),
            Self::Exhausted { budget, .. } => (AlertType::Exhausted, budget.subject.clone()),
            Self::AtRisk { budget, .. } => (AlertType::AtRisk, budget.subject.clone()),
            Self::GovernorRefused(refusal) => (AlertType::Runaway, refusal.subject.clone()),
            Self::Loop { user, .. } => (AlertType::Loop, Subject::User(user.clone())),
            Self::ProviderLimited { .. } => (AlertType::ProviderLimits, Subject::Global),
            Self::KeyRefused { .. } => (AlertType::KeyRefused, Subject::Global),
            Self::ProviderDown { .. } => (AlertType::ProviderDown, Subject::Global),
            Self::AboveHold(_) => (AlertType::AboveHold, Subject::Global),
            Self::StoreFailed(_) => (AlertType::StoreFailure, Subject::Global),
            Self::ReloadFailed(_) => (AlertType::ReloadFailure, Subject::Global),
            Self::MissingPlan(_) => (AlertType::MissingPlan, Subject::Global),
            Self::BatchEnded(batch) => (AlertType::BatchEnded, Subject::User(batch.owner.user.clone())),
            Self::BatchStuck { batch, .. } => (AlertType::BatchStuck, Subject::User(batch.owner.user.clone())),
        };
        let about = match *self {
            Self::BatchEnded(batch) | Self::BatchStuck { batch, .. } => batch.public_id(),
            Self::ReloadFailed(mistake) => mistake.into(),
            Self::KeyRefused { provider, key, .. } => [provider, key].join(" ").into(),
            _ => self.limit().map(Name::as_str).or(self.culprit()).unwrap_or_default().into(),
        };
        Topic { kind, subject, about, period_start: self.period().map_or(Time::EPOCH, |it| it.start) }
    }

    /// The period in which it is raised only once.
    pub(super) fn period(&self) -> Option<Window> {
        self.budget().map(|budget| budget.window)
    }

    fn budget(&self) -> Option<&EffectiveBudget> {
        match self {
            Self::Threshold { budget, .. } | Self::Exhausted { budget, .. } | Self::AtRisk { budget, .. } => {
                Some(budget)
            }
            _ => None,
        }
    }

    pub(super) fn quiet_until(&self, now: Time) -> Time {
        if let Self::BatchStuck { .. } = self {
            return now + COMPLETION_WINDOW;
        }
        // A call can settle after its period has ended.
        self.period().map_or(now, |period| period.end.max(now)) + QUIET_FOR
    }

    pub(super) fn streak(&self) -> Option<Streak> {
        let (amount, borne, within) = match self {
            Self::GovernorRefused(refusal) => (refusal.asked, refusal.limit_amount, RUNAWAY_WITHIN),
            Self::ProviderLimited { .. } => (1, PROVIDER_LIMITS_BORNE, PROVIDER_LIMITS_WITHIN),
            _ => return None,
        };
        Some(Streak { amount, borne, within })
    }

    pub(super) fn limit(&self) -> Option<&Name> {
        match self {
            Self::GovernorRefused(refusal) | Self::BatchStuck { refusal, .. } => Some(&refusal.limit),
            _ => self.budget().map(|budget| &budget.rule.name),
        }
    }

    /// The provider, model or plan that it is about.
    pub(super) fn culprit(&self) -> Option<&str> {
        match *self {
            Self::ProviderLimited { deployment } | Self::ProviderDown { deployment, .. } => Some(deployment),
            Self::KeyRefused { provider, .. } => Some(provider),
            Self::AboveHold(Settlement { call, .. }) => {
                call.decision.pattern.as_ref().or(call.decision.model.as_ref()).map(Name::as_str)
            }
            Self::MissingPlan(plan) => Some(plan),
            _ => None,
        }
    }

    pub(super) fn text(&self) -> String {
        let culprit = quoted(self.culprit().unwrap_or_default());
        match *self {
            Self::Threshold { budget, used, size } => {
                let (who, rule) = (describe(&budget.subject), &budget.rule);
                let (used, size) = (rule.measure.show(used), rule.measure.show(size));
                format!("{who} has used {used} of {size} in the budget {}.{}", quoted(&rule.name), outlook(budget))
            }
            Self::Exhausted { budget, used } if used < budget.limit => {
                let (who, rule) = (describe(&budget.subject), &budget.rule);
                format!(
                    "{who} was refused a call by the budget {}, with {} of {} used. The rest is at risk, or too \
                     little for that call.{}",
                    quoted(&rule.name),
                    rule.measure.show(used),
                    rule.measure.show(budget.limit),
                    outlook(budget)
                )
            }
            Self::Exhausted { budget, used } => {
                let (who, rule) = (describe(&budget.subject), &budget.rule);
                let used = rule.measure.show(used);
                format!("{who} has spent the budget {}, at {used}.{}", quoted(&rule.name), outlook(budget))
            }
            Self::AtRisk { budget, at_risk } => format!(
                "{} is at risk, which is over a tenth of the global budget {} of {}. Providers may have billed it for \
                 calls that ended with no usage, so the budget counts it. See `spendgate at-risk list`.{}",
                budget.rule.measure.show(at_risk),
                quoted(&budget.rule.name),
                budget.rule.measure.show(budget.limit),
                outlook(budget)
            ),
            Self::GovernorRefused(refusal) => format!(
                "{} looks like a runaway: within a minute, the governor {} refused more than its burst of {}.",
                describe(&refusal.subject),
                quoted(&refusal.limit),
                refusal.measure.show(refusal.limit_amount),
            ),
            Self::Loop { user, times, is_blocked } => format!(
                "User {} has sent the same request more than {times} times. {}",
                quoted(user),
                if is_blocked { "That request is now blocked." } else { "It is still being served." },
            ),
            Self::ProviderLimited { .. } => format!(
                "The provider {culprit} answered 429 more than {PROVIDER_LIMITS_BORNE} times in {} minutes. \
                 Calls are being moved or retried, which may slow them; ask it for a higher limit.",
                PROVIDER_LIMITS_WITHIN.as_secs() / 60,
            ),
            Self::KeyRefused { key, model, lacks_credit, .. } => format!(
                "The provider {culprit} refused {key} for {}, as it {}. Calls that have anywhere else to go leave it \
                 out, and try it again every {} s.",
                quoted(model),
                if lacks_credit { "has no credit" } else { "is not valid or lacks access" },
                KEY_RETRY.as_secs(),
            ),
            Self::ProviderDown { model, cause, .. } => format!(
                "The provider {culprit} failed {FAILURES_TO_OPEN} calls to {} in a row ({cause}). Calls go elsewhere, or \
                 wait, until it answers one. `spendgate check --live` may show why.",
                quoted(model),
            ),
            Self::AboveHold(Settlement { call, charge, .. }) => format!(
                "A call to {culprit} on {} cost {}, but only {} was held, so a budget could be overrun. \
                 See `spendgate explain {}`.",
                quoted(call.decision.deployment.as_ref().or(call.decision.provider.as_ref()).map_or("", Name::as_str)),
                charge.cost,
                call.decision.hold,
                call.id
            ),
            Self::StoreFailed(cause) => format!("Spend can't be checked or recorded: {}", quoted(cause)),
            Self::ReloadFailed(mistake) => {
                format!("A reload failed, so the last good settings stay in force: {}", quoted(mistake))
            }
            Self::MissingPlan(_) => {
                format!("The stored plan {culprit} is not in the policy, so its customers get the default plan.")
            }
            Self::BatchEnded(batch @ Batch { progress, .. }) => format!(
                "The batch {} of user {} has ended as {}: {} of {} lines succeeded, for {}.",
                quoted(&batch.public_id()),
                quoted(&batch.owner.user),
                batch.status().as_str(),
                progress.succeeded,
                progress.total,
                progress.cost,
            ),
            Self::BatchStuck { batch, refusal } => format!(
                "The batch {} of user {} is waiting for the budget {}, with {} of {} lines left. A top-up lets it go \
                 on. Its window ends at {}.{}",
                quoted(&batch.public_id()),
                quoted(&batch.owner.user),
                quoted(&refusal.limit),
                batch.progress.left(),
                batch.progress.total,
                batch.expires_at,
                describe_reset(refusal.resets_at),
            ),
        }
    }
}

fn describe(subject: &Subject) -> String {
    let name = quoted(subject.name());
    match subject {
        Subject::User(_) | Subject::OrgOfOne(_) => format!("User {name}"),
        Subject::Org(_) => format!("Org {name}"),
        Subject::Key(_) => format!("Key {name}"),
        Subject::Run { user, .. } => format!("Run {name} of user {}", quoted(user)),
        Subject::Ip(_) => format!("Address {name}"),
        Subject::Global => "The whole service".to_owned(),
    }
}

fn outlook(budget: &EffectiveBudget) -> String {
    let soft = if budget.rule.mode == Mode::Soft { " It is soft, so no call is refused." } else { "" };
    format!("{soft}{}", describe_reset(budget.window.resets_at()))
}

/// Slack shows this as it is: it can't mention anyone, link anywhere, or leave its quotes.
fn quoted(text: &str) -> String {
    let tame = |letter: char| match letter {
        '`' => '\'',
        _ if letter.is_control() => ' ',
        _ => letter,
    };
    let tamed: String = text.chars().take(MAX_QUOTED_CHARS).map(tame).collect();
    format!("`{}`", tamed.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;"))
}

/// Undoes the escapes of `quoted`.
pub(super) fn from_slack_markup(text: &str) -> String {
    text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")
}
