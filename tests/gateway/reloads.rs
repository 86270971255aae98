//! What a gateway takes up by itself: a changed config, and the prices at `prices_url`.

use std::fs;
use std::sync::Arc;

use http::Response;
use parking_lot::Mutex;
use serde_json::{Value, json};
use spendgate::gateway::{Server, Tls};
use tokio::task::spawn_blocking;
use tokio_util::task::AbortOnDropHandle;

use crate::rig::*;

const DAY: u64 = 24 * 3600;

/// Serves a price map.
struct Feed {
    url: String,
    /// The status and body to answer with, and how many times it was asked.
    state: Arc<Mutex<(u16, String, usize)>>,
    _server: AbortOnDropHandle<()>,
}

impl Feed {
    fn start(status: u16, map: &Value) -> Self {
        let server = Server::bind("127.0.0.1:0".parse().unwrap(), Tls::default()).unwrap();
        let url = format!("http://{}/prices.json?token=MARKER", server.address);
        let state = Arc::new(Mutex::new((status, map.to_string(), 0)));
        let shared = state.clone();
        let answer = move |_, _: &_| {
            let (status, body, asked) = &mut *shared.lock();
            *asked += 1;
            std::future::ready(Response::builder().status(*status).body(body.clone()).unwrap())
        };
        Self { url, state, _server: AbortOnDropHandle::new(tokio::spawn(server.run(answer, std::future::pending()))) }
    }

    fn answer(&self, status: u16, map: &Value) {
        *self.state.lock() = (status, map.to_string(), 0);
    }

    async fn is_asked(&self) {
        eventually("the map to be fetched", async || self.state.lock().2 > 0).await;
    }
}

fn entry(output: f64) -> Value {
    json!({ "litellm_provider": "openai", "input_cost_per_token": 1e-7, "output_cost_per_token": output })
}

/// In dollars for a million tokens.
fn output_price(rig: &Rig, model: &str) -> Option<String> {
    let settings = rig.running.settings.current();
    let rate = settings.config.catalogue.get(model)?.prices_at(rig.clock.now()).output?;
    Some(rate.as_listed(spendgate::pricing::Per::Million).to_string())
}

async fn price_becomes(rig: &Rig, model: &str, price: &str) {
    eventually("the new price", async || output_price(rig, model).as_deref() == Some(price)).await;
}

#[tokio::test]
async fn a_changed_config_binds_with_no_signal_and_an_emptied_one_does_not() {
    let mut rig = Rig::start(roomy()).await;
    fs::write(rig.site.config_file(), "").unwrap();
    eventually("the refusal", async || rig.running.meter.metrics.failed_reloads.get() == 1).await;
    assert_eq!(rig.chat().await.cost(), usd("0.01"));
    rig.site.change_config(json!({ "models": { "standard": { "output": "$200" } } }));
    price_becomes(&rig, "standard", "$200").await;
    assert_eq!((rig.chat().await.cost(), rig.running.meter.metrics.failed_reloads.get()), (usd("0.02"), 1));
}

#[tokio::test]
async fn prices_are_fetched_at_the_start_then_daily_and_soon_after_a_failure() {
    let feed = Feed::start(200, &json!({ "gpt-7": entry(2e-6), "standard": entry(1e-6) }));
    let rig = Rig::configured(roomy(), json!({ "prices_url": feed.url })).await;
    price_becomes(&rig, "gpt-7", "$2").await;
    assert_eq!(output_price(&rig, "standard").unwrap(), "$100");

    feed.answer(503, &json!({ "gpt-7": entry(9e-6) }));
    rig.pass_seconds(DAY);
    feed.is_asked().await;
    feed.answer(200, &json!({ "gpt-7": entry(3e-6) }));
    rig.pass_seconds(5);
    price_becomes(&rig, "gpt-7", "$3").await;

    feed.answer(200, &json!([]));
    let rig = rig.restart().await;
    feed.is_asked().await;
    assert_eq!(output_price(&rig, "gpt-7").unwrap(), "$3");
}

