//! Admin tokens and their roles. A handler names the role that it needs in its first argument.

use std::collections::BTreeSet;
use std::marker::PhantomData;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{StatusCode, header};

use super::{AdminState, ApiError};
use crate::accounts;
use crate::config::{AdminToken, Role};
use crate::types::Name;

pub(super) trait NeededRole {
    const ROLE: Role;
}

pub(super) enum Read {}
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

/// An admin token, or a person who has signed in with at least one role.
pub(super) struct Operator {
    /// As it appears in the audit log.
    pub name: Name,
    roles: BTreeSet<Role>,
}

impl Operator {
    pub fn new(name: Name, roles: BTreeSet<Role>) -> Option<Self> {
        (!roles.is_empty()).then_some(Self { name, roles })
    }
}

impl From<AdminToken> for Operator {
    fn from(AdminToken { name, role, .. }: AdminToken) -> Self {
        Self { name, roles: [role].into() }
    }
}

/// Proof that a request has an admin token whose role covers `Needed`.
pub(super) struct Authorized<Needed> {
    token: Operator,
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

pub(super) fn require(operator: &Operator, needed: Role) -> Result<(), ApiError> {
    if operator.roles.iter().any(|role| role.covers(needed)) {
        return Ok(());
    }
    let has = Vec::from_iter(operator.roles.iter().map(|role| role.as_str())).join(" and ");
    Err(forbidden(format!("`{}` has the role {has}, and this needs {}", operator.name, needed.as_str())))
}

pub(super) fn forbidden(message: impl Into<String>) -> ApiError {
    ApiError::new(StatusCode::FORBIDDEN, "forbidden", message)
}

impl<Needed: NeededRole> FromRequestParts<AdminState> for Authorized<Needed> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &AdminState) -> Result<Self, ApiError> {
        let refuse = |message| ApiError::new(StatusCode::UNAUTHORIZED, "invalid_token", message);
        let secret =
            bearer_secret(parts).ok_or_else(|| refuse("send an admin token: `Authorization: Bearer TOKEN`"))?;
        let token = accounts::find_admin_token(&state.accounts, secret, &state.settings.current().config).await?;
        let token = token.ok_or_else(|| refuse("that is not an admin token; keys for calls don't work here"))?;
        let caller = Self { token: token.into(), needed: PhantomData };
        caller.require(Needed::ROLE)?;
        Ok(caller)
    }
}

pub(super) fn bearer_secret(parts: &Parts) -> Option<&[u8]> {
    const SCHEME: &[u8] = b"bearer ";
    let (scheme, secret) = parts.headers.get(header::AUTHORIZATION)?.as_bytes().split_at_checked(SCHEME.len())?;
    scheme.eq_ignore_ascii_case(SCHEME).then(|| secret.trim_ascii())
}
