use std::fs;
use std::path::Path;

use secrecy::ExposeSecret;
use tempfile::TempDir;

use super::value::Environment;
use super::*;
use crate::facts::CallFacts;
use crate::policy::DEFAULT_POLICY;
use crate::pricing::Model;
use crate::types::{Time, Usage};
use crate::vendors::CapField;

const POLICY: &str = "default_plan: free\nplans:\n  free: {}\n  pro: {}\ntasks:\n  extract: {}\n";
const LOCAL: &str = "providers: { local: { kind: compatible, base_url: 'http://127.0.0.1:1/v1' } }\n";
const SECRET: &str = "sk-MARKER-0123";

/// A config file, with `policy.yaml` beside it.
struct Files(TempDir);

impl Files {
    fn new(config: &str) -> Self {
        let files = Self(TempDir::new().unwrap());
        files.write("spendgate.yaml", config);
        files.write("policy.yaml", POLICY);
        files
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, text: impl AsRef<[u8]>) {
        fs::write(self.path(name), text).unwrap();
    }

    fn load(&self, variables: &[(&str, &str)]) -> Result<Settings, LoadError> {
        let lookup = |name: &str| variables.iter().find(|(key, _)| *key == name).map(|(_, value)| (*value).to_owned());
        Settings::load_with(Some(&self.path("spendgate.yaml")), Environment(&lookup))
    }
}

fn config(text: &str, variables: &[(&str, &str)]) -> Arc<Config> {
    Files::new(text).load(variables).unwrap().config
}

fn refusal(config: &str, policy: &str) -> String {
    Settings::from_text(config, policy, Path::new("")).unwrap_err().to_string()
}

fn provider_of(config: &Config, model: &str) -> Option<Name> {
    config.catalogue.get(model).map(|model| model.provider.clone())
}

#[test]
fn with_no_file_the_vendors_key_is_all_it_takes() {
    let lookup = |name: &str| (name == "OPENAI_API_KEY").then(|| format!("{SECRET}\n"));
    let Settings { config, policy } = Settings::load_with(None, Environment(&lookup)).unwrap();
    let openai = &config.providers["openai"];
    assert_eq!(openai.address.openai_url("chat/completions"), "https://api.openai.com/v1/chat/completions");
    assert!(matches!(&openai.keys[0].credential, Credential::ApiKey(key) if key.expose_secret() == SECRET));
    assert_eq!(provider_of(&config, "gpt-6-luna").unwrap(), "openai");
    assert_eq!((config.listen.to_string().as_str(), &*policy.text), ("127.0.0.1:8080", DEFAULT_POLICY));
    assert_eq!(config.cost_log, CostLog::File("data/cost.jsonl".into()));
    assert!(!format!("{config:?}").contains(SECRET));
}

#[test]
fn each_vendors_key_turns_it_on() {
    let config = config("", &[("ANTHROPIC_API_KEY", SECRET), ("GROQ_API_KEY", SECRET)]);
    let urls: Vec<_> = config.providers.values().map(|provider| provider.address.base_url.as_str()).collect();
    assert_eq!(urls, ["https://api.anthropic.com/v1", "https://api.groq.com/openai/v1"]);
    assert_eq!([provider_of(&config, "claude-opus-5"), provider_of(&config, "o3")], [Some("anthropic".into()), None]);
}

#[test]
fn the_example_loads_as_it_is_and_with_every_comment_taken_up() {
    let example = Path::new(env!("CARGO_MANIFEST_DIR")).join(DEFAULT_CONFIG_FILE);
    let bare = Settings::load_with(Some(&example), Environment::EMPTY).unwrap();
    assert_eq!(bare.config.catalogue.iter().count(), 0);

    let settings_only = EXAMPLE_CONFIG.split_once("\n\n").unwrap().1.replace("../policies/default", "policy");
    let files = Files::new(&settings_only.replace("\n# ", "\n").replace("\n  # ", "\n  "));
    let full = Settings::load_with(Some(&files.path("spendgate.yaml")), Environment(&|name| Some(name.to_owned())));
    let config = full.unwrap().config;
    assert_eq!((config.keys.len(), config.admin_tokens.len(), config.providers.len()), (2, 2, 3));
    assert_eq!(provider_of(&config, "house-model").unwrap(), "local");
}

