//! How each type of value is read from its text.

use std::fmt::Display;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use globset::Glob;
use schemars::{Schema, SchemaGenerator};
use secrecy::{ExposeSecret, SecretSlice, SecretString};
use serde::de::{self, Deserialize, IntoDeserializer};
use url::Url;

use super::Role;
use crate::facts::{Effort, Route};
use crate::policy::{Percent, RequestRate, parse_count, parse_dollars, parse_duration, parse_size, unknown_name};
use crate::pricing::{Capability, Factor, Hours, Rate, Refused, Tokenizer, Zone};
use crate::telemetry::AlertType;
use crate::types::{Decimal, Money, Name};
use crate::vendors::{CapField, ProviderKind};

const MAX_NAME_BYTES: usize = 256;
/// The most decimal places in a price per million tokens, since rates are whole picodollars a token.
const MAX_RATE_PLACES: u32 = 6;
const MAX_DOLLARS_PER_MILLION_TOKENS: i64 = 1_000_000_000;

pub(super) trait Setting: Sized {
    /// What a valid value is, worded to complete "this is not …".
    const EXPECTED: &str;

    fn parse(text: &str) -> Result<Self, String>;

    /// The schema of a type that has only a few values.
    fn choices(_: &mut SchemaGenerator) -> Option<Schema> {
        None
    }
}

fn expected<T: Setting>() -> String {
    format!("expected {}", T::EXPECTED)
}

pub(super) struct Secret(pub SecretString);

impl Setting for Secret {
    const EXPECTED: &str = "a secret that fits a header: ASCII letters, digits and punctuation, with no spaces";

    fn parse(text: &str) -> Result<Self, String> {
        let is_variable_name = |name: &str| name.bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'_');
        if text.strip_prefix('$').is_some_and(is_variable_name) {
            return Err("write an environment variable with braces, as in \"${NAME}\"".to_owned());
        }
        let fits = !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic());
        fits.then(|| Self(text.into())).ok_or_else(expected::<Self>)
    }
}

/// A URL that may hold a password. It is validated later, once the scheme that it needs is known.
pub(super) struct SecretUrl(pub SecretString);

impl Setting for SecretUrl {
    const EXPECTED: &str = "a URL";

    fn parse(text: &str) -> Result<Self, String> {
        if text.starts_with('$') { Secret::parse(text).map(|Secret(text)| Self(text)) } else { Ok(Self(text.into())) }
    }
}

#[derive(Default, PartialEq)]
pub(super) struct ByteSize(pub usize);

impl Setting for ByteSize {
    const EXPECTED: &str = "a size such as 32MB";

    fn parse(text: &str) -> Result<Self, String> {
        Ok(Self(parse_size(text)?.try_into().unwrap_or(usize::MAX)))
    }
}

impl Setting for Name {
    const EXPECTED: &str = "a name of 1 to 256 bytes, with no control characters";

    fn parse(text: &str) -> Result<Self, String> {
        let fits = (1..=MAX_NAME_BYTES).contains(&text.len()) && !text.contains(char::is_control);
        fits.then(|| text.into()).ok_or_else(expected::<Self>)
    }
}

impl Setting for PathBuf {
    const EXPECTED: &str = "a path, which is relative to this file or absolute, and doesn't start with ~";

    fn parse(text: &str) -> Result<Self, String> {
        (!text.is_empty() && !text.starts_with('~')).then(|| text.into()).ok_or_else(expected::<Self>)
    }
}

impl Setting for SocketAddr {
    const EXPECTED: &str = "an address and port, such as 127.0.0.1:8080, or 0.0.0.0:8080 for every interface";

    fn parse(text: &str) -> Result<Self, String> {
        text.to_ascii_lowercase().replacen("localhost:", "127.0.0.1:", 1).parse().map_err(|_| expected::<Self>())
    }
}

impl Setting for Url {
    const EXPECTED: &str = "a base URL such as https://api.openai.com/v1, with no password and no route at its end";

    fn parse(text: &str) -> Result<Self, String> {
        let mut url = Url::parse(text).map_err(|_| expected::<Self>())?;
        let path = url.path().trim_end_matches('/').to_owned();
        let fits = matches!(url.scheme(), "http" | "https")
            && url.username().is_empty()
            && url.password().is_none()
            && !["/completions", "/responses", "/embeddings", "/messages"].iter().any(|route| path.ends_with(route));
        url.set_path(&path);
        fits.then_some(url).ok_or_else(expected::<Self>)
    }
}

impl Setting for Duration {
    const EXPECTED: &str = "a duration such as 30s or 10min";

    fn parse(text: &str) -> Result<Self, String> {
        parse_duration(text)
    }
}

impl Setting for RequestRate {
    const EXPECTED: &str = "a rate such as 60/min";

    fn parse(text: &str) -> Result<Self, String> {
        Self::parse(text)
    }
}

impl Setting for Glob {
    const EXPECTED: &str = "an id, or a pattern such as vs_*";

    fn parse(text: &str) -> Result<Self, String> {
        Self::new(&<Name as Setting>::parse(text).map_err(|_| expected::<Self>())?).map_err(|error| error.to_string())
    }
}

impl Setting for Percent {
    const EXPECTED: &str = "a percentage from 0% to 100%";

    fn parse(text: &str) -> Result<Self, String> {
        Some(text.parse()?).filter(|share| *share <= Self::HUNDRED).ok_or_else(expected::<Self>)
    }
}

