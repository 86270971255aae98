//! Putting what a provider sends into order. Providers interleave tool calls and text, and repeat or omit ids. Callers
//! need one item at a time, each with an id of its own.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;

use bytes::Bytes;

use super::item::{AnswerWriter, Ending, Finish, Head, Item, ItemKind, ToolCall};
use super::nesting::Nesting;
use super::stops::StopFinder;
use crate::dialect::json::{Escaped, Json, JsonWriter, Malformed, Text, unescape};
use crate::dialect::request::short_name;
use crate::dialect::translate::request::{CUSTOM_INPUT, Fitted, ToolName, encode_id};
use crate::dialect::translate::seal::Seal;
use crate::types::{Name, Usage};

/// How many of a reply's call ids are remembered. Later calls all get new ids.
const MAX_REMEMBERED_IDS: usize = 128;
/// How much white space is held back, to see whether any words follow it.
const MAX_BLANK_BYTES: usize = 1024;
/// A text that the writer keeps goes on in a new item after this many bytes.
const MAX_KEPT_TEXT_BYTES: usize = 1 << 20;
/// How many items may wait for an unfinished call. After that the call is taken to be over.
const MAX_WAITING_ITEMS: usize = 1024;

/// Reads a provider's reply in one format.
pub trait AnswerReader: Send + Sync {
    fn read_whole(&mut self, body: &[u8], answer: &mut Answer) -> Result<(), Malformed>;

    /// Reads one event's data. An event that it doesn't know is skipped.
    fn read_event(&mut self, data: &[u8], answer: &mut Answer) -> Result<(), Malformed>;
}

/// What the request leaves for its reply.
#[derive(Debug, Default)]
pub struct ReplySettings {
    pub fitted: Fitted,
    pub shows_reasoning: bool,
    /// Whether the caller may send reasoning back, though it doesn't show it.
    pub returns_reasoning: bool,
}

/// Tells an answer's calls apart.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct CallNumber(u64);

pub struct Answer {
    settings: Arc<ReplySettings>,
    head: Head,
    writer: Box<dyn AnswerWriter>,
    out: JsonWriter,
    /// The items that have ended, for a reply that isn't a stream.
    whole: Option<Vec<Item>>,
    has_started: bool,
    /// The item being written, and then those that wait for it because it is an unfinished call. An item ends only when
    /// the next begins or the answer is complete, since clients run a tool as soon as its call ends.
    pending: VecDeque<PendingItem>,
    items: u64,
    /// White space that would begin a text. Anthropic refuses a blank text when the caller sends it back.
    blank: Vec<u8>,
    stops: StopFinder,
    ids: Vec<Name>,
    finish: Finish,
}

struct PendingItem {
    item: Item,
    /// For a call, how much of its arguments has come.
    nesting: Option<Nesting>,
    has_text: bool,
}

impl Answer {
    pub fn new(settings: Arc<ReplySettings>, head: Head, writer: Box<dyn AnswerWriter>, is_stream: bool) -> Self {
        let (out, has_started, pending, items, blank, stops, ids, finish) = Default::default();
        let whole = (!is_stream).then(Vec::new);
        Self { settings, head, writer, out, whole, has_started, pending, items, blank, stops, ids, finish }
    }

    /// Starts the answer, with the provider's id and name for the model if it gave them. Later calls do nothing.
    pub fn start(&mut self, id: Json, model: Json) {
        if !mem::replace(&mut self.has_started, true) {
            self.head.id = short_name(id.text());
            self.head.model = short_name(model.text()).unwrap_or_else(|| self.head.model.clone());
            if self.whole.is_none() {
                self.writer.start(&self.head, &mut self.out);
            }
        }
    }

    pub fn text(&mut self, text: Text) {
        if self.settings.fitted.stops.is_empty() {
            self.add_text(text.raw);
        } else if self.stops.found.is_none() {
            let before_stop = self.stops.push(&self.settings.fitted.stops, &text.decode());
            self.add_text(Escaped::encode(&before_stop).raw());
        }
    }

    pub fn refusal(&mut self, text: Text) {
        if !text.raw.is_empty() {
            self.add_text(text.raw);
            self.finish(Finish::Filtered);
        }
    }

    pub fn reasoning(&mut self, text: Text) {
        if self.settings.shows_reasoning && !text.raw.is_empty() && self.stops.found.is_none() {
            self.append(ItemKind::Reasoning(None), text.raw);
        }
    }

