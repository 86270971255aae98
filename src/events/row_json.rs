//! A row as JSON. Each call's is written three times, and serde would spend most of that on escaping the keys.

use std::collections::BTreeMap;
use std::fmt;

use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer, ser};
use serde_json::value::RawValue;

use super::{GrantDraw, NotReturned, Outcome, PassedOver, RequestRecord, Row, UsageSource, WouldHave};
use crate::policy::Percent;
use crate::types::{AtRisk, Decimal, Money, Name, RowId, Scope, Time, Unit, Units, is_default};

const FORMAT_VERSION: u32 = 1;
const USUAL_BYTES: usize = 1024;

/// Which fields are written. `Row` deserializes from each form.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RowForm {
    /// The cost log's line.
    Whole,
    /// Those that aren't at their default.
    Brief,
    /// The same, less those that have an SQL column.
    Detail,
}

impl Row {
    pub fn json(&self, form: RowForm) -> String {
        let mut json = Vec::with_capacity(USUAL_BYTES);
        self.write_json(&mut json, form);
        String::from_utf8(json).expect("JSON is UTF-8")
    }

    pub fn write_json(&self, out: &mut Vec<u8>, form: RowForm) {
        let (start, is_whole, has_columns) = (out.len(), form == RowForm::Whole, form != RowForm::Detail);
        macro_rules! fields {
            (columns: $($field:ident),+) => { if has_columns { fields!(always: $($field),+); } };
            (always: $($field:ident),+) => { $(fields!(@one $field, is_whole || !is_default(&self.$field));)+ };
            (where_set: $($field:ident),+) => { $(fields!(@one $field, !is_default(&self.$field));)+ };
            (@one $field:ident, $wanted:expr) => {
                if $wanted {
                    out.extend_from_slice(concat!(",\"", stringify!($field), "\":").as_bytes());
                    self.$field.write(out);
                }
            };
        }
        if has_columns {
            out.extend_from_slice(b",\"v\":");
            FORMAT_VERSION.write(out);
        }
        fields!(columns: id, time);
        fields!(always: count);
        fields!(columns: key, user, org, plan, task);
        fields!(always: tags, route, stream, provider, model_requested);
        fields!(columns: model);
        fields!(always: input_tokens, cached_input_tokens, cache_write_tokens, output_tokens, reasoning_tokens);
        fields!(columns: cost_usd);
        if is_whole {
            out.extend_from_slice(b",\"price_usd\":");
            self.price_usd().write(out);
            out.extend_from_slice(b",\"at_risk_usd\":");
            self.at_risk.total().usd.write(out);
        }
        fields!(always: hold_usd, usage_source);
        fields!(columns: outcome);
        fields!(always: status, error_code, limit, degraded, cap, truncated, attempts, provider_rate_limits);
        fields!(always: wait_ms, first_byte_ms, duration_ms, policy);
        fields!(@one run, has_columns && self.run.is_some());
        fields!(where_set: provider_request_id, service_tier, units, request, scope, limit_amount, used, held);
        fields!(where_set: would_have, grant_draws, credit, budget, amount, unit, not_returned, reason, idempotency);
        fields!(where_set: at_risk, expected_usd, corrects, releases, grant_draws_estimated, deployment, passed_over);
        fields!(where_set: parents, markup_percent, limit_org, error_message);
        match out.get_mut(start) {
            Some(first_comma) => *first_comma = b'{',
            None => out.push(b'{'),
        }
        out.push(b'}');
    }

    /// Sets the fields that the JSON has. A derived reader would build each field apart, and then move them all.
    pub fn read_fields<'de, D: Deserializer<'de>>(&mut self, json: D) -> Result<(), D::Error> {
        json.deserialize_map(Fields(self))
    }
}

struct Fields<'a>(&'a mut Row);

