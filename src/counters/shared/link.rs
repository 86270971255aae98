//! A replica's line to the store: whether it may use it, and what it last saw there.
//!
//! Whenever a replica can't be sure what the store has of its calls, its *session* ends, and it must join again.

use std::sync::Arc;
use std::time::Duration;

use compact_str::format_compact;
use hashlink::LruCache;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};

use super::entry::Entry;
use super::roster::{Member, Roster, random_number};
use super::view::View;
use crate::counters::StoreError;
use crate::counters::store::{NewRoster, Outcome, PATIENCE, Reply, Sheet, Step, Store};
use crate::db::{from_json, to_json};
use crate::telemetry::Clock;
use crate::types::Name;

/// Starts the names of the sheets that are no subject's.
pub(super) const UNREMEMBERED: char = '_';
const MAX_SHEETS_KEPT: usize = 100_000;
/// How long calls wait for a rebuild or a rejoin, while the store itself answers.
pub(super) const WAIT_FOR_REPAIR: Duration = Duration::from_secs(1);
const REPAIR_POLL: Duration = Duration::from_millis(10);
/// A step is outdated only because another one succeeded, so a call that needs this many tries is among thousands.
pub(super) const MAX_TRIES: usize = 200;

#[derive(Debug)]
pub(super) struct Link {
    pub replica: Name,
    pub store: Box<dyn Store>,
    pub sheets: Mutex<LruCache<Name, Arc<Sheet>, foldhash::fast::RandomState>>,
    /// Rung when a session ends.
    pub needs_repair: tokio::sync::Notify,
    clock: Clock,
    known: Mutex<Known>,
}

#[derive(Debug)]
struct Known {
    session: u64,
    is_joined: bool,
    roster: Arc<Roster>,
    version: u64,
    trims: u64,
    /// How far the fleet's clock is ahead of this replica's.
    lead_ms: i64,
    /// The epoch in which the store was last found to have gone back in time.
    lost_epoch: Option<i64>,
    calls_wait_until: Instant,
}

/// What a step is worked out under.
#[derive(Clone, Debug)]
pub(super) struct Session {
    pub number: u64,
    pub roster: Arc<Roster>,
    pub trims: u64,
}

#[derive(Debug)]
pub(super) struct Answer {
    pub outcome: Outcome,
    /// The step's sheets as they stood before it.
    pub view: View,
    pub listed: Vec<Entry>,
    pub trims: u64,
    /// The step's `now`.
    pub sent_at: i64,
}

impl Answer {
    pub fn is_done(&self) -> bool {
        matches!(self.outcome, Outcome::Applied | Outcome::Repeated)
    }
}

impl Link {
    pub fn new(store: Box<dyn Store>, clock: Clock) -> Self {
        let known = Known {
            session: 0,
            is_joined: false,
            roster: Arc::default(),
            version: 0,
            trims: 0,
            lead_ms: 0,
            lost_epoch: None,
            calls_wait_until: Instant::now(),
        };
        Self {
            replica: clock.new_id().to_string().into(),
            store,
            sheets: Mutex::new(LruCache::with_hasher(MAX_SHEETS_KEPT, <_>::default())),
            needs_repair: <_>::default(),
            clock,
            known: Mutex::new(known),
        }
    }

    /// Whether or not the replica has joined.
    pub fn session(&self) -> Session {
        let known = self.known.lock();
        Session { number: known.session, roster: known.roster.clone(), trims: known.trims }
    }

    pub fn joined_session(&self) -> Option<Session> {
        let known = self.known.lock();
        known.is_joined.then(|| Session { number: known.session, roster: known.roster.clone(), trims: known.trims })
    }

    pub fn is_open(&self) -> bool {
        self.joined_session().is_some_and(|session| session.roster.is_open())
    }

    /// The session to admit calls under, if there is one or soon will be.
    pub async fn open_session(&self) -> Result<Session, StoreError> {
        // Repairs that keep failing keep moving `calls_wait_until`.
        let latest = Instant::now() + WAIT_FOR_REPAIR;
        loop {
            match self.joined_session().filter(|session| session.roster.is_open()) {
                Some(session) => return Ok(session),
                None if Instant::now() < self.known.lock().calls_wait_until.min(latest) => sleep(REPAIR_POLL).await,
                None => return Err(StoreError::Unreachable("this replica is waiting for it".to_owned())),
            }
        }
    }

    pub fn is_current(&self, session: &Session) -> bool {
        self.known.lock().session == session.number
    }

    pub fn mark_joined(&self, session: &Session) -> bool {
        let mut known = self.known.lock();
        let is_member = known.roster.members.get(&self.replica) == Some(&Member::Joined);
        known.is_joined = known.session == session.number && is_member;
        known.is_joined
    }

    /// `calls_wait` is whether the store answers, so that the repair should be quick.
    pub fn end_session(&self, session: &Session, calls_wait: bool) {
        self.end(&mut self.known.lock(), session, calls_wait);
    }

    fn end(&self, known: &mut Known, session: &Session, calls_wait: bool) {
        if known.session == session.number {
            known.session += 1;
            if std::mem::take(&mut known.is_joined) {
                known.calls_wait_until = Instant::now() + if calls_wait { WAIT_FOR_REPAIR } else { Duration::ZERO };
                self.needs_repair.notify_one();
            }
        }
    }

    /// Has calls wait for a repair that is under way.
    pub fn expect_repair(&self) {
        self.known.lock().calls_wait_until = Instant::now() + WAIT_FOR_REPAIR;
    }

    pub fn lost_epoch(&self) -> Option<i64> {
        self.known.lock().lost_epoch
    }

