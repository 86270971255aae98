//! The rest of the demo's sample data: what operators will have done, and what is going on now.

use std::path::Path;

use serde_json::{Value, json};

use super::sample::KEY;
use crate::accounts::policies::{self, NewVersion, Publisher};
use crate::accounts::{self, Customer, CustomerKind, CustomerPatch, NewGrant, NewKey, NewOverride};
use crate::cli::running::Running;
use crate::provider::FAILURES_TO_OPEN;
use crate::simulator::{Reply, Simulator, loopback_client};

const ACTOR: &str = "demo";
/// A user on the free plan, whose budget doesn't reach to the end of their batch. So it waits, and can be cancelled.
const IMPORTER: &str = "sample-importer";
const BATCH_LINES: usize = 40;

pub(super) async fn make(gateway: &Running, provider: &Simulator) -> anyhow::Result<()> {
    change_accounts(gateway).await?;
    publish(gateway).await?;
    let (client, base) = (loopback_client()?, format!("http://{}/v1", gateway.address));
    let post =
        |path: &str, user: &str| client.post(format!("{base}{path}")).bearer_auth(KEY).header("x-spendgate-user", user);
    let question = |model: &str, number: usize| json!({ "model": model, "max_completion_tokens": 1000, "messages": [{ "role": "user", "content": format!("Line {number}") }] });

    // A reply that can't be read leaves an amount at risk, a retry hides a 429, and a blocked user is refused.
    provider.script([Reply::garbage(), Reply::error(429, "rate_limit_exceeded")]);
    for user in ["sample-user-40", "sample-user-40", "sample-user-07"] {
        post("/chat/completions", user).body(question("gpt-6.1-terra", 0).to_string()).send().await?.bytes().await?;
    }

    // An outage opens the main deployment's breaker, and the standby serves these. The next call finds it mended.
    provider.script(vec![Reply::error(503, "overloaded"); FAILURES_TO_OPEN as usize]);
    for user in (0..FAILURES_TO_OPEN).map(|number| format!("sample-user-{}", 41 + number)) {
        post("/chat/completions", &user).body(question("gpt-6.2-sol", 0).to_string()).send().await?.bytes().await?;
    }
    provider.script_afresh([]);

    provider.always_for(IMPORTER, Reply::tokens(1).reasoning(900));
    let line = |number: usize| {
        let line = json!({ "custom_id": number.to_string(), "method": "POST", "url": "/v1/chat/completions", "body": question("gpt-6.1-terra", number) });
        format!("{line}\n")
    };
    let parts = [
        ("name=\"purpose\"", "batch".to_owned()),
        ("name=\"file\"; filename=\"import.jsonl\"", (0..BATCH_LINES).map(line).collect()),
    ];
    let form = parts
        .map(|(name, text)| format!("--part\r\ncontent-disposition: form-data; {name}\r\n\r\n{text}\r\n"))
        .concat();
    let upload = post("/files", IMPORTER)
        .header("content-type", "multipart/form-data; boundary=part")
        .body(form + "--part--\r\n");
    let file: Value = serde_json::from_slice(&upload.send().await?.error_for_status()?.bytes().await?)?;
    let batch = json!({ "input_file_id": file["id"], "endpoint": "/v1/chat/completions", "completion_window": "24h" });
    post("/batches", IMPORTER).body(batch.to_string()).send().await?.error_for_status()?;
    gateway.meter.flush().await
}

async fn change_accounts(Running { accounts, settings, .. }: &Running) -> anyhow::Result<()> {
    let (settings, user) = (settings.current(), |id| Customer::new(CustomerKind::User, id));
    let grant = NewGrant { budget: "monthly".to_owned(), amount: "$2".into(), expires_at: None };
    accounts::add_grant(accounts, ACTOR, &settings.policy, &user("sample-user-40")?, grant, None).await?;
    let larger = NewOverride { limit: Some("$10".into()), ..NewOverride::default() };
    accounts::set_override(accounts, ACTOR, &settings.policy, &user("sample-user-40")?, "monthly", larger).await?;
    let block = CustomerPatch { blocked: Some(Some(true)), ..CustomerPatch::default() };
    accounts::update_customer(accounts, ACTOR, &settings.policy, &user("sample-user-07")?, block).await?;
    let key = NewKey { name: "sample-laptop".to_owned(), user: Some("sample-user-40".to_owned()), ..NewKey::default() };
    accounts::create_key(accounts, ACTOR, &settings, key).await?;
    Ok(())
}

/// Makes a second version, so that the history has one to roll back to.
async fn publish(Running { accounts, settings, .. }: &Running) -> anyhow::Result<()> {
    let (files, base) = settings.files();
    let text = files.policy.text.replace("rate: 30 requests/min", "rate: 40 requests/min");
    let new =
        NewVersion { text, base, note: Some("A faster rate for the pro plan".to_owned()), ..NewVersion::default() };
    policies::publish(Publisher { accounts, name: ACTOR, files: &files }, new, Path::new("the demo's policy")).await?;
    policies::follow_versions(accounts, settings).await
}
