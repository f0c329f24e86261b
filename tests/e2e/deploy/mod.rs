mod compose;
mod manual;
mod monitoring;
mod topology;

use std::{env, ffi::OsString, path::PathBuf};

use remit_tests::{build_dir, tests_dir};

fn in_repository(path: &str) -> PathBuf {
    tests_dir().join("..").join(path)
}

/// A `PATH` on which `remit` is this build, and `python` has the pinned clients.
fn search_path() -> OsString {
    let inherited = env::var_os("PATH").unwrap();
    let ours = [build_dir(), tests_dir().join(".venv/bin")];
    env::join_paths(ours.into_iter().chain(env::split_paths(&inherited))).unwrap()
}
