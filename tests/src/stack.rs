//! A running Remit: a database, admin, and a signed-in caller for each role.

use std::{
    process::Command,
    sync::{Arc, Mutex},
};

use clap::Parser;
use jiff::{SignedDuration, Timestamp};
use remit_control::{
    Actor, Clock, Control, DatabaseArgs, ProjectId, Role,
    principals::{self, NewPrincipal},
    projects,
};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio_util::task::AbortOnDropHandle;

use crate::{Api, Database, Process, Server, Sidecar, free_address, remit, text};

const BOOTSTRAP_TOKEN: &str = "remit_token_of_the_first_administrator";
/// Where [`Remit::application`] deploys, and what upstreams are for by default.
pub const ENVIRONMENT: &str = "prod";
/// Upstreams from [`Remit::upstream`] name the secret `UPSTREAM`, and sidecars hold this for it.
pub const SECRET: &str = "sk-upstream-secret";

/// Each caller is a separate principal, named after its role.
pub struct Remit {
    /// Administers the platform too.
    pub admin: Api,
    pub developer: Api,
    pub reviewer: Api,
    pub governance: Api,
    pub operator: Api,
    pub attester: Api,
    pub auditor: Api,
    pub url: String,
    pub sidecar_token: String,
    pub control: Control,
    pub project: ProjectId,
    /// Admin, after [`Remit::start_process`].
    pub server: Option<Server>,
    skew: Arc<Mutex<SignedDuration>>,
    _in_process: Option<AbortOnDropHandle<()>>,
    pub database: Database,
    /// For the test's own files too.
    pub dir: TempDir,
}

/// An application with an active deployment, and a key for it.
pub struct App {
    pub name: String,
    pub id: String,
    /// `/v1/applications/NAME`
    pub path: String,
    pub deployment: String,
    pub key: String,
    pub key_id: String,
}

impl Remit {
    /// Admin runs in this process, on a clock that [`Self::advance`] moves.
    pub async fn start() -> Self {
        crate::prepare();
        let (database, dir) = (Database::start(), TempDir::new().unwrap());
        let skew = Arc::new(Mutex::new(SignedDuration::ZERO));
        let shared = skew.clone();
        let clock = Clock::new(move || Timestamp::now() + *shared.lock().unwrap());
        let mut command = admin_command(&database, &dir);
        let args =
            remit_admin::Args::parse_from(command.args(["--listen", "127.0.0.1:0"]).get_args());
        let server = remit_admin::Server::bind(&args, clock).await.unwrap();
        let (url, control) = (server.url(), server.control.clone());
        let task = AbortOnDropHandle::new(tokio::spawn(server.serve(Default::default())));
        Self { skew, _in_process: Some(task), ..Self::sign_in(url, control, database, dir).await }
    }

    /// Admin is a real process, in [`Self::server`].
    pub async fn start_process() -> Self {
        Self::start_on(Database::start()).await
    }

    pub async fn start_on(database: Database) -> Self {
        crate::prepare();
        let dir = TempDir::new().unwrap();
        let server = Server::start(admin_command(&database, &dir), free_address()).await;
        let control = Control::connect(&DatabaseArgs::new(&database.url), Clock::system()).await;
        let remit = Self::sign_in(server.url.clone(), control.unwrap(), database, dir).await;
        Self { server: Some(server), ..remit }
    }

    async fn sign_in(url: String, control: Control, database: Database, dir: TempDir) -> Self {
        let admin = Api::new(&url, BOOTSTRAP_TOKEN);
        let project = projects::all(&control).await.unwrap()[0].id;
        let holder =
            async |role: Role| person(&url, &control, project, &role.to_string(), &[role]).await;
        let issued = admin.post("/v1/sidecar-tokens", json!({"name": "tests"})).await.ok();
        Self {
            developer: holder(Role::Developer).await,
            reviewer: holder(Role::Reviewer).await,
            governance: holder(Role::Governance).await,
            operator: holder(Role::Operator).await,
            attester: holder(Role::Attester).await,
            auditor: holder(Role::Auditor).await,
            sidecar_token: text(&issued["token"]),
            server: None,
            skew: Arc::default(),
            _in_process: None,
            admin,
            url,
            control,
            project,
            database,
            dir,
        }
    }

    /// Another principal, whose token passed through nobody's hands.
    pub async fn person(&self, name: &str, roles: &[Role]) -> Api {
        person(&self.url, &self.control, self.project, name, roles).await
    }

    /// Moves admin's clock, which goes on ticking. Other processes keep the system's.
    pub fn advance(&self, by: SignedDuration) {
        assert!(self.server.is_none(), "a real process has the system's clock");
        *self.skew.lock().unwrap() += by;
    }

    /// One more admin process on the same database.
    pub async fn replica(&self, flags: &[&str]) -> Server {
        let mut command = admin_command(&self.database, &self.dir);
        command.args(flags);
        Server::start(command, free_address()).await
    }

    pub async fn sidecar(&self) -> Sidecar {
        self.sidecar_with(&[], &[]).await
    }

    /// With more flags and variables. `REMIT_ADMIN_URL` and `REMIT_TOKEN` may be replaced.
    pub async fn sidecar_with(&self, flags: &[&str], variables: &[(&str, &str)]) -> Sidecar {
        let mut sidecar = self.spawn_sidecar(flags, variables);
        sidecar.ready().await;
        sidecar
    }

