//! Sample history: made-up customers who call the real gateway while its clock is wound through past weeks.

use std::time::Duration;

use fastrand::Rng;
use jiff::civil::Weekday;
use jiff::tz::TimeZone;
use serde_json::json;

use crate::accounts::{self, Customer, CustomerKind, CustomerPatch};
use crate::cli::replay::progress_bar;
use crate::cli::running::Running;
use crate::simulator::{Reply, Simulator, loopback_client};
use crate::telemetry::Clock;
use crate::types::{Time, Window};

/// The demo's app key. It is no secret: the demo listens on loopback, and its provider is simulated.
pub(super) const KEY: &str = "sg-demo-key-0123456789";

/// More of the demo's policy. It is appended to the story's, whose last section is `plans`.
pub(super) const MORE_POLICY: &str = "
  starter:
    price: $5
    budgets:
      monthly:
        limit: $1.50
        resets: monthly:1
        degrade:
          - { at: 80%, model: { gpt-6.2-sol: gpt-6.1-terra } }
    governors:
      rate: { rate: 20 requests/min }

  pro:
    price: $20
    budgets:
      monthly:
        limit: $6
        resets: monthly:1
        degrade: &ladder
          - { at: 70%, model: { gpt-6.2-sol: gpt-6.1-terra } }
          - { at: 90%, max_tokens: 2500 }
    governors:
      rate: { rate: 30 requests/min }

  team:
    price: $20   # a seat
    budgets:
      pool:
        limit: $5
        per: org
        per_seat: true
        resets: monthly:1
        degrade: *ladder
    loops: { same_request: 20, within: 15min, block_for: 15min }

tasks:
  chat: {}
  summary: {}

global:
  budgets:
    backstop: { limit: $10, resets: daily }
";

/// Each plan, with how many users it has and about how many calls each makes on a working day.
const PLANS: [(&str, u32, f64); 3] = [("starter", 36, 1.3), ("pro", 22, 4.5), ("team", 25, 4.5)];
const SEATS: u32 = 5;
const MODELS: [&str; 8] = [
    "gpt-6.2-sol",
    "gpt-6.2-sol",
    "gpt-6.2-sol",
    "gpt-6.2-sol",
    "gpt-6.2-sol",
    "gpt-6.1-terra",
    "gpt-6.1-terra",
    "gpt-6-luna",
];
/// The days between two mishaps, in which somebody's script gets stuck and repeats one call.
const DAYS_PER_MISHAP: i64 = 6;
const CALLS_PER_MISHAP: u64 = 70;
/// One call in this many meets a fault at the provider.
const CALLS_PER_FAULT: usize = 150;
/// The org above the first two.
const COMPANY: &str = "sample-company";

struct User {
    id: String,
    calls_per_day: f64,
}

struct SampleCall<'a> {
    time: Time,
    user: &'a User,
    /// Calls with the same seed are the same request.
    seed: u64,
}

/// Makes the sample history. `gateway` must run on `clock`, which is left at the time of the last call.
pub(super) async fn make(
    gateway: &Running,
    clock: &Clock,
    providers: [&Simulator; 2],
    span: Window,
) -> anyhow::Result<()> {
    let mut random = Rng::with_seed(7);
    let users = sign_up(gateway, &mut random).await?;
    let (calls, client, progress) = (schedule(&users, span, &mut random), loopback_client()?, progress_bar()?);
    for (number, SampleCall { time, user, seed }) in (1..).zip(&calls) {
        let mut random = Rng::with_seed(*seed);
        let (task, words) = if random.u8(..4) == 0 { ("summary", 800..2400) } else { ("chat", 20..400) };
        let input_tokens = random.u64(words);
        let prompt = format!("{seed} {}", "sample ".repeat(input_tokens as usize));
        let body = json!({
            "model": random.choice(MODELS),
            "max_completion_tokens": 6000,
            "messages": [{ "role": "user", "content": prompt }],
        });
        if number % CALLS_PER_FAULT == 0 {
            let is_lost = number % (3 * CALLS_PER_FAULT) == 0;
            providers[0].script([if is_lost { Reply::garbage() } else { Reply::error(503, "overloaded") }]);
        }
        // A summary resends its documents, so most of its input is in the provider's cache.
        let cached = if task == "summary" { input_tokens * 3 / 4 } else { 0 };
        let reply = Reply::tokens(1).reasoning(random.u64(800..5000)).input(input_tokens, cached);
        providers.iter().for_each(|provider| provider.always(reply.clone()));
        clock.set(*time);
        let request = client.post(format!("http://{}/v1/chat/completions", gateway.address)).bearer_auth(KEY);
        let request = request.header("x-spendgate-user", &user.id).header("x-spendgate-task", task);
        request.header("x-spendgate-tags", "sample=true").body(body.to_string()).send().await?.bytes().await?;
        progress(number as u64, calls.len() as u64);
    }
    providers.iter().for_each(|provider| provider.always(Reply::default()));
    Ok(())
}

