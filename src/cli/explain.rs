//! `spendgate explain`.

use std::process::ExitCode;

use anyhow::Context as _;

use super::installation::{self, PolicyUse};
use super::output::{print_one, print_text, terminal_safe};
use super::{Context, Format};
use crate::types::RowId;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The call's x-spendgate-request-id
    id: RowId,
}

pub async fn run(Args { id }: Args, context: &Context) -> anyhow::Result<ExitCode> {
    let history = installation::history(context, PolicyUse::Incidental).await?;
    let found = history.explain(id).await?.with_context(|| {
        format!("the ledger has no row {id}. A row takes up to 2 s to arrive, and a call with no valid key leaves none")
    })?;
    match context.format.unwrap_or_default() {
        Format::Table => {
            print_text(&found.explanation.iter().map(|line| terminal_safe(line) + "\n").collect::<String>())?
        }
        format => print_one(format, &found)?,
    }
    Ok(ExitCode::SUCCESS)
}
