//! The environment variables that the new config reads, including those that stand in for literal secrets.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::finding::FindingKind::ToDo;
use super::node::Node;
use super::prefixes::PREFIXES;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Variable {
    pub name: String,
    /// What to set it to.
    pub value: String,
}

pub(super) struct Variables<'a> {
    /// Every name that their files mention, none of which may be given another meaning.
    theirs: BTreeSet<&'a str>,
    /// Those in their `environment_variables`.
    declared: Option<&'a Node>,
    needed: BTreeMap<String, String>,
    by_literal: BTreeMap<&'a str, String>,
}

/// The variable that a value stands for: `os.environ/NAME`, or `${NAME}` in a file that is filled in before use.
pub(super) fn variable_in(text: &str) -> Option<&str> {
    text.strip_prefix("os.environ/").or_else(|| text.strip_prefix("${")?.strip_suffix('}').filter(|it| is_valid(it)))
}

fn is_valid(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

fn names_in<'a>(node: &'a Node, names: &mut BTreeSet<&'a str>) {
    names.extend(node.peek().and_then(variable_in));
    node.children().iter().for_each(|child| names_in(child, names));
}

impl<'a> Variables<'a> {
    pub fn of(root: &'a Node) -> Self {
        let declared = root.children().iter().rfind(|section| section.key == "environment_variables");
        let mut theirs = declared.iter().flat_map(|it| it.children()).map(|field| field.key.as_str()).collect();
        names_in(root, &mut theirs);
        Self { theirs, declared, needed: BTreeMap::new(), by_literal: BTreeMap::new() }
    }

    pub fn is_declared(&self, name: &str) -> bool {
        self.declared.is_some_and(|declared| declared.children().iter().any(|field| field.key == name))
    }

    /// `${NAME}` for a variable that LiteLLM reads when its file names none.
    pub fn usual(&mut self, name: &str, meaning: &str) -> String {
        self.need(name, || format!("{meaning}, which LiteLLM takes from the environment"))
    }

    /// `${NAME}`, if the value is a variable.
    pub fn named_by(&mut self, node: &Node) -> Option<String> {
        let name = node.read(variable_in)?;
        if is_valid(name) {
            return Some(self.need(name, || "as for LiteLLM".to_owned()));
        }
        // A secret manager's names may have dashes and slashes.
        let ours = self.unused(&format!("{}_LINE_{}", node.key, node.line));
        node.note(ToDo, format!("a variable's name has only letters, digits and `_`: set {ours} to this one's value"));
        Some(self.need(&ours, || format!("the value of the variable at {}:{}", node.file, node.line)))
    }

    /// `${NAME}` for a secret. A literal one gets a variable named after `suggestion`, and is never copied.
    pub fn secret(&mut self, node: &'a Node, suggestion: &str) -> Option<String> {
        self.named_by(node).or_else(|| {
            let literal = node.text()?;
            let name = self.by_literal.get(literal).cloned().unwrap_or_else(|| self.unused(suggestion));
            self.by_literal.insert(literal, name.clone());
            Some(self.need(&name, || format!("the value at {}:{}, which was not copied", node.file, node.line)))
        })
    }

    /// `${NAME}` for something that their file doesn't give in a form that we can use.
    pub fn missing(&mut self, suggestion: &str, meaning: &str) -> String {
        self.need(&self.unused(suggestion), || meaning.to_owned())
    }

    fn need(&mut self, name: &str, value: impl FnOnce() -> String) -> String {
        self.needed.entry(name.to_owned()).or_insert_with(value);
        format!("${{{name}}}")
    }

    fn unused(&self, suggestion: &str) -> String {
        let stem = suggestion.to_ascii_uppercase().replace(|letter: char| !letter.is_ascii_alphanumeric(), "_");
        // A vendor's usual variable may already hold another key.
        let is_usual = |name: &str| PREFIXES.iter().any(|prefix| prefix.key_variable == Some(name));
        numbered(&stem, '_', |name| self.theirs.contains(name) || self.needed.contains_key(name) || is_usual(name))
    }

    pub fn into_list(self) -> Vec<Variable> {
        self.needed.into_iter().map(|(name, value)| Variable { name, value }).collect()
    }
}

/// `stem`, with a number after it if that is taken.
pub(super) fn numbered(stem: &str, separator: char, is_taken: impl Fn(&str) -> bool) -> String {
    let numbered = (2..).map(|number| format!("{stem}{separator}{number}"));
    [stem.to_owned()].into_iter().chain(numbered).find(|name| !is_taken(name)).unwrap_or_default()
}
