//! Replicas and stores that die, freeze and forget.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use serde_json::json;
use spendgate::events::Row;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;

use crate::rig::*;

/// Starts calls that the provider answers with 40 of their 100 tokens, once the gate opens.
async fn calls_in_flight(fleet: &Fleet, replica: usize, count: usize) -> (Gate, Vec<JoinHandle<Option<u16>>>) {
    let (gate, before) = (Gate::default(), fleet.provider.call_count());
    fleet.provider.script(vec![Reply::tokens(40).behind(&gate); count]);
    let send = |call: Call| tokio::spawn(async { call.try_send().await.ok().map(|answer| answer.status) });
    let calls = vec![fleet.replicas[replica].chat(); count].into_iter().map(send).collect();
    patiently("calls to reach the provider", fleet.provider.received(before + count)).await;
    (gate, calls)
}

async fn finish((gate, calls): (Gate, Vec<JoinHandle<Option<u16>>>)) {
    gate.open();
    for call in calls {
        assert_eq!(call.await.unwrap(), Some(200));
    }
}

#[tokio::test]
#[ignore = "needs Postgres and Redis"]
async fn a_lost_machine_loses_no_spend_and_leaks_no_hold() {
    for store in STORES {
        let limits = format!("{}, concurrency: {{ workers: {{ limit: 3 }} }}", monthly("limit: $1"));
        let mut fleet = Fleet::start(2, store, plan(&limits)).await;
        assert_eq!(fleet.replicas[1].chat().times(4).await, [200; 4]);
        let _flight = calls_in_flight(&fleet, 1, 3).await;
        fleet.replicas[1].lose_with_its_disk().await;
        fleet.replicas[0].comes_to_show(0.07, 0.0).await;
        assert_eq!(total(&fleet.spends(7).await), usd("0.07"));
        assert_eq!(fleet.replicas[0].chat().status().await, 200);
    }
}

#[tokio::test]
#[ignore = "needs Postgres and Redis"]
async fn a_replica_that_starts_again_doesnt_wait_for_its_own_lease() {
    let mut fleet = Fleet::stores().await;
    fleet.add(1, Store::Redis, roomy(), json!({ "lease": "1hr" })).await;
    let _flight = calls_in_flight(&fleet, 0, 2).await;
    fleet.replicas[0].kill().await;
    fleet.replicas[0].start_again().await;
    fleet.replicas[0].comes_to_show(0.02, 0.0).await;
}

#[tokio::test]
#[ignore = "needs Postgres and Redis"]
async fn calls_that_finish_after_a_long_pause_are_corrected() {
    for store in STORES {
        let fleet = Fleet::start(2, store, budget("limit: $0")).await;
        let grant = json!({ "budget": "monthly", "amount": "$1" });
        fleet.replicas[1].administer("POST /admin/users/ada/grants", grant).await;
        let flight = calls_in_flight(&fleet, 1, 2).await;
        fleet.replicas[1].process.signal("STOP");
        fleet.replicas[0].comes_to_show(0.02, 0.0).await;
        fleet.replicas[1].process.signal("CONT");
        finish(flight).await;

        fleet.replicas[1].comes_to_show(0.008, 0.0).await;
        assert_eq!(fleet.replicas[0].budget("monthly").await["remaining"], 0.992);
        let rows = fleet.spends(4).await;
        assert_eq!(rows.iter().filter(|row| row.corrects.is_some()).count(), 2);
        assert_eq!(total(&rows), fleet.provider.bill());
    }
}

