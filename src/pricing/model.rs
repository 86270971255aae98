//! One model: its limits, and the bounds of a call to it.

use std::sync::Arc;

use jiff::civil::Date;
use schemars::JsonSchema;
use serde::Deserialize;

use super::names::{fine_tune_base, without_date, without_window};
use super::{Factor, Prices, Tokenizer};
use crate::facts::{Effort, Images, Route};
use crate::types::{Money, Name, Time};
use crate::vendors::{BatchApi, ProviderKind};

const DEFAULT_MIN_OUTPUT_TOKENS: u64 = 256;
/// The default smallest cap while a model reasons. Hidden reasoning uses up the cap before the first visible word.
const DEFAULT_MIN_REASONING_OUTPUT_TOKENS: u64 = 2048;
/// The `responses` route refuses a smaller cap.
pub const MIN_RESPONSES_CAP: u64 = 16;
const USUALLY_REFUSED_WITH_REASONING: &[Refused] = &[Refused::Sampling, Refused::OutputControls, Refused::Prefill];

/// Something that a model can do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Capability {
    Tools,
    Vision,
    JsonSchema,
    Reasoning,
}

/// The most tokens that one image can take, by the `detail` asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ImageTokens {
    pub low: u32,
    pub high: u32,
    /// For `auto`, `original`, and an image that names no detail.
    pub auto: u32,
}

impl ImageTokens {
    /// The default for a model that states none: the largest of any bundled model.
    pub const LARGEST_KNOWN: Self = Self { low: 10_077, high: 48_169, auto: 48_169 };

    pub(super) fn bound(self, images: Images) -> u64 {
        [(self.low, images.low), (self.high, images.high), (self.auto, images.auto)]
            .into_iter()
            .map(|(tokens, count)| u64::from(tokens) * u64::from(count))
            .fold(0, u64::saturating_add)
    }
}

/// The amounts that the config says to hold for costs that nothing bounds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ConfiguredHolds {
    pub server_tools: Option<Money>,
    /// The hold for reasoning, on a model whose cap doesn't limit it.
    pub reasoning: Option<Money>,
}

impl ConfiguredHolds {
    pub fn or(self, other: Self) -> Self {
        Self { server_tools: self.server_tools.or(other.server_tools), reasoning: self.reasoning.or(other.reasoning) }
    }
}

/// Something that a model answers with a 400.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Refused {
    /// `temperature`, `top_p` and the penalties. A swap drops them.
    Sampling,
    /// `stop`, `logprobs` and the like. A call with them isn't swapped.
    OutputControls,
    /// Function tools on `chat/completions`, unless the effort is `none`.
    ChatToolsWithReasoning,
    /// A `tool_choice` that demands a tool call.
    ForcedTools,
    /// `n` above 1.
    SeveralAnswers,
    /// A conversation that ends with the model's own turn. A translation adds a user's turn after it.
    Prefill,
    /// Its own thinking, if anything before that has changed. A translation leaves such thinking out.
    EditedHistory,
}

/// The day on which a provider stops serving a model.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Retirement {
    pub on: Date,
    pub successor: Option<Name>,
}

/// A deployment's place among those of its model.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Placement {
    pub weight: u32,
    /// The lowest is used first.
    pub priority: u32,
    /// Tells it from the model's other deployments on the same provider, if there are any.
    pub label: Option<Name>,
    /// A hash of its `provider` and `upstream_name`, from which each user's order of deployments is drawn. It is worked
    /// out at load, so that ranking a pool hashes no names.
    pub seed: u64,
}

impl Default for Placement {
    fn default() -> Self {
        Self { weight: 1, priority: 1, label: None, seed: 0 }
    }
}

