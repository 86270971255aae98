//! `spendgate import litellm`. Every import here runs with no variable set, and its result must pass `check`.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::check::{Ran, spendgate};

const GUIDE: &str = include_str!("../../docs/litellm.md");
const ONE_MODEL: &str = "model_list: [{ model_name: chat, litellm_params: { model: openai/gpt-6-luna } }]\n";

struct Imported {
    folder: TempDir,
    report: Value,
    config: Value,
    policy: Value,
}

fn folder_with(files: &[(&str, &str)]) -> TempDir {
    let folder = TempDir::new().unwrap();
    for (name, text) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    folder
}

fn run_import(folder: &TempDir, options: &[&str]) -> Ran {
    spendgate(folder.path(), &[&["import", "litellm", "litellm.yaml", "--into", "new"], options].concat())
}

fn import(theirs: &str) -> Imported {
    import_files(&[("litellm.yaml", theirs)])
}

fn import_files(files: &[(&str, &str)]) -> Imported {
    let folder = folder_with(files);
    let ran = run_import(&folder, &["--format", "json"]);
    assert_eq!(ran.status, 0, "{}", ran.stderr);
    let read = |name: &str| serde_saphyr::from_str(&fs::read_to_string(folder.path().join(name)).unwrap()).unwrap();
    let (config, policy) = (read("new/config/spendgate.yaml"), read("new/policies/default.yaml"));
    let imported = Imported { report: serde_json::from_str(&ran.stdout).unwrap(), config, policy, folder };
    imported.run(&["check"]);
    imported
}

impl Imported {
    /// Runs a command on the result, with made-up values for the variables that the import listed.
    fn run(&self, arguments: &[&str]) -> String {
        let value = |name: &str| match name.rsplit('_').next() {
            Some("BASE" | "URL") => "http://127.0.0.1:9".to_owned(),
            Some("NAME") => "us-east-1".to_owned(),
            _ => name.to_lowercase(),
        };
        let mut command = Command::new(env!("CARGO_BIN_EXE_spendgate"));
        command.args(arguments).current_dir(self.folder.path().join("new")).env_clear();
        let output = command.envs(self.variables().into_iter().map(|name| (name, value(name)))).output().unwrap();
        assert!(output.status.success(), "{}\n{}", String::from_utf8_lossy(&output.stderr), self.config);
        String::from_utf8(output.stdout).unwrap()
    }

    fn variables(&self) -> Vec<&str> {
        self.report["variables"].as_array().unwrap().iter().map(|it| it["name"].as_str().unwrap()).collect()
    }

    /// The settings that have a finding of this kind.
    fn listed(&self, kind: &str) -> Vec<&str> {
        let findings = self.report["findings"].as_array().unwrap().iter();
        findings.filter(|it| it["kind"] == kind).map(|it| it["setting"].as_str().unwrap()).collect()
    }

    /// A model's input and output prices, as the gateway has them.
    fn prices(&self, model: &str) -> Value {
        let models: Vec<Value> = serde_json::from_str(&self.run(&["prices", "list", "--format", "json"])).unwrap();
        let listed = models.into_iter().find(|listed| listed["model"] == model).unwrap_or_default();
        json!([listed["input"], listed["output"]])
    }
}

#[test]
fn the_guides_example_gives_what_it_shows() {
    let blocks: Vec<_> = GUIDE.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap().1).collect();
    let [_, theirs, config, policy, printed] = blocks[..] else { panic!("the guide has {} examples", blocks.len()) };
    let folder = folder_with(&[("litellm.yaml", theirs)]);
    assert_eq!(run_import(&folder, &[]).stdout, printed);
    let written = |name: &str| fs::read_to_string(folder.path().join("new").join(name)).unwrap();
    for (shown, written) in [(config, written("config/spendgate.yaml")), (policy, written("policies/default.yaml"))] {
        assert!(shown.lines().all(|line| written.lines().any(|it| it == line)), "{written}");
    }
    assert!(import(theirs).run(&["check"]).contains("$250"));
}

