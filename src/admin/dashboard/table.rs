//! One page of a table, ready to show. `listing.rs` makes it.

use askama::Template;

use super::link::Link;

#[derive(Default, Template)]
#[template(path = "table.html")]
pub(super) struct Table {
    pub id: &'static str,
    pub label: String,
    pub headings: Vec<Heading>,
    pub rows: Vec<Vec<TableCell>>,
    pub total: Vec<TableCell>,
    /// Shown in place of a table with no rows.
    pub empty: String,
    /// Such as "51 to 100 of 240".
    pub position: String,
    /// Links to other pages of it, with their names.
    pub pages: Vec<(&'static str, Link)>,
    pub download: Link,
    /// Says what is left out, if anything is.
    pub caveat: Option<String>,
    pub command: Option<String>,
}

pub(super) struct Heading {
    pub title: String,
    pub is_number: bool,
    /// `None` for a column of actions.
    pub sort: Option<Link>,
    /// `ascending` or `descending`, on the column that it is sorted by.
    pub order: Option<&'static str>,
}

#[derive(Default)]
pub(super) struct TableCell {
    pub text: String,
    /// Its class in the style sheet.
    pub style: &'static str,
    /// If it is shown as a badge.
    pub tone: Option<&'static str>,
    pub link: Option<Link>,
    /// A second, smaller line.
    pub note: Option<String>,
    /// For an action, its name with that of its row, for those who hear the page.
    pub label: Option<String>,
}
