//! Bounds the tags that rollups keep for each user and UTC day, so that no caller can multiply the table's rows.
//!
//! What has been kept is read from the rollups themselves, so the bounds hold across restarts and replicas.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use moka::policy::EvictionPolicy;
use sqlx::{AnyConnection, AssertSqlSafe, Executor};

use crate::db::{DbError, from_json, is_postgres, to_json};
use crate::types::{Name, Row, Time};

/// Stands for the values past a bound. As a name, it marks a set that has lost some of its tags altogether.
pub const OTHER_TAGS: &str = "(other)";
const MAX_NAMES: usize = 64;
const MAX_VALUES_A_NAME: usize = 200;
const MAX_SETS: usize = 1000;
/// Of all cached users together. Each user also counts as `HASHES_A_USER`, for their tables.
const MAX_CACHED_HASHES: u64 = 2_000_000;
const HASHES_A_USER: usize = 16;
/// Any number that sqlx's migrator doesn't use. It is held until the transaction ends.
const TAKE_TURN: &str = "SELECT pg_advisory_xact_lock(1952540531)";

type Tags = BTreeMap<Name, Name>;
type UserDay = (Name, Time);

/// A cache of what rollups have. That only grows, so a tag that is found here, or found to be past a bound, stays so.
#[derive(Debug)]
pub struct KeptTags {
    cache: moka::sync::Cache<UserDay, Arc<Kept>>,
    hasher: RandomState,
}

/// One user's tags on one day, as keyed hashes.
#[derive(Clone, Debug, Default)]
struct Kept {
    sets: HashSet<u64>,
    pairs: HashSet<u64>,
    values_by_name: HashMap<u64, usize>,
}

impl Default for KeptTags {
    fn default() -> Self {
        let weigh = |_: &UserDay, kept: &Arc<Kept>| {
            (HASHES_A_USER + kept.sets.len() + kept.pairs.len()).try_into().unwrap_or(u32::MAX)
        };
        let cache = moka::sync::Cache::builder().max_capacity(MAX_CACHED_HASHES).weigher(weigh);
        Self { cache: cache.eviction_policy(EvictionPolicy::lru()).build(), hasher: RandomState::new() }
    }
}

impl KeptTags {
    /// Copies, by index, of the rows whose tags aren't all kept, each with the tags that it is summed under.
    /// It runs no SQL unless a row has a set that is new for its user and day.
    ///
    /// With `will_add`, the caller adds the rows to the rollups in this transaction, and other replicas wait for it.
    pub async fn lump(
        &self,
        sql: &mut AnyConnection,
        rows: &[&Row],
        will_add: bool,
    ) -> Result<HashMap<usize, Row>, DbError> {
        let mut lumped = HashMap::default();
        let with_tags = |index: usize, tags| (index, Row { tags, ..rows[index].clone() });
        let mut by_user: HashMap<UserDay, Vec<usize>> = HashMap::default();
        for (index, row) in rows.iter().enumerate().filter(|(_, row)| !row.tags.is_empty()) {
            let user_day = (row.user.clone().unwrap_or_default(), row.time.start_of_utc_day());
            by_user.entry(user_day).or_default().push(index);
        }
        by_user.retain(|user_day, unknown| {
            let Some(kept) = self.cache.get(user_day) else { return true };
            unknown.retain(|&index| {
                let (bounded, is_new) = kept.bound(&rows[index].tags, &self.hasher);
                lumped.extend(bounded.filter(|_| !is_new).map(|tags| with_tags(index, tags)));
                is_new
            });
            !unknown.is_empty()
        });
        if by_user.is_empty() {
            return Ok(lumped);
        }
        if will_add && is_postgres(sql) {
            sql.execute(TAKE_TURN).await?;
        }
        let (user_days, unknown): (Vec<_>, Vec<_>) = by_user.into_iter().unzip();
        let stored = self.read(sql, &user_days).await?;
        for ((user_day, unknown), kept) in user_days.into_iter().zip(unknown).zip(stored) {
            // Only what was read is cached, since this transaction may yet fail.
            let mut kept = Arc::new(kept);
            self.cache.insert(user_day, kept.clone());
            for index in unknown {
                let (bounded, is_new) = kept.bound(&rows[index].tags, &self.hasher);
                if is_new {
                    Arc::make_mut(&mut kept).add(bounded.as_ref().unwrap_or(&rows[index].tags), &self.hasher);
                }
                lumped.extend(bounded.map(|tags| with_tags(index, tags)));
            }
        }
        Ok(lumped)
    }

    /// One for each user and day, in the same order.
    async fn read(&self, sql: &mut AnyConnection, user_days: &[UserDay]) -> Result<Vec<Kept>, DbError> {
        let wanted = if is_postgres(sql) { "json_array_elements($1::json)" } else { "json_each($1)" };
        let statement = format!(
            r#"SELECT DISTINCT CAST(wanted.value ->> 0 AS BIGINT), tags FROM {wanted} AS wanted CROSS JOIN rollups
            WHERE by_user = 1 AND span = 'day' AND start = CAST(wanted.value ->> 1 AS BIGINT)
                AND "user" = wanted.value ->> 2 AND tags <> ''"#
        );
        let wanted: Vec<_> =
            user_days.iter().zip(0..).map(|((user, day), index)| (index, day.unix_ms(), user)).collect();
        let query = sqlx::query_as::<_, (i64, String)>(AssertSqlSafe(statement)).bind(to_json(&wanted)?);
        let mut kept = vec![Kept::default(); user_days.len()];
        for (index, tags) in query.fetch_all(sql).await? {
            kept[index as usize].add(&from_json(&tags)?, &self.hasher);
        }
        Ok(kept)
    }
}

impl Kept {
    /// What is kept of the tags if that isn't all of them, and whether they make a new set that counts toward the bounds.
    fn bound(&self, tags: &Tags, hasher: &RandomState) -> (Option<Tags>, bool) {
        if self.sets.contains(&hasher.hash_one(tags)) {
            return (None, false);
        }
        let (mut bounded, mut names) = (Tags::new(), self.values_by_name.len());
        for (name, value) in tags {
            let (name, value) = match self.values_by_name.get(&hasher.hash_one(name)) {
                Some(&values) if values < MAX_VALUES_A_NAME => (name.as_str(), value.as_str()),
                Some(_) if self.pairs.contains(&hasher.hash_one((name, value))) => (name.as_str(), value.as_str()),
                Some(_) => (name.as_str(), OTHER_TAGS),
                None if names < MAX_NAMES => {
                    names += 1;
                    (name.as_str(), value.as_str())
                }
                None => (OTHER_TAGS, OTHER_TAGS),
            };
            bounded.insert(name.into(), value.into());
        }
        let is_new = !self.sets.contains(&hasher.hash_one(&bounded));
        if is_new && self.sets.len() >= MAX_SETS {
            return (Some([(OTHER_TAGS.into(), OTHER_TAGS.into())].into()), false);
        }
        ((bounded != *tags).then_some(bounded), is_new)
    }

    fn add(&mut self, tags: &Tags, hasher: &RandomState) {
        self.sets.insert(hasher.hash_one(tags));
        for (name, value) in tags {
            if self.pairs.insert(hasher.hash_one((name, value))) {
                *self.values_by_name.entry(hasher.hash_one(name)).or_default() += 1;
            }
        }
    }
}
