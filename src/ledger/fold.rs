//! Folds a flood of refusals into a few rows a second, so that no caller can fill the disk.
//!
//! Refusals are grouped by key, user and cause. Nothing else that a request says decides its group.

use std::collections::HashMap;
use std::time::Duration;

use super::byte_quotas::ByteQuotas;
use crate::events::{LimitReading, Outcome, Refusal};
use crate::types::{Name, RowId, Scope, Time};

// Each is for one second.
const SINGLE_ROWS_PER_USER: usize = 10;
/// An app key speaks for many users, and can make up more.
const SINGLE_ROWS_PER_KEY: usize = 100;
/// Past this, a key's refusals are grouped by cause alone, and their row names no user unless they share one.
const GROUPS_PER_KEY: usize = 100;
/// Past this, refusals are grouped by cause alone, whatever their key.
const MAX_GROUPS: usize = 10_000;
/// A timer ends each second. A clock that jumps this far ends it too, so that no row has calls of two distant times.
const CLOCK_JUMP: Duration = Duration::from_secs(2);
/// A row can be a little older than the one before it. One that is this much older shows that the clock was set back.
const CLOCK_SET_BACK: Duration = Duration::from_mins(10);
/// About what a row takes in the cost log, apart from its labels.
const BARE_ROW_BYTES: u64 = 1000;
/// A folded row keeps labels of this size even when its user has no quota left.
const SMALL_LABELS_BYTES: u64 = 256;

#[derive(Debug, Default)]
pub(super) struct Folds {
    quotas: ByteQuotas,
    by_key: HashMap<Option<Name>, KeyGroups>,
    groups: usize,
    past_max_groups: HashMap<Cause, Folded>,
    latest: Time,
    /// The rows of seconds that a jump of the clock ended.
    ended: Vec<Refusal>,
}

/// The gateway or the policy names each part, so a caller can bring about only a few causes.
type Cause = (Outcome, Option<u16>, Option<Name>, Option<Name>, Option<Scope>);
type Folded = Option<Box<Refusal>>;

#[derive(Debug, Default)]
struct KeyGroups {
    singles: usize,
    singles_by_user: HashMap<Option<Name>, usize>,
    by_user: HashMap<(Option<Name>, Cause), Folded>,
    past_groups_per_key: HashMap<Cause, Folded>,
}

pub(super) enum Offered {
    Single(Box<Refusal>),
    Folded(RowId),
}

impl Folds {
    pub fn offer(&mut self, mut row: Refusal) -> Offered {
        if row.id.time().since(self.latest) >= CLOCK_JUMP || self.latest.since(row.id.time()) >= CLOCK_SET_BACK {
            self.latest = row.id.time();
            self.ended = self.drain();
        }
        self.latest = self.latest.max(row.id.time());
        // A call that reached a provider was admitted, so the limits bound how many there are.
        if row.result.attempts > 0 {
            return Offered::Single(Box::new(row));
        }
        match self.group_of(&mut row) {
            None => Offered::Single(Box::new(row)),
            Some(Some(folded)) => {
                absorb(folded, &row);
                Offered::Folded(folded.id)
            }
            Some(empty) => Offered::Folded(empty.insert(Box::new(row)).id),
        }
    }

    /// Counts the row toward each bound, and drops the labels that the byte quotas have no room for.
    /// `None` if it may stay a row of its own.
    fn group_of(&mut self, row: &mut Refusal) -> Option<&mut Folded> {
        let (result, limit) = (&row.result, limit_of(row));
        let cause = (result.outcome, result.status, result.error_code.clone(), limit.name.clone(), limit.scope);
        let has_room = self.groups < MAX_GROUPS;
        if !has_room && !self.by_key.contains_key(&row.who.key) {
            return Some(take_bytes(self.past_max_groups.entry(cause).or_default(), row, &mut self.quotas));
        }
        let (key, group) = (self.by_key.entry(row.who.key.clone()).or_default(), (row.who.user.clone(), cause));
        if !key.by_user.contains_key(&group) {
            if !has_room || key.by_user.len() >= GROUPS_PER_KEY {
                let by_cause = if has_room { &mut key.past_groups_per_key } else { &mut self.past_max_groups };
                return Some(take_bytes(by_cause.entry(group.1).or_default(), row, &mut self.quotas));
            }
            self.groups += 1;
        }
        let folded = key.by_user.entry(group.clone()).or_default();
        let singles = key.singles_by_user.entry(row.who.user.clone()).or_default();
        if *singles < SINGLE_ROWS_PER_USER
            && key.singles < SINGLE_ROWS_PER_KEY
            && self.quotas.of(&row.who.key).take_for_user(&row.who.user, row_bytes(row))
        {
            (*singles, key.singles) = (*singles + 1, key.singles + 1);
            return None;
        }
        let folded = take_bytes(folded, row, &mut self.quotas);
        Some(if row.who.user == group.0 { folded } else { key.past_groups_per_key.entry(group.1).or_default() })
    }

