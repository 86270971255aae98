//! A model of `src/batch_worker`, with its reads and writes in the same order, on the real replica.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use spendgate::counters::replica::FleetLedger;
use spendgate::events::{Event, Settlement};
use spendgate::types::RowId;
use tokio::time::{Instant, sleep};

use crate::batches::{self, Batch, Claim, LineResult, Slice, Submission};
use crate::callers::{self, HeldCall};
use crate::database::is_durable;
use crate::process::Process;
use crate::world::{Sabotage, Server, World};

const POLL_PERIOD: Duration = Duration::from_millis(500);
/// A slice that the vendor doesn't list this long after its reply was lost is taken not to have arrived.
const TIME_TO_APPEAR: Duration = Duration::from_secs(10);

/// One batch while this process works on it.
struct Job {
    process: Arc<Process>,
    claim: Claim,
    submission: Arc<Submission>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The batch has changed hands.
    must_leave: bool,
    is_over: bool,
    done: BTreeSet<usize>,
    pending: VecDeque<usize>,
    /// Slices and plain lines.
    under_way: usize,
}

/// Claims batches, starts a job for each, and has those leave whose claims have gone.
pub async fn run_batches(process: Arc<Process>) {
    let (name, mut jobs) = (process.clock.new_id(), BTreeMap::<usize, Arc<Job>>::new());
    loop {
        if let Some(claims) = process.link.call(Server::Database, move |it| batches::claim_unended(it, name)).await {
            for job in jobs.values().filter(|job| claims.iter().all(|(claim, _)| *claim != job.claim)) {
                job.state.lock().must_leave = true;
            }
            jobs.retain(|_, job| !job.state.lock().is_over);
            for (claim, submission) in claims {
                jobs.entry(claim.batch).or_insert_with(|| {
                    let job = Arc::new(Job { process: process.clone(), claim, submission, state: <_>::default() });
                    process.spawn(|_| job.clone().live());
                    job
                });
            }
        }
        sleep(POLL_PERIOD).await;
    }
}

impl Job {
    async fn live(self: Arc<Self>) {
        if self.run_lines().await.is_some() {
            self.write(|batch| batch.has_ended = true).await;
        }
        self.until_idle().await;
        self.state.lock().is_over = true;
    }

    /// Gives every line a result. Here and below, `None` is for a batch that was left first.
    async fn run_lines(self: &Arc<Self>) -> Option<()> {
        self.record([]).await?;
        self.resume().await?;
        self.feed().await;
        self.until_idle().await;
        (!self.must_leave()).then_some(())?;
        self.release_orphans(BTreeSet::new()).await?;
        self.record((0..self.submission.caps.len()).filter(|_| self.has_expired()).map(|index| (index, None))).await
    }

    /// Takes up what an earlier worker left: results, slices, and holds that never reached a slice.
    async fn resume(self: &Arc<Self>) -> Option<()> {
        let place = self.claim.batch;
        let results = self.sql(move |world| world.database.batches[place].results.clone()).await?;
        let slices = self.sql(move |world| world.database.batches[place].slices.clone()).await?;
        let lines = || slices.values().flat_map(|slice| slice.lines.iter());
        self.release_orphans(lines().map(|(_, held)| held.hold.id()).collect()).await?;
        {
            let state = &mut *self.state.lock();
            state.done = results.iter().map(|result| result.index).collect();
            let is_pending = |index: &usize| !state.done.contains(index) && lines().all(|line| line.0 != *index);
            state.pending = (0..self.submission.caps.len()).filter(is_pending).collect();
        }
        let resends = self.is_sabotaged(Sabotage::ResendSlices);
        for slice in slices.into_values() {
            self.note("slice taken over");
            let vendor_batch = slice.vendor_batch.filter(|_| !resends);
            self.start(self.clone().follow(Slice { vendor_batch, ..slice }, resends));
        }
        Some(())
    }

    /// Admits one line at a time, until each has its result or no more are to start.
    async fn feed(self: &Arc<Self>) {
        let (Submission { user, batching, caps, lines_per_slice, .. }, mut gathered) = (&*self.submission, Vec::new());
        while !self.is_halted() {
            let next = self.state.lock().pending.pop_front();
            if let Some(index) = next {
                match callers::admit_line(&self.process, *user, caps[index], *batching, Some(self.claim.batch)).await {
                    Some(held) if held.hold.call().is_durable => gathered.push((index, held)),
                    Some(held) => self.start(self.clone().run_plain(index, held)),
                    None => {
                        self.state.lock().pending.push_back(index);
                        self.send(&mut gathered);
                        sleep(POLL_PERIOD).await;
                    }
                }
                if gathered.len() >= *lines_per_slice {
                    self.send(&mut gathered);
                }
            } else {
                self.send(&mut gathered);
                if self.state.lock().under_way == 0 {
                    break;
                }
                sleep(POLL_PERIOD).await;
            }
        }
        self.release_holds(&gathered).await;
    }

