//! Noticing that the config or the policy has changed, and that its writer has finished.
//!
//! The files are read and compared, and not watched for events. So it makes no difference whether one is edited in
//! place, renamed over, or reached through a symlink that is swapped, as a Kubernetes ConfigMap's is.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use secrecy::ExposeSecret;
use serde::de::IgnoredAny;

use super::live::Reading;
use super::load::read_text;
use super::{Config, LiveSettings, LoadError, Settings};
use crate::policy::parse_yaml;

/// How many polls a change must stay the same before the config is loaded, or a mistake is reported.
const QUIET_POLLS: u32 = 4;
/// Leaving one of these out is valid, and has a default that is far from any setting of it.
const VITAL_SECTIONS: [&str; 3] = ["keys", "providers", "policy"];

/// What one poll did.
#[derive(Debug, PartialEq, Eq)]
pub enum Reload {
    /// The config was loaded, with its policy.
    Config,
    Policy,
    ConfigRefused(LoadError),
    PolicyRefused(LoadError),
}

pub struct FileWatcher {
    live: Arc<LiveSettings>,
    /// The config and the policy at the last poll.
    seen: [Option<Reading>; 2],
    quiet_polls: u32,
}

impl FileWatcher {
    /// Changes must bind within two seconds.
    pub const POLL_PERIOD: Duration = Duration::from_millis(250);

    pub fn new(live: Arc<LiveSettings>) -> Self {
        Self { live, seen: [None, None], quiet_polls: 0 }
    }

    /// Reads both files, and loads what has changed. It blocks the thread. `check` may refuse a new config.
    pub fn poll(&mut self, check: impl FnOnce(&Config) -> Result<(), LoadError>) -> Vec<Reload> {
        let (running, _) = self.live.files();
        let found = [&running.config.file, &running.config.policy_file].map(|file| read_again(file.as_deref()?));
        self.quiet_polls = if found == self.seen { self.quiet_polls.wrapping_add(1) } else { 0 };
        self.seen = found;
        if self.quiet_polls == 1 && self.is_good_policy_alone(&running) {
            return self.reload_policy().into_iter().collect();
        }
        // A refused config is tried again and again, since the cure may be in a file that it names.
        if self.quiet_polls == 0 || !self.quiet_polls.is_multiple_of(QUIET_POLLS) {
            return Vec::new();
        }
        let config = self.seen[0].clone().map(|found| found.and_then(|text| whole(text, &running.config)));
        match config.map_or(Ok(false), |found| self.live.reload_config(&found, check)) {
            Ok(true) => vec![Reload::Config],
            Ok(false) => self.reload_policy().into_iter().collect(),
            Err(error) => {
                let is_news = |reload: &Reload| !matches!(reload, Reload::PolicyRefused(same) if *same == error);
                let policy = self.reload_policy().filter(is_news);
                [Reload::ConfigRefused(error)].into_iter().chain(policy).collect()
            }
        }
    }

    /// Whether only the policy has changed, and is valid. Otherwise it waits for a change of the config to go with it.
    fn is_good_policy_alone(&self, running: &Settings) -> bool {
        let [config, Some(Ok(policy))] = &self.seen else { return false };
        config.as_ref().is_none_or(|found| found.as_deref() == Ok(running.config.text.expose_secret()))
            && **policy != *running.policy.text
            && Settings::with_policy(running.config.clone(), policy).is_ok()
    }

    fn reload_policy(&self) -> Option<Reload> {
        self.seen[1].as_ref()?;
        match self.live.reload_policy() {
            Ok(is_new) => is_new.then_some(Reload::Policy),
            Err(error) => Some(Reload::PolicyRefused(error)),
        }
    }
}

/// Reads a file, unless it is a pipe or the like, which has its text only once.
fn read_again(file: &Path) -> Option<Reading> {
    file.metadata().ok().is_none_or(|metadata| metadata.is_file()).then(|| read_text(file))
}

/// Refuses a config that looks like the work of a writer who stopped part of the way.
fn whole(text: String, running: &Config) -> Reading {
    let old = running.text.expose_secret();
    let Some((file, sign)) =
        running.file.as_ref().filter(|_| text != old).and_then(|file| Some((file, sign_of_a_cut(&text, old)?)))
    else {
        return Ok(text);
    };
    Err(LoadError::of_file(file, format!("it looks half written, since {sign}. If it is as you meant, send SIGHUP")))
}

fn sign_of_a_cut(new: &str, old: &str) -> Option<String> {
    let (sections_now, sections_before) = (sections(new)?, sections(old)?);
    let is_lost =
        |name: &&str| sections_before.iter().any(|it| it == name) && !sections_now.iter().any(|it| it == name);
    if sections_now.is_empty() && !sections_before.is_empty() {
        Some("it is empty".to_owned())
    } else if let Some(name) = VITAL_SECTIONS.into_iter().find(is_lost) {
        Some(format!("it no longer has `{name}`"))
    } else {
        let rest_of_line = old.strip_prefix(new).filter(|_| !new.ends_with('\n'))?.lines().next()?;
        (!rest_of_line.trim().is_empty()).then(|| "it stops in the middle of a line".to_owned())
    }
}

/// The top-level fields that have a value. `None` for text that is no YAML map, which loading will explain.
fn sections(text: &str) -> Option<Vec<String>> {
    let fields: BTreeMap<String, Option<IgnoredAny>> = parse_yaml(text).ok()?;
    Some(fields.into_iter().filter_map(|(name, value)| value.map(|_| name)).collect())
}

#[cfg(test)]
mod tests;
