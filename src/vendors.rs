//! The kinds of provider, and how each wants to be called. A new kind is an entry here and a fixture in `tests/kinds/`.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::facts::Route::{self, Chat, GenerateContent, Messages, Responses};

/// The field that caps output on `chat/completions`. A provider may silently ignore the other one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum CapField {
    MaxTokens,
    MaxCompletionTokens,
}

/// A provider's rule for the earlier tool calls in a chat. Calls that another vendor's model made may break it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ToolHistory {
    /// The first tool call of each turn must have a thought signature, or a placeholder for one.
    Signed,
    /// Each turn with tool calls must have its `reasoning_content`, unless thinking is off.
    WithReasoning,
    /// Tool call ids must be nine letters and digits, and a user message may not come straight after a tool's.
    ShortIds,
}

/// Where a chat may have system messages, on a provider that has no `developer` role.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SystemRule {
    Anywhere,
    BeforeAnswers,
    /// There may be one, and it comes first.
    OnlyFirst,
}

/// What a provider does when a stream is closed before its end. `docs/providers.md` gives the source for each kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnClose {
    /// It stops writing, and so stops billing.
    Stops,
    /// It writes and bills the whole answer. This is also assumed of a provider that isn't known to stop.
    Finishes,
    /// It stops if its address is local. Self-hosted model servers stop, but a vendor with the same API may not.
    StopsIfLocal,
    /// It is a model server, wherever it is. It stops, and does so for a plain call too.
    StopsAnyCall,
}

/// What a provider takes from its limit on tokens a minute when a call arrives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Debit {
    LargerOfInputAndCap,
    InputAndCap,
    /// Its output counts only as it is written.
    UncachedInput,
}

/// One of the two APIs for batches. Callers may use either, whichever their models' providers have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum BatchApi {
    OpenAi,
    Anthropic,
}

impl BatchApi {
    /// Whether the vendor is sent calls on this route in batches.
    pub fn takes(self, route: Route) -> bool {
        match self {
            Self::OpenAi => matches!(route, Chat | Responses | Route::Embeddings | Route::Completions),
            Self::Anthropic => route == Messages,
        }
    }
}

const KEY_REFUSED: u16 = 401;
const NO_CREDIT: u16 = 402;
const FLAGGED: u16 = 400;
const RATE_LIMITED: u16 = 429;
const OVERLOADED: u16 = 503;
/// Google answers 403 for a file or a cache that has expired.
const NO_FILE: (u16, &str, u16) = (403, "permission to access the File", 400);
const NO_CACHE: (u16, &str, u16) = (403, "CachedContent not found", 400);

#[derive(Debug)]
pub struct KindFacts {
    /// The kind's name in the config. A vendor's bundled models have this as their provider.
    pub name: &'static str,
    pub base_url: Option<&'static str>,
    /// The environment variable that usually holds a key for `base_url`.
    pub key_variable: Option<&'static str>,
    /// The header that carries the key, and what goes before the key in it.
    pub key_header: (&'static str, &'static str),
    /// The formats that it speaks. A call in any other is translated to the first.
    pub formats: &'static [Route],
    /// Whether system text may come anywhere in a conversation, and the model may speak first.
    pub takes_any_order: bool,
    /// Whether the last turn may be the model's.
    pub takes_prefill: bool,
    /// Whether it takes Anthropic's cache marks on chat, for any model.
    pub takes_marks: bool,
    /// Whether it takes its `reasoning_content` back with a tool call.
    pub takes_reasoning: bool,
    /// Whether all of its models take stop sequences, even those that reason.
    pub takes_stops: bool,
    /// Whether it can hold an answer to a JSON schema.
    pub takes_schemas: bool,
    /// The highest `temperature` that it takes on OpenAI's routes, as JSON.
    pub max_temperature: &'static str,
    pub cap_field: CapField,
    pub cap_covers_reasoning: bool,
    /// The tokens that the provider adds to a prompt, such as a chat template. Used for a model that states none.
    pub overhead_tokens: u64,
    /// Top-level request fields that the provider rejects. They are removed, as none is needed for an answer.
    pub rejects: &'static [&'static str],
    pub tool_history: Option<ToolHistory>,
    pub system_rule: Option<SystemRule>,
    /// Whether its usage states the charge, which is then believed over our rates.
    pub reports_charge: bool,
    /// Whether it has a free route that counts a request's input.
    pub counts_input: bool,
    /// Whether its transcripts in the `json` format include usage.
    pub transcripts_have_usage: bool,
    pub on_close: OnClose,
    /// The header that keeps a conversation on one prompt cache.
    pub cache_key_header: Option<&'static str>,
    /// The error codes of rejected calls for which it still bills the input.
    pub billed_rejections: &'static [&'static str],
    /// How long it keeps a prompt in its cache: by default, and when the call asks for the long lifetime.
    pub cache_lifetimes: [Duration; 2],
    /// Errors that come with a misleading status. Each has that status, a part of the error's message or of its codes,
    /// and the status meant. The first that matches applies.
    pub errors: &'static [(u16, &'static str, u16)],
    pub debit: Debit,
    pub batch_api: Option<BatchApi>,
    /// A free `GET` route that needs a key, for `check --live`.
    pub key_check: &'static str,
    /// The other vendors whose bundled models it sells.
    pub resells: &'static [ProviderKind],
    /// What callers put before a model's name to mean this kind, beside the kind's own name.
    pub aliases: &'static [&'static str],
}

