//! `spendgate demo`: the real gateway in front of the simulated provider, one user who runs out of money, and
//! sample history for the dashboard.

mod everyday;
mod sample;

use std::io::ErrorKind;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context as _, bail};
use http::StatusCode;
use jiff::tz::TimeZone;
use serde_json::{Value, json};
use tokio::signal::unix::{SignalKind, signal};

use super::Context;
use super::output::print_text;
use super::running::Running;
use crate::config::Settings;
use crate::policy::Schedule;
use crate::simulator::{Manner, Setup, Simulator, Tariff, loopback_client};
use crate::telemetry::Clock;
use crate::types::{Decimal, Money, Time, Window};
use sample::KEY;

const USUAL_PORT: u16 = 8080;
const ADMIN_TOKEN: &str = "sg-demo-admin-token";
/// Two more tokens, to see the dashboard as other roles do.
const OTHER_TOKENS: [(&str, &str, &str); 2] =
    [("support", "billing", "sg-demo-billing-token"), ("product", "policy", "sg-demo-policy-token")];
const BANNER: &str = "This is a demo: the sample users and orgs are made up, and no money was spent.";
const QUESTION: &str = r#"{"model":"gpt-6.2-sol","max_completion_tokens":1000,"messages":[{"role":"user","content":"What is a budget?"}]}"#;
const MAX_CALLS: u32 = 100;
/// The pause between the story's calls, so that the eye can follow.
const PAUSE: Duration = Duration::from_millis(120);

const POLICY: &str = "\
default_plan: free
plans:
  free:
    upgrade_url: https://example.com/upgrade
    budgets:
      monthly:
        limit: $0.05
        resets: monthly:1
        warn_at: 50%
        degrade:
          - { at: 80%, model: { gpt-6.2-sol: gpt-6.1-terra } }
          - { at: 90%, model: { gpt-6.2-sol: gpt-6-luna } }
";

/// What the simulated provider charges. The gateway prices the same calls from its own catalogue.
const TARIFFS: [(&str, Tariff); 3] = [
    ("gpt-6.2-sol", Tariff::cents(200, 1000)),
    ("gpt-6.1-terra", Tariff::cents(100, 500)),
    ("gpt-6-luna", Tariff::cents(10, 50)),
];

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The port to listen on [default: 8080, or a free one if that is taken]
    #[arg(long)]
    port: Option<u16>,
    /// How many days of sample history to make [default: since the start of last month]
    #[arg(long, value_parser = clap::value_parser!(u16).range(..=366))]
    days: Option<u16>,
}

pub async fn run(args: Args, _context: &Context) -> anyhow::Result<ExitCode> {
    // Signals are caught from the start, so that the folder is removed whenever the demo is stopped.
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut hangup = signal(SignalKind::hangup())?;

    let folder = tempfile::tempdir().context("can't make a temporary folder for the demo's ledger")?;
    let tariffs = TARIFFS.map(|(name, rates)| (name, Tariff { reasons: true, max_output_tokens: 128_000, ..rates }));
    let start_provider = || Simulator::start(Setup { manner: Manner::Natural, ..Setup::selling(tariffs) });
    let (provider, standby) = (start_provider().await?, start_provider().await?);
    let config = write_files(args.port.unwrap_or_else(usual_or_any_port), [&provider, &standby], folder.path())?;
    let settings = Settings::load(Some(&config))?;
    let mut stage = None;

    let show = async {
        let history = history_span(args.days, Clock::system().now());
        tell_story(restart(&mut stage, &settings, Clock::system()).await?.address, &provider).await?;
        print_text("Making sample history for the dashboard.\n\n")?;
        let past = Clock::manual(history.start);
        sample::make(restart(&mut stage, &settings, past.clone()).await?, &past, [&provider, &standby], history)
            .await?;
        let gateway = restart(&mut stage, &settings, Clock::system()).await?;
        everyday::make(gateway, &provider).await?;
        invite(gateway, &config)?;
        std::future::pending().await
    };
    let shown: anyhow::Result<()> = tokio::select! {
        failed = show => failed,
        _ = interrupt.recv() => Ok(()),
        _ = terminate.recv() => Ok(()),
        _ = hangup.recv() => Ok(()),
    };
    if let Some(gateway) = stage {
        gateway.stop().await?;
    }
    shown.map(|()| ExitCode::SUCCESS)
}

/// Stops any running gateway and starts one on `clock`, since a gateway can't change its clock.
async fn restart<'a>(stage: &'a mut Option<Running>, settings: &Settings, clock: Clock) -> anyhow::Result<&'a Running> {
    if let Some(gateway) = stage.take() {
        gateway.stop().await?;
    }
    Ok(stage.insert(Running::start(settings.clone(), clock).await?))
}

fn history_span(days: Option<u16>, now: Time) -> Window {
    let month_start = |time| Schedule::Monthly { day: 1 }.window(time, &TimeZone::UTC, None).start;
    let before = |time: Time, days: u16| Time::from_unix_ms(time.unix_ms() - i64::from(days) * Time::DAY_MS);
    Window { start: days.map_or_else(|| month_start(before(month_start(now), 1)), |days| before(now, days)), end: now }
}

fn usual_or_any_port() -> u16 {
    match TcpListener::bind((Ipv4Addr::LOCALHOST, USUAL_PORT)) {
        Err(error) if error.kind() == ErrorKind::AddrInUse => 0,
        _ => USUAL_PORT,
    }
}

