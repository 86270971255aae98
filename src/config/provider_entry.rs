//! An entry under `providers`, as it is written. The doc comments here are what an editor shows.

use std::collections::BTreeMap;
use std::time::Duration;

use http::HeaderValue;
use schemars::JsonSchema;
use serde::Deserialize;
use url::Url;

use super::setting::{Discount, Secret};
use super::value::{OneOrMany, Value};
use crate::pricing::Zone;
use crate::types::{Money, Name};
use crate::vendors::{CapField, ProviderKind};

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ProviderEntry {
    /// May be left out when it is the provider's name.
    pub kind: Option<Value<ProviderKind>>,
    /// Usually ends in /v1. Default: the kind's own.
    pub base_url: Option<Value<Url>>,
    /// A key, or a list of keys to spread calls over. On a cloud, the default is the cloud's usual credentials.
    pub api_key: Option<OneOrMany<Secret>>,
    /// Sent with every call, as in `{ openai-project: proj_1 }`.
    pub headers: Option<BTreeMap<String, Value<HeaderValue>>>,
    /// On `bedrock`, such as us-east-1. Default: AWS_REGION. On `vertex`, such as us-east5. Default: global.
    pub region: Option<Value<Name>>,
    /// On `vertex`, the Google Cloud project. Default: GOOGLE_CLOUD_PROJECT.
    pub project: Option<Value<Name>>,
    /// On `azure`, the data zone of its deployments, which sets their premium over list prices. Default: global.
    pub zone: Option<Value<Zone>>,
    /// Whether a cloud's credentials may come from this machine's metadata server. Default: true at the cloud's own
    /// addresses, and false at any other.
    pub machine_identity: Option<Value<bool>>,
    /// How long the provider may be silent. Default: 10min.
    pub timeout: Option<Value<Duration>>,
    /// `false` keeps to HTTP/1.1. `true` speaks HTTP/2 to an http:// address too, which must then take it. Default: HTTP/2
    /// if an https:// address offers it.
    pub http2: Option<Value<bool>>,
    pub retry: Option<RetryEntry>,
    /// The field that caps output on chat. Default: the kind's own.
    pub cap_field: Option<Value<CapField>>,
    /// Whether to ask for usage at the end of a chat stream. Default: true, unless the kind refuses that.
    pub ask_stream_usage: Option<Value<bool>>,
    /// Whether it stops writing, and billing, when a stream is closed. Default: the kind's own.
    pub stops_on_close: Option<Value<bool>>,
    /// Whether the lines of a batch go to its batch API, at half price. With `false` each is sent as a plain call.
    /// Default: true on the kinds `openai` and `anthropic`.
    pub batches: Option<Value<bool>>,
    /// Taken off every price of its models. Default: 0%.
    pub discount: Option<Value<Discount>>,
    /// For all of its models.
    pub holds: Option<HoldsEntry>,
}

/// Dollars to hold for what no cap bounds. A call that needs a hold and has none is refused.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct HoldsEntry {
    /// For a call with tools that the provider runs, such as web search.
    pub server_tools: Option<Value<Money>>,
    /// For a call that reasons, on a model whose cap leaves reasoning out.
    pub reasoning: Option<Value<Money>>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct RetryEntry {
    /// Counting the first. Default: 6.
    pub attempts: Option<Value<u32>>,
    /// No retry starts later than this into a call. Default: 60s.
    pub deadline: Option<Value<Duration>>,
}
