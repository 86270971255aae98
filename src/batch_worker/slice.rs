//! One slice, from its sending to its end.
//!
//! It is stored before it is sent, and never sent while an earlier try may have arrived. So a crash neither loses a slice
//! nor sends one twice.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::Instant;

use super::job::{InMemory, Job, MAX_LINES_AT_VENDOR, PendingLine};
use super::search::{Finding, Search};
use super::slice_results::{collect, give_up, release_holds};
use crate::batches::Slice;
use crate::config::Provider;
use crate::provider::{BatchClient, BatchFailure, Endpoint, SliceBody, Unavailable, VendorBatch, VendorEnd};
use crate::types::Name;
use crate::vendors::BatchApi;

/// The pause between two requests about a slice is a tenth of the time that it has been followed, within these.
const SHORTEST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_mins(1);
/// A slice is given up if it is this old, or its vendor says that it has no such batch, for so many requests in a row.
const MAX_AGE: Duration = Duration::from_hours(72);
const MAX_FRUITLESS_REQUESTS: u32 = 8;

/// A slice's lines, until the vendor has them.
pub(super) struct UnsentLines {
    pub body: SliceBody,
    pub memory: Vec<InMemory>,
}

/// How a slice ended.
enum End {
    /// Each line has its result, and its hold has ended.
    Collected,
    /// No line ran. They are tried again, as plain calls if the vendor found fault with them.
    Returned { must_be_plain: bool },
    /// The lines may have run, but there will be no results.
    Lost,
}

/// What one request about a slice leads to.
enum Step {
    Ended(End),
    Next,
    Wait,
}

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
    let follower = Follower { job: job.clone(), slice, unsent, search, has_cancelled: false, ended: None };
    follower.count(1);
    job.shared.tasks.spawn(follower.follow());
}

impl Follower {
    /// `None` if the batch is left first.
    async fn follow(mut self) -> Option<()> {
        let (job, began, mut fruitless) = (self.job.clone(), Instant::now(), 0);
        loop {
            let step = match self.provider() {
                Some(provider) => self.step(&provider).await?,
                None => Err(BatchFailure::Unavailable(Unavailable::Unreachable)),
            };
            let is_lost =
                matches!(step, Err(BatchFailure::NotFound)) || job.now().since(self.slice.created_at) > MAX_AGE;
            fruitless = if is_lost { fruitless + 1 } else { 0 };
            match step {
                Ok(Step::Ended(end)) => return self.end(end).await,
                Ok(Step::Next) => continue,
                _ if fruitless >= MAX_FRUITLESS_REQUESTS => return self.end(End::Lost).await,
                Ok(Step::Wait) | Err(_) => {}
            }
            // A batch that begins to stop cuts the pause short, so that the vendor hears of it at once.
            let interruption = if job.halt.is_cancelled() { &job.leave } else { &job.halt };
            let pause = (began.elapsed() / 10).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
            interruption.run_until_cancelled(tokio::time::sleep(pause)).await;
            if job.leave.is_cancelled() && (self.unsent.is_none() || self.search.is_some()) {
                return None;
            }
        }
    }

    async fn step(&mut self, provider: &Provider) -> Option<Result<Step, BatchFailure>> {
        let job = &self.job.clone();
        let client = client_for(job, provider, &self.slice);
        if let Some(search) = &mut self.search {
            match job.leave.run_until_cancelled(search.look(client, &self.slice, job.now())).await? {
                Ok(Finding::Found(id)) => return self.note_sent(id).await,
                Ok(Finding::Absent) => self.search = None,
                unknown => return Some(unknown.map(|_| Step::Wait)),
            }
        }
        match self.slice.vendor_batch.clone() {
            Some(id) => self.poll(client, &id).await,
            None => self.send(client).await,
        }
    }

    async fn send(&mut self, client: BatchClient<'_>) -> Option<Result<Step, BatchFailure>> {
        let (job, returned) = (&self.job, |must_be_plain| Some(Ok(Step::Ended(End::Returned { must_be_plain }))));
        let Some(UnsentLines { body, .. }) = self.unsent.as_ref().filter(|_| !job.halt.is_cancelled()) else {
            return returned(false);
        };
        // This also makes sure, just before each request, that no other replica has taken the batch.
        if job.persist(|| job.batches().store_slice(&job.claim, &self.slice)).await.is_none() {
            return returned(false);
        }
        let (id, file) = (&self.slice.id, self.slice.vendor_file.as_deref());
        let needs_file = self.slice.api == BatchApi::OpenAi && file.is_none();
        let sent = if needs_file { client.upload(id, body).await } else { client.create(id, body, file).await };
        match sent {
            Ok(file) if needs_file => self.slice.vendor_file = Some(file),
            Ok(batch) => return self.note_sent(batch).await,
            Err(BatchFailure::Rejected) => return returned(true),
            Err(BatchFailure::NotFound | BatchFailure::Forbidden) => {
                let (provider, batch) = (self.slice.provider.as_str(), job.batch.public_id());
                tracing::warn!(provider, %batch, "the provider's batch API is missing or closed to our key, so lines go as plain calls");
                job.state.lock().vendor_room = 0;
                return returned(true);
            }
            Err(failure) => {
                self.search = (failure == BatchFailure::InDoubt).then(|| Search::new(job.now()));
                job.note_setback("The provider's batch API is not taking batches just now.");
                return Some(Err(failure));
            }
        }
        Some(Ok(Step::Next))
    }

