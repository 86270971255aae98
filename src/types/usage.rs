//! What a call used.

use serde::{Deserialize, Serialize};

use super::is_default;
use super::{Money, Name};

/// In one convention, whatever the provider's habit: every other count of tokens is a part of `input_tokens` or
/// `output_tokens`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub input_tokens: u64,
    pub cached_input_tokens: u64,
    pub cache_write_tokens: u64,
    /// The part of `cache_write_tokens` written for the long lifetime.
    pub long_cache_write_tokens: u64,
    pub output_tokens: u64,
    pub reasoning_tokens: u64,
    /// The tier that the reply says it was served on.
    pub service_tier: Option<Name>,
    pub units: Units,
    /// The provider ran a tool whose fee the reply gives no way to work out.
    pub has_uncounted_tool: bool,
    /// What the provider says that it charged.
    pub reported_charge: Option<Money>,
    /// The provider bills nothing for these tokens, as when Claude refuses before it writes.
    pub is_waived: bool,
    /// The counts disagree with each other or with the reply, and these are the dearer reading.
    pub is_contradictory: bool,
    /// A Messages reply gave its speed or its region, but not this one, which is taken to be as asked.
    pub unreported: Option<TierPart>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TierPart {
    Speed,
    Region,
}

/// What has a price of its own, beside text tokens.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Units {
    #[serde(skip_serializing_if = "is_default")]
    pub audio_input_tokens: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub audio_output_tokens: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub image_input_tokens: u64,
    /// The part of `audio_input_tokens` that is said to have come from the cache.
    #[serde(skip_serializing_if = "is_default")]
    pub cached_audio_tokens: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub cached_image_tokens: u64,
    /// The length of text that was spoken.
    #[serde(skip_serializing_if = "is_default")]
    pub characters: u64,
    /// The length of audio that was transcribed.
    #[serde(skip_serializing_if = "is_default")]
    pub audio_ms: u64,
    /// Images made.
    #[serde(skip_serializing_if = "is_default")]
    pub images: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub web_searches: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub file_searches: u64,
    /// What a reranker bills in. One unit is a query with up to 100 short documents.
    #[serde(skip_serializing_if = "is_default")]
    pub search_units: u64,
}
