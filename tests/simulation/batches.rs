//! Batches as SQL has them, the vendor's batch API, and the audit of both.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use spendgate::events::Event;
use spendgate::facts::Batching;
use spendgate::types::RowId;
use tokio::time::Instant;

use crate::auditor;
use crate::callers::{CENT, HeldCall};
use crate::process::Process;
use crate::world::World;

/// The vendor's price of a token of output, which is half that of a plain call.
const BATCH_PRICE: i64 = CENT / 1000 / 2;

/// What a caller asked for. It never changes.
#[derive(Debug)]
pub struct Submission {
    pub user: usize,
    pub batching: Batching,
    /// Each line's output cap.
    pub caps: Vec<Option<u64>>,
    pub lines_per_slice: usize,
    pub expires_at: Instant,
}

#[derive(Clone)]
pub struct Batch {
    pub submission: Arc<Submission>,
    /// Its worker, and until when.
    lease: Option<(RowId, Instant)>,
    /// Goes up with each change of hands.
    claim: u32,
    pub slices: BTreeMap<RowId, Slice>,
    /// A set, so that a write can be tried again. Two workers' results for one line are both kept, for the audit.
    pub results: BTreeSet<LineResult>,
    pub has_ended: bool,
}

/// A worker's right to write to one batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Claim {
    pub batch: usize,
    pub number: u32,
}

#[derive(Clone)]
pub struct Slice {
    pub id: RowId,
    /// Each with its index in the batch.
    pub lines: Arc<[(usize, HeldCall)]>,
    /// Its place in `Vendor::batches`. Without one, it may or may not have been sent.
    pub vendor_batch: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LineResult {
    pub index: usize,
    pub claim: u32,
    /// The call that answered it. `None` if it never ran.
    pub call: Option<RowId>,
}

#[derive(Default)]
pub struct Vendor {
    batches: Vec<VendorBatch>,
    /// By batch and index, each call that a line was billed for, with the claim that it was sent under.
    billed: BTreeMap<(usize, usize), Vec<(RowId, u32)>>,
}

struct VendorBatch {
    slice: RowId,
    ends_at: Instant,
    /// The tokens written for each line. One that expired is missing.
    outputs: BTreeMap<RowId, u64>,
}

pub fn submit(world: &mut World, user: usize) {
    let batching = if world.one_in(3) { Batching::Plain } else { Batching::InSlice };
    let (lines, lines_per_slice) = (world.random.usize(2..9), world.random.usize(2..5));
    let caps = (0..lines).map(|_| world.random.choice([Some(100), Some(300), Some(1000), None]).unwrap()).collect();
    let expires_at = Instant::now() + world.millis(3000..10_000);
    world.note("batch", (user, lines, batching == Batching::InSlice));
    let submission = Arc::new(Submission { user, batching, caps, lines_per_slice, expires_at });
    let (slices, results) = <_>::default();
    world.database.batches.push(Batch { submission, lease: None, claim: 0, slices, results, has_ended: false });
}

/// Takes the batches that have no live worker, renews this worker's leases, and lists all that it has.
pub fn claim_unended(world: &mut World, worker: RowId) -> Vec<(Claim, Arc<Submission>)> {
    let (now, mut claims) = (Instant::now(), Vec::new());
    for place in 0..world.database.batches.len() {
        let batch = &mut world.database.batches[place];
        let other = batch.lease.filter(|&(holder, _)| holder != worker);
        if batch.has_ended || other.is_some_and(|(_, until)| now <= until) {
            continue;
        }
        batch.claim += u32::from(other.is_some());
        batch.lease = Some((worker, now + world.settings.lease));
        claims.push((Claim { batch: place, number: batch.claim }, batch.submission.clone()));
        if other.is_some() {
            world.note("batch taken over", place);
        }
    }
    claims
}

/// `None` if the batch has ended or changed hands.
pub fn under(world: &mut World, claim: Claim) -> Option<&mut Batch> {
    Some(&mut world.database.batches[claim.batch]).filter(|batch| batch.claim == claim.number && !batch.has_ended)
}

/// The batch that a hold is for.
pub fn batch_of(hold: &Event) -> Option<usize> {
    let Event::Hold(hold) = hold else { return None };
    hold.call().request.record.as_ref()?.batch.as_ref()?.parse().ok()
}

impl Vendor {
    pub fn find(&self, slice: RowId) -> Option<usize> {
        self.batches.iter().position(|batch| batch.slice == slice)
    }

