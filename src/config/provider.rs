//! The providers that calls are forwarded to.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use secrecy::SecretString;
use url::{Host, Position, Url};

use super::provider_entry::{HoldsEntry, ProviderEntry, RetryEntry};
use super::setting::{Discount, Secret, Setting};
use super::value::{Environment, Located};
use crate::policy::PolicyError as Fault;
use crate::pricing::{ConfiguredHolds, Factor};
use crate::types::Name;
use crate::vendors::{OnClose, ProviderKind, ProviderQuirks};

const DEFAULT_TIMEOUT: Duration = Duration::from_mins(10);
const DEFAULT_RETRY: Retry = Retry { attempts: 6, deadline: Duration::from_mins(1) };

#[derive(Clone, Debug)]
pub struct Provider {
    pub name: Name,
    pub quirks: ProviderQuirks,
    pub base_url: Url,
    pub api_key: Option<SecretString>,
    /// How long the provider may send nothing before the call fails.
    pub timeout: Duration,
    pub retry: Retry,
    /// Whether closing a stream stops the provider's work, and its billing.
    pub stops_on_close: bool,
    /// The fraction of list prices that is paid, after its discount.
    pub paid: Factor,
    pub holds: ConfiguredHolds,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Retry {
    /// The most attempts, counting the first, so at least 1.
    pub attempts: u32,
    pub deadline: Duration,
}

impl Provider {
    /// The address of a route such as `chat/completions`. It keeps the base URL's query.
    pub fn url_for(&self, route_path: &str) -> String {
        let base = &self.base_url;
        let (before, query) = (&base[..Position::AfterPath], &base[Position::AfterPath..Position::AfterQuery]);
        [before.trim_end_matches('/'), "/", route_path, query].concat()
    }

    /// Whether it is the vendor's own service, and not another with the same API.
    pub(super) fn is_at_its_vendor(&self) -> bool {
        vendor_url(self.quirks.kind).is_some_and(|url| url.origin() == self.base_url.origin())
    }
}

pub(super) type ProviderMap = BTreeMap<Name, Arc<Provider>>;

pub(super) fn read_providers(
    entries: &BTreeMap<String, Located<ProviderEntry>>,
    environment: Environment,
) -> Result<ProviderMap, Fault> {
    let mut providers = Vec::new();
    for (name, entry) in entries {
        let name = Name::parse(name).map_err(|message| entry.fault(message))?;
        providers.push(read_provider(name, &entry.value, |message| entry.fault(message), environment)?);
    }
    if entries.is_empty() {
        for kind in ProviderKind::ALL {
            if vendor_key(kind, environment)?.is_some() {
                let unplaced = |message| Fault::at(0, message);
                providers.push(read_provider(kind.as_str().into(), &ProviderEntry::default(), unplaced, environment)?);
            }
        }
    }
    Ok(providers.into_iter().map(|provider| (provider.name.clone(), Arc::new(provider))).collect())
}

fn read_provider(
    name: Name,
    entry: &ProviderEntry,
    fault: impl Fn(String) -> Fault,
    environment: Environment,
) -> Result<Provider, Fault> {
    let kind = environment.optional(&entry.kind)?.or_else(|| ProviderKind::parse(&name).ok()).ok_or_else(|| {
        fault(format!("provider `{name}` needs a `kind`: {}", ProviderKind::ALL.map(ProviderKind::as_str).join(", ")))
    })?;
    let base_url = environment.optional(&entry.base_url)?.or_else(|| vendor_url(kind));
    let base_url = base_url.ok_or_else(|| fault(format!("provider `{name}` needs a `base_url`")))?;
    let (usual, on_close) = (kind.quirks(), kind.facts().on_close);
    let usually_stops = on_close == OnClose::Stops || on_close == OnClose::StopsIfLocal && is_local(&base_url);
    let mut provider = Provider {
        base_url,
        name,
        stops_on_close: environment.optional(&entry.stops_on_close)?.unwrap_or(usually_stops),
        quirks: ProviderQuirks {
            cap_field: environment.optional(&entry.cap_field)?.unwrap_or(usual.cap_field),
            ask_stream_usage: environment.optional(&entry.ask_stream_usage)?.unwrap_or(usual.ask_stream_usage),
            ..usual
        },
        api_key: environment.optional(&entry.api_key)?.map(|Secret(key)| key),
        timeout: environment.above_zero(&entry.timeout)?.unwrap_or(DEFAULT_TIMEOUT),
        retry: entry.retry.as_ref().map_or(Ok(DEFAULT_RETRY), |retry| read_retry(retry, environment))?,
        paid: environment.optional(&entry.discount)?.map_or(Factor::ONE, |Discount(paid)| paid),
        holds: read_holds(&entry.holds, environment)?,
    };
    // The vendor's key is never sent to another address unless the config says so.
    if provider.api_key.is_none() && provider.is_at_its_vendor() {
        provider.api_key = vendor_key(kind, environment)?;
    }
    Ok(provider)
}

fn read_retry(entry: &RetryEntry, environment: Environment) -> Result<Retry, Fault> {
    Ok(Retry {
        attempts: environment.above_zero(&entry.attempts)?.unwrap_or(DEFAULT_RETRY.attempts),
        deadline: environment.optional(&entry.deadline)?.unwrap_or(DEFAULT_RETRY.deadline),
    })
}

pub(super) fn read_holds(entry: &Option<HoldsEntry>, environment: Environment) -> Result<ConfiguredHolds, Fault> {
    let Some(entry) = entry else { return Ok(ConfiguredHolds::default()) };
    let (server_tools, reasoning) =
        (environment.optional(&entry.server_tools)?, environment.optional(&entry.reasoning)?);
    Ok(ConfiguredHolds { server_tools, reasoning })
}

pub(super) fn kinds_of(providers: &ProviderMap) -> BTreeMap<Name, ProviderKind> {
    providers.values().map(|provider| (provider.name.clone(), provider.quirks.kind)).collect()
}

/// Whether the address is on this machine or its own network.
fn is_local(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback() || address.is_private(),
        Some(Host::Ipv6(address)) => address.is_loopback() || address.is_unique_local(),
        Some(Host::Domain(name)) => {
            name.rsplit_once('.').is_none_or(|(_, last)| matches!(last, "localhost" | "local" | "internal" | "svc"))
        }
        None => false,
    }
}

fn vendor_url(kind: ProviderKind) -> Option<Url> {
    kind.facts().base_url?.parse().ok()
}

fn vendor_key(kind: ProviderKind, environment: Environment) -> Result<Option<SecretString>, Fault> {
    let Some(variable) = kind.facts().key_variable else { return Ok(None) };
    let Some(key) = environment.variable(variable).filter(|key| !key.trim().is_empty()) else { return Ok(None) };
    let Secret(key) = Secret::parse(key.trim())
        .map_err(|_| Fault::at(0, format!("the environment variable {variable} is not {}", Secret::EXPECTED)))?;
    Ok(Some(key))
}
