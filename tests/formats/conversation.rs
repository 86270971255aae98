//! A conversation in no format, and making one at random.
//!
//! Every text, image and tool description is unique, so that it can be found in whatever the provider is sent.

use std::collections::HashSet;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use fastrand::Rng;
use serde_json::{Value, json};

use crate::format::ToolCall;

/// Ends each text, to show up a fault in escaping.
const AWKWARD: [&str; 5] =
    ["plain", "a \"quote\" and a \\", "two\nlines\tand\u{1}", "é 日本 🙂", "{\"a\":[1]} data: x"];
/// Enough text for a provider to cache.
const LONG_BYTES: usize = 20_000;

/// What a format lets its clients write.
#[derive(Clone, Copy, Default)]
pub struct Allowed {
    pub longest_name: usize,
    pub name_punctuation: &'static str,
    /// Tool call ids. A `#` stands for a number that makes the id unique.
    pub ids: &'static [&'static str],
    pub stops: &'static [&'static str],
    pub most_stops: usize,
    pub highest_temperature: f64,
    pub custom_tools: bool,
    pub namespaces: bool,
    pub late_system_turns: bool,
    pub blank_text: bool,
    pub images_in_results: bool,
    pub image_urls: bool,
    /// An assistant's turn may come first, last or after another.
    pub outer_assistant_turns: bool,
    pub email_as_user: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Conversation {
    pub system: Vec<String>,
    pub turns: Vec<Turn>,
    pub tools: Vec<Tool>,
    pub choice: Option<Choice>,
    pub one_call_at_a_time: bool,
    pub wants_reasoning: bool,
    pub wants_json: bool,
    pub temperature: Option<f64>,
    pub stops: Vec<&'static str>,
    pub user: Option<String>,
    pub cap: u64,
}

#[derive(Clone, Debug)]
pub enum Turn {
    System(String),
    User(Vec<Part>),
    /// `reasoning` is signed by the caller's own vendor.
    Assistant {
        reasoning: Option<String>,
        text: String,
        calls: Vec<ToolCall>,
    },
    /// An answer as the client received it, already in the client's format.
    Echo {
        items: Vec<Value>,
        text: String,
        calls: Vec<ToolCall>,
    },
    Results(Vec<(ToolCall, Vec<Part>)>),
}

#[derive(Clone, Debug)]
pub enum Part {
    Text(String),
    Image(String),
    ImageUrl(String),
    Pdf(String),
}

#[derive(Clone, Debug)]
pub struct Tool {
    pub name: String,
    pub namespace: Option<String>,
    pub description: String,
    pub input: Input,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Input {
    Nothing,
    /// An open object, with an optional property, a bound and a reference.
    Loose,
    Strict,
    /// A custom tool's plain text.
    Text,
}

#[derive(Clone, Debug)]
pub enum Choice {
    Auto,
    None,
    Any,
    Tool(String),
}

/// Every schema has a property named `query`.
pub fn schema(is_strict: bool) -> Value {
    if is_strict {
        let properties = json!({ "query": { "type": ["string", "null"] } });
        return json!({ "type": "object", "properties": properties, "required": ["query"], "additionalProperties": false });
    }
    json!({
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "type": "object",
        "properties": {
            "query": { "type": "string" },
            "type": { "type": "integer", "minimum": 1 },
            "places": { "type": "array", "items": { "$ref": "#/$defs/place" } },
        },
        "required": ["query"],
        "$defs": { "place": { "type": "object", "properties": { "kind": { "const": "city" } } } },
    })
}

impl Conversation {
    /// The tools that the model may call. If one is forced, the others need not be declared.
    pub fn callable(&self) -> Vec<Tool> {
        let is_callable = |tool: &&Tool| !matches!(&self.choice, Some(Choice::Tool(name)) if *name != tool.name);
        self.tools.iter().filter(is_callable).cloned().collect()
    }
}

impl Tool {
    pub fn schema(&self) -> Option<Value> {
        matches!(self.input, Input::Loose | Input::Strict).then(|| schema(self.input == Input::Strict))
    }

