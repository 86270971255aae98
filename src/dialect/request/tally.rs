//! What adds up while a request is read.

use super::layout::{Layout, MIN_KNOWABLE_BYTES};
use crate::dialect::json::{Cursor, Kind, Malformed, Span, Text};
use crate::types::{Feature, Features, Images, Name, Route};

/// A call with more stored ids than this counts as having stored input of unknown size.
const MAX_STORED_IDS: usize = 4096;

#[derive(Default)]
pub struct Tally {
    pub features: Features,
    pub images: Images,
    /// A bound on the length of its inline audio.
    pub audio_ms: u64,
    /// Bytes of the body that are not text for the model: inline media, and the digits of token ids.
    pub other_bytes: usize,
    /// Tokens that no text shows: token ids, and the hidden prompts of tools.
    pub(super) known_tokens: u64,
    stored_ids: Vec<Name>,
    has_unsized_input: bool,
    pub(super) stores_more_than_reasoning: bool,
    pub(super) loads_tools: bool,
    /// Dropped as soon as the prompt proves to be one that is never known.
    pub(super) layout: Option<Layout>,
    /// Only kept for a call that is being measured or shortened.
    outline: Option<Outline>,
}

/// Where a request's text and items lie, in the order of the body.
#[derive(Default)]
pub struct Outline {
    pub pieces: Vec<Piece>,
    pub items: Vec<Item>,
    /// The parts that are files, or of a type that we don't know.
    pub files: Vec<Span>,
    pub images: Vec<Span>,
    pub known_tokens: u64,
    /// Part of the conversation is with the provider, so there is no telling what depends on what.
    pub has_hidden_items: bool,
    /// The provider has signed thinking together with all that came before it, and refuses any change to that.
    pub is_signed: bool,
    /// Of the item being read.
    calls: Vec<Name>,
    results: Vec<Name>,
}

impl Outline {
    /// Each piece, with the index of the item that it lies in.
    pub fn pieces_with_items(&self) -> impl Iterator<Item = (&Piece, Option<usize>)> {
        let mut items = self.items.iter().enumerate().peekable();
        self.pieces.iter().map(move |piece| {
            while items.next_if(|(_, item)| item.span.end <= piece.span.start).is_some() {}
            let holder = items.peek().filter(|(_, item)| item.span.start <= piece.span.start);
            (piece, holder.map(|&(index, _)| index))
        })
    }
}

/// Something that the model reads.
pub struct Piece {
    pub span: Span,
    pub kind: PieceKind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PieceKind {
    /// The inside of a string of the conversation's text.
    Prose,
    /// Any other JSON, such as a tool's definition.
    Data,
    /// Encrypted text.
    Sealed,
}

/// One message or other entry of the conversation.
pub struct Item {
    pub span: Span,
    pub role: Role,
    /// The ids of the tool calls that it makes.
    pub calls: Vec<Name>,
    /// The ids of the tool calls that it answers.
    pub results: Vec<Name>,
    pub images: Images,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// A system or developer message.
    Instructions,
    User,
    Assistant,
    Reasoning,
    ToolResult,
    Unknown,
}

impl Role {
    pub fn of_message(role: &[u8]) -> Self {
        match role {
            b"system" | b"developer" => Self::Instructions,
            b"user" => Self::User,
            b"assistant" => Self::Assistant,
            _ => Self::Unknown,
        }
    }
}

impl Tally {
    pub(super) fn for_body(route: Route, bytes: usize) -> Self {
        let has_turns = matches!(route, Route::Chat | Route::Responses | Route::Messages);
        Self { layout: (has_turns && bytes >= MIN_KNOWABLE_BYTES).then(Layout::default), ..Self::default() }
    }

    pub(super) fn outlining() -> Self {
        Self { outline: Some(Outline::default()), ..Self::default() }
    }

    pub(super) fn into_outline(self) -> Outline {
        Outline { known_tokens: self.known_tokens, ..self.outline.unwrap_or_default() }
    }

    pub(super) fn take_stored_ids(&mut self) -> Option<Vec<Name>> {
        (!self.has_unsized_input).then(|| std::mem::take(&mut self.stored_ids))
    }

    pub fn note(&mut self, span: Span, kind: PieceKind) {
        if let Some(outline) = &mut self.outline {
            outline.pieces.push(Piece { span, kind });
        }
    }

    /// Takes a value that the model may read, in some rendering.
    pub fn data(&mut self, value: &mut Cursor) -> Result<(), Malformed> {
        let start = value.position();
        if value.non_null()?.is_some() {
            self.note(value.since(start), PieceKind::Data);
        }
        Ok(())
    }

