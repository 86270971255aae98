//! The items of an answer, and what a format needs in order to write them.

use compact_str::format_compact;

use crate::dialect::json::{Json, JsonWriter, unescape};
use crate::dialect::translate::request::ToolName;
use crate::dialect::translate::seal::{OUR_ID, Seal};
use crate::types::{Name, Usage};

/// What is known of a reply before its first item.
#[derive(Clone, Debug, Default)]
pub struct Head {
    /// The provider's id for the reply, if it gave one.
    pub id: Option<Name>,
    pub model: Name,
    /// In Unix seconds.
    pub created: u64,
    /// A random number, from which new ids are made.
    pub seed: u64,
    /// Whether a chat caller asked for a stream's usage.
    pub wants_stream_usage: bool,
}

pub struct Item {
    /// Its place among the answer's items.
    pub index: u64,
    pub kind: ItemKind,
    /// Its text or its arguments, escaped. In a stream this is empty unless the writer keeps it.
    pub text: Vec<u8>,
}

#[derive(PartialEq, Eq)]
pub enum ItemKind {
    Text,
    /// The seal comes last, just before the item ends.
    Reasoning(Option<Seal>),
    Call(ToolCall),
}

#[derive(PartialEq, Eq)]
pub struct ToolCall {
    pub id: Name,
    /// The name by which the caller offered the tool.
    pub name: ToolName,
    pub is_custom: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Finish {
    #[default]
    Stop,
    /// The gateway found this stop sequence.
    StopSequence(String),
    Length,
    Filtered,
}

pub struct Ending {
    pub finish: Finish,
    pub has_calls: bool,
    pub usage: Option<Usage>,
}

/// Writes an answer in one format, whole or as events.
pub trait AnswerWriter: Send + Sync {
    fn whole(&mut self, head: &Head, items: &[Item], ending: &Ending, out: &mut JsonWriter);

    /// Whether a provider of this format would take a call's id back.
    fn takes_id(&self, _id: &str) -> bool {
        true
    }

    /// Whether `end` needs the whole text of such an item.
    fn keeps(&self, _kind: &ItemKind) -> bool {
        false
    }

    fn start(&mut self, head: &Head, out: &mut JsonWriter);

    fn begin(&mut self, _item: &Item, _out: &mut JsonWriter) {}

    /// Writes a piece of the item's text, which is escaped and not empty.
    fn delta(&mut self, item: &Item, piece: &[u8], out: &mut JsonWriter);

    /// `is_cut` says that a cap ended the item.
    fn end(&mut self, item: &Item, is_cut: bool, out: &mut JsonWriter);

    fn finish(&mut self, ending: &Ending, out: &mut JsonWriter);
}

impl Head {
    /// A new id, the same for the same `number`.
    pub fn new_id(&self, prefix: &str, number: u64) -> Name {
        format_compact!("{prefix}{OUR_ID}{:016x}{number:x}", self.seed)
    }

    pub fn id_or_new(&self, prefix: &str) -> Name {
        self.id.clone().unwrap_or_else(|| self.new_id(prefix, 0))
    }
}

impl Item {
    pub fn call(&self) -> Option<&ToolCall> {
        if let ItemKind::Call(call) = &self.kind { Some(call) } else { None }
    }

    pub fn seal(&self) -> Option<&Seal> {
        if let ItemKind::Reasoning(seal) = &self.kind { seal.as_ref() } else { None }
    }

    /// The seal, or else one that marks the reasoning as having none.
    pub fn seal_or_unsigned(&self) -> [Seal; 1] {
        [self.seal().cloned().unwrap_or(Seal::Unsigned(String::new()))]
    }
}

/// Writes a call's arguments as an object. Anything but a valid object is wrapped under `INVALID_JSON`, so that no tool
/// runs on it.
pub fn write_arguments<'w>(escaped: &[u8], out: &'w mut JsonWriter) -> &'w mut JsonWriter {
    match unescape(escaped).trim() {
        "" | "null" => out.raw("{}"),
        text if Json::parse(text.as_bytes()).is_ok_and(Json::is_object) => out.raw(text),
        text => out.begin_object().key("INVALID_JSON").text(text).end_object(),
    }
}
