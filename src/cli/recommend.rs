//! `spendgate recommend`.

use std::process::ExitCode;

use super::installation::PolicyUse;
use super::output::{print_list, print_note, print_one, print_text, terminal_safe};
use super::period::{Period, no_calls};
use super::replay::{describe, progress_bar};
use super::{Context, Format};
use crate::insight::{Proposal, Recommendation};

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    period: Period,
}

pub async fn run(Args { period }: Args, context: &Context) -> anyhow::Result<ExitCode> {
    let history = period.history(context, PolicyUse::Needed).await?;
    let recommendation = history.recommend(&progress_bar()?).await?;
    match context.format.unwrap_or_default() {
        Format::Json => print_one(Format::Json, &recommendation)?,
        Format::Csv => print_list(Format::Csv, &recommendation.proposal.plans)?,
        Format::Table => print_text(&commented_policy(&recommendation)?)?,
    }
    if recommendation.replay.days.is_empty() {
        print_note(no_calls(&history));
    }
    Ok(ExitCode::SUCCESS)
}

/// The proposed policy with its reasons as YAML comments, so that the whole output is a valid policy.
fn commented_policy(
    Recommendation { proposal: Proposal { plans, policy }, replay }: &Recommendation,
) -> anyhow::Result<String> {
    let advice = plans.iter().map(|advice| format!("Plan {}\n- {}\n\n", advice.plan, advice.notes.join("\n- ")));
    let reasons = format!(
        "{}The recorded calls, replayed under the policy below:\n{}",
        advice.collect::<String>(),
        describe(replay)?
    );
    let comments = reasons.lines().map(|line| format!("# {}", terminal_safe(line)).trim_end().to_owned() + "\n");
    Ok(format!("{}\n{policy}", comments.collect::<String>()))
}
