//! The tools that a call offers, and which of them the model must use.

use foldhash::{HashMap, HashSet};

use super::names::ToolName;
use super::schema::Schema;
use crate::dialect::BadRequest;
use crate::dialect::json::{Escaped, Json, JsonWriter};

/// A custom tool takes plain text. It is offered as a function with this one argument.
pub const CUSTOM_INPUT: &str = "input";
const CUSTOM_PARAMETERS: &str = r#"{"type":"object","properties":{"input":{"type":"string"}},"required":["input"]}"#;

pub struct Tool<'a> {
    pub name: ToolName,
    pub description: Escaped<'a>,
    pub parameters: Schema<'a>,
    pub is_strict: bool,
    pub is_custom: bool,
    pub mark: Json<'a>,
}

#[derive(Default, PartialEq, Eq)]
pub enum ToolChoice {
    /// The caller didn't say.
    #[default]
    Default,
    Auto,
    None,
    Required,
    Named(ToolName),
}

#[derive(Default)]
pub struct Toolbox<'a> {
    pub tools: Vec<Tool<'a>>,
    pub choice: ToolChoice,
    pub is_one_at_a_time: bool,
    places: HashMap<ToolName, usize>,
}

impl<'a> Tool<'a> {
    pub fn function(name: ToolName, description: Json<'a>, parameters: Schema<'a>) -> Self {
        Self {
            name,
            description: description.escaped(),
            parameters,
            is_strict: false,
            is_custom: false,
            mark: Json::NULL,
        }
    }

    /// `grammar` has the `syntax` and the `definition` that the input must follow. No other format can enforce that, so
    /// the model is told of it.
    pub fn custom(name: ToolName, description: Json<'a>, grammar: Json) -> Self {
        let parameters = Schema::new(Json::valid(CUSTOM_PARAMETERS.as_bytes()));
        let mut tool = Self { is_custom: true, ..Self::function(name, description, parameters) };
        if let [syntax, definition] = grammar.pick(["syntax", "definition"]).map(|it| it.text().raw)
            && !definition.is_empty()
        {
            let rule = [tool.description.raw(), br"\n\n`input` must match this ", syntax, br" grammar:\n", definition];
            tool.description = Escaped::concat(&rule);
        }
        tool
    }

    pub fn put_name_and_description<'w>(&self, out: &'w mut JsonWriter) -> &'w mut JsonWriter {
        out.key("name").text(&self.name.name);
        match self.description.raw() {
            b"" => out,
            description => out.key("description").string([description]),
        }
    }
}

impl ToolChoice {
    /// Reads OpenAI's words for a choice, on either of its routes.
    pub fn of_word(word: Json) -> Option<Self> {
        Some(match &*word.text().bytes() {
            _ if word.is_null() => Self::Default,
            b"auto" => Self::Auto,
            b"none" => Self::None,
            b"required" => Self::Required,
            _ => return None,
        })
    }

    /// OpenAI's word for it, if there is one.
    pub fn word(&self) -> Option<&'static str> {
        match self {
            Self::Auto => Some("auto"),
            Self::None => Some("none"),
            Self::Required => Some("required"),
            Self::Default | Self::Named(_) => None,
        }
    }

    pub fn is_forced(&self) -> bool {
        matches!(self, Self::Required | Self::Named(_))
    }
}

impl<'a> Toolbox<'a> {
    /// Adds a tool. It replaces an earlier one of the same name, as some providers refuse two.
    pub fn add(&mut self, field: &str, tool: Tool<'a>) -> Result<(), BadRequest> {
        require_name(field, &tool.name)?;
        match *self.places.entry(tool.name.clone()).or_insert(self.tools.len()) {
            place if place < self.tools.len() => self.tools[place] = tool,
            _ => self.tools.push(tool),
        }
        Ok(())
    }

    /// Keeps only the tools of these names. No tool may be added afterwards.
    pub fn allow_only(&mut self, names: impl Iterator<Item = ToolName>) {
        let names: HashSet<_> = names.map(|allowed| allowed.name).collect();
        self.tools.retain(|tool| names.contains(&tool.name.name));
    }
}

/// Refuses a tool or a tool call that has no name, as every provider does.
pub fn require_name(field: &str, name: &ToolName) -> Result<(), BadRequest> {
    match name.name.is_empty() {
        true => Err(BadRequest::in_field(field, "holds a tool or a tool call with no name")),
        false => Ok(()),
    }
}
