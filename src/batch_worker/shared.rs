//! What all of one process's batches share.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio_util::task::TaskTracker;

use crate::gateway::Gateway;
use crate::shares::{Pool, Turns};
use crate::types::{Money, Name};

/// The lines that one user may have in flight as plain calls. An org may have twice as many, and everyone three times.
pub(super) const MAX_LINES_IN_FLIGHT: usize = 64;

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
}

impl Shared {
    pub fn new(gateway: Arc<Gateway>) -> Arc<Self> {
        let (tasks, memory, lines_at_vendors, held) = <_>::default();
        let (lines_in_flight, long_reads) = (Turns::new(MAX_LINES_IN_FLIGHT), Turns::new(2));
        Arc::new(Self { gateway, tasks, lines_in_flight, long_reads, memory, lines_at_vendors, held })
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
