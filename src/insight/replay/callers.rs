//! Who made each recorded call, with their account as it stood at the time.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;

use crate::accounts::{PastChange, first_sightings, past_changes, past_keys};
use crate::config::Settings;
use crate::db::{Db, DbError};
use crate::ledger::stored_policy;
use crate::limits::Caller;
use crate::policy::{Budget, Policy, Schedule};
use crate::types::{Account, Key, Name, Row, Subject, Time, Window};

pub(super) struct Callers {
    draft: Arc<Policy>,
    keys: HashMap<Name, Arc<Key>>,
    accounts: HashMap<Subject, Arc<Account>>,
    changes_to_come: VecDeque<PastChange>,
    first_seen: HashMap<[Name; 3], Time>,
    /// The default and the anonymous plan of each policy that rows name.
    unassigned_plans: HashMap<Name, Option<[Name; 2]>>,
}

impl Callers {
    pub async fn load(db: &Db, draft: &Settings, needs_first_seen: bool) -> Result<Self, DbError> {
        let configured = draft.config.keys.iter().map(|configured| configured.key.clone());
        let keys = past_keys(db).await?.into_iter().map(Arc::new).chain(configured);
        Ok(Self {
            draft: draft.policy.clone(),
            keys: keys.map(|key| (key.name.clone(), key)).collect(),
            accounts: HashMap::default(),
            changes_to_come: past_changes(db).await?.into(),
            first_seen: if needs_first_seen { first_sightings(db).await? } else { HashMap::default() },
            unassigned_plans: HashMap::default(),
        })
    }

    pub fn knows_policy(&self, version: &str) -> bool {
        self.unassigned_plans.contains_key(version)
    }

    pub async fn load_policy(&mut self, db: &Db, version: &str) -> Result<(), DbError> {
        let plans = |policy: Policy| [policy.default_plan.name.clone(), policy.anonymous_plan.name.clone()];
        self.unassigned_plans.insert(version.into(), stored_policy(db, version).await?.map(plans));
        Ok(())
    }

    /// Makes the changes to accounts that came before `now`.
    pub fn advance(&mut self, now: Time) {
        while let Some(PastChange { subject, terms, grant, .. }) = self.changes_to_come.pop_front_if(|it| it.time < now)
        {
            let account = Arc::make_mut(self.accounts.entry(subject).or_default());
            *account = Account { grants: std::mem::take(&mut account.grants), ..terms };
            account.grants.extend(grant);
            account.grants.sort_by_key(|grant| grant.expires_at.unwrap_or(Time::FAR_FUTURE));
        }
    }

    pub fn of(&mut self, row: &Row) -> Caller {
        let unlisted = |name: &Name| Arc::new(Key { name: name.clone(), ..Key::default() });
        let key = row.key.as_ref().map(|name| self.keys.entry(name.clone()).or_insert_with_key(unlisted).clone());
        let account =
            |name: &Option<Name>, subject: fn(Name) -> Subject| self.accounts.get(&subject(name.clone()?)).cloned();
        let mut caller = Caller {
            key,
            user: row.user.clone(),
            org: row.org.clone(),
            run: row.run.clone(),
            user_account: account(&row.user, Subject::User),
            org_account: account(&row.org, Subject::Org),
            ..Caller::on_plan(self.draft.default_plan.clone())
        };
        let is_anonymous = || row.user.as_ref().and_then(|user| user.strip_prefix("key:")) == row.key.as_deref();
        let then = self.unassigned_plans.get(&row.policy).and_then(Option::as_ref);
        // Whoever had a plan only because it was the default follows the draft's default.
        let plan = match (caller.assigned_plan(), then) {
            (None, Some([_, anonymous])) if is_anonymous() && row.plan.as_ref() == Some(anonymous) => {
                Some(&self.draft.anonymous_plan)
            }
            (None, Some([default, _])) if !is_anonymous() && row.plan.as_ref() == Some(default) => None,
            _ => row.plan.as_ref().and_then(|plan| self.draft.plans.get(plan)),
        };
        if let Some(plan) = plan {
            caller.plan = plan.clone();
        }
        caller
    }

    /// The period of a budget that holds `now`, for a subject who need not be on the budget's plan.
    pub fn period(&mut self, budget: &Budget, subject: &Subject, now: Time) -> Window {
        let anchor = match (budget.resets, subject) {
            (Schedule::Interval { .. }, _) => Some(self.first_seen(subject, now)),
            (Schedule::Billing, Subject::OrgOfOne(user) | Subject::Run { user, .. }) => {
                self.billing_anchor(&Subject::User(user.clone()))
            }
            (Schedule::Billing, _) => self.billing_anchor(subject),
            _ => None,
        };
        budget.resets.window(now, &self.draft.timezone, anchor)
    }

    pub fn first_seen(&mut self, subject: &Subject, now: Time) -> Time {
        let (kind, name, run) = subject.columns();
        let kind = if let Subject::OrgOfOne(_) = subject { "user" } else { kind };
        *self.first_seen.entry([kind, name, run].map(Name::from)).or_insert(now)
    }

    fn billing_anchor(&self, subject: &Subject) -> Option<Time> {
        self.accounts.get(subject)?.billing_anchor
    }
}
