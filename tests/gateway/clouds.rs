//! Each cloud's credentials, from the environment of the real binary to the request that the cloud gets.
//!
//! All credentials are made up, every server is on loopback, and metadata look-ups are off.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::{Value, json};

use crate::rig::*;

const CLAUDE: &str = "claude-sonnet-5";
const GPT: &str = "gpt-6-luna";
/// What the pinned `anthropic` package speaks. The gateway passes on its caller's version.
const SDKS_API_VERSION: &str = "2026-10-21";
const GOOGLE_SCOPE: &str = "https://www.googleapis.com/auth/cloud-platform";
const ENTRA_SCOPE: &str = "https://cognitiveservices.azure.com/.default";

/// A site with one cloud, and the variables that its gateway will have.
struct Setup {
    cloud: MockCloud,
    site: Site,
    variables: BTreeMap<&'static str, String>,
}

impl Setup {
    async fn new(provider: impl FnOnce(&str) -> Value) -> Self {
        let cloud = MockCloud::start();
        let models = json!({ CLAUDE: { "provider": "cloud" } });
        let site =
            Site::new(roomy(), json!({ "providers": { "cloud": provider(&cloud.url) }, "models": models })).await;
        let (home, proxy) = (site.folder.path().display().to_string(), cloud.url.clone());
        let setup = Self { cloud, site, variables: [("HOME", home), ("HTTPS_PROXY", proxy)].into() };
        setup.set("AWS_EC2_METADATA_DISABLED", "true").set("NO_GCE_CHECK", "true")
    }

    async fn bedrock() -> Self {
        Self::new(|url| json!({ "kind": "bedrock", "region": "us-east-1", "base_url": url })).await
    }

    async fn vertex() -> Self {
        Self::new(|url| json!({ "kind": "vertex", "project": "p", "region": "us-east5", "base_url": url })).await
    }

    /// `credential` is the one link of the chain that may be tried.
    async fn azure(credential: &str) -> Self {
        let mut setup = Self::new(|url| json!({ "kind": "azure", "base_url": format!("{url}/openai/v1") })).await;
        setup.site.change_config(json!({ "models": { GPT: { "provider": "cloud" } } }));
        let setup = setup.set("AZURE_TOKEN_CREDENTIALS", credential).set_url("AZURE_AUTHORITY_HOST", "");
        setup.set("AZURE_TENANT_ID", "acme").set("AZURE_CLIENT_ID", "gateway")
    }

    async fn aws_keys_in_variables() -> Self {
        let setup = Self::bedrock().await.set("AWS_ACCESS_KEY_ID", "hush-id");
        setup.set("AWS_SECRET_ACCESS_KEY", "hush-key").set("AWS_SESSION_TOKEN", "hush/session+token=")
    }

    async fn google_file(file: impl FnOnce(&str) -> Value) -> Self {
        let setup = Self::vertex().await;
        let text = format!("{:#}", file(&setup.cloud.url));
        setup.set_file("GOOGLE_APPLICATION_CREDENTIALS", &text)
    }

    async fn client_secret() -> Self {
        Self::azure("EnvironmentCredential").await.set("AZURE_CLIENT_SECRET", "hush~secret&=")
    }

    async fn federated_token() -> Self {
        Self::azure("WorkloadIdentityCredential").await.set_file("AZURE_FEDERATED_TOKEN_FILE", "hush-assertion")
    }

    fn set(mut self, name: &'static str, value: &str) -> Self {
        self.variables.insert(name, value.to_owned());
        self
    }

    /// Points a variable at a path on the mock.
    fn set_url(self, name: &'static str, path: &str) -> Self {
        let url = format!("{}{path}", self.cloud.url);
        self.set(name, &url)
    }

    /// Points a variable at a file with this text.
    fn set_file(self, name: &'static str, text: &str) -> Self {
        let path = self.site.path(name);
        self.write(name, text).set(name, path.to_str().unwrap())
    }

    /// Writes a file in the home folder.
    fn write(self, name: &str, text: &str) -> Self {
        fs::create_dir_all(self.site.path(name).parent().unwrap()).unwrap();
        fs::write(self.site.path(name), text).unwrap();
        self
    }

    async fn serve(&mut self) -> Server {
        let mut command = spendgate(self.site.folder.path());
        command.envs(&self.variables);
        let mut server = self.site.launch(command);
        server.answers("/readyz").await;
        server
    }

