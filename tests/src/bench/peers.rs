//! The proxies that Remit is measured beside, each with one worker and connections kept alive.

use std::{fs, net::SocketAddr, path::Path};

use remit_tests::{Process, command, free_address};
use serde_json::json;
use tempfile::TempDir;
use uuid::Uuid;

use crate::{
    system,
    workloads::{MODEL, Workload},
};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Kind {
    Nginx,
    Haproxy,
    Litellm,
}

pub struct Peer {
    pub name: &'static str,
    pub address: SocketAddr,
    /// What callers send as their key. Only LiteLLM checks it.
    pub key: String,
    pub process: Process,
    _dir: TempDir,
}

impl Peer {
    pub async fn start(
        kind: Kind,
        litellm: &Path,
        upstream: SocketAddr,
        workload: &Workload,
    ) -> Self {
        let (address, dir) = (free_address(), TempDir::new().unwrap());
        let key = format!("sk-{}{}", Uuid::new_v4().simple(), Uuid::new_v4().simple());
        let files = system::most_open_files().min(2 * workload.connections.unwrap_or(1024) + 200);
        let (name, mut server, config) = match kind {
            Kind::Nginx => {
                let mut nginx = command("nginx");
                nginx.args(["-p", ".", "-e", "stderr", "-c"]);
                ("nginx", nginx, nginx_config(address, upstream, files, workload.stream.is_some()))
            }
            Kind::Haproxy => {
                let mut haproxy = command("haproxy");
                haproxy.arg("-f");
                ("HAProxy", haproxy, haproxy_config(address, upstream, files))
            }
            Kind::Litellm => {
                let mut litellm = command(litellm);
                litellm.env("LITELLM_RUST_FIRST", "true").env("LITELLM_LOG", "ERROR");
                litellm.env("LITELLM_LOCAL_MODEL_COST_MAP", "True");
                litellm.args([
                    "--host",
                    "127.0.0.1",
                    "--port",
                    &address.port().to_string(),
                    "--config",
                ]);
                ("LiteLLM", litellm, litellm_config(upstream, workload, &key))
            }
        };
        fs::write(dir.path().join("config.yaml"), config).unwrap();
        server.arg("config.yaml").current_dir(&dir);
        let mut process = Process::spawn(server);
        process.listening(address).await;
        system::pin_proxy(process.pid());
        Self { name, address, key, process, _dir: dir }
    }
}

fn nginx_config(address: SocketAddr, upstream: SocketAddr, files: usize, streams: bool) -> String {
    // nginx starts closing connections when fewer than a sixteenth of these are free.
    let connections = files + files / 8;
    let buffering = if streams { "off" } else { "on" };
    format!(
        "daemon off; master_process off; pid nginx.pid;
        events {{ worker_connections {connections}; }}
        http {{
            access_log off;
            client_body_temp_path body; proxy_temp_path proxy; fastcgi_temp_path fastcgi;
            uwsgi_temp_path uwsgi; scgi_temp_path scgi;
            client_max_body_size 128m; client_body_buffer_size 2m;
            keepalive_requests 1000000000;
            upstream origin {{ server {upstream}; keepalive 512; keepalive_requests 1000000000; }}
            server {{
                listen {address} backlog=4096;
                location / {{
                    proxy_pass http://origin;
                    proxy_http_version 1.1;
                    proxy_set_header Connection '';
                    proxy_buffering {buffering};
                }}
            }}
        }}"
    )
}

fn haproxy_config(address: SocketAddr, upstream: SocketAddr, files: usize) -> String {
    format!(
        "global
            nbthread 1
            maxconn {}
        listen proxy
            mode http
            bind {address}
            http-reuse always
            timeout connect 5s
            timeout client 5m
            timeout server 5m
            server origin {upstream}\n",
        files / 2 - 50
    )
}

/// Its Rust gateway takes the key only from this file, and leaves any other to Python.
fn litellm_config(
    upstream: SocketAddr,
    Workload { name, protocol, .. }: &Workload,
    key: &str,
) -> String {
    let base = format!("http://{upstream}/{name}");
    let route =
        json!({"model": format!("{protocol}/{MODEL}"), "api_base": base, "api_key": "none"});
    json!({"model_list": [{"model_name": MODEL, "litellm_params": route}], "general_settings": {"master_key": key}}).to_string()
}
