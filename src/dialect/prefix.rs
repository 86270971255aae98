//! Recognising the start of a prompt that has been sent before, and separating it from the new turns.

use std::hash::Hasher;
use std::iter::Peekable;

use super::Request;
use super::json::{ByteRange, JsonWriter, quoted_bytes, unescape};
use super::registry::dialect_of;

/// Keyed hashes of some prefixes of a prompt. Each covers the first turns, and everything that isn't a turn, such as
/// tools and system text.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PromptHashes {
    /// The number of turns and the hash of each prefix, shortest first. The last is the whole prompt.
    pub by_turns: Vec<(u32, u64)>,
}

impl PromptHashes {
    pub fn has(&self, turns: u32, hash: u64) -> bool {
        self.by_turns.binary_search(&(turns, hash)).is_ok()
    }

    pub fn whole(&self) -> Option<(u32, u64)> {
        self.by_turns.last().copied()
    }
}

impl Request {
    /// Whether the prompt can become a known prefix: the same bytes always make the same input, and it is long enough
    /// to be worth remembering.
    pub fn is_knowable(&self) -> bool {
        self.layout.is_some()
    }

    /// Hashes the whole prompt, and each prefix whose number of turns is in `wanted`. `hasher` holds the key, and its
    /// result must not depend on how its input is split.
    pub fn hash_prompt(&self, hasher: impl Hasher, mut wanted: Vec<u32>) -> PromptHashes {
        let Some(layout) = &self.layout else { return PromptHashes::default() };
        let (body, turns) = (self.body(), layout.turn_ends.len() as u32);
        let mut feed = HashFeed { hasher, body, ignored: layout.ignored.iter().peekable(), at: 0 };
        feed.hasher.write(self.facts.route.as_str().as_bytes());
        feed.up_to(layout.input.start);
        feed.at = layout.input.end;
        feed.up_to(body.len());

        wanted.retain(|&wanted| (1..turns).contains(&wanted));
        wanted.sort_unstable();
        wanted.dedup();
        (feed.ignored, feed.at) = (layout.ignored.iter().peekable(), layout.input.start);
        let hash_after = |turns: u32| {
            feed.up_to(layout.turn_ends[turns as usize - 1]);
            (turns, feed.hasher.finish())
        };
        PromptHashes { by_turns: wanted.into_iter().chain([turns]).map(hash_after).collect() }
    }

    /// A request with only the turns after the first `known_turns`, so that they can be sized like any request. With 0
    /// it is this request.
    pub fn after_turns(&self, known_turns: u32) -> Request {
        let start = known_turns.checked_sub(1).and_then(|last| self.layout.as_ref()?.turn_ends.get(last as usize));
        let Some((layout, &start)) = self.layout.as_ref().zip(start) else { return self.clone() };
        let end = layout.turn_ends.last().map_or(start, |&end| end);
        let turns = self.body()[start..end].trim_ascii_start();
        let turns = turns.strip_prefix(b",").unwrap_or(turns);
        let mut rest = self.with_only(turns.len(), |out| out.begin_list().raw(turns).end_list());
        rest.unseen_tokens += layout.billed_bytes as u64;
        // A provider doesn't count a deferred tool until a turn refers to it, so the prefix's count may lack the tools.
        if rest.loads_tools {
            rest.unseen_tokens += self.member("tools").len() as u64;
        }
        rest.facts.text_bound += rest.unseen_tokens;
        rest
    }

    /// A request of one user turn, whose text is this request's JSON. It has at least as many tokens, and is always
    /// valid, which turns cut from a conversation may not be.
    pub fn as_one_turn(&self) -> Request {
        let text = unescape(self.body());
        self.with_only(quoted_bytes(&text), |out| {
            out.begin_list().begin_object().key("role").text("user");
            dialect_of(self.facts.route).write_user_text(out, &text);
            out.end_object().end_list()
        })
    }

    /// A request for the same model, with an input of about `bytes` that `write` writes.
    fn with_only(&self, bytes: usize, write: impl FnOnce(&mut JsonWriter) -> &mut JsonWriter) -> Request {
        let mut out = JsonWriter::for_request(bytes);
        write(out.begin_object().key("model").text(&self.facts.model).key(self.input_name())).end_object();
        Request::read(self.facts.route, out.finish()).expect("these turns have been read before")
    }
}

/// Feeds a body's bytes to a hasher in order, skipping the ignored ranges.
struct HashFeed<'a, H> {
    hasher: H,
    body: &'a [u8],
    ignored: Peekable<std::slice::Iter<'a, ByteRange>>,
    at: usize,
}

impl<H: Hasher> HashFeed<'_, H> {
    fn up_to(&mut self, end: usize) {
        while let Some(ignored) = self.ignored.next_if(|ignored| ignored.start < end) {
            self.hasher.write(&self.body[self.at..ignored.start.max(self.at)]);
            self.at = self.at.max(ignored.end);
        }
        self.hasher.write(&self.body[self.at..end.max(self.at)]);
        self.at = self.at.max(end);
    }
}
