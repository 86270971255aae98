//! A request's body, and what one pass over it found.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use bytes::Bytes;

use super::field::FieldKind;
use super::layout::Layout;
use crate::dialect::BadRequest;
use crate::dialect::json::{ByteRange, Cursor};
use crate::dialect::media::MultipartForm;
use crate::facts::{CallFacts, Feature};
use crate::types::Name;

/// The position of a top-level member that the route knows.
#[derive(Clone, Debug)]
pub(super) struct KnownMember {
    pub name: &'static str,
    pub field: FieldKind,
    pub key_start: usize,
    pub value: ByteRange,
}

/// A request that has been read. Clones share its body.
#[derive(Clone)]
pub struct Request {
    pub(super) body: Bytes,
    pub(in crate::dialect) facts: CallFacts,
    /// The form, if the request came as one. `body` is then its fields as JSON.
    pub(in crate::dialect) form: Option<Arc<MultipartForm>>,
    pub(super) members: Vec<KnownMember>,
    pub(super) user: Option<Name>,
    pub(super) stored_ids: Option<Vec<Name>>,
    pub(in crate::dialect) asks_for_usage: bool,
    /// It has reasoning from a translated reply, which its own format's provider would refuse.
    pub(in crate::dialect) has_envelope: bool,
    pub(super) longest_call_id: usize,
    /// Where its turns lie. `None` for a prompt that can't become a known prefix.
    pub(in crate::dialect) layout: Option<Arc<Layout>>,
    /// A turn refers to a deferred tool, which makes the provider read that tool's definition.
    pub(in crate::dialect) loads_tools: bool,
    /// A field that the route doesn't know may hold a stored id.
    pub(in crate::dialect) may_name_ids: bool,
    /// A bound on the input tokens that aren't in this body, to be added to any count of it.
    pub(in crate::dialect) unseen_tokens: u64,
    pub(in crate::dialect) repeated: Option<Box<RepeatedInput>>,
}

/// Input that the model reads more often than the body has it, as a reranker reads its query with each document.
#[derive(Clone)]
pub struct RepeatedInput {
    /// The fields that are read again.
    pub fields: &'static [&'static str],
    /// How many more times they are read.
    pub times: u64,
    /// A bound on all the tokens that this adds. It is already a part of `text_bound`.
    pub most_tokens: u64,
}

impl Request {
    /// The JSON of a field that the route knows, or `null` if it is absent.
    pub(in crate::dialect) fn member(&self, name: &str) -> &[u8] {
        self.members
            .iter()
            .find(|member| member.name == name)
            .map_or(b"null", |member| &self.body[member.value.clone()])
    }

    /// Whether the body has a field that the route knows, even as null.
    pub(in crate::dialect) fn has_member(&self, name: &str) -> bool {
        self.members.iter().any(|member| member.name == name)
    }

    pub(in crate::dialect) fn require(&self, name: &str) -> Result<(), BadRequest> {
        if self.member(name) == b"null" { Err(BadRequest::in_field(name, "is required")) } else { Ok(()) }
    }

    /// The decoded text of a field, or the empty string if it isn't a string.
    pub(in crate::dialect) fn text(&self, name: &str) -> Cow<'_, str> {
        Cursor::new(self.member(name)).text_or_empty().unwrap_or_default().decode()
    }

    /// Whether the provider stores the response, so that it can be retrieved later.
    pub fn is_stored(&self) -> bool {
        self.member("store") != b"false" || self.facts.features.has(Feature::Background)
    }

    pub fn facts(&self) -> &CallFacts {
        &self.facts
    }

    pub fn body(&self) -> &Bytes {
        &self.body
    }

    /// The end user that the body names: the first of `safety_identifier`, `user` and `metadata.user_id` that has any
    /// text. A value far too long for a name is truncated.
    pub fn user(&self) -> Option<&str> {
        self.user.as_deref()
    }

    /// The ids of the stored input, or `None` if some of it has no id by which to find its size.
    pub fn stored_ids(&self) -> Option<&[Name]> {
        self.stored_ids.as_deref()
    }

    pub fn unseen_tokens(&self) -> u64 {
        self.unseen_tokens
    }

    /// The name of the field that holds the conversation.
    pub(in crate::dialect) fn input_name(&self) -> &'static str {
        self.members.iter().find(|member| member.field == FieldKind::Input).map_or("input", |member| member.name)
    }
}

/// Leaves out the body, so that no prompt can reach a log.
impl fmt::Debug for Request {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Request").field("facts", &self.facts).finish_non_exhaustive()
    }
}
