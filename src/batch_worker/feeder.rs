//! Admitting a batch's lines, one at a time. So however many lines a batch has, only one waits on a limit.

use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashSet;
use tokio::time::{Instant, sleep_until};

use super::backoff::Backoff;
use super::gathering::Gathering;
use super::hooks::Hooks;
use super::job::{InMemory, Job, Running, clause};
use super::state::PendingLine;
use crate::alerts::Trigger;
use crate::batches::{BatchError, InputLine, LinePlace, LineReply, LineResult, Lines, RawLine, Unrun, WaitKind};
use crate::config::BatchStorage;
use crate::facts::Batching;
use crate::gateway::{AdmittedLine, Obstacle, PlainLine};
use crate::limits::LimitExceeded;

/// No line starts while this much of the batch is in flight, or in slices that are being sent.
const MAX_BYTES_BEING_SENT: usize = 2_000_000;
/// A line that the provider fails this often gets the failure as its result.
const MAX_FAILURES: u8 = 3;
/// A line that doesn't fit a budget is put aside, since the next may be smaller. After so many in a row the batch waits.
const MAX_MISFITS_IN_A_ROW: u32 = 16;
/// Results may take a user to this many times `max_stored_per_user`. That is checked this often on the way to it.
const RESULTS_PAST_BOUND: i64 = 4;
const CHECKS_OF_STORAGE: i64 = 16;

struct Feeder<'a> {
    job: &'a Arc<Job>,
    /// The lines that haven't been tried yet. `None` once they all have.
    untried: Option<Lines>,
    in_slices: &'a HashSet<u32>,
    gathering: Gathering<'a>,
    misfits: u32,
    /// The bytes of its results when there was last found to be room for more.
    stored_when_checked: i64,
    /// For the wait on a budget or an account.
    backoff: Backoff,
}

/// Returns when each line has its result, or no more are to start. `in_slices` are lines that a vendor has already.
pub(super) async fn feed(job: &Arc<Job>, in_slices: &HashSet<u32>) {
    let untried = Some(job.batches().lines_from(&job.batch.input_file, LinePlace::default()));
    let mut feeder = Feeder {
        job,
        untried,
        in_slices,
        gathering: Gathering::new(job),
        misfits: 0,
        stored_when_checked: 0,
        backoff: <_>::default(),
    };
    while feeder.step().await.is_some() {}
    feeder.gathering.release().await;
}

