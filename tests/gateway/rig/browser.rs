//! A client of the dashboard that sends only a cookie, as a browser does.

use serde_json::Value;

use super::{Answer, Call, Client, between};

pub struct Browser<'a> {
    pub client: &'a Client,
    pub cookie: String,
}

impl<'a> Browser<'a> {
    pub fn new(client: &'a Client) -> Self {
        Self { client, cookie: String::new() }
    }

    /// With the first cookie that the answer sets.
    pub fn given(client: &'a Client, answer: &Answer) -> Self {
        let set = answer.header("set-cookie").unwrap_or_else(|| panic!("{answer:?}"));
        let (cookie, attributes) = set.split_once(';').unwrap();
        assert!(attributes.contains("HttpOnly"));
        Self { client, cookie: cookie.to_owned() }
    }

    pub async fn signed_in(client: &'a Client, token: &str) -> Self {
        let browser = Self::given(client, &Self::new(client).post("/sign-in", &[("token", token)]).await);
        assert!(!browser.cookie.contains(token));
        browser
    }

    pub fn get(&self, path: &str) -> Call {
        self.request(&format!("GET {path}"))
    }

    pub fn post(&self, path: &str, fields: &[(&str, &str)]) -> Call {
        let form = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
        self.request(&format!("POST {path}")).header("content-type", "application/x-www-form-urlencoded").raw(&form)
    }

    /// As the page at this path has it.
    pub async fn form_token(&self, path: &str) -> String {
        between(&self.get(path).await.text, "name=\"form_token\" value=\"", "\"").to_owned()
    }

    fn request(&self, request: &str) -> Call {
        self.client.admin(request, Value::Null).without_header("authorization").header("cookie", &self.cookie)
    }
}
