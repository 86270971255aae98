//! One request to a provider: its headers, and how long it may be silent.

use std::hash::BuildHasher;

use bytes::Bytes;
use http::header::{ACCEPT_ENCODING, CONTENT_TYPE, USER_AGENT};
use http::{HeaderMap, HeaderName, HeaderValue};
use secrecy::ExposeSecret;
use tokio_util::sync::CancellationToken;

use super::forwarded::{ANTHROPIC_VERSION, PASSED_TO_ANTHROPIC, PASSED_UP};
use super::response::{Response, copy, wait};
use super::transport::{Delivery, Failed, Transport};
use super::upstream::{Endpoint, Loss, Upstream};
use crate::cloud::{LoginError, Logins};
use crate::config::{Api, Credential, Provider};
use crate::pricing::Model;
use crate::types::Name;
use crate::vendors::ProviderKind;

const OUR_NAME: &str = concat!("spendgate/", env!("CARGO_PKG_VERSION"));

/// For a caller that names none, as no caller of chat does.
const USUAL_ANTHROPIC_VERSION: &str = "2023-06-01";
/// Vertex's name for that version.
const USUAL_VERTEX_VERSION: &str = "vertex-2023-10-16";
/// A secret this short is a placeholder, such as `none`, and blanking it would garble ordinary words.
const SHORTEST_SECRET: usize = 8;

#[derive(Debug)]
pub(super) struct Client {
    transport: Transport,
    pub logins: Logins,
    /// Ends every wait on a provider, at the end of a shutdown.
    pub cutting: CancellationToken,
}

pub(super) enum SendError {
    NotSent,
    NoCredentials(LoginError),
    /// A reused connection closed with no byte of reply.
    Stale,
    Lost(Loss),
}

impl Client {
    pub fn new() -> anyhow::Result<Self> {
        Ok(Self { transport: Transport::new()?, logins: Logins::default(), cutting: CancellationToken::new() })
    }

    pub async fn send(&self, upstream: &Upstream<'_>, key: usize, may_reuse: bool) -> Result<Response, SendError> {
        let Upstream { provider, outgoing, .. } = upstream;
        let endpoint = upstream.endpoint(key);
        let url = endpoint.url(outgoing.path, outgoing.model_in_path.as_deref(), upstream.is_stream);
        let mut request = http::Request::post(url);
        if let Some(form) = &outgoing.content_type {
            request = request.header(CONTENT_TYPE, form.as_str());
        }
        if let Some((name, run)) = provider.kind.facts().cache_key_header.zip(upstream.run) {
            request = request.header(name, format!("{:016x}", foldhash::fast::FixedState::default().hash_one(run)));
        }
        let request = request.body(outgoing.body.clone()).or(Err(SendError::NotSent))?;
        self.execute(request, endpoint, Api::of(outgoing.path), upstream.headers, may_reuse, &upstream.delivery).await
    }

    /// `callers` are the caller's headers.
    pub async fn execute(
        &self,
        mut request: http::Request<Bytes>,
        endpoint: Endpoint<'_>,
        api: Api,
        callers: &HeaderMap,
        may_reuse: bool,
        delivery: &Delivery,
    ) -> Result<Response, SendError> {
        let provider = endpoint.provider;
        add_headers(request.headers_mut(), endpoint, api, callers)?;
        // Last of all, since a signature covers the body, the headers and the time.
        if let Credential::Login(login) = endpoint.credential() {
            Box::pin(self.logins.authorize(login, &mut request)).await.map_err(SendError::NoCredentials)?;
        }
        let sending = self.transport.send(request, provider.http2, may_reuse, delivery);
        match wait(sending, provider.timeout, &self.cutting).await {
            Ok(Ok(inner)) => Ok(Response::new(inner, provider.timeout, self.cutting.clone())),
            Ok(Err(Failed::ToSend(error))) => {
                let error = format!("{error:#}");
                tracing::warn!(provider = provider.name.as_str(), error, "can't reach the provider");
                Err(SendError::NotSent)
            }
            Ok(Err(Failed::Stale)) => Err(SendError::Stale),
            Ok(Err(Failed::AfterSending)) => Err(SendError::Lost(Loss::Disconnected)),
            Err(_) if delivery.stop().is_none() => Err(SendError::NotSent),
            Err(loss) => Err(SendError::Lost(loss)),
        }
    }

    /// For text from the provider that a caller will see.
    pub fn blank_secrets(&self, text: Bytes, provider: &Provider) -> Bytes {
        let keys = provider.keys.iter().filter_map(|key| match &key.credential {
            Credential::ApiKey(key) => Some(key.expose_secret()),
            _ => None,
        });
        // A beta's name is no secret, and an error about it is no use without it.
        let headers = provider.headers.iter().filter(|(name, _)| !is_list(name));
        let secrets = keys.chain(headers.filter_map(|(_, value)| value.to_str().ok()?.rsplit(' ').next()));
        let text = secrets.filter(|secret| secret.len() >= SHORTEST_SECRET).fold(text, |text, secret| {
            match memchr::memmem::find(&text, secret.as_bytes()) {
                Some(_) => String::from_utf8_lossy(&text).replace(secret, "[redacted]").into(),
                None => text,
            }
        });
        provider.login().into_iter().fold(text, |text, login| self.logins.blank_secrets(login, text))
    }
}

fn add_headers(
    headers: &mut HeaderMap,
    endpoint: Endpoint<'_>,
    api: Api,
    callers: &HeaderMap,
) -> Result<(), SendError> {
    let provider = endpoint.provider;
    if api == Api::Anthropic {
        copy(&PASSED_TO_ANTHROPIC, callers, headers);
        if provider.kind == ProviderKind::Vertex {
            headers.remove(ANTHROPIC_VERSION);
        } else {
            headers.entry(ANTHROPIC_VERSION).or_insert(HeaderValue::from_static(USUAL_ANTHROPIC_VERSION));
        }
    } else if api == Api::OpenAi {
        copy(&PASSED_UP, callers, headers);
    }
    if let Some((name, key)) = provider.kind.facts().cache_key_header.and_then(|it| Some((it, callers.get(it)?))) {
        headers.insert(name, key.clone());
    }
    for (name, value) in &provider.headers {
        if is_list(name) {
            headers.append(name, value.clone());
        } else {
            headers.insert(name, value.clone());
        }
    }
    headers.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static("application/json"));
    headers.insert(USER_AGENT, const { HeaderValue::from_static(OUR_NAME) });
    headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    if let Credential::ApiKey(key) = endpoint.credential() {
        for &(name, scheme) in provider.key_headers(api) {
            let value = HeaderValue::try_from([scheme, key.expose_secret()].concat());
            let mut value = value.map_err(|_| SendError::NotSent)?;
            value.set_sensitive(true);
            headers.insert(name, value);
        }
    }
    Ok(())
}

/// Whether the config's value for this header is added to the caller's, and doesn't replace it.
fn is_list(name: &HeaderName) -> bool {
    name.as_str().ends_with("-beta")
}

/// For Claude on Vertex, the version of the API that goes in the body: the one that the caller speaks.
pub fn vertex_version(provider: &Provider, model: &Model, callers: &HeaderMap) -> Option<Name> {
    (provider.kind == ProviderKind::Vertex && model.is_claude()).then(|| {
        let named = callers.get(ANTHROPIC_VERSION).and_then(|version| version.to_str().ok());
        named.filter(|&version| version != USUAL_ANTHROPIC_VERSION).unwrap_or(USUAL_VERTEX_VERSION).into()
    })
}
