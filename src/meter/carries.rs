//! Finding what each budget with a rollover carries into its period, once for each subject and period.

use std::sync::Arc;

use moka::policy::EvictionPolicy;
use moka::sync::Cache;

use super::usage_reader::UsageReader;
use crate::accounting::CounterKey;
use crate::accounts::{Accounts, past_terms};
use crate::counters::StoreError;
use crate::db::{Connection, DbError};
use crate::ledger::{last_call, policy_versions, stored_balances};
use crate::limits::{AccountHistory, Caller, Carry, EffectiveBudget, LimitUsage, LookBack, PastTerms, account_holders};
use crate::policy::Policy;
use crate::types::{Scope, Subject, Time, Window};

const MAX_CARRIES: u64 = 100_000;
const MAX_POLICIES: u64 = 64;

pub(super) struct Carries {
    /// By the budget's subject, signature and period.
    known: Cache<(Subject, u64, Window), Carry, foldhash::fast::RandomState>,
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
        (policy, caller): (&Policy, &Caller),
        budget: &EffectiveBudget,
        now: Time,
    ) -> Result<i64, StoreError> {
        let key = (budget.subject.clone(), budget.rule.selector.signature, budget.window);
        let known = self.known.get(&key);
        if let Some(carry) = known.filter(|carry| carry.is_current(now)) {
            return Ok(carry.unspent);
        }
        let found = async {
            let allowed = match known {
                Some(carry) => carry.allowed,
                None => self.last_allowance((accounts, usage), (policy, caller), budget, now).await?,
            };
            let mut last = LimitUsage::default();
            if allowed > 0 {
                last = usage.read(&budget.last_period(policy)).await?;
            }
            Ok(Carry::new(allowed, &last, budget, now))
        };
        let carry = match (Box::pin(found).await, known) {
            (Ok(carry), _) => carry,
            // The last figure serves while a store is away.
            (Err(_), Some(carry)) => carry.kept_a_moment(now),
            (Err(error), None) => return Err(error),
        };
        self.known.insert(key, carry);
        Ok(carry.unspent)
    }

    /// Each past period is taken on the plan, seats, override and policy that it ended with.
    async fn last_allowance(
        &self,
        (accounts, usage): (&Accounts, &UsageReader),
        (policy, caller): (&Policy, &Caller),
        budget: &EffectiveBudget,
        now: Time,
    ) -> Result<i64, StoreError> {
        let subject = &budget.subject;
        let first_seen = accounts.first_seen(subject, now).await?;
        if budget.window.start <= first_seen {
            return Ok(0);
        }
        let mut look_back = LookBack::new(budget, first_seen);
        usage.catch_up(subject, budget.window.start).await?;
        let (mut sql, [user, org]) = (usage.db().pool().acquire().await?, account_holders(budget, caller));
        let user = past_terms(&mut sql, Scope::User, user).await?;
        let org = past_terms(&mut sql, Scope::Org, org).await?;
        let past = PastTerms { caller, user: AccountHistory(&user), org: AccountHistory(&org) };
        while let Some(period) = look_back.next_period(policy) {
            let Some(then) = self.policy_before(&mut sql, period.window.end).await? else { break };
            let call = last_call(&mut sql, subject, period.window.end).await?;
            let terms = past.of(period, &then, call.as_ref().map(|call| (call.time, &call.plan)));
            let balances = stored_balances(&mut sql, subject, &[CounterKey::of_budget(period)]).await?;
            look_back.add(terms.as_ref(), balances.first().map_or(0, |balance| balance.used_parts()));
        }
        Ok(look_back.last_allowance())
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
