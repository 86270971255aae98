//! Providers, deployments and the names of models, as the config gives them.

use std::path::Path;

use serde_json::json;

use super::load::{load_config, read_config};
use super::value::Environment;
use super::{Api, Config, Credential, Settings};
use crate::facts::CallFacts;
use crate::policy::DEFAULT_POLICY;
use crate::types::{Time, Usage};

const SECRET: &str = "sk-MARKER-0123";
const PROVIDERS: &str = "
providers:
  openai: { api_key: k }
  local: { kind: ollama }
  aws: { kind: bedrock, region: us-east-1 }
  gov: { kind: bedrock, region: us-gov-west-1 }
  mantle: { kind: bedrock, base_url: 'https://bedrock-mantle.eu-west-1.api.aws' }
  gcp: { kind: vertex, project: acme }
  ohio: { kind: vertex, project: acme, region: us-east5, discount: 50% }
  azure: { base_url: 'https://acme.openai.azure.com', zone: eu }
";

fn load(text: &str) -> Result<Config, String> {
    let lookup = |name: &str| (name == "KEY").then(|| SECRET.to_owned());
    load_config(text, None, Environment(&lookup), None).map_err(|error| error.to_string())
}

fn with_models(models: &str) -> Config {
    load(&format!("{PROVIDERS}models: {{ {models} }}")).unwrap()
}

/// Each deployment that a call for `name` may go to: the model's name, its provider, what is sent as its name, and the
/// cost of 100,000 tokens of input.
fn served(config: &Config, name: &str) -> String {
    let Some(model) = config.catalogue.get(name) else { return "refused".to_owned() };
    let usage = Usage { input_tokens: 100_000, ..Usage::default() };
    let deployments = model.each_deployment().map(|it| {
        let cost = it.cost(&CallFacts::default(), &usage, Time::EPOCH);
        format!("{} {} {} {cost}", it.name, it.provider, it.upstream_name_for(name))
    });
    deployments.collect::<Vec<_>>().join("; ")
}

#[test]
fn a_bundled_model_has_its_id_and_premium_on_each_cloud() {
    for (name, fields, expected) in [
        ("claude-sonnet-5", "provider: aws", "aws global.anthropic.claude-sonnet-5 $0.20"),
        ("claude-haiku-4-5", "provider: aws", "aws global.anthropic.claude-haiku-4-5-20251001-v1:0 $0.10"),
        ("claude-haiku-4-5", "provider: mantle", "mantle anthropic.claude-haiku-4-5 $0.11"),
        ("claude-haiku-4-5", "provider: gov", "gov us-gov.anthropic.claude-haiku-4-5-20251001-v1:0 $0.12"),
        (
            "mine",
            "provider: aws, upstream_name: eu.anthropic.claude-sonnet-5",
            "aws eu.anthropic.claude-sonnet-5 $0.22",
        ),
        ("us.anthropic.claude-sonnet-5", "provider: aws", "aws us.anthropic.claude-sonnet-5 $0.22"),
        ("claude-sonnet-5", "provider: mantle, input: $1", "mantle anthropic.claude-sonnet-5 $0.10"),
        ("claude-sonnet-5", "provider: mantle, output: $1", "mantle anthropic.claude-sonnet-5 $0.22"),
        ("mine", "provider: openai, upstream_name: gpt-4o, output: $1", "openai gpt-4o $0.25"),
        ("gpt-6-luna", "upstream_name: gpt-4o", "openai gpt-4o $0.25"),
        ("gpt-6-luna", "provider: azure, upstream_name: gpt-4o", "azure gpt-4o $0.012"),
        ("gpt-6.2-sol", "provider: aws", "aws global.openai.gpt-6.2-sol $0.20"),
        ("claude-haiku-4-5", "provider: gcp", "gcp claude-haiku-4-5@20251001 $0.10"),
        ("claude-sonnet-5", "provider: ohio", "ohio claude-sonnet-5 $0.11"),
        ("gemini-2.5-flash-lite", "provider: gcp", "gcp google/gemini-2.5-flash-lite $0.01"),
        ("gpt-6.2-sol", "provider: azure", "azure gpt-6.2-sol $0.24"),
        ("mine", "provider: azure, base_model: gpt-4o", "azure mine $0.275"),
        ("claude-opus-5", "provider: aws, base_model: claude-sonnet-5", "aws global.anthropic.claude-opus-5 $0.20"),
        ("mine", "provider: azure, base_model: gpt-4o, upstream_name: acme-1", "azure acme-1 $0.275"),
    ] {
        assert_eq!(served(&with_models(&format!("{name}: {{ {fields} }}")), name), format!("{name} {expected}"));
    }
}

