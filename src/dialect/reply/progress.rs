//! What has been learnt from a reply so far, in terms that every route shares.

use smallvec::{SmallVec, smallvec};

use super::context::ReplyContext;
use super::{OutputText, ProviderFailure, ReplySummary, usage};
use crate::dialect::ids::{MAX_IDS, as_id, made_in};
use crate::dialect::json::{Cursor, Json, Text};
use crate::dialect::messages::MessagesUsage;
use crate::dialect::request::short_name;
use crate::facts::{Feature, Route};
use crate::types::{Money, Name, Usage};

/// What is known of one of a call's `n` answers, or what one chunk adds to that.
#[derive(Clone, Copy, Default)]
pub struct AnswerState {
    /// Its texts came whole and not in deltas, so their JSON can be checked.
    pub is_whole: bool,
    pub has_text: bool,
    pub has_tool_call: bool,
    pub has_broken_json: bool,
    pub is_finished: bool,
    /// The output tokens that a usage inside its choice reported.
    pub output_tokens: u64,
}

/// What a Gemini reply shows, apart from its usage, of the tools that Google ran.
#[derive(Clone, Copy, Default)]
pub struct ToolUse {
    pub web_searches: u64,
    /// A tool ran whose fee can't be worked out.
    pub is_uncounted: bool,
}

/// The state of reading one reply. Each route's module records what it finds here.
#[derive(Clone)]
pub struct ReplyProgress {
    pub context: ReplyContext,
    pub output: OutputText,
    pub has_output: bool,
    /// Some of the output is text or reasoning, which proves that the model ran. Tool calls don't: a paused program at
    /// the provider makes those by itself.
    pub has_words: bool,
    /// Some of the output is a block other than text.
    pub has_other_block: bool,
    /// What a Messages stream has said of its usage so far.
    pub opening_counts: Option<Box<MessagesUsage>>,
    /// The usage that a Responses stream reported before its last event.
    pub opening: Option<Box<Usage>>,
    pub(super) is_over: bool,
    answers: SmallVec<[AnswerState; 1]>,
    pub usage: Option<Usage>,
    /// More output came after the last usage, so that usage was only a running total.
    usage_is_behind: bool,
    /// The last usage came while an answer was still being written.
    usage_is_early: bool,
    service_tier: Option<Name>,
    tool_use: ToolUse,
    had_last_event: bool,
    hit_cap: bool,
    cut_short: bool,
    pub failure: Option<ProviderFailure>,
    pub stored_ids: Vec<Name>,
    made_ids: Vec<Name>,
    pub is_pending: bool,
}

impl ReplyProgress {
    pub(super) fn new(context: ReplyContext) -> Self {
        Self {
            answers: smallvec![AnswerState::default(); context.answers.max(1) as usize],
            context,
            output: OutputText::default(),
            has_output: false,
            has_words: false,
            has_other_block: false,
            usage_is_early: false,
            opening_counts: None,
            opening: None,
            is_over: false,
            usage: None,
            usage_is_behind: false,
            service_tier: None,
            tool_use: ToolUse::default(),
            had_last_event: false,
            hit_cap: false,
            cut_short: false,
            failure: None,
            stored_ids: Vec::new(),
            made_ids: Vec::new(),
            is_pending: false,
        }
    }

    /// Records any output of the model.
    #[inline]
    pub fn note_output(&mut self, text: Text) {
        if !text.raw.is_empty() {
            self.output.push(text.raw);
            self.has_output = true;
            self.usage_is_behind = true;
        }
    }

    #[inline]
    pub fn note_words(&mut self, text: Text) {
        self.note_output(text);
        self.has_words |= !text.raw.is_empty();
    }

    #[inline]
    pub fn note_text(&mut self, text: Text, answer: &mut AnswerState) {
        self.note_refusal(text, answer);
        if self.context.wants_json() {
            self.check_json(text, answer);
        }
    }

    /// Records the text of a refusal. It counts as an answer, but is not expected to be JSON.
    #[inline]
    pub fn note_refusal(&mut self, text: Text, answer: &mut AnswerState) {
        self.note_words(text);
        // A blank answer matters only under our cap, and the check may have to decode the text.
        answer.has_text |= self.context.our_cap.is_some() && !text.is_blank();
    }

    pub fn note_arguments(&mut self, arguments: Text, answer: &mut AnswerState) {
        self.note_output(arguments);
        self.check_json(arguments, answer);
    }

    /// Records one delta, on a route that has only one answer.
    pub fn note_delta(&mut self, delta: Text, is_answer_text: bool) {
        let mut added = AnswerState::default();
        let had_words = self.has_words;
        self.note_text(delta, &mut added);
        self.has_words &= had_words || is_answer_text;
        self.answers[0].has_text |= is_answer_text && added.has_text;
    }

