//! The difference between two policies, line by line.

use askama::Template;

use crate::accounts::policies::{self, PolicyVersion};
use crate::policy::Policy;

const MAX_LINES: usize = 1000;

#[derive(Template)]
#[template(path = "diff.html")]
pub(super) struct Diff {
    /// Each with its class in the style sheet.
    lines: Vec<(&'static str, String)>,
    left_out: usize,
}

impl Diff {
    pub fn between(old: &str, new: &str) -> Self {
        let [old, new] = [old, new].map(|text| text.trim_start_matches('\u{feff}'));
        let text = policies::diff(["", old], ["", new]);
        let styled = |line: &str| match line.as_bytes().first() {
            Some(b'+') => ("good", line.to_owned()),
            Some(b'-') => ("bad", line.to_owned()),
            Some(b'@' | b'\\') => ("muted", line.to_owned()),
            _ => ("same", line.to_owned()),
        };
        // The first two lines name the texts.
        let mut lines = text.lines().skip(2);
        Self { lines: lines.by_ref().take(MAX_LINES).map(styled).collect(), left_out: lines.count() }
    }

    /// What the text changes for those on the standing policy, and for any on trial, each with a title.
    pub fn from_in_force(policy: &Policy, latest: &PolicyVersion, text: &str) -> Vec<(String, Self)> {
        let standing = ("Changes from the policy in force".to_owned(), &*policy.text);
        let tried = latest
            .share
            .map(|share| (format!("Changes for the {share} who have version {}", latest.number), &*latest.text));
        let diffs = std::iter::once(standing).chain(tried).map(|(title, old)| (title, Self::between(old, text)));
        diffs.filter(|(_, diff)| !diff.is_empty()).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.lines.is_empty()
    }
}
