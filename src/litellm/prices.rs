//! A deployment's own prices and sizes, as the fields of a model.

use rust_decimal::Decimal;

use super::finding::FindingKind::{Changed, ToDo};
use super::node::{Layers, Node, parse_number};
use super::yaml::{Fields, dollars, list};
use crate::pricing::{Capability, Model, Per};

const MILLION: Decimal = Decimal::from_parts(1_000_000, 0, 0, false, 0);
/// Our rates have six decimal places.
const RATE_PLACES: u32 = 6;
const MAX_DOLLARS_PER_UNIT: Decimal = Decimal::ONE_THOUSAND;
/// Dollars per million tokens. A price above this was probably not meant for one token.
const SUSPICIOUS_RATE: Decimal = Decimal::from_parts(10_000, 0, 0, false, 0);

/// Their field and ours, for the prices of tokens.
const TOKEN_PRICES: [(&str, &str); 7] = [
    ("input_cost_per_token", "input"),
    ("cache_read_input_token_cost", "cached_input"),
    ("cache_creation_input_token_cost", "cache_write"),
    ("output_cost_per_token", "output"),
    ("input_cost_per_audio_token", "audio_input"),
    ("output_cost_per_audio_token", "audio_output"),
    ("input_cost_per_image_token", "image_input"),
];
const FEATURES: [(&str, &str, Capability); 4] = [
    ("supports_function_calling", "tools", Capability::Tools),
    ("supports_vision", "vision", Capability::Vision),
    ("supports_response_schema", "json_schema", Capability::JsonSchema),
    ("supports_reasoning", "reasoning", Capability::Reasoning),
];

/// What a model makes, which decides the prices that it needs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    Text,
    Embedding,
    Image,
    Speech,
    Transcription,
    Rerank,
}

impl Mode {
    /// `None` for a mode whose route we don't serve.
    pub fn named(mode: &str) -> Option<Self> {
        Some(match mode {
            "chat" | "completion" | "responses" => Self::Text,
            "embedding" | "moderation" => Self::Embedding,
            "image_generation" | "image_edit" => Self::Image,
            "audio_speech" => Self::Speech,
            "audio_transcription" => Self::Transcription,
            "rerank" => Self::Rerank,
            _ => return None,
        })
    }

    pub fn guess(model: &str) -> Self {
        let marks = [
            ("rerank", Self::Rerank),
            ("embed", Self::Embedding),
            ("dall-e", Self::Image),
            ("tts", Self::Speech),
            ("whisper", Self::Transcription),
        ];
        marks.into_iter().find(|(mark, _)| model.contains(mark)).map_or(Self::Text, |(_, mode)| mode)
    }

    /// The prices without which no call can be served. `has` says whether the model has a price.
    pub fn needs(self, has: impl Fn(&str) -> bool) -> &'static [&'static str] {
        match self {
            Self::Text => &["input", "output"],
            Self::Rerank if has("per_search_unit") => &[],
            Self::Embedding | Self::Rerank => &["input"],
            Self::Image => &["per_image"],
            Self::Speech => &["characters"],
            Self::Transcription => &["per_second"],
        }
    }
}

pub(super) fn read_prices(params: &Layers, mode: Mode) -> Fields {
    let price = |theirs: &[&str], ours, per| Some((ours, price(params.any(theirs)?, per)?));
    let by_unit = match mode {
        Mode::Image => price(&["output_cost_per_image", "input_cost_per_image"], "per_image", Per::One),
        Mode::Speech => price(&["input_cost_per_character"], "characters", Per::Million),
        Mode::Transcription => price(&["input_cost_per_second"], "per_second", Per::One),
        Mode::Rerank => price(&["input_cost_per_query"], "per_search_unit", Per::One),
        Mode::Text | Mode::Embedding => None,
    };
    TOKEN_PRICES.iter().filter_map(|(theirs, ours)| price(&[theirs], ours, Per::Million)).chain(by_unit).collect()
}

fn price(node: &Node, per: Per) -> Option<String> {
    let each = node.read(|text| parse_number(text).filter(|each| *each <= MAX_DOLLARS_PER_UNIT))?;
    let exact = if per == Per::Million { each * MILLION } else { each };
    let places = if per == Per::Million { RATE_PLACES } else { RATE_PLACES + 3 };
    let least = if exact.is_zero() { Decimal::ZERO } else { Decimal::new(1, places) };
    let rate = exact.round_dp(places).max(least);
    if rate != exact {
        node.note(Changed, format!("it was rounded to {}, as a price has {places} decimal places", dollars(rate)));
    }
    if per == Per::Million && rate > SUSPICIOUS_RATE {
        node.note(ToDo, format!("this is {} a million: check that it is the price of one", dollars(rate)));
    }
    Some(dollars(rate))
}

/// A model's sizes and features. `base` is the bundled model that it starts from.
pub(super) fn read_description(info: &Layers, base: Option<&Model>) -> Fields {
    let size = |name| Some((name, info.get(name)?.count()?.to_string()));
    let mut fields: Fields = ["max_input_tokens", "max_output_tokens"].into_iter().filter_map(size).collect();
    let has = |feature| base.is_some_and(|base| base.can(feature));
    let given = FEATURES.map(|(flag, _, feature)| info.get(flag).and_then(Node::flag).unwrap_or(has(feature)));
    if given != FEATURES.map(|(.., feature)| has(feature)) {
        let features = FEATURES.iter().zip(given).filter(|(_, given)| *given).map(|((_, name, _), _)| name);
        fields.push(("features", list(features)));
    }
    fields
}
