//! Keep-alives for a silent stream, without which a load balancer or the client would close it as dead.

use std::task::{Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use http_body::Frame;
use tokio::time::{Instant, MissedTickBehavior, interval_at};

use super::agent::{Agent, ErrorShape};
use super::reply::Frames;
use crate::facts::Route;

/// The longest that a stream's caller hears nothing. It is a second under the 15 s that is promised.
pub(super) const MAX_SILENCE: Duration = Duration::from_secs(14);

/// Bytes that this caller's parser skips.
pub(super) fn keep_alive_for(caller: ErrorShape) -> Bytes {
    Bytes::from_static(match (caller.route, caller.agent) {
        (Route::Messages, _) => b"event: ping\ndata: {\"type\": \"ping\"}\n\n",
        // Google's SDKs fail on a comment.
        (Route::GenerateContent, _) => b"\n\n",
        // Only an event resets Codex's idle timer. Others don't get one, as the `openai` package's `responses.stream()`
        // fails on any before `response.created`.
        (_, Some(Agent::Codex)) => b"event: keepalive\ndata: {\"type\":\"keepalive\"}\n\n",
        _ => b": keep-alive\n\n",
    })
}

/// A stream's frames, with keep-alives between its events. No event resets a timer: one ticks twice in `MAX_SILENCE`,
/// and a tick that finds nothing written since the last writes a keep-alive.
pub(super) fn kept_alive(events: impl Stream<Item = Bytes> + Send + 'static, caller: ErrorShape) -> Frames {
    let (mut events, period) = (Box::pin(events), MAX_SILENCE / 2);
    let mut ticks = interval_at(Instant::now() + period, period);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let (mut has_written, mut is_between_events) = (false, true);
    let needs_events = keep_alive_for(caller).starts_with(b"event:");
    let frames = futures_util::stream::poll_fn(move |context| {
        let bytes = match events.poll_next_unpin(context) {
            Poll::Ready(Some(bytes)) => bytes,
            Poll::Ready(None) => return Poll::Ready(None),
            Poll::Pending => loop {
                ready!(ticks.poll_tick(context));
                if !std::mem::take(&mut has_written) && is_between_events {
                    break keep_alive_for(caller);
                }
            },
        };
        if !bytes.is_empty() {
            has_written |= !(needs_events && is_only_comments(&bytes));
            is_between_events = ends_in_blank_line(&bytes);
        }
        Poll::Ready(Some(Ok(Frame::data(bytes))))
    });
    frames.boxed()
}

/// A provider's own keep-alives are no sign of life to a caller that waits for events.
fn is_only_comments(bytes: &[u8]) -> bool {
    matches!(bytes, [b':' | b'\n' | b'\r', ..])
        && bytes.split(|byte| matches!(byte, b'\n' | b'\r')).all(|line| matches!(line, [] | [b':', ..]))
}

/// A metered stream is relayed in whole events, but a stored response's is passed on as it comes.
fn ends_in_blank_line(bytes: &[u8]) -> bool {
    match bytes {
        [line @ .., b'\r', b'\n'] | [line @ .., b'\n' | b'\r'] => matches!(line, [] | [.., b'\n' | b'\r']),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::sleep;

    use super::*;

    /// What a caller gets, and in which second, of pieces that each come so many seconds after the last.
    async fn heard(pieces: Vec<(u64, &'static str)>) -> Vec<(u64, Bytes)> {
        heard_by(Route::Chat.into(), pieces).await
    }

    async fn heard_by(caller: ErrorShape, pieces: Vec<(u64, &'static str)>) -> Vec<(u64, Bytes)> {
        let events = futures_util::stream::iter(pieces).then(async |(seconds, piece)| {
            sleep(Duration::from_secs(seconds)).await;
            Bytes::from(piece)
        });
        let (start, frames) = (Instant::now(), kept_alive(events, caller));
        frames.map(|frame| (start.elapsed().as_secs(), frame.unwrap().into_data().unwrap())).collect().await
    }

    #[tokio::test(start_paused = true)]
    async fn no_silence_is_longer_than_the_bound_whenever_it_begins() {
        for begins in 0..30 {
            let heard = heard(vec![(begins, "data: 1\r\n\r\n"), (100, "data: 2\n\n")]).await;
            let times: Vec<u64> = [0].into_iter().chain(heard.iter().map(|(second, _)| *second)).collect();
            assert!(times.windows(2).all(|pair| pair[1] - pair[0] <= MAX_SILENCE.as_secs()), "{times:?}");
            assert!(heard.len() <= 12, "{times:?}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_providers_comments_are_silence_to_a_caller_that_waits_for_events() {
        let codex = ErrorShape { route: Route::Responses, agent: Some(Agent::Codex) };
        for (caller, added) in [(codex, 3), (Route::Messages.into(), 3), (Route::Chat.into(), 0)] {
            assert_eq!(heard_by(caller, vec![(2, ": wait\n\n"); 20]).await.len(), 20 + added);
            assert_eq!(heard_by(caller, vec![(2, ": wait\n\ndata: 1\n\n"); 20]).await.len(), 20);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_busy_stream_gets_none_and_no_event_is_split() {
        assert_eq!(heard(vec![(5, "data: 1\n\n"); 20]).await.len(), 20);
        for (start, end) in [("data: ", "1\n\n"), ("event: a\r\n", "data: 1\r\n\r\n")] {
            assert_eq!(heard(vec![(0, start), (100, end)]).await, [(0, start.into()), (100, end.into())]);
        }
    }
}
