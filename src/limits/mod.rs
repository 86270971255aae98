//! Budgets, buckets, the ladder and `decide()`. Facts go in and a verdict comes out; nothing here waits or stores.

mod applied;
mod bucket;
mod caller;
mod correction;
mod credit;
mod decide;
mod fit;
mod ladder;
mod leeway;
mod loops;
mod refusal;
mod settle;
mod standing;
mod tally;
mod throttle;
mod variant;

pub use applied::{Applied, AppliedBudget, AppliedConcurrency, AppliedGovernor, Purpose};
pub use bucket::Bucket;
pub use caller::Caller;
pub use correction::correction;
pub use credit::decide_credit;
pub use decide::{Admission, Call, Verdict, decide};
pub use ladder::Change;
pub use leeway::{Drift, Leeway};
pub use loops::{Repeats, Repetition};
pub use refusal::{Cause, Refusal};
pub use settle::{apportion, earmark, needs_standings};
pub use standing::{Standing, Standings};
pub use tally::{Amounts, Held, Item, Tally, tallies};
pub use throttle::{Take, Taken};
pub use variant::{Measured, Measurement};
