//! The settings of a running gateway, which a reload replaces whole or not at all.

use std::sync::Arc;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use secrecy::ExposeSecret;

use super::imported::modified;
use super::load::{load_config, read_text};
use super::value::Environment;
use super::{Config, LoadError, Publication, SecretHash, Settings};

/// A file's text, or why it can't be read.
pub(super) type Reading = Result<String, LoadError>;

#[derive(Debug)]
pub struct LiveSettings {
    /// The files' settings, with anything that has been published.
    current: ArcSwap<Settings>,
    /// The lock also keeps reloads in order.
    sources: Mutex<Sources>,
}

#[derive(Debug)]
struct Sources {
    files: Arc<Settings>,
    publication: Publication,
    /// The number of the latest policy version that has been followed since the policy file last changed.
    followed: Option<i64>,
    /// Why that version is not in force, if it isn't.
    unfollowed: Option<LoadError>,
    refused: Refused,
}

/// The last reading of each file that was refused, so that it is reported only once.
#[derive(Debug, Default)]
struct Refused {
    policy: Option<(Reading, LoadError)>,
    /// The config's text holds secrets, so only its hash is kept.
    config: Option<(Option<SecretHash>, LoadError)>,
}

impl LiveSettings {
    pub fn new(settings: Settings) -> Self {
        let files = Arc::new(settings);
        let (publication, followed, unfollowed, refused) = <_>::default();
        let sources = Sources { files: files.clone(), publication, followed, unfollowed, refused };
        Self { current: files.into(), sources: Mutex::new(sources) }
    }

    pub fn current(&self) -> Arc<Settings> {
        self.current.load_full()
    }

    pub fn is_current(&self, settings: &Arc<Settings>) -> bool {
        Arc::ptr_eq(&self.current.load(), settings)
    }

    /// The settings that the files alone give, and the latest policy version that has been followed since the policy file
    /// last changed.
    pub fn files(&self) -> (Arc<Settings>, Option<i64>) {
        let sources = self.sources.lock();
        (sources.files.clone(), sources.followed)
    }

    /// Puts a policy version in force, unless a later one is, or the policy file is no longer that of `files`. One that
    /// doesn't suit this gateway's config changes nothing, and is an error only once.
    pub fn follow(&self, files: &Settings, version: i64, publication: Publication) -> Result<(), LoadError> {
        let sources = &mut *self.sources.lock();
        if sources.followed >= Some(version) || !has_same_policy(&sources.files, files) {
            return Ok(());
        }
        sources.followed = Some(version);
        let published = sources.files.with_publication(&publication);
        sources.unfollowed = published.as_ref().err().cloned();
        self.current.store(Arc::new(published?));
        sources.publication = publication;
        Ok(())
    }

    /// Why the files as they now are, or the last published version, are not in force.
    pub fn refusals(&self) -> Vec<LoadError> {
        let Sources { refused: Refused { policy, config }, unfollowed, .. } = &*self.sources.lock();
        let errors = [config.as_ref().map(|it| &it.1), policy.as_ref().map(|it| &it.1), unfollowed.as_ref()];
        let mut errors = Vec::from_iter(errors.into_iter().flatten().cloned());
        errors.dedup();
        errors
    }

    /// Reloads the policy file if it has changed, and returns whether it did. It blocks the thread. A bad file leaves
    /// the last good policy in force, and is an error only the first time that it is seen.
    pub fn reload_policy(&self) -> Result<bool, LoadError> {
        let sources = &mut *self.sources.lock();
        let (files, refused_policy) = (sources.files.clone(), &mut sources.refused.policy);
        let Some(file) = &files.config.policy_file else { return Ok(false) };
        let found = read_text(file);
        if refused_policy.as_ref().is_some_and(|(refused, _)| *refused == found) {
            return Ok(false);
        }
        *refused_policy = None;
        if found.as_deref() == Ok(&*files.policy.text) {
            return Ok(false);
        }
        let loaded = found.clone().and_then(|text| Settings::with_policy(Arc::clone(&files.config), &text));
        let loaded = loaded.inspect_err(|error| *refused_policy = Some((found, error.clone())))?;
        self.take_files(sources, loaded).map(|()| true)
    }

    /// Reloads the imported prices if they have changed, and returns whether it did. It blocks the thread. A bad file
    /// is an error only the first time that it is seen.
    pub fn reload_prices(&self) -> Result<bool, LoadError> {
        let sources = &mut *self.sources.lock();
        let Settings { config, policy } = &*self.current();
        let prices_modified = modified(&config.imported_prices);
        if prices_modified == config.prices_modified {
            return Ok(false);
        }
        let loaded = load_again(config, config.text.expose_secret());
        let catalogue = loaded.as_ref().map_or(&config.catalogue, |loaded| &loaded.catalogue).clone();
        let config = Arc::new(Config { catalogue, prices_modified, ..Config::clone(config) });
        sources.files = Arc::new(Settings { config: config.clone(), policy: sources.files.policy.clone() });
        self.current.store(Arc::new(Settings { config, policy: policy.clone() }));
        loaded.map(|_| true)
    }

    /// Reloads the config and the policy, blocking the thread.
    pub fn reload_all(&self) -> Result<(), LoadError> {
        let mut sources = self.sources.lock();
        let Some(file) = &self.current().config.file.clone() else { return Ok(()) };
        self.load(&mut sources, &read_text(file), |_| Ok(()))
    }

    /// Loads a new reading of the config with its policy, if `check` passes them, and returns whether it did. A
    /// mistake is an error only the first time that it is seen in this reading.
    pub(super) fn reload_config(
        &self,
        found: &Reading,
        check: impl FnOnce(&Config) -> Result<(), LoadError>,
    ) -> Result<bool, LoadError> {
        let mut sources = self.sources.lock();
        let reported = sources.refused.config.take();
        if found.as_deref() == Ok(self.current().config.text.expose_secret()) {
            return Ok(false);
        }
        match self.load(&mut sources, found, check) {
            Err(_) if sources.refused.config == reported => Ok(false),
            loaded => loaded.map(|()| true),
        }
    }

    fn load(
        &self,
        sources: &mut Sources,
        found: &Reading,
        check: impl FnOnce(&Config) -> Result<(), LoadError>,
    ) -> Result<(), LoadError> {
        let running = Arc::clone(&self.current().config);
        let config = found.clone().and_then(|text| load_again(&running, &text));
        let loaded = config.and_then(|config| check(&config).and_then(|()| Settings::with_policy_file(config.into())));
        let taken = loaded.and_then(|Settings { config, policy }| {
            let config = Arc::new(without_restart(&running, Arc::unwrap_or_clone(config)));
            self.take_files(sources, Settings { config, policy })
        });
        let hash = found.as_ref().ok().map(|text| SecretHash::of(text.as_bytes()));
        taken.inspect_err(|error| sources.refused.config = Some((hash, error.clone())))?;
        sources.refused = Refused::default();
        Ok(())
    }

    /// A new policy file ends what was published. A new config alone must suit that.
    fn take_files(&self, sources: &mut Sources, files: Settings) -> Result<(), LoadError> {
        if !has_same_policy(&sources.files, &files) {
            (sources.publication, sources.followed, sources.unfollowed) = (Publication::default(), None, None);
        }
        self.current.store(Arc::new(files.with_publication(&sources.publication)?));
        sources.files = Arc::new(files);
        Ok(())
    }
}

/// Whether what was published over the one also stands over the other.
fn has_same_policy(one: &Settings, other: &Settings) -> bool {
    one.policy.text == other.policy.text && one.config.policy_publishing == other.config.policy_publishing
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
