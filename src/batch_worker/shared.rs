//! What all of one process's batches share.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio_util::task::TaskTracker;

use crate::gateway::Gateway;
use crate::shares::{Pool, Turns};
use crate::types::{Money, Name};

/// The lines that one user may have in flight as plain calls. An org may have twice as many, and everyone three times.
pub(super) const MAX_LINES_IN_FLIGHT: usize = 64;
const LINES_PER_FLUSH: u32 = 1024;

pub(super) struct Shared {
    pub gateway: Arc<Gateway>,
    /// Every task of every job, for a shutdown to wait on.
    pub tasks: TaskTracker,
    pub lines_in_flight: Turns,
    /// For reading a whole file, or a slice's results.
    pub long_reads: Turns,
    /// The lines that are in memory.
    pub memory: Pool,
    pub lines_at_vendors: AtomicU32,
    /// What each user's lines in slices hold.
    held: Mutex<HashMap<Name, Money>>,
    lines_started: AtomicU32,
}

impl Shared {
    pub fn new(gateway: Arc<Gateway>) -> Arc<Self> {
        let (tasks, memory, lines_at_vendors, held, lines_started) = <_>::default();
        let (lines_in_flight, long_reads) = (Turns::new(MAX_LINES_IN_FLIGHT), Turns::new(2));
        Arc::new(Self { gateway, tasks, lines_in_flight, long_reads, memory, lines_at_vendors, held, lines_started })
    }

    /// Has the ledger catch up every so often, so that however fast lines go, their rows don't pile up in memory.
    pub async fn keep_pace_with_ledger(&self) {
        if self.lines_started.fetch_add(1, Relaxed) % LINES_PER_FLUSH == LINES_PER_FLUSH - 1 {
            // The ledger logs a failure, and tries again by itself.
            let _ = self.gateway.meter.ledger.flush_to_sql().await;
        }
    }

    pub fn held_by(&self, user: &Name) -> Money {
        self.held.lock().get(user).copied().unwrap_or_default()
    }

    /// A negative amount takes away.
    pub fn add_held(&self, user: &Name, amount: Money) {
        let mut held = self.held.lock();
        let sum = held.remove(user).unwrap_or_default() + amount;
        held.extend((sum > Money::ZERO).then(|| (user.clone(), sum)));
    }
}
