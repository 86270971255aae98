//! Whom an event is put down to.

use std::collections::BTreeMap;

use crate::policy::Percent;
use crate::types::{Name, Scope, Subject};

/// Who caused an event, for what task, and under which policy.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Attribution {
    pub key: Option<Name>,
    /// Absent from an adjustment to an org, and from a refusal that stands for several users.
    pub user: Option<Name>,
    pub org: Option<Name>,
    /// The orgs above `org` at the time, nearest first.
    pub parents: Vec<Name>,
    pub run: Option<Name>,
    pub plan: Option<Name>,
    /// What the plan added to a cost at the time, to make its price.
    pub markup: Percent,
    pub task: Option<Name>,
    pub tags: BTreeMap<Name, Name>,
    /// The policy's version.
    pub policy: Name,
}

impl Attribution {
    /// The subject that the event counts toward in a scope. Addresses are not recorded, so there is none for those.
    pub fn subject(&self, scope: Scope) -> Option<Subject> {
        match scope {
            Scope::User => self.user.clone().map(Subject::User),
            Scope::Org => self.org.clone().map(Subject::Org).or_else(|| self.user.clone().map(Subject::OrgOfOne)),
            Scope::Key => self.key.clone().map(Subject::Key),
            Scope::Run => Some(Subject::Run { run: self.run.clone()?, user: self.user.clone()? }),
            Scope::Ip => None,
            Scope::Global => Some(Subject::Global),
        }
    }

    pub fn subjects(&self) -> impl Iterator<Item = Subject> {
        self.subjects_in(|_| true)
    }

    /// Its subjects in some of the scopes, and then the orgs above its own.
    pub fn subjects_in(&self, is_wanted: impl Fn(Scope) -> bool) -> impl Iterator<Item = Subject> {
        let own = Scope::RECORDED.into_iter().filter_map(move |scope| is_wanted(scope).then(|| self.subject(scope))?);
        own.chain(self.parents.iter().cloned().map(Subject::Org))
    }

    /// The subject that a part of the event names by its scope, and by `parent` if it is an org above the event's own.
    pub fn subject_named(&self, scope: Scope, parent: Option<&Name>) -> Option<Subject> {
        parent.cloned().map(Subject::Org).or_else(|| self.subject(scope))
    }

    /// The name of one of its subjects, if that is an org above its own.
    pub fn as_parent(&self, subject: &Subject) -> Option<&Name> {
        self.parents.iter().find(|parent| matches!(subject, Subject::Org(org) if org == *parent))
    }

    /// Whether `subjects` would list this one, without building them.
    pub fn counts_toward(&self, subject: &Subject) -> bool {
        let is = |field: &Option<Name>, name: &Name| field.as_ref() == Some(name);
        match subject {
            Subject::User(user) => is(&self.user, user),
            Subject::Org(org) => is(&self.org, org) || self.parents.contains(org),
            Subject::OrgOfOne(user) => self.org.is_none() && is(&self.user, user),
            Subject::Key(key) => is(&self.key, key),
            Subject::Run { user, run } => is(&self.run, run) && is(&self.user, user),
            Subject::Ip(_) => false,
            Subject::Global => true,
        }
    }
}
