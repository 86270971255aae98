//! Who made each recorded call, with their account as it stood at the time.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;
use smallvec::{SmallVec, smallvec};

use super::keys::Keys;
use crate::accounts::{PastChange, first_seen_times, past_changes};
use crate::config::Settings;
use crate::db::{Db, DbError};
use crate::events::Row;
use crate::ledger::stored_policy;
use crate::limits::{AccountHistory, Caller, Parent};
use crate::policy::{Budget, Policy, Schedule};
use crate::pricing::Catalogue;
use crate::types::{Account, Name, Subject, Time, Window};

pub(super) struct Callers<'a> {
    draft: &'a Policy,
    catalogue: &'a Catalogue,
    keys: Keys,
    accounts: HashMap<Subject, Arc<Account>>,
    changes_to_come: VecDeque<PastChange>,
    /// Each account as each change so far has left it, for rollovers.
    histories: HashMap<Subject, AccountHistory>,
    /// The billing periods that a new anchor moved each account into, part of the way through, and what that left of
    /// the periods before them.
    moved_into: HashMap<Subject, Vec<Window>>,
    first_seen: HashMap<[Name; 3], Time>,
    /// The default and the anonymous plan of each policy that rows name.
    unassigned_plans: HashMap<Name, Option<[Name; 2]>>,
}

impl<'a> Callers<'a> {
    pub async fn load(db: &Db, draft: &'a Settings, needs_first_seen: bool) -> Result<Self, DbError> {
        let changes = past_changes(db).await?;
        Ok(Self {
            draft: &draft.policy,
            catalogue: &draft.config.catalogue,
            keys: Keys::load(db, draft).await?,
            accounts: HashMap::default(),
            histories: HashMap::default(),
            moved_into: periods_moved_into(&changes, &draft.policy),
            changes_to_come: changes.into(),
            first_seen: if needs_first_seen { first_seen_times(db).await? } else { HashMap::default() },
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
        while let Some(PastChange { time, subject, terms, grant }) =
            self.changes_to_come.pop_front_if(|it| it.time < now)
        {
            self.histories.entry(subject.clone()).or_default().0.push((time, Arc::new(terms.clone())));
            let account = Arc::make_mut(self.accounts.entry(subject).or_default());
            *account = Account { grants: std::mem::take(&mut account.grants), ..terms };
            account.grants.extend(grant);
            account.grants.sort_by_key(|grant| grant.expires_at.unwrap_or(Time::FAR_FUTURE));
        }
    }

    pub fn of(&self, row: &Row) -> Caller {
        let account =
            |name: &Option<Name>, subject: fn(Name) -> Subject| self.accounts.get(&subject(name.clone()?)).cloned();
        let parent = |name: &Name| Parent {
            name: name.clone(),
            account: self.accounts.get(&Subject::Org(name.clone())).cloned().unwrap_or_default(),
        };
        let mut caller = Caller {
            key: self.keys.of(row, self.catalogue),
            user: row.user.clone(),
            org: row.org.clone(),
            run: row.run.clone(),
            user_account: account(&row.user, Subject::User),
            org_account: account(&row.org, Subject::Org),
            parents: row.parents.iter().map(parent).collect(),
            ..Caller::on_plan(self.draft.default_plan.clone())
        };
        let draft = caller.policy_in(self.draft);
        let is_anonymous = || row.user.as_ref().and_then(|user| user.strip_prefix("key:")) == row.key.as_deref();
        let then = self.unassigned_plans.get(&row.policy).and_then(Option::as_ref);
        // Whoever had a plan only because it was the default follows the draft's default.
        let plan = match (caller.assigned_plan(), then) {
            (None, Some([_, anonymous])) if is_anonymous() && row.plan.as_ref() == Some(anonymous) => {
                Some(&draft.anonymous_plan)
            }
            (None, Some([default, _])) if !is_anonymous() && row.plan.as_ref() == Some(default) => None,
            _ => row.plan.as_ref().and_then(|plan| draft.plans.get(plan)),
        };
        caller.plan = plan.unwrap_or(&draft.default_plan).clone();
        caller
    }

    pub fn history(&self, subject: Option<Subject>) -> AccountHistory {
        subject.and_then(|subject| self.histories.get(&subject)).cloned().unwrap_or_default()
    }

    /// Each of a budget's periods that the row counts in, for a subject who need not be on the budget's plan: the one
    /// in force, and any that a later anchor will stretch back over it.
    pub fn periods(&mut self, budget: &Budget, subject: &Subject, row: &Row) -> SmallVec<[Window; 1]> {
        let payer = (budget.resets == Schedule::Billing).then(|| self.payer(subject, row)).flatten();
        let anchor = match budget.resets {
            Schedule::Interval { .. } => Some(self.first_seen(subject, row.time)),
            _ => payer.as_ref().and_then(|payer| self.accounts.get(payer)?.billing_anchor),
        };
        let mut periods: SmallVec<_> = smallvec![budget.resets.window(row.time, &self.draft.timezone, anchor)];
        for period in payer.and_then(|payer| self.moved_into.get(&payer)).into_iter().flatten() {
            if period.contains(row.time) && !periods.contains(period) {
                periods.push(*period);
            }
        }
        periods
    }

    /// Whether a new anchor gave the payer this period, so that it has a counter from its first call.
    pub fn has_moved_into(&self, payer: &Subject, period: Window) -> bool {
        self.moved_into.get(payer).is_some_and(|periods| periods.contains(&period))
    }

    pub fn first_seen(&mut self, subject: &Subject, now: Time) -> Time {
        let (kind, name, run) = subject.columns();
        let kind = if let Subject::OrgOfOne(_) = subject { "user" } else { kind };
        *self.first_seen.entry([kind, name, run].map(Name::from)).or_insert(now)
    }

    /// Whose billing anchor the subject goes by.
    fn payer(&self, subject: &Subject, row: &Row) -> Option<Subject> {
        match subject {
            Subject::OrgOfOne(user) | Subject::Run { user, .. } => Some(Subject::User(user.clone())),
            Subject::Key(_) => self.keys.of(row, self.catalogue)?.user.clone().map(Subject::User),
            other => Some(other.clone()),
        }
    }
}

fn periods_moved_into(changes: &[PastChange], policy: &Policy) -> HashMap<Subject, Vec<Window>> {
    let (mut anchors, mut periods) = (HashMap::default(), HashMap::<_, Vec<_>>::default());
    for PastChange { time, subject, terms, .. } in changes {
        let old_anchor = anchors.insert(subject, terms.billing_anchor).flatten();
        if old_anchor != terms.billing_anchor {
            let period = Schedule::Billing.window(*time, &policy.timezone, terms.billing_anchor);
            let cut =
                Window { end: period.start, ..Schedule::Billing.window(period.start, &policy.timezone, old_anchor) };
            periods.entry(subject.clone()).or_default().extend([period, cut]);
        }
    }
    periods
}
