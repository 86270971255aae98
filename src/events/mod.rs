//! What can happen to money, as a type for each thing. The public row is derived from these.

mod attribution;
mod call;
mod conversion;
mod event;
mod event_json;
mod record;
mod row;
mod row_json;
mod standalone;

pub use attribution::Attribution;
pub use call::{
    AdmittedCall, BucketTake, CallResult, Charge, Decision, Hold, LimitReading, Refusal, RequestInfo, Settlement, Takes,
};
pub use event::Event;
pub use record::{Fallback, RequestRecord};
pub use row::{GrantDraw, NotReturned, Outcome, PassedOver, Row, UsageSource, WouldHave};
pub use row_json::RowForm;
pub use standalone::{Adjustment, Correction, CreditSpend, RiskRelease};
