//! Reading the `usage` object of chat or Responses, with every vendor's spelling, into one `Usage`.

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::facts::Route;
use crate::types::{Decimal, Money, Units, Usage};

/// Far more tokens than any one call can use.
const MAX_COUNT: f64 = 1e10;

/// A whole number of tokens. Some servers write it as `12.0`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "f64")]
pub struct TokenCount(u64);

impl TokenCount {
    pub fn or_zero(count: Option<Self>) -> u64 {
        count.map_or(0, |count| count.0)
    }

    /// Chooses between two reports of one count: the later, unless it is zero or missing.
    pub fn latest(earlier: Option<Self>, later: Option<Self>) -> Option<Self> {
        later.filter(|count| count.0 > 0).or(earlier).or(later)
    }

    pub fn less(self, tokens: u64) -> Self {
        Self(self.0.saturating_sub(tokens))
    }
}

impl TryFrom<f64> for TokenCount {
    type Error = &'static str;

    fn try_from(number: f64) -> Result<Self, Self::Error> {
        let is_count = (0.0..=MAX_COUNT).contains(&number) && number as u64 as f64 == number;
        is_count.then_some(Self(number as u64)).ok_or("not a count of tokens")
    }
}

#[derive(Deserialize)]
struct ReportedUsage {
    prompt_tokens: Option<TokenCount>,
    input_tokens: Option<TokenCount>,
    completion_tokens: Option<TokenCount>,
    output_tokens: Option<TokenCount>,
    total_tokens: Option<TokenCount>,
    prompt_tokens_details: Option<InputDetails>,
    input_tokens_details: Option<InputDetails>,
    completion_tokens_details: Option<OutputDetails>,
    output_tokens_details: Option<OutputDetails>,
    /// DeepSeek's name for cached tokens.
    prompt_cache_hit_tokens: Option<TokenCount>,
    /// The transcription route's name for the input details.
    input_token_details: Option<InputDetails>,
    prompt_cache_miss_tokens: Option<TokenCount>,
    /// Kimi's name for cached tokens.
    cached_tokens: Option<TokenCount>,
    /// Mistral's names for cached tokens and the input details.
    num_cached_tokens: Option<TokenCount>,
    prompt_token_details: Option<InputDetails>,
    /// Anthropic's names for cached tokens, which other hosts of its models pass on.
    cache_read_input_tokens: Option<TokenCount>,
    cache_creation_input_tokens: Option<TokenCount>,
    cache_creation: Option<WritesByLifetime>,
}

/// The charge that a `usage` object states. It is parsed apart from the counts, so a mistake in one can't lose the
/// other.
#[derive(Deserialize)]
struct ReportedCharge<'a> {
    /// OpenRouter's charge.
    #[serde(borrow)]
    cost: Option<&'a RawValue>,
    #[serde(borrow)]
    cost_details: Option<&'a RawValue>,
    #[serde(borrow)]
    is_byok: Option<&'a RawValue>,
    /// xAI's charge, in tenths of a nanodollar.
    #[serde(borrow)]
    cost_in_usd_ticks: Option<&'a RawValue>,
}

impl ReportedCharge<'_> {
    fn charge(&self) -> Option<Money> {
        #[derive(Deserialize)]
        struct CostDetails {
            upstream_inference_cost: Money,
        }
        if let Some(ticks) = self.cost_in_usd_ticks {
            return Some(Money::from_picodollars(u128::from(ticks.get().parse::<u64>().ok()?) * 100));
        }
        let mut charge = Money::from(self.cost?.get().parse::<Decimal>().ok()?);
        // If OpenRouter calls the vendor with our own key, `cost` is only its fee, and the vendor's charge is added.
        if self.is_byok.is_some_and(|flag| flag.get() == "true") {
            charge += serde_json::from_str::<CostDetails>(self.cost_details?.get()).ok()?.upstream_inference_cost;
        }
        Some(charge).filter(|&charge| charge >= Money::ZERO)
    }
}

