//! Sign-in through a real identity provider.

use std::{collections::BTreeMap, fs, path::PathBuf};

use remit_control::Role;
use remit_tests::{
    Api, Browser, Process, Remit, Reply, Server, free_address, node, remit, run, text,
};
use reqwest::Url;
use serde_json::{Value, json};

const SECRET: &str = "the client's secret";
const GROUPS: &str = "it=admin;CN=Risk,OU=Bank=reviewer,operator;pay=payments:developer";
const RISK: &str = "CN=Risk,OU=Bank";
const START: &str = "/console/oidc/start";

/// A provider, and an admin replica that trusts it.
struct Federation {
    admin: Server,
    provider: Process,
    issuer: Url,
    accounts: PathBuf,
    remit: Remit,
}

impl Federation {
    async fn start(accounts: Value) -> Self {
        let (remit, address) = (Remit::start().await, free_address());
        // Under another name than admin's, a browser takes it for another site.
        let issuer = format!("http://localhost:{}", free_address().port());
        let (public, file) = (format!("http://{address}"), remit.dir.path().join("accounts.json"));
        let callback = format!("{public}/console/oidc/callback");
        let script = ["e2e/console/oidc_provider.js", &issuer, &callback, file.to_str().unwrap()];
        let provider = Process::spawn(node(&script));
        let admin = Server::start(admin_command(&remit, &public, &issuer), address).await;
        let mut all =
            Self { admin, provider, issuer: issuer.parse().unwrap(), accounts: file, remit };
        all.set(accounts);
        all.provider_listens().await;
        all
    }

    async fn provider_listens(&mut self) {
        self.provider.listening(([127, 0, 0, 1], self.issuer.port().unwrap()).into()).await;
    }

    fn set(&self, accounts: Value) {
        fs::write(&self.accounts, accounts.to_string()).unwrap();
    }

    /// Signs in at the provider, and gives the URL that it sends the browser back to.
    async fn authorize(&self, browser: &mut Client, start: &str, account: &str) -> Url {
        let form = browser.open(format!("{}{start}", self.admin.url).parse().unwrap()).await.0;
        let mut url = form.join(&format!("?account={account}")).unwrap();
        while url.port() == self.issuer.port() {
            url = url.join(browser.get(&url).await.header("location").unwrap()).unwrap();
        }
        url
    }

    /// Gives the browser, and the page that it ends on.
    async fn sign_in_at(&self, start: &str, account: &str) -> (Client, Reply) {
        let mut browser = Client::default();
        let callback = self.authorize(&mut browser, start, account).await;
        let page = browser.open(callback).await.1;
        (browser, page)
    }

    async fn sign_in(&self, account: &str) -> Client {
        let (mut browser, page) = self.sign_in_at(START, account).await;
        assert!(self.knows(&mut browser).await, "{page:?}");
        browser
    }

    async fn refused(&self, account: &str, status: u16, words: &str) {
        let (mut browser, page) = self.sign_in_at(START, account).await;
        assert!(page.status == status && page.text().contains(words), "{account}: {page:?}");
        assert!(!self.knows(&mut browser).await, "{account}");
    }

    /// Whether the browser has a session.
    async fn knows(&self, browser: &mut Client) -> bool {
        browser.get(&format!("{}/console/inbox", self.admin.url).parse().unwrap()).await.status
            == 200
    }

    /// The name and roles of everyone who has signed in, by subject.
    async fn people(&self) -> Value {
        let principals = self.remit.auditor.get("/v1/principals").await.ok();
        let person = |one: &Value| {
            let subject = one["identity"]["subject"].as_str()?.to_owned();
            Some((subject, json!([one["name"], one["roles"]])))
        };
        principals["items"].as_array().unwrap().iter().filter_map(person).collect()
    }
}

fn admin_command(on: &Remit, public: &str, issuer: &str) -> std::process::Command {
    let mut command = remit(&["admin", "--public-url", public, "--oidc-issuer", issuer]);
    command.args(["--oidc-client-id", "remit"]).current_dir(&on.dir);
    command.env("REMIT_DATABASE_URL", &on.database.url).env("REMIT_OIDC_GROUPS", GROUPS);
    command.env("REMIT_OIDC_CLIENT_SECRET", SECRET);
    command
}

