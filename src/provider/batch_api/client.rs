//! The requests to a vendor's batch API. Each is tried once, on a new connection, so that none is ever sent twice unseen.

use std::io;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::{BoxStream, try_unfold};
use http::header::CONTENT_TYPE;
use http::{HeaderMap, Method, StatusCode};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::format::{BOUNDARY, SliceBody, VendorBatch};
use crate::config::Api;
use crate::dialect::ProviderFailure;
use crate::provider::attempt::MAX_ERROR_BYTES;
use crate::provider::client::SendError;
use crate::provider::forwarded::add_query;
use crate::provider::refusal::{Meaning, read_error};
use crate::provider::response::Response;
use crate::provider::{Delivery, Endpoint, Providers, Unavailable};
use crate::types::Name;
use crate::vendors::BatchApi;

const MAX_OBJECT_BYTES: usize = 16 << 20;
/// Unlike other 5xx statuses, it is given before any work.
const ANTHROPIC_OVERLOADED: u16 = 529;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');

#[derive(Clone, Copy)]
pub struct BatchClient<'a> {
    pub providers: &'a Providers,
    pub endpoint: Endpoint<'a>,
    pub api: BatchApi,
    /// Those of the call that made the batch. Only a known few are passed on.
    pub headers: &'a HeaderMap,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BatchFailure {
    /// The vendor did nothing, and a later try may pass.
    Unavailable(Unavailable),
    /// The vendor may have done it.
    InDoubt,
    /// There is no such route, batch or file.
    NotFound,
    /// Our key is good, but not for this route.
    Forbidden,
    /// The vendor found fault with the request.
    Rejected,
}

impl BatchFailure {
    pub fn describe(self) -> &'static str {
        match self {
            Self::Unavailable(Unavailable::Unreachable) => "it can't be reached, or has left the config",
            Self::Unavailable(Unavailable::KeyRefused) | Self::Forbidden => "it refuses our key",
            Self::Unavailable(Unavailable::NoCredit) => "our account has no credit",
            Self::Unavailable(_) => "it is busy",
            Self::InDoubt => "it gave no usable reply",
            Self::NotFound => "it has no such route, batch or file",
            Self::Rejected => "it found fault with the request",
        }
    }
}

#[derive(Deserialize)]
struct Created {
    id: Name,
}

