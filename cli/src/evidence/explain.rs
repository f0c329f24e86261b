//! `remit explain`.

use anyhow::{Result, ensure};
use remit_control::{calls::explain::Imagined, ledger::calls::CallId};
use reqwest::Method;
use serde_json::Value;

use crate::{
    client::{Connection, segment},
    output::{cell, line},
};

#[derive(clap::Args)]
pub struct Args {
    /// The id of a call in the ledger; or an application, with --model, --tool, --plugin or --upstream
    #[arg(value_name = "CALL|APP")]
    subject: String,
    #[command(flatten)]
    imagined: Imagined,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(Args { subject, imagined, connection }: Args) -> Result<()> {
    let client = connection.client_as("developer")?;
    let request = if subject.parse::<CallId>().is_ok() {
        let Imagined { model, tool, arguments, plugin, upstream, draft, .. } = &imagined;
        let plain =
            !draft && [model, tool, arguments, plugin, upstream].iter().all(|flag| flag.is_none());
        ensure!(
            plain,
            "a recorded call is explained as it was; to imagine another, name its application"
        );
        client.request(Method::GET, &format!("/v1/calls/{subject}/explain"))
    } else {
        client
            .request(Method::GET, &format!("/v1/applications/{}/explain", segment(&subject)))
            .query(&imagined)
    };
    let explained: Value = client.json(request).await?;
    if connection.output.json {
        return connection.output.print(&explained, &[]);
    }
    let call = &explained["call"];
    if call.is_object() {
        let [who, what, upstream, at] =
            ["application", "resource", "upstream", "at"].map(|field| cell(&call[field]));
        line(format!("{who} called {what} on {upstream} at {at}.\n"))?;
    }
    print("Verdict", &explained)?;
    if explained["now"].is_object() {
        print("\nIf it were made now", &explained["now"])?;
    }
    Ok(())
}

fn print(heading: &str, explanation: &Value) -> Result<()> {
    let [verdict, check, detail] =
        ["verdict", "check", "detail"].map(|field| cell(&explanation[field]));
    let known = ["code", "release"].into_iter().filter(|field| !explanation[field].is_null());
    let more: String =
        known.map(|field| format!(", {field}: {}", cell(&explanation[field]))).collect();
    line(format!("{heading}: {verdict} (check: {check}{more})\n  {detail}"))
}