    /// `None` until the batch has ended.
    pub fn outputs(&self, vendor_batch: usize) -> Option<BTreeMap<RowId, u64>> {
        Some(&self.batches[vendor_batch]).filter(|it| it.ends_at <= Instant::now()).map(|it| it.outputs.clone())
    }
}

/// The vendor takes a slice, and bills the lines that won't expire. Returns its id for it.
pub fn take_slice(world: &mut World, process: &Process, claim: Claim, slice: &Slice) -> usize {
    world.note("slice", (claim, slice.lines.len()));
    if world.vendor.find(slice.id).is_some() {
        world.auditor.fail(format!("a slice of batch {} was sent twice", claim.batch));
    }
    let (expires, mut outputs) = (world.one_in(4), BTreeMap::new());
    for (index, held) in slice.lines.iter() {
        if expires && world.random.bool() {
            world.note("line expired at the vendor", index);
            continue;
        }
        let tokens = held.draw_output(world);
        outputs.insert(held.hold.id(), tokens);
        let event = Event::Settlement(Arc::new(held.settlement(tokens)));
        auditor::note_bill_of(world, process, &event, tokens as i64 * BATCH_PRICE, &held.limits);
        note_billed_line(world, claim, *index, held.hold.id());
    }
    let ends_at = Instant::now() + world.millis(0..4000);
    world.vendor.batches.push(VendorBatch { slice: slice.id, ends_at, outputs });
    world.vendor.batches.len() - 1
}

/// Only a plain line that was in flight when its batch changed hands may be billed again.
pub fn note_billed_line(world: &mut World, claim: Claim, index: usize, call: RowId) {
    let is_plain = world.database.batches[claim.batch].submission.batching == Batching::Plain;
    let earlier = world.vendor.billed.entry((claim.batch, index)).or_default();
    let (is_repeat, is_allowed) = (!earlier.is_empty(), is_plain && earlier.iter().all(|it| it.1 != claim.number));
    earlier.push((call, claim.number));
    if is_repeat && is_allowed {
        world.note("plain line sent again", (claim, index));
    } else if is_repeat {
        world.auditor.fail(format!("line {index} of batch {} was billed twice", claim.batch));
    }
}

/// Each line has one result. A sliced line that was billed has its answer, and a row at exactly its bill.
pub fn check_end(world: &mut World) {
    let mut failures = Vec::new();
    for (place, batch) in world.database.batches.iter().enumerate() {
        failures.extend((!batch.has_ended || !batch.slices.is_empty()).then(|| format!("batch {place} is unfinished")));
        for index in 0..batch.submission.caps.len() {
            let results = Vec::from_iter(batch.results.iter().filter(|it| it.index == index).map(|it| it.call));
            let billed = Vec::from_iter(world.vendor.billed.get(&(place, index)).into_iter().flatten().map(|it| it.0));
            let is_sliced = batch.submission.batching == Batching::InSlice;
            let fault = match results[..] {
                [] => "has no result",
                [_, _, ..] => "has more than one result",
                [Some(call)] if !billed.contains(&call) => "has an answer that no provider gave",
                [None] if is_sliced && !billed.is_empty() => "was billed, and its answer was lost",
                [Some(call)] if is_sliced && !auditor::is_booked_at_its_bill(world, call) => "isn't booked at its bill",
                _ => continue,
            };
            failures.push(format!("line {index} of batch {place} {fault}"));
        }
    }
    failures.into_iter().for_each(|failure| world.auditor.fail(failure));
}
