//! The route on which an app gets a short-lived token for one of its users.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::body::Unread;
use super::context::RequestContext;
use super::failure::Failure;
use super::labels::{self, Labels};
use super::reply::Answer;
use crate::config::Person;
use crate::meter::{CallerLabels, Proof};
use crate::tokens::MintedToken;
use crate::types::{Key, Name, Time};

const MAX_BODY_BYTES: usize = 4096;
const DEFAULT_LIFETIME_SECONDS: u64 = 15 * 60;
const MAX_LIFETIME_SECONDS: u64 = 24 * 3600;

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct NewToken {
    user: Option<String>,
    /// In seconds.
    expires_in: Option<u64>,
}

#[derive(Serialize)]
struct CreatedToken {
    token: String,
    user: Name,
    expires_at: Time,
    expires_in: u64,
}

pub(super) async fn serve(mut context: Box<RequestContext>, body: Unread) -> Answer {
    let created = mint(&mut context, body).await;
    context.respond_json(created)
}

async fn mint(context: &mut RequestContext, body: Unread) -> Result<CreatedToken, Failure> {
    let key_hash = match context.credential.proof {
        Proof::Key(hash) if context.key.user.is_none() => hash.0,
        _ => return Err(Failure::forbidden("Only an app key may mint tokens.")),
    };
    // As on other routes, a user whom the key may not name is refused before the body is read.
    if labels::user(&context.headers).is_some() {
        context.identify(None).await?;
    }
    let body = body.begin(MAX_BODY_BYTES, &context.gateway.bodies, context.principal())?.read().await?;
    let new = if body.is_empty() { Ok(NewToken::default()) } else { serde_json::from_slice(&body) };
    let NewToken { user, expires_in } = new.map_err(|error| {
        Failure::invalid(format!("The body must be like {{\"user\": \"ada\", \"expires_in\": 900}}: {error}."))
    })?;
    let seconds = expires_in.unwrap_or(DEFAULT_LIFETIME_SECONDS);
    if !(1..=MAX_LIFETIME_SECONDS).contains(&seconds) {
        return Err(Failure::invalid(format!("`expires_in` must be from 1 to {MAX_LIFETIME_SECONDS} seconds.")));
    }

    let identity = context.identify(user.as_deref()).await?;
    if identity.caller.is_blocked() {
        return Err(Failure::blocked());
    }
    let CallerLabels { user: named, org, plan, .. } = identity.named;
    if user.is_some_and(|user| named.as_ref().is_some_and(|named| *named != user)) {
        return Err(Failure::invalid("The body and the header x-spendgate-user name different users."));
    }
    let user = named.filter(|user| !user.starts_with(Key::UNNAMED_USER_PREFIX));
    let user = user.ok_or_else(|| Failure::invalid("Name the token's user, in `user` or in x-spendgate-user."))?;

    let now = context.gateway.clock.now();
    let expires_at = (now + Duration::from_secs(seconds)).min(context.key.expires_at.unwrap_or(Time::FAR_FUTURE));
    let task = Labels::read(&context.headers, true)?.task;
    let token = MintedToken { key_hash, person: Person { user: user.clone(), org, plan }, task, expires_at };
    // A token that could never be used is refused now.
    labels::impose(&mut <_>::default(), &token)?;
    let token = token.seal(&context.gateway.meter.identifier.accounts).await.map_err(Failure::store)?;
    Ok(CreatedToken { token, user, expires_at, expires_in: expires_at.since(now).as_secs() })
}
