//! Admin tokens and their roles. A handler names the role that it needs in its first argument.

use std::marker::PhantomData;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{StatusCode, header};

use super::{AdminState, ApiError};
use crate::accounts;
use crate::config::{AdminToken, Role};

pub(super) trait NeededRole {
    const ROLE: Role;
}

pub(super) enum Read {}
#[allow(dead_code)]
pub(super) enum Policy {}
pub(super) enum Billing {}
pub(super) enum Admin {}

impl NeededRole for Read {
    const ROLE: Role = Role::Read;
}

impl NeededRole for Policy {
    const ROLE: Role = Role::Policy;
}

impl NeededRole for Billing {
    const ROLE: Role = Role::Billing;
}

impl NeededRole for Admin {
    const ROLE: Role = Role::Admin;
}

/// Proof that a request has an admin token whose role covers `Needed`.
pub(super) struct Authorized<Needed> {
    token: AdminToken,
    needed: PhantomData<Needed>,
}

impl<Needed> Authorized<Needed> {
    /// The token's name, as it appears in the audit log.
    pub fn name(&self) -> &str {
        &self.token.name
    }

    pub fn require(&self, role: Role) -> Result<(), ApiError> {
        require(&self.token, role)
    }
}

pub(super) fn require(token: &AdminToken, role: Role) -> Result<(), ApiError> {
    if token.role.covers(role) {
        return Ok(());
    }
    let (has, needs) = (token.role.as_str(), role.as_str());
    let message = format!("the token `{}` has the role {has}, and this needs {needs}", token.name);
    Err(ApiError::new(StatusCode::FORBIDDEN, "forbidden", message))
}

impl<Needed: NeededRole> FromRequestParts<AdminState> for Authorized<Needed> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &AdminState) -> Result<Self, ApiError> {
        let refuse = |message| ApiError::new(StatusCode::UNAUTHORIZED, "invalid_token", message);
        let secret =
            bearer_secret(parts).ok_or_else(|| refuse("send an admin token: `Authorization: Bearer TOKEN`"))?;
        let token = accounts::find_admin_token(&state.accounts, secret, &state.settings.current().config).await?;
        let token = token.ok_or_else(|| refuse("that is not an admin token; keys for calls don't work here"))?;
        let caller = Self { token, needed: PhantomData };
        caller.require(Needed::ROLE)?;
        Ok(caller)
    }
}

pub(super) fn bearer_secret(parts: &Parts) -> Option<&[u8]> {
    const SCHEME: &[u8] = b"bearer ";
    let (scheme, secret) = parts.headers.get(header::AUTHORIZATION)?.as_bytes().split_at_checked(SCHEME.len())?;
    scheme.eq_ignore_ascii_case(SCHEME).then(|| secret.trim_ascii())
}
