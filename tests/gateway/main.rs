//! The gateway as apps and operators meet it, in front of the simulated provider.
//!
//! Most tests run it in this process, on a clock that they move by hand. The usual call asks the model
//! `standard`, whose input is free, for 100 tokens: exactly one cent.
#![allow(clippy::unwrap_used)]

mod rig;

mod accounts;
mod agents;
mod alerts;
mod at_risk;
mod backup;
mod batch_api;
mod batch_lines;
mod batch_privacy;
mod batch_restarts;
mod batch_slices;
mod billing;
mod bounds;
mod budgets;
mod callers;
mod caps;
mod clouds;
mod commands;
mod compatibility;
mod connections;
mod context;
mod contract;
mod credits;
mod dashboard;
mod dashboard_browser;
mod dashboard_changes;
mod dashboard_figures;
mod dashboard_policy;
mod departments;
mod erasure;
mod fault_run;
#[cfg(target_os = "linux")]
mod faults;
mod first_start;
mod floods;
mod formats;
mod gemini;
mod governors;
mod guarantee;
mod hangups;
mod hosts;
mod http_habits;
mod inputs;
mod isolation_ids;
mod isolation_shares;
mod isolation_waits;
mod kinds;
mod ladder;
mod loops;
mod managed_redis;
mod media;
mod messages;
mod metering;
mod monitoring;
mod outages;
mod periods;
mod pools;
mod postgres;
mod prices;
mod process;
mod proxy;
mod publishing;
mod queues;
mod refusals;
mod reloads;
mod replay;
mod replicas;
mod report_filters;
mod reports;
mod rerank;
mod retention;
mod retries;
mod rollover;
mod routes;
mod scopes;
mod sdk;
mod sign_on;
mod tls;
mod tokens;
mod tuning;
