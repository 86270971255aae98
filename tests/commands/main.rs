//! The commands that need no running gateway, run as the real binary.
#![allow(clippy::unwrap_used)]

mod accounts;
mod audit;
mod basics;
mod check;
mod fuzzing;
mod imports;
mod litellm;
mod prices;
