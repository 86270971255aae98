//! The providers that conversations are sent to, with what each is known to refuse.

use std::path::Path;
use std::sync::LazyLock;

use serde_json::{Value, json};
use spendgate::config::Settings;
use spendgate::facts::Route;
use spendgate::vendors::ProviderKind;

#[derive(Clone, Copy, Debug)]
pub struct Target {
    pub route: Route,
    pub kind: ProviderKind,
    pub model: &'static str,
    /// A recent model. It refuses `temperature`, and at Anthropic also a prefill and a forced tool.
    pub is_recent: bool,
}

const fn target(route: Route, kind: ProviderKind, model: &'static str, is_recent: bool) -> Target {
    Target { route, kind, model, is_recent }
}

/// The first of each format takes all that the format allows.
const TARGETS: [Target; 10] = [
    target(Route::Chat, ProviderKind::Openai, "gpt-4o", false),
    target(Route::Chat, ProviderKind::Ollama, "qwen", false),
    target(Route::Chat, ProviderKind::Mistral, "mistral-large-2512", false),
    target(Route::Chat, ProviderKind::Deepseek, "deepseek-v4-flash", false),
    target(Route::Chat, ProviderKind::Gemini, "gemini-3.5-flash", false),
    target(Route::Messages, ProviderKind::Anthropic, "claude-haiku-4-5", false),
    target(Route::Messages, ProviderKind::Anthropic, "claude-opus-5-6", true),
    target(Route::Responses, ProviderKind::Compatible, "gpt-oss", false),
    target(Route::Responses, ProviderKind::Openai, "gpt-5.3-codex", true),
    target(Route::GenerateContent, ProviderKind::Gemini, "gemini-3.1-pro-preview", false),
];

/// A gateway's settings, in which each target's model speaks only that target's format.
pub static SETTINGS: LazyLock<Settings> = LazyLock::new(|| {
    let mut config = json!({});
    for Target { route, kind, model, .. } in TARGETS {
        let (provider, features) = (kind.as_str(), ["tools", "vision", "json_schema", "reasoning"]);
        config["providers"][provider] =
            json!({ "kind": provider, "base_url": "http://127.0.0.1:1/v1", "api_key": "k" });
        let entry: &mut Value = &mut config["models"][model];
        *entry = match kind {
            ProviderKind::Ollama | ProviderKind::Compatible => {
                json!({ "input": "$1", "output": "$1", "max_output_tokens": 32_768, "features": features, "refuses": [] })
            }
            _ => json!({}),
        };
        (entry["provider"], entry["routes"]) = (provider.into(), json!([route]));
    }
    Settings::from_text(&config.to_string(), "default_plan: free\nplans: { free: {} }", Path::new("")).unwrap()
});

/// A provider for which the format's own clients write valid requests.
pub fn native(route: Route) -> Target {
    TARGETS.into_iter().find(|target| target.route == route).unwrap()
}

pub fn named(model: &str) -> Target {
    TARGETS.into_iter().find(|target| target.model == model).unwrap()
}

/// Every target of another format, and the native one.
pub fn for_caller(route: Route) -> impl Iterator<Item = Target> {
    TARGETS.into_iter().filter(move |target| target.route != route).chain([native(route)])
}
