//! The policy file: plans, their limits, and the amounts and periods they are written in.

mod amount;
mod coverage;
mod file;
mod limit;
mod load;
mod load_limits;
mod number;
mod percent;
mod plan;
mod review;
mod scalar;
mod schedule;
mod step_review;
mod worst_case;
mod yaml;

pub use amount::{Credit, Flow, Measure, RequestRate};
pub use file::json_schema;
pub use limit::{Budget, Concurrency, Filter, Governor, Limits, LoopRule, Mode, Portion, Selector, Step};
pub use load::time_zone;
pub use number::{parse_count, parse_dollars, parse_duration, parse_size};
pub use percent::Percent;
pub use plan::{DEFAULT_TASK, Plan, Policy, Task, Trial};
pub use review::Review;
pub use schedule::Schedule;
pub use worst_case::WorstCase;
pub use yaml::{MAX_YAML_BYTES, PolicyError, parse_foreign_yaml, parse_yaml, unknown_name};

/// The text of the policy that `init` writes, which is also in force when no file is given.
pub const DEFAULT_POLICY: &str = include_str!("../../policies/default.yaml");

#[cfg(test)]
mod tests;
