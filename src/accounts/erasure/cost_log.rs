//! Putting pseudonyms in the cost log, by the command that erases and by each replica for its own files.
//!
//! No erased id is stored, not even as a hash. A replica learns it from its own log: the line of a row that SQL now
//! has under a pseudonym still names the user.

use std::fs;
use std::sync::Arc;

use foldhash::HashMap;
use serde::de::DeserializeOwned;
use tokio::task::spawn_blocking;

use super::{AUDIT_KIND, ErasedUser};
use crate::accounts::Accounts;
use crate::config::Config;
use crate::ledger::{CostLogFiles, Query, Reader};
use crate::types::{Name, Row, RowForm, RowId, Time};

/// In `data_dir`. It has the pseudonym of the last erasure that this replica's cost log has been through.
const PROGRESS_FILE: &str = "last_erasure";
/// How many rows one reading of the cost log looks for.
const ROWS_A_SEARCH: usize = 1_000_000;

/// A pseudonym, and the time of its erasure or of its last row, whichever is later.
type PastErasure = (String, Time);

impl Accounts {
    /// Resolves when this process has learned of an erasure since it last resolved.
    pub async fn next_erasure(&self) {
        self.erasure_signal.notified().await;
    }

    /// Applies the erasures that this replica's cost log hasn't been through, and returns how many lines changed.
    /// `flush` must put every row so far into the log.
    pub async fn catch_up_cost_log(
        &self,
        config: &Config,
        flush: impl Future<Output = anyhow::Result<()>>,
    ) -> anyhow::Result<u64> {
        let Some(files) = CostLogFiles::of(config) else { return Ok(0) };
        let query = sqlx::query_as("SELECT name, time FROM audit_log WHERE kind = $1 ORDER BY number");
        let mut due: Vec<PastErasure> = query.bind(AUDIT_KIND).fetch_all(self.db.pool()).await?;
        // Without the file, all of them are applied again, which is only slower.
        let progress = config.data_dir.join(PROGRESS_FILE);
        let done = fs::read_to_string(&progress).unwrap_or_default();
        due.drain(..due.iter().position(|(pseudonym, _)| pseudonym == done.trim()).map_or(0, |last| last + 1));
        let Some((last, _)) = due.last().cloned() else { return Ok(0) };

        flush.await?;
        let mut users = Vec::new();
        if !files.is_empty()? {
            for (index, id) in self.find_ids(&files, &mut due).await? {
                let (pseudonym, until) = &due[index];
                users.push(self.erased_user(config, &id, pseudonym, *until).await?);
            }
        }
        let changed = erase_from_cost_log(files, users).await?;
        fs::write(progress, last)?;
        Ok(changed)
    }

    /// The id behind each erasure that the log has a row of, by the erasure's index.
    async fn find_ids(
        &self,
        files: &CostLogFiles,
        erasures: &mut [PastErasure],
    ) -> anyhow::Result<HashMap<usize, Name>> {
        let (mut ids, mut rows) = (HashMap::default(), HashMap::default());
        let pseudonyms: Arc<[_]> = erasures.iter().map(|(pseudonym, _)| Name::from(pseudonym)).collect();
        for (index, (_, until)) in erasures.iter_mut().enumerate() {
            let query = Query { user: Some(pseudonyms[index].clone()), ..Query::default() };
            let mut reader = Reader::new(self.db.clone(), query);
            while let page @ [.., newest] = &*reader.next_page().await? {
                // Replicas' clocks differ, so a row may be dated after its erasure.
                *until = newest.time.max(*until);
                rows.extend(page.iter().map(|row| (row.id, index)));
                if rows.len() >= ROWS_A_SEARCH {
                    ids.extend(search(files.clone(), std::mem::take(&mut rows), pseudonyms.clone()).await?);
                }
            }
        }
        ids.extend(search(files.clone(), rows, pseudonyms).await?);
        Ok(ids)
    }
}

/// `rows` has the index of each row's pseudonym. Returns the users that the log has in their place.
async fn search(
    files: CostLogFiles,
    rows: HashMap<RowId, usize>,
    pseudonyms: Arc<[Name]>,
) -> anyhow::Result<HashMap<usize, Name>> {
    spawn_blocking(move || {
        let mut ids = HashMap::default();
        files.each_line(|line| {
            let index = field(line, br#""id":"#).and_then(|id: RowId| rows.get(&id).copied());
            let found = index.and_then(|index| Some((index, field::<Name>(line, br#""user":"#)?)));
            ids.extend(found.filter(|(index, user)| *user != pseudonyms[*index]));
        })?;
        Ok(ids)
    })
    .await?
}

/// Returns how many lines changed.
pub async fn erase_from_cost_log(files: CostLogFiles, mut users: Vec<ErasedUser>) -> anyhow::Result<u64> {
    if users.is_empty() {
        return Ok(0);
    }
    // An id that came back and was erased again has several pseudonyms, each for the rows up to its time.
    users.sort_by(|one, other| (&one.id, one.until).cmp(&(&other.id, other.until)));
    let edit = move |line: &[u8]| {
        let id: String = field(line, br#""user":"#)?;
        let mut named = users[users.partition_point(|user| user.id < id)..].iter().take_while(|user| user.id == id);
        match serde_json::from_slice::<Row>(line).ok().filter(|row| row.count > 0) {
            Some(row) => Some(named.find(|user| row.time <= user.until)?.in_row(row).json(RowForm::Whole) + "\n"),
            None => named.next()?.renaming().in_damaged_json(line).ok(),
        }
        .map(String::into_bytes)
    };
    spawn_blocking(move || files.rewrite(edit)).await?
}

/// The value after the first `key` in a line. A row's `id` and `user` come before any object that could have such keys.
fn field<T: DeserializeOwned>(line: &[u8], key: &[u8]) -> Option<T> {
    let value = &line[memchr::memmem::find(line, key)? + key.len()..];
    T::deserialize(&mut serde_json::Deserializer::from_slice(value)).ok()
}

impl ErasedUser {
    /// Changes the same fields as in the ledger.
    fn in_row(&self, row: Row) -> Row {
        let in_words = |text: &str| self.renaming().in_words(text);
        Row {
            user: Some(self.pseudonym.as_str().into()),
            key: row.key.map(|name| if self.is_in_key_name(&name) { in_words(&name).into() } else { name }),
            run: row.run.map(|run| in_words(&run).into()),
            tags: row.tags.iter().map(|(name, value)| (in_words(name).into(), in_words(value).into())).collect(),
            reason: row.reason.as_deref().map(in_words),
            ..row
        }
    }
}
