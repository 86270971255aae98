//! What plans cost, and which plan and how many seats orgs had, in months gone by.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use crate::db::{self, Db, DbError, from_json};
use crate::ledger::stored_policy;
use crate::policy::{Plan, Policy};
use crate::rollups::Upgrade;
use crate::types::{Account, Name, Time, Window};

/// The plans of the policies that calls were made under.
pub(super) struct PastPlans<'a> {
    /// It stands in for a version that wasn't stored, or that this release can't read.
    current: &'a Policy,
    stored: HashMap<Name, Policy>,
    /// For the calls that are summed with no policy: times, and the version in force at each.
    samples: Vec<(Time, Name)>,
    /// What was found among those, by plan and month.
    sampled: HashMap<(Name, Window), Option<Arc<Plan>>>,
}

impl<'a> PastPlans<'a> {
    /// An empty version is that of calls summed with no policy.
    pub async fn read(db: &Db, current: &'a Policy, mut versions: HashSet<Name>) -> Result<Self, DbError> {
        let samples = match versions.remove("") {
            true => Upgrade::earlier_policies(&mut db.pool().acquire().await?).await?,
            false => Vec::new(),
        };
        versions.extend(samples.iter().map(|(_, version)| version.clone()));
        let mut stored = HashMap::default();
        for version in versions {
            stored.extend(stored_policy(db, &version).await?.map(|policy| (version, policy)));
        }
        Ok(Self { current, stored, samples, sampled: HashMap::default() })
    }

    /// The plan as it was for calls under this version, in this month.
    pub fn plan(&mut self, name: &Name, version: &str, month: Window) -> Option<Arc<Plan>> {
        let in_version = |version: &str| self.stored.get(version).unwrap_or(self.current).plans.get(name);
        if !version.is_empty() {
            return in_version(version).cloned();
        }
        // The dearest that the plan was in that month, or else what it was at the nearest time.
        let find = || {
            let known = self.samples.iter().filter_map(|(time, version)| Some((*time, in_version(version)?)));
            let rank = |&(time, plan): &(Time, &Arc<Plan>)| {
                let distance = (!month.contains(time)).then(|| month.start.since(time) + time.since(month.end));
                (distance, std::cmp::Reverse(plan.price))
            };
            known.min_by_key(rank).map(|(_, plan)| plan).or_else(|| self.current.plans.get(name)).cloned()
        };
        self.sampled.entry((name.clone(), month)).or_insert_with(find).clone()
    }
}

/// Each org's account as each change left it, oldest first.
pub(super) struct PastOrgs(HashMap<Name, Vec<(Time, Account)>>);

impl PastOrgs {
    pub async fn read(db: &Db) -> Result<Self, DbError> {
        let statement = "SELECT name, time, terms FROM audit_log JOIN account_terms ON change_number = number
            WHERE kind = 'org' ORDER BY name, number";
        let mut orgs: HashMap<Name, Vec<_>> = HashMap::default();
        for (name, time, terms) in db::query_as::<(String, Time, String)>(statement).fetch_all(db.pool()).await? {
            orgs.entry(name.into()).or_default().push((time, from_json(&terms)?));
        }
        Ok(Self(orgs))
    }

    pub fn plan_at_end(&self, org: &str, month: Window) -> Option<&Name> {
        self.0.get(org)?.iter().rfind(|(time, _)| *time < month.end)?.1.plan.as_ref()
    }

    /// The org's account as it last stood in the month with this plan, or else at the month's end. So an org that gave
    /// a plan up in a month still paid for it.
    pub fn account(&self, org: &str, plan: &Name, month: Window) -> Option<&Account> {
        let changes = self.0.get(org)?;
        let changes = &changes[..=changes.iter().rposition(|(time, _)| *time < month.end)?];
        let in_month = &changes[changes.iter().rposition(|(time, _)| *time <= month.start).unwrap_or(0)..];
        let on_plan = in_month.iter().rfind(|(_, account)| account.plan.as_ref() == Some(plan));
        on_plan.or(in_month.last()).map(|(_, account)| account)
    }
}