#[test]
fn a_file_saved_on_windows_reads_the_same() {
    let text = "\u{feff}listen: localhost:9000  \r\nmax_body: 1 MiB\r\ncost_log: OFF\r\ndrain: 2min\r\n";
    let config = config(text, &[]);
    assert_eq!((config.listen.port(), config.max_body, config.drain.as_secs()), (9000, 1 << 20, 120));
    assert_eq!(config.cost_log, CostLog::Off);

    let files = Files::new("");
    files.write("spendgate.yaml", b"# caf\xe9");
    assert!(files.load(&[]).unwrap_err().to_string().ends_with("save it as UTF-8"));
}

#[test]
fn paths_are_relative_to_the_file() {
    let files = Files::new("data_dir: state\npolicy: policy.yaml\ncost_log: logs/cost.jsonl");
    let Settings { config, policy } = files.load(&[]).unwrap();
    assert_eq!(config.data_dir, files.path("state"));
    assert_eq!(config.cost_log, CostLog::File(files.path("logs/cost.jsonl")));
    assert_eq!(&*policy.text, POLICY);
}

#[test]
fn variables_fill_values_and_nothing_else() {
    let text = "# ${UNSET}\nlisten: 0.0.0.0:${PORT}\nkeys:\n  - { name: \"${NAME}\", secret: 'a$${b}' }";
    let name = "web\", user: \"${PORT}";
    let config = config(text, &[("PORT", "9000"), ("NAME", name)]);
    assert_eq!(config.listen.to_string(), "0.0.0.0:9000");
    assert_eq!((config.keys[0].key.name.as_str(), &config.keys[0].key.user), (name, &None));
    assert_eq!(config.keys[0].hash, SecretHash::of(b"a${b}"));
}

#[test]
fn keys_and_tokens_keep_what_they_may_do() {
    let text = "
admin: { token: root, tokens: [{ name: stripe, secret: 0123, role: Billing }] }
keys:
  - { name: job, secret: one, user: 42, org: acme, plan: pro, tasks: [extract], models: [gpt-6-luna], tags: { a: b } }
  - { name: job, secret: two }";
    let config = Settings::from_text(text, POLICY, Path::new("")).unwrap().config;
    let tokens: Vec<_> =
        config.admin_tokens.iter().map(|token| (token.name.as_str(), token.hash, token.role)).collect();
    let hash = SecretHash::of;
    assert_eq!(tokens, [("admin", hash(b"root"), Role::Admin), ("stripe", hash(b"0123"), Role::Billing)]);
    let key = &config.keys[0].key;
    assert_eq!([&key.user, &key.org, &key.plan].map(|name| name.as_deref().unwrap()), ["42", "acme", "pro"]);
    assert_eq!((&key.tasks, &key.models), (&Some(vec!["extract".into()]), &Some(vec!["gpt-6-luna".into()])));
    assert_eq!(key.tags["a"], "b");
}