#[test]
fn deployments_keep_their_shares_and_their_order() {
    let imported = import(
        "model_list:
  - { model_name: a, litellm_params: { model: gpt-6-luna, api_key: os.environ/A, weight: 0.75, rpm: 1 } }
  - { model_name: a, litellm_params: { model: gpt-6-luna, api_key: os.environ/B, weight: 0.25, rpm: 9 } }
  - { model_name: a, litellm_params: { model: gpt-6-luna, api_key: os.environ/C } }
  - { model_name: b, litellm_params: { model: gpt-6-luna, api_key: os.environ/A, order: 20 } }
  - { model_name: b, litellm_params: { model: gpt-6-luna, api_key: os.environ/B, order: 10 }, tpm: 30_000_000 }
  - { model_name: b, litellm_params: { model: gpt-6-luna, api_key: os.environ/C, order: 10 }, tpm: 15_000_000 }
  - { model_name: c, litellm_params: { model: gpt-6-luna, api_key: os.environ/A } }
  - { model_name: c, litellm_params: { model: gpt-6-luna, api_key: os.environ/A } }
  - { model_name: c, litellm_params: { model: gpt-6-luna, api_key: os.environ/B } }",
    );
    let deployments = |model: &str| imported.config["models"][model]["deployments"].clone();
    let [a, b, c] = ["openai", "openai-2", "openai-3"];
    let expected =
        json!([{ "provider": a, "weight": 75 }, { "provider": b, "weight": 25 }, { "provider": c, "priority": 2 }]);
    assert_eq!(deployments("a"), expected);
    let expected = json!([
        { "provider": a, "priority": 2 }, { "provider": b, "weight": 1_000_000 }, { "provider": c, "weight": 500_000 },
    ]);
    assert_eq!(deployments("b"), expected);
    assert_eq!(deployments("c"), json!([{ "provider": a, "weight": 2 }, { "provider": b }]));
}

#[test]
fn each_address_gets_the_kind_that_is_there() {
    let cases = [
        (
            "openai/gpt-6-luna, api_base: 'https://api.openai.com/v1'",
            json!({ "openai": { "api_key": "${OPENAI_API_KEY}" } }),
        ),
        (
            "openai/gpt-6-luna, api_base: 'http://relay/v1/chat/completions'",
            json!({ "openai-relay": { "kind": "openai", "base_url": "http://relay/v1" } }),
        ),
        (
            "openai/qwen3, api_base: 'http://gpu:8000/v1/'",
            json!({ "compatible": { "base_url": "http://gpu:8000/v1" } }),
        ),
        (
            "openai/grok-4.7, api_base: 'https://api.x.ai/v1', api_key: os.environ/K",
            json!({ "xai": { "api_key": "${K}" } }),
        ),
        ("ollama_chat/qwen3, api_base: 'http://gpu:11434'", json!({ "ollama": { "base_url": "http://gpu:11434/v1" } })),
        (
            "qwen3, custom_llm_provider: hosted_vllm",
            json!({ "hosted_vllm": { "kind": "compatible", "base_url": "${HOSTED_VLLM_API_BASE}" } }),
        ),
        (
            "azure/a, api_base: 'https://acme.openai.azure.com/openai/deployments/a?api-version=1', client_id: c",
            json!({ "azure-acme": { "kind": "azure", "base_url": "https://acme.openai.azure.com/openai/v1" } }),
        ),
        (
            "bedrock/converse/us.anthropic.claude-sonnet-5, aws_region_name: us-east-1",
            json!({ "bedrock-us-east-1": { "kind": "bedrock", "region": "us-east-1" } }),
        ),
        ("bedrock/us.anthropic.claude-sonnet-5", json!({ "bedrock": { "region": "${AWS_REGION_NAME}" } })),
        (
            "vertex_ai/claude-haiku-4-5@20251001, vertex_project: acme-1, vertex_location: global",
            json!({ "vertex-global": { "kind": "vertex", "project": "acme-1", "region": "global" } }),
        ),
    ];
    for (params, providers) in cases {
        let imported = import(&format!("model_list: [{{ model_name: m, litellm_params: {{ model: {params} }} }}]"));
        assert_eq!(imported.config["providers"], providers, "{params}");
    }
}

