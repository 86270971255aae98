//! Who is calling, and on which plan.

use std::sync::Arc;

use crate::events::Attribution;
use crate::policy::{Plan, Policy};
use crate::types::{Account, Key, Name, Scope, Subject, allows_model};

#[derive(Clone, Debug)]
pub struct Caller {
    /// The key of the call. It is absent when an operator looks at an account, and for an org's so is `user`.
    pub key: Option<Arc<Key>>,
    pub user: Option<Name>,
    pub org: Option<Name>,
    pub run: Option<Name>,
    pub ip: Option<Name>,
    pub user_account: Option<Arc<Account>>,
    pub org_account: Option<Arc<Account>>,
    /// The orgs above `org`, nearest first.
    pub parents: Vec<Parent>,
    pub plan: Arc<Plan>,
}

#[derive(Clone, Debug)]
pub struct Parent {
    pub name: Name,
    pub account: Arc<Account>,
}

impl Caller {
    /// A caller of whom only the plan is known.
    pub fn on_plan(plan: Arc<Plan>) -> Self {
        Self {
            key: None,
            user: None,
            org: None,
            run: None,
            ip: None,
            user_account: None,
            org_account: None,
            parents: Vec::new(),
            plan,
        }
    }

    /// Puts an event down to this caller.
    pub fn attribute(&self, who: &mut Attribution) {
        (who.user, who.org, who.run) = (self.user.clone(), self.org.clone(), self.run.clone());
        who.parents = self.parents.iter().map(|parent| parent.name.clone()).collect();
        (who.plan, who.markup) = (Some(self.plan.name.clone()), self.plan.markup);
    }

    /// Who is in or out of a trial together with the caller: the org at the top, or else the user alone.
    pub fn cohort(&self) -> &str {
        let top = self.parents.last().map(|parent| &parent.name);
        top.or(self.org.as_ref()).or(self.user.as_ref()).map_or("", Name::as_str)
    }

    /// The policy that the caller is under, which is this one or the one on trial.
    pub fn policy_in<'a>(&self, policy: &'a Policy) -> &'a Policy {
        policy.of_cohort(self.cohort())
    }

    /// The plan that the key or an account names. It wins over any that the call names.
    pub fn assigned_plan(&self) -> Option<&Name> {
        let on_key = self.key.as_ref().and_then(|key| key.plan.as_ref());
        on_key.or_else(|| self.accounts().find_map(|account| account.plan.as_ref()))
    }

    /// Takes its assigned plan, or else the one that is named, or else the default. Its accounts must be known first,
    /// since they say whether it is in a trial.
    pub fn choose_plan(&mut self, policy: &Policy, named: Option<&Name>) {
        let policy = self.policy_in(policy);
        let plan = self.assigned_plan().or(named).map_or(&policy.default_plan, |name| policy.plan_or_default(name));
        self.plan = plan.clone();
    }

    /// The plans that its key and its orgs' and its own accounts name.
    pub fn stored_plans(&self) -> impl Iterator<Item = &Name> {
        let of_orgs = self.org_account.iter().chain(self.parents.iter().map(|parent| &parent.account));
        self.assigned_plan().into_iter().chain(of_orgs.filter_map(|account| account.plan.as_ref()))
    }

    /// The plan whose `per: org` limits apply: the org's stored plan if it has one, else the caller's.
    pub(super) fn org_plan<'a>(&'a self, policy: &'a Policy) -> &'a Arc<Plan> {
        self.org_account.as_ref().and_then(|account| stored_plan(account, policy)).unwrap_or(&self.plan)
    }

    /// The org that an operator has put the user in.
    pub fn stored_org(&self) -> Option<&Name> {
        self.user_account.as_ref()?.org.as_ref()
    }

    pub fn is_blocked(&self) -> bool {
        self.accounts().chain(self.parents.iter().map(|parent| &*parent.account)).any(|account| account.blocked)
    }

    /// Whether the key's and the plan's lists both allow a model.
    pub fn may_use(&self, model: &str) -> bool {
        let of_key = self.key.as_ref().and_then(|key| key.models.as_deref());
        allows_model(of_key, model) && allows_model(self.plan.models.as_deref(), model)
    }

    pub fn subject(&self, scope: Scope) -> Option<Subject> {
        match scope {
            Scope::User => self.user.clone().map(Subject::User),
            Scope::Org => self.org.clone().map(Subject::Org).or_else(|| self.user.clone().map(Subject::OrgOfOne)),
            Scope::Key => self.key.as_ref().map(|key| Subject::Key(key.name.clone())),
            Scope::Run => Some(Subject::Run { run: self.run.clone()?, user: self.user.clone()? }),
            Scope::Ip => self.ip.clone().map(Subject::Ip),
            Scope::Global => Some(Subject::Global),
        }
    }

    /// The account that holds the seats, the billing anchor and the grants for limits of a scope.
    pub(super) fn account(&self, scope: Scope) -> Option<&Account> {
        match scope {
            Scope::Global => None,
            // Many users share an app key's counter, so no one user's account may change its limit.
            Scope::Key if self.key.as_ref().is_some_and(|key| key.user.is_none()) => None,
            Scope::Org if self.org.is_some() => self.org_account.as_deref(),
            _ => self.user_account.as_deref(),
        }
    }

    pub(super) fn accounts(&self) -> impl Iterator<Item = &Account> {
        self.user_account.as_deref().into_iter().chain(self.org_account.as_deref())
    }
}

/// An account's own plan. One that the policy lacks means the default.
pub(super) fn stored_plan<'a>(account: &Account, policy: &'a Policy) -> Option<&'a Arc<Plan>> {
    account.plan.as_ref().map(|stored| policy.plan_or_default(stored))
}
