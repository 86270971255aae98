//! From a caller's names to their accounts, and from those to the limits that bear on them.

use std::sync::Arc;

use super::carries::Carries;
use super::usage_reader::UsageReader;
use crate::accounts::{Accounts, account_history, keys_with_terms};
use crate::config::Settings;
use crate::counters::StoreError;
use crate::db::{Db, DbError};
use crate::events::{Outcome, Row};
use crate::ledger::policy_versions::{latest_number, number_before};
use crate::limits::{Caller, EffectiveLimits, LastCall, Parent, Purpose};
use crate::policy::Policy;
use crate::rollups::{LastLabels, last_labels};
use crate::types::{Account, Key, Name, Scope, Subject, Time};

pub struct LimitFinder {
    accounts: Arc<Accounts>,
    pub(super) usage: UsageReader,
    pub(super) carries: Carries,
}

impl LimitFinder {
    pub(super) fn new(accounts: Arc<Accounts>, usage: UsageReader) -> Arc<Self> {
        Arc::new(Self { accounts, usage, carries: Carries::new() })
    }

    /// For a command, which has no counters.
    pub fn on_database(accounts: Arc<Accounts>, db: Db) -> Arc<Self> {
        Self::new(accounts, UsageReader::Stored(db))
    }

    /// The limits on a caller, in their periods that hold `now`.
    pub(super) async fn of(
        &self,
        policy: &Policy,
        caller: &Caller,
        purpose: Purpose<'_>,
        now: Time,
    ) -> Result<EffectiveLimits, StoreError> {
        let (mut limits, policy) = (EffectiveLimits::new(policy, caller, purpose, now), caller.policy_in(policy));
        for budget in &mut limits.budgets {
            if budget.needs_anchor() {
                budget.anchor(self.accounts.first_seen(&budget.subject, now).await?, policy, now);
            }
            if budget.most_carried > 0 {
                budget.carry(self.carries.unspent((&self.accounts, &self.usage), caller, budget, now).await?);
            }
        }
        Ok(limits)
    }

    /// The same for whoever made this row, under the orgs that it had.
    pub(super) async fn of_row(&self, policy: &Policy, row: &Row, now: Time) -> Result<EffectiveLimits, StoreError> {
        let mut caller = Caller {
            key: row.key.clone().map(|name| Arc::new(Key { name, ..Key::default() })),
            user: row.user.clone(),
            org: row.org.clone(),
            run: row.run.clone(),
            ..Caller::on_plan(policy.default_plan.clone())
        };
        self.load_own_accounts(&mut caller, None).await?;
        for name in row.parents.iter().cloned() {
            caller.parents.push(Parent { account: self.accounts.account(&Subject::Org(name.clone())).await?, name });
        }
        caller.choose_plan(policy, row.plan.as_ref());
        let task = row.task.as_deref().unwrap_or_default();
        let purpose = match &row.credit {
            Some(credit) => Purpose::Credit { task, credit },
            None if row.outcome == Outcome::Adjustment && row.corrects.is_none() => Purpose::Allowance,
            None => Purpose::Call { task },
        };
        self.of(policy, &caller, purpose, now).await
    }

