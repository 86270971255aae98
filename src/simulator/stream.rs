//! Plays an answer as server-sent events, billing each token as it leaves.

use std::collections::VecDeque;
use std::io;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{Stream, stream};
use tokio::time::{Instant, Interval, interval_at};

use super::answer::{GeneratedAnswer, StreamEvents};
use super::reply::{Break, Fault};
use super::request::Api;
use super::state::OpenCall;
use super::{Gate, Reply, chat, gemini, messages, responses};

enum StreamStep {
    Send(String),
    SendToken {
        text: String,
        tokens_sent: u64,
    },
    /// One reasoning token of a paced stream. It takes time and is billed, but nothing is sent.
    Reason {
        tokens_reasoned: u64,
    },
    Wait(Gate),
    /// One of the events that end a complete answer. The whole answer is billed by then, even if it was all reasoning.
    Close(String),
    DropConnection,
}

pub(super) fn play(
    answer: GeneratedAnswer,
    reply: &Reply,
    open_call: OpenCall,
) -> impl Stream<Item = io::Result<Bytes>> + use<> {
    let steps = steps(&answer, reply);
    let period = reply.tokens_per_second.map(|rate| (Duration::from_secs(1) / rate.get()).max(Duration::from_nanos(1)));
    let pace = period.map(|period| interval_at(Instant::now() + period, period));
    stream::unfold((steps, answer, open_call, pace), |(mut steps, answer, mut open_call, mut pace)| async move {
        let sent = loop {
            match steps.pop_front()? {
                StreamStep::Send(text) => break Ok(text.into()),
                StreamStep::SendToken { text, tokens_sent } => {
                    next_token(&mut pace).await;
                    open_call.raise_to(answer.cost_after(tokens_sent));
                    break Ok(text.into());
                }
                StreamStep::Reason { tokens_reasoned } => {
                    next_token(&mut pace).await;
                    open_call.raise_to(answer.cost_with_output(tokens_reasoned));
                }
                StreamStep::Wait(gate) => {
                    gate.pass().await;
                    // Without a reset, the tokens that fell due during the pause would all come at once.
                    pace.iter_mut().for_each(Interval::reset);
                }
                StreamStep::Close(text) => {
                    open_call.raise_to(answer.cost());
                    break Ok(text.into());
                }
                StreamStep::DropConnection => {
                    // Yield first: hyper flushes when the body is pending, but discards its buffer on an error.
                    tokio::task::yield_now().await;
                    break Err(io::ErrorKind::ConnectionAborted.into());
                }
            }
        };
        Some((sent, (steps, answer, open_call, pace)))
    })
}

async fn next_token(pace: &mut Option<Interval>) {
    if let Some(pace) = pace {
        pace.tick().await;
    }
}

fn steps(answer: &GeneratedAnswer, reply: &Reply) -> VecDeque<StreamStep> {
    let api = answer.request.api;
    let StreamEvents { opening, mut tokens, closing } = match api {
        Api::Chat => chat::events(answer),
        Api::Messages => messages::events(answer),
        Api::Gemini => gemini::events(answer),
        _ => responses::events(answer),
    };
    let opening_events = opening.len();
    let ending = match reply.fault {
        Some(Fault::Break { after_tokens, how }) => {
            tokens.truncate(after_tokens as usize);
            match how {
                Break::CleanEnd => vec![],
                Break::DroppedConnection => vec![StreamStep::DropConnection],
                Break::ErrorEvent { code } if api == Api::Chat => vec![StreamStep::Send(chat::failure(code))],
                Break::ErrorEvent { code } if api == Api::Messages => vec![StreamStep::Send(messages::failure(code))],
                Break::ErrorEvent { code } if api == Api::Gemini => vec![StreamStep::Send(gemini::failure(code))],
                Break::ErrorEvent { code } => {
                    vec![StreamStep::Send(responses::failure(answer, code, opening_events + tokens.len()))]
                }
            }
        }
        _ => closing.into_iter().map(StreamStep::Close).collect(),
    };
    let token_count = tokens.len();
    let mut steps: VecDeque<StreamStep> = opening.into_iter().map(StreamStep::Send).collect();
    let fails_at_once = matches!(reply.fault, Some(Fault::Break { after_tokens: 0, .. }));
    if reply.tokens_per_second.is_some() && !fails_at_once {
        steps.extend((1..=answer.reasoning_tokens).map(|tokens_reasoned| StreamStep::Reason { tokens_reasoned }));
    }
    let first_token = steps.len();
    steps.extend(tokens.into_iter().zip(1..).map(|(text, tokens_sent)| StreamStep::SendToken { text, tokens_sent }));
    if let Some((after_tokens, gate)) = &reply.pause {
        steps.insert(first_token + token_count.min(*after_tokens as usize), StreamStep::Wait(gate.clone()));
    }
    steps.extend(ending);
    steps
}
