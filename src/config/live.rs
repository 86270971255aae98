//! The settings of a running gateway, which a reload replaces whole or not at all.

use std::sync::Arc;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use secrecy::ExposeSecret;

use super::imported::modified;
use super::load::{load_config, read_text};
use super::value::Environment;
use super::{Config, LoadError, SecretHash, Settings};

/// A file's text, or why it can't be read.
pub(super) type Reading = Result<String, LoadError>;

#[derive(Debug)]
pub struct LiveSettings {
    current: ArcSwap<Settings>,
    /// The lock also keeps reloads in order.
    refused: Mutex<Refused>,
}

/// The last reading of each file that was refused, so that it is reported only once.
#[derive(Debug, Default)]
struct Refused {
    policy: Option<Reading>,
    /// The config's text holds secrets, so only its hash is kept.
    config: Option<(Option<SecretHash>, LoadError)>,
}

impl LiveSettings {
    pub fn new(settings: Settings) -> Self {
        Self { current: ArcSwap::from_pointee(settings), refused: Mutex::default() }
    }

    pub fn current(&self) -> Arc<Settings> {
        self.current.load_full()
    }

    pub fn is_current(&self, settings: &Arc<Settings>) -> bool {
        Arc::ptr_eq(&self.current.load(), settings)
    }

    pub fn replace(&self, settings: Settings) {
        let mut refused = self.refused.lock();
        *refused = Refused::default();
        self.current.store(Arc::new(settings));
    }

    /// Reloads the policy file if it has changed, and returns whether it did. It blocks the thread. A bad file leaves
    /// the last good policy in force, and is an error only the first time that it is seen.
    pub fn reload_policy(&self) -> Result<bool, LoadError> {
        let refused_policy = &mut self.refused.lock().policy;
        let current = self.current();
        let Some(file) = &current.config.policy_file else { return Ok(false) };
        let found = read_text(file);
        if refused_policy.as_ref() == Some(&found) {
            return Ok(false);
        }
        *refused_policy = None;
        if found.as_deref() == Ok(&*current.policy.text) {
            return Ok(false);
        }
        let loaded = found.clone().and_then(|text| Settings::with_policy(Arc::clone(&current.config), &text));
        self.current.store(Arc::new(loaded.inspect_err(|_| *refused_policy = Some(found))?));
        Ok(true)
    }

    /// Reloads the imported prices if they have changed, and returns whether it did. It blocks the thread. A bad file
    /// is an error only the first time that it is seen.
    pub fn reload_prices(&self) -> Result<bool, LoadError> {
        let _turn = self.refused.lock();
        let Settings { config, policy } = &*self.current();
        let prices_modified = modified(&config.imported_prices);
        if prices_modified == config.prices_modified {
            return Ok(false);
        }
        let loaded = load_again(config, config.text.expose_secret());
        let catalogue = loaded.as_ref().map_or(&config.catalogue, |loaded| &loaded.catalogue).clone();
        let config = Arc::new(Config { catalogue, prices_modified, ..Config::clone(config) });
        self.current.store(Arc::new(Settings { config, policy: policy.clone() }));
        loaded.map(|_| true)
    }

    /// Reloads the config and the policy, blocking the thread.
    pub fn reload_all(&self) -> Result<(), LoadError> {
        let mut refused = self.refused.lock();
        let Some(file) = &self.current().config.file.clone() else { return Ok(()) };
        self.load(&mut refused, &read_text(file), |_| Ok(()))
    }

    /// Loads a new reading of the config with its policy, if `check` passes them, and returns whether it did. A
    /// mistake is an error only the first time that it is seen in this reading.
    pub(super) fn reload_config(
        &self,
        found: &Reading,
        check: impl FnOnce(&Config) -> Result<(), LoadError>,
    ) -> Result<bool, LoadError> {
        let mut refused = self.refused.lock();
        let reported = refused.config.take();
        if found.as_deref() == Ok(self.current().config.text.expose_secret()) {
            return Ok(false);
        }
        match self.load(&mut refused, found, check) {
            Err(_) if refused.config == reported => Ok(false),
            loaded => loaded.map(|()| true),
        }
    }

    fn load(
        &self,
        refused: &mut Refused,
        found: &Reading,
        check: impl FnOnce(&Config) -> Result<(), LoadError>,
    ) -> Result<(), LoadError> {
        let running = Arc::clone(&self.current().config);
        let config = found.clone().and_then(|text| load_again(&running, &text));
        let loaded = config.and_then(|config| check(&config).and_then(|()| Settings::with_policy_file(config.into())));
        let hash = found.as_ref().ok().map(|text| SecretHash::of(text.as_bytes()));
        let Settings { config, policy } = loaded.inspect_err(|error| refused.config = Some((hash, error.clone())))?;
        *refused = Refused::default();
        let config = Arc::new(without_restart(&running, Arc::unwrap_or_clone(config)));
        self.current.store(Arc::new(Settings { config, policy }));
        Ok(())
    }
}

fn load_again(running: &Config, text: &str) -> Result<Config, LoadError> {
    load_config(text, running.file.as_deref(), Environment::PROCESS, Some(&running.data_dir))
}

/// A setting that needs a restart keeps its value, with a warning if it changed.
fn without_restart(running: &Config, config: Config) -> Config {
    Config {
        listen: kept("listen", &running.listen, &config.listen),
        admin_listen: kept("admin.listen", &running.admin_listen, &config.admin_listen),
        data_dir: kept("data_dir", &running.data_dir, &config.data_dir),
        fleet: kept("database, redis, lease or outage_allowance", &running.fleet, &config.fleet),
        cost_log: kept("cost_log", &running.cost_log, &config.cost_log),
        tls: kept_on_or_off("tls", &running.tls, &config.tls),
        admin_tls: kept_on_or_off("admin.tls", &running.admin_tls, &config.admin_tls),
        ..config
    }
}

/// Takes new TLS files, but keeps TLS on or off as it is. A listener that turned to plain HTTP would have its callers'
/// keys sent in the clear.
fn kept_on_or_off<T: Clone>(setting: &str, running: &Option<T>, written: &Option<T>) -> Option<T> {
    let is_on = kept(setting, &running.is_some(), &written.is_some());
    written.as_ref().or(running.as_ref()).filter(|_| is_on).cloned()
}

fn kept<T: Clone + PartialEq>(setting: &str, running: &T, written: &T) -> T {
    if running != written {
        tracing::warn!(setting, "this setting changed, but takes effect only after a restart");
    }
    running.clone()
}
