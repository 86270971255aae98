//! What a caller and a task may ask for at all, whatever is left of any limit.

use std::sync::Arc;

use super::exchange::Exchange;
use super::failure::Failure;
use crate::dialect::Request;
use crate::meter::{Identity, InputCounter};
use crate::pricing::Model;

impl Exchange {
    pub fn permitted_model(&self, identity: &Identity, name: &str) -> Result<Arc<Model>, Failure> {
        let catalogue = &self.settings.config.catalogue;
        let model = catalogue.get(name).ok_or_else(|| Failure::not_priced(catalogue.explain_missing(name)))?;
        identity.check_model(&model.name).map_err(|denial| Failure::denied(denial, &identity.caller))?;
        Ok(model.clone())
    }

    /// Whether the input is known to be at most this many tokens. It is counted only if its bytes leave a doubt.
    pub async fn is_within(&self, request: &Request, model: &Model, most: u64) -> bool {
        let input = self.facts_of(request).whole_input(&model.name);
        let Some(room) = most.checked_sub(input.stored_tokens).filter(|_| !input.is_unsized) else { return false };
        let (text, tokenizer, principal) = (request.clone(), model.tokenizer, self.principal());
        let count = move || text.count_input(tokenizer);
        input.text_bound <= room
            || self.gateway.meter.text_work().run(&principal, request.body().len(), count).await <= room
    }

    /// Refuses an input that is over the task's largest, and puts the task's instructions first.
    pub async fn fit_to_task(
        &mut self,
        identity: &Identity,
        model: &Arc<Model>,
        request: &mut Request,
    ) -> Result<(), Failure> {
        let task = &identity.task;
        if let Some(most) = task.max_input_tokens
            && !self.is_within(request, model, most).await
            && !self.is_counted_within(identity, request, model, most).await?
        {
            let message = format!("This task takes at most {most} tokens of input, and none whose size is unknown.");
            return Err(Failure::too_large(message));
        }
        if let Some(instructions) = task.instructions.clone().filter(|_| request.facts().route.takes_cap()) {
            *request = self.pass_over(request, move |request| request.with_instructions(&instructions)).await?;
        }
        Ok(())
    }

    /// The provider is asked only where our own count is a guess, and not for a call that a throttle refuses.
    async fn is_counted_within(
        &mut self,
        identity: &Identity,
        request: &Request,
        model: &Arc<Model>,
        most: u64,
    ) -> Result<bool, Failure> {
        if model.tokenizer.is_some() && !self.facts_of(request).whole_input(&model.name).is_unsized {
            return Ok(false);
        }
        self.check_throttles(identity, Some(&model.name)).await?;
        Ok(self.counter(identity, request).count(model).await.is_some_and(|tokens| tokens <= most))
    }
}
