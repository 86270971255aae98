//! The turns of a conversation. They are built so that every provider accepts their order: roles alternate, no text is
//! blank, and each tool call holds its own result.

use std::collections::VecDeque;

use foldhash::HashMap;
use smallvec::SmallVec;

use super::media::Media;
use super::names::ToolName;
use super::tools::require_name;
use crate::dialect::BadRequest;
use crate::dialect::json::{Escaped, Json};
use crate::dialect::translate::seal::Seal;
use crate::types::Name;

/// More than fit in a window of a million tokens. Each takes far more memory than its JSON.
const MAX_CALLS: usize = 30_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    System,
    User,
    Assistant,
}

#[derive(Default)]
pub struct Conversation<'a> {
    /// The system text that came before the model first spoke.
    pub system: Vec<Part<'a>>,
    /// User and assistant turns in alternation. A user turn follows each turn with calls, though it may be empty.
    pub turns: Vec<Turn<'a>>,
    /// Whether the last thing added was the model's.
    ends_with_model: bool,
    has_model_spoken: bool,
    calls: usize,
    /// Reasoning that waits for the text or the call that it led to. Alone it is no turn.
    reasoning: Vec<Seal>,
    /// The turn and the place of each call that may lack a result, under its id and under its tool's name.
    unanswered: [HashMap<Name, VecDeque<(u32, u32)>>; 2],
}

pub struct Turn<'a> {
    pub role: Role,
    pub reasoning: Vec<Reasoning>,
    pub parts: SmallVec<[Part<'a>; 1]>,
    pub calls: Vec<Call<'a>>,
}

/// A seal, and how many of its turn's parts and calls come before it.
pub struct Reasoning {
    pub seal: Seal,
    after: (usize, usize),
}

pub struct Part<'a> {
    pub content: Content<'a>,
    /// A `cache_control` object, or null.
    pub mark: Json<'a>,
}

pub enum Content<'a> {
    Text(Escaped<'a>),
    /// System text that came later in the conversation. It stays in place, as moving it would change the cached prefix.
    Instruction(Escaped<'a>),
    Media(Box<Media<'a>>),
}

#[derive(Default)]
pub struct Call<'a> {
    pub id: Name,
    pub name: ToolName,
    /// The text of its JSON arguments, or a custom tool's input.
    pub arguments: Escaped<'a>,
    pub is_custom: bool,
    pub mark: Json<'a>,
    pub result: Option<ToolResult<'a>>,
}

#[derive(Default)]
pub struct ToolResult<'a> {
    pub parts: Vec<Part<'a>>,
    pub is_error: bool,
    pub mark: Json<'a>,
}

impl Role {
    /// Reads the role of a message in the request's `field`.
    pub fn read(field: &str, role: Json) -> Result<Self, BadRequest> {
        match &*role.text().bytes() {
            b"system" | b"developer" => Ok(Self::System),
            b"user" => Ok(Self::User),
            b"assistant" => Ok(Self::Assistant),
            other => {
                let role = String::from_utf8_lossy(&other[..other.len().min(64)]);
                Err(BadRequest::in_field(field, format_args!("has a message with the unknown role `{role}`")))
            }
        }
    }
}

impl<'a> Part<'a> {
    pub fn of_text(text: Escaped<'a>) -> Self {
        Self { content: Content::Text(text), mark: Json::NULL }
    }

    /// A text file becomes text, which every model reads.
    pub fn of_media(media: Media<'a>) -> Self {
        match media.as_text() {
            Some(text) => Self::of_text(Escaped::encode(&text)),
            None => Self { content: Content::Media(Box::new(media)), mark: Json::NULL },
        }
    }

    pub fn marked(self, mark: Json<'a>) -> Self {
        Self { mark, ..self }
    }

    /// Its text, still escaped.
    pub fn text(&self) -> Option<&[u8]> {
        match &self.content {
            Content::Text(text) | Content::Instruction(text) => Some(text.raw()),
            Content::Media(_) => None,
        }
    }

