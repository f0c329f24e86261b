//! Keeps `docs/reference/` equal to the command line and the API. `make reference` rewrites it.

use std::{collections::HashSet, env, fs, path::PathBuf};

use clap::{Arg, Command, CommandFactory, error::ErrorKind};
use regex::Regex;
use remit_policy::refusal::Code;
use strum::VariantArray;

use super::{Operations, fields::Place};
use crate::{Cli, api};

const SERVERS: [&str; 5] = ["proxy", "admin", "worker", "migrate", "dev"];
/// Every command of a kind has these, so they are listed once.
const SHARED: [&str; 2] = ["Connection", "Logging"];

fn in_repository(path: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

#[test]
fn the_reference_is_current() {
    for (name, page) in [("settings", settings()), ("commands", commands()), ("api", routes())] {
        let path = in_repository(&format!("docs/reference/{name}.md"));
        let page = format!("<!-- Written by `make reference`. -->\n{page}");
        if env::var_os("UPDATE_REFERENCE").is_some() {
            fs::write(&path, &page).unwrap();
        }
        assert!(
            fs::read_to_string(path).unwrap() == page,
            "{name}.md is stale: run `make reference`"
        );
    }
}

#[test]
fn every_refusal_is_in_the_manual() {
    let page = fs::read_to_string(in_repository("docs/errors.md")).unwrap();
    for code in Code::VARIANTS {
        assert!(page.contains(&format!("| `{code}` | ")), "{code}");
    }
}

#[test]
fn deploy_files_and_the_manual_name_only_variables_that_exist() {
    let root = Cli::command();
    let commands = leaves(&root, "remit").into_iter().map(|(_, command)| command);
    let flags =
        root.get_subcommands().chain(commands).chain([&root]).flat_map(Command::get_arguments);
    let known: HashSet<_> = flags.filter_map(|flag| flag.get_env()?.to_str()).collect();
    let (variable, not_a_flag) = (
        Regex::new(r"\bREMIT_[A-Z_]*[A-Z]\b").unwrap(),
        Regex::new("^REMIT_(SECRET_|STDIO_|URL_|SCREENSHOTS$)").unwrap(),
    );
    for (path, text) in written_for_users() {
        for name in variable.find_iter(&text).map(|found| found.as_str()) {
            assert!(known.contains(name) || not_a_flag.is_match(name), "{name} in {path:?}");
        }
    }
}

#[test]
fn deploy_files_and_the_manual_give_only_commands_that_parse() {
    let mut root = Operations::of(&api().unwrap()).extend(Cli::command());
    // A line of a script, which must be whole, or a mention, which need not be.
    let command =
        Regex::new(r"(?m)^(?:\w+=\S+ )*(remit [a-z][^#>|\n]*)|[`(](remit [a-z][^`)\n]*)").unwrap();
    let mut faults = Vec::new();
    for (path, text) in written_for_users() {
        for found in command.captures_iter(&text.replace("\\\n", "")) {
            let words = found.get(1).or(found.get(2)).unwrap().as_str();
            let parsed =
                root.try_get_matches_from_mut(shlex::split(words.trim_end_matches('…')).unwrap());
            let is_wrong = |error: &clap::Error| match error.kind() {
                ErrorKind::UnknownArgument | ErrorKind::InvalidSubcommand => true,
                // A server's settings may be in variables.
                ErrorKind::MissingRequiredArgument => {
                    found.get(1).is_some() && !SERVERS.contains(&words.split(' ').nth(1).unwrap())
                }
                _ => false,
            };
            faults.extend(
                parsed.err().filter(is_wrong).map(|error| format!("{path:?}: {words}\n{error}")),
            );
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

fn written_for_users() -> Vec<(PathBuf, String)> {
    let (mut paths, mut files) =
        (Vec::from(["deploy", "docs", "README.md"].map(in_repository)), Vec::new());
    while let Some(path) = paths.pop() {
        paths.extend(fs::read_dir(&path).into_iter().flatten().map(|entry| entry.unwrap().path()));
        files.extend(fs::read_to_string(&path).map(|text| (path, text)));
    }
    files
}

fn settings() -> String {
    let root = Cli::command();
    let servers =
        SERVERS.map(|name| section(&format!("remit {name}"), root.find_subcommand(name).unwrap()));
    format!(
        "# Settings\n\nA flag wins over its variable.\n\n## Every command\n{}{}",
        table(root.get_arguments()),
        servers.concat()
    )
}

fn commands() -> String {
    let root = Cli::command();
    let connection = root.find_subcommand("deploy").unwrap().get_arguments();
    let clients = leaves(&root, "remit").into_iter();
    let clients = clients.filter(|(_, command)| !SERVERS.contains(&command.get_name()));
    format!(
        "# Commands\n\nEach [route](api.md) has a command too, and the servers' flags are in \
         [settings](settings.md).\n\n## Every command that speaks to admin\n{}{}",
        table(connection.filter(|flag| is_shared(flag))),
        clients.map(|(words, command)| section(&words, command)).collect::<String>()
    )
}

fn routes() -> String {
    let mut operations = Operations::of(&api().unwrap()).0;
    operations.sort_by_key(|one| (one.group.clone(), one.path.clone()));
    let mut page = String::from(
        "# Routes\n\nEach field is a query parameter or a member of the JSON body, and a flag of the \
         route's command.\nThose in bold are required. `GET /v1/openapi.json` has their types, and the replies.\n",
    );
    for group in operations.chunk_by(|a, b| a.group == b.group) {
        let Some(name) = &group[0].group else { continue };
        page += &format!(
            "\n## `remit {name}`\n\n| Command | Route | Does | Fields |\n|---|---|---|---|\n"
        );
        for one in group {
            let fields = one.fields.iter().filter(|field| field.place != Place::Path);
            let fields = fields.map(|field| match field.required {
                true => format!("**`{}`**", field.name),
                false => format!("`{}`", field.name),
            });
            let (verb, route) = (format!("`{}`", one.verb), format!("`{}`", one.route()));
            page += &row(&[verb, route, prose(&one.about), fields.collect::<Vec<_>>().join(", ")]);
        }
    }
    page
}

/// The commands that have no subcommands, each with its words.
fn leaves<'a>(command: &'a Command, words: &str) -> Vec<(String, &'a Command)> {
    if !command.has_subcommands() {
        return vec![(words.into(), command)];
    }
    let under = |inner: &'a Command| leaves(inner, &format!("{words} {}", inner.get_name()));
    command.get_subcommands().flat_map(under).collect()
}

fn is_shared(flag: &Arg) -> bool {
    flag.get_help_heading().is_some_and(|heading| SHARED.contains(&heading))
}

fn section(words: &str, command: &Command) -> String {
    let flags = table(command.get_arguments().filter(|flag| !is_shared(flag)));
    format!("\n## `{words}`\n\n{}.\n{flags}", prose(command.get_about().unwrap()))
}

fn table<'a>(flags: impl Iterator<Item = &'a Arg>) -> String {
    let code = |text: &str| if text.is_empty() { String::new() } else { format!("`{text}`") };
    let flag_row = |flag: &Arg| {
        let name = flag
            .get_long()
            .map_or(flag.get_id().as_str().to_uppercase(), |long| format!("--{long}"));
        let defaults: Vec<_> =
            flag.get_default_values().iter().filter_map(|one| one.to_str()).collect();
        let mut meaning: Vec<_> = flag.get_help().map(prose).into_iter().collect();
        let choices: Vec<_> =
            flag.get_possible_values().iter().map(|one| code(one.get_name())).collect();
        if flag.get_value_names().is_some_and(|names| names == ["SECONDS"]) {
            meaning.push("In seconds".into());
        }
        if flag.get_action().takes_values() && !choices.is_empty() {
            meaning.push(format!("One of {}", choices.join(", ")));
        }
        row(&[
            code(&name),
            code(&flag.get_env().unwrap_or_default().to_string_lossy()),
            if flag.is_required_set() { "required".into() } else { code(&defaults.join(",")) },
            meaning.join(". "),
        ])
    };
    let rows: String = flags.filter(|flag| !flag.is_hide_set()).map(flag_row).collect();
    if rows.is_empty() {
        return rows;
    }
    format!("\n| Flag | Variable | Default | Meaning |\n|---|---|---|---|\n{rows}")
}

/// Markdown would take `<NAME>` for a tag.
fn prose(text: impl ToString) -> String {
    let text = text.to_string();
    let parts = text.split('`').enumerate();
    let parts =
        parts.map(|(at, part)| if at % 2 == 0 { part.replace('<', r"\<") } else { part.into() });
    parts.collect::<Vec<_>>().join("`")
}

fn row(cells: &[String]) -> String {
    let cells: Vec<_> = cells.iter().map(|cell| cell.replace('|', r"\|")).collect();
    format!("| {} |\n", cells.join(" | "))
}
