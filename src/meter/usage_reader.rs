//! Where usage is read from: a running gateway's counters, or for a command beside one, SQL alone.

use std::sync::Arc;

use crate::counters::{Counters, StoreError};
use crate::db::Db;
use crate::ledger::{Ledger, stored_usage};
use crate::limits::{EffectiveLimits, LimitUsage};
use crate::types::{Subject, Time};

pub(super) enum UsageReader {
    Live(Arc<Counters>, Arc<Ledger>),
    /// It is up to two seconds behind the calls, and lacks those in flight.
    Stored(Db),
}

impl UsageReader {
    pub fn db(&self) -> &Db {
        match self {
            Self::Live(_, ledger) => &ledger.db,
            Self::Stored(db) => db,
        }
    }

    pub async fn read(&self, limits: &EffectiveLimits) -> Result<LimitUsage, StoreError> {
        match self {
            Self::Live(counters, _) => counters.read(limits).await,
            Self::Stored(db) => Ok(stored_usage(db, limits).await?),
        }
    }

    /// When this returns, SQL has what this process knows of the subject from before that time.
    pub async fn catch_up(&self, subject: &Subject, before: Time) -> Result<(), StoreError> {
        let Self::Live(_, ledger) = self else { return Ok(()) };
        Ok(ledger.flush_subject(subject, before).await?)
    }
}
