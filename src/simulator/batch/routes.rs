//! The HTTP side of batches and files.

use std::io;

use axum::body::Body;
use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{Method, Response, StatusCode};
use serde_json::{Value, json};
use tokio::sync::watch;

use super::store::{Batch, BatchFault, Ending, Vendor};
use super::{anthropic, files, openai, page, run};
use crate::simulator::intake::refusal_body;
use crate::simulator::reply::{ErrorReply, require};
use crate::simulator::state::SimulatorState;
use crate::simulator::{RecordedCall, Setup};

enum Content {
    Json(Value),
    Lines(Bytes),
}

pub fn serves(request: &RecordedCall) -> bool {
    matches!(route(request).1[..], ["batches" | "files", ..])
}

/// Whose API a request is for, and the segments of its route from `batches` or `files` on.
fn route(request: &RecordedCall) -> (Vendor, Vec<&str>) {
    match request.route().strip_prefix("messages/").filter(|route| route.starts_with("batches")) {
        Some(route) => (Vendor::Anthropic, route.split('/').collect()),
        None => (Vendor::OpenAi, request.route().split('/').collect()),
    }
}

/// Answers one request. Returning an error closes the connection with no reply.
pub async fn respond(
    method: &Method,
    request: &RecordedCall,
    setup: &Setup,
    state: &watch::Sender<SimulatorState>,
) -> io::Result<Response<Body>> {
    let (vendor, segments) = route(request);
    let is_absent = state.borrow().batches.is_absent;
    let content = match (method.as_str(), &segments[..]) {
        _ if is_absent => Err(vendor.not_found(&request.path)),
        _ if vendor == Vendor::Anthropic && !request.headers.contains_key("anthropic-version") => {
            Err(ErrorReply::invalid("The API's version is required."))
        }
        ("POST", ["files"]) => {
            let upload = files::read_upload(request).await;
            locked(state, |state| {
                let (name, content) = upload?;
                let id = state.batches.add_file(name, "batch", content);
                files::object(&id, &state.batches).map(Content::Json)
            })?
        }
        ("POST", ["batches"]) => {
            let fault = locked(state, |state| state.batches.faults.pop_front())?;
            let created = locked(state, |state| create(vendor, request, fault.as_ref(), setup, state))?;
            match fault {
                Some(BatchFault::LoseReply | BatchFault::LoseRequest) => {
                    return Err(io::ErrorKind::ConnectionReset.into());
                }
                Some(BatchFault::Stall(gate)) => gate.pass().await,
                _ => {}
            }
            created.map(Content::Json)
        }
        _ => locked(state, |state| manage(method, request, state))?,
    };
    let (status, content_type, body) = match content {
        Ok(Content::Json(body)) => (StatusCode::OK, "application/json", body.to_string().into()),
        Ok(Content::Lines(lines)) => (StatusCode::OK, "application/octet-stream", lines),
        Err(refusal) => (refusal.status, "application/json", refusal_body(request, &refusal).to_string().into()),
    };
    Response::builder().status(status).header(CONTENT_TYPE, content_type).body(body.into()).map_err(io::Error::other)
}

fn locked<T>(state: &watch::Sender<SimulatorState>, act: impl FnOnce(&mut SimulatorState) -> T) -> io::Result<T> {
    let mut result = None;
    state.send_modify(|state| result = Some(act(state)));
    result.ok_or(io::ErrorKind::Other.into())
}

/// Creates a batch, and runs it unless batches are held. The reply shows it as it was before it ran.
fn create(
    vendor: Vendor,
    request: &RecordedCall,
    fault: Option<&BatchFault>,
    setup: &Setup,
    state: &mut SimulatorState,
) -> Result<Value, ErrorReply> {
    let failure = match fault {
        Some(BatchFault::LoseRequest) => return Err(ErrorReply::invalid("The request was lost.")),
        Some(&BatchFault::Status(status)) => return Err(scripted_refusal(status)),
        Some(&BatchFault::Fail(code)) => Some(code),
        _ => None,
    };
    let (batch, errors) = match vendor {
        Vendor::OpenAi => openai::read(request, &state.batches, failure)?,
        Vendor::Anthropic => (anthropic::read(request, &state.batches)?, Vec::new()),
    };
    let receipt = if vendor == Vendor::OpenAi { openai::receipt(&batch) } else { anthropic::object(&batch) };
    let place = state.batches.all.len();
    state.batches.all.push(batch);
    if !errors.is_empty() {
        state.batches.all[place].details["errors"] = json!({ "object": "list", "data": errors });
        run::end(place, Ending::Failed, state);
    } else if !state.batches.is_holding {
        run::finish(place, setup, state);
    }
    Ok(receipt)
}

fn scripted_refusal(status: u16) -> ErrorReply {
    let status = StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    let code = match status {
        StatusCode::TOO_MANY_REQUESTS => "rate_limit_error",
        _ if status.is_server_error() => "api_error",
        _ => "invalid_request_error",
    };
    ErrorReply { status, code, message: "The simulated provider refused this batch.".to_owned() }
}

/// Answers a request about files or batches that already exist.
fn manage(method: &Method, request: &RecordedCall, state: &mut SimulatorState) -> Result<Content, ErrorReply> {
    let (vendor, segments) = route(request);
    let object: fn(&Batch) -> Value = if vendor == Vendor::OpenAi { openai::object } else { anthropic::object };
    let store = &mut state.batches;
    Ok(match (method.as_str(), &segments[..]) {
        ("GET", ["files", id]) => Content::Json(files::object(id, store)?),
        ("GET", ["files", id, "content"]) => Content::Lines(files::find(id, store)?.content.clone()),
        ("DELETE", ["files", id]) => Content::Json(files::delete(id, store)?),
        ("GET", ["batches"]) => Content::Json(page::list(vendor, &request.query, store, object)?),
        ("GET", ["batches", id]) => Content::Json(object(&store.all[store.find(vendor, id)?])),
        ("GET", ["batches", id, "results"]) if vendor == Vendor::Anthropic => {
            Content::Lines(anthropic::results(&store.all[store.find(vendor, id)?])?)
        }
        ("DELETE", ["batches", id]) if vendor == Vendor::Anthropic => {
            let place = store.find(vendor, id)?;
            Content::Json(anthropic::delete(&mut store.all[place])?)
        }
        ("POST", ["batches", id, "cancel"]) => {
            let place = store.find(vendor, id)?;
            match store.all[place].ending() {
                None => run::end(place, Ending::Cancelled, state),
                Some(ending) => require(ending == Ending::Cancelled, "The batch has already ended.")?,
            }
            Content::Json(object(&state.batches.all[place]))
        }
        _ => return Err(vendor.not_found(&request.path)),
    })
}
