//! Budgets, buckets, the ladder and `decide()`. Facts go in and a verdict comes out; nothing here waits or stores.
//!
//! | Word | Meaning |
//! |---|---|
//! | Subject | Whom a limit counts for: a user, an org, a key, a run, an address, or everyone |
//! | Budget | A limit on an amount in each period. Its *room* is what a call may still take |
//! | Governor | A limit on a rate, kept as a token bucket. Governors and concurrency caps together are *throttles* |
//! | Ladder | The steps that degrade calls as a budget fills. A *pace* is a step that slows them |
//! | Hold | A call's worst case, set aside before it is sent |
//! | At risk | What a provider may have billed beyond a call's known cost |
//! | Grant | A top-up to one budget. A *draw* is what it pays of an event, and an *earmark* a draw that a hold foresees |
//! | Carry | What rolls over from one period into the next, where it adds to the limit |
//! | Grace zone | Spend between a budget's limit and its `stop_at` |
//! | Overdraft | Room past the limit, which only cache misses and amounts at risk can use |

mod bucket;
mod caller;
mod cap;
mod charge;
mod context;
mod credit;
mod decide;
mod decision;
mod effective;
mod fit;
mod grants;
mod ladder;
mod loops;
mod past_terms;
mod preconditions;
mod prompts;
mod refusal;
mod risk;
mod rollover;
mod tally;
mod throttle;
mod usage;
mod variant;

pub use bucket::Bucket;
pub use caller::{Caller, Parent};
pub use charge::{Ending, Partial, charge};
pub use credit::decide_credit;
pub use decide::{decide, decide_before_count};
pub use decision::{Admission, Change, DecisionInput, Measured, Measurement, Question, Verdict};
pub use effective::{EffectiveBudget, EffectiveConcurrency, EffectiveGovernor, EffectiveLimits, Purpose};
pub use grants::{apportion, earmark, needs_usage, spend, unearmark, use_earmarks};
pub use loops::{Repeats, Repetition};
pub use past_terms::{AccountHistory, LastCall, PastTerms, account_holder};
pub use preconditions::{Tolerance, spare_in_bucket, spare_slots, still_stands, tolerance};
pub use prompts::SeenPrompt;
pub use refusal::{Cause, LimitExceeded};
pub use risk::{at_risk_on, can_risk, has_room_for};
pub use rollover::{Carry, LookBack, PastPeriod};
pub use tally::{Amounts, Held, Item, Tally, tallies};
pub use throttle::room_for_calls;
pub use usage::{BudgetUsage, LimitUsage, UserState};
