//! The providers that the `request` and `stream` targets send calls to.

use std::path::Path;
use std::sync::{Arc, LazyLock};

use serde_json::json;
use spendgate::config::Settings;
use spendgate::dialect::{BadRequest, Outgoing, Request};
use spendgate::facts::{Edits, Route};
use spendgate::pricing::Model;
use spendgate::vendors::ProviderQuirks;

/// The formats that are translated into one another.
pub const FORMATS: [Route; 4] = [Route::Chat, Route::Responses, Route::Messages, Route::GenerateContent];

/// Each kind changes a request in a way of its own. The first of a format changes it least.
const KINDS: [(&str, Route); 9] = [
    ("openai", Route::Chat),
    ("openai", Route::Responses),
    ("anthropic", Route::Messages),
    ("gemini", Route::GenerateContent),
    ("gemini", Route::Chat),
    ("mistral", Route::Chat),
    ("deepseek", Route::Chat),
    ("openrouter", Route::Chat),
    ("ollama", Route::Chat),
];

/// A provider that speaks one format, with a model named `swapped`.
pub struct Provider {
    format: Route,
    pub model: Arc<Model>,
    pub quirks: ProviderQuirks,
}

pub static PROVIDERS: LazyLock<[Provider; KINDS.len()]> = LazyLock::new(|| {
    KINDS.map(|(kind, format)| {
        let config = json!({
            "providers": { "local": { "kind": kind, "base_url": "http://127.0.0.1:1/v1", "api_key": "key" } },
            "models": { "swapped": {
                "provider": "local", "input": "$1", "output": "$1", "max_output_tokens": 4096, "routes": [format],
            } },
        });
        let policy = "default_plan: free\nplans: { free: {} }";
        let Settings { config, .. } = &Settings::from_text(&config.to_string(), policy, Path::new("")).unwrap();
        let model = config.catalogue.get("swapped").unwrap().clone();
        Provider { format, quirks: config.providers["local"].quirks(&model), model }
    })
});

impl Provider {
    /// One that needs no translation of the route.
    pub fn native_to(route: Route) -> &'static Self {
        let format = if route.is_gemini() { Route::GenerateContent } else { route };
        PROVIDERS.iter().find(|provider| provider.format == format).unwrap_or(&PROVIDERS[0])
    }

    pub fn outgoing(&self, request: &Request, edits: &Edits) -> Result<Outgoing, BadRequest> {
        request.outgoing(&self.model, &self.quirks, edits)
    }
}
