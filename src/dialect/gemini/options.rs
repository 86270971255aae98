//! Reading the options of a `generateContent` request: its `generationConfig`, tools and service tier.

use super::spelling::{each, integer, member, members};
use crate::dialect::BadRequest;
use crate::dialect::json::{Cursor, Json, Kind};
use crate::dialect::request::{Bound, InputTally, MAX_ANSWERS, PieceKind, required_name};
use crate::facts::{CallFacts, Effort, Feature};
use crate::types::Name;

/// Each effort that thinks, with its `thinkingLevel` and the `thinkingBudget` that stands for it. The budgets of the
/// middle three are those that Google's own OpenAI layer uses.
pub(super) const EFFORTS: [(Effort, &str, i64); 5] = [
    (Effort::Minimal, "MINIMAL", 512),
    (Effort::Low, "LOW", 1024),
    (Effort::Medium, "MEDIUM", 8192),
    (Effort::High, "HIGH", 24_576),
    (Effort::Xhigh, "XHIGH", 24_576),
];

/// The most tokens of the hidden prompt that `computerUse` adds.
const COMPUTER_USE_TOKENS: u64 = 8000;

pub(super) fn read_generation_config(
    config: &mut Cursor,
    facts: &mut CallFacts,
    tally: &mut InputTally,
) -> Result<(), BadRequest> {
    if config.kind() != Kind::Object {
        return Err(BadRequest::in_field("generationConfig", "must be an object"));
    }
    let (mut is_json, mut has_schema) = (false, false);
    members(config, ["maxOutputTokens", "candidateCount", "thinkingConfig"], |value, key| {
        let (key_start, start) = (value.key_start(), value.position());
        let mut again = value.clone();
        let json = Json::take(value)?;
        match key {
            b"maxoutputtokens" => facts.cap = Some(positive("maxOutputTokens", json, i32::MAX as u64)?),
            b"candidatecount" => facts.n = positive("candidateCount", json, MAX_ANSWERS)?,
            b"thinkingconfig" => facts.effort = read_thinking(&mut again, tally)?,
            _ if is_sampling(key) => tally.features.insert(Feature::Sampling),
            b"stopsequences" | b"responselogprobs" if json.is_on() => tally.features.insert(Feature::OutputControls),
            b"responsemimetype" => is_json |= json.is("application/json"),
            b"responseschema" | b"responsejsonschema" => has_schema = true,
            b"responsemodalities" => each(&mut again, |modality| {
                add_modality(&modality.text_or_empty()?.bytes().to_ascii_lowercase(), tally);
                Ok(())
            })?,
            b"responseformat" => each(&mut again, |format| {
                members(format, [], |options, modality| {
                    let options = options.raw()?;
                    add_modality(modality, tally);
                    is_json |= member(options, "mimeType")?.text().bytes().to_ascii_lowercase().ends_with(b"json");
                    has_schema |= !member(options, "schema")?.or(member(options, "jsonSchema")?).is_null();
                    Ok(())
                })
            })?,
            b"routingconfig" | b"modelselectionconfig" => {
                let reason = "has Google choose the model, whose price was then not held. Name one model in the path";
                return Err(BadRequest::in_field("generationConfig", reason));
            }
            _ => {}
        }
        if is_sampling(key) || matches!(key, b"maxoutputtokens" | b"candidatecount") {
            tally.ignore_member(value.since(key_start));
        } else if key != b"thinkingconfig" {
            tally.note(value.since(start), PieceKind::Data);
        }
        Ok(())
    })?;
    if has_schema {
        tally.features.insert(Feature::JsonSchema);
    } else if is_json {
        tally.features.insert(Feature::JsonObject);
    }
    Ok(())
}

/// The members of `generationConfig` that only tune style.
pub(super) const SAMPLING: [&str; 5] = ["temperature", "topP", "topK", "presencePenalty", "frequencyPenalty"];

fn is_sampling(key: &[u8]) -> bool {
    SAMPLING.iter().any(|name| name.as_bytes().eq_ignore_ascii_case(key))
}

