//! Describing a table by its columns. Sorting, paging and CSV are done here for every table, as its address asks.
//!
//! For the table `spend`, that is `spend.sort=calls` or `spend.sort=-calls`, `spend.page=2`, and `csv=spend`.

use std::cmp::Reverse;

use axum::body::Body;
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};

use super::figures::Figure;
use super::frame::Frame;
use super::link::Link;
use super::render::{Instead, PageResult, internal};
use super::table::{Heading, Table, TableCell};
use super::value::Value;
use crate::admin::ApiError;
use crate::insight::{Cell, csv_lines};
use crate::policy::unknown_name;

pub(super) const ROWS_PER_PAGE: usize = 50;
/// The most items that are read from SQL for a page, and for a download.
const MAX_READ: [usize; 2] = [20_000, 500_000];
/// The rest of a long text is in the download.
const MAX_CHARS_SHOWN: usize = 400;

type Getter<'a, T, Got> = Box<dyn Fn(&T) -> Got + 'a>;

struct Column<'a, T> {
    /// In addresses and in CSV. A column of actions has none.
    name: String,
    /// Empty for one that is only in CSV.
    title: String,
    value: Getter<'a, T, Value>,
    link: Getter<'a, T, Option<Link>>,
    note: Getter<'a, T, Option<String>>,
}

pub(super) struct Listing<'a, T> {
    frame: &'a Frame,
    table: Table,
    columns: Vec<Column<'a, T>>,
    rows_per_page: usize,
    usual_sort: &'static str,
    total: Option<(&'static str, T)>,
}

/// How many items to read for the table with this id. A list that reaches this is cut short: see `Listing::bounded`.
pub(super) fn most_to_read(frame: &Frame, id: &str) -> usize {
    MAX_READ[usize::from(frame.here.get("csv") == Some(id))]
}

pub(super) fn download(id: &str, csv: impl Into<Body>) -> Instead {
    let name = format!("attachment; filename=\"spendgate-{id}.csv\"");
    Instead::of(([(CONTENT_TYPE, "text/csv; charset=utf-8".to_owned()), (CONTENT_DISPOSITION, name)], csv.into()))
}

impl<'a, T> Listing<'a, T> {
    /// `usual_sort` is the order that the items come in, written as in an address.
    pub fn new(frame: &'a Frame, id: &'static str, label: impl Into<String>, usual_sort: &'static str) -> Self {
        let download = frame.here.unpaged().with("csv", id);
        let table = Table { id, label: label.into(), download, ..Table::default() };
        Self { frame, table, columns: Vec::new(), rows_per_page: ROWS_PER_PAGE, usual_sort, total: None }
    }

    pub fn column<Got: Into<Value>>(mut self, name: &str, title: &str, value: impl Fn(&T) -> Got + 'a) -> Self {
        let (name, title, value) = (name.to_owned(), title.to_owned(), Box::new(move |item: &T| value(item).into()));
        self.columns.push(Column { name, title, value, link: Box::new(|_| None), note: Box::new(|_| None) });
        self
    }

    /// A column that only the download has.
    pub fn extra<Got: Into<Value>>(self, name: &str, value: impl Fn(&T) -> Got + 'a) -> Self {
        self.column(name, "", value)
    }

    /// What the last column's cells open. A cell of zero opens nothing.
    pub fn opens<Got: Into<Option<Link>>>(mut self, link: impl Fn(&T) -> Got + 'a) -> Self {
        if let Some(column) = self.columns.last_mut() {
            column.link = Box::new(move |item| link(item).into());
        }
        self
    }

    /// A smaller line under the last column's cells.
    pub fn noting(mut self, note: impl Fn(&T) -> Option<String> + 'a) -> Self {
        if let Some(column) = self.columns.last_mut() {
            column.note = Box::new(note);
        }
        self
    }

    /// A link in each row that has one, if the person is allowed.
    pub fn action(self, is_allowed: bool, name: &'static str, link: impl Fn(&T) -> Option<Link> + 'a) -> Self {
        if is_allowed { self.column("", "Action", move |_| name).opens(link) } else { self }
    }

    pub fn empty(mut self, words: impl Into<String>) -> Self {
        self.table.empty = words.into();
        self
    }

    /// The command that prints the same figures.
    pub fn command(mut self, command: impl Into<Option<String>>) -> Self {
        self.table.command = command.into();
        self
    }

    /// For a table that shares its page with others.
    pub fn short(self) -> Self {
        Self { rows_per_page: ROWS_PER_PAGE / 5, ..self }
    }

    /// A last row, which has only its name and this item's numbers.
    pub fn total(self, name: &'static str, item: T) -> Self {
        Self { total: Some((name, item)), ..self }
    }

    /// Builds it from items that were read up to `most_to_read`. A download is whole, or else an error.
    pub fn bounded(mut self, items: Vec<T>, advice: &str) -> PageResult<Table> {
        let (id, most) = (self.table.id, most_to_read(self.frame, self.table.id));
        if items.len() >= most {
            if self.frame.here.get("csv") == Some(id) {
                return Err(ApiError::invalid(format!("a download has under {} rows. {advice}", most.shown())).into());
            }
            self.table.caveat = Some(format!("Only the first {} are listed and sorted. {advice}", most.shown()));
        }
        self.build(items)
    }

