//! What every server takes from its machine: files that rotate, certificates and descriptors.

pub mod tls;
pub mod watched;

use std::net::IpAddr;

use nix::sys::resource::{Resource, getrlimit, setrlimit};

/// Takes a name or an address, as a URL writes it or bare.
pub fn is_loopback(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost")
        || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
}

/// The usual soft limit is 1,024 descriptors, and a stream or a sidecar takes two.
pub fn allow_most_open_files() {
    getrlimit(Resource::RLIMIT_NOFILE)
        .and_then(|(_, most)| setrlimit(Resource::RLIMIT_NOFILE, most, most))
        .ok();
}
