//! Carrying one vendor's signed reasoning through a caller that speaks another's format.
//!
//! A model that calls tools needs its reasoning back on the next turn, with the signature that its vendor gave it. Every
//! format has an opaque field that clients return untouched, so that is where the reasoning goes, in an envelope. The
//! gateway keeps nothing. An envelope is the caller's text, so only its strings are used, and never as JSON.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD_INDIFFERENT, URL_SAFE_NO_PAD_INDIFFERENT};
use memchr::memmem;
use serde::{Deserialize, Serialize};

use crate::dialect::json::{Cursor, Json};

const MAGIC: &[u8] = b"spendgate";
/// How every envelope starts: `MAGIC` in base64. An envelope is base64 because Google's SDKs decode the field.
const MARKER: &[u8] = b"c3BlbmRnYXRl";

/// What follows the prefix in an id of ours. A provider's has hex digits there.
pub const OUR_ID: &str = "_sg";

/// Google documents this signature for a call that its own model didn't make.
pub const NO_THOUGHT_SIGNATURE: &str = "skip_thought_signature_validator";

/// One piece of a model's reasoning, as its provider needs it back.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Seal {
    /// Anthropic's `thinking` block. `stamp` is a hash of who signed it, and of the conversation before it.
    Thinking { text: String, signature: String, stamp: u64 },
    /// Anthropic's `redacted_thinking` block.
    Redacted { data: String, stamp: u64 },
    /// OpenAI's `reasoning` item.
    Encrypted { id: String, content: String, stamp: u64 },
    /// The signature on the first of Gemini's tool calls.
    Thought(String),
    /// Chat's `reasoning_content`. In an envelope it is empty, since the caller has the text beside that.
    Unsigned(String),
}

impl Seal {
    pub fn stamp(&mut self) -> Option<&mut u64> {
        match self {
            Self::Thinking { stamp, .. } | Self::Redacted { stamp, .. } | Self::Encrypted { stamp, .. } => Some(stamp),
            Self::Thought(_) | Self::Unsigned(_) => None,
        }
    }
}

pub fn to_envelope(seals: &[Seal]) -> String {
    let mut bytes = MAGIC.to_vec();
    serde_json::to_writer(&mut bytes, seals).expect("strings always serialize");
    STANDARD.encode(bytes)
}

/// Whether the inside of a JSON string, or any bytes that start with it, are an envelope.
pub fn is_envelope(raw: &[u8]) -> bool {
    raw.starts_with(MARKER)
}

/// Whether an envelope starts with Claude's thinking, which is signed together with everything before it.
pub fn has_claudes_seal(raw: &[u8]) -> bool {
    matches!(first_kind(raw).as_ref(), Some(b"thi" | b"red"))
}

/// The ids of OpenAI's items in all the envelopes of a body.
pub fn ids_in_envelopes(body: &[u8]) -> impl Iterator<Item = String> {
    let starts = memmem::find_iter(body, MARKER).filter(|&at| body[..at].ends_with(b"\"") && has_ids(&body[at..]));
    let fields = starts.filter_map(|at| Json::take(&mut Cursor::new(&body[at - 1..])).ok());
    let seals = fields.flat_map(|field| from_envelope(field, String::new));
    seals.filter_map(|seal| if let Seal::Encrypted { id, .. } = seal { Some(id) } else { None })
}

fn has_ids(raw: &[u8]) -> bool {
    first_kind(raw) == Some(*b"enc")
}

/// The first three letters of the name of an envelope's first seal, found without decoding the rest.
fn first_kind(raw: &[u8]) -> Option<[u8; 3]> {
    STANDARD.decode(raw.strip_prefix(MARKER)?.get(4..8)?).ok()?.try_into().ok()
}

/// Whether the gateway made an id with this prefix, for a translated reply. No provider has anything stored under it.
pub fn is_our_id(prefix: &str, id: &[u8]) -> bool {
    id.strip_prefix(prefix.as_bytes()).is_some_and(|rest| rest.starts_with(OUR_ID.as_bytes()))
}

/// The seals in a field. Another vendor's own signature, or a damaged envelope, has none. `shown` gives the text that
/// came back beside it.
pub fn from_envelope(field: Json, shown: impl Fn() -> String) -> Vec<Seal> {
    let open = || {
        let base64 = Some(field.text()).filter(|text| is_envelope(text.raw))?.bytes();
        let bytes =
            STANDARD_NO_PAD_INDIFFERENT.decode(&base64).or_else(|_| URL_SAFE_NO_PAD_INDIFFERENT.decode(&base64));
        serde_json::from_slice::<Vec<Seal>>(bytes.ok()?.strip_prefix(MAGIC)?).ok()
    };
    let mut seals = open().unwrap_or_default();
    // An id is sent only with its ciphertext, and only from an envelope that `ids_in_envelopes` shows to be checked.
    seals.retain(|seal| match seal {
        Seal::Encrypted { content, .. } => !content.trim().is_empty() && has_ids(field.text().raw),
        _ => true,
    });
    if let [Seal::Unsigned(text)] = &mut seals[..] {
        *text = shown();
    }
    seals
}
