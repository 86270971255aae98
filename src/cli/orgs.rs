//! `spendgate orgs`.

use std::process::ExitCode;

use super::{Context, customers};
use crate::accounts::CustomerKind;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List every org that has called or been written to
    List {
        /// Only orgs whose parent is this one
        #[arg(long, value_name = "ORG")]
        parent: Option<String>,
    },
    #[command(flatten)]
    One(Box<customers::Command>),
}

pub async fn run(args: Args, context: &Context) -> anyhow::Result<ExitCode> {
    match args.command {
        Command::List { parent } => customers::list(CustomerKind::Org, parent.as_deref(), context).await,
        Command::One(command) => customers::run(CustomerKind::Org, *command, context).await,
    }
}
