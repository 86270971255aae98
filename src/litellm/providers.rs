//! The `providers` of the new config. Deployments that are called in the same way share one.

use std::collections::BTreeMap;

use http::{HeaderName, HeaderValue};
use rust_decimal::Decimal;

use super::address::Address;
use super::finding::FindingKind::{Changed, LeftOut, ToDo};
use super::node::{Layers, Node, parse_number};
use super::prefixes::Prefix;
use super::variables::{Variables, numbered};
use super::yaml::{Fields, Writer, flow_map, quote};
use crate::config::header_refusal;
use crate::vendors::ProviderKind::{Azure, Openai};

/// A header with one of these in its name is taken to hold a secret.
const SECRET_WORDS: [&str; 9] = ["auth", "key", "token", "secret", "pass", "cookie", "sign", "cred", "jwt"];
/// So is one with a word this long, which no label has and most keys do.
const SECRET_WORD_BYTES: usize = 16;
const ENTRA_SETTINGS: [&str; 6] =
    ["azure_ad_token", "tenant_id", "client_id", "client_secret", "azure_username", "enable_azure_ad_token_refresh"];

#[derive(Default)]
pub(super) struct Providers {
    in_order: Vec<(String, Fields)>,
    names: BTreeMap<Fields, String>,
}

impl Providers {
    /// The name of the provider with these fields, which is added if it is new.
    pub fn add(&mut self, address: Address, more: Fields) -> String {
        let fields = [vec![("kind", address.kind.as_str().to_owned())], address.fields, more].concat();
        if let Some(name) = self.names.get(&fields) {
            return name.clone();
        }
        let name = numbered(&address.name, '-', |name| self.in_order.iter().any(|(taken, _)| taken == name));
        let is_named_by_kind = name == address.kind.as_str();
        self.in_order.push((name.clone(), fields[usize::from(is_named_by_kind)..].to_vec()));
        self.names.insert(fields, name.clone());
        name
    }

    pub fn write(&self, out: &mut Writer) {
        if !self.in_order.is_empty() {
            out.line(0, "\nproviders:");
            self.in_order.iter().for_each(|(name, fields)| out.map(1, name, fields));
        }
    }
}

/// Reads how a deployment is called, apart from where.
pub(super) struct ProviderReader<'a, 'b> {
    pub prefix: Prefix,
    pub address: &'b Address,
    pub params: &'b Layers<'a>,
    /// `router_settings`, then `litellm_settings`.
    pub shared: &'b Layers<'a>,
    /// Where notes go that are about no one setting.
    pub model: &'a Node,
    pub variables: &'b mut Variables<'a>,
}

