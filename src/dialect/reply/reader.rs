//! Reading the reply to one outgoing call, whole or as a stream.

use bytes::Bytes;

use super::context::ReplyContext;
use super::{ProviderFailure, ReplyProgress, ReplySummary, StreamWatcher};
use crate::dialect::Unreadable;
use crate::dialect::registry::dialect_of;
use crate::dialect::translate::Translation;
use crate::facts::{CallFacts, Features};
use crate::types::Time;

#[derive(Clone, Debug)]
pub struct ReplyReader {
    context: ReplyContext,
    /// Set if the caller speaks another format than the provider.
    translation: Option<Box<Translation>>,
}

impl ReplyReader {
    /// For a reply in the format of `facts.route`.
    pub fn new(facts: &CallFacts, our_cap: Option<u64>, we_asked_for_usage: bool) -> Self {
        Self { context: ReplyContext::new(facts, our_cap, we_asked_for_usage), translation: None }
    }

    /// Has the reply put into the caller's format. `features` are those of the caller's request.
    pub(in crate::dialect) fn translate(&mut self, translation: Translation, features: Features) {
        (self.context.features, self.translation) = (features, Some(Box::new(translation)));
    }

    /// Gives a translated reply its time, since not every provider's has one.
    pub fn set_time(&mut self, now: impl FnOnce() -> Time) {
        if let Some(translation) = &mut self.translation {
            translation.set_time(now());
        }
    }

    /// Reads a reply that is not a stream. Returns the body to send to the caller, and a summary of it.
    pub fn read_plain(&self, body: Bytes) -> Result<(Bytes, ReplySummary), Unreadable> {
        let mut progress = ReplyProgress::new(self.context);
        let read = dialect_of(self.context.route).read_reply(&body, &mut progress);
        progress.note_made_ids(&body);
        progress.end(true);
        let mut summary = progress.into_summary();
        self.translation.iter().for_each(|translation| translation.amend(&mut summary));
        match (read, &self.translation) {
            (Err(fault), _) if fault != Unreadable::NoAnswer || summary.failure.is_none() => Err(fault),
            (_, Some(translation)) => Ok((translation.reply(&body, &summary)?, summary)),
            (_, None) => Ok((body, summary)),
        }
    }

    /// Puts the body of a provider's error reply into the caller's format.
    pub fn reword_error(&self, status: u16, body: Bytes) -> Bytes {
        match &self.translation {
            Some(translation) => translation.error(status, ProviderFailure::read(status, &body)),
            None => body,
        }
    }

    pub fn watch_stream(&self) -> StreamWatcher {
        StreamWatcher::new(self.context, self.translation.as_deref())
    }

    /// Whether a stream's first event reports its input.
    pub fn opens_with_usage(&self) -> bool {
        self.context.opens_with_usage()
    }
}