    pub fn media(&self) -> Option<&Media<'a>> {
        if let Content::Media(media) = &self.content { Some(media) } else { None }
    }

    pub fn is_instruction(&self) -> bool {
        matches!(self.content, Content::Instruction(_))
    }

    fn is_blank(&self) -> bool {
        matches!(&self.content, Content::Text(text) if text.text().is_blank())
    }
}

impl<'a> Turn<'a> {
    pub fn new(role: Role) -> Self {
        Self { role, reasoning: Vec::new(), parts: SmallVec::new(), calls: Vec::new() }
    }

    pub fn seals(&self) -> impl Iterator<Item = &Seal> {
        self.reasoning.iter().map(|reasoning| &reasoning.seal)
    }

    /// The turn in order: each piece of reasoning, with the text and the calls that it led to.
    pub fn steps(&self) -> impl Iterator<Item = (Option<&Seal>, &[Part<'a>], &[Call<'a>])> {
        let starts = [(None, (0, 0))].into_iter().chain(self.reasoning.iter().map(|it| (Some(&it.seal), it.after)));
        let ends = self.reasoning.iter().map(|it| it.after).chain([(self.parts.len(), self.calls.len())]);
        starts.zip(ends).map(|((seal, from), to)| (seal, &self.parts[from.0..to.0], &self.calls[from.1..to.1]))
    }
}

impl<'a> ToolResult<'a> {
    /// Adds a part. A cache mark on it becomes the whole result's.
    pub fn add(&mut self, part: Part<'a>) {
        self.mark = part.mark.or(self.mark);
        if !part.is_blank() {
            self.parts.reserve_exact(usize::from(self.parts.is_empty()));
            self.parts.push(part.marked(Json::NULL));
        }
    }

    /// Its texts, after a word of warning if it is an error. That is for a format with no flag for errors.
    pub fn texts_with_warning(&self) -> impl Iterator<Item = &[u8]> {
        self.is_error.then_some(&b"Error:"[..]).into_iter().chain(self.parts.iter().filter_map(Part::text))
    }
}

impl<'a> Call<'a> {
    /// The parts of its result that are not text.
    pub fn media_of_result(&self) -> impl Iterator<Item = &Part<'a>> + Clone {
        self.result.iter().flat_map(|result| &result.parts).filter(|part| part.media().is_some())
    }
}

impl<'a> Conversation<'a> {
    pub fn add(&mut self, role: Role, part: Part<'a>) {
        if part.is_blank() {
            self.ends_with_model &= role == Role::Assistant;
            return;
        }
        match (role, part.content) {
            (Role::System, content @ Content::Text(_)) if !self.has_model_spoken => {
                // If the text moves ahead of the user's, its mark stays behind, so that it covers as much.
                let mut mark = part.mark;
                if let Some(last) = self.turns.last_mut().and_then(|turn| turn.parts.last_mut()) {
                    last.mark = last.mark.or(std::mem::take(&mut mark));
                }
                self.system.push(Part { content, mark });
            }
            (Role::System, Content::Text(text)) => {
                self.turn_of(Role::User).parts.push(Part { content: Content::Instruction(text), ..part })
            }
            (Role::Assistant, content @ Content::Text(_)) => self.turn_of(role).parts.push(Part { content, ..part }),
            // Most providers take media only from the user.
            (_, content) => self.turn_of(Role::User).parts.push(Part { content, ..part }),
        }
    }

    pub fn add_reasoning(&mut self, seals: impl IntoIterator<Item = Seal>) {
        self.reasoning.extend(seals);
    }

