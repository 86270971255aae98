//! Telling operators of an attempt that a provider turned away, under the name of the deployment that did so.

use super::flight::InFlightCall;
use crate::alerts::Trigger;
use crate::provider::{Setback, Unavailable};

/// `key` is the attempt's place in its provider's keys.
pub(super) fn report_setback(flight: &InFlightCall, key: usize, Setback { why, has_opened_breaker, .. }: Setback) {
    let (meter, held) = (&flight.context.gateway.meter, &flight.admission.model);
    let (deployment, model) = (held.deployment_name().as_str(), held.listed_name().as_str());
    meter.metrics.count_setback(&flight.context.draft.call.decision, (!why.is_rate_limit()).then(|| why.as_str()));
    if why.is_rate_limit() {
        meter.alerts.note(&Trigger::ProviderLimited { deployment });
    }
    if let (Unavailable::KeyRefused | Unavailable::NoCredit, Some(provider)) = (why, flight.provider()) {
        let (key, lacks_credit) = (&provider.describe_key(key), why == Unavailable::NoCredit);
        meter.alerts.note(&Trigger::KeyRefused { provider: &provider.name, key, model, lacks_credit });
    }
    if has_opened_breaker {
        tracing::warn!(deployment, model, ?why, "a breaker opened, so calls go elsewhere or wait");
        meter.alerts.note(&Trigger::ProviderDown { deployment, model, cause: why.as_str() });
    }
}
