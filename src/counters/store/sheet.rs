//! One subject's counters and buckets, and the few things that a store does with them. `steps.lua` does the same.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Step;
use crate::types::Name;

/// What has ended is kept this long, for replicas whose clocks are behind.
const LINGER_MS: i64 = 10_000;
/// Counters can be loaded again, so a sheet needn't outlive a quiet day for their sake.
const COUNTERS_KEPT_MS: i64 = 86_400_000;
const BILLION: i128 = 1_000_000_000;

/// An integer that travels as two, its billions and the rest, because Lua's numbers are exact only to 2^53.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "(i64, i64)", into = "(i64, i64)")]
pub struct Wide(pub i128);

impl Wide {
    /// Small enough that a sum of several is still exact.
    pub const MAX_PART: i64 = 99_999_999_999_999;

    /// As a mark's time, which is in picoseconds.
    pub fn from_ms(ms: i64) -> Self {
        Self(i128::from(ms) * BILLION)
    }

    pub fn ms(self) -> i64 {
        <(i64, i64)>::from(self).0
    }

    pub fn saturated(self) -> i64 {
        self.0.clamp(i64::MIN.into(), i64::MAX.into()) as i64
    }
}

impl From<(i64, i64)> for Wide {
    fn from((billions, rest): (i64, i64)) -> Self {
        Self(i128::from(billions) * BILLION + i128::from(rest))
    }
}

impl From<Wide> for (i64, i64) {
    fn from(Wide(value): Wide) -> Self {
        let most = i128::from(Wide::MAX_PART);
        (value.div_euclid(BILLION).clamp(-most, most) as i64, value.rem_euclid(BILLION) as i64)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Sheet {
    /// The store's, when this was last written.
    pub version: u64,
    pub generation: u64,
    pub counters: Vec<Counter>,
    pub marks: BTreeMap<Name, Mark>,
    /// When a request was last seen, oldest first.
    pub sightings: Vec<i64>,
}

/// What is counted, and the period's start and end.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CounterId(pub Name, pub i64, pub i64);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counter {
    pub id: CounterId,
    pub opened: i64,
    /// Until then it has only what was added since it was opened.
    pub is_filled: bool,
    pub figures: Figures,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Figures {
    pub used: Wide,
    pub held: Wide,
    pub drawn: Wide,
}

/// An instant on the fleet's clock: when a bucket is full again, or a block ends.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mark {
    /// For a bucket, the rate that gives the instant its meaning.
    pub tag: Name,
    pub time: Wide,
}

#[derive(Clone, Debug, Default)]
pub struct Edit {
    pub sheet: Name,
    pub checks: Vec<Check>,
    pub changes: Vec<Change>,
}

#[derive(Clone, Debug)]
pub enum Check {
    /// The counter is filled, and its figures are within these bounds, each a least and a most.
    Counter { id: CounterId, used: [Wide; 2], used_and_held: [Wide; 2], most_held_in_other_periods: Option<Wide> },
    /// The mark is absent, or has this tag and is no later.
    Mark { name: Name, latest: Mark },
}

#[derive(Clone, Debug)]
pub enum Change {
    /// To each counter of the rule whose period has the step's `time`.
    Add {
        rule: Name,
        figures: Figures,
    },
    Open {
        id: CounterId,
    },
    /// Adds what came before the counter was opened, unless another replica has done so.
    Fill {
        id: CounterId,
        opened: i64,
        figures: Figures,
    },
    /// Moves a mark up to `from`, and then on `by` so much. One with another tag is left alone, or else replaced.
    Push {
        name: Name,
        from: Mark,
        by: Wide,
        replaces: bool,
    },
    /// Notes the fleet's time, and keeps so many of the latest.
    Sight {
        keep: usize,
    },
}

impl Change {
    pub fn set_mark(name: Name, mark: Mark) -> Self {
        Self::Push { name, from: mark, by: Wide(0), replaces: true }
    }

