//! Who owns each id that names something stored at a provider, with a cache in front of the ledger's table.
//! To a provider all our users are one customer, so it would let any of them read another's objects.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use base64::Engine;
use base64::prelude::BASE64_STANDARD_NO_PAD;
use compact_str::format_compact;
use sha2::{Digest, Sha256};

use super::cache::Cache;
use crate::db::{self, Connection, DbError};
use crate::ledger::{Ledger, Origin, Ownership};
use crate::types::{Name, Time};

const MAX_CACHED: u64 = 100_000;
const EXPIRY_PERIOD_MS: i64 = 60_000;

/// A user and their org, as hashes: the table stores no names.
#[derive(Clone, Debug)]
pub struct Owner {
    user_digest: Name,
    org_digest: Name,
}

impl Owner {
    pub fn new(user: &str, org: Option<&str>) -> Self {
        Self { user_digest: digest(user), org_digest: digest(org.unwrap_or_default()) }
    }

    pub fn is_user_of(&self, entry: &Ownership) -> bool {
        self.user_digest == entry.user_digest
    }

    pub fn is_in_org_of(&self, entry: &Ownership) -> bool {
        entry.org_digest.as_ref().is_none_or(|org| self.org_digest == *org)
    }

    /// `home` is the provider that has it, and the id of the key that it was made under.
    pub fn entry(
        &self,
        id: Name,
        origin: Origin,
        home: Option<(&str, u32)>,
        month_starts: Option<Time>,
    ) -> Arc<Ownership> {
        let (user_digest, org_digest) = (self.user_digest.clone(), Some(self.org_digest.clone()));
        let (provider, provider_key) = home.map(|(name, key)| (name.into(), Some(key))).unwrap_or_default();
        Arc::new(Ownership {
            id,
            origin,
            provider,
            provider_key,
            user_digest,
            org_digest,
            is_repeated: false,
            month_starts,
        })
    }

    /// The id under which the user belongs to an org. No id that a call may name has a tab in it.
    fn membership_id(&self) -> Name {
        format_compact!("user\t{}", self.user_digest)
    }
}

/// Whether a user belongs to the org of a key that names them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Membership {
    Joined,
    MayJoin,
    Outsider,
}

#[derive(Debug)]
pub struct Owners {
    ledger: Arc<Ledger>,
    owned: Cache<Name, Arc<Ownership>>,
    /// Hashes of ids with no owner, which may be long. Kept apart, so that made-up ids can't evict real ones.
    unowned: Cache<u64, ()>,
    hasher: RandomState,
    last_expiry_ms: AtomicI64,
}

impl Owners {
    pub fn new(ledger: Arc<Ledger>) -> Self {
        Self {
            ledger,
            owned: Cache::new(MAX_CACHED),
            unowned: Cache::new(MAX_CACHED),
            hasher: RandomState::new(),
            last_expiry_ms: 0.into(),
        }
    }

    /// What was last found for the id, if that is remembered. Another replica may have given it an owner since.
    pub fn cached(&self, id: &Name) -> Option<Option<Arc<Ownership>>> {
        self.owned.get(id).map(Some).or_else(|| self.unowned.get(&self.hasher.hash_one(id)).map(|()| None))
    }

    /// Reads the table, and gives an answer for each id in turn.
    pub async fn find(&self, ids: &[Name]) -> Result<Vec<Option<Arc<Ownership>>>, DbError> {
        let (owned, unowned) = (self.owned.start_load(), self.unowned.start_load());
        let found = self.ledger.owners.find(ids).await?;
        for id in ids {
            match found.get(id) {
                Some(entry) => self.owned.finish_load(owned, id.clone(), entry.clone()),
                None => self.unowned.finish_load(unowned, self.hasher.hash_one(id), ()),
            }
        }
        Ok(ids.iter().map(|id| found.get(id).cloned()).collect())
    }

    /// Gives `owner` each of the ids that still has none, and then answers as `find` does.
    pub async fn claim(&self, ids: &[Name], owner: &Owner) -> Result<Vec<Option<Arc<Ownership>>>, DbError> {
        let entries: Vec<_> = ids.iter().map(|id| owner.entry(id.clone(), Origin::Claim, None, None)).collect();
        self.ledger.owners.claim(&entries).await?;
        self.find(ids).await
    }

