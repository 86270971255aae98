//! `spendgate prices`: shows the catalogue, and brings it up to date.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context as _;
use jiff::civil::Date;
use serde::Serialize;

use super::price_feed::fetch_price_map;
use super::{BadUsage, Context, Format, output};
use crate::config::{Config, read_price_map};
use crate::pricing::{Model, Per, PriceMap, Prices, Rate, Skip};
use crate::telemetry::Clock;
use crate::types::{Money, Name, Time};

/// The rates that `list` gives a column each.
const MAIN_RATES: [&str; 4] = ["input", "cached_input", "cache_write", "output"];
const MAX_SHOWN_WHOLE: usize = 200;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show every model with today's prices, in dollars per million tokens
    List,
    /// Take new prices from a map in LiteLLM's format, and show what changed. A running gateway picks them up
    Import {
        /// Such as model_prices_and_context_window.json [default: fetch the config's `prices_url`]
        file: Option<PathBuf>,
        /// Show what would change, and change nothing
        #[arg(long)]
        dry_run: bool,
    },
}

#[derive(Serialize)]
struct ModelListing<'a> {
    model: &'a str,
    provider: &'a str,
    /// Whether its provider is configured.
    served: bool,
    input: Option<Money>,
    cached_input: Option<Money>,
    cache_write: Option<Money>,
    output: Option<Money>,
    retires: Option<Date>,
    other: String,
}

#[derive(Serialize)]
struct ImportRow {
    model: Name,
    /// What became of the entry: `added`, `changed` or `skipped`.
    result: &'static str,
    detail: String,
}

