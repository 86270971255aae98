//! Making batches as an SDK does, and following them.

use serde_json::{Value, json};

use super::{Answer, Call, Client, eventually};

/// A change to the usual config, after which lines are sent as plain calls.
pub fn without_batch_api() -> Value {
    json!({ "providers": { "openai": { "batches": false } } })
}

fn request(model: &str, number: usize) -> Value {
    json!({ "model": model, "max_tokens": 100, "messages": [{ "role": "user", "content": format!("DOCUMENT-{number}") }] })
}

/// On the model `standard` it costs a cent, or half that in a slice.
pub fn chat_line(model: &str, number: usize) -> Value {
    json!({ "custom_id": format!("doc-{number}"), "method": "POST", "url": "/v1/chat/completions", "body": request(model, number) })
}

pub fn chat_lines(count: usize) -> String {
    (0..count).map(|number| format!("{}\n", chat_line("standard", number))).collect()
}

/// The body that creates one of Anthropic's batches.
pub fn message_requests(model: &str, count: usize) -> Value {
    let requests =
        (0..count).map(|number| json!({ "custom_id": format!("doc-{number}"), "params": request(model, number) }));
    json!({ "requests": Vec::from_iter(requests) })
}

/// A batch, and the user who follows it.
pub struct BatchOf {
    pub id: String,
    pub user: String,
    route: &'static str,
}

impl Client {
    pub fn upload(&self, text: &str) -> Call {
        let field = "--cut\r\nContent-Disposition: form-data; name=";
        let form = format!(
            "{field}\"file\"; filename=\"in.jsonl\"\r\n\r\n{text}\r\n{field}\"purpose\"\r\n\r\nbatch\r\n--cut--\r\n"
        );
        self.post("files", Value::Null).header("content-type", "multipart/form-data; boundary=cut").raw(&form)
    }

    /// The call that makes a batch of chat lines from an uploaded file.
    pub fn batch_from(&self, file: &Value) -> Call {
        self.post(
            "batches",
            json!({ "input_file_id": file, "endpoint": "/v1/chat/completions", "completion_window": "24h" }),
        )
    }

    pub async fn submit(&self, text: &str) -> BatchOf {
        self.submit_as("ada", text, |call| call).await
    }

    pub async fn submit_as(&self, user: &str, text: &str, change: impl Fn(Call) -> Call) -> BatchOf {
        let file = change(self.upload(text).user(user)).await.json();
        BatchOf::new(&change(self.batch_from(&file["id"]).user(user)).await, user, "batches")
    }

    pub async fn submit_messages(&self, body: Value) -> BatchOf {
        BatchOf::new(&self.post("messages/batches", body).await, "ada", "messages/batches")
    }

    pub async fn batch(&self, batch: &BatchOf) -> Value {
        self.get(&batch.path("")).user(&batch.user).await.json()
    }

    pub async fn batch_when(&self, batch: &BatchOf, awaited: &str, is_so: impl Fn(&Value) -> bool) -> Value {
        let mut seen = Value::Null;
        eventually(awaited, async || {
            // The admin route has no rate, and a clock that stands still would never refill the owner's.
            seen = self.administer(&format!("GET /admin/batches/{}", batch.id), Value::Null).await.json();
            is_so(&seen)
        })
        .await;
        seen
    }

    /// Resolves once what the batch waits for has these words in it. Gives the operators' view of it.
    pub async fn batch_waiting_for(&self, batch: &BatchOf, words: &str) -> Value {
        self.batch_when(batch, words, |seen| seen["waiting_for"].as_str().is_some_and(|text| text.contains(words)))
            .await
    }

    /// Its owner's view of it, once it has ended.
    pub async fn ended(&self, batch: &BatchOf) -> Value {
        self.batch_when(batch, "the batch to end", |seen| !seen["ended_at"].is_null()).await;
        self.batch(batch).await
    }

    pub async fn cancel(&self, batch: &BatchOf) -> Value {
        self.post(&batch.path("/cancel"), Value::Null).user(&batch.user).await.json()
    }

    /// All of its results once it has ended, answers first. It checks that each line has exactly one.
    pub async fn results(&self, batch: &BatchOf) -> Vec<Value> {
        let ended = self.ended(batch).await;
        let files = ["output_file_id", "error_file_id"].into_iter().filter_map(|name| ended[name].as_str());
        let of_anthropic = ended["results_url"].is_string().then(|| batch.path("/results"));
        let mut results: Vec<Value> = Vec::new();
        for path in files.map(|file| format!("files/{file}/content")).chain(of_anthropic) {
            results.extend(
                self.get(&path)
                    .user(&batch.user)
                    .await
                    .text
                    .lines()
                    .map(|line| serde_json::from_str::<Value>(line).unwrap()),
            );
        }
        let ids = std::collections::BTreeSet::from_iter(results.iter().map(|result| result["custom_id"].as_str()));
        let lines = self.batch_when(batch, "it", |_| true).await["lines"].take();
        assert_eq!((json!(ids.len()), json!(results.len())), (lines.clone(), lines));
        results
    }
}

impl BatchOf {
    fn new(created: &Answer, user: &str, route: &'static str) -> Self {
        let id = created.json()["id"].as_str().unwrap_or_else(|| panic!("{created:?}")).to_owned();
        Self { id, user: user.to_owned(), route }
    }

    pub fn path(&self, action: &str) -> String {
        format!("{}/{}{action}", self.route, self.id)
    }
}
