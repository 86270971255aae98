//! An entry under `models`, as it is written. The doc comments here are what an editor shows.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

use super::provider_entry::HoldsEntry;
use super::setting::Rank;
use super::value::{Located, Value};
use crate::facts::{Effort, Route};
use crate::pricing::{Capability, Factor, Hours, Rate, Refused, Tokenizer};
use crate::types::{Money, Name};

/// Rates are dollars per million tokens. `$0` is free, and absent is unpriced.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ModelEntry {
    /// Needed unless the model is bundled, or has `deployments`.
    pub provider: Option<Value<Name>>,
    /// What the provider calls it. Default: its name here.
    pub upstream_name: Option<Value<Name>>,
    /// A bundled or imported model whose prices and limits it starts from. It never changes the name that is sent.
    /// Default: the one of its name, or of its `upstream_name`.
    pub base_model: Option<Value<Name>>,
    /// The places that serve it. Each has a `provider`, and may set any of its model's other fields but `fallbacks`.
    pub deployments: Option<Located<Vec<Located<ModelEntry>>>>,
    /// In a deployment: its share of users, among those of the same priority. Default: 1.
    pub weight: Option<Value<Rank>>,
    /// In a deployment: it gets calls only while those with a lower number can't take them. Default: 1.
    pub priority: Option<Value<Rank>>,
    pub input: Option<Value<Rate>>,
    /// Default: `input`.
    pub cached_input: Option<Value<Rate>>,
    /// Default: `input`.
    pub cache_write: Option<Value<Rate>>,
    pub output: Option<Value<Rate>>,
    /// Cached input on the `flex` tier. Default: `cached_input` times that tier's multiplier.
    pub flex_cached_input: Option<Value<Rate>>,
    pub audio_input: Option<Value<Rate>>,
    /// Default: `audio_input`.
    pub cached_audio_input: Option<Value<Rate>>,
    pub audio_output: Option<Value<Rate>>,
    /// Default: `input`. An image model that is priced in tokens needs it.
    pub image_input: Option<Value<Rate>>,
    /// Default: `image_input`.
    pub cached_image_input: Option<Value<Rate>>,
    /// Dollars per million characters of speech.
    pub characters: Option<Value<Rate>>,
    /// Dollars for one second of audio transcribed.
    pub per_second: Option<Value<Money>>,
    /// Dollars for one image made.
    pub per_image: Option<Value<Money>>,
    /// Dollars for one search unit of a reranker: a query with up to 100 short documents.
    pub per_search_unit: Option<Value<Money>>,
    /// Dollars for one search.
    pub web_search: Option<Value<Money>>,
    /// Dollars for one search.
    pub file_search: Option<Value<Money>>,
    pub long_context: Option<LongContextEntry>,
    pub off_peak: Option<OffPeakEntry>,
    /// What each tier multiplies the token rates by, as in `{ priority: 2, flex: 0.5 }`.
    pub service_tiers: Option<BTreeMap<String, Value<Factor>>>,
    /// Wins over its provider's.
    pub holds: Option<HoldsEntry>,
    pub max_input_tokens: Option<Value<u64>>,
    pub max_output_tokens: Option<Value<u64>>,
    /// The gateway never sets a cap under this. Default: 256, or 2048 while reasoning is on.
    pub min_output_tokens: Option<Value<u64>>,
    /// Without one, input is bounded by its bytes.
    pub tokenizer: Option<Value<Tokenizer>>,
    /// The hidden prompt that the provider adds.
    pub overhead_tokens: Option<Value<u64>>,
    pub image_tokens: Option<ImageTokensEntry>,
    /// If false, calls that reason need `holds.reasoning`. Default: true, except on xAI.
    pub cap_covers_reasoning: Option<Value<bool>>,
    /// A call is swapped to this model only if it has every feature that the call uses.
    pub features: Option<Vec<Value<Capability>>>,
    /// The routes on which a call may be swapped to this model. Default: all.
    pub routes: Option<Vec<Value<Route>>>,
    /// The reasoning efforts it accepts. Default: low, medium, high.
    pub efforts: Option<Located<Vec<Value<Effort>>>>,
    /// The effort of a call that names none.
    pub default_effort: Option<Value<Effort>>,
    /// What it answers with a 400. Default: `sampling` and `output_controls` if it reasons, else nothing.
    pub refuses: Option<Vec<Value<Refused>>>,
    /// Models to try, in order, when it can't take a call within 2 seconds.
    pub fallbacks: Option<Vec<Value<Name>>>,
}

/// The rates of a whole call whose input is over `above` tokens. Cache rates scale with `input`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct LongContextEntry {
    pub above: Value<u64>,
    pub input: Value<Rate>,
    pub output: Value<Rate>,
}

/// Lower rates for calls that start in these hours. A rate that is left out stays as it is.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct OffPeakEntry {
    /// In UTC, as in `[Sat-Sun, "Mon-Fri 10:00-24:00", 2027-10-01]`.
    pub hours: Vec<Value<Hours>>,
    pub input: Option<Value<Rate>>,
    pub cached_input: Option<Value<Rate>>,
    pub output: Option<Value<Rate>>,
}

/// The most tokens that one image can take, by its `detail`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ImageTokensEntry {
    pub low: Value<u32>,
    pub high: Value<u32>,
    /// Also for `original`, and for an image that names no detail.
    pub auto: Value<u32>,
}
