//! LiteLLM's providers, which it names by a prefix of the model, as in `azure/acme-luna`.

use std::collections::BTreeMap;

use crate::pricing::{Model, bundled_name, without_date};
use crate::types::Name;
use crate::vendors::ProviderKind::{self, *};

#[derive(Clone, Copy)]
pub(super) struct Prefix {
    pub name: &'static str,
    pub kind: ProviderKind,
    /// Where its OpenAI-style API is, if it has one address and its kind doesn't know it.
    pub base_url: Option<&'static str>,
    /// The variable from which LiteLLM takes its key, if it always needs one.
    pub key_variable: Option<&'static str>,
}

const fn kind(name: &'static str, kind: ProviderKind) -> Prefix {
    Prefix { name, kind, base_url: None, key_variable: kind.facts().key_variable }
}

const fn host(name: &'static str, base_url: &'static str, key_variable: &'static str) -> Prefix {
    Prefix { name, kind: Compatible, base_url: Some(base_url), key_variable: Some(key_variable) }
}

/// Of the routes at its own address, only `rerank` is one that we serve.
pub(super) const COHERE: &str = "cohere";

pub(super) const PREFIXES: &[Prefix] = &[
    kind("openai", Openai),
    kind("text-completion-openai", Openai),
    kind("anthropic", Anthropic),
    kind("gemini", Gemini),
    kind("groq", Groq),
    kind("deepseek", Deepseek),
    kind("mistral", Mistral),
    kind("xai", Xai),
    kind("openrouter", Openrouter),
    kind("ollama", Ollama),
    kind("ollama_chat", Ollama),
    Prefix { key_variable: Some("AZURE_API_KEY"), ..kind("azure", Azure) },
    Prefix { key_variable: Some("AZURE_API_KEY"), ..kind("azure_text", Azure) },
    Prefix { key_variable: Some("AZURE_AI_API_KEY"), ..kind("azure_ai", Azure) },
    Prefix { key_variable: None, ..kind("bedrock", Bedrock) },
    Prefix { key_variable: None, ..kind("bedrock_converse", Bedrock) },
    Prefix { key_variable: None, ..kind("bedrock_mantle", Bedrock) },
    kind("vertex_ai", Vertex),
    kind("vertex_ai_beta", Vertex),
    kind("custom_openai", Compatible),
    kind("openai_like", Compatible),
    kind("hosted_vllm", Compatible),
    kind("lm_studio", Compatible),
    kind("llamafile", Compatible),
    kind("xinference", Compatible),
    kind("infinity", Compatible),
    Prefix { key_variable: Some("LITELLM_PROXY_API_KEY"), ..kind("litellm_proxy", Compatible) },
    Prefix { key_variable: Some("DATABRICKS_API_KEY"), ..kind("databricks", Compatible) },
    host("baseten", "https://inference.baseten.co/v1", "BASETEN_API_KEY"),
    host("cerebras", "https://api.cerebras.ai/v1", "CEREBRAS_API_KEY"),
    host("codestral", "https://codestral.mistral.ai/v1", "CODESTRAL_API_KEY"),
    host(COHERE, "https://api.cohere.com/v2", "COHERE_API_KEY"),
    host("dashscope", "https://dashscope.aliyuncs.com/compatible-mode/v1", "DASHSCOPE_API_KEY"),
    host("deepinfra", "https://api.deepinfra.com/v1/openai", "DEEPINFRA_API_KEY"),
    host("fireworks_ai", "https://api.fireworks.ai/inference/v1", "FIREWORKS_AI_API_KEY"),
    host("hyperbolic", "https://api.hyperbolic.xyz/v1", "HYPERBOLIC_API_KEY"),
    host("jina_ai", "https://api.jina.ai/v1", "JINA_AI_API_KEY"),
    host("meta_llama", "https://api.llama.com/compat/v1", "LLAMA_API_KEY"),
    host("moonshot", "https://api.moonshot.ai/v1", "MOONSHOT_API_KEY"),
    host("nebius", "https://api.studio.nebius.ai/v1", "NEBIUS_API_KEY"),
    host("novita", "https://api.novita.ai/v3/openai", "NOVITA_API_KEY"),
    host("nvidia_nim", "https://integrate.api.nvidia.com/v1", "NVIDIA_NIM_API_KEY"),
    host("perplexity", "https://api.perplexity.ai", "PERPLEXITYAI_API_KEY"),
    host("sambanova", "https://api.sambanova.ai/v1", "SAMBANOVA_API_KEY"),
    host("together_ai", "https://api.together.ai/v1", "TOGETHERAI_API_KEY"),
    host("vercel_ai_gateway", "https://ai-gateway.vercel.sh/v1", "VERCEL_AI_GATEWAY_API_KEY"),
    host("volcengine", "https://ark.cn-beijing.volces.com/api/v3", "VOLCENGINE_API_KEY"),
    host("voyage", "https://api.voyageai.com/v1", "VOYAGE_API_KEY"),
    host("zai", "https://api.z.ai/api/paas/v4", "ZAI_API_KEY"),
];