pub async fn run(command: Command, context: &Context) -> anyhow::Result<ExitCode> {
    let now = Clock::system().now();
    match command {
        Command::List => list(&*context.config()?, now, context.format.unwrap_or_default())?,
        Command::Import { file, dry_run } => {
            let config = context.config_for_import()?;
            let (map, source) = match (file, &config.prices_url) {
                (Some(file), _) => (read_price_map(&file)?, file.display().to_string()),
                (None, Some(url)) => {
                    (fetch_price_map(url).await.context("can't fetch `prices_url`")?, "`prices_url`".to_owned())
                }
                (None, None) => return Err(BadUsage("name a file, or set `prices_url` in the config".into()).into()),
            };
            import(&config, now, context.format.unwrap_or_default(), &map, &source, dry_run)?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn list(config: &Config, now: Time, format: Format) -> anyhow::Result<()> {
    let listed = config.catalogue.entries().flat_map(Model::each_deployment).map(|model| {
        let (prices, dollars) = (model.prices_at(now), |rate: Option<Rate>| Some(rate?.as_listed(Per::Million)));
        let others = terms(model, now).into_iter().filter(|(name, _)| !MAIN_RATES.contains(&name.as_str()));
        let sent_as = (model.upstream_name != model.name).then(|| format!("sent as {}", model.upstream_name));
        ModelListing {
            model: &model.name,
            provider: &model.provider,
            served: config.providers.contains_key(&model.provider),
            input: dollars(prices.input),
            cached_input: dollars(prices.cached_input),
            cache_write: dollars(prices.cache_write),
            output: dollars(prices.output),
            retires: model.retirement.as_ref().map(|retirement| retirement.on),
            other: sent_as
                .into_iter()
                .chain(others.map(|(name, value)| format!("{name} {value}")))
                .collect::<Vec<_>>()
                .join(", "),
        }
    });
    output::print_list(format, &listed.collect::<Vec<_>>())
}

fn import(
    config: &Config,
    now: Time,
    format: Format,
    map: &PriceMap,
    source: &str,
    dry_run: bool,
) -> anyhow::Result<()> {
    let (outcomes, prices) = config.try_import(map, now)?;
    let mut counts: BTreeMap<String, usize> = BTreeMap::new();
    let (mut lines, mut shown) = (Vec::new(), BTreeSet::new());
    for (key, outcome) in &outcomes {
        let line = match outcome {
            Err(skip) => ImportRow { model: key.clone(), result: "skipped", detail: skip.to_string() },
            Ok((_, after)) if !shown.insert(&after.name) => continue,
            Ok((before, after)) => ImportRow {
                model: after.name.clone(),
                result: if before.is_some() { "changed" } else { "added" },
                detail: difference(before.as_ref(), after, now),
            },
        };
        let heading = match outcome {
            Err(skip) => format!("skipped: {skip}"),
            Ok(_) if line.detail.is_empty() => "unchanged".to_owned(),
            Ok(_) => line.result.to_owned(),
        };
        *counts.entry(heading).or_default() += 1;
        // The whole map has thousands of entries for services that this gateway doesn't call.
        let is_noise = format == Format::Table
            && outcomes.len() > MAX_SHOWN_WHOLE
            && matches!(outcome, Err(Skip::OtherProvider | Skip::Cloud));
        lines.extend((!line.detail.is_empty() && !is_noise).then_some(line));
    }
    let summary: String = counts.iter().map(|(heading, count)| format!("{count:>6} {heading}\n")).collect();
    if !outcomes.iter().any(|(_, outcome)| matches!(outcome, Ok(_) | Err(Skip::Snapshot))) {
        return Err(BadUsage(format!("{source} has no usable price, so nothing changed\n{summary}")).into());
    }

    let saved = config.imported_prices.display();
    if !dry_run {
        config.save_prices(&prices).with_context(|| format!("can't write {saved}"))?;
    }
    lines.sort_by_key(|line| ["skipped", "added", "changed"].iter().position(|result| *result == line.result));
    output::print_list(format, &lines)?;
    let ending = if dry_run { "Nothing was saved".into() } else { format!("Saved in {saved}") };
    Ok(writeln!(io::stderr(), "{summary}{ending}. Prices under `models` in the config win over these.")?)
}

fn difference(before: Option<&Model>, after: &Model, now: Time) -> String {
    let facts = |model: &Model| {
        let limits = [("max_input_tokens", model.max_input_tokens), ("max_output_tokens", model.max_output_tokens)];
        let limits = limits.into_iter().filter_map(|(name, limit)| Some((name.to_owned(), limit?.to_string())));
        let retires = model.retirement.as_ref().map(|retirement| ("retires".to_owned(), retirement.on.to_string()));
        terms(model, now).into_iter().chain(limits).chain(retires).collect::<Vec<_>>()
    };
    let old: BTreeMap<_, _> = before.map(facts).into_iter().flatten().collect();
    let changes = facts(after).into_iter().filter_map(|(name, new)| match old.get(&name) {
        Some(old) => (*old != new).then(|| format!("{name} {old} -> {new}")),
        None => (before.is_some() || !name.starts_with("max_")).then(|| format!("{name} {new}")),
    });
    changes.collect::<Vec<_>>().join(", ")
}

/// A model's prices, each as its name and its formatted value.
fn terms(model: &Model, now: Time) -> Vec<(String, String)> {
    let prices = model.prices_at(now);
    let rates = Prices::DIMENSIONS.iter().filter_map(|dimension| {
        Some((dimension.name.to_owned(), (dimension.rate)(prices)?.as_listed(dimension.per).to_string()))
    });
    let long = prices.long_context.map(|long| {
        let [input, output] = [long.input, long.output].map(|rate| rate.as_listed(Per::Million));
        ("long_context".to_owned(), format!("{input}/{output} above {}", long.above))
    });
    let off_peak = prices.off_peak.as_ref().filter(|off_peak| !off_peak.hours.is_empty()).map(|off_peak| {
        let rates = [("input", off_peak.input), ("cached_input", off_peak.cached_input), ("output", off_peak.output)];
        let rates =
            rates.iter().filter_map(|(name, rate)| Some(format!("{name} {} ", rate.as_ref()?.as_listed(Per::Million))));
        let hours: Vec<_> = off_peak.hours.iter().map(ToString::to_string).collect();
        ("off_peak".to_owned(), format!("{}({} UTC)", rates.collect::<String>(), hours.join("; ")))
    });
    let tiers = prices.service_tiers.iter().map(|(tier, factor)| (tier.to_string(), format!("x{factor}")));
    let next = model.price_changes.iter().find(|(from, _)| *from > now);
    let next = next.map(|(from, _)| ("changes".to_owned(), from.timestamp().strftime("%F").to_string()));
    rates.chain(long).chain(off_peak).chain(tiers).chain(next).collect()
}
