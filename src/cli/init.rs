//! `spendgate init`: a config and a policy to start from.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context as _, bail};
use serde::Serialize;

use super::{Context, output, schema};
use crate::config::{DEFAULT_CONFIG_FILE, EXAMPLE_CONFIG};
use crate::policy::DEFAULT_POLICY;

#[derive(clap::Args)]
pub struct Args {
    /// Where to write them [default: the current directory]
    dir: Option<PathBuf>,
}

#[derive(Serialize)]
pub(super) struct CreatedFile {
    pub file: String,
    purpose: &'static str,
}

pub async fn run(args: Args, context: &Context) -> anyhow::Result<ExitCode> {
    let dir = args.dir.clone().unwrap_or_default();
    let written = write_layout(&dir, EXAMPLE_CONFIG, DEFAULT_POLICY, "spendgate init DIR")?;
    output::print_list(context.format, &written)?;
    let place = args.dir.map_or_else(String::new, |dir| format!(" in {}", dir.display()));
    eprintln!("\nNext, set OPENAI_API_KEY and run `spendgate serve`{place}.");
    Ok(ExitCode::SUCCESS)
}

/// Writes a config, a policy and their schemas into `dir`, or nothing if any of them exists. `usage` shows how to name
/// another directory.
pub(super) fn write_layout(dir: &Path, config: &str, policy: &str, usage: &str) -> anyhow::Result<Vec<CreatedFile>> {
    let files = [
        (DEFAULT_CONFIG_FILE, "addresses, keys, providers and models", config),
        ("policies/default.yaml", "plans and their limits", policy),
        ("schemas/config.json", "lets an editor check the config", &schema::File::Config.schema()?),
        ("schemas/policy.json", "lets an editor check the policy", &schema::File::Policy.schema()?),
    ]
    .map(|(name, purpose, text)| (dir.join(name), purpose, text.to_owned()));

    if let Some((path, ..)) = files.iter().find(|(path, ..)| path.symlink_metadata().is_ok()) {
        bail!("{} already exists, so nothing was written. Name another directory: {usage}", path.display());
    }
    for (path, _, text) in &files {
        write_new(path, text).with_context(|| format!("can't write {}", path.display()))?;
    }
    Ok(files.map(|(path, purpose, _)| CreatedFile { file: path.display().to_string(), purpose }).into())
}

fn write_new(path: &Path, text: &str) -> std::io::Result<()> {
    if let Some(folder) = path.parent() {
        fs::create_dir_all(folder)?;
    }
    File::create_new(path)?.write_all(text.as_bytes())
}