#[test]
fn prices_are_exact_and_never_made_up() {
    let imported = import(
        "model_list:
  - model_name: own
    litellm_params: { model: together_ai/qwen3, input_cost_per_token: 0.00000029, output_cost_per_token: 1.234567e-6 }
  - { model_name: gpt-4o, litellm_params: { model: openai/gpt-6-luna } }
  - { model_name: east, litellm_params: { model: azure/acme }, model_info: { base_model: azure/gpt-6-luna } }
  - { model_name: resold, litellm_params: { model: together_ai/openai/gpt-oss-120b } }
  - { model_name: gpt-5, litellm_params: { model: hosted_vllm/qwen3 } }",
    );
    let own = &imported.config["models"]["own"];
    assert_eq!([&own["input"], &own["output"]], ["$0.29", "$1.234567"]);
    assert_eq!(imported.prices("gpt-4o"), json!([0.1, 0.5]));
    assert_eq!(imported.prices("east"), json!([0.1, 0.5]));
    assert_eq!(imported.prices("resold"), json!([null, null]));
    assert_eq!(imported.listed("to_do"), ["model_list[3].litellm_params.model", "model_list[4].litellm_params.model"]);
    let config = fs::read_to_string(imported.folder.path().join("new/config/spendgate.yaml")).unwrap();
    assert_eq!(config.matches("# input: $").count(), 2);
}

#[test]
fn aliases_wildcards_and_fallbacks_name_what_they_did() {
    let imported = import(
        "model_list:
  - { model_name: fast, litellm_params: { model: gpt-6-luna }, model_info: { id: east-1 } }
  - { model_name: smart, litellm_params: { model: gpt-6.2-sol } }
  - { model_name: 'anthropic/*', litellm_params: { model: 'anthropic/*' } }
  - { model_name: 'local/*', litellm_params: { model: 'ollama/*' } }
router_settings:
  model_group_alias: { best: smart, haiku: { model: anthropic/claude-haiku-5-5 }, lost: nowhere }
  fallbacks: [{ smart: [anthropic/claude-sonnet-5, east-1, gone] }]
litellm_settings:
  default_fallbacks: [fast]",
    );
    let models = &imported.config["models"];
    assert_eq!(models["smart"]["fallbacks"], json!(["anthropic/claude-sonnet-5", "fast"]));
    assert_eq!(models["best"], models["smart"]);
    assert_eq!(models["fast"]["fallbacks"], Value::Null);
    assert_eq!(
        models["haiku"],
        json!({ "provider": "anthropic", "upstream_name": "claude-haiku-5-5", "fallbacks": ["fast"] })
    );
    assert_eq!(
        models["local/*"],
        json!({ "provider": "ollama", "input": "$0", "output": "$0", "fallbacks": ["fast"] })
    );
    let left_out = [
        "model_list[0].model_info.id",
        "router_settings.model_group_alias.lost",
        "router_settings.fallbacks[0].smart[2]",
    ];
    assert_eq!(imported.listed("left_out"), left_out);
}

#[test]
fn a_deployments_settings_win_over_its_credential_and_the_routers() {
    let imported = import(
        "model_list:
  - model_name: a
    litellm_params: { model: gpt-6-luna, litellm_credential_name: team, timeout: 2.5, max_retries: 0 }
  - { model_name: b, litellm_params: { model: claude-sonnet-5, extra_headers: { X-Team: data, Host: other } } }
credential_list: [{ credential_name: team, credential_values: { api_key: os.environ/TEAM_KEY, organization: org-1 } }]
router_settings: { num_retries: 2, timeout: 30 }
litellm_settings: { num_retries: 9, request_timeout: 30 }",
    );
    let expected = json!({
        "openai": {
            "api_key": "${TEAM_KEY}", "headers": { "openai-organization": "org-1" },
            "timeout": "2.5s", "retry": { "attempts": 1 },
        },
        "anthropic": {
            "api_key": "${ANTHROPIC_API_KEY}", "headers": { "x-team": "data" },
            "timeout": "30s", "retry": { "attempts": 3 },
        },
    });
    assert_eq!(imported.config["providers"], expected);
    assert_eq!(
        imported.listed("left_out"),
        ["model_list[1].litellm_params.extra_headers.Host", "litellm_settings.num_retries"]
    );
}

