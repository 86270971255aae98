//! The queues that calls wait in. Each is ordered by ticket, so a call that moves between them keeps its seniority.
//!
//! Users take turns: a ticket is for the round after its user's last one, so a newcomer doesn't wait out a backlog. Lines of
//! batches come after all other calls, and among them orgs take turns.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use foldhash::HashMap;
use moka::sync::Cache;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use crate::events::Attribution;
use crate::limits::EffectiveLimits;
use crate::shares::{Pool, Principal, Share, shared_by};
use crate::types::{Name, Subject};

/// One user can take half of each of these bounds.
const MAX_CALLS_PER_QUEUE: usize = 2000;
const MAX_CALLS: usize = 50_000;
/// The bound on the bodies of all waiting calls.
const MAX_BYTES: usize = 256 << 20;
/// How long a throttle counts as one that batches are using, after a line last tried it.
const LINES_REMEMBERED_FOR: Duration = Duration::from_secs(30);
const MAX_THROTTLES_OF_LINES: u64 = 100_000;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum QueueName {
    /// Background tasks' calls under the same throttles, by a hash of those. Only the first goes on to any other queue, so
    /// a batch that meets two limits by turns doesn't move back and forth between them.
    Class(u64),
    /// A governor, a pace or a concurrency cap. Only the first in the queue tries again.
    Throttle(Subject, Name),
    /// Room that other calls hold. Each tries in turn, since a small call may fit where a large one doesn't.
    Money(Subject),
}

impl QueueName {
    fn subject(&self) -> Option<&Subject> {
        match self {
            Self::Class(_) => None,
            Self::Throttle(subject, _) | Self::Money(subject) => Some(subject),
        }
    }
}

/// Whether a ticket is a line's, its round, and then its number.
type Order = (bool, u64, u64);

/// The throttles that lines of batches have lately tried.
#[derive(Debug)]
struct ThrottlesOfLines(Cache<(Subject, Name), ()>);

impl Default for ThrottlesOfLines {
    fn default() -> Self {
        Self(Cache::builder().max_capacity(MAX_THROTTLES_OF_LINES).time_to_live(LINES_REMEMBERED_FOR).build())
    }
}

#[derive(Debug, Default)]
struct Queue {
    waiters: BTreeMap<Order, Arc<Notify>>,
    entries: Pool,
}

#[derive(Debug, Default)]
pub(super) struct WaitQueues {
    queues: Mutex<HashMap<QueueName, Queue>>,
    next_number: AtomicU64,
    /// The latest round in which a call was admitted.
    round: AtomicU64,
    /// For each user who has a ticket, and each org whose line has, the round of their last one.
    last_rounds: Mutex<HashMap<Option<Subject>, Weak<AtomicU64>>>,
    throttles_of_lines: ThrottlesOfLines,
    waiting: AtomicUsize,
    calls: Pool,
    bytes: Pool,
    /// Ends every wait, now and from now on.
    pub closed: CancellationToken,
}

/// One waiting call's share of the bounds, and the means to wake it.
pub(super) struct Ticket<'a> {
    queues: &'a WaitQueues,
    order: Order,
    principal: Principal,
    _last_round: Arc<AtomicU64>,
    _shares: [Share; 2],
    pub notify: Arc<Notify>,
}

/// A call's place in one queue. Dropping it wakes the call behind it.
pub(super) struct QueueEntry<'a> {
    queues: &'a WaitQueues,
    order: Order,
    _share: Share,
    pub name: QueueName,
}

impl WaitQueues {
    pub fn waiting_calls(&self) -> usize {
        self.waiting.load(Ordering::SeqCst)
    }

    pub fn length(&self, name: &QueueName) -> usize {
        self.queues.lock().get(name).map_or(0, |queue| queue.waiters.len())
    }

    pub fn note_line(&self, subject: &Subject, throttle: &Name) {
        self.throttles_of_lines.0.insert((subject.clone(), throttle.clone()), ());
    }

    /// Whether a batch may be why this throttle has no room.
    pub fn is_used_by_lines(&self, subject: &Subject, throttle: &Name) -> bool {
        self.throttles_of_lines.0.contains_key(&(subject.clone(), throttle.clone()))
    }

    /// `None` if the principal has too much waiting already. `org_of_line` is given for a line of a batch.
    pub fn ticket(&self, principal: Principal, bytes: usize, org_of_line: Option<Subject>) -> Option<Ticket<'_>> {
        let shares = [self.calls.take(&principal, 1, MAX_CALLS)?, self.bytes.take(&principal, bytes, MAX_BYTES)?];
        let mut last_rounds = self.last_rounds.lock();
        let is_line = org_of_line.is_some();
        let whose = org_of_line.or_else(|| principal.user.clone().map(Subject::User));
        let last_round = shared_by(&mut last_rounds, whose, AtomicU64::default);
        let round = last_round.load(Ordering::Relaxed).max(self.round.load(Ordering::Relaxed)) + 1;
        last_round.store(round, Ordering::Relaxed);
        let order = (is_line, round, self.next_number.fetch_add(1, Ordering::Relaxed));
        self.waiting.fetch_add(1, Ordering::SeqCst);
        Some(Ticket {
            queues: self,
            order,
            principal,
            _last_round: last_round,
            _shares: shares,
            notify: Arc::default(),
        })
    }

    /// Wakes the first call in each queue that the end of a hold under these limits may have moved.
    pub fn wake(&self, limits: &EffectiveLimits, who: &Attribution) {
        if self.waiting_calls() == 0 {
            return;
        }
        let throttles = limits.throttles().map(|(subject, name)| QueueName::Throttle(subject.clone(), name.clone()));
        let queues = self.queues.lock();
        for queue in throttles.chain(who.subjects().map(QueueName::Money)).filter_map(|name| queues.get(&name)) {
            queue.waiters.values().take(1).for_each(|notify| notify.notify_one());
        }
    }

    /// Those whose limits calls are waiting on.
    pub fn subjects(&self) -> Vec<Subject> {
        self.queues.lock().keys().filter_map(QueueName::subject).cloned().collect()
    }

    /// Wakes the first call in each queue of the subjects that have changed.
    pub fn wake_where(&self, has_changed: impl Fn(&Subject) -> bool) {
        for (_, queue) in self.queues.lock().iter().filter(|(name, _)| name.subject().is_some_and(&has_changed)) {
            queue.waiters.values().take(1).for_each(|notify| notify.notify_one());
        }
    }
}

