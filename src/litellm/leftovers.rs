//! The list of findings: the notes that were made, and advice for every setting that nothing used.

use super::finding::Finding;
use super::finding::FindingKind::{self, LeftOut, LimitLeftOut, ToDo};
use super::node::{Node, State, Value};
use super::variables::variable_in;
use crate::types::match_pattern;

const MAX_KEY_BYTES: usize = 64;
/// A setting with one of these in its name limits spending or access.
const LIMIT_WORDS: [&str; 16] = [
    "budget",
    "limit",
    "limits",
    "max",
    "rpm",
    "tpm",
    "rpd",
    "tpd",
    "itpm",
    "otpm",
    "allowed",
    "blocked",
    "banned",
    "enforce",
    "enforced",
    "upperbound",
];

/// Patterns of settings' names, with what to say of them. The first that matches applies.
const ADVICE: &[(&[&str], FindingKind, &str)] = &[
    (&["environment_variables"], ToDo, "set those that you still need in the gateway's environment"),
    (
        &["database_url", "store_model_in_db"],
        ToDo,
        "the keys, users, teams, models and spend in LiteLLM's database are not imported: make them again with \
         `spendgate keys`, `users` and `orgs`. Replicas need a `database` of their own",
    ),
    (
        &[
            "aws_access_key_id",
            "aws_secret_access_key",
            "aws_session_*",
            "aws_profile_name",
            "aws_role_name",
            "aws_web_*",
        ],
        ToDo,
        "all Bedrock providers share AWS's usual credentials: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or \
         AWS_PROFILE, or use the machine's role",
    ),
    (
        &["vertex_credentials", "vertex_ai_credentials"],
        ToDo,
        "all Vertex providers share Google's usual credentials: set GOOGLE_APPLICATION_CREDENTIALS to the key's file",
    ),
    (
        &[
            "azure_ad_token",
            "tenant_id",
            "client_id",
            "client_secret",
            "azure_username",
            "azure_password",
            "enable_azure_ad_*",
        ],
        ToDo,
        "an Azure provider with no `api_key` uses Entra: set AZURE_TENANT_ID, AZURE_CLIENT_ID and AZURE_CLIENT_SECRET, \
         or use a managed identity",
    ),
    (&["*_cost_per_second", "*_cost", "*_cost_per_token"], ToDo, PRICE),
    (&["input_cost_*", "output_cost_*", "cache_read_*", "cache_creation_*", "cost_*"], ToDo, PRICE),
    (
        &["guardrails", "policies", "policy_attachments", "prompt_injection_*"],
        LimitLeftOut,
        "prompts and answers are not filtered: do that in the app, or in a proxy of its own",
    ),
    (
        &["custom_auth", "enable_jwt_auth", "litellm_jwtauth", "enable_oauth2_*"],
        LimitLeftOut,
        "callers are known by their keys: make those with `spendgate keys create`",
    ),
    (
        &["models", "access_groups", "tags", "team_id", "enable_tag_filtering", "access_windows"],
        LimitLeftOut,
        "every caller may use every deployment of a model. \
         To restrict models, list them in a plan's or a key's `models`",
    ),
    (&["max_tokens", "max_completion_tokens"], LimitLeftOut, "it is not added to calls: have the app send it"),
    (&["soft_budget"], LimitLeftOut, "add a budget with `mode: soft` to the policy"),
    (
        &["tag_budget_config"],
        LimitLeftOut,
        "budgets can't count by tag: declare `tasks` in the policy, and count by those",
    ),
    (&["*_budget_id"], LimitLeftOut, "that budget is in LiteLLM's database: add it to a plan in the policy"),
    (&["duration"], LimitLeftOut, "give a key its end when you make it: see `spendgate keys create --help`"),
    (&["allowed_ips"], LimitLeftOut, "restrict addresses in a firewall or load balancer"),
    (&["api_version"], LeftOut, "not needed: Azure is called through its v1 API"),
    (&["id", "hidden", "credential_info", "description"], LeftOut, "not needed"),
    (&["credential_list", "credential_name"], LeftOut, "no imported model uses it"),
    (
        &["*callbacks", "*_callback", "callback_settings", "otel", "langfuse_*", "prometheus_*"],
        LeftOut,
        "no plug-ins are run. Calls are in the cost log and the metrics, and `traces` sends spans to OpenTelemetry",
    ),
    (&["alerting*", "alert_*"], LeftOut, "add webhooks under `alerts` in the config"),
    (&["cache", "cache_*", "caching*"], LeftOut, "answers are not cached"),
    (&["redis_*", "database_*"], LeftOut, "to run replicas, set `database` and `redis` in the config"),
    (
        &["drop_params", "additional_drop_params", "modify_params"],
        LeftOut,
        "calls are passed on as they are, apart from fields that a provider is known to reject",
    ),
    (
        &["context_window_fallbacks", "content_policy_fallbacks"],
        LeftOut,
        "fallbacks are only for a model that is unavailable: such an error goes to the caller",
    ),
    (
        &["routing_strategy*", "enable_pre_call_checks"],
        LeftOut,
        "calls are spread by `weight` and `priority`, and each user stays on one deployment",
    ),
    (
        &["allowed_fails*", "cooldown_time", "disable_cooldowns", "retry_*", "*_retry_policy", "*health_check*"],
        LeftOut,
        "a failing deployment is paused and probed by itself. A provider's `retry` sets the attempts",
    ),
    (&["stream_timeout", "*_timeout"], LeftOut, "a provider has one `timeout`, which is how long it may be silent"),
    (
        &["set_verbose", "json_logs", "telemetry", "*_logs", "*_logging"],
        LeftOut,
        "logs are set up apart from the config, and never hold a prompt",
    ),
    (
        &["temperature", "top_p", "seed", "stop", "reasoning_effort", "thinking", "extra_body", "*_penalty"],
        LeftOut,
        "it is not added to calls: have the app send it",
    ),
];
const PRICE: &str = "this price was not carried over: if it is billed, set the nearest one on the model in the config";

