//! A call as a span, named as the OpenTelemetry conventions for generative AI say.

use std::time::{Duration, SystemTime};

use opentelemetry::trace::{SpanContext, SpanId, SpanKind, Status, TraceFlags, TraceState};
use opentelemetry::{InstrumentationScope, KeyValue, Value};
use opentelemetry_sdk::trace::SpanData;

use super::metrics::dollars;
use crate::events::{Outcome, Row, UsageSource};
use crate::types::Time;
use crate::vendors::ProviderKind;

/// A caller's `traceparent` header, from the W3C Trace Context.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Parent {
    trace: u128,
    span: u64,
    pub is_sampled: bool,
}

impl Parent {
    pub fn read(header: &str) -> Option<Self> {
        let mut parts = header.split('-');
        let mut hex = |digits| {
            let is_hex = |part: &&str| part.len() == digits && part.bytes().all(|byte| byte.is_ascii_hexdigit());
            u128::from_str_radix(parts.next().filter(is_hex)?, 16).ok()
        };
        let (version, trace, span, flags) = (hex(2)?, hex(32)?, hex(16)?, hex(2)?);
        let is_whole = version != 0xff && (version > 0 || parts.next().is_none());
        (is_whole && trace != 0 && span != 0).then_some(Self { trace, span: span as u64, is_sampled: flags & 1 == 1 })
    }
}

#[derive(Debug)]
pub struct Span {
    pub parent: Option<Parent>,
    pub ended: Time,
    pub took: Duration,
    pub provider: Option<ProviderKind>,
    pub row: Row,
}

impl Span {
    pub fn to_span_data(&self) -> SpanData {
        let trace = self.parent.map_or_else(|| fastrand::u128(1..), |parent| parent.trace);
        let id = SpanId::from(fastrand::u64(1..));
        let end_time = SystemTime::UNIX_EPOCH + self.ended.since(Time::EPOCH);
        let name = format!("{} {}", self.operation(), self.row.model_requested.as_deref().unwrap_or_default());
        SpanData {
            span_context: SpanContext::new(trace.into(), id, TraceFlags::SAMPLED, false, TraceState::NONE),
            parent_span_id: self.parent.map_or(SpanId::INVALID, |parent| parent.span.into()),
            parent_span_is_remote: self.parent.is_some(),
            span_kind: SpanKind::Client,
            name: name.trim_end().to_owned().into(),
            start_time: end_time - self.took,
            end_time,
            attributes: self.attributes(),
            dropped_attributes_count: 0,
            events: <_>::default(),
            links: <_>::default(),
            status: self.error().map_or(Status::Unset, |_| Status::error("")),
            instrumentation_scope: InstrumentationScope::builder("spendgate").build(),
        }
    }

    fn attributes(&self) -> Vec<KeyValue> {
        let row = &self.row;
        let tokens = |count| whole(count).filter(|_| row.usage_source != UsageSource::None);
        attributes([
            ("gen_ai.operation.name", text(self.operation())),
            ("gen_ai.provider.name", self.provider.map(provider_name).and_then(text)),
            ("gen_ai.request.model", row.model_requested.as_deref().and_then(text)),
            ("gen_ai.request.max_tokens", row.cap.or_else(|| row.request.as_ref()?.cap).and_then(whole)),
            ("gen_ai.response.model", row.model.as_deref().and_then(text)),
            ("gen_ai.conversation.id", row.run.as_deref().and_then(text)),
            ("gen_ai.usage.input_tokens", tokens(row.input_tokens)),
            ("gen_ai.usage.cache_read.input_tokens", tokens(row.cached_input_tokens)),
            ("gen_ai.usage.cache_creation.input_tokens", tokens(row.cache_write_tokens)),
            ("gen_ai.usage.output_tokens", tokens(row.output_tokens)),
            ("error.type", self.error().as_deref().and_then(text)),
            ("spendgate.request_id", text(&row.id.to_string())),
            ("spendgate.outcome", text(row.outcome.as_str())),
            ("spendgate.cost_usd", Some(dollars(row.cost_usd.nanodollars() as f64).into())),
            ("spendgate.plan", row.plan.as_deref().and_then(text)),
            ("spendgate.task", row.task.as_deref().and_then(text)),
            ("spendgate.limit", row.limit.as_deref().and_then(text)),
            ("spendgate.degraded", text(&row.degraded.join(","))),
            ("spendgate.attempts", whole(row.attempts.into())),
            ("spendgate.wait_ms", whole(row.wait_ms)),
        ])
    }

    fn operation(&self) -> &str {
        match self.row.route.as_str() {
            "responses" | "messages" => "chat",
            "completions" => "text_completion",
            route => route,
        }
    }

    fn error(&self) -> Option<String> {
        let passed_on = self.row.status.filter(|_| self.row.outcome == Outcome::ProviderError);
        self.row.error_code.as_ref().map(ToString::to_string).or(passed_on.map(|status| status.to_string()))
    }
}

fn provider_name(kind: ProviderKind) -> &'static str {
    match kind.as_str() {
        "azure" => "azure.ai.openai",
        "bedrock" => "aws.bedrock",
        "vertex" => "gcp.vertex_ai",
        "gemini" => "gcp.gemini",
        "mistral" => "mistral_ai",
        "xai" => "x_ai",
        name => name,
    }
}

fn attributes(pairs: impl IntoIterator<Item = (&'static str, Option<Value>)>) -> Vec<KeyValue> {
    pairs.into_iter().filter_map(|(key, value)| Some(KeyValue::new(key, value?))).collect()
}

fn text(value: &str) -> Option<Value> {
    (!value.is_empty()).then(|| value.to_owned().into())
}

fn whole(value: u64) -> Option<Value> {
    i64::try_from(value).ok().map(Value::I64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_well_formed_traceparent_is_followed() {
        let header = |version, trace: u128, rest| format!("{version}-{trace:032x}-00000000000000ab-{rest}");
        assert_eq!(Parent::read(&header("00", 7, "01")), Some(Parent { trace: 7, span: 0xab, is_sampled: true }));
        assert!(Parent::read(&header("01", 7, "02-more")).is_some_and(|parent| !parent.is_sampled));
        for bad in [header("00", 0, "01"), header("ff", 7, "01"), header("00", 7, "01-x"), header("00", 7, "+1")] {
            assert_eq!(Parent::read(&bad), None, "{bad}");
        }
    }
}
