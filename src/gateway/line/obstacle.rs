//! Telling what stops a line for now from what fails it for good.

use crate::gateway::failure::Failure;
use crate::gateway::flight::Sent;
use crate::limits::{Cause, Ending, LimitExceeded};
use crate::provider::{Reply, Unavailable};

/// Why a line has no result yet. Each text is a sentence.
#[derive(Debug)]
pub enum Obstacle {
    /// It doesn't fit what is left of a budget.
    Budget(Box<LimitExceeded>),
    /// No line can run until the user, the key or the policy changes.
    Account(String),
    /// The key that made the batch has been revoked, or has expired.
    Revoked,
    /// A provider or a store is away or busy.
    Outage(String),
    /// The provider failed this line, and may fail it every time.
    Failed(String),
    /// It gave up a wait: the batch or the gateway is stopping, or it had no seat.
    Withdrawn,
}

impl Obstacle {
    /// `None` for a failure that is the line's result.
    pub(super) fn of(failure: &Failure) -> Option<Self> {
        Some(match failure.limit_exceeded() {
            Some(refusal) if matches!(refusal.cause, Cause::Spent | Cause::TooExpensive { .. }) => {
                Self::Budget(refusal.clone().into())
            }
            _ if failure.is_caller_left() => Self::Withdrawn,
            _ if failure.is_bad_key() => Self::Revoked,
            _ if failure.is_blocked() => Self::Account(failure.message().to_owned()),
            _ if failure.may_pass() => Self::Outage(failure.message().to_owned()),
            _ => return None,
        })
    }

    /// For a line that was admitted. `None` if it has a result, or may have been billed.
    pub(super) fn of_sent(sent: &Sent, attempts: u32, is_last_try: bool) -> Option<Self> {
        match sent {
            Ok(Reply::Withdrawn) => Some(Self::Withdrawn),
            Ok(Reply::Unavailable { why: Unavailable::TooLarge, .. }) => None,
            &Ok(Reply::Unavailable { why, .. }) => {
                let text = Failure::unavailable(why, None).message().to_owned();
                match why {
                    Unavailable::Failed(_) | Unavailable::NoAnswer if attempts > 0 => {
                        (!is_last_try).then_some(Self::Failed(text))
                    }
                    _ => Some(Self::Outage(text)),
                }
            }
            Err(given_up) if matches!(given_up.0, Ending::Unbilled) => Self::of(&given_up.1),
            _ => None,
        }
    }
}