#[test]
fn a_mistake_is_named_with_its_line() {
    let model = |fields: &str| format!("{LOCAL}models:\n  big: {{ provider: local, {fields} }}");
    for (text, line, cause) in [
        ("drain: 5s\nlisen: 127.0.0.1:1".to_owned(), 2, "did you mean `listen`?"),
        ("redis: redis://127.0.0.1".to_owned(), 1, "`redis` needs `database`"),
        ("outage_allowance: $5".to_owned(), 1, "`outage_allowance` needs `database`"),
        ("database: postgres://db/it?passwd=x".to_owned(), 1, "unknown parameter `passwd`"),
        ("database: mysql://db/spendgate".to_owned(), 1, "expected a URL such as postgres://"),
        ("database: host=db password=x".to_owned(), 1, "expected a URL such as postgres://"),
        ("database: postgres://db/it password=x".to_owned(), 1, "percent-encoded"),
        ("database: postgres://ada:12/34@db/spendgate".to_owned(), 1, "percent-encoded"),
        ("database: postgres://db/spendgate\nlease: 0s".to_owned(), 2, "at least 1s"),
        ("listen: 8080".to_owned(), 1, "an address and port"),
        ("listen: 127.0.0.1:8081".to_owned(), 1, "its own port"),
        ("max_body: 0".to_owned(), 1, "more than zero"),
        ("drain: 25".to_owned(), 1, "unit of time"),
        ("admin:\n  token: ${TOKEN}".to_owned(), 2, "TOKEN is not set"),
        ("admin:\n  token: $TOKEN".to_owned(), 2, "with braces"),
        ("admin:\n  token: ${TOKEN:-x}".to_owned(), 2, "as ${NAME}"),
        ("admin: { token: a }\nkeys:\n- { name: web, secret: a }".to_owned(), 3, "also on line 1"),
        ("keys:\n- { name: web, secret: ${KEY} }".to_owned(), 2, "in quotes"),
        ("keys:\n- { name: web, secret: a, user: }".to_owned(), 2, "missing"),
        ("keys:\n- { name: web, secret: a, plan: pr }".to_owned(), 2, "did you mean `pro`?"),
        ("keys:\n- { name: web, secret: a, tasks: [extrac] }".to_owned(), 2, "did you mean `extract`?"),
        ("keys:\n- { name: web, secret: a, tasks: [] }".to_owned(), 2, "can't be empty"),
        ("keys:\n- { name: web, secret: a, models: [gpt-6-lun] }".to_owned(), 2, "did you mean `gpt-6-luna`?"),
        ("providers:\n  a: { kind: opnai }".to_owned(), 2, "did you mean `openai`?"),
        ("providers:\n  a: { api_key: b }".to_owned(), 2, "needs a `kind`"),
        ("providers:\n  a: { kind: compatible }".to_owned(), 2, "needs a `base_url`"),
        ("providers:\n  openai: { base_url: 'localhost:1/v1' }".to_owned(), 2, "a base URL"),
        ("providers:\n  openai: { retry: { attempts: 0 } }".to_owned(), 2, "more than zero"),
        ("providers:\n  openai: { discount: 105% }".to_owned(), 2, "0% to 100%"),
        ("models:\n  gpt-6-lunar: { input: $1 }".to_owned(), 2, "did you mean `gpt-6-luna`?"),
        (format!("{LOCAL}models:\n  big: {{ provider: locl }}"), 3, "did you mean `local`?"),
        (model("input: -$1"), 3, "negative"),
        (model("input: 0.0000025"), 3, "per million tokens"),
        (model("features: [tool]"), 3, "did you mean `tools`?"),
        (model("fallbacks: [big]"), 3, "its own fallback"),
        (model("fallbacks: [smal]"), 3, "unknown model `smal`"),
        (model("efforts: [low]"), 3, "needs `reasoning`"),
        (model("min_output_tokens: 9, max_output_tokens: 8"), 3, "above its `max_output_tokens`"),
        (model("service_tiers: { flex: half }"), 3, "not a multiplier"),
    ] {
        let message = refusal(&text, POLICY);
        assert!(message.starts_with(&format!("config: line {line}: ")) && message.contains(cause), "{text}\n{message}");
    }
}

