//! Measuring a call's input, and cutting it without breaking it.

mod measure;
mod passages;
mod turns;

use measure::Measured;

use super::Request;
use super::json::Splices;
use super::request::Role;
use crate::pricing::Tokenizer;
use crate::types::{Shortened, Shortening};

impl Request {
    /// Blocking, and linear in the body. Cuts passages, then turns. With `Shortening::default()` it only measures.
    pub fn shorten(
        &self,
        how: Shortening,
        passage_tag: Option<&str>,
        tokenizer: Option<Tokenizer>,
    ) -> (Request, Shortened) {
        let with_fewer_passages =
            how.keep_passages.zip(passage_tag).and_then(|(keep, tag)| self.spliced(passages::cut(self, tag, keep)));
        let dropped_passages = with_fewer_passages.is_some();
        let whole = with_fewer_passages.unwrap_or_else(|| self.clone());

        let outline = whole.outline();
        let measured = Measured::new(whole.body(), &outline, tokenizer);
        let untrimmed_text_bound = measured.total.bound(tokenizer).min(whole.facts().text_bound);
        let untrimmed = Shortened {
            dropped_turns: false,
            dropped_passages,
            text_bound: untrimmed_text_bound,
            text_tokens: Some(measured.total.tokens),
            untrimmed_text_bound,
            images: whole.facts().images,
            calls_per_cut: 1,
        };
        let Some(cut) = how.max_input_tokens.and_then(|max_tokens| turns::choose_cut(&outline, &measured, max_tokens))
        else {
            return (whole, untrimmed);
        };

        let mut splices = Splices::default();
        let mut left = measured.total;
        let first_kept = outline.items[cut.first_kept].span.start;
        for (item, size) in outline.items[..cut.first_kept].iter().zip(&measured.items) {
            if item.role != Role::Instructions {
                splices.remove_entry(whole.body(), item.span.clone(), first_kept);
                left -= *size;
            }
        }
        let Some(trimmed) = whole.spliced(splices) else { return (whole, untrimmed) };
        let shortened = Shortened {
            dropped_turns: true,
            text_bound: left.bound(tokenizer).min(trimmed.facts().text_bound),
            text_tokens: Some(left.tokens),
            images: trimmed.facts().images,
            calls_per_cut: cut.calls_per_cut,
            ..untrimmed
        };
        (trimmed, shortened)
    }

    /// Blocking. Our best count of the input text, with no margin.
    pub fn count_input(&self, tokenizer: Option<Tokenizer>) -> u64 {
        Measured::new(self.body(), &self.outline(), tokenizer).total.tokens
    }

    /// `None` if there is nothing to splice.
    fn spliced(&self, splices: Splices) -> Option<Request> {
        if splices.is_empty() {
            return None;
        }
        Request::read(self.facts().route, splices.apply(self.body())).ok()
    }
}