#[test]
fn a_lone_cloud_serves_claude_by_its_usual_names() {
    let config = load("providers: { aws: { kind: bedrock, region: us-east-1 } }").unwrap();
    let expected = "claude-sonnet-5 aws global.anthropic.claude-sonnet-5 $0.20";
    for name in
        ["claude-sonnet-5", "claude-sonnet-5-20260601[1m]", "bedrock/claude-sonnet-5", "anthropic/claude-sonnet-5"]
    {
        assert_eq!(served(&config, name), expected);
    }
    assert_eq!(served(&with_models(""), "claude-sonnet-5"), "refused");
}

#[test]
fn geminis_own_api_is_found_from_any_base_url() {
    let url = |provider: &str, model: &str| {
        let config = load(&format!("providers: {{ it: {{ {provider} }} }}")).unwrap();
        config.providers["it"].address.gemini_url("generateContent", model, true)
    };
    let method = "models/m:streamGenerateContent";
    assert_eq!(
        url("kind: gemini, api_key: k", "m"),
        format!("https://generativelanguage.googleapis.com/v1beta/{method}?alt=sse")
    );
    for (base, start) in [
        ("http://h", "http://h/v1beta"),
        ("http://h/v1", "http://h/v1"),
        ("http://h/g/v1alpha/openai/", "http://h/g/v1alpha"),
        ("http://openai", "http://openai/v1beta"),
    ] {
        assert_eq!(
            url(&format!("kind: compatible, base_url: '{base}'"), "models/m"),
            format!("{start}/{method}?alt=sse")
        );
    }
    assert_eq!(
        url("kind: compatible, base_url: 'http://h/v1?v=1'", "../a?b"),
        "http://h/v1/models/..%2Fa%3Fb:streamGenerateContent?v=1&alt=sse"
    );
    assert_eq!(
        url("kind: vertex, project: p", "google/m"),
        format!("https://aiplatform.googleapis.com/v1/projects/p/locations/global/publishers/google/{method}?alt=sse")
    );
}

#[test]
fn the_keys_header_follows_the_api_that_is_called() {
    let headers = |kind: &str, route: &str| {
        let config = load(&format!("providers: {{ it: {{ kind: {kind}, base_url: 'http://h/v1' }} }}")).unwrap();
        config.providers["it"].key_headers(Api::of(route)).iter().map(|&(name, _)| name).collect::<Vec<_>>()
    };
    assert_eq!(headers("compatible", "messages"), ["x-api-key", "authorization"]);
    assert_eq!(headers("anthropic", "messages/count_tokens"), ["x-api-key"]);
    assert_eq!(headers("gemini", "countTokens"), ["x-goog-api-key"]);
    assert_eq!(headers("gemini", "chat/completions"), ["authorization"]);
}

