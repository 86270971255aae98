//! What every command shares: the global options, and the error for a wrong command line.

use std::path::PathBuf;
use std::sync::Arc;

use super::output::Format;
use crate::config::{Config, LoadError, Settings};

/// The options that every command takes.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(about = None, long_about = None)]
pub struct Context {
    /// The config file [default: $SPENDGATE_CONFIG, else config/spendgate.yaml, else built-in defaults]
    #[arg(long, global = true, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// How to print the result
    #[arg(long, global = true, ignore_case = true)]
    pub format: Option<Format>,
}

impl Context {
    pub fn settings(&self) -> Result<Settings, LoadError> {
        Settings::load(self.config.as_deref())
    }

    /// Loads only the config, for commands that have no use for the policy.
    pub fn config(&self) -> Result<Arc<Config>, LoadError> {
        Config::load(self.config.as_deref())
    }

    pub fn config_for_import(&self) -> Result<Config, LoadError> {
        Config::load_for_import(self.config.as_deref())
    }
}

/// A mistake in how a command was called.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct BadUsage(pub String);