/// Every finding, by kind and then in the order of the files.
pub(super) fn findings(root: &Node) -> Vec<Finding> {
    let mut findings = Vec::new();
    root.children().iter().for_each(|section| visit(section, "", false, &mut findings));
    findings.sort_by_key(|finding| finding.kind);
    findings
}

/// `is_restricting` says whether the node is in a setting that is a limit.
fn visit(node: &Node, parent: &str, is_restricting: bool, findings: &mut Vec<Finding>) {
    let setting = match node.index {
        Some(index) => format!("{parent}[{index}]"),
        None => format!("{parent}{}{}", if parent.is_empty() { "" } else { "." }, safe_key(&node.key)),
    };
    let is_restricting = is_restricting || is_limit(&node.key);
    let leftover = leftover(node, is_restricting).map(|(kind, advice)| (kind, advice.to_owned()));
    for (kind, advice) in node.notes.borrow().iter().cloned().chain(leftover) {
        findings.push(Finding { kind, file: node.file.to_string(), line: node.line, setting: setting.clone(), advice });
    }
    if is_opened(node) {
        node.children().iter().for_each(|child| visit(child, &setting, is_restricting, findings));
    }
}

/// Whether the settings in it are listed one by one. A limit is never hidden in a section that is listed as a whole.
fn is_opened(node: &Node) -> bool {
    match node.state.get() {
        State::Read => true,
        State::Settled => false,
        _ => holds_limit(node) && advice_for(&node.key).is_none(),
    }
}

fn holds_limit(node: &Node) -> bool {
    node.children().iter().any(|child| is_limit(&child.key) || holds_limit(child))
}

fn leftover(node: &Node, is_restricting: bool) -> Option<(FindingKind, &'static str)> {
    let kind = if is_restricting || holds_limit(node) { LimitLeftOut } else { LeftOut };
    let is_empty = match &node.value {
        Value::Null if node.key.contains(':') => return Some((ToDo, "it was not read: put a space after the colon")),
        Value::Null => true,
        Value::Scalar(text) => text.is_empty(),
        Value::List(children) | Value::Map(children) => children.is_empty(),
    };
    let or_price = if advice_for(&node.key).is_some_and(|(_, advice)| advice == PRICE) { ToDo } else { kind };
    Some(match node.state.get() {
        State::Read | State::Settled => return None,
        _ if is_empty => return None,
        State::Overridden => (kind, "another setting for the same thing was used in its place"),
        State::Replaced => (kind, "a later setting of the same name replaces it, as in LiteLLM"),
        State::Sought if node.peek().and_then(variable_in).is_some() => {
            (or_price, "it can't be carried over as a variable: write its value here, and import again")
        }
        State::Sought if node.children().is_empty() || advice_for(&node.key).is_none() => {
            (or_price, "its value is not one that can be carried over: correct it, and import again")
        }
        State::Unseen | State::Sought => advice_for(&node.key).unwrap_or(match kind {
            LimitLeftOut => (kind, "nothing enforces it now: see whether a limit in the policy can"),
            _ => (kind, "spendgate has no such setting here"),
        }),
    })
}

fn advice_for(key: &str) -> Option<(FindingKind, &'static str)> {
    let matches = |pattern: &&str| match pattern.strip_prefix('*').and_then(|rest| rest.strip_suffix('*')) {
        Some(middle) => key.contains(middle),
        None => match_pattern(pattern, key).is_some(),
    };
    ADVICE.iter().find(|(patterns, ..)| patterns.iter().any(matches)).map(|&(_, kind, advice)| (kind, advice))
}

fn is_limit(key: &str) -> bool {
    key.split(['_', ':']).any(|word| LIMIT_WORDS.contains(&word.to_ascii_lowercase().as_str()))
}

/// A slip of punctuation can put a secret into a field's name, so only what looks like a name is shown.
fn safe_key(key: &str) -> String {
    let name = key.split([':', '=', ' ']).next().unwrap_or_default();
    let is_token = |word: &str| word.len() >= 16 && word.contains(|letter: char| letter.is_ascii_digit());
    let is_odd = name.len() > MAX_KEY_BYTES
        || name.starts_with("sk-")
        || name.contains(char::is_control)
        || name.split(|letter: char| !letter.is_ascii_alphanumeric()).any(is_token);
    match (is_odd, name == key) {
        (true, _) => "…".to_owned(),
        (false, true) => name.to_owned(),
        (false, false) => format!("{name}…"),
    }
}
