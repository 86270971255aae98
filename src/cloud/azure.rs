//! Azure's chain: a client secret, a workload identity, a managed identity, and the `az` and `azd` commands.
//!
//! The links are azure_identity's, which has no chain of its own. The order is that of `DefaultAzureCredential` in
//! Microsoft's other libraries.

use std::sync::Arc;

use azure_core::cloud::CloudConfiguration;
use azure_core::credentials::TokenCredential;
use azure_core::error::ErrorKind;
use azure_core::http::headers::Headers;
use azure_core::http::{AsyncRawResponse, Body, ClientOptions, HttpClient, Request, StatusCode, Transport};
use azure_core::time::OffsetDateTime;
use azure_identity::{
    AzureCliCredential, AzureDeveloperCliCredential, ClientAssertionCredentialOptions, ClientSecretCredential,
    ClientSecretCredentialOptions, ManagedIdentityCredential, ManagedIdentityCredentialOptions, UserAssignedId,
    WorkloadIdentityCredential, WorkloadIdentityCredentialOptions,
};
use bytes::Bytes;
use url::{Host, Url};

use super::credentials::{Credentials, Fetched, Source};
use super::environment::variable;
use super::error::LoginError;
use super::token_client::{self, Route};

const SCOPE: &str = "https://cognitiveservices.azure.com/.default";
const ADVICE: &str = "Set AZURE_TENANT_ID, AZURE_CLIENT_ID and AZURE_CLIENT_SECRET, or give the provider an `api_key`.";

/// Whether the environment names an Entra identity, as opposed to leaving one to be searched for.
pub fn names_entra_identity(variable: &dyn Fn(&str) -> Option<String>) -> bool {
    let names = [
        "AZURE_CLIENT_ID",
        "AZURE_CLIENT_SECRET",
        "AZURE_FEDERATED_TOKEN_FILE",
        "AZURE_POD_IDENTITY_AUTHORITY_HOST",
        "AZURE_TOKEN_CREDENTIALS",
        "IDENTITY_ENDPOINT",
    ];
    names.iter().any(|name| variable(name).is_some_and(|value| !value.trim().is_empty()))
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Link {
    ClientSecret,
    WorkloadIdentity,
    ManagedIdentity,
    Cli,
    DeveloperCli,
}

impl Link {
    /// The links that a value of AZURE_TOKEN_CREDENTIALS allows.
    fn chosen_by(choice: &str) -> Option<&'static [Self]> {
        use Link::*;
        Some(match choice.trim().to_ascii_lowercase().as_str() {
            "" => &[ClientSecret, WorkloadIdentity, ManagedIdentity, Cli, DeveloperCli],
            "prod" => &[ClientSecret, WorkloadIdentity, ManagedIdentity],
            "dev" => &[Cli, DeveloperCli],
            "environmentcredential" => &[ClientSecret],
            "workloadidentitycredential" => &[WorkloadIdentity],
            "managedidentitycredential" => &[ManagedIdentity],
            "azureclicredential" => &[Cli],
            "azuredeveloperclicredential" => &[DeveloperCli],
            _ => return None,
        })
    }

    fn name(self) -> &'static str {
        match self {
            Self::ClientSecret => "the client secret",
            Self::WorkloadIdentity => "AZURE_FEDERATED_TOKEN_FILE",
            Self::ManagedIdentity => "the managed identity",
            Self::Cli => "`az`",
            Self::DeveloperCli => "`azd`",
        }
    }

    /// Whether its failure ends the search. The environment has named it, so no other identity will do.
    fn is_final(self) -> bool {
        matches!(self, Self::ClientSecret | Self::WorkloadIdentity)
    }
}

pub(super) struct AzureChain {
    may_use_metadata: bool,
    /// The link that gave the first token. Only it is asked again, so that a fault doesn't change who we are.
    found: Option<Link>,
}

