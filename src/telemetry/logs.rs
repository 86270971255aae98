//! Diagnostics on stderr.

use std::fmt::Display;
use std::io::IsTerminal;

use tracing::level_filters::LevelFilter;
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::EnvFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

/// Past this, lines are dropped, so that a stalled reader of stderr stalls no call.
const MAX_LINES_WAITING: usize = 4096;

/// Even the warnings of the clouds' crates quote token servers and credential helpers, which may repeat a secret.
const CLOUD_CRATES: [&str; 4] = ["aws_", "azure_", "google_cloud_", "typespec"];

/// Follows `RUST_LOG`. With `SPENDGATE_LOG_FORMAT=json`, each line is a JSON object. Dropping the guard flushes them.
pub fn start_logs() -> WorkerGuard {
    let (stderr, guard) =
        NonBlockingBuilder::default().buffered_lines_limit(MAX_LINES_WAITING).finish(std::io::stderr());
    let wanted = EnvFilter::builder().with_default_directive(LevelFilter::INFO.into()).from_env_lossy();
    // Libraries print headers, bodies and statements at their finer levels, so those stay off whatever is asked.
    let allowed = Targets::new().with_target("spendgate", LevelFilter::TRACE).with_default(LevelFilter::WARN);
    let allowed = allowed.with_targets(CLOUD_CRATES.map(|prefix| (prefix, LevelFilter::OFF)));
    let lines = tracing_subscriber::fmt::layer().with_writer(stderr).with_target(false);
    let lines = match std::env::var("SPENDGATE_LOG_FORMAT").is_ok_and(|format| format.eq_ignore_ascii_case("json")) {
        true => lines.json().flatten_event(true).boxed(),
        false => lines.with_ansi(std::io::stderr().is_terminal()).boxed(),
    };
    // It fails only if logs were started already.
    let _ = tracing_subscriber::registry().with(lines).with(wanted).with(allowed).try_init();
    guard
}

/// Logs a job that is tried again and again: once when it fails or its error changes, and once when it recovers.
#[derive(Debug)]
pub struct ErrorLogLimiter {
    failure: &'static str,
    last_error: Option<String>,
}

impl ErrorLogLimiter {
    pub fn new(failure: &'static str) -> Self {
        Self { failure, last_error: None }
    }

    pub fn note(&mut self, result: Result<(), impl Display>) {
        let error = result.err().map(|error| format!("{error:#}"));
        match (&self.last_error, &error) {
            (last, Some(new)) if last.as_ref() != Some(new) => tracing::error!(error = new, "{}", self.failure),
            (Some(_), None) => tracing::info!("recovered from: {}", self.failure),
            _ => {}
        }
        self.last_error = error;
    }
}