/// Writes the config and the policy, so that commands can be run on the demo's data. Returns the config's path.
fn write_files(port: u16, providers: [&Simulator; 2], folder: &Path) -> anyhow::Result<PathBuf> {
    let [openai, standby] = providers.map(|provider| {
        let retry = json!({ "attempts": 2, "deadline": "1s" });
        json!({ "kind": "openai", "base_url": provider.base_url(), "api_key": "simulated", "retry": retry, "batches": false })
    });
    let tokens = OTHER_TOKENS.map(|(name, role, secret)| json!({ "name": name, "role": role, "secret": secret }));
    let config = json!({
        "listen": format!("127.0.0.1:{port}"),
        "admin": { "listen": "127.0.0.1:0", "token": ADMIN_TOKEN, "tokens": tokens, "banner": BANNER },
        "data_dir": "data",
        "cost_log": "off",
        "keys": [{ "name": "demo", "secret": KEY }],
        "policy": "policy.yaml",
        "providers": { "openai": openai, "standby": standby },
        "models": { "gpt-6.2-sol": { "deployments": [{ "provider": "openai" }, { "provider": "standby", "priority": 2 }] } },
    });
    let file = folder.join("spendgate.yaml");
    std::fs::write(&file, serde_saphyr::to_string(&config)?)?;
    std::fs::write(folder.join("policy.yaml"), [POLICY, sample::MORE_POLICY].concat())?;
    Ok(file)
}

/// Sends the same call as the user Ada until she is refused, and prints each result.
async fn tell_story(gateway: SocketAddr, provider: &Simulator) -> anyhow::Result<()> {
    let policy: String = POLICY.lines().map(|line| format!("    {line}\n")).collect();
    print_text(&format!(
        "This is the real gateway in front of a simulated provider, so nothing is spent. Its free plan:\n\n{policy}\n\
         Ada asks gpt-6.2-sol one question after another.\n\n"
    ))?;
    print_line(["call", "result", "model", "cost", "spent"])?;

    let client = loopback_client()?;
    let (mut spent, mut first_warning) = (Money::ZERO, None);
    for number in 1..=MAX_CALLS {
        let request = client.post(format!("http://{gateway}/v1/chat/completions")).bearer_auth(KEY);
        let reply = request.header("x-spendgate-user", "ada").body(QUESTION).send().await?;
        let (status, headers) = (reply.status(), reply.headers().clone());
        let body: Value = serde_json::from_slice(&reply.bytes().await?)?;
        let header = |name: &str| headers.get(name).and_then(|value| value.to_str().ok());

        let warning = header("x-spendgate-warning");
        first_warning = first_warning.or(warning.map(str::to_owned));
        let result = match status {
            StatusCode::OK if header("x-spendgate-degraded").is_some() => "degraded",
            StatusCode::OK if warning.is_some() => "warned",
            StatusCode::OK => "served",
            StatusCode::PAYMENT_REQUIRED => "refused",
            _ => bail!("the demo's gateway answered {status}: {body}"),
        };
        let cost = header("x-spendgate-cost-usd").unwrap_or("0").parse::<Decimal>().map_err(anyhow::Error::msg)?;
        spent += cost.into();
        let model = body["model"].as_str().unwrap_or("-");
        print_line([&number.to_string(), result, model, &Money::from(cost).to_string(), &spent.to_string()])?;

        if let Some(refusal) = body["error"]["message"].as_str() {
            let (warning, bill) = (first_warning.unwrap_or_default(), provider.bill());
            return print_text(&format!(
                "\nHer warning:  {warning}\nHer 402:      {refusal}\n\n\
                 The gateway charged her {spent}. The provider's own bill is {bill}.\n\n"
            ));
        }
        tokio::time::sleep(PAUSE).await;
    }
    bail!("the demo's budget was still not spent after {MAX_CALLS} calls")
}

fn print_line([call, result, model, cost, spent]: [&str; 5]) -> anyhow::Result<()> {
    print_text(&format!("{call:>6}  {result:<10}{model:<15}{cost:<12}{spent}\n"))
}

fn invite(Running { address: gateway, admin_address, .. }: &Running, config: &Path) -> anyhow::Result<()> {
    let others = OTHER_TOKENS.map(|(_, role, secret)| format!("{secret} for the {role} role")).join(", and ");
    let program = std::env::current_exe()?;
    let [config, program] = [config, &program].map(|path| shlex::try_quote(&path.to_string_lossy()).map(String::from));
    let (config, program) = (config?, program?);
    print_text(&format!(
        "Bob still has his whole budget. Try it in another terminal:

    curl -i http://{gateway}/v1/chat/completions \\
      -H 'Authorization: Bearer {KEY}' -H 'x-spendgate-user: bob' \\
      -d '{QUESTION}'

See Ada beside the sample customers, top her up, or try another policy and publish it:

    Dashboard:  http://{admin_address}
    Token:      {ADMIN_TOKEN}
    Or:         {others}

Run commands on the same data, such as those under the dashboard's tables:

    export SPENDGATE_CONFIG={config}
    alias spendgate={program}
    spendgate report --by plan

For a real provider, run `spendgate init`. Ctrl-C stops the demo and removes its ledger.
"
    ))
}
