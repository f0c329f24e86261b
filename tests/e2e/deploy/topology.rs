//! The Compose file's services as plain processes, with the commands and variables that it gives them.
//!
//! Only paths and addresses are changed. A service sees just its own mounts, and just the services
//! that share a network with it.

use std::{
    collections::HashMap,
    fs::{self, Permissions},
    os::unix::fs::{PermissionsExt, chown},
    path::PathBuf,
    process::Command,
    sync::Mutex,
};

use nix::unistd::{Uid, User};
use regex::{Captures, Regex};
use remit_tests::{Database, Process, command, free_address, run, tests_dir, text};
use serde_json::Value;
use tempfile::TempDir;

use super::{in_repository, search_path};

pub struct Topology {
    pub config: Value,
    /// For a container's network and a port in it, the port here.
    ports: Mutex<HashMap<(String, u16), u16>>,
    dir: TempDir,
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

impl Topology {
    /// Makes the secrets as the manual says, and has Compose resolve the file with these variables.
    pub async fn read(variables: &[(&str, &str)]) -> Self {
        let dir = TempDir::new().unwrap();
        let files = ["compose.yaml", "database.sql", "make-secrets", "sample"];
        let mut copy = command("cp");
        copy.arg("-r").args(files).arg(dir.path()).current_dir(in_repository("deploy/compose"));
        run(&mut copy).await.ok();
        run(&mut command(dir.path().join("make-secrets"))).await.ok();
        run(&mut command(in_repository("scripts/install-programs"))).await.ok();
        let mut compose = command(tests_dir().join(".programs/docker-compose"));
        compose.args(["config", "--format", "json"]).envs(variables.iter().copied());
        let config = run(compose.current_dir(&dir)).await.json();
        Self { config, ports: Mutex::default(), dir }
    }

    fn service(&self, name: &str) -> &Value {
        &self.config["services"][name]
    }

    /// The service whose network this one is in.
    fn host(&self, name: &str) -> String {
        let mode = self.service(name)["network_mode"].as_str();
        mode.and_then(|mode| mode.strip_prefix("service:")).unwrap_or(name).into()
    }

    pub fn port(&self, name: &str, inside: u16) -> u16 {
        let mut ports = self.ports.lock().unwrap();
        *ports.entry((self.host(name), inside)).or_insert_with(|| free_address().port())
    }

    pub fn reaches(&self, from: &str, to: &str) -> bool {
        let networks = |name| self.service(&self.host(name))["networks"].as_object().unwrap();
        networks(from).keys().any(|network| networks(to).contains_key(network))
    }

    /// Each path in the container, and where it is here.
    fn mounts(&self, name: &str) -> Vec<(String, PathBuf)> {
        let secrets = items(&self.service(name)["secrets"]).map(|secret| {
            let file = &self.config["secrets"][text(&secret["source"])]["file"];
            (text(&secret["target"]), text(file).into())
        });
        let volumes = items(&self.service(name)["volumes"]).map(|volume| {
            let source = self.dir.path().join(text(&volume["source"]));
            if volume["type"] == "volume" {
                fs::create_dir_all(&source).unwrap();
            }
            (text(&volume["target"]), source)
        });
        secrets.chain(volumes).collect()
    }

    /// What a word of this service's command or variables means here.
    pub fn localise(&self, name: &str, word: &str) -> String {
        for (inside, here) in self.mounts(name) {
            if let Some(rest) = word.strip_prefix(&inside) {
                return format!("{}{rest}", here.display());
            }
        }
        assert!(!word.starts_with("/run") && !word.starts_with("/var"), "{name} lacks {word}");
        let address = |found: &Captures| match (&found[1], found[2].parse()) {
            ("0.0.0.0" | "127.0.0.1", Ok(port)) => format!("127.0.0.1:{}", self.port(name, port)),
            (host, Ok(port)) if self.service(host).is_object() => {
                assert!(self.reaches(name, host), "{name} shares no network with {host}");
                format!("localhost:{}", self.port(host, port))
            }
            _ => found[0].into(),
        };
        Regex::new(r"([a-z0-9.-]+):(\d+)\b").unwrap().replace_all(word, address).into()
    }

    fn words(&self, name: &str) -> Vec<String> {
        items(&self.service(name)["command"]).map(text).collect()
    }

    /// As `docker compose run` would run these words.
    pub fn run_in(&self, name: &str, words: &[impl AsRef<str>]) -> Command {
        let mut program = command("env");
        program.args(words.iter().map(|word| self.localise(name, word.as_ref())));
        for (variable, value) in self.service(name)["environment"].as_object().into_iter().flatten()
        {
            program.env(variable, self.localise(name, &text(value)));
        }
        // Its root is read-only, so nothing may be written to where it starts.
        program.env("PATH", search_path()).current_dir("/proc");
        program
    }

    pub fn command(&self, name: &str) -> Command {
        let entrypoint = (self.service(name)["build"]["target"] == "remit").then(|| "remit".into());
        self.run_in(name, &entrypoint.into_iter().chain(self.words(name)).collect::<Vec<_>>())
    }

    pub fn start(&self, name: &str) -> Process {
        Process::spawn(self.command(name))
    }

    pub fn start_redis(&self) -> Process {
        let port = self.port("redis", 6379).to_string();
        let words = self.words("redis").into_iter();
        let words = words.map(|word| if word == "6379" { port.clone() } else { word });
        let words: Vec<_> = words.chain(["--bind", "127.0.0.1"].map(String::from)).collect();
        Process::spawn(self.run_in("redis", &words))
    }

    /// Does what the image's entrypoint does: hands the server its key, and runs the first script.
    pub async fn start_postgres(&self) -> Database {
        let keys = self.dir.path().join("postgres-keys");
        fs::create_dir(&keys).unwrap();
        for dir in [self.dir.path(), &keys] {
            fs::set_permissions(dir, Permissions::from_mode(0o711)).unwrap();
        }
        let owner = User::from_name("postgres").unwrap().filter(|_| Uid::effective().is_root());
        let setting = |word: &String| {
            let (name, value) = word.trim_start_matches('-').split_once('=').unwrap();
            let Some((_, file)) = value.rsplit_once('/') else { return format!("{name}={value}") };
            let copy = keys.join(file);
            fs::copy(self.localise("postgres", &format!("/run/secrets/{file}")), &copy).unwrap();
            fs::set_permissions(&copy, Permissions::from_mode(0o600)).unwrap();
            chown(&copy, owner.as_ref().map(|user| user.uid.as_raw()), None).unwrap();
            format!("{name}={}", copy.display())
        };
        let settings = self
            .words("postgres")
            .iter()
            .skip(1)
            .map(|word| &*setting(word).leak())
            .collect::<Vec<_>>();
        let database = Database::start_with(settings.leak());

        let (server, _) = database.superuser_url().rsplit_once('/').unwrap();
        let port = server.rsplit(':').next().unwrap().parse().unwrap();
        self.ports.lock().unwrap().insert(("postgres".into(), 5432), port);
        let script = "/docker-entrypoint-initdb.d/database.sql";
        let blank = ["-c", "DROP DATABASE remit", "-c", "DROP ROLE remit"];
        let mut psql = self.run_in(
            "postgres",
            &[&["psql", "-v", "ON_ERROR_STOP=1"], &blank[..], &["-f", script]].concat(),
        );
        run(psql.arg(format!("{server}/postgres"))).await.ok();
        database
    }
}