#[tokio::test]
#[ignore = "needs Postgres and Redis"]
async fn the_cost_logs_together_have_each_row_of_the_ledger_once() {
    for store in STORES {
        let mut fleet = Fleet::start(3, store, roomy()).await;
        let (paused, _killed) = (calls_in_flight(&fleet, 1, 2).await, calls_in_flight(&fleet, 2, 1).await);
        for replica in &fleet.replicas {
            assert_eq!(replica.chat().status().await, 200);
        }
        fleet.replicas[1].process.signal("STOP");
        fleet.replicas[2].kill().await;
        fleet.replicas[0].comes_to_show(0.06, 0.0).await;
        fleet.replicas[1].process.signal("CONT");
        finish(paused).await;
        let ids = |rows: Vec<Row>| {
            rows.iter().map(|row| row.id).collect::<std::collections::BinaryHeap<_>>().into_sorted_vec()
        };
        let ledger = ids(fleet.spends(8).await);
        let logged = |fleet: &Fleet| ids(fleet.replicas.iter().flat_map(|replica| replica.site.cost_log()).collect());
        eventually("the cost logs to have every row", async || logged(&fleet) == ledger).await;

        // What the killed replica's journal has is in the others' logs by now, and must not be logged again.
        fleet.replicas[2].start_again().await;
        fleet.replicas[2].server.process.stop_with("TERM").await;
        assert_eq!(logged(&fleet), ledger);
    }
}

#[tokio::test]
#[ignore = "needs Postgres and Redis"]
async fn a_missed_settlement_is_repaired_without_touching_anyone_else() {
    let fleet = Fleet::start(2, Store::Redis, roomy().and("global: { budgets: { all: { limit: $100 } } }")).await;
    assert_eq!(fleet.replicas[1].chat().user("bob").status().await, 200);
    let flight = calls_in_flight(&fleet, 0, 1).await;
    fleet.redis.process.signal("STOP");
    fleet.replicas[0].readiness_becomes(503).await;
    finish(flight).await;
    fleet.redis.process.signal("CONT");
    fleet.replicas[1].comes_to_show(0.004, 0.0).await;
    let mut sql = fleet.postgres.connect().await;
    let count = "SELECT COUNT(*) FROM missed_rows";
    eventually("a repair to end", async || sqlx::query_scalar::<_, i64>(count).fetch_one(&mut sql).await.unwrap() == 0)
        .await;
    // Both replicas may have begun the repair. Each checks in again when it is done.
    let now: String = sqlx::query_scalar("SELECT now()::text").fetch_one(&mut sql).await.unwrap();
    let count = "SELECT COUNT(*) FROM replicas WHERE seen_at > $1::timestamptz";
    eventually("both replicas to check in", async || {
        sqlx::query_scalar::<_, i64>(count).bind(&now).fetch_one(&mut sql).await.unwrap() == 2
    })
    .await;

    // Without Postgres, a counter that had been dropped couldn't be loaded again.
    fleet.postgres.crash().await;
    assert_eq!(fleet.replicas[1].chat().user("bob").status().await, 200);
}

#[tokio::test]
#[ignore = "needs Postgres and Redis"]
async fn losing_a_replica_together_with_redis_forgets_no_more_than_check_says() {
    for (changes, forgotten) in [(json!({}), 1), (json!({ "unsynced_limit": "0%" }), 0)] {
        let mut fleet = Fleet::stores().await;
        fleet.add(2, Store::Redis, budget("limit: $0.10, overdraft: 0%"), changes).await;
        let printed = fleet.replicas[0].site.run("check").stdout;
        assert_eq!(printed.contains("+ $0.01 for each replica lost together with Redis"), forgotten == 1, "{printed}");
        let _flight = calls_in_flight(&fleet, 1, 8).await;
        fleet.replicas[1].lose_with_its_disk().await;
        fleet.redis.ask::<()>("FLUSHALL");
        fleet.replicas[0].comes_to_show(f64::from(8 - forgotten) / 100.0, 0.0).await;
    }
}