impl BatchClient<'_> {
    /// Uploads the file that a batch on OpenAI's API is made from, and returns its id.
    pub async fn upload(&self, body: &SliceBody) -> Result<Name, BatchFailure> {
        let content = (&*format!("multipart/form-data; boundary={BOUNDARY}"), body.request.clone());
        Ok(read_json::<Created>(self.send(Method::POST, "files", "", Some(content)).await?).await?.id)
    }

    /// Makes a batch, of the uploaded file if there is one, and returns its id.
    pub async fn create(&self, slice: &str, body: &SliceBody, file: Option<&str>) -> Result<Name, BatchFailure> {
        let request = match file {
            Some(file) => {
                let (endpoint, metadata) = (format!("/v1/{}", body.path), json!({ "spendgate_slice": slice }));
                json!({ "input_file_id": file, "endpoint": endpoint, "completion_window": "24h", "metadata": metadata })
                    .to_string()
                    .into()
            }
            None => body.request.clone(),
        };
        let sent = self.send(Method::POST, self.route(), "", Some(("application/json", request))).await?;
        Ok(read_json::<Created>(sent).await?.id)
    }

    pub async fn get(&self, batch: &str) -> Result<VendorBatch, BatchFailure> {
        read_json(self.send(Method::GET, &path(self.route(), batch, ""), "", None).await?).await
    }

    /// One page of the whole account's batches, newest first, and whether there are more.
    pub async fn list(&self, after: Option<&str>) -> Result<(Vec<VendorBatch>, bool), BatchFailure> {
        #[derive(Deserialize)]
        struct Page {
            data: Vec<VendorBatch>,
            has_more: Option<bool>,
        }
        let name = if self.api == BatchApi::OpenAi { "after" } else { "after_id" };
        let after = after.map(|id| format!("&{name}={}", utf8_percent_encode(id, ESCAPED))).unwrap_or_default();
        let page: Page =
            read_json(self.send(Method::GET, self.route(), &format!("limit=100{after}"), None).await?).await?;
        Ok((page.data, page.has_more == Some(true)))
    }

    pub async fn cancel(&self, batch: &str) -> Result<(), BatchFailure> {
        self.send(Method::POST, &path(self.route(), batch, "/cancel"), "", None).await.map(drop)
    }

    /// The paths of an ended batch's results. Anthropic's `results_url` is not used, so our key goes to no other host.
    pub fn result_paths(&self, batch: &VendorBatch) -> Vec<String> {
        match self.api {
            BatchApi::OpenAi => batch
                .output_file_id
                .iter()
                .chain(&batch.error_file_id)
                .map(|id| path("files", id, "/content"))
                .collect(),
            BatchApi::Anthropic => vec![path(self.route(), &batch.id, "/results")],
        }
    }

    pub async fn download(&self, path: &str) -> Result<BoxStream<'static, io::Result<Bytes>>, BatchFailure> {
        let parts = try_unfold(self.send(Method::GET, path, "", None).await?, async |mut response| {
            let part = response.chunk().await.map_err(|loss| io::Error::other(format!("{loss:?}")))?;
            Ok(part.map(|part| (part, response)))
        });
        Ok(parts.boxed())
    }

    /// Deletes the vendor's copies of a slice's prompts and answers. What this misses expires there within 30 days.
    pub async fn delete(&self, file: Option<&Name>, batch: Option<&VendorBatch>) {
        let results = batch.into_iter().flat_map(|batch| batch.output_file_id.iter().chain(&batch.error_file_id));
        let mut paths = Vec::from_iter(file.into_iter().chain(results).map(|id| path("files", id, "")));
        paths.extend(batch.filter(|_| self.api == BatchApi::Anthropic).map(|batch| path(self.route(), &batch.id, "")));
        for path in paths {
            let _ = self.send(Method::DELETE, &path, "", None).await;
        }
    }

    fn route(&self) -> &'static str {
        if self.api == BatchApi::OpenAi { "batches" } else { "messages/batches" }
    }

    /// `content` is a body with its type.
    async fn send(
        &self,
        method: Method,
        path: &str,
        query: &str,
        content: Option<(&str, Bytes)>,
    ) -> Result<Response, BatchFailure> {
        let unsent = BatchFailure::Unavailable(Unavailable::Unreachable);
        let mut url = url::Url::parse(&self.endpoint.url(path, None, false)).or(Err(unsent))?;
        add_query(&mut url, query);
        let (content_type, body) = content.unwrap_or(("application/json", Bytes::new()));
        let request = http::Request::builder().method(method).uri(url.as_str()).header(CONTENT_TYPE, content_type);
        let (request, delivery) = (request.body(body).or(Err(unsent))?, Delivery::default());
        let sent = self.providers.client.execute(request, self.endpoint, Api::of(path), self.headers, false, &delivery);
        let mut response = sent.await.map_err(|error| match error {
            SendError::NotSent | SendError::NoCredentials(_) => unsent,
            SendError::Stale | SendError::Lost(_) => BatchFailure::InDoubt,
        })?;
        let (status, provider) = (response.status(), self.endpoint.provider);
        if status.is_success() {
            return Ok(response);
        }
        let body = response.whole_body(MAX_ERROR_BYTES).await.unwrap_or_default();
        let failure = ProviderFailure::read(status.as_u16(), &body);
        Err(match read_error(provider, provider.kind, status, response.headers(), &failure) {
            _ if matches!(status.as_u16(), 404 | 405 | 410 | 501) => BatchFailure::NotFound,
            Meaning::Rejected(_) => BatchFailure::Rejected,
            Meaning::Refused(_) if status == StatusCode::CONFLICT => BatchFailure::Rejected,
            Meaning::Refused(refused) if refused.why == Unavailable::KeyRefused && !refused.is_certain => {
                BatchFailure::Forbidden
            }
            Meaning::Refused(_) if status.as_u16() == ANTHROPIC_OVERLOADED => {
                BatchFailure::Unavailable(Unavailable::Overloaded)
            }
            Meaning::Refused(_) if status.is_server_error() || status == StatusCode::REQUEST_TIMEOUT => {
                BatchFailure::InDoubt
            }
            Meaning::Refused(refused) => BatchFailure::Unavailable(refused.why),
        })
    }
}

fn path(route: &str, id: &str, action: &str) -> String {
    format!("{route}/{}{action}", utf8_percent_encode(id, ESCAPED))
}

async fn read_json<T: DeserializeOwned>(mut response: Response) -> Result<T, BatchFailure> {
    let body = response.whole_body(MAX_OBJECT_BYTES).await.or(Err(BatchFailure::InDoubt))?;
    serde_json::from_slice(&body).or(Err(BatchFailure::InDoubt))
}
