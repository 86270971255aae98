//! The labels that reports group rows by, and conditions on them.

use std::borrow::Cow;

use crate::events::Row;
use crate::types::Name;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Label {
    User,
    Plan,
    /// The call's own.
    Org,
    /// The orgs above it, nearest first.
    Parents,
    Key,
    /// All of them, as a JSON object.
    Tags,
    Task,
    Model,
    Provider,
    Outcome,
    UsageSource,
    Limit,
    /// The ladder's fields that changed the call, with commas between them.
    Steps,
    /// On degraded calls only.
    ModelAsked,
    /// The policy's version.
    Policy,
    /// There are too many runs to keep sums of, so this one is read from rows.
    Run,
    /// Where a model has several on one provider. It too is read from rows.
    Deployment,
}

impl Label {
    pub fn is_summed(self) -> bool {
        !matches!(self, Self::Run | Self::Deployment)
    }

    /// Empty where the row has none.
    pub fn of(self, row: &Row) -> Cow<'_, str> {
        let name = match self {
            Self::User => &row.user,
            Self::Plan => &row.plan,
            Self::Org => &row.org,
            Self::Key => &row.key,
            Self::Task => &row.task,
            Self::Model => &row.model,
            Self::Provider => &row.provider,
            Self::Limit => &row.limit,
            Self::Run => &row.run,
            Self::Deployment => &row.deployment,
            Self::Outcome => return row.outcome.as_str().into(),
            Self::UsageSource => return row.usage_source.as_str().into(),
            Self::Policy => return row.policy.as_str().into(),
            Self::Parents if row.parents.is_empty() => &None,
            Self::Parents => return write_parents(&row.parents).into(),
            Self::Tags if row.tags.is_empty() => &None,
            Self::Tags => return serde_json::to_string(&row.tags).unwrap_or_default().into(),
            Self::Steps | Self::ModelAsked if row.degraded.is_empty() => &None,
            Self::Steps => return row.degraded.join(",").into(),
            Self::ModelAsked => &row.model_requested,
        };
        name.as_ref().map_or("", Name::as_str).into()
    }
}

/// The value of `Label::Parents`: JSON strings with a newline on each side of each. JSON escapes a name's own newlines,
/// so SQL can find one org in the list by searching for the list of that org alone.
pub(super) fn write_parents(parents: &[Name]) -> String {
    let lines = parents.iter().map(|parent| serde_json::to_string(parent).unwrap_or_default() + "\n");
    std::iter::once("\n".to_owned()).chain(lines).collect()
}

/// The orgs in a value of `Label::Parents`.
pub fn read_parents(label: &str) -> impl Iterator<Item = Name> {
    serde_json::Deserializer::from_str(label).into_iter().map_while(Result::ok)
}

/// A test that picks calls. An empty name stands for none.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Condition {
    /// The label has one of these values.
    OneOf(Label, Vec<Name>),
    /// The call's org, or one that was above it at the time, is one of these.
    WithinOrgs(Vec<Name>),
}

impl Condition {
    /// The conditions that keep one user's calls, and those within one org.
    pub fn of_customer(user: Option<&Name>, org: Option<&Name>) -> impl Iterator<Item = Self> + use<> {
        let user = user.map(|user| Self::OneOf(Label::User, vec![user.clone()]));
        user.into_iter().chain(org.map(|org| Self::WithinOrgs(vec![org.clone()])))
    }

    pub fn label(&self) -> Label {
        match self {
            Self::OneOf(label, _) => *label,
            Self::WithinOrgs(_) => Label::Org,
        }
    }

    pub fn holds_for(&self, row: &Row) -> bool {
        let own = self.label().of(row);
        match self {
            Self::OneOf(_, values) => values.iter().any(|value| *value == *own),
            Self::WithinOrgs(orgs) => orgs.iter().any(|org| *org == *own || row.parents.contains(org)),
        }
    }
}
