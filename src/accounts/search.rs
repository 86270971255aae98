//! Finding users, orgs and keys by a part of their name.

use sqlx::AssertSqlSafe;

use super::customer_id::CustomerKind;
use super::records::{CustomerRecord, KeyRecord};
use super::store::Accounts;
use crate::db::{self, DbError, Parameters, from_json};
use crate::types::Time;

/// Which users or orgs to find.
#[derive(Clone, Copy, Debug)]
pub struct CustomerSearch<'a> {
    pub kind: CustomerKind,
    /// A part of the id, in any case. An empty one is in every id.
    pub part: &'a str,
    /// The stored org of users, or the parent of orgs.
    pub within: Option<&'a str>,
}

/// Up to `most`, in order of id.
pub async fn search_customers(
    accounts: &Accounts,
    CustomerSearch { kind, part, within }: CustomerSearch<'_>,
    most: usize,
) -> Result<Vec<CustomerRecord>, DbError> {
    type Columns = (String, Option<String>, Option<String>, Option<String>, i64, Option<u32>, i64);
    accounts.first_seen.store().await?;
    let mut sql = accounts.db.for_reports().pool().acquire().await?;
    let mut parameters = Parameters::new(&sql);
    let mut tests = vec![format!("kind = {}", parameters.add(kind.as_str())), has_part("name", part, &mut parameters)];
    let above = if kind == CustomerKind::Org { "parent" } else { "org" };
    tests.extend(within.map(|org| format!("{above} = {}", parameters.add(org))));
    // One text is handed over much faster than many rows.
    let [all, one] =
        if sql.is_postgres() { ["json_agg", "json_build_array"] } else { ["json_group_array", "json_array"] };
    let statement = format!(
        "SELECT COALESCE(CAST({all}({one}(name, plan, org, parent, blocked, seats, first_seen)) AS TEXT), '[]')
        FROM (SELECT * FROM subjects WHERE {} ORDER BY name LIMIT {most}) AS found",
        tests.join(" AND ")
    );
    let found: String = parameters.bind_to(db::query_scalar(AssertSqlSafe(statement))).fetch_one(&mut sql).await?;
    let record = |(id, plan, org, parent, blocked, seats, first_seen): Columns| {
        let (blocked, first_seen) = (blocked != 0, Time::from_unix_ms(first_seen));
        CustomerRecord { id, plan, org, parent, blocked, seats, first_seen, ..CustomerRecord::default() }
    };
    Ok(from_json::<Vec<Columns>>(&found)?.into_iter().map(record).collect())
}

/// Up to `most` stored keys whose name, user or org has this part, in any case. Newest first.
pub async fn search_keys(accounts: &Accounts, part: &str, most: usize) -> Result<Vec<KeyRecord>, DbError> {
    let mut sql = accounts.db.for_reports().pool().acquire().await?;
    let mut parameters = Parameters::new(&sql);
    let tests = ["name", "\"user\"", "org"].map(|column| has_part(column, part, &mut parameters)).join(" OR ");
    let statement = format!("SELECT * FROM api_keys WHERE {tests} ORDER BY id DESC LIMIT {most}");
    parameters.bind_to(db::query_as(AssertSqlSafe(statement))).fetch_all(&mut sql).await
}

/// Both databases fold only ASCII letters here.
fn has_part(column: &str, part: &str, parameters: &mut Parameters) -> String {
    parameters.found_in(&format!("lower({column})"), &part.to_ascii_lowercase())
}
