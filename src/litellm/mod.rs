//! Converting the config of a LiteLLM proxy into a config and a policy of ours.
//!
//! The file is read into a tree that remembers which of its values were used. Whatever is left at the end is listed,
//! so no setting can be dropped in silence. Start at `convert.rs`.

mod address;
mod convert;
mod deployment;
mod fallbacks;
mod finding;
mod includes;
mod leftovers;
mod limit;
mod model_limits;
mod models;
mod node;
mod period;
mod policy;
mod prefixes;
mod prices;
mod providers;
mod variables;
mod weights;
mod write_models;
mod yaml;

pub use convert::{Conversion, convert};
pub use finding::{Finding, FindingKind};
pub use variables::Variable;