impl<'de> Visitor<'de> for Fields<'_> {
    type Value = ();

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("a ledger row")
    }

    fn visit_map<Map: MapAccess<'de>>(self, mut map: Map) -> Result<(), Map::Error> {
        macro_rules! read {
            ($($field:ident),+) => {
                #[derive(Deserialize)]
                #[serde(field_identifier)]
                #[expect(non_camel_case_types, reason = "these are the fields' own names")]
                enum Field { $($field,)+ #[serde(other)] Unknown }

                let Row { $($field),+ } = self.0;
                while let Some(field) = map.next_key()? {
                    match field {
                        $(Field::$field => *$field = map.next_value()?,)+
                        Field::Unknown => drop(map.next_value::<IgnoredAny>()?),
                    }
                }
            };
        }
        read! {
            id, time, count, key, user, org, plan, task, tags, route, stream, provider,
            model_requested, model, input_tokens, cached_input_tokens, cache_write_tokens,
            output_tokens, reasoning_tokens, cost_usd, hold_usd, usage_source, outcome, status,
            error_code, limit, degraded, cap, truncated, attempts, provider_rate_limits, wait_ms,
            first_byte_ms, duration_ms, policy, run, provider_request_id, service_tier, units,
            request, scope, limit_amount, used, held, would_have, grant_draws, credit, budget,
            amount, unit, not_returned, reason, idempotency, at_risk, expected_usd, corrects, releases,
            grant_draws_estimated, deployment, passed_over, parents, markup_percent, limit_org, error_message
        }
        Ok(())
    }
}

impl<'de> Deserialize<'de> for Row {
    fn deserialize<D: Deserializer<'de>>(json: D) -> Result<Self, D::Error> {
        let mut row = Self::default();
        row.read_fields(json).map(|()| row)
    }
}

impl Serialize for Row {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        RawValue::from_string(self.json(RowForm::Whole)).map_err(ser::Error::custom)?.serialize(serializer)
    }
}

trait Value {
    fn write(&self, out: &mut Vec<u8>);
}

macro_rules! values {
    ($($($kind:ty),+ => |$value:ident, $out:ident| $write:expr;)+) => {
        $($(impl Value for $kind {
            fn write(&self, $out: &mut Vec<u8>) {
                let $value = self;
                $write
            }
        })+)+
    };
}

values! {
    u16, u32, u64 => |number, out| out.extend_from_slice(itoa::Buffer::new().format(*number).as_bytes());
    Decimal => |number, out| number.each_piece(|piece| out.extend_from_slice(piece.as_bytes()));
    Money => |money, out| money.dollars().write(out);
    Percent => |share, out| Decimal::from(*share).write(out);
    RowId => |id, out| plain_text(id.encode(&mut [0; _]), out);
    Outcome, UsageSource => |word, out| plain_text(word.as_str(), out);
    Name => |name, out| match name.bytes().all(|byte| byte >= b' ' && byte != b'"' && byte != b'\\') {
        true => plain_text(name, out),
        false => by_serde(name, out),
    };
    AtRisk => |risk, out| {
        // A fast path for holds: they have only `caller`, and their calls wait for this write.
        if is_default(&risk.provider) && risk.caller.tokens >= 0 {
            out.extend_from_slice(br#"{"caller":{"usd":"#);
            risk.caller.usd.write(out);
            out.extend_from_slice(br#","tokens":"#);
            risk.caller.tokens.unsigned_abs().write(out);
            out.extend_from_slice(b"}}");
        } else {
            by_serde(risk, out);
        }
    };
    bool, String, Time, Scope, Unit, Units, RequestRecord, Box<WouldHave>, BTreeMap<Name, Name>, Vec<Name>,
        Vec<GrantDraw>, Vec<NotReturned>, Vec<PassedOver> => |value, out| by_serde(value, out);
}

impl<T: Value> Value for Option<T> {
    fn write(&self, out: &mut Vec<u8>) {
        match self {
            Some(value) => value.write(out),
            None => out.extend_from_slice(b"null"),
        }
    }
}

fn plain_text(text: &str, out: &mut Vec<u8>) {
    out.push(b'"');
    out.extend_from_slice(text.as_bytes());
    out.push(b'"');
}

fn by_serde(value: &impl Serialize, out: &mut Vec<u8>) {
    serde_json::to_writer(out, value).expect("our own types always serialize");
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_reads_back_whatever_the_text() {
        for text in ["ada", "", "a\"b", "a\\", "\n\u{1}", "zoë \u{7f}"] {
            let detail =
                Row { route: text.into(), hold_usd: Money::from_nanodollars(-1), status: Some(200), ..Row::default() };
            let row = Row { user: Some(text.into()), time: Time::from_unix_ms(1), ..detail.clone() };
            for (form, expected) in [(RowForm::Whole, &row), (RowForm::Brief, &row), (RowForm::Detail, &detail)] {
                assert_eq!(&serde_json::from_str::<Row>(&row.json(form)).unwrap(), expected);
            }
        }
        assert_eq!(Row::default().json(RowForm::Detail), "{}");
    }
}
