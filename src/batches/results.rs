//! A line's result, in the format of the API that its batch was made through.

use bytes::Bytes;
use serde_json::json;
use serde_json::value::RawValue;

use super::batch::Batch;
use super::progress::Progress;
use crate::dialect::ErrorBody;
use crate::events::Charge;
use crate::policy::Percent;
use crate::types::RowId;
use crate::vendors::BatchApi;

/// What a line's call was answered with.
pub struct LineReply {
    pub status: u16,
    /// The id of its row.
    pub request_id: RowId,
    pub body: Bytes,
    pub charge: Charge,
    pub markup: Percent,
}

/// Why a line never ran.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unrun {
    Cancelled,
    Expired,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ResultKind {
    Succeeded,
    Errored,
    Unrun(Unrun),
}

pub struct LineResult {
    pub index: u32,
    pub kind: ResultKind,
    /// One line of a file of results, with its line break.
    pub text: Vec<u8>,
    charge: Charge,
    markup: Percent,
}

impl ResultKind {
    /// In Anthropic's words.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Succeeded => "succeeded",
            Self::Errored => "errored",
            Self::Unrun(Unrun::Cancelled) => "canceled",
            Self::Unrun(Unrun::Expired) => "expired",
        }
    }

    pub(super) fn is_in_error_file(self, api: BatchApi) -> bool {
        api == BatchApi::OpenAi && self != Self::Succeeded
    }
}

impl LineResult {
    pub fn of_reply(batch: &Batch, index: u32, custom_id: &str, reply: LineReply) -> Self {
        let LineReply { mut status, request_id, mut body, charge, markup } = reply;
        if serde_json::from_slice::<&RawValue>(&body).is_err() {
            status = if status < 400 { 502 } else { status };
            let message = "The provider's reply is not JSON.".to_owned();
            let error = ErrorBody { status, code: "provider_error".into(), message, ..ErrorBody::default() };
            body = error.to_json(batch.submission.route);
        }
        let kind = if status < 300 { ResultKind::Succeeded } else { ResultKind::Errored };
        let start = start(batch, index, custom_id);
        let (before, after) = match (batch.api, kind) {
            (BatchApi::OpenAi, _) => (
                format!(r#"{start}"response":{{"status_code":{status},"request_id":"{request_id}","body":"#),
                "},\"error\":null}\n",
            ),
            (_, ResultKind::Succeeded) => (format!(r#"{start}"result":{{"type":"succeeded","message":"#), "}}\n"),
            _ => (format!(r#"{start}"result":{{"type":"errored","error":"#), "}}\n"),
        };
        // In JSON a line break can only be white space.
        let on_one_line = body.iter().map(|&byte| if matches!(byte, b'\n' | b'\r') { b' ' } else { byte });
        Self { index, kind, text: before.bytes().chain(on_one_line).chain(after.bytes()).collect(), charge, markup }
    }

    /// `reason` is a sentence.
    pub fn unrun(batch: &Batch, index: u32, custom_id: &str, why: Unrun, reason: &str) -> Self {
        let (kind, start) = (ResultKind::Unrun(why), start(batch, index, custom_id));
        let text = match batch.api {
            BatchApi::OpenAi => {
                let code = if why == Unrun::Expired { "batch_expired" } else { "batch_cancelled" };
                format!("{start}\"response\":null,\"error\":{}}}\n", json!({ "code": code, "message": reason }))
            }
            BatchApi::Anthropic => {
                format!("{start}\"result\":{}}}\n", json!({ "type": kind.as_str(), "reason": reason }))
            }
        };
        Self { index, kind, text: text.into(), charge: Charge::nothing(), markup: Percent::default() }
    }

    pub fn add_to(&self, progress: &mut Progress, api: BatchApi) {
        *match self.kind {
            ResultKind::Succeeded => &mut progress.succeeded,
            ResultKind::Errored => &mut progress.errored,
            ResultKind::Unrun(Unrun::Cancelled) => &mut progress.cancelled,
            ResultKind::Unrun(Unrun::Expired) => &mut progress.expired,
        } += 1;
        *if self.kind.is_in_error_file(api) { &mut progress.error_bytes } else { &mut progress.output_bytes } +=
            self.text.len() as i64;
        progress.cost += self.charge.cost;
        progress.markup += self.markup.price_of(self.charge.cost) - self.charge.cost;
        progress.tokens.add(&self.charge.usage);
    }
}

/// A result's first fields.
fn start(batch: &Batch, index: u32, custom_id: &str) -> String {
    match batch.api {
        BatchApi::OpenAi => format!(r#"{{"id":"batch_req_{}_{index}","custom_id":{},"#, batch.id, json!(custom_id)),
        BatchApi::Anthropic => format!(r#"{{"custom_id":{},"#, json!(custom_id)),
    }
}