#[test]
fn each_kind_has_its_addresses() {
    let urls = |provider: &str| {
        let config = load(&format!("providers: {{ it: {{ {provider} }} }}")).unwrap();
        let address = &config.providers["it"].address;
        format!("{} {}", address.openai_url("models"), address.anthropic_url("messages", "a/b@1", true))
    };
    for base in ["http://h", "http://h/", "http://h/v1"] {
        assert_eq!(urls(&format!("kind: anthropic, base_url: '{base}'")), "http://h/v1/models http://h/v1/messages");
        for base in [base, "http://h/openai/v1", "http://h/anthropic"] {
            let bedrock = urls(&format!("kind: bedrock, region: us-east-1, base_url: '{base}'"));
            assert_eq!(bedrock, "http://h/openai/v1/models http://h/anthropic/v1/messages");
        }
    }
    assert!(
        urls("kind: bedrock, region: eu-west-1").starts_with("https://bedrock-runtime.eu-west-1.amazonaws.com/openai")
    );
    assert_eq!(
        urls("kind: azure, base_url: 'https://a.openai.azure.com/openai/v1?v=1'"),
        "https://a.openai.azure.com/openai/v1/models?v=1 https://a.services.ai.azure.com/anthropic/v1/messages?v=1"
    );
    for (region, host) in [("global", "aiplatform"), ("eu", "aiplatform.eu.rep"), ("us-east5", "us-east5-aiplatform")] {
        let place = format!("https://{host}.googleapis.com/v1/projects/p/locations/{region}");
        assert_eq!(
            urls(&format!("kind: vertex, project: p, region: {region}")),
            format!("{place}/endpoints/openapi/models {place}/publishers/anthropic/models/a%2Fb@1:streamRawPredict")
        );
    }
}

#[test]
fn the_machines_identity_is_only_for_the_clouds_own_addresses() {
    let uses_metadata = |provider: &str| {
        let config = load(&format!("providers: {{ it: {{ {provider} }} }}")).unwrap();
        config.providers["it"].login().map(|login| login.may_use_metadata)
    };
    assert_eq!(uses_metadata("kind: vertex, project: p"), Some(true));
    assert_eq!(uses_metadata("kind: vertex, project: p, base_url: 'https://googleapis.com.example'"), Some(false));
    assert_eq!(uses_metadata("kind: vertex, project: p, base_url: 'http://h', machine_identity: true"), Some(true));
    assert_eq!(uses_metadata("kind: azure, base_url: 'https://a.openai.azure.com'"), Some(true));
    assert_eq!(uses_metadata("kind: azure, base_url: 'http://h/v1'"), None);
    assert_eq!(uses_metadata("kind: bedrock, region: us-east-1, api_key: k"), None);
}

#[test]
fn a_deployment_inherits_from_its_model_and_may_have_its_own_rates() {
    let deployments = "{ provider: local, priority: 2, input: $1 }, { provider: openai, weight: 3 }";
    let config = with_models(&format!("gpt-4o: {{ max_output_tokens: 77, deployments: [{deployments}] }}"));
    assert_eq!(served(&config, "gpt-4o"), "gpt-4o openai gpt-4o $0.25; gpt-4o local gpt-4o $0.10");
    assert!(config.catalogue.get("gpt-4o").unwrap().each_deployment().all(|it| it.max_output_tokens == Some(77)));
}

