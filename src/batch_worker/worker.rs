//! Claiming batches, and telling each job what has changed around it.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use foldhash::HashMap;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::job::Job;
use super::life::live;
use super::shared::Shared;
use crate::batches::{Claim, Unended, WaitKind};
use crate::gateway::Gateway;
use crate::telemetry::ErrorLogLimiter;
use crate::types::Name;

/// How soon a worker learns of a cancel, a top-up or a batch from another process, and of the end of a window.
const POLL_PERIOD: Duration = Duration::from_millis(500);

/// A batch that this process has claimed.
struct Claimed {
    claim: Claim,
    leave: CancellationToken,
    task: tokio::task::JoinHandle<()>,
    /// Set once the batch has been read.
    job: Arc<OnceLock<Arc<Job>>>,
}

/// Runs batches until `stop`, and then until the lines in flight have their results.
pub async fn run_batches(gateway: Arc<Gateway>, stop: CancellationToken) {
    let (shared, name) = (Shared::new(gateway.clone()), gateway.batches.new_id());
    let lease = gateway.settings.current().config.fleet.as_ref().map(|fleet| fleet.lease);
    let (mut claimed, mut errors) = (HashMap::default(), ErrorLogLimiter::new("can't look for batches"));
    let mut seen = (0, gateway.settings.current());
    shared.tasks.spawn(keep_sweeping(gateway.clone(), stop.clone()));
    // Leases are renewed through the drain too, so that no other replica sends the lines that are still in flight.
    while !stop.is_cancelled() || claimed.values().any(|it: &Claimed| !it.task.is_finished()) {
        let unended = gateway.batches.claim_unended(&name, lease).await;
        errors.note(unended.map(|unended| follow_claims(&shared, &mut claimed, unended, &stop)));
        let current = (gateway.meter.identifier.accounts_version(), gateway.settings.current());
        let has_changed = seen.0 != current.0 || !Arc::ptr_eq(&seen.1, &current.1);
        seen = current;
        look_after(&gateway, claimed.values().filter_map(|it| it.job.get()), has_changed);
        if stop.is_cancelled() {
            shared.tasks.close();
            let _ = timeout(POLL_PERIOD, shared.tasks.wait()).await;
        } else {
            stop.run_until_cancelled(timeout(POLL_PERIOD, gateway.batches.changed.notified())).await;
        }
    }
    shared.tasks.close();
    shared.tasks.wait().await;
    if lease.is_some() && !claimed.is_empty() {
        errors.note(gateway.batches.end_leases(&name).await);
    }
}

/// Starts a job for each new claim, and has those leave whose claims have gone.
fn follow_claims(
    shared: &Arc<Shared>,
    claimed: &mut HashMap<Name, Claimed>,
    unended: Vec<Unended>,
    stop: &CancellationToken,
) {
    let current = HashMap::from_iter(unended.iter().map(|it| (&it.claim.batch, &it.claim)));
    for lost in claimed.values().filter(|it| current.get(&it.claim.batch) != Some(&&it.claim)) {
        lost.leave.cancel();
    }
    // A batch gets a new job only when its last one has ended.
    claimed.retain(|_, it| !it.task.is_finished() || stop.is_cancelled());
    for Unended { claim, is_cancelled } in unended.into_iter().filter(|_| !stop.is_cancelled()) {
        let Claimed { job, .. } = claimed.entry(claim.batch.clone()).or_insert_with(|| {
            let (leave, job) = (stop.child_token(), Arc::<OnceLock<_>>::default());
            let task = shared.tasks.spawn(live(shared.clone(), claim.clone(), leave.clone(), job.clone()));
            Claimed { claim, leave, task, job }
        });
        job.get().filter(|_| is_cancelled).inspect(|job| job.cancel());
    }
}

/// Ends windows, wakes the jobs whose wait may be over, and sets the gauges. So a job that waits needs no timer.
fn look_after<'a>(gateway: &Gateway, jobs: impl Iterator<Item = &'a Arc<Job>>, has_changed: bool) {
    let (now, mut waits, mut lines_left) = (gateway.clock.now(), Vec::new(), 0);
    for job in jobs.filter(|job| !job.leave.is_cancelled()) {
        job.expire_if_due();
        waits.push(job.waits_for());
        let state = &mut *job.state.lock();
        if state.resets_at.take_if(|reset| *reset <= now).is_some() || has_changed {
            job.limits_changed.notify_one();
        }
        lines_left += i64::from(state.progress.left());
    }
    for kind in WaitKind::ALL.map(Some).into_iter().chain([None]) {
        let count = waits.iter().filter(|wait| **wait == kind).count();
        gateway.meter.metrics.set_batches(kind.map_or("nothing", WaitKind::as_str), count);
    }
    gateway.meter.metrics.batch_lines_left.set(lines_left);
}

async fn keep_sweeping(gateway: Arc<Gateway>, stop: CancellationToken) {
    let mut errors = ErrorLogLimiter::new("can't delete the files of batches that have expired");
    while stop.run_until_cancelled(sleep(2 * POLL_PERIOD)).await.is_some() {
        errors.note(gateway.batches.sweep().await);
    }
}
