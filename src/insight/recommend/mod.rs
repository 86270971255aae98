//! Proposing each plan's ceiling and governor from what its users really do.

mod advice;
mod bursts;
mod draft;
mod months;

use serde::Serialize;

pub use self::advice::Advice;
use self::bursts::Gap;
use super::{History, Progress, Replay};

#[derive(Debug, Serialize)]
pub struct Proposal {
    pub plans: Vec<Advice>,
    /// The policy in force, with the advice applied.
    pub policy: String,
}

#[derive(Debug, Serialize)]
pub struct Recommendation {
    #[serde(flatten)]
    pub proposal: Proposal,
    pub replay: Replay,
}

impl History {
    pub async fn propose(&self, progress: Progress<'_>) -> anyhow::Result<Proposal> {
        let (peaks, mut plans) = (self.peaks(progress).await?, Vec::new());
        for plan in self.settings.policy.plans.values() {
            let gap = Gap::among(peaks.get(&plan.name).cloned().unwrap_or_default());
            plans.push(Advice::new(plan, &self.months(plan).await?, gap));
        }
        Ok(Proposal { policy: draft::with_advice(&self.settings.policy, &plans)?, plans })
    }

    pub async fn recommend(&self, progress: Progress<'_>) -> anyhow::Result<Recommendation> {
        let proposal = self.propose(progress).await?;
        let draft = self.settings.with_draft(&proposal.policy, "the proposal".as_ref())?;
        Ok(Recommendation { replay: self.replay(&draft, <_>::default(), progress).await?, proposal })
    }
}
