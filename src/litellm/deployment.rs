//! Reading one entry of `model_list`.

use super::address::AddressReader;
use super::finding::FindingKind::{Changed, LeftOut, ToDo};
use super::node::{Layers, Node};
use super::prefixes::{Bundled, COHERE, Prefix, find_bundled};
use super::prices::{Mode, read_description, read_prices};
use super::providers::{ProviderReader, Providers};
use super::variables::{Variables, variable_in};
use super::yaml::{Fields, is_name};
use crate::pricing::Model;
use crate::types::is_pattern;
use crate::vendors::ProviderKind::{self, Azure, Bedrock, Compatible, Ollama, Openai, Vertex};

#[derive(Clone)]
pub(super) struct Deployment<'a> {
    /// Its `litellm_params.model`, where notes about all of it go.
    pub model: &'a Node,
    /// Wherever the entry may have a setting.
    pub params: Layers<'a>,
    /// Its `model_info.id`, by which a fallback may name it.
    pub id: Option<&'a str>,
    pub prefix: Prefix,
    pub kind: ProviderKind,
    pub provider: String,
    pub upstream_name: String,
    /// The bundled model that their `base_model` names.
    pub base_model: Option<&'a Model>,
    pub mode: Mode,
    pub prices: Fields,
    /// Its sizes and features.
    pub description: Fields,
}

impl<'a> Deployment<'a> {
    /// The bundled model whose prices and limits it starts from.
    pub fn base(&self, bundled: &'a Bundled) -> Option<&'a Model> {
        self.base_model.or_else(|| sold_by(self.kind, &self.upstream_name, bundled))
    }
}

/// Another host may charge anything for a model, so a bundled price holds only where its vendor sells it.
pub(super) fn sold_by<'a>(kind: ProviderKind, id: &str, bundled: &'a Bundled) -> Option<&'a Model> {
    find_bundled(bundled, id).filter(|model| model.vendor.is_some_and(|vendor| kind.sells(vendor)))
}

pub(super) struct DeploymentReader<'a, 'b> {
    pub root: &'a Node,
    /// `router_settings`, then `litellm_settings`.
    pub shared: &'b Layers<'a>,
    pub bundled: &'a Bundled,
    pub providers: &'b mut Providers,
    pub variables: &'b mut Variables<'a>,
}

