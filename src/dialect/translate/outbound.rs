//! Translating a request on its way to the provider.

use super::inbound::Translation;
use super::registry::format_of;
use super::reply::{Head, ReplySettings};
use super::request::{NeutralRequest, OutputFormat, Target, no_equal};
use crate::dialect::json::JsonWriter;
use crate::dialect::{BadRequest, Outgoing, Request};
use crate::facts::{Edits, Feature, Route};
use crate::pricing::Model;
use crate::vendors::ProviderQuirks;

/// The formats that a request can't be put in, each with the reason.
#[derive(Debug, Default)]
pub struct Untranslatable(Vec<(Route, BadRequest)>);

impl Untranslatable {
    pub fn check(&self, format: Route) -> Result<(), BadRequest> {
        self.0.iter().find(|(its, _)| *its == format).map_or(Ok(()), |(_, reason)| Err(reason.clone()))
    }
}

impl Request {
    /// Finds the formats in which something that the caller depends on would be lost. It takes one pass over the body.
    pub fn find_untranslatable(&self) -> Untranslatable {
        let neutral = self.read_neutral();
        let reason = |format| neutral.as_ref().map_err(Clone::clone).and_then(|it| self.check_format(it, format)).err();
        Untranslatable(Route::FORMATS.into_iter().filter_map(|format| Some((format, reason(format)?))).collect())
    }

    /// Writes the request in another format, with the gateway's edits.
    pub(in crate::dialect) fn translated(
        &self,
        to: Route,
        model: &Model,
        quirks: &ProviderQuirks,
        edits: &Edits,
    ) -> Result<Outgoing, BadRequest> {
        let (format, facts, mut neutral) = (format_of(to), self.facts(), self.read_neutral()?);
        self.check_format(&neutral, to)?;
        let effort = model.translated_effort(facts, to, edits.effort);
        let target = Target { model, kind: quirks.kind, facts, user: self.user(), effort };
        let edits = Edits { cap: edits.cap, effort, ..Edits::default() };
        let may_grow = neutral.conversation.has_unsettled_reasoning();
        let fitted = neutral.fit(target, &(format.rules)(target));

        // The options are edited on their own, so that the prompt is written once and never read again.
        let mut options = JsonWriter::for_request(0);
        (format.write_options)(&neutral, target, options.begin_object().key("model").text(&facts.model));
        options.end_object();
        let mut outgoing = Request::read_options(to, options.finish())?.edited(model, quirks, &edits)?;
        // Text can double when it is quoted. Growing would copy it all, and unwritten pages take no memory.
        let mut body = JsonWriter::for_request(outgoing.body.len() + 2 * self.body().len());
        (format.write_prompt)(&neutral, target, body.reopen(&outgoing.body));
        body.end_object();
        outgoing.body = body.finish();
        outgoing.drops_thinking |= may_grow;

        let shows_reasoning = neutral.options.shows_reasoning;
        let returns_reasoning = shows_reasoning || facts.features.has(Feature::Tools);
        let settings = ReplySettings { fitted, shows_reasoning, returns_reasoning };
        let model = model.upstream_name_for(&facts.model).into();
        let head = Head { model, seed: fastrand::u64(..), wants_stream_usage: self.asks_for_usage, ..Head::default() };
        outgoing.reader.translate(Translation::new(to, facts.route, settings, head), facts.features);
        Ok(outgoing)
    }

    fn read_neutral(&self) -> Result<NeutralRequest<'_>, BadRequest> {
        match self.facts().route {
            _ if self.facts().n == 1 => (format_of(self.facts().route).read_request)(self),
            Route::GenerateContent => Err(no_equal("candidateCount", "above 1 ")),
            _ => Err(no_equal("n", "above 1 ")),
        }
    }

    fn check_format(&self, neutral: &NeutralRequest, to: Route) -> Result<(), BadRequest> {
        let (format, facts) = (format_of(to), self.facts());
        if let Some(media) = neutral.conversation.media().find(|media| !(format.takes_media)(media)) {
            let (kind, media_type) = (media.part_type, &media.media_type[..media.media_type.floor_char_boundary(64)]);
            let place = if media.is_inline() { "" } else { " at a URL" };
            return Err(no_equal(self.input_name(), format_args!("holds a `{kind}` of {media_type}{place}, which ")));
        }
        if let (OutputFormat::Json(field, word), false) = (&neutral.options.format, format.takes_free_json) {
            return Err(no_equal(field, format_args!("asks for `{word}` with no schema, which ")));
        }
        let is_usual = facts.service_tier.as_deref().is_none_or(|it| matches!(it, "auto" | "default" | "standard"));
        match is_usual || facts.route.is_openai() && to.is_openai() {
            true => Ok(()),
            false => Err(no_equal("service_tier", "")),
        }
    }
}