    async fn run_plain(self: Arc<Self>, index: usize, held: HeldCall) -> Option<()> {
        let (process, id) = (&self.process, held.hold.id());
        if self.is_halted() {
            process.replica.release(&held.hold).await;
            return None;
        }
        let (settlement, duration) = {
            let world = &mut *process.link.world.lock();
            batches::note_billed_line(world, self.claim, index, id);
            (held.bill(world, process), world.millis(0..1500))
        };
        sleep(duration).await;
        process.link.world.lock().auditor.note_answer(id);
        let recorded = self.record([(index, Some(id))]).await;
        process.replica.settle(settlement.into(), &held.limits).await;
        recorded
    }

    fn send(self: &Arc<Self>, gathered: &mut Vec<(usize, HeldCall)>) {
        if !gathered.is_empty() {
            let (id, lines) = (self.process.clock.new_id(), std::mem::take(gathered).into());
            self.start(self.clone().follow(Slice { id, lines, vendor_batch: None }, true));
        }
    }

    /// One slice, to its end. Only the worker that gathered it has its lines, and `can_send` it.
    async fn follow(self: Arc<Self>, mut slice: Slice, can_send: bool) -> Option<()> {
        let (id, mut is_in_doubt) = (slice.id, !can_send);
        while slice.vendor_batch.is_none() {
            if is_in_doubt {
                slice.vendor_batch = self.search(id).await?;
            }
            if slice.vendor_batch.is_none() {
                if !can_send || self.is_halted() || self.store(&slice).await.is_none() {
                    return self.take_back(&slice).await;
                }
                let (process, claim, sent) = (self.process.clone(), self.claim, slice.clone());
                let create = move |world: &mut World| batches::take_slice(world, &process, claim, &sent);
                (slice.vendor_batch, is_in_doubt) = (self.process.link.call(Server::Vendor, create).await, true);
            }
            if slice.vendor_batch.is_some() {
                self.store(&slice).await?;
            }
        }
        let vendor_batch = slice.vendor_batch?;
        let outputs = loop {
            self.pause().await?;
            let poll = self.process.link.call(Server::Vendor, move |world| world.vendor.outputs(vendor_batch));
            if let Some(outputs) = poll.await.flatten() {
                break outputs;
            }
        };
        self.collect(&slice, &outputs).await?;
        self.write(move |batch| _ = batch.slices.remove(&id)).await
    }

    /// The inner `None` is for a slice that the vendor doesn't have.
    async fn search(&self, slice: RowId) -> Option<Option<usize>> {
        let began = Instant::now();
        loop {
            let is_last = began.elapsed() >= TIME_TO_APPEAR;
            match self.process.link.call(Server::Vendor, move |world| world.vendor.find(slice)).await {
                Some(found) if found.is_some() || is_last => {
                    self.note(if found.is_some() { "slice found" } else { "slice never arrived" });
                    return Some(found);
                }
                _ => self.pause().await?,
            }
        }
    }

    /// Stores the results, and only then ends the holds. A line whose hold has ended has its result already.
    async fn collect(&self, slice: &Slice, outputs: &BTreeMap<RowId, u64>) -> Option<()> {
        let (mut results, mut ends) = (Vec::new(), Vec::new());
        for (index, held) in self.still_held(&slice.lines).await? {
            let output = outputs.get(&held.hold.id());
            results.push((*index, output.map(|_| held.hold.id())));
            let never_ran = || held.hold.if_interrupted.cancelled();
            ends.push(output.map_or_else(never_ran, |&tokens| held.settlement(tokens)));
        }
        self.record(results).await?;
        self.settle(ends).await
    }

    /// For a slice that never ran. Its lines may go into another only once it is gone.
    async fn take_back(&self, slice: &Slice) -> Option<()> {
        let id = slice.id;
        self.release_holds(&slice.lines).await?;
        self.write(move |batch| _ = batch.slices.remove(&id)).await?;
        self.state.lock().pending.extend(slice.lines.iter().map(|line| line.0));
        Some(())
    }

    async fn release_holds(&self, lines: &[(usize, HeldCall)]) -> Option<()> {
        let open = self.still_held(lines).await?;
        self.settle(open.iter().map(|(_, held)| held.hold.if_interrupted.cancelled()).collect()).await
    }