    /// What the cloud gets for a call that succeeds.
    async fn sent_for(&self, call: Call) -> Received {
        let answer = call.await;
        assert_eq!(answer.status, 200, "{}\n{}", answer.text, self.log());
        self.cloud.model_calls().pop().unwrap()
    }

    /// Starts a gateway, and returns what the cloud gets for one call.
    async fn first_call(&mut self) -> Received {
        let mut server = self.serve().await;
        let sent = self.sent_for(server.messages().model(CLAUDE)).await;
        self.assert_no_secret_was_kept(&mut server).await;
        sent
    }

    /// Starts a gateway that can't get credentials, and checks that it logs this cause.
    async fn fails_because(mut self, cause: &str) {
        self.site.change_config(json!({ "providers": { "cloud": { "retry": { "attempts": 1 } } } }));
        let mut server = self.serve().await;
        let answer = server.messages().model(CLAUDE).await;
        assert!(answer.status >= 500 && !answer.text.contains(SECRET), "{} {}", answer.status, answer.text);
        self.assert_no_secret_was_kept(&mut server).await;
        assert!(self.log().contains(cause), "no {cause:?} in {}", self.log());
        assert!(self.cloud.model_calls().is_empty());
    }

    fn log(&self) -> String {
        fs::read_to_string(self.site.path("output.txt")).unwrap()
    }

    /// Stops the gateway, so that all it has to write is written.
    async fn assert_no_secret_was_kept(&self, server: &mut Server) {
        server.process.stop_with("TERM").await;
        for file in
            self.site.files_in("data").into_iter().chain(["output.txt", "cost.jsonl"].map(|it| self.site.path(it)))
        {
            let text = String::from_utf8_lossy(&fs::read(&file).unwrap_or_default()).into_owned();
            let leak = text.lines().find(|line| line.contains(SECRET) || line.contains("PRIVATE KEY"));
            assert_eq!(leak, None, "{}", file.display());
        }
    }
}

fn service_account(url: &str) -> Value {
    json!({
        "type": "service_account", "project_id": "p", "private_key_id": "key-1", "private_key": MADE_UP_KEY,
        "client_email": "gateway@p.iam.gserviceaccount.com", "token_uri": format!("{url}/token"),
    })
}

fn authorized_user(url: &str) -> Value {
    json!({
        "type": "authorized_user", "client_id": "gcloud", "client_secret": "hush-secret", "refresh_token": "hush/refresh",
        "quota_project_id": "payer", "token_uri": format!("{url}/token"),
    })
}

/// The header and claims of the JWT in a token request. Its times are replaced by their difference.
fn assertion_in(request: &Received) -> [Value; 2] {
    let jwt = request.form().remove("assertion").unwrap();
    let part = |index| BASE64_URL_SAFE_NO_PAD.decode(jwt.split('.').nth(index).unwrap().trim_end_matches('=')).unwrap();
    let [header, mut claims] = [0, 1].map(|index| serde_json::from_slice::<Value>(&part(index)).unwrap());
    let [issued, expires] = ["iat", "exp"].map(|name| claims.as_object_mut().unwrap().remove(name).unwrap());
    claims["seconds"] = (expires.as_i64().unwrap() - issued.as_i64().unwrap()).into();
    [header, claims]
}

fn key_id_in(request: &Received) -> &str {
    between(request.header("authorization").unwrap(), "AWS4-HMAC-SHA256 Credential=", "/")
}

#[tokio::test]
async fn aws_keys_in_variables_sign_a_call_with_their_session_token() {
    let sent = Setup::aws_keys_in_variables().await.first_call().await;
    assert_eq!((sent.path.as_str(), key_id_in(&sent)), ("/anthropic/v1/messages", "hush-id"));
    assert!(sent.headers["authorization"].contains("/us-east-1/bedrock/aws4_request"));
    assert_eq!(sent.header("x-amz-security-token"), Some("hush/session+token="));
    let signed: Vec<_> = between(&sent.headers["authorization"], "SignedHeaders=", ",").split(';').collect();
    assert!(["host", "x-amz-date", "x-amz-security-token"].iter().all(|name| signed.contains(name)), "{signed:?}");
    assert_eq!(sent.header("x-api-key"), None);
}

