//! The config file as it is written. The doc comments here are what an editor shows.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use globset::Glob;
use http::HeaderValue;
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::Deserialize;
use url::Url;

use super::Role;
use super::blank::not_blank;
use super::issuers::JwtEntry;
use super::model_entry::ModelEntry;
use super::origins::OriginPattern;
use super::provider_entry::ProviderEntry;
use super::setting::{ByteSize, Secret, SecretUrl, SigningKey, WebhookUrl};
use super::sso::SsoEntry;
use super::value::{Located, Value};
use crate::policy::{Percent, RequestRate};
use crate::telemetry::AlertType;
use crate::types::{Money, Name};

pub fn json_schema() -> schemars::Schema {
    SchemaSettings::draft07().into_generator().into_root_schema_for::<ConfigFile>()
}

/// How a spendgate gateway runs. `${NAME}` in a value is an environment variable.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "spendgate config")]
pub(super) struct ConfigFile {
    /// Where apps call. Default: 127.0.0.1:8080.
    pub listen: Option<Value<SocketAddr>>,
    /// Makes `listen` speak HTTPS.
    pub tls: Option<TlsEntry>,
    /// The origins whose pages may call from a browser, as in `["https://app.example.com", "https://*.example.dev"]`.
    /// An empty list allows none. Default: any.
    pub origins: Option<Vec<Value<OriginPattern>>>,
    pub admin: Option<AdminEntry>,
    /// The folder of the database and the journal. Default: `data`, beside this file.
    pub data_dir: Option<Value<PathBuf>>,
    /// The policy file. Default: the built-in policy.
    pub policy: Option<Value<PathBuf>>,
    /// Whether `spendgate policy publish` and the admin API may change the policy. Turn it off if the file is kept in
    /// git. Default: true.
    pub policy_publishing: Option<Value<bool>>,
    /// Where `spendgate prices import` keeps its prices. Default: `prices.json` in `data_dir`.
    pub imported_prices: Option<Value<PathBuf>>,
    /// A price map in LiteLLM's format, which `serve` imports at its start and then daily. Default: none.
    pub prices_url: Option<Value<WebhookUrl>>,
    /// A file, `stdout` or `off`. Default: `cost.jsonl` in `data_dir`.
    pub cost_log: Option<Value<PathBuf>>,
    /// The size at which the cost log's file is rotated. Default: 100MB for a file in `data_dir`, and never for any other.
    pub cost_log_max_size: Option<Value<ByteSize>>,
    /// A `postgres://` URL, for a ledger and accounts that replicas share. With no `redis`, it has the counters too.
    pub database: Option<Value<SecretUrl>>,
    /// For the shared counters: a `redis://` URL of a server or a cluster, or `redis+sentinel://HOST,HOST/SERVICE`.
    /// `rediss` in place of `redis` is TLS. Needs `database`.
    pub redis: Option<Value<SecretUrl>>,
    /// How long a silent replica keeps its holds. Default: 30s.
    pub lease: Option<Value<Duration>>,
    /// What each replica may spend while the counter store is unreachable. Default: $0.
    pub outage_allowance: Option<Value<Money>>,
    /// The share of a budget that each replica may have in Redis and not yet in Postgres. Default: 10%.
    pub unsynced_limit: Option<Value<Percent>>,
    /// A user whose calls put this much at the provider's risk within an hour gets 503s for the rest of it. Default: $25.
    pub provider_risk_limit: Option<Value<Money>>,
    /// How long the ledger keeps a row, and the cost log a rotated file, such as 400days. Totals stay. Default: for ever.
    pub retention: Option<Value<Duration>>,
    /// The largest request body. Default: 32MB.
    pub max_body: Option<Value<ByteSize>>,
    /// Files, vector stores, saved prompts and the like that every user may name, as in `[vs_handbook, "pmpt_*"]`.
    /// Any other id that was made outside the gateway belongs to the first user who names it.
    pub shared_ids: Option<Vec<Value<Glob>>>,
    /// How fast each user may call the count routes. Default: 60/min.
    pub count_rate: Option<Value<RequestRate>>,
    /// How fast each user may call the routes of stored responses, files and batches. Default: 1200/min.
    pub lookup_rate: Option<Value<RequestRate>>,
    /// How fast each user may become the owner of ids that were made outside the gateway. Default: 1200/min.
    pub claim_rate: Option<Value<RequestRate>>,
    pub batches: Option<BatchesEntry>,
    /// How long a shutdown waits for calls in flight. Default: 25s.
    pub drain: Option<Value<Duration>>,
    /// The webhooks that alerts are posted to.
    pub alerts: Option<Vec<AlertEntry>>,
    pub traces: Option<Located<TracesEntry>>,
    /// Keys that apps and users call with, beside those made by `spendgate keys create`.
    pub keys: Option<Vec<KeyEntry>>,
    /// The issuers whose signed tokens are taken in place of keys.
    pub jwt: Option<Vec<JwtEntry>>,
    /// With none, each vendor's usual key variable, such as OPENAI_API_KEY, turns that vendor on.
    pub providers: Option<BTreeMap<String, Located<ProviderEntry>>>,
    /// Adds to the bundled catalogue, or overrides fields of it.
    pub models: Option<BTreeMap<String, Located<ModelEntry>>>,
}

