//! Where a deployment is: its kind of provider, base URL, and a cloud's region and project.

use std::sync::LazyLock;

use regex::Regex;
use url::{Position, Url};

use super::finding::FindingKind::{Changed, LeftOut, ToDo};
use super::node::{Layers, Node};
use super::prefixes::Prefix;
use super::variables::Variables;
use super::yaml::{Fields, quote};
use crate::vendors::ProviderKind::{self, *};

/// LiteLLM accepts a base URL that ends in a route.
const ROUTES: [&str; 6] =
    ["/chat/completions", "/completions", "/responses", "/embeddings", "/messages", "/audio/transcriptions"];
const AZURE_DOMAINS: [&str; 3] = [".openai.azure.com", ".services.ai.azure.com", ".cognitiveservices.azure.com"];

static AWS_REGION: LazyLock<Regex> = LazyLock::new(|| valid(r"^[a-z]{2,4}(-[a-z]+)+-[0-9]+$"));
static GOOGLE_REGION: LazyLock<Regex> = LazyLock::new(|| valid(r"^(global|us|eu|[a-z]+-[a-z]+[0-9]+)$"));
static GOOGLE_PROJECT: LazyLock<Regex> = LazyLock::new(|| valid(r"^[a-z0-9][a-z0-9_.:-]*$"));

fn valid(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is valid")
}

pub(super) struct Address {
    pub kind: ProviderKind,
    /// A name for its provider.
    pub name: String,
    /// Whether it is the provider's own service, to which its usual key may be sent.
    pub is_usual: bool,
    pub fields: Fields,
    /// The Azure deployment that the URL names.
    pub deployment: Option<String>,
}

pub(super) struct AddressReader<'a, 'b> {
    pub prefix: Prefix,
    /// The deployment's settings, and then those for all deployments.
    pub params: &'b Layers<'a>,
    /// Where notes go that are about no one setting.
    pub model: &'a Node,
    pub variables: &'b mut Variables<'a>,
}

