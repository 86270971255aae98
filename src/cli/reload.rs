//! Putting changed files into force in a running gateway, by themselves or on a signal.

use std::sync::Arc;

use tokio::task::spawn_blocking;

use crate::alerts::Trigger;
use crate::config::{Config, FileWatcher, LiveSettings, LoadError, Reload, TlsFiles};
use crate::gateway::Tls;
use crate::meter::Meter;

#[derive(Clone)]
pub(super) struct Reloader {
    pub settings: Arc<LiveSettings>,
    pub meter: Arc<Meter>,
    /// The certificates of the two listeners, in the order of `tls_files`.
    pub certificates: [Tls; 2],
}

impl Reloader {
    /// Reloads both files and the certificates, changed or not.
    pub async fn reload_all(&self) {
        let settings = self.settings.clone();
        match spawn_blocking(move || settings.reload_all()).await {
            Ok(Err(error)) => self.report("the reload failed, so the last good settings stay in force", &error),
            _ => tracing::info!("reloaded the config and the policy"),
        }
        self.reload_certificates(tls_files(&self.settings.current().config));
    }

    /// Loads the config, the policy and the imported prices whenever they change.
    pub async fn follow_files(self) {
        let mut watcher = FileWatcher::new(self.settings.clone());
        loop {
            tokio::time::sleep(FileWatcher::POLL_PERIOD).await;
            let reloader = self.clone();
            let polled = spawn_blocking(move || reloader.poll(watcher)).await;
            watcher = polled.unwrap_or_else(|_| FileWatcher::new(self.settings.clone()));
        }
    }

    fn poll(&self, mut watcher: FileWatcher) -> FileWatcher {
        let before = self.settings.current();
        let check_certificates = |config: &Config| {
            moved_certificates(&before.config, config).into_iter().try_for_each(|files| Tls::load(files).map(drop))
        };
        for reload in watcher.poll(check_certificates) {
            let now = self.settings.current();
            let version = now.policy.version.as_str();
            match reload {
                Reload::Config => {
                    self.reload_certificates(moved_certificates(&before.config, &now.config));
                    tracing::info!(policy = version, "loaded the changed config");
                }
                Reload::Policy => tracing::info!(version, "loaded the changed policy"),
                Reload::ConfigRefused(error) => {
                    self.report("the changed config is refused, so the last good one stays in force", &error);
                }
                Reload::PolicyRefused(error) => {
                    self.report("the changed policy is refused, so the last good one stays in force", &error);
                }
            }
        }
        match self.settings.reload_prices() {
            Ok(true) => tracing::info!("loaded the imported prices"),
            Ok(false) => {}
            Err(error) => tracing::error!(%error, "the imported prices are refused, so the last ones stay in force"),
        }
        watcher
    }

    fn reload_certificates(&self, files: [Option<&TlsFiles>; 2]) {
        for (tls, files) in self.certificates.iter().zip(files).filter(|(_, files)| files.is_some()) {
            if let Err(error) = tls.reload(files) {
                self.report("the new certificate is refused, so the listener stays as it was", &error);
            }
        }
    }

    pub fn report(&self, consequence: &str, error: &LoadError) {
        tracing::error!(%error, "{consequence}");
        self.meter.metrics.failed_reloads.inc();
        self.meter.alerts.note(&Trigger::ReloadFailed(&error.to_string()));
    }
}

fn tls_files(config: &Config) -> [Option<&TlsFiles>; 2] {
    [config.tls.as_ref(), config.admin_tls.as_ref()]
}

/// The new files of each listener that has TLS and whose paths changed.
fn moved_certificates<'a>(old: &Config, new: &'a Config) -> [Option<&'a TlsFiles>; 2] {
    let (old, new) = (tls_files(old), tls_files(new));
    [0, 1].map(|listener| new[listener].filter(|new| old[listener].is_some_and(|old| old != *new)))
}
