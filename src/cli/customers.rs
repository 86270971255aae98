//! The subcommands that `users` and `orgs` share.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context as _, bail};

use super::installation::PolicyUse;
use super::operator::{Operator, every_page, refused};
use super::output::{Format, print_note, print_one, print_records};
use super::statement::print_statement;
use super::{BadUsage, Context};
use crate::accounts::{
    self, AdjustmentStatus, Amount, Customer, CustomerKind, CustomerPatch, NewAdjustment, NewGrant, NewOverride,
    QueuedAdjustment,
};
use crate::admin::Statement;
use crate::meter::statement::{balance_of, top_up};
use crate::meter::{Allowances, LimitFinder};
use crate::telemetry::Clock;
use crate::types::{Subject, Time};

const ADJUSTMENT_POLL: Duration = Duration::from_millis(100);
const MAX_ADJUSTMENT_POLLS: u32 = 100;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Show one, with its spend, what is left of its budgets and grants, and its overrides
    #[command(alias = "get")]
    Show { id: String },
    /// Create or change one; fields not named keep their value
    #[command(alias = "update")]
    Set {
        id: String,
        #[command(flatten)]
        fields: CustomerFields,
    },
    /// Top up a budget
    Grant {
        id: String,
        #[command(flatten)]
        entry: BudgetEntry,
        /// When what is left of it lapses, such as 2027-01-31T09:30:00Z, or Unix seconds
        #[arg(long, value_name = "TIME")]
        expires_at: Option<Time>,
    },
    /// Take back what is left of a grant
    RevokeGrant {
        id: String,
        /// The grant's id, or the idempotency key that it was made with
        grant: String,
    },
    /// Override a limit, replacing any earlier override of it
    SetLimit {
        id: String,
        /// The budget, governor or concurrency cap
        name: String,
        /// For a budget or a concurrency cap, such as '$50'
        #[arg(long, value_name = "AMOUNT", allow_hyphen_values = true)]
        limit: Option<Amount>,
        /// For a governor, such as '120 requests/min'
        #[arg(long)]
        rate: Option<String>,
        /// For a governor
        #[arg(long, value_name = "AMOUNT")]
        burst: Option<Amount>,
        /// Use this plan's limit of the same name
        #[arg(long, value_name = "PLAN")]
        from_plan: Option<String>,
        /// When the plan's limit returns
        #[arg(long, value_name = "TIME")]
        expires_at: Option<Time>,
    },
    /// Go back to the plan's limit
    RemoveLimit { id: String, name: String },
    /// Add to a budget's usage, or with a negative amount give some back
    Adjust {
        id: String,
        #[command(flatten)]
        entry: BudgetEntry,
        /// Kept in the ledger row
        #[arg(long)]
        reason: String,
    },
    /// List who changed it, newest first
    History { id: String },
}

#[derive(clap::Args)]
pub(super) struct BudgetEntry {
    /// Its name in the policy
    #[arg(long)]
    budget: String,
    /// Such as '$5' or '2M tokens'. Use single quotes, or the shell takes $5 for a variable
    #[arg(long, allow_hyphen_values = true)]
    amount: Amount,
    /// Makes running the command again harmless
    #[arg(long, value_name = "KEY")]
    idempotency_key: Option<String>,
}