impl<'a> AddressReader<'a, '_> {
    /// `is_openais` says whether the model is one of OpenAI's own.
    pub fn read(&mut self, is_openais: bool) -> Address {
        let Prefix { kind, name, base_url, .. } = self.prefix;
        let given = self.params.any(&["api_base", "base_url", "aws_bedrock_runtime_endpoint"]);
        let url = given.and_then(|given| given.read(parse_url));
        let kind = match (kind, given) {
            // `openai/` is also how LiteLLM calls any server with OpenAI's API.
            (Openai, Some(_)) => url.as_ref().and_then(kind_at).unwrap_or(if is_openais { Openai } else { Compatible }),
            _ => kind,
        };
        let name = if kind == Compatible && name != "openai" { name } else { kind.as_str() };
        let mut address =
            Address { kind, name: name.to_owned(), is_usual: false, fields: Vec::new(), deployment: None };

        let variable = self.prefix.base_variable();
        let base = match given.zip(url) {
            Some((given, url)) => self.written_url(given, url, &mut address),
            None if let Some(given) = given => Some(self.variable_url(given, &address)),
            None if self.variables.is_declared(&variable) || needs_url(kind) && base_url.is_none() => {
                Some(with_api_path(kind, self.variables.usual(&variable, "the provider's address")))
            }
            None => {
                address.is_usual = true;
                base_url.map(str::to_owned)
            }
        };
        // A provider with a vendor's name would serve all of that vendor's models.
        if !address.is_usual && kind.facts().base_url.is_some() && kind != Ollama {
            address.name += "-relay";
        }
        address.fields.extend(base.map(|base| ("base_url", quote(&base))));
        self.add_cloud_fields(&mut address);
        address
    }

    /// The base URL to write, unless it is the kind's own.
    fn written_url(&mut self, given: &'a Node, mut url: Url, address: &mut Address) -> Option<String> {
        let kind = address.kind;
        if !url.username().is_empty() || url.password().is_some() {
            given.note(ToDo, "the login in this URL was left out: send it in the provider's `headers` or `api_key`");
            _ = url.set_username("").and(url.set_password(None));
        }
        if url.query_pairs().any(|(name, _)| name != "api-version") {
            given.note(ToDo, "the query was left out, as it may hold a secret: add it to `base_url`, with a variable");
        }
        let mut path = without_route(url.path()).to_owned();
        if kind == Azure {
            address.deployment = path.split_once("/deployments/").and_then(|it| it.1.split('/').next()).map(Into::into);
            let api = ["/openai", "/anthropic", "/models"].iter().find_map(|api| path.rfind(api));
            let is_serverless = self.prefix.name == "azure_ai" && api.is_none() && path.ends_with("/v1");
            if !is_serverless {
                path = format!("{}/openai/v1", &path[..api.unwrap_or(path.len())]);
            }
            let resource = url.domain().filter(|_| kind_at(&url) == Some(Azure)).and_then(|it| it.split('.').next());
            address.name.extend(resource.map(|resource| format!("-{resource}")));
        }
        let usual = kind.facts().base_url.or(self.prefix.base_url).and_then(parse_url);
        address.is_usual = usual.is_some_and(|usual| usual.origin() == url.origin()) || kind_at(&url) == Some(kind);
        if kind == Gemini && !address.is_usual {
            given.note(Changed, "Gemini is called through its OpenAI-style API: check that `base_url` leads there");
        }
        if kind.facts().base_url.and_then(parse_url).is_some_and(|default| default.origin() == url.origin()) {
            return None;
        }
        let written = with_api_path(kind, [&url[..Position::BeforePath], &path].concat()).replace('$', "%24");
        let Some(key) = path.split('/').find(|part| part.starts_with("sk-")) else { return Some(written) };
        let meaning = format!("the key in the URL at {}:{}, which was not copied", given.file, given.line);
        let variable = self.variables.missing(&format!("{}_URL_KEY", address.name), &meaning);
        Some(written.replace(&key.replace('$', "%24"), &variable))
    }

    fn variable_url(&mut self, given: &'a Node, address: &Address) -> String {
        let variable = self.variables.named_by(given).unwrap_or_else(|| {
            let variable = self.variables.missing(&format!("{}_BASE_URL", address.name), "the provider's address");
            given.leave_out(ToDo, "this is not an http or https URL, so `base_url` is a variable");
            variable
        });
        with_api_path(address.kind, variable)
    }

    fn add_cloud_fields(&mut self, address: &mut Address) {
        let region = match address.kind {
            Bedrock => {
                let region = self.shaped(&["aws_region_name"], &AWS_REGION, "an AWS region");
                region.unwrap_or_else(|| self.variables.usual("AWS_REGION_NAME", "the AWS region"))
            }
            Vertex => {
                let project = self.shaped(&["vertex_project", "vertex_ai_project"], &GOOGLE_PROJECT, "a project's id");
                let project = project.unwrap_or_else(|| self.variables.usual("VERTEXAI_PROJECT", "the project's id"));
                address.fields.push(("project", quote(&project)));
                let region = self.shaped(&["vertex_location", "vertex_ai_location"], &GOOGLE_REGION, "a Vertex region");
                region.unwrap_or_else(|| self.usual_vertex_region())
            }
            _ => return,
        };
        if self.prefix.name == "bedrock_mantle" && address.is_usual && address.fields.is_empty() {
            address.fields.push(("base_url", quote(&format!("https://bedrock-mantle.{region}.api.aws"))));
        }
        if !region.contains('$') {
            address.name += &format!("-{region}");
        }
        address.fields.push(("region", quote(&region)));
    }

    fn usual_vertex_region(&mut self) -> String {
        if self.variables.is_declared("VERTEXAI_LOCATION") {
            return self.variables.usual("VERTEXAI_LOCATION", "the Vertex region");
        }
        self.model.note(Changed, "`region` is LiteLLM's default, us-central1: change it if you set VERTEXAI_LOCATION");
        "us-central1".to_owned()
    }

    /// A setting that is a variable or has this shape. Any other text gets a variable in its place.
    fn shaped(&mut self, keys: &[&str], shape: &Regex, meaning: &str) -> Option<String> {
        let node = self.params.any(keys)?;
        let written = self.variables.named_by(node).or_else(|| node.read(|it| shape.is_match(it).then(|| it.into())));
        Some(written.unwrap_or_else(|| {
            node.leave_out(LeftOut, format!("this is not {meaning}, so a variable is in its place"));
            self.variables.missing(&node.key, meaning)
        }))
    }
}

fn parse_url(text: &str) -> Option<Url> {
    Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https") && !text.contains("${"))
}

fn without_route(path: &str) -> &str {
    let mut path = path.trim_end_matches('/');
    while let Some(base) = ROUTES.iter().find_map(|route| path.strip_suffix(route)) {
        path = base.trim_end_matches('/');
    }
    path
}

fn needs_url(kind: ProviderKind) -> bool {
    matches!(kind, Azure | Compatible)
}

/// The kind whose own service is at this address.
fn kind_at(url: &Url) -> Option<ProviderKind> {
    let host = url.domain()?;
    let is_at = |kind: &ProviderKind| match kind {
        Azure => AZURE_DOMAINS.iter().any(|domain| host.ends_with(domain)),
        Openai if host.ends_with(".api.openai.com") => true,
        _ => kind.facts().base_url.and_then(parse_url).is_some_and(|usual| usual.domain() == Some(host)),
    };
    ProviderKind::ALL.into_iter().find(is_at)
}

/// LiteLLM calls Ollama and Gemini through their own APIs, and we through their OpenAI-style ones.
fn with_api_path(kind: ProviderKind, base: String) -> String {
    match kind {
        Ollama => {
            ["/api/chat", "/api/generate", "/v1"].iter().fold(&*base, |it, end| it.trim_end_matches(end)).to_owned()
                + "/v1"
        }
        Gemini => base.trim_end_matches("/openai").to_owned() + "/openai",
        _ => base,
    }
}
