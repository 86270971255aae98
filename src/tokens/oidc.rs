//! Signing a person in at an OpenID Connect provider, by the authorization code flow with PKCE.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, anyhow};
use jsonwebtoken::dangerous::insecure_decode_claims;
use openidconnect::core::{
    CoreAuthenticationFlow, CoreClient, CoreClientAuthMethod, CoreGenderClaim, CoreIdToken, CoreProviderMetadata,
};
use openidconnect::{
    AdditionalClaims, AuthType, AuthorizationCode, ClaimsVerificationError, ClientId, ClientSecret, CsrfToken,
    EndpointMaybeSet, EndpointNotSet, EndpointSet, Nonce, OAuth2TokenResponse, PkceCodeChallenge, PkceCodeVerifier,
    RedirectUrl, RequestTokenError, Scope, SubjectIdentifier, UserInfoClaims,
};
use secrecy::ExposeSecret;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tokio::sync::{Mutex, Semaphore};
use url::Url;

use super::claims::{Claims, LEEWAY};
use super::issuer_client::{Discovery, IssuerClient};
use crate::config::{Person, Sso};
use crate::telemetry::Clock;
use crate::types::{Name, Time};

/// How long a provider's discovery document and keys are used for, and a failure to fetch them is.
const METADATA_LIFETIME: Duration = Duration::from_mins(5);
const FAILURE_LIFETIME: Duration = Duration::from_secs(3);
/// Anyone can come back with a made-up code, and each costs a request to the provider.
const MAX_EXCHANGES_AT_ONCE: usize = 32;

type Client =
    CoreClient<EndpointSet, EndpointNotSet, EndpointNotSet, EndpointNotSet, EndpointMaybeSet, EndpointMaybeSet>;

#[derive(Debug, thiserror::Error)]
pub enum SignInError {
    #[error("the identity provider can't be used just now: {0:#}")]
    Unavailable(#[from] anyhow::Error),
    #[error("the identity provider's answer was refused: {0}")]
    Refused(String),
}

/// What the browser must bring back from the provider, beside the code.
#[derive(Serialize, Deserialize)]
pub struct PendingSignIn {
    pub state: String,
    nonce: Nonce,
    pkce_verifier: PkceCodeVerifier,
}

pub struct OidcClient {
    http: Arc<IssuerClient>,
    /// The lock makes fetches take turns.
    last_fetch: Arc<Mutex<Option<Fetched>>>,
    exchanges: Semaphore,
}

struct Fetched {
    issuer: Url,
    time: Time,
    metadata: Result<CoreProviderMetadata, String>,
}

#[derive(Debug, Serialize, Deserialize)]
struct OtherClaims {
    #[serde(flatten)]
    all: Map<String, Value>,
}

impl AdditionalClaims for OtherClaims {}

impl Default for OidcClient {
    fn default() -> Self {
        Self { http: <_>::default(), last_fetch: <_>::default(), exchanges: Semaphore::new(MAX_EXCHANGES_AT_ONCE) }
    }
}

impl OidcClient {
    /// Where the provider sends the browser back to.
    pub const CALLBACK_PATH: &str = "/sso/callback";

    /// Returns the address to send the browser to.
    pub async fn begin(&self, sso: &Sso, clock: &Clock) -> Result<(Url, PendingSignIn), SignInError> {
        let metadata = self.metadata(sso, clock, METADATA_LIFETIME).await?;
        // Some providers give groups only for this scope, and others refuse a scope that they don't know.
        let has_groups = metadata.scopes_supported().into_iter().flatten().any(|scope| **scope == "groups");
        let usual = || ["email", "profile"].into_iter().chain(has_groups.then_some("groups")).map(Name::from).collect();
        let scopes = sso.scopes.clone().unwrap_or_else(usual).into_iter().filter(|scope| scope != "openid");
        let (challenge, pkce_verifier) = PkceCodeChallenge::new_random_sha256();
        let (url, state, nonce) = client(sso, &metadata)
            .authorize_url(CoreAuthenticationFlow::AuthorizationCode, CsrfToken::new_random, Nonce::new_random)
            .add_scopes(scopes.map(|scope| Scope::new(scope.into())))
            .set_pkce_challenge(challenge)
            .url();
        Ok((url, PendingSignIn { state: state.into_secret(), nonce, pkce_verifier }))
    }