/// A model as one provider serves it, which is also called a deployment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Model {
    pub name: Name,
    /// The pattern in the config that it was made from, for a name that a caller chose.
    pub pattern: Option<Name>,
    pub provider: Name,
    /// The kind of its provider, once that is known to be configured.
    pub host: Option<ProviderKind>,
    /// Whose list its prices are from.
    pub vendor: Option<ProviderKind>,
    pub upstream_name: Name,
    /// Every deployment, by priority, of a model that has several. The other fields here are then those of the first.
    pub deployments: Vec<Arc<Model>>,
    pub placement: Placement,
    pub prices: Prices,
    /// Announced prices and when each starts, earliest first.
    pub price_changes: Vec<(Time, Prices)>,
    /// The fraction of the list price that is paid, after the provider's discount.
    pub paid: Factor,
    /// Whether a charge that the provider reports is believed over `prices`.
    pub charges_as_reported: bool,
    /// Its provider's, unless the config turns that off.
    pub batch_api: Option<BatchApi>,
    pub holds: ConfiguredHolds,
    pub retirement: Option<Retirement>,
    pub max_input_tokens: Option<u64>,
    pub max_output_tokens: Option<u64>,
    /// The config's `min_output_tokens`.
    pub output_floor: Option<u64>,
    pub tokenizer: Option<Tokenizer>,
    pub overhead_tokens: u64,
    pub image_tokens: ImageTokens,
    pub cap_covers_reasoning: bool,
    pub features: Vec<Capability>,
    pub routes: Vec<Route>,
    /// Whether the config gave its `routes`. Only then do they say which formats its provider speaks.
    pub states_routes: bool,
    /// The reasoning efforts that it accepts, or `None` if they aren't known.
    pub efforts: Option<Vec<Effort>>,
    pub default_effort: Option<Effort>,
    /// What it answers with a 400. If that isn't known, a reasoning model is taken to refuse what most of them do.
    pub refuses: Option<Vec<Refused>>,
    pub fallbacks: Vec<Name>,
}

impl Model {
    /// A model of which nothing is known yet, not even its price.
    pub fn new(name: Name, provider: Name) -> Self {
        Self {
            upstream_name: name.clone(),
            name,
            pattern: None,
            host: None,
            vendor: ProviderKind::named(&provider),
            provider,
            deployments: Vec::new(),
            placement: Placement::default(),
            prices: Prices::default(),
            price_changes: Vec::new(),
            paid: Factor::ONE,
            charges_as_reported: false,
            batch_api: None,
            holds: ConfiguredHolds::default(),
            retirement: None,
            max_input_tokens: None,
            max_output_tokens: None,
            output_floor: None,
            tokenizer: None,
            overhead_tokens: 0,
            image_tokens: ImageTokens::LARGEST_KNOWN,
            cap_covers_reasoning: true,
            features: Vec::new(),
            routes: vec![Route::Chat, Route::Responses, Route::Completions, Route::Embeddings, Route::Rerank],
            states_routes: false,
            efforts: None,
            default_effort: None,
            refuses: None,
            fallbacks: Vec::new(),
        }
    }

    /// A new model, with the defaults of its kind of provider.
    pub fn of_kind(name: Name, provider: Name, kind: ProviderKind) -> Self {
        let (overhead_tokens, cap_covers_reasoning) = (kind.facts().overhead_tokens, kind.facts().cap_covers_reasoning);
        let mut model = Self { overhead_tokens, cap_covers_reasoning, vendor: Some(kind), ..Self::new(name, provider) };
        if kind == ProviderKind::Anthropic {
            model.routes = vec![Route::Messages];
        }
        model
    }

    /// One model with these deployments. `None` if there are none.
    pub fn pooled(mut deployments: Vec<Self>) -> Option<Self> {
        if deployments.len() <= 1 {
            return deployments.pop();
        }
        deployments.sort_by_key(|deployment| deployment.placement.priority);
        Some(Self { deployments: deployments.iter().cloned().map(Arc::new).collect(), ..deployments.swap_remove(0) })
    }

    /// Its deployments, or itself if it has only one.
    pub fn each_deployment(&self) -> impl Iterator<Item = &Self> {
        self.deployments.iter().map(Arc::as_ref).chain(self.deployments.is_empty().then_some(self))
    }

