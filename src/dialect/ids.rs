//! Finding the ids that name something stored at a provider, in a request or a reply.
//!
//! They are found by their keys, at any depth and on any route, so that a field which moves or is copied by another
//! vendor is still guarded. Only the places that hold the caller's own JSON, such as a tool's schema, are left out.

use std::collections::BTreeMap;

use super::json::{Cursor, Kind, Text};
use super::{BadRequest, Request};
use crate::types::{Feature, Name, Route};

/// Distinct ones, in one request or reply. A history of a million tokens has a few thousand items.
pub const MAX_IDS: usize = 10_000;
/// An entry of a Postgres index holds little more.
const MAX_ID_BYTES: usize = 2048;
/// Gemini names an uploaded file by its URL under this host.
const GEMINI_HOST: &str = "generativelanguage.googleapis.com";

/// What a request does with an id. The later ones ask more of its owner.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum IdUse {
    /// It labels an item that the request holds whole. Clients also make such ids up.
    Label,
    /// It has the provider fetch what is stored.
    Reference,
    /// It continues or asks for a response.
    Response,
}

/// What the value under a key may be.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Slot {
    /// An id, a list of them, or an object with one under `id`.
    Id(IdUse),
    /// An object with an id under `id`. A string here is text, or the name of something public.
    Holder,
    /// A skill's id. The vendor's own skills have plain names.
    Skill,
    /// A URL, which may be that of an uploaded file.
    Url,
    /// The items of a response's input.
    Items,
    /// An object whose keys the caller chooses.
    Map,
    /// An object that a vendor reads as more of the request's own fields.
    Fields,
    /// The caller's own JSON, or a mention that fetches nothing.
    Data,
    Other,
}

impl Slot {
    /// Of a request's top-level field.
    fn of_field(key: &[u8]) -> Self {
        match &*plain(key) {
            b"previousresponseid" => Self::Id(IdUse::Response),
            b"conversation" | b"conversationid" | b"thread" | b"preset" | b"previousrequestid" => {
                Self::Id(IdUse::Reference)
            }
            b"prompt" => Self::Holder,
            b"input" => Self::Items,
            b"extrabody" | b"google" => Self::Fields,
            _ => Self::of_member(key),
        }
    }

    /// Of a member at any depth.
    fn of_member(key: &[u8]) -> Self {
        match key {
            b"type" | b"role" | b"content" | b"text" => Self::Other,
            b"parameters" | b"input_schema" | b"output_schema" | b"schema" | b"json_schema" | b"guided_json" => {
                Self::Data
            }
            b"structured_outputs" | b"input" | b"input_examples" | b"arguments" | b"headers" => Self::Data,
            b"metadata" | b"client_metadata" | b"safeguards" | b"chat_template_kwargs" => Self::Data,
            b"annotations" | b"citations" | b"results" => Self::Data,
            _ => match &*plain(key) {
                b"fileid" | b"fileids" | b"fileuri" | b"container" | b"containerid" | b"cachedcontent" => {
                    Self::Id(IdUse::Reference)
                }
                b"vectorstoreid" | b"vectorstoreids" | b"collectionids" | b"libraryids" => Self::Id(IdUse::Reference),
                b"comparisonresponseid" => Self::Id(IdUse::Label),
                b"audio" | b"voice" => Self::Holder,
                b"skillid" => Self::Skill,
                b"url" | b"imageurl" | b"fileurl" | b"filedata" | b"audiourl" | b"videourl" => Self::Url,
                b"variables" => Self::Map,
                _ => Self::Other,
            },
        }
    }
}

/// Some servers match keys in any case, and Google's take `fileUri` and `file_uri` alike.
fn plain(key: &[u8]) -> smallvec::SmallVec<[u8; 24]> {
    key.iter().filter(|&&byte| byte != b'_').take(24).map(u8::to_ascii_lowercase).collect()
}

#[derive(Default)]
struct Finder(BTreeMap<Name, IdUse>);

impl Request {
    /// Whether the provider adds the call's items to a conversation, which it keeps until that is deleted.
    pub fn has_conversation(&self) -> bool {
        self.facts.features.has(Feature::StoredInput) && self.member("conversation") != b"null"
    }

    /// Every stored id in the request, each once.
    pub fn named_ids(&self) -> Result<Vec<(Name, IdUse)>, BadRequest> {
        let mut finder = Finder::default();
        if self.needs_search() {
            finder.take(&mut Cursor::new(self.body()), Slot::Fields)?;
        }
        // A form spells what is nested as `mask[file_id]`, and a list as `file_ids[]`.
        for (name, content) in self.form.iter().flat_map(|form| form.fields()) {
            let mut keys = name.split(['[', ']']).filter(|key| !key.bytes().all(|byte| byte.is_ascii_digit()));
            if let Some(Slot::Id(usage)) = keys.next_back().map(|key| Slot::of_member(key.as_bytes())) {
                finder.add(&String::from_utf8_lossy(content), usage)?;
            }
        }
        Ok(finder.0.into_iter().collect())
    }

    /// A conversation of text and the caller's own tools, which is the usual call, needs no second pass.
    fn needs_search(&self) -> bool {
        use Feature::{Audio, AudioOutput, Files, ServerTools, StoredInput, Vision};
        let uses = |feature| self.facts.features.has(feature);
        self.may_name_ids
            || !matches!(self.facts.route, Route::Chat | Route::Messages)
            || [StoredInput, Files, Vision, Audio, AudioOutput, ServerTools].into_iter().any(uses)
    }
}