    async fn note_sent(&mut self, id: Name) -> Option<Result<Step, BatchFailure>> {
        (self.slice.vendor_batch, self.unsent, self.search) = (Some(id), None, None);
        let job = &self.job;
        job.state.lock().setbacks = <_>::default();
        job.wake.notify_one();
        job.persist(|| job.batches().store_slice(&job.claim, &self.slice)).await.map(|()| Ok(Step::Wait))
    }

    async fn poll(&mut self, client: BatchClient<'_>, id: &str) -> Option<Result<Step, BatchFailure>> {
        let job = &self.job;
        let batch = match job.leave.run_until_cancelled(client.get(id)).await? {
            Ok(batch) => batch,
            Err(failure) => return Some(Err(failure)),
        };
        let end = match batch.end() {
            None if !self.has_cancelled && job.state.lock().stop.is_some() => {
                self.has_cancelled = job.leave.run_until_cancelled(client.cancel(id)).await?.is_ok();
                return Some(Ok(if self.has_cancelled { Step::Next } else { Step::Wait }));
            }
            None => return Some(Ok(Step::Wait)),
            Some(VendorEnd::Failed(code)) => End::Returned { must_be_plain: !self.make_slices_smaller(&code) },
            Some(end) => {
                if let Err(failure) = collect(job, client, &self.slice, (&batch, end)).await? {
                    return Some(Err(failure));
                }
                let room = &mut job.state.lock().vendor_room;
                *room = (*room + room.div_ceil(8)).min(MAX_LINES_AT_VENDOR);
                End::Collected
            }
        };
        self.ended = Some(batch);
        Some(Ok(Step::Ended(end)))
    }

    /// OpenAI fails a batch that would pass the tokens that an account may have queued. Returns whether this is such a
    /// failure, and fewer lines at a time may help.
    fn make_slices_smaller(&self, code: &str) -> bool {
        let may_help = {
            let state = &mut *self.job.state.lock();
            let may_help = code.contains("exceeded") && state.progress.at_vendor > 1;
            state.vendor_room = state.vendor_room.min(if may_help { state.progress.at_vendor / 2 } else { u32::MAX });
            may_help
        };
        let (provider, batch) = (self.slice.provider.as_str(), self.job.batch.public_id());
        tracing::warn!(provider, %batch, code, may_help, "the provider failed a slice, so its lines are tried again");
        may_help
    }

    async fn end(self, end: End) -> Option<()> {
        let (job, slice) = (&self.job, &self.slice);
        match end {
            End::Collected => {}
            End::Returned { .. } => release_holds(job, &slice.lines).await?,
            End::Lost => give_up(job, &slice.lines).await?,
        }
        // The lines may go into another slice only once this one is gone.
        job.persist(|| job.batches().delete_slice(&job.claim, slice)).await?;
        if let End::Returned { must_be_plain } = end {
            let again = slice.lines.iter().map(|line| PendingLine { place: line.place, failures: 0, must_be_plain });
            job.state.lock().again.extend(again);
        }
        let provider = self.provider()?;
        job.leave
            .run_until_cancelled(
                client_for(job, &provider, slice).delete(slice.vendor_file.as_ref(), self.ended.as_ref()),
            )
            .await
    }

    /// `None` if it has left the config.
    fn provider(&self) -> Option<Arc<Provider>> {
        self.job.shared.gateway.settings.current().config.providers.get(&self.slice.provider).cloned()
    }

    /// Counts the slice in, with 1, or out, with -1.
    fn count(&self, sign: i32) {
        let (job, lines) = (&self.job, sign * self.slice.lines.len() as i32);
        job.shared.lines_at_vendors.fetch_add(lines.cast_unsigned(), Relaxed);
        let state = &mut *job.state.lock();
        state.slices = state.slices.wrapping_add_signed(sign as isize);
        state.progress.at_vendor = state.progress.at_vendor.wrapping_add_signed(lines);
        job.is_dirty.notify_one();
        job.wake.notify_one();
    }
}

impl Drop for Follower {
    fn drop(&mut self) {
        self.job.leave_unless(!std::thread::panicking());
        self.count(-1);
    }
}

fn client_for<'a>(job: &'a Job, provider: &'a Provider, slice: &Slice) -> BatchClient<'a> {
    // A key that has been replaced was most likely replaced by one of the same project.
    let endpoint = Endpoint { provider, key: provider.find_key(slice.key).unwrap_or(0), model: None };
    BatchClient { providers: &job.shared.gateway.providers, endpoint, api: slice.api, headers: &job.caller.headers }
}