#[tokio::test]
async fn a_fetched_map_cannot_make_a_model_nearly_free_or_stop_the_next_start() {
    let rig = Rig::configured(roomy(), json!({ "models": { "gpt-4o": { "min_output_tokens": 4000 } } })).await;
    let import = |map: Value| {
        let map = serde_json::from_str(&map.to_string()).unwrap();
        let held_back = rig.running.settings.current().import_unattended(map, rig.clock.now());
        rig.running.settings.reload_prices().unwrap();
        held_back.map_err(|error| format!("{error:#}"))
    };
    let held_back = import(json!({ "gpt-6.2-sol": entry(1e-9), "o3": entry(0.0), "gpt-6-luna": entry(4e-7) }));
    assert_eq!(held_back.unwrap(), ["gpt-6.2-sol", "o3"]);
    assert_eq!(["gpt-6.2-sol", "gpt-6-luna"].map(|model| output_price(&rig, model).unwrap()), ["$10", "$0.40"]);

    let mut free_all_day = entry(4e-7);
    free_all_day["off_peak_pricing"] = json!({ "output_cost_per_token": 0, "hours_utc": "00:00-24:00" });
    assert_eq!(import(json!({ "gpt-6-luna": free_all_day })).unwrap(), ["gpt-6-luna"]);

    let saved = || fs::read(rig.site.path("data/prices.json")).unwrap();
    let (before, mut short) = (saved(), entry(1e-5));
    short["max_output_tokens"] = 2000.into();
    assert!(import(json!({ "gpt-4o": short })).unwrap_err().contains("would no longer load"));
    assert!(import(json!({ "error": "try later" })).unwrap_err().contains("no usable price"));
    rig.pass_seconds(DAY);
    import(json!({ "gpt-6-luna": entry(4e-7) })).unwrap();
    assert_eq!(saved(), before);
}

#[tokio::test]
async fn the_import_command_fetches_the_url_and_never_shows_it() {
    let feed = Feed::start(404, &json!({}));
    let site = Arc::new(Site::new(roomy(), json!({ "prices_url": feed.url })).await);
    let import = async || {
        let site = site.clone();
        spawn_blocking(move || site.run("prices import")).await.unwrap()
    };
    let failed = import().await;
    assert!(failed.code == Some(1) && failed.stderr.contains("404") && !failed.stderr.contains("MARKER"), "{failed:?}");
    feed.answer(200, &json!({ "gpt-7": entry(2e-6) }));
    assert!(import().await.stdout.contains("gpt-7") && site.run("prices list").stdout.contains("gpt-7"));
    assert_eq!(Site::new(roomy(), json!({})).await.run("prices import").code, Some(2));
}

#[tokio::test]
async fn a_first_start_fetches_the_models_that_the_config_names() {
    let feed = Feed::start(200, &json!({ "gpt-7": entry(2e-6) }));
    let changes = json!({ "prices_url": feed.url, "models": { "next": { "base_model": "gpt-7" } } });
    let mut site = Site::new(roomy(), changes.clone()).await;
    let _server = site.serve().await;
    assert!(site.run("prices list").stdout.contains("next"));
    assert_eq!(Site::new(roomy(), changes).await.run_beside(&["prices", "import"]).await.code, Some(0));
}

#[tokio::test]
async fn a_stale_map_does_not_undo_an_announced_change() {
    let rig = Rig::start(roomy()).await;
    let map = json!({ "gemini/gemini-3.6-flash": {
        "litellm_provider": "gemini", "input_cost_per_token": 7.5e-7, "output_cost_per_token": 3.75e-6,
    } });
    let (map, settings) = (serde_json::from_str(&map.to_string()).unwrap(), rig.running.settings.current());
    assert_eq!(settings.import_unattended(map, rig.clock.now()).unwrap(), ["gemini/gemini-3.6-flash"]);
}
