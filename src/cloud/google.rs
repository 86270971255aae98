//! Google's chain: the file in GOOGLE_APPLICATION_CREDENTIALS, gcloud's file, and the metadata server.
//!
//! google-cloud-auth does federation, impersonation and the metadata server. The two plain OAuth grants are made here,
//! as Google's Python library makes them: the crate never trades a service account's key at its `token_uri`, and it
//! doesn't tell when a token expires.

use std::path::{Path, PathBuf};
use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use google_cloud_auth::credentials::{
    AccessTokenCredentials, external_account, external_account_authorized_user, impersonated, mds, service_account,
};
use http::HeaderValue;
use http::header::CONTENT_TYPE;
use rustls::SignatureScheme;
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use serde_json::{Value, json};
use tokio::io::AsyncReadExt;
use url::{Host, Url, form_urlencoded};

use super::credentials::{Credentials, Fetched, Source};
use super::environment::{is_true, variable};
use super::error::LoginError;
use super::token_client::{self, Route};
use crate::crypto::tls_crypto;

const SCOPE: &str = "https://www.googleapis.com/auth/cloud-platform";
const TOKEN_URI: &str = "https://oauth2.googleapis.com/token";
const ADVICE: &str =
    "Set GOOGLE_APPLICATION_CREDENTIALS to a key file, or run `gcloud auth application-default login`.";
const MAX_FILE_BYTES: u64 = 1 << 20;
const USUAL_LIFETIME_SECONDS: u64 = 3600;

/// How long a token from the crate is used before it is asked again. It renews them four minutes before they expire.
const CRATE_TOKEN_LIFETIME: Duration = Duration::from_secs(60);

pub(super) struct GoogleChain {
    may_use_metadata: bool,
    /// The crate's self-renewing credentials, and the file that they were made from (`None`: the metadata server).
    running: Option<(Option<Value>, AccessTokenCredentials)>,
}

struct Token {
    text: String,
    lifetime: Duration,
}

impl Source for GoogleChain {
    async fn fetch(&mut self, was_refused: bool) -> Result<Fetched, LoginError> {
        let (place, fetched) = match find_file().await {
            // The variable's value is not shown, since a common mistake is to put the key itself in it.
            Some((place, path)) => (place, self.ask_file(&path, was_refused).await),
            None if self.may_ask_metadata_server() => {
                let token = self.ask_crate(None, was_refused).await;
                ("the metadata server", token.and_then(|token| with_quota_project(token, &Value::Null)))
            }
            None => {
                let note = "`machine_identity` or NO_GCE_CHECK rules out the metadata server";
                return Err(LoginError::new(format!("No Google credentials were found, and {note}. {ADVICE}")));
            }
        };
        fetched.map_err(|cause| cause.explain(format_args!("No Google token came from {place}"), ADVICE))
    }
}

impl GoogleChain {
    pub fn new(may_use_metadata: bool) -> Self {
        Self { may_use_metadata, running: None }
    }

    fn may_ask_metadata_server(&self) -> bool {
        (self.may_use_metadata || variable("GCE_METADATA_HOST").is_some()) && !is_true("NO_GCE_CHECK")
    }

    async fn ask_file(&mut self, path: &Path, was_refused: bool) -> Result<Fetched, LoginError> {
        let file = read_json(path).await?;
        if !self.may_use_metadata && names_metadata_server(&file) {
            return Err(LoginError::metadata_is_off());
        }
        let is_public_cloud = file["universe_domain"].as_str().is_none_or(|domain| domain == "googleapis.com");
        let token = match field(&file, "type")? {
            "service_account" if is_public_cloud => {
                let grant = "urn:ietf:params:oauth:grant-type:jwt-bearer";
                exchange(&file, &[("grant_type", grant), ("assertion", &sign_assertion(&file)?)]).await?
            }
            "authorized_user" => {
                let form = [
                    ("grant_type", "refresh_token"),
                    ("client_id", field(&file, "client_id")?),
                    ("client_secret", field(&file, "client_secret")?),
                    ("refresh_token", field(&file, "refresh_token")?),
                ];
                exchange(&file, &form).await?
            }
            _ => self.ask_crate(Some(file.clone()), was_refused).await?,
        };
        with_quota_project(token, &file)
    }

    async fn ask_crate(&mut self, file: Option<Value>, was_refused: bool) -> Result<Token, LoginError> {
        // After an error the crate may never try again, so credentials are kept only while they work.
        let reusable = self.running.take_if(|(made_from, _)| !was_refused && *made_from == file);
        let credentials = match reusable {
            Some((_, credentials)) => credentials,
            None => build_credentials(file.clone())?,
        };
        let token = credentials.access_token().await.map_err(|error| LoginError::describe(&error))?;
        self.running = Some((file, credentials));
        Ok(Token { text: token.token, lifetime: CRATE_TOKEN_LIFETIME })
    }
}

/// What to call the file in an error, and its path.
async fn find_file() -> Option<(&'static str, PathBuf)> {
    if let Some(path) = variable("GOOGLE_APPLICATION_CREDENTIALS") {
        return Some(("the file in GOOGLE_APPLICATION_CREDENTIALS", path.into()));
    }
    let (home, folder) = if cfg!(windows) { ("APPDATA", "gcloud") } else { ("HOME", ".config/gcloud") };
    let folder =
        variable("CLOUDSDK_CONFIG").map(PathBuf::from).or_else(|| Some(Path::new(&variable(home)?).join(folder)));
    let path = folder?.join("application_default_credentials.json");
    tokio::fs::try_exists(&path).await.ok()?.then_some(("gcloud's application_default_credentials.json", path))
}