impl Setting for u64 {
    const EXPECTED: &str = "a whole number of tokens";

    fn parse(text: &str) -> Result<Self, String> {
        parse_count(text, "tokens")
    }
}

impl Setting for u32 {
    const EXPECTED: &str = "a whole number";

    fn parse(text: &str) -> Result<Self, String> {
        text.parse().map_err(|_| expected::<Self>())
    }
}

/// A deployment's weight or priority.
pub(super) struct Rank(pub u32);

impl Setting for Rank {
    const EXPECTED: &str = "a whole number from 1 to 1000000";

    fn parse(text: &str) -> Result<Self, String> {
        let rank = text.parse().ok().filter(|rank| (1..=1_000_000).contains(rank));
        rank.map(Self).ok_or_else(|| format!("a `weight` or a `priority` is {}", Self::EXPECTED))
    }
}

impl Setting for bool {
    const EXPECTED: &str = "true or false";

    fn parse(text: &str) -> Result<Self, String> {
        match text.to_ascii_lowercase().as_str() {
            "true" | "yes" | "on" => Ok(true),
            "false" | "no" | "off" => Ok(false),
            _ => Err(expected::<Self>()),
        }
    }

    fn choices(generator: &mut SchemaGenerator) -> Option<Schema> {
        Some(generator.subschema_for::<Self>())
    }
}

impl Setting for Money {
    const EXPECTED: &str = "an amount of dollars, such as $5";

    fn parse(text: &str) -> Result<Self, String> {
        Ok(parse_dollars(text)?.normalize().to_string().parse::<Decimal>()?.into())
    }
}

impl Setting for Rate {
    const EXPECTED: &str = "a price per million tokens, such as $2.50, with at most six decimal places";

    fn parse(text: &str) -> Result<Self, String> {
        let dollars = parse_dollars(text)?.normalize();
        if dollars.scale() > MAX_RATE_PLACES || dollars > MAX_DOLLARS_PER_MILLION_TOKENS.into() {
            return Err(expected::<Self>());
        }
        Ok(Self::per_million_tokens(dollars.to_string().parse::<Decimal>()?.into()))
    }
}

impl Setting for Factor {
    const EXPECTED: &str = "a multiplier such as 2, 0.5 or 5/3";

    fn parse(text: &str) -> Result<Self, String> {
        text.parse()
    }
}

impl Setting for Hours {
    const EXPECTED: &str = "hours in UTC, such as Mon-Fri 10:00-24:00, Sat-Sun or 2027-10-01";

    fn parse(text: &str) -> Result<Self, String> {
        text.parse()
    }
}

/// A discount, kept as the fraction of the price that is left to pay.
pub(super) struct Discount(pub Factor);

impl Setting for Discount {
    const EXPECTED: &str = "a discount from 0% to 100%";

    fn parse(text: &str) -> Result<Self, String> {
        const WHOLE: i64 = 1_000_000;
        let left = u64::try_from(WHOLE - text.parse::<Percent>()?.of(WHOLE)).ok();
        left.and_then(|left| Factor::new(left, WHOLE.unsigned_abs())).map(Self).ok_or_else(expected::<Self>)
    }
}

/// An error type that captures an enum's valid words, which serde reveals only to an error.
#[derive(Debug, thiserror::Error)]
#[error("not one of the choices")]
struct Choices(&'static [&'static str]);

impl de::Error for Choices {
    fn custom<T: Display>(_: T) -> Self {
        Self(&[])
    }

    fn unknown_variant(_: &str, choices: &'static [&'static str]) -> Self {
        Self(choices)
    }
}

macro_rules! keywords {
    ($($type:ty: $kind:literal),+ $(,)?) => {$(
        impl Setting for $type {
            const EXPECTED: &str = concat!("a known ", $kind);

            fn parse(text: &str) -> Result<Self, String> {
                Self::deserialize(text.to_ascii_lowercase().into_deserializer())
                    .map_err(|Choices(choices)| unknown_name($kind, text, choices))
            }

            fn choices(generator: &mut SchemaGenerator) -> Option<Schema> {
                Some(generator.subschema_for::<Self>())
            }
        }
    )+};
}

keywords! {
    AlertType: "alert type",
    CapField: "cap field",
    Capability: "feature",
    Effort: "reasoning effort",
    ProviderKind: "provider kind",
    Refused: "refusal",
    Role: "role",
    Route: "route",
    Tokenizer: "tokenizer",
    Zone: "zone",
}

pub(super) struct WebhookUrl(pub SecretString);

impl Setting for WebhookUrl {
    const EXPECTED: &str = "a URL that starts with https:// or http://";

    fn parse(text: &str) -> Result<Self, String> {
        let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        url.map(|url| Self(url.as_str().into())).ok_or_else(|| format!("expected {}", Self::EXPECTED))
    }
}

pub(super) struct SigningKey(pub SecretSlice<u8>);

impl Setting for SigningKey {
    const EXPECTED: &str = "a secret with no spaces, which after a leading whsec_ must be Base64";

    fn parse(text: &str) -> Result<Self, String> {
        let Secret(secret) = Secret::parse(text)?;
        let key = match secret.expose_secret().strip_prefix("whsec_") {
            Some(encoded) => STANDARD.decode(encoded).ok().filter(|key| !key.is_empty()),
            None => Some(text.into()),
        };
        key.map(|key| Self(key.into())).ok_or_else(|| format!("expected {}", Self::EXPECTED))
    }
}
