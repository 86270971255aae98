//! Reading Gemini's `usageMetadata`.

use serde::Deserialize;

use super::options::tier_named;
use crate::dialect::reply::TokenCount;
use crate::types::{Name, Units, Usage};

/// A count of zero is left out, as protobuf's JSON does with every default.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct UsageMetadata {
    /// It includes the cached tokens.
    prompt_token_count: Option<TokenCount>,
    cached_content_token_count: Option<TokenCount>,
    /// What Google's own tools gave the model to read.
    tool_use_prompt_token_count: Option<TokenCount>,
    candidates_token_count: Option<TokenCount>,
    thoughts_token_count: Option<TokenCount>,
    total_token_count: Option<TokenCount>,
    /// The embedding methods spell it without the `s`.
    #[serde(alias = "promptTokenDetails")]
    prompt_tokens_details: Option<Vec<ModalityCount>>,
    cache_tokens_details: Option<Vec<ModalityCount>>,
    candidates_tokens_details: Option<Vec<ModalityCount>>,
    service_tier: Option<Name>,
    /// Vertex's name for the tier.
    traffic_type: Option<Name>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ModalityCount {
    modality: Option<Name>,
    token_count: Option<TokenCount>,
}

fn tokens_of(modality: &str, details: Option<&[ModalityCount]>) -> u64 {
    let counts = details.into_iter().flatten().filter(|count| count.modality.as_deref() == Some(modality));
    counts.map(|count| TokenCount::or_zero(count.token_count)).sum()
}

/// Returns `None` if it has no counts, as in the early chunks of a stream from Vertex.
pub(super) fn read(json: &[u8]) -> Option<Usage> {
    let reported: UsageMetadata = serde_json::from_slice(json).ok()?;
    let [prompt, cached, from_tools, answer, thoughts, total] = [
        reported.prompt_token_count,
        reported.cached_content_token_count,
        reported.tool_use_prompt_token_count,
        reported.candidates_token_count,
        reported.thoughts_token_count,
        reported.total_token_count,
    ]
    .map(TokenCount::or_zero);
    let input = prompt.max(cached) + from_tools;
    // Some models count their thoughts inside the answer, which the total shows.
    let has_thoughts_inside = thoughts <= answer && total == input + answer;
    let listed = if has_thoughts_inside { answer } else { answer + thoughts };
    let output = if input > 0 { listed.max(total.saturating_sub(input)) } else { listed };
    let (read, from_cache) = (reported.prompt_tokens_details.as_deref(), reported.cache_tokens_details.as_deref());
    let written = reported.candidates_tokens_details.as_deref();
    (input + output > 0).then(|| Usage {
        input_tokens: input,
        cached_input_tokens: cached,
        output_tokens: output,
        reasoning_tokens: thoughts + (output - listed),
        service_tier: [&reported.service_tier, &reported.traffic_type]
            .into_iter()
            .flatten()
            .find_map(|it| tier_named(it)),
        units: Units {
            audio_input_tokens: tokens_of("AUDIO", read),
            image_input_tokens: tokens_of("IMAGE", read),
            cached_audio_tokens: tokens_of("AUDIO", from_cache),
            cached_image_tokens: tokens_of("IMAGE", from_cache),
            audio_output_tokens: tokens_of("AUDIO", written),
            ..Units::default()
        },
        // No rate is kept for images and video that a text model makes.
        has_uncounted_tool: tokens_of("IMAGE", written) + tokens_of("VIDEO", written) > 0,
        is_contradictory: cached > prompt || (1..prompt + output).contains(&total),
        ..Usage::default()
    })
}