    /// Replaces the mark with one that has ended, which the same write drops.
    pub fn remove_mark(name: Name) -> Self {
        Self::set_mark(name, Mark { tag: <_>::default(), time: Wide(0) })
    }
}

impl Figures {
    pub fn add(&mut self, other: Self, sign: i128) {
        self.used.0 += sign * other.used.0;
        self.held.0 += sign * other.held.0;
        self.drawn.0 += sign * other.drawn.0;
    }
}

impl CounterId {
    pub fn counts(&self, rule: &str, time: i64) -> bool {
        self.0 == rule && (self.1..self.2).contains(&time)
    }
}

impl Sheet {
    pub fn enter_generation(&mut self, generation: u64) {
        if self.generation != generation {
            (self.generation, self.counters) = (generation, Vec::new());
        }
    }

    pub fn counter(&self, id: &CounterId) -> Option<&Counter> {
        self.counters.iter().find(|counter| counter.id == *id)
    }

    pub fn filled(&self, id: &CounterId) -> Option<Figures> {
        self.counter(id).filter(|counter| counter.is_filled).map(|counter| counter.figures)
    }

    pub fn other_periods(&self, id: &CounterId) -> impl Iterator<Item = Figures> {
        let others = self.counters.iter().filter(move |other| other.id.0 == id.0 && other.id != *id);
        others.map(|other| other.figures)
    }

    pub fn held_in_other_periods(&self, id: &CounterId) -> Wide {
        Wide(self.other_periods(id).map(|figures| figures.held.0).sum())
    }

    pub fn passes(&self, check: &Check) -> bool {
        let within = |value: i128, [least, most]: [Wide; 2]| (least.0..=most.0).contains(&value);
        match check {
            Check::Counter { id, used, used_and_held, most_held_in_other_periods } => {
                self.filled(id).is_some_and(|figures| {
                    within(figures.used.0, *used)
                        && within(figures.used.0 + figures.held.0, *used_and_held)
                        && most_held_in_other_periods.is_none_or(|most| self.held_in_other_periods(id) <= most)
                })
            }
            Check::Mark { name, latest } => {
                self.marks.get(name).is_none_or(|mark| mark.tag == latest.tag && mark.time <= latest.time)
            }
        }
    }

    /// Makes the changes, and drops what has ended.
    pub fn write(&mut self, changes: &[Change], step: &Step) {
        changes.iter().for_each(|change| self.change(change, step));
        self.counters
            .retain(|counter| counter.figures.held.0 != 0 || step.now < counter.id.2.max(counter.opened) + LINGER_MS);
        self.marks.retain(|_, mark| step.clock < mark.time.ms() + LINGER_MS);
    }

    /// How long the sheet is worth keeping. Zero if it holds nothing.
    pub fn lifetime_ms(&self, step: &Step) -> i64 {
        let of_marks = self.marks.values().map(|mark| mark.time.ms() + LINGER_MS - step.clock);
        of_marks.fold(if self.counters.is_empty() { 0 } else { COUNTERS_KEPT_MS }, i64::max)
    }

    fn change(&mut self, change: &Change, step: &Step) {
        match change {
            Change::Add { rule, figures } => {
                let counters = self.counters.iter_mut().filter(|counter| counter.id.counts(rule, step.time));
                counters.for_each(|counter| counter.figures.add(*figures, 1));
            }
            Change::Open { id } if self.counter(id).is_some() => {}
            Change::Open { id } => {
                self.counters.push(Counter {
                    id: id.clone(),
                    opened: step.now,
                    is_filled: false,
                    figures: <_>::default(),
                });
            }
            Change::Fill { id, opened, figures } => {
                let is_it = |counter: &&mut Counter| counter.id == *id && counter.opened == *opened;
                if let Some(counter) = self.counters.iter_mut().find(is_it).filter(|counter| !counter.is_filled) {
                    counter.figures.add(*figures, 1);
                    counter.is_filled = true;
                }
            }
            Change::Push { name, from, by, replaces } => {
                let start = match self.marks.get(name) {
                    Some(mark) if mark.tag == from.tag => mark.time.max(from.time),
                    Some(_) if !replaces => return,
                    _ => from.time,
                };
                self.marks.insert(name.clone(), Mark { tag: from.tag.clone(), time: Wide(start.0 + by.0) });
            }
            Change::Sight { keep } => {
                self.sightings.push(step.clock);
                self.sightings.drain(..self.sightings.len().saturating_sub(*keep));
            }
        }
    }
}
