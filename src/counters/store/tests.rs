//! The contract of a store: each must answer any transactions just as `MemoryStore` does.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::try_join_all;

use super::transaction::MAX_NUMBER;
use super::*;
use crate::config::{RedisUrl, Settings};
use crate::db::Db;
use crate::db::RedisConnection;

const NAMES: [&str; 3] = ["global:", "user:é", "user:é\u{1}"];

/// Small sets of names and values, so that transactions meet.
struct Generator(Rng);

impl Generator {
    fn rarely<T>(&mut self, make: impl FnOnce(&mut Self) -> T) -> Option<T> {
        (self.0.u8(..6) == 0).then(|| make(self))
    }

    /// Includes carries, amounts that a double would round, and the largest there are.
    fn amount(&mut self) -> i128 {
        let size = self.0.choice([0, 1, (1 << 51) - 1, (1 << 60) + 1, MAX_NUMBER / 2 + 1]).unwrap();
        if self.0.bool() { size } else { -size }
    }

    fn record(&mut self, name: &str, model: &MemoryStore) -> RecordOp {
        let found = model.records.get(name).cloned().unwrap_or_default();
        let around = |it: &mut Self| {
            let index = it.0.usize(..4);
            Range { index, least: found.number(index) - it.0.i128(-1..4), most: found.number(index) + it.0.i128(-1..4) }
        };
        let term = |it: &mut Self, index| Term {
            from: it.0.choice([Some(index), Some(index), Some(index), None, Some(0), Some(5)]).unwrap(),
            floor: it.rarely(Self::amount),
            add: if it.0.bool() { it.amount() } else { 0 },
        };
        let write = self.0.bool().then(|| Write {
            text: self.rarely(|it| (it.0.u64(1..1 << 52), "text é".repeat(it.0.usize(..3)))),
            numbers: (0..self.0.usize(..6)).map(|index| term(self, index)).collect(),
            lifetime: self.0.bool().then_some(Duration::from_secs(600)),
        });
        let stamp = self.rarely(|_| 7).filter(|_| self.0.bool()).unwrap_or(found.stamp);
        RecordOp { name: name.into(), stamp, ranges: self.rarely(around).into_iter().collect(), write }
    }

    fn entry(&mut self, number: usize) -> EntryOp {
        let stages = [Stage::Absent, Stage::Held, Stage::Ended];
        let (from, to) = (self.0.choice(stages).filter(|_| self.0.bool()), self.0.choice(stages).unwrap());
        let lists = NAMES[..self.0.usize(..=3)].iter().map(|&list| list.into()).collect();
        EntryOp { id: number.to_string(), from, to, lists, body: format!("{number} is {to:?}") }
    }

    fn transaction(&mut self, model: &MemoryStore) -> Transaction {
        let names: Vec<_> = NAMES.into_iter().filter(|_| self.0.bool()).collect();
        Transaction {
            records: names.into_iter().map(|name| self.record(name, model)).collect(),
            entries: (0..6).filter_map(|number| self.rarely(|it| it.entry(number))).collect(),
            list: self.rarely(|it| it.0.choice([&NAMES[..], &[EVERY_ENTRY]].concat()).unwrap().into()),
            if_unlisted: self.0.bool(),
        }
    }
}

async fn assert_answers_as_memory_does(store: &dyn Store, batches: usize) {
    let (mut generator, mut model, mut applied) = (Generator(Rng::with_seed(1)), MemoryStore::default(), [0, 0]);
    for _ in 0..batches {
        let mut batch = Vec::new();
        for _ in 0..generator.0.usize(1..10) {
            let transaction = generator.transaction(&model);
            batch.push((model.run(&transaction), Arc::new(transaction)));
        }
        let replies = try_join_all(batch.iter().map(|(_, transaction)| store.run(transaction.clone()))).await.unwrap();
        for (mut reply, (mut expected, transaction)) in replies.into_iter().zip(batch) {
            reply.listed.sort();
            expected.listed.sort();
            assert_eq!(reply, expected, "{transaction:?}");
            applied[usize::from(reply.is_applied)] += 1;
        }
    }
    assert!(applied.iter().all(|&count| count > batches), "{applied:?}");
    let names = store.find_records("é").await.unwrap();
    assert_eq!((names.len(), store.remove_records(&names).await.unwrap()), (2, 2));
}

fn redis_url() -> RedisUrl {
    std::env::var("SPENDGATE_TEST_REDIS").unwrap().parse().unwrap()
}

async fn redis_for(fleet: &str) -> RedisStore {
    let redis = RedisStore::new(&redis_url(), fleet, &tokio::runtime::Handle::current()).unwrap();
    redis.identify().await.unwrap();
    redis
}

#[tokio::test]
#[ignore = "needs Redis: run it under .ci/with-stores"]
async fn redis_answers_as_memory_does() {
    assert_answers_as_memory_does(&redis_for(&fastrand::u64(..).to_string()).await, 1000).await;
}

#[tokio::test]
#[ignore = "needs Postgres: run it under .ci/with-stores"]
async fn postgres_answers_as_memory_does() {
    let (folder, url) = (tempfile::tempdir().unwrap(), crate::db::tests::new_postgres_database().await);
    let settings =
        Settings::from_text(&format!("database: '{url}'"), crate::policy::DEFAULT_POLICY, folder.path()).unwrap();
    assert_answers_as_memory_does(&PostgresStore::new(Db::open(&settings.config).await.unwrap()), 300).await;
}

#[tokio::test]
#[ignore = "needs Redis: run it under .ci/with-stores"]
async fn a_transaction_that_fails_in_redis_leaves_none_half_made() {
    let fleet = fastrand::u64(..).to_string();
    let (redis, key) = (redis_for(&fleet).await, format!("{{spendgate:2:{fleet}}}:record:damaged"));
    let (script, runtime) = (::redis::Script::new("return 1"), tokio::runtime::Handle::current());
    let raw = RedisConnection::new(&redis_url(), &key, script, STORE_TIMEOUT, &runtime).unwrap();
    raw.identify().await.unwrap();
    raw.run(::redis::cmd("SET").arg(&key).arg("?").arg("GET").clone()).await.unwrap();

    let write = Some(Write { numbers: vec![Term { from: Some(0), floor: None, add: 1 }], ..Write::default() });
    let count = |names: &[&str]| {
        let records =
            names.iter().map(|&name| RecordOp { name: name.into(), write: write.clone(), ..RecordOp::default() });
        redis.run(Arc::new(Transaction { records: records.collect(), ..Transaction::default() }))
    };
    count(&["sound"]).await.unwrap();
    assert!(count(&["sound", "damaged"]).await.is_err());
    assert_eq!(count(&["sound"]).await.unwrap().records[0].numbers, [1]);
    // A transaction that comes before the failing one in its batch is still applied.
    assert!(tokio::join!(biased; count(&["sound"]), count(&["damaged"])).1.is_err());
    assert_eq!(count(&["sound"]).await.unwrap().records[0].numbers, [3]);
}
