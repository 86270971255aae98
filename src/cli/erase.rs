//! `spendgate users erase`, and the background task with which each replica erases those users from its own cost log.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context as _, ensure};
use futures_util::future::OptionFuture;
use serde::Serialize;
use tokio::time::{Instant, sleep};

use super::Context;
use super::installation::PolicyUse;
use super::operator::{Operator, refused};
use super::output::{print_note, print_one, spinner};
use crate::accounts::{self, Customer, CustomerKind, ErasedUser, Erasure, erase_from_cost_log};
use crate::admin::AdminState;
use crate::batches::{has_unended_batches_of, stop_batches_of};
use crate::config::{Config, CostLog};
use crate::counters::CounterEraser;
use crate::gateway::prompts_fingerprint;
use crate::ledger::{CostLogFiles, each_in_journal, has_holds_of};
use crate::telemetry::{Clock, ErrorLogLimiter};
use crate::types::Time;

/// How long a running gateway may keep a user's id in memory before it writes it.
const WRITE_DELAY: Duration = Duration::from_secs(2);
const MAX_WAIT_FOR_CALLS: Duration = Duration::from_secs(45);
const POLL: Duration = Duration::from_millis(200);
/// The wait after a failure. It is long because each try may read the whole cost log.
const RETRY_PERIOD: Duration = Duration::from_secs(60);

#[derive(Serialize)]
struct Erased {
    pseudonym: String,
    records: u64,
    cost_log_lines: u64,
}

pub(super) async fn run(id: &str, context: &Context) -> anyhow::Result<ExitCode> {
    let user = Customer::new(CustomerKind::User, id).map_err(refused)?;
    let operator = Operator::open(context, PolicyUse::Incidental).await?;
    let Operator { name: actor, settings, db, accounts, .. } = &operator;
    let config = &settings.config;
    let counters = OptionFuture::from(config.fleet.as_ref().map(|fleet| CounterEraser::open(db, fleet)));
    let counters = counters.await.transpose()?;

    let progress = spinner("waiting for the user's calls to reach the database");
    stop_batches_of(db, id, Clock::system().now()).await?;
    let have_calls_ended = wait_for_calls(&operator, counters.as_ref(), id).await?;
    progress.set_message("replacing the id");
    let Erasure { pseudonym, records } = accounts::erase_user(accounts, actor, config, &user).await?;
    // The rest is done even if the database had nothing, so that a second run finishes what a first one left.
    let erased = accounts::erased_user(accounts, config, id, &pseudonym, Time::FAR_FUTURE).await?;
    progress.set_message("rewriting the cost log");
    let lines = erase_from_cost_log(CostLogFiles::all(config), vec![erased.clone()]).await;
    let counter_records = OptionFuture::from(counters.as_ref().map(|counters| erase_counters(counters, id, &erased)));
    let counter_records = counter_records.await.unwrap_or(Ok(0));
    progress.set_message("rewriting the database");
    let purged = db.purge_old_values().await;
    db.close().await;
    drop(progress);

    let unfinished =
        |place: &str| format!("the id is replaced in the database, but may remain in {place}; run this again");
    purged.with_context(|| unfinished("its files"))?;
    let cost_log_lines = lines.with_context(|| unfinished("the cost log"))?;
    let counter_records = counter_records.with_context(|| unfinished("the counter store"))?;
    ensure!(records + cost_log_lines + counter_records > 0, "there is no record of {user}");
    print_one(context.format, &Erased { pseudonym, records, cost_log_lines })?;
    ensure!(
        have_calls_ended,
        "some calls of {user} have yet to reach the database. Stop their traffic, start any gateway that has died, \
         wait for their batches to end, and run this again"
    );
    say_what_is_out_of_reach(config, id);
    Ok(ExitCode::SUCCESS)
}

/// Waits for the user's calls to leave the journal and the counter store, and returns whether they did. Neither is ever
/// rewritten, but a call leaves both within seconds of its end. Lines at a vendor's batch API may take longer.
async fn wait_for_calls(operator: &Operator, counters: Option<&CounterEraser>, id: &str) -> anyhow::Result<bool> {
    let may_be_serving = !operator.catch_up_unless_serving().await? || counters.is_some();
    if may_be_serving {
        sleep(WRITE_DELAY).await;
    }
    let deadline = Instant::now() + MAX_WAIT_FOR_CALLS;
    loop {
        let mut has_calls = OptionFuture::from(counters.map(|it| it.has_calls_of(id))).await.unwrap_or(Ok(false))?;
        each_in_journal(&operator.settings.config.data_dir, |row| has_calls |= row.user.as_deref() == Some(id))?;
        has_calls |= has_holds_of(&operator.db, id).await?;
        has_calls |= may_be_serving && has_unended_batches_of(&operator.db, id).await?;
        if !has_calls || !may_be_serving || Instant::now() > deadline {
            return Ok(!has_calls);
        }
        sleep(POLL).await;
    }
}

async fn erase_counters(counters: &CounterEraser, id: &str, erased: &ErasedUser) -> anyhow::Result<u64> {
    counters.erase(id, prompts_fingerprint(&counters.secret, id), |name| erased.is_in_key_name(name)).await
}

fn say_what_is_out_of_reach(config: &Config, id: &str) {
    print_note("note: backups, diagnostics, and cost logs that another tool has rotated or copied are not rewritten");
    if config.cost_log == CostLog::Stdout || CostLogFiles::of(config).is_some_and(|files| files.is_stream()) {
        print_note("note: the cost log goes to stdout or a pipe, so whatever collected it still has the id");
    }
    if config.fleet.is_some() {
        print_note(
            "note: each other replica rewrites its own cost log now, or at its next start, and logs when it has",
        );
        print_note("note: if a replica has died, run this again once it is back, as its journal may have the id");
    }
    if config.keys.iter().any(|configured| configured.key.user.as_deref() == Some(id)) {
        print_note("note: a key in the config names this user, so its next call brings the id back");
    }
}

/// Erases each newly erased user from this replica's cost log. The command itself can reach only the disk of the
/// machine that it runs on.
pub(super) async fn follow_erasures(AdminState { settings, accounts, meter, .. }: AdminState) {
    let mut errors = ErrorLogLimiter::new("can't remove erased users from the cost log");
    loop {
        let config = settings.current().config.clone();
        let caught_up = accounts::catch_up_cost_log(&accounts, &config, meter.flush()).await;
        if let Ok(lines @ 1..) = caught_up {
            tracing::info!(lines, "removed erased users from the cost log");
        }
        let has_failed = caught_up.is_err();
        errors.note(caught_up.map(drop));
        tokio::select! {
            () = accounts.next_erasure() => {}
            () = sleep(RETRY_PERIOD), if has_failed => {}
        }
    }
}
