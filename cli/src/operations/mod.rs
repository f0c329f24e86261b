//! A command for every operation of the admin API, made from the API's own description.

mod fields;
mod names;
#[cfg(test)]
mod reference;
mod shortcuts;

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::{Arg, ArgMatches, Args, Command, FromArgMatches, value_parser};
pub use fields::properties;
use fields::{Field, Place};
use reqwest::{Method, StatusCode, header::CONTENT_TYPE};
use serde_json::{Map, Value};
use shortcuts::SHORTCUTS;

use crate::{
    client::{Connection, print_body, segment},
    document,
    output::{self, Output, cell, line},
};

/// The id of the flag that gives a whole body.
const FILE: &str = "body-file";
/// The id of the flag that picks one field of the reply.
const FIELD: &str = "reply-field";

pub struct Operations(Vec<Operation>);

#[derive(Clone)]
pub struct Operation {
    /// Absent for a shortcut, which is a top-level command.
    group: Option<String>,
    verb: String,
    about: String,
    method: Method,
    path: String,
    fields: Vec<Field>,
    /// What the body holds before flags are added, if there is a body.
    body: Option<Map<String, Value>>,
    /// What a person is told, instead of the whole reply.
    report: Option<fn(&Value) -> String>,
}

impl Operations {
    pub fn none() -> Self {
        Self(Vec::new())
    }

    pub fn of(api: &Value) -> Self {
        let mut paths: Vec<_> = api["paths"].as_object().into_iter().flatten().collect();
        paths.retain(|(path, _)| !path.starts_with(remit_policy::link::SOCKET_PATH));
        // The shorter of two routes gets the plainer name.
        paths.sort_by_key(|(path, _)| path.len());
        let mut all: Vec<Operation> = Vec::new();
        for (path, item) in paths {
            for method in [Method::GET, Method::POST, Method::PUT, Method::PATCH, Method::DELETE] {
                let Some(spec) = item.get(method.as_str().to_lowercase()) else { continue };
                let taken = |group: &str, verb: &str| {
                    all.iter()
                        .any(|other| other.group.as_deref() == Some(group) && other.verb == verb)
                };
                let mut fields = fields::of(api, path, spec);
                if method == Method::PATCH {
                    // It may share its schema with the route that creates, but names only what changes.
                    fields.iter_mut().for_each(|field| field.required = false);
                }
                let is_paged = fields.iter().any(|field| field.name == "after");
                let (group, verb) = names::of(&method, path, is_paged, taken);
                all.push(Operation {
                    group: Some(group),
                    verb,
                    about: fields::help(&spec["summary"]),
                    method,
                    path: path.clone(),
                    fields,
                    body: spec.get("requestBody").map(|_| Map::new()),
                    report: None,
                });
            }
        }
        for shortcuts::Shortcut { name, about, route, fills: (field, value), report } in SHORTCUTS {
            let found =
                all.iter().find(|one| one.method == Method::POST && one.path.ends_with(route));
            let Some(mut shortcut) = found.cloned() else { continue };
            shortcut.fields.retain(|other| other.name != field);
            let body = Some(Map::from_iter([(field.into(), value.into())]));
            all.push(Operation {
                group: None,
                verb: name.into(),
                about: about.into(),
                body,
                report: Some(report),
                ..shortcut
            });
        }
        Self(all)
    }

    /// Turns the routes that admin's advice names into their commands.
    pub fn reword(&self, advice: &str) -> String {
        // The longest first, since one route can begin with another.
        let routes = self.0.iter().rev().filter(|one| one.group.is_some());
        routes.fold(advice.into(), |advice, one| {
            advice.replace(&one.route(), &format!("`{}`", one.words()))
        })
    }

    /// Adds the operations to the written commands. One that has a written command is left to it.
    pub fn extend(&mut self, mut root: Command) -> Command {
        self.0.sort_by(|a, b| a.group.cmp(&b.group));
        let mut added = Vec::new();
        for mut operation in self.0.drain(..) {
            let Some(group) = &mut operation.group else {
                root = root.subcommand(operation.command());
                added.push(operation);
                continue;
            };
            root = names::with_group(root, group);
            let Some(parent) = root.find_subcommand_mut(&*group) else { continue };
            if parent.find_subcommand(&operation.verb).is_none() {
                *group = parent.get_name().into();
                *parent = std::mem::take(parent).subcommand(operation.command());
                added.push(operation);
            }
        }
        self.0 = added;
        root.mut_subcommands(|group| {
            let verbs: Vec<_> = group.get_subcommands().map(Command::get_name).collect();
            let verbs = verbs.join(", ");
            if group.get_about().is_some() { group } else { group.about(verbs) }
        })
    }

    pub fn chosen<'a>(
        &'a self,
        matches: &'a ArgMatches,
    ) -> Option<(&'a Operation, &'a ArgMatches)> {
        self.0.iter().find_map(|operation| {
            let parent = match &operation.group {
                Some(group) => matches.subcommand_matches(group)?,
                None => matches,
            };
            Some((operation, parent.subcommand_matches(&operation.verb)?))
        })
    }
}

