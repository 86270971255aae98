//! A deterministic simulation of three replicas, their stores, the provider and its callers, in virtual time.
//!
//! The replicas run the real protocol, state machine and `decide()`. Disks, SQL, the counter store, the network and
//! the batch worker are models, and one seed picks all that they do. For more seeds, or one again:
//!
//! ```sh
//! SEEDS=0..10000 cargo test --release --test simulation -- --nocapture every_seed
//! ```
#![allow(clippy::unwrap_used)]

mod auditor;
mod batches;
mod callers;
mod database;
mod faults;
mod network;
mod process;
mod run;
mod worker;
mod world;

use std::collections::BTreeMap;
use std::ops::Range;

use run::{rebuilds_beside_a_sick_replica, run};
use world::Sabotage;

fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var("SEEDS") else { return 0..200 };
    let (from, to) = text.split_once("..").expect("SEEDS is a range such as 0..10000");
    from.parse().unwrap()..to.parse().unwrap()
}

#[test]
fn every_seed_keeps_the_promises() {
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    let reports: Vec<_> = std::thread::scope(|scope| {
        let share = |thread| seeds().skip(thread).step_by(threads).map(|seed| (seed, run(seed, None))).collect();
        let shares: Vec<_> = (0..threads).map(|thread| scope.spawn(move || -> Vec<_> { share(thread) })).collect();
        shares.into_iter().flat_map(|share| share.join().unwrap()).collect()
    });
    let mut seen = BTreeMap::new();
    for (what, count) in reports.iter().flat_map(|(_, report)| &report.counts) {
        *seen.entry(*what).or_insert(0) += count;
    }
    println!("{seen:#?}");
    let failures: Vec<_> = reports.iter().filter_map(|(seed, report)| Some((seed, report.failure.as_ref()?))).collect();
    assert!(
        failures.is_empty(),
        "{} seeds failed, among them: {:#?}",
        failures.len(),
        &failures[..failures.len().min(30)]
    );

    // A simulation in which nothing happens would pass too.
    let rare = ["correction", "refund", "on the allowance", "written through", "lost with the store", "late delivery"];
    let of_batches =
        ["slice taken over", "slice found", "orphan hold", "line expired at the vendor", "plain line sent again"];
    let of_accounts = ["partial carry", "draw on a department's grant", "call on trial"];
    for what in rare.into_iter().chain(of_batches).chain(of_accounts).filter(|_| reports.len() >= 200) {
        assert!(seen.contains_key(what), "no seed had: {what}");
    }
}

#[test]
fn a_seed_gives_the_same_run_every_time() {
    assert_eq!(run(7, None).digest, run(7, None).digest);
    assert_ne!(run(7, None).digest, run(8, None).digest);
}

#[test]
fn a_rebuild_waits_for_a_sick_replica_only_if_that_has_passed_its_unsynced_limit() {
    assert!(rebuilds_beside_a_sick_replica(0));
    assert!(!rebuilds_beside_a_sick_replica(1));
}

#[test]
fn the_auditor_finds_each_broken_rule() {
    for sabotage in Sabotage::ALL {
        let failure = (0..200).find_map(|seed| Some((seed, run(seed, Some(sabotage)).failure?)));
        println!("{sabotage:?}: {:?}", failure.unwrap_or_else(|| panic!("{sabotage:?} went unnoticed")));
    }
}