#[tokio::test]
#[ignore = "needs Postgres and Redis"]
async fn the_calls_that_a_replica_of_format_1_left_in_redis_are_booked() {
    let mut fleet = Fleet::start(1, Store::Redis, budget("limit: $1")).await;
    fleet.replicas[0].chat().await;
    let row = fleet.spends(1).await.remove(0);
    fleet.replicas[0].kill().await;
    let mut sql = fleet.postgres.connect().await;
    let as_migrated = sqlx::query_scalar("UPDATE fleet SET counter_store = '' RETURNING id");
    let id: String = as_migrated.fetch_one(&mut sql).await.unwrap();
    let key = format!("{{spendgate:1:{id}}}");
    fleet.redis.ask::<()>(&format!("HSET {key} head 0 roster 0"));
    for (number, is_held) in [(1, true), (2, false)] {
        let row = Row { id: row.id.with_random(number), ..row.clone() };
        let body = json!({ "row": row, "is_held": is_held, "slots": [] });
        fleet.redis.ask::<()>(&format!("HSET {key} {} 12345{body}", row.id));
    }
    fleet.replicas[0].start_again().await;
    fleet.replicas[0].comes_to_show(0.03, 0.0).await;
    assert!(!fleet.redis.ask::<bool>(&format!("EXISTS {key}")));
}

#[tokio::test]
#[ignore = "needs Postgres and Redis"]
async fn redis_is_rebuilt_however_it_forgets() {
    let limits = format!("{}, governors: {{ rate: {{ rate: 9 requests/day }} }}", monthly("limit: $1"));
    let mut fleet = Fleet::start(2, Store::Redis, plan(&limits)).await;
    let flight = calls_in_flight(&fleet, 0, 3).await;
    for (round, used) in [0.02, 0.04, 0.06].into_iter().enumerate() {
        if round == 2 {
            fleet.redis.ask::<()>("SAVE");
        }
        assert_eq!(fleet.replicas[1].chat().times(2).await, [200; 2]);
        if round == 0 {
            fleet.redis.ask::<()>("FLUSHALL");
        } else {
            fleet.redis.crash().await;
            fleet.redis.resume().await;
        }
        eventually("the rebuild", async || fleet.replicas[0].allowance().status().await == 200).await;
        let budget = fleet.replicas[0].budget("monthly").await;
        assert_eq!((&budget["used"], &budget["held"]), (&json!(used), &json!(0.03)));
        eventually("the rebuild", async || fleet.replicas[1].allowance().status().await == 200).await;
    }
    fleet.replicas[0].chat().await.fails_with(429, "rate_limited");
    finish(flight).await;
    fleet.replicas[1].comes_to_show(0.072, 0.0).await;
    assert_eq!(total(&fleet.spends(9).await), fleet.provider.bill());
}

#[tokio::test]
#[ignore = "needs Postgres and Redis"]
async fn a_frozen_store_refuses_calls_and_charges_nothing_for_them() {
    for store in STORES {
        let fleet = Fleet::start(2, store, roomy()).await;
        let signal =
            |name| if store == Store::Redis { fleet.redis.process.signal(name) } else { fleet.postgres.signal(name) };
        let flight = calls_in_flight(&fleet, 0, 1).await;
        signal("STOP");
        for replica in &fleet.replicas {
            replica.chat().await.fails_with(503, "store_unavailable");
            replica.readiness_becomes(503).await;
        }
        finish(flight).await;
        signal("CONT");
        fleet.replicas[1].comes_to_show(0.004, 0.0).await;
        assert_eq!(fleet.spends(1).await[0].outcome, Outcome::Served);
    }
}

#[tokio::test]
#[ignore = "needs Postgres and Redis"]
async fn the_outage_allowance_is_spent_and_then_booked() {
    let mut fleet = Fleet::stores().await;
    fleet.add(1, Store::Redis, budget("limit: $0.03"), json!({ "outage_allowance": "$0.05" })).await;
    assert_eq!(fleet.replicas[0].chat().status().await, 200);
    fleet.redis.crash().await;
    assert_eq!(fleet.replicas[0].chat().times(3).await, [200, 200, 402]);
    fleet.replicas[0].readiness_becomes(200).await;
    assert_eq!(fleet.replicas[0].chat().user("bob").times(4).await, [200, 200, 200, 503]);
    fleet.replicas[0].readiness_becomes(503).await;
    fleet.redis.resume().await;
    fleet.replicas[0].comes_to_show(0.03, 0.0).await;
    assert_eq!(fleet.replicas[0].chat().user("bob").status().await, 402);
}