#[test]
fn defaults_for_users_teams_and_keys_become_plans() {
    let imported = import(&format!(
        "{ONE_MODEL}litellm_settings:
  max_budget: 1000.5
  budget_duration: 7d
  timezone: UTC
  max_end_user_budget: 2
  max_internal_user_budget: 20
  internal_user_budget_duration: 1mo
  default_team_params: {{ max_budget: 100, budget_duration: 10d }}
  default_team_settings: [{{ team_id: red, max_budget: 5 }}]
  default_key_generate_params: {{ rpm_limit: 60 }}
  upperbound_key_generate_params: {{ rpm_limit: 600, tpm_limit: 9000 }}
general_settings: {{ global_max_parallel_requests: 50, max_parallel_requests: 5 }}"
    ));
    let global = json!({
        "budgets": { "total": { "limit": "$1000.50", "resets": "weekly:mon" } },
        "concurrency": { "total-parallel": { "limit": 50 } },
    });
    assert_eq!(imported.policy["global"], global);
    let team = json!({ "limit": "$100", "resets": "10days", "overdraft": "0%", "per": "org" });
    let plans = &imported.policy["plans"];
    let standard = json!({
        "models": ["chat"],
        "budgets": { "user": { "limit": "$2", "resets": "never", "overdraft": "0%" }, "team": team },
        "governors": {
            "key-rpm": { "rate": "60 requests/min", "per": "key" },
            "key-tpm": { "rate": "9000 tokens/min", "per": "key" },
        },
        "concurrency": { "key-parallel": { "limit": 5, "per": "key" } },
    });
    assert_eq!(plans["standard"], standard);
    assert_eq!(plans["internal"]["budgets"]["internal-user"]["resets"], "monthly:1");
    assert_eq!(plans["unnamed"]["budgets"], json!({ "team": team }));
    assert_eq!(plans["team-red"]["budgets"]["team"]["limit"], "$5");
    assert_eq!(imported.listed("limit_left_out"), ["litellm_settings.upperbound_key_generate_params.rpm_limit"]);
}

#[test]
fn a_deployments_rate_is_enforced_only_if_it_was() {
    let models = "model_list:
  - { model_name: a, litellm_params: { model: gpt-6-luna, api_key: os.environ/A, rpm: 10, max_budget: 1, tpm: 5 } }
  - { model_name: a, litellm_params: { model: gpt-6-luna, api_key: os.environ/B, rpm: 20, max_budget: 2 } }
router_settings:
  model_group_alias: { b: a }
  provider_budget_config: { openai: { budget_limit: 1e-12, time_period: 1d } }";
    let weighed = import(models);
    let global = &weighed.policy["global"];
    assert_eq!(
        global["governors"],
        json!({ "model-a-rpm": { "rate": "30 requests/min", "mode": "observe", "models": ["a", "b"] } })
    );
    assert_eq!(global["budgets"]["model-a-budget"], json!({ "limit": "$3", "resets": "never", "models": ["a", "b"] }));
    assert_eq!(global["budgets"]["provider-openai"]["limit"], "$0.000000001");
    assert_eq!(weighed.listed("limit_left_out"), ["model_list[0].litellm_params.tpm"]);

    let enforced = import(&format!("{models}\n  optional_pre_call_checks: [enforce_model_rate_limits]"));
    assert_eq!(enforced.policy["global"]["governors"]["model-a-rpm"]["mode"], Value::Null);
}

#[test]
fn no_limit_is_added_and_none_is_dropped_in_silence() {
    let imported = import(&format!(
        "{ONE_MODEL}litellm_settings: {{ max_budget: 5 }}
litellm_settings:
  max_budget: os.environ/BUDGET
  max_end_user_budget: -1
  default_key_generate_params: {{ rpm_limit: lots, models: [chat] }}
  next_years_feature: {{ colour: red, daily_limit: 3 }}
  brand_new: 1
general_settings: {{ max_parallel_requests:5 }}"
    ));
    assert_eq!(imported.policy, json!({ "default_plan": "standard", "plans": { "standard": { "models": ["chat"] } } }));
    let limits = imported.listed("limit_left_out");
    for setting in ["max_budget", "max_end_user_budget", "rpm_limit", "models", "daily_limit"] {
        assert!(limits.iter().any(|it| it.ends_with(setting)), "{setting} is not in {limits:?}");
    }
    assert_eq!(limits[0], "litellm_settings");
    assert!(imported.listed("left_out").contains(&"litellm_settings.brand_new"));
    assert_eq!(imported.listed("to_do"), ["general_settings.max_parallel_requests…"]);
}

