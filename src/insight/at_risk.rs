//! The calls that still have something at risk, a line each.

use serde::Serialize;
use utoipa::ToSchema;

use crate::db::{Db, DbError};
use crate::events::Outcome;
use crate::ledger::{CallRows, RiskQuery, RiskReader};
use crate::types::{AtRisk, Money, Name, Risk, RowId, Time};

#[derive(Clone, Debug, Default, Serialize, ToSchema)]
pub struct CallAtRisk {
    #[schema(value_type = String, format = DateTime)]
    pub time: Time,
    /// Its `x-spendgate-request-id`.
    #[schema(value_type = String)]
    pub id: RowId,
    #[schema(value_type = Option<String>)]
    pub user: Option<Name>,
    #[schema(value_type = Option<String>)]
    pub provider: Option<Name>,
    #[schema(value_type = Option<String>)]
    pub model: Option<Name>,
    #[schema(value_type = String)]
    pub outcome: Outcome,
    #[schema(value_type = Option<String>)]
    pub error_code: Option<Name>,
    /// `caller`, `provider` or `both`.
    pub whose: &'static str,
    #[schema(value_type = f64)]
    pub cost_usd: Money,
    #[schema(value_type = f64)]
    pub at_risk_usd: Money,
    pub at_risk_tokens: i64,
}

impl From<&CallRows> for CallAtRisk {
    fn from(call: &CallRows) -> Self {
        let (row, at_risk) = (call.first(), call.still_at_risk());
        Self {
            time: row.time,
            id: call.id,
            user: row.user.clone(),
            provider: row.provider.clone(),
            model: row.model.clone(),
            outcome: row.outcome,
            error_code: row.error_code.clone(),
            whose: whose(at_risk),
            cost_usd: call.rows.iter().map(|row| row.cost_usd).sum(),
            at_risk_usd: at_risk.total().usd,
            at_risk_tokens: at_risk.total().tokens,
        }
    }
}

fn whose(AtRisk { caller, provider }: AtRisk) -> &'static str {
    match (caller == Risk::default(), provider == Risk::default()) {
        (_, true) => "caller",
        (true, false) => "provider",
        (false, false) => "both",
    }
}

/// Lists up to `most` calls with something at risk, oldest first, starting after the call `after`.
pub async fn calls_at_risk(
    db: Db,
    mut query: RiskQuery,
    after: Option<RowId>,
    most: usize,
) -> Result<Vec<CallAtRisk>, DbError> {
    query.window.start = query.window.start.max(after.map_or(Time::EPOCH, RowId::time).min(Time::FAR_FUTURE));
    let (mut reader, mut lines) = (RiskReader::new(db.for_reports(), query), Vec::new());
    while lines.len() < most {
        let page = reader.next_page().await?;
        if page.is_empty() {
            break;
        }
        lines.extend(page.iter().filter(|call| Some(call.id) > after).map(CallAtRisk::from));
    }
    lines.truncate(most);
    Ok(lines)
}
