//! `remit doctor`: what would make a call fail, and what is granted for nothing.
//!
//! Only a sidecar knows its secrets and its network. So each upstream gets one harmless request
//! through one, and where that cannot be done its latest call in the ledger speaks for it.

use std::{collections::HashSet, time::Duration};

use anyhow::Result;
use jiff::SignedDuration;
use serde::Serialize;
use serde_json::{Value, json};

use super::{
    Sidecar, application_path,
    deployed::{base_url, live, upstreams, with_key},
    list,
};
use crate::{
    Exit,
    client::{Client, Connection, http_client},
    output::{cell, line},
};

const PROBE_KEY: (&str, SignedDuration) = ("remit doctor", SignedDuration::from_mins(10));
const PROBE_TIMEOUT: Duration = Duration::from_secs(20);
/// How many of an upstream's latest calls are searched for one that is more than a listing.
const RECENT_CALLS: usize = 100;
/// Each takes a few requests.
const MAX_APPLICATIONS: usize = 100;

#[derive(clap::Args)]
pub struct Args {
    /// Look at only this application
    application: Option<String>,
    #[command(flatten)]
    sidecar: Sidecar,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Serialize)]
struct Finding {
    /// `error` or `warning`.
    level: &'static str,
    code: String,
    subject: String,
    detail: String,
}

struct Doctor {
    client: Client,
    sidecar: Option<String>,
    /// Environment and upstream.
    examined: HashSet<(String, String)>,
    findings: Vec<Finding>,
}

pub async fn run(args: Args) -> Result<()> {
    let client = args.connection.client_as("developer")?;
    let page = match args.application {
        Some(name) => json!({"items": [{"name": name}]}),
        None => client.get(&format!("/v1/applications?limit={MAX_APPLICATIONS}")).await?,
    };
    let sidecar = args.sidecar.url(&args.connection).ok();
    let mut doctor = Doctor { client, sidecar, examined: HashSet::new(), findings: Vec::new() };
    doctor.sidecars().await?;
    if !page["next"].is_null() {
        let detail = format!(
            "Only the first {MAX_APPLICATIONS} were examined. For another: remit doctor APP"
        );
        doctor.note("warning", "not_examined", "applications", detail);
    }
    for name in list(&page["items"]).iter().map(|one| cell(&one["name"])) {
        let application: Value = doctor.client.get(&application_path(&name)).await?;
        if live(&application).next().is_none() && application["status"] != "retired" {
            doctor.note(
                "warning",
                "not_deployed",
                &name,
                "No release is live, so its calls are refused.",
            );
        }
        for deployment in live(&application) {
            doctor.deployment(&name, deployment).await?;
        }
    }

    let Doctor { findings, examined, .. } = doctor;
    if args.connection.output.json {
        args.connection.output.print(&json!({"items": findings}), &[])?;
    } else {
        for Finding { level, code, subject, detail } in &findings {
            line(format_args!("{level}: {subject}: {detail} ({code})"))?;
        }
        line(format_args!(
            "Findings: {}. Upstreams examined: {}.",
            findings.len(),
            examined.len()
        ))?;
    }
    if findings.iter().any(|finding| finding.level == "error") {
        Err(Exit(1).into())
    } else {
        Ok(())
    }
}

impl Doctor {
    fn note(&mut self, level: &'static str, code: &str, subject: &str, detail: impl Into<String>) {
        self.findings.push(Finding {
            level,
            code: code.into(),
            subject: subject.into(),
            detail: detail.into(),
        });
    }

    async fn sidecars(&mut self) -> Result<()> {
        let sidecars = self.client.all("/v1/sidecars").await?;
        if !sidecars.iter().any(|one| one["status"] == "current") {
            self.note(
                "error",
                "no_sidecar",
                "sidecars",
                "None is connected and current. Start `remit proxy`.",
            );
        }
        for one in sidecars.iter().filter(|one| one["status"] != "current") {
            let [name, id, status, seen] =
                ["name", "id", "status", "last_seen_at"].map(|field| cell(&one[field]));
            let detail = format!(
                "It is {status}, and was last seen at {seen}. If it is gone for good: remit sidecars delete {id}"
            );
            self.note("error", "sidecar_stale", &format!("sidecar {name}"), detail);
        }
        Ok(())
    }

