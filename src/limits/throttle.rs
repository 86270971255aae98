//! Governors, pace and concurrency caps: the limits that delay a call and never change it.

use std::time::Duration;

use super::{Bucket, Cause, EffectiveLimits, LimitExceeded, LimitUsage};
use crate::events::{BucketTake, Takes};
use crate::policy::{Filter, Flow, Governor, Measure, Mode};

/// A line of a batch leaves a governor's burst, divided by this, for calls whose callers are waiting.
const RESERVE_DIVISOR: i64 = 10;

/// How many more calls the governors of requests and the concurrency caps would let through now, whatever their size.
/// If they would let none through, it gives the refusal. With no `model`, it asks only the limits on every model.
pub fn room_for_calls(
    limits: &EffectiveLimits,
    limit_usage: &LimitUsage,
    model: Option<&str>,
) -> Result<i64, Box<LimitExceeded>> {
    let counts_call = |filter: &Filter| model.map_or(filter.models.is_none(), |model| filter.has_model(model));
    let mut throttle = Throttle::new(limits, limit_usage, false);
    // Every call has a token, so a governor of those that is in debt refuses it.
    let takes_one = |rule: &Governor| matches!(rule.measure, Measure::Requests | Measure::Tokens);
    throttle.governors(None, |rule, _| (takes_one(rule) && counts_call(&rule.filter)).into());
    throttle.concurrency(counts_call);
    throttle.finish()?;

    let binds = |mode, filter| mode == Mode::Hard && counts_call(filter);
    let requests = (limits.governors.iter().zip(&limit_usage.buckets))
        .filter(|(it, _)| it.rule.measure == Measure::Requests && binds(it.rule.mode, &it.rule.filter))
        .map(|(_, bucket)| bucket.left());
    let slots = (limits.concurrency.iter().zip(&limit_usage.running))
        .filter(|(it, _)| binds(it.rule.mode, &it.rule.filter))
        .map(|(cap, running)| cap.limit - running);
    Ok(requests.chain(slots).min().unwrap_or(i64::MAX))
}

/// Collects what a call would take from each throttle, and the refusal with the longest wait.
pub(super) struct Throttle<'a> {
    limits: &'a EffectiveLimits,
    limit_usage: &'a LimitUsage,
    /// Treat limits in `observe` mode as hard.
    rehearsal: bool,
    /// Whether the call must leave a reserve in each bucket, as a line of a batch does.
    pub leaves_reserve: bool,
    taken: Takes,
    refusal: Option<Box<LimitExceeded>>,
}

impl<'a> Throttle<'a> {
    pub fn new(limits: &'a EffectiveLimits, limit_usage: &'a LimitUsage, rehearsal: bool) -> Self {
        Self { limits, limit_usage, rehearsal, leaves_reserve: false, taken: Takes::default(), refusal: None }
    }

    /// `model` is absent for a credit. `amount_of` is given each governor and its burst.
    pub fn governors(&mut self, model: Option<&str>, amount_of: impl Fn(&Governor, i64) -> i64) {
        for (governor, &bucket) in self.limits.governors.iter().zip(&self.limit_usage.buckets) {
            let rule = &governor.rule;
            if model.is_none_or(|model| rule.filter.has_model(model)) {
                let take = BucketTake {
                    subject: governor.subject.clone(),
                    name: rule.name.clone(),
                    measure: rule.measure.clone(),
                    rate: governor.rate,
                    burst: governor.burst,
                    amount: amount_of(rule, governor.burst),
                };
                self.take(take, bucket, self.enforces(rule.mode));
            }
        }
    }

    /// A pace spreads calls evenly, so its bucket holds one.
    pub fn pace(&mut self, budget_index: usize, rate: Flow) {
        let budget = &self.limits.budgets[budget_index];
        let bucket = self.limit_usage.budgets[budget_index].pace.refilled(rate, 1, self.limits.now);
        let (subject, name) = (budget.subject.clone(), budget.rule.name.clone());
        let take = BucketTake { subject, name, measure: Measure::Requests, rate, burst: 1, amount: 1 };
        self.take(take, bucket, budget.rule.mode != Mode::Observe || self.rehearsal);
    }

    pub fn concurrency(&mut self, counts_call: impl Fn(&Filter) -> bool) {
        for (cap, &running) in self.limits.concurrency.iter().zip(&self.limit_usage.running) {
            if !counts_call(&cap.rule.filter) {
                continue;
            }
            self.taken.slots.push((cap.subject.clone(), cap.rule.name.clone()));
            if running >= cap.limit && self.enforces(cap.rule.mode) && self.refusal.is_none() {
                let (limit, counts) = ((&cap.rule.name, &cap.subject), (running, cap.limit));
                self.refusal =
                    Some(LimitExceeded::by_throttle(Cause::TooManyAtOnce, limit, &Measure::Requests, counts));
            }
        }
    }

    pub fn finish(self) -> Result<Takes, Box<LimitExceeded>> {
        self.refusal.map_or(Ok(self.taken), Err)
    }

    fn enforces(&self, mode: Mode) -> bool {
        mode == Mode::Hard || (mode == Mode::Observe && self.rehearsal)
    }

    /// A bucket that isn't enforced is still left alone by the calls it would have refused.
    fn take(&mut self, take: BucketTake, bucket: Bucket, enforced: bool) {
        let reserve = match self.leaves_reserve && take.amount > 0 {
            true => (take.burst / RESERVE_DIVISOR).max(1).min(take.burst - take.amount).max(0),
            false => 0,
        };
        let cause = match bucket.wait_for(take.amount + reserve, take.rate) {
            Duration::ZERO => return self.taken.buckets.push(take),
            _ if take.amount > take.burst => Cause::OverBurst,
            wait => Cause::TooFast { wait },
        };
        let wait = |cause| if let Cause::TooFast { wait } = cause { wait } else { Duration::MAX };
        if enforced && self.refusal.as_ref().is_none_or(|earlier| wait(cause) > wait(earlier.cause)) {
            let counts = (take.burst - bucket.left(), take.burst);
            let mut refusal = LimitExceeded::by_throttle(cause, (&take.name, &take.subject), &take.measure, counts);
            (refusal.asked, refusal.refill_per_call) =
                (take.amount, Bucket::default().wait_for(take.amount, take.rate));
            self.refusal = Some(refusal);
        }
    }
}
