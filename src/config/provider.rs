//! The providers that calls are forwarded to.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use http::HeaderMap;
use secrecy::{ExposeSecret, SecretString};
use sha2::{Digest, Sha256};
use twox_hash::XxHash3_64;

use super::address::{Address, AddressReader, Api};
use super::provider_entry::{HoldsEntry, ProviderEntry, RetryEntry};
use super::provider_headers::read_headers;
use super::setting::{Discount, Secret, Setting};
use super::value::{Environment, Located, OneOrMany};
use crate::cloud::{Cloud, Login, names_entra_identity};
use crate::policy::PolicyError as Fault;
use crate::pricing::{ConfiguredHolds, Factor, Market, Model};
use crate::types::Name;
use crate::vendors::{BatchApi, OnClose, ProviderKind, ProviderQuirks};

/// Every key of a provider is looked at when the usual one is busy.
const MAX_KEYS: usize = 100;
const DEFAULT_TIMEOUT: Duration = Duration::from_mins(10);
const DEFAULT_RETRY: Retry = Retry { attempts: 6, deadline: Duration::from_mins(1) };

#[derive(Clone, Debug)]
pub struct Provider {
    pub name: Name,
    /// A hash of its name and address, which is the same on every replica.
    pub id: u64,
    pub kind: ProviderKind,
    quirks: ProviderQuirks,
    pub address: Address,
    /// Never empty: a provider with no API key has one entry all the same.
    pub keys: Vec<ProviderKey>,
    pub headers: HeaderMap,
    /// How long the provider may send nothing before the call fails.
    pub timeout: Duration,
    /// Whether HTTP/2 is offered to an https:// address, or spoken outright to an http:// one.
    pub http2: bool,
    pub retry: Retry,
    /// Whether closing a stream stops the provider's work, and its billing.
    pub stops_on_close: bool,
    /// Whether closing a plain call does so too, as on a model server.
    pub stops_plain_calls: bool,
    /// The batch API that lines are sent to. With `None` they are sent as plain calls.
    pub batch_api: Option<BatchApi>,
    /// The fraction of list prices that is paid, after its discount.
    pub paid: Factor,
    pub holds: ConfiguredHolds,
}

/// One way to be let in by a provider. Each has rate limits and stored ids of its own.
#[derive(Clone, Debug)]
pub struct ProviderKey {
    /// Four bytes of a hash of the API key, or 0. It follows a key that moves in the list, and is safe to store.
    pub id: u32,
    pub credential: Credential,
}

#[derive(Clone, Debug)]
pub enum Credential {
    None,
    ApiKey(SecretString),
    /// A cloud's usual chain of credentials.
    Login(Login),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Retry {
    /// The most attempts, counting the first, so at least 1.
    pub attempts: u32,
    pub deadline: Duration,
}

impl Provider {
    /// How it wants to be called for this model. A cloud serves Claude through Anthropic's API.
    pub fn quirks(&self, model: &Model) -> ProviderQuirks {
        if model.api_at(self.kind) != self.kind {
            ProviderQuirks { counts_input: self.kind != ProviderKind::Bedrock, ..ProviderKind::Anthropic.quirks() }
        } else {
            self.quirks
        }
    }

    /// The headers that carry an API key, each with what goes before the key in it.
    pub fn key_headers(&self, api: Api) -> &'static [(&'static str, &'static str)] {
        match (api, self.market()) {
            (Api::Anthropic, Some(Market::Azure(_))) => &[("x-api-key", ""), ("api-key", "")],
            (Api::Anthropic, Some(Market::Bedrock { is_mantle: false, .. })) => &[("x-api-key", "")],
            // Other servers of Anthropic's API read one header or the other.
            (Api::Anthropic, None) if self.kind != ProviderKind::Anthropic => {
                &[("x-api-key", ""), ("authorization", "Bearer ")]
            }
            (Api::Gemini, None) => &[("x-goog-api-key", "")],
            _ => std::slice::from_ref(&self.kind.facts().key_header),
        }
    }

    /// The place in `keys` of the key with this id.
    pub fn find_key(&self, id: u32) -> Option<usize> {
        self.keys.iter().position(|key| key.id == id)
    }

    pub fn login(&self) -> Option<&Login> {
        self.keys.iter().find_map(|key| if let Credential::Login(login) = &key.credential { Some(login) } else { None })
    }

    /// What operators call one of its keys.
    pub fn describe_key(&self, index: usize) -> String {
        match &self.keys[index].credential {
            Credential::None => "no key".to_owned(),
            Credential::ApiKey(_) => format!("key {} of {}", index + 1, self.keys.len()),
            Credential::Login(_) => "cloud credentials".to_owned(),
        }
    }

    pub(super) fn market(&self) -> Option<Market> {
        self.address.cloud.as_ref().map(|&(_, market)| market)
    }
}

