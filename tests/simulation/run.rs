//! One run: calls and faults for a while, then calm, then the final audit.

use std::collections::BTreeMap;
use std::hash::Hasher;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use parking_lot::Mutex;
use spendgate::counters::replica::ReplicaSettings;
use spendgate::events::{CallResult, Charge, Event, Outcome, Settlement};
use spendgate::limits::{EffectiveLimits, Purpose};
use spendgate::policy::Percent;
use spendgate::telemetry::Clock;
use spendgate::types::Money;
use tokio::time::{Instant, sleep};

use crate::callers::{self, CENT};
use crate::faults::Fleet;
use crate::world::{MACHINES, START, Sabotage, Server, Shared, World};
use crate::{auditor, batches, database};

const BUSY_TIME: Duration = Duration::from_secs(12);
/// For the last fault, call and batch to end, a lease to lapse, and the repairs to be made.
const MAX_CALM_TIME: Duration = Duration::from_secs(60);
/// Each pair of users is busy for this long, so that some budget is always near its end.
const TURN: Duration = Duration::from_secs(3);

pub struct Report {
    pub failure: Option<String>,
    pub counts: BTreeMap<&'static str, u64>,
    pub digest: u64,
}

pub fn run(seed: u64, sabotage: Option<Sabotage>) -> Report {
    // The first id of a process draws an extra random number.
    Clock::system().new_id();
    fastrand::seed(seed);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    runtime.block_on(async {
        let fleet = Fleet::new(new_world(seed, sabotage));
        for machine in 0..MACHINES {
            fleet.start(machine).await;
        }
        be_busy(&fleet).await;
        calm_down(&fleet).await;
        audit(&fleet).await;
        (0..MACHINES).for_each(|machine| _ = fleet.kill(machine));
        let mut world = fleet.world.lock();
        Report { failure: world.auditor.failure.take(), counts: world.counts.clone(), digest: world.digest.finish() }
    })
}

/// Whether the other replicas get to admit calls again, if the store is emptied while one is cut off from SQL for good.
/// That one has admitted `calls` since it was cut off.
pub fn rebuilds_beside_a_sick_replica(calls: usize) -> bool {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    runtime.block_on(async {
        let fleet = Fleet::new(new_world(0, None));
        let lease = {
            let world = &mut *fleet.world.lock();
            (world.trouble, world.settings.unsynced_limit) = (0, Some(Percent::new(0)));
            world.settings.lease
        };
        for machine in 0..MACHINES {
            fleet.start(machine).await;
        }
        let [sick, healthy] = [0, 1].map(|machine| fleet.process(machine).unwrap());
        sleep(lease).await;
        assert!(callers::admit(&sick, 1, Some(1)).await.is_some());
        fleet.world.lock().machines[0].cut_until[Server::Database as usize] = Some(Instant::now() + 100 * lease);
        for _ in 0..calls {
            assert!(callers::admit(&sick, 1, Some(1)).await.is_some());
        }
        fleet.world.lock().store = <_>::default();
        sleep(4 * lease).await;
        healthy.replica.is_admitting()
    })
}

fn new_world(seed: u64, sabotage: Option<Sabotage>) -> Shared {
    let mut random = Rng::with_seed(!seed);
    let settings = ReplicaSettings {
        lease: Duration::from_secs(2),
        outage_allowance: Money::from_nanodollars(random.choice([0, 0, 4 * CENT]).unwrap()),
        unsynced_limit: random.choice([0, 10, 10, 50].map(Percent::new)),
    };
    Arc::new(Mutex::new(World {
        policy: Arc::new(callers::policy(&mut random)),
        trouble: random.choice([0, 5, 30]).unwrap(),
        random,
        began: Instant::now(),
        settings,
        sabotage,
        machines: <_>::default(),
        store: <_>::default(),
        store_run: 1,
        database: <_>::default(),
        vendor: <_>::default(),
        auditor: <_>::default(),
        digest: <_>::default(),
        counts: <_>::default(),
    }))
}

