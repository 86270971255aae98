//! What a provider found in a request, and whether that is all of the conversation.

use std::collections::HashSet;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use crate::conversation::{Conversation, Part, Tool, Turn};
use crate::format::ToolCall;
use crate::json::Json;

#[derive(Debug, Default)]
pub struct Prompt {
    /// The text of every system turn, wherever it was.
    pub system: String,
    pub pieces: Vec<Piece>,
    pub tools: Vec<Declared>,
    pub forced_tool: Option<String>,
    pub schema: Value,
    pub temperature: Option<f64>,
    pub cap: Option<u64>,
    pub stops: Value,
    /// How many pieces of reasoning came back with the provider's own signature.
    pub signed: usize,
}

#[derive(Debug)]
pub enum Piece {
    User(String),
    Assistant(String),
    /// Base64 or an address.
    Media(String),
    Call(ToolCall),
    Result {
        id: String,
        text: String,
    },
}

#[derive(Debug)]
pub struct Declared {
    pub name: String,
    pub namespace: Option<String>,
    pub description: String,
    pub schema: Value,
    pub is_custom: bool,
}

impl Piece {
    fn is_users(&self, text: &str) -> bool {
        matches!(self, Self::User(it) if it.contains(text))
    }
}

impl Declared {
    pub fn new(tool: &Value, schema: &Value) -> Self {
        let (name, description) = (tool["name"].text().into(), tool["description"].text().into());
        Self { name, namespace: None, description, schema: schema.clone(), is_custom: false }
    }
}

/// The `<7>` at the start of a text. It survives being wrapped in JSON.
fn marker(text: &str) -> &str {
    text.split(' ').next().unwrap()
}

impl Prompt {
    /// The rules that every vendor has: tools have different names, and each call is answered before the talk goes on.
    pub fn checked(self) -> Result<Self> {
        let names: HashSet<_> = self.tools.iter().map(|tool| (&tool.namespace, &tool.name)).collect();
        ensure!(names.len() == self.tools.len(), "two tools have one name");
        let is_declared = |name: &String| self.tools.iter().any(|tool| tool.name == *name);
        ensure!(self.forced_tool.as_ref().is_none_or(is_declared), "the forced tool is not declared");
        let (mut open, mut is_answering) = (Vec::new(), false);
        for piece in &self.pieces {
            match piece {
                Piece::Result { id, .. } => {
                    open.remove(open.iter().position(|open| *open == id).context("a result has no call")?);
                    is_answering = !open.is_empty();
                }
                Piece::Call(call) if !is_answering => open.push(&call.id),
                Piece::Assistant(_) if !is_answering => {}
                Piece::Media(_) if is_answering => {}
                _ => ensure!(open.is_empty(), "a call is not answered at once"),
            }
        }
        ensure!(open.is_empty(), "a call is not answered");
        Ok(self)
    }

    fn calls(&self) -> impl Iterator<Item = &ToolCall> {
        self.pieces.iter().filter_map(|piece| if let Piece::Call(call) = piece { Some(call) } else { None })
    }

    pub fn check_unique_ids(&self) -> Result<()> {
        let mut ids = HashSet::from([""]);
        ensure!(self.calls().all(|call| ids.insert(&call.id)), "a call's id is blank or repeated");
        Ok(())
    }

    /// The provider's declaration of one of the caller's tools.
    pub fn declared(&self, tool: &Tool) -> Result<&Declared> {
        let mut tools = self.tools.iter();
        tools.find(|it| it.description.contains(&tool.description)).with_context(|| format!("a tool is lost: {tool:?}"))
    }

    /// Checks that every text, image, tool, call and result has arrived, in order.
    pub fn check_carries(&self, conversation: &Conversation) -> Result<()> {
        self.check_settings(conversation)?;
        let mut search = Search { prompt: self, conversation, at: 0, calls: Vec::new() };
        conversation.turns.iter().try_for_each(|turn| search.turn(turn))
    }

    fn check_settings(&self, conversation: &Conversation) -> Result<()> {
        // With nothing else to answer, a provider may be given it as a user's.
        let is_alone = matches!(conversation.turns[0], Turn::System(_));
        let is_given =
            |text: &String| self.system.contains(text) || (is_alone && self.pieces.iter().any(|it| it.is_users(text)));
        ensure!(conversation.system.iter().all(is_given), "system text is lost");
        ensure!(self.cap == Some(conversation.cap), "the cap is changed: {:?}", self.cap);
        let has_query = |schema: &Value| schema["properties"].get("query").is_some();
        let is_told = self.system.contains("\"query\"");
        ensure!(!conversation.wants_json || has_query(&self.schema) || is_told, "the answer's schema is lost");
        for tool in &conversation.callable() {
            let declared = self.declared(tool)?;
            ensure!(tool.schema().is_none() || has_query(&declared.schema), "a tool's schema is lost");
        }
        Ok(())
    }
}

