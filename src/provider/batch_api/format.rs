//! What is sent to a vendor's batch API, and what comes back.

use bytes::Bytes;
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::types::{Name, RowId, Time};
use crate::vendors::BatchApi;

/// No line of JSON starts with a hyphen, so no slice can contain it.
pub(super) const BOUNDARY: &str = "spendgate-slice";

/// Writes the request that carries a slice's lines: the form that uploads their file, or Anthropic's list of them.
pub struct SliceWriter {
    api: BatchApi,
    path: &'static str,
    request: Vec<u8>,
    has_lines: bool,
}

pub struct SliceBody {
    /// The lines' route, under the provider's base URL.
    pub(super) path: &'static str,
    pub(super) request: Bytes,
}

impl SliceWriter {
    /// Room for `capacity` bytes takes no memory until it is written to, and growing would copy them.
    pub fn new(api: BatchApi, path: &'static str, slice: &str, capacity: usize) -> Self {
        let part = format!("--{BOUNDARY}\r\nContent-Disposition: form-data; name=");
        let start = match api {
            BatchApi::OpenAi => format!(
                "{part}\"purpose\"\r\n\r\nbatch\r\n{part}\"file\"; filename=\"spendgate-{slice}.jsonl\"\r\n\
                 Content-Type: application/jsonl\r\n\r\n"
            ),
            BatchApi::Anthropic => r#"{"requests":["#.to_owned(),
        };
        let mut request = Vec::with_capacity(capacity);
        request.extend_from_slice(start.as_bytes());
        Self { api, path, request, has_lines: false }
    }

    pub fn finish(mut self) -> SliceBody {
        let end = if self.api == BatchApi::OpenAi { &format!("\r\n--{BOUNDARY}--\r\n") } else { "]}" };
        self.request.extend_from_slice(end.as_bytes());
        SliceBody { path: self.path, request: self.request.into() }
    }

    pub fn push(&mut self, custom_id: RowId, request: &[u8]) {
        let (before, after) = match self.api {
            BatchApi::OpenAi => {
                (format!(r#"{{"custom_id":"{custom_id}","method":"POST","url":"/v1/{}","body":"#, self.path), "}\n")
            }
            BatchApi::Anthropic => {
                let comma = if std::mem::replace(&mut self.has_lines, true) { "," } else { "" };
                (format!(r#"{comma}{{"custom_id":"{custom_id}","params":"#), "}")
            }
        };
        [before.as_bytes(), request, after.as_bytes()].iter().for_each(|part| self.request.extend_from_slice(part));
    }
}

/// A batch, as either vendor describes it.
#[derive(Debug, Deserialize)]
pub struct VendorBatch {
    pub id: Name,
    #[serde(alias = "processing_status", default)]
    status: Name,
    /// Unix seconds from OpenAI, and RFC 3339 from Anthropic.
    #[serde(default)]
    created_at: serde_json::Value,
    pub input_file_id: Option<Name>,
    pub(super) output_file_id: Option<Name>,
    pub(super) error_file_id: Option<Name>,
    errors: Option<Errors>,
    request_counts: Option<std::collections::BTreeMap<Name, u64>>,
}

#[derive(Debug, Deserialize)]
struct Errors {
    data: Option<Vec<Coded>>,
}

#[derive(Debug, Deserialize)]
struct Coded {
    code: Option<Name>,
}

/// How a vendor's batch ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum VendorEnd {
    /// Its results have every line.
    Whole,
    /// A line that its results lack never ran.
    Cancelled,
    Expired,
    /// It was turned down, with this code, and no line ran.
    Failed(Name),
}

impl VendorBatch {
    /// `None` while it is under way.
    pub fn end(&self) -> Option<VendorEnd> {
        Some(match &*self.status {
            "completed" | "ended" => VendorEnd::Whole,
            "cancelled" => VendorEnd::Cancelled,
            "expired" => VendorEnd::Expired,
            "failed" => {
                let mut errors = self.errors.iter().flat_map(|errors| errors.data.iter().flatten());
                VendorEnd::Failed(errors.find_map(|error| error.code.clone()).unwrap_or_default())
            }
            _ => return None,
        })
    }

    pub fn created_at(&self) -> Option<Time> {
        let in_seconds = self.created_at.as_i64().map(|seconds| Time::from_unix_ms(seconds.saturating_mul(1000)));
        in_seconds.or_else(|| self.created_at.as_str()?.parse().ok())
    }

    /// How many lines one of Anthropic's has.
    pub fn line_count(&self) -> u64 {
        self.request_counts.iter().flat_map(|counts| counts.values()).fold(0, |sum, &count| count.saturating_add(sum))
    }
}

/// One line of a vendor's results.
pub struct VendorResult {
    /// Our lines have their holds' ids. `None` for a line that isn't ours.
    pub custom_id: Option<RowId>,
    pub outcome: VendorOutcome,
}

pub enum VendorOutcome {
    Answered(VendorAnswer),
    Cancelled,
    Expired,
}

/// What a plain call would have been answered with.
pub struct VendorAnswer {
    pub status: u16,
    pub request_id: Option<Name>,
    pub body: Bytes,
}

#[derive(Deserialize)]
struct ResultFields<'a> {
    custom_id: Name,
    #[serde(borrow)]
    response: Option<OpenAiResponse<'a>>,
    error: Option<&'a RawValue>,
    result: Option<AnthropicResult<'a>>,
}

#[derive(Deserialize)]
struct OpenAiResponse<'a> {
    status_code: u16,
    request_id: Option<Name>,
    #[serde(borrow)]
    body: &'a RawValue,
}

#[derive(Deserialize)]
struct AnthropicResult<'a> {
    r#type: Name,
    #[serde(borrow)]
    message: Option<&'a RawValue>,
    error: Option<&'a RawValue>,
}

impl VendorResult {
    /// `None` if the line is in neither vendor's format.
    pub fn parse(line: &Bytes) -> Option<Self> {
        let ResultFields { custom_id, response, error, result } = serde_json::from_slice(line).ok()?;
        let part = |raw: &RawValue| line.slice_ref(raw.get().as_bytes());
        let answered = |status, request_id, body| VendorOutcome::Answered(VendorAnswer { status, request_id, body });
        // Neither vendor gives such an error a status.
        let status_of = |error: &RawValue| if error.get().contains("invalid_request") { 400 } else { 502 };
        let outcome = match (response, error, result) {
            (Some(OpenAiResponse { status_code, request_id, body }), ..) => {
                answered(status_code, request_id, part(body))
            }
            (_, Some(error), _) => match serde_json::from_str::<Coded>(error.get()).ok()?.code.as_deref() {
                Some("batch_expired") => VendorOutcome::Expired,
                Some("batch_cancelled") => VendorOutcome::Cancelled,
                _ => answered(status_of(error), None, format!(r#"{{"error":{error}}}"#).into()),
            },
            (.., Some(AnthropicResult { r#type, message, error })) => match &*r#type {
                "succeeded" => answered(200, None, part(message?)),
                "errored" => answered(status_of(error?), None, part(error?)),
                "canceled" => VendorOutcome::Cancelled,
                "expired" => VendorOutcome::Expired,
                _ => return None,
            },
            _ => return None,
        };
        Some(Self { custom_id: custom_id.parse().ok(), outcome })
    }
}