    /// Adds a call from the request's `field`. With `may_lack_id`, its result can also find it by the name of its tool.
    pub fn add_call(&mut self, field: &str, call: Call<'a>, may_lack_id: bool) -> Result<(), BadRequest> {
        require_name(field, &call.name)?;
        self.calls += 1;
        if self.calls > MAX_CALLS {
            return Err(BadRequest::in_field(field, format_args!("may have {MAX_CALLS} tool calls when translated")));
        }
        let keys = [Some(call.id.clone()), may_lack_id.then(|| call.name.name.clone())];
        let calls = &mut self.turn_of(Role::Assistant).calls;
        calls.reserve_exact(usize::from(calls.is_empty()));
        calls.push(call);
        let (index, turn) = (calls.len() as u32 - 1, self.turns.len() as u32 - 1);
        for (unanswered, key) in self.unanswered.iter_mut().zip(keys) {
            let Some(key) = key.filter(|key| !key.is_empty() || !may_lack_id) else { continue };
            let places = unanswered.entry(key).or_default();
            // Some servers use the same ids in every turn. A result is then for the latest.
            if places.front().is_some_and(|&(earlier, _)| earlier != turn) {
                places.clear();
            }
            places.push_back((turn, index));
        }
        Ok(())
    }

    /// Gives a result to the call with this id, or else to one of the tool with this name. A result that answers no call
    /// becomes the user's text.
    pub fn add_result(&mut self, id: &str, name: &str, result: ToolResult<'a>) {
        self.ends_with_model = false;
        self.close_calls();
        for (unanswered, key) in self.unanswered.iter_mut().zip([id, name]) {
            let Some(places) = unanswered.get_mut(key) else { continue };
            while let Some((turn, index)) = places.pop_front() {
                let call = &mut self.turns[turn as usize].calls[index as usize];
                if call.result.is_none() {
                    call.result = Some(result);
                    if places.is_empty() {
                        unanswered.remove(key);
                    }
                    return;
                }
            }
        }
        self.add(Role::User, Part::of_text(Escaped::borrowed("The result of an earlier tool call:")));
        result.parts.into_iter().for_each(|part| self.add(Role::User, part));
    }

    /// Whether the caller ended with the model's own words, for it to go on from.
    pub fn is_prefilled(&self) -> bool {
        self.ends_with_model
    }

    /// Whether it has reasoning that is left out now, but would be sent if the model's last turn went on.
    pub fn has_unsettled_reasoning(&self) -> bool {
        !self.reasoning.is_empty() || self.turns.last().is_some_and(|turn| !turn.reasoning.is_empty())
    }

    pub fn has_history(&self) -> bool {
        self.has_model_spoken
    }

    /// Starts the user turn that the results of the last turn's calls belong to.
    pub fn close_calls(&mut self) {
        if self.turns.last().is_some_and(|turn| !turn.calls.is_empty()) {
            self.turn_of(Role::User);
        }
    }

    /// Each turn, with the calls whose results open it.
    pub fn turns_with_results(&self) -> impl Iterator<Item = (&Turn<'a>, &[Call<'a>])> {
        let calls_before = [&[][..]].into_iter().chain(self.turns.iter().map(|turn| &turn.calls[..]));
        self.turns.iter().zip(calls_before)
    }

    pub fn media(&self) -> impl Iterator<Item = &Media<'a>> {
        let parts =
            self.turns.iter().flat_map(|it| it.parts.iter().chain(it.calls.iter().flat_map(Call::media_of_result)));
        parts.filter_map(Part::media)
    }

    fn turn_of(&mut self, role: Role) -> &mut Turn<'a> {
        if self.turns.last().is_none_or(|turn| turn.role != role) {
            self.turns.push(Turn::new(role));
        }
        self.ends_with_model = role == Role::Assistant;
        self.has_model_spoken |= self.ends_with_model;
        let turn = self.turns.last_mut().expect("there is a turn by now");
        if self.ends_with_model {
            // Reasoning opens a turn, though Gemini's callers return it with the first call.
            let after = if turn.calls.is_empty() && turn.reasoning.is_empty() {
                (0, 0)
            } else {
                (turn.parts.len(), turn.calls.len())
            };
            turn.reasoning.extend(self.reasoning.drain(..).map(|seal| Reasoning { seal, after }));
        }
        self.reasoning.clear();
        turn
    }
}
