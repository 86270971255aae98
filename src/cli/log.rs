//! `spendgate log`.

use std::io::{self, BufWriter, Write};
use std::process::ExitCode;

use serde::Serialize;

use super::installation::PolicyUse;
use super::output::print_headed_list;
use super::period::{Period, Where};
use super::{Context, Format};
use crate::events::{Outcome, Row};
use crate::insight::CallKind;
use crate::ledger::{Query, Reader};
use crate::types::{Money, Name, RowId, Time};

/// The most rows in a table, which needs them all in memory to size its columns.
const MAX_TABLE_ROWS: usize = 10_000;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    period: Period,
    #[command(flatten)]
    filter: Where,
    /// Only this user's rows
    #[arg(long)]
    user: Option<Name>,
    /// Only the rows of this org, and of those under it
    #[arg(long)]
    org: Option<Name>,
    /// Only the row of this x-spendgate-request-id
    #[arg(long)]
    id: Option<RowId>,
    /// Only rows with this outcome
    #[arg(long, ignore_case = true)]
    outcome: Option<Outcome>,
    /// Only calls of this kind
    #[arg(long, value_name = "KIND", ignore_case = true)]
    only: Option<CallKind>,
}

/// The fields that fit a table or a spreadsheet.
#[derive(Default, Serialize)]
struct Summary {
    time: Time,
    id: RowId,
    user: Option<Name>,
    task: Option<Name>,
    model: Option<Name>,
    input_tokens: u64,
    output_tokens: u64,
    cost_usd: Money,
    outcome: Outcome,
    limit: Option<Name>,
    count: u64,
    at_risk_usd: Money,
    price_usd: Money,
}

impl From<Row> for Summary {
    fn from(row: Row) -> Self {
        let (at_risk_usd, price_usd) = (row.at_risk.total().usd, row.price_usd());
        let Row { time, id, user, task, model, input_tokens, output_tokens, cost_usd, outcome, limit, count, .. } = row;
        Self {
            time,
            id,
            user,
            task,
            model,
            input_tokens,
            output_tokens,
            cost_usd,
            outcome,
            limit,
            count,
            at_risk_usd,
            price_usd,
        }
    }
}

pub async fn run(args: Args, context: &Context) -> anyhow::Result<ExitCode> {
    let Args { period, filter, user, org, id, outcome, only } = args;
    let filter = filter.read()?;
    let history = period.history(context, PolicyUse::Incidental).await?;
    let (from, to) = (Some(history.window.start), Some(history.window.end));
    let conditions = filter.conditions().collect();
    let mut query = Query { from, to, user, org, id, outcome, conditions, ..Query::default() };
    only.inspect(|kind| kind.narrow(&mut query));
    let mut reader = Reader::new(history.db, query);
    let (mut found, mut summaries) = (0, Vec::new());
    loop {
        let mut page = reader.next_page().await?;
        if page.is_empty() {
            break;
        }
        page.retain(|row| only.map_or_else(|| filter.keeps(row), |kind| kind.keeps(row, |row| filter.keeps(row))));
        found += page.len();
        match context.format {
            None | Some(Format::Json) => print_lines(&page)?,
            Some(Format::Table) if found > MAX_TABLE_ROWS => {
                anyhow::bail!("a table holds at most {MAX_TABLE_ROWS} rows; narrow it with --from, --to or --where")
            }
            Some(Format::Table | Format::Csv) => summaries.extend(page.into_iter().map(Summary::from)),
        }
    }
    if matches!(context.format, Some(Format::Table | Format::Csv)) {
        print_headed_list(context.format, &Summary::default(), &summaries)?;
    }
    if let Some(id) = id.filter(|_| found == 0) {
        anyhow::bail!("the ledger has no row {id} that matches; a row takes up to 2 s to arrive");
    }
    Ok(ExitCode::SUCCESS)
}

fn print_lines(rows: &[Row]) -> anyhow::Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    for row in rows {
        serde_json::to_writer(&mut out, row)?;
        out.write_all(b"\n")?;
    }
    Ok(out.flush()?)
}
