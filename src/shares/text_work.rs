//! Work whose time grows with a prompt, kept off the threads that serve calls.

use super::{Principal, Turns};
use crate::dialect::Request;
use crate::pricing::Tokenizer;

/// Larger texts have turns of their own, so that they can't delay the small ones.
const LARGE_TEXT_BYTES: usize = 64 * 1024;
/// A pass over more than this would be felt by the other calls on the thread.
pub const MAX_BYTES_IN_PLACE: usize = 256 * 1024;

#[derive(Debug)]
pub struct TextWork {
    passes: Turns,
    small_texts: Turns,
    large_texts: Turns,
}

/// One user can occupy half of the cores with each kind of work.
impl Default for TextWork {
    fn default() -> Self {
        Self { passes: Turns::by_cores(), small_texts: Turns::by_cores(), large_texts: Turns::by_cores() }
    }
}

impl TextWork {
    /// For slow work, such as tokenizing or reading a PDF.
    pub async fn run<T: Send + 'static>(
        &self,
        principal: &Principal,
        text_bytes: usize,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        let turns = if text_bytes > LARGE_TEXT_BYTES { &self.large_texts } else { &self.small_texts };
        in_turn(turns, principal, work).await
    }

    pub async fn count_input(&self, principal: &Principal, request: &Request, tokenizer: Option<Tokenizer>) -> u64 {
        let (bytes, request) = (request.body().len(), request.clone());
        self.run(principal, bytes, move || request.count_input(tokenizer)).await
    }

    /// For one quick pass over a body, which never waits for a tokenizer. A small one is made in place.
    pub async fn pass<T: Send + 'static>(
        &self,
        principal: &Principal,
        bytes: usize,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        if bytes > MAX_BYTES_IN_PLACE { Box::pin(in_turn(&self.passes, principal, work)).await } else { work() }
    }
}

/// The turn lasts as long as the work, which goes on even if its caller stops waiting.
async fn in_turn<T: Send + 'static>(
    turns: &Turns,
    principal: &Principal,
    work: impl FnOnce() -> T + Send + 'static,
) -> T {
    let turn = turns.take(principal).await;
    aside(move || {
        let _turn = turn;
        work()
    })
    .await
}

/// A panic in `work` is raised again here, in the call that asked for it.
async fn aside<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(result) => result,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and is about to drop this future.
        Err(Err(_)) => std::future::pending().await,
    }
}
