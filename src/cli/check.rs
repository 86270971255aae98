//! `spendgate check`: validates the config and the policy, and prints the most that can be spent.

use std::io::{self, Write};
use std::process::ExitCode;

use serde::Serialize;
use tokio::time::timeout;

use super::check_live::{LiveRow, call_deployments};
use super::{Context, Format, output};
use crate::accounts::removed_plan_warnings;
use crate::config::{LoadError, Settings};
use crate::db::MAX_PEEK_WAIT;
use crate::gateway::Tls;
use crate::ledger::policy_versions::peek_in_force;
use crate::policy::{Percent, Review, Trial, WorstCase};
use crate::telemetry::Clock;
use crate::types::Money;

const FOOTNOTE: &str = "
Grace, rollover and overdraft are included. A month is 31 days that start with a reset. Grants, overrides and adjustments
change a customer's figure, but never the global one. Only the global figure bounds what a provider bills for
calls that it failed, since those never count against a customer.
";

#[derive(clap::Args)]
pub struct Args {
    /// Also make one free request to each deployment under each key, and show its result and delay. Exits with 1 if any fails
    #[arg(long)]
    live: bool,
}

#[derive(Serialize)]
struct CheckReport<'a> {
    ok: bool,
    policy: &'a str,
    worst_cases: &'a [WorstCase],
    problems: &'a [String],
    warnings: &'a [String],
    #[serde(skip_serializing_if = "Option::is_none")]
    live: Option<&'a [LiveRow<'a>]>,
}

/// A worst case, formatted for the table.
#[derive(Serialize)]
struct WorstCaseRow<'a> {
    plan: &'a str,
    budget: &'a str,
    per: &'a str,
    resets: &'a str,
    limit: String,
    overdraft: String,
    #[serde(rename = "most a period")]
    period: String,
    #[serde(rename = "most a month")]
    month: String,
    note: &'a str,
}

impl<'a> WorstCaseRow<'a> {
    fn of(case: &'a WorstCase) -> Self {
        let most = |bound: Option<Money>| bound.map_or_else(|| "unbounded".to_owned(), |money| money.to_string());
        Self {
            plan: case.plan.as_deref().unwrap_or("(global)"),
            budget: case.budget.as_deref().unwrap_or("(total)"),
            per: &case.per,
            resets: case.resets.as_deref().unwrap_or_default(),
            limit: case.limit_usd.map(|limit| limit.to_string()).unwrap_or_default(),
            overdraft: case.overdraft_usd.map(|amount| amount.to_string()).unwrap_or_default(),
            period: if case.budget.is_some() { most(case.period_usd) } else { String::new() },
            month: most(case.month_usd),
            note: &case.note,
        }
    }
}

pub async fn run(args: Args, context: &Context) -> anyhow::Result<ExitCode> {
    let ((settings, published), now) = (with_published(context.settings()?).await?, Clock::system().now());
    let Settings { config, policy } = &settings;
    for files in [&config.tls, &config.admin_tls] {
        Tls::load(files.as_ref())?;
    }
    let mut worst_cases = policy.worst_cases();
    worst_cases
        .extend(policy.trial.iter().flat_map(|trial| worst_cases_on_trial(trial, policy.trial_lifts_global_bound())));
    let outage_allowance = config.fleet.as_ref().map(|fleet| fleet.outage_allowance);
    if let Some(allowance) = outage_allowance.filter(|allowance| *allowance > Money::ZERO) {
        add_outage_allowance(&mut worst_cases, allowance);
    }
    if let Some(fleet) = config.fleet.as_ref().filter(|fleet| fleet.redis.is_some()) {
        note_unsynced_limit(&mut worst_cases, fleet.unsynced_limit);
    }
    let Review { problems, mut warnings } = policy.review(&config.catalogue, now);
    warnings.extend(published);
    warnings.extend(settings.pattern_warnings());
    warnings.extend(removed_plan_warnings(&settings, now).await);
    warnings.extend(settings.model_warnings(now));
    warnings.extend(settings.sign_in_warnings());
    if config.providers.is_empty() {
        let advice = "Set OPENAI_API_KEY, or add `providers` to the config";
        warnings.push(format!("no provider is configured, so ladders weren't checked against models. {advice}"));
    }
    let live = if args.live { Some(call_deployments(&settings).await?) } else { None };
    let report = CheckReport {
        ok: problems.is_empty() && live.iter().flatten().all(|row| row.ok),
        live: live.as_deref(),
        policy: &policy.version,
        worst_cases: &worst_cases,
        problems: &problems,
        warnings: &warnings,
    };

    let printed = report.print(context.format.unwrap_or_default());
    for (label, findings) in [("warning", &warnings), ("problem", &problems)] {
        for finding in findings {
            // The exit status still gives the verdict if stderr is closed.
            let _ = writeln!(io::stderr(), "{label}: {}", output::terminal_safe(finding));
        }
    }
    // A closed stdout is treated as success, so its error must not replace the failure for a problem.
    if report.ok { printed.map(|()| ExitCode::SUCCESS) } else { Ok(ExitCode::FAILURE) }
}

