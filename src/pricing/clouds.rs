//! What the three clouds call the bundled models, and what they add to list prices outside their global pools.
//! The ids and premiums are from LiteLLM's price map.

use schemars::JsonSchema;
use serde::Deserialize;

use super::names::without_date;
use super::{Factor, Model};
use crate::types::Name;
use crate::vendors::ProviderKind::{self, Anthropic, Gemini, Openai};

/// The models whose id has more than their name: that on Bedrock's runtime, and that on Vertex.
const ID_SUFFIXES: [(&str, &str, &str); 3] = [
    ("claude-opus-4-6", "-v1", ""),
    ("claude-opus-4-5", "-20251101-v1:0", "@20251101"),
    ("claude-haiku-4-5", "-20251001-v1:0", "@20251001"),
];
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

    /// What is paid here for a model with list prices, as a multiple of them.
    pub fn premium(self, model: &Model) -> Factor {
        let (id, Some(vendor @ (Anthropic | Openai | Gemini))) = (model.upstream_name.as_str(), model.vendor) else {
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pricing::bundled_models;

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
