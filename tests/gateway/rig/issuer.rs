//! Stands in for an identity provider. It signs with ring, so it shares no cryptography with the gateway's verifier.

use std::collections::HashMap;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use http::{Request, Response};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use parking_lot::{Mutex, MutexGuard};
use ring::rand::SystemRandom;
use ring::signature::{self, EcdsaKeyPair, Ed25519KeyPair, KeyPair, RsaKeyPair, RsaPublicKeyComponents};
use ring::{digest, hmac};
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::pki_types::pem::PemObject;
use serde_json::{Value, json};
use spendgate::gateway::{Server, Tls};
use tokio_util::task::AbortOnDropHandle;
use url::{Url, form_urlencoded};

use super::MADE_UP_KEY;

type Sign = dyn Fn(&[u8]) -> Vec<u8> + Send + Sync;

#[derive(Clone)]
pub struct Signer {
    pub header: Value,
    pub jwk: Value,
    sign: Arc<Sign>,
}

impl Signer {
    /// A new key for this algorithm, except that there is only one RSA key.
    pub fn new(algorithm: &str, id: &str) -> Self {
        let random = SystemRandom::new();
        let (mut jwk, sign): (Value, Arc<Sign>) = match algorithm {
            "EdDSA" => {
                let pair =
                    Ed25519KeyPair::from_pkcs8(Ed25519KeyPair::generate_pkcs8(&random).unwrap().as_ref()).unwrap();
                let jwk = json!({ "kty": "OKP", "crv": "Ed25519", "x": encode(pair.public_key()) });
                (jwk, Arc::new(move |text| pair.sign(text).as_ref().to_vec()))
            }
            "ES256" | "ES384" => {
                let (kind, curve) = match algorithm {
                    "ES256" => (&signature::ECDSA_P256_SHA256_FIXED_SIGNING, "P-256"),
                    _ => (&signature::ECDSA_P384_SHA384_FIXED_SIGNING, "P-384"),
                };
                let secret = EcdsaKeyPair::generate_pkcs8(kind, &random).unwrap();
                let pair = EcdsaKeyPair::from_pkcs8(kind, secret.as_ref(), &random).unwrap();
                let point = &pair.public_key().as_ref()[1..];
                let (x, y) = point.split_at(point.len() / 2);
                let jwk = json!({ "kty": "EC", "crv": curve, "x": encode(x), "y": encode(y) });
                (jwk, Arc::new(move |text| pair.sign(&random, text).unwrap().as_ref().to_vec()))
            }
            _ => {
                let padding: &dyn signature::RsaEncoding = match algorithm {
                    "RS256" => &signature::RSA_PKCS1_SHA256,
                    "RS512" => &signature::RSA_PKCS1_SHA512,
                    _ => &signature::RSA_PSS_SHA256,
                };
                let secret = PrivatePkcs8KeyDer::from_pem_slice(MADE_UP_KEY.as_bytes()).unwrap();
                let pair = RsaKeyPair::from_pkcs8(secret.secret_pkcs8_der()).unwrap();
                let RsaPublicKeyComponents::<Vec<u8>> { n, e } = pair.public().into();
                let sign = move |text: &[u8]| {
                    let mut signature = vec![0; pair.public().modulus_len()];
                    pair.sign(padding, &random, text, &mut signature).unwrap();
                    signature
                };
                (json!({ "kty": "RSA", "n": encode(n), "e": encode(e) }), Arc::new(sign))
            }
        };
        jwk["kid"] = id.into();
        Self { header: json!({ "alg": algorithm, "kid": id }), jwk, sign }
    }

    pub fn with_secret(secret: &str) -> Self {
        let key = hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes());
        let sign = Arc::new(move |text: &[u8]| hmac::sign(&key, text).as_ref().to_vec());
        Self { header: json!({ "alg": "HS256" }), jwk: json!({ "kty": "oct", "k": encode(secret) }), sign }
    }

    /// The same key, with these changes to the header of its tokens.
    pub fn heading(&self, changes: Value) -> Self {
        Self { header: changed(self.header.clone(), changes), ..self.clone() }
    }

    pub fn token(&self, claims: &Value) -> String {
        let signed = format!("{}.{}", encode(self.header.to_string()), encode(claims.to_string()));
        format!("{signed}.{}", encode((self.sign)(signed.as_bytes())))
    }
}

