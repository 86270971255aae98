//! `spendgate report`.

use std::process::ExitCode;

use super::installation::{self, PolicyUse};
use super::output::{print_headed_list, print_note};
use super::period::{Period, Where, no_calls};
use super::{BadUsage, Context};
use crate::insight::{Field, History, Line, PeriodBefore, View};
use crate::rollups::OTHER_TAGS;
use crate::types::{Name, Time};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Group by these: user, org, own_org, key, run, plan, task, model, provider, policy, hour, day, month, limit,
    /// outcome, usage_source, deployment, steps, model_asked, tag:NAME
    #[arg(long, value_name = "FIELD,...", default_value = "user")]
    by: Vec<String>,
    /// Answer a ready-made question instead
    #[arg(long, conflicts_with = "by", ignore_case = true)]
    view: Option<View>,
    /// Only this user's calls
    #[arg(long)]
    user: Option<Name>,
    #[command(flatten)]
    filter: Where,
    #[command(flatten)]
    period: Period,
    /// Add each line's calls and cost in the period before, and the change
    #[arg(long, requires = "from", conflicts_with = "view")]
    compare: bool,
}

pub async fn run(
    Args { by, view, user, filter, period, compare }: Args,
    context: &Context,
) -> anyhow::Result<ExitCode> {
    let by = Field::list(&by.join(",")).map_err(|cause| BadUsage(format!("--by: {cause}")))?;
    let filter = filter.read()?;
    let all = installation::history(context, PolicyUse::Incidental).await?;
    let timeframe = period.read(&all.settings.policy)?;
    let before = compare.then(|| timeframe.period_before(&by)).transpose();
    let before = before.map_err(|cause| BadUsage(format!("--compare: {cause}")))?;
    let history = History { user, filter, ..all.during(&timeframe) };

    let (is_empty, has_lumped_tags) = match view {
        Some(view) => {
            let lines = history.view(view).await?;
            print_headed_list(context.format, &view.blank_line()?, &lines)?;
            (lines.is_empty(), false)
        }
        None => {
            let lines = history.compare(&by, before.as_ref()).await?;
            print_headed_list(context.format, &Line::blank(&by, compare), &lines)?;
            if lines.iter().any(|line| line.parent.is_some()) {
                print_note(
                    "An org's line includes the orgs under it. To add lines up, use own_cost_usd or --by own_org.",
                );
            }
            (lines.is_empty(), lines.iter().any(Line::has_lumped_tags))
        }
    };
    if let Some(before) = before {
        print_note(&describe_period_before(&before, &history));
    }
    if has_lumped_tags {
        print_note(&format!(
            "{OTHER_TAGS} lumps together the tags of users who sent too many different ones in a day. \
             Totals are exact, and `spendgate log` has each call's own tags."
        ));
    } else if history.may_miss_lumped_tags().await? {
        print_note(&format!(
            "Some calls may be missing: their users sent too many different tags in a day, so those are summed as \
             {OTHER_TAGS}. `spendgate log --where` finds every call."
        ));
    }
    if is_empty {
        let has_calls = history.total().await?.calls > 0;
        print_note(if has_calls { "No calls fall under this view." } else { no_calls(&history) });
    }
    Ok(ExitCode::SUCCESS)
}

fn describe_period_before(before: &PeriodBefore, history: &History) -> String {
    let local = |time: Time| time.in_zone(&history.zone).strftime("%F %H:%M %Z").to_string();
    format!("The period before is from {} to {}.", local(before.window.start), local(before.window.end))
}
