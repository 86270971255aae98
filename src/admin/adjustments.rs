//! The route that adjusts a budget's usage, and applying queued adjustments through the meter.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;

use super::auth::{Admin, Authorized};
use super::extract::{IdempotencyKey, JsonBody};
use super::{AdminState, ApiError};
use crate::accounts::{self, AdjustmentStatus, Customer, NewAdjustment, QueuedAdjustment};
use crate::meter::{self, MeterError};

/// Correct usage
///
/// Writes a ledger row that changes a budget's usage, and not the provider's cost. Needs the admin role.
#[utoipa::path(post, path = "/admin/users/{id}/adjustments", tag = "users", operation_id = "adjust_user",
    params(("id" = String, Path), ("Idempotency-Key" = Option<String>, Header)), request_body = NewAdjustment,
    responses(
        (status = 201, description = "It is in the ledger", body = QueuedAdjustment),
        (status = 202, description = "It is stored, and applies once the ledger can be written", body = QueuedAdjustment),
    ))]
pub(super) async fn create(
    caller: Authorized<Admin>,
    State(state): State<AdminState>,
    customer: Customer,
    IdempotencyKey(key): IdempotencyKey,
    JsonBody(new): JsonBody<NewAdjustment>,
) -> Result<(StatusCode, Json<QueuedAdjustment>), ApiError> {
    let settings = state.settings.current();
    let queued =
        accounts::queue_adjustment(&state.accounts, caller.name(), &settings.policy, &customer, new, key.as_deref())
            .await?;
    // The queued adjustment will be applied in the end, so answering with an error would only invite a duplicate.
    if queued.status == AdjustmentStatus::Queued
        && let Err(error) = apply(&state, &queued).await
    {
        tracing::warn!("an adjustment stays queued: {error:#}");
        return Ok((StatusCode::ACCEPTED, Json(queued)));
    }
    Ok((StatusCode::CREATED, Json(accounts::find_adjustment(&state.accounts, &queued.ticket).await?)))
}

/// Applies the adjustments that commands have queued, and any that an outage or a crash left behind.
pub async fn apply_queued_adjustments(state: &AdminState) -> anyhow::Result<()> {
    for adjustment in accounts::waiting_adjustments(&state.accounts).await? {
        apply(state, &adjustment).await?;
    }
    Ok(())
}

/// Applies one adjustment. It is safe to repeat, since the meter recognises a ticket that it has applied.
async fn apply(state: &AdminState, adjustment: &QueuedAdjustment) -> anyhow::Result<()> {
    let QueuedAdjustment { customer, budget, amount, unit, reason, ticket, .. } = adjustment;
    let (settings, subject) = (state.settings.current(), customer.subject());
    match meter::adjust(&state.meter, &settings, &subject, budget, unit.to_parts(*amount), reason, ticket).await {
        Ok(row) => Ok(accounts::mark_adjustment_applied(&state.accounts, adjustment, row).await?),
        Err(MeterError::Invalid(refusal) | MeterError::Conflict(refusal)) => {
            Ok(accounts::mark_adjustment_refused(&state.accounts, adjustment, &refusal).await?)
        }
        Err(unavailable) => Err(unavailable.into()),
    }
}
