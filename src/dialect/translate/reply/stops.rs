//! Ending an answer's text at a stop sequence that its provider could not be sent.

#[derive(Default)]
pub struct StopFinder {
    /// The end of the text so far, which is the start of a stop sequence.
    held: String,
    pub found: Option<String>,
}

impl StopFinder {
    /// Reads more text, and returns what is now known to come before any stop sequence.
    pub fn push(&mut self, stops: &[String], text: &str) -> String {
        let mut text = std::mem::take(&mut self.held) + text;
        if let Some((at, stop)) = stops.iter().filter_map(|stop| Some((text.find(stop)?, stop))).min() {
            self.found = Some(stop.clone());
            text.truncate(at);
            return text;
        }
        let longest = stops.iter().map(String::len).max().unwrap_or(0);
        let starts_a_stop = |&at: &usize| text.get(at..).is_some_and(|end| stops.iter().any(|it| it.starts_with(end)));
        let held_from = (text.len().saturating_sub(longest)..text.len()).find(starts_a_stop);
        self.held = text.split_off(held_from.unwrap_or(text.len()));
        text
    }

    /// Returns what was held, for a text that has ended.
    pub fn release(&mut self) -> String {
        std::mem::take(&mut self.held)
    }
}