const USUAL: KindFacts = KindFacts {
    name: "compatible",
    base_url: None,
    key_variable: None,
    key_header: ("authorization", "Bearer "),
    formats: &[Chat, Responses],
    takes_any_order: false,
    takes_prefill: true,
    takes_marks: false,
    takes_reasoning: false,
    takes_stops: false,
    takes_schemas: true,
    max_temperature: "2",
    cap_field: CapField::MaxTokens,
    cap_covers_reasoning: true,
    overhead_tokens: 128,
    rejects: &[],
    tool_history: None,
    system_rule: None,
    reports_charge: false,
    counts_input: false,
    transcripts_have_usage: true,
    on_close: OnClose::Finishes,
    cache_key_header: None,
    billed_rejections: &[],
    cache_lifetimes: [Duration::from_mins(5), Duration::from_hours(1)],
    errors: &[],
    debit: Debit::LargerOfInputAndCap,
    batch_api: None,
    key_check: "models",
    resells: &[],
    aliases: &[],
};

const GOOGLE_REJECTS: &[&str] = &["store", "metadata", "safety_identifier", "prompt_cache_key", "prompt_cache_options"];

macro_rules! kinds {
    ($($kind:ident { $($field:ident: $value:expr),* $(,)? })+) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
        #[serde(rename_all = "snake_case")]
        pub enum ProviderKind {
            $($kind),+
        }

        impl ProviderKind {
            pub const ALL: [Self; [$(Self::$kind),+].len()] = [$(Self::$kind),+];

            pub const fn facts(self) -> &'static KindFacts {
                match self {
                    $(Self::$kind => const { &KindFacts { $($field: $value,)* ..USUAL } }),+
                }
            }
        }
    };
}

