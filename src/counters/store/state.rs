//! Runs steps on as much of a store as they need, read into memory. `steps.lua` does the same inside Redis.

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::{EVERY_ENTRY, Outcome, Reply, Sheet, Stage, Step};
use crate::types::Name;

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Head {
    pub version: u64,
    trims: u64,
    clock: i64,
    token: Name,
    roster: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Entry {
    pub id: String,
    is_held: bool,
    lists: Vec<Name>,
    body: String,
}

#[derive(Debug, Default)]
pub(super) struct State {
    pub head: Head,
    pub sheets: HashMap<Name, Sheet>,
    pub entries: HashMap<String, Entry>,
    /// Each with how long to keep it.
    pub written_sheets: HashMap<Name, i64>,
    /// Those that `entries` lacks are to be deleted.
    pub written_entries: foldhash::HashSet<String>,
}

impl State {
    pub fn run(&mut self, step: &Step) -> Reply {
        let sheets: Vec<_> =
            step.edits.iter().map(|edit| self.sheets.get(&edit.sheet).cloned().unwrap_or_default()).collect();
        let mut current = sheets.clone();
        current.iter_mut().for_each(|sheet| sheet.enter_generation(step.generation));
        let on_list =
            |entry: &&Entry| step.list.as_ref().is_some_and(|list| list == EVERY_ENTRY || entry.lists.contains(list));
        let listed: Vec<_> = step
            .list
            .iter()
            .flat_map(|_| self.entries.values().filter(on_list))
            .map(|entry| entry.body.clone())
            .collect();
        let roster = (self.head.token != step.token).then(|| self.head.roster.clone());
        let outcome = self.judge(step, &current, &listed);
        if outcome == Outcome::Applied && step.writes() {
            self.write(step, current);
        }
        let Head { version, trims, clock, .. } = self.head;
        Reply { outcome, version, trims, clock, roster, sheets, listed }
    }

    fn judge(&self, step: &Step, sheets: &[Sheet], listed: &[String]) -> Outcome {
        let stage = |id| match self.entries.get(id) {
            None => Stage::Absent,
            Some(entry) if entry.is_held => Stage::Held,
            Some(_) => Stage::Settled,
        };
        let entry = step.entry.as_ref().map(|entry| (entry, stage(&entry.id)));
        let mut checks = step.edits.iter().zip(sheets);
        match entry {
            _ if self.head.version < step.version => Outcome::Lost,
            Some((entry, stage)) if stage == entry.to => Outcome::Repeated,
            _ if self.head.token != step.token => Outcome::Outdated,
            Some((entry, stage)) if stage != entry.from => Outcome::Missing,
            _ if step.if_trims.is_some_and(|trims| trims != self.head.trims) => Outcome::Outdated,
            _ if step.if_unlisted && !listed.is_empty() => Outcome::Outdated,
            _ if checks.all(|(edit, sheet)| edit.checks.iter().all(|check| sheet.passes(check))) => Outcome::Applied,
            _ => Outcome::Outdated,
        }
    }

    fn write(&mut self, step: &Step, sheets: Vec<Sheet>) {
        self.head.version += 1;
        self.head.clock = self.head.clock.max(step.clock);
        for (edit, mut sheet) in step.edits.iter().zip(sheets).filter(|(edit, _)| !edit.changes.is_empty()) {
            sheet.write(&edit.changes, step);
            sheet.version = self.head.version;
            self.written_sheets.insert(edit.sheet.clone(), sheet.lifetime_ms(step));
            self.sheets.insert(edit.sheet.clone(), sheet);
        }
        if let Some(change) = &step.entry {
            let (id, body) = (change.id.clone(), change.body.clone());
            let lists = self.entries.remove(&id).map_or_else(|| change.lists.clone(), |entry| entry.lists);
            self.written_entries.insert(id.clone());
            if change.to != Stage::Absent {
                self.entries.insert(id.clone(), Entry { id, is_held: change.to == Stage::Held, lists, body });
            }
        }
        for (id, _) in &step.trim {
            self.entries.remove(id);
            self.written_entries.insert(id.clone());
        }
        self.head.trims += u64::from(!step.trim.is_empty());
        if let Some(roster) = &step.roster {
            (self.head.token, self.head.roster) = (roster.token.clone(), roster.text.clone());
        }
    }
}
