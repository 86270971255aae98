//! Finding the ids in a request that name something stored at a provider, so that their owners can be checked.
//!
//! Ids are found by their keys, at any depth and on any route, so a field is still checked if it moves or another
//! vendor copies it. Only the places that hold the caller's own JSON, such as a tool's schema, are skipped.

mod made;
mod slot;

use std::collections::BTreeMap;
use std::fmt;

use percent_encoding::percent_decode_str;
use url::Url;

pub use self::made::ListedIds;
pub(super) use self::made::made_in;
use self::slot::{IdSlot, MAX_ID_BYTES};
pub use self::slot::{IdUse, MAX_IDS, as_id};
pub(super) use self::slot::{may_hold_id, plain_key};
use super::json::{Cursor, Kind, Text};
use super::translate::{ids_in_envelopes, is_our_id};
use super::{BadRequest, Request};
use crate::facts::{Feature, Route};
use crate::types::Name;

const MAX_BYTES_OF_IDS: usize = 2 << 20;
/// The id that OpenAI's Agents SDK puts on every item that came from a chat model. It names nothing.
const PLACEHOLDER_ID: &str = "__fake_id__";
/// Gemini names an uploaded file by its URL under this host.
const GEMINI_HOST: &str = "generativelanguage.googleapis.com";

#[derive(Default)]
struct IdFinder {
    ids: BTreeMap<Name, IdUse>,
    bytes: usize,
}

impl Request {
    /// Whether the provider adds the call's items to a conversation, which it keeps until that is deleted.
    pub fn has_conversation(&self) -> bool {
        self.facts.features.has(Feature::StoredInput) && self.member("conversation") != b"null"
    }

    /// Every stored id in the request, each once.
    pub fn named_ids(&self) -> Result<Vec<(Name, IdUse)>, BadRequest> {
        let mut finder = IdFinder::default();
        if self.needs_id_search() {
            let slot = if self.facts.route == Route::Rerank { IdSlot::RerankFields } else { IdSlot::Fields };
            finder.take(&mut Cursor::new(self.body()), slot)?;
        }
        if self.has_envelope {
            ids_in_envelopes(self.body()).try_for_each(|id| finder.add(&id, IdUse::Label))?;
        }
        // A form writes a nested field as `mask[file_id]`, and a list as `file_ids[]`.
        for (name, content) in self.form.iter().flat_map(|form| form.fields()) {
            let mut keys = name.split(['[', ']']).filter(|key| !key.bytes().all(|byte| byte.is_ascii_digit()));
            if let Some(IdSlot::Id(usage)) = keys.next_back().map(|key| IdSlot::of_member(key.as_bytes())) {
                finder.add(&String::from_utf8_lossy(content), usage)?;
            }
        }
        Ok(finder.ids.into_iter().collect())
    }

    /// Whether the body may hold stored ids, and so needs a second pass. The usual call, with only text and the
    /// caller's own tools, doesn't.
    pub fn needs_id_search(&self) -> bool {
        use Feature::{Audio, AudioOutput, Files, ServerTools, StoredInput, Vision};
        let uses = |feature| self.facts.features.has(feature);
        self.may_name_ids
            || self.has_envelope
            || !matches!(self.facts.route, Route::Chat | Route::Messages | Route::GenerateContent)
            || [StoredInput, Files, Vision, Audio, AudioOutput, ServerTools].into_iter().any(uses)
    }
}

impl IdFinder {
    fn take(&mut self, value: &mut Cursor, slot: IdSlot) -> Result<(), BadRequest> {
        match (value.kind(), slot) {
            (_, IdSlot::Data) | (Kind::Null | Kind::Other, _) => Ok(value.skip()?),
            (Kind::Array, _) => value.array(|element| self.take(element, slot)),
            (Kind::String, _) => self.take_text(value.text_or_empty()?, slot),
            (Kind::Object, IdSlot::Items) => self.take_item(value),
            (Kind::Object, _) => value.object(|value, key| {
                let inner = match slot {
                    IdSlot::RerankFields if matches!(key, b"documents" | b"texts" | b"query") => IdSlot::Document,
                    IdSlot::Fields | IdSlot::RerankFields => IdSlot::of_field(key),
                    IdSlot::Document if !matches!(key, b"content" | b"image" | b"image_url") => IdSlot::Data,
                    IdSlot::Map => IdSlot::Other,
                    IdSlot::FunctionResult if key == b"response" => IdSlot::Data,
                    // Vertex AI Search names what it searches by a data store, or by an engine.
                    IdSlot::Id(usage) if is_id_key(key) || key == b"engine" => IdSlot::Id(usage),
                    // The provider stores a thread under the id of its last message.
                    IdSlot::Id(_) if key == b"previous_message_id" => IdSlot::Id(IdUse::Response),
                    IdSlot::Holder if is_id_key(key) => IdSlot::Id(IdUse::Reference),
                    _ => IdSlot::of_member(key),
                };
                self.take(value, inner)
            }),
        }
    }

