//! `spendgate serve`.

use std::process::ExitCode;

use tokio::signal::unix::{SignalKind, signal};

use super::Context;
use super::price_feed::load_with_prices;
use super::running::{Running, base_url};
use super::startup::DiskFull;
use crate::gateway::raise_file_limit;
use crate::telemetry::{Clock, start_logs};

/// The signal for a file that passes its size limit. It has this number on Linux, macOS and the BSDs.
const SIGXFSZ: i32 = 25;

#[derive(Debug, clap::Args)]
pub struct Args {}

pub async fn run(_: Args, context: &Context) -> anyhow::Result<ExitCode> {
    let _logs = start_logs();
    raise_file_limit();
    // Signals are caught before anything is served, so that none can end the process with calls unsettled.
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut hangup = signal(SignalKind::hangup())?;
    // With this signal caught, a limit on file size fails the write as a full disk does, and doesn't kill the process.
    let _file_too_large = signal(SignalKind::from_raw(SIGXFSZ))?;

    let settings = load_with_prices(context, &Clock::system()).await?;
    let config = settings.config.clone();
    let stopped = async {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    };
    let running = match Running::start_once_there_is_room(settings, Clock::system(), stopped).await {
        // No call was admitted, so there is nothing to finish.
        Err(error) if error.is::<DiskFull>() => return Ok(ExitCode::SUCCESS),
        started => started?,
    };
    if config.providers.is_empty() {
        tracing::warn!(
            "no provider is configured, so every call is refused; set OPENAI_API_KEY, or run `spendgate init`"
        );
    }
    tracing::info!(base_url = %base_url(&config, running.address), admin = %running.admin_address, "serving");

    loop {
        tokio::select! {
            _ = hangup.recv() => running.reload().await,
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
        }
    }
    tracing::info!(
        "stopping: calls under way get up to {:?}, or until Ctrl-C",
        running.settings.current().config.drain
    );
    running.stop_or_hurry(interrupt.recv()).await?;
    Ok(ExitCode::SUCCESS)
}
