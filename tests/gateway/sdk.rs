//! The vendors' official packages, pointed at the gateway with only a base URL and a key.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::json;
use spendgate::telemetry::Clock;

use crate::rig::*;

/// Runs a script of `tests/sdk`, which meets this many refusals.
async fn drive(program: &str, script: &str, refusals: usize) -> Rig {
    let policy = roomy()
        .and_plan("tiny", &monthly("limit: $0.002"))
        .and_plan("slow", "governors: { rate: { rate: 1 requests/hr } }");
    let mut site = Site::new(policy, json!({})).await;
    site.add_anthropic();
    site.add_gemini();
    for (provider, route) in [("openai", "chat"), ("openai", "responses"), ("gemini", "generate_content")] {
        let model = json!({
            "provider": provider, "upstream_name": "standard", "routes": [route],
            "input": "$0", "output": "$100", "max_output_tokens": 16_384,
        });
        site.change_config(json!({ "models": { format!("on-{route}"): model } }));
    }
    let rig = Rig::open(site, Clock::manual(time("2027-01-15T12:00:00Z"))).await;
    rig.provider().count_input_truly();
    // Gemini's requests name no user.
    rig.provider().always_by(|call| match call.body.to_string().contains("Break off.") {
        true => Reply::ends_after(5),
        false => Reply::tokens(20),
    });
    rig.provider().always_for("broken", Reply::ends_after(5));

    let mut command = Command::new(program);
    command.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/sdk").join(script));
    run_against(&rig, command, refusals).await;
    rig
}

/// Returns what the command printed.
async fn run_against(rig: &Rig, mut command: Command, refusals: usize) -> String {
    command.env("OPENAI_BASE_URL", format!("http://{}/v1", rig.address)).env("OPENAI_API_KEY", APP_KEY);
    command.env("ANTHROPIC_BASE_URL", format!("http://{}", rig.address)).env("ANTHROPIC_API_KEY", APP_KEY);
    command.env("GOOGLE_GEMINI_BASE_URL", format!("http://{}", rig.address)).env("GEMINI_API_KEY", APP_KEY);
    let finished = tokio::task::spawn_blocking(move || run(command.env("NO_PROXY", "127.0.0.1"))).await.unwrap();
    assert_eq!(finished.code, Some(0), "{}{}", finished.stdout, finished.stderr);

    let rows = rig.ledger().await;
    assert_eq!(total(&rows), rig.provider().bill());
    let refused = rows.iter().filter(|row| row.outcome == Outcome::Refused);
    assert_eq!(refused.count(), refusals, "the SDK must not retry a refusal");
    finished.stdout
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs `python3` with the packages in tests/sdk/requirements.txt"]
async fn openai_for_python() {
    drive("python3", "openai_client.py", 3).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs `python3` with the packages in tests/sdk/requirements.txt"]
async fn anthropic_for_python() {
    drive("python3", "anthropic_client.py", 2).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs `python3` with the packages in tests/sdk/requirements.txt"]
async fn google_genai_for_python() {
    drive("python3", "gemini_client.py", 2).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs `python3` with the packages in tests/sdk/requirements.txt"]
async fn every_package_finishes_a_tool_loop_on_every_format() {
    let calls = drive("python3", "tool_loops.py", 0).await.provider().calls();
    // Four packages, plain and streamed, make two calls each.
    for path in ["/chat/completions", "/responses", "/messages", "enerateContent"] {
        assert_eq!(calls.iter().filter(|call| call.path.contains(path)).count(), 16, "{path}");
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs `python3` with the packages in tests/sdk/requirements.txt"]
async fn both_batch_apis_for_python() {
    let rig = drive("python3", "batch_clients.py", 0).await;
    assert!(!rig.provider().batch_sizes().is_empty());
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs `python3` with the packages in tests/sdk/requirements.txt"]
async fn the_recipe_in_the_docs_imports_400_documents_under_the_saas_policy() {
    let (root, site) = (Path::new(env!("CARGO_MANIFEST_DIR")), Site::new(roomy(), json!({})).await);
    fs::copy(root.join("policies/saas.yaml"), site.path("policy.yaml")).unwrap();
    fs::create_dir(site.path("documents")).unwrap();
    let names = BTreeSet::from_iter((0..400).map(|number| format!("{number}.txt")));
    for name in &names {
        fs::write(site.path("documents").join(name), format!("This is {name}.\n").repeat(100)).unwrap();
    }
    let rig = Rig::open(site, Clock::system()).await;

    let (docs, mut command) = (fs::read_to_string(root.join("docs/batches.md")).unwrap(), Command::new("python3"));
    command.args(["-c", between(&docs, "```python\n", "```")]).current_dir(rig.site.folder.path());
    let printed = run_against(&rig, command, 0).await;

    let answered = printed.lines().filter(|line| line.contains("'choices'")).filter_map(|line| line.split(' ').next());
    assert_eq!(BTreeSet::from_iter(answered.map(str::to_owned)), names, "{printed}");
    assert_eq!((printed.lines().count(), rig.ledger().await.len()), (400, 400));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs `node`, and `npm ci` in tests/sdk"]
async fn openai_for_node() {
    drive("node", "openai_client.mjs", 1).await;
}
