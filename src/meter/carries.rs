//! Finding what each budget with a rollover carries into its period, once for each subject and period.

use std::sync::Arc;
use std::time::Duration;

use moka::policy::EvictionPolicy;
use moka::sync::Cache;

use super::usage_reader::UsageReader;
use crate::accounting::CounterKey;
use crate::accounts::{Accounts, account_history};
use crate::counters::StoreError;
use crate::db::{Connection, DbError};
use crate::ledger::{last_calls, policy_versions, stored_balances};
use crate::limits::{Caller, Carry, EffectiveBudget, LastCall, LookBack, PastPeriod, PastTerms, account_holder};
use crate::policy::Policy;
use crate::types::{Name, Scope, Subject, Time, Window};

const MAX_CARRIES: u64 = 100_000;
const MAX_POLICIES: u64 = 64;

pub(super) struct Carries {
    /// By the budget's subject, signature and period, and the caller's plan.
    known: Cache<(Subject, u64, Window, Name), Carry, foldhash::fast::RandomState>,
    /// By the number of their version. `None` for one that this release can't read.
    past_policies: Cache<i64, Option<Arc<Policy>>>,
}

impl Carries {
    pub fn new() -> Self {
        let known = Cache::builder().max_capacity(MAX_CARRIES).eviction_policy(EvictionPolicy::lru());
        Self { known: known.build_with_hasher(<_>::default()), past_policies: Cache::new(MAX_POLICIES) }
    }

    pub fn forget(&self) {
        self.known.invalidate_all();
    }

    /// What the period before the budget's own left unspent.
    pub async fn unspent(
        &self,
        (accounts, usage): (&Accounts, &UsageReader),
        caller: &Caller,
        budget: &EffectiveBudget,
        now: Time,
    ) -> Result<i64, StoreError> {
        let key = (budget.subject.clone(), budget.rule.selector.signature, budget.window, caller.plan.name.clone());
        let known = self.known.get(&key);
        if let Some(carry) = known.as_ref().filter(|carry| carry.is_current(now)) {
            return Ok(carry.unspent);
        }
        let found = async {
            let last = match &known {
                Some(carry) => carry.last.clone(),
                None => self.last_period((accounts, usage), caller, budget, now).await?.map(Arc::new),
            };
            let Some(last) = last else { return Ok(Carry::NOTHING) };
            let used = usage.read(&last.limits()).await?;
            Ok(Carry::new(last, &used, now))
        };
        let carry = match (Box::pin(found).await, known) {
            (Ok(carry), _) => carry,
            // The last figure serves while a store is away.
            (Err(_), Some(carry)) => carry.kept_a_moment(now),
            (Err(error), None) => return Err(error),
        };
        self.known.insert(key, carry.clone());
        Ok(carry.unspent)
    }

    /// Each past period is taken on the schedule, plan, seats, override and policy that it ended with.
    async fn last_period(
        &self,
        (accounts, usage): (&Accounts, &UsageReader),
        caller: &Caller,
        budget: &EffectiveBudget,
        now: Time,
    ) -> Result<Option<PastPeriod>, StoreError> {
        let subject = &budget.subject;
        let first_seen = accounts.first_seen(subject, now).await?;
        let mut look_back = LookBack::new(budget, first_seen);
        if look_back.next_end().is_none() {
            return Ok(None);
        }
        usage.catch_up(subject, budget.window.start).await?;
        let mut sql = usage.db().pool().acquire().await?;
        while let Some(end) = look_back.next_end() {
            let Some(mut period) = self.period_ending(&mut sql, caller, budget, first_seen, end).await? else { break };
            if let Some(due_end) = period.due_end(now) {
                period.reconsider(self.period_ending(&mut sql, caller, budget, first_seen, due_end).await?);
            }
            let balances = stored_balances(&mut sql, subject, &[CounterKey::of_budget(&period.counted())]).await?;
            look_back.add(period, balances.first().map_or(0, |balance| balance.used_parts()));
        }
        Ok(look_back.last_period())
    }

    async fn period_ending(
        &self,
        sql: &mut Connection,
        caller: &Caller,
        budget: &EffectiveBudget,
        first_seen: Time,
        end: Time,
    ) -> Result<Option<PastPeriod>, DbError> {
        let Some(policy) = self.policy_before(sql, end).await? else { return Ok(None) };
        let user = account_history(sql, Scope::User, account_holder(budget, caller)).await?;
        let last_calls = self.last_calls(sql, &budget.subject, end).await?;
        let mut terms = PastTerms { caller, budget, first_seen, end, user, last_calls, orgs: Vec::new() };
        while let Some(org) = terms.next_org() {
            let history = account_history(sql, Scope::Org, Some(&org)).await?;
            terms.orgs.push((org, history));
        }
        Ok(terms.period(&policy))
    }

    /// The subject's last calls before `end`, each marked with whether its plan was the default at the time.
    pub async fn last_calls(
        &self,
        sql: &mut Connection,
        subject: &Subject,
        end: Time,
    ) -> Result<Vec<LastCall>, DbError> {
        let mut calls = last_calls(sql, subject, end).await?;
        for call in &mut calls {
            let then = self.policy_before(sql, call.time + Duration::from_millis(1)).await?;
            call.was_default = then.is_some_and(|then| then.and_trial().any(|it| it.default_plan.name == call.plan));
        }
        Ok(calls)
    }

    async fn policy_before(&self, sql: &mut Connection, time: Time) -> Result<Option<Arc<Policy>>, DbError> {
        let number = policy_versions::number_before(sql, time).await?;
        if let Some(policy) = self.past_policies.get(&number) {
            return Ok(policy);
        }
        let in_force = policy_versions::in_force_with(sql, number).await?;
        let policy = in_force.and_then(|it| it.policy()).map(Arc::new);
        self.past_policies.insert(number, policy.clone());
        Ok(policy)
    }
}