    fn check_json(&self, text: Text, answer: &mut AnswerState) {
        if answer.is_whole && self.context.our_cap.is_some() && !text.raw.is_empty() {
            answer.has_broken_json |= Cursor::whole(&text.bytes(), Cursor::skip).is_err();
        }
    }

    #[inline]
    pub fn add_to_answer(&mut self, index: u64, added: AnswerState) {
        self.has_output |= added.has_tool_call;
        let answer = self.answer(index);
        answer.is_whole |= added.is_whole;
        answer.has_text |= added.has_text;
        answer.has_tool_call |= added.has_tool_call;
        answer.has_broken_json |= added.has_broken_json;
    }

    /// Marks an answer as finished, and returns whether our cap left it unusable.
    pub fn finish_answer(&mut self, index: u64, hit_cap: bool) -> bool {
        self.answer(index).is_finished = true;
        let AnswerState { has_text, has_tool_call, .. } = *self.answer(index);
        let is_broken = has_tool_call || !has_text || self.context.wants_json();
        let is_cut_short = hit_cap && is_broken && self.context.our_cap.is_some();
        self.hit_cap |= hit_cap;
        self.cut_short |= is_cut_short;
        is_cut_short
    }

    /// Whether our cap has left any answer unusable.
    pub fn is_cut_short(&self) -> bool {
        self.cut_short
    }

    pub fn has_finished_answers(&self) -> bool {
        self.answers.iter().all(|answer| answer.is_finished)
    }

    /// Records what one chunk shows of the provider's tools. A later chunk may repeat it.
    pub fn note_tool_use(&mut self, shown: ToolUse) {
        self.tool_use.web_searches = self.tool_use.web_searches.max(shown.web_searches);
        self.tool_use.is_uncounted |= shown.is_uncounted;
    }

    pub fn has_hit_our_cap(&self) -> bool {
        self.hit_cap && self.context.our_cap.is_some()
    }

    /// The answer with this index. An index beyond those asked for means the last one.
    fn answer(&mut self, index: u64) -> &mut AnswerState {
        let last = self.answers.len() as u64 - 1;
        &mut self.answers[index.min(last) as usize]
    }

    /// Records a `usage` object. It updates any earlier one, since a stream's reports are running totals.
    #[inline]
    pub fn note_usage(&mut self, json: Option<&[u8]>) {
        if let Some(usage) = json.and_then(|json| self.read_usage(json)) {
            self.update_usage(usage);
        }
    }

    /// Records a `usage` inside a choice. It has the whole call's input, but only that choice's output.
    pub fn note_usage_of_answer(&mut self, index: u64, json: &[u8]) {
        if let Some(usage) = self.read_usage(json) {
            let answer = self.answer(index);
            answer.output_tokens = answer.output_tokens.max(usage.output_tokens);
            let of_all = self.answers.iter().map(|answer| answer.output_tokens).sum();
            self.update_usage(Usage { output_tokens: if usage.output_tokens > 0 { of_all } else { 0 }, ..usage });
        }
    }

    fn read_usage(&self, json: &[u8]) -> Option<Usage> {
        usage::read(json, self.context.route, self.usage.is_some())
    }

    pub fn update_usage(&mut self, later: Usage) {
        let counts_output = later.output_tokens > 0;
        let usage = match &self.usage {
            Some(earlier) => usage::update(earlier, later),
            None => later,
        };
        self.set_usage(usage, counts_output);
    }

    /// Replaces the usage. `counts_output` says that its output count is new, and not kept from an earlier report.
    pub fn set_usage(&mut self, usage: Usage, counts_output: bool) {
        self.usage_is_behind &= !counts_output && usage.output_tokens > 0;
        self.usage_is_early = false;
        self.usage = Some(usage);
    }

    /// Marks the usage just recorded as a running total, unless the reply ends with it.
    pub fn note_usage_may_grow(&mut self) {
        self.usage_is_early = self.failure.is_none() && !self.has_finished_answers();
    }

    /// Whether the reply contradicts a reported output of zero. Some servers write zeros for counts that they don't
    /// have.
    fn belies_no_output(&self, usage: &Usage) -> bool {
        let has_programs = matches!(self.context.route, Route::Responses | Route::Messages);
        let is_from_a_program = has_programs && usage.input_tokens == 0 && self.failure.is_none();
        let was_written = self.has_words || self.has_output && !is_from_a_program;
        self.context.route.takes_cap() && !usage.is_waived && (was_written || self.hit_cap && usage.input_tokens == 0)
    }

