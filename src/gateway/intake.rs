//! Finding out who is calling, and reading what they ask. A caller who would be refused anyway is refused first.

use std::time::Duration;

use http::header::{CONTENT_TYPE, EXPECT};

use super::body::{Prompt, Unread};
use super::context::RequestContext;
use super::failure::Failure;
use super::labels;
use super::scope::check_embeds_as_gemini;
use crate::dialect::{Request, unwrap_count};
use crate::facts::Route;
use crate::meter::{self, Identity};
use crate::provider::check_forwarded_headers;
use crate::shares::MAX_BYTES_IN_PLACE;

/// A small body that arrives this soon is read before the throttles are asked. That costs less than asking twice,
/// and the row of a refusal then has what `replay` needs.
const PROMPT_ARRIVAL: Duration = Duration::from_millis(50);

/// What is to be done with the request.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Intent {
    Call,
    Count,
}

pub(super) async fn receive(
    context: &mut RequestContext,
    route: Route,
    intent: Intent,
    body: Unread,
) -> Result<(Identity, Box<Prompt>), Failure> {
    check_forwarded_headers(&context.headers).map_err(Failure::invalid)?;
    let declared_bytes = body.declared_bytes();
    context.note_work(declared_bytes.min(context.settings.config.max_body));
    let mut known = None;
    if context.key.user.is_some() || labels::user(&context.headers).is_some() {
        known = Some(identify_and_screen(context, None, intent).await?);
    }
    let mut unchecked = known.as_ref().filter(|_| intent == Intent::Call);
    let is_costly = declared_bytes > MAX_BYTES_IN_PLACE || context.headers.contains_key(EXPECT);
    if let Some(identity) = unchecked.take_if(|_| is_costly) {
        Box::pin(check_throttles(context, identity)).await?;
    }

    let gateway = context.gateway.clone();
    let read = async {
        let mut upload = body.begin(context.settings.config.max_body, &gateway.bodies, context.principal())?;
        let mut body = None;
        if let Some(identity) = unchecked {
            body = upload.read_within(PROMPT_ARRIVAL).await?;
            if body.is_none() {
                Box::pin(check_throttles(context, identity)).await?;
            }
        }
        let body = match body {
            Some(body) => body,
            None => upload.read().await?,
        };
        let (bytes, form) = (body.len(), route.is_media().then(|| context.headers.get(CONTENT_TYPE).cloned()));
        context.note_work(bytes.saturating_sub(declared_bytes));
        let path_fields = context.path_fields.clone();
        let parse = move || match form {
            None if route.is_gemini() && intent == Intent::Count => {
                Request::read(route, path_fields.put_into(unwrap_count(body)?)?)
            }
            None => Request::read(route, path_fields.put_into(body)?),
            Some(kind) => {
                let kind = kind.as_ref().and_then(|it| it.to_str().ok()).unwrap_or_default();
                Request::read_upload(route, kind, body, &path_fields)
            }
        };
        Ok::<_, Failure>((gateway.text_work.run_quick(&context.principal(), bytes, parse).await?, upload))
    };
    let read = read.await;

    // Even a call that can't be read is put down to its user.
    let identity = match known {
        Some(identity) => Ok(identity),
        None => identify_and_screen(context, read.as_ref().ok().and_then(|(request, _)| request.user()), intent).await,
    };
    let (request, upload) = read?;
    let info = &mut context.draft.call_mut().request;
    (info.stream, info.model) = (request.facts().stream, Some(request.facts().model.clone()));
    let identity = identity?;
    if matches!(route, Route::EmbedContent | Route::BatchEmbedContents) {
        check_embeds_as_gemini(context, &identity, &request.facts().model)?;
    }
    Ok((identity, Box::new(Prompt { request, share: upload.into_share(context.principal())? })))
}

async fn check_throttles(context: &mut RequestContext, identity: &Identity) -> Result<(), Failure> {
    let checked = meter::check_throttles(&context.gateway.meter, identity, &mut context.draft).await;
    checked.map_err(|denial| Failure::denied(denial, &identity.caller))
}

/// Refuses a caller who is blocked, or who is counting too fast.
async fn identify_and_screen(
    context: &mut RequestContext,
    user_in_body: Option<&str>,
    intent: Intent,
) -> Result<Identity, Failure> {
    let identity = context.identify(user_in_body).await?;
    if identity.caller.is_blocked() {
        return Err(Failure::blocked());
    }
    if intent == Intent::Count {
        let RequestContext { gateway, settings, .. } = &*context;
        let rate = gateway.rates.counts.take(context.user(), 1, settings.config.count_rate, gateway.clock.now());
        rate.map_err(|wait| Failure::too_fast("Requests to count tokens", wait))?;
    }
    Ok(identity)
}
