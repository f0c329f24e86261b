//! Cores, CPU time and memory, as Linux reports them.

use std::{fs, sync::LazyLock};

use nix::{
    sched::{CpuSet, sched_getaffinity, sched_setaffinity},
    sys::resource::{Resource, getrlimit, setrlimit},
    unistd::Pid,
};
use remit_tests::command;

/// `/proc` counts time in hundredths of a second on every architecture that matters here.
const TICK: f64 = 0.01;

static ALLOWED: LazyLock<CpuSet> = LazyLock::new(|| sched_getaffinity(Pid::this()).unwrap());

fn core(index: usize) -> String {
    let mut cores = (0..CpuSet::count()).filter(|&core| ALLOWED.is_set(core).unwrap());
    cores.nth(index).expect("the benchmark needs two cores").to_string()
}

fn apply(program: &str, args: &[&str], pid: u32) {
    // It fails only for a process that has just exited.
    command(program).args(args).arg(pid.to_string()).output().unwrap();
}

/// A process and its descendants, since a proxy may do its work in children.
pub fn family(pid: u32) -> Vec<u32> {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let children: String =
        threads.flat_map(|one| fs::read_to_string(one.path().join("children"))).collect();
    children
        .split_whitespace()
        .flat_map(|child| family(child.parse().unwrap()))
        .chain([pid])
        .collect()
}

pub fn pin_proxy(pid: u32) {
    family(pid).into_iter().for_each(|pid| apply("taskset", &["-acp", &core(0)], pid));
}

pub fn pin_load(pid: u32) {
    apply("taskset", &["-acp", &core(1)], pid);
}

/// On the load's core, giving way to it.
pub fn pin_background(pid: u32) {
    pin_load(pid);
    apply("chrt", &["--all-tasks", "--idle", "--pid", "0"], pid);
}

/// Linux may share a core evenly among sessions, and each of PostgreSQL's processes is one.
pub fn priorities_hold() -> bool {
    !fs::read_to_string("/proc/sys/kernel/sched_autogroup_enabled").is_ok_and(|on| on.trim() == "1")
}

pub fn unpin() {
    sched_setaffinity(Pid::this(), &ALLOWED).unwrap();
}

/// Raises this process's limit, and so its children's, as far as it may go.
pub fn most_open_files() -> usize {
    let (_, hard) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, hard, hard).unwrap();
    hard as usize
}

/// User and system time, in seconds.
pub fn cpu(pid: u32) -> f64 {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
    let after_name = stat.rsplit(')').next().unwrap().split_whitespace();
    after_name.skip(11).take(2).map(|ticks| ticks.parse::<f64>().unwrap() * TICK).sum()
}

pub fn resident_mb(pid: u32) -> f64 {
    status_mb(pid, "VmRSS:")
}

/// Without the program's code, which processes share and the kernel can drop.
pub fn heap_mb(pid: u32) -> f64 {
    status_mb(pid, "RssAnon:")
}

pub fn peak_mb(pid: u32) -> f64 {
    status_mb(pid, "VmHWM:")
}

fn status_mb(pid: u32, field: &str) -> f64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
    line.split_whitespace().next().unwrap().parse::<f64>().unwrap() / 1024.0
}
