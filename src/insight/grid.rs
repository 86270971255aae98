//! Records as rows and columns, and as CSV that is safe to open in a spreadsheet.

use std::fmt;

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;

/// Escapes the characters that would move a terminal's cursor or reorder its text.
pub fn terminal_safe(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            safe.extend(character.escape_default());
        } else {
            safe.push(character);
        }
    }
    safe
}

#[derive(Clone)]
pub enum Cell {
    Empty,
    /// A number, kept as its serialized digits so that money stays exact.
    Number(String),
    /// A string, or the JSON of anything else.
    Text(String),
}

impl Cell {
    fn of(value: &RawValue) -> serde_json::Result<Self> {
        let json = value.get();
        Ok(match json.as_bytes().first() {
            Some(b'n') => Self::Empty,
            Some(b'-' | b'0'..=b'9') => Self::Number(json.to_owned()),
            Some(b'"') => Self::Text(serde_json::from_str(json)?),
            _ => Self::Text(json.to_owned()),
        })
    }

    pub fn for_terminal(&self) -> String {
        match self {
            Self::Empty => "-".to_owned(),
            Self::Number(text) | Self::Text(text) => terminal_safe(text),
        }
    }

    /// The cell for CSV. Text that a spreadsheet would run as a formula gets an apostrophe first. So does such text
    /// after a semicolon, where some start a new cell.
    fn for_spreadsheet(&self) -> String {
        let inert = |cell: &str| match cell.trim_start().starts_with(['=', '+', '-', '@']) {
            true => format!("'{}", terminal_safe(cell)),
            false => terminal_safe(cell),
        };
        match self {
            Self::Empty => String::new(),
            Self::Number(digits) => digits.clone(),
            Self::Text(text) => text.split(';').map(inert).collect::<Vec<_>>().join(";"),
        }
    }
}

/// A record's fields in their own order. `serde_json::Value` would sort them, and turn money into floats.
struct RecordCells(Vec<(String, Cell)>);

impl RecordCells {
    fn of(record: &impl Serialize) -> serde_json::Result<Self> {
        let json = serde_json::to_string(record)?;
        serde_json::Deserializer::from_str(&json).deserialize_map(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for RecordCells {
    type Value = Self;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("a record")
    }

    fn visit_map<Map: MapAccess<'de>>(mut self, mut map: Map) -> Result<Self, Map::Error> {
        while let Some(field) = map.next_entry()? {
            self.0.push(field);
        }
        Ok(self)
    }
}

impl<'de> Deserialize<'de> for Cell {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::of(<&RawValue>::deserialize(deserializer)?).map_err(serde::de::Error::custom)
    }
}

/// Records lined up under every field that any of them has.
#[derive(Default)]
pub struct Grid {
    pub columns: Vec<String>,
    pub rows: Vec<Vec<Cell>>,
}

impl Grid {
    /// Its first columns are the fields of `blank`, so it has a header even if there are no records.
    pub fn headed<Record: Serialize>(blank: &Record, records: &[Record]) -> serde_json::Result<Self> {
        let columns = RecordCells::of(blank)?.0.into_iter().map(|(name, _)| name).collect();
        Self { columns, rows: Vec::new() }.with(records)
    }

    pub fn of<Record: Serialize>(records: &[Record]) -> serde_json::Result<Self> {
        Self::default().with(records)
    }

    fn with<Record: Serialize>(mut self, records: &[Record]) -> serde_json::Result<Self> {
        for record in records {
            let mut row = vec![Cell::Empty; self.columns.len()];
            for (name, cell) in RecordCells::of(record)?.0 {
                if let Some(column) = self.columns.iter().position(|column| *column == name) {
                    row[column] = cell;
                } else {
                    self.columns.push(name);
                    row.push(cell);
                }
            }
            self.rows.push(row);
        }
        self.rows.iter_mut().for_each(|row| row.resize(self.columns.len(), Cell::Empty));
        Ok(self)
    }

    pub fn to_csv(&self) -> anyhow::Result<String> {
        let header = Vec::from_iter(self.columns.iter().cloned().map(Cell::Text));
        csv_lines(std::iter::once(&header).chain(&self.rows))
    }
}

pub fn csv_lines(rows: impl IntoIterator<Item = impl AsRef<[Cell]>>) -> anyhow::Result<String> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    for row in rows {
        writer.write_record(row.as_ref().iter().map(Cell::for_spreadsheet))?;
    }
    Ok(String::from_utf8(writer.into_inner()?)?)
}
