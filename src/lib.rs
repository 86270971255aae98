//! spendgate: a reverse proxy that meters, limits and degrades calls to LLM providers.
//!
//! The product's interface is its routes, files and commands. These modules are public only
//! for the binary, the tests and the benchmarks. Each imports only those listed before it.
//!
//! Start at `gateway/call.rs`, which is the path of a call. `limits/mod.rs` defines the words.
#![doc(hidden)]

pub mod types;

pub mod facts;

pub mod vendors;

pub mod pricing;

pub mod policy;

pub mod dialect;

pub mod events;

pub mod limits;

pub mod accounting;

pub mod telemetry;

pub mod crypto;

mod compression;

pub mod cloud;

pub mod config;

pub mod litellm;

pub mod db;

pub mod rollups;

pub mod ledger;

pub mod batches;

pub mod accounts;

pub mod provider;

mod webhook_client;

mod traces;

pub mod alerts;

pub mod shares;

pub mod tokens;

pub mod counters;

pub mod meter;

pub mod gateway;

pub mod batch_worker;

pub mod simulator;

pub mod insight;

pub mod admin;

pub mod cli;
