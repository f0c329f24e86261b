//! `remit audit`.

use std::{
    fs::File,
    io::{BufRead, BufReader, Read, stdin},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use remit_control::evidence::{audit::Page, signing::PublicKeys};
use remit_policy::evidence::{
    checkpoint::{Checkpoint, PublicKey},
    export::Verifier,
};
use reqwest::Method;

use crate::{
    client::{Client, Connection, print_body},
    output::line,
};

/// Far longer than any entry, so that a file with no line ends cannot fill memory.
const MAX_LINE_BYTES: u64 = 64 << 20;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print the whole audit log as JSON Lines, ending in a signed checkpoint
    Export,
    /// Check that an export is whole, unedited and signed by admin
    Verify {
        /// The export, or - for standard input
        file: PathBuf,
        /// Trust this key (hex, or a file that holds it) and ask no server; may be repeated
        #[arg(long, env = "REMIT_PUBLIC_KEY", value_name = "KEY", value_parser = public_key)]
        public_key: Vec<PublicKey>,
    },
    /// Print the key that checkpoints are signed with
    PublicKey,
}

pub async fn run(command: Command, connection: &Connection) -> Result<()> {
    let client = || connection.client_as("auditor");
    match command {
        Command::Export => export(&client()?).await,
        Command::PublicKey if connection.output.json => {
            connection.output.print(&keys(&client()?).await?, &[])
        }
        Command::PublicKey => line(keys(&client()?).await?.public_key),
        Command::Verify { file, public_key } => {
            let checkpoint = if public_key.is_empty() {
                let client =
                    client().context("without --public-key, admin is asked for its key")?;
                let checkpoint = verify(&file, &keys(&client).await?.trusted)?;
                compare(&client, &checkpoint).await?;
                checkpoint
            } else {
                verify(&file, &public_key)?
            };
            if connection.output.json {
                return connection.output.print(&checkpoint, &[]);
            }
            let Checkpoint { sequence, signed_at, public_key, .. } = checkpoint;
            line(format!(
                "Entries 1 to {sequence} are intact, as signed at {signed_at:.0} by {public_key}."
            ))
        }
    }
}

fn public_key(text: &str) -> Result<PublicKey, String> {
    text.trim().parse().or_else(|_| {
        let held = std::fs::read_to_string(text).map_err(|error| {
            format!("it is neither 64 hex digits nor a readable file ({error})")
        })?;
        let key = held.trim_start_matches('\u{feff}').trim().parse();
        key.map_err(|_| {
            "the file must hold the 64 hex digits that `remit audit public-key` prints".into()
        })
    })
}

async fn keys(client: &Client) -> Result<PublicKeys> {
    client.get("/v1/audit/public-key").await
}

async fn export(client: &Client) -> Result<()> {
    print_body(client.send(client.request(Method::GET, "/v1/audit/export")).await?).await
}

fn verify(path: &Path, trusted: &[PublicKey]) -> Result<Checkpoint> {
    let name = path.display();
    let source: Box<dyn Read> = if path == Path::new("-") {
        Box::new(stdin())
    } else {
        Box::new(File::open(path).with_context(|| format!("cannot open {name}"))?)
    };
    let (mut reader, mut verifier, mut text) =
        (BufReader::new(source), Verifier::new(trusted), String::new());
    for number in 1_u64.. {
        let place = || format!("{name}, line {number}");
        text.clear();
        if reader.by_ref().take(MAX_LINE_BYTES).read_line(&mut text).with_context(place)? == 0 {
            break;
        }
        verifier.line(&text).with_context(place)?;
    }
    verifier.finish().context(name.to_string())
}

/// An old export is also a witness: it shows if the log has been rewritten since.
async fn compare(client: &Client, exported: &Checkpoint) -> Result<()> {
    let now: Checkpoint = client.get("/v1/audit/checkpoint").await?;
    if now.project != exported.project {
        return Ok(());
    }
    let page: Page =
        client.get(&format!("/v1/audit?limit=1&after={}", exported.sequence - 1)).await?;
    ensure!(
        page.items.first().is_some_and(|entry| entry.hash == exported.hash),
        "the export is intact, but admin's log no longer holds its entry {}: the log has been rewritten or restored",
        exported.sequence
    );
    Ok(())
}