#[test]
fn a_literal_secret_is_neither_printed_nor_written() {
    let theirs = "model_list:
  - model_name: a
    litellm_params:
      model: openai/gpt-6-luna
      api_key: sk-HUSH1
      api_base: https://me:HUSH2@relay.example/sk-HUSH0/v1?code=HUSH3
      extra_headers: { x-relay-auth: HUSH4, x-tenant: Bearer HUSH5, Authorization: HUSH6, x-other:HUSH7 }
  - { model_name: b, litellm_params: { model: bedrock/us.anthropic.claude-sonnet-5, aws_secret_access_key: HUSH8 } }
  - { model_name: c, litellm_params: { model: gpt-6-luna, api_key: sk-HUSH1, api_base: HUSH9, rpm: HUSH10 } }
general_settings: { master_key: sk-HUSH11, database_url: 'postgres://me:HUSH12@db/litellm' }
environment_variables: { OPENAI_API_KEY: HUSH13 }";
    let imported = import(theirs);
    let printed = run_import(&folder_with(&[("litellm.yaml", theirs)]), &[]);
    let files = ["config/spendgate.yaml", "policies/default.yaml"]
        .map(|name| fs::read_to_string(imported.folder.path().join("new").join(name)).unwrap());
    for text in files.into_iter().chain([imported.report.to_string(), printed.stderr, printed.stdout.clone()]) {
        assert!(!text.to_uppercase().contains("HUSH"), "{text}");
    }
    assert_eq!(imported.config["keys"], json!([{ "name": "master", "secret": "${LITELLM_MASTER_KEY}" }]));
    assert!(printed.stdout.contains("OPENAI_RELAY_API_KEY: the value at litellm.yaml:5"), "{}", printed.stdout);
}

#[test]
fn included_files_are_merged_once_and_keep_their_places() {
    let imported = import_files(&[
        ("litellm.yaml", &format!("include: [more/models.yaml, ./more/models.yaml]\n{ONE_MODEL}")),
        (
            "more/models.yaml",
            "include: [../litellm.yaml, limits.yaml]
shared: &shared { model: gpt-6.2-sol, seed: 1 }
model_list: [{ model_name: big, litellm_params: { <<: *shared } }]",
        ),
        ("more/limits.yaml", "litellm_settings: { max_budget: 7 }"),
    ]);
    assert_eq!(imported.config["models"]["big"], json!({ "provider": "openai", "upstream_name": "gpt-6.2-sol" }));
    assert_eq!(imported.policy["plans"]["standard"]["models"], json!(["chat", "big"]));
    assert_eq!(imported.policy["global"]["budgets"]["total"]["limit"], "$7");
    let seed =
        imported.report["findings"].as_array().unwrap().iter().find(|it| it["setting"].to_string().contains("seed"));
    assert_eq!(seed.map(|it| json!([it["file"], it["line"]])), Some(json!(["more/models.yaml", 2])));
}

#[test]
fn a_bad_file_gives_its_line_and_writes_nothing() {
    for (theirs, message) in [
        ("general_settings: {}\nmodel_list:\n  chat: sk-HUSH", "line 2: `model_list` must be a list"),
        ("model_list:\n  - api_key: sk-HUSH\n   model: x", "line 3"),
        ("include:\n  - gone.yaml", "line 2: `include` failed: gone.yaml"),
        ("providers: {}", "not a LiteLLM config"),
        ("sk-HUSH", "not a LiteLLM config"),
        ("", "not a LiteLLM config"),
    ] {
        let folder = folder_with(&[("litellm.yaml", theirs)]);
        let ran = run_import(&folder, &[]);
        assert!(ran.status == 2 && ran.stderr.contains(message) && !ran.stderr.contains("HUSH"), "{}", ran.stderr);
        assert!(!folder.path().join("new").exists());
    }
}

#[test]
fn nothing_is_written_if_a_file_is_in_the_way() {
    let folder = folder_with(&[("litellm.yaml", ONE_MODEL), ("new/policies/default.yaml", "mine")]);
    assert_eq!(run_import(&folder, &[]).status, 1);
    assert_eq!(fs::read_to_string(folder.path().join("new/policies/default.yaml")).unwrap(), "mine");
    assert!(!folder.path().join("new/config").exists());
}
