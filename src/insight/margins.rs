//! What customers cost in a month, beside what they paid in that month.

use std::iter::once;
use std::time::Duration;

use foldhash::HashMap;
use serde::Serialize;

use super::line::percent;
use super::past_terms::{PastOrgs, PastPlans};
use super::{Field, History};
use crate::db::DbError;
use crate::policy::{Percent, Schedule};
use crate::rollups::{Figures, read_parents};
use crate::types::{Decimal, Money, Name, Scope, Time, Window};

/// The share of a plan's price past which a customer's cost is worth a look.
pub(super) const COST_SHARE: Percent = Percent::new(20);

#[derive(Clone, Debug, Serialize)]
pub struct ThinMargin {
    pub month: Name,
    /// Who pays: `user` or `org`.
    pub payer: Scope,
    pub name: Name,
    pub plan: Name,
    pub pays_usd: Money,
    pub cost_usd: Money,
    pub cost_percent: Decimal,
    pub at_risk_usd: Money,
}

impl Default for ThinMargin {
    fn default() -> Self {
        let (month, name, plan, pays_usd, cost_usd, cost_percent, at_risk_usd) = Default::default();
        Self { month, payer: Scope::User, name, plan, pays_usd, cost_usd, cost_percent, at_risk_usd }
    }
}

/// One customer's month.
#[derive(Default)]
struct Bill {
    /// The plan's price for all seats, and the plan. If either changed in the month, it is the dearest that the
    /// customer called under.
    subscription: (Money, Name),
    /// The price of the calls that had a markup.
    metered: Money,
    figures: Figures,
}

impl Bill {
    /// A plan's price may include its calls or come on top of theirs. The larger of the two is paid either way.
    fn paid(&self) -> Money {
        self.subscription.0.max(self.metered)
    }
}

impl History {
    /// The customers whose cost passes `COST_SHARE` of what they pay: latest month first, then thinnest margin first.
    /// Those who pay nothing are left out.
    pub async fn thin_margins(&self) -> Result<Vec<ThinMargin>, DbError> {
        let mut thin = Vec::new();
        for ((month, payer, name), bill) in self.bills().await? {
            let (pays_usd, cost_usd, at_risk_usd) = (bill.paid(), bill.figures.cost(), bill.figures.at_risk());
            if pays_usd > Money::ZERO && cost_usd.nanodollars() > COST_SHARE.of(pays_usd.nanodollars()) {
                let (plan, cost_percent) =
                    (bill.subscription.1, percent(cost_usd.nanodollars(), pays_usd.nanodollars()));
                thin.push(ThinMargin { month, payer, name, plan, pays_usd, cost_usd, cost_percent, at_risk_usd });
            }
        }
        thin.sort_by(|one, other| {
            (&other.month, other.cost_percent, &one.name).cmp(&(&one.month, one.cost_percent, &other.name))
        });
        Ok(thin)
    }

    /// By month, and by who pays.
    async fn bills(&self) -> Result<HashMap<(Name, Scope, Name), Bill>, DbError> {
        let month_of = |time| Schedule::Monthly { day: 1 }.window(time, &self.zone, None);
        // A price is for a whole month, so it is set beside the whole month's cost.
        let start = month_of(self.window.start).start.max(Time::EPOCH);
        let end = month_of(self.window.end - Duration::from_millis(1)).end.min(Time::FAR_FUTURE);
        let by = [Field::POLICY, Field::Month, Field::USER, Field::PLAN, Field::ORG, Field::PARENTS];
        let wanted =
            Figures { calls: 1, cost_nanodollars: 1, at_risk_nanodollars: 1, markup_nanodollars: 1, ..Figures::NONE };
        let lines = self.within(Window { start, end }).summing(wanted).report(&by).await?;
        let versions = lines.iter().flat_map(|line| line.names::<1>()).collect();
        let mut plans = PastPlans::read(&self.db, &self.settings.policy, versions).await?;
        let orgs = PastOrgs::read(&self.db).await?;
        let mut bills: HashMap<_, Bill> = HashMap::default();
        for line in lines {
            let [version, month_name, user, plan_name, org, parents] = line.names();
            let (month, has_markup) = (month_of(line.start), line.figures.markup_nanodollars != 0);
            let Some(plan) = plans.plan(&plan_name, &version, month) else { continue };
            // A call on a free plan is paid for by the nearest org that pays for anything.
            let is_free = plan.price.is_none() && !has_markup;
            let sponsor = once(org.clone()).chain(read_parents(&parents)).filter(|_| is_free).find_map(|org| {
                let name = orgs.plan_at_end(&org, month)?.clone();
                let plan = plans.plan(&name, &version, month).filter(|plan| plan.price.is_some())?;
                Some((org, name, plan))
            });
            let (org, plan_name, plan) = sponsor.unwrap_or((org, plan_name, plan));
            let account = orgs.account(&org, &plan_name, month);
            let is_pooled = plan.limits.budgets.iter().any(|budget| budget.per == Scope::Org);
            let is_orgs_plan = account.is_some_and(|account| account.plan.as_ref() == Some(&plan_name));
            let (payer, name, seats) = match !org.is_empty() && (is_pooled || is_orgs_plan) {
                true => (Scope::Org, org, account.and_then(|account| account.seats).unwrap_or(1)),
                false => (Scope::User, user, 1),
            };
            let bill = bills.entry((month_name, payer, name)).or_default();
            bill.figures.add(&line.figures, 1);
            if has_markup {
                bill.metered += line.figures.price();
            }
            // A line with no calls is a later correction or release, which may have been made under later prices.
            let price = plan.price.unwrap_or_default().nanodollars().saturating_mul(seats.into());
            if line.figures.calls > 0 && (price > 0 || has_markup) {
                bill.subscription = bill.subscription.clone().max((Money::from_nanodollars(price), plan_name));
            }
        }
        Ok(bills)
    }
}
