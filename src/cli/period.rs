//! The flags that select a part of the ledger: `--from`, `--to` and `--where`.

use jiff::tz::TimeZone;

use super::installation::{self, PolicyUse};
use super::{BadUsage, Context};
use crate::insight::{Filter, History, Timeframe};
use crate::policy::{Policy, time_zone};
use crate::telemetry::Clock;
use crate::types::Window;

#[derive(Debug, clap::Args)]
pub struct Period {
    /// From this time on: 2027-01, 2027-01-31, 2027-01-31T09:30, Unix seconds, today, yesterday, 7days or 24hr
    #[arg(long, value_name = "TIME")]
    from: Option<String>,
    /// Up to this time, which is left out
    #[arg(long, value_name = "TIME")]
    to: Option<String>,
    /// The time zone of hours, days, months, and times with no offset [default: the policy's]
    #[arg(long, value_name = "ZONE", value_parser = time_zone)]
    tz: Option<TimeZone>,
}

impl Period {
    pub fn read(self, policy: &Policy) -> Result<Timeframe, BadUsage> {
        let zone = self.tz.unwrap_or_else(|| policy.timezone.clone());
        Timeframe::read(self.from.as_deref(), self.to.as_deref(), zone, Clock::system().now()).map_err(BadUsage)
    }

    pub async fn history(self, context: &Context, policy_use: PolicyUse) -> anyhow::Result<History> {
        let all = installation::history(context, policy_use).await?;
        Ok(all.during(&self.read(&all.settings.policy)?))
    }
}

#[derive(Debug, clap::Args)]
pub struct Where {
    /// Only calls with this value, such as org=acme, outcome=refused or tag:team=search. `org=` means none.
    /// Repeat it: a call must match each field, and any one of a field's values
    #[arg(long = "where", value_name = "FIELD=VALUE")]
    tests: Vec<String>,
}

impl Where {
    pub fn read(&self) -> Result<Filter, BadUsage> {
        Filter::read(&self.tests).map_err(|cause| BadUsage(format!("--where: {cause}")))
    }
}

/// What to tell someone whose question found no calls.
pub fn no_calls(history: &History) -> &'static str {
    match (history.window == Window::ALL_TIME, &history.user) {
        _ if !history.filter.is_empty() => {
            "No calls match. The values in --where must be exact; `spendgate report --by FIELD` lists a field's."
        }
        (true, None) => {
            "The ledger has no calls yet. Send some through `spendgate serve`; a call takes up to 2 s to show."
        }
        (true, Some(_)) => "That user has no calls. `spendgate report --by user` lists those who have.",
        (false, _) => "No calls match. Widen --from and --to; the time given to --to is left out.",
    }
}