impl ProviderKey {
    fn new(credential: Credential) -> Self {
        let Credential::ApiKey(key) = &credential else { return Self { id: 0, credential } };
        let hash = Sha256::digest(key.expose_secret());
        Self { id: u32::from_be_bytes(std::array::from_fn(|index| hash[index])), credential }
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
        for kind in ProviderKind::ALL.into_iter().filter(|kind| kind.facts().base_url.is_some()) {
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
    let needs = |what: &str| fault(format!("provider `{name}` needs {what}"));
    let address = AddressReader { kind, entry, environment, needs: &needs }.read()?;
    let (usual, on_close) = (kind.quirks(), kind.facts().on_close);
    let is_model_server = on_close == OnClose::StopsAnyCall || on_close == OnClose::StopsIfLocal && address.is_local();
    let stops_on_close = environment.optional(&entry.stops_on_close)?;
    let stops_on_close = stops_on_close.unwrap_or(is_model_server || on_close == OnClose::Stops);
    Ok(Provider {
        id: XxHash3_64::oneshot([name.as_str(), address.base_url.as_str()].join("\n").as_bytes()),
        kind,
        stops_on_close,
        stops_plain_calls: stops_on_close && is_model_server,
        quirks: ProviderQuirks {
            cap_field: environment.optional(&entry.cap_field)?.unwrap_or(usual.cap_field),
            ask_stream_usage: environment.optional(&entry.ask_stream_usage)?.unwrap_or(usual.ask_stream_usage),
            ..usual
        },
        keys: match &entry.api_key {
            Some(keys) => read_keys(keys, environment)?,
            None => vec![ProviderKey::new(usual_credential(kind, &address, entry, environment)?)],
        },
        headers: entry.headers.as_ref().map_or(Ok(HeaderMap::new()), |it| read_headers(it, kind, environment))?,
        timeout: environment.above_zero(&entry.timeout)?.unwrap_or(DEFAULT_TIMEOUT),
        http2: environment.optional(&entry.http2)?.unwrap_or(address.base_url.scheme() == "https"),
        retry: entry.retry.as_ref().map_or(Ok(DEFAULT_RETRY), |retry| read_retry(retry, environment))?,
        batch_api: match (environment.optional(&entry.batches)?, kind.facts().batch_api) {
            (Some(true), None) => return Err(needs("the kind `openai` or `anthropic` for `batches: true`")),
            (Some(false), _) => None,
            (_, api) => api,
        },
        paid: environment.optional(&entry.discount)?.map_or(Factor::ONE, |Discount(paid)| paid),
        holds: read_holds(&entry.holds, environment)?,
        address,
        name,
    })
}

fn read_keys(OneOrMany(list): &OneOrMany<Secret>, environment: Environment) -> Result<Vec<ProviderKey>, Fault> {
    if !(1..=MAX_KEYS).contains(&list.value.len()) {
        return Err(list.fault(format!("`api_key` takes from 1 to {MAX_KEYS} keys")));
    }
    let mut keys: Vec<ProviderKey> = Vec::new();
    for value in &list.value {
        let key = ProviderKey::new(Credential::ApiKey(environment.read(value)?.0));
        if let Some(earlier) = keys.iter().position(|other| other.id == key.id) {
            return Err(value.fault(format!("keys {} and {} of `api_key` are the same", earlier + 1, keys.len() + 1)));
        }
        keys.push(key);
    }
    Ok(keys)
}

/// For a provider with no `api_key`. Neither the vendor's key nor the machine's identity is sent to another address
/// unless the config says so.
fn usual_credential(
    kind: ProviderKind,
    address: &Address,
    entry: &ProviderEntry,
    environment: Environment,
) -> Result<Credential, Fault> {
    if address.is_at_vendor
        && let Some(key) = vendor_key(kind, environment)?
    {
        return Ok(Credential::ApiKey(key));
    }
    let may_use_metadata = environment.optional(&entry.machine_identity)?.unwrap_or(address.is_at_vendor);
    Ok(match address.cloud.clone() {
        // Something in front of Azure may add the key.
        Some((Cloud::Azure, _))
            if !address.is_at_vendor && !may_use_metadata && !names_entra_identity(environment.0) =>
        {
            Credential::None
        }
        Some((cloud, _)) => Credential::Login(Login { cloud, may_use_metadata }),
        None => Credential::None,
    })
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
    providers.values().map(|provider| (provider.name.clone(), provider.kind)).collect()
}

fn vendor_key(kind: ProviderKind, environment: Environment) -> Result<Option<SecretString>, Fault> {
    let Some(variable) = kind.facts().key_variable else { return Ok(None) };
    let Some(key) = environment.variable(variable).filter(|key| !key.trim().is_empty()) else { return Ok(None) };
    let Secret(key) = Secret::parse(key.trim())
        .map_err(|_| Fault::at(0, format!("the environment variable {variable} is not {}", Secret::EXPECTED)))?;
    Ok(Some(key))
}