#[derive(clap::Args)]
pub(super) struct CustomerFields {
    /// Wins over the plan that a call names
    #[arg(long)]
    plan: Option<String>,
    /// The org that a user belongs to
    #[arg(long)]
    org: Option<String>,
    /// The org above an org, whose `per: org` limits its calls pass too
    #[arg(long, value_name = "ORG")]
    parent: Option<String>,
    /// Refuse all its calls; `--blocked false` lifts that
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true")]
    blocked: Option<bool>,
    /// Budgets with `resets: billing` reset monthly from this instant
    #[arg(long, value_name = "TIME")]
    billing_anchor: Option<Time>,
    /// Multiplies the limit of budgets with `per_seat`
    #[arg(long)]
    seats: Option<u32>,
    /// Fields to empty
    #[arg(long, value_name = "FIELD,...", value_delimiter = ',')]
    clear: Vec<Clearable>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Clearable {
    Plan,
    Org,
    Parent,
    #[value(alias = "billing_anchor")]
    BillingAnchor,
    Seats,
}

impl CustomerFields {
    fn into_patch(self) -> Result<CustomerPatch, BadUsage> {
        fn field<T>(value: Option<T>, is_cleared: bool) -> Result<Option<Option<T>>, BadUsage> {
            match (value, is_cleared) {
                (Some(_), true) => Err(BadUsage("a field can't be both set and cleared".to_owned())),
                (None, false) => Ok(None),
                (value, _) => Ok(Some(value)),
            }
        }
        Ok(CustomerPatch {
            plan: field(self.plan, self.clear.contains(&Clearable::Plan))?,
            org: field(self.org, self.clear.contains(&Clearable::Org))?,
            parent: field(self.parent, self.clear.contains(&Clearable::Parent))?,
            blocked: self.blocked.map(Some),
            billing_anchor: field(self.billing_anchor, self.clear.contains(&Clearable::BillingAnchor))?,
            seats: field(self.seats, self.clear.contains(&Clearable::Seats))?,
        })
    }
}

pub(super) async fn list(kind: CustomerKind, org: Option<&str>, context: &Context) -> anyhow::Result<ExitCode> {
    let accounts = Operator::open(context, PolicyUse::Incidental).await?.accounts;
    print_records(
        context.format,
        &every_page(async |page| accounts::list_customers(&accounts, kind, org, page).await).await?,
    )?;
    Ok(ExitCode::SUCCESS)
}

pub(super) async fn run(kind: CustomerKind, command: Command, context: &Context) -> anyhow::Result<ExitCode> {
    let policy_use = match &command {
        Command::Show { .. } | Command::History { .. } | Command::RemoveLimit { .. } | Command::RevokeGrant { .. } => {
            PolicyUse::Incidental
        }
        Command::Set { fields, .. } if fields.plan.is_none() => PolicyUse::Incidental,
        _ => PolicyUse::Needed,
    };
    let operator = Operator::open(context, policy_use).await?;
    let (actor, accounts, policy) = (&operator.name, &operator.accounts, &operator.settings.policy);
    let customer = |id: String| Customer::new(kind, &id).map_err(refused);
    let format = context.format;
    let allowances = Allowances::new(LimitFinder::on_database(accounts.clone(), operator.db.clone()), Clock::system());
    match command {
        Command::Show { id } => {
            let (sources, settings) = ((&**accounts, &allowances, &operator.db), operator.settings.clone().into());
            let (customer, now) = (customer(id)?, Clock::system().now());
            print_statement(format, &Statement::read::<anyhow::Error>(sources, settings, &customer, now).await?)
        }
        Command::Set { id, fields } => {
            let updated =
                accounts::update_customer(accounts, actor, policy, &customer(id)?, fields.into_patch()?).await;
            let updated = updated.map_err(refused)?;
            if let Some(parent) = &updated.parent
                && accounts.account(&Subject::Org(parent.into())).await?.plan.is_none()
            {
                print_note(&format!("note: its parent, `{parent}`, has no plan, so it limits nothing"));
            }
            print_one(format, &updated)
        }
        Command::Grant { id, entry: BudgetEntry { budget, amount, idempotency_key }, expires_at } => {
            let new = NewGrant { budget, amount, expires_at };
            let customer = customer(id)?;
            let grant = accounts::add_grant(accounts, actor, policy, &customer, new, idempotency_key.as_deref()).await;
            let top_up = top_up(&allowances, &operator.settings, &customer, grant.map_err(refused)?).await;
            top_up.warnings.iter().for_each(|warning| print_note(&format!("warning: {warning}")));
            if format == Some(Format::Json) { print_one(format, &top_up) } else { print_one(format, &top_up.grant) }
        }
        Command::RevokeGrant { id, grant } => {
            let customer = customer(id)?;
            let grant = accounts::revoke_grant(accounts, actor, &customer, &grant).await.map_err(refused)?;
            print_one(format, &balance_of(&allowances, &operator.settings, &customer, grant).await?)
        }
        Command::SetLimit { id, name, limit, rate, burst, from_plan, expires_at } => {
            let new = NewOverride { limit, rate, burst, from_plan, expires_at };
            print_one(
                format,
                &accounts::set_override(accounts, actor, policy, &customer(id)?, &name, new).await.map_err(refused)?,
            )
        }
        Command::RemoveLimit { id, name } => print_one(
            format,
            &accounts::remove_override(accounts, actor, &customer(id)?, &name).await.map_err(refused)?,
        ),
        Command::Adjust { id, entry: BudgetEntry { budget, amount, idempotency_key }, reason } => {
            let new = NewAdjustment { budget, amount, reason };
            let queued =
                accounts::queue_adjustment(accounts, actor, policy, &customer(id)?, new, idempotency_key.as_deref())
                    .await;
            print_one(format, &see_applied(&operator, &queued.map_err(refused)?.ticket).await?)
        }
        Command::History { id } => {
            let customer = customer(id)?;
            print_records(
                format,
                &every_page(async |page| accounts::audit_log(accounts, Some(&customer), page).await).await?,
            )
        }
    }?;
    Ok(ExitCode::SUCCESS)
}

async fn see_applied(operator: &Operator, ticket: &str) -> anyhow::Result<QueuedAdjustment> {
    const STAYS_QUEUED: &str = "the adjustment is queued, and `serve` applies it when it can; don't send it again";
    operator.catch_up_unless_serving().await.context(STAYS_QUEUED)?;
    for _ in 0..MAX_ADJUSTMENT_POLLS {
        let adjustment = accounts::find_adjustment(&operator.accounts, ticket).await.map_err(refused)?;
        if adjustment.status == AdjustmentStatus::Applied {
            return Ok(adjustment);
        }
        tokio::time::sleep(ADJUSTMENT_POLL).await;
    }
    bail!(STAYS_QUEUED)
}
