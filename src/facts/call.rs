//! Facts about a call, never its text, and the changes that may be made to it.

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::input::{Images, Input, Rest};
use super::{FileSize, KnownPrefix};
use crate::types::{Name, Units};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Route {
    #[default]
    Chat,
    Responses,
    Messages,
    Embeddings,
    Completions,
    Images,
    ImageEdits,
    Speech,
    Transcriptions,
    Translations,
    Moderations,
    // The config is read in lower case, so this lets it say `generateContent`.
    #[serde(alias = "generatecontent")]
    GenerateContent,
    EmbedContent,
    BatchEmbedContents,
    Rerank,
}

impl Route {
    /// The routes that carry a conversation. Each is a format, and a call in any is translated to any other.
    pub const FORMATS: [Route; 4] = [Route::Chat, Route::Responses, Route::Messages, Route::GenerateContent];

    pub fn is_format(self) -> bool {
        Self::FORMATS.contains(&self)
    }

    /// Whether it is one of OpenAI's two formats.
    pub const fn is_openai(self) -> bool {
        matches!(self, Route::Chat | Route::Responses)
    }

    /// The route's name in the ledger.
    pub const fn as_str(self) -> &'static str {
        match self {
            Route::Chat => "chat",
            Route::Responses => "responses",
            Route::Messages => "messages",
            Route::Embeddings => "embeddings",
            Route::Completions => "completions",
            Route::Images => "images",
            Route::ImageEdits => "image_edits",
            Route::Speech => "speech",
            Route::Transcriptions => "transcriptions",
            Route::Translations => "translations",
            Route::Moderations => "moderations",
            Route::GenerateContent => "generate_content",
            Route::EmbedContent => "embed_content",
            Route::BatchEmbedContents => "batch_embed_contents",
            Route::Rerank => "rerank",
        }
    }

    /// Whether the call writes tokens that a cap can bound. Only such calls are capped or swapped.
    pub const fn takes_cap(self) -> bool {
        matches!(self, Route::Chat | Route::Responses | Route::Messages | Route::Completions | Route::GenerateContent)
    }

    /// Whether it is a route of Gemini's own API, which has the model and streaming in the URL and not in the body.
    pub const fn is_gemini(self) -> bool {
        matches!(self, Route::GenerateContent | Route::EmbedContent | Route::BatchEmbedContents)
    }

    /// The route that stands for this one in a model's `routes`.
    pub const fn listed_as(self) -> Route {
        if matches!(self, Route::EmbedContent | Route::BatchEmbedContents) { Route::Embeddings } else { self }
    }

    /// Whether the call makes or reads images or audio, so that its text says little of its cost.
    pub const fn is_media(self) -> bool {
        matches!(self, Route::Images | Route::ImageEdits | Route::Speech | Route::Transcriptions | Route::Translations)
    }
}

/// Something that a call uses, which bears on its price or on the models that can serve it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Feature {
    Tools,
    Vision,
    JsonSchema,
    /// JSON output with no schema.
    JsonObject,
    /// The call asks for reasoning, or carries reasoning items from an earlier turn.
    Reasoning,
    /// The input has audio.
    Audio,
    AudioOutput,
    /// Tools that the provider runs itself, which no cap bounds.
    ServerTools,
    /// Files, whose bytes don't bound their tokens.
    Files,
    /// Input kept by the provider: `previous_response_id`, `item_reference` and the like.
    StoredInput,
    /// The call asks for the long cache lifetime.
    LongCache,
    /// Fields that reasoning models refuse and that only tune style, such as `temperature`. A swap may drop them.
    Sampling,
    /// Fields that reasoning models refuse and that the caller relies on, such as `stop` and `logprobs`.
    OutputControls,
    /// The provider answers at once, and does the work afterwards.
    Background,
    /// All of its stored input is encrypted reasoning, which a translation leaves out.
    OnlyReasoningStored,
    /// A Messages call ends with the model's own turn, for it to go on from.
    Prefill,
}

impl Feature {
    const ALL: [Feature; 16] = [
        Feature::Tools,
        Feature::Vision,
        Feature::JsonSchema,
        Feature::JsonObject,
        Feature::Reasoning,
        Feature::Audio,
        Feature::AudioOutput,
        Feature::ServerTools,
        Feature::Files,
        Feature::StoredInput,
        Feature::LongCache,
        Feature::Sampling,
        Feature::OutputControls,
        Feature::Background,
        Feature::OnlyReasoningStored,
        Feature::Prefill,
    ];
}

/// A set of features. It is serialized as a list.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Features(u32);

impl Features {
    pub const fn has(self, feature: Feature) -> bool {
        self.0 & 1 << feature as u32 != 0
    }

    pub const fn insert(&mut self, feature: Feature) {
        self.0 |= 1 << feature as u32;
    }

    pub fn iter(self) -> impl Iterator<Item = Feature> {
        Feature::ALL.into_iter().filter(move |&feature| self.has(feature))
    }

    /// Whether a program will parse the answer, so that a cut one is broken and not merely short.
    pub const fn needs_whole_answer(self) -> bool {
        self.has(Feature::Tools) || self.has(Feature::JsonSchema) || self.has(Feature::JsonObject)
    }
}

