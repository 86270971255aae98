//! A batch as operators see it. It has nothing from the batch's files.

use serde::Serialize;
use utoipa::ToSchema;

use super::batch::Batch;
use super::progress::LineError;
use crate::types::{Money, Name, Time};

#[derive(Debug, Default, Serialize, ToSchema)]
pub struct BatchSummary {
    #[schema(value_type = String)]
    pub id: Name,
    /// `validating`, `in_progress` or `cancelling`, and then `completed`, `failed`, `expired` or `cancelled`.
    pub status: &'static str,
    #[schema(value_type = String)]
    pub user: Name,
    #[schema(value_type = Option<String>)]
    pub org: Option<Name>,
    #[schema(value_type = String)]
    pub key: Name,
    #[schema(value_type = String)]
    pub task: Name,
    #[schema(value_type = String)]
    pub endpoint: Name,
    pub lines: u32,
    pub succeeded: u32,
    pub errored: u32,
    /// Lines that never ran, because the batch was cancelled or its window ended.
    pub unrun: u32,
    /// Lines that are at a vendor's batch API now.
    pub at_vendor: u32,
    /// Of the lines that have a result.
    #[schema(value_type = f64)]
    pub cost_usd: Money,
    pub waiting_for: Option<String>,
    /// At its recent pace. There is none while it waits for a budget, an account or a recovery.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub estimated_finish: Option<Time>,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Time,
    /// The end of its window.
    #[schema(value_type = String, format = DateTime)]
    pub expires_at: Time,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub ended_at: Option<Time>,
    /// The first fault of its file, if it failed.
    pub error: Option<String>,
}

impl From<Batch> for BatchSummary {
    fn from(batch: Batch) -> Self {
        let (id, status) = (batch.public_id(), batch.status().as_str());
        let Batch { owner, submission, progress, created_at, expires_at, ended_at, .. } = batch;
        let describe = |LineError { line, message, .. }: &LineError| match line {
            Some(line) => format!("Line {line}: {message}"),
            None => message.clone(),
        };
        Self {
            id,
            status,
            user: owner.user,
            org: owner.org,
            key: submission.key,
            task: submission.task,
            endpoint: submission.endpoint,
            lines: progress.total,
            succeeded: progress.succeeded,
            errored: progress.errored,
            unrun: progress.cancelled + progress.expired,
            at_vendor: progress.at_vendor,
            cost_usd: progress.cost,
            waiting_for: progress.waiting_for.map(|wait| wait.text),
            estimated_finish: progress.estimated_end,
            created_at,
            expires_at,
            ended_at,
            error: progress.errors.first().map(describe),
        }
    }
}