/// As much of a browser as signing in needs: cookies, by host and name.
#[derive(Clone, Default)]
struct Client(BTreeMap<String, BTreeMap<String, String>>);

impl Client {
    async fn get(&mut self, url: &Url) -> Reply {
        let jar = self.0.entry(url.host_str().unwrap().into()).or_default();
        let cookies = Vec::from_iter(jar.iter().map(|(name, value)| format!("{name}={value}")));
        let reply =
            Api::new(url.as_str(), "").with_header("cookie", &cookies.join("; ")).get("").await;
        for cookie in reply.headers.get_all("set-cookie") {
            let pair = cookie.to_str().unwrap().split(';').next().unwrap();
            match pair.split_once('=').unwrap() {
                (name, "") => jar.remove(name),
                (name, value) => jar.insert(name.into(), value.into()),
            };
        }
        reply
    }

    /// Follows redirects.
    async fn open(&mut self, mut url: Url) -> (Url, Reply) {
        loop {
            let reply = self.get(&url).await;
            let Some(location) = reply.header("location") else { return (url, reply) };
            url = url.join(location).unwrap();
        }
    }
}

fn ada(groups: &[&str]) -> Value {
    json!({"ada": {"email": "ada@example.com", "email_verified": true, "groups": groups}})
}

#[tokio::test]
async fn each_sign_in_sets_the_roles_and_a_change_is_audited() {
    let all = Federation::start(ada(&[RISK, "choir"])).await;
    let mut first = all.sign_in("ada").await;
    all.sign_in("ada").await;
    assert_eq!(all.people().await, json!({"ada": ["ada@example.com", ["reviewer", "operator"]]}));

    let path = "/v1/principals/ada@example.com";
    let edit = all.remit.admin.patch(path, json!({"roles": ["governance"]})).await;
    edit.refused(409, "roles_from_provider");
    let token = all.remit.admin.post(&format!("{path}/tokens"), json!({})).await.ok();
    let command_line = Api::new(&all.remit.url, &text(&token["token"]));

    all.set(json!({"ada": {"email": "lovelace@example.com", "groups": ["it"]}}));
    all.sign_in("ada").await;
    assert_eq!(all.people().await, json!({"ada": ["ada@example.com", ["admin"]]}));
    command_line.get("/v1/applications").await.ok();

    all.set(ada(&["choir"]));
    all.refused("ada", 403, "none of your groups has a role").await;
    assert!(!all.knows(&mut first).await);
    command_line.get("/v1/applications").await.refused(401, "unauthenticated");

    let audit =
        all.remit.auditor.get("/v1/audit?action=principal.updated&outcome=allow").await.ok();
    let changes = audit["items"].as_array().unwrap().iter();
    let roles = Value::from_iter(changes.map(|entry| entry["detail"]["after"]["roles"].clone()));
    assert_eq!(roles, json!([["admin"], []]));

    all.set(ada(&["it"]));
    let mut back = all.sign_in("ada").await;
    all.remit.admin.patch(path, json!({"disabled": true})).await.ok();
    assert!(!all.knows(&mut back).await);
    all.refused("ada", 403, "An administrator has disabled").await;
}

#[tokio::test]
async fn a_name_never_makes_someone_an_existing_principal() {
    let all = Federation::start(json!({
        "1": {"preferred_username": "admin", "groups": [RISK]},
        "2": {"email": "ada@example.com", "email_verified": true, "groups": RISK},
        "3": {"email": "owner@example.com", "email_verified": false, "groups": [RISK]},
        "4": {"preferred_username": "platform/\u{202e}<system>", "groups": [RISK]},
        "5": {"id_token": {"groups": [RISK], "email": "eve@example.com", "email_verified": true}},
    }))
    .await;
    all.remit.person("ada@example.com", &[Role::Governance]).await;
    let starts =
        ["admin (", "ada@example.com (", "owner@example.com (", "platformsystem (", "eve@"];
    for (subject, start) in ["1", "2", "3", "4", "5"].into_iter().zip(starts) {
        all.sign_in(subject).await;
        let person = &all.people().await[subject];
        assert!(text(&person[0]).starts_with(start), "{person}");
        assert_eq!(person[1], json!(["reviewer", "operator"]));
    }
    let earlier = all.remit.auditor.get("/v1/principals/ada@example.com").await.ok();
    assert_eq!(earlier["roles"], json!(["governance"]));
}

