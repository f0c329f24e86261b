//! `remit init`: a commented `remit.yaml`, and its schema for editors.

use std::{env, fs, io::Write};

use anyhow::{Context, Result, ensure};
use remit_control::input;
use remit_policy::upstream::Protocol;
use serde_json::{Value, json};
use url::Url;

use super::{
    Sidecar,
    deployed::base_url,
    file::{Location, upstream_path},
    launch::sdk_variables,
    list, schema,
};
use crate::{client::Connection, output::line};

const SCHEMA_FILE: &str = "remit.schema.json";

#[derive(clap::Args)]
pub struct Args {
    /// The application's name [default: this folder's]
    name: Option<String>,
    /// The API that the agent calls
    #[arg(long, env = "REMIT_PROVIDER", default_value = "openai")]
    provider: Provider,
    /// Where that API is [default: the provider's own]
    #[arg(long, env = "REMIT_UPSTREAM_URL", value_name = "URL")]
    upstream_url: Option<Url>,
    /// A model to grant, or a glob [default: the provider's family]
    #[arg(long, env = "REMIT_MODEL")]
    model: Vec<String>,
    #[command(flatten)]
    location: Location,
    #[command(flatten)]
    sidecar: Sidecar,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Provider {
    Openai,
    Anthropic,
    Gemini,
    Ollama,
}

impl Provider {
    fn defaults(self) -> (Protocol, &'static str, &'static str) {
        match self {
            Self::Openai => (Protocol::OpenAi, "https://api.openai.com/v1", "gpt-*"),
            Self::Anthropic => (Protocol::Anthropic, "https://api.anthropic.com", "claude-*"),
            Self::Gemini => {
                (Protocol::Gemini, "https://generativelanguage.googleapis.com", "gemini-*")
            }
            Self::Ollama => (Protocol::Ollama, "http://127.0.0.1:11434", "llama*"),
        }
    }
}

pub async fn run(args: Args) -> Result<()> {
    let path = &args.location.file;
    ensure!(!path.exists(), "{} exists; edit it, and `remit deploy` submits it", path.display());
    let name = args.name.clone().map_or_else(folder_name, Ok)?;
    input::name("name", &name, "._-")?;
    let (protocol, url, family) = args.provider.defaults();
    let url = args.upstream_url.as_ref().map_or(url, Url::as_str);
    let models = if args.model.is_empty() { json!([family]) } else { json!(args.model) };

    let alone = args.connection.is_for_dev();
    let (existing, may_set) = match ask_admin(&args.connection, protocol).await {
        Err(_) if alone => (None, true),
        answer => answer?,
    };
    let tier = if alone { "low" } else { "medium" };
    let defines = may_set && existing.is_none();
    let secret =
        (defines && protocol != Protocol::Ollama).then(|| protocol.to_string().to_uppercase());
    let upstreams = if defines {
        let credential = secret.as_ref().map_or(String::new(), |secret| {
            format!(
                "    credential: {{ secret: {secret} }} # the sidecar reads REMIT_SECRET_{secret}\n"
            )
        });
        format!(
            include_str!("upstreams.yaml.in"),
            protocol = protocol,
            url = json!(url),
            credential = credential,
            tier = tier
        )
    } else {
        format!(
            "# Which of the project's upstreams it uses: see `remit upstreams list`.\nupstreams: [{protocol}]\n"
        )
    };
    let text = format!(
        include_str!("remit.yaml.in"),
        schema = SCHEMA_FILE,
        name = json!(name),
        tier = tier,
        models = models,
        upstreams = upstreams,
    );

    let created = fs::File::create_new(path).and_then(|mut file| file.write_all(text.as_bytes()));
    created.with_context(|| format!("cannot create {}", path.display()))?;
    fs::write(path.with_file_name(SCHEMA_FILE), format!("{:#}\n", schema::of(&crate::api()?)))?;

    let sidecar = args.sidecar.url(&args.connection).unwrap_or("SIDECAR".into());
    let settings = existing.unwrap_or(json!({"protocol": protocol, "url": url}));
    let (url_variable, key_variables) = sdk_variables(protocol).context("no SDK")?;
    line(format_args!("Wrote {}, at tier {tier}. Check its grants, then:\n", path.display()))?;
    if let Some(secret) = secret {
        let sidecar = if alone { "remit dev" } else { "remit proxy ..." };
        line(format_args!(
            "  REMIT_SECRET_{secret}=<the provider's key> {sidecar}   # unless it runs with that already"
        ))?;
    }
    line(format_args!(
        "  remit deploy --wait\n  remit run -- <your agent's command>\n\n\
         Without `remit run`, change these two lines in the agent's settings:\n\n  \
         {url_variable}={}\n  {}=<from `remit keys create {name} --name agent`>",
        base_url(&sidecar, &protocol.to_string(), &settings),
        key_variables[0],
    ))
}

/// The provider's upstream if there is one, and whether the caller may set upstreams.
async fn ask_admin(connection: &Connection, protocol: Protocol) -> Result<(Option<Value>, bool)> {
    let client = connection.client()?;
    let me: Value = client.get("/v1/me").await?;
    let existing = client.find(&upstream_path(&protocol.to_string())).await?;
    Ok((existing, list(&me["roles"]).contains(&json!("admin"))))
}

fn folder_name() -> Result<String> {
    let folder =
        env::current_dir()?.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let words = folder.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let name = words.collect::<Vec<_>>().join("-");
    Ok(if name.is_empty() { "agent".into() } else { name })
}
