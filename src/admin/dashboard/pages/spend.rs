//! Where the money went, by any field, for any filter.

use askama::Template;

use super::sums::{Group, NoCalls, SHOWN, Totals, groups, noun_for, open_group, total, with_figures};
use crate::admin::ApiError;
use crate::admin::dashboard::chart::{Chart, Periods};
use crate::admin::dashboard::figures::{Figure, Percentage};
use crate::admin::dashboard::frame::Frame;
use crate::admin::dashboard::link::Link;
use crate::admin::dashboard::listing::Listing;
use crate::admin::dashboard::render::PageResult;
use crate::admin::dashboard::table::Table;
use crate::insight::{Field, aside, read_window};
use crate::rollups::{Figures, OTHER_TAGS};

/// `by` also takes `tag:NAME`, and a report's other fields.
const TABS: [&str; 10] = ["user", "org", "model", "provider", "plan", "task", "key", "outcome", "policy", "day"];

#[derive(Template)]
#[template(path = "spend.html")]
struct SpendPage<'a> {
    frame: &'a Frame,
    by: &'a str,
    no_calls: Option<NoCalls<'a>>,
    totals: Totals,
    chart: Chart,
    table: Table,
    may_miss_tags: bool,
}

pub(super) async fn show(frame: Frame) -> PageResult {
    let by = frame.here.get("by").unwrap_or(TABS[0]);
    let field = match by.parse().map_err(ApiError::invalid)? {
        // Each call counts in its own org alone, so that the rows add up.
        Field::RolledUpOrg => Field::ORG,
        Field::Label(label) if !label.is_summed() => {
            return Err(ApiError::invalid(format!("to group by {by}, use `spendgate report`")).into());
        }
        field => field,
    };
    let (history, range, now, fields) = (frame.filtered(), frame.range.clone(), frame.now, [field.clone()]);
    let read = async move {
        let shown = history.summing(Figures { input_tokens: 1, output_tokens: 1, markup_nanodollars: 1, ..SHOWN });
        tokio::try_join!(shown.report(&fields), Periods::costs(&range, &history, now), history.may_miss_lumped_tags())
    };
    let (lines, costs, may_miss_tags) = aside(read).await?;
    let sum = total(lines.iter().map(|line| &line.figures));
    frame.show(&SpendPage {
        frame: &frame,
        by,
        no_calls: NoCalls::unless(&frame, &sum).await?,
        totals: Totals { sum, calls: frame.drill("/calls") },
        chart: Chart::of_spend(
            costs,
            frame.drill("/spend").and("by", if field.label().is_some() { by } else { TABS[0] }),
        ),
        table: table(&frame, &field, groups(&lines, 0), &sum)?,
        may_miss_tags,
    })
}

fn table(frame: &Frame, field: &Field, mut groups: Vec<Group>, sum: &Figures) -> PageResult<Table> {
    let (search, spend) = (frame.search().to_lowercase(), frame.drill("/spend"));
    groups.retain(|(name, _)| search.is_empty() || name.to_lowercase().contains(&search));
    let within = |name: &str| narrowed(frame, &spend, field, name);
    let noun = noun_for(field);
    let listing = Listing::new(frame, "spend", format!("Spend by {noun}"), "-cost_usd")
        .column(&field.to_string(), &noun, |(name, _): &Group| name.clone())
        .opens(|(name, _)| if field.label().is_some() { open_group(frame, &spend, field, name) } else { within(name) });
    with_figures(listing, |(_, figures)| figures, |(name, _)| within(name).at("/calls"))
        .column("input_tokens", "Tokens in", |(_, figures)| figures.input_tokens)
        .column("output_tokens", "Tokens out", |(_, figures)| figures.output_tokens)
        .column("price_usd", if sum.markup_nanodollars == 0 { "" } else { "Price" }, |(_, figures)| figures.price())
        .column("cost_percent", "Share", |(_, figures)| Percentage::of(figures.cost(), sum.cost()))
        .total(
            if search.is_empty() { "Total" } else { "Those found" },
            ("".into(), total(groups.iter().map(|it| &it.1))),
        )
        .empty(format!("No {noun} with that in its name has calls here."))
        .command(search.is_empty().then(|| frame.command(&format!("report --by {}", quoted(field)), &spend)))
        .build(groups)
}

/// The page for one group alone.
fn narrowed(frame: &Frame, spend: &Link, field: &Field, name: &str) -> Link {
    if field.label().is_some() {
        return spend.matching(field, name);
    }
    let start = read_window(Some(name), None, &frame.range.zone).ok();
    let period = start.and_then(|start| frame.range.over(start.overlap(frame.range.window)?).parts(field).next());
    period.map_or_else(|| spend.clone(), |period| period.put_in(spend))
}

fn quoted(field: &Field) -> String {
    shlex::try_quote(&field.to_string()).unwrap_or_default().into_owned()
}
