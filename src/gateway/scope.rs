//! What a caller and a task may ask for at all, whatever is left of any limit.

use std::sync::Arc;

use super::exchange::Exchange;
use super::failure::Failure;
use crate::dialect::Request;
use crate::meter::{Denial, Identity, Permit};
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
        input.text_bound <= room
            || self.gateway.meter.text_work().count_input(&self.principal(), request, model.tokenizer).await <= room
    }

    /// Refuses an input that is over the task's largest, and puts the task's instructions first. Returns whether only
    /// the provider can tell if the input is too large, which is then asked once the throttles have let the call by.
    pub async fn fit_to_task(
        &self,
        identity: &Identity,
        model: &Model,
        request: &mut Request,
    ) -> Result<bool, Failure> {
        let (task, mut needs_count) = (&identity.task, false);
        if let Some(most) = task.max_input_tokens
            && !self.is_within(request, model, most).await
        {
            needs_count = model.tokenizer.is_none() || self.facts_of(request).whole_input(&model.name).is_unsized;
            if !needs_count {
                return Err(Failure::denied(Denial::TooLargeForTask(most), &identity.caller));
            }
        }
        if let Some(instructions) = task.instructions.clone().filter(|_| request.facts().route.takes_cap()) {
            *request = self.pass_over(request, move |request| request.with_instructions(&instructions)).await?;
        }
        Ok(needs_count)
    }

    /// For a request that is sent with no admission, which would do this.
    pub async fn check_permit(&self, identity: &Identity, model: &str) -> Result<(), Failure> {
        let permit = Permit { meter: &self.gateway.meter, live: &self.gateway.settings, identity, model: Some(model) };
        if !permit.is_current() {
            permit.renew().await.map_err(|denial| Failure::denied(denial, &identity.caller))?;
        }
        Ok(())
    }
}
