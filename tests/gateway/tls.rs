//! HTTPS on both listeners, and to a provider.

use std::fs;
use std::net::SocketAddr;
use std::process::Command;

use bytes::Bytes;
use http::Version;
use http_body_util::Full;
use serde_json::json;
use spendgate::config::TlsFiles;
use spendgate::gateway::{Server, Tls};
use spendgate::telemetry::Clock;
use tokio::net::TcpStream;

use crate::rig::*;

/// Writes `NAME.crt` and `NAME.key`, and returns a client that trusts only that certificate.
fn certify(site: &Site, name: &str) -> reqwest::Client {
    let words = format!(
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -subj /CN=test -out {name}.crt \
         -keyout {name}.key -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE"
    );
    let made = run(Command::new("openssl").args(words.split(' ')).current_dir(site.folder.path()));
    assert_eq!(made.code, Some(0), "{made:?}");
    spendgate::crypto::use_ring_for_tls();
    let trusted = reqwest::Certificate::from_pem(&fs::read(site.path(&format!("{name}.crt"))).unwrap()).unwrap();
    reqwest::Client::builder().no_proxy().tls_certs_only([trusted]).pool_max_idle_per_host(0).build().unwrap()
}

async fn is_answered(client: &reqwest::Client, address: SocketAddr, path: &str) -> bool {
    let answer = client.get(format!("https://{address}{path}")).bearer_auth(APP_KEY).send().await;
    answer.is_ok_and(|answer| answer.status() == 200)
}

#[tokio::test]
#[ignore = "needs openssl"]
async fn each_listener_has_its_certificate_and_a_reload_takes_only_a_sound_one() {
    let files = |name| json!({ "cert": format!("{name}.crt"), "key": format!("{name}.key") });
    let site = Site::new(roomy(), json!({ "tls": files("calls"), "admin": { "tls": files("admin") } })).await;
    let (app, operator) = (certify(&site, "calls"), certify(&site, "admin"));
    let saved_by_windows =
        format!("\u{feff}{}", fs::read_to_string(site.path("calls.crt")).unwrap().replace('\n', "\r\n"));
    fs::write(site.path("calls.crt"), saved_by_windows).unwrap();
    let mut rig = Rig::open(site, Clock::system()).await;
    let _never_shakes_hands = TcpStream::connect(rig.address).await.unwrap();

    let body = json!({ "model": "standard", "messages": [], "stream": true, "max_tokens": 100 }).to_string();
    let call = app.post(format!("https://{}/v1/chat/completions", rig.address)).bearer_auth(APP_KEY).body(body);
    let stream = call.send().await.unwrap();
    assert_eq!(stream.version(), Version::HTTP_2);
    assert!(stream.text().await.unwrap().ends_with("data: [DONE]\n\n"));
    assert!(is_answered(&operator, rig.admin_address, "/healthz").await);
    assert!(!is_answered(&app, rig.admin_address, "/healthz").await);
    assert!(rig.chat().try_send().await.is_err(), "plain HTTP is not served");

    let renewed = certify(&rig.site, "calls");
    rig.running.reload().await;
    assert!(is_answered(&renewed, rig.address, "/v1/models").await);
    assert!(!is_answered(&app, rig.address, "/v1/models").await);

    fs::copy(rig.site.path("admin.key"), rig.site.path("calls.key")).unwrap();
    rig.running.reload().await;
    assert!(is_answered(&renewed, rig.address, "/v1/models").await);
    let checked = rig.site.run("check");
    assert!(checked.code == Some(2) && checked.stderr.contains("calls.key"), "{checked:?}");

    rig.site.change_config(json!({ "admin": { "tls": null } }));
    rig.running.reload().await;
    assert!(is_answered(&operator, rig.admin_address, "/healthz").await, "a reload never turns TLS off");
}

#[tokio::test]
#[ignore = "needs openssl"]
async fn a_config_that_names_another_certificate_is_loaded_once_that_is_there() {
    let site = Site::new(roomy(), json!({ "tls": { "cert": "old.crt", "key": "old.key" } })).await;
    let old = certify(&site, "old");
    let mut rig = Rig::open(site, Clock::system()).await;
    rig.site.change_config(json!({ "tls": { "cert": "new.crt", "key": "new.key" } }));
    eventually("the refusal", async || rig.running.meter.metrics.failed_reloads.get() == 1).await;
    assert!(is_answered(&old, rig.address, "/v1/models").await);
    let new = certify(&rig.site, "new");
    eventually("the new certificate", async || is_answered(&new, rig.address, "/v1/models").await).await;
}

#[tokio::test]
async fn a_certificate_that_cannot_be_read_stops_the_start() {
    for (cert, reason) in [("missing.pem", "can't read it"), ("policy.yaml", "holds no certificate")] {
        let refused = Site::new(roomy(), json!({ "tls": { "cert": cert, "key": "key.pem" } })).await.run("serve");
        assert!(
            refused.code == Some(2) && refused.stderr.contains(cert) && refused.stderr.contains(reason),
            "{refused:?}"
        );
    }
}

#[tokio::test]
#[ignore = "needs openssl"]
async fn a_provider_that_offers_http2_is_spoken_to_in_it_unless_that_is_turned_off() {
    for (http2, version) in [(None, "HTTP/2.0"), (Some(false), "HTTP/1.1")] {
        let mut site = Site::new(roomy(), json!({})).await;
        certify(&site, "provider");
        let files = TlsFiles { cert: site.path("provider.crt"), key: site.path("provider.key") };
        let provider = Server::bind("127.0.0.1:0".parse().unwrap(), Tls::load(Some(&files)).unwrap()).unwrap();
        let base_url = format!("https://{}/v1", provider.address);
        site.change_config(json!({ "providers": { "openai": { "base_url": base_url, "http2": http2 } } }));
        let say_version = |request: http::Request<_>, _: &_| {
            let answer = json!({ "choices": [{ "message": { "content": format!("{:?}", request.version()) } }] });
            std::future::ready(http::Response::new(Full::new(Bytes::from(answer.to_string()))))
        };
        tokio::spawn(provider.run(say_version, std::future::pending()));

        let mut command = spendgate(site.folder.path());
        command.env("SSL_CERT_FILE", &files.cert);
        let mut gateway = site.launch(command);
        gateway.answers("/readyz").await;
        assert_eq!(gateway.chat().await.json()["choices"][0]["message"]["content"], version);
        let log = gateway.process.output();
        assert!(!log.contains(PROVIDER_KEY) && !log.contains("Say hello."), "{log}");
    }
}