async fn sign_up(gateway: &Running, random: &mut Rng) -> anyhow::Result<Vec<User>> {
    let (policy, mut users) = (gateway.settings.current().policy.clone(), Vec::new());
    let store = async |kind, id: &str, patch| {
        accounts::update_customer(&gateway.accounts, "demo", &policy, &Customer::new(kind, id)?, patch).await
    };
    for (plan, count, usual_calls) in PLANS {
        let on_plan = CustomerPatch { plan: Some(Some(plan.to_owned())), ..<_>::default() };
        for number in 0..count {
            let org = (plan == "team").then(|| format!("sample-org-{}", number / SEATS + 1));
            if let Some(org) = org.as_ref().filter(|_| number % SEATS == 0) {
                store(CustomerKind::Org, org, CustomerPatch { seats: Some(Some(SEATS)), ..on_plan.clone() }).await?;
            }
            let id = format!("sample-user-{:02}", users.len() + 1);
            store(CustomerKind::User, &id, CustomerPatch { org: Some(org), ..on_plan.clone() }).await?;
            // Most use little, and a few use a lot.
            users.push(User { id, calls_per_day: usual_calls * (0.15 - (1.0 - random.f64()).ln()) });
        }
    }
    for department in ["sample-org-1", "sample-org-2"] {
        store(CustomerKind::Org, department, CustomerPatch { parent: Some(Some(COMPANY.into())), ..<_>::default() })
            .await?;
    }
    Ok(users)
}

fn schedule<'a>(users: &'a [User], span: Window, random: &mut Rng) -> Vec<SampleCall<'a>> {
    let mut calls = Vec::new();
    let days = span.start.unix_ms() / Time::DAY_MS..=span.end.unix_ms() / Time::DAY_MS;
    for day in days.clone() {
        let some_time = |random: &mut Rng| Time::from_unix_ms(day * Time::DAY_MS + random.i64(0..Time::DAY_MS));
        let weekday = TimeZone::UTC.to_datetime(some_time(random).timestamp()).weekday();
        let bustle =
            if matches!(weekday, Weekday::Saturday | Weekday::Sunday) { 0.4 } else { 0.9 + 0.2 * random.f64() };
        let growth = 0.995_f64.powi((days.end() - day) as i32);
        for user in users {
            for _ in 0..(user.calls_per_day * bustle * growth * 2.0 * random.f64() + random.f64()) as u32 {
                calls.push(SampleCall { time: some_time(random), user, seed: random.u64(..) });
            }
        }
        if let Some(user) = random.choice(users).filter(|_| day % DAYS_PER_MISHAP == 0) {
            let (start, seed) = (some_time(random), random.u64(..));
            let times = (0..CALLS_PER_MISHAP).map(|call| start + Duration::from_millis(200 * call));
            calls.extend(times.map(|time| SampleCall { time, user, seed }));
        }
    }
    calls.retain(|call| span.contains(call.time));
    calls.sort_by_key(|call| call.time);
    calls
}