    /// Ends the batch's holds that are in no slice. A worker that died while it was gathering has left those.
    async fn release_orphans(&self, in_slices: BTreeSet<RowId>) -> Option<()> {
        let place = self.claim.batch;
        let orphans = self.sql(move |world| {
            let holds = world.database.holds.values().map(|(_, hold)| hold);
            let own = holds.filter(|hold| is_durable(hold) && batches::batch_of(hold) == Some(place));
            let cancel = |hold: &Event| match hold {
                Event::Hold(hold) if !in_slices.contains(&hold.id()) => Some(hold.if_interrupted.cancelled()),
                _ => None,
            };
            Vec::from_iter(own.filter_map(cancel))
        });
        let orphans = orphans.await?;
        // If the batch changed hands before they were read, they may be the next worker's.
        if !orphans.is_empty() && !self.is_sabotaged(Sabotage::ReleaseWithoutClaim) {
            self.record([]).await?;
        }
        orphans.iter().for_each(|_| self.note("orphan hold"));
        self.settle(orphans).await
    }

    async fn still_held<'a>(&self, lines: &'a [(usize, HeldCall)]) -> Option<Vec<&'a (usize, HeldCall)>> {
        if lines.is_empty() {
            return Some(Vec::new());
        }
        let open = self.sql(|world| BTreeSet::from_iter(world.database.holds.keys().copied())).await?;
        Some(lines.iter().filter(|(_, held)| open.contains(&held.hold.id())).collect())
    }

    async fn settle(&self, ends: Vec<Settlement>) -> Option<()> {
        if ends.is_empty() {
            return Some(());
        }
        let policy = self.process.link.world.lock().policy.clone();
        let with_limits = |end: Settlement| {
            let limits = callers::limits_of_call(&policy, self.submission.user, end.call.id.time());
            (Arc::new(end), limits)
        };
        self.process.replica.settle_durable(&Vec::from_iter(ends.into_iter().map(with_limits))).await;
        while self.process.ledger.flush().await.is_err() {
            self.pause().await?;
        }
        Some(())
    }

    /// Stores the results of lines that have none yet. Each is an index, and the call that answered it.
    async fn record(&self, results: impl IntoIterator<Item = (usize, Option<RowId>)>) -> Option<()> {
        let new = results.into_iter().filter(|(index, _)| self.state.lock().done.insert(*index));
        let new = Vec::from_iter(new.map(|(index, call)| LineResult { index, claim: self.claim.number, call }));
        self.write(move |batch| batch.results.extend(&new)).await
    }

    async fn store(&self, slice: &Slice) -> Option<()> {
        let slice = slice.clone();
        self.write(move |batch| _ = batch.slices.insert(slice.id, slice.clone())).await
    }

    /// A write under the claim.
    async fn write(&self, change: impl Fn(&mut Batch) + Clone + Send + 'static) -> Option<()> {
        let (claim, is_answered) = (self.claim, Arc::<AtomicBool>::default());
        // A real write locks the batch's row, so a try that was given up can't land after the next one.
        let is_stale = is_answered.clone();
        let write =
            move |world: &mut World| batches::under(world, claim).filter(|_| !is_stale.load(Relaxed)).map(&change);
        let written = self.sql(write).await?;
        is_answered.store(true, Relaxed);
        self.state.lock().must_leave |= written.is_none();
        written
    }

    /// Tries until SQL answers.
    async fn sql<T: Send + 'static>(&self, request: impl Fn(&mut World) -> T + Clone + Send + 'static) -> Option<T> {
        loop {
            if let Some(answer) = self.process.link.call(Server::Database, request.clone()).await {
                return Some(answer);
            }
            self.pause().await?;
        }
    }

    /// Runs a slice or a plain line in a task of its own.
    fn start(self: &Arc<Self>, work: impl Future<Output = Option<()>> + Send + 'static) {
        self.state.lock().under_way += 1;
        let job = self.clone();
        self.process.spawn(|_| async move {
            work.await;
            job.state.lock().under_way -= 1;
        });
    }

    async fn until_idle(&self) {
        while self.state.lock().under_way > 0 {
            sleep(POLL_PERIOD).await;
        }
    }

    async fn pause(&self) -> Option<()> {
        sleep(POLL_PERIOD).await;
        (!self.must_leave()).then_some(())
    }

    fn must_leave(&self) -> bool {
        self.state.lock().must_leave
    }

    fn has_expired(&self) -> bool {
        Instant::now() >= self.submission.expires_at
    }

    fn is_halted(&self) -> bool {
        self.must_leave() || self.has_expired()
    }

    fn is_sabotaged(&self, sabotage: Sabotage) -> bool {
        self.process.link.world.lock().sabotage == Some(sabotage)
    }

    fn note(&self, what: &'static str) {
        self.process.link.world.lock().note(what, (self.process.link.machine, self.claim));
    }
}
