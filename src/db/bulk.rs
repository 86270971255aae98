//! Inserting many rows, in the way that is fastest on each database.

use sqlx::postgres::{PgArguments, PgBindIterExt, PgRow};
use sqlx::{Arguments, Error as DbError, PgConnection};

use super::connection::{Connection, Dialect, Driver};
use super::value::{Value, sqlite_arguments};

/// How many rows a statement takes on SQLite. Each is a trip to the driver's thread, and each size is prepared once.
const SQLITE_SIZES: [usize; 3] = [256, 16, 1];

/// Appends the values of one row, in the order of the statement's columns. A column's values must all have one type.
type PushRow<'a, T> = fn(&'a T, &mut Vec<Value<'a>>);

/// An `INSERT` of any number of rows. SQLite is given lists of `VALUES`, and Postgres an array for each column.
#[derive(Debug)]
pub struct BulkInsert {
    columns: usize,
    sqlite: [String; SQLITE_SIZES.len()],
    postgres: String,
}

impl BulkInsert {
    /// `statement` writes the `INSERT` around the SQL that yields the rows, which is its second argument.
    pub fn new(columns: usize, statement: impl Fn(Dialect, &str) -> String) -> Self {
        // SQLite looks up a numbered placeholder by a linear search, which is slow with hundreds of them.
        let row = format!("({})", ["?"].repeat(columns).join(","));
        let values = |rows: usize| format!("VALUES {}", [&*row].repeat(rows).join(","));
        // Without the inner SELECT, the planner would read each array too, for its length.
        let arrays: Vec<_> = (1..=columns).map(|number| format!("(SELECT ${number})")).collect();
        Self {
            columns,
            sqlite: SQLITE_SIZES.map(|rows| statement(Dialect::Sqlite, &values(rows))),
            postgres: statement(Dialect::Postgres, &format!("SELECT * FROM unnest({})", arrays.join(", "))),
        }
    }

    /// Inserts a row for each item, in order, and returns how many rows changed.
    /// It may take several statements, so it is atomic only inside a transaction.
    pub async fn execute<'a, T: Sync>(
        &'static self,
        connection: &mut Connection,
        mut items: &'a [T],
        push_row: PushRow<'a, T>,
    ) -> Result<u64, DbError> {
        let connection = match connection.driver() {
            _ if items.is_empty() => return Ok(0),
            Driver::Sqlite(connection) => connection,
            Driver::Postgres(connection) => {
                let query = sqlx::query_with(self.postgres.as_str(), self.arrays(items, push_row)?);
                return Ok(query.execute(connection).await?.rows_affected());
            }
        };
        let (mut changed, mut values) = (0, Vec::new());
        for (size, statement) in SQLITE_SIZES.into_iter().zip(&self.sqlite) {
            while let Some(group) = items.split_off(..size) {
                group.iter().for_each(|item| push_row(item, &mut values));
                let query = sqlx::query_with(statement.as_str(), sqlite_arguments(values.drain(..))?);
                changed += query.execute(&mut *connection).await?.rows_affected();
            }
        }
        Ok(changed)
    }

    /// The same on Postgres alone, for a statement with `RETURNING`.
    pub async fn fetch_all<'a, T: Sync>(
        &'static self,
        connection: &mut PgConnection,
        items: &'a [T],
        push_row: PushRow<'a, T>,
    ) -> Result<Vec<PgRow>, DbError> {
        if items.is_empty() {
            return Ok(Vec::new());
        }
        sqlx::query_with(self.postgres.as_str(), self.arrays(items, push_row)?).fetch_all(connection).await
    }

    fn arrays<'a, T>(&self, items: &'a [T], push_row: PushRow<'a, T>) -> Result<PgArguments, DbError> {
        let mut values = Vec::with_capacity(items.len() * self.columns);
        items.iter().for_each(|item| push_row(item, &mut values));
        let mut arrays = PgArguments::default();
        for (position, first) in values.iter().take(self.columns).enumerate() {
            let column = values[position..].iter().step_by(self.columns);
            let integers = column.clone().map(|value| if let Value::Integer(number) = value { *number } else { None });
            let bytes =
                column.clone().map(|value| if let Value::Bytes(bytes) = value { bytes.as_deref() } else { None });
            let texts = column.map(|value| if let Value::Text(text) = value { text.as_deref() } else { None });
            let added = match first {
                Value::Integer(_) => arrays.add(integers.bind_iter()),
                Value::Text(_) => arrays.add(texts.bind_iter()),
                Value::Bytes(_) => arrays.add(bytes.bind_iter()),
            };
            added.map_err(DbError::Encode)?;
        }
        Ok(arrays)
    }
}