#[test]
fn no_refusal_quotes_a_secret() {
    for text in [
        "listen: ${KEY}",
        "drain: ${KEY}",
        "keys: [{ name: a, secret: b, plan: '${KEY}' }]",
        "keys: [{ name: a, secret: b, models: ['${KEY}'] }]",
        "providers: { a: { kind: '${KEY}' } }",
        "keys: [SECRET]",
        "keys: SECRET",
        "keys: [{ name: a, SECRET }]",
        "keys: [{ name: a, secret:SECRET }]",
        "keys: [{ name: a, secret: SECRET, secret: SECRET }]",
        "admin: { token: 'SECRET and more' }",
        "admin: { token: \"SECRET",
        "admin: { token: '${SECRET}' }",
        "admin: { token: *SECRET }",
        "admin: { token: !SECRET }",
        "providers: { openai: SECRET }",
        "providers: { openai: { base_url: 'https://me:SECRET@127.0.0.1/v1' } }",
    ] {
        let refused = Files::new(&text.replace("SECRET", SECRET)).load(&[("KEY", SECRET)]).expect_err(text);
        assert!(!format!("{refused} {refused:?}").contains("MARKER"), "{text}\n{refused}");
    }
}

#[test]
fn a_provider_has_its_kinds_habits_unless_it_says_otherwise() {
    let text = "
providers:
  openai: { base_url: 'http://127.0.0.1:1/v1/?version=2', cap_field: max_tokens, retry: { attempts: 2 } }
  local: { kind: compatible, base_url: 'http://127.0.0.1:2', ask_stream_usage: false, timeout: 1s }
  direct: { kind: openai }";
    let config = config(text, &[("OPENAI_API_KEY", SECRET)]);
    let [openai, local, direct] = ["openai", "local", "direct"].map(|name| &config.providers[name]);
    assert_eq!(openai.address.openai_url("responses"), "http://127.0.0.1:1/v1/responses?version=2");
    assert_eq!(local.address.openai_url("responses"), "http://127.0.0.1:2/responses");
    assert_eq!(openai.retry, Retry { attempts: 2, deadline: Duration::from_mins(1) });
    let model = Model::new("any".into(), "any".into());
    let cap_fields = [openai, local, direct].map(|provider| provider.quirks(&model).cap_field);
    assert_eq!(cap_fields, [CapField::MaxTokens, CapField::MaxTokens, CapField::MaxCompletionTokens]);
    assert_eq!((local.quirks(&model).ask_stream_usage, local.timeout.as_secs()), (false, 1));
    // The vendor's key goes only to the vendor's address.
    assert_eq!(
        [openai, local, direct].map(|provider| matches!(provider.keys[0].credential, Credential::ApiKey(_))),
        [false, false, true]
    );
}

#[test]
fn bundled_models_go_to_another_name_only_when_that_is_plain() {
    let elsewhere = "{ kind: openai, base_url: 'http://127.0.0.1:1/v1' }";
    let own_model = "models: { big: { provider: a } }";
    for (text, expected) in [
        (format!("providers: {{ a: {{ kind: openai }} }}\n{own_model}"), Some("a")),
        (format!("providers: {{ a: {elsewhere} }}"), Some("a")),
        (format!("providers: {{ a: {{ kind: openai }}, openai: {elsewhere} }}"), Some("openai")),
        (format!("providers: {{ a: {elsewhere} }}\nmodels: {{ gpt-6-luna: {{ provider: a }} }}"), Some("a")),
        (format!("providers: {{ a: {elsewhere} }}\n{own_model}"), None),
        (format!("providers: {{ a: {elsewhere}, b: {elsewhere} }}"), None),
        (LOCAL.to_owned(), None),
    ] {
        assert_eq!(
            provider_of(&config(&text, &[("OPENAI_API_KEY", SECRET)]), "gpt-6-luna").as_deref(),
            expected,
            "{text}"
        );
    }
}

