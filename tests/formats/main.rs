//! Random valid conversations, sent from each of the four formats to a strict provider of each.
//!
//! Each format has a `client`, which writes requests and reads replies as its SDKs do, and a `server`, which refuses
//! what its vendors refuse and writes replies. Both follow the vendors' rules, and share no code with the gateway.
//!
//! A failure names its seed. `SEEDS=40..41` runs just that one, and `SEEDS=0..5000` a longer search.
#![allow(clippy::unwrap_used)]

mod chat;
mod conversation;
mod exchange;
mod format;
mod gemini;
mod json;
mod messages;
mod prompt;
mod responses;
mod schema;
mod self_test;
mod sse;
mod targets;

use std::collections::BTreeMap;
use std::ops::Range;

use spendgate::facts::Route;

const USUAL_SEEDS: Range<u64> = 0..50;

/// Reports the shortest case of each kind of fault.
fn reaches_every_provider(caller: Route) {
    let seeds = std::env::var("SEEDS").map_or(USUAL_SEEDS, |range| {
        let (first, end) = range.split_once("..").expect("SEEDS is a range such as 0..5000");
        first.parse().unwrap()..end.parse().unwrap()
    });
    let mut faults = BTreeMap::<String, String>::new();
    for target in targets::for_caller(caller) {
        for seed in seeds.clone() {
            let Err(fault) = exchange::play(caller, target, seed) else { continue };
            let cause = fault.root_cause().to_string();
            let kind = format!("{}: {}", target.model, cause.split(':').next().unwrap());
            let report = format!("{kind} (seed {seed})\n{fault:?}");
            if faults.get(&kind).is_none_or(|known| report.len() < known.len()) {
                faults.insert(kind, report);
            }
        }
    }
    assert!(faults.is_empty(), "\n== {}", Vec::from_iter(faults.into_values()).join("\n\n== "));
}

#[test]
fn chat_reaches_every_provider() {
    reaches_every_provider(Route::Chat);
}

#[test]
fn messages_reaches_every_provider() {
    reaches_every_provider(Route::Messages);
}

#[test]
fn responses_reaches_every_provider() {
    reaches_every_provider(Route::Responses);
}

#[test]
fn gemini_reaches_every_provider() {
    reaches_every_provider(Route::GenerateContent);
}