    /// Ends the second, and gives its folded rows.
    pub fn drain(&mut self) -> Vec<Refusal> {
        self.quotas.refill(self.latest);
        let next = Self { latest: self.latest, quotas: std::mem::take(&mut self.quotas), ..Self::default() };
        let Self { by_key, past_max_groups, mut ended, .. } = std::mem::replace(self, next);
        let of_keys =
            by_key.into_values().flat_map(|key| key.by_user.into_values().chain(key.past_groups_per_key.into_values()));
        ended.extend(of_keys.chain(past_max_groups.into_values()).flatten().map(|row| *row));
        ended
    }
}

/// Takes a folded row's size from the quotas, at its first call, since it can only shrink. If the user's quota is empty,
/// the row loses its large labels. If the key's is too, it loses every label that a caller can choose.
fn take_bytes<'a>(folded: &'a mut Folded, row: &mut Refusal, quotas: &mut ByteQuotas) -> &'a mut Folded {
    if folded.is_some() {
        return folded;
    }
    let quota = quotas.of(&row.who.key);
    if quota.take_for_user(&row.who.user, row_bytes(row)) {
        return folded;
    }
    if label_bytes(row) > SMALL_LABELS_BYTES {
        (row.who.tags, row.who.run) = Default::default();
    }
    if !quota.take_for_key(row_bytes(row)) {
        (
            row.who.user,
            row.who.org,
            row.who.plan,
            row.who.task,
            row.who.tags,
            row.who.run,
            row.request.model,
            row.credit,
        ) = Default::default();
        (row.request.record, row.amount) = (None, None);
        drop_figures(row);
    }
    folded
}

fn row_bytes(row: &Refusal) -> u64 {
    let names = [
        &row.who.key,
        &row.who.user,
        &row.who.org,
        &row.who.plan,
        &row.who.task,
        &row.request.model,
        &row.credit,
        &row.result.error_message,
    ];
    BARE_ROW_BYTES + label_bytes(row) + names.into_iter().flatten().map(json_bytes).sum::<u64>()
}

/// The size of the tags and the run.
fn label_bytes(row: &Refusal) -> u64 {
    row.who.tags.iter().flat_map(|(name, value)| [name, value]).chain(&row.who.run).map(json_bytes).sum()
}

fn json_bytes(name: &Name) -> u64 {
    let escaped = |byte| match byte {
        b'"' | b'\\' => 2,
        ..b' ' => 6,
        _ => 1,
    };
    name.bytes().map(escaped).sum::<u64>() + 3
}

fn limit_of(refusal: &Refusal) -> &LimitReading {
    refusal.result.limit.as_deref().unwrap_or(&refusal.decision.limit)
}

/// Keeps the limit's name, and drops whose it was and how full.
fn drop_figures(refusal: &mut Refusal) {
    if let Some(limit) = &mut refusal.result.limit {
        (limit.parent, limit.amount, limit.used, limit.held) = (None, None, None, None);
    }
}

