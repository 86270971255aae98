//! `spendgate batches`.

use std::process::ExitCode;

use serde::Serialize;

use super::installation::PolicyUse;
use super::operator::{Operator, refused};
use super::output::{print_list, print_note, print_one, print_records};
use super::{Context, Format};
use crate::accounts::{self, PageRequest};
use crate::batches::{BatchSummary, Filter, Status};
use crate::types::{Money, Time};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List batches, newest first, with their progress and cost
    List {
        /// Only this user's batches
        #[arg(long)]
        user: Option<String>,
        /// Only those made in this org
        #[arg(long)]
        org: Option<String>,
        /// Only those that have yet to end
        #[arg(long)]
        running: bool,
        /// The most to list
        #[arg(long, default_value_t = 100)]
        limit: u32,
        /// Start after the batch with this id
        #[arg(long, value_name = "ID")]
        after: Option<String>,
    },
    /// Show one batch: its progress, its cost so far, what it waits for and when it should finish
    Show {
        /// The batch's id, as `list` and the SDKs give it
        id: String,
    },
    /// Start no more of a batch's lines. Those under way still finish, and are charged
    Cancel {
        /// The batch's id, as `list` and the SDKs give it
        id: String,
    },
}

/// The part of a batch that fits a terminal's line.
#[derive(Serialize)]
struct Brief<'a> {
    id: &'a str,
    user: &'a str,
    status: &'a str,
    done: String,
    cost_usd: Money,
    estimated_finish: Option<Time>,
    waiting_for: Option<&'a str>,
}

impl<'a> From<&'a BatchSummary> for Brief<'a> {
    fn from(batch: &'a BatchSummary) -> Self {
        let &BatchSummary { status, cost_usd, estimated_finish, .. } = batch;
        let (done, waiting_for) =
            (format!("{}/{}", batch.succeeded + batch.errored, batch.lines), batch.waiting_for.as_deref());
        Self { id: &batch.id, user: &batch.user, status, done, cost_usd, estimated_finish, waiting_for }
    }
}

pub async fn run(Args { command }: Args, context: &Context) -> anyhow::Result<ExitCode> {
    let Operator { name, accounts, .. } = &Operator::open(context, PolicyUse::Incidental).await?;
    match command {
        Command::List { user, org, running, limit, after } => {
            let filter = Filter { user: user.as_deref(), org: org.as_deref(), api: None, only_unended: running };
            let page = accounts::list_batches(accounts, &filter, &PageRequest { after, limit: Some(limit) }).await;
            let page = page.map_err(refused)?;
            match context.format.unwrap_or_default() {
                Format::Table => print_list(Format::Table, &Vec::from_iter(page.items.iter().map(Brief::from)))?,
                format => print_records(Some(format), &page.items)?,
            }
            match page.next {
                Some(last) => print_note(&format!("There are more. To see them, add --after {last}")),
                None if page.items.is_empty() => print_note("There are no such batches."),
                None => {}
            }
        }
        Command::Show { id } => {
            print_one(context.format, &accounts::find_batch(accounts, &id).await.map_err(refused)?)?
        }
        Command::Cancel { id } => {
            let batch = accounts::cancel_batch(accounts, name, &id).await.map_err(refused)?;
            print_one(context.format, &batch)?;
            print_note(match batch.status == Status::Cancelling.as_str() {
                true => "`serve` ends it once the lines that are under way have finished.",
                false => "It had ended already.",
            });
        }
    }
    Ok(ExitCode::SUCCESS)
}