    /// Does not wait for it, as for one on TLS or one that will not start.
    pub fn spawn_sidecar(&self, flags: &[&str], variables: &[(&str, &str)]) -> Sidecar {
        let mut command = remit(&["proxy"]);
        command.env("REMIT_ADMIN_URL", &self.url).env("REMIT_TOKEN", &self.sidecar_token);
        command.env("REMIT_SECRET_UPSTREAM", SECRET).args(flags).envs(variables.iter().copied());
        Sidecar::spawn(command)
    }

    /// A worker process that calls models through this sidecar.
    pub fn worker(&self, sidecar: &Sidecar, flags: &[&str]) -> Process {
        let mut command = remit(&["worker", "--proxy-url", &sidecar.url]);
        command.env("REMIT_DATABASE_URL", &self.database.url).args(flags);
        Process::spawn(command)
    }

    /// Queues jobs for gates that no longer need running.
    pub async fn enqueue_ended_gates(&self, count: i32) {
        let sql = "INSERT INTO jobs (job) SELECT jsonb_build_object('gate',
                       jsonb_build_object('project', $1::uuid, 'id', gen_random_uuid()))
                   FROM generate_series(1, $2)";
        self.database.superuser().await.execute(sql, &[&self.project, &count]).await.unwrap();
    }

    /// A client command, signed in as this caller.
    pub fn cli(&self, caller: &Api, args: &[&str]) -> Command {
        let mut command = remit(args);
        command.env("REMIT_URL", &self.url).env("REMIT_TOKEN", &caller.token);
        command.current_dir(&self.dir);
        command
    }

    /// An upstream that every tier may reach, with the credential [`SECRET`].
    pub async fn upstream(&self, name: &str, protocol: &str, url: &str) -> Value {
        let credential = json!({"secret": "UPSTREAM"});
        let body =
            json!({"protocol": protocol, "url": url, "credential": credential, "min_tier": "low"});
        self.admin.put(&format!("/v1/upstreams/{name}"), body).await.ok()
    }

    /// Registers an application, at tier `low` unless `fields` say `medium`, and makes it active.
    /// To pin an MCP upstream's tools, a sidecar must be running.
    pub async fn application(&self, name: &str, fields: Value) -> App {
        let mut body = json!({
            "name": name, "kind": "agent_app", "environments": [ENVIRONMENT], "tier": "low",
            "intended_use": "Answers questions about invoices", "liveness": "on_demand",
        });
        body.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        let id = text(&self.developer.post("/v1/applications", body).await.ok()["id"]);
        let path = format!("/v1/applications/{name}");
        let deployment = self.deploy(name, "1").await;
        let key = json!({"name": "agent", "environment": ENVIRONMENT});
        let key = self.developer.post(&format!("{path}/keys"), key).await.ok();
        let (key, key_id) = (text(&key["api_key"]), text(&key["id"]));
        App { name: name.into(), id, path, deployment, key, key_id }
    }

    /// Submits the draft as `version`, has it approved if need be, and activates it. Gives its id.
    pub async fn deploy(&self, name: &str, version: &str) -> String {
        let path = format!("/v1/applications/{name}/deployments");
        let request = json!({"version": version, "environment": ENVIRONMENT, "reason": "A test"});
        // On a loaded machine, a stdio server can take longer to start than a submission waits.
        let mut deployment = self.developer.post(&path, request.clone()).await;
        for _ in 0..5 {
            if deployment.code() == Some("catalog_unavailable") {
                deployment = self.developer.post(&path, request.clone()).await;
            }
        }
        let deployment = deployment.ok();
        if deployment["status"] != "approved" {
            let decide = format!("/v1/approvals/{}/decide", text(&deployment["approval_id"]));
            self.governance
                .post(&decide, json!({"decision": "approve", "reason": "Fine"}))
                .await
                .ok();
        }
        let id = text(&deployment["id"]);
        self.developer.post(&format!("{path}/{id}/activate"), json!({})).await.ok();
        id
    }

    /// Places a hold on the application.
    pub async fn suspend(&self, app: &App) -> Value {
        let body = json!({"status": "suspended", "reason": "A test"});
        self.operator.post(&format!("{}/status", app.path), body).await.ok()
    }

    /// The application's calls, once the ledger holds at least this many.
    pub async fn calls(&self, app: &App, at_least: usize) -> Vec<Value> {
        let path = format!("/v1/calls?application={}", app.name);
        crate::eventually("the calls reach the ledger", async || {
            let page = self.auditor.get(&path).await.ok();
            page["items"].as_array().filter(|calls| calls.len() >= at_least).cloned()
        })
        .await
    }
}

fn admin_command(database: &Database, dir: &TempDir) -> Command {
    let mut command = remit(&["admin", "--database-url", &database.url]);
    command.arg("--audit-key-file").arg(dir.path().join("audit.key"));
    command.args(["--bootstrap-token", BOOTSTRAP_TOKEN]).current_dir(dir);
    command
}

async fn person(
    url: &str,
    control: &Control,
    project: ProjectId,
    name: &str,
    roles: &[Role],
) -> Api {
    let new = NewPrincipal::person(name, roles.into());
    let created = principals::create(control, &Actor::system(project), new).await.unwrap();
    Api::new(url, created.token.expose())
}