#[tokio::test]
#[ignore = "needs Postgres and Redis"]
async fn a_redis_that_answers_but_takes_no_writes_is_an_outage() {
    for setting in ["maxmemory", "min-replicas-to-write"] {
        let mut fleet = Fleet::stores().await;
        fleet.add(1, Store::Redis, roomy(), json!({ "outage_allowance": "$0.02" })).await;
        let replica = &fleet.replicas[0];
        assert_eq!(replica.chat().status().await, 200);
        fleet.redis.ask::<()>(&format!("CONFIG SET {setting} 1"));
        assert_eq!(replica.chat().status().await, 200);
        eventually("a try to join to fail", async || replica.process.output().contains("can't keep the shared")).await;
        assert_eq!(patiently("an answer", replica.chat().times(2)).await, [200, 503]);
        replica.readiness_becomes(503).await;
        fleet.redis.ask::<()>(&format!("CONFIG SET {setting} 0"));
        replica.comes_to_show(0.03, 0.0).await;
    }
}

#[tokio::test]
#[ignore = "needs Postgres and Redis"]
async fn known_callers_go_on_within_their_limits_while_postgres_is_away() {
    let fleet = Fleet::start(2, Store::Redis, budget("limit: $0.10")).await;
    let [first, second] = &fleet.replicas[..] else { unreachable!() };
    assert_eq!([first.chat().status().await, second.chat().status().await], [200, 200]);
    fleet.postgres.crash().await;
    assert_eq!(first.chat().times(7).await, [200; 7]);
    assert_eq!(second.chat().times(2).await, [200, 402]);
    second.chat().user("a stranger").await.fails_with(503, "store_unavailable");
    fleet.postgres.resume().await;
    assert_eq!(total(&fleet.spends(10).await), usd("0.10"));
}

#[tokio::test]
#[ignore = "needs Postgres and Redis"]
async fn a_call_takes_two_round_trips_and_each_is_safe_to_repeat() {
    let mut fleet = Fleet::stores().await;
    let tap = Arc::new(Tap::default());
    let url = format!("redis://{}", tap.clone().before(fleet.redis.address).await);
    let limits = format!("{}, governors: {{ rate: {{ rate: 7 requests/day }} }}", monthly("limit: $1"));
    let policy = plan(&limits).and("global: { budgets: { all: { limit: $100 } } }");
    fleet.add(1, Store::Redis, policy, json!({ "redis": url })).await;
    let replica = &fleet.replicas[0];
    assert_eq!(replica.chat().status().await, 200);
    tap.transactions.store(0, SeqCst);
    assert_eq!((replica.chat().times(4).await, tap.transactions.load(SeqCst)), (vec![200; 4], 8));

    // The reply to a hold is lost, and then the reply to a settlement.
    for transaction in [1, 2] {
        tap.lose_reply_to.store(tap.transactions.load(SeqCst) + transaction, SeqCst);
        assert_eq!(replica.chat().status().await, 200);
    }
    replica.comes_to_show(0.07, 0.0).await;
    assert_eq!(total(&fleet.spends(7).await), usd("0.07"));
}

#[tokio::test]
#[ignore = "needs Postgres and Redis"]
async fn a_call_whose_hold_was_cut_off_past_the_lease_is_charged_once() {
    let mut fleet = Fleet::stores().await;
    let tap = Arc::new(Tap::default());
    let url = format!("redis://{}", tap.clone().before(fleet.redis.address).await);
    fleet.add(1, Store::Redis, roomy(), json!({ "redis": url, "outage_allowance": "$5" })).await;
    fleet.add(1, Store::Redis, roomy(), json!({})).await;
    assert_eq!(fleet.replicas[0].chat().status().await, 200);

    tap.stays_cut.store(true, SeqCst);
    tap.lose_reply_to.store(tap.transactions.load(SeqCst) + 1, SeqCst);
    let flight = calls_in_flight(&fleet, 0, 1).await;
    fleet.replicas[1].comes_to_show(0.02, 0.0).await;
    tap.stays_cut.store(false, SeqCst);
    fleet.counts_replicas(2).await;
    finish(flight).await;
    fleet.replicas[1].comes_to_show(0.014, 0.0).await;
}

