//! From a key and what a call says of itself to a user, an org and a plan.

use std::sync::Arc;

use super::credential::Credential;
use super::error::{Denial, MeterError};
use super::limit_finder::LimitFinder;
use crate::accounts::{Accounts, Membership, Owners};
use crate::alerts::{Alerts, Trigger};
use crate::config::Settings;
use crate::db::DbError;
use crate::events::Attribution;
use crate::limits::Caller;
use crate::policy::{Policy, Task, unknown_name};
use crate::telemetry::Clock;
use crate::types::{Key, Name, Subject, Usual, allows_model};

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

    /// The one that the caller is under.
    pub fn policy(&self) -> &Policy {
        self.caller.policy_in(&self.settings.policy)
    }

    pub(super) fn attribute(&self, who: &mut Attribution) {
        self.caller.attribute(who);
        who.policy = self.policy().version.clone();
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

/// Works out who is calling.
pub struct Identifier {
    pub owners: Owners,
    pub accounts: Arc<Accounts>,
    pub(super) limits: Arc<LimitFinder>,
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
            Some(user) => CallerLabels {
                user: Some(user.clone()),
                org: key.usual.org.clone(),
                plan: key.usual.plan.clone().filter(|plan| policy.has_plan(plan)),
                run: named.run.clone(),
                ip: None,
            },
            None => named.clone(),
        };
        let is_anonymous = named.user.is_none();
        let mut caller = Caller {
            user: Some(named.user.unwrap_or_else(|| key.unnamed_user())),
            org: key.org.clone(),
            run: named.run,
            ip: named.ip.or_else(|| Some(address.clone())),
            key: Some(key),
            ..Caller::on_plan(policy.default_plan.clone())
        };
        self.limits.load_accounts(&mut caller, named.org).await?;
        let own = caller.policy_in(policy);
        if let Some(plan) = named.plan.as_ref().filter(|&plan| !policy.has_plan(plan)) {
            return Err(MeterError::Invalid(format!(
                "The call names an {}",
                unknown_name("plan", plan, own.plans.keys())
            )));
        }
        caller.choose_plan(policy, named.plan.as_ref().or(is_anonymous.then_some(&own.anonymous_plan.name)));
        for missing in caller.stored_plans().filter(|&plan| !own.plans.contains_key(plan)) {
            self.alerts.note(&Trigger::MissingPlan(missing));
        }
        match self.membership(&caller).await? {
            Membership::Outsider => Err(MeterError::outsider()),
            Membership::Joined | Membership::MayJoin => Ok(caller),
        }
    }

    /// The org and the plan of the user's last call, where none is stored. An app may name them on each call. A richer plan
    /// than the default is left out, since a key would keep it after the app had taken it away.
    pub async fn usual(&self, settings: &Settings, user: &Name) -> Result<Usual, MeterError> {
        let caller = self.limits.customer(settings, &Subject::User(user.clone())).await?;
        let (policy, plan) = (caller.policy_in(&settings.policy), &caller.plan.name);
        let is_named = caller.assigned_plan().is_none() && *plan != policy.default_plan.name;
        let org = caller.org.clone().filter(|_| caller.stored_org().is_none());
        Ok(Usual { org, plan: (is_named && policy.is_as_strict_as_default(plan)).then(|| plan.clone()) })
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
}