kinds! {
    Openai {
        name: "openai",
        takes_any_order: true,
        base_url: Some("https://api.openai.com/v1"),
        key_variable: Some("OPENAI_API_KEY"),
        batch_api: Some(BatchApi::OpenAi),
        cap_field: CapField::MaxCompletionTokens,
        overhead_tokens: 0,
        counts_input: true,
        on_close: OnClose::Stops,
        cache_lifetimes: [Duration::from_mins(30), Duration::from_hours(12)],
    }
    Compatible {
        takes_reasoning: true,
        on_close: OnClose::StopsIfLocal,
    }
    Azure {
        name: "azure",
        takes_any_order: true,
        key_header: ("api-key", ""),
        cap_field: CapField::MaxCompletionTokens,
        overhead_tokens: 0,
        on_close: OnClose::Stops,
        billed_rejections: &["content_filter", "context_length_exceeded"],
        debit: Debit::InputAndCap,
        resells: &[ProviderKind::Openai, ProviderKind::Anthropic],
        aliases: &["azure_ai"],
        cache_lifetimes: [Duration::from_mins(30), Duration::from_hours(12)],
    }
    Anthropic {
        name: "anthropic",
        takes_stops: true,
        formats: &[Messages],
        base_url: Some("https://api.anthropic.com/v1"),
        key_variable: Some("ANTHROPIC_API_KEY"),
        batch_api: Some(BatchApi::Anthropic),
        key_header: ("x-api-key", ""),
        overhead_tokens: 1000,
        counts_input: true,
        on_close: OnClose::Stops,
        errors: &[(400, "credit balance is too low", NO_CREDIT), (400, "API usage limits", NO_CREDIT)],
        debit: Debit::UncachedInput,
    }
    Bedrock {
        name: "bedrock",
        key_variable: Some("AWS_BEARER_TOKEN_BEDROCK"),
        cap_field: CapField::MaxCompletionTokens,
        errors: &[(400, "ServiceQuotaExceeded", RATE_LIMITED), (400, "ThrottlingException", RATE_LIMITED)],
        debit: Debit::InputAndCap,
        resells: &[ProviderKind::Anthropic, ProviderKind::Openai],
        aliases: &["bedrock_mantle"],
    }
    Vertex {
        name: "vertex",
        takes_stops: true,
        formats: &[Chat, GenerateContent],
        tool_history: Some(ToolHistory::Signed),
        rejects: GOOGLE_REJECTS,
        resells: &[ProviderKind::Anthropic, ProviderKind::Gemini],
        aliases: &["vertex_ai"],
        errors: &[NO_FILE, NO_CACHE],
    }
    Gemini {
        name: "gemini",
        takes_stops: true,
        formats: &[Chat, GenerateContent],
        base_url: Some("https://generativelanguage.googleapis.com/v1beta/openai"),
        key_variable: Some("GEMINI_API_KEY"),
        tool_history: Some(ToolHistory::Signed),
        rejects: GOOGLE_REJECTS,
        aliases: &["google"],
        errors: &[(400, "API key not valid", KEY_REFUSED), (400, "API key expired", KEY_REFUSED), NO_FILE, NO_CACHE],
    }
    Groq {
        name: "groq",
        takes_stops: true,
        base_url: Some("https://api.groq.com/openai/v1"),
        key_variable: Some("GROQ_API_KEY"),
        cap_field: CapField::MaxCompletionTokens,
        rejects: &["store", "metadata", "safety_identifier", "prompt_cache_key", "prompt_cache_options", "verbosity"],
        transcripts_have_usage: false,
        errors: &[(498, "", OVERLOADED)],
    }
    Deepseek {
        name: "deepseek",
        takes_stops: true,
        takes_schemas: false,
        formats: &[Chat],
        takes_prefill: false,
        takes_reasoning: true,
        base_url: Some("https://api.deepseek.com"),
        key_variable: Some("DEEPSEEK_API_KEY"),
        tool_history: Some(ToolHistory::WithReasoning),
        system_rule: Some(SystemRule::Anywhere),
        on_close: OnClose::Stops,
        cache_lifetimes: [Duration::from_hours(1); 2],
    }
    Mistral {
        name: "mistral",
        takes_stops: true,
        max_temperature: "1.5",
        formats: &[Chat],
        takes_prefill: false,
        base_url: Some("https://api.mistral.ai/v1"),
        key_variable: Some("MISTRAL_API_KEY"),
        tool_history: Some(ToolHistory::ShortIds),
        system_rule: Some(SystemRule::BeforeAnswers),
        aliases: &["mistralai"],
        rejects: &[
            "stream_options", "user", "safety_identifier", "seed", "store", "prompt_cache_options", "verbosity",
        ],
    }
    Xai {
        name: "xai",
        base_url: Some("https://api.x.ai/v1"),
        key_variable: Some("XAI_API_KEY"),
        cap_field: CapField::MaxCompletionTokens,
        cap_covers_reasoning: false,
        overhead_tokens: 1300,
        cache_key_header: Some("x-grok-conv-id"),
        reports_charge: true,
        on_close: OnClose::Stops,
        errors: &[(400, "Incorrect API key", KEY_REFUSED), (429, "available credits", NO_CREDIT)],
        aliases: &["x-ai"],
    }
    Openrouter {
        name: "openrouter",
        takes_marks: true,
        takes_reasoning: true,
        base_url: Some("https://openrouter.ai/api/v1"),
        key_variable: Some("OPENROUTER_API_KEY"),
        reports_charge: true,
        errors: &[
            (402, "openrouter_in_flight_budget", RATE_LIMITED),
            (403, "limit exceeded", NO_CREDIT),
            (403, "", FLAGGED),
        ],
        key_check: "key",
    }
    Ollama {
        name: "ollama",
        takes_stops: true,
        base_url: Some("http://127.0.0.1:11434/v1"),
        on_close: OnClose::StopsAnyCall,
    }
}

/// How one configured provider wants to be called: its kind's defaults, with the config's changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProviderQuirks {
    /// Whose API it speaks. For Claude on a cloud, that is Anthropic's.
    pub kind: ProviderKind,
    pub counts_input: bool,
    pub cap_field: CapField,
    pub ask_stream_usage: bool,
}

impl ProviderKind {
    pub const fn as_str(self) -> &'static str {
        self.facts().name
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.as_str() == name)
    }

    pub fn quirks(self) -> ProviderQuirks {
        let facts = self.facts();
        ProviderQuirks {
            kind: self,
            counts_input: facts.counts_input,
            cap_field: facts.cap_field,
            ask_stream_usage: !facts.rejects.contains(&"stream_options"),
        }
    }

    /// Its rule for a model's system messages. A model server obeys the model's own template, and Qwen's is strict.
    pub fn system_rule(self, model_name: &str) -> Option<SystemRule> {
        let is_qwen = || model_name.as_bytes().windows(4).any(|word| word.eq_ignore_ascii_case(b"qwen"));
        match self {
            Self::Compatible | Self::Ollama if is_qwen() => Some(SystemRule::OnlyFirst),
            _ => self.facts().system_rule,
        }
    }

    /// Whether it sells this vendor's bundled models.
    pub fn sells(self, vendor: Self) -> bool {
        self == vendor || self.facts().resells.contains(&vendor)
    }

    pub fn is_called(self, name: &str) -> bool {
        self.as_str() == name || self.facts().aliases.contains(&name)
    }

    /// The status that most providers would have given an error. `mentions` says whether the error has some words.
    pub fn status_meant(self, status: u16, mentions: impl Fn(&str) -> bool) -> u16 {
        let known = self.facts().errors.iter().find(|(its, words, _)| *its == status && mentions(words));
        known.map_or(status, |&(.., meant)| meant)
    }
}