impl Feeder<'_> {
    /// Tries one line, or waits until there may be one to try. `None` when the feeding is over.
    async fn step(&mut self) -> Option<()> {
        let job = self.job;
        job.shared.keep_pace_with_ledger().await;
        self.wait_for_storage().await?;
        self.wait_for_room().await?;
        let Some((pending, line)) = self.next_line().await? else { return self.wait_for_lines_under_way().await };
        let Ok(InputLine { custom_id, body, .. }) = InputLine::parse(job.batch.api, &line.bytes) else {
            return Some(());
        };
        let Some(memory) = job.keep_in_memory(line.bytes.len()) else {
            self.gathering.send();
            return self.wait_out(pending, Obstacle::Outage("Too many lines are in memory.".to_owned())).await;
        };
        match self.admit(pending, line.bytes.slice_ref(body)).await {
            Ok(AdmittedLine::Plain(line)) => self.start(*line, pending, custom_id, memory).await,
            Ok(AdmittedLine::Sliced(call)) => self.gathering.add(pending.place, *call, memory),
            Ok(AdmittedLine::Refused(reply)) => {
                let running = job.begin_line(memory);
                job.shared.tasks.spawn(async move { record(&running, pending, &custom_id, *reply).await });
            }
            Err(obstacle) => {
                drop((line, memory));
                return self.wait_out(pending, obstacle).await;
            }
        }
        (self.misfits, self.backoff) = <_>::default();
        Some(())
    }

    async fn wait_for_room(&mut self) -> Option<()> {
        let job = self.job;
        // A clock that has passed the window's end must not let one more line by.
        job.expire_if_due();
        while !job.halt.is_cancelled() {
            let (has_room, resume_at) = {
                let state = job.state.lock();
                let being_sent = state.bytes_in_memory - self.gathering.bytes();
                (state.lines_in_flight < state.window && being_sent < MAX_BYTES_BEING_SENT, state.resume_at)
            };
            match resume_at.filter(|&resume_at| Instant::now() < resume_at) {
                Some(resume_at) => self.wait(sleep_until(resume_at)).await?,
                None if !has_room => self.wait(job.wake.notified()).await?,
                None if self.gathering.has_room() => return Some(()),
                None => self.wait_for_vendor().await?,
            }
        }
        None
    }

    /// The inner `None` is for when no line is ready to be tried.
    async fn next_line(&mut self) -> Option<Option<(PendingLine, RawLine)>> {
        let job = self.job;
        while let Some(lines) = &mut self.untried {
            let from = lines.place();
            match lines.next().await {
                Ok(Some(RawLine { place, .. }))
                    if self.in_slices.contains(&place.index) || job.state.lock().is_done(place.index) => {}
                Ok(Some(line)) => return Some(Some((PendingLine { place: line.place, ..<_>::default() }, line))),
                Ok(None) => self.untried = None,
                Err(_) => {
                    job.persist(|| job.read_line(from)).await?;
                    *lines = job.batches().lines_from(&job.batch.input_file, from);
                }
            }
        }
        loop {
            let Some(pending) = job.state.lock().again.pop_front() else { return Some(None) };
            if let Some(line) = job.persist(|| job.read_line(pending.place)).await? {
                return Some(Some((pending, line)));
            }
        }
    }

    async fn admit(&mut self, pending: PendingLine, body: Bytes) -> Result<AdmittedLine, Obstacle> {
        let (job, hooks) = (self.job, Hooks::new(self.job));
        let may_slice = !pending.must_be_plain && job.state.lock().vendor_room > 0;
        let admitting =
            job.caller.admit(body, if may_slice { Batching::InSlice } else { Batching::Plain }, hooks.clone());
        let admitted = self.gathering.during(admitting, || hooks.is_on_holds()).await;
        // A recovery is over only once a line has been answered.
        if let Some(kind) =
            job.waits_for().filter(|&kind| kind != WaitKind::Recovery && admitted.is_ok() && !hooks.has_waited())
        {
            job.end_wait(kind);
        }
        admitted
    }

    async fn start(&mut self, line: PlainLine, pending: PendingLine, custom_id: String, memory: InMemory) {
        let (job, principal) = (self.job, self.job.principal());
        // Without a turn, the batch is halted, and the line only ends its hold.
        let (turn, running) = (self.wait(job.shared.lines_in_flight.take(&principal)).await, job.begin_line(memory));
        job.shared.tasks.spawn(async move {
            let (is_last_try, began) = (pending.failures + 1 == MAX_FAILURES, running.job.now());
            match line.run(is_last_try, |reply| record(&running, pending, &custom_id, reply)).await {
                Ok(()) => running.job.note_line_answered(running.job.now().since(began)),
                Err(obstacle) => meet(&running.job, pending, obstacle),
            }
            drop(turn);
        });
    }

    async fn wait_out(&mut self, pending: PendingLine, obstacle: Obstacle) -> Option<()> {
        let job = self.job;
        let wait = match &obstacle {
            // The rest of the file may have lines of other models.
            Obstacle::Budget(refusal) if refusal.is_for_model && self.untried.is_some() => None,
            Obstacle::Budget(refusal) => {
                self.misfits += 1;
                let has_others = self.untried.is_some() || self.misfits as usize <= job.state.lock().again.len();
                (self.misfits >= MAX_MISFITS_IN_A_ROW || !has_others).then(|| note_stuck(job, refusal))
            }
            Obstacle::Account(cause) => {
                Some((WaitKind::Account, format!("a change to its account ({})", clause(cause))))
            }
            _ => None,
        };
        meet(job, pending, obstacle);
        match wait {
            Some((kind, text)) => self.wait_for_change(kind, text).await,
            None => Some(()),
        }
    }

    async fn wait_for_change(&mut self, kind: WaitKind, text: String) -> Option<()> {
        self.gathering.send();
        self.job.note_wait(kind, text);
        // An adjustment binds a moment after it is seen, so each change is followed by a few more tries.
        let pause = self.backoff.next();
        if self.wait(tokio::time::timeout(pause, self.job.limits_changed.notified())).await?.is_ok() {
            (self.misfits, self.backoff) = <_>::default();
        }
        Some(())
    }

    /// Results are paid for, so they may take a user past the bound on uploads, but not without end.
    async fn wait_for_storage(&mut self) -> Option<()> {
        let (job, bounds) = (self.job, self.job.shared.gateway.settings.current().config.batches);
        let stored = {
            let progress = &job.state.lock().progress;
            progress.output_bytes + progress.error_bytes
        };
        if stored - self.stored_when_checked <= bounds.max_bytes_per_user / CHECKS_OF_STORAGE {
            return Some(());
        }
        let bounds =
            BatchStorage { max_bytes_per_user: bounds.max_bytes_per_user.saturating_mul(RESULTS_PAST_BOUND), ..bounds };
        while job.state.lock().has_lines_to_start() {
            let Err(BatchError::Full(_)) = job.batches().check_room(&job.batch.owner.user, 0, bounds).await else {
                self.stored_when_checked = stored;
                break;
            };
            let text = "room to store its results, once some files are deleted";
            self.wait_for_change(WaitKind::Account, text.to_owned()).await?;
        }
        Some(())
    }

    /// Any of them may yet come back to be tried again.
    async fn wait_for_lines_under_way(&mut self) -> Option<()> {
        self.gathering.send();
        let (lines_in_flight, slices, has_more) = {
            let state = self.job.state.lock();
            (state.lines_in_flight, state.slices, !state.again.is_empty())
        };
        match (lines_in_flight, slices) {
            _ if has_more => Some(()),
            (0, 0) => None,
            (0, _) => self.wait_for_vendor().await,
            _ => self.wait(self.job.wake.notified()).await,
        }
    }

    async fn wait_for_vendor(&mut self) -> Option<()> {
        self.gathering.send();
        if self.job.waits_for() != Some(WaitKind::Recovery) {
            self.job.note_wait(WaitKind::Vendor, "the provider's batch API".to_owned());
        }
        self.wait(self.job.wake.notified()).await
    }

    /// `None` if the batch is halted first.
    async fn wait<T>(&mut self, awaited: impl Future<Output = T>) -> Option<T> {
        self.gathering.during(self.job.halt.run_until_cancelled(awaited), || false).await
    }
}

