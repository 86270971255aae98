//! The two proxies as child processes, and what Linux says that they use.

use std::fs;
use std::net::{SocketAddr, TcpListener};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::traffic::{Answer, KEY, MODEL};

const POLICY: &str = "
default_plan: pro
global: { budgets: { backstop: { limit: $1000000, resets: daily } } }
plans:
  pro:
    budgets: { monthly: { limit: $100000, resets: 'monthly:1', degrade: [{ at: 90%, max_tokens: 500 }] } }
    governors: { rate: { rate: 100000 requests/s } }
";
/// Linux reports CPU time in hundredths of a second on every architecture in use.
const CPU_TICK: Duration = Duration::from_millis(10);

pub struct Proxy {
    pub name: &'static str,
    pub address: SocketAddr,
    process: Child,
    folder: TempDir,
}

impl Proxy {
    /// With an access log, as the nearest thing to a cost log.
    pub async fn nginx(provider: SocketAddr, answer: Answer) -> Result<Self> {
        let (folder, address) = (TempDir::new()?, free_address()?);
        let buffering = if answer == Answer::Plain { "on" } else { "off" };
        let config = format!(
            "daemon off; master_process off; pid pid; error_log errors; events {{}}
            http {{
                access_log access.log; keepalive_requests 1000000000;
                client_max_body_size 2m; client_body_buffer_size 2m; client_body_temp_path bodies; proxy_temp_path replies;
                upstream provider {{ server {provider}; keepalive 64; keepalive_requests 1000000000; }}
                server {{
                    listen {address};
                    location / {{
                        proxy_pass http://provider; proxy_http_version 1.1;
                        proxy_set_header Connection ''; proxy_buffering {buffering};
                    }}
                }}
            }}"
        );
        fs::write(folder.path().join("nginx.conf"), config)?;
        Self::start("nginx", Command::new("nginx").args(["-c", "nginx.conf", "-p"]).arg(folder.path()), address, folder)
            .await
    }

    pub async fn spendgate(provider: SocketAddr) -> Result<Self> {
        Self::spendgate_with(provider, "", |_| {}).await
    }

    /// `more_policy` goes on from the list of plans.
    pub async fn spendgate_with(
        provider: SocketAddr,
        more_policy: &str,
        change_config: impl FnOnce(&mut Value),
    ) -> Result<Self> {
        let (folder, address) = (TempDir::new()?, free_address()?);
        let mut config = json!({
            "listen": address, "admin": { "listen": "127.0.0.1:0" },
            "data_dir": "data", "policy": "policy.yaml", "cost_log": "cost.jsonl",
            "keys": [{ "name": "bench", "secret": KEY }],
            "providers": { "local": { "kind": "openai", "base_url": format!("http://{provider}/v1"), "api_key": "none" } },
            "models": { MODEL: { "provider": "local", "input": "$1", "output": "$3", "max_output_tokens": 16_384 } },
        });
        change_config(&mut config);
        fs::write(folder.path().join("policy.yaml"), [POLICY, more_policy].concat())?;
        fs::write(folder.path().join("spendgate.yaml"), config.to_string())?;
        let mut command = Command::new(env!("CARGO_BIN_EXE_spendgate"));
        command
            .env("RUST_LOG", "warn,spendgate::alerts=off")
            .args(["serve", "--config"])
            .arg(folder.path().join("spendgate.yaml"));
        Self::start("spendgate", &mut command, address, folder).await
    }

    async fn start(name: &'static str, command: &mut Command, address: SocketAddr, folder: TempDir) -> Result<Self> {
        let process = command.stdout(Stdio::null()).spawn().with_context(|| format!("can't run {name}"))?;
        let proxy = Self { name, address, process, folder };
        for _ in 0..200 {
            if tokio::net::TcpStream::connect(address).await.is_ok() {
                return Ok(proxy);
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        bail!("{name} didn't start listening")
    }

    /// Runs a command of spendgate's on this gateway's data.
    pub fn run(&self, words: &[&str]) -> Result<()> {
        let mut command = Command::new(env!("CARGO_BIN_EXE_spendgate"));
        let output = command.args(words).arg("--config").arg(self.folder.path().join("spendgate.yaml")).output()?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        Ok(())
    }

    /// User and system time, over all threads.
    pub fn cpu_time(&self) -> Result<Duration> {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.process.id()))?;
        let fields = stat.rsplit_once(')').context("no name in /proc/PID/stat")?.1.split_whitespace();
        Ok(CPU_TICK * fields.skip(11).take(2).map(str::parse::<u32>).sum::<Result<u32, _>>()?)
    }

    /// Includes the work that goes on after the calls, such as writing the ledger.
    pub async fn cpu_time_once_quiet(&self) -> Result<Duration> {
        loop {
            let before = self.cpu_time()?;
            tokio::time::sleep(Duration::from_secs(1)).await;
            if self.cpu_time()? <= before + CPU_TICK {
                return self.cpu_time();
            }
        }
    }

    /// In bytes. `field` is `VmRSS`, or `VmHWM` for its peak.
    pub fn memory(&self, field: &str) -> Result<u64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.process.id()))?;
        let line = status.lines().find(|line| line.starts_with(field));
        Ok(line.and_then(|line| line.split_whitespace().nth(1)).context("no memory figure")?.parse::<u64>()? * 1024)
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        // Either fails only if it has ended already.
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

fn free_address() -> Result<SocketAddr> {
    Ok(TcpListener::bind("127.0.0.1:0")?.local_addr()?)
}