/// The settings with any published version that stands over the policy file, and a sentence that says so. A database that
/// can't be read has a warning of its own.
async fn with_published(files: Settings) -> Result<(Settings, Option<String>), LoadError> {
    let found = timeout(MAX_PEEK_WAIT, peek_in_force(&files.config)).await.ok().and_then(Result::ok).flatten();
    let Some(in_force) = found.filter(|it| !it.is_file() && it.stands_over(&files)) else { return Ok((files, None)) };
    let remark =
        format!("these figures are for {}, which stands until the policy file changes", in_force.latest.title());
    Ok((files.with_publication(&in_force.publication())?, Some(remark)))
}

/// A trial has no global limits of its own, so only their total can differ.
fn worst_cases_on_trial(trial: &Trial, lifts_global_bound: bool) -> impl Iterator<Item = WorstCase> {
    let is_own = move |case: &WorstCase| case.plan.is_some() || (lifts_global_bound && case.budget.is_none());
    trial.policy.worst_cases().into_iter().filter(is_own).map(|mut case| {
        case.add_note(&format!("on trial for {}", trial.share));
        case
    })
}

/// Adds the outage allowance to every total, since any one caller could get all of it. The config doesn't say how many
/// replicas there are, so the totals count one.
fn add_outage_allowance(worst_cases: &mut Vec<WorstCase>, allowance: Money) {
    for total in worst_cases.iter_mut().filter(|case| case.budget.is_none()) {
        if let Some(most) = &mut total.month_usd {
            *most += allowance;
            total.note += " + outage_allowance";
        }
    }
    worst_cases.push(WorstCase {
        budget: Some("outage_allowance".into()),
        per: "replica".to_owned(),
        resets: Some("each outage".to_owned()),
        limit_usd: Some(allowance),
        period_usd: Some(allowance),
        month_usd: Some(allowance),
        note: "the totals count it once; add it again for each further replica and outage".to_owned(),
        ..WorstCase::default()
    });
}

/// What is forgotten if Redis loses its data while a replica is dead or cut off. It takes two faults at once, so it is
/// beside each budget's figures and not in them.
fn note_unsynced_limit(worst_cases: &mut [WorstCase], share: Percent) {
    for case in worst_cases.iter_mut().filter(|case| case.period_usd.is_some() && case.per != "replica") {
        let more = Money::from_nanodollars(share.of(case.limit_usd.unwrap_or_default().nanodollars()));
        if more > Money::ZERO {
            case.add_note(&format!("+ {more} for each replica lost together with Redis ({share}, also of grants)"));
        }
    }
}

impl CheckReport<'_> {
    fn print(&self, format: Format) -> anyhow::Result<()> {
        match format {
            Format::Json => output::print_one(format, self),
            Format::Csv => self
                .live
                .map_or_else(|| output::print_list(format, self.worst_cases), |live| output::print_list(format, live)),
            Format::Table => {
                output::print_list(format, &self.worst_cases.iter().map(WorstCaseRow::of).collect::<Vec<_>>())?;
                output::print_text(FOOTNOTE)?;
                self.live
                    .map_or(Ok(()), |live| output::print_text("\n").and_then(|()| output::print_list(format, live)))
            }
        }
    }
}
