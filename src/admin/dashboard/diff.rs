//! The difference between two policies, line by line.

use askama::Template;

use crate::accounts::policies;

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

    pub fn is_empty(&self) -> bool {
        self.lines.is_empty()
    }
}
