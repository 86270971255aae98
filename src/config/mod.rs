//! The config file: loading it with its policy, checking each against the other, and reloading both.

mod access;
mod address;
mod batches;
mod blank;
mod catalogue;
mod deployment;
mod error;
mod fetched_prices;
mod file;
mod fleet;
mod imported;
mod imported_models;
mod issuers;
mod live;
mod load;
mod model_entry;
mod model_fields;
mod model_patterns;
mod models;
mod origins;
mod person;
mod provider;
mod provider_entry;
mod provider_headers;
#[cfg(test)]
mod provider_tests;
mod publication;
mod references;
mod review;
mod role;
mod setting;
mod sso;
#[cfg(test)]
mod tests;
mod traces;
mod value;
mod watch;
mod webhook;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use globset::GlobSet;
use secrecy::SecretString;

use crate::policy::{Policy, RequestRate};
use crate::pricing::Catalogue;
use crate::types::{Money, Name};
pub use access::{AdminToken, ConfiguredKey, SecretHash};
pub use address::Api;
pub use batches::BatchStorage;
pub use error::LoadError;
pub use file::json_schema;
pub use fleet::{Fleet, RedisUrl, ServerUrl};
pub use imported::{MAX_MAP_BYTES, parse_price_map, read_price_map};
pub use issuers::{ClaimNames, Issuer, KeySource, KeysAddress, SharedSecret};
pub use live::LiveSettings;
pub use load::read_text;
pub use models::MAX_DEPLOYMENTS;
pub use person::Person;
pub use provider::{Credential, Provider, ProviderKey, Retry};
pub use provider_headers::header_refusal;
pub use publication::{Publication, PublishedText};
pub use references::check_listed_model;
pub use role::Role;
pub use sso::Sso;
pub use traces::Collector;
pub use watch::{FileWatcher, Reload};
pub use webhook::Webhook;

/// Where the config is looked for when none is named, from the working directory.
pub const DEFAULT_CONFIG_FILE: &str = "config/spendgate.yaml";
/// The text of the config that `init` writes.
pub const EXAMPLE_CONFIG: &str = include_str!("../../config/spendgate.yaml");

/// A config and a policy that agree with each other.
#[derive(Clone, Debug)]
pub struct Settings {
    pub config: Arc<Config>,
    pub policy: Arc<Policy>,
}

#[derive(Clone, Debug)]
pub struct Config {
    /// The config file. `None` for the built-in defaults, and for settings made from text.
    pub file: Option<PathBuf>,
    /// The policy file. `None` for the built-in policy, and for settings made from text.
    pub policy_file: Option<PathBuf>,
    /// Whether commands and the admin API may change the policy.
    pub policy_publishing: bool,
    pub listen: SocketAddr,
    pub tls: Option<TlsFiles>,
    /// The origins that browsers may call from. `None` allows any.
    pub origins: Option<GlobSet>,
    pub admin_listen: SocketAddr,
    pub admin_tls: Option<TlsFiles>,
    pub admin_tokens: Vec<AdminToken>,
    pub sso: Option<Arc<Sso>>,
    pub admin_banner: Option<Name>,
    pub data_dir: PathBuf,
    /// The stores that replicas share. `None` in the embedded mode.
    pub fleet: Option<Fleet>,
    pub imported_prices: PathBuf,
    /// Where prices are fetched from. It may hold a token.
    pub prices_url: Option<SecretString>,
    pub cost_log: CostLog,
    /// The size at which the cost log is rotated. With `None`, the default depends on where the file is.
    pub cost_log_max_size: Option<u64>,
    /// How long rows are kept. `None` keeps them all.
    pub retention: Option<Duration>,
    /// The most that one user may put at the provider's risk in an hour.
    pub provider_risk_limit: Money,
    pub max_body: usize,
    pub shared_ids: GlobSet,
    /// How fast each user may call the count routes. The next two rates are for each user too.
    pub count_rate: RequestRate,
    pub lookup_rate: RequestRate,
    pub claim_rate: RequestRate,
    pub batches: BatchStorage,
    pub drain: Duration,
    pub webhooks: Vec<Webhook>,
    pub traces: Option<Collector>,
    pub keys: Vec<ConfiguredKey>,
    pub issuers: Vec<Arc<Issuer>>,
    pub providers: BTreeMap<Name, Arc<Provider>>,
    pub catalogue: Catalogue,
    /// The names of the entries under `models`.
    own_models: Vec<Name>,
    /// The text of the file as it was loaded. The catalogue is rebuilt from it when prices are imported.
    text: SecretString,
    prices_modified: Option<SystemTime>,
    /// The plans and tasks that keys name, which every later policy must also have.
    references: Vec<references::Reference>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CostLog {
    File(PathBuf),
    Stdout,
    Off,
}

/// The paths of a certificate and its key. Only `serve` and `check` read the files, so other commands need no access to
/// the key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TlsFiles {
    pub cert: PathBuf,
    pub key: PathBuf,
}
