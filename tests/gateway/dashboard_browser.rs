//! A tour of every page and action in a browser, on the demo's data.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};

use crate::rig::*;

struct Demo {
    process: Process,
    _home: TempDir,
}

impl Demo {
    async fn start(days: &str) -> Self {
        let home = TempDir::new().unwrap();
        let mut command = spendgate(home.path());
        command.env("TMPDIR", home.path()).args(["demo", "--port", "0", "--days", days]);
        let process = Process::start(&mut command, home.path().join("output.txt"));
        eventually("the demo's story", async || process.output().contains("Making sample")).await;
        eventually("the demo to be ready", async || process.output().contains("Ctrl-C")).await;
        Self { process, _home: home }
    }

    fn printed(&self, start: &str, end: &str) -> String {
        between(&self.process.output(), start, end).trim().to_owned()
    }

    fn dashboard(&self) -> String {
        self.printed("Dashboard:", "\n")
    }

    fn config(&self) -> PathBuf {
        self.printed("SPENDGATE_CONFIG=", "\n").into()
    }
}

async fn tour(dashboard: &str, gateway: &str, other_dashboard: &str, policy: &Path) {
    let mut python = Command::new("python3");
    python.args(["tests/browser/dashboard.py", dashboard, gateway, other_dashboard]).arg(policy);
    let finished = tokio::task::spawn_blocking(move || run(&mut python)).await.unwrap();
    assert_eq!(finished.code, Some(0), "{}", finished.stderr);
}

/// Sends each request to the next replica in turn, on a connection of its own.
async fn balance(replicas: [SocketAddr; 2]) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move {
        for replica in replicas.into_iter().cycle() {
            let mut browser = BufReader::new(listener.accept().await.unwrap().0);
            tokio::spawn(async move {
                let (mut first_line, mut replica) = (String::new(), TcpStream::connect(replica).await?);
                browser.read_line(&mut first_line).await?;
                replica.write_all(format!("{first_line}connection: close\r\n").as_bytes()).await?;
                copy_bidirectional(&mut browser, &mut replica).await
            });
        }
    });
    address
}

#[tokio::test]
#[ignore = "needs `chromium`, and the packages in tests/browser and tests/sdk"]
async fn every_page_and_action_works_on_a_laptop_and_a_phone() {
    let (mut demo, other) = (Demo::start("4").await, Demo::start("0").await);
    let gateway = demo.printed("curl -i ", "/v1");
    tour(&demo.dashboard(), &gateway, &other.dashboard(), &demo.config().with_file_name("policy.yaml")).await;
    assert_eq!(demo.process.stop_with("INT").await, Some(0));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Postgres, Redis, `chromium`, and the packages in tests/browser and tests/sdk"]
async fn they_do_on_two_replicas_that_take_turns() {
    let (demo, stores, home) = (Demo::start("4").await, Fleet::stores().await, TempDir::new().unwrap());
    let command = |config: &Path| {
        let mut command = spendgate(home.path());
        command.env("SPENDGATE_CONFIG", config);
        command
    };
    let mut config: Value = spendgate::policy::parse_yaml(&std::fs::read_to_string(demo.config()).unwrap()).unwrap();
    (config["database"], config["redis"]) = (json!(stores.postgres.url()), json!(stores.redis.url()));
    let policy = home.path().join("policy.yaml");
    std::fs::copy(demo.config().with_file_name("policy.yaml"), &policy).unwrap();
    std::fs::create_dir(home.path().join("0")).unwrap();
    assert_eq!(run(command(&demo.config()).args(["backup", "0/spendgate.db"])).code, Some(0));

    let (addresses, mut replicas) = ([(); 2].map(|()| [free_address(), free_address()]), Vec::new());
    for (number, [listen, admin]) in addresses.into_iter().enumerate() {
        (config["data_dir"], config["listen"], config["admin"]["listen"]) =
            (json!(number.to_string()), json!(listen), json!(admin));
        let file = home.path().join(format!("{number}.yaml"));
        std::fs::write(&file, config.to_string()).unwrap();
        if number == 0 {
            let migrated = run(command(&file).arg("migrate"));
            assert_eq!(migrated.code, Some(0), "{migrated:?}");
        }
        replicas.push(Process::start(command(&file).arg("serve"), file.with_extension("txt")));
        let probe = || Client::new(listen, admin).admin("GET /readyz", Value::Null).try_send();
        eventually("a replica", async || probe().await.is_ok_and(|answer| answer.status == 200)).await;
    }
    let dashboard = format!("http://{}", balance(addresses.map(|[_, admin]| admin)).await);
    tour(&dashboard, &format!("http://{}", addresses[0][0]), &demo.dashboard(), &policy).await;
}
