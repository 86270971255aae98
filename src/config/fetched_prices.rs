//! Importing the prices from `prices_url`, with the checks that stand in for a person's look at them.

use anyhow::{Context, ensure};

use super::Settings;
use super::imported::{Imported, read_saved};
use crate::pricing::{Factor, Model, Per, PriceMap, Prices, Skip};
use crate::types::{Name, Time};

/// How many times smaller a figure may become.
const MAX_UNATTENDED_FALL: u64 = 100;

impl Settings {
    /// Imports and saves a map that nobody has looked at. Returns the keys that were held back as implausible.
    pub fn import_unattended(&self, mut map: PriceMap, now: Time) -> anyhow::Result<Vec<Name>> {
        let (outcomes, mut prices) = self.config.try_import(&map, now)?;
        ensure!(outcomes.iter().any(|(_, it)| matches!(it, Ok(_) | Err(Skip::Snapshot))), "it has no usable price");
        let is_suspect =
            |(_, it): &Imported| matches!(it, Ok((Some(before), after)) if has_collapsed(before, after, now));
        let held_back: Vec<Name> = outcomes.into_iter().filter(is_suspect).map(|(key, _)| key).collect();
        if !held_back.is_empty() {
            held_back.iter().for_each(|key| map.remove(key));
            prices = self.config.try_import(&map, now)?.1;
        }
        // A map that is merely fetched again must not undo a change of price that was announced, and has since come.
        if prices.keep_import_times(&read_saved(&self.config.imported_prices)?) {
            self.check_prices(&prices).context("the settings would no longer load")?;
            let file = self.config.imported_prices.display();
            self.config.save_prices(&prices).with_context(|| format!("can't write {file}"))?;
        }
        Ok(held_back)
    }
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
