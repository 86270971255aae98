//! The counts and features that are collected while a request is read.

use super::bounds::{Bound, BoundCounts};
use super::layout::{Layout, MIN_KNOWABLE_BYTES};
use super::pairing::Pairing;
use super::walk::{ConversationItem, ItemRole, PieceKind, WalkEvent};
use crate::dialect::json::{ByteRange, Cursor, Kind, Malformed, Text};
use crate::dialect::translate::{has_claudes_seal, is_envelope};
use crate::dialect::{BadRequest, ids};
use crate::facts::{Feature, Features, Images, Route};
use crate::types::Name;

/// A call with more stored ids than this counts as having stored input of unknown size.
const MAX_STORED_IDS: usize = 4096;

#[derive(Default)]
pub struct InputTally<'v> {
    pub features: Features,
    pub images: Images,
    /// A bound on the duration of the request's inline audio.
    pub audio_ms: u64,
    /// Bytes of the body that are not text for the model: inline media, and the digits of token ids.
    pub other_bytes: usize,
    /// Tokens that don't appear as text in the body: token ids, and the hidden prompts of tools.
    pub known_tokens: u64,
    pub(super) counts: BoundCounts,
    stored_ids: Vec<Name>,
    has_unsized_input: bool,
    pub(super) stores_more_than_reasoning: bool,
    pub(super) loads_tools: bool,
    /// Some reasoning is from a translated reply.
    pub has_envelope: bool,
    /// The bytes of the longest id of a tool call.
    pub(super) longest_call_id: usize,
    pub pairing: Pairing,
    pub last_role: Option<ItemRole>,
    pub(super) may_name_ids: bool,
    /// The prompt's layout so far. It is dropped as soon as the prompt proves unable to become a known prefix.
    pub(super) layout: Option<Layout>,
    /// The visitor of a walk. It is set only while a call is being measured or shortened.
    visit: Option<&'v mut dyn FnMut(WalkEvent)>,
}

impl<'v> InputTally<'v> {
    pub(super) fn for_body(route: Route, bytes: usize) -> Self {
        let has_turns = matches!(route, Route::Chat | Route::Responses | Route::Messages | Route::GenerateContent);
        Self { layout: (has_turns && bytes >= MIN_KNOWABLE_BYTES).then(Layout::default), ..Self::default() }
    }

    pub(super) fn visiting(visit: &'v mut dyn FnMut(WalkEvent)) -> Self {
        Self { visit: Some(visit), ..Self::default() }
    }

    pub(super) fn take_stored_ids(&mut self) -> Option<Vec<Name>> {
        (!self.has_unsized_input).then(|| std::mem::take(&mut self.stored_ids))
    }

    /// Counts one more of something, and refuses the request at once if that is too many.
    #[inline]
    pub fn count(&mut self, bound: Bound) -> Result<(), BadRequest> {
        self.counts.add(bound)
    }

    #[inline]
    fn show(&mut self, found: WalkEvent) {
        if let Some(visit) = &mut self.visit {
            visit(found);
        }
    }

    pub fn note(&mut self, span: ByteRange, kind: PieceKind) {
        self.show(WalkEvent::Piece(span, kind));
    }

    /// Consumes a value that isn't conversation text, but that the model may read in some form.
    pub fn data(&mut self, value: &mut Cursor) -> Result<(), Malformed> {
        let start = value.position();
        self.may_name_ids |= ids::may_hold_id(value);
        if value.non_null()?.is_some() {
            self.note(value.since(start), PieceKind::Data);
        }
        Ok(())
    }

    /// Consumes a value that should be a string of conversation text.
    pub fn prose(&mut self, value: &mut Cursor) -> Result<(), Malformed> {
        if value.kind() != Kind::String {
            return self.data(value);
        }
        self.string(value, PieceKind::Prose).map(drop)
    }

