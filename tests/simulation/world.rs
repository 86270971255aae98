//! All that a run has outside the replicas' processes.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use fastrand::Rng;
use parking_lot::Mutex;
use spendgate::counters::replica::ReplicaSettings;
use spendgate::counters::store::MemoryStore;
use spendgate::events::Event;
use spendgate::policy::Policy;
use spendgate::types::{Name, Time};
use tokio::time::Instant;

use crate::auditor::Auditor;
use crate::batches::Vendor;
use crate::database::Database;

pub const MACHINES: usize = 3;
/// Eight seconds before a midnight, so that each run has two periods.
pub const START: Time = Time::from_unix_ms(20_900 * Time::DAY_MS - 8000);

static IS_TRACED: LazyLock<bool> = LazyLock::new(|| std::env::var_os("TRACE").is_some());

pub type Shared = Arc<Mutex<World>>;

pub struct World {
    pub random: Rng,
    pub began: Instant,
    pub policy: Arc<Policy>,
    pub settings: ReplicaSettings,
    pub sabotage: Option<Sabotage>,
    pub machines: [Machine; MACHINES],
    pub store: MemoryStore,
    /// Goes up when the store's server restarts or fails over.
    pub store_run: u32,
    pub database: Database,
    pub vendor: Vendor,
    /// Of 1,000 messages, how many are lost, repeated or slow.
    pub trouble: u32,
    pub auditor: Auditor,
    /// Of everything that has happened, in order.
    pub digest: DefaultHasher,
    pub counts: BTreeMap<&'static str, u64>,
}

#[derive(Default)]
pub struct Machine {
    pub journal: Vec<Event>,
    pub replica_id: Option<Name>,
    pub is_disk_full: bool,
    pub skew_ms: i64,
    /// Until when it is cut off from each `Server`.
    pub cut_until: [Option<Instant>; 3],
    /// Until when its messages are slow, which lets the other replicas act between any two of its steps.
    pub slow_until: Option<Instant>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Server {
    Store,
    Database,
    /// The provider's batch API.
    Vendor,
}

/// A rule of the protocol to break on purpose.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sabotage {
    /// A hold is placed however far the counters have moved since it was decided.
    IgnorePreconditions,
    /// An event is applied whatever stage its entry is at.
    IgnoreStages,
    /// An event that the store missed isn't listed for repair.
    SkipRepair,
    /// A hold past `unsynced_limit` isn't written to SQL.
    SkipWriteThrough,
    /// A dismissed replica's holds aren't booked.
    SkipBooking,
    /// A batch's new worker sends the stored slices again.
    ResendSlices,
    /// A worker ends the holds that it takes for orphans, without making sure that the batch is still its own.
    ReleaseWithoutClaim,
}

impl Sabotage {
    pub const ALL: [Self; 7] = [
        Self::IgnorePreconditions,
        Self::IgnoreStages,
        Self::SkipRepair,
        Self::SkipWriteThrough,
        Self::SkipBooking,
        Self::ResendSlices,
        Self::ReleaseWithoutClaim,
    ];
}

impl World {
    /// Notes that something happened. With `TRACE=1` it is printed too.
    pub fn note(&mut self, what: &'static str, detail: impl Hash + std::fmt::Debug) {
        (what, &detail, self.began.elapsed()).hash(&mut self.digest);
        *self.counts.entry(what).or_default() += 1;
        if *IS_TRACED {
            println!("{:>8.3} {what} {detail:?}", self.began.elapsed().as_secs_f64());
        }
    }

    pub fn wall_time(&self, machine: usize) -> Time {
        Time::from_unix_ms((START + self.began.elapsed()).unix_ms() + self.machines[machine].skew_ms)
    }

    pub fn millis(&mut self, range: std::ops::Range<u64>) -> Duration {
        Duration::from_millis(self.random.u64(range))
    }

    pub fn one_in(&mut self, count: u32) -> bool {
        self.random.u32(..count) == 0
    }
}
