//! Keeping one login's credentials fresh, in a task of its own.

use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use futures_util::FutureExt;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::credentials::{Credentials, Fetched, Source};
use super::error::LoginError;
use crate::telemetry::ErrorLogLimiter;

/// The longest that calls wait for a fetch. The fetch itself may go on, since a helper program can be slow.
const MAX_WAIT: Duration = Duration::from_secs(10);
const FETCH_TIMEOUT: Duration = Duration::from_secs(60);
const MIN_BACKOFF: Duration = Duration::from_millis(250);
const MAX_BACKOFF: Duration = Duration::from_secs(30);
const MIN_REFRESH_INTERVAL: Duration = Duration::from_millis(250);
/// Keys that don't expire are read again this often, in case their file has changed.
const REREAD_INTERVAL: Duration = Duration::from_secs(300);
/// The least time between two fetches that refusals bring forward.
const REFUSAL_INTERVAL: Duration = Duration::from_secs(10);
const MAX_LIFETIME: Duration = Duration::from_secs(24 * 3600);
/// Credentials that arrive expired are still tried for this long, since our clock may be the wrong one.
const LIFETIME_IF_EXPIRED: Duration = Duration::from_secs(10);

/// Dropping it ends the task.
#[derive(Debug)]
pub(super) struct Refresher {
    shared: Arc<Shared>,
    _task: AbortOnDropHandle<()>,
}

#[derive(Debug, Default)]
struct Shared {
    state: ArcSwap<State>,
    changed: Notify,
    refused: Notify,
}

#[derive(Clone, Debug, Default)]
struct State {
    current: Option<Arc<Credentials>>,
    /// Calls that are still under way may have been sent with these.
    previous: Option<Arc<Credentials>>,
    expires_at: Option<Instant>,
    /// Set if the last fetch failed.
    error: Option<LoginError>,
}

impl Refresher {
    pub fn start(source: impl Source) -> Self {
        let shared = Arc::<Shared>::default();
        Self { _task: AbortOnDropHandle::new(tokio::spawn(run(source, shared.clone()))), shared }
    }

    /// Valid credentials, or why there are none. `None` while a fetch has yet to tell.
    pub fn current(&self) -> Option<Result<Arc<Credentials>, LoginError>> {
        let state = self.shared.state.load();
        match &state.current {
            Some(current) if state.expires_at.is_none_or(|at| Instant::now() < at) => Some(Ok(current.clone())),
            _ => state.error.clone().map(Err),
        }
    }

    pub async fn wait(&self) -> Result<Arc<Credentials>, LoginError> {
        let outcome = async {
            loop {
                let changed = self.shared.changed.notified();
                match self.current() {
                    Some(outcome) => return outcome,
                    None => changed.await,
                }
            }
        };
        timeout(MAX_WAIT, outcome).await.unwrap_or_else(|_| Err(too_slow()))
    }

    pub fn refresh_soon(&self) {
        self.shared.refused.notify_one();
    }

    /// The credentials that a provider may have been sent lately.
    pub fn recent(&self) -> impl Iterator<Item = Arc<Credentials>> + use<> {
        let state = self.shared.state.load();
        [state.current.clone(), state.previous.clone()].into_iter().flatten()
    }
}

impl Shared {
    /// Only the task writes, so no change is lost.
    fn update(&self, change: impl FnOnce(&mut State)) {
        let mut state = State::clone(&self.state.load());
        change(&mut state);
        self.state.store(Arc::new(state));
        self.changed.notify_waiters();
    }

    /// Returns how long until the next fetch: half of their life, which leaves the other half for retries.
    fn keep(&self, Fetched { credentials, lifetime }: Fetched) -> Duration {
        let lifetime = lifetime.map(|time| if time.is_zero() { LIFETIME_IF_EXPIRED } else { time.min(MAX_LIFETIME) });
        self.update(|state| {
            if state.current.as_deref() != Some(&credentials) {
                state.previous = state.current.replace(Arc::new(credentials));
            }
            state.expires_at = lifetime.map(|lifetime| Instant::now() + lifetime);
            state.error = None;
        });
        lifetime.map_or(REREAD_INTERVAL, |lifetime| (lifetime / 2).max(MIN_REFRESH_INTERVAL))
    }
}

