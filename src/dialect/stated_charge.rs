//! Marking up the charge that some providers state in a reply's `usage`, so that a caller never sees our cost.

use std::sync::LazyLock;

use bytes::Bytes;
use memchr::memmem;
use regex::bytes::{Captures, Regex};
use serde::de::IgnoredAny;

use crate::policy::Percent;
use crate::types::{Decimal, Money};

/// Inside a JSON string its quotes would be escaped, so this is always a key.
const USAGE_KEY: &[u8] = br#""usage":"#;

static COST_FIELD: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"("\w*cost\w*"\s*:\s*)([0-9][0-9.eE+-]*)"#).expect("the pattern is valid"));

/// A whole reply, or some whole events, with the markup added to each cost in each `usage`.
pub fn mark_up_stated_charge(reply: Bytes, markup: Percent) -> Bytes {
    if markup == Percent::default() || memmem::find(&reply, b"cost").is_none() {
        return reply;
    }
    let (mut marked_up, mut copied) = (Vec::with_capacity(reply.len()), 0);
    for start in memmem::find_iter(&reply, USAGE_KEY).map(|key| key + USAGE_KEY.len()) {
        let mut values = serde_json::Deserializer::from_slice(&reply[start..]).into_iter::<IgnoredAny>();
        let usage = values.next().and_then(Result::ok).map_or(&[][..], |_| &reply[start..start + values.byte_offset()]);
        // A tool's input may have a `usage` of its own.
        if start >= copied && memmem::find(usage, br#"_tokens""#).is_some() {
            marked_up.extend_from_slice(&reply[copied..start]);
            marked_up.extend_from_slice(&COST_FIELD.replace_all(usage, |field: &Captures<'_>| mark_up(field, markup)));
            copied = start + usage.len();
        }
    }
    marked_up.extend_from_slice(&reply[copied..]);
    marked_up.into()
}

/// A count of ticks stays whole, since clients read it as an integer.
fn mark_up(field: &Captures<'_>, markup: Percent) -> Vec<u8> {
    let number = String::from_utf8_lossy(&field[2]);
    let in_dollars = || {
        let cost = number.parse::<Decimal>().map(Money::from).unwrap_or_default();
        markup.price_of(cost).dollars().to_string()
    };
    let in_ticks = number.parse().ok().filter(|_| memmem::find(&field[1], b"ticks").is_some());
    [&field[1], in_ticks.map_or_else(in_dollars, |ticks| markup.added_to(ticks).to_string()).as_bytes()].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_costs_in_a_providers_usage_are_marked_up() {
        let marked = |reply: &'static str| mark_up_stated_charge(reply.into(), Percent::new(50));
        assert_eq!(
            marked(r#"data: {"usage": {"total_tokens":9,"cost":2e-3,"cost_details":{"upstream_inference_cost":1}}}"#),
            r#"data: {"usage": {"total_tokens":9,"cost":0.003,"cost_details":{"upstream_inference_cost":1.5}}}"#
        );
        assert_eq!(
            marked(r#"{"usage":null}{"usage":{"output_tokens":9,"cost_in_usd_ticks":101}}"#),
            r#"{"usage":null}{"usage":{"output_tokens":9,"cost_in_usd_ticks":151}}"#
        );
        let callers_own = r#"{"text":"\"usage\":{\"cost\":2}","input":{"cost":2,"usage":{"cost":2}},"usage":{"cost"#;
        assert_eq!(marked(callers_own), callers_own);
    }
}
