//! LiteLLM's `budget_duration`, as a budget's `resets`.

use super::finding::FindingKind::{Changed, ToDo};
use super::node::Node;

const MAX_DAYS: u64 = 36_500;

/// A budget with no duration never resets. Nor does one whose duration can't be read, which is the safer mistake.
pub(super) fn resets(duration: Option<&Node>) -> String {
    let Some(duration) = duration else { return "never".to_owned() };
    let Some(resets) = duration.read(parse) else {
        duration.leave_out(ToDo, "this period can't be carried over, so its budget never resets: set `resets` on it");
        return "never".to_owned();
    };
    if resets.starts_with(|first: char| first.is_ascii_digit()) {
        duration
            .note(Changed, format!("each period is {resets} long, but may start at another moment than in LiteLLM"));
    }
    resets
}

/// LiteLLM resets a budget of a day at midnight, of 7 days on Monday, and of 30 days on the first of the month.
fn parse(text: &str) -> Option<String> {
    let text = text.to_ascii_lowercase();
    let calendar = match text.as_str() {
        "1d" | "24h" | "daily" => Some("daily"),
        "7d" | "1w" | "weekly" => Some("weekly:mon"),
        "30d" | "1mo" | "monthly" => Some("monthly:1"),
        "3mo" => Some("quarterly:1"),
        "6mo" => Some("semiannual:1-1"),
        "12mo" => Some("yearly:1-1"),
        "hourly" => Some("1hr"),
        _ => None,
    };
    calendar.map(str::to_owned).or_else(|| {
        let (number, unit) = text.split_at(text.find(|letter: char| !letter.is_ascii_digit())?);
        let (unit, seconds) = match unit {
            "s" | "sec" => ("s", 1),
            "m" | "min" => ("min", 60),
            "h" | "hr" => ("hr", 3600),
            "d" => ("days", 86_400),
            "w" => ("weeks", 604_800),
            _ => return None,
        };
        let number = u64::from(number.parse::<u32>().ok()?);
        (1..=MAX_DAYS * 86_400).contains(&(number * seconds)).then(|| format!("{number}{unit}"))
    })
}