    /// Ends the reasoning so far with its seal.
    pub fn seal(&mut self, mut seal: Seal) {
        seal.stamp().into_iter().for_each(|stamp| *stamp = self.settings.fitted.stamp);
        match self.pending.back_mut().map(|last| &mut last.item.kind) {
            Some(ItemKind::Reasoning(unsealed @ None)) => *unsealed = Some(seal),
            _ if self.settings.returns_reasoning && self.stops.found.is_none() => {
                self.add_item(ItemKind::Reasoning(Some(seal)))
            }
            _ => {}
        }
    }

    /// Begins a tool call. Returns `None` if it has no name, or the answer has stopped.
    pub fn call(&mut self, id: Text, name: Text) -> Option<CallNumber> {
        if self.stops.found.is_some() || name.raw.is_empty() {
            return None;
        }
        self.release_text();
        let sent_name = name.decode();
        let (name, is_custom) = match self.settings.fitted.renamed.tool(&sent_name) {
            Some(offered) => (offered.name.clone(), offered.is_custom),
            None => (ToolName { name: sent_name.into(), ..ToolName::default() }, false),
        };
        let id = self.unique_id(id);
        self.add_item(ItemKind::Call(ToolCall { id, name, is_custom }));
        Some(CallNumber(self.items - 1))
    }

    /// Adds a piece of a call's arguments. A piece for a call that has ended is dropped.
    pub fn arguments(&mut self, CallNumber(index): CallNumber, piece: Text) {
        let place = self.pending.front().and_then(|first| index.checked_sub(first.item.index));
        let Some(place) = place.map(|place| place as usize).filter(|_| !piece.raw.is_empty()) else { return };
        self.pending[place].nesting.iter_mut().for_each(|nesting| nesting.read(&piece.bytes()));
        self.write(place, piece.raw);
        self.advance();
    }

    pub fn has_whole_arguments(&self, CallNumber(index): CallNumber) -> bool {
        let call = self.pending.iter().find(|pending| pending.item.index == index);
        call.and_then(|call| call.nesting).is_none_or(|nesting| nesting.is_closed)
    }

    /// Says that a call has all of its arguments, so that nothing need wait for it.
    pub fn end_call(&mut self, CallNumber(index): CallNumber) {
        if let Some(call) = self.pending.iter_mut().find(|pending| pending.item.index == index) {
            call.nesting = None;
        }
        self.advance();
    }

    pub fn whole_call(&mut self, id: Json, name: Json, arguments: Json) {
        if let Some(call) = self.call(id.text(), name.text()) {
            self.arguments(call, arguments.escaped().text());
            self.end_call(call);
        }
    }

    /// Records why the provider stopped. An ordinary end doesn't replace an earlier reason.
    pub fn finish(&mut self, finish: Finish) {
        if finish != Finish::Stop {
            self.finish = finish;
        }
    }

    /// Takes the events that have been written.
    pub fn take_events(&mut self) -> Bytes {
        mem::take(&mut self.out).finish()
    }

    /// Makes room for about `bytes` of output. Any that has been written must have been taken.
    pub fn reserve(&mut self, bytes: usize) {
        self.out = JsonWriter::with_capacity(bytes);
    }

    /// The bytes that are held for items that haven't ended.
    pub fn held_bytes(&self) -> usize {
        self.pending.iter().map(|pending| pending.item.text.len()).sum()
    }

    /// Ends a complete answer. Returns the rest of its events, or the whole reply.
    pub fn close(mut self, usage: Option<Usage>) -> Bytes {
        self.start(Json::NULL, Json::NULL);
        self.release_text();
        if self.items == 0 && !self.blank.is_empty() {
            let blank = mem::take(&mut self.blank);
            self.append(ItemKind::Text, &blank);
        }
        let finish = self.stops.found.take().map_or_else(|| self.finish.clone(), Finish::StopSequence);
        while !self.pending.is_empty() {
            self.end_first(finish == Finish::Length && self.pending.len() == 1);
        }
        let ending = Ending { finish, has_calls: !self.ids.is_empty(), usage };
        match &self.whole {
            Some(items) => self.writer.whole(&self.head, items, &ending, &mut self.out),
            None => self.writer.finish(&ending, &mut self.out),
        }
        self.out.finish()
    }

