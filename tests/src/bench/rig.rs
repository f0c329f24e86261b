//! A real Remit, set up for some workloads and pinned for measuring.

use std::{cell::Cell, process, sync::Arc, time::Duration};

use remit_tests::{App, Database, Remit, Sidecar};
use serde_json::json;
use tokio::time::{Instant, sleep};
use tokio_postgres::Client;

use crate::{load::Calls, system, upstream::Upstream, workloads::Workload};

pub struct Rig {
    pub sidecar: Sidecar,
    /// One for each workload.
    pub apps: Vec<App>,
    pub calls: Vec<Arc<Calls>>,
    pub upstream: Upstream,
    pub remit: Remit,
    postgres: Client,
    sent: Cell<u64>,
}

impl Rig {
    /// The sidecar knows `applications` in all.
    pub async fn start(workloads: &[Workload], applications: usize) -> Self {
        system::unpin();
        system::most_open_files();
        let upstream = Upstream::start(workloads);
        let remit = Remit::start_on(Database::start_with(&[])).await;
        let sidecar =
            remit.sidecar_with(&["--threads", "1", "--monitor-listen", "127.0.0.1:0"], &[]).await;
        let (mut apps, mut calls) = (Vec::new(), Vec::new());
        for workload in workloads {
            let Workload { name, protocol, grants, .. } = workload;
            let config = json!({
                "protocol": protocol, "url": format!("http://{}/{name}", upstream.address),
                "credential": {"secret": "UPSTREAM"}, "min_tier": "low",
                "prices": {"*": {"input": 2.5, "output": 10}},
            });
            remit.admin.put(&format!("/v1/upstreams/{name}"), config).await.ok();
            let mut fields = grants.clone();
            fields["upstreams"] = json!([name]);
            let app = remit.application(name, fields).await;
            calls.push(Calls::new(
                workload,
                sidecar.address,
                std::slice::from_ref(&app.key),
                false,
            ));
            apps.push(app);
        }
        for other in workloads.len()..applications {
            remit.application(&format!("other-{other}"), json!({"models": ["other-*"]})).await;
        }
        let postgres = remit.database.superuser().await;
        Self { sidecar, apps, calls, upstream, remit, postgres, sent: Cell::new(0) }
    }

    /// Processes that start afterwards inherit the load's core.
    pub async fn pin(&self) {
        system::pin_proxy(self.sidecar.pid());
        system::pin_load(process::id());
        self.control_plane().await.into_iter().for_each(system::pin_background);
    }

    /// Admin, and PostgreSQL's processes.
    async fn control_plane(&self) -> Vec<u32> {
        let sql = "SELECT split_part(pg_read_file('postmaster.pid'), E'\\n', 1)::int
                   UNION SELECT pid FROM pg_stat_activity";
        let rows = self.postgres.query(sql, &[]).await.unwrap();
        let postgres = rows.iter().map(|row| row.get::<_, i32>(0) as u32);
        postgres.chain([self.remit.server.as_ref().unwrap().pid()]).collect()
    }

    pub async fn control_plane_cpu(&self) -> f64 {
        self.control_plane().await.into_iter().map(system::cpu).sum()
    }

    /// Waits until the ledger holds `more` calls than before, and no others.
    pub async fn recorded(&self, more: usize) {
        let sent = self.sent.get() + more as u64;
        self.sent.set(sent);
        let (mut stored, mut progress) = (0, Instant::now());
        while stored < sent {
            sleep(Duration::from_millis(100)).await;
            let summary = self.remit.auditor.get("/v1/calls/summary").await.ok();
            let allowed = summary["allowed"].as_u64().unwrap();
            if allowed > stored {
                (stored, progress) = (allowed, Instant::now());
            }
            assert!(progress.elapsed().as_secs() < 60, "the ledger has {stored} of {sent} calls");
        }
        assert_eq!(stored, sent, "the ledger has calls that were not made");
    }
}
