//! One call's wait for a limit to let it through. It costs nothing until the call first has to wait.

use std::hash::{BuildHasher, Hash, Hasher};
use std::time::Duration;

use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;

use super::error::Denial;
use super::line::{LineHooks, LineWait};
use super::permit::Permit;
use super::queues::{QueueEntry, QueueName, Ticket, WaitQueues};
use crate::counters::StoreError;
use crate::limits::{Cause, EffectiveLimits, LimitExceeded};
use crate::policy::Task;
use crate::shares::Principal;
use crate::types::Scope;

/// How soon a call that sleeps learns that it may no longer be sent. It is always asked again before it is.
const PERMIT_PERIOD: Duration = Duration::from_secs(1);
/// A line tries again at least this often, since a top-up, a reset or a new policy wakes no queue.
const LONGEST_SLEEP_OF_A_LINE: Duration = Duration::from_secs(5);

pub(super) struct Waiter<'a> {
    pub permit: Permit<'a>,
    queues: &'a WaitQueues,
    task: &'a Task,
    hangup: &'a CancellationToken,
    /// Calls for another model may be under other limits, so they form another class.
    model: &'a str,
    body_bytes: usize,
    /// Set for a line of a batch, which waits until `hangup` whatever its task's `max_wait`.
    line: Option<&'a dyn LineHooks>,
    queued: Option<Box<Queued<'a>>>,
    /// The call will wait no longer.
    pub is_last_try: bool,
}

struct Queued<'a> {
    class: Option<QueueEntry<'a>>,
    at_limit: Option<QueueEntry<'a>>,
    ticket: Ticket<'a>,
    since: Instant,
    reported_ms: u64,
}

impl<'a> Waiter<'a> {
    pub fn new(
        queues: &'a WaitQueues,
        permit: Permit<'a>,
        hangup: &'a CancellationToken,
        model: &'a str,
        body_bytes: usize,
        line: Option<&'a dyn LineHooks>,
    ) -> Self {
        let task = &*permit.identity.task;
        let is_last_try = task.max_wait.is_zero();
        Self { permit, queues, task, hangup, model, body_bytes, line, queued: None, is_last_try }
    }

    pub fn leave_admitted(&mut self) {
        self.queued.take().inspect(|queued| queued.ticket.note_admitted());
    }

    /// The time spent waiting since this was last asked.
    pub fn take_waited_ms(&mut self) -> u64 {
        let Some(queued) = &mut self.queued else { return 0 };
        let waited_ms = queued.since.elapsed().as_millis() as u64;
        waited_ms - std::mem::replace(&mut queued.reported_ms, waited_ms)
    }

    /// Before its first try, a call of a background task goes behind the waiting calls of its class. Returns whether it waited.
    pub async fn let_others_go_first(&mut self, limits: &EffectiveLimits) -> Result<bool, Denial> {
        if let Some(line) = self.line {
            return Box::pin(self.go_behind_all_others(limits, line)).await;
        }
        if !self.task.background || self.is_last_try || self.queued.is_some() {
            return Ok(false);
        }
        let class = self.class(limits);
        if self.queues.length(&class) == 0 {
            return Ok(false);
        }
        let queued = self.queued().ok_or(Denial::QueueFull)?;
        queued.class = Some(queued.ticket.join(class).ok_or(Denial::QueueFull)?);
        Box::pin(self.wait_for_turn()).await.map(|()| true)
    }

    /// Before its first try, a line goes behind whatever waits on one of its throttles.
    async fn go_behind_all_others(&mut self, limits: &EffectiveLimits, line: &dyn LineHooks) -> Result<bool, Denial> {
        let mut busy = None;
        for (subject, name, _) in limits.throttles_with_filters().filter(|(.., filter)| filter.has_model(self.model)) {
            self.queues.note_line(subject, name);
            let queue = QueueName::Throttle(subject.clone(), name.clone());
            busy = busy.or((self.queued.is_none() && self.queues.length(&queue) > 0).then_some((queue, name)));
        }
        let Some((queue, name)) = busy else { return Ok(false) };
        self.queued().and_then(|queued| queued.join_queues(queue, None)).ok_or(Denial::QueueFull)?;
        line.note_wait(LineWait::Throttle(name.clone()));
        self.wait_for_turn().await.map(|()| true)
    }

