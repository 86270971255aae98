//! Sealing a value for a caller to keep and bring back, so that it needn't be stored. They can't read or change it.

use std::fmt;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::error::AccountError;
use super::secrets::{generate, hash_text};
use crate::config::SecretHash;
use crate::db::{self, Db, to_json};

pub struct Sealer {
    key: LessSafeKey,
    /// Tells this installation from others. It gives nothing of the key away.
    pub installation: SecretHash,
}

impl Sealer {
    /// The key is kept in the database, so it is the same on every replica and after a restart.
    pub(super) async fn load_or_create(db: &Db) -> Result<Self, AccountError> {
        let (_, random) = generate("")?;
        let mut transaction = db.write().await?;
        let upsert = db::query_scalar(
            "INSERT INTO sealing_key (id, secret) VALUES (1, $1)
            ON CONFLICT (id) DO UPDATE SET secret = sealing_key.secret RETURNING secret",
        );
        let secret: String = upsert.bind(hash_text(random)).fetch_one(&mut *transaction).await?;
        transaction.commit().await?;
        let key = UnboundKey::new(&CHACHA20_POLY1305, &SecretHash::of(secret.as_bytes()).0);
        let key = LessSafeKey::new(key.expect("a SHA-256 is as long as a key"));
        Ok(Self { key, installation: SecretHash::of(format!("installation {secret}").as_bytes()) })
    }

    /// What is sealed for one `purpose` can't be opened for another.
    pub fn seal(&self, purpose: &str, value: &impl Serialize) -> Result<String, AccountError> {
        let (mut nonce, mut text) = ([0; NONCE_LEN], to_json(value)?.into_bytes());
        getrandom::fill(&mut nonce).map_err(AccountError::NoRandomness)?;
        let sealed =
            self.key.seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::from(purpose), &mut text);
        sealed.expect("only a text of 256 GB is too long");
        Ok(URL_SAFE_NO_PAD.encode([&nonce[..], &text].concat()))
    }

    pub fn open<T: DeserializeOwned>(&self, purpose: &str, sealed: &[u8]) -> Option<T> {
        let mut bytes = URL_SAFE_NO_PAD.decode(sealed).ok()?;
        let (nonce, text) = bytes.split_first_chunk_mut()?;
        let json = self.key.open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::from(purpose), text).ok()?;
        serde_json::from_slice(json).ok()
    }
}

impl fmt::Debug for Sealer {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("Sealer(..)")
    }
}