impl<'a> ProviderReader<'a, '_> {
    pub fn read(&mut self) -> Fields {
        let fields = [
            ("api_key", self.key().map(|key| quote(&key))),
            ("headers", self.headers()),
            ("timeout", self.timeout()),
            ("retry", self.retry()),
            ("discount", self.discount()),
        ];
        fields.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
    }

    fn key(&mut self) -> Option<String> {
        let Address { kind, name, is_usual, .. } = self.address;
        if let Some(key) = self.params.get("api_key") {
            if key.peek().is_some_and(|key| key.starts_with("oidc/")) {
                key.note(ToDo, "a key can't come from OIDC: set its variable to an API key");
            }
            return self.variables.secret(key, &format!("{name}_API_KEY"));
        }
        let variable = self.prefix.key_variable?;
        if *kind == Azure && self.uses_entra() {
            return None;
        }
        // LiteLLM sends a vendor's key to any address. Azure's and another proxy's are always the user's own.
        let has_own_address = self.prefix.kind.facts().base_url.or(self.prefix.base_url).is_some();
        if has_own_address && !(*is_usual && *kind == self.prefix.kind) {
            let advice = format!("LiteLLM would send {variable} to this address: if it needs that, add an `api_key`");
            self.model.note(Changed, advice);
            return None;
        }
        Some(self.variables.usual(variable, "the provider's key"))
    }

    fn uses_entra(&self) -> bool {
        let is_on = |setting: &Node| ENTRA_SETTINGS.contains(&setting.key.as_str()) && setting.peek() != Some("false");
        self.params.fields().chain(self.shared.fields()).any(is_on)
    }

    fn headers(&mut self) -> Option<String> {
        let mut headers = BTreeMap::new();
        for header in ["headers", "extra_headers"].iter().filter_map(|key| self.params.get(key)).flat_map(Node::fields)
        {
            let Ok(name) = HeaderName::try_from(&header.key) else {
                header.leave_out(LeftOut, "a header's name has only letters, digits and punctuation such as `-`");
                continue;
            };
            match header_refusal(&name, self.address.kind) {
                Some(refusal) => header.leave_out(LeftOut, refusal),
                None => headers.extend(self.header_value(header).map(|value| (quote(name.as_str()), value))),
            }
        }
        if self.address.kind == Openai
            && let Some(organization) = self.params.get("organization")
        {
            let value = self.variables.named_by(organization).or_else(|| organization.read(as_header_value));
            headers.extend(value.map(|value| ("openai-organization".to_owned(), quote(&value))));
        }
        (!headers.is_empty()).then(|| flow_map(&Vec::from_iter(headers)))
    }

    fn header_value(&mut self, header: &'a Node) -> Option<String> {
        let value = match self.variables.named_by(header) {
            None if may_be_secret(&header.key, header.peek()?) => self.variables.secret(header, &header.key),
            variable => variable.or_else(|| header.read(as_header_value)),
        };
        value.map(|value| quote(&value))
    }

    /// Their setting for this deployment, or else for all.
    fn own_or_shared(&self, own: &[&str], shared: &[&str]) -> Option<&'a Node> {
        // A shared value that every deployment overrides has lost nothing.
        let shared = self.shared.any(shared).inspect(|shared| _ = shared.number());
        self.params.any(own).or(shared)
    }

    fn timeout(&mut self) -> Option<String> {
        let timeout = self.own_or_shared(&["timeout", "request_timeout"], &["timeout", "request_timeout"])?;
        let seconds = self.variables.named_by(timeout).or_else(|| {
            let seconds = timeout.read(|text| parse_number(text).map(|it| it.round_dp(3)).filter(|it| !it.is_zero()));
            seconds.map(|seconds| seconds.normalize().to_string())
        })?;
        Some(if seconds.contains('$') { quote(&format!("{seconds}s")) } else { format!("{seconds}s") })
    }

    fn retry(&self) -> Option<String> {
        let retries = self.own_or_shared(&["num_retries", "max_retries"], &["num_retries"])?;
        let retries = retries.read(|text| parse_number(text).filter(Decimal::is_integer))?;
        Some(format!("{{ attempts: {} }}", retries + Decimal::ONE))
    }

    fn discount(&self) -> Option<String> {
        let discount = self.shared.get("cost_discount_config")?.get(self.prefix.name)?;
        let share = discount.read(|text| parse_number(text).filter(|share| *share <= Decimal::ONE))?;
        Some(format!("{}%", (share * Decimal::ONE_HUNDRED).round_dp(2).normalize()))
    }
}

fn as_header_value(text: &str) -> Option<String> {
    (text.is_ascii() && HeaderValue::from_str(text).is_ok()).then(|| text.replace("${", "$${"))
}

fn may_be_secret(name: &str, value: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let words = || value.split(|letter: char| !letter.is_ascii_alphanumeric());
    SECRET_WORDS.iter().any(|word| name.contains(word))
        || ["Bearer ", "Basic ", "sk-", "${"].iter().any(|mark| value.starts_with(mark))
        || words().any(|word| word.len() >= SECRET_WORD_BYTES)
        || uuid::Uuid::try_parse(value).is_ok()
}
