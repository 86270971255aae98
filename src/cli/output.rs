//! Prints a command's result as a table, CSV or JSON.

use std::io::{self, Write};

use comfy_table::{CellAlignment, Table, presets};
use indicatif::ProgressBar;
use serde::Serialize;

pub use crate::insight::terminal_safe;
use crate::insight::{Cell, Grid};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Table,
    Csv,
    Json,
}

/// Prints records with a column for each field, or as a JSON array. No format means a table.
pub fn print_list<Record: Serialize>(format: impl Into<Option<Format>>, records: &[Record]) -> anyhow::Result<()> {
    print_text(&render_list(format.into().unwrap_or_default(), records)?)
}

/// The same, but CSV has its header even if there are no records. That is taken from `blank`.
pub fn print_headed_list<Record: Serialize>(
    format: Option<Format>,
    blank: &Record,
    records: &[Record],
) -> anyhow::Result<()> {
    match format {
        Some(Format::Csv) => print_text(&Grid::headed(blank, records)?.to_csv()?),
        format => print_list(format, records),
    }
}

/// The same, for records that have a blank of their own.
pub fn print_records<Record: Serialize + Default>(format: Option<Format>, records: &[Record]) -> anyhow::Result<()> {
    print_headed_list(format, &Record::default(), records)
}

/// Prints one record: a line for each field, a CSV row, or a JSON object.
pub fn print_one(format: impl Into<Option<Format>>, record: &impl Serialize) -> anyhow::Result<()> {
    print_text(&render_one(format.into().unwrap_or_default(), record)?)
}

/// Prints text on stdout. Unlike `print!`, it doesn't panic when the reader has gone.
pub fn print_text(text: &str) -> anyhow::Result<()> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(text.as_bytes())?;
    Ok(stdout.flush()?)
}

/// Shows on a terminal that work of unknown length is going on, until it is dropped.
pub fn spinner(doing: &'static str) -> ProgressBar {
    let spinner = ProgressBar::new_spinner().with_message(doing);
    spinner.enable_steady_tick(std::time::Duration::from_millis(100));
    spinner
}

/// Prints a remark on stderr, beside the result. It is dropped if stderr is closed.
pub fn print_note(text: &str) {
    let _ = writeln!(io::stderr(), "{}", terminal_safe(text));
}

pub(super) fn render_list<Record: Serialize>(format: Format, records: &[Record]) -> anyhow::Result<String> {
    match format {
        Format::Json => Ok(serde_json::to_string_pretty(records)? + "\n"),
        _ if records.is_empty() => Ok(String::new()),
        Format::Csv => Grid::of(records)?.to_csv(),
        Format::Table => Ok(to_table(&Grid::of(records)?)),
    }
}

fn render_one(format: Format, record: &impl Serialize) -> anyhow::Result<String> {
    match format {
        Format::Json => Ok(serde_json::to_string_pretty(record)? + "\n"),
        Format::Csv => Grid::of(&[record])?.to_csv(),
        Format::Table => {
            let (grid, mut table) = (Grid::of(&[record])?, Table::new());
            let fields = grid.columns.iter().zip(grid.rows.iter().flatten());
            table.add_rows(fields.map(|(name, cell)| [terminal_safe(name), cell.for_terminal()]));
            Ok(draw(table))
        }
    }
}

fn to_table(grid: &Grid) -> String {
    let mut table = Table::new();
    table.set_header(grid.columns.iter().map(|name| terminal_safe(name)));
    table.add_rows(grid.rows.iter().map(|row| row.iter().map(Cell::for_terminal)));
    for (index, column) in table.column_iter_mut().enumerate() {
        if grid.rows.iter().any(|row| matches!(row[index], Cell::Number(_))) {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    draw(table)
}

fn draw(mut table: Table) -> String {
    table.load_style(presets::NOTHING);
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt() + "\n"
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::Money;

    #[derive(Serialize)]
    struct Spend {
        user: &'static str,
        cost_usd: Money,
        #[serde(skip_serializing_if = "Option::is_none")]
        plan: Option<&'static str>,
    }

    const SPENDS: [Spend; 2] = [
        Spend { user: "=1;+1", cost_usd: Money::from_nanodollars(-1), plan: None },
        Spend { user: "a,\u{1b}[2J", cost_usd: Money::from_nanodollars(i64::MAX), plan: Some("pro") },
    ];

    #[test]
    fn csv_keeps_numbers_exact_and_text_inert() {
        assert_eq!(
            render_list(Format::Csv, &SPENDS).unwrap(),
            "user,cost_usd,plan\n'=1;'+1,-0.000000001,\n\"a,\\u{1b}[2J\",9223372036.854775807,pro\n"
        );
    }

    #[test]
    fn a_table_lines_up_and_cannot_drive_the_terminal() {
        let expected = [
            "user                     cost_usd  plan",
            "=1;+1                -0.000000001  -",
            "a,\\u{1b}[2J  9223372036.854775807  pro",
        ];
        assert_eq!(render_list(Format::Table, &SPENDS).unwrap().lines().collect::<Vec<_>>(), expected);
        assert_eq!(render_one(Format::Table, &SPENDS[0]).unwrap(), "user      =1;+1\ncost_usd  -0.000000001\n");
    }

    #[test]
    fn json_is_the_record_itself() {
        assert!(render_one(Format::Json, &SPENDS[1]).unwrap().contains("\"cost_usd\": 9223372036.854775807"));
        assert_eq!(render_list::<Spend>(Format::Json, &[]).unwrap(), "[]\n");
    }
}
