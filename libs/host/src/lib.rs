//! What every server takes from its machine: files that rotate, certificates and descriptors.

pub mod tls;
pub mod watched;

use nix::sys::resource::{Resource, getrlimit, setrlimit};

/// The usual soft limit is 1,024 descriptors, and a stream or a sidecar takes two.
pub fn allow_most_open_files() {
    getrlimit(Resource::RLIMIT_NOFILE)
        .and_then(|(_, most)| setrlimit(Resource::RLIMIT_NOFILE, most, most))
        .ok();
}