fn positive(name: &str, value: Json, most: u64) -> Result<u64, BadRequest> {
    let number = integer(value).and_then(|number| u64::try_from(number).ok());
    number.filter(|number| (1..=most).contains(number)).ok_or_else(|| {
        BadRequest::in_field(&format!("generationConfig.{name}"), format_args!("must be an integer from 1 to {most}"))
    })
}

/// Images and video have prices of their own that no cap bounds, as the provider's tools do.
fn add_modality(modality: &[u8], tally: &mut InputTally) {
    match modality {
        b"text" | b"modality_unspecified" => {}
        b"audio" => tally.features.insert(Feature::AudioOutput),
        _ => tally.features.insert(Feature::ServerTools),
    }
}

/// Returns the effort that a `thinkingConfig` comes to. It is `None` if the model is left to choose.
fn read_thinking(config: &mut Cursor, tally: &mut InputTally) -> Result<Option<Effort>, BadRequest> {
    let (mut effort, mut asks_to_think) = (None, false);
    members(config, ["thinkingBudget", "thinkingLevel"], |value, key| {
        let json = Json::take(value)?;
        asks_to_think |= json.is_on();
        effort = effort.max(match key {
            b"thinkingbudget" => integer(json).and_then(effort_of_budget),
            b"thinkinglevel" => find_level(json).map(|&(effort, ..)| effort),
            _ => None,
        });
        Ok(())
    })?;
    if asks_to_think && effort != Some(Effort::None) {
        tally.features.insert(Feature::Reasoning);
    }
    Ok(effort)
}

fn effort_of_budget(budget: i64) -> Option<Effort> {
    match budget {
        ..0 => None,
        0 => Some(Effort::None),
        _ => Some(EFFORTS.iter().find(|&&(.., most)| budget <= most).map_or(Effort::High, |&(effort, ..)| effort)),
    }
}

/// The row of [`EFFORTS`] for a `thinkingLevel`.
pub(super) fn find_level(level: Json) -> Option<&'static (Effort, &'static str, i64)> {
    EFFORTS.iter().find(|(_, name, _)| level.text().bytes().eq_ignore_ascii_case(name.as_bytes()))
}

/// Reads `tools`. Any but functions and `computerUse` is taken to be one that Google runs.
pub(super) fn read_tools(tools: &mut Cursor, tally: &mut InputTally) -> Result<(), BadRequest> {
    let start = tools.position();
    each(tools, |tool| {
        tally.count(Bound::Tools)?;
        members(tool, [], |value, key| {
            if key == b"functiondeclarations" {
                return each(value, |function| {
                    tally.features.insert(Feature::Tools);
                    tally.count(Bound::Tools).and_then(|()| Ok(function.skip()?))
                });
            }
            tally.features.insert(Feature::Tools);
            if key == b"computeruse" {
                tally.known_tokens += COMPUTER_USE_TOKENS;
            } else {
                tally.features.insert(Feature::ServerTools);
                tally.never_known();
            }
            Ok(value.skip()?)
        })
    })?;
    tally.note(tools.since(start), PieceKind::Data);
    Ok(())
}

/// Reads `toolConfig`, and returns whether it demands a function call.
pub(super) fn forces_tool(config: &mut Cursor) -> Result<bool, BadRequest> {
    let mode = member(member(config.raw()?, "functionCallingConfig")?.raw(), "mode")?;
    Ok(mode.text().bytes().eq_ignore_ascii_case(b"ANY"))
}

pub(super) fn read_tier(name: &str, value: &mut Cursor) -> Result<Option<Name>, BadRequest> {
    Ok(tier_named(&required_name(name, value)?))
}

/// The catalogue's name for a `serviceTier`, or for Vertex's `trafficType`. `None` if it is unspecified.
pub(super) fn tier_named(written: &str) -> Option<Name> {
    let written = written.to_ascii_lowercase();
    match written.trim_start_matches("service_tier_").trim_start_matches("on_demand_") {
        tier if tier.ends_with("unspecified") => None,
        "on_demand" | "offpeak" | "provisioned_throughput" => Some("standard".into()),
        tier => Some(tier.into()),
    }
}