impl Source for AzureChain {
    async fn fetch(&mut self, _: bool) -> Result<Fetched, LoginError> {
        let links = Link::chosen_by(&variable("AZURE_TOKEN_CREDENTIALS").unwrap_or_default()).ok_or_else(|| {
            LoginError::new(
                "AZURE_TOKEN_CREDENTIALS is not a known choice. Set it to prod, dev, EnvironmentCredential, \
                 WorkloadIdentityCredential, ManagedIdentityCredential, AzureCliCredential or AzureDeveloperCliCredential.",
            )
        })?;
        let (found, mut failures) = (self.found, Vec::new());
        for &link in links.iter().filter(|&&link| found.is_none_or(|found| found == link)) {
            match self.ask(link).await {
                Ok(Some(fetched)) => {
                    self.found = Some(link);
                    return Ok(fetched);
                }
                Ok(None) => {}
                Err(cause) => {
                    failures.push(format!("from {}: {cause}", link.name()));
                    if link.is_final() {
                        break;
                    }
                }
            }
        }
        Err(LoginError::new(match failures.is_empty() {
            true => format!("No Entra identity was found. {ADVICE}"),
            false => format!("No Entra token came {}. {ADVICE}", failures.join("; nor ")),
        }))
    }
}

impl AzureChain {
    pub fn new(may_use_metadata: bool) -> Self {
        Self { may_use_metadata, found: None }
    }

    /// `None` if this link is not set up. It is built anew each time, so that it has no cached token or file.
    async fn ask(&self, link: Link) -> Result<Option<Fetched>, LoginError> {
        let credential: Arc<dyn TokenCredential> = match link {
            Link::ClientSecret => match variable("AZURE_CLIENT_SECRET") {
                Some(secret) => client_secret(secret)?,
                None if variable("AZURE_CLIENT_CERTIFICATE_PATH").is_some() => {
                    return Err(LoginError::new("it is not set, and a client certificate is not supported"));
                }
                None => return Ok(None),
            },
            Link::WorkloadIdentity if variable("AZURE_FEDERATED_TOKEN_FILE").is_none() => return Ok(None),
            Link::WorkloadIdentity => workload_identity()?,
            Link::ManagedIdentity => self.managed_identity()?,
            Link::Cli => AzureCliCredential::new(None).map_err(describe)?,
            Link::DeveloperCli => AzureDeveloperCliCredential::new(None).map_err(describe)?,
        };
        let scope = variable("AZURE_SCOPE").unwrap_or_else(|| SCOPE.to_owned());
        let token = credential.get_token(&[&scope], None).await.map_err(describe)?;
        let lifetime = (token.expires_on - OffsetDateTime::now_utc()).try_into().unwrap_or_default();
        Ok(Some(Fetched { credentials: Credentials::token(token.token.secret(), None)?, lifetime: Some(lifetime) }))
    }

    fn managed_identity(&self) -> Result<Arc<ManagedIdentityCredential>, LoginError> {
        // With both of these the crate asks that endpoint. Without them it asks the metadata server.
        let has_endpoint = variable("IDENTITY_ENDPOINT").is_some() && variable("IDENTITY_HEADER").is_some();
        let origin = variable("AZURE_POD_IDENTITY_AUTHORITY_HOST").filter(|_| !has_endpoint);
        if !(self.may_use_metadata || has_endpoint || origin.is_some()) {
            return Err(LoginError::metadata_is_off());
        }
        let options = ManagedIdentityCredentialOptions {
            user_assigned_id: variable("AZURE_CLIENT_ID").map(UserAssignedId::ClientId),
            client_options: EntraClient { origin, route: Route::Direct }.into_options(),
        };
        ManagedIdentityCredential::new(Some(options)).map_err(|_| {
            LoginError::new("only those of virtual machines, App Service and Container Apps are supported")
        })
    }
}

fn client_secret(secret: String) -> Result<Arc<ClientSecretCredential>, LoginError> {
    let (tenant, client) = (required("AZURE_TENANT_ID")?, required("AZURE_CLIENT_ID")?);
    let options = ClientSecretCredentialOptions { client_options: authority_options()? };
    ClientSecretCredential::new(&tenant, client, secret.into(), Some(options)).map_err(describe)
}

