//! Running a batch's lines, and ending it.

use std::sync::Arc;

use http::StatusCode;
use jiff::Timestamp;
use tokio::time::Instant;

use super::openai;
use super::store::{Ending, Outcome, Vendor};
use crate::simulator::intake::{self, AcceptedCall, answer_body, refusal_body};
use crate::simulator::state::SimulatorState;
use crate::simulator::{RecordedCall, Setup};

/// Runs up to `count` more lines of the open batch at this place in the store.
pub(super) fn run_lines(place: usize, count: usize, setup: &Setup, state: &mut SimulatorState) {
    for _ in 0..count {
        let batch = &state.batches.all[place];
        let Some(line) = batch.lines.get(batch.outcomes.len()) else { return };
        let call = Arc::new(RecordedCall {
            arrived: Instant::now(),
            path: batch.endpoint.clone(),
            query: String::new(),
            headers: batch.headers.clone(),
            raw: line.raw.clone(),
            body: serde_json::from_slice(&line.raw).unwrap_or_default(),
            is_batched: true,
        });
        let outcome = run_line(&call, setup, state);
        state.batches.all[place].outcomes.push(outcome);
    }
}

/// A line has no connection of its own, so a reply's gates, headers and faults do nothing to it.
fn run_line(call: &Arc<RecordedCall>, setup: &Setup, state: &mut SimulatorState) -> Outcome {
    let AcceptedCall { number, reply, answer } = intake::take(call, setup, state);
    let (status, body) = match (reply.verbatim, answer) {
        (Some((_, text)), _) => (StatusCode::OK, serde_json::from_str(&text).unwrap_or_else(|_| text.into())),
        (None, Err(refusal)) => (refusal.status, refusal_body(call, &refusal)),
        (None, Ok(answer)) => {
            let mut body = answer_body(call, &answer);
            if let Some(tier) = body.pointer_mut("/usage/service_tier") {
                *tier = "batch".into();
            }
            (StatusCode::OK, body)
        }
    };
    Outcome { call_number: number, status, body }
}

/// Runs the rest of an open batch, and ends it.
pub(super) fn finish(place: usize, setup: &Setup, state: &mut SimulatorState) {
    run_lines(place, usize::MAX, setup, state);
    end(place, Ending::Completed, state);
}

/// Ends an open batch without running any more of it.
pub(super) fn end(place: usize, ending: Ending, state: &mut SimulatorState) {
    let batch = &mut state.batches.all[place];
    batch.ended = Some((ending, Timestamp::now()));
    if batch.vendor == Vendor::OpenAi && ending != Ending::Failed {
        openai::write_results(place, &mut state.batches);
    }
}
