//! OpenAI's and Anthropic's batch APIs. Each line that runs is a call at half price. A request to these routes is not.

mod anthropic;
mod controls;
mod files;
mod openai;
mod openai_input;
mod page;
mod routes;
mod run;
mod store;
#[cfg(test)]
mod tests;

pub(super) use self::routes::{respond, serves};
pub use self::store::BatchFault;
pub(super) use self::store::BatchStore;