#[derive(Clone, Copy, Default, Deserialize)]
struct InputDetails {
    cached_tokens: Option<TokenCount>,
    cached_tokens_details: Option<CachedByKind>,
    audio_tokens: Option<TokenCount>,
    image_tokens: Option<TokenCount>,
    cache_write_tokens: Option<TokenCount>,
    cache_creation_tokens: Option<TokenCount>,
    cache_write_tokens_details: Option<WritesByLifetime>,
}

#[derive(Clone, Copy, Default, Deserialize)]
struct CachedByKind {
    audio_tokens: Option<TokenCount>,
    image_tokens: Option<TokenCount>,
}

#[derive(Clone, Copy, Deserialize)]
struct WritesByLifetime {
    #[serde(alias = "ephemeral_1h_input_tokens")]
    ttl_12h_tokens: Option<TokenCount>,
}

#[derive(Clone, Copy, Default, Deserialize)]
struct OutputDetails {
    audio_tokens: Option<TokenCount>,
    reasoning_tokens: Option<TokenCount>,
}

/// Reads a `usage` object, or returns `None` if it has neither counts nor a charge. `is_update` says that it follows
/// another report, and so may leave counts out.
pub fn read(json: &[u8], route: Route, is_update: bool) -> Option<Usage> {
    let has_charge = memchr::memmem::find(json, b"\"cost").is_some();
    let reported_charge = has_charge.then(|| serde_json::from_slice::<ReportedCharge>(json).ok()?.charge()).flatten();
    match serde_json::from_slice::<ReportedUsage>(json).ok().and_then(|reported| reported.usage(route, is_update)) {
        Some(usage) => Some(Usage { reported_charge, ..usage }),
        None => reported_charge.map(|_| Usage { reported_charge, is_contradictory: true, ..Usage::default() }),
    }
}

impl ReportedUsage {
    fn usage(&self, route: Route, is_update: bool) -> Option<Usage> {
        let or_zero = TokenCount::or_zero;
        let (input, total) = (self.prompt_tokens.max(self.input_tokens), self.total_tokens);
        let output = self.completion_tokens.max(self.output_tokens);
        let details = self.prompt_tokens_details.or(self.input_tokens_details);
        let details = details.or(self.input_token_details).or(self.prompt_token_details).unwrap_or_default();
        let output_details = self.completion_tokens_details.or(self.output_tokens_details).unwrap_or_default();
        let cached = details.cached_tokens_details.unwrap_or_default();
        let units = Units {
            audio_input_tokens: or_zero(details.audio_tokens),
            audio_output_tokens: or_zero(output_details.audio_tokens),
            image_input_tokens: or_zero(details.image_tokens),
            cached_audio_tokens: or_zero(cached.audio_tokens),
            cached_image_tokens: or_zero(cached.image_tokens),
            ..Units::default()
        };
        let mut usage = Usage { units, ..Usage::default() };
        if !route.takes_cap() && !route.is_media() {
            usage.input_tokens = or_zero(input.max(total));
            return (usage.input_tokens > 0).then_some(usage);
        }
        if !is_update && [input, output, total].iter().flatten().count() < 2 {
            return None;
        }
        let (output, total) = (output.map(|count| count.0), or_zero(total));
        usage.input_tokens = input.map_or(total.saturating_sub(output.unwrap_or(total)), |count| count.0);
        self.add_cache(&details, output.unwrap_or(0), &mut usage);

        // Gemini counts thinking only in the total, and xAI counts it beside the output.
        let beyond_input =
            if is_update && usage.input_tokens == 0 { 0 } else { total.saturating_sub(usage.input_tokens) };
        usage.output_tokens = output.unwrap_or(0).max(beyond_input);
        let unexplained = output.map_or(0, |output| usage.output_tokens - output);
        usage.reasoning_tokens = or_zero(output_details.reasoning_tokens).max(unexplained);
        if usage.reasoning_tokens > usage.output_tokens {
            usage.output_tokens = output.unwrap_or(0) + usage.reasoning_tokens;
            usage.is_contradictory = true;
        }
        let (most_input, spoken) = (units.audio_input_tokens + units.image_input_tokens, units.audio_output_tokens);
        usage.is_contradictory |= (1..usage.input_tokens + usage.output_tokens).contains(&total)
            || most_input > usage.input_tokens
            || spoken > usage.output_tokens;
        (usage.input_tokens, usage.output_tokens) =
            (usage.input_tokens.max(most_input), usage.output_tokens.max(spoken));
        (!route.is_media() || usage.input_tokens + usage.output_tokens > 0).then_some(usage)
    }