async fn run(mut source: impl Source, shared: Arc<Shared>) {
    let mut log = ErrorLogLimiter::new("cannot get a cloud's credentials");
    let (mut backoff, mut was_refused, mut heed_refusals_at) = (MIN_BACKOFF, false, Instant::now());
    loop {
        let fetched = fetch(&mut source, was_refused, &shared).await;
        log.note(fetched.as_ref().map(|_| ()));
        let pause = match fetched {
            Ok(fetched) => {
                backoff = MIN_BACKOFF;
                shared.keep(fetched)
            }
            Err(error) => {
                shared.update(|state| state.error = Some(error));
                let pause = backoff.mul_f64(0.5 + fastrand::f64() / 2.0);
                backoff = (backoff * 2).min(MAX_BACKOFF);
                pause
            }
        };
        let refusal = async {
            sleep_until(heed_refusals_at).await;
            shared.refused.notified().await;
        };
        was_refused = timeout(pause, refusal).await.is_ok();
        if was_refused {
            heed_refusals_at = Instant::now() + REFUSAL_INTERVAL;
        }
    }
}

async fn fetch(source: &mut impl Source, was_refused: bool, shared: &Shared) -> Result<Fetched, LoginError> {
    // The clouds' crates panic on some replies, such as an expiry too far off to add to the date.
    let mut fetching = pin!(AssertUnwindSafe(source.fetch(was_refused)).catch_unwind());
    let outcome = match timeout(MAX_WAIT, &mut fetching).await {
        Ok(outcome) => outcome,
        Err(_) => {
            shared.update(|state| state.error = Some(too_slow()));
            timeout(FETCH_TIMEOUT - MAX_WAIT, fetching).await.map_err(|_| too_slow())?
        }
    };
    outcome.unwrap_or_else(|_| Err(LoginError::new("The cloud's library failed on the credentials that it was given.")))
}