#[test]
fn an_entry_overrides_only_the_fields_it_names() {
    let text = "models: { gpt-6.2-sol: { output: $7.000001, max_output_tokens: 4k, fallbacks: [gpt-6-luna] } }";
    let config = config(text, &[("OPENAI_API_KEY", SECRET)]);
    let sol = config.catalogue.get("gpt-6.2-sol").unwrap();
    let usage = Usage { input_tokens: 1000, output_tokens: 1000, ..Usage::default() };
    assert_eq!(sol.cost(&CallFacts::default(), &usage, Time::EPOCH).to_string(), "$0.009000001");
    assert_eq!((sol.max_input_tokens, sol.max_output_tokens), (Some(922_000), Some(4000)));
    assert_eq!(sol.fallbacks, ["gpt-6-luna"]);
    assert!(sol.reasons(None));
}

#[test]
fn a_policy_may_name_a_model_that_is_off_but_not_one_that_is_unknown() {
    let ladder = "budgets: { all: { limit: $1, degrade: [{ at: 80%, model: { gpt-6.2-sol: MODEL } }] } }";
    let governor = "governors: { rate: { rate: 1 requests/s, models: [MODEL] } }";
    for place in ["models: [MODEL]", ladder, governor] {
        let policy = |model| {
            format!("default_plan: free # not gpt-6-lunar\nplans:\n  free: {{ {} }}", place.replace("MODEL", model))
        };
        assert!(Settings::from_text("", &policy("gpt-6-luna"), Path::new("")).is_ok());
        let message = refusal("", &policy("gpt-6-lunar"));
        assert_eq!(message, "policy: line 3: unknown model `gpt-6-lunar`; did you mean `gpt-6-luna`?");
    }
}

#[test]
fn another_name_for_a_model_is_refused_with_the_plain_one() {
    let key = |model: &str| format!("keys: [{{ name: a, secret: b, models: ['{model}'] }}]");
    for providers in ["", "providers: { openai: { api_key: k } }\n"] {
        for alias in ["openai/gpt-6-luna", "gpt-6-luna-2026-01-01"] {
            let policy = format!("default_plan: free\nplans: {{ free: {{ models: [{alias}] }} }}");
            for message in [refusal(providers, &policy), refusal(&format!("{providers}{}", key(alias)), POLICY)] {
                assert!(message.contains("line") && message.contains("`gpt-6-luna`"), "{message}");
            }
        }
    }
    assert!(refusal(&key("g*t*"), POLICY).starts_with("config: line 1: the pattern `g*t*` has more than one"));
}

#[test]
fn a_pattern_that_matches_no_model_is_only_a_warning() {
    let config = "keys: [{ name: web, secret: b, models: [claude-*, lama*] }]";
    let policy = "default_plan: free\nplans: { free: { models: [gpt-*, openai/*] } }";
    let warnings = Settings::from_text(config, policy, Path::new("")).unwrap().pattern_warnings();
    let starts: Vec<_> =
        warnings.iter().filter_map(|warning| Some(warning.split_once(" matches no model")?.0)).collect();
    assert_eq!(starts, ["policy, line 2: the pattern `openai/*`", "key `web`: the pattern `lama*`"]);
}

#[test]
fn a_bad_policy_is_reported_once_and_leaves_the_last_good_one() {
    let files = Files::new("policy: policy.yaml\nkeys: [{ name: a, secret: b, plan: pro }]");
    let live = LiveSettings::new(files.load(&[]).unwrap());
    assert_eq!(live.reload_policy(), Ok(false));

    for bad in ["plans: [", &POLICY.replace("pro", "plus")] {
        files.write("policy.yaml", bad);
        assert!(live.reload_policy().is_err());
        assert_eq!(live.reload_policy(), Ok(false));
    }
    fs::remove_file(files.path("policy.yaml")).unwrap();
    assert!(live.reload_policy().is_err());
    assert_eq!(live.reload_policy(), Ok(false));
    assert_eq!(&*live.current().policy.text, POLICY);

    files.write("policy.yaml", POLICY.replace("plan: free", "plan: pro"));
    assert_eq!(live.reload_policy(), Ok(true));
    assert_eq!(live.current().policy.default_plan.name, "pro");
}

