//! Keyed hashes of what users send.

use highway::{HighwayHasher, Key};
use sha2::{Digest, Sha256};

use crate::counters::Fingerprint;

/// The hash is keyed, so that what is remembered can't be tested against a guess at a prompt.
#[derive(Clone)]
pub(super) struct Fingerprints(Sha256);

impl Fingerprints {
    pub fn new() -> anyhow::Result<Self> {
        let mut key = [0; 32];
        getrandom::fill(&mut key).map_err(|error| anyhow::anyhow!("the system gave no random bytes: {error}"))?;
        Ok(Self::keyed(&key))
    }

    pub fn keyed(key: &[u8]) -> Self {
        Self(Sha256::new_with_prefix(key))
    }

    pub fn of(self, user: &str, body: &[u8]) -> Fingerprint {
        let hash = self.0.chain_update(user.len().to_le_bytes()).chain_update(user).chain_update(body).finalize();
        std::array::from_fn(|index| hash[index])
    }

    /// What stands for a user, and a hasher with a key of their own. Every long prompt passes through it, which
    /// SHA-256 would be too slow for.
    pub fn for_prompts(self, user: &str) -> (Fingerprint, HighwayHasher) {
        let (name, key) =
            (self.clone().of(user, b"prompts"), self.0.chain_update("key of ").chain_update(user).finalize());
        let words = key.as_chunks().0;
        (name, HighwayHasher::new(Key(std::array::from_fn(|index| u64::from_le_bytes(words[index])))))
    }
}

impl std::fmt::Debug for Fingerprints {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str("Fingerprints")
    }
}
