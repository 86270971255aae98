//! `spendgate users`.

use std::process::ExitCode;

use super::{Context, customers, erase};
use crate::accounts::CustomerKind;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List everyone who has called or been written to
    List {
        /// Only users whose stored org is this one
        #[arg(long)]
        org: Option<String>,
    },
    /// Replace a user's id with a pseudonym in the database and the cost log, and remove their counters
    ///
    /// Totals stay, and it can't be undone. Earlier backups are not rewritten.
    Erase { id: String },
    #[command(flatten)]
    One(Box<customers::Command>),
}

pub async fn run(args: Args, context: &Context) -> anyhow::Result<ExitCode> {
    match args.command {
        Command::List { org } => customers::list(CustomerKind::User, org.as_deref(), context).await,
        Command::Erase { id } => erase::run(&id, context).await,
        Command::One(command) => customers::run(CustomerKind::User, *command, context).await,
    }
}
