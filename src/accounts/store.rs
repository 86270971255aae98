//! What calls read: keys and accounts, cached, and kept current by following the audit log.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, Ordering};

use super::cache::Cache;
use super::columns::{ERASURE_KIND, KEY_KIND, variant};
use super::customer_id::CustomerKind;
use super::error::AccountError;
use super::first_seen::FirstSeen;
use super::records::{KeyRecord, read_details};
use super::sealer::Sealer;
use super::secrets::{hash_from_text, hash_text};
use crate::config::{Config, SecretHash};
use crate::db::{self, Db, DbError};
use crate::telemetry::Clock;
use crate::types::{Account, Key, Subject, Time};

const MAX_CACHED_ACCOUNTS: u64 = 100_000;
const MAX_CACHED_KEYS: u64 = 100_000;
const MAX_CACHED_UNKNOWN_SECRETS: u64 = 10_000;
const CHANGES_PER_READ: i64 = 1_000;

/// The keys and accounts that calls look up, cached in front of the database.
#[derive(Debug)]
pub struct Accounts {
    pub(super) db: Db,
    pub(super) clock: Clock,
    accounts: Cache<Subject, Arc<Account>>,
    /// Shared by everyone with nothing stored, who are most users.
    default_account: Arc<Account>,
    keys: Cache<SecretHash, Arc<Key>>,
    /// Hashes that match no key, kept apart from `keys` so that guesses can't evict real keys. They never go stale:
    /// a secret is stored before anyone is told it, and a revoked key stays revoked.
    unknown_secrets: Cache<SecretHash, ()>,
    pub(super) first_seen: FirstSeen,
    /// The caches reflect the audit log up to this entry.
    last_change_seen: AtomicI64,
    version: AtomicU64,
    has_seen_erasure: AtomicBool,
    erasure_signal: tokio::sync::Notify,
    sealer: tokio::sync::OnceCell<Sealer>,
}

impl Accounts {
    pub async fn open(db: Db, clock: Clock) -> Result<Arc<Self>, DbError> {
        let last_change: i64 = db::query_scalar("SELECT number FROM last_change").fetch_one(db.pool()).await?;
        Ok(Arc::new(Self {
            first_seen: FirstSeen::new(db.clone()),
            db,
            clock,
            accounts: Cache::new(MAX_CACHED_ACCOUNTS),
            default_account: Arc::default(),
            keys: Cache::new(MAX_CACHED_KEYS),
            unknown_secrets: Cache::new(MAX_CACHED_UNKNOWN_SECRETS),
            last_change_seen: AtomicI64::new(last_change),
            version: AtomicU64::new(0),
            has_seen_erasure: AtomicBool::new(false),
            erasure_signal: <_>::default(),
            sealer: <_>::default(),
        }))
    }

    /// The key whose secret has this hash, from the config or else the database. `None` if unknown, revoked or expired.
    pub async fn key(&self, hash: SecretHash, config: &Config) -> Result<Option<Arc<Key>>, DbError> {
        let configured = config.keys.iter().find(|configured| configured.hash == hash);
        let key = match configured.map(|configured| configured.key.clone()).or_else(|| self.keys.get(&hash)) {
            Some(key) => Some(key),
            None if self.unknown_secrets.get(&hash).is_some() => None,
            // Cache misses are boxed, to keep the future of every call small.
            None => Box::pin(self.load_key(hash)).await?,
        };
        Ok(key.filter(|key| !self.has_expired(key)))
    }

    pub fn has_expired(&self, key: &Key) -> bool {
        key.expires_at.is_some_and(|expiry| expiry <= self.clock.now())
    }

    pub fn now(&self) -> Time {
        self.clock.now()
    }

    /// Its key is read from the database when it is first needed.
    pub async fn sealer(&self) -> Result<&Sealer, AccountError> {
        self.sealer.get_or_try_init(|| Box::pin(Sealer::load_or_create(&self.db))).await
    }

    /// Counts the changes that this process has seen. A key or account read earlier is current if this hasn't moved.
    pub fn version(&self) -> u64 {
        self.version.load(Ordering::Acquire)
    }

    /// What is stored about a user or an org, expired grants and overrides included.
    pub async fn account(&self, subject: &Subject) -> Result<Arc<Account>, DbError> {
        match self.accounts.get(subject) {
            Some(account) => Ok(account),
            None => Box::pin(self.load_account(subject)).await,
        }
    }

