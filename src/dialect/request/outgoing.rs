//! Building the request that goes to the provider.

use std::fmt;

use bytes::Bytes;

use super::Request;
use super::editor::Editor;
use crate::dialect::chat::{MAX_CALL_ID_BYTES, fit_system_messages, fit_tool_history, shorten_long_ids};
use crate::dialect::json::{quoted, retain_members};
use crate::dialect::registry::dialect_of;
use crate::dialect::translate::without_envelopes;
use crate::dialect::{BadRequest, ReplyReader};
use crate::facts::{Edits, Route};
use crate::pricing::Model;
use crate::types::Name;
use crate::vendors::{ProviderKind, ProviderQuirks};

#[derive(Clone)]
pub struct Outgoing {
    /// The route that the provider is called on. After a translation it is not the caller's.
    pub route: Route,
    /// The path, relative to the provider's base URL. On Gemini's routes it is the method that follows the model.
    pub path: &'static str,
    /// The provider's name for the model, on a route that has it in the URL.
    pub model_in_path: Option<Name>,
    pub body: Bytes,
    /// The content type of a form. `None` for JSON.
    pub content_type: Option<String>,
    pub reader: ReplyReader,
    /// Some of the reasoning in the prompt may go uncounted, so its size says nothing of later turns.
    pub drops_thinking: bool,
}

impl fmt::Debug for Outgoing {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Outgoing").field("path", &self.path).field("reader", &self.reader).finish_non_exhaustive()
    }
}

impl Request {
    /// Builds the request for this model and provider: translated if need be, and edited. If nothing changes, the body
    /// isn't copied.
    pub fn outgoing(&self, model: &Model, quirks: &ProviderQuirks, edits: &Edits) -> Result<Outgoing, BadRequest> {
        let (route, format) = (self.facts.route, model.format_at(quirks.kind, &self.facts));
        if format != route {
            return self.translated(format, model, quirks, edits)?.fitted(quirks);
        }
        let mut outgoing = self.edited(model, quirks, edits)?;
        outgoing.body = self.without_envelopes(outgoing.body)?;
        if route == Route::Chat {
            outgoing.body = self.fit_own_chat(outgoing.body, model, quirks.kind)?;
        }
        outgoing.fitted(quirks)
    }

    /// `body` is this request's, perhaps edited.
    pub(in crate::dialect) fn without_envelopes(&self, body: Bytes) -> Result<Bytes, BadRequest> {
        Ok(if self.has_envelope { without_envelopes(self.facts.route, body)? } else { body })
    }

    /// Mends what a translation would have, in a chat that may have been written for another vendor.
    fn fit_own_chat(&self, mut body: Bytes, model: &Model, kind: ProviderKind) -> Result<Bytes, BadRequest> {
        if self.longest_call_id > MAX_CALL_ID_BYTES && matches!(kind, ProviderKind::Openai | ProviderKind::Azure) {
            body = shorten_long_ids(body)?;
        }
        Ok(match kind.system_rule(&model.upstream_name) {
            Some(rule) => fit_system_messages(body, rule)?,
            None => body,
        })
    }

    /// Changes the cap as if the caller had asked for this one.
    pub(in crate::dialect) fn set_own_cap(&self, editor: &mut Editor, cap: u64) -> Result<(), BadRequest> {
        dialect_of(self.facts.route).set_cap(editor, cap, &ProviderKind::Compatible.quirks())
    }

    /// Applies the gateway's own changes: the model's upstream name, the cap and the rest of `edits`.
    pub(in crate::dialect) fn edited(
        &self,
        model: &Model,
        quirks: &ProviderQuirks,
        edits: &Edits,
    ) -> Result<Outgoing, BadRequest> {
        let model_name = model.upstream_name_for(&self.facts.model);
        let (route, dialect) = (self.facts.route, dialect_of(self.facts.route));
        let (path, model_in_path) = (dialect.path(), dialect.names_model_in_path().then(|| model_name.into()));
        if let Some(form) = &self.form {
            let fields =
                Vec::from_iter([("model", model_name)].into_iter().chain(form.timed_format(&self.facts, quirks)));
            let (body, reader) = (form.body_with(&fields), ReplyReader::new(&self.facts, None, false));
            let content_type = Some(form.content_type());
            return Ok(Outgoing { route, path, model_in_path, body, content_type, reader, drops_thinking: false });
        }
        let mut editor = Editor::new(self);
        if model_in_path.is_none() && model_name != self.facts.model {
            editor.set("model", quoted(model_name));
        }
        if let Some(cap) = edits.cap.or(self.facts.cap) {
            dialect.set_cap(&mut editor, cap, quirks)?;
        }
        if edits.drop_effort {
            dialect.drop_effort(&mut editor)?;
        } else if let Some(effort) = edits.effort {
            dialect.set_effort(&mut editor, effort)?;
        } else if let Some(cap) = edits.cap {
            dialect.follow_cap(&mut editor, cap)?;
        }
        if edits.drop_sampling {
            dialect.drop_sampling(&mut editor)?;
        }
        let we_ask_for_usage =
            self.facts.stream && !self.asks_for_usage && quirks.ask_stream_usage && dialect.streams_usage_on_request();
        if we_ask_for_usage {
            editor.set_inside("stream_options", "include_usage", "true")?;
        }
        if model_in_path.is_some() {
            dialect.take_out_path_fields(&mut editor, model_name)?;
        }
        let reader = ReplyReader::new(&self.facts, edits.cap, we_ask_for_usage);
        let drops_thinking = editor.drops_thinking;
        Ok(Outgoing { route, path, model_in_path, body: editor.finish(), content_type: None, reader, drops_thinking })
    }
}

impl Outgoing {
    /// Removes or rewrites whatever this kind of provider would refuse.
    fn fitted(mut self, quirks: &ProviderQuirks) -> Result<Self, BadRequest> {
        let (kind, is_json) = (quirks.kind.facts(), self.content_type.is_none());
        if is_json && !self.route.is_gemini() && !kind.rejects.is_empty() {
            self.body = retain_members(&self.body, |key| kind.rejects.iter().all(|name| name.as_bytes() != key))?;
        }
        if let Some(demand) = kind.tool_history.filter(|_| self.route == Route::Chat) {
            self.body = fit_tool_history(self.body, demand)?;
        }
        Ok(self)
    }
}