    /// A user or an org as an operator sees it, on the plan and in the org that its next call will likely have. Where
    /// neither a key nor an account has one, that of its last call is taken, unless the stored one has been cleared since.
    pub async fn customer(&self, settings: &Settings, subject: &Subject) -> Result<Caller, StoreError> {
        let (policy, db, is_org) = (&settings.policy, self.usage.db(), matches!(subject, Subject::Org(_)));
        let (mut caller, name) = (Caller::on_plan(policy.default_plan.clone()), Name::from(subject.name()));
        *if is_org { &mut caller.org } else { &mut caller.user } = Some(name.clone());
        self.usage.catch_up(subject, Time::FAR_FUTURE).await?;
        let (call, history) = {
            let mut sql = db.pool().acquire().await?;
            let call = self.carries.last_calls(&mut sql, subject, Time::FAR_FUTURE).await?.into_iter().next();
            (call, account_history(&mut sql, subject.scope(), Some(&name)).await?)
        };
        let last = if is_org { LastLabels::default() } else { last_labels(db, &name, self.accounts.now()).await? };
        let keys = keys_with_terms(&self.accounts, &settings.config, subject, last.key.as_ref()).await?;
        let is_in_use = |key: &Key| {
            let has_its_plan = |call: &LastCall| key.plan.as_ref().is_none_or(|plan| *plan == call.plan);
            call.as_ref().is_none_or(|call| last.key.as_ref() == Some(&key.name) && has_its_plan(call))
        };
        let in_use = keys.iter().map(|(_, key)| key).find(|key| is_in_use(key));
        // One that was made since the last call is a better guess than that call, but not than what is stored.
        let newer = keys.iter().find(|(made_at, _)| call.as_ref().is_some_and(|call| *made_at > call.time));
        let key = newer.map(|(_, key)| key).or(in_use).cloned().unwrap_or_default();

        let call_unless_changed = |field: fn(&Account) -> Option<&Name>| {
            call.as_ref().filter(|call| !history.has_changed(call.time, Time::FAR_FUTURE, field))
        };
        // One whose every call was refused has no last call, but the sums have what those named.
        let refused = Some(last).filter(|_| call.is_none() && history.0.is_empty()).unwrap_or_default();
        let in_same_org = call_unless_changed(|account| account.org.as_ref());
        let named_org = key.org.filter(|_| key.user.is_some()).or(in_same_org.and_then(|call| call.org.clone()));
        self.load_accounts(&mut caller, named_org.or(refused.org)).await?;
        let on_same_plan = in_same_org.and(call_unless_changed(|account| account.plan.as_ref()));
        let named = key.plan.as_ref().or(on_same_plan.and_then(LastCall::named_plan)).or(refused.plan.as_ref());
        caller.choose_plan(policy, named);
        // The plan of the key in use wins over a user's stored one, but an org's own limits are those of its stored plan.
        if let Some(plan) = in_use.and_then(|key| key.plan.as_ref()).filter(|_| !is_org) {
            caller.plan = caller.policy_in(policy).plan_or_default(plan).clone();
        }
        Ok(caller)
    }

    /// Whether the policy, or the terms of the caller's user or org, have changed since then.
    pub(super) async fn has_new_terms(&self, caller: &Caller, since: Time) -> Result<bool, DbError> {
        let mut sql = self.usage.db().pool().acquire().await?;
        let user = account_history(&mut sql, Scope::User, caller.user.as_ref()).await?;
        let org = account_history(&mut sql, Scope::Org, caller.org.as_ref()).await?;
        let (then, latest) = (number_before(&mut sql, since).await?, latest_number(&mut sql).await?);
        // The first version changed nothing.
        Ok(latest > then.max(1) || user.0.iter().chain(&org.0).any(|(changed_at, _)| *changed_at >= since))
    }

    /// Finds the caller's org, the orgs above that, and all their accounts.
    pub(super) async fn load_accounts(&self, caller: &mut Caller, named_org: Option<Name>) -> Result<(), DbError> {
        self.load_own_accounts(caller, named_org).await?;
        let mut next = caller.org_account.as_ref().and_then(|account| account.parent.clone());
        // Accounts are cached one by one, so for a moment after a move they may seem to form a cycle.
        let is_new =
            |name: &Name, it: &Caller| it.org.iter().chain(it.parents.iter().map(|it| &it.name)).all(|it| it != name);
        while let Some(name) = next.filter(|name| is_new(name, caller)) {
            let account = self.accounts.account(&Subject::Org(name.clone())).await?;
            next = account.parent.clone();
            caller.parents.push(Parent { name, account });
        }
        Ok(())
    }

    async fn load_own_accounts(&self, caller: &mut Caller, named_org: Option<Name>) -> Result<(), DbError> {
        if let Some(user) = &caller.user {
            caller.user_account = Some(self.accounts.account(&Subject::User(user.clone())).await?);
        }
        caller.org = caller.org.clone().or_else(|| caller.stored_org().cloned()).or(named_org);
        if let Some(org) = &caller.org {
            caller.org_account = Some(self.accounts.account(&Subject::Org(org.clone())).await?);
        }
        Ok(())
    }
}
