//! Gathering held lines into slices, and deciding when to send those.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::{Instant, timeout};

use super::job::{InMemory, Job};
use super::slice::{UnsentLines, follow_slice};
use super::slice_results::release_holds;
use crate::batches::{LinePlace, Slice, SlicedLine};
use crate::gateway::SlicedCall;
use crate::provider::SliceWriter;
use crate::types::{Money, Name};

/// What is gathered is sent when it reaches any of these. The vendors take far more, but a slice is kept in memory.
const MAX_LINES: u32 = 2000;
const MAX_BYTES: usize = 2_000_000;
const MAX_OPEN_SLICES: usize = 16;
const MAX_TIME: Duration = Duration::from_mins(1);
/// It is also sent once the next line has waited this long for room that is held, since these lines may be what hold it.
const PATIENCE_FOR_HOLDS: Duration = Duration::from_millis(250);
const MAX_SLICES_AT_VENDOR: usize = 100;
/// Once all batches together have this many lines at vendors, each gets only one slice at a time.
const MAX_LINES_AT_ALL_VENDORS: u32 = 50_000;

pub(super) struct Gathering<'a> {
    job: &'a Arc<Job>,
    open: Vec<OpenSlice>,
    began: Instant,
    lines: u32,
    bytes: usize,
}

/// A slice has one provider, key, route and model.
struct OpenSlice {
    slice: Slice,
    model: Name,
    writer: SliceWriter,
    memory: Vec<InMemory>,
}

impl<'a> Gathering<'a> {
    pub fn new(job: &'a Arc<Job>) -> Self {
        Self { job, open: Vec::new(), began: Instant::now(), lines: 0, bytes: 0 }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Whether another line may be gathered. A new slice is begun only if there is room for a whole one.
    pub fn has_room(&self) -> bool {
        let state = self.job.state.lock();
        let wanted = if self.lines == 0 { MAX_LINES.min(state.vendor_room) } else { self.lines + 1 };
        let is_crowded = state.slices >= MAX_SLICES_AT_VENDOR
            || self.job.shared.lines_at_vendors.load(Relaxed) >= MAX_LINES_AT_ALL_VENDORS;
        let fits = state.progress.at_vendor + wanted <= state.vendor_room && (state.slices == 0 || !is_crowded);
        fits || state.vendor_room == 0
    }

    pub fn add(&mut self, place: LinePlace, call: SlicedCall, memory: InMemory) {
        let SlicedCall { hold, provider, api, key, model, outgoing } = call;
        let (key, route) = (provider.keys[key].id, outgoing.route);
        let is_its = |OpenSlice { slice, model: its_model, .. }: &OpenSlice| {
            (&slice.provider, slice.key, slice.route, its_model) == (&provider.name, key, route, &model)
        };
        if self.open.is_empty() {
            self.began = Instant::now();
        }
        let index = self.open.iter().position(is_its).unwrap_or(self.open.len());
        if index == self.open.len() {
            let (id, created_at, provider) = (self.job.batches().new_id(), self.job.now(), provider.name.clone());
            let slice = Slice {
                id,
                created_at,
                provider,
                key,
                api,
                route,
                vendor_file: None,
                vendor_batch: None,
                lines: Vec::new(),
                held: Money::ZERO,
            };
            let writer = SliceWriter::new(api, outgoing.path, &slice.id, MAX_BYTES + MAX_BYTES / 4);
            self.open.push(OpenSlice { slice, model, writer, memory: Vec::new() });
        }
        let OpenSlice { slice, writer, memory: its_memory, .. } = &mut self.open[index];
        slice.lines.push(SlicedLine { place, hold: hold.id() });
        slice.held += hold.call().decision.hold;
        self.job.shared.add_held(&self.job.batch.owner.user, hold.call().decision.hold);
        writer.push(hold.id(), &outgoing.body);
        (self.lines, self.bytes) = (self.lines + 1, self.bytes + memory.bytes());
        its_memory.push(memory);
        if self.lines >= MAX_LINES || self.bytes >= MAX_BYTES || self.open.len() >= MAX_OPEN_SLICES || self.is_overdue()
        {
            self.send();
        }
    }

    /// Sends what has been gathered, if anything has.
    pub fn send(&mut self) {
        for OpenSlice { slice, writer, memory, .. } in self.close() {
            follow_slice(self.job, slice, Some(UnsentLines { body: writer.finish(), _memory: memory }));
        }
    }

    /// Awaits the feeder's next step, and sends what has been gathered if that takes long, or `is_on_holds`.
    pub async fn during<T>(&mut self, step: impl Future<Output = T>, is_on_holds: impl Fn() -> bool) -> T {
        let mut step = pin!(step);
        while !self.open.is_empty() {
            match timeout(PATIENCE_FOR_HOLDS, &mut step).await {
                Ok(output) => return output,
                Err(_) if is_on_holds() || self.is_overdue() => self.send(),
                Err(_) => {}
            }
        }
        step.await
    }

    /// Ends the holds of the lines that will not be sent after all. If that fails, the batch's next worker does it.
    pub async fn release(mut self) {
        for open in self.close() {
            release_holds(self.job, &open.slice.lines).await;
        }
    }

    fn close(&mut self) -> Vec<OpenSlice> {
        let held = self.open.iter().map(|open| open.slice.held).sum();
        self.job.shared.add_held(&self.job.batch.owner.user, Money::ZERO - held);
        (self.lines, self.bytes) = (0, 0);
        std::mem::take(&mut self.open)
    }

    fn is_overdue(&self) -> bool {
        self.began.elapsed() >= MAX_TIME
    }
}
