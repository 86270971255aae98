//! Ending the holds of a slice's lines, and storing their results. All of it can be done again after a crash.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use tokio_util::io::StreamReader;

use super::job::Job;
use crate::batches::{InputLine, LineResult, Lines, Slice, SlicedLine, Unrun};
use crate::events::{Event, Hold, Settlement};
use crate::gateway::{lost_line, read_vendor_answer};
use crate::ledger;
use crate::meter::settle_durable;
use crate::provider::{
    BatchClient, BatchFailure, MAX_REPLY_BYTES, VendorBatch, VendorEnd, VendorOutcome, VendorResult,
};
use crate::types::{RowId, Subject};

/// Results are stored, and holds ended, in groups of this many or of this size.
pub(super) const RESULTS_PER_GROUP: usize = 256;
const BYTES_PER_GROUP: usize = 1 << 20;

/// A line, and what its vendor says of it. With `None`, it may have run, but has no answer.
type EndedLine = (SlicedLine, Option<VendorOutcome>);

/// Reads the results of a slice that has ended. `None` if the batch is left first.
pub(super) async fn collect(
    job: &Job,
    client: BatchClient<'_>,
    slice: &Slice,
    (batch, mut end): (&VendorBatch, VendorEnd),
) -> Option<Result<(), BatchFailure>> {
    let _turn = job.leave.run_until_cancelled(job.shared.long_reads.take(&job.principal())).await?;
    let mut open = HashMap::from_iter(slice.lines.iter().map(|line| (line.hold, *line)));
    let (mut group, mut bytes) = (Vec::new(), 0);
    for path in client.result_paths(batch) {
        let mut lines = match job.leave.run_until_cancelled(client.download(&path)).await? {
            Ok(parts) => Lines::new(StreamReader::new(parts), MAX_REPLY_BYTES),
            Err(failure) => return Some(Err(failure)),
        };
        loop {
            let line = match job.leave.run_until_cancelled(lines.next()).await? {
                Ok(Some(line)) => line.bytes,
                Ok(None) => break,
                Err(_) => return Some(Err(BatchFailure::InDoubt)),
            };
            match VendorResult::parse(&line) {
                Some(VendorResult { custom_id, outcome }) => {
                    group.extend(custom_id.and_then(|id| open.remove(&id)).map(|line| (line, Some(outcome))));
                }
                // It may be the answer to any line that is missing.
                None => end = VendorEnd::Whole,
            }
            bytes += line.len();
            if group.len() >= RESULTS_PER_GROUP || bytes >= BYTES_PER_GROUP {
                end_lines(job, Some((slice, client)), std::mem::take(&mut group)).await?;
                bytes = 0;
            }
        }
    }
    let missing = || match end {
        VendorEnd::Cancelled => Some(VendorOutcome::Cancelled),
        VendorEnd::Expired => Some(VendorOutcome::Expired),
        _ => None,
    };
    group.extend(open.into_values().map(|line| (line, missing())));
    end_lines(job, Some((slice, client)), group).await.map(Ok)
}

/// For lines that may have run, but whose results can't be had.
pub(super) async fn give_up(job: &Job, lines: &[SlicedLine]) -> Option<()> {
    end_lines(job, None, lines.iter().map(|line| (*line, None)).collect()).await
}

/// Ends any holds that these lines still have, with no charge and no result.
pub(super) async fn release_holds(job: &Job, lines: &[SlicedLine]) -> Option<()> {
    for lines in lines.chunks(RESULTS_PER_GROUP) {
        release(job, open_holds(job, lines.iter()).await?.into_values()).await?;
    }
    Some(())
}

pub(super) async fn has_open_holds(job: &Job, lines: &[SlicedLine]) -> Option<bool> {
    Some(!open_holds(job, lines.iter()).await?.is_empty())
}

