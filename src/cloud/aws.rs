//! AWS's chain: the environment, a profile, a web identity, a container's role, and the instance's role.
//!
//! The links are aws-config's. They are joined here because its own chain can only be kept from the metadata server by
//! a variable of the whole process.

use std::time::SystemTime;

use aws_config::ecs::EcsCredentialsProvider;
use aws_config::environment::EnvironmentVariableCredentialsProvider;
use aws_config::imds::credentials::ImdsCredentialsProvider;
use aws_config::profile::ProfileFileCredentialsProvider;
use aws_config::provider_config::ProviderConfig;
use aws_config::web_identity_token::WebIdentityTokenCredentialsProvider;
use aws_config::{Region, profile};
use aws_credential_types::credential_fn::provide_credentials_fn;
use aws_credential_types::provider::error::CredentialsError;
use aws_credential_types::provider::{self, ProvideCredentials, SharedCredentialsProvider};
use aws_smithy_http_client::proxy::ProxyConfig;
use aws_smithy_http_client::tls::rustls_provider::CryptoMode;
use aws_smithy_http_client::{Builder, Connector, tls};

use super::credentials::{Credentials, Fetched, Source, secret_header};
use super::environment::{is_true, variable};
use super::error::LoginError;
use crate::types::Name;

const ADVICE: &str =
    "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, or give the provider an `api_key`.";

pub(super) struct AwsChain {
    pub region: Name,
    pub may_use_metadata: bool,
}

impl Source for AwsChain {
    async fn fetch(&mut self, _: bool) -> Result<Fetched, LoginError> {
        if let Some(fetched) = ask("the environment", EnvironmentVariableCredentialsProvider::new()).await? {
            return Ok(fetched);
        }
        if let Some(fetched) = self.ask_profile().await? {
            return Ok(fetched);
        }
        let web_identity = WebIdentityTokenCredentialsProvider::builder().configure(&self.proxied()).build();
        if let Some(fetched) = ask("AWS_WEB_IDENTITY_TOKEN_FILE", web_identity).await? {
            return Ok(fetched);
        }
        if let Some(fetched) = ask("the container's role", self.container_role()).await? {
            return Ok(fetched);
        }
        let note = match self.instance_role() {
            Some(role) => match ask("the instance's role", role).await? {
                Some(fetched) => return Ok(fetched),
                None => "",
            },
            None => ", and `machine_identity` or AWS_EC2_METADATA_DISABLED rules out the instance's role",
        };
        Err(LoginError::new(format!("No AWS credentials were found{note}. {ADVICE}")))
    }
}

impl AwsChain {
    async fn ask_profile(&self) -> Result<Option<Fetched>, LoginError> {
        // The provider would drop the file and line of a syntax error, and pass over a misspelt AWS_PROFILE.
        let profiles =
            profile::load(&<_>::default(), &<_>::default(), &<_>::default(), None).await.map_err(|error| {
                // This parser's errors quote nothing from the file.
                let cause = format!("{:#}", anyhow::Error::from(error)).replace("\n ", "");
                LoginError::new(cause).explain("AWS's profiles could not be read", "Correct the file.")
            })?;
        let name = profiles.selected_profile();
        if profiles.get_profile(name).is_none() {
            return match variable("AWS_PROFILE") {
                Some(_) => {
                    Err(LoginError::new("AWS_PROFILE names no profile in AWS's files. Correct it, or unset it."))
                }
                None => Ok(None),
            };
        }
        let provider = ProfileFileCredentialsProvider::builder()
            .configure(&self.proxied())
            .with_custom_provider("EcsContainer", self.container_role())
            .with_custom_provider("Ec2InstanceMetadata", self.instance_role().unwrap_or_else(metadata_is_off));
        ask(&format!("the profile `{name}`"), provider.build()).await
    }

    fn container_role(&self) -> SharedCredentialsProvider {
        // A relative URI is a path on ECS's metadata server.
        if !self.may_use_metadata && std::env::var_os("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI").is_some() {
            return metadata_is_off();
        }
        SharedCredentialsProvider::new(EcsCredentialsProvider::builder().configure(&self.direct()).build())
    }

    fn instance_role(&self) -> Option<SharedCredentialsProvider> {
        let is_allowed = self.may_use_metadata || variable("AWS_EC2_METADATA_SERVICE_ENDPOINT").is_some();
        (is_allowed && !is_true("AWS_EC2_METADATA_DISABLED")).then(|| {
            SharedCredentialsProvider::new(ImdsCredentialsProvider::builder().configure(&self.direct()).build())
        })
    }

    /// For STS and SSO.
    fn proxied(&self) -> ProviderConfig {
        self.config(ProxyConfig::from_env())
    }

    /// For metadata servers, which answer for the machine that asks.
    fn direct(&self) -> ProviderConfig {
        self.config(ProxyConfig::disabled())
    }

    /// The region is always given, since the search for one ends at the metadata server.
    fn config(&self, proxy: ProxyConfig) -> ProviderConfig {
        let client = Builder::new().build_with_connector_fn(move |settings, components| {
            let mut connector = Connector::builder().proxy_config(proxy.clone());
            connector.set_connector_settings(settings.cloned());
            connector.set_sleep_impl(components.and_then(|components| components.sleep_impl()));
            connector.tls_provider(tls::Provider::Rustls(CryptoMode::Ring)).build()
        });
        ProviderConfig::without_region()
            .with_region(Some(Region::new(self.region.to_string())))
            .with_http_client(client)
    }
}

fn metadata_is_off() -> SharedCredentialsProvider {
    let refuse = || async { provider::Result::Err(CredentialsError::provider_error(LoginError::metadata_is_off())) };
    SharedCredentialsProvider::new(provide_credentials_fn(refuse))
}

/// `None` if this link is not set up. One that is set up and fails ends the search, or calls would go out as another
/// identity than the one meant.
async fn ask(link: &str, provider: impl ProvideCredentials) -> Result<Option<Fetched>, LoginError> {
    let explain = |cause: LoginError| cause.explain(format_args!("No AWS credentials came from {link}"), ADVICE);
    let keys = match provider.provide_credentials().await {
        Ok(keys) => keys,
        Err(CredentialsError::CredentialsNotLoaded(_)) => return Ok(None),
        Err(CredentialsError::InvalidConfiguration(_)) => {
            return Err(explain(LoginError::new("its settings are incomplete or wrong")));
        }
        Err(error) => return Err(explain(LoginError::describe(&error))),
    };
    let lifetime = keys.expiry().map(|expiry| expiry.duration_since(SystemTime::now()).unwrap_or_default());
    // AWS would only say that the signature is wrong.
    let is_sound = |key: &str| !key.is_empty() && !key.contains(['"', '\'']) && secret_header(key).is_some();
    let is_token_sound = keys.session_token().is_none_or(|token| secret_header(token).is_some());
    if !(is_sound(keys.access_key_id()) && is_sound(keys.secret_access_key()) && is_token_sound) {
        return Err(explain(LoginError::new(
            "a key is empty, or holds a quote, a line break or a letter outside ASCII",
        )));
    }
    Ok(Some(Fetched { credentials: Credentials::AwsKeys(keys), lifetime }))
}
