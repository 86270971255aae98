//! One batch while this process works on it: what its tasks share, and how they tell each other of changes.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::backoff::Backoff;
use super::shared::{MAX_LINES_IN_FLIGHT, Shared};
use super::state::{MAX_LINES_AT_VENDOR, State};
use crate::batches::{
    Batch, BatchError, Batches, Claim, LinePlace, LineResult, Progress, RawLine, Slice, Unrun, Wait, WaitKind,
};
use crate::gateway::LineCaller;
use crate::shares::{Principal, Share, pool_size_for};
use crate::telemetry::ErrorLogLimiter;
use crate::types::{Money, Time};

/// The bound on the lines of all batches that are in memory, unless four of `max_body` are more.
const MAX_BYTES_IN_MEMORY: usize = 256 << 20;
/// A line that takes this long is too long for a call to wait behind.
const SLOW_LINE: Duration = Duration::from_secs(2);
/// After a slow line, a batch's lines count as slow until this many in a row have been quick.
const QUICK_LINES_AFTER_SLOW: u32 = 16;

pub(super) struct Job {
    pub shared: Arc<Shared>,
    pub claim: Claim,
    /// As it was when it was claimed. Its progress since is in `state`.
    pub batch: Batch,
    pub caller: LineCaller,
    /// Cancelled when this process is to leave the batch, for a shutdown or because another has taken it.
    pub leave: CancellationToken,
    /// Cancelled when no more lines are to start: on leaving, or because the batch is stopping.
    pub halt: CancellationToken,
    pub state: Mutex<State>,
    /// Tells the feeder that something has changed.
    pub wake: Notify,
    /// Tells it that an account, the policy or a period has, so that a budget may have room again.
    pub limits_changed: Notify,
    /// Tells the recorder that there is something to store.
    pub is_dirty: Notify,
    /// The last of `State::version` that is in SQL, or `None` once the recorder has stopped.
    pub recorded: watch::Sender<Option<u64>>,
}

/// Counts a line's bytes as in memory, until it is dropped.
pub(super) struct InMemory {
    job: Arc<Job>,
    share: Share,
}

/// Counts a line as in flight, until it is dropped.
pub(super) struct Running {
    pub job: Arc<Job>,
    _memory: InMemory,
}

impl Job {
    pub fn new(shared: Arc<Shared>, claim: Claim, batch: Batch, leave: CancellationToken) -> Arc<Self> {
        let (halt, (wake, limits_changed, is_dirty)) = (leave.child_token(), <_>::default());
        let state = Mutex::new(State::new(Progress { at_vendor: 0, ..batch.progress.clone() }));
        let (caller, recorded) =
            (LineCaller::new(shared.gateway.clone(), &batch, halt.clone()), watch::Sender::new(Some(0)));
        Arc::new(Self { shared, claim, batch, caller, leave, halt, state, wake, limits_changed, is_dirty, recorded })
    }

    pub fn batches(&self) -> &Batches {
        &self.shared.gateway.batches
    }

    pub fn now(&self) -> Time {
        self.shared.gateway.clock.now()
    }

    /// Whose turns and memory it takes. Its org stands where a call's key would, so that orgs share alike.
    pub fn principal(&self) -> Principal {
        let owner = &self.batch.owner;
        Principal { key: owner.org.as_ref().unwrap_or(&owner.user).clone(), user: Some(owner.user.clone()) }
    }

    /// The batch as it now stands.
    pub fn current(&self) -> Batch {
        Batch { progress: self.state.lock().progress.clone(), ..self.batch.clone() }
    }

    /// Starts no more lines. `cause` completes "This request never ran, because …". The first reason to stop stands.
    pub fn stop(&self, why: Unrun, cause: &str) {
        let state = &mut *self.state.lock();
        if state.stop.is_none() {
            let wait = state.progress.waiting_for.take().filter(|_| why == Unrun::Expired);
            let wait = wait.map(|wait| format!(". It was waiting for {}", wait.text)).unwrap_or_default();
            state.stop = Some((why, format!("{cause}{wait}")));
            self.is_dirty.notify_one();
        }
        self.halt.cancel();
    }

    /// The result of a line that never ran, for this cause unless the batch is stopping for another.
    pub fn unrun(&self, index: u32, custom_id: &str, (why, cause): (Unrun, &str)) -> LineResult {
        let (why, cause) = self.state.lock().stop.clone().unwrap_or((why, cause.to_owned()));
        LineResult::unrun(&self.batch, index, custom_id, why, &format!("This request never ran, because {cause}."))
    }

    pub fn cancel(&self) {
        self.stop(Unrun::Cancelled, "its batch was cancelled");
    }

    pub fn expire_if_due(&self) {
        if self.now() >= self.batch.expires_at {
            self.stop(Unrun::Expired, "its batch's window ended");
        }
    }

    pub fn leave_unless(&self, is_well: bool) {
        if !is_well {
            self.leave.cancel();
        }
    }

    /// For a failure of a provider or a store. `cause` is a sentence.
    pub fn note_setback(&self, cause: &str) {
        self.note_wait(WaitKind::Recovery, format!("a provider or a store to recover ({})", clause(cause)));
        self.slow_down();
    }

    /// Has lines go one at a time, after a pause that grows. Lines that fail together count once.
    pub fn slow_down(&self) {
        let state = &mut *self.state.lock();
        state.window = 1;
        if state.resume_at.is_none_or(|resume_at| resume_at <= Instant::now()) {
            state.resume_at = Some(Instant::now() + state.setbacks.next());
        }
    }

