//! The routes on which an app spends or checks its own credits.

use serde::Deserialize;

use super::body::Unread;
use super::context::RequestContext;
use super::failure::Failure;
use super::ownership::claim_user;
use super::reply::{self, Answer};
use super::routes::CreditAction;
use crate::accounts::Amount;
use crate::meter::{CreditReceipt, CreditRequest, check_credit, spend_credit};
use crate::policy::{Measure, unknown_name};
use crate::types::{Name, Unit};

const MAX_BODY_BYTES: usize = 4096;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Spend {
    amount: Amount,
}

pub(super) async fn serve(
    mut context: Box<RequestContext>,
    credit: Name,
    action: CreditAction,
    body: Unread,
) -> Answer {
    context.draft.call_mut().request.route = "credit".into();
    match (act(&mut context, credit, action, body).await, action) {
        (checked, CreditAction::Check) => context.respond_json(checked),
        (Ok(receipt), CreditAction::Spend) => reply::ok(&receipt, context.id()).into(),
        (Err(failure), CreditAction::Spend) => context.refuse(&failure),
    }
}

async fn act(
    context: &mut RequestContext,
    credit: Name,
    action: CreditAction,
    body: Unread,
) -> Result<CreditReceipt, Failure> {
    let identity = context.identify(None).await?;
    let (caller, principal) = (&identity.caller, context.principal());
    if context.key.user.is_some() {
        return Err(Failure::forbidden("Only an app key may spend or check credits."));
    }
    if action == CreditAction::Spend && !caller.is_blocked() {
        claim_user(context, caller).await?;
    }
    let RequestContext { gateway, headers, hangup, draft, .. } = context;
    let policy = identity.policy();
    if !policy.credits.contains_key(&credit) {
        return Err(Failure::invalid(format!(
            "The call names an {}",
            unknown_name("credit", &credit, policy.credits.keys())
        )));
    }
    draft.credit = Some(credit.clone());
    let body = body.begin(MAX_BODY_BYTES, &gateway.bodies, principal)?.read().await?;
    let Spend { amount } = serde_json::from_slice(&body)
        .map_err(|error| Failure::invalid(format!("The body must be like {{\"amount\": 1}}: {error}.")))?;
    let amount = (policy.parse_amount(amount.as_str(), &Measure::Credit(credit.clone())))
        .map_err(|cause| Failure::invalid(format!("`amount`: {cause}")))?;
    draft.amount = Some(Unit::Credits.to_decimal(amount));
    // What a blocked user deletes still frees its room.
    if caller.is_blocked() && amount >= 0 {
        return Err(Failure::blocked());
    }

    let asked = CreditRequest { identity: &identity, live: &gateway.settings, credit: &credit, amount, hangup };
    let receipt = match action {
        CreditAction::Check => check_credit(&gateway.meter, &asked).await,
        CreditAction::Spend => {
            let key = headers.get("idempotency-key").filter(|key| !key.is_empty());
            let key = key.map(|key| String::from_utf8_lossy(key.as_bytes()));
            spend_credit(&gateway.meter, &asked, key.as_deref(), draft).await?
        }
    };
    receipt.map_err(|denial| Failure::denied(denial, caller))
}
