//! Where a provider's routes are, and for a cloud, which part of it they are in.

use std::sync::LazyLock;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use regex::Regex;
use url::{Host, Position, Url};

use super::provider_entry::ProviderEntry;
use super::value::{Environment, Value};
use crate::cloud::Cloud;
use crate::policy::PolicyError as Fault;
use crate::pricing::Market;
use crate::types::Name;
use crate::vendors::ProviderKind::{self, Anthropic, Azure, Bedrock, Vertex};

/// Regions are known by their shape, so that a new one works and a misspelt one doesn't.
const COMPASS: &str = "((north|south)(east|west)?|east|west|central)";
static AWS_REGION: LazyLock<Regex> =
    LazyLock::new(|| valid(&format!("^([a-z]{{2}}|eusc-[a-z]{{2}})(-gov|-iso[a-z]?)?-{COMPASS}-[0-9]+$")));
static GOOGLE_REGION: LazyLock<Regex> = LazyLock::new(|| {
    valid(&format!("^(global|us|eu|(us|europe|asia|australia|northamerica|southamerica|me|africa)-{COMPASS}[0-9]+)$"))
});
static GOOGLE_PROJECT: LazyLock<Regex> = LazyLock::new(|| valid(r"^[a-z0-9][a-z0-9_.:-]*$"));
static ENDS_IN_VERSION: LazyLock<Regex> = LazyLock::new(|| valid(r"/v[0-9]+[a-z0-9]*$"));
const AWS_DOMAINS: [&str; 2] = [".amazonaws.com", ".api.aws"];
const GOOGLE_DOMAINS: [&str; 1] = [".googleapis.com"];
const AZURE_DOMAINS: [&str; 4] = [".azure.com", ".azure.us", ".azure.cn", ".api.cognitive.microsoft.com"];
/// What a model's id may not have as it is in a path.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'@');

fn valid(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is valid")
}

/// Whose conventions a request follows in its URL and its headers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Api {
    OpenAi,
    Anthropic,
    Gemini,
}

