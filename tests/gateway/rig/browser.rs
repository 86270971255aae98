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

    /// As a page with a form has it.
    pub async fn form_token(&self) -> String {
        let own = self.get("/me").await;
        let page = if own.status == 200 { own } else { self.get("/policy").await };
        between(&page.text, "name=\"form_token\" value=\"", "\"").to_owned()
    }

    /// Posts a fresh form, and returns the page that it leads to.
    pub async fn send(&self, path: &str, fields: &[(&str, &str)]) -> Answer {
        let (form_token, once) = (self.form_token().await, fastrand::u64(..).to_string());
        self.follow(self.post(path, &[fields, &[("form_token", &form_token), ("once", &once)]].concat()).await).await
    }

    /// The page that a redirect leads to, with any notice that it carries. Any other answer is returned as it is.
    pub async fn follow(&self, answer: Answer) -> Answer {
        let Some(address) = answer.header("location") else { return answer };
        let notice = answer.header("set-cookie").map_or("", |cookie| between(cookie, "", ";"));
        Self { client: self.client, cookie: format!("{}; {notice}", self.cookie) }.get(address).await
    }

    /// A page's text, with the characters that HTML escapes put back.
    pub async fn read(&self, path: &str) -> String {
        let page = self.follow(self.get(path).await).await;
        assert_eq!(page.status, 200, "{path}: {}", page.text);
        page.unescaped()
    }

    fn request(&self, request: &str) -> Call {
        self.client.admin(request, Value::Null).without_header("authorization").header("cookie", &self.cookie)
    }
}

impl Answer {
    pub fn unescaped(&self) -> String {
        let escapes = [("&#39;", "'"), ("&#34;", "\""), ("&#60;", "<"), ("&#62;", ">"), ("&#38;", "&")];
        escapes.into_iter().fold(self.text.clone(), |text, (escape, letter)| text.replace(escape, letter))
    }

    /// Whether the page says that a change was made, or else why it wasn't.
    pub fn outcome(&self) -> Result<(), String> {
        match (self.status, self.text.contains("role=\"alert\"")) {
            (200, false) => Ok(()),
            _ => Err(between(&self.unescaped(), "role=\"alert\"", "</").to_owned()),
        }
    }
}
