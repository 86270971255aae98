//! The catalogue of models: what each can do, what a call may cost, and what it did cost.

mod bundled;
mod catalogue;
mod cost;
mod import;
mod input;
#[cfg(test)]
mod list_tests;
mod model;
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
pub use catalogue::{Catalogue, without_date};
pub use import::Skip;
pub use model::{Capability, ImageTokens, Model, Retirement};
pub use off_peak::{Hours, OffPeak};
pub use price_map::PriceMap;
pub use prices::{LongContext, Prices};
pub use quote::{Holds, Quote, Unpriced};
pub use rate::{Factor, Per, Rate};
pub use swap::Refused;
pub use tokenizer::Tokenizer;
