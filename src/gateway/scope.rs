//! What a caller and a task may ask for at all, whatever is left of any limit.

use std::sync::Arc;

use super::exchange::{Exchange, Identity};
use super::failure::Failure;
use crate::dialect::Request;
use crate::meter::InputCounter;
use crate::pricing::Model;

impl Identity {
    /// Whether the key's, the plan's and the task's lists all allow a model.
    pub fn may_use(&self, model: &str) -> bool {
        let by_task = self.task.models.as_ref().is_none_or(|list| list.iter().any(|allowed| allowed == model));
        by_task && self.caller.may_use(model)
    }
}

impl Exchange {
    pub fn permitted_model(&self, identity: &Identity, name: &str) -> Result<Arc<Model>, Failure> {
        if identity.caller.is_blocked() {
            return Err(Failure::blocked());
        }
        let catalogue = &self.settings.config.catalogue;
        let model = catalogue.get(name).ok_or_else(|| Failure::not_priced(catalogue.explain_missing(name)))?;
        if identity.may_use(&model.name) {
            return Ok(model.clone());
        }
        let within = if identity.caller.may_use(&model.name) { "for this task" } else { "with this key and plan" };
        Err(Failure::forbidden(format!("The model `{}` is not available {within}.", model.name)))
    }

    /// Whether the input is known to be at most this many tokens. It is counted only if its bytes leave a doubt.
    pub async fn is_within(&self, request: &Request, model: &Model, most: u64) -> bool {
        let input = self.facts_of(request).whole_input(&model.name);
        let Some(room) = most.checked_sub(input.stored_tokens).filter(|_| !input.is_unsized) else { return false };
        let (text, tokenizer) = (request.clone(), model.tokenizer);
        let count = self.gateway.meter.text_work().run(request.body().len(), move || text.count_input(tokenizer));
        input.text_bound <= room || count.await <= room
    }

    /// The provider is asked only where our own count is a guess.
    async fn is_counted_within(&self, request: &Request, model: &Arc<Model>, most: u64) -> bool {
        (model.tokenizer.is_none() || self.facts_of(request).whole_input(&model.name).is_unsized)
            && self.counter(request, &[]).count(model).await.is_some_and(|tokens| tokens <= most)
    }

    /// Refuses an input that is over the task's largest, and puts the task's instructions first.
    pub async fn within_task(
        &self,
        identity: &Identity,
        model: &Arc<Model>,
        request: Request,
    ) -> Result<Request, Failure> {
        let task = &identity.task;
        if let Some(most) = task.max_input_tokens
            && !self.is_within(&request, model, most).await
            && !Box::pin(self.is_counted_within(&request, model, most)).await
        {
            let message = format!("This task takes at most {most} tokens of input, and none whose size is unknown.");
            return Err(Failure::too_large(message));
        }
        match task.instructions.as_ref().filter(|_| request.facts().route.takes_cap()) {
            Some(instructions) => Ok(request.with_instructions(instructions)?),
            None => Ok(request),
        }
    }
}
