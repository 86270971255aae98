//! Rows for Postgres, as an array for each column. It reads those faster than JSON, or than thousands of values.

use sqlx::any::AnyRow;
use sqlx::{AnyConnection, AssertSqlSafe};

use crate::db::DbError;

#[derive(Default)]
pub(super) struct Arrays {
    /// Each one's type, and its elements with commas between them.
    columns: Vec<(&'static str, String)>,
    next_column: usize,
}

impl Arrays {
    /// Every row must give the same kinds of value in the same order.
    pub fn row(&mut self) -> &mut Self {
        self.next_column = 0;
        self
    }

    pub fn texts<'a>(&mut self, texts: impl IntoIterator<Item = impl Into<Option<&'a str>>>) -> &mut Self {
        for text in texts {
            let out = self.element("text");
            match text.into() {
                Some(text) => quote(text, out),
                None => out.push_str("NULL"),
            }
        }
        self
    }

    pub fn numbers(&mut self, numbers: impl IntoIterator<Item = i64>) -> &mut Self {
        numbers.into_iter().for_each(|number| self.element("bigint").push_str(itoa::Buffer::new().format(number)));
        self
    }

    /// `statement` is given a query that selects the rows, in order. It isn't run if there are none.
    pub async fn run(
        self,
        sql: &mut AnyConnection,
        statement: impl FnOnce(&str) -> String,
    ) -> Result<Vec<AnyRow>, DbError> {
        if self.columns.is_empty() {
            return Ok(Vec::new());
        }
        // Without the inner SELECT, the planner would read each array too, for its length.
        let arrays = self.columns.iter().zip(1..).map(|((kind, _), number)| format!("(SELECT ${number}::{kind}[])"));
        let select = format!("SELECT * FROM unnest({})", arrays.collect::<Vec<_>>().join(", "));
        let query = sqlx::query(AssertSqlSafe(statement(&select)));
        let literals = self.columns.into_iter().map(|(_, elements)| ["{", &elements, "}"].concat());
        literals.fold(query, |query, literal| query.bind(literal)).fetch_all(sql).await
    }

    fn element(&mut self, kind: &'static str) -> &mut String {
        match self.columns.get_mut(self.next_column) {
            Some((_, elements)) => elements.push(','),
            None => self.columns.push((kind, String::new())),
        }
        self.next_column += 1;
        &mut self.columns[self.next_column - 1].1
    }
}

/// Between quotes, Postgres takes every other character as it is.
fn quote(text: &str, out: &mut String) {
    let mut from = 0;
    out.push('"');
    for special in memchr::memchr2_iter(b'"', b'\\', text.as_bytes()) {
        out.push_str(&text[from..special]);
        out.push('\\');
        from = special;
    }
    out.push_str(&text[from..]);
    out.push('"');
}

#[cfg(test)]
mod tests {
    use sqlx::{Connection, Row};

    use super::*;

    #[tokio::test]
    #[ignore = "needs Postgres: run it under .ci/with-stores"]
    async fn any_text_stays_text() {
        sqlx::any::install_default_drivers();
        let mut sql = AnyConnection::connect(&std::env::var("SPENDGATE_TEST_POSTGRES").unwrap()).await.unwrap();
        let texts = ["", "NULL", " a,b ", "\"},{\"", "\\", "\\\"", "'; --", "zoë\n\t"].map(Some);
        let given: Vec<_> = texts.into_iter().chain([None]).zip(i64::MIN..).collect();
        let mut arrays = Arrays::default();
        for &(text, number) in &given {
            arrays.row().texts([text]).numbers([number]);
        }
        let rows = arrays.run(&mut sql, str::to_owned).await.unwrap();
        let read: Vec<(Option<&str>, i64)> = rows.iter().map(|row| (row.get(0), row.get(1))).collect();
        assert_eq!(read, given);
    }
}
