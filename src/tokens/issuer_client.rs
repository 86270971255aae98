//! The HTTP client for issuers. It follows no redirect, and bounds each answer in size and time.

use std::time::Duration;

use anyhow::{Context, ensure};
use futures_util::future::BoxFuture;
use http_body_util::{BodyExt, Limited};
use openidconnect::{AsyncHttpClient, HttpRequest, HttpResponse};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::sync::OnceCell;
use url::Url;

use crate::webhook_client::client;

const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_ANSWER_BYTES: usize = 1 << 20;

/// Its client is made when first needed, since that loads the system's certificates.
#[derive(Debug, Default)]
pub(super) struct IssuerClient(OnceCell<reqwest::Client>);

/// An issuer's discovery document, once it is known to be that issuer's.
pub(super) struct Discovery<Rest> {
    pub jwks_url: Url,
    pub document: Rest,
}

impl IssuerClient {
    pub async fn get<T: DeserializeOwned>(&self, url: &Url) -> anyhow::Result<T> {
        let request = http::Request::get(url.as_str()).header(http::header::ACCEPT, "application/json");
        let response = self.send(request.body(Vec::new())?).await?;
        ensure!(response.status().is_success(), "it answered {}", response.status());
        Ok(serde_json::from_slice(response.body())?)
    }

    /// Unlike `openidconnect`'s own discovery, this lets the issuer's name differ by a slash at its end.
    pub async fn discover<Rest: DeserializeOwned>(&self, issuer: &Url) -> anyhow::Result<Discovery<Rest>> {
        #[derive(Deserialize)]
        struct Addresses {
            issuer: Url,
            jwks_uri: Url,
        }
        let name = issuer.as_str().trim_end_matches('/');
        let read = async {
            let json: serde_json::Value =
                self.get(&format!("{name}/.well-known/openid-configuration").parse()?).await?;
            let found = Addresses::deserialize(&json)?;
            ensure!(found.issuer.as_str().trim_end_matches('/') == name, "it is that of `{}`", found.issuer);
            ensure!(["https", issuer.scheme()].contains(&found.jwks_uri.scheme()), "its `jwks_uri` is not HTTPS");
            Ok(Discovery { jwks_url: found.jwks_uri, document: Rest::deserialize(&json)? })
        };
        read.await.context("the discovery document")
    }

    async fn send(&self, request: HttpRequest) -> anyhow::Result<HttpResponse> {
        let client = self.0.get_or_try_init(async || client(TIMEOUT)).await?;
        let response = client.execute(request.try_into()?).await.map_err(reqwest::Error::without_url)?;
        let (head, body) = http::Response::from(response).into_parts();
        let body = Limited::new(body, MAX_ANSWER_BYTES).collect().await.map_err(anyhow::Error::from_boxed)?;
        Ok(HttpResponse::from_parts(head, body.to_bytes().into()))
    }
}

impl<'a> AsyncHttpClient<'a> for IssuerClient {
    type Error = std::io::Error;
    type Future = BoxFuture<'a, std::io::Result<HttpResponse>>;

    fn call(&'a self, request: HttpRequest) -> Self::Future {
        Box::pin(async { self.send(request).await.map_err(|error| std::io::Error::other(format!("{error:#}"))) })
    }
}