async fn be_busy(fleet: &Arc<Fleet>) {
    let (began, ticks_a_fault) = (Instant::now(), fleet.world.lock().random.u32(3..12));
    while began.elapsed() < BUSY_TIME {
        let pause = {
            let world = &mut *fleet.world.lock();
            if world.one_in(ticks_a_fault) {
                tokio::spawn(fleet.clone().strike());
            }
            // Calls come in bursts, to all replicas at once.
            let user = 2 * (began.elapsed().as_secs() / TURN.as_secs()) as usize + world.random.usize(..2);
            if world.one_in(10) {
                batches::submit(world, user);
            }
            let key = world.random.bool().then(|| format!("{user}:{}", world.random.u8(..3)).into());
            let (kind, burst) = (world.random.u8(..10), if world.one_in(4) { 5 } else { 1 });
            for process in (0..burst).filter_map(|_| fleet.process(world.random.usize(..MACHINES))) {
                match kind {
                    0 => process.spawn(|process| callers::spend_credit(process, user, key.clone())),
                    1 => process.spawn(callers::settle_durable),
                    _ => process.spawn(|process| callers::call(process, user)),
                }
            }
            world.millis(0..500)
        };
        sleep(pause).await;
    }
    fleet.world.lock().trouble = 0;
}

/// Waits until nothing is left to happen, settling the durable holds that are in no batch meanwhile.
async fn calm_down(fleet: &Fleet) {
    let began = Instant::now();
    sleep(Duration::from_secs(6)).await;
    while began.elapsed() < MAX_CALM_TIME {
        let processes: Vec<_> = (0..MACHINES).filter_map(|machine| fleet.process(machine)).collect();
        {
            let world = fleet.world.lock();
            let holds = world.database.holds.values().map(|(_, hold)| hold).filter(|hold| database::is_durable(hold));
            for (hold, process) in holds.filter(|hold| batches::batch_of(hold).is_none()).zip(processes.iter().cycle())
            {
                let (settlement, limits) = end_of_durable(&world, hold);
                process.spawn(|process| async move { process.replica.settle(settlement.into(), &limits).await });
            }
            let is_whole = world.database.replicas.len() == MACHINES && processes.len() == MACHINES;
            let is_stored = world.store.entries.is_empty() && world.database.holds.is_empty();
            let is_idle = processes.iter().all(|process| process.replica.is_idle() && process.ledger.is_flushed());
            let have_batches_ended = world.database.batches.iter().all(|batch| batch.has_ended);
            if is_whole && have_batches_ended && is_stored && is_idle && world.database.missed.is_empty() {
                return;
            }
        }
        sleep(Duration::from_millis(700)).await;
    }
    let world = &mut *fleet.world.lock();
    let (holds, unended) = (world.database.holds.len(), world.database.batches.iter().filter(|it| !it.has_ended));
    world.auditor.fail(format!("the fleet never came to rest, with {holds} holds and {} batches", unended.count()));
}

/// A durable hold whose call was never sent is settled with no charge, as its owner would on finding it.
fn end_of_durable(world: &World, hold: &Event) -> (Settlement, EffectiveLimits) {
    let Event::Hold(hold) = hold else { unreachable!() };
    let result = CallResult { outcome: Outcome::Cancelled, ..CallResult::default() };
    let free = Settlement::new(hold.call().clone(), Charge::nothing(), result);
    let sent = world.auditor.durable.iter().find(|(settlement, _)| settlement.call.id == hold.id());
    sent.cloned().unwrap_or((free, EffectiveLimits::default()))
}

async fn audit(fleet: &Fleet) {
    batches::check_end(&mut fleet.world.lock());
    auditor::check_end(&mut fleet.world.lock());
    let (policy, users) = (fleet.world.lock().policy.clone(), 2 * (BUSY_TIME.as_secs() / TURN.as_secs()) as usize);
    for (user, now) in (0..users).flat_map(|user| [START, START + BUSY_TIME].map(|now| (user, now))) {
        let limits = EffectiveLimits::new(&policy, &callers::caller(&policy, user), Purpose::Oversight, now);
        let Some(process) = fleet.process(user % MACHINES) else { continue };
        match process.replica.read(&limits).await {
            Ok(usage) => auditor::check_final_reading(&mut fleet.world.lock(), &limits, &usage),
            Err(error) => fleet.world.lock().auditor.fail(format!("the counters can't be read: {error}")),
        }
    }
}