#[tokio::test]
async fn an_aws_profile_gives_its_keys_or_those_of_its_process_or_its_role() {
    let keys = "[default]\naws_access_key_id = hush-default-id\naws_secret_access_key = hush-key\n\
        [team]\r\naws_access_key_id = hush-team-id\r\naws_secret_access_key = hush-key\r\n";
    let config = "[profile helper]\ncredential_process = /bin/cat keys.json\n\
        [profile role]\nrole_arn = arn:aws:iam::123456789012:role/gateway\nsource_profile = team\n";
    for profile in ["default", "team", "helper", "role"] {
        let setup = Setup::bedrock().await.write(".aws/credentials", keys).write(".aws/config", config);
        let setup = setup.write("keys.json", &aws_keys("helper").to_string()).set("PATH", "/bin");
        let mut setup = setup.set_url("AWS_ENDPOINT_URL_STS", "/aws-sts").set("AWS_PROFILE", profile);
        assert_eq!(key_id_in(&setup.first_call().await), format!("hush-{profile}-id"));
    }
}

#[tokio::test]
async fn a_web_identity_or_a_container_gives_an_aws_role() {
    let setup = Setup::bedrock().await.set_file("AWS_WEB_IDENTITY_TOKEN_FILE", "hush-identity");
    let setup = setup.set("AWS_ROLE_ARN", "arn:aws:iam::123456789012:role/gateway");
    let mut setup = setup.set_url("AWS_ENDPOINT_URL_STS", "/aws-sts");
    assert_eq!(setup.first_call().await.header("x-amz-security-token"), Some("hush-role-session"));
    assert_eq!(setup.cloud.token_requests()[0].form()["WebIdentityToken"], "hush-identity");

    let mut setup = Setup::bedrock().await.set_url("AWS_CONTAINER_CREDENTIALS_FULL_URI", "/aws-container");
    assert_eq!(key_id_in(&setup.first_call().await), "hush-role-id");
}

#[tokio::test]
async fn a_google_service_account_trades_a_signed_assertion_for_one_token() {
    let mut setup = Setup::google_file(service_account).await;
    let server = setup.serve().await;
    eventually("a token to be fetched before any call", async || !setup.cloud.token_requests().is_empty()).await;
    for _ in 0..3 {
        let sent = setup.sent_for(server.messages().model(CLAUDE)).await;
        assert_eq!(
            (sent.header("authorization"), sent.header("x-goog-user-project")),
            (Some("Bearer hush-token-1"), None)
        );
    }
    let [request] = &setup.cloud.token_requests()[..] else { panic!("one token serves every call") };
    assert_eq!(request.form()["grant_type"], "urn:ietf:params:oauth:grant-type:jwt-bearer");
    let [header, claims] = assertion_in(request);
    assert_eq!((&header["kid"], &claims["scope"]), (&json!("key-1"), &json!(GOOGLE_SCOPE)));
}

#[tokio::test]
async fn gclouds_login_is_found_and_names_its_quota_project() {
    let setup = Setup::vertex().await;
    let saved_by_windows = format!("\u{feff}{:#}", authorized_user(&setup.cloud.url)).replace('\n', "\r\n");
    let mut setup = setup.write(".config/gcloud/application_default_credentials.json", &saved_by_windows);
    let sent = setup.first_call().await;
    assert_eq!(sent.header("authorization"), Some("Bearer hush-token-1"));
    assert_eq!(sent.header("x-goog-user-project"), Some("payer"));
    assert_eq!(setup.cloud.token_requests()[0].form()["refresh_token"], "hush/refresh");
}

fn external_account(url: &str) -> Value {
    json!({
        "type": "external_account", "token_url": format!("{url}/google-sts"), "credential_source": { "file": "subject" },
        "audience": "//iam.googleapis.com/projects/1/locations/global/workloadIdentityPools/pool/providers/oidc",
        "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
    })
}

#[tokio::test]
async fn a_google_external_account_exchanges_its_subject_token() {
    let mut setup = Setup::google_file(external_account).await.write("subject", "hush-subject");
    assert_eq!(setup.first_call().await.header("authorization"), Some("Bearer hush-token-1"));
    let form = setup.cloud.token_requests()[0].form();
    assert_eq!((form["subject_token"].as_str(), form["scope"].as_str()), ("hush-subject", GOOGLE_SCOPE));
}

