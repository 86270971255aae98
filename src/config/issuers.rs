//! The `jwt` list: the issuers whose tokens are taken in place of keys.

use std::fmt;
use std::sync::Arc;

use schemars::JsonSchema;
use secrecy::ExposeSecret;
use serde::Deserialize;
use url::{Host, Url};

use super::blank::not_blank;
use super::setting::{Secret, Setting};
use super::value::{Environment, OneOrMany, Value};
use crate::policy::PolicyError as Fault;
use crate::types::{Key, Name};

/// RFC 7518 asks for a secret as long as the hash.
const ADVISED_SECRET_BYTES: usize = 32;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct JwtEntry {
    /// The tokens' `iss`. With no `jwks_url` or `secret`, the keys come from its discovery document.
    issuer: Value<Name>,
    /// A token's `aud` must have this, or one of these.
    audience: OneOrMany<Name>,
    /// Where the issuer publishes its keys.
    jwks_url: Option<Value<WebAddress>>,
    /// The secret of tokens that are signed with HS256, HS384 or HS512.
    secret: Option<Value<Secret>>,
    claims: Option<ClaimsEntry>,
    /// Put before each user's id, to keep this issuer's users apart from another's.
    #[serde(default, deserialize_with = "not_blank")]
    user_prefix: Option<Value<Name>>,
}

/// The claims that say who is calling. A nested one is written as in `app_metadata.plan`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ClaimsEntry {
    /// Default: `sub`.
    #[serde(default, deserialize_with = "not_blank")]
    user: Option<Value<Name>>,
    /// Default: none, so a user is in their stored org.
    #[serde(default, deserialize_with = "not_blank")]
    org: Option<Value<Name>>,
    /// Default: none, so a user is on their stored plan.
    #[serde(default, deserialize_with = "not_blank")]
    plan: Option<Value<Name>>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Issuer {
    /// Its `iss`, with no slash at the end.
    pub name: Name,
    pub audiences: Vec<Name>,
    pub keys: KeySource,
    pub claims: ClaimNames,
}

#[derive(Debug, PartialEq, Eq)]
pub enum KeySource {
    Published(KeysAddress),
    Secret(SharedSecret),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum KeysAddress {
    /// The issuer's URL, under which its discovery document is.
    Discovery(Url),
    Jwks(Url),
}

#[derive(PartialEq, Eq)]
pub struct SharedSecret(pub Box<[u8]>);

impl fmt::Debug for SharedSecret {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("SharedSecret(..)")
    }
}

/// How a token's claims are read as a user, an org and a plan.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClaimNames {
    pub user: Name,
    pub org: Option<Name>,
    pub plan: Option<Name>,
    pub user_prefix: Name,
    /// No user's id may start with one of these, since such ids are another issuer's or a key's.
    pub foreign_prefixes: Vec<Name>,
}

impl ClaimNames {
    /// `prefixes` are those of all issuers.
    pub(super) fn new(user: &str, user_prefix: Name, prefixes: &[Name]) -> Self {
        let longer = prefixes.iter().filter(|other| other.len() > user_prefix.len()).cloned();
        let foreign_prefixes = longer.chain([Key::UNNAMED_USER_PREFIX.into()]).collect();
        Self { user: user.into(), org: None, plan: None, user_prefix, foreign_prefixes }
    }
}

pub(super) struct WebAddress(pub Url);

impl Setting for WebAddress {
    const EXPECTED: &str = "a URL that starts with https:// or http://, with no password";

    fn parse(text: &str) -> Result<Self, String> {
        let fits = |url: &Url| {
            matches!(url.scheme(), "http" | "https") && url.username().is_empty() && url.password().is_none()
        };
        Url::parse(text).ok().filter(fits).map(Self).ok_or_else(|| format!("expected {}", Self::EXPECTED))
    }
}

pub(super) fn read_issuers(entries: &[JwtEntry], environment: Environment) -> Result<Vec<Arc<Issuer>>, Fault> {
    let prefix = |entry: &JwtEntry| environment.optional(&entry.user_prefix).map(Option::unwrap_or_default);
    let prefixes = entries.iter().map(prefix).collect::<Result<Vec<_>, _>>()?;
    let read = |(entry, prefix): (&JwtEntry, &Name)| {
        let name = Name::from(environment.read(&entry.issuer)?.trim_end_matches('/'));
        let OneOrMany(audiences) = &entry.audience;
        if audiences.value.is_empty() {
            return Err(audiences.fault("name an audience, or any app's tokens from this issuer would be taken"));
        }
        let written = entry.claims.as_ref().unwrap_or(&ClaimsEntry { user: None, org: None, plan: None });
        let user = environment.optional(&written.user)?;
        let claims = ClaimNames {
            org: environment.optional(&written.org)?,
            plan: environment.optional(&written.plan)?,
            ..ClaimNames::new(user.as_deref().unwrap_or("sub"), prefix.clone(), &prefixes)
        };
        let audiences = environment.list(Some(&audiences.value))?.unwrap_or_default();
        Ok(Arc::new(Issuer { keys: read_key_source(entry, &name, environment)?, name, audiences, claims }))
    };
    entries.iter().zip(&prefixes).map(read).collect()
}

fn read_key_source(entry: &JwtEntry, issuer: &str, environment: Environment) -> Result<KeySource, Fault> {
    Ok(match (&entry.jwks_url, &entry.secret) {
        (Some(_), Some(secret)) => return Err(secret.fault("give `jwks_url` or `secret`, not both")),
        (Some(url), None) => KeySource::Published(KeysAddress::Jwks(environment.read(url)?.0)),
        (None, Some(secret)) => {
            KeySource::Secret(SharedSecret(environment.read(secret)?.0.expose_secret().as_bytes().into()))
        }
        (None, None) => {
            let not_a_url = "this issuer is not a URL, so it has no discovery document: give `jwks_url` or `secret`";
            let WebAddress(url) = WebAddress::parse(issuer).map_err(|_| entry.issuer.fault(not_a_url))?;
            KeySource::Published(KeysAddress::Discovery(url))
        }
    })
}

/// What `check` says of the issuers.
pub(super) fn issuer_warnings(issuers: &[Arc<Issuer>]) -> Vec<String> {
    let mut warnings = Vec::new();
    for (index, issuer) in issuers.iter().enumerate() {
        let mut warn = |text: &str| warnings.push(format!("issuer `{}`: {text}", issuer.name));
        match &issuer.keys {
            KeySource::Secret(SharedSecret(secret)) if secret.len() < ADVISED_SECRET_BYTES => warn(&format!(
                "its secret is under {ADVISED_SECRET_BYTES} bytes, so anyone with a token may be able to guess it"
            )),
            KeySource::Published(KeysAddress::Discovery(url) | KeysAddress::Jwks(url)) if is_in_the_clear(url) => {
                warn("its keys are fetched over plain HTTP, so anyone on the way could forge tokens");
            }
            _ => {}
        }
        let shares_users =
            |other: &&Arc<Issuer>| other.name != issuer.name && other.claims.user_prefix == issuer.claims.user_prefix;
        if let Some(other) = issuers[..index].iter().find(shares_users) {
            warn(&shared_ids_warning(other));
        }
    }
    warnings
}

pub(super) fn shared_ids_warning(other: &Issuer) -> String {
    let other = &other.name;
    format!("an id from it and the same id from `{other}` are one user. Unless they are one person, set `user_prefix`")
}

/// Whether requests to it leave this machine unencrypted.
pub(super) fn is_in_the_clear(url: &Url) -> bool {
    let is_loopback = match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    };
    url.scheme() == "http" && !is_loopback
}
