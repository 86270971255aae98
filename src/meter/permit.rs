//! A call's permission to be sent. It is given when the call arrives, and renewed if anything changes before then.

use std::sync::Arc;

use super::credential::authenticate;
use super::error::{Denial, MeterError};
use super::identity::{Identifier, Identity};
use crate::config::LiveSettings;
use crate::counters::StoreError;
use crate::types::Key;

pub struct Permit<'a> {
    identifier: &'a Identifier,
    live: &'a LiveSettings,
    /// As it was when the call arrived.
    pub(super) identity: &'a Identity,
    renewed: Option<Arc<Identity>>,
    /// `None` for a credit.
    model: Option<&'a str>,
}

impl<'a> Permit<'a> {
    pub fn new(
        identifier: &'a Identifier,
        live: &'a LiveSettings,
        identity: &'a Identity,
        model: Option<&'a str>,
    ) -> Self {
        Self { identifier, live, identity, renewed: None, model }
    }

    /// Renews the permit unless it is current, which is cheap enough to ask on every call. Gives the caller's identity
    /// if that has had to be worked out again.
    pub async fn check(&mut self) -> Result<Option<Arc<Identity>>, Denial> {
        let (accounts, identity) = (&self.identifier.accounts, self.renewed.as_deref().unwrap_or(self.identity));
        let is_current = identity.credential.accounts_version == accounts.version()
            && self.live.is_current(&identity.settings)
            && !identity.credential.proof.has_lapsed(accounts, &identity.settings.config)
            && !identity.caller.key.as_ref().is_some_and(|key| accounts.has_expired(key));
        if !is_current {
            self.renewed = Some(Arc::new(Box::pin(self.renew(identity)).await?));
        }
        Ok(self.renewed.clone())
    }

    /// Identifies the caller afresh, and refuses the call as it would be refused if it arrived now.
    async fn renew(&self, identity: &Identity) -> Result<Identity, Denial> {
        let (accounts, old) = (&self.identifier.accounts, &identity.caller);
        let settings = self.live.current();
        let found =
            authenticate(accounts, identity.credential.proof.clone(), &settings).await.map_err(StoreError::from)?;
        // A reload may have given the secret to someone else.
        let is_same =
            |key: &Arc<Key>| old.key.as_ref().is_some_and(|old| (&old.name, &old.user) == (&key.name, &key.user));
        let (key, credential) = found.filter(|(key, _)| is_same(key)).ok_or(Denial::Revoked)?;

        let (policy, mut named) = (&settings.policy, identity.named.clone());
        named.plan.take_if(|plan| !policy.has_plan(plan));
        let caller = match self.identifier.identify(policy, key, &named, &old.ip.clone().unwrap_or_default()).await {
            Ok(caller) if caller.is_blocked() => return Err(Denial::Blocked),
            Ok(caller) => caller,
            Err(MeterError::Unavailable(error)) => return Err(error.into()),
            Err(refusal) => return Err(Denial::Forbidden(refusal.to_string())),
        };
        let task = caller.policy_in(policy).tasks.get(&identity.task.name).unwrap_or(&identity.task).clone();
        let renewed = Identity { caller, task, credential, named, settings };
        renewed.check_task()?;
        self.model.map_or(Ok(()), |model| renewed.check_model(model))?;
        Ok(renewed)
    }
}
