//! Changing a request's top-level members by splicing bytes.

use bytes::Bytes;

use super::parsed::KnownMember;
use super::{FieldKind, Request};
use crate::dialect::BadRequest;
use crate::dialect::json::{Splices, quoted, with_member};
use crate::facts::CallFacts;

/// Collects changes to the top-level members that a route knows. Each member may be changed only once, except with
/// `revise`. The input must not be removed. In a request that has none, Gemini's `generationConfig` or else `model`
/// must stay.
pub struct Editor<'a> {
    /// The call asked for thinking, and an edit has turned it off.
    pub drops_thinking: bool,
    request: &'a Request,
    splices: Splices,
    /// The latest value of each member that has been revised.
    revisions: Vec<(&'static str, Vec<u8>)>,
}

impl<'a> Editor<'a> {
    pub fn new(request: &'a Request) -> Self {
        Self { drops_thinking: false, request, splices: Splices::default(), revisions: Vec::new() }
    }

    /// The facts of the request as it was before any edit.
    pub fn facts(&self) -> &'a CallFacts {
        self.request.facts()
    }

    /// The JSON of a member's value, or `null` if it is absent.
    pub fn get(&self, name: &str) -> &'a [u8] {
        self.request.member(name)
    }

    pub fn set(&mut self, name: &str, json: impl AsRef<[u8]>) {
        let json = json.as_ref();
        match self.find(name) {
            Some(_) if self.get(name) == json => {}
            Some(member) => self.splices.replace(member.value.clone(), json),
            None => {
                let closing_brace = self.request.body.trim_ascii_end().len() - 1;
                // The object can be empty only on a route with a default model, and then `model` is the only member
                // set.
                let is_first = self.request.body[..closing_brace].trim_ascii_end().ends_with(b"{");
                let start: &[u8] = if is_first { b"\"" } else { b",\"" };
                self.splices.insert(closing_brace, [start, name.as_bytes(), b"\":", json].concat());
            }
        }
    }

    /// Sets one member of the object under `name`, creating the object if it is absent.
    pub fn set_inside(&mut self, name: &str, inner_name: &str, json: &str) -> Result<(), BadRequest> {
        self.set(name, with_member(self.get(name), inner_name, json)?);
        Ok(())
    }

    /// Replaces a member's value with what `change` makes of it. `change` sees any earlier revision of that member.
    pub fn revise(
        &mut self,
        name: &'static str,
        change: impl FnOnce(&[u8]) -> Result<Vec<u8>, BadRequest>,
    ) -> Result<(), BadRequest> {
        match self.revisions.iter_mut().find(|(revised, _)| *revised == name) {
            Some((_, json)) => *json = change(json)?,
            None => self.revisions.push((name, change(self.request.member(name))?)),
        }
        Ok(())
    }

    pub fn is_revised(&self, name: &str) -> bool {
        self.revisions.iter().any(|(revised, _)| *revised == name)
    }

    /// Puts `json` first in the list under `name`.
    pub fn prepend_item(&mut self, name: &str, json: &str) -> Result<(), BadRequest> {
        let [b'[', items @ .., b']'] = self.get(name) else { return Err(BadRequest::in_field(name, "must be a list")) };
        self.prepend(name, &[json, if items.trim_ascii().is_empty() { "" } else { "," }].concat());
        Ok(())
    }

    /// Puts a paragraph first in the string under `name`, creating the string if it is absent.
    pub fn prepend_text(&mut self, name: &str, paragraph: &str) -> Result<(), BadRequest> {
        match self.get(name) {
            b"null" | b"\"\"" => self.set(name, quoted(paragraph)),
            [b'"', ..] => {
                let ours = quoted(&format!("{paragraph}\n\n"));
                self.prepend(name, &ours[1..ours.len() - 1]);
            }
            _ => return Err(BadRequest::in_field(name, "must be a string")),
        }
        Ok(())
    }

    pub fn remove_named(&mut self, names: &[&str]) {
        self.remove(|member| names.contains(&member.name));
    }

    /// Writes `json` just after the bracket or quote that opens a member's value.
    fn prepend(&mut self, name: &str, json: &str) {
        if let Some(member) = self.find(name) {
            self.splices.insert(member.value.start + 1, json);
        }
    }

    pub(super) fn remove(&mut self, is_unwanted: impl Fn(&KnownMember) -> bool) {
        let input = self.request.members.iter().find(|member| member.field == FieldKind::Input);
        let survivor = input.or_else(|| self.find("generationConfig")).or_else(|| self.find("model"));
        let survivor = survivor.map_or(0, |member| member.key_start);
        for member in self.request.members.iter().filter(|member| is_unwanted(member)) {
            self.splices.remove_entry(&self.request.body, member.key_start..member.value.end, survivor);
        }
    }

    fn find(&self, name: &str) -> Option<&'a KnownMember> {
        self.request.members.iter().find(|member| member.name == name)
    }

    pub fn finish(mut self) -> Bytes {
        for (name, json) in std::mem::take(&mut self.revisions) {
            self.set(name, json);
        }
        self.splices.apply(&self.request.body)
    }
}
