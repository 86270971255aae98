//! What a cloud gives us, and where it comes from.

use std::time::Duration;

use http::HeaderValue;

use super::error::LoginError;

/// A cloud's chain of places to look for credentials.
pub(super) trait Source: Send + 'static {
    /// With `was_refused`, nothing cached will do.
    fn fetch(&mut self, was_refused: bool) -> impl Future<Output = Result<Fetched, LoginError>> + Send;
}

#[derive(Debug)]
pub(super) struct Fetched {
    pub credentials: Credentials,
    /// `None` for credentials that don't expire.
    pub lifetime: Option<Duration>,
}

#[derive(Debug, PartialEq)]
pub(super) enum Credentials {
    AwsKeys(aws_credential_types::Credentials),
    Token { authorization: HeaderValue, quota_project: Option<HeaderValue> },
}

impl Credentials {
    pub fn token(token: &str, quota_project: Option<HeaderValue>) -> Result<Self, LoginError> {
        match secret_header(&format!("Bearer {token}")) {
            Some(authorization) if !token.trim().is_empty() => Ok(Self::Token { authorization, quota_project }),
            _ => Err(LoginError::new("the token server's reply has no usable `access_token`")),
        }
    }

    pub fn secrets(&self) -> impl Iterator<Item = &str> {
        let secrets = match self {
            Self::AwsKeys(keys) => [keys.session_token(), Some(keys.secret_access_key()), Some(keys.access_key_id())],
            Self::Token { authorization, .. } => {
                [authorization.to_str().ok().and_then(|value| value.strip_prefix("Bearer ")), None, None]
            }
        };
        secrets.into_iter().flatten()
    }
}

/// A header value that `Debug` doesn't print. `None` if the text can't be sent in a header.
pub(super) fn secret_header(text: &str) -> Option<HeaderValue> {
    let mut value = HeaderValue::from_str(text).ok().filter(|_| text.is_ascii())?;
    value.set_sensitive(true);
    Some(value)
}
