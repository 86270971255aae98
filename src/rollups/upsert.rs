//! Adding figures to a table of sums.

use foldhash::HashMap;

use crate::db::{BulkInsert, Dialect};

/// The statement that adds to the `figures` of the row with this `key`, or makes that row.
pub(super) fn upsert(table: &str, key: &[&str], figures: &[&str]) -> BulkInsert {
    let saturating_add = |column: &&str| {
        let (old, new, most) = (format!("{table}.{column}"), format!("excluded.{column}"), i64::MAX);
        format!("{column} = CASE WHEN {old} > {most} - abs({new}) THEN {most} ELSE {old} + {new} END")
    };
    let (columns, additions) =
        (key.len() + figures.len(), Vec::from_iter(figures.iter().map(saturating_add)).join(", "));
    let (key, figures) = (key.join(", "), figures.join(", "));
    BulkInsert::new(columns, |dialect, sums| {
        let unique = match dialect {
            Dialect::Postgres => key.replace("tags", "md5(tags)").replace("parents", "md5(parents)"),
            Dialect::Sqlite => key.clone(),
        };
        format!("INSERT INTO {table} ({key}, {figures}) {sums} ON CONFLICT ({unique}) DO UPDATE SET {additions}")
    })
}

/// Sorted so that replicas take their locks in the same order.
pub(super) fn in_key_order<Key: Ord, Sum>(sums: &HashMap<Key, Sum>) -> Vec<(&Key, &Sum)> {
    let mut sums: Vec<_> = sums.iter().collect();
    sums.sort_unstable_by_key(|&(key, _)| key);
    sums
}
