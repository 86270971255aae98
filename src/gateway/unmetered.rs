//! Passing on what a provider does for free: getting, cancelling and deleting a stored response.

use bytes::Bytes;
use futures_util::StreamExt;
use http::Method;

use super::context::RequestContext;
use super::failure::Failure;
use super::keep_alive::kept_alive;
use super::ownership::{find_response, record_listed_ids};
use super::reply::{self, Answer};
use crate::dialect::{ListedIds, as_id, mark_up_stated_charge};
use crate::provider::{
    Endpoint, Unavailable, UnmeteredBody, UnmeteredReply, UnmeteredRequest, check_forwarded_headers,
    check_forwarded_target,
};

/// `action` is what follows the response's id in the path.
pub(super) async fn serve_stored(
    mut context: Box<RequestContext>,
    id: &str,
    action: &str,
    method: Method,
    uri: http::Uri,
) -> Answer {
    let answer = async {
        let caller = context.identify(None).await?.caller;
        // Cancelling and deleting can only save money, so even a blocked user may.
        if caller.is_blocked() && method == Method::GET {
            return Err(Failure::blocked());
        }
        let RequestContext { gateway, settings, .. } = &*context;
        context.take_lookup("Requests for stored responses")?;
        let id = as_id(id).ok_or_else(|| Failure::not_found("That is not the id of a response."))?;
        let (path, query) = (&format!("responses/{id}{action}"), uri.query().unwrap_or_default());
        check_forwarded_headers(&context.headers).and(check_forwarded_target(path, query)).map_err(Failure::invalid)?;
        let entry = find_response(&context, &caller, &id).await?;
        let provider = settings.config.providers.get(&entry.provider);
        let provider = provider.ok_or_else(|| Failure::unavailable(Unavailable::Unreachable, None))?;
        // A key that has been replaced was most likely replaced by one of the same project.
        let key = entry.provider_key.and_then(|id| provider.find_key(id)).unwrap_or(0);
        let endpoint = Endpoint { provider, key, model: None };
        let unmetered =
            UnmeteredRequest { endpoint, method, path, query, body: Bytes::new(), headers: &context.headers };
        let answered = send_unmetered(&context, unmetered).await?;
        if let (true, UnmeteredBody::Whole(body)) = (answered.status.is_success(), &answered.body) {
            let (principal, bytes, body) = (context.principal(), body.len(), body.clone());
            let listed = gateway.text_work.run_quick(&principal, bytes, move || ListedIds::read(&body)).await;
            record_listed_ids(&context, endpoint, listed).await;
        }
        Ok(pass_on(&context, answered))
    };
    let answer = answer.await;
    answer.unwrap_or_else(|failure| context.fail_without_row(&failure))
}

pub(super) async fn send_unmetered(
    context: &RequestContext,
    unmetered: UnmeteredRequest<'_>,
) -> Result<UnmeteredReply, Failure> {
    let answered = context.hangup.run_until_cancelled(context.gateway.providers.send_unmetered(unmetered)).await;
    answered.ok_or_else(Failure::caller_left)?.map_err(|why| Failure::unavailable(why, None))
}

pub(super) fn pass_on(context: &RequestContext, UnmeteredReply { status, headers, body }: UnmeteredReply) -> Answer {
    let (id, markup) = (context.gateway.clock.new_id(), context.who().markup);
    let response = match body {
        UnmeteredBody::Whole(body) => reply::whole(status, headers, mark_up_stated_charge(body, markup), id),
        UnmeteredBody::Events(events) => {
            let events =
                futures_util::stream::unfold(events, async |mut events| Some((events.chunk().await.ok()??, events)));
            let events = events.map(move |events| mark_up_stated_charge(events, markup));
            reply::streamed(headers, kept_alive(events, context.error_shape), id)
        }
    };
    response.into()
}
