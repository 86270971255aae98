//! Exact sums over the rows in SQL, mostly from their totals.

use std::time::Duration;

use super::holds::durable_holds;
use super::rows::Query;
use super::totals::{self, Total};
use crate::accounting::{Balance, Counter, CounterKey, State};
use crate::db::{Connection, Db, DbError};
use crate::events::Event;
use crate::limits::{Amounts, EffectiveLimits, LimitUsage};
use crate::policy::Selector;
use crate::types::{Subject, Time, Window};

const ONE_MS: Duration = Duration::from_millis(1);

/// The balance of each of a subject's counters, over the rows that `sql` sees.
pub async fn stored_balances(
    sql: &mut Connection,
    subject: &Subject,
    keys: &[CounterKey],
) -> Result<Vec<Balance>, DbError> {
    let has_grants = keys.iter().any(|key| matches!(key, CounterKey::Grant(_)));
    let draws = if has_grants { totals::grant_draws(sql, subject).await? } else { Vec::new() };
    let mut balances = Vec::with_capacity(keys.len());
    for key in keys {
        balances.push(match key {
            CounterKey::Budget(_, window) => budget_balance(sql, subject, key, *window).await?,
            CounterKey::Grant(id) => {
                let drawn = draws.iter().find(|(grant, _)| grant == id).map_or(0, |&(_, drawn)| drawn);
                Balance { used: drawn.into(), ..Balance::default() }
            }
            CounterKey::Slots(_) => Balance::default(),
        });
    }
    Ok(balances)
}

/// The usage of these limits as SQL has it, with the durable holds. Buckets are full, since SQL knows nothing of them.
pub async fn stored_usage(db: &Db, limits: &EffectiveLimits) -> Result<LimitUsage, DbError> {
    let (mut state, mut sql) = (State::new(1), db.pool().acquire().await?);
    for (subject, keys) in state.missing(limits) {
        let balances = stored_balances(&mut sql, subject, &keys).await?;
        let holds = durable_holds(&mut sql, subject).await?;
        for (key, mut balance) in keys.into_iter().zip(balances) {
            holds.iter().for_each(|hold| balance.add_event(&key, subject, hold, 1));
            state.get_or_add(subject).open(Counter::new(key, balance, limits.now));
        }
    }
    state.usage(limits, limits.now).ok_or(DbError::RowNotFound)
}

/// The part of a window that the subject's totals answer for. The rest of it is summed from rows.
pub async fn covered_by_totals(db: &Db, subject: &Subject, window: Window) -> Result<Window, DbError> {
    Ok(between_totals(window, &totals_of(&mut db.pool().acquire().await?, subject, window).await?))
}

/// What a plan's calls or credits have added to a budget since `from`, and how many of them there were.
pub async fn plan_history(db: &Db, plan: &str, budget: &Selector, from: Time) -> Result<Amounts, DbError> {
    let mut history = Amounts::default();
    let since = Window { start: from, end: Time::FAR_FUTURE };
    let totals = totals::within(&mut db.pool().acquire().await?, &Subject::Global, since).await?;
    for tally in totals.iter().filter(|total| total.plan == plan).map(Total::tally) {
        if let Some(amount) = tally.used(budget).filter(|_| totals::is_shared_with_user(tally.item)) {
            history.add(Amounts { amount, ..tally.amounts });
        }
    }
    Ok(history)
}

async fn budget_balance(
    sql: &mut Connection,
    subject: &Subject,
    key: &CounterKey,
    window: Window,
) -> Result<Balance, DbError> {
    let part = |total: &Total| {
        let mut balance = Balance::default();
        balance.add_tally(key, &total.tally(), 1);
        balance
    };
    let mut totals = totals_of(sql, subject, window).await?;
    totals.retain(|total| part(total) != Balance::default());
    let (inner, mut balance) = (between_totals(window, &totals), Balance::default());
    totals.iter().filter(|total| inner.contains(total.first)).for_each(|total| balance.add(part(total), 1));

    for (from, to) in [(window.start, inner.start), (inner.end, window.end)].into_iter().filter(|(from, to)| from < to)
    {
        let (mut query, mut after) = (Query { from: Some(from), to: Some(to), ..Query::default() }, None);
        match subject {
            Subject::User(user) | Subject::OrgOfOne(user) | Subject::Run { user, .. } => {
                query.user = Some(user.clone())
            }
            Subject::Org(org) => query.org = Some(org.clone()),
            Subject::Key(_) | Subject::Ip(_) | Subject::Global => {}
        }
        while let Some(page) = query.packed_after(after, sql).await? {
            after = Some(page.last);
            for event in page.unpack()?.into_iter().map(Event::from).filter(|event| event.who().counts_toward(subject))
            {
                balance.add_event(key, subject, &event, 1);
            }
        }
    }
    Ok(balance)
}

async fn totals_of(sql: &mut Connection, subject: &Subject, window: Window) -> Result<Vec<Total>, DbError> {
    let mut found = totals::within(sql, subject, window).await?;
    if let Subject::OrgOfOne(user) = subject {
        let of_user = totals::within(sql, &Subject::User(user.clone()), window).await?;
        let is_shared = |total: &Total| !total.has_org && totals::is_shared_with_user(total.tally().item);
        found.extend(of_user.into_iter().filter(is_shared));
    }
    Ok(found)
}

/// The largest part of a window whose edges no total lies across. What is left on either side must come from rows.
fn between_totals(window: Window, totals: &[Total]) -> Window {
    let across = |edge: Time| totals.iter().find(move |total| total.first < edge && edge <= total.last);
    let Window { mut start, mut end } = window;
    while let Some(total) = across(start) {
        start = total.last + ONE_MS;
    }
    while let Some(total) = across(end) {
        end = total.first;
    }
    if start < end { Window { start, end } } else { Window { start: window.end, end: window.end } }
}
