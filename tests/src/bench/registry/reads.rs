//! Every route that reads, every page and the usual commands. The first two are found, not listed.

use std::{collections::BTreeMap, fs};

use remit_tests::{Api, Remit, Visitor, run, text};
use serde_json::Value;

use super::Times;

const TRIALS: usize = 20;

/// A parameter is filled from the first item of the list that it belongs to.
pub async fn routes(admin: &Api, times: &mut Times) {
    let api = admin.get("/v1/openapi.json").await.ok();
    let paths = api["paths"].as_object().unwrap().iter();
    for (route, _) in paths.filter(|(_, methods)| methods.get("get").is_some()) {
        let mut path = String::new();
        for segment in route.split('/').skip(1) {
            let segment = match segment {
                "{app}" => "original".into(),
                _ if segment.starts_with('{') => first_item(admin, &path, segment).await,
                _ => segment.into(),
            };
            path = format!("{path}/{segment}");
        }
        if admin.get(&path).await.status != 200 {
            println!("  nothing to read at {route}");
            continue;
        }
        for _ in 0..TRIALS {
            times.of(format!("GET {route}"), admin.get(&path)).await;
        }
    }
}

async fn first_item(admin: &Api, list: &str, parameter: &str) -> String {
    let page: Value = serde_json::from_str(&admin.get(list).await.text()).unwrap();
    let item = &page["items"][0];
    let found = item.get(parameter.trim_matches(['{', '}'])).or(item.get("id"));
    found.map_or("none".into(), text)
}

/// Follows links from the first page, to one page of each shape.
pub async fn pages(admin: &Api, times: &mut Times) {
    let visitor = Visitor::sign_in(admin).await;
    let mut paths = BTreeMap::new();
    let mut found = ["/console", "/console/applications/original"].map(String::from).to_vec();
    while let Some(path) = found.pop() {
        if paths.contains_key(&shape(&path)) {
            continue;
        }
        let page = visitor.get(&path).await.text();
        for link in page.split("href=\"").skip(1).chain(page.split("hx-get=\"").skip(1)) {
            let link = link.split(['"', '#']).next().unwrap().replace("&#38;", "&");
            if link.starts_with("/console") && !link.contains("/assets/") {
                found.push(link);
            }
        }
        paths.insert(shape(&path), path);
    }
    for (shape, path) in paths {
        for _ in 0..TRIALS {
            let reply = times.of(format!("page {shape}"), visitor.get(&path)).await;
            assert!(reply.status < 400, "{path}: {reply:?}");
        }
    }
}

/// A path without its names and ids.
fn shape(path: &str) -> String {
    let is_name = |word: &str| word == "original" || word.contains(|c: char| c.is_ascii_digit());
    let words = path.split_inclusive(['/', '?', '=', '&']).map(|word| {
        let (word, mark) = word.split_at(word.trim_end_matches(['/', '?', '=', '&']).len());
        [if is_name(word) { "*" } else { word }, mark].concat()
    });
    words.collect()
}

pub async fn commands(remit: &Remit, times: &mut Times) {
    let file = "name: original\nenvironments: [prod]\nmodels: [o3]\n";
    fs::write(remit.dir.path().join("remit.yaml"), file).unwrap();
    for command in [
        "--help",
        "me get",
        "applications list",
        "applications get original",
        "registry list",
        "calls list",
        "diff",
        "doctor",
        "learn original",
        "audit export",
        "ledger verify",
    ] {
        let args: Vec<_> = command.split(' ').collect();
        for _ in 0..TRIALS {
            let mut program = remit.cli(&remit.developer, &args);
            let finished = times.of(format!("remit {command}"), run(&mut program)).await;
            assert!(!finished.stdout.is_empty(), "{command}: {finished:?}");
        }
    }
}