    /// Trades the code that the browser has brought back for the person, and their groups.
    pub async fn finish(
        &self,
        sso: &Sso,
        PendingSignIn { nonce, pkce_verifier, .. }: PendingSignIn,
        code: String,
        clock: &Clock,
    ) -> Result<(Person, Vec<Name>), SignInError> {
        let _turn = self.exchanges.try_acquire().map_err(|_| anyhow!("too many sign-ins are under way"))?;
        let metadata = self.metadata(sso, clock, METADATA_LIFETIME).await?;
        let (client, http) = (client(sso, &metadata), &*self.http);
        let exchange = client.exchange_code(AuthorizationCode::new(code)).map_err(anyhow::Error::from)?;
        let tokens =
            exchange.set_pkce_verifier(pkce_verifier).request_async(http).await.map_err(|error| match error {
                RequestTokenError::ServerResponse(answer) => {
                    SignInError::Refused(format!("it said `{}`", answer.error()))
                }
                RequestTokenError::Request(error) => anyhow!(error).into(),
                // Their causes may quote the answer, which has tokens in it.
                _ => anyhow!("its token endpoint gave an answer that can't be read").into(),
            })?;
        let id_token = tokens.extra_fields().id_token().ok_or_else(|| refused("it has no ID token"))?;
        let subject = match verify(sso, &metadata, id_token, &nonce, clock.now()) {
            // The provider may have a new key.
            Err(ClaimsVerificationError::SignatureVerification(_)) => {
                verify(sso, &self.metadata(sso, clock, Duration::ZERO).await?, id_token, &nonce, clock.now())
            }
            verified => verified,
        };
        let subject = subject.map_err(refused)?;
        let mut claims: Claims = insecure_decode_claims(id_token.to_string()).map_err(refused)?;

        // Many providers put little but the subject in an ID token.
        let wanted = [&sso.claims.user, &sso.groups_claim].into_iter().chain(&sso.claims.org).chain(&sso.claims.plan);
        let lacks_some = wanted.into_iter().any(|claim| claims.get(claim).is_none());
        if (lacks_some || claims.get("email").is_some() && claims.get("email_verified").is_none())
            && let Ok(request) = client.user_info(tokens.access_token().clone(), Some(subject))
        {
            let info: UserInfoClaims<OtherClaims, CoreGenderClaim> =
                request.request_async(http).await.map_err(|error| anyhow!("its userinfo endpoint: {error}"))?;
            claims =
                claims.with_user_info(serde_json::to_value(info).and_then(serde_json::from_value).map_err(refused)?);
        }
        Ok((claims.person(&sso.claims).map_err(refused)?, claims.groups(&sso.groups_claim)))
    }

    /// The provider's discovery document with its keys. The fetch is a task of its own, so that a caller who leaves
    /// can't cause another.
    async fn metadata(&self, sso: &Sso, clock: &Clock, max_age: Duration) -> anyhow::Result<CoreProviderMetadata> {
        let (mut last, http) = (self.last_fetch.clone().lock_owned().await, self.http.clone());
        let (issuer, clock) = (sso.issuer.clone(), clock.clone());
        let task = tokio::spawn(async move {
            let is_fresh = |last: &Fetched| {
                let lifetime = if last.metadata.is_ok() { max_age } else { FAILURE_LIFETIME };
                last.issuer == issuer && (last.time..last.time + lifetime).contains(&clock.now())
            };
            let fetched = match last.take().filter(is_fresh) {
                Some(fresh) => fresh,
                None => {
                    let metadata = fetch_metadata(&http, &issuer).await.map_err(|error| format!("{error:#}"));
                    Fetched { issuer, time: clock.now(), metadata }
                }
            };
            last.insert(fetched).metadata.clone()
        });
        task.await?.map_err(anyhow::Error::msg)
    }
}

async fn fetch_metadata(http: &IssuerClient, issuer: &Url) -> anyhow::Result<CoreProviderMetadata> {
    let Discovery { jwks_url, document } = http.discover::<CoreProviderMetadata>(issuer).await?;
    Ok(document.set_jwks(http.get(&jwks_url).await.context("the key set")?))
}

fn client(sso: &Sso, metadata: &CoreProviderMetadata) -> Client {
    let secret = sso.client_secret.as_ref().map(|secret| ClientSecret::new(secret.expose_secret().to_owned()));
    let methods = metadata.token_endpoint_auth_methods_supported();
    let takes_basic = methods.is_none_or(|methods| methods.contains(&CoreClientAuthMethod::ClientSecretBasic));
    let mut callback = sso.dashboard_url.clone();
    callback.set_path(OidcClient::CALLBACK_PATH);
    CoreClient::from_provider_metadata(metadata.clone(), ClientId::new(sso.client_id.to_string()), secret)
        .set_auth_type(if takes_basic { AuthType::BasicAuth } else { AuthType::RequestBody })
        .set_redirect_uri(RedirectUrl::from_url(callback))
}

/// Checks an ID token's signature, issuer, audience, expiry and nonce, and returns its subject.
fn verify(
    sso: &Sso,
    metadata: &CoreProviderMetadata,
    id_token: &CoreIdToken,
    nonce: &Nonce,
    now: Time,
) -> Result<SubjectIdentifier, ClaimsVerificationError> {
    let client = client(sso, metadata);
    let lenient_now = SystemTime::UNIX_EPOCH + (now - LEEWAY).since(Time::EPOCH);
    let verifier = client.id_token_verifier().set_time_fn(move || lenient_now.into());
    // Some providers name further audiences. The token must then say that it was issued to us.
    let claims = id_token.claims(&verifier.set_other_audience_verifier_fn(|_| true), nonce)?;
    match claims.authorized_party() {
        Some(party) if **party == sso.client_id => Ok(claims.subject().clone()),
        None if claims.audiences().len() == 1 => Ok(claims.subject().clone()),
        _ => Err(ClaimsVerificationError::InvalidAudience("it was issued to another client".to_owned())),
    }
}

fn refused(reason: impl ToString) -> SignInError {
    SignInError::Refused(reason.to_string())
}
