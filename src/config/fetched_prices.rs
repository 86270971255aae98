//! Importing the prices from `prices_url`, with the checks that stand in for a person's look at them.

use anyhow::{Context, ensure};

use super::imported::{Imported, read_saved};
use super::{Config, Settings};
use crate::pricing::{Factor, Model, Per, PriceMap, Prices, Skip};
use crate::types::{Name, Time};

/// How many times smaller a figure may become.
const MAX_UNATTENDED_FALL: u64 = 100;

impl Settings {
    /// Imports and saves a map that nobody has looked at. Returns the keys that were held back as implausible.
    pub fn import_unattended(&self, map: PriceMap, now: Time) -> anyhow::Result<Vec<Name>> {
        let check = |prices: &_| self.check_prices(prices).context("the settings would no longer load");
        self.config.import_unattended(map, now, check)
    }
}

impl Config {
    /// `Settings::import_unattended`, for when the settings may not load yet. It saves the prices only if they pass `check`.
    pub fn import_unattended(
        &self,
        mut map: PriceMap,
        now: Time,
        check: impl FnOnce(&PriceMap) -> anyhow::Result<()>,
    ) -> anyhow::Result<Vec<Name>> {
        let (outcomes, mut prices) = self.try_import(&map, now)?;
        ensure!(outcomes.iter().any(|(_, it)| matches!(it, Ok(_) | Err(Skip::Snapshot))), "it has no usable price");
        let is_suspect = |(_, outcome): &Imported| match outcome {
            Ok((Some(before), after)) => has_collapsed(before, after, now) || is_outdated(before, after, now),
            _ => false,
        };
        let held_back: Vec<Name> = outcomes.into_iter().filter(is_suspect).map(|(key, _)| key).collect();
        if !held_back.is_empty() {
            held_back.iter().for_each(|key| map.remove(key));
            prices = self.try_import(&map, now)?.1;
        }
        if prices.keep_import_times(&read_saved(&self.imported_prices)?) {
            check(&prices)?;
            self.save_prices(&prices).with_context(|| format!("can't write {}", self.imported_prices.display()))?;
        }
        Ok(held_back)
    }
}

/// Whether the map still has the rates from before a change that was announced, and has since come.
fn is_outdated(before: &Model, after: &Model, now: Time) -> bool {
    let rates = |prices: &Prices| (prices.input, prices.output);
    let past = before.price_changes.iter().filter(|(from, _)| *from <= now).map(|(_, prices)| prices);
    let given = rates(after.prices_at(now));
    given != rates(before.prices_at(now)) && past.chain([&before.prices]).any(|prices| rates(prices) == given)
}

/// Whether a rate or a limit on tokens falls so far that it is likelier a slip than news. Budgets would then count
/// almost nothing of the real bill.
fn has_collapsed(before: &Model, after: &Model, now: Time) -> bool {
    let announced = after.price_changes.iter().map(|(from, _)| *from).filter(|from| *from > now);
    announced.chain([now]).any(|at| {
        let mut pairs = figures(before, at).zip(figures(after, at)).filter_map(|(old, new)| old.zip(new));
        let mut tiers = after.prices_at(at).service_tiers.values();
        pairs.any(|(old, new)| new.saturating_mul(MAX_UNATTENDED_FALL) < old)
            || tiers.any(|factor| Some(*factor) < Factor::new(1, MAX_UNATTENDED_FALL))
    })
}

/// A model's rates and limits on tokens, in the same order for every model.
fn figures(model: &Model, at: Time) -> impl Iterator<Item = Option<u64>> {
    let prices = model.prices_at(at);
    let (long, off_peak) = (prices.long_context, prices.off_peak.as_ref());
    let special = [
        long.map(|long| long.input).or(prices.input),
        long.map(|long| long.output).or(prices.output),
        off_peak.and_then(|rates| rates.input).or(prices.input),
        off_peak.and_then(|rates| rates.output).or(prices.output),
    ];
    let rates = Prices::DIMENSIONS.iter().map(|dimension| (dimension.rate)(prices)).chain(special);
    let rates = rates.map(|rate| Some(rate?.as_listed(Per::Million).nanodollars().unsigned_abs()));
    rates.chain([model.max_input_tokens, model.max_output_tokens])
}