    /// Returns when another try is worthwhile, or gives the refusal back if there will be none.
    pub async fn wait_out(&mut self, refusal: Box<LimitExceeded>, limits: &EffectiveLimits) -> Result<(), Denial> {
        let subject = refusal.subject.clone();
        let (queue, class) = match refusal.cause {
            _ if self.is_last_try => return Err(Denial::Refused(self.behind_the_queue(refusal, limits))),
            Cause::Busy => (QueueName::Money(subject), None),
            // A call that a batch has crowded out waits too, ahead of the batch's lines.
            Cause::TooFast { .. } | Cause::TooManyAtOnce
                if self.task.background || self.queues.is_used_by_lines(&subject, &refusal.limit) =>
            {
                let class = self.line.is_none().then(|| self.class(limits));
                (QueueName::Throttle(subject, refusal.limit.clone()), class)
            }
            _ => return Err(Denial::Refused(refusal)),
        };
        if let Some(line) = self.line {
            line.note_wait(if refusal.cause == Cause::Busy { LineWait::HeldRoom } else { LineWait::Throttle }(
                refusal.limit.clone(),
            ));
        }
        match self.queued().and_then(|queued| queued.join_queues(queue, class)) {
            None if self.line.is_some() => return Err(Denial::QueueFull),
            None => self.is_last_try = true,
            // What it waits for may have come just before it joined, so a newcomer to a queue tries again first.
            Some(true) => {}
            Some(false) => {
                let refill = if let Cause::TooFast { wait } = refusal.cause { Some(wait) } else { None };
                self.sleep(refill).await?;
            }
        }
        self.wait_for_turn().await
    }

    /// A call that came back after the bucket's own wait would find the others still ahead of it.
    fn behind_the_queue(&self, mut refusal: Box<LimitExceeded>, limits: &EffectiveLimits) -> Box<LimitExceeded> {
        if let Cause::TooFast { wait } = &mut refusal.cause
            && self.task.background
        {
            let queues = [self.class(limits), QueueName::Throttle(refusal.subject.clone(), refusal.limit.clone())];
            let queued = queues.iter().map(|queue| self.queues.length(queue)).max().unwrap_or_default();
            let others = queued.saturating_sub(self.queued.is_some().into()) as u32;
            *wait = wait.saturating_add(refusal.refill_per_call.saturating_mul(others));
        }
        refusal
    }

    async fn wait_for_turn(&mut self) -> Result<(), Denial> {
        while !self.is_last_try && self.queued.as_ref().is_some_and(|queued| !queued.has_turn()) {
            self.sleep(None).await?;
        }
        Ok(())
    }

    /// Until it is notified, the end of `span` or the end of `max_wait`, whichever is first.
    async fn sleep(&mut self, span: Option<Duration>) -> Result<(), Denial> {
        let Some(queued) = &self.queued else { return Ok(()) };
        let is_line = self.line.is_some();
        let deadline =
            if is_line { Instant::now() + LONGEST_SLEEP_OF_A_LINE } else { queued.since + self.task.max_wait };
        let notify = queued.ticket.notify.clone();
        let until = span.and_then(|span| Instant::now().checked_add(span)).map_or(deadline, |end| end.min(deadline));
        loop {
            let pause_ends = until.min(Instant::now() + PERMIT_PERIOD);
            let woken = tokio::select! {
                biased;
                () = self.hangup.cancelled() => return Err(Denial::CallerLeft),
                () = self.queues.closed.cancelled() => return Err(StoreError::NotReady.into()),
                woken = timeout_at(pause_ends, notify.notified()) => woken,
            };
            if woken.is_ok() || pause_ends == until {
                break;
            }
            self.permit.check().await?;
        }
        self.is_last_try = !is_line && Instant::now() >= deadline;
        Ok(())
    }

    fn queued(&mut self) -> Option<&mut Queued<'a>> {
        if self.queued.is_none() {
            let caller = &self.permit.identity.caller;
            let org_of_line = self.line.and_then(|_| caller.subject(Scope::Org));
            let ticket = self.queues.ticket(Principal::of(caller), self.body_bytes, org_of_line)?;
            self.queued =
                Some(Box::new(Queued { class: None, at_limit: None, ticket, since: Instant::now(), reported_ms: 0 }));
        }
        self.queued.as_deref_mut()
    }

    fn class(&self, limits: &EffectiveLimits) -> QueueName {
        let mut hasher = foldhash::quality::FixedState::default().build_hasher();
        self.model.hash(&mut hasher);
        limits.throttles().for_each(|throttle| throttle.hash(&mut hasher));
        QueueName::Class(hasher.finish())
    }
}

impl Queued<'_> {
    /// Whether the call is new to the queue. `None` if that is full.
    fn join_queues(&mut self, queue: QueueName, class: Option<QueueName>) -> Option<bool> {
        match class {
            Some(class) if self.class.is_none() => self.class = Some(self.ticket.join(class)?),
            Some(_) => {}
            // A call that waits for money must not hold up a smaller one that would fit.
            None => self.class = None,
        }
        if let Some(entry) = self.at_limit.as_ref().filter(|entry| entry.name == queue) {
            if let QueueName::Money(_) = queue {
                entry.wake_next();
            }
            return Some(false);
        }
        self.at_limit = None;
        if self.class.as_ref().is_none_or(QueueEntry::is_first) {
            self.at_limit = Some(self.ticket.join(queue)?);
        }
        Some(true)
    }

    fn has_turn(&self) -> bool {
        let mut entries = self.class.iter().chain(&self.at_limit);
        entries.all(|entry| matches!(entry.name, QueueName::Money(_)) || entry.is_first())
    }
}