    fn unique_id(&mut self, given: Text) -> Name {
        let is_new = |id: &Name| !self.settings.fitted.renamed.has_id(id) && !self.ids.contains(id);
        let id = short_name(given).map(|id| encode_id(&id)).filter(is_new).filter(|id| self.writer.takes_id(id));
        let has_room = self.ids.len() < MAX_REMEMBERED_IDS;
        let id = id.filter(|_| has_room).unwrap_or_else(|| self.head.new_id("call", self.items));
        self.ids.extend(has_room.then(|| id.clone()));
        id
    }

    fn release_text(&mut self) {
        if !self.settings.fitted.stops.is_empty() {
            let held = self.stops.release();
            self.add_text(Escaped::encode(&held).raw());
        }
    }

    fn add_text(&mut self, piece: &[u8]) {
        if piece.is_empty() {
            return;
        }
        if self.pending.back().is_some_and(|last| last.item.kind == ItemKind::Text) {
            return self.append(ItemKind::Text, piece);
        }
        self.blank.extend_from_slice(piece);
        if self.blank.len() > MAX_BLANK_BYTES || !Text::of_escaped(piece).is_blank() {
            let text = mem::take(&mut self.blank);
            self.append(ItemKind::Text, &text);
        }
    }

    /// Adds text to the last item, or to a new one if that is of another kind.
    fn append(&mut self, kind: ItemKind, piece: &[u8]) {
        let has_room = |last: &PendingItem| self.whole.is_some() || last.item.text.len() < MAX_KEPT_TEXT_BYTES;
        if !self.pending.back().is_some_and(|last| last.item.kind == kind && has_room(last)) {
            self.add_item(kind);
        }
        self.write(self.pending.len() - 1, piece);
    }

    fn add_item(&mut self, kind: ItemKind) {
        self.start(Json::NULL, Json::NULL);
        let nesting = matches!(kind, ItemKind::Call(_)).then(Nesting::default);
        let item = Item { index: self.items, kind, text: Vec::new() };
        self.items += 1;
        self.pending.push_back(PendingItem { item, nesting, has_text: false });
        if self.pending.len() == 1 { self.begin_first() } else { self.advance() }
    }

    /// Sends a piece of a pending item, or keeps it until that can be sent.
    fn write(&mut self, place: usize, piece: &[u8]) {
        let PendingItem { item, has_text, .. } = &mut self.pending[place];
        *has_text = true;
        let is_sent = place == 0 && self.whole.is_none() && !is_custom(item);
        if is_sent {
            self.writer.delta(item, piece, &mut self.out);
        }
        if !is_sent || self.writer.keeps(&item.kind) {
            item.text.extend_from_slice(piece);
        }
    }

    /// Ends each item that another waits for, unless it is an unfinished call.
    fn advance(&mut self) {
        while self.pending.len() > 1
            && (self.pending[0].nesting.is_none_or(|it| it.is_closed) || self.pending.len() > MAX_WAITING_ITEMS)
        {
            self.end_first(false);
        }
    }

    fn begin_first(&mut self) {
        let Some(first) = self.pending.front_mut().filter(|_| self.whole.is_none()) else { return };
        self.writer.begin(&first.item, &mut self.out);
        let waiting = mem::take(&mut first.item.text);
        if !waiting.is_empty() {
            self.write(0, &waiting);
        }
    }

    fn end_first(&mut self, is_cut: bool) {
        if !self.pending[0].has_text && self.pending[0].item.call().is_some() && !is_cut {
            self.write(0, b"{}");
        }
        let Some(PendingItem { mut item, .. }) = self.pending.pop_front() else { return };
        if is_custom(&item) {
            item.text = custom_input(&item.text);
        }
        if let Some(items) = &mut self.whole {
            return items.push(item);
        }
        if is_custom(&item) && !item.text.is_empty() {
            self.writer.delta(&item, &item.text, &mut self.out);
        }
        self.writer.end(&item, is_cut, &mut self.out);
        self.begin_first();
    }
}

fn is_custom(item: &Item) -> bool {
    item.call().is_some_and(|call| call.is_custom)
}

/// The one argument of a function that stands for a custom tool. If the model wrote anything else, that is the input.
fn custom_input(arguments: &[u8]) -> Vec<u8> {
    let json = unescape(arguments);
    match Json::parse_members(json.as_bytes(), [CUSTOM_INPUT]) {
        Ok([input]) if input.is_string() => input.text().raw.to_vec(),
        _ => arguments.to_vec(),
    }
}