async fn record(Running { job, .. }: &Running, pending: PendingLine, custom_id: &str, reply: LineReply) {
    job.record([LineResult::of_reply(&job.batch, pending.place.index, custom_id, reply)]).await;
}

/// Puts a line aside, to be tried again.
fn meet(job: &Job, mut pending: PendingLine, obstacle: Obstacle) {
    pending.failures += u8::from(matches!(obstacle, Obstacle::Failed(_)));
    job.state.lock().again.push_back(pending);
    match obstacle {
        Obstacle::Outage(cause) | Obstacle::Failed(cause) => job.note_setback(&cause),
        // The next try finds out whether a key in the config has only been rotated.
        Obstacle::Revoked if job.batch.submission.is_key_configured || job.batch.submission.token.is_some() => {
            job.slow_down()
        }
        Obstacle::Revoked => job.stop(Unrun::Cancelled, "the key that made its batch was revoked or has expired"),
        Obstacle::Budget(_) | Obstacle::Account(_) | Obstacle::Withdrawn => {}
    }
}

/// Raises the alert, and has the job woken at the budget's reset.
fn note_stuck(job: &Job, refusal: &LimitExceeded) -> (WaitKind, String) {
    job.state.lock().resets_at = refusal.resets_at;
    job.shared.gateway.meter.alerts.note(&Trigger::BatchStuck { batch: &job.current(), refusal });
    let helpful_reset = refusal.resets_at.filter(|_| refusal.used > 0);
    let reset = helpful_reset.map(|reset| format!(", or its reset at {reset}")).unwrap_or_default();
    (WaitKind::Budget, format!("a top-up of the budget `{}`{reset}", refusal.limit))
}
