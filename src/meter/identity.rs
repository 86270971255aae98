//! From a key and what a call says of itself to a user, an org and a plan.

use std::sync::Arc;

use super::credential::Credential;
use super::error::{Denial, MeterError};
use crate::accounts::{Accounts, Membership, Owners};
use crate::alerts::{Alerts, Trigger};
use crate::config::Settings;
use crate::counters::StoreError;
use crate::db::DbError;
use crate::events::{Attribution, Outcome, Row};
use crate::limits::{Caller, EffectiveLimits, Purpose};
use crate::policy::{Plan, Policy, Task, unknown_name};
use crate::telemetry::Clock;
use crate::types::{Key, Name, Subject, Time, allows_model};

/// What a call says about who is behind it.
#[derive(Clone, Debug, Default)]
pub struct CallerLabels {
    pub user: Option<Name>,
    pub org: Option<Name>,
    pub plan: Option<Name>,
    pub run: Option<Name>,
    pub ip: Option<Name>,
}

/// Who is calling and for what, and all that this was worked out from.
pub struct Identity {
    pub caller: Caller,
    pub task: Arc<Task>,
    pub credential: Credential,
    pub named: CallerLabels,
    pub settings: Arc<Settings>,
}

impl Identity {
    /// Whether the key's, the plan's and the task's lists all allow a model.
    pub fn may_use(&self, model: &str) -> bool {
        allows_model(self.task.models.as_deref(), model) && self.caller.may_use(model)
    }

    /// Writes what can change while a call waits.
    pub(super) fn attribute(&self, who: &mut Attribution) {
        (who.org, who.plan) = (self.caller.org.clone(), Some(self.caller.plan.name.clone()));
        who.policy = self.settings.policy.version.clone();
    }

    pub fn check_task(&self) -> Result<(), Denial> {
        match self.caller.key.as_ref().and_then(|key| key.tasks.as_ref()) {
            Some(allowed) if !allowed.contains(&self.task.name) => {
                Err(Denial::Forbidden(format!("This key may not be used for the task `{}`.", self.task.name)))
            }
            _ => Ok(()),
        }
    }

    pub fn check_model(&self, model: &str) -> Result<(), Denial> {
        if self.may_use(model) {
            return Ok(());
        }
        let within = if self.caller.may_use(model) { "for this task" } else { "with this key and plan" };
        Err(Denial::Forbidden(format!("The model `{model}` is not available {within}.")))
    }
}

/// Works out who is calling, and which limits bear on them.
pub struct Identifier {
    pub owners: Owners,
    pub accounts: Arc<Accounts>,
    pub(super) alerts: Arc<Alerts>,
    pub(super) clock: Clock,
}

impl Identifier {
    /// A number that changes whenever a key or an account does.
    pub fn accounts_version(&self) -> u64 {
        self.accounts.version()
    }

    /// `address` is the connection's.
    pub async fn identify(
        &self,
        policy: &Policy,
        key: Arc<Key>,
        named: &CallerLabels,
        address: &Name,
    ) -> Result<Caller, MeterError> {
        let named = match &key.user {
            Some(user) => CallerLabels { user: Some(user.clone()), run: named.run.clone(), ..CallerLabels::default() },
            None => named.clone(),
        };
        let unassigned_plan = match &named.plan {
            Some(plan) => policy.plans.get(plan).ok_or_else(|| {
                MeterError::Invalid(format!("The call names an {}", unknown_name("plan", plan, policy.plans.keys())))
            })?,
            None if named.user.is_none() => &policy.anonymous_plan,
            None => &policy.default_plan,
        };
        let user = named.user.unwrap_or_else(|| key.unnamed_user());
        let caller = Caller {
            user: Some(user),
            org: key.org.clone(),
            run: named.run,
            ip: named.ip.or_else(|| Some(address.clone())),
            key: Some(key),
            ..Caller::on_plan(unassigned_plan.clone())
        };
        let caller = self.with_accounts(policy, caller, named.org).await?;
        match self.membership(&caller).await? {
            Membership::Outsider => Err(MeterError::outsider()),
            Membership::Joined | Membership::MayJoin => Ok(caller),
        }
    }