/// Releases the batch's holds that are in no slice. A worker that died while it was gathering has left those.
pub(super) async fn release_orphans(job: &Job, in_slices: &HashSet<RowId>) -> Option<()> {
    let (db, user) = (job.shared.gateway.meter.ledger.db.for_reports(), Subject::User(job.batch.owner.user.clone()));
    let (db, user, id) = (&db, &user, Some(job.batch.public_id()));
    let holds =
        job.persist(|| async move { ledger::durable_holds(&mut db.pool().acquire().await?, user).await }).await?;
    let is_orphan = |hold: &Arc<Hold>| {
        hold.call().request.record.as_ref().is_some_and(|record| record.batch == id) && !in_slices.contains(&hold.id())
    };
    let orphans = Vec::from_iter(holds.into_iter().filter_map(as_hold).filter(is_orphan));
    if !orphans.is_empty() {
        // A write proves that the batch is still this worker's. Otherwise these may be the live holds of the next.
        job.record([]).await.then_some(())?;
    }
    release(job, orphans.into_iter()).await
}

async fn release(job: &Job, holds: impl Iterator<Item = Arc<Hold>>) -> Option<()> {
    settle(job, holds.map(|hold| (hold.clone(), never_ran(&hold))).collect()).await
}

async fn end_lines(job: &Job, source: Option<(&Slice, BatchClient<'_>)>, mut lines: Vec<EndedLine>) -> Option<()> {
    while !lines.is_empty() {
        let group = lines.split_off(lines.len().saturating_sub(RESULTS_PER_GROUP));
        let mut holds = open_holds(job, group.iter().map(|(line, _)| line)).await?;
        let (mut results, mut settlements) = (Vec::new(), Vec::new());
        // A line whose hold has ended has its result already.
        for (place, hold, outcome) in
            group.into_iter().filter_map(|(line, it)| Some((line.place, holds.remove(&line.hold)?, it)))
        {
            let line = job.persist(|| job.read_line(place)).await?.map(|line| line.bytes).unwrap_or_default();
            let input = InputLine::parse(job.batch.api, &line).ok();
            let custom_id = input.as_ref().map_or("", |input| &input.custom_id);
            let answered =
                |(settlement, reply)| (settlement, LineResult::of_reply(&job.batch, place.index, custom_id, reply));
            let unrun = |why, cause| (never_ran(&hold), job.unrun(place.index, custom_id, (why, cause)));
            let (settlement, result) = match outcome.zip(source) {
                Some((VendorOutcome::Answered(answer), (slice, client))) => {
                    let (sent, request) =
                        ((&job.batch, slice, client.endpoint), input.as_ref().map(|it| line.slice_ref(it.body)));
                    answered(read_vendor_answer(&job.shared.gateway, sent, &hold, request, answer).await)
                }
                Some((VendorOutcome::Cancelled, _)) => unrun(Unrun::Cancelled, "it was cancelled at the provider"),
                Some((VendorOutcome::Expired, _)) => unrun(Unrun::Expired, "the provider's window ended"),
                None => answered(lost_line(&job.batch, &hold)),
            };
            results.push(result);
            settlements.push((hold, settlement));
        }
        job.record(results).await.then_some(())?;
        settle(job, settlements).await?;
    }
    Some(())
}

async fn open_holds(job: &Job, lines: impl Iterator<Item = &SlicedLine>) -> Option<HashMap<RowId, Arc<Hold>>> {
    let (db, ids) = (job.shared.gateway.meter.ledger.db.for_reports(), Vec::from_iter(lines.map(|line| line.hold)));
    let holds = job.persist(|| ledger::open_holds(&db, &ids)).await?;
    Some(holds.into_iter().filter_map(as_hold).map(|hold| (hold.id(), hold)).collect())
}

async fn settle(job: &Job, settlements: Vec<(Arc<Hold>, Settlement)>) -> Option<()> {
    if settlements.is_empty() {
        return Some(());
    }
    let (meter, policy) = (&job.shared.gateway.meter, job.shared.gateway.settings.current().policy.clone());
    job.persist(|| settle_durable(meter, &policy, &settlements)).await?;
    // The slice is deleted next, and from then on only these rows show that its holds have ended.
    job.persist(|| meter.ledger.flush_to_sql()).await
}

fn never_ran(hold: &Hold) -> Settlement {
    let mut settlement = hold.if_interrupted.cancelled();
    (settlement.result.attempts, settlement.result.limit) = (0, None);
    settlement
}

fn as_hold(event: Event) -> Option<Arc<Hold>> {
    if let Event::Hold(hold) = event { Some(hold) } else { None }
}
