//! A published policy, and how it is laid over the policy file's.

use std::path::Path;
use std::sync::Arc;

use sha2::{Digest, Sha256};

use super::{LoadError, Settings};
use crate::policy::Percent;

/// What has been published in place of the policy file, for everyone or for a share. The default is nothing.
#[derive(Clone, Debug, Default)]
pub struct Publication {
    pub standing: Option<PublishedText>,
    /// A trial with no text is of the file's own policy.
    pub trial: Option<(Option<PublishedText>, Percent)>,
}

#[derive(Clone, Debug)]
pub struct PublishedText {
    /// What errors call it.
    pub title: String,
    pub text: Arc<str>,
}

impl Settings {
    /// These settings, which are the files', with what has been published. It is checked as the file was.
    pub fn with_publication(&self, publication: &Publication) -> Result<Self, LoadError> {
        let load = |published: &Option<PublishedText>| match published {
            Some(it) => self.with_draft(&it.text, Path::new(&it.title)).map(|it| it.policy),
            None => Ok(self.policy.clone()),
        };
        let policy = match &publication.trial {
            Some((tried, share)) => Arc::new(load(&publication.standing)?.with_trial(&*load(tried)?, *share)),
            None => load(&publication.standing)?,
        };
        Ok(Self { config: self.config.clone(), policy })
    }

    /// Tells one policy file from another. The built-in policy counts as one file in every release, so that an upgrade
    /// ends no published version.
    pub fn policy_file_hash(&self) -> String {
        match self.config.policy_file {
            Some(_) => Sha256::digest(&*self.policy.text).iter().map(|byte| format!("{byte:02x}")).collect(),
            None => "built-in".to_owned(),
        }
    }
}