/// Goes through a prompt's pieces, in step with the conversation.
struct Search<'a> {
    prompt: &'a Prompt,
    conversation: &'a Conversation,
    /// Where the last thing was found. The next may be in the same piece, since texts can be joined.
    at: usize,
    /// The latest turn's calls, as the caller and the provider have them.
    calls: Vec<(ToolCall, &'a ToolCall)>,
}

impl<'a> Search<'a> {
    fn find(&mut self, is_it: impl Fn(&Piece) -> bool) -> Option<&'a Piece> {
        self.at += self.prompt.pieces[self.at..].iter().position(is_it)?;
        Some(&self.prompt.pieces[self.at])
    }

    fn turn(&mut self, turn: &Turn) -> Result<()> {
        match turn {
            Turn::System(text) => {
                let is_told = |piece: &Piece| piece.is_users(text);
                ensure!(self.prompt.system.contains(text) || self.find(is_told).is_some(), "a system turn is lost");
                Ok(())
            }
            Turn::User(parts) => parts.iter().try_for_each(|part| self.user_part(part)),
            // A stream's calls may have cut its text into several blocks.
            Turn::Echo { text, calls, .. } => {
                let later = self.prompt.pieces[self.at..].iter();
                let said = later.map(|piece| if let Piece::Assistant(text) = piece { text.as_str() } else { "" });
                let (said, text): (String, String) =
                    (said.flat_map(str::split_whitespace).collect(), text.split_whitespace().collect());
                ensure!(said.contains(&text), "an answer's text is lost when it is sent back: {text}");
                self.find_calls(calls)
            }
            Turn::Assistant { text, calls, .. } => {
                let text = text.trim();
                let is_said = |piece: &Piece| matches!(piece, Piece::Assistant(it) if it.contains(text));
                ensure!(text.is_empty() || self.find(is_said).is_some(), "an assistant's text is lost: {text}");
                self.find_calls(calls)
            }
            Turn::Results(results) => results.iter().try_for_each(|(call, parts)| {
                let mut pairs = self.calls.iter().filter(|(its, _)| its == call);
                // Two calls with no arguments and one id can't be told apart.
                let is_answered = pairs.any(|(_, sent)| parts.iter().all(|part| self.has_result(sent, part)));
                ensure!(is_answered, "a result is lost, or answers the wrong call: {parts:?}");
                Ok(())
            }),
        }
    }

    fn user_part(&mut self, part: &Part) -> Result<()> {
        let found = match part {
            Part::Text(text) if text.trim().is_empty() => return Ok(()),
            Part::Text(text) => self.find(|piece| piece.is_users(text)),
            Part::Image(data) | Part::ImageUrl(data) | Part::Pdf(data) => {
                self.find(|piece| matches!(piece, Piece::Media(it) if it == data))
            }
        };
        found.map(drop).with_context(|| format!("a user's part is lost or out of order: {part:?}"))
    }

    fn find_calls(&mut self, calls: &[ToolCall]) -> Result<()> {
        self.calls = calls.iter().map(|call| Ok((call.clone(), self.call(call)?))).collect::<Result<_>>()?;
        Ok(())
    }

    fn call(&mut self, call: &ToolCall) -> Result<&'a ToolCall> {
        let Some(Piece::Call(sent)) = self.find(|piece| matches!(piece, Piece::Call(_))) else {
            bail!("a call is lost: {call:?}")
        };
        self.at += 1;
        let is_same = sent.input == call.input || call.input == sent.input.all_text();
        ensure!(is_same, "a call's input is changed: {sent:?}");
        let mut tools = self.conversation.callable().into_iter();
        if let Some(tool) = tools.find(|it| it.name == call.name && it.namespace == call.namespace) {
            let declared = self.prompt.declared(&tool)?;
            let is_its = (&sent.name, &sent.namespace) == (&declared.name, &declared.namespace);
            ensure!(is_its && sent.input.is_string() == declared.is_custom, "a call is misnamed: {sent:?}");
        }
        Ok(sent)
    }

    /// An image may have been moved out of its result, to a later piece.
    fn has_result(&self, call: &ToolCall, part: &Part) -> bool {
        self.prompt.pieces[self.at..].iter().any(|piece| match (piece, part) {
            (Piece::Result { id, text }, Part::Text(its)) => *id == call.id && text.contains(marker(its)),
            (Piece::Media(data), Part::Image(its)) => data == its,
            _ => false,
        })
    }
}