    fn add_cache(&self, details: &InputDetails, output: u64, usage: &mut Usage) {
        let or_zero = TokenCount::or_zero;
        let names =
            [self.prompt_cache_hit_tokens, self.cached_tokens, self.num_cached_tokens, self.cache_read_input_tokens];
        let reads = names.into_iter().chain([details.cached_tokens]).map(or_zero).filter(|&count| count > 0);
        let (mut read, most_read) = (reads.clone().min().unwrap_or(0), reads.max().unwrap_or(0));
        let long = |writes: Option<WritesByLifetime>| or_zero(writes.and_then(|writes| writes.ttl_12h_tokens));
        let written_long = long(details.cache_write_tokens_details).max(long(self.cache_creation));
        let written =
            details.cache_write_tokens.max(details.cache_creation_tokens).max(self.cache_creation_input_tokens);
        let written = or_zero(written).max(written_long);
        let by_halves = self.prompt_cache_miss_tokens.map_or(0, |missed| missed.0 + read);
        usage.is_contradictory |= read != most_read || by_halves > usage.input_tokens;
        let input = usage.input_tokens.max(by_halves);

        // Anthropic's cached counts are added to the input, while OpenAI's are a part of it. Other hosts of Anthropic's
        // models do either.
        let has_its_names = or_zero(self.cache_read_input_tokens.max(self.cache_creation_input_tokens)) > 0;
        let adds_up = has_its_names
            && self
                .total_tokens
                .map_or(self.prompt_tokens.is_none(), |total| total.0 == input + read + written + output);
        let is_over = !adds_up && read + written > input;
        usage.is_contradictory |= is_over;
        usage.input_tokens = input;
        if adds_up || is_over && (has_its_names || read.max(written) > input) {
            usage.input_tokens += read + written;
        } else if is_over {
            // OpenRouter can count the same tokens as written and as read.
            read = input - written;
        }
        (usage.cached_input_tokens, usage.cache_write_tokens) = (read, written);
        usage.long_cache_write_tokens = written_long;
    }
}

/// Merges a later report over an earlier one. Reports are running totals, so the later wins, except that a zero erases
/// nothing and the output never falls.
pub fn update(earlier: &Usage, mut later: Usage) -> Usage {
    let counts: [fn(&mut Usage) -> &mut u64; 10] = [
        |usage| &mut usage.input_tokens,
        |usage| &mut usage.cached_input_tokens,
        |usage| &mut usage.cache_write_tokens,
        |usage| &mut usage.long_cache_write_tokens,
        |usage| &mut usage.reasoning_tokens,
        |usage| &mut usage.units.audio_input_tokens,
        |usage| &mut usage.units.audio_output_tokens,
        |usage| &mut usage.units.image_input_tokens,
        |usage| &mut usage.units.cached_audio_tokens,
        |usage| &mut usage.units.cached_image_tokens,
    ];
    let (mut earlier, is_blank) = (earlier.clone(), later.input_tokens + later.output_tokens == 0);
    for count in counts {
        if *count(&mut later) == 0 {
            *count(&mut later) = *count(&mut earlier);
        }
    }
    later.is_contradictory |=
        (1..earlier.output_tokens).contains(&later.output_tokens) || is_blank && earlier.is_contradictory;
    // A zero charge in a report with no tokens is ignored. The earlier charge is kept only if the output hasn't grown.
    let is_current = later.output_tokens <= earlier.output_tokens;
    let charge = later.reported_charge.filter(|&charge| charge > Money::ZERO || !is_blank);
    later.reported_charge = charge.max(earlier.reported_charge.filter(|_| is_current && charge <= Some(Money::ZERO)));
    later.output_tokens = later.output_tokens.max(earlier.output_tokens);
    later.service_tier = later.service_tier.or(earlier.service_tier);
    later
}
