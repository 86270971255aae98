//! What a row keeps of its request: enough to decide the call again, and none of its text.

use serde::{Deserialize, Serialize};

use crate::facts::{
    Batching, CallFacts, Effort, Features, FileSize, Images, KnownPrefix, Route, Shortened, Shortening,
};
use crate::types::{Name, Units, is_default};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct RequestRecord {
    pub cap: Option<u64>,
    pub n: u64,
    /// On the input as it arrived, images and stored input included.
    pub input_bound: u64,
    pub features: Features,
    #[serde(skip_serializing_if = "is_default")]
    pub forces_tool: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub effort: Option<Effort>,
    #[serde(skip_serializing_if = "is_default")]
    pub service_tier: Option<Name>,
    #[serde(skip_serializing_if = "is_default")]
    pub degrade_off: bool,
    /// Absent where the input is text and the model's hidden prompt, and nothing else.
    #[serde(skip_serializing_if = "is_default")]
    pub parts: Option<Box<InputParts>>,
    /// What was found each time that the text had to be counted or cut, in order.
    #[serde(skip_serializing_if = "is_default")]
    pub measured: Vec<(Shortening, Shortened)>,
    /// The provider's own count of the input, the last time that one had to be asked, and the model that it is for.
    #[serde(skip_serializing_if = "is_default")]
    pub counted: Option<(Name, u64)>,
    #[serde(skip_serializing_if = "is_default")]
    pub known: Vec<KnownPrefix>,
    /// Its cap is larger than its share, because our cap cut the user's last answer.
    #[serde(skip_serializing_if = "is_default")]
    pub follows_cut: bool,
    /// `Key::models_hash`, which tells apart keys that share a name.
    #[serde(skip_serializing_if = "is_default")]
    pub key_models: Option<u32>,
    #[serde(skip_serializing_if = "is_default")]
    pub fallback: Option<Box<Fallback>>,
    /// The id of the batch that it is a line of.
    #[serde(skip_serializing_if = "is_default")]
    pub batch: Option<Name>,
    #[serde(skip_serializing_if = "is_default")]
    pub batching: Batching,
}

/// How a call came to be decided for another model than the one that it asked for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fallback {
    /// The models that it was sent to first, in order.
    pub failed: Vec<Name>,
    /// The fallback, before any swap by a ladder.
    pub model: Name,
}

/// Fields of `CallFacts`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct InputParts {
    text_bound: u64,
    #[serde(skip_serializing_if = "is_default")]
    images: Images,
    #[serde(skip_serializing_if = "is_default")]
    stored_tokens: Option<u64>,
    #[serde(skip_serializing_if = "is_default")]
    files: Option<FileSize>,
    #[serde(skip_serializing_if = "is_default")]
    predicted_tokens: u64,
    #[serde(skip_serializing_if = "is_default")]
    units: Units,
    #[serde(skip_serializing_if = "is_default")]
    tokens_an_image: u64,
    #[serde(skip_serializing_if = "is_default")]
    usual_search_units: u64,
}

impl InputParts {
    fn only_text(input_bound: u64, overhead_tokens: u64) -> Self {
        Self { text_bound: input_bound.saturating_sub(overhead_tokens), ..Self::default() }
    }
}

impl RequestRecord {
    /// `overhead_tokens` is that of the model asked for, here and in `facts`.
    pub fn new(facts: &CallFacts, input_bound: u64, overhead_tokens: u64, degrade_off: bool) -> Self {
        let CallFacts {
            text_bound,
            images,
            stored_tokens,
            files,
            predicted_tokens,
            units,
            tokens_an_image,
            usual_search_units,
            ..
        } = *facts;
        let parts = InputParts {
            text_bound,
            images,
            stored_tokens,
            files,
            predicted_tokens,
            units,
            tokens_an_image,
            usual_search_units,
        };
        Self {
            cap: facts.cap,
            n: facts.n,
            input_bound,
            features: facts.features,
            forces_tool: facts.forces_tool,
            effort: facts.effort,
            service_tier: facts.service_tier.clone(),
            degrade_off,
            parts: (parts != InputParts::only_text(input_bound, overhead_tokens)).then(|| Box::new(parts)),
            measured: Vec::new(),
            counted: last_count(facts),
            known: facts.known.clone(),
            follows_cut: false,
            key_models: None,
            fallback: None,
            batch: None,
            batching: facts.batching,
        }
    }

    pub fn note_count(&mut self, facts: &CallFacts) {
        self.counted = last_count(facts);
        self.parts.iter_mut().for_each(|parts| parts.files = facts.files);
    }

    pub fn facts(&self, route: Route, model: Name, stream: bool, overhead_tokens: u64) -> CallFacts {
        let InputParts {
            text_bound,
            images,
            stored_tokens,
            files,
            predicted_tokens,
            units,
            tokens_an_image,
            usual_search_units,
        } = self.parts.as_deref().cloned().unwrap_or_else(|| InputParts::only_text(self.input_bound, overhead_tokens));
        CallFacts {
            route,
            model,
            stream,
            cap: self.cap,
            n: self.n.max(1),
            features: self.features,
            forces_tool: self.forces_tool,
            effort: self.effort,
            service_tier: self.service_tier.clone(),
            batching: self.batching,
            text_bound,
            images,
            stored_tokens,
            predicted_tokens,
            files,
            known: self.known.clone(),
            counts: self.counted.iter().map(|(model, tokens)| (model.clone(), Some(*tokens))).collect(),
            units,
            tokens_an_image,
            usual_search_units,
        }
    }
}

fn last_count(facts: &CallFacts) -> Option<(Name, u64)> {
    facts.counts.iter().rev().find_map(|(model, tokens)| Some((model.clone(), (*tokens)?)))
}
