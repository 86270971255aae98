//! One batch, from its checking to its end. A process may take it up at any point, and may leave it at any.

use std::sync::{Arc, OnceLock};

use foldhash::HashSet;
use tokio_util::sync::CancellationToken;

use super::feeder::feed;
use super::job::Job;
use super::recorder::keep_recording;
use super::shared::Shared;
use super::slice::follow_slice;
use super::slice_results::{RESULTS_PER_GROUP, release_orphans};
use crate::alerts::Trigger;
use crate::batches::{Claim, Filter, InputLine, LineChecker, LineError, LinePlace, Progress, Unrun};

/// The check of a file stops at this many faults.
const MAX_ERRORS: usize = 100;

/// Returns when the batch has ended or been left. The worker starts it again if it is still this process's.
pub(super) async fn live(shared: Arc<Shared>, claim: Claim, leave: CancellationToken, slot: Arc<OnceLock<Arc<Job>>>) {
    let Ok(Some(batch)) = shared.gateway.batches.find(&Filter::default(), &claim.batch).await else { return };
    let job = slot.get_or_init(|| Job::new(shared, claim, batch, leave));
    // Also after a panic, so that the job's other tasks end.
    let (_leaves, is_over) = (job.leave.clone().drop_guard(), CancellationToken::new());
    let run = async {
        let ran = run_lines(job).await;
        job.leave_unless(ran.is_some());
        job.until_idle().await;
        is_over.cancel();
        ran
    };
    if let (Some(()), ()) = tokio::join!(run, keep_recording(job, &is_over)) {
        end(job).await;
    }
}

/// Gives every line a result, unless the file is unsound. `None` if the batch was left first.
async fn run_lines(job: &Arc<Job>) -> Option<()> {
    if job.batch.cancelled_at.is_some() {
        job.cancel();
    }
    job.expire_if_due();
    if job.batch.progress.started_at.is_none() {
        let checked = job.leave.run_until_cancelled(job.persist(|| check_file(job))).await??;
        let progress = &mut job.state.lock().progress;
        match checked {
            Ok(total) => (progress.total, progress.started_at) = (total, Some(job.now())),
            Err(errors) => {
                progress.errors = errors;
                return Some(());
            }
        }
    }
    job.record([]).await.then_some(())?;
    let in_slices = resume(job).await?;
    feed(job, &in_slices).await;
    job.until_idle().await;
    (!job.leave.is_cancelled()).then_some(())?;
    release_orphans(job, &HashSet::default()).await?;
    job.persist(|| record_unrun_lines(job)).await?.then_some(())
}

/// Returns how many lines a sound file has, or else its faults.
async fn check_file(job: &Job) -> std::io::Result<Result<u32, Vec<LineError>>> {
    let (batch, max_bytes) = (&job.batch, job.shared.gateway.settings.current().config.max_body);
    let _turn = job.shared.long_reads.take(&job.principal()).await;
    let mut lines = job.batches().lines(&batch.input_file, LinePlace::default(), max_bytes);
    let (mut checker, mut errors) = (LineChecker::new(batch.api, &batch.submission.endpoint, max_bytes), Vec::new());
    while let Some(line) = lines.next().await? {
        errors.extend(checker.check(&line).err());
        if errors.len() == MAX_ERRORS || line.is_too_long || checker.is_over_limit() {
            break;
        }
    }
    errors.extend(checker.check_end().err());
    Ok(if errors.is_empty() { Ok(checker.count()) } else { Err(errors) })
}

/// Takes up what an earlier worker left: results, slices, and holds that never reached a slice. Returns the indexes of
/// the lines that are in slices.
async fn resume(job: &Arc<Job>) -> Option<HashSet<u32>> {
    for index in job.persist(|| job.batches().lines_done(&job.batch)).await? {
        job.state.lock().mark_done(index as u32);
    }
    let slices = job.persist(|| job.batches().slices_of(&job.batch.id)).await?;
    let lines = || slices.iter().flat_map(|slice| &slice.lines);
    release_orphans(job, &lines().map(|line| line.hold).collect()).await?;
    let in_slices = lines().map(|line| line.place.index).collect();
    slices.into_iter().for_each(|slice| follow_slice(job, slice, None));
    Some(in_slices)
}

/// Gives a result to each line that has none. Returns whether they were all stored.
async fn record_unrun_lines(job: &Job) -> anyhow::Result<bool> {
    if job.state.lock().progress.left() == 0 {
        return Ok(true);
    }
    let _turn = job.shared.long_reads.take(&job.principal()).await;
    let (mut lines, mut results) = (job.batches().lines_from(&job.batch.input_file, LinePlace::default()), Vec::new());
    while let Some(line) = lines.next().await? {
        if !job.state.lock().is_done(line.place.index) {
            let custom_id = InputLine::parse(job.batch.api, &line.bytes).map(|it| it.custom_id).unwrap_or_default();
            results.push(job.unrun(line.place.index, &custom_id, (Unrun::Cancelled, "the gateway lost track of it")));
        }
        if results.len() == RESULTS_PER_GROUP && !job.record(results.drain(..)).await {
            return Ok(false);
        }
    }
    Ok(job.record(results).await)
}

async fn end(job: &Job) {
    let progress = Progress { waiting_for: None, estimated_end: None, ..job.current().progress };
    if let Some(batch) = job.persist(|| job.batches().end(&job.claim, &progress)).await {
        let meter = &job.shared.gateway.meter;
        meter.metrics.count_ended_batch(batch.status().as_str());
        meter.alerts.note(&Trigger::BatchEnded(&batch));
    }
}
