//! The routes on which an app spends or checks its own credits.

use serde::Deserialize;

use super::body::Unread;
use super::exchange::Exchange;
use super::failure::Failure;
use super::reply::{self, Response};
use super::routes::CreditAction;
use crate::accounts::Amount;
use crate::meter::{CreditAsk, CreditReceipt};
use crate::policy::{Measure, unknown_name};
use crate::types::{Name, Unit};

const MAX_BODY_BYTES: usize = 4096;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Spend {
    amount: Amount,
}

pub(super) async fn serve(mut exchange: Box<Exchange>, credit: Name, action: CreditAction, body: Unread) -> Response {
    exchange.row.route = "credit".into();
    match (act(&mut exchange, credit, action, body).await, action) {
        (checked, CreditAction::Check) => exchange.tell(checked),
        (Ok(receipt), CreditAction::Spend) => reply::ok(&receipt, exchange.row.id),
        (Err(failure), CreditAction::Spend) => exchange.refuse(&failure),
    }
}

async fn act(
    exchange: &mut Exchange,
    credit: Name,
    action: CreditAction,
    body: Unread,
) -> Result<CreditReceipt, Failure> {
    let identity = exchange.identify(None).await?;
    let (caller, principal) = (&identity.caller, exchange.principal());
    if exchange.key.user.is_some() {
        return Err(Failure::forbidden("Only an app key may spend or check credits."));
    }
    if action == CreditAction::Spend && !caller.is_blocked() {
        exchange.claim_user(caller).await?;
    }
    let Exchange { gateway, settings, headers, hangup, row, .. } = exchange;
    let policy = &settings.policy;
    if !policy.credits.contains_key(&credit) {
        return Err(Failure::invalid(format!(
            "The call names an {}",
            unknown_name("credit", &credit, policy.credits.keys())
        )));
    }
    row.credit = Some(credit.clone());
    let body = body.begin(MAX_BODY_BYTES, &gateway.bodies, principal)?.read().await?;
    let Spend { amount } = serde_json::from_slice(&body)
        .map_err(|error| Failure::invalid(format!("The body must be like {{\"amount\": 1}}: {error}.")))?;
    let amount = (policy.parse_amount(amount.as_str(), &Measure::Credit(credit.clone())))
        .map_err(|cause| Failure::invalid(format!("`amount`: {cause}")))?;
    (row.amount, row.unit) = (Some(Unit::Credits.to_decimal(amount)), Some(Unit::Credits));
    // What a blocked user deletes still frees its room.
    if caller.is_blocked() && amount >= 0 {
        return Err(Failure::blocked());
    }

    let ask = CreditAsk { identity: &identity, live: &gateway.settings, credit: &credit, amount, hangup };
    let receipt = match action {
        CreditAction::Check => gateway.meter.check_credit(&ask).await,
        CreditAction::Spend => {
            let key = headers.get("idempotency-key").filter(|key| !key.is_empty());
            let key = key.map(|key| String::from_utf8_lossy(key.as_bytes()));
            gateway.meter.spend_credit(&ask, key.as_deref(), row).await?
        }
    };
    receipt.map_err(|denial| Failure::denied(denial, caller))
}
