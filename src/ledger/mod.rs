//! The record of every event: journal, SQL and cost log.
//!
//! An event is *staged* in the backlog, where counters that are being loaded can see it, and then written to the
//! journal. Background tasks move the backlog into SQL, and copy rows into the cost log.
//!
//! SQL keeps two kinds of sums beside the rows. Counters are loaded from `totals`, and reports read `crate::rollups`.

mod backlog;
mod backup;
mod byte_quotas;
mod cost_log;
mod fold;
mod holds;
mod insert;
mod journal;
mod outbox;
mod owner_table;
mod ownership;
mod packed;
mod policies;
pub mod policy_versions;
mod recorder;
mod recovery;
mod retention;
mod risks;
mod rows;
mod sums;
#[cfg(test)]
mod tests;
mod totals;
mod upkeep;

pub use self::backlog::Backlog;
pub use self::backup::{copy_ledger, store_edited_journal_rows};
pub use self::cost_log::CostLogFiles;
pub use self::holds::{durable_holds, has_holds_of, insert_hold, open_holds, take_holds_of};
pub use self::insert::{NewRow, RowWriter};
pub use self::journal::{DataDirInUse, damaged_segments, each_in_journal};
pub use self::ownership::{Origin, Ownership};
pub use self::packed::PackedRows;
pub use self::policies::{last_policy, restarts, store_policy, store_restart, stored_policy};
pub use self::recorder::{Ledger, Staged};
pub use self::retention::{drop_rows, rows_to_drop};
pub use self::risks::{RiskQuery, RiskReader, rows_at_risk, still_at_risk};
pub use self::rows::{CallRows, Order, Query, Reader, as_written, call_of, find_events};
pub use self::sums::{covered_by_totals, plan_history, stored_balances, stored_usage};
pub use self::totals::{PeriodStarts, draws_before, last_calls, runs_before};
