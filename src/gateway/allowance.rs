//! The route that tells a caller what is left: as JSON for an app, or as one line for a coding agent to show.

use http::{StatusCode, Uri};
use serde_json::json;

use super::context::RequestContext;
use super::failure::Failure;
use super::reply::{self, Answer};
use super::routes::query_value;

/// The values of the query's `format`.
#[derive(Clone, Copy)]
enum Format {
    Json,
    /// For a status line or a shell's prompt.
    Text,
    /// What a hook prints to have Claude Code, Codex or Gemini CLI show a message.
    Hook,
}

impl Format {
    fn asked_for(uri: &Uri) -> Result<Self, Failure> {
        match query_value(uri, "format").as_deref() {
            None | Some("json") => Ok(Self::Json),
            Some("text") => Ok(Self::Text),
            Some("hook") => Ok(Self::Hook),
            Some(_) => Err(Failure::invalid("`format` must be `json`, `text` or `hook`.")),
        }
    }
}

pub(super) async fn serve(mut context: Box<RequestContext>, uri: Uri) -> Answer {
    let response = async {
        let format = Format::asked_for(&uri)?;
        let caller = context.identify(None).await?.caller;
        let allowance = context.gateway.meter.allowances.of_caller(&context.settings.policy, &caller).await?;
        let id = context.gateway.clock.new_id();
        Ok(match format {
            Format::Json => reply::ok(&allowance, id),
            Format::Text => reply::text(StatusCode::OK, (allowance.status_line() + "\n").into(), id),
            Format::Hook => reply::ok(&json!({ "systemMessage": allowance.status_line() }), id),
        })
    };
    let response = response.await;
    context.respond(response)
}