fn too_slow() -> LoginError {
    let seconds = MAX_WAIT.as_secs();
    LoginError::new(format!("No credentials came within {seconds} s. Check that the token server can be reached."))
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::Ordering::Relaxed;
    use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

    use tokio::time::sleep;

    use super::*;

    /// Its tokens are numbered by the fetch that they answer.
    #[derive(Default)]
    struct Server {
        lifetime: Option<Duration>,
        fetches: AtomicU32,
        is_down: AtomicBool,
        panics: AtomicBool,
        delay_seconds: AtomicU64,
    }

    impl Source for Arc<Server> {
        async fn fetch(&mut self, _: bool) -> Result<Fetched, LoginError> {
            let number = self.fetches.fetch_add(1, Relaxed) + 1;
            sleep(Duration::from_secs(self.delay_seconds.load(Relaxed))).await;
            assert!(!self.panics.swap(false, Relaxed));
            match self.is_down.load(Relaxed) {
                true => Err(LoginError::new("down")),
                false => {
                    Ok(Fetched { credentials: Credentials::token(&number.to_string(), None)?, lifetime: self.lifetime })
                }
            }
        }
    }

    fn start(lifetime_seconds: Option<u64>) -> (Arc<Server>, Refresher) {
        let server = Arc::new(Server { lifetime: lifetime_seconds.map(Duration::from_secs), ..<_>::default() });
        (server.clone(), Refresher::start(server))
    }

    async fn token_after(seconds: u64, refresher: &Refresher) -> Result<String, LoginError> {
        sleep(Duration::from_secs(seconds)).await;
        Ok(refresher.wait().await?.secrets().collect())
    }

    #[tokio::test(start_paused = true)]
    async fn a_token_is_renewed_at_half_its_life_and_no_call_waits_for_that() {
        let (server, refresher) = start(Some(3600));
        assert_eq!(token_after(1799, &refresher).await.unwrap(), "1");
        server.delay_seconds.store(5, Relaxed);
        assert_eq!(token_after(2, &refresher).await.unwrap(), "1");
        assert_eq!(token_after(5, &refresher).await.unwrap(), "2");
        assert_eq!(refresher.recent().map(|kept| kept.secrets().collect()).collect::<Vec<String>>(), ["2", "1"]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_token_outlasts_an_outage_until_it_expires() {
        let (server, refresher) = start(Some(3600));
        refresher.wait().await.unwrap();
        server.is_down.store(true, Relaxed);
        assert_eq!(token_after(3599, &refresher).await.unwrap(), "1");
        sleep(Duration::from_secs(2)).await;
        assert_eq!(refresher.current(), Some(Err(LoginError::new("down"))));
        assert!((60..130).contains(&server.fetches.load(Relaxed)), "one try in 15 to 30 s");
        server.is_down.store(false, Relaxed);
        assert!(token_after(31, &refresher).await.is_ok());
    }

    #[tokio::test(start_paused = true)]
    async fn calls_wait_for_the_first_fetch_only_so_long() {
        let (server, refresher) = start(Some(3600));
        server.delay_seconds.store(20, Relaxed);
        let began = Instant::now();
        assert_eq!(refresher.wait().await, Err(too_slow()));
        assert_eq!(token_after(1, &refresher).await, Err(too_slow()));
        assert_eq!(began.elapsed().as_secs(), 11);
        assert_eq!(token_after(10, &refresher).await.unwrap(), "1");
    }

    #[tokio::test(start_paused = true)]
    async fn a_fetch_that_hangs_or_panics_is_tried_again() {
        let (server, refresher) = start(Some(3600));
        server.delay_seconds.store(9999, Relaxed);
        assert!(token_after(59, &refresher).await.is_err());
        server.delay_seconds.store(0, Relaxed);
        server.panics.store(true, Relaxed);
        assert_eq!(token_after(3, &refresher).await.unwrap(), "3");
    }

    #[tokio::test(start_paused = true)]
    async fn refusals_bring_a_fetch_forward_once_in_ten_seconds() {
        let (_server, refresher) = start(Some(3600));
        refresher.wait().await.unwrap();
        for _ in 0..9 {
            refresher.refresh_soon();
            assert_eq!(token_after(1, &refresher).await.unwrap(), "2");
        }
        assert_eq!(token_after(2, &refresher).await.unwrap(), "3");
        assert_eq!(token_after(600, &refresher).await.unwrap(), "3");
    }

    #[tokio::test(start_paused = true)]
    async fn keys_that_do_not_expire_are_read_again_and_outlast_any_fault() {
        let (server, refresher) = start(None);
        assert_eq!(token_after(301, &refresher).await.unwrap(), "2");
        server.is_down.store(true, Relaxed);
        assert_eq!(token_after(100_000, &refresher).await.unwrap(), "2");
    }

    #[tokio::test(start_paused = true)]
    async fn absurd_lifetimes_are_bounded() {
        let ((_, expired), (_, endless)) = (start(Some(0)), start(Some(u64::MAX)));
        assert_eq!(token_after(6, &expired).await.unwrap(), "2");
        drop(expired);
        assert_eq!(token_after(12 * 3600, &endless).await.unwrap(), "2");
    }

    #[tokio::test(start_paused = true)]
    async fn dropping_the_refresher_ends_its_fetches() {
        let (server, refresher) = start(Some(60));
        refresher.wait().await.unwrap();
        drop(refresher);
        sleep(Duration::from_secs(600)).await;
        assert_eq!(server.fetches.load(Relaxed), 1);
    }
}