#[tokio::test]
async fn an_entra_client_secret_serves_both_of_azures_apis() {
    let mut setup = Setup::client_secret().await;
    let server = setup.serve().await;
    for call in [server.chat().model(GPT), server.messages().model(CLAUDE)] {
        let sent = setup.sent_for(call).await;
        assert_eq!(sent.header("authorization"), Some("Bearer hush-token-1"));
        assert_eq!((sent.header("api-key"), sent.header("x-api-key")), (None, None));
    }
    let [request] = &setup.cloud.token_requests()[..] else { panic!("one token serves every call") };
    assert_eq!(request.path, "/acme/oauth2/v2.0/token");
    let expected = json!({
        "grant_type": "client_credentials", "client_id": "gateway", "client_secret": "hush~secret&=", "scope": ENTRA_SCOPE,
    });
    assert_eq!(json!(request.form()), expected);
}

#[tokio::test]
async fn app_service_gives_a_managed_identity() {
    let setup = Setup::azure("ManagedIdentityCredential").await.set("IDENTITY_HEADER", "hush-header");
    let mut setup = setup.set_url("IDENTITY_ENDPOINT", "/app-service");
    assert_eq!(setup.first_call().await.header("authorization"), Some("Bearer hush-token-1"));
    assert_eq!(setup.cloud.token_requests()[0].header("x-identity-header"), Some("hush-header"));
}

#[tokio::test]
async fn a_token_is_renewed_with_no_call_and_with_the_federated_file_as_it_is_then() {
    let mut setup = Setup::federated_token().await;
    setup.cloud.behave(Behaviour { token_seconds: Some(1), ..<_>::default() });
    let server = setup.serve().await;
    let has_sent = |assertion| setup.cloud.token_requests().iter().any(|it| it.form()["client_assertion"] == assertion);
    eventually("the first assertion", async || has_sent("hush-assertion")).await;
    fs::write(setup.site.path("AZURE_FEDERATED_TOKEN_FILE"), "hush-rotated").unwrap();
    eventually("the rotated assertion", async || has_sent("hush-rotated")).await;
    let token = async || setup.sent_for(server.chat().model(GPT)).await.headers["authorization"].clone();
    eventually("calls to have a new token", async || token().await != "Bearer hush-token-1").await;
}

#[tokio::test]
async fn a_refused_token_is_replaced() {
    let mut setup = Setup::google_file(service_account).await;
    let mut server = setup.serve().await;
    setup.cloud.behave(Behaviour { model_fails_with: Some(401), ..<_>::default() });
    let answer = server.messages().model(CLAUDE).await;
    assert!(answer.status >= 500 && !answer.text.contains(SECRET), "{} {}", answer.status, answer.text);
    setup.cloud.behave(Behaviour::default());
    let token = || setup.cloud.model_calls().pop().unwrap().headers["authorization"].clone();
    let is_served = async || server.messages().model(CLAUDE).status().await == 200;
    eventually("a call with the next token", async || is_served().await && token() == "Bearer hush-token-2").await;
    setup.assert_no_secret_was_kept(&mut server).await;
}

#[tokio::test]
async fn a_clouds_error_reaches_the_caller_without_our_credentials() {
    for mut setup in [Setup::aws_keys_in_variables().await, Setup::client_secret().await] {
        setup.cloud.behave(Behaviour { model_fails_with: Some(400), ..<_>::default() });
        let mut server = setup.serve().await;
        let answer = server.messages().model(CLAUDE).await;
        assert_eq!(answer.status, 400);
        assert!(answer.text.contains("[redacted]") && !answer.text.contains(SECRET), "{}", answer.text);
        setup.assert_no_secret_was_kept(&mut server).await;
    }
}

#[tokio::test]
async fn calls_fail_unbilled_while_the_token_server_is_down_and_work_once_it_is_back() {
    let mut setup = Setup::client_secret().await;
    setup.site.change_config(json!({ "providers": { "cloud": { "retry": { "attempts": 1 } } } }));
    setup.cloud.behave(Behaviour { token_server_fails_with: Some(503), ..<_>::default() });
    let server = setup.serve().await;
    assert!(server.chat().model(GPT).status().await >= 500);
    assert_eq!(server.budget("monthly").await["used"], 0);
    assert_eq!(server.chat().status().await, 200, "other providers are not held up");
    setup.cloud.behave(Behaviour::default());
    eventually("calls to work", async || server.chat().model(GPT).status().await == 200).await;
}

