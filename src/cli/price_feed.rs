//! Fetching the price map at `prices_url`, and keeping a running gateway's prices current with it.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{anyhow, ensure};
use secrecy::{ExposeSecret, SecretString};
use tokio::task::spawn_blocking;

use super::Context;
use crate::config::{Config, LiveSettings, MAX_MAP_BYTES, Settings, parse_price_map};
use crate::crypto::use_ring_for_tls;
use crate::pricing::PriceMap;
use crate::telemetry::Clock;
use crate::types::Name;

const TIMEOUT: Duration = Duration::from_secs(60);
const MAX_REDIRECTS: usize = 5;
const FETCH_PERIOD: Duration = Duration::from_hours(24);
/// The wait after a failure, which doubles with each further one.
const FIRST_RETRY: Duration = Duration::from_secs(5);
const LONGEST_RETRY: Duration = Duration::from_hours(1);
/// How often the clock and the setting are looked at.
const POLL_PERIOD: Duration = Duration::from_millis(500);
const MAX_KEYS_LOGGED: usize = 20;

/// Imports the map at the start, daily, and whenever the URL changes.
pub(super) async fn keep_prices_current(settings: Arc<LiveSettings>, clock: Clock) {
    loop {
        let url = settings.current().config.prices_url.clone();
        let is_unchanged = || exposed(&settings.current().config.prices_url) == exposed(&url);
        let (mut due, mut retry) = (clock.now(), FIRST_RETRY);
        while is_unchanged() {
            if let Some(url) = url.as_ref().filter(|_| clock.now() >= due) {
                let began = clock.now();
                let wait = match import(url, &settings, &clock).await {
                    Ok(()) => {
                        retry = FIRST_RETRY;
                        FETCH_PERIOD
                    }
                    Err(error) => {
                        tracing::error!(retry_in = ?retry, "can't import `prices_url`, so prices stay as they are: {error:#}");
                        let next = (retry * 2).min(LONGEST_RETRY);
                        std::mem::replace(&mut retry, next)
                    }
                };
                due = began + wait;
            }
            tokio::time::sleep(POLL_PERIOD).await;
        }
    }
}

fn exposed(url: &Option<SecretString>) -> Option<&str> {
    url.as_ref().map(ExposeSecret::expose_secret)
}

/// Saves the prices, which are then loaded like any that were imported.
async fn import(url: &SecretString, settings: &LiveSettings, clock: &Clock) -> anyhow::Result<()> {
    let map = fetch_price_map(url).await?;
    let (settings, now) = (settings.current(), clock.now());
    log_import(&spawn_blocking(move || settings.import_unattended(map, now)).await??);
    Ok(())
}

/// Loads the settings for a start. They may name a model that only `prices_url` has, so if they don't load and no prices
/// are saved yet, it fetches them first.
pub(super) async fn load_with_prices(context: &Context, clock: &Clock) -> anyhow::Result<Settings> {
    let error = match context.settings() {
        Ok(settings) => return Ok(settings),
        Err(error) => error,
    };
    let config = context.config_for_import().ok().filter(|config| !config.imported_prices.exists());
    let Some(config @ Config { prices_url: Some(url), .. }) = &config else { return Err(error.into()) };
    match fetch_price_map(url).await.and_then(|map| config.import_unattended(map, clock.now(), |_| Ok(()))) {
        Ok(held_back) => log_import(&held_back),
        Err(error) => tracing::error!("can't import `prices_url`, so only the bundled models are known: {error:#}"),
    }
    Ok(context.settings()?)
}

fn log_import(held_back: &[Name]) {
    if !held_back.is_empty() {
        tracing::warn!(
            count = held_back.len(),
            entries = ?&held_back[..held_back.len().min(MAX_KEYS_LOGGED)],
            "some entries of `prices_url` are left out, since a figure falls implausibly far or is out of date; \
             to see them run `spendgate prices import --dry-run`, and to take them leave the flag out"
        );
    }
    tracing::info!("prices are up to date with `prices_url`");
}

/// The error never holds the URL.
pub(super) async fn fetch_price_map(url: &SecretString) -> anyhow::Result<PriceMap> {
    let url = url.expose_secret();
    use_ring_for_tls();
    let client = reqwest::Client::builder()
        .user_agent(concat!("spendgate/", env!("CARGO_PKG_VERSION")))
        .redirect(reqwest::redirect::Policy::limited(MAX_REDIRECTS))
        .referer(false)
        .https_only(url.starts_with("https:"))
        .timeout(TIMEOUT);
    // Building a client reads the system's certificates.
    let client = spawn_blocking(|| client.build()).await??;
    let mut response = client.get(url).send().await.map_err(reqwest::Error::without_url)?;
    ensure!(response.status().is_success(), "it answered {}", response.status());
    let mut bytes = Vec::new();
    while bytes.len() as u64 <= MAX_MAP_BYTES
        && let Some(chunk) = response.chunk().await.map_err(reqwest::Error::without_url)?
    {
        bytes.extend_from_slice(&chunk);
    }
    spawn_blocking(move || parse_price_map(&bytes)).await?.map_err(|problem| anyhow!(problem))
}
