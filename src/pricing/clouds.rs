//! What the three clouds call the bundled models, and what they add to list prices outside their global pools.
//! The ids and premiums are from LiteLLM's price map.

use schemars::JsonSchema;
use serde::Deserialize;

use super::names::without_date;
use super::{Factor, Model};
use crate::types::Name;
use crate::vendors::ProviderKind::{self, Anthropic, Azure, Gemini, Openai};

/// The models whose id has more than their name: that on Bedrock's runtime, and that on Vertex.
const ID_SUFFIXES: [(&str, &str, &str); 3] = [
    ("claude-opus-4-6", "-v1", ""),
    ("claude-opus-4-5", "-20251101-v1:0", "@20251101"),
    ("claude-haiku-4-5", "-20251001-v1:0", "@20251001"),
];
/// What a Bedrock id may start with, to say where its calls are processed.
const GEOGRAPHIES: [&str; 8] = ["", "global.", "us.", "us-gov.", "eu.", "apac.", "jp.", "au."];
/// The Gemini models that cost the same in every region of Vertex.
const FLAT_ON_VERTEX: [&str; 4] = ["gemini-2.", "gemini-3-flash", "gemini-3.1-pro", "gemini-embedding"];

/// Where an Azure deployment may process its calls.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Zone {
    #[default]
    Global,
    Us,
    Eu,
    Apac,
    UsGov,
}

impl Zone {
    /// The zone and the model in the name of an imported entry, such as `azure/eu/gpt-4o`.
    pub fn split(name: &str) -> Option<(Self, &str)> {
        let (zone, model) = name.strip_prefix("azure/")?.split_once('/')?;
        let all = [Self::Global, Self::Us, Self::Eu, Self::Apac, Self::UsGov];
        Some((all.into_iter().find(|it| it.as_str() == zone.trim_end_matches("-standard"))?, model))
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Global => "global",
            Self::Us => "us",
            Self::Eu => "eu",
            Self::Apac => "apac",
            Self::UsGov => "us-gov",
        }
    }
}

/// The part of a cloud that a provider buys from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Market {
    Bedrock { is_mantle: bool, is_gov: bool },
    Vertex { is_global: bool },
    Azure(Zone),
}

impl Market {
    /// The id of a bundled model. On Bedrock it is the global one, which has no premium, wherever that exists.
    pub fn id_of(self, name: &str, vendor: ProviderKind) -> Name {
        let (_, on_bedrock, on_vertex) = ID_SUFFIXES.into_iter().find(|(its, ..)| *its == name).unwrap_or_default();
        match (self, vendor) {
            (Self::Bedrock { is_mantle: true, .. }, Anthropic | Openai) => format!("{}.{name}", vendor.as_str()).into(),
            (Self::Bedrock { is_gov, .. }, Anthropic | Openai) => {
                format!("{}.{}.{name}{on_bedrock}", if is_gov { "us-gov" } else { "global" }, vendor.as_str()).into()
            }
            (Self::Vertex { .. }, Anthropic) => [name, on_vertex].concat().into(),
            (Self::Vertex { .. }, Gemini) => format!("google/{name}").into(),
            _ => name.into(),
        }
    }

    /// Every id by which a caller may name a bundled model here.
    pub fn ids_of(self, name: &str, vendor: ProviderKind) -> Vec<Name> {
        let id = self.id_of(name, vendor);
        match id.strip_prefix("global.") {
            Some(bare) => GEOGRAPHIES.map(|geography| [geography, bare].concat().into()).into(),
            None => Vec::from_iter((id != name).then_some(id)),
        }
    }

    /// Adds the date or version that a bundled model's id ends in here, to an id that a pattern made from its name.
    pub fn with_id_suffix(self, id: Name, name: &str, vendor: ProviderKind) -> Name {
        let usual = self.id_of(name, vendor);
        let suffix = usual.split_once(name).filter(|_| id.ends_with(name)).map_or("", |(_, suffix)| suffix);
        id + suffix
    }

