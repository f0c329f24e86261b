//! Waiting for sidecars, wherever they are attached. No database connection is held meanwhile.

use std::{pin::pin, time::Duration};

use remit_policy::{catalog::Catalog, ids::ApplicationId, snapshot::Version, upstream::Upstream};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, timeout_at};
use utoipa::ToSchema;

use super::sidecars::CONNECTED;
use crate::{
    Control, Denial, ProjectId, Result, SNAPSHOT_CHANNEL,
    catalogs::{self, Listed},
};

/// Leaves time to answer within two seconds.
const ACKNOWLEDGEMENT_WAIT: Duration = Duration::from_millis(1750);
const CATALOG_WAIT: Duration = Duration::from_secs(5);
/// One sidecar is asked for a catalog first. The others are asked if it takes this long, or fails.
const FIRST_TRY: Duration = Duration::from_secs(1);
/// Sidecars say how far they have shipped at each heartbeat, and that is stored at the next.
const SHIPPING_WAIT: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(100);

/// Looks until `done`, or the deadline, and gives what it saw last.
async fn watch<T, F: Future<Output = Result<T>>>(
    control: &Control,
    deadline: Instant,
    look: impl Fn() -> F,
    done: impl Fn(&T) -> bool,
) -> Result<T> {
    loop {
        let mut progress = pin!(control.hub().progress.notified());
        progress.as_mut().enable();
        let seen = look().await?;
        if done(&seen) || Instant::now() >= deadline {
            return Ok(seen);
        }
        timeout_at(deadline.min(Instant::now() + POLL), progress).await.ok();
    }
}

/// Waits until the current sidecars have a version. One that is too slow stops being current.
pub async fn settle(control: &Control, project: ProjectId, version: Version) -> Result<()> {
    control.hub().wake(project);
    let behind = format!(
        "SELECT id FROM sidecars WHERE {CONNECTED} AND NOT lagging AND (epoch, sequence) < ($1, $2)"
    );
    let look = || async {
        let tx = control.read(project).await?;
        Ok(tx.query(&behind, &[&version.epoch, &version.sequence]).await?.is_empty())
    };
    let wait = async {
        if !watch(control, Instant::now() + ACKNOWLEDGEMENT_WAIT, look, |&all| all).await? {
            mark_lagging(control, project, version).await?;
        }
        Result::<()>::Ok(())
    };
    // The write is committed, and its answer may hold a key that is shown only once.
    if let Err(error) = wait.await {
        tracing::warn!(%error, "could not wait for sidecars");
    }
    Ok(())
}

async fn mark_lagging(control: &Control, project: ProjectId, version: Version) -> Result<()> {
    let tx = control.transaction(project).await?;
    let sql = "UPDATE sidecars SET lagging = true WHERE id IN (SELECT id FROM sidecars
               WHERE NOT lagging AND (epoch, sequence) < ($1, $2) FOR UPDATE SKIP LOCKED)";
    tx.execute(sql, &[&version.epoch, &version.sequence]).await?;
    tx.commit().await
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Acknowledgements {
    /// Sidecars that have stored the change and cut the streams that it stops.
    pub acknowledged: i64,
    /// Those that have not, and may still be deciding calls. `/v1/sidecars` names them.
    pub pending: i64,
}

/// Waits for every sidecar that could carry a call which a hold stops, connected or not.
pub async fn confirm(
    control: &Control,
    project: ProjectId,
    version: Version,
    environment: Option<&str>,
    application: Option<ApplicationId>,
) -> Result<Acknowledgements> {
    let deadline = Instant::now() + ACKNOWLEDGEMENT_WAIT;
    control.hub().wake(project);
    let look = || async {
        let sql = "SELECT count(*) FILTER (WHERE (epoch, sequence) >= ($1, $2)),
                       count(*) FILTER (WHERE (epoch, sequence) < ($1, $2))
                   FROM sidecars WHERE stale_at > now()
                       AND coalesce($3 = ANY(environments), true) AND coalesce($4 = ANY(applications), true)";
        let tx = control.read(project).await?;
        let Version { epoch, sequence } = &version;
        let row = tx.query_one(sql, &[epoch, sequence, &environment, &application]).await?;
        Ok(Acknowledgements { acknowledged: row.get(0), pending: row.get(1) })
    };
    let counts = watch(control, deadline, look, |counts| counts.pending == 0).await?;
    if counts.pending > 0 {
        mark_lagging(control, project, version).await?;
    }
    Ok(counts)
}

