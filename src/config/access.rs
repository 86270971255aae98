//! The keys and admin tokens that the config lists. Only their hashes are kept.

use std::collections::HashMap;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use secrecy::ExposeSecret;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::file::{AdminEntry, KeyEntry};
use super::references::{Reference, Referent, read_model_list};
use super::role::Role;
use super::setting::{Secret, Setting};
use super::value::{Environment, Value};
use crate::policy::PolicyError as Fault;
use crate::pricing::Catalogue;
use crate::types::{Key, Name};

/// A secret's SHA-256, compared in constant time.
#[derive(Clone, Copy, Eq)]
pub struct SecretHash(pub [u8; 32]);

impl SecretHash {
    pub fn of(secret: &[u8]) -> Self {
        Self(Sha256::digest(secret).into())
    }
}

impl PartialEq for SecretHash {
    fn eq(&self, other: &Self) -> bool {
        self.0.ct_eq(&other.0).into()
    }
}

impl Hash for SecretHash {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write(&self.0);
    }
}

/// Hides the hash, since a short secret could be guessed from it.
impl fmt::Debug for SecretHash {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("SecretHash(..)")
    }
}

#[derive(Clone, Debug)]
pub struct AdminToken {
    pub name: Name,
    pub hash: SecretHash,
    pub role: Role,
}

#[derive(Clone, Debug)]
pub struct ConfiguredKey {
    pub hash: SecretHash,
    pub key: Arc<Key>,
}

/// Reads keys and tokens, and checks that no two share a secret.
pub(super) struct AccessReader<'a> {
    environment: Environment<'a>,
    lines_by_hash: HashMap<SecretHash, u64>,
    pub references: Vec<Reference>,
}

impl<'a> AccessReader<'a> {
    pub fn new(environment: Environment<'a>) -> Self {
        Self { environment, lines_by_hash: HashMap::new(), references: Vec::new() }
    }

    pub fn admin_tokens(&mut self, admin: &AdminEntry) -> Result<Vec<AdminToken>, Fault> {
        let mut tokens = Vec::new();
        if let Some(secret) = &admin.token {
            tokens.push(AdminToken { name: "admin".into(), hash: self.hash(secret)?, role: Role::Admin });
        }
        for entry in admin.tokens.iter().flatten() {
            let (name, role) = (self.environment.read(&entry.name)?, self.environment.read(&entry.role)?);
            tokens.push(AdminToken { name, hash: self.hash(&entry.secret)?, role });
        }
        Ok(tokens)
    }

    pub fn key(&mut self, entry: &KeyEntry, catalogue: &Catalogue) -> Result<ConfiguredKey, Fault> {
        let environment = self.environment;
        let tags = entry.tags.iter().flatten().map(|(name, value)| {
            Ok((Name::parse(name).map_err(|message| value.fault(message))?, environment.read(value)?))
        });
        let key = Key {
            name: environment.read(&entry.name)?,
            user: environment.optional(&entry.user)?,
            org: environment.optional(&entry.org)?,
            plan: environment.optional(&entry.plan)?,
            tasks: environment.filled_list(&entry.tasks)?,
            models: read_model_list(&entry.models, catalogue, environment)?,
            tags: tags.collect::<Result<_, Fault>>()?,
            ..Key::default()
        };
        let plan = entry.plan.iter().map(|plan| (Referent::Plan, plan));
        let tasks = entry.tasks.iter().flat_map(|tasks| &tasks.value).map(|task| (Referent::Task, task));
        for (referent, value) in plan.chain(tasks) {
            self.references.push(Reference::new(referent, value, environment)?);
        }
        Ok(ConfiguredKey { hash: self.hash(&entry.secret)?, key: Arc::new(key) })
    }

    fn hash(&mut self, value: &Value<Secret>) -> Result<SecretHash, Fault> {
        let Secret(secret) = self.environment.read(value)?;
        let hash = SecretHash::of(secret.expose_secret().as_bytes());
        match self.lines_by_hash.insert(hash, value.line()) {
            Some(line) => {
                Err(value.fault(format!("this secret is also on line {line}: give each key and token its own")))
            }
            None => Ok(hash),
        }
    }
}
