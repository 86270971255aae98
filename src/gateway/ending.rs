//! Working out how a call ended from what was seen of its reply, and so what it is charged.

use tokio::time::Instant;

use super::flight::InFlightCall;
use super::prompts::remember_prompt;
use super::sent_prompt::{SentPrompt, tokenizer_of};
use crate::dialect::{FailureKind, ReplySummary};
use crate::events::Charge;
use crate::facts::Feature;
use crate::limits::{Ending, Partial, SeenPrompt};
use crate::meter::Closing;
use crate::types::{Name, Usage};

/// How far a reply got, beside what it said.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct ReplyProgress {
    pub has_output: bool,
    /// We stopped reading it, for a caller who left or to shut down.
    pub is_abandoned: bool,
    /// When a stream's request was sent.
    pub sent_at: Option<Instant>,
}

impl ReplyProgress {
    pub fn of_plain(summary: &ReplySummary) -> Self {
        Self { has_output: !summary.output.is_empty(), ..Self::default() }
    }
}

/// The charge for a reply. It also remembers what later calls will need of that reply.
pub(super) async fn charge_for(
    flight: &mut InFlightCall,
    mut summary: ReplySummary,
    progress: ReplyProgress,
) -> Charge {
    flight.context.draft.result.truncated = summary.hit_cap && flight.admission.edits.cap.is_some();
    flight.record_ids(&summary.stored_ids, &summary.made_ids).await;
    let stored_ids = std::mem::take(&mut summary.stored_ids);
    let ending = match reported(flight, &summary) {
        Some(usage) => {
            flight.context.gateway.stored_sizes.remember(&stored_ids, &usage);
            if let SentPrompt::Counting(_) = flight.sent_prompt {
                flight.context.gateway.sent_prompts.note_reply(&flight.admission.model, true);
            }
            Ending::Reported(usage)
        }
        None => Box::pin(unreported_ending(flight, summary, progress)).await,
    };
    if let Some((recalled, prompt)) =
        flight.call.recalled.as_ref().and_then(|it| Some((it, seen_prompt(flight, &ending)?)))
    {
        Box::pin(remember_prompt(&flight.context.gateway, recalled, prompt)).await;
    }
    flight.price(ending)
}

/// The reply's usage, if it has all that the model is priced by.
fn reported(flight: &InFlightCall, summary: &ReplySummary) -> Option<Usage> {
    let (usage, model) = (summary.usage.as_ref()?, &flight.admission.model);
    if usage.is_contradictory {
        let id = flight.context.id();
        tracing::warn!(%id, model = %model.name, "the provider's usage contradicts itself or its reply");
    }
    model.can_price(&flight.call.facts, usage).then(|| usage.clone())
}

async fn unreported_ending(flight: &InFlightCall, summary: ReplySummary, progress: ReplyProgress) -> Ending {
    let kind = summary.failure.as_ref().map(|failure| failure.kind);
    let is_whole = summary.complete && kind.is_none();
    if !is_whole && !progress.has_output && !progress.is_abandoned {
        return match summary.failure {
            Some(failure) if failure.kind != FailureKind::Other => rejection(flight, failure.code.as_ref()),
            _ => Ending::Failed,
        };
    }
    let (gateway, model, principal) = (&flight.context.gateway, &flight.admission.model, flight.context.principal());
    let (text_work, tokenizer, output) = (&gateway.text_work, tokenizer_of(model), summary.output);
    let output_tokens = text_work.run_slow(&principal, 0, move || output.count(tokenizer)).await;
    let mut text_tokens = None;
    if is_whole {
        gateway.sent_prompts.note_reply(model, false);
        text_tokens = flight.sent_prompt.count(model, text_work, &principal).await;
    }
    let reported_output = summary.usage.filter(|usage| usage.is_contradictory).map_or(0, |usage| usage.output_tokens);
    let output_tokens = output_tokens.max(reported_output);
    let opening = summary.opening_usage.map(|usage| *usage);
    if let Some(text_tokens) = text_tokens {
        return match reported_output {
            0 => Ending::Unreported { opening, text_tokens, output_tokens },
            _ => Ending::Contradicted { text_tokens, output_tokens },
        };
    }
    // If the connection only broke, the provider may not have noticed, and may still be billing.
    let has_stopped = flight.stops_on_close() && (progress.is_abandoned || kind.is_some());
    let stopped_after = progress.sent_at.filter(|_| has_stopped).map(|sent_at| sent_at.elapsed());
    let partial = Partial { opening, output_tokens, stopped_after };
    // A whole reply gets here if its prompt was freed. Its input is then estimated, with the rest at risk.
    if progress.is_abandoned || is_whole { Ending::Abandoned(partial) } else { Ending::Broken(partial) }
}

/// For a call that the provider turned away with this code.
pub(super) fn rejection(flight: &InFlightCall, code: Option<&Name>) -> Ending {
    let billed = flight.provider().map_or(&[][..], |provider| provider.kind.facts().billed_rejections);
    if code.is_some_and(|code| billed.contains(&code.as_str())) { Ending::RejectedAndBilled } else { Ending::Unbilled }
}

/// What the provider reported of the prompt, if that was the caller's own and nothing more.
fn seen_prompt(flight: &InFlightCall, ending: &Ending) -> Option<SeenPrompt> {
    let usage = match ending {
        Ending::Reported(usage) => usage,
        Ending::Broken(partial) | Ending::Abandoned(partial) => partial.opening.as_ref()?,
        _ => return None,
    };
    let has_run_tools = usage.has_uncounted_tool || usage.units.web_searches + usage.units.file_searches > 0;
    let is_in_doubt = usage.input_tokens == 0 || usage.is_contradictory || usage.is_waived;
    let is_edited = flight.admission.shortened.is_some() || flight.has_dropped_thinking;
    if is_edited || is_in_doubt || has_run_tools {
        return None;
    }
    let (provider, at) = (flight.provider()?, flight.context.id().time());
    let lifetime = provider.quirks(&flight.admission.model).kind.facts().cache_lifetimes
        [usize::from(flight.call.facts.features.has(Feature::LongCache))];
    Some(SeenPrompt {
        model: flight.admission.model.name.clone(),
        provider: flight.admission.model.deployment_name().clone(),
        tokens: usage.input_tokens,
        output_tokens: usage.output_tokens,
        cached_tokens: (usage.cached_input_tokens + usage.cache_write_tokens).min(usage.input_tokens),
        cached_until: at + lifetime,
        seen_at: at,
        ..SeenPrompt::default()
    })
}

/// For a stream whose caller has left: how the call ends if it is closed now. `None` if it must be read to its end,
/// because the provider would bill on, or because the caller has enough at risk already.
pub(super) async fn try_closing(
    flight: &InFlightCall,
    summary: ReplySummary,
    has_output: bool,
    sent_at: Instant,
) -> Option<(Ending, Closing)> {
    if !flight.stops_on_close() || summary.complete {
        return None;
    }
    let ending =
        unreported_ending(flight, summary, ReplyProgress { has_output, is_abandoned: true, sent_at: Some(sent_at) })
            .await;
    let closing = flight.hold.allow_closing(flight.price(ending.clone())).await?;
    Some((ending, closing))
}
