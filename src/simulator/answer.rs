//! What the simulated model writes, and what that costs.

use super::cache::CacheUse;
use super::reply::AnswerKind;
use super::request::{Api, ParsedRequest};
use super::{Manner, Reply};
use crate::types::Money;

/// The timestamp of every reply. It is fixed, so that the same calls get the same bytes.
pub(super) const CREATED_AT: u64 = 1_800_000_000;

/// A word that is one token in OpenAI's encodings, so that a count of the text agrees with the bill.
const FILLER: &str = " word";
const NATURAL_TEXT: &str = "This answer comes from a simulated provider, so it costs nothing real. \
    The gateway in front of it held the worst case before the call, and charged the exact cost afterwards.";
const NATURAL_ANSWER_TOKENS: u64 = 620;
const NATURAL_REASONING_TOKENS: u64 = 80;
const SCRIPTED_CHARS_PER_TOKEN: usize = 4;

#[derive(Debug)]
pub(super) struct GeneratedAnswer {
    pub request: ParsedRequest,
    /// The call's sequence number, from which the ids in its reply are made.
    pub number: usize,
    pub input_tokens: u64,
    pub cached_tokens: u64,
    /// The tokens written to the cache, for the short lifetime and for the long one.
    pub cache_writes: [u64; 2],
    /// The reasoning tokens of each choice. `visible_tokens` is for each choice too.
    pub reasoning_tokens: u64,
    pub visible_tokens: u64,
    pub hit_cap: bool,
    pub reports_usage: bool,
    pub namespace: Option<String>,
    /// The text that the script gave, split into tokens.
    scripted: Option<Vec<String>>,
    manner: Manner,
}

impl GeneratedAnswer {
    pub fn compose(mut request: ParsedRequest, number: usize, reply: &Reply, manner: Manner, cache: CacheUse) -> Self {
        request.form = reply.form.clone().unwrap_or(request.form);
        let scripted = reply.text.as_deref().map(split);
        let (usual_length, usual_reasoning) = match manner {
            Manner::Dearest => (u64::MAX, 0),
            Manner::Natural => (NATURAL_ANSWER_TOKENS, NATURAL_REASONING_TOKENS * u64::from(request.tariff.reasons)),
        };
        let cap = match request.api {
            Api::Embeddings | Api::GeminiEmbeddings | Api::Rerank => 0,
            _ if reply.ignores_cap => request.tariff.max_output_tokens,
            _ => request.cap,
        };
        let wanted =
            scripted.as_ref().map(|pieces| pieces.len() as u64).or(reply.answer_tokens).unwrap_or(usual_length);
        let reasoning_tokens = reply.reasoning_tokens.unwrap_or(usual_reasoning).min(cap);
        let visible_tokens = wanted.min(cap - reasoning_tokens);
        // If the script sets the input, that is billed, whatever the cache holds.
        let cache =
            if reply.input_tokens.is_some() { CacheUse { read: reply.cached_tokens, written: [0, 0] } } else { cache };
        Self {
            number,
            input_tokens: reply.input_tokens.unwrap_or(request.input_tokens) + reply.cache_writes.iter().sum::<u64>(),
            cache_writes: [0, 1].map(|lifetime| reply.cache_writes[lifetime] + cache.written[lifetime]),
            cached_tokens: cache.read,
            reasoning_tokens,
            visible_tokens,
            hit_cap: visible_tokens < wanted,
            reports_usage: !reply.omits_usage,
            namespace: reply.namespace.clone(),
            scripted,
            manner,
            request,
        }
    }

    /// The text, split into tokens. JSON that the cap cut is left unclosed.
    pub fn pieces(&self) -> Vec<String> {
        let count = self.visible_tokens as usize;
        if let Some(scripted) = &self.scripted {
            return scripted[..count].to_vec();
        }
        let mut pieces: Vec<String> = match self.manner {
            Manner::Dearest => vec![FILLER.to_owned(); count],
            Manner::Natural => NATURAL_TEXT.split(' ').cycle().take(count).map(|word| format!("{word} ")).collect(),
        };
        if let AnswerKind::Json { field } | AnswerKind::ToolCall { field, .. } = &self.request.form {
            if let Some(first) = pieces.first_mut() {
                *first = format!("{{{}:\"", serde_json::Value::from(field.as_str()));
            }
            if let Some(last) = pieces.last_mut().filter(|_| !self.hit_cap) {
                last.push_str("\"}");
            }
        }
        pieces
    }

    /// The input details of OpenAI's `usage`. Cache writes appear only if there were some.
    pub fn input_details(&self) -> serde_json::Value {
        let mut details = serde_json::json!({ "cached_tokens": self.cached_tokens });
        if let written @ 1.. = self.cache_writes.iter().sum::<u64>() {
            details["cache_write_tokens"] = written.into();
        }
        details
    }

    pub fn all_reasoning_tokens(&self) -> u64 {
        self.reasoning_tokens * self.request.choices
    }

    pub fn output_tokens(&self) -> u64 {
        (self.reasoning_tokens + self.visible_tokens) * self.request.choices
    }

    pub fn cost(&self) -> Money {
        self.cost_after(self.visible_tokens)
    }

    /// The cost once each choice has this many visible tokens.
    pub fn cost_after(&self, visible_tokens: u64) -> Money {
        self.cost_with_output(self.reasoning_tokens + visible_tokens)
    }

    /// The cost once each choice has this many tokens, hidden or visible.
    pub fn cost_with_output(&self, output_tokens: u64) -> Money {
        let tariff = &self.request.tariff;
        if let Some(rate) = tariff.per_search_unit.filter(|_| self.request.api == Api::Rerank) {
            return Money::from_nanodollars(rate.nanodollars() * self.request.search_units as i64);
        }
        let [short, long] = self.cache_writes;
        let lines = [
            (self.input_tokens - self.cached_tokens - short - long, tariff.input),
            (short, tariff.cache_write),
            (long * 2, tariff.input),
            (self.cached_tokens, tariff.cached_input),
            (output_tokens * self.request.choices, tariff.output),
        ];
        let millionths: i128 =
            lines.iter().map(|&(tokens, rate)| i128::from(tokens) * i128::from(rate.nanodollars())).sum();
        Money::from_nanodollars(i64::try_from((millionths + 999_999) / 1_000_000).unwrap_or(i64::MAX))
    }
}

fn split(text: &str) -> Vec<String> {
    let characters: Vec<char> = text.chars().collect();
    characters.chunks(SCRIPTED_CHARS_PER_TOKEN).map(String::from_iter).collect()
}

/// A whole stream, as text on the wire.
pub(super) struct StreamEvents {
    pub opening: Vec<String>,
    /// One event for each visible token.
    pub tokens: Vec<String>,
    pub closing: Vec<String>,
}
