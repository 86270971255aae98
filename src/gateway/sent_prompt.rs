//! What is kept of a prompt that can't be sent again. Only a reply with no usage needs it, to have its input counted.

use std::sync::Arc;

use foldhash::HashMap;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use parking_lot::Mutex;

use super::body::Prompt;
use crate::pricing::{Model, Tokenizer};
use crate::shares::{Pool, Principal, Share, TextWork};
use crate::types::Name;

/// The bound on the prompts of streams and background responses under way. No call is refused for want of it.
const MAX_KEPT_BYTES: usize = 32 << 20;
/// The bound on the prompts that wait to be counted, because it isn't known yet whether their model reports usage.
const MAX_UNCOUNTED_BYTES: usize = 64 << 20;

#[derive(Debug, Default)]
pub(super) struct SentPrompts {
    kept: Pool,
    uncounted: Pool,
    /// Whether each model's last reply that mattered here had usage. The names are from the config.
    has_usage: Mutex<HashMap<Name, bool>>,
}

#[derive(Default)]
pub(super) enum SentPrompt {
    Kept(Box<Prompt>),
    /// It is freed as soon as it has been counted.
    Counting(Shared<BoxFuture<'static, Option<u64>>>),
    #[default]
    Freed,
}

impl SentPrompts {
    pub fn note_reply(&self, model: &Model, has_usage: bool) {
        self.has_usage.lock().insert(model.listed_name().clone(), has_usage);
    }
}

impl SentPrompt {
    /// For a reply that may take minutes. The prompt gives its share of the memory for bodies back.
    pub fn set_aside(
        mut prompt: Box<Prompt>,
        model: &Arc<Model>,
        prompts: &SentPrompts,
        text_work: &Arc<TextWork>,
        principal: Principal,
    ) -> Self {
        let Some(bytes) = prompt.share.as_ref().map(Share::amount) else { return Self::Kept(prompt) };
        if let Some(share) = prompts.kept.take(&principal, bytes, MAX_KEPT_BYTES) {
            prompt.share = Some(share);
            return Self::Kept(prompt);
        }
        let has_usage = prompts.has_usage.lock().get(model.listed_name()).copied();
        match has_usage {
            Some(false) => {}
            None if let Some(share) = prompts.uncounted.take(&principal, bytes, MAX_UNCOUNTED_BYTES) => {
                prompt.share = Some(share)
            }
            _ => return Self::Freed,
        }
        let (text_work, kept, model) = (text_work.clone(), Self::Kept(prompt), model.clone());
        let counting = tokio::spawn(async move { kept.count(&model, &text_work, &principal).await });
        Self::Counting(counting.map(|counted| counted.ok().flatten()).boxed().shared())
    }

    /// The tokens of its text, unless it was freed.
    pub fn count<'a>(
        &'a self,
        model: &Model,
        text_work: &'a TextWork,
        principal: &'a Principal,
    ) -> BoxFuture<'a, Option<u64>> {
        match self {
            Self::Kept(prompt) => {
                text_work.count_input(principal, &prompt.request, tokenizer_of(model)).map(Some).boxed()
            }
            Self::Counting(tokens) => tokens.clone().boxed(),
            Self::Freed => std::future::ready(None).boxed(),
        }
    }
}

/// A model with no tokenizer of its own is counted as OpenAI's are.
pub(super) fn tokenizer_of(model: &Model) -> Option<Tokenizer> {
    model.tokenizer.or(Some(Tokenizer::O200kBase))
}
