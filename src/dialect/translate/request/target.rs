//! Where a translated request is going, and what is accepted there.

use super::schema::Vendor;
use crate::facts::{CallFacts, Effort};
use crate::pricing::{Model, Refused};
use crate::vendors::ProviderKind::{self, Compatible, Ollama};

#[derive(Clone, Copy)]
pub struct Target<'a> {
    pub model: &'a Model,
    pub kind: ProviderKind,
    /// The facts of the caller's request.
    pub facts: &'a CallFacts,
    /// The end user that the caller's request names.
    pub user: Option<&'a str>,
    /// The effort that will be sent.
    pub effort: Option<Effort>,
}

/// What a provider accepts in one format. A request is fitted to this before it is written.
pub struct Rules {
    pub max_id_bytes: usize,
    /// Whether a call's id that we had to encode may be this server's own, and so is sent as it first came.
    pub takes_own_ids: bool,
    /// As JSON.
    pub max_temperature: &'static str,
    pub max_stops: usize,
    pub takes_blank_stops: bool,
    /// Whether system text may come anywhere, and the user need not speak first.
    pub takes_any_order: bool,
    /// Whether the last turn may be the model's.
    pub takes_prefill: bool,
    /// Whose limits a schema must meet.
    pub schemas: Option<Vendor>,
    pub takes_marks: bool,
    /// Whether the model caches only what is marked.
    pub needs_marks: bool,
}

impl Target<'_> {
    /// Whether the model is Claude itself, and not another behind the same API. The limits on schemas are the model's.
    pub fn is_claude(&self) -> bool {
        self.model.upstream_name.contains("claude") || self.is_bundled_from(ProviderKind::Anthropic)
    }

    pub fn is_gpt(&self) -> bool {
        self.model.upstream_name.contains("gpt-") || self.is_bundled_from(ProviderKind::Openai)
    }

    pub fn is_gemini(&self) -> bool {
        matches!(self.kind, ProviderKind::Gemini | ProviderKind::Vertex) || self.model.upstream_name.contains("gemini")
    }

    /// The vendor whose limits on schemas the model has in every format.
    pub fn schema_vendor(&self) -> Option<Vendor> {
        self.is_claude().then_some(Vendor::Claude).or(self.is_gpt().then_some(Vendor::Openai))
    }

    /// Whether the model refuses this. Where that is only assumed of a model that reasons, it is assumed of OpenAI's and
    /// Anthropic's, and not of a model server's.
    pub fn refuses(&self, what: Refused) -> bool {
        let is_vendors = self.is_gpt() || self.is_claude() || !matches!(self.kind, Compatible | Ollama);
        self.model.refuses(what) && (self.model.refuses.is_some() || is_vendors)
    }

    fn is_bundled_from(&self, vendor: ProviderKind) -> bool {
        self.model.vendor == Some(vendor) && self.model.refuses.is_some()
    }

    /// The caller's cap, lowered to the model's maximum. A cap meant for another vendor's models may be above that.
    pub fn cap(&self) -> Option<u64> {
        self.facts.cap.map(|cap| cap.min(self.model.max_output_tokens.unwrap_or(cap)))
    }
}