impl<'a> Ticket<'a> {
    /// `None` if the queue has no room for this caller.
    pub fn join(&self, name: QueueName) -> Option<QueueEntry<'a>> {
        let mut queues = self.queues.queues.lock();
        let queue = queues.entry(name.clone()).or_default();
        let share = queue.entries.take(&self.principal, 1, MAX_CALLS_PER_QUEUE)?;
        queue.waiters.insert(self.order, self.notify.clone());
        Some(QueueEntry { queues: self.queues, order: self.order, _share: share, name })
    }

    pub fn note_admitted(&self) {
        self.queues.round.fetch_max(self.order.1, Ordering::Relaxed);
    }
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        self.queues.waiting.fetch_sub(1, Ordering::SeqCst);
    }
}

impl QueueEntry<'_> {
    pub fn is_first(&self) -> bool {
        let queues = self.queues.queues.lock();
        queues.get(&self.name).is_some_and(|queue| queue.waiters.keys().next() == Some(&self.order))
    }

    pub fn wake_next(&self) {
        if let Some(queue) = self.queues.queues.lock().get(&self.name) {
            queue.waiters.range(self.order..).skip(1).take(1).for_each(|(_, notify)| notify.notify_one());
        }
    }
}

impl Drop for QueueEntry<'_> {
    fn drop(&mut self) {
        let mut queues = self.queues.queues.lock();
        let Some(queue) = queues.get_mut(&self.name) else { return };
        queue.waiters.remove(&self.order);
        queue.waiters.range(self.order..).take(1).for_each(|(_, notify)| notify.notify_one());
        if queue.waiters.is_empty() {
            queues.remove(&self.name);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ticket<'a>(queues: &'a WaitQueues, user: &str, bytes: usize) -> Option<Ticket<'a>> {
        queues.ticket(Principal { key: "web".into(), user: Some(user.into()) }, bytes, None)
    }

    #[test]
    fn a_user_gets_half_of_a_line_which_is_ordered_by_ticket() {
        let queues = WaitQueues::default();
        let tickets: Vec<_> = (0..MAX_CALLS_PER_QUEUE).map(|_| ticket(&queues, "ada", 10).unwrap()).collect();
        let mut entries: Vec<_> = tickets.iter().rev().map_while(|ticket| ticket.join(QueueName::Class(1))).collect();
        assert_eq!(entries.len(), MAX_CALLS_PER_QUEUE / 2);
        assert!(entries.pop().unwrap().is_first() && entries.last().unwrap().is_first() && !entries[0].is_first());
        assert!(ticket(&queues, "bob", 10).unwrap().join(QueueName::Class(1)).is_some());
        drop(entries);
        assert!(queues.queues.lock().is_empty());
    }

    #[test]
    fn a_newcomer_joins_the_next_round_and_no_backlog_is_starved() {
        let queues = WaitQueues::default();
        let backlog = [(); 3].map(|()| ticket(&queues, "ada", 0).unwrap());
        let early = ticket(&queues, "bob", 0).unwrap();
        backlog[0].note_admitted();
        let late = ticket(&queues, "eve", 0).unwrap();
        assert!([&backlog[0], &early, &backlog[1], &late, &backlog[2]].map(|ticket| ticket.order).is_sorted());
    }

    #[test]
    fn lines_come_after_calls_and_take_turns_by_org() {
        let queues = WaitQueues::default();
        let line = |user: &str, org: &str| {
            let principal = Principal { key: "web".into(), user: Some(user.into()) };
            queues.ticket(principal, 0, Some(Subject::Org(org.into()))).unwrap()
        };
        let (ada, bob, zoe) = (line("ada", "acme"), line("bob", "acme"), line("zoe", "zenith"));
        let calls = [(); 3].map(|()| ticket(&queues, "eve", 0).unwrap());
        assert!([&calls[2], &ada, &zoe, &bob].map(|ticket| ticket.order).is_sorted());
    }

    #[test]
    fn waiting_bytes_are_shared_out_and_given_back() {
        let queues = WaitQueues::default();
        let large = ticket(&queues, "ada", MAX_BYTES / 2).unwrap();
        assert!(ticket(&queues, "ada", 1).is_none() && ticket(&queues, "bob", MAX_BYTES / 4).is_some());
        drop(large);
        assert!(ticket(&queues, "ada", MAX_BYTES / 2).is_some());
        assert_eq!((queues.waiting_calls(), queues.bytes.total(), queues.calls.total()), (0, 0, 0));
    }
}