#[test]
fn names_are_found_as_people_send_them() {
    let config = with_models(
        "'ollama/*': { provider: local, input: $0, output: $0 },
         'ollama/big*': { provider: local, upstream_name: 'big*', input: $1, output: $1 },
         'gpt-*': { provider: openai, input: $50, output: $50 },
         'claude-*': { provider: aws },
         'vertex/*': { provider: ohio },
         'openai/*': { provider: openai },
         't-*': { provider: openai, upstream_name: 'gpt-*' },
         'eu/*': { provider: aws, upstream_name: 'eu.anthropic.*' },
         'phi*': { provider: local, input: $0, output: $0 },
         'gcp/*': { provider: gcp, input: $1, output: $1 },
         'bedrock/*': { provider: aws },
         'ft:gpt-4o-2024-08-06': { provider: openai, base_model: gpt-4o, input: $4, output: $4 }",
    );
    for (name, expected) in [
        ("ollama/hf.co/qwen3:8b", "ollama/hf.co/qwen3:8b local hf.co/qwen3:8b $0"),
        ("t-4o", "t-4o openai gpt-4o $0.25"),
        ("eu/claude-sonnet-5", "eu/claude-sonnet-5 aws eu.anthropic.claude-sonnet-5 $0.22"),
        ("ollama/big-1", "ollama/big-1 local big-1 $0.10"),
        ("phi4", "phi4 local phi4 $0"),
        ("gcp/gemini-9", "gcp/gemini-9 gcp google/gemini-9 $0.10"),
        ("global.anthropic.claude-sonnet-5", "claude-sonnet-5 aws global.anthropic.claude-sonnet-5 $0.20"),
        ("eu.anthropic.claude-sonnet-5", "refused"),
        (
            "bedrock/us.anthropic.claude-sonnet-5",
            "bedrock/us.anthropic.claude-sonnet-5 aws us.anthropic.claude-sonnet-5 $0.22",
        ),
        ("vertex/claude-haiku-4-5@20251001", "vertex/claude-haiku-4-5@20251001 ohio claude-haiku-4-5@20251001 $0.055"),
        ("gpt-99", "gpt-99 openai gpt-99 $5"),
        ("gpt-4o", "gpt-4o openai gpt-4o $0.25"),
        ("openai/gpt-4o", "gpt-4o openai gpt-4o $0.25"),
        ("models/gpt-4o[1m]", "gpt-4o openai gpt-4o $0.25"),
        ("openai/gpt-4o-2024-08-06", "gpt-4o openai gpt-4o-2024-08-06 $0.25"),
        ("claude-sonnet-5", "claude-sonnet-5 aws global.anthropic.claude-sonnet-5 $0.20"),
        ("vertex/claude-sonnet-5", "vertex/claude-sonnet-5 ohio claude-sonnet-5 $0.11"),
        ("ft:gpt-4o-2024-08-06:acme::A1", "ft:gpt-4o-2024-08-06 openai ft:gpt-4o-2024-08-06:acme::A1 $0.40"),
    ] {
        assert_eq!(served(&config, name), expected);
    }
    let too_long = format!("ollama/{}", "x".repeat(256));
    for name in
        ["ollama/", "ollama/*", "ollama/a\n", &too_long, "azure/gpt-4o", "claude-99", "t-gpt-4o", "ft:o3:acme::A1"]
    {
        assert_eq!(served(&config, name), "refused", "{name}");
    }
    assert!(config.catalogue.names().all(|name| !name.contains("anthropic.")));
    let advice = config.catalogue.explain_missing("claude-99");
    assert!(advice.ends_with(r#""claude-99": { provider: aws, upstream_name: "claude-99", input: $X, output: $Y }"#));
}

#[test]
fn a_narrower_entry_keeps_what_it_does_not_change() {
    let in_europe = "'claude-*': { provider: aws, upstream_name: 'eu.anthropic.claude-*', fallbacks: [o3] }";
    for (entry, fallback) in [
        ("", "o3"),
        ("claude-haiku-4-5: { fallbacks: [gpt-4o] }", "gpt-4o"),
        ("'claude-haiku*': { fallbacks: [gpt-4o] }", "gpt-4o"),
        ("claude-haiku-4-5: { provider: aws, max_output_tokens: 900 }", "o3"),
        ("claude-haiku-4-5: { deployments: [{ provider: aws }] }", "o3"),
    ] {
        let config = with_models(&format!("{in_europe}, {entry}"));
        let expected = "claude-haiku-4-5 aws eu.anthropic.claude-haiku-4-5-20251001-v1:0 $0.11";
        assert_eq!(served(&config, "claude-haiku-4-5"), expected, "{entry}");
        assert_eq!(config.catalogue.get("claude-haiku-4-5").unwrap().fallbacks, [fallback]);
    }
}

#[test]
fn an_imported_model_does_not_overrule_the_config() {
    let entry = |provider: &str, dollars: f64| json!({ "litellm_provider": provider, "input_cost_per_token": dollars / 1e6, "output_cost_per_token": 0 });
    let map = json!({
        "azure/gpt-4o": entry("azure", 10.0), "azure/us/gpt-4o": entry("azure", 11.0), "azure/eu/gpt-4o": entry("azure", 12.0),
        "azure/o3": entry("azure", 10.0), "azure/gpt-5": entry("azure", 10.0), "ollama/llama3": entry("ollama", 0.0),
        "gpt-7": entry("openai", 10.0), "ft:gpt-4o": entry("openai", 10.0),
    });
    let models = "
  ollama: {}
models:
  gpt-4o: { provider: azure, upstream_name: acme-4o }
  gpt-5: { deployments: [{ provider: openai }, { provider: azure, input: $30 }] }
  'ollama/*': { provider: ollama, input: $1, output: $1 }
  'gpt-*': { provider: azure, input: $50, output: $50 }
  'ft:*': { provider: openai, input: $50, output: $50 }";
    let map = serde_json::from_str(&map.to_string()).unwrap();
    let config = read_config(&[PROVIDERS, models].concat(), Path::new(""), Environment::EMPTY, &map).unwrap();
    for (name, expected) in [
        ("azure/gpt-4o", "azure/gpt-4o azure acme-4o $1.20"),
        ("azure/eu/gpt-4o", "azure/eu/gpt-4o azure acme-4o $1.20"),
        ("azure/us/gpt-4o", "refused"),
        ("azure/o3", "azure/o3 azure o3 $1.10"),
        ("azure/gpt-5", "azure/gpt-5 azure gpt-5 $3"),
        ("ollama/llama3", "ollama/llama3 ollama llama3 $0.10"),
        ("gpt-7", "gpt-7 azure gpt-7 $5"),
        ("ft:gpt-4o:acme::A1", "ft:gpt-4o openai ft:gpt-4o:acme::A1 $1"),
    ] {
        assert_eq!(served(&config, name), expected);
    }
}

#[test]
fn one_key_is_read_as_it_is_written() {
    for key in ["sk-1", "12345", "true", "'no'", "'0123'", "[0123]"] {
        let config = load(&format!("providers: {{ openai: {{ api_key: {key} }} }}")).unwrap();
        let Credential::ApiKey(read) = &config.providers["openai"].keys[0].credential else { panic!("no key") };
        assert_eq!(secrecy::ExposeSecret::expose_secret(read), key.trim_matches(['\'', '[', ']']));
    }
}

#[test]
fn a_mistake_gives_its_line_and_cause_and_no_secret() {
    for (provider, model, cause) in [
        ("kind: bedrock", "", "needs a `region`"),
        ("kind: bedrock, region: us-east1", "", "an AWS region"),
        ("kind: bedrock, region: '${KEY}'", "", "an AWS region"),
        ("kind: vertex, project: p, region: us-east-5", "", "a Vertex region"),
        ("kind: bedrock, region: us-esat-1", "", "an AWS region"),
        ("kind: vertex, project: p, region: mars-north9", "", "a Vertex region"),
        ("kind: vertex, project: a/b", "", "a Google Cloud project"),
        ("kind: vertex", "", "needs a `project`"),
        ("kind: openai, region: us", "", "only for a provider of the kind bedrock or vertex"),
        ("kind: openai, api_key: 0x1F", "", "in quotes"),
        ("kind: openai, api_key: 1e5", "", "in quotes"),
        ("kind: openai, api_key: []", "", "from 1 to 100 keys"),
        ("kind: openai, api_key: ['${KEY}', sk-MARKER-0123]", "", "keys 1 and 2"),
        ("kind: openai, api_key: [k, 'sk-MARKER 0123']", "", "no spaces"),
        ("kind: openai, api_key: { a: sk-MARKER-0123 }", "", "a list"),
        ("kind: openai, headers: { Authorization: sk-MARKER-0123 }", "", "carries the key"),
        ("kind: anthropic, headers: { X-Api-Key: sk-MARKER-0123 }", "", "carries the key"),
        ("kind: openai, headers: { x-spendgate-user: a }", "", "the gateway's own"),
        ("kind: openai, headers: { 'a sk-MARKER-0123': b }", "", "a header's name"),
        ("", "o3: { deployments: [{ provider: openai, weight: 0 }] }", "from 1 to 1000000"),
        ("", "o3: { deployments: [{ provider: openai, weight: 1.5 }] }", "a whole number"),
        ("", "o3: { deployments: [{ weight: 2 }] }", "needs a `provider`"),
        ("", "o3: { deployments: [] }", "from 1 to 128"),
        ("", "o3: { deployments: [{ provider: openai }, { provider: openai }] }", "listed twice"),
        ("", "o3: { deployments: [{ provider: openai, fallbacks: [gpt-4o] }] }", "belong to the model"),
        ("", "o3: { weight: 2 }", "an item of `deployments`"),
        ("", "o3: { upstream_name: 'a*' }", "only if the model's name has one"),
        ("", "o3: { fallbacks: ['gpt-*'] }", "can't be a pattern"),
        ("", "mine: { provider: openai, base_model: gpt-4p }", "gpt-4o"),
        ("", "'a/*/*': { provider: openai }", "more than one `*`"),
        ("", "'a/*': { input: $1 }", "needs a `provider`"),
    ] {
        let text = match model {
            "" => format!("providers:\n  openai: {{}}\n\n  it: {{ {provider} }}"),
            _ => format!("providers:\n  openai: {{}}\nmodels:\n  {model}"),
        };
        let error = load(&text).unwrap_err();
        assert!(error.contains("line 4") && error.contains(cause) && !error.contains("MARKER"), "{text}\n{error}");
    }
}

#[test]
fn check_warns_of_what_cannot_work() {
    let text = "
providers: { openai: { api_key: k }, spare: { kind: ollama }, other: { kind: ollama } }
models:
  unpriced: { provider: openai }
  half: { provider: openai, input: $1 }
  'claude-*': { provider: openai }
  'gpt-6*': { provider: other, input: $1, output: $1 }
  'openai/*': { provider: openai }
  o3: { fallbacks: [unpriced, half, claude-sonnet-5, text-embedding-3-small, openai/gpt-4o, openai/o3] }";
    let warnings = Settings::from_text(text, DEFAULT_POLICY, Path::new("")).unwrap().model_warnings(Time::EPOCH);
    let expected = [
        "provider `spare` serves no priced model",
        "the pattern `claude-*` serves no model",
        "the pattern `gpt-6*` has prices, so it leaves `gpt-6",
        "model `unpriced` has no price on `openai`",
        "`unpriced` can never take a call. It has no price",
        "`half` can never take a call. It needs both",
        "needs the provider `anthropic`",
        "`text-embedding-3-small` can never take a call. They share no route",
        "`openai/o3` can never take a call. It is another name",
    ];
    assert_eq!(warnings.len(), expected.len(), "{warnings:#?}");
    assert!(warnings.iter().zip(expected).all(|(warning, words)| warning.contains(words)), "{warnings:#?}");
}

#[test]
fn check_warns_of_a_fallback_that_no_plan_allows() {
    let config = "providers: { openai: { api_key: k } }\nmodels: { o3: { fallbacks: [gpt-4o] } }";
    let warnings = |models: &str| {
        let policy = format!("default_plan: free\nplans: {{ free: {{ models: {models} }} }}");
        Settings::from_text(config, &policy, Path::new("")).unwrap().model_warnings(Time::EPOCH).len()
    };
    assert_eq!(["[o3]", "[o3, 'gpt-*']", "[gpt-4o]"].map(warnings), [1, 0, 0]);
}