async fn read_json(path: &Path) -> Result<Value, LoginError> {
    let mut bytes = Vec::new();
    let read = async { tokio::fs::File::open(path).await?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes).await };
    let length = read.await.map_err(|error| LoginError::new(format!("it could not be read ({})", error.kind())))?;
    if length as u64 > MAX_FILE_BYTES {
        return Err(LoginError::new("it is over 1 MB"));
    }
    // This follows a byte order mark, which Windows's tools write.
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    serde_json::from_str(&text).map_err(|error| {
        LoginError::new(format!("it is not valid JSON at line {}, column {}", error.line(), error.column()))
    })
}

fn field<'a>(file: &'a Value, name: &str) -> Result<&'a str, LoginError> {
    let text = file[name].as_str().filter(|text| !text.is_empty());
    text.ok_or_else(|| LoginError::new(format!("its `{name}` is missing or is not text")))
}

/// The files that gcloud writes for workloads on AWS and Azure send the crate to those clouds' metadata servers.
fn names_metadata_server(value: &Value) -> bool {
    match value {
        Value::Object(fields) => fields.values().any(names_metadata_server),
        Value::String(text) => Url::parse(text).is_ok_and(|url| match url.host() {
            Some(Host::Ipv4(address)) => address.is_link_local(),
            Some(Host::Ipv6(address)) => address.segments().starts_with(&[0xfd00, 0xec2]),
            Some(Host::Domain(name)) => matches!(name.trim_end_matches('.'), "metadata" | "metadata.google.internal"),
            None => false,
        }),
        _ => false,
    }
}

fn build_credentials(file: Option<Value>) -> Result<AccessTokenCredentials, LoginError> {
    let built = match file {
        None => mds::Builder::default().with_scopes([SCOPE]).build_access_token_credentials(),
        Some(file) => match field(&file, "type")? {
            "service_account" => service_account::Builder::new(file).build_access_token_credentials(),
            "external_account" => external_account::Builder::new(file).build_access_token_credentials(),
            "impersonated_service_account" => impersonated::Builder::new(file).build_access_token_credentials(),
            "external_account_authorized_user" => {
                external_account_authorized_user::Builder::new(file).build_access_token_credentials()
            }
            _ => return Err(LoginError::new("its `type` is not a known kind of credentials")),
        },
    };
    built.map_err(|_| LoginError::new("a field that its `type` needs is missing or wrong"))
}

/// The JWT with which a service account asks for a token.
fn sign_assertion(file: &Value) -> Result<String, LoginError> {
    let now = jiff::Timestamp::now().as_second();
    let mut header = json!({ "typ": "JWT", "alg": "RS256" });
    if let Ok(id) = field(file, "private_key_id") {
        header["kid"] = id.into();
    }
    let (issuer, expiry) = (field(file, "client_email")?, now.saturating_add_unsigned(USUAL_LIFETIME_SECONDS));
    let claims = json!({ "iat": now, "exp": expiry, "iss": issuer, "aud": TOKEN_URI, "scope": SCOPE });
    let message = [header, claims].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    let signature = sign_rs256(field(file, "private_key")?, &message)
        .ok_or_else(|| LoginError::new("its `private_key` is not an RSA key of 2,048 to 4,096 bits in PEM"))?;
    Ok(format!("{message}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature)))
}

fn sign_rs256(pem: &str, message: &str) -> Option<Vec<u8>> {
    let key = tls_crypto().key_provider.load_private_key(PrivateKeyDer::from_pem_slice(pem.as_bytes()).ok()?).ok()?;
    key.choose_scheme(&[SignatureScheme::RSA_PKCS1_SHA256])?.sign(message.as_bytes()).ok()
}

async fn exchange(file: &Value, form: &[(&str, &str)]) -> Result<Token, LoginError> {
    let body = form_urlencoded::Serializer::new(String::new()).extend_pairs(form).finish();
    let request = http::Request::post(file["token_uri"].as_str().unwrap_or(TOKEN_URI))
        .header(CONTENT_TYPE, "application/x-www-form-urlencoded")
        .body(body.into())
        .map_err(|_| LoginError::new("its `token_uri` is not a URL"))?;
    let reply: Value = serde_json::from_slice(&token_client::send(request, Route::Usual).await?).unwrap_or_default();
    let seconds = reply["expires_in"].as_u64().or_else(|| reply["expires_in"].as_str()?.parse().ok());
    Ok(Token {
        text: reply["access_token"].as_str().unwrap_or_default().to_owned(),
        lifetime: Duration::from_secs(seconds.unwrap_or(USUAL_LIFETIME_SECONDS)),
    })
}

fn with_quota_project(token: Token, file: &Value) -> Result<Fetched, LoginError> {
    let project =
        variable("GOOGLE_CLOUD_QUOTA_PROJECT").or_else(|| field(file, "quota_project_id").ok().map(Into::into));
    let project = project.map(HeaderValue::try_from).transpose();
    let project = project.map_err(|_| LoginError::new("the quota project is not a project's id"))?;
    Ok(Fetched { credentials: Credentials::token(&token.text, project)?, lifetime: Some(token.lifetime) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_metadata_server_is_found_at_any_depth() {
        let names =
            |url| names_metadata_server(&json!({ "source_credentials": { "credential_source": { "url": url } } }));
        assert!(names("http://169.254.169.254/latest/api/token"));
        assert!(names("http://[fd00:ec2::254]/latest/api/token"));
        assert!(names("http://Metadata.Google.Internal./computeMetadata/v1"));
        assert!(!names("http://127.0.0.1:8080/metadata"));
        assert!(!names("https://www.googleapis.com/robot/v1/metadata/x509/a"));
    }
}