/// For a member that the route doesn't know, with the cursor at its value.
pub(super) fn may_hold_id(value: &Cursor) -> bool {
    let slot = || match value.key() {
        (key, true) => Slot::of_field(&key.bytes()),
        (key, false) => Slot::of_member(&key.bytes()),
    };
    match value.kind() {
        Kind::Null | Kind::Other => false,
        Kind::String => !matches!(slot(), Slot::Data | Slot::Other),
        Kind::Object | Kind::Array => slot() != Slot::Data,
    }
}

/// The containers, files, threads and spoken answers that a reply, or one event of it, speaks of.
pub(super) fn ids_in_reply(json: &[u8]) -> impl Iterator<Item = Name> {
    fn take_reply(finder: &mut Finder, reply: &mut Cursor) -> Result<(), BadRequest> {
        reply.object(|value, key| match key {
            b"response" | b"message" | b"delta" => take_reply(finder, value),
            // A response repeats these from its request, or from a saved prompt.
            b"tools" | b"instructions" => Ok(value.skip()?),
            b"thread" => finder.take(value, Slot::Id(IdUse::Reference)),
            b"prompt" => Ok(value.skip()?),
            _ => finder.take(value, Slot::of_member(key)),
        })
    }
    let mut finder = Finder::default();
    // What was found before a fault still counts.
    let _ = take_reply(&mut finder, &mut Cursor::new(json));
    finder.0.into_iter().filter(|(_, usage)| *usage == IdUse::Reference).map(|(id, _)| id)
}

/// `None` if the text can't be an id: it is empty, too long, or has a control character.
pub fn as_id(text: &str) -> Option<Name> {
    ((1..=MAX_ID_BYTES).contains(&text.len()) && !text.contains(char::is_control)).then(|| text.into())
}

impl Finder {
    fn take(&mut self, value: &mut Cursor, slot: Slot) -> Result<(), BadRequest> {
        match (value.kind(), slot) {
            (_, Slot::Data) | (Kind::Null | Kind::Other, _) => Ok(value.skip()?),
            (Kind::Array, _) => value.array(|element| self.take(element, slot)),
            (Kind::String, _) => self.take_text(value.text_or_empty()?, slot),
            (Kind::Object, Slot::Items) => self.take_item(value),
            (Kind::Object, _) => value.object(|value, key| {
                let inner = match slot {
                    Slot::Fields => Slot::of_field(key),
                    Slot::Map => Slot::Other,
                    Slot::Id(usage) if is_id_key(key) => Slot::Id(usage),
                    Slot::Holder if is_id_key(key) => Slot::Id(IdUse::Reference),
                    _ => Slot::of_member(key),
                };
                self.take(value, inner)
            }),
        }
    }

    fn take_text(&mut self, text: Text, slot: Slot) -> Result<(), BadRequest> {
        match slot {
            Slot::Id(usage) => self.add(&text.decode(), usage),
            Slot::Skill if text.decode().starts_with("skill_") => self.add(&text.decode(), IdUse::Reference),
            // Anything longer is inline data.
            Slot::Url if text.raw.len() <= 6 * MAX_ID_BYTES => match text.decode() {
                url if is_gemini_file(&url) => self.add(&url, IdUse::Reference),
                _ => Ok(()),
            },
            _ => Ok(()),
        }
    }

    /// An item that brings no substance of its own has the provider fetch it by its id.
    fn take_item(&mut self, item: &mut Cursor) -> Result<(), BadRequest> {
        let (mut id, mut is_reference, mut is_whole) = (Text::EMPTY, false, false);
        item.object(|value, key| {
            let has_value = value.kind() != Kind::Null;
            is_whole |= has_value && matches!(key, b"role" | b"call_id" | b"encrypted_content" | b"tools");
            match key {
                b"type" => is_reference = *value.text_or_empty()?.bytes() == *b"item_reference",
                b"id" => id = value.text_or_empty()?,
                _ if is_id_key(key) => self.take(value, Slot::Id(IdUse::Reference))?,
                _ => self.take(value, Slot::of_member(key))?,
            }
            Ok::<_, BadRequest>(())
        })?;
        self.add(&id.decode(), if is_whole && !is_reference { IdUse::Label } else { IdUse::Reference })
    }

    fn add(&mut self, written: &str, usage: IdUse) -> Result<(), BadRequest> {
        let written = written.trim();
        let is_public_url = ["http://", "https://", "data:"].iter().any(|scheme| written.starts_with(scheme));
        if written.is_empty() || usage != IdUse::Response && is_public_url && !is_gemini_file(written) {
            return Ok(());
        }
        let id = as_id(without_location(written)).ok_or_else(|| {
            BadRequest::in_body(format_args!(
                "has a stored id of over {MAX_ID_BYTES} bytes, or with a control character"
            ))
        })?;
        let known = self.0.entry(id).or_insert(usage);
        *known = usage.max(*known);
        if self.0.len() > MAX_IDS {
            return Err(BadRequest::in_body(format_args!("names more than {MAX_IDS} stored ids")));
        }
        Ok(())
    }
}

fn is_id_key(key: &[u8]) -> bool {
    key.eq_ignore_ascii_case(b"id")
}

fn is_gemini_file(url: &str) -> bool {
    url::Url::parse(url).is_ok_and(|url| url.host_str() == Some(GEMINI_HOST) && url.path().contains("/files/"))
}

/// Google's `files/abc` and `cachedContents/abc` may also be written with a host or a project before them.
fn without_location(id: &str) -> &str {
    let collections = if is_gemini_file(id) { "/files/" } else { "/cachedContents/" };
    let Some(start) = id.rfind(collections) else { return id };
    let name = &id[start + 1..];
    let end = name[collections.len() - 1..].find([':', '?', '#', '/']);
    end.map_or(name, |end| &name[..collections.len() - 1 + end])
}

#[cfg(test)]
mod tests;
