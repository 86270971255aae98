//! What it costs to find the key behind a secret, a repeated JWT and a minted token: `cargo bench --bench tokens`.
#![allow(clippy::unwrap_used)]

use std::hint::black_box;
use std::time::{Duration, Instant};

use criterion::{Criterion, criterion_group, criterion_main};
use jsonwebtoken::{EncodingKey, Header};
use serde_json::json;
use spendgate::accounts::Accounts;
use spendgate::config::{Person, SecretHash, Settings};
use spendgate::db::Db;
use spendgate::meter::{Proof, authenticate};
use spendgate::telemetry::Clock;
use spendgate::tokens::{MintedToken, Verifier};
use spendgate::types::Time;
use tokio::runtime::Runtime;

const KEY: &[u8] = b"sg-0123456789abcdef";
const CONFIG: &str = "
keys: [{ name: web, secret: sg-0123456789abcdef }]
jwt: [{ issuer: app, audience: spendgate, secret: a-made-up-signing-secret-0123456789 }]";

/// A repeated token's algorithm doesn't matter, but its length does.
fn token(bytes: usize) -> Vec<u8> {
    let padding = "x".repeat(bytes * 3 / 4 - 140);
    let claims = json!({ "iss": "app", "aud": "spendgate", "sub": "ada", "exp": 4_000_000_000_u64, "more": padding });
    let key = EncodingKey::from_secret(b"a-made-up-signing-secret-0123456789").unwrap();
    jsonwebtoken::encode(&Header::default(), &claims, &key).unwrap().into()
}

fn lookups(criterion: &mut Criterion) {
    let (runtime, folder, clock) = (Runtime::new().unwrap(), tempfile::tempdir().unwrap(), Clock::system());
    let settings = Settings::from_text(CONFIG, "default_plan: free\nplans: { free: {} }", folder.path()).unwrap();
    let (config, verifier) = (&settings.config, Verifier::new(clock.clone()));
    let accounts = runtime.block_on(async { Accounts::open(Db::open(config).await.unwrap(), clock).await.unwrap() });
    let find = async |secret: &[u8]| {
        let proof = if Verifier::is_token(secret, config) {
            Proof::Token(verifier.cached(secret, config).unwrap())
        } else if let Some(token) = MintedToken::open(secret, &accounts).await.unwrap() {
            Proof::Minted { key_hash: SecretHash(token.key_hash), expires_at: token.expires_at }
        } else {
            SecretHash::of(secret).into()
        };
        authenticate(&accounts, proof, &settings).await.unwrap().unwrap()
    };

    let person = Person { user: "ada".into(), org: Some("acme".into()), plan: None };
    let minted = MintedToken { key_hash: SecretHash::of(KEY).0, person, task: None, expires_at: Time::FAR_FUTURE };
    let minted = runtime.block_on(minted.seal(&accounts)).unwrap().into_bytes();
    let [usual, long] = [1000, 8000].map(token);
    for token in [&usual, &long] {
        runtime.block_on(verifier.verify(token, config, &"127.0.0.1".into())).unwrap();
    }
    for (name, secret) in [("key", KEY), ("token of 1 KB", &usual), ("token of 8 KB", &long), ("minted token", &minted)]
    {
        let time = async |calls| -> Duration {
            let started = Instant::now();
            for _ in 0..calls {
                black_box(find(black_box(secret)).await);
            }
            started.elapsed()
        };
        criterion.bench_function(name, |bencher| bencher.iter_custom(|calls| runtime.block_on(time(calls))));
    }
}

criterion_group!(benches, lookups);
criterion_main!(benches);
