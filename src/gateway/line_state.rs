//! What a line of a batch carries along the path of a call.
//!
//! A crash charges every call that is held, sent or not. So only a few of a batch's lines may be held and not at the
//! provider. Each of those has a *seat*, and a line that would have to wait without one gives up its hold instead.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::meter::{LineHooks, LineWait};

/// One is for the line that is being admitted, and the rest keep the provider's queue fed.
pub(super) const SEATS_OF_A_BATCH: usize = 3;

pub(super) struct LineState {
    pub hooks: Arc<dyn LineHooks>,
    seats: Arc<Semaphore>,
    seat: Mutex<Option<OwnedSemaphorePermit>>,
}

impl LineState {
    /// Waits for a seat.
    pub async fn seated(hooks: Arc<dyn LineHooks>, seats: Arc<Semaphore>) -> Box<Self> {
        Box::new(Self { hooks, seat: Mutex::new(seats.clone().acquire_owned().await.ok()), seats })
    }

    /// For a line whose provider isn't ready. Returns whether it has a seat to wait in.
    pub fn sit_down(&self) -> bool {
        self.hooks.note_wait(LineWait::Provider);
        let mut seat = self.seat.lock();
        *seat = seat.take().or_else(|| self.seats.clone().try_acquire_owned().ok());
        seat.is_some()
    }

    /// For a line that is being sent.
    pub fn stand_up(&self) {
        *self.seat.lock() = None;
    }
}