    /// What is paid here for a model with list prices, as a multiple of them.
    pub fn premium(self, model: &Model) -> Factor {
        // An imported `azure/gpt-4o` has the global price, and `azure/eu/gpt-4o` has its premium already.
        let is_listed_globally = |vendor: &ProviderKind| match vendor {
            Azure => matches!(self, Self::Azure(_)) && Zone::split(&model.name).is_none(),
            other => matches!(other, Anthropic | Openai | Gemini),
        };
        let (id, Some(vendor)) = (model.upstream_name.as_str(), model.vendor.filter(is_listed_globally)) else {
            return Factor::ONE;
        };
        let is_named = |start: &str| model.name.starts_with(start) || bundled_name(id).starts_with(start);
        let thousandths = match self {
            Self::Bedrock { is_gov: true, .. } if vendor == Openai => 350,
            Self::Bedrock { is_gov: true, .. } => 200,
            Self::Bedrock { is_mantle: true, .. } => 100,
            // An ARN may hide its geography, and is then taken to be regional, the dearer reading.
            Self::Bedrock { .. } => {
                let first_word = id.rsplit('/').next().and_then(|id| id.split('.').next());
                if matches!(first_word, Some("global" | "anthropic" | "openai")) { 0 } else { 100 }
            }
            Self::Vertex { is_global } if is_global || FLAT_ON_VERTEX.into_iter().any(is_named) => 0,
            Self::Vertex { .. } => 100,
            Self::Azure(Zone::Global) => 0,
            Self::Azure(Zone::Eu | Zone::Apac) if is_named("gpt-6") => 200,
            Self::Azure(Zone::Us | Zone::Eu | Zone::Apac) => 100,
            Self::Azure(Zone::UsGov) => 375,
        };
        Factor::new(1000 + thousandths, 1000).unwrap_or(Factor::ONE)
    }
}

/// The bundled name within a cloud's id, such as `us.anthropic.claude-haiku-4-5-20251001-v1:0` or `google/gemini-4-neon`.
pub fn bundled_name(id: &str) -> &str {
    let id = id.strip_prefix("google/").unwrap_or(id);
    let id = id.split_once('@').map_or(id, |(name, _)| name);
    let Some((_, id)) = ["anthropic.", "openai."].into_iter().find_map(|vendor| id.split_once(vendor)) else {
        return id;
    };
    let is_version = |version: &str| version.bytes().all(|byte| byte.is_ascii_digit() || byte == b':');
    let id = id.rsplit_once("-v").filter(|(_, version)| is_version(version)).map_or(id, |(name, _)| name);
    without_date(id).unwrap_or(id)
}

/// Vertex wants the publisher before the name of any model but Claude.
pub fn with_publisher(host: Option<ProviderKind>, id: Name) -> Name {
    if host == Some(ProviderKind::Vertex) && id.starts_with("gemini") { format!("google/{id}").into() } else { id }
}

/// The names within one that has a prefix: `eu/gpt-4o` and `gpt-4o` for `azure/eu/gpt-4o`. They include the model of a
/// snapshot or of a cloud's id.
pub fn unprefixed_names(name: &str) -> impl Iterator<Item = &str> {
    let tails = name.match_indices('/').map(|(at, _)| &name[at + 1..]);
    let plain = name.rsplit_once('/').into_iter().flat_map(|(_, last)| [Some(bundled_name(last)), without_date(last)]);
    tails.chain(plain.flatten())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pricing::bundled_models;

    #[test]
    fn a_prefixed_name_has_its_model_within_it() {
        for name in ["a/o3", "azure/eu/o3-2025-04-16", "bedrock/us.openai.o3-v1:0", "vertex/o3@20251001"] {
            assert!(unprefixed_names(name).any(|it| it == "o3"), "{name}");
        }
        assert!(["o3-2025-04-16", "a/o3-pro"].into_iter().flat_map(unprefixed_names).all(|it| it != "o3"));
    }

    #[test]
    fn every_id_leads_back_to_its_model() {
        let bedrock = [(false, false), (true, false), (false, true)]
            .map(|(is_mantle, is_gov)| (Market::Bedrock { is_mantle, is_gov }, [Anthropic, Openai]));
        for (market, vendors) in bedrock.into_iter().chain([(Market::Vertex { is_global: true }, [Anthropic, Gemini])])
        {
            for model in bundled_models().values().filter(|model| without_date(&model.name).is_none()) {
                if let Some(vendor) = model.vendor.filter(|vendor| vendors.contains(vendor)) {
                    assert_eq!(bundled_name(&market.id_of(&model.name, vendor)), model.name);
                }
            }
        }
    }
}