    /// When the subject was first seen, which is `now` for a new one. It is the same in every process from then on,
    /// except for a run that is over its user's rate of new runs.
    pub async fn first_seen(&self, subject: &Subject, now: Time) -> Result<Time, DbError> {
        let user;
        let subject = match subject {
            Subject::OrgOfOne(name) => {
                user = Subject::User(name.clone());
                &user
            }
            other => other,
        };
        match self.first_seen.stored.get(subject) {
            Some(time) => Ok(time),
            None => Box::pin(self.first_seen.load_or_store(subject, now)).await,
        }
    }

    /// Drops cached entries that another process has changed, and stores newly seen subjects.
    pub async fn refresh(&self) -> Result<(), DbError> {
        loop {
            let changes: Vec<(i64, String, String)> =
                db::query_as("SELECT number, kind, name FROM audit_log WHERE number > $1 ORDER BY number LIMIT $2")
                    .bind(self.last_change_seen.load(Ordering::Acquire))
                    .bind(CHANGES_PER_READ)
                    .fetch_all(self.db.pool())
                    .await?;
            for (number, kind, name) in &changes {
                self.forget(kind, name).await?;
                self.last_change_seen.fetch_max(*number, Ordering::Release);
            }
            if changes.len() < CHANGES_PER_READ as usize {
                return self.first_seen.store().await;
            }
        }
    }

    /// Whether a user has been erased since this was last asked.
    pub fn take_erasure(&self) -> bool {
        self.has_seen_erasure.swap(false, Ordering::Relaxed)
    }

    /// Waits for an erasure. It returns at once if this process has learned of one since the last call.
    pub async fn next_erasure(&self) {
        self.erasure_signal.notified().await;
    }

    /// Drops what is cached about the target of an audit entry.
    pub(super) async fn forget(&self, kind: &str, name: &str) -> Result<(), DbError> {
        if let Ok(kind) = variant::<CustomerKind>(kind) {
            self.accounts.remove(&kind.subject(name));
        } else if kind == KEY_KIND {
            self.forget_key(name).await?;
        } else if kind == ERASURE_KIND {
            // The entry doesn't name the erased user, so every cache is cleared.
            self.accounts.clear();
            self.keys.clear();
            self.first_seen.forget_stored();
            self.has_seen_erasure.store(true, Ordering::Relaxed);
            self.erasure_signal.notify_one();
        }
        self.version.fetch_add(1, Ordering::Release);
        Ok(())
    }

    async fn load_account(&self, subject: &Subject) -> Result<Arc<Account>, DbError> {
        let load = self.accounts.start_load();
        let details = read_details(&mut self.db.pool().acquire().await?, subject).await?;
        if details.is_none() {
            self.first_seen.queue(subject, self.clock.now());
        }
        let account = details.map(Account::from).filter(|account| account != &*self.default_account);
        let account = account.map_or_else(|| self.default_account.clone(), Arc::new);
        self.accounts.finish_load(load, subject.clone(), account.clone());
        Ok(account)
    }

    async fn load_key(&self, hash: SecretHash) -> Result<Option<Arc<Key>>, DbError> {
        let (known, unknown) = (self.keys.start_load(), self.unknown_secrets.start_load());
        let query = db::query_as("SELECT * FROM api_keys WHERE secret_hash = $1 AND revoked_at IS NULL");
        let record: Option<KeyRecord> = query.bind(hash_text(hash)).fetch_optional(self.db.pool()).await?;
        let key = record.map(|record| Arc::new(Key::from(record)));
        match &key {
            Some(key) => self.keys.finish_load(known, hash, key.clone()),
            None => self.unknown_secrets.finish_load(unknown, hash, ()),
        }
        Ok(key)
    }

    async fn forget_key(&self, id: &str) -> Result<(), DbError> {
        let query = db::query_scalar("SELECT secret_hash FROM api_keys WHERE id = $1");
        let hash: Option<String> = query.bind(id).fetch_optional(self.db.pool()).await?;
        if let Some(hash) = hash.as_deref().and_then(hash_from_text) {
            self.keys.remove(&hash);
        }
        Ok(())
    }
}
