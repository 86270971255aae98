//! `admin.sso`: signing in to the dashboard through an OpenID Connect provider.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use schemars::JsonSchema;
use secrecy::SecretString;
use serde::Deserialize;
use url::Url;

use super::blank::not_blank;
use super::issuers::{ClaimNames, Issuer, WebAddress, is_in_the_clear, shared_ids_warning};
use super::role::Role;
use super::setting::Secret;
use super::value::{Environment, OneOrMany, Value};
use crate::policy::PolicyError as Fault;
use crate::types::Name;

/// Lets people sign in to the dashboard through an OpenID Connect provider.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct SsoEntry {
    /// The provider's URL, under which its discovery document is.
    issuer: Value<WebAddress>,
    client_id: Value<Name>,
    /// Leave it out for a public client.
    client_secret: Option<Value<Secret>>,
    /// Where people open the dashboard. Register this, with `/sso/callback` after it, as the client's redirect URI.
    dashboard_url: Value<WebAddress>,
    /// Asked for beside `openid`. Default: `email`, `profile`, and `groups` if the provider lists it.
    scopes: Option<Vec<Value<Name>>>,
    claims: Option<SsoClaimsEntry>,
    /// Each group's role or roles, as in `{ platform: admin, finance: billing }`.
    roles: Option<BTreeMap<String, OneOrMany<Role>>>,
    /// The groups that may sign in with no role, to see their own spend and make their own keys. An empty list allows
    /// none. Default: everyone whom the provider lets in.
    #[serde(default, deserialize_with = "not_blank")]
    members: Option<Vec<Value<Name>>>,
}

/// The claims that say who has signed in. Those of a `jwt` entry with the same issuer are the defaults.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct SsoClaimsEntry {
    /// The id that the person's calls are made under. Default: `email`.
    #[serde(default, deserialize_with = "not_blank")]
    user: Option<Value<Name>>,
    /// The org of the keys that they make.
    #[serde(default, deserialize_with = "not_blank")]
    org: Option<Value<Name>>,
    /// The plan of the keys that they make.
    #[serde(default, deserialize_with = "not_blank")]
    plan: Option<Value<Name>>,
    /// Default: `groups`.
    groups: Option<Value<Name>>,
}

#[derive(Debug)]
pub struct Sso {
    pub issuer: Url,
    pub client_id: Name,
    pub client_secret: Option<SecretString>,
    /// It has no path.
    pub dashboard_url: Url,
    pub scopes: Option<Vec<Name>>,
    pub claims: ClaimNames,
    pub groups_claim: Name,
    roles: BTreeMap<Name, Vec<Role>>,
    members: Option<Vec<Name>>,
}

impl Sso {
    /// The roles of someone in these groups. `None` if they may not sign in.
    pub fn roles_of(&self, groups: &[Name]) -> Option<BTreeSet<Role>> {
        let roles: BTreeSet<Role> = groups.iter().filter_map(|it| self.roles.get(it)).flatten().copied().collect();
        let is_member = self.members.as_ref().is_none_or(|members| groups.iter().any(|it| members.contains(it)));
        (is_member || !roles.is_empty()).then_some(roles)
    }

    /// What `check` says of it.
    pub(super) fn warnings(&self, issuers: &[Arc<Issuer>]) -> impl Iterator<Item = String> {
        let own = self.issuer.as_str().trim_end_matches('/');
        let is_listed = issuers.iter().any(|issuer| issuer.name == own);
        let other = issuers.iter().find(|it| !is_listed && it.claims.user_prefix == self.claims.user_prefix);
        let shared = other.map(|other| format!("`admin.sso`: {}", shared_ids_warning(other)));
        self.hazard().map(str::to_owned).into_iter().chain(shared)
    }

    fn hazard(&self) -> Option<&'static str> {
        if is_in_the_clear(&self.issuer) {
            Some("`admin.sso.issuer` is plain HTTP, so anyone on the way could sign in as anyone")
        } else if self.members.is_none() && self.issuer.host_str() == Some("accounts.google.com") {
            Some("unless its client is internal, any Google account may sign in and make keys: set `admin.sso.members`")
        } else {
            None
        }
    }
}

pub(super) fn read_sso(entry: &SsoEntry, issuers: &[Arc<Issuer>], environment: Environment) -> Result<Sso, Fault> {
    let WebAddress(issuer) = environment.read(&entry.issuer)?;
    let WebAddress(dashboard_url) = environment.read(&entry.dashboard_url)?;
    if dashboard_url.path() != "/" || dashboard_url.query().or(dashboard_url.fragment()).is_some() {
        let message = "the dashboard is at the root of its host, as in https://spendgate.example.com";
        return Err(entry.dashboard_url.fault(message));
    }
    // One person must be one user, whether they call with a token or with a key that they made.
    let usual = match issuers.iter().find(|it| it.name == issuer.as_str().trim_end_matches('/')) {
        Some(same) => same.claims.clone(),
        None => {
            let prefixes = Vec::from_iter(issuers.iter().map(|it| it.claims.user_prefix.clone()));
            ClaimNames::new("email", Name::default(), &prefixes)
        }
    };
    let written = entry.claims.as_ref().unwrap_or(&SsoClaimsEntry { user: None, org: None, plan: None, groups: None });
    let roles =
        entry.roles.iter().flatten().map(|(group, OneOrMany(roles))| {
            Ok((group.into(), environment.list(Some(&roles.value))?.unwrap_or_default()))
        });
    Ok(Sso {
        issuer,
        client_id: environment.read(&entry.client_id)?,
        client_secret: environment.optional(&entry.client_secret)?.map(|Secret(secret)| secret),
        dashboard_url,
        scopes: environment.list(entry.scopes.as_ref())?,
        claims: ClaimNames {
            user: environment.optional(&written.user)?.unwrap_or(usual.user),
            org: environment.optional(&written.org)?.or(usual.org),
            plan: environment.optional(&written.plan)?.or(usual.plan),
            ..usual
        },
        groups_claim: environment.optional(&written.groups)?.unwrap_or("groups".into()),
        roles: roles.collect::<Result<_, Fault>>()?,
        members: environment.list(entry.members.as_ref())?,
    })
}