    /// Takes a value that should be a string of the conversation's text.
    pub fn prose(&mut self, value: &mut Cursor) -> Result<(), Malformed> {
        if value.kind() != Kind::String {
            return self.data(value);
        }
        self.string(value, PieceKind::Prose).map(drop)
    }

    /// Takes a value that should be a string, and gives it back.
    pub fn string<'a>(&mut self, value: &mut Cursor<'a>, kind: PieceKind) -> Result<Text<'a>, Malformed> {
        let inside = value.position() + 1;
        let text = value.text_or_empty()?;
        self.note(inside..inside + text.raw.len(), kind);
        Ok(text)
    }

    /// Takes a number that is one token.
    pub fn token_id(&mut self, value: &mut Cursor) -> Result<(), Malformed> {
        // With its comma, or the bracket that ends the list.
        self.other_bytes += value.raw()?.len() + 1;
        self.known_tokens += 1;
        Ok(())
    }

    /// Notes input that the provider keeps or has encrypted, under this id if it has one.
    pub fn stored(&mut self, id: Option<Name>) {
        self.stores_more_than_reasoning = true;
        self.sealed_reasoning(id);
    }

    /// The same, for a model's reasoning that comes back encrypted.
    pub fn sealed_reasoning(&mut self, id: Option<Name>) {
        self.features.insert(Feature::StoredInput);
        match id {
            Some(id) if self.stored_ids.len() < MAX_STORED_IDS => self.stored_ids.push(id),
            _ => self.has_unsized_input = true,
        }
    }

    /// The same bytes may make another input next time: it is truncated or edited, or has a URL or a stored prompt.
    pub fn never_known(&mut self) {
        self.layout = None;
    }

    /// Leaves bytes out of the prompt's hash, since clients change them from turn to turn at no cost.
    pub fn ignore(&mut self, span: Span) {
        self.lay_out(|layout| layout.ignore(span));
    }

    /// The same for a whole member, from the start of its key.
    pub fn ignore_member(&mut self, member: Span) {
        self.lay_out(|layout| layout.ignore_member(member));
    }

    #[inline]
    fn lay_out(&mut self, note: impl FnOnce(&mut Layout) -> Option<()>) {
        if self.layout.as_mut().is_some_and(|layout| note(layout).is_none()) {
            self.never_known();
        }
    }

    pub fn file(&mut self, part: Span) {
        self.features.insert(Feature::Files);
        self.outline.iter_mut().for_each(|outline| outline.files.push(part.clone()));
    }

    pub fn image(&mut self, part: Span) {
        self.features.insert(Feature::Vision);
        self.outline.iter_mut().for_each(|outline| outline.images.push(part.clone()));
    }

    pub fn hide_items(&mut self) {
        if let Some(outline) = &mut self.outline {
            outline.has_hidden_items = true;
        }
    }

    pub fn signed(&mut self) {
        if let Some(outline) = &mut self.outline {
            outline.is_signed = true;
        }
    }

    /// The item being read makes a tool call.
    pub fn call(&mut self, id: Text) {
        if let Some(outline) = &mut self.outline {
            outline.calls.push(id.decode().into());
        }
    }

    /// The item being read holds a tool call's result.
    pub fn result(&mut self, id: Text) {
        if let Some(outline) = &mut self.outline {
            outline.results.push(id.decode().into());
        }
    }

    /// Takes a value that should be the list of the conversation's entries.
    pub fn items<'a, E: From<Malformed>>(
        &mut self,
        list: &mut Cursor<'a>,
        read: impl Fn(&mut Cursor<'a>, &mut Self) -> Result<Role, E>,
    ) -> Result<(), E> {
        if list.kind() == Kind::Array { list.array(|value| self.item(value, &read)) } else { Ok(self.data(list)?) }
    }

    /// Takes one entry of the conversation with `read`, which gives its role.
    pub fn item<'a, E>(
        &mut self,
        value: &mut Cursor<'a>,
        read: impl FnOnce(&mut Cursor<'a>, &mut Self) -> Result<Role, E>,
    ) -> Result<(), E> {
        let (start, before) = (value.position(), self.images);
        let role = read(value, self)?;
        self.lay_out(|layout| layout.end_turn(value.position()));
        if let Some(outline) = &mut self.outline {
            let Images { low, high, auto } = self.images;
            let images = Images { low: low - before.low, high: high - before.high, auto: auto - before.auto };
            let (calls, results) = (std::mem::take(&mut outline.calls), std::mem::take(&mut outline.results));
            outline.items.push(Item { span: value.since(start), role, calls, results, images });
        }
        Ok(())
    }
}