    /// Whether the user is in the org that an app key is pinned to. Any other key speaks for whom it names.
    pub async fn membership(&self, caller: &Caller) -> Result<Membership, DbError> {
        let key = caller.key.as_ref().filter(|key| key.is_pinned_app_key());
        let (Some(key), Some(user), Some(org)) = (key, &caller.user, &caller.org) else {
            return Ok(Membership::Joined);
        };
        let is_member = match caller.stored_org() {
            _ if user.starts_with(Key::UNNAMED_USER_PREFIX) => *user == key.unnamed_user(),
            Some(stored) => stored == org,
            None => return Box::pin(self.owners.membership(user, org, self.clock.now())).await,
        };
        Ok(if is_member { Membership::Joined } else { Membership::Outsider })
    }

    /// The limits on a caller, in their periods that hold `now`.
    pub(super) async fn limits(
        &self,
        policy: &Policy,
        caller: &Caller,
        purpose: Purpose<'_>,
        now: Time,
    ) -> Result<EffectiveLimits, StoreError> {
        let mut limits = EffectiveLimits::new(policy, caller, purpose, now);
        for budget in limits.budgets.iter_mut().filter(|budget| budget.needs_anchor()) {
            let first_seen = self.accounts.first_seen(&budget.subject, now).await?;
            budget.anchor(first_seen, policy, now);
        }
        Ok(limits)
    }

    /// The same for whoever made this row.
    pub(super) async fn limits_of_row(
        &self,
        policy: &Policy,
        row: &Row,
        now: Time,
    ) -> Result<EffectiveLimits, StoreError> {
        let plan = row.plan.as_ref().and_then(|plan| policy.plans.get(plan)).unwrap_or(&policy.default_plan);
        let caller = Caller {
            key: row.key.clone().map(|name| Arc::new(Key { name, ..Key::default() })),
            user: row.user.clone(),
            org: row.org.clone(),
            run: row.run.clone(),
            ..Caller::on_plan(plan.clone())
        };
        let task = row.task.as_deref().unwrap_or_default();
        let purpose = match &row.credit {
            Some(credit) => Purpose::Credit { task, credit },
            None if row.outcome == Outcome::Adjustment && row.corrects.is_none() => Purpose::Allowance,
            None => Purpose::Call { task },
        };
        let caller = self.with_accounts(policy, caller, None).await?;
        self.limits(policy, &caller, purpose, now).await
    }

    /// A user or an org as an operator sees it. Where no plan or org is stored, those that `call` named are taken.
    pub(super) async fn customer(
        &self,
        policy: &Policy,
        subject: &Subject,
        call: Option<&Row>,
    ) -> Result<Caller, DbError> {
        let named_plan = call.and_then(|call| policy.plans.get(call.plan.as_ref()?));
        let mut caller = Caller::on_plan(named_plan.unwrap_or(&policy.default_plan).clone());
        match subject {
            Subject::Org(org) => caller.org = Some(org.clone()),
            user => caller.user = Some(user.name().into()),
        }
        self.with_accounts(policy, caller, call.and_then(|call| call.org.clone())).await
    }

    async fn with_accounts(
        &self,
        policy: &Policy,
        mut caller: Caller,
        named_org: Option<Name>,
    ) -> Result<Caller, DbError> {
        if let Some(user) = &caller.user {
            caller.user_account = Some(self.accounts.account(&Subject::User(user.clone())).await?);
        }
        caller.org = caller.org.clone().or_else(|| caller.stored_org().cloned()).or(named_org);
        if let Some(org) = &caller.org {
            caller.org_account = Some(self.accounts.account(&Subject::Org(org.clone())).await?);
        }
        if let Some(assigned) = caller.assigned_plan() {
            caller.plan = self.stored_plan(policy, assigned).clone();
        }
        // An org's own limits come from its stored plan, whatever its member's is.
        if let Some(of_org) = caller.org_account.as_ref().and_then(|account| account.plan.as_ref()) {
            self.stored_plan(policy, of_org);
        }
        Ok(caller)
    }

    fn stored_plan<'a>(&self, policy: &'a Policy, name: &Name) -> &'a Arc<Plan> {
        policy.plans.get(name).unwrap_or_else(|| {
            self.alerts.note(&Trigger::MissingPlan(name));
            &policy.default_plan
        })
    }
}
