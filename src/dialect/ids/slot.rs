//! Which keys may hold a stored id, and what an id may look like.

use crate::dialect::json::{Cursor, Kind};
use crate::types::Name;

/// The most distinct ids in one request or reply. A history of a million tokens has a few thousand items.
pub const MAX_IDS: usize = 10_000;

/// The longest id. An entry of a Postgres index can't be much longer.
pub(super) const MAX_ID_BYTES: usize = 2048;

/// What a request does with an id. A later variant gets a stricter check of ownership.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum IdUse {
    /// The id labels an item whose content is in the request. Clients also make such ids up.
    Label,
    /// The id makes the provider fetch what it has stored.
    Reference,
    /// The id names a response, which the request continues or retrieves.
    Response,
}

/// What the value under a key may hold, as far as stored ids go.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum IdSlot {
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
    /// An object whose keys the caller chooses, so they say nothing of its values.
    Map,
    /// An object whose members a vendor reads as further top-level fields.
    Fields,
    /// The top-level fields of a rerank.
    RerankFields,
    /// A rerank's document or query. All but its content parts and its image is the caller's own JSON.
    Document,
    /// The result of one of Gemini's functions, whose `response` is the caller's own JSON.
    FunctionResult,
    /// The caller's own JSON, or a mention of an id that fetches nothing. It is not searched.
    Data,
    Other,
}

impl IdSlot {
    /// Classifies a top-level field of the request by its key.
    pub(super) fn of_field(key: &[u8]) -> Self {
        match &*plain_key(key) {
            b"previousresponseid" => Self::Id(IdUse::Response),
            b"conversation" | b"conversationid" | b"thread" | b"previousrequestid" => Self::Id(IdUse::Reference),
            b"prompt" => Self::Holder,
            b"input" => Self::Items,
            b"labels" => Self::Data,
            b"extrabody" | b"google" => Self::Fields,
            _ => Self::of_member(key),
        }
    }

    /// Classifies a member at any depth by its key.
    pub(super) fn of_member(key: &[u8]) -> Self {
        match key {
            b"type" | b"role" | b"content" | b"text" => Self::Other,
            b"parameters" | b"input_schema" | b"output_schema" | b"schema" | b"json_schema" | b"guided_json" => {
                Self::Data
            }
            b"structured_outputs" | b"input" | b"input_examples" | b"arguments" | b"headers" => Self::Data,
            b"metadata" | b"client_metadata" | b"safeguards" | b"chat_template_kwargs" => Self::Data,
            b"annotations" | b"citations" | b"results" => Self::Data,
            _ => match &*plain_key(key) {
                b"fileid" | b"fileids" | b"fileuri" | b"container" | b"containerid" | b"cachedcontent" => {
                    Self::Id(IdUse::Reference)
                }
                b"vectorstoreid" | b"vectorstoreids" | b"collectionids" | b"libraryids" => Self::Id(IdUse::Reference),
                b"filesearchstorenames" | b"ragcorpus" | b"ragcorpora" | b"datastore" | b"vertexaisearch" => {
                    Self::Id(IdUse::Reference)
                }
                b"functioncall" | b"functiondeclarations" | b"responseschema" | b"responsejsonschema" => Self::Data,
                b"functionresponse" => Self::FunctionResult,
                b"comparisonresponseid" | b"previousmessageid" => Self::Id(IdUse::Label),
                b"audio" | b"voice" => Self::Holder,
                b"skillid" => Self::Skill,
                b"url" | b"imageurl" | b"fileurl" | b"filedata" | b"audiourl" | b"videourl" => Self::Url,
                b"variables" => Self::Map,
                _ => Self::Other,
            },
        }
    }
}

/// The key in lower case, without underscores. Some servers match keys in any case, and Google's accept both `fileUri`
/// and `file_uri`.
pub(in crate::dialect) fn plain_key(key: &[u8]) -> smallvec::SmallVec<[u8; 24]> {
    key.iter().filter(|&&byte| byte != b'_').take(24).map(u8::to_ascii_lowercase).collect()
}

/// Whether a member that the route doesn't know may hold a stored id. The cursor is at the member's value.
pub(in crate::dialect) fn may_hold_id(value: &Cursor) -> bool {
    let slot = || match value.key() {
        (key, true) => IdSlot::of_field(&key.bytes()),
        (key, false) => IdSlot::of_member(&key.bytes()),
    };
    match value.kind() {
        Kind::Null | Kind::Other => false,
        Kind::String => !matches!(slot(), IdSlot::Data | IdSlot::Other),
        Kind::Object | Kind::Array => slot() != IdSlot::Data,
    }
}

/// The text as an id, or `None` if it is empty, too long, or has a control character.
pub fn as_id(text: &str) -> Option<Name> {
    ((1..=MAX_ID_BYTES).contains(&text.len()) && !text.contains(char::is_control)).then(|| text.into())
}