#[tokio::test]
async fn someone_in_several_projects_chooses_one() {
    let all = Federation::start(ada(&["it", "pay"])).await;
    let payments = all.remit.admin.post("/v1/projects", json!({"name": "payments"})).await.ok();
    let (mut browser, page) = all.sign_in_at(START, "ada").await;
    assert!(page.text().contains("project=default") && page.text().contains("project=payments"));
    assert!(!all.knows(&mut browser).await);

    let (mut browser, _) = all.sign_in_at(&format!("{START}?project=payments"), "ada").await;
    assert!(all.knows(&mut browser).await);
    let theirs = Api::new(&all.remit.url, &text(&payments["token"]));
    let roles = async || theirs.get("/v1/principals/ada@example.com").await.ok()["roles"].take();
    assert_eq!((roles().await, all.people().await), (json!(["developer"]), json!({})));

    all.set(ada(&["it"]));
    let (_, page) = all.sign_in_at(&format!("{START}?project=payments"), "ada").await;
    assert_eq!((page.status, roles().await), (403, json!([])));
    assert!(!all.knows(&mut browser).await);
}

#[tokio::test]
async fn an_answer_counts_once_and_only_in_the_browser_that_asked() {
    let all = Federation::start(ada(&["it"])).await;
    let (mut one, mut other) = (Client::default(), Client::default());
    let callback = all.authorize(&mut one, &format!("{START}?next=/console/holds"), "ada").await;
    let others = all.authorize(&mut other, START, "ada").await;
    let page = other.get(&callback).await;
    assert!(
        page.status == 400 && page.text().contains("did not start in this browser"),
        "{page:?}"
    );

    // With the right state and another browser's code, the PKCE verifier is the wrong one.
    let pair =
        |url: &Url, name| url.query_pairs().find(|(key, _)| key == name).unwrap().1.to_string();
    let third = all.authorize(&mut Client::default(), START, "ada").await;
    let mut crossed = others.clone();
    crossed.set_query(Some(&format!(
        "state={}&code={}",
        pair(&others, "state"),
        pair(&third, "code")
    )));
    assert_eq!(other.get(&crossed).await.status, 502);
    assert!(!all.knows(&mut other).await);

    let mut copy = one.clone();
    assert_eq!(one.open(callback.clone()).await.0.path(), "/console/holds");
    assert_eq!((one.get(&callback).await.status, copy.get(&callback).await.status), (400, 502));

    let mut browser = Client::default();
    let callback =
        all.authorize(&mut browser, &format!("{START}?next=//localhost:9/"), "ada").await;
    assert_eq!(browser.get(&callback).await.header("location"), Some("/console"));
    let log = all.admin.log();
    assert!(!log.contains(SECRET) && !log.contains(&pair(&third, "code")), "{log}");
}

#[tokio::test]
async fn an_id_token_that_is_not_for_this_sign_in_is_refused() {
    let with = |claims: Value| json!({"groups": ["it"], "id_token": claims});
    let all = Federation::start(json!({
        "resigned": with(json!({})),
        "nonce": with(json!({"nonce": "another"})),
        "audience": with(json!({"aud": "another"})),
        "issuer": with(json!({"iss": "http://localhost:9"})),
        "expired": with(json!({"exp": 1_700_000_000})),
        "subject": with(json!({"sub": "another"})),
        "key": {"groups": ["it"], "unpublished_key": true},
        "stranger": {},
    }))
    .await;
    for account in ["nonce", "audience", "issuer", "expired", "subject", "key"] {
        all.refused(account, 502, "could not be used").await;
    }
    all.refused("stranger", 403, "none of your groups has a role").await;
    all.refused("", 403, "access_denied").await;
    assert_eq!(all.people().await, json!({}));
    all.sign_in("resigned").await;
}