    /// Checks a user who has no stored org. They belong to the org they joined, or else to those of their past calls.
    pub async fn membership(&self, user: &str, org: &str, now: Time) -> Result<Membership, DbError> {
        let owner = Owner::new(user, Some(org));
        let id = [owner.membership_id()];
        let entry = match self.owned.get(&id[0]) {
            Some(entry) => Some(entry),
            None => Box::pin(self.find(&id)).await?.pop().flatten(),
        };
        if let Some(entry) = entry {
            return Ok(if owner.is_in_org_of(&entry) { Membership::Joined } else { Membership::Outsider });
        }
        let past = Box::pin(self.ledger.past_orgs(user, now)).await?;
        Ok(if past.is_empty() || past.iter().any(|past| past == org) {
            Membership::MayJoin
        } else {
            Membership::Outsider
        })
    }

    /// Returns false if the user has just joined another org.
    pub async fn join_org(&self, owner: &Owner) -> Result<bool, DbError> {
        let entry = self.claim(&[owner.membership_id()], owner).await?.pop().flatten();
        Ok(entry.is_some_and(|entry| owner.is_in_org_of(&entry)))
    }

    /// Records what a reply made. When this returns, this process knows it, and will after a crash.
    /// Returns whether any of it was new.
    pub fn record(&self, mut entries: Vec<Arc<Ownership>>, now: Time) -> bool {
        entries.retain(|entry| {
            let (load, known) = (self.owned.start_load(), self.owned.get(&entry.id));
            let merged = known.clone().map_or_else(|| entry.clone(), |known| known.followed_by(entry.clone()));
            let is_new = known.as_ref() != Some(&merged);
            // A claim isn't cached, since the table may have an earlier owner.
            if is_new && merged.origin != Origin::Claim {
                self.owned.finish_load(load, entry.id.clone(), merged);
            }
            is_new
        });
        if !entries.is_empty() {
            // The journal logs its own failure, and keeps the entries.
            let _ = self.ledger.owners.record(&entries);
            self.drop_expired(now);
        }
        !entries.is_empty()
    }

    /// Lets the other replicas know what has been recorded.
    pub async fn share(&self) {
        self.ledger.share_owners().await;
    }

    /// Caches ids as unowned, for a reply that the provider doesn't store, so that sending them back needs no lookup.
    pub fn note_unowned(&self, ids: &[Name]) {
        let load = self.unowned.start_load();
        ids.iter().for_each(|id| self.unowned.finish_load(load, self.hasher.hash_one(id), ()));
    }

    pub fn forget_cached(&self) {
        self.owned.clear();
    }

    /// Deletes expired entries, at most once a minute. It runs on new entries, since only those make the table grow.
    fn drop_expired(&self, now: Time) {
        let is_due = |last: i64| ((now.unix_ms() - last).abs() >= EXPIRY_PERIOD_MS).then_some(now.unix_ms());
        if self.last_expiry_ms.fetch_update(Ordering::Relaxed, Ordering::Relaxed, is_due).is_ok() {
            let ledger = self.ledger.clone();
            // A failure is ignored: the next run deletes the same entries.
            tokio::spawn(async move { ledger.owners.drop_expired(now).await });
        }
    }
}

/// Hands what an erased user owned to their pseudonym, so that it stays closed to everyone.
pub(super) async fn transfer_to_pseudonym(sql: &mut Connection, user: &str, pseudonym: &str) -> Result<(), DbError> {
    let membership = Owner::new(user, None).membership_id();
    db::query("DELETE FROM stored_responses WHERE id = $1").bind(membership.as_str()).execute(&mut *sql).await?;
    let query = db::query("UPDATE stored_responses SET maker = $2 WHERE maker = $1");
    query.bind(digest(user).as_str()).bind(digest(pseudonym).as_str()).execute(sql).await.map(drop)
}

fn digest(name: &str) -> Name {
    BASE64_STANDARD_NO_PAD.encode(Sha256::digest(name)).into()
}
