//! A program that is signed in to the console.

use http::Method;
use reqwest::Url;

use crate::{Api, Reply};

#[derive(Clone)]
pub struct Visitor {
    /// Sends the session's cookie, and nothing else.
    pub pages: Api,
    /// What a post must carry in `x-csrf-token`.
    pub proof: String,
}

impl Visitor {
    pub async fn sign_in(caller: &Api) -> Self {
        let nobody = Self::anonymous(&caller.url);
        let reply = nobody.post("/console/sign-in", &[("token", &caller.token)]).await;
        let cookie = reply.header("set-cookie").unwrap_or_else(|| panic!("{reply:?}"));
        let pages = nobody.pages.with_header("cookie", cookie.split(';').next().unwrap());
        let page = pages.get("/console").await.text();
        let proof = page.split(r#""x-csrf-token": ""#).nth(1).unwrap().split('"').next().unwrap();
        Self { pages, proof: proof.into() }
    }

    pub fn anonymous(url: &str) -> Self {
        Self { pages: Api::new(url, ""), proof: String::new() }
    }

    pub async fn get(&self, path: &str) -> Reply {
        self.pages.get(path).await
    }

    /// Posts a form as a page would.
    pub async fn post(&self, path: &str, fields: &[(&str, &str)]) -> Reply {
        let request = (self.pages.request(Method::POST, path))
            .header("hx-request", "true")
            .header("x-csrf-token", &self.proof)
            .header("content-type", "application/x-www-form-urlencoded");
        let encoded = Url::parse_with_params("form:", fields).unwrap();
        Reply::of(request.body(encoded.query().unwrap_or_default().to_owned())).await
    }
}
