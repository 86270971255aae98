//! `spendgate import`: a config and a policy from another gateway's config.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use serde::Serialize;

use super::init::{CreatedFile, write_layout};
use super::{Context, Format, output};
use crate::config::read_text;
use crate::litellm::{Finding, FindingKind, Variable, convert};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Convert a LiteLLM proxy's config, and list what couldn't be carried over
    ///
    /// It reads no environment variable and copies no secret. It writes nothing if a file is in the way.
    Litellm {
        /// LiteLLM's config.yaml
        file: PathBuf,
        /// Where to write the files, as `init` does [default: the current directory]
        #[arg(long, value_name = "DIR")]
        into: Option<PathBuf>,
    },
}

#[derive(Serialize)]
struct Report<'a> {
    files: &'a [CreatedFile],
    variables: &'a [Variable],
    findings: &'a [Finding],
}

pub fn run(Command::Litellm { file, into }: Command, context: &Context) -> anyhow::Result<ExitCode> {
    let conversion = convert(&file, &read_text)?;
    let dir = into.as_deref().unwrap_or(Path::new(""));
    let files = write_layout(dir, &conversion.config, &conversion.policy, "--into DIR")?;
    let report = Report { files: &files, variables: &conversion.variables, findings: &conversion.findings };
    match context.format.unwrap_or_default() {
        Format::Json => output::print_one(Format::Json, &report)?,
        Format::Csv => output::print_list(Format::Csv, report.findings)?,
        Format::Table => {
            let lines = report.lines().into_iter().map(|line| output::terminal_safe(&line) + "\n");
            output::print_text(&lines.collect::<String>())?;
        }
    }
    let names: Vec<_> = report.variables.iter().map(|variable| variable.name.as_str()).collect();
    let set = if names.is_empty() { String::new() } else { format!("set {} and ", names.join(", ")) };
    let place = into.map_or_else(String::new, |dir| format!(" in {}", dir.display()));
    output::print_note("");
    output::print_note(&format!("Next, {set}run `spendgate check`{place}."));
    Ok(ExitCode::SUCCESS)
}

impl Report<'_> {
    fn lines(&self) -> Vec<String> {
        let mut lines: Vec<_> = self.files.iter().map(|created| format!("Wrote {}", created.file)).collect();
        if !self.variables.is_empty() {
            lines.extend([String::new(), "Variables to set:".to_owned()]);
            lines.extend(self.variables.iter().map(|Variable { name, value }| format!("  {name}: {value}")));
        }
        for of_kind in self.findings.chunk_by(|one, next| one.kind == next.kind) {
            lines.extend([String::new(), heading(of_kind[0].kind).to_owned()]);
            for (advice, findings) in by_advice(of_kind) {
                lines.extend(findings.iter().map(|it| format!("  {}:{}: {}", it.file, it.line, it.setting)));
                lines.push(format!("      {advice}"));
            }
        }
        lines
    }
}

fn heading(kind: FindingKind) -> &'static str {
    match kind {
        FindingKind::ToDo => "To do before you switch:",
        FindingKind::LimitLeftOut => "Limits that were not carried over:",
        FindingKind::LeftOut => "Other settings that were not carried over:",
        FindingKind::Changed => "Carried over, with a difference:",
    }
}

/// Groups the findings that have the same advice, in the order in which it first appears.
fn by_advice(findings: &[Finding]) -> Vec<(&str, Vec<&Finding>)> {
    let mut groups: Vec<(&str, Vec<&Finding>)> = Vec::new();
    for finding in findings {
        match groups.iter_mut().find(|(advice, _)| *advice == finding.advice) {
            Some((_, group)) => group.push(finding),
            None => groups.push((&finding.advice, vec![finding])),
        }
    }
    groups
}
