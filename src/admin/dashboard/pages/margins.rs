//! Whose margin is thin, and what degrading saved.

use askama::Template;

use super::sums::at_risk_note;
use crate::admin::dashboard::figures::{Figure, Percentage};
use crate::admin::dashboard::frame::Frame;
use crate::admin::dashboard::link::Link;
use crate::admin::dashboard::listing::Listing;
use crate::admin::dashboard::render::PageResult;
use crate::admin::dashboard::table::Table;
use crate::admin::dashboard::value::Value;
use crate::insight::{CallKind, Field, Saving, ThinMargin, aside};
use crate::rollups::Figures;
use crate::types::Money;

#[derive(Template)]
#[template(path = "margins.html")]
struct MarginsPage<'a> {
    frame: &'a Frame,
    sum: Figures,
    saved: Money,
    /// How many of the lines have a thin margin, and how many of those a loss.
    counts: [usize; 2],
    thin: Table,
    savings: Table,
}

pub(super) async fn show(frame: Frame) -> PageResult {
    let history = frame.history.clone();
    let read = async move { tokio::try_join!(history.thin_margins(), history.savings(), history.total()) };
    let (thin, savings, sum) = aside(read).await?;
    frame.show(&MarginsPage {
        frame: &frame,
        sum,
        saved: savings.iter().map(|saving| saving.saved_usd).sum(),
        counts: [thin.len(), thin.iter().filter(|line| line.cost_usd > line.pays_usd).count()],
        thin: thin_table(&frame, thin)?,
        savings: saving_table(&frame, savings)?,
    })
}

fn thin_table(frame: &Frame, thin: Vec<ThinMargin>) -> PageResult<Table> {
    Listing::new(frame, "margins", "Thin margins", "-month")
        .column("name", "Customer", |line: &ThinMargin| line.name.clone())
        .opens(|line| Link::to(&format!("/{}", line.payer.as_str())).and("month", &line.month).and("id", &line.name))
        .column("payer", "Kind", |line| line.payer.as_str())
        .column("month", "Month", |line| line.month.clone())
        .column("plan", "Plan", |line| line.plan.clone())
        .column("pays_usd", "Pays", |line| line.pays_usd)
        .column("cost_usd", "Costs", |line| line.cost_usd)
        .noting(|line| at_risk_note(line.at_risk_usd))
        .column("cost_percent", "Share", |line| Value::Amount(line.cost_percent, format!("{}%", line.cost_percent)))
        .extra("at_risk_usd", |line| line.at_risk_usd)
        .empty("Nobody's did. Only plans with a price or a markup are looked at.")
        .command(frame.command("report --view margins", &frame.link("")))
        .build(thin)
}

fn saving_table(frame: &Frame, savings: Vec<Saving>) -> PageResult<Table> {
    let calls = |line: &Saving| {
        let link = frame.link("/calls").matching(&Field::PLAN, &line.plan).matching(&Field::MODEL, &line.model);
        link.matching(&Field::MODEL_ASKED, &line.model_asked)
            .matching(&Field::STEPS, &line.steps)
            .only(CallKind::Degraded)
    };
    Listing::new(frame, "savings", "What degrading saved", "-saved_usd")
        .column("plan", "Plan", |line: &Saving| line.plan.clone())
        .opens(calls)
        .column("model_asked", "Asked for", |line| line.model_asked.clone())
        .column("model", "Got", |line| line.model.clone())
        .column("steps", "Changed", |line| line.steps.clone())
        .column("calls", "Calls", |line| line.calls)
        .opens(calls)
        .column("cost_usd", "Cost", |line| line.cost_usd)
        .column("saved_usd", "Saved", |line| line.saved_usd)
        .empty("No call was degraded.")
        .command(frame.command("report --view savings", &frame.link("")))
        .short()
        .build(savings)
}
