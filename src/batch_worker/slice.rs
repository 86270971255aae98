//! One slice, from its sending to its end.
//!
//! It is stored before it is sent, and never sent while an earlier try may have arrived. So a crash neither loses a slice
//! nor sends one twice. Each step returns `None` if the batch is left first, and the next worker then does it again.

use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::job::{InMemory, Job};
use super::search::{Finding, Search};
use super::slice_results::{collect, give_up, has_open_holds, release_holds};
use super::state::PendingLine;
use crate::batches::{Slice, WaitKind};
use crate::config::Provider;
use crate::provider::{BatchClient, BatchFailure, Endpoint, SliceBody, Unavailable, VendorBatch, VendorEnd};
use crate::types::{Name, Time};
use crate::vendors::BatchApi;

/// The pause between two requests about a slice is a tenth of the time that it has been followed, within these.
const SHORTEST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_mins(1);
/// A slice is given up once its vendor has said for this long that there is no such batch or file.
const MAX_TIME_MISSING: Duration = Duration::from_hours(1);
/// It is also given up at this age. That takes a few requests, so that a long stop of the gateway gives none up.
const MAX_AGE: Duration = Duration::from_hours(72);
const MAX_REQUESTS_PAST_MAX_AGE: u32 = 20;
const NO_PROVIDER: BatchFailure = BatchFailure::Unavailable(Unavailable::Unreachable);

/// A slice's lines, until the vendor has them.
pub(super) struct UnsentLines {
    pub body: SliceBody,
    pub _memory: Vec<InMemory>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum End {
    /// A line that has no result by now never ran, and is tried again.
    Done,
    /// The vendor found fault with the slice, so its lines are sent as plain calls.
    TurnedDown,
    /// The lines may have run, but there will be no results.
    Lost,
}

/// What a request about a slice leads to: its end, or another request after a pause.
type Step = ControlFlow<End, Option<BatchFailure>>;

struct Follower {
    job: Arc<Job>,
    slice: Slice,
    /// `None` once it is sent, and for a slice that an earlier worker left.
    unsent: Option<UnsentLines>,
    /// Set while it isn't known whether the vendor has the slice.
    search: Option<Search>,
    has_cancelled: bool,
    /// The vendor's batch, once that has ended.
    ended: Option<VendorBatch>,
}

/// Follows the slice in a task of its own.
pub(super) fn follow_slice(job: &Arc<Job>, slice: Slice, unsent: Option<UnsentLines>) {
    let search = (unsent.is_none() && slice.vendor_batch.is_none()).then(|| Search::new(job.now()));
    job.add_slice(&slice);
    let follower = Follower { job: job.clone(), slice, unsent, search, has_cancelled: false, ended: None };
    job.shared.tasks.spawn(follower.follow());
}

impl Follower {
    async fn follow(mut self) -> Option<()> {
        let (job, began) = (self.job.clone(), Instant::now());
        let (mut last_failure, mut missing_since, mut past_max_age) = (None, None::<Time>, 0);
        loop {
            let failure = match self.step().await? {
                Break(end) => return self.end(end).await,
                Continue(failure) => failure,
            };
            if std::mem::replace(&mut last_failure, failure) != failure {
                self.report(failure);
            }
            let now = job.now();
            missing_since = missing_since.or(Some(now)).filter(|_| failure == Some(BatchFailure::NotFound));
            past_max_age += u32::from(now.since(self.slice.created_at) > MAX_AGE);
            if missing_since.is_some_and(|since| now.since(since) >= MAX_TIME_MISSING)
                || past_max_age > MAX_REQUESTS_PAST_MAX_AGE
            {
                self.warn("gave up on a slice, so its holds are at the provider's risk", "");
                return self.end(End::Lost).await;
            }
            // A batch that begins to stop cuts the pause short, so that the vendor hears of it at once.
            let interruption = if job.halt.is_cancelled() { &job.leave } else { &job.halt };
            interruption.run_until_cancelled(sleep((began.elapsed() / 10).clamp(SHORTEST_PAUSE, LONGEST_PAUSE))).await;
            (!job.leave.is_cancelled()).then_some(())?;
        }
    }

