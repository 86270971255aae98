//! `spendgate check --live`: one free request to each deployment, under each key.

use futures_util::{StreamExt, stream};
use serde::Serialize;

use super::output;
use crate::config::Settings;
use crate::provider::{Probe, Providers, probe};

const AT_ONCE: usize = 16;

#[derive(Serialize)]
pub(super) struct LiveRow<'a> {
    model: &'a str,
    provider: &'a str,
    upstream_name: &'a str,
    /// Its place in the config, and never any part of it.
    key: String,
    pub ok: bool,
    delay_ms: Option<u128>,
    result: String,
}

pub(super) async fn call_deployments(settings: &Settings) -> anyhow::Result<Vec<LiveRow<'_>>> {
    let providers = Providers::new()?;
    let targets = settings.deployments_in_use().into_iter().filter_map(|model| {
        let provider = settings.config.providers.get(&model.provider)?;
        Some((0..provider.keys.len()).map(move |key| (model, provider, key)))
    });
    let targets: Vec<_> = targets.flatten().collect();
    let (progress, total) = (output::spinner("Calling providers"), targets.len());
    let rows = stream::iter(targets).map(async |(model, provider, key)| {
        let Probe { is_ok, finding, delay } = probe(&providers, provider, model, key).await;
        progress.inc(1);
        progress.set_message(format!("Calling providers: {} of {total}", progress.position()));
        LiveRow {
            model: &model.name,
            provider: &provider.name,
            upstream_name: &model.upstream_name,
            key: provider.describe_key(key),
            ok: is_ok,
            delay_ms: delay.map(|delay| delay.as_millis()),
            result: finding,
        }
    });
    let rows = rows.buffered(AT_ONCE).collect().await;
    progress.finish_and_clear();
    Ok(rows)
}
