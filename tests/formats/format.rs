//! The two sides of a format, and the answer that passes between them.

use anyhow::Result;
use fastrand::Rng;
use serde_json::Value;
use spendgate::facts::Route;

use crate::conversation::{Allowed, Conversation};
use crate::prompt::Prompt;
use crate::targets::Target;
use crate::{chat, gemini, messages, responses};

pub trait Client {
    fn allowed(&self) -> Allowed;

    /// The request, less `model` and `stream`.
    fn write_request(&self, conversation: &Conversation, rng: &mut Rng) -> Value;

    /// Checks a stream's grammar, and builds the plain reply that it amounts to.
    fn assemble(&self, events: &[Value]) -> Result<Value>;

    /// Also gives the messages or items in which the answer goes back on the next turn.
    fn read_reply(&self, reply: &Value) -> Result<(Answer, Vec<Value>)>;
}

pub trait Server {
    /// Refuses whatever the target would.
    fn read_request(&self, body: &Value, target: &Target) -> Result<Prompt>;

    fn write_reply(&self, answer: &Answer) -> Value;

    fn write_stream(&self, answer: &Answer, rng: &mut Rng) -> Vec<Value>;

    /// What it signs its reasoning with. It refuses any other signature.
    fn signature(&self) -> Option<&'static str>;
}

pub trait Format: Client + Server {}

impl<T: Client + Server> Format for T {}

pub fn format_of(route: Route) -> &'static dyn Format {
    match route {
        Route::Chat => &chat::Chat,
        Route::Messages => &messages::Messages,
        Route::Responses => &responses::Responses,
        Route::GenerateContent => &gemini::Gemini,
        other => panic!("{other:?} has no conversations"),
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Answer {
    pub reasoning: Option<String>,
    pub text: String,
    pub calls: Vec<ToolCall>,
    /// The output cap ended it.
    pub is_cut: bool,
    pub usage: Usage,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ToolCall {
    pub id: String,
    pub name: String,
    pub namespace: Option<String>,
    /// An object for a function, and a string for a custom tool.
    pub input: Value,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Usage {
    /// Includes `cached`.
    pub input: u64,
    pub cached: u64,
    /// Includes reasoning.
    pub output: u64,
}

impl ToolCall {
    pub fn new(id: &str, name: &str, input: Value) -> Self {
        Self { id: id.into(), name: name.into(), namespace: None, input }
    }

    /// The input as OpenAI's formats send it.
    pub fn input_text(&self) -> String {
        self.input.as_str().map_or_else(|| self.input.to_string(), str::to_owned)
    }
}