/// Adds a call to a folded row, which keeps only the labels that all of its calls have.
fn absorb(folded: &mut Refusal, row: &Refusal) {
    // The first call's size stands for the others in a replay, which makes sense only if they asked for the same thing.
    fn asked(it: &Refusal) -> impl PartialEq {
        (&it.who.user, &it.request.route, &it.who.task, &it.request.model, &it.credit)
    }
    if asked(folded) != asked(row) {
        (folded.request.record, folded.amount) = (None, None);
    }
    let refuser = |it: &Refusal| it.who.subject_named(limit_of(it).scope?, limit_of(it).parent.as_ref());
    if limit_of(row).scope.is_some() && refuser(folded) != refuser(row) {
        drop_figures(folded);
    }
    macro_rules! keep_if_same {
        ($($($field:ident).+),+) => { $(if folded.$($field).+ != row.$($field).+ { folded.$($field).+ = Default::default(); })+ };
    }
    keep_if_same!(
        who.key,
        who.user,
        who.org,
        who.parents,
        who.run,
        who.plan,
        who.markup,
        who.task,
        request.route,
        request.stream,
        request.model
    );
    keep_if_same!(
        credit,
        decision.provider,
        decision.model,
        decision.deployment,
        decision.degraded,
        decision.would_have
    );
    // A message may link to the plan's own page, and name the model or the customer's own reset.
    if folded.who.user.is_none() || folded.request.model.is_none() {
        keep_if_same!(result.error_message);
    }
    folded.who.tags.retain(|name, value| row.who.tags.get(name) == Some(value));
    folded.count += row.count;
}

#[cfg(test)]
mod tests {
    use compact_str::ToCompactString;

    use super::*;
    use crate::events::{Event, Row, RowForm, UsageSource};
    use crate::ledger::byte_quotas::{BYTES_PER_KEY, BYTES_PER_USER};

    fn refusal(user: &str) -> Row {
        let (key, user, code) = (Some("web".into()), Some(user.into()), Some("forbidden".into()));
        let (outcome, usage_source) = (Outcome::Refused, UsageSource::None);
        Row {
            id: RowId::first_at(Time::EPOCH),
            count: 1,
            key,
            user,
            outcome,
            usage_source,
            error_code: code,
            ..Row::default()
        }
    }

    /// Returns the row if it stays one of its own.
    fn offer(folds: &mut Folds, row: Row) -> Option<Row> {
        let Event::Refusal(refusal) = Row { id: RowId::first_at(row.time), ..row }.into() else {
            panic!("it is refused")
        };
        if let Offered::Single(refusal) = folds.offer(Refusal::clone(&refusal)) { Some(refusal.to_row()) } else { None }
    }

    /// The rows that one second of refusals leaves, having checked that they count every call.
    fn rows_of(refusals: impl Iterator<Item = Row>) -> Vec<Row> {
        let (mut folds, mut rows, mut calls) = (Folds::default(), Vec::new(), 0);
        for refusal in refusals {
            calls += 1;
            rows.extend(offer(&mut folds, refusal));
        }
        rows.extend(folds.drain().iter().map(Refusal::to_row));
        assert_eq!(rows.iter().map(|row| row.count).sum::<u64>(), calls);
        rows
    }

    fn numbered(count: usize) -> impl Iterator<Item = Name> {
        (0..count).map(|number| number.to_compact_string())
    }

    #[test]
    fn no_label_splits_a_group_and_its_row_has_only_what_all_its_calls_share() {
        let shared = Row { tags: [("env".into(), "prod".into())].into(), ..refusal("ada") };
        let changes: [fn(&mut Row, Name); 8] = [
            |row, name| drop(row.tags.insert("n".into(), name)),
            |row, name| row.run = Some(name),
            |row, name| row.org = Some(name),
            |row, name| row.plan = Some(name),
            |row, name| row.task = Some(name),
            |row, name| row.route = name,
            |row, name| row.credit = Some(name),
            |row, name| row.model_requested = Some(name),
        ];
        for change in changes {
            let rows = rows_of(numbered(500).map(|name| {
                let mut row = shared.clone();
                change(&mut row, name);
                row
            }));
            assert_eq!(rows[SINGLE_ROWS_PER_USER..], [Row { count: 490, ..shared.clone() }]);
        }
    }