    pub fn note_line_answered(&self, took: Duration) {
        self.end_wait(WaitKind::Recovery);
        let state = &mut *self.state.lock();
        state.window = (state.window + 1).min(MAX_LINES_IN_FLIGHT);
        state.slow_for_lines =
            if took >= SLOW_LINE { QUICK_LINES_AFTER_SLOW } else { state.slow_for_lines.saturating_sub(1) };
        state.setbacks = Backoff::default();
    }

    pub fn note_slice_collected(&self) {
        let state = &mut *self.state.lock();
        (state.vendor_room, state.setbacks) = ((2 * state.vendor_room).min(MAX_LINES_AT_VENDOR), Backoff::default());
    }

    pub fn note_wait(&self, kind: WaitKind, text: String) {
        let wait = Some(Wait { kind, text });
        if std::mem::replace(&mut self.state.lock().progress.waiting_for, wait.clone()) != wait {
            self.is_dirty.notify_one();
        }
    }

    /// Says that the batch no longer waits, if it was for this kind of thing.
    pub fn end_wait(&self, kind: WaitKind) {
        if self.state.lock().progress.waiting_for.take_if(|wait| wait.kind == kind).is_some() {
            self.is_dirty.notify_one();
            self.wake.notify_one();
        }
    }

    pub fn waits_for(&self) -> Option<WaitKind> {
        self.state.lock().progress.waiting_for.as_ref().map(|wait| wait.kind)
    }

    pub fn add_slice(&self, slice: &Slice) {
        self.count_slice(slice.lines.len() as i32, slice.held);
    }

    pub fn remove_slice(&self, slice: &Slice) {
        self.count_slice(-(slice.lines.len() as i32), Money::ZERO - slice.held);
    }

    fn count_slice(&self, lines: i32, held: Money) {
        self.shared.add_held(&self.batch.owner.user, held);
        self.shared.lines_at_vendors.fetch_add(lines.cast_unsigned(), Relaxed);
        let state = &mut *self.state.lock();
        state.slices = state.slices.wrapping_add_signed(lines.signum() as isize);
        state.progress.at_vendor = state.progress.at_vendor.wrapping_add_signed(lines);
        self.is_dirty.notify_one();
        self.wake.notify_one();
    }

    /// Stores the results of lines that have none yet. Returns whether SQL has them, and all progress before them.
    pub async fn record(&self, results: impl IntoIterator<Item = LineResult>) -> bool {
        let version = {
            let state = &mut *self.state.lock();
            for result in results {
                if state.mark_done(result.index) {
                    result.add_to(&mut state.progress, self.batch.api);
                    state.unrecorded.push(result);
                }
            }
            state.version += 1;
            state.version
        };
        self.is_dirty.notify_one();
        let mut recorded = self.recorded.subscribe();
        recorded.wait_for(|recorded| recorded.is_none_or(|it| it >= version)).await.is_ok_and(|it| it.is_some())
    }

    /// `None` if the batch's user, or everyone, has too many lines in memory.
    pub fn keep_in_memory(self: &Arc<Self>, bytes: usize) -> Option<InMemory> {
        let pool_size = pool_size_for(MAX_BYTES_IN_MEMORY, self.shared.gateway.settings.current().config.max_body);
        let share = self.shared.memory.take(&self.principal(), bytes, pool_size)?;
        self.state.lock().bytes_in_memory += bytes;
        Some(InMemory { job: self.clone(), share })
    }

    pub fn begin_line(self: &Arc<Self>, memory: InMemory) -> Running {
        self.state.lock().lines_in_flight += 1;
        Running { job: self.clone(), _memory: memory }
    }

    /// Resolves once no line is in flight and no slice is being followed.
    pub async fn until_idle(&self) {
        let is_busy = |state: &State| state.lines_in_flight + state.slices > 0;
        while is_busy(&self.state.lock()) {
            self.wake.notified().await;
        }
    }

    /// `None` if the file has been erased.
    pub async fn read_line(&self, place: LinePlace) -> std::io::Result<Option<RawLine>> {
        self.batches().lines_from(&self.batch.input_file, place).next().await
    }

    /// Tries a read or a write until the store does it. `None` if the batch is left first, or turns out to be gone.
    pub async fn persist<T, Tried: Future<Output = Result<T, impl Into<anyhow::Error>>>>(
        &self,
        mut attempt: impl FnMut() -> Tried,
    ) -> Option<T> {
        let (mut backoff, mut errors) = (Backoff::default(), ErrorLogLimiter::new("can't read or store a batch"));
        loop {
            match attempt().await.map_err(Into::into) {
                Ok(value) => return Some(value),
                Err(error) if matches!(error.downcast_ref(), Some(BatchError::Gone)) => self.leave.cancel(),
                Err(error) => errors.note(Err(error)),
            }
            self.leave.run_until_cancelled(sleep(backoff.next())).await?;
        }
    }
}

/// A sentence without its full stop, to go in brackets.
pub(super) fn clause(sentence: &str) -> &str {
    sentence.trim_end_matches('.')
}

impl InMemory {
    pub fn bytes(&self) -> usize {
        self.share.amount()
    }
}

impl Drop for InMemory {
    fn drop(&mut self) {
        self.job.state.lock().bytes_in_memory -= self.bytes();
        self.job.wake.notify_one();
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // The line would have no result, so a new job takes the batch up.
        self.job.leave_unless(!std::thread::panicking());
        self.job.state.lock().lines_in_flight -= 1;
        self.job.wake.notify_one();
    }
}
