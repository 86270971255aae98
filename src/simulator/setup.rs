//! How a simulator is set up: its models, their prices, and its habits.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use crate::types::Money;

/// What the simulator sells, and how it behaves when no reply is scripted.
#[derive(Clone, Debug, Default)]
pub struct Setup {
    /// The models, by the name that the provider knows. Any other model is a 404.
    pub models: BTreeMap<String, Tariff>,
    pub manner: Manner,
    /// Calls beyond this rate get a 429. One second's calls may come at once.
    pub calls_per_second: Option<NonZeroU32>,
    /// Whether replies state that limit, in OpenAI's rate-limit headers.
    pub states_limit: bool,
}

impl Setup {
    pub fn selling<'a>(models: impl IntoIterator<Item = (&'a str, Tariff)>) -> Self {
        Self { models: models.into_iter().map(|(name, tariff)| (name.to_owned(), tariff)).collect(), ..Self::default() }
    }
}

/// One model's rates, per million tokens, and its limits.
#[derive(Clone, Copy, Debug)]
pub struct Tariff {
    pub input: Money,
    pub cached_input: Money,
    /// The rate of a cache write for the short lifetime. The long one costs twice `input`. If this equals `input`, only
    /// Messages reports writes.
    pub cache_write: Money,
    pub output: Money,
    /// The price of one search unit, for a reranker that is billed in those and not in tokens.
    pub per_search_unit: Option<Money>,
    pub max_output_tokens: u64,
    /// Whether the model reasons. By default, such a model bills its whole answer even if the caller leaves the stream.
    pub reasons: bool,
}

impl Tariff {
    /// A tariff from rates in cents per million tokens. Cached input has no discount, and a cache write costs a quarter
    /// more.
    pub const fn cents(input: i64, output: i64) -> Self {
        const CENT: i64 = 10_000_000;
        let (input, output) = (Money::from_nanodollars(input * CENT), Money::from_nanodollars(output * CENT));
        let cache_write = Money::from_nanodollars(input.nanodollars() * 5 / 4);
        Self {
            input,
            cached_input: input,
            cache_write,
            output,
            per_search_unit: None,
            max_output_tokens: 16_384,
            reasons: false,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Manner {
    /// The highest bill that a provider could send: a token for each byte of input, and answers that fill the cap.
    #[default]
    Dearest,
    /// A typical bill: four bytes to a token, and answers of a few paragraphs.
    Natural,
}

/// What the provider bills for a stream that its caller closes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OnClose {
    /// The whole answer if the model reasons, and otherwise only what was sent.
    #[default]
    StopsUnlessReasoning,
    /// The input, and the output written until then, as OpenAI and Anthropic do.
    Stops,
    /// The whole answer, as Google, Groq and Mistral do.
    Finishes,
}