#[tokio::test]
async fn a_token_servers_refusal_is_logged_without_what_it_repeats() {
    let container = Setup::bedrock().await.set_url("AWS_CONTAINER_CREDENTIALS_FULL_URI", "/aws-container");
    let cases = [
        (Setup::client_secret().await, "from the client secret: the token server answered 401 (invalid_client)"),
        (Setup::google_file(authorized_user).await, "the token server answered 401 (invalid_client)"),
        (Setup::google_file(external_account).await.write("subject", "hush"), "answered 401 (invalid_client)"),
        (container.set("AWS_CONTAINER_AUTHORIZATION_TOKEN", "hush"), "No AWS credentials came from the container"),
    ];
    for (setup, cause) in cases {
        setup.cloud.behave(Behaviour { token_server_fails_with: Some(401), ..<_>::default() });
        setup.fails_because(cause).await;
    }
}

#[tokio::test]
async fn wrong_aws_credentials_give_their_cause() {
    Setup::bedrock().await.fails_because("Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY").await;
    Setup::bedrock().await.set("AWS_PROFILE", "tema").fails_because("AWS_PROFILE names no profile").await;
    Setup::aws_keys_in_variables().await.set("AWS_ACCESS_KEY_ID", "hush\nid").fails_because("a line break").await;
    for (file, cause) in [
        ("[default]\naws_access_key_id = hush-id\naws_secret_access_key hush-key\n", "on line 3"),
        ("[default]\naws_access_key_id = 'hush-id'\naws_secret_access_key = hush-key\n", "holds a quote"),
        ("[default]\naws_access_key_id = hush-id\n", "the profile `default`: its settings are incomplete"),
        ("[default]\ncredential_process = echo hush-key >&2 && false\n", "its `credential_process` failed"),
        ("[default]\ncredential_process = echo hush-key\n", "its `credential_process` printed no credentials"),
    ] {
        Setup::bedrock().await.set("PATH", "/bin").write(".aws/credentials", file).fails_because(cause).await;
    }
}

#[tokio::test]
async fn wrong_google_credentials_give_their_cause() {
    const FILE: &str = "GOOGLE_APPLICATION_CREDENTIALS";
    Setup::vertex().await.fails_because("No Google credentials were found").await;
    Setup::vertex().await.set(FILE, r#"{"private_key": "hush"}"#).fails_because("it could not be read").await;
    Setup::vertex().await.set_file(FILE, "{\n\"private_key\": hush }").fails_because("not valid JSON at line 2").await;
    for (field, value, cause) in [
        ("type", json!("hush"), "its `type` is not a known kind"),
        ("type", json!("external_account"), "a field that its `type` needs is missing"),
        ("client_email", json!(["hush"]), "its `client_email` is missing or is not text"),
        ("private_key", json!(MADE_UP_KEY.replacen("MII", "hush", 1)), "its `private_key` is not an RSA key"),
        ("token_uri", json!(format!("http://{}/hush", free_address())), "refused the connection"),
    ] {
        let setup = Setup::google_file(|url| {
            let mut file = service_account(url);
            file[field] = value;
            file
        });
        setup.await.fails_because(cause).await;
    }
}

#[tokio::test]
async fn wrong_entra_credentials_give_their_cause() {
    for (name, value, cause) in [
        ("AZURE_TENANT_ID", "", "AZURE_TENANT_ID is not set"),
        ("AZURE_TENANT_ID", "hush~secret", "AZURE_TENANT_ID is not a tenant's id"),
        ("AZURE_AUTHORITY_HOST", "ftp://127.0.0.1/hush", "AZURE_AUTHORITY_HOST is not an https URL"),
        ("AZURE_TOKEN_CREDENTIALS", "hush", "AZURE_TOKEN_CREDENTIALS is not a known choice"),
    ] {
        Setup::client_secret().await.set(name, value).fails_because(cause).await;
    }
    let missing = Setup::federated_token().await.set("AZURE_FEDERATED_TOKEN_FILE", "hush");
    missing.fails_because("from AZURE_FEDERATED_TOKEN_FILE: a file that it names does not exist").await;
}

impl Setup {
    /// Runs `tests/sdk/cloud_clients.py` with the gateway's variables, and returns what it prints.
    async fn python(&self, task: &str) -> String {
        let mut command = Command::new("python3");
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).envs(&self.variables);
        command.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/sdk/cloud_clients.py"));
        command.args([task, &self.cloud.url]).current_dir(self.site.folder.path());
        let finished = tokio::task::spawn_blocking(move || run(&mut command)).await.unwrap();
        assert_eq!(finished.code, Some(0), "{}{}", finished.stdout, finished.stderr);
        finished.stdout
    }

    /// Has the gateway and then the official SDK make a plain call and a streamed one, which must agree. Returns the
    /// last token request of each, ours first.
    async fn compare_with(&mut self, client: &str) -> [Option<Received>; 2] {
        let server = self.serve().await;
        let call = || server.messages().model(CLAUDE).header("anthropic-version", SDKS_API_VERSION);
        let ours = [self.sent_for(call()).await, self.sent_for(call().stream()).await];
        let our_token_request = self.cloud.token_requests().pop();
        let tokens_before = self.cloud.token_requests().len();
        drop(server);

        self.python(client).await;
        let theirs = self.cloud.model_calls().split_off(ours.len());
        assert_eq!(theirs.len(), ours.len());
        let essentials = |call: &Received| {
            let headers = ["host", "content-type", "x-amz-security-token", "x-api-key", "api-key"];
            let scheme = call.headers["authorization"].split(' ').next();
            // Vertex reads the version from the body.
            let version = call.header("anthropic-version");
            json!([call.method, call.path, scheme, version, headers.map(|name| call.header(name)), call.json()])
        };
        for (ours, theirs) in ours.iter().zip(&theirs) {
            assert_eq!(essentials(ours), essentials(theirs));
        }
        [our_token_request, self.cloud.token_requests().split_off(tokens_before).pop()]
    }
}