    async fn deployment(&mut self, application: &str, deployment: &Value) -> Result<()> {
        let environment = cell(&deployment["environment"]);
        for (name, settings) in upstreams(&self.client, deployment).await? {
            let filter =
                format!("application={application}&environment={environment}&upstream={name}");
            let page: Value =
                self.client.get(&format!("/v1/calls?{filter}&limit={RECENT_CALLS}")).await?;
            let calls = list(&page["items"]);
            if calls.len() < RECENT_CALLS && calls.iter().all(|call| call["kind"] == "discovery") {
                let detail = format!(
                    "It is granted {name}, and has never called it. Remove the grant if it is not needed."
                );
                self.note(
                    "warning",
                    "upstream_unused",
                    &format!("{application} in {environment}"),
                    detail,
                );
            }
            if deployment["status"] != "active"
                || !self.examined.insert((environment.clone(), name.clone()))
            {
                continue;
            }
            let subject = format!("upstream {name} in {environment}");
            let symptom = self.probe(deployment, &name, &settings).await.unwrap_or_else(|error| {
                self.note("warning", "not_probed", &subject, format!("{error:#}"));
                None
            });
            if let Some((code, detail)) = symptom.as_ref().or(calls.first()).and_then(diagnose) {
                self.note("error", &code, &subject, detail);
            }
        }
        Ok(())
    }

    /// Lists the upstream's models or tools, if it has such a list. The answer has a call's fields.
    async fn probe(
        &self,
        deployment: &Value,
        name: &str,
        settings: &Value,
    ) -> Result<Option<Value>> {
        let path = match settings["protocol"].as_str().unwrap_or_default() {
            "openai" => "/models",
            "anthropic" => "/v1/models",
            "gemini" => "/v1beta/models",
            "azure" => "/openai/v1/models",
            "ollama" => "/api/tags",
            "a2a" => "/.well-known/agent-card.json",
            "mcp" => "",
            _ => return Ok(None),
        };
        let Some(sidecar) = &self.sidecar else { anyhow::bail!("Pass --proxy-url to try it now.") };
        let (http, url) =
            (http_client(&sidecar.parse()?)?, base_url(sidecar, name, settings) + path);
        let request = if path.is_empty() {
            let client = json!({"name": "remit doctor", "version": env!("CARGO_PKG_VERSION")});
            let params =
                json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client});
            http.post(url)
                .json(&json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": params}))
        } else {
            http.get(url).header("anthropic-version", "2023-06-01")
        };
        let request =
            request.header("accept", "application/json, text/event-stream").timeout(PROBE_TIMEOUT);
        with_key(&self.client, deployment, PROBE_KEY, async |key| {
            let reply = request.bearer_auth(key).send().await?;
            let status = reply.status().as_u16();
            let Some(code) = reply.headers().get("x-remit-reason") else {
                return Ok(Some(json!({"status": status})));
            };
            let (code, body) = (code.to_str()?.to_owned(), reply.json::<Value>().await?);
            Ok(Some(json!({"code": code, "detail": body["error"].get("message").unwrap_or(&body["error"])})))
        })
        .await
    }
}

/// What a call shows to be wrong with its upstream.
fn diagnose(call: &Value) -> Option<(String, String)> {
    let code =
        call["code"].as_str().or((call["end"] == "upstream_failed").then_some("upstream_failed"));
    match (code, call["status"].as_u64()) {
        (Some(code @ ("secret_missing" | "upstream_failed")), _) => {
            Some((code.into(), cell(&call["detail"])))
        }
        (None, Some(401)) => {
            Some(("secret_rejected".into(), "It answers 401. Check its secret.".into()))
        }
        _ => None,
    }
}