/// An object with some fields replaced. A null removes its field.
pub fn changed(mut object: Value, changes: Value) -> Value {
    let fields = object.as_object_mut().unwrap();
    fields.extend(changes.as_object().unwrap().clone());
    fields.retain(|_, value| !value.is_null());
    object
}

fn encode(bytes: impl AsRef<[u8]>) -> String {
    URL_SAFE_NO_PAD.encode(bytes)
}

#[derive(Default)]
pub struct IssuerState {
    pub keys: Vec<Value>,
    pub is_away: bool,
    pub key_fetches: usize,
    pub userinfo: Value,
    /// The PKCE challenge and the ID token of each code that has yet to be used.
    codes: HashMap<String, (String, String)>,
}

pub struct Issuer {
    pub url: String,
    state: Arc<Mutex<IssuerState>>,
    _server: AbortOnDropHandle<()>,
}

impl Issuer {
    pub fn publishing(signers: &[&Signer]) -> Self {
        let server = Server::bind("127.0.0.1:0".parse().unwrap(), Tls::default()).unwrap();
        let (url, state) = (format!("http://{}", server.address), Arc::<Mutex<IssuerState>>::default());
        let shared = (url.clone(), state.clone());
        let serving = server.run(move |request, _: &_| answer(shared.clone(), request), std::future::pending());
        let issuer = Self { url, state, _server: AbortOnDropHandle::new(tokio::spawn(serving)) };
        issuer.publish(signers);
        issuer
    }

    pub fn publish(&self, signers: &[&Signer]) {
        self.state().keys = signers.iter().map(|signer| signer.jwk.clone()).collect();
    }

    pub fn state(&self) -> MutexGuard<'_, IssuerState> {
        self.state.lock()
    }

    /// Lets in whoever was sent to `location`. Returns the path and query that their browser is sent back to.
    pub fn approve(&self, location: &str, signer: &Signer, claims: Value) -> String {
        let asked: HashMap<_, _> = Url::parse(location).unwrap().query_pairs().into_owned().collect();
        assert_eq!([&asked["response_type"], &asked["code_challenge_method"]], ["code", "S256"]);
        let usual = json!({ "iss": self.url, "aud": asked["client_id"], "nonce": asked["nonce"], "iat": 0 });
        let (code, token) = (fastrand::u64(..).to_string(), signer.token(&changed(usual, claims)));
        self.state().codes.insert(code.clone(), (asked["code_challenge"].clone(), token));
        format!("{}?code={code}&state={}", Url::parse(&asked["redirect_uri"]).unwrap().path(), asked["state"])
    }
}

async fn answer((url, state): (String, Arc<Mutex<IssuerState>>), request: Request<Incoming>) -> Response<String> {
    let (head, body) = request.into_parts();
    let form: HashMap<_, _> = form_urlencoded::parse(&body.collect().await.unwrap().to_bytes()).into_owned().collect();
    let mut state = state.lock();
    let (status, json) = match head.uri.path() {
        _ if state.is_away => (503, json!({})),
        "/.well-known/openid-configuration" => (
            200,
            json!({
                "issuer": url, "jwks_uri": format!("{url}/keys"), "authorization_endpoint": format!("{url}/authorize"),
                "token_endpoint": format!("{url}/token"), "userinfo_endpoint": format!("{url}/userinfo"),
                "response_types_supported": ["code"], "subject_types_supported": ["public"],
                "id_token_signing_alg_values_supported": ["RS256", "EdDSA"],
            }),
        ),
        "/keys" => {
            state.key_fetches += 1;
            (200, json!({ "keys": state.keys }))
        }
        "/token" => match state.codes.remove(&form["code"]) {
            Some((challenge, token))
                if challenge == encode(digest::digest(&digest::SHA256, form["code_verifier"].as_bytes())) =>
            {
                (200, json!({ "access_token": "unused", "token_type": "Bearer", "id_token": token }))
            }
            _ => (400, json!({ "error": "invalid_grant" })),
        },
        "/userinfo" => (200, state.userinfo.clone()),
        _ => (404, json!({})),
    };
    Response::builder().status(status).header("content-type", "application/json").body(json.to_string()).unwrap()
}
