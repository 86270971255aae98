use std::cell::{Cell, RefCell};

use futures_util::future::{join, join_all};
use tokio::time::{sleep, sleep_until};

use super::*;

const SECOND: Duration = Duration::from_secs(1);
const HOUR: Duration = Duration::from_secs(3600);

fn call(is_background: bool) -> CallSize {
    CallSize { tokens: 100, is_background, is_line: false }
}

fn until(limit: Instant) -> Patience {
    Patience { turn_by: limit, pause_ends_by: limit }
}

fn limited(sent_at: Instant, wait: Duration) -> Limited {
    Limited { sent_at, retry_after: Some(wait), tokens: None }
}

#[tokio::test(start_paused = true)]
async fn it_reopens_one_call_at_a_time_with_interactive_calls_first() {
    for tokens in [None, Some(100)] {
        let (pacer, start) = (Pacer::default(), Instant::now());
        pacer.note_rate_limit(Limited { tokens, ..limited(start, 2 * SECOND) });
        let turns =
            join_all([true, true, false, false].map(|it| pacer.wait_for_turn(call(it), 0, until(start + HOUR)))).await;
        let ms: Vec<_> = turns.iter().map(|turn| (turn.unwrap().at - start).as_millis()).collect();
        assert_eq!(ms[2], 2000);
        assert!([ms[2], ms[3], ms[0], ms[1]].windows(2).all(|pair| pair[1] - pair[0] >= 50), "{ms:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_wait_past_the_deadline_is_refused_at_once() {
    let (pacer, start) = (Pacer::default(), Instant::now());
    pacer.note_rate_limit(limited(start, 90 * SECOND));
    assert_eq!(pacer.wait_for_turn(call(false), 0, until(start + 60 * SECOND)).await.err(), Some(90 * SECOND));
    assert_eq!(Instant::now(), start);
}

#[tokio::test(start_paused = true)]
async fn calls_that_can_go_elsewhere_leave_the_queue_at_the_next_429() {
    let (pacer, start) = (Pacer::default(), Instant::now());
    pacer.note_rate_limit(limited(start, SECOND));
    let patience = Patience { turn_by: start + HOUR, pause_ends_by: start + SECOND };
    let turns = join_all((0..5).map(async |user| {
        let ticket = pacer.wait_for_turn(call(false), user, patience).await?;
        pacer.note_rate_limit(limited(ticket.at, SECOND));
        Ok(())
    }));
    assert_eq!(turns.await, [Ok(()), Err(SECOND), Err(SECOND), Err(SECOND), Err(SECOND)]);
    assert_eq!(start.elapsed(), SECOND);
}

#[tokio::test(start_paused = true)]
async fn the_wait_during_a_pause_counts_the_calls_ahead() {
    let (pacer, start) = (Pacer::default(), Instant::now());
    pacer.note_rate_limit(limited(start, SECOND));
    let queued = join_all((0..16).map(|user| pacer.wait_for_turn(call(false), user, until(start + HOUR))));
    let (_, wait) = join(queued, async { pacer.wait(call(false), start) }).await;
    assert_eq!((wait.least, wait.likely), (SECOND, 2 * SECOND));
}

#[tokio::test(start_paused = true)]
async fn one_call_that_is_refused_again_and_again_slows_nobody_for_long() {
    let pacer = Pacer::default();
    for _ in 0..5 {
        let ticket = pacer.wait_for_turn(call(false), 0, until(Instant::now() + HOUR)).await.unwrap();
        pacer.note_rate_limit(limited(ticket.at, SECOND / 10));
    }
    let start = Instant::now();
    join_all((0..30).map(|_| pacer.wait_for_turn(call(false), 0, until(start + HOUR)))).await;
    assert!(start.elapsed() < 2 * SECOND, "{:?}", start.elapsed());
}

#[tokio::test(start_paused = true)]
async fn a_limit_on_tokens_pauses_only_calls_of_about_that_size() {
    let (by_429, by_headers, start) = (Pacer::default(), Pacer::default(), Instant::now());
    by_429.note_rate_limit(Limited { tokens: Some(90_000), ..limited(start, 9 * SECOND) });
    let ticket = by_headers.try_turn(call(false), start).unwrap();
    by_headers.note_headers(&headers("tokens", 100_000.0, 80_000.0, 12.0), ticket);
    let waits = async |pacer: &Pacer| {
        let turns =
            [90_000, 100].map(|tokens| pacer.wait_for_turn(CallSize { tokens, ..call(false) }, 0, until(start + HOUR)));
        join_all(turns).await.iter().map(|turn| (turn.unwrap().at - start).as_secs()).collect::<Vec<_>>()
    };
    assert_eq!(join(waits(&by_429), waits(&by_headers)).await, (vec![9, 0], vec![9, 0]));
}

#[tokio::test(start_paused = true)]
async fn users_take_turns() {
    let (pacer, start) = (Pacer::default(), Instant::now());
    pacer.note_rate_limit(limited(start, SECOND));
    let turns =
        join_all([1, 1, 1, 1, 1, 2].map(|user| pacer.wait_for_turn(call(false), user, until(start + HOUR)))).await;
    assert!(turns[5].unwrap().at < turns[1].unwrap().at);
}

#[tokio::test(start_paused = true)]
async fn a_huge_call_that_is_turned_away_takes_no_tokens_from_others() {
    let (pacer, now) = (Pacer::default(), Instant::now());
    pacer.note_headers(&headers("tokens", 100_000.0, 99_900.0, 0.06), pacer.try_turn(call(false), now).unwrap());
    let huge = pacer.try_turn(CallSize { tokens: u64::MAX, ..call(false) }, now).unwrap();
    assert!((3 * SECOND..4 * SECOND).contains(&pacer.wait(call(false), now).least));
    pacer.give_back(huge);
    assert!(pacer.try_turn(call(false), now).is_some());
}

#[tokio::test(start_paused = true)]
async fn small_calls_that_use_the_whole_limit_share_it_with_a_large_one() {
    let (pacer, start) = (Pacer::default(), Instant::now());
    pacer.note_headers(&headers("tokens", 60_000.0, 3000.0, 57.0), pacer.try_turn(call(false), start).unwrap());
    let small = join_all((0..300).map(|_| pacer.wait_for_turn(call(false), 1, until(start + HOUR))));
    let (small, large) =
        join(small, pacer.wait_for_turn(CallSize { tokens: 5000, ..call(false) }, 2, until(start + HOUR))).await;
    let large = large.unwrap().at;
    assert!(large < start + 11 * SECOND && small.iter().filter(|turn| turn.unwrap().at < large).count() > 40);
}

fn headers(counted: &str, size: f64, remaining: f64, reset_in: f64) -> HeaderMap {
    let values = [
        ("limit", size.to_string()),
        ("remaining", remaining.floor().to_string()),
        ("reset", format!("{reset_in:.3}s")),
    ];
    values
        .iter()
        .map(|(part, it)| (format!("x-ratelimit-{part}-{counted}").parse().unwrap(), it.parse().unwrap()))
        .collect()
}

/// The ways in which providers enforce so many calls in a period.
#[derive(Clone, Copy, Debug)]
enum Rule {
    Bucket,
    FixedWindow,
    SlidingWindow,
}

struct Limiter {
    rule: Rule,
    size: f64,
    period: f64,
    sends_headers: bool,
    start: Instant,
    /// In seconds: when each call was allowed, and when the bucket is full again.
    allowed: RefCell<Vec<f64>>,
    full_at: Cell<f64>,
    refusals: Cell<usize>,
}

impl Limiter {
    fn all(size: f64, period: f64, sends_headers: bool) -> impl Iterator<Item = Self> {
        [Rule::Bucket, Rule::FixedWindow, Rule::SlidingWindow].into_iter().map(move |rule| {
            let (allowed, full_at, refusals) = Default::default();
            Self { rule, size, period, sends_headers, start: Instant::now(), allowed, full_at, refusals }
        })
    }

    /// What remains, and the seconds until it resets.
    fn state(&self, now: f64) -> (f64, f64) {
        let (allowed, window_start) = (self.allowed.borrow(), (now / self.period).floor() * self.period);
        let since = |start: f64| &allowed[allowed.partition_point(|&at| at < start)..];
        match self.rule {
            Rule::Bucket => {
                let reset_in = (self.full_at.get() - now).max(0.0);
                (self.size * (1.0 - reset_in / self.period) + 1e-6, reset_in)
            }
            Rule::FixedWindow => (self.size - since(window_start).len() as f64, window_start + self.period - now),
            Rule::SlidingWindow => {
                let recent = since(now - self.period + 1e-6);
                (self.size - recent.len() as f64, recent.first().map_or(0.0, |oldest| oldest + self.period - now))
            }
        }
    }

    /// Sends one call until it is allowed, and gives the time that it waited.
    async fn serve(&self, pacer: &Pacer, call: CallSize, latency: Duration) -> Duration {
        let began = Instant::now();
        loop {
            let ticket = pacer.wait_for_turn(call, 0, until(began + HOUR)).await.unwrap();
            let now = self.start.elapsed().as_secs_f64();
            let is_allowed = self.state(now).0 >= 1.0;
            if is_allowed {
                self.allowed.borrow_mut().push(now);
                self.full_at.set(self.full_at.get().max(now) + self.period / self.size);
            }
            let (remaining, reset_in) = self.state(now);
            sleep(if is_allowed { latency } else { latency.min(SECOND / 30) }).await;
            if self.sends_headers {
                pacer.note_headers(&headers("requests", self.size, remaining, reset_in), ticket);
            }
            if is_allowed {
                return ticket.at - began;
            }
            self.refusals.update(|refusals| refusals + 1);
            pacer.note_rate_limit(limited(ticket.at, SECOND));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn with_no_headers_a_batch_nears_the_providers_rate_however_that_is_enforced() {
    for limiter in Limiter::all(50.0, 1.0, false) {
        let pacer = Pacer::default();
        join_all((0..1000).map(|_| limiter.serve(&pacer, call(true), Duration::from_millis(30)))).await;
        let (taken, refusals) = (limiter.start.elapsed(), limiter.refusals.get());
        assert!(taken < 23 * SECOND && refusals < 100, "{:?}: {taken:?}, {refusals}", limiter.rule);
    }
}

#[tokio::test(start_paused = true)]
async fn with_headers_twice_the_limit_meets_almost_no_429_and_uses_the_limit() {
    const CALLS: u32 = 1000;
    let mut misses = Vec::new();
    let limits =
        [(10.0, 1.0, 5), (50.0, 1.0, 30), (50.0, 1.0, 200), (20.0, 5.0, 30), (120.0, 60.0, 30), (120.0, 60.0, 8000)];
    for (size, period, latency_ms) in limits {
        // Replicas learn of each other's calls only from the headers, which takes quick replies and some reserve.
        for replicas in 1..=if latency_ms < 100 && size >= 100.0 { 2 } else { 1 } {
            for limiter in Limiter::all(size, period, true) {
                let (pacers, ideal) = ([Pacer::default(), Pacer::default()], f64::from(CALLS) * period / size);
                let (limiter, pacers) = (&limiter, &pacers);
                join_all((0..CALLS).map(async |index| {
                    sleep_until(limiter.start + SECOND.mul_f64(f64::from(index) * period / size / 2.0)).await;
                    limiter
                        .serve(&pacers[index as usize % replicas], call(false), Duration::from_millis(latency_ms))
                        .await
                }))
                .await;
                let (slowdown, refusals) = (limiter.start.elapsed().as_secs_f64() / ideal, limiter.refusals.get());
                // The headers of a sliding window say when one call leaves it, and nothing of the rest.
                let is_blind = matches!(limiter.rule, Rule::SlidingWindow) && latency_ms > 1000;
                if slowdown > 1.35 || refusals >= if is_blind { 20 } else { 10 } {
                    misses.push(format!(
                        "{:?} {size}/{period}s {latency_ms}ms x{replicas}: {slowdown:.2}, {refusals}",
                        limiter.rule
                    ));
                }
            }
        }
    }
    assert!(misses.is_empty(), "{misses:#?}");
}

#[tokio::test(start_paused = true)]
async fn a_batch_leaves_room_for_interactive_calls() {
    let (limiter, pacer) = (Limiter::all(100.0, 10.0, true).next().unwrap(), Pacer::default());
    let batch = join_all((0..500).map(|_| limiter.serve(&pacer, call(true), Duration::from_millis(30))));
    let people = async {
        sleep(10 * SECOND).await;
        join_all((0..8).map(|_| limiter.serve(&pacer, call(false), Duration::from_millis(30)))).await
    };
    let waits = join(batch, people).await.1;
    assert!(waits.iter().all(|&wait| wait < SECOND / 8) && limiter.refusals.get() == 0, "{waits:?}");
}
