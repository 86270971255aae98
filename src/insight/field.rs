//! What a report can be grouped and filtered by.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use compact_str::format_compact;
use jiff::ZonedDateTime;

use crate::policy::unknown_name;
use crate::rollups::{Label, OTHER_TAGS};
use crate::types::Name;

const NAMED: [(&str, Field); 19] = [
    ("user", Field::USER),
    ("org", Field::RolledUpOrg),
    ("own_org", Field::ORG),
    ("key", Field::Label(Label::Key)),
    ("run", Field::Label(Label::Run)),
    ("plan", Field::PLAN),
    ("task", Field::TASK),
    ("model", Field::MODEL),
    ("provider", Field::PROVIDER),
    ("deployment", Field::Label(Label::Deployment)),
    ("policy", Field::POLICY),
    ("hour", Field::Hour),
    ("day", Field::Day),
    ("month", Field::Month),
    ("limit", Field::LIMIT),
    ("outcome", Field::Label(Label::Outcome)),
    ("usage_source", Field::Label(Label::UsageSource)),
    ("steps", Field::STEPS),
    ("model_asked", Field::MODEL_ASKED),
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Field {
    /// Written `2027-01-31T09:00+01:00`. The offset tells apart an hour that comes twice.
    Hour,
    /// Written `2027-01-31`.
    Day,
    /// Written `2027-01`.
    Month,
    /// A call counts toward its own org, and toward each that was above it.
    RolledUpOrg,
    Tag(Name),
    Label(Label),
}

impl Field {
    pub const USER: Self = Self::Label(Label::User);
    /// The call's own org alone, so that lines add up.
    pub const ORG: Self = Self::Label(Label::Org);
    pub const PARENTS: Self = Self::Label(Label::Parents);
    pub const PLAN: Self = Self::Label(Label::Plan);
    pub const TASK: Self = Self::Label(Label::Task);
    pub const MODEL: Self = Self::Label(Label::Model);
    pub const PROVIDER: Self = Self::Label(Label::Provider);
    pub const LIMIT: Self = Self::Label(Label::Limit);
    pub const POLICY: Self = Self::Label(Label::Policy);
    pub const STEPS: Self = Self::Label(Label::Steps);
    pub const MODEL_ASKED: Self = Self::Label(Label::ModelAsked);

    /// Parses a list of names separated by commas. A name that is given twice counts once.
    pub fn list(text: &str) -> Result<Vec<Self>, String> {
        let mut fields = Vec::new();
        for name in text.split(',').filter(|name| !name.trim().is_empty()) {
            let field = name.parse()?;
            if !fields.contains(&field) {
                fields.push(field);
            }
        }
        Ok(fields)
    }

    /// The ledger's label that the field's value comes from. A date has none.
    pub fn label(&self) -> Option<Label> {
        match self {
            Self::Hour | Self::Day | Self::Month => None,
            Self::RolledUpOrg => Some(Label::Org),
            Self::Tag(_) => Some(Label::Tags),
            Self::Label(label) => Some(*label),
        }
    }

    /// The hour, day or month that holds `time`. `None` for other fields.
    pub(super) fn date_at(&self, time: &ZonedDateTime) -> Option<Name> {
        let format = match self {
            Self::Hour => "%Y-%m-%dT%H:00%:z",
            Self::Day => "%Y-%m-%d",
            Self::Month => "%Y-%m",
            _ => return None,
        };
        Some(format_compact!("{}", time.strftime(format)))
    }

    pub(super) fn value_in(&self, label: Name) -> Option<Name> {
        match self {
            _ if label.is_empty() => None,
            Self::Tag(name) => {
                let mut tags: BTreeMap<Name, Name> = serde_json::from_str(&label).ok()?;
                // Calls whose tags were lumped together may have had this one.
                tags.remove(name).or_else(|| tags.contains_key(OTHER_TAGS).then(|| OTHER_TAGS.into()))
            }
            _ => Some(label),
        }
    }
}

impl FromStr for Field {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        match text.split_once(':') {
            Some((kind, name)) if kind.eq_ignore_ascii_case("tag") && !name.is_empty() => {
                Ok(Self::Tag(name.trim().into()))
            }
            _ => {
                let found = NAMED.into_iter().find(|(name, _)| name.eq_ignore_ascii_case(text));
                let choices = NAMED.into_iter().map(|(name, _)| name).chain(["tag:NAME"]);
                found.map(|(_, field)| field).ok_or_else(|| unknown_name("field", text, choices))
            }
        }
    }
}

impl fmt::Display for Field {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tag(name) => write!(out, "tag:{name}"),
            _ => out.write_str(NAMED.into_iter().find(|(_, field)| field == self).map_or("", |(name, _)| name)),
        }
    }
}
