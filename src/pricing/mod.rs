//! The catalogue of models: what each can do, what a call may cost, and what it did cost.

mod bundled;
mod catalogue;
mod clouds;
mod cost;
mod formats;
mod import;
mod input;
#[cfg(test)]
mod list_tests;
mod model;
mod names;
mod off_peak;
mod price_map;
mod prices;
mod quote;
mod rate;
mod swap;
#[cfg(test)]
mod tests;
mod tokenizer;

pub use bundled::bundled_models;
pub use catalogue::Catalogue;
pub use clouds::{Market, Zone, bundled_name, unprefixed_names, with_publisher};
pub use model::{Capability, ConfiguredHolds, ImageTokens, MIN_RESPONSES_CAP, Model, Placement, Refused, Retirement};
pub use names::without_date;
pub use off_peak::{Hours, OffPeak};
pub use price_map::{PriceMap, Skip};
pub use prices::{LongContext, Prices};
pub use quote::{Quote, Unpriced};
pub use rate::{Factor, Per, Rate};
pub use tokenizer::Tokenizer;