/// `except` names the fields of the form to leave out.
fn token_request_essentials(request: &Received, except: &[&str]) -> Value {
    let mut form = request.form();
    form.retain(|name, _| !except.contains(&name.as_str()));
    json!([request.method, request.path, request.header("content-type"), form])
}

#[tokio::test]
#[ignore = "needs `python3` with the packages in tests/sdk/requirements.txt"]
async fn botocore_computes_our_signatures() {
    let mut setup = Setup::aws_keys_in_variables().await;
    let headers = json!({ "x-team": "two  spaces" });
    let base_url = format!("{}/a%20b", setup.cloud.url);
    setup.site.change_config(json!({ "providers": { "cloud": { "base_url": base_url, "headers": headers } } }));
    let server = setup.serve().await;
    for prompt in ["Grüß dich.", &"A long prompt. ".repeat(20_000)] {
        setup.sent_for(server.messages().model(CLAUDE).prompt(prompt)).await;
    }
    let calls = setup.cloud.model_calls();
    let signatures = setup.write("calls.json", &json!(calls).to_string()).python("sign").await;
    let ours: Vec<_> = calls.iter().map(|call| &call.headers["authorization"]).collect();
    assert_eq!(signatures.lines().collect::<Vec<_>>(), ours);
}

#[tokio::test]
#[ignore = "needs `python3` with the packages in tests/sdk/requirements.txt"]
async fn a_call_to_bedrock_is_the_official_clients() {
    let token_requests = Setup::aws_keys_in_variables().await.compare_with("bedrock").await;
    assert!(token_requests.iter().all(Option::is_none));
}

#[tokio::test]
#[ignore = "needs `python3` with the packages in tests/sdk/requirements.txt"]
async fn calls_to_vertex_and_their_token_requests_are_the_official_clients() {
    let mut setup = Setup::google_file(service_account).await;
    let [ours, theirs] = setup.compare_with("vertex").await.map(Option::unwrap);
    assert_eq!(token_request_essentials(&ours, &["assertion"]), token_request_essentials(&theirs, &["assertion"]));
    assert_eq!(assertion_in(&ours), assertion_in(&theirs));
    let verdict = setup.write("assertion.jwt", &ours.form()["assertion"]).python("verify").await;
    assert_eq!(verdict.trim(), "gateway@p.iam.gserviceaccount.com");

    let [ours, theirs] = Setup::google_file(authorized_user).await.compare_with("vertex").await.map(Option::unwrap);
    assert_eq!(token_request_essentials(&ours, &[]), token_request_essentials(&theirs, &[]));
}

#[tokio::test]
#[ignore = "needs `python3` with the packages in tests/sdk/requirements.txt"]
async fn calls_to_azure_and_their_token_requests_are_the_official_clients() {
    for mut setup in [Setup::client_secret().await, Setup::federated_token().await] {
        let [ours, theirs] = setup.compare_with("foundry").await.map(Option::unwrap);
        // MSAL also asks for a description of the account, which a gateway has no use for.
        assert_eq!(token_request_essentials(&ours, &[]), token_request_essentials(&theirs, &["client_info"]));
    }
}