/// The dashboard, metrics, the health routes and the admin API.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct AdminEntry {
    /// Default: 127.0.0.1:8081.
    pub listen: Option<Value<SocketAddr>>,
    /// Makes `admin.listen` speak HTTPS.
    pub tls: Option<TlsEntry>,
    /// A token named `admin`, with the role `admin`.
    pub token: Option<Value<Secret>>,
    pub tokens: Option<Vec<TokenEntry>>,
    pub sso: Option<SsoEntry>,
    /// A line at the top of the dashboard, such as "Staging".
    pub banner: Option<Value<Name>>,
}

/// The files of batches, which hold prompts and answers.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct BatchesEntry {
    /// How long a file is kept, unless its owner deletes it or asks for less. Default: 30days.
    pub retention: Option<Value<Duration>>,
    /// A user who has this much stored can't upload a file or start a batch. Default: 1GB.
    pub max_stored_per_user: Option<Value<ByteSize>>,
    /// The same for all users together. Default: 20GB.
    pub max_stored: Option<Value<ByteSize>>,
}

/// PEM files, which SIGHUP reads again.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct TlsEntry {
    /// The certificate, followed by any intermediates.
    pub cert: Value<PathBuf>,
    /// Its private key, unencrypted.
    pub key: Value<PathBuf>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct TokenEntry {
    /// Who the audit log says made a change.
    pub name: Value<Name>,
    pub secret: Value<Secret>,
    pub role: Value<Role>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct AlertEntry {
    /// A Slack incoming webhook works as it is.
    pub url: Value<WebhookUrl>,
    /// Signs each post, as the Standard Webhooks specification says.
    pub secret: Option<Value<SigningKey>>,
    /// The types of alert it gets. Default: all.
    pub types: Option<Located<Vec<Value<AlertType>>>>,
}

/// Sends a span for each call to an OpenTelemetry collector.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct TracesEntry {
    /// Its address for OTLP over HTTP, such as http://localhost:4318. Default: OTEL_EXPORTER_OTLP_ENDPOINT.
    pub endpoint: Option<Value<Url>>,
    pub headers: Option<BTreeMap<String, Value<HeaderValue>>>,
    /// How many are traced of the calls that have no `traceparent`. Default: 100%.
    pub sample: Option<Value<Percent>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct KeyEntry {
    /// Keys of one name share their usage, so a secret can be rotated.
    pub name: Value<Name>,
    pub secret: Value<Secret>,
    /// Makes it this user's key. A key with no user is trusted to say who is calling.
    #[serde(default, deserialize_with = "not_blank")]
    pub user: Option<Value<Name>>,
    #[serde(default, deserialize_with = "not_blank")]
    pub org: Option<Value<Name>>,
    #[serde(default, deserialize_with = "not_blank")]
    pub plan: Option<Value<Name>>,
    /// The tasks it may name. The first is its default.
    #[serde(default, deserialize_with = "not_blank")]
    pub tasks: Option<Located<Vec<Value<Name>>>>,
    /// The models it may call, by name or by a pattern such as `gpt-*`.
    #[serde(default, deserialize_with = "not_blank")]
    pub models: Option<Vec<Value<Name>>>,
    /// Added to each of its ledger rows.
    pub tags: Option<BTreeMap<String, Value<Name>>>,
}
