//! Which limits fire, and who runs into them.

use askama::Template;

use super::sums::{NoCalls, SHOWN, Totals, total};
use crate::admin::dashboard::figures::{Figure, Percentage};
use crate::admin::dashboard::frame::Frame;
use crate::admin::dashboard::link::Link;
use crate::admin::dashboard::listing::Listing;
use crate::admin::dashboard::range::Range;
use crate::admin::dashboard::render::PageResult;
use crate::admin::dashboard::table::Table;
use crate::admin::dashboard::value::Value;
use crate::events::Outcome;
use crate::insight::{CallKind, Field, HitRate, LimitFired, LimitKind, Line, RepeatHitter, aside};
use crate::rollups::{Figures, Label};
use crate::types::Window;

/// How many months, up to the range's last, are searched for those who hit a ceiling again and again.
const REPEAT_MONTHS: i32 = 6;
const CAUSES: [(LimitKind, &str); 4] = [
    (LimitKind::Ceiling, "A budget had no room"),
    (LimitKind::Governor, "Too fast, or too many at once"),
    (LimitKind::Loop, "One request, again and again"),
    (LimitKind::Other, "A block, a ban or a bad request"),
];

#[derive(Template)]
#[template(path = "limits.html")]
struct LimitsPage<'a> {
    frame: &'a Frame,
    no_calls: Option<NoCalls<'a>>,
    totals: Totals,
    /// Of the providers' 429s, those in calls that were served all the same, and in calls that failed.
    rate_limits: [i64; 2],
    causes: [(&'static str, i64, Link); CAUSES.len()],
    fired: Table,
    rates: Table,
    repeaters: Table,
}

pub(super) async fn show(frame: Frame) -> PageResult {
    let last_month = frame.range.month_of(frame.range.window.end - std::time::Duration::from_millis(1));
    let months =
        last_month.over(Window { start: last_month.shifted(1 - REPEAT_MONTHS).window.start, ..last_month.window });
    let (history, lately) = (frame.filtered(), frame.filtered().within(months.window));
    let read = async move {
        let shown = history.summing(Figures { provider_rate_limits: 1, ..SHOWN });
        let by_outcome = shown.report(&[Field::Label(Label::Outcome)]);
        tokio::try_join!(history.hit_rates(), history.limits_fired(), lately.repeat_hitters(), by_outcome)
    };
    let (rates, fired, repeaters, by_outcome) = aside(read).await?;
    let sum = total(by_outcome.iter().map(|line| &line.figures));
    let rate_limits_if = |is_so: fn(&Line) -> bool| {
        by_outcome.iter().filter(|it| is_so(it)).map(|it| it.figures.provider_rate_limits).sum()
    };
    frame.show(&LimitsPage {
        frame: &frame,
        no_calls: NoCalls::unless(&frame, &sum).await?,
        totals: Totals { sum, calls: frame.drill("/calls") },
        rate_limits: [
            rate_limits_if(|line| line.values[0].as_deref() == Some(Outcome::Served.as_str())),
            rate_limits_if(|line| line.figures.failed > 0),
        ],
        causes: CAUSES.map(|(kind, words)| {
            let lines = Vec::from_iter(fired.iter().filter(|line| line.kind == kind && line.refused > 0));
            (words, lines.iter().map(|line| line.refused).sum(), refusals(&frame, kind, &lines))
        }),
        fired: fired_table(&frame, fired)?,
        rates: rate_table(&frame, rates)?,
        repeaters: repeater_table(&frame, &months, repeaters)?,
    })
}

/// The calls that these lines, which are of one kind, have refused.
fn refusals(frame: &Frame, kind: LimitKind, lines: &[&LimitFired]) -> Link {
    let calls = frame.drill("/calls").keeping(|name, test| name != "where" || !test.starts_with("limit="));
    let limits = std::collections::BTreeSet::from_iter(lines.iter().map(|line| &line.limit));
    limits.into_iter().fold(calls, |link, limit| link.and("where", format!("limit={limit}"))).only(match kind {
        LimitKind::Ceiling => CallKind::Denied,
        LimitKind::Governor => CallKind::Throttled,
        _ => CallKind::Refused,
    })
}

fn fired_table(frame: &Frame, fired: Vec<LimitFired>) -> PageResult<Table> {
    let is_provider = |line: &LimitFired| line.kind == LimitKind::Provider;
    let calls = |line: &LimitFired| {
        let field = if is_provider(line) { Field::PROVIDER } else { Field::LIMIT };
        frame.drill("/calls").matching(&field, &line.limit).matching(&Field::PLAN, &line.plan)
    };
    let refused = |line: &LimitFired| refusals(frame, line.kind, &[line]).matching(&Field::PLAN, &line.plan);
    let tone = |kind| match kind {
        LimitKind::Ceiling => "good",
        LimitKind::Governor => "warn",
        LimitKind::Loop => "bad",
        LimitKind::Other | LimitKind::Provider => "muted",
    };
    let mut listing = Listing::new(frame, "fired", "Which limit fires", "-refused")
        .column("limit", "Limit", |line: &LimitFired| line.limit.clone())
        .opens(|line| calls(line).at("/spend"))
        .column("kind", "Kind", |line| Value::badge(line.kind.as_str(), tone(line.kind)))
        .column("plan", "Plan", |line| line.plan.clone())
        .column("refused", "Refused", |line| line.refused)
        .opens(refused)
        .column("degraded", "Degraded", |line| line.degraded)
        .opens(|line| calls(line).only(CallKind::Degraded))
        .column("users", "Users", |line| line.users)
        .opens(|line| calls(line).at("/spend"));
    let shown = |title| if fired.iter().any(is_provider) { title } else { "" };
    listing = listing
        .column("rate_limits", shown("429s"), |line| line.rate_limits)
        .opens(|line| calls(line).only(CallKind::RateLimited))
        .column("failed", shown("Failed"), |line| line.failed)
        .opens(|line| calls(line).only(CallKind::Failed));
    listing
        .empty("Nothing refused or degraded a call.")
        .command(frame.command("report --view limits", &frame.here))
        .build(fired)
}

fn rate_table(frame: &Frame, rates: Vec<HitRate>) -> PageResult<Table> {
    let users = |rate: &HitRate, sort| frame.drill("/spend").matching(&Field::PLAN, &rate.plan).and("spend.sort", sort);
    Listing::new(frame, "rates", "Hit rate by plan", "plan")
        .column("plan", "Plan", |rate: &HitRate| rate.plan.clone())
        .opens(|rate| users(rate, "-cost_usd"))
        .column("users", "Users", |rate| rate.users)
        .column("users_degraded", "Users degraded", |rate| rate.users_degraded)
        .opens(|rate| users(rate, "-degraded"))
        .column("users_at_ceiling", "Users refused", |rate| rate.users_at_ceiling)
        .opens(|rate| users(rate, "-refused"))
        .column("hit_percent", "Hit rate", |rate| Value::Amount(rate.hit_percent, format!("{}%", rate.hit_percent)))
        .empty("No call had a plan.")
        .command(frame.command("report --view hit-rate", &frame.here))
        .short()
        .build(rates)
}

fn repeater_table(frame: &Frame, months: &Range, repeaters: Vec<RepeatHitter>) -> PageResult<Table> {
    Listing::new(frame, "repeaters", "At a ceiling month after month", "-months_in_a_row")
        .column("user", "User", |line: &RepeatHitter| line.user.clone())
        .opens(|line| frame.link_to("user", &line.user))
        .column("plan", "Plan", |line| line.plan.clone())
        .column("months", "Months", |line| line.months)
        .column("months_in_a_row", "In a row", |line| line.months_in_a_row)
        .column("last_month", "Latest", |line| line.last_month.clone())
        .column("refused", "Refused at a ceiling", |line| line.refused)
        .opens(|line| {
            months.put_in(&frame.drill("/calls")).matching(&Field::USER, &line.user).only(CallKind::AtCeiling)
        })
        .empty("Nobody has hit a ceiling in two of those months.")
        .command(frame.command("report --view repeat-hitters", &months.put_in(&frame.here)))
        .short()
        .build(repeaters)
}