    /// Consumes a value that should be a string, and returns it.
    pub fn string<'a>(&mut self, value: &mut Cursor<'a>, kind: PieceKind) -> Result<Text<'a>, Malformed> {
        let inside = value.position() + 1;
        let text = value.text_or_empty()?;
        self.note(inside..inside + text.raw.len(), kind);
        if kind == PieceKind::Sealed {
            self.note_envelope(text);
        }
        Ok(text)
    }

    /// Records a field that may hold the reasoning of a translated reply.
    pub fn note_envelope(&mut self, field: Text) {
        self.has_envelope |= is_envelope(field.raw);
        if has_claudes_seal(field.raw) {
            self.signed();
        }
    }

    /// Consumes a token id, which counts as one token.
    pub fn token_id(&mut self, value: &mut Cursor) -> Result<(), Malformed> {
        // One more byte for its comma, or for the bracket that ends the list.
        self.other_bytes += value.raw()?.len() + 1;
        self.known_tokens += 1;
        Ok(())
    }

    /// Records input that the provider has stored or encrypted, under its id if it has one.
    pub fn stored(&mut self, id: Option<Name>) {
        self.stores_more_than_reasoning = true;
        self.sealed_reasoning(id);
    }

    /// Records encrypted reasoning that the caller has sent back, under its id if it has one.
    pub fn sealed_reasoning(&mut self, id: Option<Name>) {
        self.features.insert(Feature::StoredInput);
        match id {
            Some(id) if self.stored_ids.len() < MAX_STORED_IDS => self.stored_ids.push(id),
            _ => self.has_unsized_input = true,
        }
    }

    /// Marks the prompt as unable to become a known prefix, since the same bytes may make another input next time: it
    /// is truncated or edited, or has a URL or a stored prompt.
    pub fn never_known(&mut self) {
        self.layout = None;
    }

    /// Leaves bytes out of the prompt's hash, since clients change them from turn to turn at no cost.
    pub fn ignore(&mut self, span: ByteRange) {
        self.lay_out(|layout| layout.ignore(span));
    }

    /// Leaves a whole member out of the prompt's hash. The range starts at its key.
    pub fn ignore_member(&mut self, member: ByteRange) {
        self.lay_out(|layout| layout.ignore_member(member));
    }

    #[inline]
    fn lay_out(&mut self, note: impl FnOnce(&mut Layout) -> Option<()>) {
        if self.layout.as_mut().is_some_and(|layout| note(layout).is_none()) {
            self.never_known();
        }
    }

    pub fn file(&mut self, part: ByteRange) {
        self.features.insert(Feature::Files);
        self.show(WalkEvent::File(part));
    }

    pub fn image(&mut self, part: ByteRange) {
        self.features.insert(Feature::Vision);
        self.show(WalkEvent::Image(part));
    }

    pub fn hide_items(&mut self) {
        self.show(WalkEvent::HiddenItems);
    }

    pub fn signed(&mut self) {
        self.show(WalkEvent::Signed);
    }

    /// Records that the current item makes a tool call.
    pub fn call(&mut self, id: Text) -> Result<(), BadRequest> {
        self.show(WalkEvent::Call(id));
        self.pairing.add_call(id);
        self.longest_call_id = self.longest_call_id.max(id.raw.len());
        self.count(Bound::ToolCalls)
    }

    /// Records that the current item holds a tool call's result.
    pub fn result(&mut self, id: Text) {
        self.show(WalkEvent::Result(id));
        self.pairing.add_result(id);
    }

    /// Consumes a value that should be the list of the conversation's items, reading each with `read`.
    pub fn items<'a>(
        &mut self,
        list: &mut Cursor<'a>,
        read: impl Fn(&mut Cursor<'a>, &mut Self) -> Result<ItemRole, BadRequest>,
    ) -> Result<(), BadRequest> {
        if list.kind() == Kind::Array { list.array(|value| self.item(value, &read)) } else { Ok(self.data(list)?) }
    }

    /// Consumes one item of the conversation with `read`, which returns its role.
    pub fn item<'a>(
        &mut self,
        value: &mut Cursor<'a>,
        read: impl FnOnce(&mut Cursor<'a>, &mut Self) -> Result<ItemRole, BadRequest>,
    ) -> Result<(), BadRequest> {
        self.count(Bound::Messages)?;
        let (start, before) = (value.position(), self.images);
        self.show(WalkEvent::ItemStart(start));
        let role = read(value, self)?;
        self.last_role = Some(role);
        self.lay_out(|layout| layout.end_turn(value.position()));
        let Images { low, high, auto } = self.images;
        let images = Images { low: low - before.low, high: high - before.high, auto: auto - before.auto };
        self.show(WalkEvent::ItemEnd(ConversationItem { span: value.since(start), role, images }));
        Ok(())
    }
}
