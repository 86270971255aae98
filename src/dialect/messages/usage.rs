//! Anthropic's `usage`, whose input counts add up where OpenAI's are parts of a whole.

use serde::Deserialize;

use super::tier;
use crate::dialect::reply::Count;
use crate::types::{Name, TierPart, Usage};

#[derive(Clone, Default, Deserialize)]
pub struct Counts {
    input_tokens: Option<Count>,
    cache_read_input_tokens: Option<Count>,
    cache_creation_input_tokens: Option<Count>,
    cache_creation: Option<WritesByLifetime>,
    output_tokens: Option<Count>,
    output_tokens_details: Option<OutputDetails>,
    server_tool_use: Option<ToolUse>,
    speed: Option<Name>,
    inference_geo: Option<Name>,
    iterations: Option<Vec<Iteration>>,
}

#[derive(Clone, Copy, Default, Deserialize)]
struct WritesByLifetime {
    ephemeral_5m_input_tokens: Option<Count>,
    ephemeral_1h_input_tokens: Option<Count>,
}

#[derive(Clone, Copy, Deserialize)]
struct OutputDetails {
    thinking_tokens: Option<Count>,
}

#[derive(Clone, Copy, Deserialize)]
struct ToolUse {
    web_search_requests: Option<Count>,
}

#[derive(Clone, Deserialize)]
struct Iteration {
    r#type: Option<Name>,
    #[serde(flatten)]
    counts: Counts,
}

impl Counts {
    pub fn read(json: &[u8]) -> Option<Self> {
        serde_json::from_slice(json).ok()
    }

    pub fn output_tokens(&self) -> Option<u64> {
        self.output_tokens.map(|count| Count::or_zero(Some(count)))
    }

    fn cache_tokens(&self) -> u64 {
        Count::or_zero(self.cache_read_input_tokens) + Count::or_zero(self.cache_creation_input_tokens)
    }

    /// A stream's counts are running totals. One that is left out, or is zero, stands as it was.
    pub fn after(self, start: Self) -> Self {
        let latest = |count: fn(&Self) -> Option<Count>| Count::latest(count(&start), count(&self));
        let mut counts = Self {
            input_tokens: latest(|it| it.input_tokens),
            cache_read_input_tokens: latest(|it| it.cache_read_input_tokens),
            cache_creation_input_tokens: latest(|it| it.cache_creation_input_tokens),
            cache_creation: Some(WritesByLifetime {
                ephemeral_5m_input_tokens: latest(|it| it.cache_creation?.ephemeral_5m_input_tokens),
                ephemeral_1h_input_tokens: latest(|it| it.cache_creation?.ephemeral_1h_input_tokens),
            }),
            output_tokens: latest(|it| it.output_tokens),
            output_tokens_details: Some(OutputDetails {
                thinking_tokens: latest(|it| it.output_tokens_details?.thinking_tokens),
            }),
            server_tool_use: Some(ToolUse {
                web_search_requests: latest(|it| it.server_tool_use?.web_search_requests),
            }),
            ..Self::default()
        };
        let whole_input = Count::or_zero(start.input_tokens) + start.cache_tokens();
        match self.input_tokens.map(|count| Count::or_zero(Some(count))) {
            // It can really fall to nothing, but only by as much as has been split out as cached.
            Some(0) => {
                let split_out = counts.cache_tokens().saturating_sub(start.cache_tokens());
                counts.input_tokens = counts.input_tokens.map(|count| count.less(split_out));
            }
            // The same input again, with the cached part no longer told apart.
            Some(input) if input == whole_input && self.cache_tokens() == 0 => counts.input_tokens = start.input_tokens,
            _ => {}
        }
        Self {
            speed: self.speed.or(start.speed),
            inference_geo: self.inference_geo.or(start.inference_geo),
            iterations: self.iterations.filter(|passes| !passes.is_empty()).or(start.iterations),
            ..counts
        }
    }

    /// `None` unless the input is there.
    pub fn usage(&self) -> Option<Usage> {
        self.input_tokens?;
        let [speed, region] = [&self.speed, &self.inference_geo].map(|name| name.as_deref().unwrap_or_default());
        let (is_reported, unreported) = match (speed, region) {
            ("", "") => (false, None),
            ("", _) => (true, Some(TierPart::Speed)),
            (_, "") => (true, Some(TierPart::Region)),
            _ => (true, None),
        };
        let service_tier = tier(speed, region).or(is_reported.then(|| "standard".into()));
        let mut usage = Usage { service_tier, unreported, ..Usage::default() };
        self.add_to(&mut usage);
        usage.units.web_searches = Count::or_zero(self.server_tool_use.and_then(|tools| tools.web_search_requests));
        // The totals leave out the passes that compacted the conversation.
        let compactions = self.iterations.iter().flatten().filter(|pass| pass.r#type.as_deref() == Some("compaction"));
        compactions.for_each(|pass| pass.counts.add_to(&mut usage));
        Some(usage)
    }

    fn add_to(&self, usage: &mut Usage) {
        let by_lifetime = self.cache_creation.unwrap_or_default();
        let long_writes = Count::or_zero(by_lifetime.ephemeral_1h_input_tokens);
        let writes = Count::or_zero(self.cache_creation_input_tokens)
            .max(Count::or_zero(by_lifetime.ephemeral_5m_input_tokens) + long_writes);
        let (reads, output) = (Count::or_zero(self.cache_read_input_tokens), Count::or_zero(self.output_tokens));
        let thinking = Count::or_zero(self.output_tokens_details.and_then(|details| details.thinking_tokens));
        usage.input_tokens += Count::or_zero(self.input_tokens) + reads + writes;
        usage.cached_input_tokens += reads;
        usage.cache_write_tokens += writes;
        usage.long_cache_write_tokens += long_writes;
        usage.output_tokens += if thinking > output { output + thinking } else { output };
        usage.reasoning_tokens += thinking;
        usage.is_contradictory |=
            thinking > output || self.cache_creation_input_tokens.is_some_and(|all| Count::or_zero(Some(all)) < writes);
    }
}