    fn take_text(&mut self, text: Text, slot: IdSlot) -> Result<(), BadRequest> {
        match slot {
            IdSlot::Id(usage) => self.add(&text.decode(), usage),
            IdSlot::Skill if text.decode().starts_with("skill_") => self.add(&text.decode(), IdUse::Reference),
            // A longer value is inline data and not a URL. An escape takes up to six bytes for one character.
            IdSlot::Url if text.raw.len() <= 6 * MAX_ID_BYTES => match text.decode() {
                url if (url.contains("://") || url.starts_with("files/")) && googles_name(&url).is_some() => {
                    self.add(&url, IdUse::Reference)
                }
                _ => Ok(()),
            },
            _ => Ok(()),
        }
    }

    /// Reads one input item. If it has no content of its own, its id is a reference that the provider will fetch.
    fn take_item(&mut self, item: &mut Cursor) -> Result<(), BadRequest> {
        let (mut id, mut kind, mut is_whole, mut has_words) = (Text::EMPTY, Text::EMPTY, false, false);
        item.object(|value, key| {
            is_whole |= value.kind() != Kind::Null && matches!(key, b"role" | b"call_id" | b"tools");
            has_words |= matches!(key, b"summary" | b"content" | b"encrypted_content") && has_anything(value);
            match key {
                b"type" => kind = value.text_or_empty()?,
                b"id" => id = value.text_or_empty()?,
                _ if is_id_key(key) => self.take(value, IdSlot::Id(IdUse::Reference))?,
                _ => self.take(value, IdSlot::of_member(key))?,
            }
            Ok::<_, BadRequest>(())
        })?;
        let is_whole = match &*kind.bytes() {
            b"item_reference" => false,
            b"reasoning" | b"compaction" => has_words,
            _ => is_whole,
        };
        match id.decode() {
            id if id == PLACEHOLDER_ID || is_our_id("rs", id.as_bytes()) => Ok(()),
            id => self.add(&id, if is_whole { IdUse::Label } else { IdUse::Reference }),
        }
    }

    fn add(&mut self, written: &str, usage: IdUse) -> Result<(), BadRequest> {
        let written = written.trim();
        let googles = googles_name(written).filter(|_| usage != IdUse::Response);
        let is_public_url = ["http://", "https://", "data:"].iter().any(|scheme| written.starts_with(scheme));
        if written.is_empty() || usage != IdUse::Response && is_public_url && googles.is_none() {
            return Ok(());
        }
        let refusal = |what: fmt::Arguments| BadRequest::in_body(format_args!("has {what}"));
        let id = as_id(googles.as_deref().unwrap_or(written)).ok_or_else(|| {
            refusal(format_args!("a stored id of over {MAX_ID_BYTES} bytes, or with a control character"))
        })?;
        let known = self.ids.entry(id).or_insert_with_key(|id| {
            self.bytes += id.len();
            usage
        });
        *known = usage.max(*known);
        if self.ids.len() > MAX_IDS || self.bytes > MAX_BYTES_OF_IDS {
            return Err(refusal(format_args!(
                "more than {MAX_IDS} stored ids, or over {MAX_BYTES_OF_IDS} bytes of them"
            )));
        }
        Ok(())
    }
}

/// Whether the value is a non-empty string or list. Only its first bytes are looked at.
fn has_anything(value: &Cursor) -> bool {
    match value.rest() {
        [b'"', next, ..] => *next != b'"',
        [b'[', inside @ ..] => !inside.trim_ascii_start().starts_with(b"]"),
        _ => false,
    }
}

fn is_id_key(key: &[u8]) -> bool {
    key.eq_ignore_ascii_case(b"id")
}

/// The plain name of a resource at Google, `files/abc` or `cachedContents/abc`. It may be written as a URL, or with a
/// project's prefix.
fn googles_name(written: &str) -> Option<String> {
    // The host is compared as text, since parsing an international one is slow.
    let path = match written.split_once("://") {
        Some((_, rest)) => {
            let (authority, path) = rest.split_once('/')?;
            let host = authority.rsplit('@').next()?.split(':').next()?;
            host.trim_end_matches('.').eq_ignore_ascii_case(GEMINI_HOST).then_some(path)?
        }
        None => written.contains('/').then_some(written)?,
    };
    let url = Url::parse(&format!("https://host/{path}")).ok()?;
    let path = percent_decode_str(url.path()).decode_utf8_lossy();
    let mut segments = path.split('/').filter(|segment| !segment.is_empty());
    let collection = segments.find(|segment| matches!(*segment, "files" | "cachedContents"))?;
    Some(format!("{collection}/{}", segments.next()?.split(':').next()?))
}

#[cfg(test)]
mod tests;
