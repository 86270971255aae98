//! A subject's state as a record in the store.
//!
//! The record's numbers are the counters' sums and the buckets' times. Its text is all the rest, which says what each
//! number means. Most events only add to numbers, so replicas' transactions don't conflict.

use std::time::Duration;

use compact_str::format_compact;
use serde::{Deserialize, Serialize};

use super::membership::random_stamp;
use crate::accounting::{Balance, Counter, GcraState, SubjectState};
use crate::counters::store::{Range, Record, RecordOp, Term, Write};
use crate::db::{DbError, from_json, to_json};
use crate::types::{Name, Subject, Time};

/// What has ended is kept this long, for replicas whose clocks are behind.
const LINGER: Duration = Duration::from_secs(10);
/// Counters can be loaded again, so none need outlive a quiet day.
const COUNTERS_KEPT: Duration = Duration::from_hours(24);
const LONGEST_LIFETIME: Duration = Duration::from_hours(24 * 365 * 1000);
/// The stamp of a copy that was changed without the store. It matches none there.
const LOCAL_STAMP: u64 = 1 << 52;

/// A replica's copy of a subject's record.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct SubjectRecord {
    #[serde(skip)]
    pub stamp: u64,
    /// The generation in which its counters were loaded.
    pub generation: u64,
    pub state: SubjectState,
}

/// No other record's name starts as these do.
pub fn record_name(subject: &Subject) -> Name {
    match subject.columns() {
        (kind, name, "") => [kind, ":", name].into_iter().collect(),
        (kind, user, run) => format_compact!("{kind}:{}:{user}:{run}", user.len()),
    }
}

impl SubjectRecord {
    /// A copy that has been changed while the store is away.
    pub fn local(generation: u64, state: SubjectState) -> Self {
        Self { stamp: LOCAL_STAMP, generation, state }
    }

    /// Decodes the store's record. It needn't have its text if that is the same as this copy's.
    pub fn updated(&self, record: &Record) -> Result<Self, DbError> {
        let mut copy = match record.stamp {
            0 => Self::default(),
            stamp if stamp == self.stamp => self.clone(),
            stamp => Self { stamp, ..from_json(&record.text)? },
        };
        let SubjectState { counters, buckets, .. } = &mut copy.state;
        let sums = counters.iter_mut().flat_map(|counter| counter.balance.sums());
        let times = buckets.iter_mut().flat_map(|bucket| [&mut bucket.full_at, &mut bucket.taken_at]);
        sums.chain(times).zip(&record.numbers).for_each(|(field, number)| *field = *number);
        Ok(copy)
    }

    /// Where a bucket's two numbers start.
    pub fn bucket_index(&self, position: usize) -> usize {
        Balance::SUMS * self.state.counters.len() + 2 * position
    }

    /// The operation that makes the same change to the store's record as that from this copy to `new`. It has no
    /// write if they are alike.
    pub fn change_to(&self, name: Name, new: &SubjectState, generation: u64, now: Time) -> Result<RecordOp, DbError> {
        let mut op = RecordOp { name, stamp: self.stamp, ranges: Vec::new(), write: None };
        let (mut text, mut new) = (None, std::borrow::Cow::Borrowed(new));
        if !self.has_layout_of(&new) {
            // The text changes anyway, so this is the moment to drop what is old.
            let state = new.to_mut();
            let is_wanted =
                |it: &Counter| now < it.key.ends_at().clamp(it.opened_at, it.opened_at + COUNTERS_KEPT) + LINGER;
            state.counters.retain(is_wanted);
            state.drop_expired(now);
            text = Some((random_stamp(), to_json(&Self { stamp: 0, generation, state: state.clone() })?));
            // Another replica may have just taken from a bucket that is being dropped or replaced.
            for (position, old) in self.state.buckets.iter().enumerate() {
                let unchanged = Range { index: self.bucket_index(position), least: i128::MIN, most: old.full_at };
                op.ranges.extend(new.buckets.iter().all(|kept| !is_same_bucket(old, kept)).then_some(unchanged));
            }
        }
        let numbers = self.terms(&new, now);
        if text.is_some() || !numbers.iter().all(Term::is_copy) {
            op.write = Some(Write { text, numbers, lifetime: Some(lifetime(&new, now)) });
        }
        Ok(op)
    }

    fn has_layout_of(&self, new: &SubjectState) -> bool {
        let SubjectState { counters, buckets, history } = &self.state;
        let is_same_counter = |(old, new): (&Counter, &Counter)| (&old.key, old.loading) == (&new.key, new.loading);
        (counters.len(), buckets.len(), history) == (new.counters.len(), new.buckets.len(), &new.history)
            && counters.iter().zip(&new.counters).all(is_same_counter)
            && buckets.iter().zip(&new.buckets).all(|(old, new)| is_same_bucket(old, new))
    }

    /// How each of `new`'s numbers comes from the store's, which other replicas may have added to.
    fn terms(&self, new: &SubjectState, now: Time) -> Vec<Term> {
        let mut terms = Vec::with_capacity(Balance::SUMS * new.counters.len() + 2 * new.buckets.len());
        for counter in &new.counters {
            // One that was dropped and opened again starts from nothing.
            let is_it =
                |old: &Counter| old.key == counter.key && counter.loading.is_none_or(|it| old.loading == Some(it));
            let (position, mut change) = (self.state.counters.iter().position(is_it), counter.balance);
            position.iter().for_each(|&position| change.add(self.state.counters[position].balance, -1));
            let from = |sum| position.map(|position| Balance::SUMS * position + sum);
            terms.extend((0..).zip(change.sums()).map(|(sum, add)| Term { from: from(sum), floor: None, add: *add }));
        }
        for bucket in &new.buckets {
            let position = self.state.buckets.iter().position(|old| is_same_bucket(old, bucket));
            let old = position.map(|position| &self.state.buckets[position]).map_or([0; 2], times);
            let floors = [bucket.scaled(now.unix_ms()), now.unix_ms().into()];
            for (index, (old, (new, floor))) in old.into_iter().zip(times(bucket).into_iter().zip(floors)).enumerate() {
                let from = position.map(|position| self.bucket_index(position) + index);
                let changed = Term { from, floor: Some(floor), add: new - old.max(floor) };
                terms.push(if new == old { Term { from, ..Term::default() } } else { changed });
            }
        }
        terms
    }
}

fn times(bucket: &GcraState) -> [i128; 2] {
    [bucket.full_at, bucket.taken_at]
}

fn is_same_bucket(one: &GcraState, other: &GcraState) -> bool {
    (&one.name, one.rate, one.burst) == (&other.name, other.rate, other.burst)
}

/// How long a record is worth keeping. A bucket may be emptier in the store than in this copy, by up to its burst.
fn lifetime(state: &SubjectState, now: Time) -> Duration {
    let of_buckets = state.buckets.iter().map(|bucket| {
        let span =
            (bucket.full_at - bucket.scaled(now.unix_ms())).max(0).saturating_add(bucket.refill_span(bucket.burst));
        Duration::from_millis(u64::try_from(span / i128::from(bucket.rate.amount)).unwrap_or(u64::MAX))
    });
    let of_history = state.history.iter().map(|history| history.ends_at().since(now));
    let of_counters = if state.counters.is_empty() { Duration::ZERO } else { COUNTERS_KEPT };
    of_buckets.chain(of_history).fold(of_counters, Duration::max).min(LONGEST_LIFETIME) + LINGER
}
