//! Plays an answer as server-sent events, billing each token as it leaves.

use std::collections::VecDeque;
use std::io;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{Stream, stream};
use tokio::time::{Instant, Interval, interval_at};

use super::answer::Answer;
use super::books::Tab;
use super::question::Api;
use super::reply::{Break, Fault};
use super::{Gate, Reply, chat, messages, responses};

/// A whole stream, as text on the wire.
pub(super) struct Events {
    pub opening: Vec<String>,
    /// One for each visible token.
    pub tokens: Vec<String>,
    pub closing: Vec<String>,
}

enum Step {
    Send(String),
    SendToken {
        text: String,
        tokens_sent: u64,
    },
    /// One hidden token of a paced stream.
    Reason {
        tokens_reasoned: u64,
    },
    Wait(Gate),
    /// An event of a whole answer's ending. By now all of it is billed, even if it was all reasoning.
    Close(String),
    DropConnection,
}

pub(super) fn play(answer: Answer, reply: &Reply, tab: Tab) -> impl Stream<Item = io::Result<Bytes>> + use<> {
    let steps = steps(&answer, reply);
    let period = reply.tokens_per_second.map(|rate| (Duration::from_secs(1) / rate.get()).max(Duration::from_nanos(1)));
    let pace = period.map(|period| interval_at(Instant::now() + period, period));
    stream::unfold((steps, answer, tab, pace), |(mut steps, answer, mut tab, mut pace)| async move {
        let sent = loop {
            match steps.pop_front()? {
                Step::Send(text) => break Ok(text.into()),
                Step::SendToken { text, tokens_sent } => {
                    next_token(&mut pace).await;
                    tab.raise_to(answer.cost_after(tokens_sent));
                    break Ok(text.into());
                }
                Step::Reason { tokens_reasoned } => {
                    next_token(&mut pace).await;
                    tab.raise_to(answer.cost_with_output(tokens_reasoned));
                }
                Step::Wait(gate) => {
                    gate.pass().await;
                    // Or the tokens that fell due in the pause would all come at once.
                    pace.iter_mut().for_each(Interval::reset);
                }
                Step::Close(text) => {
                    tab.raise_to(answer.cost());
                    break Ok(text.into());
                }
                Step::DropConnection => {
                    // hyper flushes when the body is pending, and discards its buffer on an error.
                    tokio::task::yield_now().await;
                    break Err(io::ErrorKind::ConnectionAborted.into());
                }
            }
        };
        Some((sent, (steps, answer, tab, pace)))
    })
}

async fn next_token(pace: &mut Option<Interval>) {
    if let Some(pace) = pace {
        pace.tick().await;
    }
}

fn steps(answer: &Answer, reply: &Reply) -> VecDeque<Step> {
    let api = answer.question.api;
    let Events { opening, mut tokens, closing } = match api {
        Api::Chat => chat::events(answer),
        Api::Messages => messages::events(answer),
        _ => responses::events(answer),
    };
    let opening_events = opening.len();
    let ending = match reply.fault {
        Some(Fault::Break { after_tokens, how }) => {
            tokens.truncate(after_tokens as usize);
            match how {
                Break::CleanEnd => vec![],
                Break::DroppedConnection => vec![Step::DropConnection],
                Break::ErrorEvent { code } if api == Api::Chat => vec![Step::Send(chat::failure(code))],
                Break::ErrorEvent { code } if api == Api::Messages => vec![Step::Send(messages::failure(code))],
                Break::ErrorEvent { code } => {
                    vec![Step::Send(responses::failure(answer, code, opening_events + tokens.len()))]
                }
            }
        }
        _ => closing.into_iter().map(Step::Close).collect(),
    };
    let token_count = tokens.len();
    let mut steps: VecDeque<Step> = opening.into_iter().map(Step::Send).collect();
    let fails_at_once = matches!(reply.fault, Some(Fault::Break { after_tokens: 0, .. }));
    if reply.tokens_per_second.is_some() && !fails_at_once {
        steps.extend((1..=answer.reasoning_tokens).map(|tokens_reasoned| Step::Reason { tokens_reasoned }));
    }
    let first_token = steps.len();
    steps.extend(tokens.into_iter().zip(1..).map(|(text, tokens_sent)| Step::SendToken { text, tokens_sent }));
    if let Some((after_tokens, gate)) = &reply.pause {
        steps.insert(first_token + token_count.min(*after_tokens as usize), Step::Wait(gate.clone()));
    }
    steps.extend(ending);
    steps
}
