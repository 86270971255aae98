//! `spendgate policy`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use super::installation::PolicyUse;
use super::operator::{Operator, every_page, refused};
use super::output::{print_note, print_one, print_records, print_text, terminal_safe};
use super::{Context, Format};
use crate::accounts::AccountError;
use crate::accounts::policies::{self, NewVersion, PolicyVersion, Published, Publisher, Rollback, VersionWithText};
use crate::config::read_text;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Check a policy and put it in force, for everyone or for a share of users
    ///
    /// Start from `spendgate policy show > draft.yaml`. Its last line names its version, so that publishing it can't undo
    /// what someone else has published since.
    Publish {
        file: PathBuf,
        /// Try it on this share of users, such as 10%. An org is in or out as a whole
        #[arg(long, value_name = "SHARE")]
        to: Option<String>,
        /// Why; kept with the version
        #[arg(long, short = 'm', alias = "message")]
        note: Option<String>,
        /// The version that the file was made from [default: the one on its last line, else the one in force]
        #[arg(long, value_name = "VERSION")]
        base: Option<i64>,
        /// Publish it even if calls can newly escape a plan's dollar budgets
        #[arg(long)]
        force: bool,
    },
    /// List the versions, newest first
    List,
    /// Print a version's text, ready to edit
    Show {
        /// Default: the last
        version: Option<i64>,
    },
    /// Show what a file would change, or what changed between versions
    ///
    /// With a file alone, it compares the standing version with that. With a version alone, it compares that with the
    /// last. With neither, it shows the last change.
    Diff {
        /// A version's number, or a file
        from: Option<String>,
        /// The same
        to: Option<String>,
    },
    /// End a trial, or else go back one version
    Rollback {
        /// Bring this version back for everyone
        version: Option<i64>,
        /// Why; kept with the version
        #[arg(long, short = 'm', alias = "message")]
        note: Option<String>,
    },
}

pub async fn run(command: Command, context: &Context) -> anyhow::Result<ExitCode> {
    let is_change = matches!(command, Command::Publish { .. } | Command::Rollback { .. });
    let operator = Operator::open(context, if is_change { PolicyUse::Replaced } else { PolicyUse::Incidental }).await?;
    let (accounts, format) = (&*operator.accounts, context.format.unwrap_or_default());
    let publisher = Publisher { accounts, name: &operator.name, files: &operator.settings };
    match command {
        Command::Publish { file, to, note, base, force } => {
            let (text, latest) = (read_text(&file)?, latest(&operator).await?.number);
            let base = base.or(policies::without_base_line(&text).1).or(Some(latest));
            // Checked here too, so that a mistake has the exit status of one in the policy file.
            operator.settings.with_draft(&text, &file)?;
            let new = NewVersion { text, base, to, note, force };
            print_published(format, &policies::publish(publisher, new, &file).await.map_err(refused)?)
        }
        Command::Rollback { version, note } => {
            let asked = Rollback { version, base: Some(latest(&operator).await?.number), note };
            let version = policies::roll_back(publisher, asked).await.map_err(refused)?;
            print_published(format, &Published { version, warnings: Vec::new() })
        }
        Command::List => print_records(
            context.format,
            &every_page(async |page| policies::list_versions(accounts, page).await).await?,
        ),
        Command::Show { version } => show(&operator, version, format).await,
        Command::Diff { from, to } => diff(&operator, from, to, format).await,
    }?;
    Ok(ExitCode::SUCCESS)
}

/// Before any gateway has run, the policy file stands in for it, as number 0.
async fn latest(operator: &Operator) -> anyhow::Result<PolicyVersion> {
    match policies::find_version(&operator.accounts, None).await {
        Err(AccountError::NotFound(_)) => {
            Ok(PolicyVersion { text: operator.settings.policy.text.to_string(), ..PolicyVersion::default() })
        }
        found => Ok(found?),
    }
}

fn print_published(format: Format, published: &Published) -> anyhow::Result<()> {
    published.warnings.iter().for_each(|warning| print_note(&format!("warning: {warning}")));
    let version = &published.version;
    let restored = version.restores.map(|number| format!(", a copy of version {number},")).unwrap_or_default();
    let (number, hash) = (version.number, &version.policy);
    match format {
        Format::Table => {
            print_text(&format!("Version {number} ({hash}){restored} is in force for {}.\n", audience(version)))
        }
        _ => print_one(format, published),
    }
}

fn audience(version: &PolicyVersion) -> String {
    match version.share.zip(version.rest) {
        Some((share, rest)) => format!("{share} of users, and the rest keep version {rest}"),
        None => "everyone".to_owned(),
    }
}

async fn show(operator: &Operator, number: Option<i64>, format: Format) -> anyhow::Result<()> {
    let latest = latest(operator).await?;
    let version = match number {
        Some(_) => &policies::find_version(&operator.accounts, number).await?,
        None => &latest,
    };
    if format != Format::Table {
        return print_one(format, &VersionWithText::from(version.clone()));
    }
    if number.is_none() && latest.share.is_some() {
        print_note(&format!("note: version {} is on trial for {}", latest.number, audience(&latest)));
    }
    // Whoever asks for an older version means to leave out what came after it.
    print_lines(&policies::with_base_line(&version.text, latest.number))
}

async fn diff(operator: &Operator, from: Option<String>, to: Option<String>, format: Format) -> anyhow::Result<()> {
    let latest = latest(operator).await?;
    let read = async |name: String| -> anyhow::Result<[String; 2]> {
        let Ok(number) = name.parse() else { return Ok([name.clone(), read_text(Path::new(&name))?]) };
        let version = policies::find_version(&operator.accounts, Some(number)).await?;
        Ok([version.title(), version.text])
    };
    let last = [latest.title(), latest.text.clone()];
    let ([from_name, from], [to_name, to]) = match (from, to) {
        (Some(from), Some(to)) => (read(from).await?, read(to).await?),
        (Some(file), None) if file.parse::<i64>().is_err() => match latest.rest {
            Some(standing) => (read(standing.to_string()).await?, read(file).await?),
            None => (last, read(file).await?),
        },
        (from, _) => (read(from.unwrap_or_else(|| latest.previous().to_string())).await?, last),
    };
    let diff = policies::diff([&from_name, &from], [&to_name, &to]);
    if diff.is_empty() {
        print_note(&format!("{from_name} and {to_name} are the same."));
    }
    match format {
        Format::Table => print_lines(&diff),
        _ => print_one(format, &serde_json::json!({ "from": from_name, "to": to_name, "diff": diff })),
    }
}

/// On a terminal, what could move its cursor is spelled out. A file or a pipe gets the text as it is.
fn print_lines(text: &str) -> anyhow::Result<()> {
    if !std::io::IsTerminal::is_terminal(&std::io::stdout()) {
        return print_text(text);
    }
    text.lines().try_for_each(|line| print_text(&(terminal_safe(line) + "\n")))
}
