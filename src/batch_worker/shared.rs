//! What all of one process's batches share.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;

use tokio_util::task::TaskTracker;

use crate::gateway::Gateway;
use crate::shares::{Pool, Turns};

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
}

impl Shared {
    pub fn new(gateway: Arc<Gateway>) -> Arc<Self> {
        let (tasks, memory, lines_at_vendors) = <_>::default();
        let (lines_in_flight, long_reads) = (Turns::new(MAX_LINES_IN_FLIGHT), Turns::new(2));
        Arc::new(Self { gateway, tasks, lines_in_flight, long_reads, memory, lines_at_vendors })
    }
}
