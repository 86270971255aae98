//! Changing a request so that its target accepts it, whichever format it is then written in.

use super::conversation::{Content, Conversation, Part, Role, ToolResult, Turn};
use super::names::{Namer, Renamed};
use super::options::{NeutralRequest, OutputFormat, Sampling};
use super::schema::Vendor;
use super::target::{Rules, Target};
use super::tools::{CUSTOM_INPUT, Tool, ToolChoice, Toolbox};
use crate::dialect::json::{Escaped, Json, JsonWriter};
use crate::facts::Route;
use crate::pricing::{Capability, Refused};

/// Anthropic's limits.
const MAX_MARKS: usize = 4;
const MAX_STRICT_TOOLS: usize = 20;
const MAX_STRICT_UNIONS: usize = 16;
/// No provider caches under 1,024 tokens, which is rarely fewer bytes than this.
const MIN_CACHED_BYTES: u64 = 3000;
const MARK: Json = Json::valid(br#"{"type":"ephemeral"}"#);

/// What fitting a request leaves to be done in its reply.
#[derive(Debug, Default)]
pub struct Fitted {
    pub renamed: Renamed,
    /// The stop sequences that the provider can't be sent.
    pub stops: Vec<String>,
    /// The stamp for the answer's reasoning.
    pub stamp: u64,
}

impl NeutralRequest<'_> {
    pub fn fit(&mut self, target: Target, rules: &Rules) -> Fitted {
        let renamed = self.fit_names(target, rules);
        self.fit_demands(target);
        self.fit_schemas(target, rules);
        self.fit_sampling(target, rules);
        fit_turns(&mut self.conversation, rules, rules.takes_prefill && !target.model.refuses(Refused::Prefill));
        self.fit_marks(target, rules);
        let stamp = self.drop_stale_reasoning(target);
        Fitted { renamed, stops: self.fit_stops(target, rules), stamp }
    }

    fn fit_names(&mut self, target: Target, rules: &Rules) -> Renamed {
        let (Toolbox { tools, choice, .. }, mut namer) = (&mut self.toolbox, Namer::new(!target.is_gemini()));
        if let ToolChoice::Named(chosen) = choice
            && !tools.iter().any(|tool| tool.name == *chosen)
            && let Some(tool) = tools.iter().find(|tool| tool.name.name == chosen.name)
        {
            *chosen = tool.name.clone();
        }
        tools.iter_mut().for_each(|tool| namer.rename(&mut tool.name, tool.is_custom));
        match choice {
            _ if tools.is_empty() => (*choice, self.toolbox.is_one_at_a_time) = (ToolChoice::Default, false),
            ToolChoice::Named(chosen) => namer.rename(chosen, false),
            _ => {}
        }
        for call in self.conversation.turns.iter_mut().flat_map(|turn| &mut turn.calls) {
            namer.rename(&mut call.name, call.is_custom);
            namer.fit_id(&mut call.id, rules);
            if call.is_custom {
                let mut arguments = JsonWriter::default();
                arguments.begin_object().key(CUSTOM_INPUT).string([call.arguments.raw()]).end_object();
                call.arguments = Escaped::encode(&String::from(arguments));
            } else if call.arguments.text().is_blank() {
                call.arguments = Escaped::borrowed("{}");
            }
            call.result.get_or_insert_with(|| {
                let parts = vec![Part::of_text(Escaped::borrowed("This call was not answered."))];
                ToolResult { parts, ..ToolResult::default() }
            });
        }
        namer.renamed
    }

    /// A schema that the model's vendor can't enforce is sent without `strict`, without its constraints, or as words.
    fn fit_schemas(&mut self, target: Target, rules: &Rules) {
        let (is_claude, is_gpt, tools) = (target.is_claude(), target.is_gpt(), &mut self.toolbox.tools);
        let strict = tools.iter().filter(|tool| tool.is_strict);
        let is_too_much = is_claude
            && (strict.clone().count() > MAX_STRICT_TOOLS
                || strict.map(|tool| tool.parameters.unions()).sum::<usize>() > MAX_STRICT_UNIONS);
        for Tool { parameters, is_strict, .. } in tools {
            parameters.describe_an_object(is_claude || is_gpt, is_gpt);
            *is_strict = *is_strict && !is_too_much && (!is_gpt || parameters.is_strict());
            *is_strict = *is_strict && !(is_claude && parameters.has_free_keys());
            match rules.schemas {
                Some(Vendor::Claude) if !*is_strict => {}
                vendor => vendor.into_iter().for_each(|vendor| parameters.fit_to(vendor)),
            }
        }
        let OutputFormat::Schema { schema, is_strict, .. } = &mut self.options.format else { return };
        *is_strict &= !is_gpt || schema.is_strict();
        if target.kind.facts().takes_schemas && !(is_claude && schema.has_free_keys()) {
            return rules.schemas.into_iter().for_each(|vendor| schema.fit_to(vendor));
        }
        let demand = format!("Answer with nothing but JSON that follows this schema: {}", schema.json());
        self.conversation.system.push(Part::of_text(Escaped::encode(&demand)));
        self.options.format =
            if is_claude { OutputFormat::Text } else { OutputFormat::Json("response_format", "json_object") };
    }

    /// Puts into words what the model can't be made to do, or must be told.
    fn fit_demands(&mut self, target: Target) {
        // OpenAI refuses to write free JSON unless the prompt has that word, and Google's callers don't know it.
        if matches!(self.options.format, OutputFormat::Json(..)) && target.facts.route == Route::GenerateContent {
            self.conversation.system.push(Part::of_text(Escaped::borrowed("Answer in JSON.")));
        }
        if self.toolbox.choice.is_forced() && target.model.refuses(Refused::ForcedTools) {
            let demand = match std::mem::replace(&mut self.toolbox.choice, ToolChoice::Auto) {
                ToolChoice::Named(tool) => format!("Answer by calling the tool `{}`.", tool.name),
                _ => "Answer by calling one of the tools.".to_owned(),
            };
            self.conversation.system.push(Part::of_text(Escaped::encode(&demand)));
        }
    }

    fn fit_sampling(&mut self, target: Target, rules: &Rules) {
        let (sampling, most) = (&mut self.options.sampling, rules.max_temperature);
        if target.refuses(Refused::Sampling) {
            let Sampling { temperature, top_p, seed, .. } = std::mem::take(sampling);
            // OpenAI's models take these two while they don't reason.
            if target.is_gpt() && !target.model.reasons(target.effort) && target.model.can(Capability::Reasoning) {
                (sampling.temperature, sampling.top_p) = (temperature, top_p);
            }
            sampling.seed = seed;
        }
        if sampling.temperature.as_str().parse::<f64>().ok() > most.parse().ok() {
            sampling.temperature = Json::valid(most.as_bytes());
        }
        // Claude refuses the two together.
        if target.is_claude() && !sampling.temperature.is_null() {
            sampling.top_p = Json::NULL;
        }
    }

    fn fit_marks(&mut self, target: Target, rules: &Rules) {
        let Self { conversation, toolbox, options } = self;
        // A caller that names a cache means to come back, even on its first turn.
        let will_recur = conversation.has_history() || options.cache_key.is_some();
        let bytes = target.facts.text_bound + conversation.media().map(|it| it.bytes().len() as u64).sum::<u64>();
        let mut marks: Vec<&mut Json> = toolbox.tools.iter_mut().map(|tool| &mut tool.mark).collect();
        marks.extend(conversation.system.iter_mut().map(|part| &mut part.mark));
        // Where the tools and system text end, and then where the last two calls of this conversation did.
        let mut ends = [marks.len(), 0, 0];
        let mut results = Vec::new();
        for Turn { role, parts, calls, .. } in &mut conversation.turns {
            marks.append(&mut results);
            marks.extend(parts.iter_mut().map(|part| &mut part.mark));
            for call in calls {
                marks.push(&mut call.mark);
                results.extend(call.result.iter_mut().map(|result| &mut result.mark));
            }
            if *role == Role::User {
                ends = [ends[0], ends[2], marks.len()];
            }
        }
        marks.push(&mut options.mark);

        let is_unmarked = marks.iter().all(|mark| mark.is_null());
        if is_unmarked && rules.needs_marks && will_recur && bytes >= MIN_CACHED_BYTES {
            ends.into_iter().filter(|&end| end > 0).for_each(|end| *marks[end - 1] = MARK);
        }
        let kept = if rules.takes_marks { MAX_MARKS } else { 0 };
        marks.into_iter().rev().filter(|mark| !mark.is_null()).skip(kept).for_each(|mark| *mark = Json::NULL);
    }

    fn fit_stops(&mut self, target: Target, rules: &Rules) -> Vec<String> {
        let takes_any = target.kind.facts().takes_stops || !target.refuses(Refused::OutputControls);
        let mut room = if takes_any { rules.max_stops } else { 0 };
        let is_unsent = |stop: &mut String| {
            let is_sent = room > 0 && (rules.takes_blank_stops || !stop.trim().is_empty());
            room -= usize::from(is_sent);
            !is_sent
        };
        self.options.stops.extract_if(.., is_unsent).collect()
    }
}

fn fit_turns(conversation: &mut Conversation, rules: &Rules, takes_prefill: bool) {
    let user_says = |text| Turn { parts: [Part::of_text(Escaped::borrowed(text))].into(), ..Turn::new(Role::User) };
    conversation.close_calls();
    let (is_prefilled, turns) = (conversation.is_prefilled(), &mut conversation.turns);
    if turns.first().is_none_or(|turn| turn.role != Role::User && !rules.takes_any_order) {
        turns.insert(0, user_says("Begin."));
    }
    match turns.last_mut().filter(|turn| turn.role == Role::Assistant) {
        Some(turn) if is_prefilled && takes_prefill => {
            // Anthropic refuses a prefill that ends in white space.
            if let Some(Part { content: Content::Text(text), .. }) = turn.parts.last_mut() {
                *text = Escaped::encode(text.text().decode().trim_end());
            }
        }
        Some(_) => turns.push(user_says("Continue.")),
        None => {}
    }
    for part in turns.iter_mut().flat_map(|turn| &mut turn.parts).filter(|_| !rules.takes_any_order) {
        if let Content::Instruction(text) = &part.content {
            part.content = Content::Text(Escaped::concat(&[br"<system>\n", text.raw(), br"\n</system>"]));
        }
    }
}