    /// It follows the fastest replica's clock and never steps back, so no skew refills a bucket twice.
    pub fn fleet_time(&self) -> i64 {
        self.clock.now().unix_ms() + self.known.lock().lead_ms
    }

    /// The sheets of these names as they were last seen, less any that never were.
    pub fn remembered(&self, names: Vec<Name>) -> View {
        let recall = |name| self.sheets.lock().get(&name).map(|sheet| (name, sheet.clone()));
        let sheets = names.into_iter().filter_map(recall).collect();
        View { sheets, clock: self.fleet_time() }
    }

    pub fn stamp(&self, session: &Session, step: Step) -> Step {
        let (now, known) = (self.clock.now().unix_ms(), self.known.lock());
        let (token, generation) = (session.roster.token.clone(), session.roster.generation);
        Step { version: known.version, token, generation, now, clock: now + known.lead_ms, ..step }
    }

    /// An error means that the session has ended, and that the step may or may not have been applied.
    pub async fn send(&self, session: &Session, step: Step) -> Result<Answer, StoreError> {
        let step = Arc::new(self.stamp(session, step));
        let mut doubt = Doubt(step.entry.is_some().then_some((self, session)));
        let twice = async {
            match self.store.run(step.clone()).await {
                Err(_) => self.store.run(step.clone()).await,
                reply => reply,
            }
        };
        let reply =
            timeout(PATIENCE, twice).await.unwrap_or_else(|_| Err(anyhow::anyhow!("it gave no answer in time")));
        let answer = (reply.map_err(|error| StoreError::Unreachable(error.to_string())))
            .and_then(|reply| self.take_in(session, &step, reply));
        doubt.0 = None;
        answer.inspect_err(|_| self.end_session(session, false))
    }

    /// For a step that stands under any roster.
    pub async fn insist(&self, session: &Session, step: Step) -> Result<Answer, StoreError> {
        for _ in 0..MAX_TRIES {
            let answer = self.send(&self.renewed(session), step.clone()).await?;
            if answer.outcome != Outcome::Outdated {
                return Ok(answer);
            }
        }
        Err(StoreError::Contended)
    }

    /// Runs `change` on the latest roster, and stores the result. Steps under the old roster fail from then on.
    pub async fn change_roster(
        &self,
        session: &Session,
        change: impl Fn(&mut Roster) -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        for _ in 0..MAX_TRIES {
            let session = self.renewed(session);
            let mut roster =
                Roster { token: format_compact!("{:x}", random_number()), ..Roster::clone(&session.roster) };
            change(&mut roster)?;
            let roster = Some(NewRoster { text: to_json(&roster)?, token: roster.token });
            if self.send(&session, Step { roster, ..Step::default() }).await?.is_done() {
                return Ok(());
            }
        }
        Err(StoreError::Contended)
    }

    /// The same session, with the latest roster.
    pub fn renewed(&self, session: &Session) -> Session {
        Session { number: session.number, ..self.session() }
    }

    fn take_in(&self, session: &Session, step: &Step, reply: Reply) -> Result<Answer, StoreError> {
        let Reply { outcome, trims, .. } = reply;
        let roster = match (&step.roster, &reply.roster) {
            (Some(written), _) if outcome == Outcome::Applied => Some(from_json::<Roster>(&written.text)?),
            (_, Some(text)) if text.is_empty() => Some(Roster::default()),
            (_, text) => text.as_deref().map(from_json).transpose()?,
        };
        let generation = roster.as_ref().map_or(step.generation, |roster| roster.generation);
        self.learn(session, &reply, roster)?;

        let mut sheets = Vec::with_capacity(step.edits.len());
        for (edit, mut before) in step.edits.iter().zip(reply.sheets) {
            before.enter_generation(generation);
            let before = Arc::new(before);
            let mut after = before.clone();
            if outcome == Outcome::Applied && !edit.changes.is_empty() {
                Arc::make_mut(&mut after).write(&edit.changes, step);
            }
            // Nothing is decided on the last sight of these.
            if !edit.sheet.starts_with(UNREMEMBERED) {
                self.sheets.lock().insert(edit.sheet.clone(), after);
            }
            sheets.push((edit.sheet.clone(), before));
        }
        let view = View { sheets, clock: self.fleet_time() };
        Ok(Answer { outcome, view, listed: Entry::decode_all(&reply.listed)?, trims, sent_at: step.now })
    }

    fn learn(&self, session: &Session, reply: &Reply, roster: Option<Roster>) -> Result<(), StoreError> {
        let (now, known) = (self.clock.now().unix_ms(), &mut *self.known.lock());
        if known.session == session.number && reply.outcome == Outcome::Lost {
            tracing::error!("the counter store has lost what it was told, and will be rebuilt");
            (known.lost_epoch, known.version) = (Some(known.roster.epoch), 0);
            self.end(known, session, true);
        }
        if known.session == session.number && reply.version >= known.version {
            (known.version, known.trims) = (reply.version, reply.trims);
            known.lead_ms = known.lead_ms.max(reply.clock - now);
            if let Some(roster) = roster {
                let is_member = roster.members.get(&self.replica) == Some(&Member::Joined);
                known.roster = Arc::new(roster);
                if known.is_joined && !is_member {
                    self.end(known, session, true);
                }
            }
        }
        (known.session == session.number).then_some(()).ok_or_else(StoreError::session_ended)
    }
}

/// Ends the session if a step with an entry is dropped before its answer.
struct Doubt<'a>(Option<(&'a Link, &'a Session)>);

impl Drop for Doubt<'_> {
    fn drop(&mut self) {
        if let Some((link, session)) = self.0 {
            link.end_session(session, true);
        }
    }
}