/// How the names start that LiteLLM knows without a prefix.
const BARE_NAMES: [(&str, &[&str]); 4] = [
    ("openai", &["gpt-", "chatgpt-", "o1", "o3", "o4", "ft:", "text-embedding-", "dall-e", "whisper-", "tts-"]),
    ("anthropic", &["claude-"]),
    ("vertex_ai", &["gemini-"]),
    ("bedrock", &["anthropic.", "amazon.", "meta.", "us.", "eu.", "apac.", "global."]),
];

/// What may follow a prefix to choose one of the provider's APIs. It is no part of the model's name.
const ROUTES: [&str; 6] = ["converse/", "converse_like/", "invoke/", "responses/", "o_series/", "gpt5_series/"];

impl Prefix {
    pub fn named(name: &str) -> Option<Self> {
        PREFIXES.iter().copied().find(|prefix| prefix.name == name)
    }

    /// The provider of a model, and the model's name there. `given` is the entry's `custom_llm_provider`.
    pub fn split<'a>(model: &'a str, given: Option<&str>, bundled: Option<&Model>) -> Option<(Self, &'a str)> {
        if let Some(given) = given {
            let name = model.strip_prefix(given).and_then(|rest| rest.strip_prefix('/'));
            return Some((Self::named(given)?, name.unwrap_or(model)));
        }
        if let Some((prefix, name)) = model.split_once('/') {
            return Some((Self::named(prefix)?, name));
        }
        let by_start = BARE_NAMES.iter().find(|(_, starts)| starts.iter().any(|start| model.starts_with(start)));
        let prefix = by_start.map(|(prefix, _)| *prefix).or(bundled.map(|model| model.provider.as_str()))?;
        Some((Self::named(prefix)?, model))
    }

    /// The name without any route before it, and that route.
    pub fn without_route(self, name: &str) -> (&str, Option<&'static str>) {
        let has_routes = matches!(self.kind, Openai | Azure | Bedrock);
        let found = ROUTES.into_iter().find_map(|route| Some((name.strip_prefix(route)?, Some(route))));
        found.filter(|_| has_routes).unwrap_or((name, None))
    }

    /// The variable from which LiteLLM takes its address.
    pub fn base_variable(self) -> String {
        format!("{}_API_BASE", self.name.trim_end_matches("_chat").trim_end_matches("_text").to_ascii_uppercase())
    }
}

/// The bundled models, by name.
pub(super) type Bundled = BTreeMap<Name, Model>;

/// The bundled model that an id names, which may be a dated snapshot's or a cloud's.
pub(super) fn find_bundled<'a>(bundled: &'a Bundled, id: &str) -> Option<&'a Model> {
    [Some(id), Some(bundled_name(id)), without_date(id)].into_iter().find_map(|id| bundled.get(id?))
}