#[tokio::test]
#[ignore = "needs Postgres and Redis"]
async fn another_database_of_the_same_redis_is_another_store() {
    let fleet = Fleet::start(1, Store::Redis, roomy()).await;
    let mut site = fleet.site(Store::Redis, roomy()).await;
    site.change_config(json!({ "redis": format!("{}/1", fleet.redis.url()) }));
    let stray = Process::start(
        spendgate(site.folder.path()).args(["serve", "--config"]).arg(site.config_file()),
        site.path("output.txt"),
    );
    eventually("the complaint", async || stray.output().contains("must have the same `redis`")).await;
}

/// Passes bytes to Redis and back, and counts the transactions on `ada`'s record.
#[derive(Default)]
struct Tap {
    transactions: AtomicUsize,
    lose_reply_to: AtomicUsize,
    /// No connection is let through after the lost reply.
    stays_cut: AtomicBool,
}

impl Tap {
    async fn before(self: Arc<Self>, redis: SocketAddr) -> SocketAddr {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        tokio::spawn(async move {
            while let Ok((gateway, _)) = listener.accept().await {
                if !self.stays_cut.load(SeqCst) {
                    tokio::spawn(self.clone().pass(gateway, TcpStream::connect(redis).await.unwrap()));
                }
            }
        });
        address
    }

    async fn pass(self: Arc<Self>, mut gateway: TcpStream, mut redis: TcpStream) -> std::io::Result<()> {
        let ((mut from_gateway, mut to_gateway), (mut from_redis, mut to_redis)) = (gateway.split(), redis.split());
        let ask = async {
            let mut bytes = vec![0; 1 << 16];
            while let length @ 1.. = from_gateway.read(&mut bytes).await? {
                to_redis.write_all(&bytes[..length]).await?;
                let is_transaction = String::from_utf8_lossy(&bytes[..length]).contains(":record:user:ada");
                if is_transaction && self.transactions.fetch_add(1, SeqCst) + 1 == self.lose_reply_to.load(SeqCst) {
                    break;
                }
            }
            Ok(())
        };
        tokio::select! {
            asked = ask => asked,
            answered = tokio::io::copy(&mut from_redis, &mut to_gateway) => answered.map(drop),
        }
    }
}

#[tokio::test]
#[ignore = "needs Postgres and Redis"]
async fn a_wrong_address_password_or_schema_stops_the_start_and_shows_no_secret() {
    let fleet = Fleet::start(1, Store::Redis, roomy()).await;
    fleet.redis.ask::<()>("CONFIG SET requirepass right");
    let with_login =
        |url: String, login| url.replace("//spendgate@", "//").replace("//", &format!("//{login}:hunter2@"));
    let starts_with = async |changes, cause: &str| {
        let mut site = fleet.site(Store::Redis, roomy()).await;
        site.change_config(changes);
        let finished = site.run("serve");
        assert!(finished.code == Some(1) && finished.stderr.matches(cause).count() == 1, "{finished:?}");
        assert!(!finished.stderr.contains("hunter2"), "{finished:?}");
    };
    starts_with(json!({ "redis": with_login(fleet.redis.url(), "") }), "invalid username-password pair").await;
    starts_with(json!({ "database": with_login(fleet.postgres.url(), "eve") }), r#"role "eve" does not exist"#).await;

    let mut sql = fleet.postgres.connect().await;
    sqlx::query("CREATE DATABASE old ENCODING 'LATIN1' LOCALE 'C' TEMPLATE template0").execute(&mut sql).await.unwrap();
    let old = url::Url::parse(&fleet.postgres.url()).unwrap().join("old").unwrap();
    starts_with(json!({ "database": old.as_str() }), "its encoding is LATIN1").await;
    let from_the_future = "INSERT INTO _sqlx_migrations VALUES (9999, '', now(), true, '', 0)";
    sqlx::query(from_the_future).execute(&mut sql).await.unwrap();
    starts_with(json!({}), "(version 9999) is newer").await;
    fleet.postgres.crash().await;
    starts_with(json!({ "database": with_login(fleet.postgres.url(), "eve") }), "refused").await;
}