    /// Its first deployment on this provider.
    pub fn deployment_on(&self, provider: &str) -> Option<&Self> {
        self.each_deployment().find(|deployment| deployment.provider == provider)
    }

    /// The model's deployment with this name or on this provider, or else the model itself.
    pub fn deployment_named(self: Arc<Self>, name: &str) -> Arc<Self> {
        let is_it = |deployment: &&Arc<Self>| deployment.deployment_name() == name || deployment.provider == name;
        self.deployments.iter().find(is_it).cloned().unwrap_or(self)
    }

    /// Its name in the config, which unlike `name` is never a caller's choice.
    pub fn listed_name(&self) -> &Name {
        self.pattern.as_ref().unwrap_or(&self.name)
    }

    /// What tells this deployment from its model's others.
    pub fn deployment_name(&self) -> &Name {
        self.placement.label.as_ref().unwrap_or(&self.provider)
    }

    /// Whether a cloud would serve it through Anthropic's API.
    pub fn is_claude(&self) -> bool {
        self.vendor == Some(ProviderKind::Anthropic)
            || self.routes == [Route::Messages]
            || self.upstream_name.contains("claude")
    }

    /// The name to send upstream for a call that asked for `requested`. A caller who named a snapshot or a fine-tune
    /// keeps it, except on a cloud, which spells those in its own way.
    pub fn upstream_name_for<'a>(&'a self, requested: &'a str) -> &'a str {
        let is_respelled = || self.host.is_some_and(|host| !host.facts().resells.is_empty()) && self.is_claude();
        if requested == self.name || self.upstream_name != self.name || is_respelled() {
            return &self.upstream_name;
        }
        let requested = without_window(requested);
        let spellings = [Some(requested), requested.split_once('/').map(|(_, bare)| bare)];
        let is_pinned = |name: &&str| [without_date(name), fine_tune_base(name)].contains(&Some(self.name.as_str()));
        spellings.into_iter().flatten().find(is_pinned).unwrap_or(&self.upstream_name)
    }

    pub fn is_priced(&self) -> bool {
        Prices::DIMENSIONS.iter().any(|dimension| (dimension.rate)(&self.prices).is_some())
    }

    pub fn refuses(&self, what: Refused) -> bool {
        let usual = if self.can(Capability::Reasoning) { USUALLY_REFUSED_WITH_REASONING } else { &[] };
        self.refuses.as_deref().unwrap_or(usual).contains(&what)
    }

    pub fn can(&self, capability: Capability) -> bool {
        self.features.contains(&capability)
    }

    /// Whether a call with this effort spends hidden reasoning tokens.
    pub fn reasons(&self, effort: Option<Effort>) -> bool {
        // If no cap would bound its reasoning, a model is trusted to turn reasoning off only when it is known to be
        // able to.
        let can_stop = self.efforts.as_ref().map_or(self.cap_covers_reasoning, |all| all.contains(&Effort::None));
        self.can(Capability::Reasoning) && !(can_stop && effort.or(self.default_effort) == Some(Effort::None))
    }

    /// The smallest cap that the gateway may set.
    pub fn min_output_tokens(&self, route: Route, effort: Option<Effort>) -> u64 {
        let usual = if self.reasons(effort) { DEFAULT_MIN_REASONING_OUTPUT_TOKENS } else { DEFAULT_MIN_OUTPUT_TOKENS };
        let least_accepted =
            if route == Route::Responses || self.is_only_on_responses() { MIN_RESPONSES_CAP } else { 1 };
        self.output_floor.unwrap_or(usual).min(self.max_output_tokens.unwrap_or(u64::MAX)).max(least_accepted)
    }

    pub fn prices_at(&self, at: Time) -> &Prices {
        self.price_changes.iter().rfind(|(from, _)| *from <= at).map_or(&self.prices, |(_, prices)| prices)
    }
}
