//! `spendgate at-risk`.

use std::cell::Cell;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context as _, bail, ensure};
use tokio::time::sleep;

use super::installation::PolicyUse;
use super::operator::{Operator, refused};
use super::output::{print_headed_list, print_note, print_one, spinner};
use super::period::Period;
use super::replay::progress_bar;
use super::{Context, Format};
use crate::accounts::{self, AdjustmentStatus, Release, check_risk_query};
use crate::insight::{CallAtRisk, calls_at_risk};
use crate::ledger::RiskQuery;
use crate::types::{Money, Name, Window};

/// The most calls in a list. They are all held in memory, to be printed together.
const MAX_LISTED: usize = 100_000;
const POLL: Duration = Duration::from_millis(100);
const MAX_WAIT_FOR_PROGRESS: Duration = Duration::from_secs(30);
const STAYS_QUEUED: &str = "the release is queued, and `serve` applies it when it can";

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the calls that have something at risk, oldest first
    List(CallFilter),
    /// Stop budgets from counting what calls have at risk: all of them, or those that the options pick
    ///
    /// No cost changes, and it can't be undone. Whatever the provider did bill for these calls is then beyond every
    /// budget, so compare its bill first with `spendgate reconcile`. `list` with the same options shows what would go.
    Release {
        #[command(flatten)]
        calls: CallFilter,
        /// Kept in the audit log and in the ledger's rows
        #[arg(long)]
        reason: Option<String>,
    },
}

#[derive(clap::Args)]
struct CallFilter {
    #[command(flatten)]
    period: Period,
    /// Only calls to this provider, by its name in the config
    #[arg(long)]
    provider: Option<Name>,
    /// Only this user's calls
    #[arg(long)]
    user: Option<Name>,
}

impl CallFilter {
    fn query(self, operator: &Operator) -> anyhow::Result<RiskQuery> {
        let window = self.period.read(&operator.settings.policy)?.window;
        let query = RiskQuery { window, provider: self.provider, user: self.user };
        check_risk_query(&query).map_err(refused)?;
        Ok(query)
    }
}

pub async fn run(Args { command }: Args, context: &Context) -> anyhow::Result<ExitCode> {
    let operator = Operator::open(context, PolicyUse::Incidental).await?;
    match command {
        Command::List(calls) => list(&operator, calls.query(&operator)?, context.format).await?,
        Command::Release { calls, reason } => {
            let query = calls.query(&operator)?;
            let queued = accounts::queue_release(&operator.accounts, &operator.name, &query, reason.as_deref()).await;
            let release = see_applied(&operator, &queued.map_err(refused)?.id).await?;
            print_one(context.format, &release)?;
            if release.calls == Some(0) {
                print_note(&nothing_found(&operator, &query));
            }
        }
    }
    Ok(ExitCode::SUCCESS)
}

async fn list(operator: &Operator, query: RiskQuery, format: Option<Format>) -> anyhow::Result<()> {
    let reading = spinner("reading the ledger");
    let calls = calls_at_risk(operator.db.clone(), query.clone(), None, MAX_LISTED + 1).await?;
    reading.finish_and_clear();
    if calls.len() > MAX_LISTED {
        bail!("a list holds at most {MAX_LISTED} calls; narrow it with --from, --to, --provider or --user");
    }
    print_headed_list(format, &CallAtRisk::default(), &calls)?;
    let total: Money = calls.iter().map(|call| call.at_risk_usd).sum();
    match calls.len() {
        0 => print_note(&nothing_found(operator, &query)),
        _ if format.unwrap_or_default() == Format::Table => print_note(&format!("{total} is at risk in all.")),
        _ => {}
    }
    Ok(())
}

/// The note for an empty result. A provider that the config lacks is not an error, since calls may have gone to it
/// before it was removed.
fn nothing_found(operator: &Operator, RiskQuery { window, provider, user }: &RiskQuery) -> String {
    let providers = &operator.settings.config.providers;
    match provider {
        Some(name) if !providers.contains_key(name) => {
            let known: Vec<_> = providers.keys().map(Name::as_str).collect();
            format!(
                "Nothing is at risk with `{name}`, which is not among the config's providers: {}.",
                known.join(", ")
            )
        }
        None if user.is_none() && *window == Window::ALL_TIME => "Nothing is at risk.".to_owned(),
        _ => "None of those calls has anything at risk. The time given to --to is left out.".to_owned(),
    }
}

/// Waits until a release is applied, showing its progress. It is applied here, unless a running `serve` has the meter.
async fn see_applied(operator: &Operator, id: &str) -> anyhow::Result<Release> {
    let (show, read) =
        (progress_bar()?, async || accounts::find_release(&operator.accounts, id).await.context(STAYS_QUEUED));
    let last_progress = Cell::new((None, Instant::now()));
    let watch = async {
        loop {
            sleep(POLL).await;
            let Ok(Release { calls: Some(calls), calls_done, .. }) = read().await else { continue };
            show(calls_done.unsigned_abs(), calls.unsigned_abs());
            if last_progress.get().0 != Some(calls_done) {
                last_progress.set((Some(calls_done), Instant::now()));
            }
        }
    };
    let wait = async {
        loop {
            // Try on every round, since the meter may be held by another command that is about to end.
            operator.catch_up_unless_serving().await.context(STAYS_QUEUED)?;
            let release = read().await?;
            if release.status == AdjustmentStatus::Applied {
                return Ok(release);
            }
            ensure!(last_progress.get().1.elapsed() < MAX_WAIT_FOR_PROGRESS, STAYS_QUEUED);
            sleep(POLL).await;
        }
    };
    tokio::select! {
        release = wait => release,
        never = watch => never,
    }
}