    pub fn call(&self, id: String, text: String) -> ToolCall {
        let input = match self.input {
            Input::Nothing => json!({}),
            Input::Text => text.into(),
            Input::Loose | Input::Strict => json!({ "query": text }),
        };
        ToolCall { id, name: self.name.clone(), namespace: self.namespace.clone(), input }
    }
}

pub struct Generator {
    pub rng: Rng,
    allowed: Allowed,
    serial: usize,
}

impl Generator {
    pub fn new(allowed: Allowed, seed: u64) -> Self {
        Self { rng: Rng::with_seed(seed), allowed, serial: 0 }
    }

    pub fn one_in(&mut self, odds: u8) -> bool {
        self.rng.u8(..odds) == 0
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())].clone()
    }

    fn up_to<T>(&mut self, most: usize, mut make: impl FnMut(&mut Self) -> T) -> Vec<T> {
        (0..self.rng.usize(..=most)).map(|_| make(self)).collect()
    }

    fn next_serial(&mut self) -> usize {
        self.serial += 1;
        self.serial
    }

    /// Starts with a marker such as `<7>`.
    pub fn text(&mut self) -> String {
        format!("<{}> {}", self.next_serial(), self.pick(&AWKWARD))
    }

    pub fn id(&mut self, pattern: &str) -> String {
        pattern.replace('#', &self.next_serial().to_string())
    }

    fn data(&mut self, start: &str) -> String {
        BASE64_STANDARD.encode(format!("{start} {}", self.next_serial()))
    }

    fn part(&mut self) -> Part {
        match self.rng.u8(..12) {
            0 => Part::Image(self.data("image")),
            1 => Part::Pdf(self.data("%PDF-1.4")),
            2 if self.allowed.image_urls => Part::ImageUrl(self.id("https://example.com/#.png")),
            3 if self.allowed.blank_text => Part::Text(self.pick(&["", " \n"]).into()),
            _ => Part::Text(self.text()),
        }
    }

    /// Long names differ only at their ends, and two namespaces may have a tool of one name.
    fn tool(&mut self, index: usize) -> Tool {
        let namespace = (self.allowed.namespaces && self.one_in(2)).then(|| match self.rng.bool() {
            true => format!("space{index}"),
            false => format!("{index:n>60}"),
        });
        let name = match self.rng.u8(..4) {
            0 => format!("{index:x>width$}", width = self.allowed.longest_name),
            1 => format!("look{}up{index}", self.allowed.name_punctuation),
            2 if namespace.is_some() => "shared".to_owned(),
            2 if !self.allowed.name_punctuation.contains('.') => format!("{index}_first"),
            _ => format!("tool_{index}"),
        };
        let inputs = [Input::Nothing, Input::Loose, Input::Strict, Input::Text];
        let input = self.pick(&inputs[..3 + usize::from(self.allowed.custom_tools)]);
        Tool { name, namespace, description: self.text(), input }
    }

    pub fn results(&mut self, calls: &[ToolCall]) -> Turn {
        let results = calls.iter().map(|call| {
            let mut parts = Vec::from_iter((!self.one_in(8)).then(|| Part::Text(self.text())));
            parts.extend((self.allowed.images_in_results && self.one_in(5)).then(|| Part::Image(self.data("image"))));
            (call.clone(), parts)
        });
        let mut results: Vec<_> = results.collect();
        // Parallel calls finish in any order, which only their ids can tell.
        if calls.iter().map(|call| &call.id).collect::<HashSet<_>>().len() == calls.len() && self.one_in(3) {
            results.reverse();
        }
        Turn::Results(results)
    }

    fn user_turn(&mut self) -> Turn {
        let first = if self.one_in(10) { Part::Image(self.data("image")) } else { Part::Text(self.text()) };
        Turn::User([vec![first], self.up_to(2, Self::part)].concat())
    }

    fn remark(&mut self, end: &str) -> Turn {
        Turn::Assistant { reasoning: None, text: self.text() + end, calls: Vec::new() }
    }

    /// An assistant's turn, and what follows it up to the next.
    fn step(&mut self, tools: &[Tool], ids: &str, wants_reasoning: bool) -> Vec<Turn> {
        let calls = self.up_to(tools.len().min(3), |it| it.pick(tools).call(it.id(ids), it.text()));
        let has_text = if calls.is_empty() { !(self.allowed.blank_text && self.one_in(6)) } else { self.rng.bool() };
        let text = if has_text { self.text() } else { String::new() };
        let reasoning = wants_reasoning.then(|| format!("Thought {}.", self.next_serial()));
        let mut turns = vec![Turn::Assistant { reasoning, text, calls: calls.clone() }];
        turns.extend((!calls.is_empty()).then(|| self.results(&calls)));
        turns.extend((self.allowed.outer_assistant_turns && self.one_in(8)).then(|| self.remark("")));
        let needs_user = matches!(turns.last(), Some(Turn::Assistant { .. }));
        turns.extend((needs_user || self.one_in(3)).then(|| self.user_turn()));
        turns.extend((self.allowed.late_system_turns && self.one_in(6)).then(|| Turn::System(self.text())));
        turns
    }

    pub fn conversation(&mut self) -> Conversation {
        let allowed = self.allowed;
        let tools: Vec<_> = (0..self.rng.usize(..4)).map(|index| self.tool(index)).collect();
        let (wants_reasoning, wants_json, ids) = (self.one_in(3), self.one_in(5), self.pick(allowed.ids));
        let mut system = self.up_to(2, Self::text);
        system.extend(self.one_in(8).then(|| self.text() + &" word".repeat(LONG_BYTES / 5)));

        let is_plain = !wants_reasoning && !wants_json;
        let mut turns = Vec::from_iter((allowed.outer_assistant_turns && self.one_in(10)).then(|| self.remark("")));
        turns.push(self.user_turn());
        turns.extend(self.one_in(6).then(|| self.user_turn()));
        turns.extend(self.up_to(3, |it| it.step(&tools, ids, wants_reasoning)).concat());
        if allowed.outer_assistant_turns && is_plain && self.one_in(6) {
            turns.push(self.remark(if allowed.blank_text { " " } else { "" }));
        }
        if allowed.late_system_turns && self.one_in(25) {
            turns = vec![Turn::System(self.text())];
        }

        let mut choices = vec![Choice::Auto, Choice::None];
        if !wants_reasoning {
            let forced = tools.iter().find(|tool| tool.namespace.is_none() && tool.input != Input::Text);
            choices.extend(forced.map(|tool| Choice::Tool(tool.name.clone())).into_iter().chain([Choice::Any]));
        }
        let users = ["ada".to_owned(), "u".repeat(100), "ada@example.com".to_owned()];
        let stops = allowed.stops.iter().copied().filter(|_| !self.one_in(3)).take(allowed.most_stops).collect();
        Conversation {
            choice: (!tools.is_empty() && self.one_in(3)).then(|| self.pick(&choices)),
            one_call_at_a_time: self.one_in(6) && !tools.is_empty(),
            temperature: (!wants_reasoning && self.one_in(3))
                .then(|| self.pick(&[0.0, 0.5, allowed.highest_temperature])),
            stops: if self.one_in(3) { stops } else { Vec::new() },
            user: self.one_in(3).then(|| self.pick(&users[..2 + usize::from(allowed.email_as_user)])),
            cap: if wants_reasoning { 8000 } else { self.pick(&[16, 1000, 8000]) },
            system,
            turns,
            tools,
            wants_reasoning,
            wants_json,
        }
    }
}