    async fn step(&mut self) -> Option<Step> {
        let is_surely_unsent = self.search.is_none() && self.slice.vendor_batch.is_none();
        let Some(provider) = self.provider() else {
            return Some(if is_surely_unsent { Break(End::Done) } else { Continue(Some(NO_PROVIDER)) });
        };
        let job = &self.job.clone();
        let client = client_for(job, &provider, &self.slice);
        if let Some(search) = &mut self.search {
            let others = job.persist(|| job.batches().vendor_batches()).await?;
            match job.leave.run_until_cancelled(search.look(client, &self.slice, &others, job.now())).await? {
                Ok(Finding::Found(id)) => self.note_sent(id).await?,
                Ok(Finding::Absent) => self.search = None,
                unknown => return Some(Continue(unknown.err())),
            }
        }
        match self.slice.vendor_batch.clone() {
            Some(id) => self.poll(client, &id).await,
            None => self.send(client).await,
        }
    }

    async fn send(&mut self, client: BatchClient<'_>) -> Option<Step> {
        let job = &self.job.clone();
        let failure = loop {
            let Some(UnsentLines { body, .. }) = self.unsent.as_ref().filter(|_| !job.halt.is_cancelled()) else {
                return Some(Break(End::Done));
            };
            // This also makes sure, just before each request, that no other replica has taken the batch.
            if job.persist(|| job.batches().store_slice(&job.claim, &self.slice)).await.is_none() {
                return Some(Break(End::Done));
            }
            let (id, file) = (&self.slice.id, self.slice.vendor_file.as_deref());
            let needs_file = self.slice.api == BatchApi::OpenAi && file.is_none();
            match if needs_file { client.upload(body).await } else { client.create(id, body, file).await } {
                Ok(file) if needs_file => self.slice.vendor_file = Some(file),
                Ok(batch) => return self.note_sent(batch).await.map(|()| Continue(None)),
                Err(failure) => break failure,
            }
        };
        match failure {
            BatchFailure::NotFound | BatchFailure::Forbidden => job.state.lock().vendor_room = 0,
            BatchFailure::Rejected => {}
            BatchFailure::Unavailable(_) | BatchFailure::InDoubt => {
                self.search = (failure == BatchFailure::InDoubt).then(|| Search::new(job.now()));
                job.slow_down();
                return Some(Continue(Some(failure)));
            }
        }
        self.warn(
            "the provider turned a slice down, so its lines go as plain calls, at the full price",
            failure.describe(),
        );
        Some(Break(End::TurnedDown))
    }

    async fn note_sent(&mut self, id: Name) -> Option<()> {
        (self.slice.vendor_batch, self.unsent, self.search) = (Some(id), None, None);
        let job = &self.job;
        job.end_wait(WaitKind::Recovery);
        job.persist(|| job.batches().store_slice(&job.claim, &self.slice)).await
    }

    async fn poll(&mut self, client: BatchClient<'_>, id: &str) -> Option<Step> {
        let job = &self.job.clone();
        let batch = match job.leave.run_until_cancelled(client.get(id)).await? {
            Ok(batch) => batch,
            Err(failure) => return self.after_failure(failure).await,
        };
        let end = match batch.end() {
            None if !self.has_cancelled && job.state.lock().stop.is_some() => {
                let cancelled = job.leave.run_until_cancelled(client.cancel(id)).await?;
                self.has_cancelled = cancelled.is_ok();
                return Some(Continue(cancelled.err()));
            }
            None => return Some(Continue(None)),
            Some(VendorEnd::Failed(code)) => self.after_failed_batch(&code),
            Some(end) => {
                if let Err(failure) = collect(job, client, &self.slice, (&batch, end)).await? {
                    return self.after_failure(failure).await;
                }
                job.note_slice_collected();
                End::Done
            }
        };
        self.ended = Some(batch);
        Some(Break(end))
    }

