//! Headless Chromium, used as a person would: by the words on the page.

use std::{env, process::Stdio};

use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines},
    process::{Child, ChildStdin, ChildStdout, Command},
};

use crate::{Api, node, text, within};

/// Each step waits for what it needs. While a dialog is open, steps look only inside it.
pub struct Browser {
    steps: ChildStdin,
    answers: Lines<BufReader<ChildStdout>>,
    _driver: Child,
}

impl Browser {
    /// For the admin at this URL.
    pub async fn start(url: &str) -> Self {
        let mut driver = Command::from(node(&["e2e/console/browser.js", url]));
        driver.envs(env::vars_os().filter(|(name, _)| name == "REMIT_SCREENSHOTS"));
        // It closes Chromium and exits when its input ends.
        let mut driver = driver.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let answers = BufReader::new(driver.stdout.take().unwrap()).lines();
        Self { steps: driver.stdin.take().unwrap(), answers, _driver: driver }
    }

    async fn step(&mut self, step: Value) -> Value {
        self.steps.write_all(format!("{step}\n").as_bytes()).await.unwrap();
        let answer = within(&step.to_string(), self.answers.next_line()).await.unwrap();
        let answer: Value = serde_json::from_str(&answer.expect("the browser exited")).unwrap();
        assert!(answer["error"].is_null(), "{step}: {}", text(&answer["error"]));
        answer["value"].clone()
    }

    /// Ends on the fleet.
    pub async fn sign_in(&mut self, caller: &Api) {
        self.open("/console/sign-in").await;
        self.fill("Token", &caller.token).await;
        self.click("Sign in").await;
    }

    /// A path, or a whole URL.
    pub async fn open(&mut self, path: &str) {
        self.step(json!(["open", path])).await;
    }

    /// Clicks the first button, link or summary with this name, and waits for what that loads.
    pub async fn click(&mut self, name: &str) {
        self.step(json!(["click", name])).await;
    }

    /// Types in the field whose label starts so, picks an option by its text, or ticks a box for `on`.
    pub async fn fill(&mut self, label: &str, value: &str) {
        self.step(json!(["fill", label, value])).await;
    }

    /// Presses a key, such as `Enter`, and waits for what that loads.
    pub async fn press(&mut self, key: &str) {
        self.step(json!(["press", key])).await;
    }

    pub async fn sees(&mut self, words: &str) {
        self.step(json!(["sees", words])).await;
    }

    /// Whether there is a button or link with this name, right now.
    pub async fn offers(&mut self, name: &str) -> bool {
        self.step(json!(["offers", name])).await == true
    }

    /// The text of the first element that a CSS selector finds, or a field's value.
    pub async fn read(&mut self, selector: &str) -> String {
        text(&self.step(json!(["read", selector])).await)
    }

    /// The page's path and query.
    pub async fn path(&mut self) -> String {
        text(&self.step(json!(["path"])).await)
    }

    /// Expects a refusal on the page, which excuses the failed request in the browser's console.
    pub async fn refused(&mut self, code: &str) {
        self.step(json!(["refused", code])).await;
    }

    /// Fails on any error in the browser's console so far, on a serious finding by axe in light or
    /// dark, on a page wider than a phone, and on an element with the class `injected`.
    /// With `REMIT_SCREENSHOTS` set, it saves pictures under this name in that folder.
    pub async fn inspect(&mut self, name: &str) {
        self.step(json!(["inspect", name])).await;
    }
}