    /// Returns the final usage, if there is one. If there is none, or it has no output count, the second value is what
    /// is known of the input.
    fn take_usage(&mut self, complete: bool) -> (Option<Usage>, Option<Usage>) {
        let has_input = |usage: &Usage| usage.input_tokens > 0;
        let Some(mut usage) = self.usage.take() else {
            let opening = self.opening_counts.take().and_then(|counts| counts.usage());
            return (None, opening.or(self.opening.take().map(|usage| *usage)).filter(has_input));
        };
        usage.service_tier = self.service_tier.take().or(usage.service_tier);
        let ended_well = complete && self.failure.is_none();
        let is_final = match usage.output_tokens {
            _ if !self.context.route.takes_cap() => true,
            0 if !complete && self.failure.is_none() => false,
            // An output of 1 is the placeholder that a stream opens with.
            1 if self.usage_is_behind => false,
            _ => ended_well || !self.usage_is_behind && !self.usage_is_early,
        };
        if !is_final {
            return (None, Some(Usage { reported_charge: None, ..usage }).filter(has_input));
        }
        if usage.output_tokens > 0 {
            usage.is_contradictory |= usage.input_tokens == 0;
            return (Some(usage), None);
        }
        if self.belies_no_output(&usage) {
            usage.is_contradictory = true;
            usage.reported_charge = usage.reported_charge.filter(|&charge| charge > Money::ZERO || has_input(&usage));
        }
        let known = Some(&usage).filter(|usage| usage.is_contradictory && has_input(usage));
        let known = known.map(|usage| Usage { reported_charge: None, ..usage.clone() });
        (Some(usage), known)
    }

    #[inline]
    pub fn note_tier(&mut self, tier: Option<Text>) {
        if let Some(tier) = tier
            && self.service_tier.as_ref().is_none_or(|known| known.as_bytes() != tier.raw)
        {
            self.service_tier = short_name(tier);
        }
    }

    /// Records an error inside the reply, which ends it. Only the first one is kept.
    pub fn note_error(&mut self, json: Option<&[u8]>) {
        if let Some(json) = json {
            self.failure.get_or_insert_with(|| ProviderFailure::read(200, json));
            self.is_over = true;
        }
    }

    /// Records the id of the stored response, then those of its output items.
    pub fn note_stored_ids<'a>(&mut self, ids: impl Iterator<Item = Text<'a>>) {
        self.stored_ids = ids.filter_map(|id| as_id(&id.decode())).take(MAX_IDS).collect();
    }

    /// Records one output item's id as it arrives, since the stream may never reach the event that lists them all.
    pub fn note_item_id(&mut self, id: Text) {
        if (1..MAX_IDS).contains(&self.stored_ids.len()) {
            self.stored_ids.extend(as_id(&id.decode()));
        }
    }

    /// Records the ids of what the provider created, from a whole reply or one event.
    #[inline]
    pub(super) fn note_made_ids(&mut self, json: &[u8]) {
        if self.context.may_make_ids() {
            made_in(json, &mut self.made_ids);
        }
    }

    /// Records the message's id if the call is on a thread, since the provider stores the thread under that id.
    pub fn note_message_id(&mut self, message: Json) {
        if self.context.features.has(Feature::StoredInput) {
            self.note_stored_ids(std::iter::once(message.get("id").text()));
        }
    }

    /// Marks the reply as over. `is_last_event` says that it ended as a complete reply on this route does.
    pub fn end(&mut self, is_last_event: bool) {
        self.is_over = true;
        self.had_last_event |= is_last_event;
    }

    pub(super) fn into_summary(mut self) -> ReplySummary {
        // Only these routes report what the provider's own tools did.
        if let Some(usage) = &mut self.usage
            && self.context.features.has(Feature::ServerTools)
        {
            let is_reported = matches!(self.context.route, Route::Responses | Route::Messages | Route::GenerateContent);
            usage.has_uncounted_tool |= !is_reported || self.tool_use.is_uncounted;
            usage.units.web_searches += self.tool_use.web_searches;
        }
        let complete = self.had_last_event || self.has_finished_answers();
        let (usage, opening_usage) = self.take_usage(complete);
        // Some servers report an ordinary finish for an answer that ran into the cap.
        let is_used_up = |cap| usage.as_ref().is_some_and(|usage| usage.output_tokens >= cap);
        // Streamed JSON isn't kept, so it can't be shown to be whole.
        let is_suspect = |answer: &AnswerState| {
            answer.has_broken_json || (!answer.is_whole && (answer.has_tool_call || self.context.wants_json()))
        };
        let cut_unreported = self.context.our_cap.is_some_and(is_used_up) && self.answers.iter().any(is_suspect);
        ReplySummary {
            opening_usage: opening_usage.map(Box::new),
            usage,
            complete,
            failure: self.failure,
            hit_cap: self.hit_cap || cut_unreported,
            cut_short: self.cut_short || cut_unreported,
            stored_ids: self.stored_ids,
            made_ids: self.made_ids,
            is_pending: self.is_pending,
            output: self.output,
        }
    }
}
