//! `spendgate users erase`.

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context as _, bail};
use tokio::time::{Instant, sleep};

use super::Context;
use super::installation::{Access, PolicyUse};
use super::operator::{Operator, refused};
use super::output::{print_one, spinner, terminal_safe};
use crate::accounts::{Customer, CustomerKind};
use crate::config::CostLog;
use crate::ledger::each_in_journal;

/// How long a running gateway may keep a user's id in memory before it writes it.
const WRITE_DELAY: Duration = Duration::from_secs(2);
const MAX_WAIT_FOR_CALLS: Duration = Duration::from_secs(45);
const POLL: Duration = Duration::from_millis(200);

pub(super) async fn run(id: &str, context: &Context) -> anyhow::Result<ExitCode> {
    let user = Customer::new(CustomerKind::User, id).map_err(refused)?;
    let operator = Operator::open(context, PolicyUse::Incidental, Access::Write).await?;
    let config = &operator.settings.config;

    let progress = spinner("waiting for the user's calls to reach the database");
    let has_left_journal = wait_to_leave_journal(&operator, id).await?;
    progress.set_message("replacing the id");
    let erasure = operator.accounts.erase(&operator.name, config, &user).await?;
    // Even if nothing was found, so that a second run finishes what a first one left.
    progress.set_message("rewriting the database");
    let purged = operator.db.purge_old_values().await;
    operator.db.close().await;
    drop(progress);

    purged.context("the id is replaced, but its bytes may remain in the database's files; run this again")?;
    let erasure = erasure.with_context(|| format!("the database has no record of {user}"))?;
    print_one(context.format, &erasure)?;
    if !has_left_journal {
        bail!("the journal still has rows of {user}, who may be making calls; stop those, and run this again");
    }
    if let CostLog::File(path) = &config.cost_log {
        writeln!(io::stderr(), "note: the cost log, {}, is not rewritten", terminal_safe(&path.to_string_lossy()))?;
    }
    if config.keys.iter().any(|configured| configured.key.user.as_deref() == Some(id)) {
        writeln!(io::stderr(), "note: a key in the config names this user, so its next call brings the id back")?;
    }
    Ok(ExitCode::SUCCESS)
}

/// The journal is never rewritten. It drops a row within seconds, once the database and the cost log have it.
async fn wait_to_leave_journal(operator: &Operator, id: &str) -> anyhow::Result<bool> {
    let config = &operator.settings.config;
    if !operator.catch_up_unless_serving().await? || config.fleet.is_some() {
        sleep(WRITE_DELAY).await;
    }
    let deadline = Instant::now() + MAX_WAIT_FOR_CALLS;
    loop {
        let mut has_left = true;
        each_in_journal(&config.data_dir, |row| has_left &= row.user.as_deref() != Some(id))?;
        if has_left || Instant::now() > deadline {
            return Ok(has_left);
        }
        sleep(POLL).await;
    }
}
