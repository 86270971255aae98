//! Sending a request to a token server.

use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, LengthLimitError, Limited};

use super::error::LoginError;

const MAX_REPLY_BYTES: usize = 1 << 20;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Clone, Copy, Debug)]
pub(super) enum Route {
    /// Through the proxy that the environment names, if any.
    Usual,
    /// Never through a proxy. A metadata server answers for the machine that asks.
    Direct,
}

/// Returns the body of a successful reply. Redirects are not followed, since the request holds a secret.
pub(super) async fn send(request: http::Request<Bytes>, route: Route) -> Result<Bytes, LoginError> {
    let builder = reqwest::Client::builder()
        .user_agent(concat!("spendgate/", env!("CARGO_PKG_VERSION")))
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(CONNECT_TIMEOUT)
        .timeout(TIMEOUT);
    let builder = match route {
        Route::Usual => builder,
        Route::Direct => builder.no_proxy(),
    };
    let sent = async { builder.build()?.execute(request.try_into()?).await };
    let response = sent.await.map_err(|error| LoginError::describe(&error))?;
    let status = response.status();
    let body = match Limited::new(reqwest::Body::from(response), MAX_REPLY_BYTES).collect().await {
        Ok(body) => body.to_bytes(),
        Err(error) if error.is::<LengthLimitError>() => return Err(LoginError::new("the token server sent over 1 MB")),
        Err(error) => return Err(LoginError::describe(&*error)),
    };
    if status.is_success() { Ok(body) } else { Err(LoginError::refused(status, &String::from_utf8_lossy(&body))) }
}
