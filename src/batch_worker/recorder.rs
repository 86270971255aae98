//! Storing a job's results and progress. Those that are ready together share a transaction.

use tokio_util::sync::CancellationToken;

use super::job::Job;
use super::pace::Pace;
use crate::batches::{Wait, WaitKind};

/// Runs until `is_over`, or until the batch is left while SQL is failing.
pub(super) async fn keep_recording(job: &Job, is_over: &CancellationToken) {
    let mut pace = Pace::starting(job.now(), job.batch.progress.done());
    while is_over.run_until_cancelled(job.is_dirty.notified()).await.is_some() {
        let (results, progress, version) = {
            let (now, state) = (job.now(), &mut *job.state.lock());
            let is_moving = |wait: &Wait| matches!(wait.kind, WaitKind::Turn | WaitKind::Vendor);
            if !state.progress.waiting_for.as_ref().is_none_or(is_moving) {
                pace = Pace::starting(now, state.progress.done());
            }
            state.progress.estimated_end = pace.estimate(now, &state.progress);
            (std::mem::take(&mut state.unrecorded), state.progress.clone(), state.version)
        };
        if job.persist(|| job.batches().record(&job.claim, &job.batch, &progress, &results)).await.is_none() {
            break;
        }
        results.iter().for_each(|result| job.shared.gateway.meter.metrics.count_batch_line(result.kind.as_str()));
        job.recorded.send_replace(Some(version));
    }
    job.recorded.send_replace(None);
}
