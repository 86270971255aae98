//! `spendgate keys`.

use std::process::ExitCode;

use secrecy::ExposeSecret;
use serde::Serialize;

use super::Context;
use super::installation::PolicyUse;
use super::operator::{Operator, every_page, refused};
use super::output::{print_one, print_records};
use crate::accounts::{self, NewKey};
use crate::types::Time;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Make a key, and print its secret this once
    Create(Create),
    /// List stored keys, without their secrets
    List,
    /// Stop a key from working
    Revoke {
        /// As `keys list` shows it
        id: String,
    },
    /// Replace the admin token that the first start made, and print the new one this once
    ResetAdminToken,
}

#[derive(clap::Args)]
struct Create {
    /// Keys of one name share their `per: key` limits
    #[arg(long)]
    name: String,
    /// Make it this user's key. Without one it is an app key, trusted to say who is calling
    #[arg(long)]
    user: Option<String>,
    /// The org of all its calls
    #[arg(long)]
    org: Option<String>,
    /// The plan of all its calls
    #[arg(long)]
    plan: Option<String>,
    /// The tasks it may name; the first is its default
    #[arg(long, value_name = "TASK,...", value_delimiter = ',', value_parser = trimmed)]
    tasks: Option<Vec<String>>,
    /// The models it may call
    #[arg(long, value_name = "MODEL,...", value_delimiter = ',', value_parser = trimmed)]
    models: Option<Vec<String>>,
    /// Added to each of its ledger rows
    #[arg(long, value_name = "NAME=VALUE,...", value_delimiter = ',', value_parser = tag)]
    tags: Vec<(String, String)>,
    /// When it stops working, such as 2027-01-31T09:30:00Z
    #[arg(long, value_name = "TIME")]
    expires_at: Option<Time>,
}

#[derive(Serialize)]
struct NewToken<'a> {
    admin_token: &'a str,
}

pub async fn run(args: Args, context: &Context) -> anyhow::Result<ExitCode> {
    let policy_use = match &args.command {
        Command::Create(new) if new.plan.is_some() || new.tasks.is_some() => PolicyUse::Needed,
        _ => PolicyUse::Incidental,
    };
    let Operator { name: actor, settings, accounts, .. } = Operator::open(context, policy_use).await?;
    let format = context.format;
    match args.command {
        Command::Create(Create { name, user, org, plan, tasks, models, tags, expires_at }) => {
            let new = NewKey { name, user, org, plan, tasks, models, tags: tags.into_iter().collect(), expires_at };
            print_one(format, &accounts::create_key(&accounts, &actor, &settings, new).await.map_err(refused)?)
        }
        Command::List => {
            print_records(format, &every_page(async |page| accounts::list_keys(&accounts, page).await).await?)
        }
        Command::Revoke { id } => {
            print_one(format, &accounts::revoke_key(&accounts, &actor, &id).await.map_err(refused)?)
        }
        Command::ResetAdminToken => {
            let token = accounts::replace_admin_token(&accounts, &actor, &settings.config).await.map_err(refused)?;
            print_one(format, &NewToken { admin_token: token.expose_secret() })
        }
    }?;
    Ok(ExitCode::SUCCESS)
}

fn trimmed(text: &str) -> Result<String, &'static str> {
    Some(text.trim().to_owned()).filter(|name| !name.is_empty()).ok_or("a name is missing")
}

fn tag(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("expected NAME=VALUE")?;
    Ok((name.trim().to_owned(), value.trim().to_owned()))
}