    /// If the address asks for this table as CSV, that is the `Instead`.
    pub fn build(self, mut items: Vec<T>) -> PageResult<Table> {
        let (here, id, sort) = (&self.frame.here, self.table.id, self.sort());
        if sort != self.usual_sort {
            let name = sort.trim_start_matches('-');
            let names = || self.columns.iter().map(|column| &column.name).filter(|name| !name.is_empty());
            let column = self.columns.iter().find(|column| column.name == name);
            let Column { value, .. } =
                column.ok_or_else(|| ApiError::invalid(unknown_name("column", name, names())))?;
            if sort == name {
                items.sort_by_cached_key(value)
            } else {
                items.sort_by_cached_key(|it| Reverse(value(it)))
            }
        }
        if here.get("csv") == Some(id) {
            return Err(download(id, self.csv(&items, true).map_err(internal)?));
        }
        let (parameter, last) = (format!("{id}.page"), items.len().div_ceil(self.rows_per_page).max(1));
        let page = here.get(&parameter).and_then(|page| page.parse().ok()).unwrap_or(1_usize).clamp(1, last);
        let shown = (page - 1) * self.rows_per_page..items.len().min(page * self.rows_per_page);
        let position = match last {
            1 => String::new(),
            _ => format!("{} to {} of {}", (shown.start + 1).shown(), shown.end.shown(), items.len().shown()),
        };
        let others = [("Previous", page - 1), ("Next", page + 1)].into_iter().filter(|(_, it)| (1..=last).contains(it));
        let pages = others.map(|(name, page)| (name, here.with(&parameter, page))).collect();
        Ok(Table { position, pages, ..self.page(&items[shown]) })
    }

    pub fn sort(&self) -> &'a str {
        self.frame.here.get(&format!("{}.sort", self.table.id)).unwrap_or(self.usual_sort)
    }

    pub fn csv(&self, items: &[T], has_header: bool) -> anyhow::Result<String> {
        let columns = || self.columns.iter().filter(|column| !column.name.is_empty());
        let header = has_header.then(|| Vec::from_iter(columns().map(|column| Cell::Text(column.name.clone()))));
        let rows = items.iter().map(|item| Vec::from_iter(columns().map(|column| (column.value)(item).exact())));
        csv_lines(header.into_iter().chain(rows))
    }

    /// The table of exactly these items.
    pub fn page(self, items: &[T]) -> Table {
        let columns = Vec::from_iter(self.columns.iter().filter(|column| !column.title.is_empty()));
        let headings = columns.iter().map(|column| self.heading(column, items)).collect();
        let row = |item: &T| {
            let mut cells = Vec::from_iter(columns.iter().map(|column| self.cell(column, item)));
            if cells[0].text.is_empty() {
                cells[0] = TableCell { text: "(none)".to_owned(), style: "quiet", ..std::mem::take(&mut cells[0]) };
            }
            let name = cells[0].text.clone();
            for cell in cells.iter_mut().filter(|cell| cell.style == "action") {
                cell.label = Some(format!("{} {name}", cell.text));
            }
            cells
        };
        let total = self.total.iter().flat_map(|(name, item)| {
            let numbers = columns[1..].iter().map(|column| self.cell(column, item));
            let numbers = numbers.map(|cell| if cell.style == "number" { cell } else { TableCell::default() });
            let name = TableCell { text: (*name).to_owned(), ..TableCell::default() };
            std::iter::once(name).chain(numbers.map(|cell| TableCell { link: None, ..cell }))
        });
        Table { headings, rows: items.iter().map(row).collect(), total: total.collect(), ..self.table }
    }

    fn heading(&self, column: &Column<'_, T>, items: &[T]) -> Heading {
        let (name, sample) = (&column.name, items.iter().map(&column.value).max().unwrap_or(Value::None));
        let (order, is_next_descending) = match self.sort().strip_prefix('-') {
            Some(sorted) if sorted == name => (Some("descending"), false),
            None if self.sort() == name && !name.is_empty() => (Some("ascending"), true),
            _ => (None, sample.is_number() || sample.is_time()),
        };
        let next = format!("{}{name}", if is_next_descending { "-" } else { "" });
        let sort = (!name.is_empty()).then(|| self.frame.here.unpaged().with(&format!("{}.sort", self.table.id), next));
        Heading { title: column.title.clone(), is_number: sample.is_number() || name.is_empty(), sort, order }
    }

    fn cell(&self, column: &Column<'_, T>, item: &T) -> TableCell {
        let (value, link) = ((column.value)(item), (column.link)(item));
        let style = match &value {
            _ if column.name.is_empty() && link.is_none() => return TableCell::default(),
            _ if column.name.is_empty() => "action",
            _ if value.is_number() => "number",
            _ if value.is_time() => "time",
            _ => "text",
        };
        let tone = if let Value::Badge(_, tone) = value { Some(tone) } else { None };
        let (text, note) = (shortened(value.shown(&self.frame.range.zone)), (column.note)(item).map(shortened));
        TableCell { text, style, tone, link: link.filter(|_| !value.is_zero()), note, label: None }
    }
}

fn shortened(text: String) -> String {
    text.char_indices().nth(MAX_CHARS_SHOWN).map(|(end, _)| format!("{}…", &text[..end])).unwrap_or(text)
}