#[tokio::test]
async fn sign_in_crosses_replicas_and_outlasts_an_outage_and_a_new_key() {
    let mut all = Federation::start(ada(&["it"])).await;
    let command =
        admin_command(&all.remit, &all.admin.url, all.issuer.as_str().trim_end_matches('/'));
    let second = Server::start(command, free_address()).await;
    let mut browser = Client::default();
    let mut callback = all.authorize(&mut browser, START, "ada").await;
    callback.set_port(Some(second.address.port())).unwrap();
    browser.get(&callback).await;
    assert!(all.knows(&mut browser).await);

    all.provider.kill();
    all.admin.restart().await;
    assert_eq!(Api::new(&all.admin.url, "").get(START).await.status, 502);
    assert!(all.knows(&mut browser).await);

    for _ in 0..2 {
        all.provider.respawn();
        all.provider_listens().await;
        all.sign_in("ada").await;
    }
}

#[tokio::test]
async fn unsafe_or_partial_settings_stop_admin_from_starting() {
    let on = Remit::start().await;
    let start = async |public, issuer, without| {
        let mut command = admin_command(&on, public, issuer);
        command.env("REMIT_LISTEN", free_address().to_string()).env_remove(without);
        run(&mut command).await.failed()
    };
    let local = "http://127.0.0.1:9";
    assert!(
        start(local, "ftp://127.0.0.1:9", "NONE").await.contains("--oidc-issuer must be an https")
    );
    assert!(start("http://127.0.0.1:9/remit", local, "NONE").await.contains("must have no path"));
    assert!(start(local, local, "REMIT_OIDC_GROUPS").await.contains("--oidc-group"));
}

#[tokio::test]
async fn a_browser_signs_in_at_another_site_and_lands_where_it_was_going() {
    let all = Federation::start(ada(&["it", "pay"])).await;
    all.remit.admin.post("/v1/projects", json!({"name": "payments"})).await.ok();
    let mut browser = Browser::start(&all.admin.url).await;
    browser.open("/console/administration/principals").await;
    browser.inspect("sign-in-sso").await;
    browser.click("Continue with single sign-on").await;
    browser.fill("Account", "ada").await;
    browser.click("Continue").await;
    browser.sees("Choose a project").await;
    browser.inspect("sign-in-project").await;
    browser.click("default").await;
    browser.sees("People and services").await;
    browser.open("/console/administration/principals/ada@example.com").await;
    assert!(browser.offers("Issue a token").await && !browser.offers("Save roles").await);
    browser.inspect("principal-sso").await;

    all.set(ada(&[]));
    browser.open(START).await;
    browser.refused("no_mapped_group").await;
    browser.inspect("sign-in-refused").await;
}

#[tokio::test]
async fn behind_https_the_attempt_is_kept_in_a_cookie_that_no_other_host_can_set() {
    let all = Federation::start(json!({})).await;
    let command =
        admin_command(&all.remit, "https://localhost", all.issuer.as_str().trim_end_matches('/'));
    let behind = Server::start(command, free_address()).await;
    let reply = Api::new(&behind.url, "").get(START).await;
    let (cookie, location) =
        (reply.header("set-cookie").unwrap(), reply.header("location").unwrap());
    assert!(cookie.starts_with("__Host-"), "{cookie}");
    for attribute in ["Secure", "HttpOnly", "SameSite=Lax", "Path=/", "Max-Age=600"] {
        assert!(cookie.split("; ").any(|one| one == attribute), "{cookie}");
    }
    assert!(location.contains("redirect_uri=https%3A%2F%2Flocalhost%2Fconsole"), "{location}");

    Api::new(&all.remit.url, "").get(START).await.text().find("not set up here").unwrap();
}
