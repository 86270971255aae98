//! What the meter and the provider's path may ask of a job, and tell it, while a line is being admitted or sent.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::job::Job;
use crate::batches::WaitKind;
use crate::meter::{LineHooks, LineWait};
use crate::types::Money;

/// Those of one line.
pub(super) struct Hooks {
    job: Arc<Job>,
    has_waited: AtomicBool,
    /// Whether its latest wait is for room that is held.
    is_on_holds: AtomicBool,
}

impl Hooks {
    pub fn new(job: &Arc<Job>) -> Arc<Self> {
        Arc::new(Self { job: job.clone(), has_waited: false.into(), is_on_holds: false.into() })
    }

    pub fn has_waited(&self) -> bool {
        self.has_waited.load(Relaxed)
    }

    pub fn is_on_holds(&self) -> bool {
        self.is_on_holds.load(Relaxed)
    }
}

impl LineHooks for Hooks {
    fn note_wait(&self, wait: LineWait) {
        self.has_waited.store(true, Relaxed);
        self.is_on_holds.store(matches!(wait, LineWait::HeldRoom(_)), Relaxed);
        let text = match wait {
            LineWait::Throttle(limit) => format!("its turn on the limit `{limit}`"),
            LineWait::HeldRoom(budget) => format!("room in the budget `{budget}`, which calls under way hold"),
            LineWait::Provider => "its turn at the provider, which is busy or failing".to_owned(),
        };
        self.job.note_wait(WaitKind::Turn, text);
    }

    fn held_in_slices(&self) -> Money {
        self.job.shared.held_by(&self.job.batch.owner.user)
    }

    fn are_lines_slow(&self) -> bool {
        self.job.state.lock().slow_for_lines > 0
    }
}