    /// What is missing may be what an earlier worker deleted, once it had ended every hold.
    async fn after_failure(&self, failure: BatchFailure) -> Option<Step> {
        let is_done = failure == BatchFailure::NotFound && !has_open_holds(&self.job, &self.slice.lines).await?;
        Some(if is_done { Break(End::Done) } else { Continue(Some(failure)) })
    }

    /// OpenAI fails a batch that would pass the tokens that an account may have queued, or that has too many inputs.
    fn after_failed_batch(&self, code: &str) -> End {
        let is_queue_full = code == "token_limit_exceeded";
        if !(is_queue_full || code.contains("exceeded") && self.slice.lines.len() > 1) {
            self.warn("the provider failed a slice, so its lines go as plain calls, at the full price", code);
            return End::TurnedDown;
        }
        self.warn("the provider failed a slice for its size, so fewer lines are sent at a time", code);
        self.job.note_setback("The provider's queue of batches is full.");
        let state = &mut *self.job.state.lock();
        state.vendor_room = state.vendor_room.min((state.progress.at_vendor / 2).max(1));
        End::Done
    }

    async fn end(self, end: End) -> Option<()> {
        let (job, slice) = (&self.job, &self.slice);
        if end == End::Lost { give_up(job, &slice.lines).await } else { release_holds(job, &slice.lines).await }?;
        if let Some(provider) = self.provider() {
            let client = client_for(job, &provider, slice);
            let clean_up = async {
                // If it is running after all, that would be billed with no hold.
                if let (End::Lost, Some(id)) = (end, &slice.vendor_batch) {
                    let _ = client.cancel(id).await;
                }
                client.delete(slice.vendor_file.as_ref(), self.ended.as_ref()).await;
            };
            job.leave.run_until_cancelled(clean_up).await?;
        }
        // The lines may go into another slice only once this one is gone.
        job.persist(|| job.batches().delete_slice(&job.claim, slice)).await?;
        let state = &mut *job.state.lock();
        for line in &slice.lines {
            let pending = PendingLine { place: line.place, failures: 0, must_be_plain: end == End::TurnedDown };
            state.again.extend((!state.is_done(line.place.index)).then_some(pending));
        }
        Some(())
    }

    /// `None` if it has left the config.
    fn provider(&self) -> Option<Arc<Provider>> {
        self.job.shared.gateway.settings.current().config.providers.get(&self.slice.provider).cloned()
    }

    /// Tells the log and the batch's watchers that requests about the slice are failing, or no longer are.
    fn report(&self, failure: Option<BatchFailure>) {
        match failure.map(BatchFailure::describe) {
            Some(cause) => {
                self.warn("a request to the provider's batch API failed, and will be tried again", cause);
                self.job.note_wait(WaitKind::Recovery, format!("the provider's batch API to recover ({cause})"));
            }
            None => self.job.end_wait(WaitKind::Recovery),
        }
    }

    fn warn(&self, message: &str, cause: &str) {
        let (provider, batch) = (self.slice.provider.as_str(), self.job.batch.public_id());
        tracing::warn!(provider, %batch, vendor_batch = self.slice.vendor_batch.as_deref(), cause, "{message}");
    }
}

impl Drop for Follower {
    fn drop(&mut self) {
        self.job.leave_unless(!std::thread::panicking());
        self.job.remove_slice(&self.slice);
    }
}

fn client_for<'a>(job: &'a Job, provider: &'a Provider, slice: &Slice) -> BatchClient<'a> {
    // A key that has been replaced was most likely replaced by one of the same project.
    let endpoint = Endpoint { provider, key: provider.find_key(slice.key).unwrap_or(0), model: None };
    BatchClient { providers: &job.shared.gateway.providers, endpoint, api: slice.api, headers: &job.caller.headers }
}
