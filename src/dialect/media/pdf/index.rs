//! Checking that a file's index gives no object a second number, as by pointing at the `5` in `15 0 obj`.

use std::collections::HashSet;

use memchr::memmem;

use super::document::Document;
use super::syntax::{Lexer, Token, Value, integer};

#[derive(Default)]
pub struct Places {
    /// Of the header. Some readers count offsets from there.
    pub start: usize,
    /// The offset of every digit of an object's number but the first.
    pub inside_numbers: Vec<usize>,
    /// The number of an object stream, a place in it, and the number of the object there.
    pub packed: HashSet<(usize, usize, usize)>,
}

impl Places {
    pub fn check(&self, document: &Document) -> Option<()> {
        for at in memmem::find_iter(document.file, b"xref").filter(|&at| !document.file[..at].ends_with(b"start")) {
            let mut lexer = Lexer::new(document.file, at + 4);
            let checked = self.check_table(document, &mut lexer);
            document.spend(lexer.bytes_read_since(at)).and(checked)?;
        }
        let is_index = |it: &&Value| it.stream_start().is_some() && it.values_of("W").next().is_some();
        document.dictionaries().into_iter().filter(is_index).try_for_each(|index| self.check_stream(document, index))
    }

    /// An offset that is merely wrong is common, and makes a reader search the file as we do.
    fn check_offset(&self, document: &Document, offset: usize, number: usize) -> Option<()> {
        let renames = |at: usize| {
            self.inside_numbers.binary_search(&at).is_ok()
                && matches!(Lexer::new(document.file, at).token(), Some(Token::Word(it)) if integer(it) == Some(number))
        };
        (!renames(offset) && !renames(offset.saturating_add(self.start))).then_some(())
    }

    /// Its lines are `first count`, or `offset generation n`.
    fn check_table(&self, document: &Document, lexer: &mut Lexer) -> Option<()> {
        let (mut number, mut line) = (0, Vec::new());
        while let Some(Token::Word(word)) = lexer.token() {
            match (integer(word), &line[..]) {
                (Some(value), &[first, _]) => (number, line) = (first, vec![value]),
                (Some(value), _) => line.push(value),
                (None, &[offset, _]) if word == b"n" || word == b"f" => {
                    self.check_offset(document, offset, number)?;
                    number = number.checked_add(1)?;
                    line.clear();
                }
                (None, _) => break,
            }
        }
        Some(())
    }

    fn check_stream(&self, document: &Document, index: &Value) -> Option<()> {
        let integers = |key| match document.get(index, key)?[..] {
            [] => Some(vec![0, usize::MAX]),
            [list] => document.spend(list.items().len()).and(list.items().iter().map(Value::integer).collect()),
            _ => None,
        };
        let [kind_bytes @ ..=8, offset_bytes @ 1..=8, place_bytes @ ..=8] = integers("W")?[..] else { return None };
        let width = kind_bytes + offset_bytes + place_bytes;
        let rows = match document.parameter(index, "Predictor")? {
            None | Some(1) => document.data(index)?,
            Some(10..) if document.parameter(index, "Columns")? == Some(width) => {
                without_predictor(&document.predicted_data(index)?, width)?
            }
            Some(_) => return None,
        };
        let ranges = integers("Index")?;
        let numbers = ranges.as_chunks().0.iter().flat_map(|&[first, count]| first..first.saturating_add(count));
        let field = |bytes: &[u8]| bytes.iter().fold(0, |number, &byte| number << 8 | usize::from(byte));
        rows.chunks_exact(width).zip(numbers).try_for_each(|(row, number)| {
            let (kind, (offset, place)) = (&row[..kind_bytes], row[kind_bytes..].split_at(offset_bytes));
            match field(kind) {
                2 => self.packed.contains(&(field(offset), field(place), number)).then_some(()),
                _ => self.check_offset(document, field(offset), number),
            }
        })
    }
}

/// Indexes use only the PNG predictors None, Sub and Up.
fn without_predictor(data: &[u8], width: usize) -> Option<Vec<u8>> {
    let mut rows: Vec<u8> = Vec::with_capacity(data.len());
    for row in data.chunks_exact(width + 1) {
        for (column, byte) in row[1..].iter().enumerate() {
            let earlier = match row[0] {
                0 => None,
                1 => rows.len().checked_sub(1).filter(|_| column > 0),
                2 => rows.len().checked_sub(width),
                _ => return None,
            };
            rows.push(byte.wrapping_add(earlier.map_or(0, |at| rows[at])));
        }
    }
    Some(rows)
}