impl Operation {
    fn route(&self) -> String {
        format!("{} {}", self.method, self.path)
    }

    fn words(&self) -> String {
        let words = ["remit"].into_iter().chain(self.group.as_deref()).chain([&*self.verb]);
        words.collect::<Vec<_>>().join(" ")
    }

    fn command(&self) -> Command {
        let file = Arg::new(FILE)
            .long("file")
            .short('f')
            .value_name("FILE")
            .value_parser(value_parser!(PathBuf))
            .help("Read the fields from a YAML or JSON file, or `-` for standard input");
        let field = Arg::new(FIELD)
            .long("field")
            .value_name("PATH")
            .help("Print only this field of the reply, such as `token` or `items.0.id`");
        let command = Command::new(&self.verb)
            .args(self.fields.iter().map(|field| field.flag(FILE)))
            .args(self.body.as_ref().map(|_| file))
            .arg(field);
        let route = format!("Calls {}", self.route());
        Connection::augment_args(command).about(&self.about).long_about(None).after_help(route)
    }

    pub async fn run(&self, matches: &ArgMatches) -> Result<()> {
        let (mut path, mut query, mut body) = (self.path.clone(), Vec::new(), self.body.clone());
        if let Some(body) = &mut body
            && let Some(file) = matches.get_one::<PathBuf>(FILE)
        {
            let fixed = std::mem::replace(body, document::read(file)?);
            body.extend(fixed);
        }
        for field in &self.fields {
            let Some(text) = matches.get_one::<String>(&field.id()) else { continue };
            match (field.place, &mut body) {
                (Place::Path, _) => {
                    path = path.replace(&format!("{{{}}}", field.name), &segment(text).to_string());
                }
                (Place::Body, Some(body)) => {
                    body.insert(field.name.clone(), field.value(matches)?);
                }
                _ => query.push((&field.name, text)),
            }
        }

        let connection = Connection::from_arg_matches(matches)?;
        let client = connection.client_as(names::role(&self.path))?;
        let mut request = client.request(self.method.clone(), &path).query(&query);
        if let Some(body) = &body {
            request = request.json(body);
        }
        let reply = client.send(request).await?;
        if reply.headers().get(CONTENT_TYPE).is_none_or(|kind| kind != "application/json") {
            return print_body(reply).await;
        }
        let (status, reply) = (reply.status(), reply.json().await.context("unexpected reply")?);
        match matches.get_one::<String>(FIELD) {
            Some(path) => print_field(&reply, path, connection.output)?,
            None => self.print(&reply, connection.output)?,
        }
        if status == StatusCode::ACCEPTED {
            let id = cell(&reply["approval_id"]);
            eprintln!("This loosens control, so it waits for review: remit approve {id}");
        }
        Ok(())
    }

    fn print(&self, reply: &Value, output: Output) -> Result<()> {
        match self.report {
            Some(report) if !output.json => line(report(reply))?,
            _ => output.print(reply, &names::columns(&self.path))?,
        }
        if !output.json && !reply["next"].is_null() && reply["items"].is_array() {
            eprintln!("There are more: add --after {}", cell(&reply["next"]));
        }
        Ok(())
    }
}

fn print_field(reply: &Value, path: &str, output: Output) -> Result<()> {
    let value = output::field(reply, path).with_context(|| {
        let fields = reply.as_object().into_iter().flat_map(Map::keys).map(String::as_str);
        let fields = fields.collect::<Vec<_>>().join(", ");
        format!("the command succeeded, but its reply has no `{path}`. It has: {fields}")
    })?;
    match value {
        Value::Null => Ok(()),
        Value::String(_) if !output.json => line(cell(value)),
        _ => line(value),
    }
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn every_operation_has_a_well_formed_command_of_its_own() {
        let api = crate::api().unwrap();
        let mut operations = Operations::of(&api);
        let mut names: Vec<_> =
            operations.0.iter().map(|one| (one.group.clone(), one.verb.clone())).collect();
        let root = operations.extend(crate::Cli::command());

        for (group, verb) in &names {
            let parent = group.as_ref().map_or(Some(&root), |group| root.find_subcommand(group));
            assert!(parent.and_then(|p| p.find_subcommand(verb)).is_some(), "{group:?} {verb}");
        }
        assert_eq!(names.iter().filter(|(group, _)| group.is_none()).count(), SHORTCUTS.len());
        let count = names.len();
        names.sort();
        names.dedup();
        assert_eq!(names.len(), count);
        root.debug_assert();
    }

    #[test]
    fn advice_names_commands_instead_of_routes() {
        let advice = "See GET /v1/applications, or POST /v1/applications/{app}/lifecycle.";
        assert_eq!(
            Operations::of(&crate::api().unwrap()).reword(advice),
            "See `remit applications list`, or `remit applications set-lifecycle`."
        );
    }
}
