//! What each user of a plan spends in a month, however long the plan has been in use.

use std::time::Duration;

use foldhash::HashMap;

use crate::db::DbError;
use crate::insight::{Field, History};
use crate::policy::{Budget, Filter, Plan, Schedule};
use crate::rollups::Figures;
use crate::types::{Name, Scope, Time, Window};

/// The fewest users for whom advice is given. With fewer, the 95th percentile is just the largest.
pub(super) const MIN_USERS: usize = 20;

const DAY: Duration = Duration::from_hours(24);
/// Early test traffic is ignored: up to `TRIAL_PERCENT_OF_CALLS` of the calls, if a silence this long follows them.
const PAUSE_AFTER_A_TRIAL: Duration = Duration::from_hours(7 * 24);
const TRIAL_PERCENT_OF_CALLS: i64 = 5;

#[derive(Default)]
pub(super) struct Months {
    /// What was spent, with one entry for each user and month.
    pub spends: Vec<(Name, Figures)>,
    /// If there are no whole months to go by, the whole history counts as one, and this is its length in days.
    pub days: Option<i64>,
    /// The first day and the last, formatted for a note.
    pub dates: String,
}

impl Months {
    pub fn users(&self) -> usize {
        self.spends.iter().map(|(user, _)| user).collect::<foldhash::HashSet<_>>().len()
    }
}

impl History {
    pub(super) async fn months(&self, plan: &Plan) -> Result<Months, DbError> {
        let Some(used) = self.time_in_use(&plan.name).await? else { return Ok(Months::default()) };
        let month_at = |time| Schedule::Monthly { day: 1 }.window(time, &self.zone, None);
        // A month is whole if the history reaches into its first day and its last.
        let whole = Window { start: month_at(used.start - DAY).end, end: month_at(used.end + DAY / 2).start };
        if whole.start < whole.end {
            let months = self.spends(plan, whole, &[Field::PLAN, Field::TASK, Field::USER, Field::Month]).await?;
            if months.users() >= MIN_USERS {
                return Ok(months);
            }
        }
        // Round to the nearest day, since daylight saving makes some days longer.
        let days = (used.end.since(used.start) + DAY / 2).as_secs() / DAY.as_secs();
        Ok(Months {
            days: Some(days as i64),
            ..self.spends(plan, used, &[Field::PLAN, Field::TASK, Field::USER]).await?
        })
    }

    /// Each user's spend in the window, on the tasks that the plan's ceiling would count.
    async fn spends(&self, plan: &Plan, window: Window, fields: &[Field]) -> Result<Months, DbError> {
        let is_counted = |task: &str| match monthly_ceiling(plan) {
            Some(ceiling) => ceiling.filter.has_task(task),
            None => !self.settings.policy.tasks.get(task).is_some_and(|task| task.unlimited),
        };
        let mut sums = HashMap::<_, Figures>::default();
        for line in self.within(window).report(fields).await? {
            let [its_plan, task, user, month] = line.names();
            if its_plan == plan.name && is_counted(&task) && !user.is_empty() {
                sums.entry((user, month)).or_default().add(&line.figures, 1);
            }
        }
        let date = |time: Time| self.zone.to_datetime(time.timestamp()).date();
        let dates = format!("{} to {}", date(window.start), date(window.end - Duration::from_millis(1)));
        Ok(Months { spends: sums.into_iter().map(|((user, _), figures)| (user, figures)).collect(), days: None, dates })
    }

    /// The window from the plan's first day of real use to the last day with anyone's call.
    async fn time_in_use(&self, plan: &str) -> Result<Option<Window>, DbError> {
        let (mut days, mut end) = (Vec::new(), Time::EPOCH);
        for line in self.report(&[Field::Day, Field::PLAN]).await? {
            let [day, its] = line.names();
            let Ok(day) = day.parse().map(|day| self.day(day)) else { continue };
            end = day.end;
            days.extend((its == plan).then_some((day, line.figures.calls)));
        }
        let Some(&(mut first, _)) = days.first() else { return Ok(None) };
        let (all, mut before) = (days.iter().map(|(_, calls)| calls).sum::<i64>(), 0);
        for [(day, calls), (next, _)] in days.array_windows() {
            before += calls;
            if before * 100 <= all * TRIAL_PERCENT_OF_CALLS && next.start.since(day.end) >= PAUSE_AFTER_A_TRIAL {
                first = *next;
            }
        }
        Ok(Some(Window { start: first.start.max(self.window.start), end: end.min(self.window.end) }))
    }
}

/// The plan's general monthly budget in dollars, which is the one that advice resizes.
pub(super) fn monthly_ceiling(plan: &Plan) -> Option<&Budget> {
    plan.limits.budgets.iter().map(AsRef::as_ref).find(|it: &&Budget| {
        it.measure.is_dollars()
            && is_general(it.per, &it.filter)
            && matches!(it.resets, Schedule::Monthly { .. } | Schedule::Billing)
    })
}

pub(super) fn is_general(per: Scope, filter: &Filter) -> bool {
    per == Scope::User && filter.tasks.is_none() && filter.models.is_none()
}
