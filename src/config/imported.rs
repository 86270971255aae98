//! The prices that `prices import` keeps, in a file of their own.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::Path;
use std::time::SystemTime;

use super::provider::kinds_of;
use super::{Config, LoadError};
use crate::pricing::{Model, PriceMap, Skip, bundled_models};
use crate::types::{Name, Time};

/// The largest price map that is read. LiteLLM's whole map is about 5 MB.
pub const MAX_MAP_BYTES: u64 = 64_000_000;

/// What became of one entry of a price map: its model before and after, or why it was skipped.
pub type Imported = (Name, Result<(Option<Model>, Model), Skip>);

pub fn read_price_map(file: &Path) -> Result<PriceMap, LoadError> {
    let refuse = |message| LoadError::of_file(file, message);
    let mut bytes = Vec::new();
    File::open(file)
        .and_then(|opened| opened.take(MAX_MAP_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| refuse(format!("can't read it: {error}")))?;
    parse_price_map(&bytes).map_err(refuse)
}

pub fn parse_price_map(bytes: &[u8]) -> Result<PriceMap, String> {
    if bytes.len() as u64 > MAX_MAP_BYTES {
        return Err(format!("the file is too large: the most is {MAX_MAP_BYTES} bytes"));
    }
    serde_json::from_str(&encoding_rs::UTF_8.decode(bytes).0).map_err(|error| {
        format!("not a price map in LiteLLM's format, a JSON object with an entry for each model: {error}")
    })
}

/// Reads the saved prices. Before the first import there is no file, and the map is empty.
pub(super) fn read_saved(file: &Path) -> Result<PriceMap, LoadError> {
    if modified(file).is_some() { read_price_map(file) } else { Ok(PriceMap::default()) }
}

pub(super) fn modified(file: &Path) -> Option<SystemTime> {
    fs::metadata(file).and_then(|metadata| metadata.modified()).ok()
}

impl Config {
    /// Works out an import without saving it. Returns what each entry of `map` would change, and the prices to save.
    pub fn try_import(&self, map: &PriceMap, now: Time) -> anyhow::Result<(Vec<Imported>, PriceMap)> {
        let (mut saved, kinds) = (read_saved(&self.imported_prices)?, kinds_of(&self.providers));
        let listed = |imported: &PriceMap| {
            let mut models = bundled_models();
            imported.apply(&mut models, &kinds, now);
            models
        };
        let before = listed(&saved);
        let outcomes = map.apply(&mut bundled_models(), &kinds, now);
        // Drop saved entries for the models being repriced, since one model may have two keys, with and without its
        // provider's prefix.
        let is_repriced = |name: &Name| outcomes.iter().any(|(_, outcome)| outcome.as_ref() == Ok(name));
        let older = saved.apply(&mut bundled_models(), &kinds, now).into_iter();
        let outdated: Vec<_> =
            older.filter(|(_, name)| name.as_ref().is_ok_and(is_repriced)).map(|(key, _)| key.clone()).collect();
        outdated.iter().for_each(|key| saved.remove(key));
        // A skipped snapshot is saved too. It is skipped again on each load, but replaces any older price of its own.
        let usable = outcomes.iter().filter(|(_, outcome)| matches!(outcome, Ok(_) | Err(Skip::Snapshot)));
        saved.adopt(map, usable.map(|(key, _)| *key), now)?;
        let after = listed(&saved);
        let change = |name: Name| Ok((before.get(&name).cloned(), after.get(&name).ok_or(Skip::Snapshot)?.clone()));
        Ok((outcomes.into_iter().map(|(key, outcome)| (key.clone(), outcome.and_then(change))).collect(), saved))
    }

    /// Saves imported prices. The file is replaced atomically, so a running gateway never reads half of it.
    pub fn save_prices(&self, prices: &PriceMap) -> io::Result<()> {
        let text = serde_json::to_vec_pretty(prices)?;
        if text.len() as u64 > MAX_MAP_BYTES {
            return Err(io::Error::other(format!("it would pass {MAX_MAP_BYTES} bytes, and could not be read again")));
        }
        fs::create_dir_all(self.imported_prices.parent().unwrap_or(Path::new("")))?;
        // Replicas in containers may share both the folder and a process id.
        let draft = self.imported_prices.with_extension(format!("{:x}.tmp", fastrand::u64(..)));
        let write = |mut file: File| file.write_all(&text).and_then(|()| file.sync_all());
        let saved = File::create(&draft).and_then(write).and_then(|()| fs::rename(&draft, &self.imported_prices));
        saved.inspect_err(|_| drop(fs::remove_file(&draft)))
    }
}