#[test]
fn a_full_reload_keeps_what_needs_a_restart() {
    let files = Files::new(LOCAL);
    let live = LiveSettings::new(files.load(&[]).unwrap());
    files.write(
        "spendgate.yaml",
        format!("{LOCAL}listen: 127.0.0.1:1\ndata_dir: moved\nkeys: [{{ name: a, secret: b }}]"),
    );
    live.reload_all().unwrap();
    files.write("spendgate.yaml", "keys: [");
    assert!(live.reload_all().is_err());

    let config = &live.current().config;
    assert_eq!((config.listen.port(), &config.data_dir, config.keys.len()), (8080, &files.path("data"), 1));
    assert_eq!(config.imported_prices, files.path("data/prices.json"));
}

#[test]
fn off_peak_rates_are_set_like_others_and_are_never_dearer() {
    let text = |rate: &str| {
        let off_peak = format!("off_peak: {{ input: {rate}, hours: [Thu 00:00-01:00, 2027-10-01] }}");
        format!(
            "{LOCAL}models:\n  own: {{ provider: local, input: $2, output: $2, {off_peak} }}\n  deepseek-flash: {{ provider: local }}"
        )
    };
    let (config, usage) = (config(&text("$1"), &[]), Usage { input_tokens: 1_000_000, ..Usage::default() });
    let cost = |name| config.catalogue.get(name).unwrap().cost(&CallFacts::default(), &usage, Time::EPOCH).to_string();
    assert_eq!([cost("own"), cost("deepseek-flash")], ["$1", "$0.30"]);
    assert!(refusal(&text("$3"), POLICY).contains("has an `off_peak` rate above its usual one"));
}

#[test]
fn a_mistake_about_an_issuer_gives_its_line_and_no_secret() {
    let sso = "admin:\n  sso:\n    issuer: https://id.example\n    client_id: app\n    dashboard_url:";
    for (config, line, cause) in [
        ("jwt:\n  - issuer: app\n    audience: us".to_owned(), 2, "is not a URL"),
        ("jwt:\n  - issuer: https://id.example\n    audience: []".to_owned(), 3, "name an audience"),
        ("jwt:\n  - { issuer: a, audience: b, jwks_url: 'https://a',\n      secret: hush }".to_owned(), 3, "not both"),
        ("jwt:\n  - { issuer: a, audience: b, jwks_url: 'https://a:hush@b' }".to_owned(), 2, "no password"),
        ("jwt:\n  - issuer: a\n    claims:\n      org:".to_owned(), 4, "a value is missing"),
        (format!("{sso} https://example.com\n    members:"), 6, "expected a list"),
        (format!("{sso} https://example.com/spendgate"), 5, "root of its host"),
        (format!("{sso} https://example.com\n    roles: {{ finance: biling }}"), 6, "`billing`"),
    ] {
        let message = refusal(&config, "default_plan: free\nplans: { free: {} }");
        assert!(message.contains(cause) && !message.contains("hush"), "{message}");
        assert!(message.contains(&format!("line {line}")), "{message}");
    }
}

#[test]
fn unsafe_issuers_are_warned_of() {
    let config = "jwt:
  - { issuer: app, audience: us, secret: short }
  - { issuer: 'http://id.example', audience: us }
  - { issuer: 'http://localhost:9000', audience: us, user_prefix: 'dev:' }";
    let settings = Settings::from_text(config, "default_plan: free\nplans: { free: {} }", Path::new("")).unwrap();
    let warnings = settings.sign_in_warnings();
    assert_eq!(warnings.len(), 3, "{warnings:?}");
    for (warning, cause) in warnings.iter().zip(["under 32 bytes", "plain HTTP", "`user_prefix`"]) {
        assert!(warning.contains(cause), "{warning}");
    }
    assert!(!format!("{:?}", settings.config.issuers).contains("short"));
}
