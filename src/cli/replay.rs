//! `spendgate replay`.

use std::path::PathBuf;
use std::process::ExitCode;

use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;

use super::installation::PolicyUse;
use super::output::{print_list, print_note, print_one, print_text, render_list};
use super::period::{Period, no_calls};
use super::{Context, Format};
use crate::insight::{Replay, ReplayOptions, Totals, UserChange};
use crate::policy::Percent;
use crate::types::{Money, Name};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The policy to try
    #[arg(long, value_name = "FILE")]
    policy: PathBuf,
    /// Try it on this share of users, as `policy publish --to` would. The rest get the policy in force
    #[arg(long, value_name = "SHARE")]
    share: Option<Percent>,
    /// Set it beside the policy in force, which is replayed too, and not beside what happened
    #[arg(long)]
    compare: bool,
    #[command(flatten)]
    period: Period,
}

#[derive(Serialize)]
struct TotalsLine {
    policy: &'static str,
    #[serde(flatten)]
    totals: Totals,
}

#[derive(Serialize)]
struct UserLine<'a> {
    user: &'a Name,
    cost: String,
    degraded: String,
    refused: String,
}

pub async fn run(Args { policy, share, compare, period }: Args, context: &Context) -> anyhow::Result<ExitCode> {
    let history = period.history(context, PolicyUse::Incidental).await?;
    let mut draft = history.settings.with_draft_file(&policy)?;
    if let Some(share) = share {
        draft.policy = history.settings.policy.with_trial(&draft.policy, share).into();
    }
    let replay =
        history.replay(&draft, ReplayOptions { is_compared: compare, ..<_>::default() }, &progress_bar()?).await?;
    match context.format.unwrap_or_default() {
        Format::Json => print_one(Format::Json, &replay)?,
        Format::Csv => print_list(Format::Csv, &totals_lines(&replay))?,
        Format::Table => print_text(&describe(&replay)?)?,
    }
    if replay.days.is_empty() {
        print_note(no_calls(&history));
    }
    Ok(ExitCode::SUCCESS)
}

/// A progress bar, as a callback that takes the calls done and their total. It is drawn on stderr if that is a
/// terminal, and cleared when dropped.
pub(super) fn progress_bar() -> anyhow::Result<impl Fn(u64, u64) + Sync> {
    let style = ProgressStyle::with_template("{wide_bar} {human_pos}/{human_len} calls, {eta} left")?;
    let bar = ProgressBar::no_length().with_style(style);
    Ok(move |done, calls| {
        bar.set_length(calls);
        bar.set_position(done);
    })
}

fn totals_lines(replay: &Replay) -> [TotalsLine; 2] {
    [("actual", replay.actual), ("proposed", replay.proposed)].map(|(policy, totals)| TotalsLine { policy, totals })
}

pub(super) fn describe(replay: &Replay) -> anyhow::Result<String> {
    let mut text = render_list(Format::Table, &totals_lines(replay))?;
    text += &format!("\nUsers affected: {}\n", replay.users_affected);
    let users = replay.most_affected.iter().map(|UserChange { user, actual, proposed }| UserLine {
        user,
        cost: change::<Money>(actual.cost_usd, proposed.cost_usd),
        degraded: change(actual.degraded, proposed.degraded),
        refused: change(actual.refused, proposed.refused),
    });
    text += &render_list(Format::Table, &users.collect::<Vec<_>>())?;
    Ok(format!("{text}\nEstimated or assumed:\n- {}\n", replay.estimates.join("\n- ")))
}

fn change<T: PartialEq + std::fmt::Display>(from: T, to: T) -> String {
    if from == to { from.to_string() } else { format!("{from} -> {to}") }
}
