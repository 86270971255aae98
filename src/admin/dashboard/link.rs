//! An address in the dashboard. All that a page shows follows from its address, so any can be shared.

use std::fmt;

use axum::http::Uri;
use url::form_urlencoded;

use crate::insight::{CallKind, Field};

#[derive(Clone, Debug, Default)]
pub(super) struct Link {
    pub path: String,
    pub pairs: Vec<(String, String)>,
}

impl Link {
    pub fn to(path: &str) -> Self {
        Self { path: path.to_owned(), pairs: Vec::new() }
    }

    pub fn of(uri: &Uri) -> Self {
        let pairs = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
        Self { path: uri.path().to_owned(), pairs: pairs.into_owned().collect() }
    }

    /// `None` for a parameter that is missing or empty.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.all(name).next().filter(|value| !value.is_empty())
    }

    pub fn all(&self, name: &str) -> impl Iterator<Item = &str> {
        self.pairs.iter().filter(move |(own, _)| own == name).map(|(_, value)| value.as_str())
    }

    /// The same parameters at another path.
    pub fn at(&self, path: &str) -> Self {
        Self { path: path.to_owned(), pairs: self.pairs.clone() }
    }

    pub fn keeping(&self, is_kept: impl Fn(&str, &str) -> bool) -> Self {
        let pairs = self.pairs.iter().filter(|(name, value)| is_kept(name, value));
        Self { path: self.path.clone(), pairs: pairs.cloned().collect() }
    }

    pub fn without(&self, name: &str) -> Self {
        self.keeping(|own, _| own != name)
    }

    /// With this parameter, in place of any of the same name.
    pub fn with(&self, name: &str, value: impl ToString) -> Self {
        self.without(name).and(name, value)
    }

    pub fn and(mut self, name: &str, value: impl ToString) -> Self {
        self.pairs.push((name.to_owned(), value.to_string()));
        self
    }

    /// Narrowed to the calls with this value, in place of any other of the field. An empty value stands for none.
    pub fn matching(&self, field: &Field, value: &str) -> Self {
        let start = format!("{field}=");
        self.keeping(|name, test| name != "where" || !test.starts_with(&start)).and("where", format!("{start}{value}"))
    }

    pub fn only(&self, kind: CallKind) -> Self {
        self.with("only", kind.name())
    }

    /// At the first page of each table.
    pub fn unpaged(&self) -> Self {
        self.keeping(|name, _| name != "after" && !name.ends_with(".page"))
    }
}

impl fmt::Display for Link {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(&self.pairs).finish();
        write!(out, "{}{}{query}", self.path, if query.is_empty() { "" } else { "?" })
    }
}
