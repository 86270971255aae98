//! One free request to a deployment, to see whether it can be reached and takes our key.

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, Method, StatusCode};
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::time::{Instant, timeout};

use super::attempt::MAX_REPLY_BYTES;
use super::client::{SendError, vertex_version};
use super::providers::Providers;
use super::refusal::{Meaning, read_error};
use super::transport::Delivery;
use super::upstream::{Endpoint, Unavailable};
use crate::config::{Api, Credential, Provider};
use crate::dialect::ProviderFailure;
use crate::pricing::{Model, bundled_name, without_date};
use crate::types::is_pattern;
use crate::vendors::ProviderKind;

const MAX_WAIT: Duration = Duration::from_secs(15);

pub struct Probe {
    /// Whether calls can be expected to work, as far as a free request shows.
    pub is_ok: bool,
    pub finding: String,
    /// From sending the request on a new connection to the reply's headers. `None` if no reply came.
    pub delay: Option<Duration>,
}

pub async fn probe(providers: &Providers, provider: &Provider, model: &Model, key: usize) -> Probe {
    let failed = |finding: String| Probe { is_ok: false, finding, delay: None };
    let (endpoint, delivery) = (Endpoint { provider, key, model: Some(model) }, Delivery::default());
    let Ok(request) = free_request(endpoint, model) else { return failed("its address is not a valid URL".into()) };
    let (is_listing, started) = (request.method() == Method::GET, Instant::now());
    let api = if provider.quirks(model).kind == ProviderKind::Anthropic { Api::Anthropic } else { Api::OpenAi };
    let exchange = async {
        let mut response =
            providers.client.execute(request, endpoint, api, &HeaderMap::new(), false, &delivery).await?;
        // Fetching a cloud's credentials is no part of the delay.
        let delay = delivery.began_at().filter(|_| provider.login().is_some()).unwrap_or(started).elapsed();
        let body = response.whole_body(MAX_REPLY_BYTES).await.map_err(SendError::Lost)?;
        Ok((response, body, delay))
    };
    let (response, body, delay) = match timeout(MAX_WAIT, exchange).await {
        Ok(Ok(answered)) => answered,
        Ok(Err(SendError::NoCredentials(error))) => return failed(format!("no credentials: {error}")),
        Ok(Err(SendError::NotSent)) => return failed("can't be reached".into()),
        Ok(Err(SendError::Stale | SendError::Lost(_))) => {
            return failed("it closed the connection, or was silent".into());
        }
        Err(_) => return failed(format!("no answer in {} s", MAX_WAIT.as_secs())),
    };
    let success = if matches!(provider.keys[key].credential, Credential::None) { "reached" } else { "key accepted" };
    let (is_ok, finding) = match response.status() {
        status if status.is_success() && serde_json::from_slice::<IgnoredAny>(&body).is_err() => {
            (false, "its answer is not JSON, so check `base_url`".to_owned())
        }
        status if status.is_success() && is_listing && lacks(&body, provider, model) => {
            (true, format!("{success}, but its list of models lacks this one"))
        }
        status if status.is_success() => (true, success.to_owned()),
        status => judge_error(endpoint, is_listing, status, response.headers(), &body),
    };
    Probe { is_ok, finding, delay: Some(delay) }
}

/// A count of tokens where the model's own address has one, and else the list of models.
fn free_request(endpoint: Endpoint<'_>, model: &Model) -> http::Result<http::Request<Bytes>> {
    let Endpoint { provider, .. } = endpoint;
    let post = |url: String, body: Value| http::Request::post(url).body(body.to_string().into());
    match provider.kind {
        ProviderKind::Vertex | ProviderKind::Azure if model.is_claude() => {
            let mut body = json!({ "model": model.upstream_name, "messages": [{ "role": "user", "content": "Hi" }] });
            if let Some(version) = vertex_version(provider, model, &HeaderMap::new()) {
                body["anthropic_version"] = version.as_str().into();
            }
            post(endpoint.url("messages/count_tokens", None, false), body)
        }
        ProviderKind::Vertex => {
            let (publisher, name) = model.upstream_name.split_once('/').unwrap_or(("google", &model.upstream_name));
            let body = json!({ "contents": [{ "role": "user", "parts": [{ "text": "Hi" }] }] });
            post(provider.address.publisher_url(publisher, name, "countTokens"), body)
        }
        kind => http::Request::get(provider.address.openai_url(kind.facts().key_check)).body(Bytes::new()),
    }
}

/// The provider's own words are never shown, since they may quote part of the key.
fn judge_error(
    Endpoint { provider, model, .. }: Endpoint<'_>,
    is_listing: bool,
    status: StatusCode,
    headers: &HeaderMap,
    body: &[u8],
) -> (bool, String) {
    let failure = ProviderFailure::read(status.as_u16(), body);
    let (is_ok, finding) = match read_error(provider, provider.kind, status, headers, &failure) {
        Meaning::Refused(refused) => match refused.why {
            Unavailable::KeyRefused => (false, "key refused"),
            Unavailable::NoCredit => (false, "key has no credit"),
            why if why.is_rate_limit() => (true, "key accepted, but rate limited"),
            _ => (false, "it failed"),
        },
        // Only some of Bedrock's hosts list their models.
        Meaning::Rejected(_) if provider.kind == ProviderKind::Bedrock => {
            (true, "reached, but has no free route to try the key on")
        }
        Meaning::Rejected(_) if is_listing => (false, "no list of models here, so check `base_url`"),
        Meaning::Rejected(_) if model.is_some_and(|model| is_pattern(&model.upstream_name)) => {
            (true, "key not refused, but a pattern names no model to try")
        }
        Meaning::Rejected(_) => (false, "it doesn't know this model, so check `upstream_name` and the region"),
    };
    (is_ok, format!("{finding} ({})", status.as_u16()))
}

/// Whether a whole list of models leaves this one out. Azure lists what can be deployed, and not its deployments.
fn lacks(list: &[u8], provider: &Provider, model: &Model) -> bool {
    let list: Value = serde_json::from_slice(list).unwrap_or_default();
    let ids = list["data"].as_array().into_iter().flatten().filter_map(|entry| entry["id"].as_str());
    let bare = |id: &str| {
        let id = bundled_name(id.trim_start_matches("models/").trim_end_matches(":latest"));
        without_date(id).unwrap_or(id).to_owned()
    };
    let ids: Vec<_> = ids.map(bare).collect();
    let is_whole = !ids.is_empty() && list["has_more"] != true && provider.kind != ProviderKind::Azure;
    is_whole && !is_pattern(&model.upstream_name) && !ids.contains(&bare(&model.upstream_name))
}
