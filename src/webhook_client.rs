//! Posts JSON to the operator's own services: webhooks for alerts, and the collector of traces.

use std::time::Duration;

use anyhow::ensure;
use http::HeaderMap;
use http::header::CONTENT_TYPE;
use tokio::sync::OnceCell;

use crate::crypto::use_ring_for_tls;

/// Its client is made when first needed, since that loads the system's certificates.
#[derive(Debug, Default)]
pub struct WebhookClient(OnceCell<reqwest::Client>);

impl WebhookClient {
    pub const TIMEOUT: Duration = Duration::from_secs(10);

    /// The error never holds the URL, which may be a secret.
    pub async fn post(&self, url: &str, headers: HeaderMap, body: impl Into<reqwest::Body>) -> anyhow::Result<()> {
        let client = self.0.get_or_try_init(async || client(Self::TIMEOUT)).await?;
        let request = client.post(url).header(CONTENT_TYPE, "application/json").headers(headers).body(body);
        let status = request.send().await.map_err(reqwest::Error::without_url)?.status();
        ensure!(status.is_success(), "it answered {status}");
        Ok(())
    }
}

/// A client for the operator's own services. It follows no redirect.
pub fn client(timeout: Duration) -> reqwest::Result<reqwest::Client> {
    use_ring_for_tls();
    reqwest::Client::builder()
        .user_agent(concat!("spendgate/", env!("CARGO_PKG_VERSION")))
        .redirect(reqwest::redirect::Policy::none())
        .timeout(timeout)
        .build()
}