/// Waits for the application's calls so far to reach the ledger, and names the sidecars that may
/// still hold some.
pub(crate) async fn unshipped(
    control: &Control,
    project: ProjectId,
    application: ApplicationId,
) -> Result<Vec<String>> {
    let asked: jiff::Timestamp =
        control.read(project).await?.query_one("SELECT now()", &[]).await?.get(0);
    let look = || async {
        let sql = "SELECT name FROM sidecars WHERE stale_at > now() AND shipped_at < $2
                       AND coalesce($1 = ANY(applications), true)
                       AND EXISTS (SELECT FROM keys JOIN deployments USING (application_id, environment)
                           WHERE application_id = $1 AND activated_at IS NOT NULL
                               AND coalesce(environment = ANY(environments), true))
                   ORDER BY name LIMIT 10";
        let rows = control.read(project).await?.query(sql, &[&application, &asked]).await?;
        Ok(rows.iter().map(|row| row.get(0)).collect())
    };
    watch(control, Instant::now() + SHIPPING_WAIT, look, Vec::is_empty).await
}

/// What an upstream offers, as a sidecar lists it after this was called.
pub async fn fresh_catalog(
    control: &Control,
    project: ProjectId,
    upstream: &Upstream,
) -> Result<Catalog> {
    let Upstream { name, environment, .. } = upstream;
    let (end, config) = (Instant::now() + CATALOG_WAIT, upstream.digest());
    let load = || async { catalogs::load(&control.read(project).await?, environment, name).await };
    let mut known = load().await?.map_or(0, |listed| listed.listings);
    let mut why = format!("no sidecar for {environment} is connected");
    for (most, patience) in [(Some(1), FIRST_TRY), (None, CATALOG_WAIT)] {
        let ask = || ask(control, project, upstream, most);
        let asked = watch(control, end, ask, |&asked| asked > 0).await?;
        if asked == 0 {
            break;
        }
        let is_new = |listed: &Listed| listed.config == config && listed.listings > known;
        let is_final = |listed: &Listed| listed.error.is_none() || listed.listings >= known + asked;
        let done =
            |seen: &Option<Listed>| seen.as_ref().is_some_and(|it| is_new(it) && is_final(it));
        let seen = watch(control, end.min(Instant::now() + patience), load, done).await?;
        match seen.filter(is_new) {
            Some(Listed { error: None, catalog: Some(catalog), .. }) => return Ok(catalog),
            Some(Listed { error: Some(error), listings, .. }) => (why, known) = (error, listings),
            _ => why = "no sidecar answered in time".into(),
        }
    }
    let message = format!(
        "What {name} offers in {environment} could not be listed, so it cannot be pinned: {why}. \
         Check the upstream and `/v1/sidecars`, then submit again."
    );
    Err(Denial::conflict("catalog_unavailable", message).into())
}

/// Asks at most `most` connected sidecars to list an upstream, and says how many it asked.
async fn ask(
    control: &Control,
    project: ProjectId,
    upstream: &Upstream,
    most: Option<i64>,
) -> Result<i64> {
    let tx = control.transaction(project).await?;
    let sql = format!(
        "WITH chosen AS (SELECT id FROM sidecars WHERE {CONNECTED} AND coalesce($1 = ANY(environments), true)
                         ORDER BY lagging, random() LIMIT $3),
         asked AS (INSERT INTO listing_requests (sidecar_id, environment, upstream)
                   SELECT id, $1, $2 FROM chosen ON CONFLICT DO NOTHING)
         SELECT count(*), pg_notify('{SNAPSHOT_CHANNEL}', current_project()::text) FROM chosen"
    );
    let asked = tx.query_one(&sql, &[&upstream.environment, &upstream.name, &most]).await?.get(0);
    tx.commit().await?;
    control.hub().wake(project);
    Ok(asked)
}
