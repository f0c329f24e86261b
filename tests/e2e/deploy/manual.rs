//! The manual's links, and the tutorial's commands.

use std::{
    fs,
    path::{Path, PathBuf},
};

use regex::Regex;
use remit_tests::{Process, command, mock::Mock, python, run};
use tempfile::TempDir;

use super::{in_repository, search_path};

fn pages_in(folder: &str) -> Vec<PathBuf> {
    let paths = fs::read_dir(in_repository(folder)).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension().is_some_and(|end| end == "md")).collect()
}

/// What is outside its fenced blocks.
fn prose(page: &Path) -> String {
    fs::read_to_string(page).unwrap().split("```").step_by(2).collect()
}

/// As GitHub makes them.
fn anchors(page: &Path) -> Vec<String> {
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.replace(|c: char| !c.is_alphanumeric() && c != '-' && c != '_', "")
    };
    prose(page).lines().filter(|line| line.starts_with('#')).map(anchor).collect()
}

#[test]
fn every_link_resolves_and_the_readme_lists_every_page() {
    let link = Regex::new(r"\]\(([^)#:]*)(?:#([^)]*))?\)").unwrap();
    let (readme, mut faults) = (prose(&in_repository("README.md")), Vec::new());
    for folder in ["", "docs/", "docs/reference/"] {
        for page in pages_in(folder) {
            let name = format!("{folder}{}", page.file_name().unwrap().display());
            if name != "README.md" && !readme.contains(&format!("]({name})")) {
                faults.push(format!("README.md does not list {name}"));
            }
            for found in link.captures_iter(&prose(&page)) {
                let target =
                    if found[1].is_empty() { page.clone() } else { page.with_file_name(&found[1]) };
                let has = |anchor: regex::Match| anchors(&target).contains(&anchor.as_str().into());
                if !target.exists() || !found.get(2).is_none_or(has) {
                    faults.push(format!("{name}: {}", &found[0]));
                }
            }
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

/// Each `sh` block is run. It must exit as its `# exits with N` says, or else with 0, and print each
/// line of a `text` block that follows it, in which `…` stands for anything.
#[tokio::test]
async fn the_tutorial_runs_as_written() {
    let (home, model) = (TempDir::new().unwrap(), Mock::model().await);
    run(&mut python(&["-c", "import openai"])).await.ok();
    let shell = |script: &str| {
        let mut shell = command("bash");
        shell.args(["-ec", &format!("exec 2>&1\n{script}")]).current_dir(&home);
        shell.env("PATH", search_path()).env("XDG_DATA_HOME", home.path());
        shell.envs(["REMIT_ADMIN_LISTEN", "REMIT_PROXY_LISTEN"].map(|name| (name, "127.0.0.1:0")));
        shell.env("REMIT_UPSTREAM_URL", &model.url);
        shell
    };
    let page = fs::read_to_string(in_repository("docs/tutorial.md")).unwrap();
    let mut blocks =
        page.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap());

    let mut dev = Process::spawn(shell(&format!("exec env {}", blocks.next().unwrap().1)));
    dev.until("it is ready", async || home.path().join("remit/dev/dev.json").exists()).await;
    let mut printed = String::new();
    for (language, block) in blocks {
        if language == "text" {
            for line in block.lines() {
                let parts: Vec<_> = line.split('…').map(regex::escape).collect();
                assert!(
                    Regex::new(&parts.join(".*")).unwrap().is_match(&printed),
                    "{line}\n{printed}"
                );
            }
            continue;
        }
        let code =
            block.split_once("# exits with ").map_or(0, |(_, rest)| rest[..1].parse().unwrap());
        let done = run(&mut shell(block)).await;
        assert_eq!(done.code, Some(code), "{block}\n{}", done.stdout);
        printed = done.stdout;
    }
    assert!(printed.contains("intact"), "{printed}");
    assert!(dev.terminate().await.success());
}
