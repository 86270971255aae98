//! A user's `UserState`, as two marks on their sheet, and the sums that pause them.

use super::SharedCounters;
use super::view::sheet_name;
use crate::counters::StoreError;
use crate::counters::store::{Change, Check, CounterId, Edit, Figures, Mark, Sheet, Step, Wide};
use crate::limits::UserState;
use crate::types::{Money, Subject, Time};

// No limit's name has a control character, so no bucket's mark has these names.
const CUT: &str = "\tcut";
const PAUSED: &str = "\tpaused";
const PROVIDER_RISK: &str = "provider_risk";

pub(super) fn user_state(sheet: &Sheet) -> UserState {
    let until = |name| sheet.marks.get(name).map_or(Time::EPOCH, |mark| Time::from_unix_ms(mark.time.ms()));
    UserState { cut_until: until(CUT), paused_until: until(PAUSED) }
}

/// What must not have come about since `seen`, for a hold to stand. A cut bears only on a cap that we set.
pub(super) fn user_checks(seen: UserState, has_our_cap: bool) -> impl Iterator<Item = Check> {
    let no_later = |name: &str, time| Check::Mark { name: name.into(), latest: mark(time) };
    has_our_cap.then(|| no_later(CUT, seen.cut_until)).into_iter().chain([no_later(PAUSED, seen.paused_until)])
}

pub(super) fn set_cut(until: Time) -> Change {
    set(CUT, until)
}

fn set(name: &str, until: Time) -> Change {
    match until {
        Time::EPOCH => Change::remove_mark(name.into()),
        _ => Change::set_mark(name.into(), mark(until)),
    }
}

fn mark(time: Time) -> Mark {
    Mark { tag: "until".into(), time: Wide::from_ms(time.unix_ms()) }
}

impl SharedCounters {
    /// Each span is a counter, so one step adds to all that are open.
    pub(super) async fn add_risk(&self, user: &Subject, amount: Money, limit: Money) -> Result<(), StoreError> {
        let now = Time::from_unix_ms(self.link.fleet_time());
        let span = UserState::risk_span(now);
        let open = Change::Open { id: CounterId(PROVIDER_RISK.into(), span.start.unix_ms(), span.end.unix_ms()) };
        let before = self.change_user(user, now, vec![open, add(amount.nanodollars().into())]).await?;
        let spans = risk_spans(&before, now).map(|(id, sum)| (Time::from_unix_ms(id.2), sum + amount));
        match UserState::pause(spans.chain([(span.end, amount)]), limit) {
            Some(until) => self.change_user(user, now, vec![set(PAUSED, until)]).await.map(drop),
            None => Ok(()),
        }
    }

    /// A counter can't be removed, so each is brought to zero.
    pub(super) async fn forgive_risk(&self, user: &Subject) -> Result<(), StoreError> {
        let now = Time::from_unix_ms(self.link.fleet_time());
        let before = self.change_user(user, now, vec![set(PAUSED, Time::EPOCH)]).await?;
        let mut spans: Vec<_> = risk_spans(&before, now).collect();
        spans.sort_unstable_by_key(|(id, _)| std::cmp::Reverse(id.1));
        // What is added at a span's start reaches it and the older ones, so each step takes only the difference.
        let mut taken = Money::ZERO;
        for (id, sum) in spans {
            let more = i128::from((taken - sum).nanodollars());
            self.change_user(user, Time::from_unix_ms(id.1), vec![add(more)]).await?;
            taken = sum;
        }
        Ok(())
    }

    /// Gives the sheet as it stood before.
    async fn change_user(&self, user: &Subject, time: Time, changes: Vec<Change>) -> Result<Sheet, StoreError> {
        let edit = Edit { sheet: sheet_name(user), checks: Vec::new(), changes };
        let step = Step { time: time.unix_ms(), edits: vec![edit], ..Step::default() };
        let answer = self.link.insist(&self.link.open_session().await?, step).await?;
        Ok(Sheet::clone(&answer.view.sheets[0].1))
    }
}

fn add(nanodollars: i128) -> Change {
    Change::Add { rule: PROVIDER_RISK.into(), figures: Figures { used: Wide(nanodollars), ..Figures::default() } }
}

fn risk_spans(sheet: &Sheet, now: Time) -> impl Iterator<Item = (&CounterId, Money)> {
    let open = sheet.counters.iter().filter(move |counter| counter.id.counts(PROVIDER_RISK, now.unix_ms()));
    open.map(|counter| (&counter.id, Money::from_nanodollars(counter.figures.used.saturated())))
}
