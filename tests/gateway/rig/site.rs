//! One installation's files, and the simulated provider that they point at.

use std::fs;
use std::path::PathBuf;

use serde_json::{Value, json};
use spendgate::events::Row;
use spendgate::simulator::{Setup, Simulator, Tariff};
use tempfile::TempDir;

use super::usd;

pub const APP_KEY: &str = "sg-app-7f3a9c1e5b2d4086";
/// Belongs to the user `ada`.
pub const USER_KEY: &str = "sg-user-0c8e2a6f4d1b3957";
pub const ADMIN_TOKEN: &str = "admin-5d9b1f7a3e0c2468";
pub const PROVIDER_KEY: &str = "sk-provider-91e7c3a5f0d28b46";

/// A policy whose default plan is `free`. Each part is YAML in flow style.
#[derive(Clone, Debug)]
pub struct PolicyText {
    sections: String,
    plans: String,
}

impl PolicyText {
    /// Adds a top-level section.
    pub fn and(mut self, section: &str) -> Self {
        self.sections += &format!("{section}\n");
        self
    }

    pub fn and_plan(mut self, name: &str, fields: &str) -> Self {
        self.plans += &format!("  {name}: {{ {} }}\n", fields.replace('\n', " "));
        self
    }
}

pub fn plan(fields: &str) -> PolicyText {
    PolicyText { sections: "default_plan: free\n".to_owned(), plans: String::new() }.and_plan("free", fields)
}

/// A plan's fields, for one budget named `monthly`.
pub fn monthly(fields: &str) -> String {
    format!("budgets: {{ monthly: {{ resets: 'monthly:1', {fields} }} }}")
}

pub fn budget(fields: &str) -> PolicyText {
    plan(&monthly(fields))
}

pub fn roomy() -> PolicyText {
    budget("limit: $1000")
}

pub struct Site {
    pub provider: Simulator,
    pub folder: TempDir,
    config: Value,
}

impl Site {
    pub async fn new(policy: PolicyText, changes: Value) -> Self {
        let provider = simulator().await;
        let mut site = Self { config: usual_config(&provider), provider, folder: TempDir::new().unwrap() };
        site.change_config(changes);
        site.write_policy(&policy);
        site
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn config_file(&self) -> PathBuf {
        self.path("spendgate.yaml")
    }

    pub fn change_config(&mut self, changes: Value) {
        merge(&mut self.config, changes);
        fs::write(self.config_file(), format!("{:#}", self.config)).unwrap();
    }

    /// Adds the simulator again as an Anthropic provider, with a twin of some models.
    pub fn add_anthropic(&mut self) {
        self.add_twins("anthropic", "claude", &["cheap", "reader"]);
        self.change_config(json!({ "models": { "claude-reader": { "cache_write": "$12.50" } } }));
    }

    /// Adds the simulator again as Google's API, with a twin of some models.
    pub fn add_gemini(&mut self) {
        self.add_twins("gemini", "gemini", &["cheap", "reader", "thinker", "embedder"]);
        let base_url = self.provider.base_url() + "beta/openai";
        self.change_config(json!({ "providers": { "gemini": { "base_url": base_url } } }));
    }

    /// Adds a provider of this kind. The twin of `standard` is named `family`, and that of `cheap` is `family-cheap`.
    fn add_twins(&mut self, kind: &str, family: &str, others: &[&str]) {
        self.config["providers"][kind] = provider_config(&self.provider);
        self.config["providers"][kind]["kind"] = kind.into();
        let others = others.iter().map(|&model| (format!("{family}-{model}"), model));
        for (name, model) in others.chain([(family.to_owned(), "standard")]) {
            self.config["models"][&name] = self.config["models"][model].clone();
            merge(&mut self.config["models"][&name], json!({ "provider": kind, "upstream_name": model }));
        }
    }

    pub fn write_policy(&self, policy: &PolicyText) {
        fs::write(self.path("policy.new"), format!("{}plans:\n{}", policy.sections, policy.plans)).unwrap();
        fs::rename(self.path("policy.new"), self.path("policy.yaml")).unwrap();
    }

    /// Every file in a folder and those within it.
    pub fn files_in(&self, folder: &str) -> Vec<PathBuf> {
        let entries = ignore::WalkBuilder::new(self.path(folder)).standard_filters(false).build();
        entries.filter_map(|entry| Some(entry.ok()?.into_path())).filter(|path| path.is_file()).collect()
    }

    /// Its whole lines.
    pub fn cost_log(&self) -> Vec<Row> {
        let text = fs::read_to_string(self.path("cost.jsonl")).unwrap_or_default();
        let lines = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        lines.map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

pub async fn simulator() -> Simulator {
    let models = [
        ("standard", Tariff::cents(0, 10_000)),
        ("cheap", Tariff::cents(0, 1000)),
        ("free", Tariff::cents(0, 0)),
        ("thinker", Tariff { reasons: true, ..Tariff::cents(0, 10_000) }),
        ("reader", Tariff { cached_input: usd("1"), ..Tariff::cents(1000, 3000) }),
        ("embedder", Tariff::cents(100, 0)),
        ("ranker", Tariff { per_search_unit: Some(usd("0.002")), ..Tariff::cents(0, 0) }),
        ("gpt-6.2-sol", Tariff { reasons: true, ..Tariff::cents(200, 1000) }),
        ("gpt-6-luna", Tariff { reasons: true, ..Tariff::cents(10, 50) }),
    ];
    Simulator::start(Setup::selling(models)).await.unwrap()
}

pub fn provider_config(provider: &Simulator) -> Value {
    json!({ "kind": "openai", "base_url": provider.base_url(), "api_key": PROVIDER_KEY })
}

fn usual_config(provider: &Simulator) -> Value {
    let model = |input: &str, output: &str, changes: Value| {
        let mut model = json!({
            "provider": "openai", "input": input, "output": output,
            "max_input_tokens": 100_000, "max_output_tokens": 16_384, "min_output_tokens": 16,
            "features": ["tools", "vision", "json_schema"],
        });
        merge(&mut model, changes);
        model
    };
    let counted = || json!({ "tokenizer": "o200k_base" });
    json!({
        "listen": "127.0.0.1:0",
        "admin": { "listen": "127.0.0.1:0", "token": ADMIN_TOKEN },
        "data_dir": "data", "policy": "policy.yaml", "cost_log": "cost.jsonl",
        "keys": [{ "name": "web", "secret": APP_KEY }, { "name": "laptop", "secret": USER_KEY, "user": "ada" }],
        "providers": { "openai": provider_config(provider) },
        "models": {
            "standard": model("$0", "$100", counted()),
            "cheap": model("$0", "$10", counted()),
            "free": model("$0", "$0", json!({})),
            "thinker": model("$0", "$100", json!({ "features": ["json_schema", "reasoning"] })),
            // With no tokenizer its input is bounded by bytes, which is what the simulator bills.
            "reader": model("$10", "$30", json!({ "cached_input": "$1" })),
            "embedder": { "provider": "openai", "input": "$1", "output": "$0", "max_input_tokens": 8192 },
            "unpriced": { "provider": "openai" },
        },
    })
}

fn merge(base: &mut Value, changes: Value) {
    match (base, changes) {
        (Value::Object(fields), Value::Object(changes)) => {
            for (name, change) in changes {
                merge(fields.entry(name).or_insert(Value::Null), change);
            }
        }
        (base, change) => *base = change,
    }
}
