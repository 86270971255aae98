//! The steps of a conversion, in order.

use std::path::Path;

use super::deployment::DeploymentReader;
use super::fallbacks::add_fallbacks;
use super::finding::Finding;
use super::finding::FindingKind::Changed;
use super::includes::{ReadFile, read_tree};
use super::leftovers::findings;
use super::model_limits::ModelLimits;
use super::models::Models;
use super::node::{Layers, Node};
use super::policy::PolicyReader;
use super::providers::Providers;
use super::variables::{Variable, Variables};
use super::write_models::write_models;
use super::yaml::{Writer, quote};
use crate::config::LoadError;
use crate::policy::MAX_YAML_BYTES;
use crate::pricing::bundled_models;

const SECTIONS: [&str; 4] = ["model_list", "router_settings", "litellm_settings", "general_settings"];
const HEADER: &str = "\
# yaml-language-server: $schema=../schemas/config.json
#
# How the gateway runs, imported from LiteLLM. Who may spend what is in the policy.
# Paths are relative to this file, and ${NAME} in a value is an environment variable.

listen: 127.0.0.1:8080            # apps use http://127.0.0.1:8080/v1 as their base URL

admin:
  listen: 127.0.0.1:8081          # the dashboard, metrics and the admin API; keep it private
  # token: \"${SPENDGATE_ADMIN_TOKEN}\"

data_dir: ../data                 # the ledger and the accounts
policy: ../policies/default.yaml  # reloaded when it changes
";

/// None of it holds a secret.
#[derive(Debug)]
pub struct Conversion {
    pub config: String,
    pub policy: String,
    /// Those that the config reads.
    pub variables: Vec<Variable>,
    pub findings: Vec<Finding>,
}

/// Converts `file` and those that it includes. It reads no variable, and files only through `read`.
pub fn convert(file: &Path, read: ReadFile) -> Result<Conversion, LoadError> {
    let (root, bundled) = (read_tree(file, read)?, bundled_models());
    let sections = SECTIONS.map(|name| root.get(name));
    if sections.iter().all(Option::is_none) {
        let message = format!("this is not a LiteLLM config: at its top level it has none of {}", SECTIONS.join(", "));
        return Err(LoadError::of_file(file, message));
    }
    let [_, router, litellm, general] = sections;
    let (shared, settings) = (Layers::of([router, litellm]), Layers::of([litellm, general]));
    let (mut providers, mut variables) = (Providers::default(), Variables::of(&root));

    let mut models = Models::read(&mut DeploymentReader {
        root: &root,
        shared: &shared,
        bundled: &bundled,
        providers: &mut providers,
        variables: &mut variables,
    })?;
    add_fallbacks(&mut models, &shared);

    let mut config = Writer(HEADER.to_owned());
    if let Some(megabytes) = settings.get("max_request_size_mb").and_then(Node::count) {
        config.line(0, &format!("max_body: {megabytes}MiB"));
    }
    write_master_key(general, &mut variables, &mut config);
    providers.write(&mut config);
    write_models(&models, &bundled, &mut config);

    let on_models = ModelLimits { models: &models, shared: &shared, bundled: &bundled }.read();
    let policy = PolicyReader { settings, general }.write(&models, on_models);
    if config.0.len().max(policy.len()) > MAX_YAML_BYTES {
        let message = format!("the result would be over {MAX_YAML_BYTES} bytes, the most that a config or policy has");
        return Err(LoadError::of_file(file, message));
    }
    Ok(Conversion { config: config.0, policy, variables: variables.into_list(), findings: findings(&root) })
}

/// LiteLLM's master key is for both calls and administration. One secret can't be both here, and apps depend on it.
fn write_master_key<'a>(general: Option<&'a Node>, variables: &mut Variables<'a>, out: &mut Writer) {
    let Some(setting) = general.and_then(|general| general.get("master_key")) else { return };
    let Some(secret) = variables.secret(setting, "LITELLM_MASTER_KEY") else { return };
    setting.note(
        Changed,
        "it is the app key `master`. For the dashboard and admin API, set `admin.token` to another secret",
    );
    out.line(0, &format!("\nkeys:\n  - {{ name: master, secret: {} }}", quote(&secret)));
}