    #[test]
    fn causes_stay_apart_and_a_flood_leaves_other_users_their_own_rows() {
        let codes = ["forbidden", "invalid_request"].into_iter().cycle().take(500);
        let flood = codes.map(|code| Row { error_code: Some(code.into()), ..refusal("ada") });
        let rows = rows_of(flood.chain([refusal("bob"), refusal("bob")]));
        let counts = |user: &str| -> Vec<_> {
            rows.iter().filter(|row| row.user.as_deref() == Some(user)).map(|row| row.count).collect()
        };
        assert_eq!(counts("ada"), [vec![1; SINGLE_ROWS_PER_USER], vec![245; 2]].concat());
        assert_eq!(counts("bob"), [1, 1]);
    }

    #[test]
    fn an_app_key_names_a_bounded_number_of_users_and_leaves_other_keys_theirs() {
        let of_other_key = Row { key: Some("other".into()), ..refusal("bob") };
        let flood = numbered(1000).chain(numbered(1000)).map(|user| refusal(&user));
        let rows = rows_of(flood.chain([of_other_key.clone()]));
        let (named, unnamed): (Vec<_>, Vec<_>) = rows.into_iter().partition(|row| row.user.is_some());
        assert_eq!(named.len(), SINGLE_ROWS_PER_KEY + GROUPS_PER_KEY + 1);
        assert!(named.contains(&of_other_key));
        assert_eq!(unnamed, [Row { count: 1800, user: None, ..refusal("") }]);
    }

    #[test]
    fn the_table_is_bounded_whatever_the_number_of_keys() {
        let rows = rows_of(numbered(MAX_GROUPS + 50).map(|key| Row { key: Some(key), ..refusal("ada") }));
        assert_eq!(rows[MAX_GROUPS..], [Row { count: 50, key: None, ..refusal("ada") }]);
    }

    /// The bytes that an hour of refusals writes, at 20 a second, and the rows of its last second.
    fn flood_for_an_hour(folds: &mut Folds, user: impl Fn(i64) -> Name) -> (u64, Vec<Row>) {
        let tags = numbered(16).map(|name| (name, "x".repeat(450).into())).collect();
        let (large, mut bytes, mut calls, mut rows) = (Row { tags, ..refusal("") }, 0, 0, Vec::new());
        for second in 0..3600 {
            rows.clear();
            for call in second * 20..(second + 1) * 20 {
                let row = Row { time: Time::from_unix_ms(call * 50), user: Some(user(call)), ..large.clone() };
                rows.extend(offer(folds, row));
            }
            rows.extend(folds.drain().iter().map(Refusal::to_row));
            bytes += rows.iter().map(|row| row.json(RowForm::Whole).len() as u64).sum::<u64>();
            calls += rows.iter().map(|row| row.count).sum::<u64>();
        }
        assert_eq!(calls, 72_000);
        (bytes, rows)
    }

    #[test]
    fn one_users_large_refusals_write_a_small_row_a_second_and_cost_others_nothing() {
        let mut folds = Folds::default();
        let (bytes, last) = flood_for_an_hour(&mut folds, |_| "ada".into());
        assert!(bytes < BYTES_PER_USER + 3600 * 1100, "{bytes}");
        assert!(last.iter().all(|row| row.user.as_deref() == Some("ada")));
        let time = folds.latest;
        assert!(offer(&mut folds, Row { time, ..refusal("bob") }).is_some());
    }

    #[test]
    fn made_up_users_write_no_more_than_their_keys_allowance_which_then_refills() {
        let mut folds = Folds::default();
        let (bytes, last) = flood_for_an_hour(&mut folds, |call| (call / 2).to_compact_string());
        assert!(bytes < BYTES_PER_KEY + 3600 * 4000, "{bytes}");
        assert!(last.len() <= 4 && last.iter().all(|row| row.tags.is_empty()), "{last:?}");
        let later = folds.latest + Duration::from_mins(15);
        assert!(offer(&mut folds, Row { time: later, ..refusal("bob") }).is_some());
    }

    #[test]
    fn a_jump_of_the_clock_starts_a_new_second() {
        let days = [0, 1].map(|day| Time::from_unix_ms(day * Time::DAY_MS));
        let rows = rows_of(days.into_iter().flat_map(|time| vec![Row { time, ..refusal("ada") }; 15]));
        let folded: Vec<_> = rows.iter().filter(|row| row.count > 1).map(|row| (row.time, row.count)).collect();
        assert_eq!(folded, days.map(|time| (time, 5)));
    }
}