impl Api {
    /// The API that has this route. One of Gemini's is given by the name of its method.
    pub fn of(route: &str) -> Self {
        match route {
            _ if route.starts_with("messages") => Self::Anthropic,
            "generateContent" | "countTokens" | "embedContent" | "batchEmbedContents" => Self::Gemini,
            _ => Self::OpenAi,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Address {
    pub base_url: Url,
    /// Whether it is the vendor's or the cloud's own service, and not another with the same API.
    pub is_at_vendor: bool,
    /// For a cloud, whose credentials it takes and what it charges.
    pub(super) cloud: Option<(Cloud, Market)>,
    /// What goes before a route of OpenAI's API.
    openai: String,
    /// What goes before a route of Anthropic's. On Vertex, it goes before the publisher of a model.
    anthropic: String,
    is_vertex: bool,
}

impl Address {
    /// The URL of a route such as `chat/completions`.
    pub fn openai_url(&self, route: &str) -> String {
        self.url(&self.openai, route)
    }

    /// The URL of a route such as `messages`. Vertex has the model and streaming in its paths.
    pub fn anthropic_url(&self, route: &str, model: &str, is_stream: bool) -> String {
        match route {
            _ if !self.is_vertex => self.url(&self.anthropic, route),
            "messages/count_tokens" => self.publisher_url("anthropic", "count-tokens", "rawPredict"),
            _ => self.publisher_url("anthropic", model, if is_stream { "streamRawPredict" } else { "rawPredict" }),
        }
    }

    /// The URL of one of a model's methods in Gemini's own API, such as `generateContent`.
    pub fn gemini_url(&self, method: &str, model: &str, is_stream: bool) -> String {
        let model = model.strip_prefix("models/").unwrap_or(model);
        let is_stream = is_stream && method == "generateContent";
        let method = if is_stream { "streamGenerateContent" } else { method };
        let url = if self.is_vertex {
            self.publisher_url("google", model.strip_prefix("google/").unwrap_or(model), method)
        } else {
            // Google's OpenAI layer is under its own API's version.
            let start =
                self.openai.strip_suffix("/openai").filter(|start| self.has_origin(start)).unwrap_or(&self.openai);
            let version = if ENDS_IN_VERSION.is_match(start) { "" } else { "v1beta/" };
            self.url(start, &format!("{version}models/{}:{method}", utf8_percent_encode(model, ESCAPED)))
        };
        match self.base_url.query() {
            _ if !is_stream => url,
            Some(_) => url + "&alt=sse",
            None => url + "?alt=sse",
        }
    }

    /// The URL of one of a model's methods on Vertex.
    pub fn publisher_url(&self, publisher: &str, model: &str, method: &str) -> String {
        self.url(&self.anthropic, &format!("{publisher}/models/{}:{method}", utf8_percent_encode(model, ESCAPED)))
    }

    /// Whether it is on this machine or its own network.
    pub(super) fn is_local(&self) -> bool {
        match self.base_url.host() {
            Some(Host::Ipv4(address)) => address.is_loopback() || address.is_private(),
            Some(Host::Ipv6(address)) => address.is_loopback() || address.is_unique_local(),
            Some(Host::Domain(name)) => {
                name.rsplit_once('.').is_none_or(|(_, last)| matches!(last, "localhost" | "local" | "internal" | "svc"))
            }
            None => false,
        }
    }

    /// It keeps the base URL's query.
    fn url(&self, start: &str, route: &str) -> String {
        [start, "/", route, &self.base_url[Position::AfterPath..Position::AfterQuery]].concat()
    }

    fn at(base_url: Url, domains: &[&str]) -> Self {
        let is_at_vendor = base_url.domain().is_some_and(|host| domains.iter().any(|domain| host.ends_with(domain)));
        let start = base_url[..Position::AfterPath].trim_end_matches('/').to_owned();
        Self { base_url, is_at_vendor, cloud: None, openai: start.clone(), anthropic: start, is_vertex: false }
    }

    /// The base URL without any path that names one of a cloud's APIs.
    fn root(&self) -> &str {
        let root = self.openai.strip_suffix("/v1").unwrap_or(&self.openai);
        let without = |api| root.strip_suffix(api).filter(|start| self.has_origin(start));
        ["/openai", "/anthropic"].into_iter().find_map(without).unwrap_or(root)
    }

    /// Whether a start of the base URL still has all of its host.
    fn has_origin(&self, start: &str) -> bool {
        start.len() >= self.base_url[..Position::BeforePath].len()
    }
}

/// Reads the fields of one provider's entry that say where it is.
pub(super) struct AddressReader<'a> {
    pub kind: ProviderKind,
    pub entry: &'a ProviderEntry,
    pub environment: Environment<'a>,
    /// Makes the error for a field that the entry lacks.
    pub needs: &'a dyn Fn(&str) -> Fault,
}

impl AddressReader<'_> {
    pub fn read(&self) -> Result<Address, Fault> {
        let (entry, kind) = (self.entry, self.kind);
        self.only_for("region", &entry.region, &[Bedrock, Vertex])?;
        self.only_for("project", &entry.project, &[Vertex])?;
        self.only_for("zone", &entry.zone, &[Azure])?;
        self.only_for("machine_identity", &entry.machine_identity, &[Bedrock, Vertex, Azure])?;
        let given = self.environment.optional(&entry.base_url)?;
        match kind {
            Bedrock => self.bedrock(given),
            Vertex => self.vertex(given),
            Azure => self.azure(given.ok_or_else(|| (self.needs)("a `base_url`"))?),
            _ => {
                let usual: Option<Url> = kind.facts().base_url.and_then(|url| url.parse().ok());
                let base_url = given.or(usual.clone()).ok_or_else(|| (self.needs)("a `base_url`"))?;
                let is_at_vendor = usual.is_some_and(|usual| usual.origin() == base_url.origin());
                let mut address = Address { is_at_vendor, ..Address::at(base_url, &[]) };
                // Anthropic's SDKs take a base URL with no version.
                if kind == Anthropic && !ENDS_IN_VERSION.is_match(address.base_url.path()) {
                    address.anthropic += "/v1";
                    address.openai += "/v1";
                }
                if kind == ProviderKind::Deepseek && is_at_vendor {
                    address.anthropic = format!("{}/anthropic/v1", address.root());
                }
                Ok(address)
            }
        }
    }

    fn bedrock(&self, given: Option<Url>) -> Result<Address, Fault> {
        let variables = ["AWS_REGION", "AWS_DEFAULT_REGION"];
        let region = self.name(&self.entry.region, &variables, &AWS_REGION, "an AWS region, such as us-east-1")?;
        let in_host = || given.as_ref()?.domain()?.split('.').find(|label| AWS_REGION.is_match(label)).map(Name::from);
        // With a key and an address of its own, nothing is signed and the region plays no part.
        let is_unused = given.is_some() && self.entry.api_key.is_some();
        let region = region.or_else(in_host).or(is_unused.then(Name::default));
        let region = region.ok_or_else(|| (self.needs)("a `region`, such as us-east-1"))?;
        let base_url = given.map_or_else(|| self.url(&format!("bedrock-runtime.{region}.amazonaws.com")), Ok)?;
        let is_mantle = base_url.domain().is_some_and(|host| host.split('.').any(|label| label == "bedrock-mantle"));
        let market = Market::Bedrock { is_mantle, is_gov: region.starts_with("us-gov-") };
        let cloud = Cloud::Aws { region, service: if is_mantle { "bedrock-mantle" } else { "bedrock" } };
        let address = Address::at(base_url, &AWS_DOMAINS);
        let [openai, anthropic] = ["/openai/v1", "/anthropic/v1"].map(|api| [address.root(), api].concat());
        Ok(Address { openai, anthropic, cloud: Some((cloud, market)), ..address })
    }

    fn vertex(&self, given: Option<Url>) -> Result<Address, Fault> {
        let expected = "a Vertex region, such as global, us, eu or us-east5";
        let region = self.name(&self.entry.region, &[], &GOOGLE_REGION, expected)?.unwrap_or("global".into());
        let expected = "the id of a Google Cloud project, such as acme-ai-1";
        let project = self.name(&self.entry.project, &["GOOGLE_CLOUD_PROJECT"], &GOOGLE_PROJECT, expected)?;
        let project = project.ok_or_else(|| (self.needs)("a `project`: the id of a Google Cloud project"))?;
        let host = match region.as_str() {
            "global" => "aiplatform.googleapis.com".to_owned(),
            "us" | "eu" => format!("aiplatform.{region}.rep.googleapis.com"),
            _ => format!("{region}-aiplatform.googleapis.com"),
        };
        let address = Address::at(given.map_or_else(|| self.url(&host), Ok)?, &GOOGLE_DOMAINS);
        let place = format!("{}/v1/projects/{project}/locations/{region}", address.root());
        Ok(Address {
            openai: format!("{place}/endpoints/openapi"),
            anthropic: format!("{place}/publishers"),
            cloud: Some((Cloud::Google, Market::Vertex { is_global: region == "global" })),
            is_vertex: true,
            ..address
        })
    }

    fn azure(&self, base_url: Url) -> Result<Address, Fault> {
        let zone = self.environment.optional(&self.entry.zone)?.unwrap_or_default();
        let mut address = Address::at(base_url, &AZURE_DOMAINS);
        let root = address.root().to_owned();
        if matches!(address.base_url.path(), "/" | "/openai" | "/anthropic" | "/anthropic/v1") {
            address.openai = format!("{root}/openai/v1");
        }
        // One resource has several host names, and serves Claude on only one of them.
        let hosts = [".openai.azure.com", ".cognitiveservices.azure.com"];
        let root = hosts.iter().fold(root, |root, host| root.replacen(host, ".services.ai.azure.com", 1));
        Ok(Address { anthropic: root + "/anthropic/v1", cloud: Some((Cloud::Azure, Market::Azure(zone))), ..address })
    }

    fn url(&self, host: &str) -> Result<Url, Fault> {
        format!("https://{host}").parse().map_err(|_| (self.needs)("a `base_url`"))
    }

    /// A field, or else the first of the variables that is set. Neither is quoted in an error: it may be a secret that
    /// is in the wrong place.
    fn name(
        &self,
        field: &Option<Value<Name>>,
        variables: &[&str],
        shape: &Regex,
        expected: &str,
    ) -> Result<Option<Name>, Fault> {
        if let Some(field) = field {
            let name = self.environment.read(field)?;
            return if shape.is_match(&name) {
                Ok(Some(name))
            } else {
                Err(field.fault(format!("expected {expected}")))
            };
        }
        let set = |variable| Some((variable, self.environment.variable(variable).filter(|it| !it.trim().is_empty())?));
        match variables.iter().copied().find_map(set) {
            Some((_, name)) if shape.is_match(name.trim()) => Ok(Some(name.trim().into())),
            Some((variable, _)) => Err((self.needs)(&format!("{expected}, which the variable {variable} is not"))),
            None => Ok(None),
        }
    }

    fn only_for<T>(&self, name: &str, field: &Option<Value<T>>, kinds: &[ProviderKind]) -> Result<(), Fault> {
        let Some(field) = field.as_ref().filter(|_| !kinds.contains(&self.kind)) else { return Ok(()) };
        let kinds: Vec<_> = kinds.iter().map(|kind| kind.as_str()).collect();
        Err(field.fault(format!("`{name}` is only for a provider of the kind {}", kinds.join(" or "))))
    }
}
