//! The texts that a statement is given, collected while the statement is put together.

use super::connection::Connection;
use super::query::Query;
use crate::types::Name;

#[derive(Debug)]
pub struct Parameters {
    texts: Vec<String>,
    is_postgres: bool,
}

impl Parameters {
    pub fn new(connection: &Connection) -> Self {
        Self { texts: Vec::new(), is_postgres: connection.is_postgres() }
    }

    /// Returns its placeholder.
    pub fn add(&mut self, text: impl ToString) -> String {
        self.texts.push(text.to_string());
        format!("${}", self.texts.len())
    }

    /// Returns their placeholders in brackets, to follow `IN`.
    pub fn list(&mut self, names: &[Name]) -> String {
        format!("({})", Vec::from_iter(names.iter().map(|name| self.add(name))).join(", "))
    }

    /// Returns a test of whether a column contains the text. Unlike `LIKE`, it heeds case and has no wildcards.
    pub fn found_in(&mut self, column: &str, text: &str) -> String {
        let position = if self.is_postgres { "strpos" } else { "instr" };
        format!("{position}({column}, {}) > 0", self.add(text))
    }

    pub fn bind_to<T>(self, query: Query<T>) -> Query<T> {
        self.texts.into_iter().fold(query, Query::bind)
    }
}