impl FromIterator<Feature> for Features {
    fn from_iter<I: IntoIterator<Item = Feature>>(features: I) -> Self {
        let mut set = Self::default();
        features.into_iter().for_each(|feature| set.insert(feature));
        set
    }
}

impl Serialize for Features {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.iter())
    }
}

impl<'de> Deserialize<'de> for Features {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Vec::<Feature>::deserialize(deserializer).map(Self::from_iter)
    }
}

/// Reasoning effort, from cheapest to dearest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Effort {
    None,
    Minimal,
    Low,
    Medium,
    High,
    Xhigh,
    Max,
}

impl Effort {
    pub const fn as_str(self) -> &'static str {
        match self {
            Effort::None => "none",
            Effort::Minimal => "minimal",
            Effort::Low => "low",
            Effort::Medium => "medium",
            Effort::High => "high",
            Effort::Xhigh => "xhigh",
            Effort::Max => "max",
        }
    }
}

/// Whether a call is a line of a batch, and how it may then be sent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Batching {
    /// It is no line: its caller is waiting for it.
    #[default]
    Off,
    /// It is sent as a plain call, at the usual price.
    Plain,
    /// It goes in a slice, at the batch price, if its deployment has a batch API. Otherwise it is sent as a plain call.
    InSlice,
}

impl Batching {
    pub fn is_line(self) -> bool {
        self != Self::Off
    }

    /// The same for a call that is not to go in a slice after all.
    pub fn outside_slices(self) -> Self {
        if self.is_line() { Self::Plain } else { self }
    }
}

/// All that deciding and pricing need to know about a call.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CallFacts {
    pub route: Route,
    /// The model's name, as the caller wrote it.
    pub model: Name,
    pub stream: bool,
    /// The caller's own output cap.
    pub cap: Option<u64>,
    /// How many answers are written, each up to the cap. At least 1.
    pub n: u64,
    pub features: Features,
    /// Whether `tool_choice` demands a tool call.
    pub forces_tool: bool,
    pub effort: Option<Effort>,
    pub service_tier: Option<Name>,
    pub batching: Batching,
    /// A bound on the tokens of the call's text, from its bytes alone. Inline media is left out.
    pub text_bound: u64,
    pub images: Images,
    /// The tokens of the call's stored input, if they are known.
    pub stored_tokens: Option<u64>,
    /// A bound on the tokens of a predicted answer. Those that the model rejects are billed as output.
    pub predicted_tokens: u64,
    /// The size of the call's files, if it is known.
    pub files: Option<FileSize>,
    /// The longest known prefix for each model that has one.
    pub known: Vec<KnownPrefix>,
    /// Each model whose provider has been asked to count the whole input, with its answer if it gave one.
    pub counts: Vec<(Name, Option<u64>)>,
    /// Upper bounds on what isn't counted in tokens: characters, audio, images made, and search units.
    pub units: Units,
    /// A bound on the output tokens of each image made.
    pub tokens_an_image: u64,
    /// Our best guess at a rerank's search units, to charge if the provider reports none.
    pub usual_search_units: u64,
}

impl CallFacts {
    pub fn known_prefix(&self, model: &str) -> Option<&KnownPrefix> {
        self.known.iter().find(|known| known.model == model)
    }

    /// The input as this model would get it, unshortened, using the model's known prefix if there is one.
    pub fn input_for(&self, model: &str) -> Input {
        match self.known_prefix(model) {
            Some(known) => Input {
                prefix_tokens: known.tokens,
                cached_tokens: known.cached_tokens,
                ..self.input(known.rest, model)
            },
            None => self.whole_input(model),
        }
    }

    /// The input as this model would get it, ignoring any known prefix.
    pub fn whole_input(&self, model: &str) -> Input {
        self.input(self.as_rest(), model)
    }

    /// These facts as a `Rest`, for a request that holds only the turns after a known prefix.
    pub fn as_rest(&self) -> Rest {
        Rest {
            text_bound: self.text_bound,
            images: self.images,
            has_files: self.features.has(Feature::Files),
            has_stored_input: self.features.has(Feature::StoredInput),
            stored_tokens: self.stored_tokens,
        }
    }

    fn input(&self, rest: Rest, model: &str) -> Input {
        Input {
            text_bound: rest.text_bound,
            images: rest.images,
            files: self.files.filter(|_| rest.has_files).unwrap_or_default(),
            stored_tokens: rest.stored_tokens.unwrap_or(0),
            is_unsized: rest.has_files && self.files.is_none() || rest.has_stored_input && rest.stored_tokens.is_none(),
            counted: self.counts.iter().find(|(name, _)| name == model).and_then(|&(_, tokens)| tokens),
            ..Input::default()
        }
    }
}

/// The changes that go into the body sent upstream. The default changes nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Edits {
    /// A cap that the gateway set or lowered.
    pub cap: Option<u64>,
    /// An effort to send in place of the caller's.
    pub effort: Option<Effort>,
    /// Leave out the caller's effort, for a model that doesn't reason.
    pub drop_effort: bool,
    /// Leave out the fields of `Feature::Sampling`.
    pub drop_sampling: bool,
}