impl<'a> DeploymentReader<'a, '_> {
    /// The name by which callers ask for it, and the deployment. An error says why it is left out.
    pub fn read(&mut self, entry: &'a Node) -> Result<(&'a str, Deployment<'a>), String> {
        let (own, info) = (entry.get("litellm_params"), entry.get("model_info"));
        let model = own.and_then(|own| own.get("model")).ok_or("it has no `litellm_params.model`")?;
        let written = bundled_name(model)?;
        let name = bundled_name(entry.get("model_name").ok_or("it has no `model_name`")?)?;
        let defaults = self.shared.get("default_litellm_params");
        let params = Layers::of([own, self.credential(own)?, defaults, info, Some(entry)]);
        if params.get("blocked").and_then(Node::flag) == Some(true) {
            return Err("it is blocked".into());
        }
        let mode = params.get("mode").and_then(Node::text).map(Mode::named);
        let mode = mode.unwrap_or(Some(Mode::guess(written))).ok_or("its `mode` is for a route that isn't served")?;
        let (prefix, upstream_name) = self.split(name, written, model, &params)?;
        if prefix.name == COHERE && mode != Mode::Rerank {
            return Err("only Cohere's rerankers are served at its own address".into());
        }

        let mut prices = read_prices(&params, mode);
        let is_openais =
            sold_by(Openai, upstream_name, self.bundled).is_some() || is_pattern(upstream_name) && prices.is_empty();
        // Some of a cloud's settings may be given once for all deployments.
        let place = params.and(self.root.get("litellm_settings").filter(|_| prefix.kind == Vertex));
        let address = AddressReader { prefix, params: &place, model, variables: self.variables }.read(is_openais);
        let (kind, shared) = (address.kind, self.shared);
        let fields =
            ProviderReader { prefix, address: &address, params: &params, shared, model, variables: self.variables }
                .read();
        let upstream_name =
            address.deployment.clone().filter(|it| is_name(it) && !is_pattern(it)).unwrap_or(upstream_name.into());
        remark_on_kind(model, prefix, kind, address.is_usual, &upstream_name);
        if kind == Ollama && prices.is_empty() && !is_ollama_cloud(&upstream_name, &address.fields) {
            prices = vec![("input", "$0".into()), ("output", "$0".into())];
            model.note(Changed, "it costs $0, as in LiteLLM, so no dollar budget limits it: set prices if one should");
        }

        let mut deployment = Deployment {
            id: info.and_then(|info| info.children().iter().rfind(|field| field.key == "id")?.peek()),
            provider: self.providers.add(address, fields),
            base_model: self.base_model(&params),
            description: Vec::new(),
            model,
            params,
            prefix,
            kind,
            upstream_name,
            mode,
            prices,
        };
        deployment.description = read_description(&Layers::of([info]), deployment.base(self.bundled));
        Ok((name, deployment))
    }

    /// The values of the entry in `credential_list` that the deployment names.
    fn credential(&self, own: Option<&'a Node>) -> Result<Option<&'a Node>, &'static str> {
        let Some(name) = own.and_then(|own| own.get("litellm_credential_name")?.text()) else { return Ok(None) };
        let has_name =
            |entry: &&Node| entry.children().iter().any(|it| it.key == "credential_name" && it.peek() == Some(name));
        let found = self.root.get("credential_list").and_then(|list| list.items().find(has_name));
        let found =
            found.ok_or("its `litellm_credential_name` is not in `credential_list`: add it, and import again")?;
        ["credential_name", "credential_info"].iter().filter_map(|key| found.get(key)).for_each(Node::settle);
        Ok(found.get("credential_values"))
    }

    /// Its provider, and its name there.
    fn split(&self, name: &str, written: &'a str, model: &Node, params: &Layers) -> Result<(Prefix, &'a str), String> {
        if name.matches('*').count() > 1 || written.matches('*').count() > usize::from(is_pattern(name)) {
            return Err("a name may have one `*`, and its `model` one only if the name has".into());
        }
        if written == "*" && params.get("custom_llm_provider").is_none() {
            return Err("it names no provider. Add each one that you use under `providers`, and remove the plans' \
                        `models` from the policy: each then serves its bundled models"
                .into());
        }
        let given = params.get("custom_llm_provider").and_then(Node::text);
        let (prefix, upstream_name) = Prefix::split(written, given, find_bundled(self.bundled, written)).ok_or(
            "spendgate has no kind for its provider. If that has OpenAI's API, add it with `kind: compatible`",
        )?;
        let (upstream_name, route) = prefix.without_route(upstream_name);
        if route == Some("responses/") {
            model.note(Changed, "a chat call is not turned into one on `responses`: have callers use that route");
        }
        if is_name(upstream_name) { Ok((prefix, upstream_name)) } else { Err("its `model` has no name".into()) }
    }

    fn base_model(&self, params: &Layers) -> Option<&'a Model> {
        let node = params.get("base_model")?;
        let name = node.text()?;
        let found = find_bundled(self.bundled, name).or_else(|| find_bundled(self.bundled, name.rsplit('/').next()?));
        if found.is_none() {
            node.note(LeftOut, "no bundled model has this name");
        } else if let Some(zone) = ["us", "eu"].iter().find(|zone| name.starts_with(&format!("azure/{zone}/"))) {
            node.note(ToDo, format!("add `zone: {zone}` to its provider, to be charged that zone's prices"));
        }
        found
    }
}

fn bundled_name(node: &Node) -> Result<&str, String> {
    match node.text() {
        Some(text) if variable_in(text).is_some() => Err(format!("its `{}` is a variable: write it out", node.key)),
        text => text.filter(|text| is_name(text)).ok_or_else(|| format!("its `{}` is not a valid name", node.key)),
    }
}

fn is_ollama_cloud(name: &str, address: &Fields) -> bool {
    name.ends_with("cloud") || address.iter().any(|(_, value)| value.contains("ollama.com"))
}

fn remark_on_kind(model: &Node, prefix: Prefix, kind: ProviderKind, is_usual: bool, name: &str) {
    let is_any_of = |marks: &[&str]| is_pattern(name) || marks.iter().any(|mark| name.contains(mark));
    match kind {
        Openai if !is_usual => model.note(
            Changed,
            "its address is taken to pass calls on to OpenAI, at list prices. \
             If it is another server, give it `kind: compatible` and prices",
        ),
        Compatible if prefix.kind == Openai => model.note(
            Changed,
            "it has `kind: compatible`, which caps output with `max_tokens`. \
             If the server ignores that, set `cap_field`",
        ),
        Azure if prefix.name == "azure_ai" && !is_any_of(&["claude", "gpt"]) => {
            model.note(Changed, "it is called through Azure's OpenAI-style API: check that it has this model");
        }
        Bedrock if !is_any_of(&["claude", "openai.", "arn:"]) => model.note(
            ToDo,
            "only Bedrock's Anthropic- and OpenAI-style APIs are used, not Converse: check that they have it",
        ),
        Vertex if !is_any_of(&["claude", "gemini"]) => {
            model.note(ToDo, "only Vertex's Anthropic- and OpenAI-style APIs are used: check that they have it");
        }
        _ => {}
    }
}