fn workload_identity() -> Result<Arc<WorkloadIdentityCredential>, LoginError> {
    let options = WorkloadIdentityCredentialOptions {
        tenant_id: Some(required("AZURE_TENANT_ID")?),
        client_id: Some(required("AZURE_CLIENT_ID")?),
        credential_options: ClientAssertionCredentialOptions { client_options: authority_options()? },
        token_file_path: None,
    };
    WorkloadIdentityCredential::new(Some(options)).map_err(describe)
}

fn required(name: &str) -> Result<String, LoginError> {
    variable(name).ok_or_else(|| LoginError::new(format!("{name} is not set")))
}

fn describe(error: azure_core::Error) -> LoginError {
    LoginError::describe(&error)
}

fn authority_options() -> Result<ClientOptions, LoginError> {
    let origin = variable("AZURE_AUTHORITY_HOST").map(|host| parse_authority(host.trim())).transpose()?;
    Ok(EntraClient { origin, route: Route::Usual }.into_options())
}

/// A bare host means HTTPS. Plain HTTP is allowed only where the secret doesn't leave the machine.
fn parse_authority(host: &str) -> Result<String, LoginError> {
    let url = if host.contains("://") { Url::parse(host) } else { Url::parse(&format!("https://{host}")) };
    let is_loopback = |url: &Url| match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    };
    let url = url.ok().filter(|url| url.scheme() == "https" || (url.scheme() == "http" && is_loopback(url)));
    url.map(Into::into).ok_or_else(|| LoginError::new("AZURE_AUTHORITY_HOST is not an https URL, or http on loopback"))
}

/// Carries the crate's requests, with our bounds and without its retries.
#[derive(Debug)]
struct EntraClient {
    /// Replaces the scheme and host that the crate chose.
    origin: Option<String>,
    route: Route,
}

impl EntraClient {
    fn into_options(self) -> ClientOptions {
        // Naming a cloud keeps the crate from reading AZURE_AUTHORITY_HOST, where it accepts only an https URL.
        let cloud = Some(Arc::new(CloudConfiguration::AzurePublic));
        ClientOptions { transport: Some(Transport::new(Arc::new(self))), cloud, ..<_>::default() }
    }

    async fn send(&self, request: &Request) -> Result<Bytes, LoginError> {
        let url = match &self.origin {
            Some(origin) => format!("{}{}", origin.trim_end_matches('/'), request.path_and_query()),
            None => request.url().to_string(),
        };
        let mut builder = http::Request::builder().method(request.method().as_str()).uri(url);
        for (name, value) in request.headers().iter() {
            builder = builder.header(name.as_str(), value.as_str());
        }
        let body = if let Body::Bytes(body) = request.body() { body.clone() } else { Bytes::new() };
        let request = builder.body(body).map_err(|_| LoginError::new("its endpoint or header is not valid"))?;
        token_client::send(request, self.route).await
    }
}

#[async_trait::async_trait]
impl HttpClient for EntraClient {
    async fn execute_request(&self, request: &Request) -> azure_core::Result<AsyncRawResponse> {
        let body = self.send(request).await.map_err(|error| azure_core::Error::new(ErrorKind::Credential, error))?;
        Ok(AsyncRawResponse::from_bytes(StatusCode::Ok, Headers::new(), body))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_authority_is_https_or_on_loopback() {
        assert_eq!(parse_authority("login.microsoftonline.us").unwrap(), "https://login.microsoftonline.us/");
        assert_eq!(parse_authority("http://127.0.0.1:8080").unwrap(), "http://127.0.0.1:8080/");
        assert_eq!(parse_authority("http://localhost:8080/entra").unwrap(), "http://localhost:8080/entra");
        assert!(parse_authority("http://login.example.com").is_err());
        assert!(parse_authority("ftp://127.0.0.1").is_err());
    }

    #[test]
    fn only_a_variable_with_a_value_names_an_identity() {
        let names = |set: &str, value: &str| names_entra_identity(&|name| (name == set).then(|| value.to_owned()));
        assert!(names("AZURE_FEDERATED_TOKEN_FILE", "/run/token"));
        assert!(names("AZURE_TOKEN_CREDENTIALS", "dev"));
        assert!(!names("AZURE_CLIENT_SECRET", ""));
        assert!(!names("AZURE_TENANT_ID", "acme"));
    }
}
