//! Signing a request for AWS.

use std::time::SystemTime;

use aws_credential_types::Credentials;
use aws_sigv4::http_request::{SignableBody, SignableRequest, SigningSettings};
use aws_sigv4::sign::v4::SigningParams;
use bytes::Bytes;
use http::header::{CONNECTION, HOST};
use http::{HeaderValue, Request};

use super::credentials::secret_header;
use super::error::LoginError;
use crate::types::Name;

/// Hashing more than this would hold up the other calls on the thread.
const MAX_INLINE_BYTES: usize = 256 << 10;

pub(super) async fn sign(
    request: &mut Request<Bytes>,
    keys: &Credentials,
    region: &Name,
    service: &'static str,
) -> Result<(), LoginError> {
    let signed = if request.body().len() <= MAX_INLINE_BYTES {
        sign_at(request, keys, region, service, SystemTime::now())
    } else {
        let task = {
            let (mut copy, keys, region) = (request.clone(), keys.clone(), region.clone());
            tokio::task::spawn_blocking(move || {
                sign_at(&mut copy, &keys, &region, service, SystemTime::now())?;
                Some(Box::new(copy))
            })
        };
        task.await.ok().flatten().map(|copy| *request = *copy)
    };
    signed.ok_or_else(|| LoginError::new("The request could not be signed for AWS. Check `region` and `base_url`."))
}

fn sign_at(
    request: &mut Request<Bytes>,
    keys: &Credentials,
    region: &str,
    service: &str,
    now: SystemTime,
) -> Option<()> {
    // Left to itself the signer drops a default port, which our connections would send.
    let host = HeaderValue::from_str(request.uri().authority()?.as_str().rsplit('@').next()?).ok()?;
    request.headers_mut().insert(HOST, host);
    request.headers_mut().remove("x-amz-security-token");

    let identity = keys.clone().into();
    let params = SigningParams::builder().identity(&identity).region(region).name(service).time(now);
    let params = params.settings(SigningSettings::default()).build().ok()?.into();
    let headers = request.headers().iter().filter(|(name, _)| *name != CONNECTION);
    let headers = headers.filter_map(|(name, value)| Some((name.as_str(), value.to_str().ok()?)));
    let body = SignableBody::Bytes(request.body());
    let signable = SignableRequest::new(request.method().as_str(), request.uri().to_string(), headers, body).ok()?;
    let (instructions, _) = aws_sigv4::http_request::sign(signable, &params).ok()?.into_parts();
    for header in instructions.into_parts().0 {
        request.headers_mut().insert(header.name(), secret_header(header.value())?);
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn keys(session_token: Option<&str>) -> Credentials {
        Credentials::new("AKIDEXAMPLE", "made-up", session_token.map(Into::into), None, "test")
    }

    fn request(body: impl Into<Bytes>) -> Request<Bytes> {
        let request = Request::post("http://127.0.0.1:8080/anthropic/v1/messages");
        request.header("content-type", "application/json").body(body.into()).unwrap()
    }

    #[test]
    fn a_signature_is_botocores_and_replaces_an_earlier_one() {
        let (mut request, now) = (request("{}"), SystemTime::UNIX_EPOCH + Duration::from_secs(1_798_761_600));
        sign_at(&mut request, &keys(Some("earlier")), "us-east-1", "bedrock", SystemTime::UNIX_EPOCH).unwrap();
        sign_at(&mut request, &keys(None), "us-east-1", "bedrock", now).unwrap();
        let expected = "AWS4-HMAC-SHA256 Credential=AKIDEXAMPLE/20270101/us-east-1/bedrock/aws4_request, \
            SignedHeaders=content-type;host;x-amz-date, \
            Signature=4773b965376a7818037bd051af5c0f910b061d2957edea45739eaef15132dc24";
        assert_eq!(request.headers()["authorization"], expected);
        assert!(!format!("{request:?}").contains("AKIDEXAMPLE"));
    }

    #[tokio::test]
    async fn a_large_body_is_signed_and_kept() {
        let mut request = request(vec![b' '; MAX_INLINE_BYTES + 1]);
        sign(&mut request, &keys(Some("session")), &"us-east-1".into(), "bedrock").await.unwrap();
        assert_eq!(request.headers()["x-amz-security-token"], "session");
        assert_eq!(request.body().len(), MAX_INLINE_BYTES + 1);
    }
}
