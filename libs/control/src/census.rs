//! Counts across the platform, for an operator's alerts.

use std::time::Duration;

use tokio::time::timeout;

use crate::{
    Actor, Control, Error, Paging, Result,
    gates::jobs::Job,
    link::sidecars::{self, Status},
    projects::{self, Project},
};

/// Less than Prometheus waits for a scrape.
const PATIENCE: Duration = Duration::from_secs(4);

/// Each list has a row for every project and case, zeros included.
#[derive(Default)]
pub struct Census {
    pub sidecars: Vec<Count>,
    pub approvals: Vec<Count>,
    pub certifications: Vec<Count>,
    pub holds: Vec<Count>,
    pub deliveries: Vec<Count>,
    pub jobs: Vec<Jobs>,
}

pub struct Count {
    pub project: String,
    /// The state or kind that is counted.
    pub of: String,
    pub count: i64,
}

pub struct Jobs {
    pub kind: &'static str,
    pub count: i64,
    pub lag_seconds: f64,
}

/// Whether the database answers, for a readiness probe.
pub async fn reach(control: &Control) -> Result<(), String> {
    let ping = async { Ok(control.client().await?.batch_execute("").await?) };
    in_time(ping).await.map_err(|error| error.to_string())
}

pub async fn take(control: &Control) -> Result<Census> {
    in_time(async {
        let mut census = Census { jobs: jobs(control).await?, ..Census::default() };
        for project in projects::all(control).await? {
            census.add_sidecars(control, &project).await?;
            census.add_rest(control, &project).await?;
        }
        Ok(census)
    })
    .await
}

async fn in_time<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let late = |_| Error::Internal(format!("the database did not answer within {PATIENCE:?}"));
    timeout(PATIENCE, work).await.map_err(late)?
}

async fn jobs(control: &Control) -> Result<Vec<Jobs>> {
    let sql = "SELECT count(*), greatest(extract(epoch FROM now() - min(due_at)), 0)::float8
               FROM jobs WHERE job ? $1";
    let (client, mut all) = (control.client().await?, Vec::new());
    for &kind in Job::KINDS {
        let row = client.query_one(sql, &[&kind]).await?;
        all.push(Jobs { kind, count: row.get(0), lag_seconds: row.get(1) });
    }
    Ok(all)
}

impl Census {
    async fn add_sidecars(&mut self, control: &Control, project: &Project) -> Result<()> {
        let (mut paging, mut all) = (Paging { limit: Some(1000), after: None }, Vec::new());
        loop {
            let page = sidecars::list(control, &Actor::system(project.id), &paging).await?;
            all.extend(page.items.into_iter().map(|sidecar| sidecar.status));
            paging.after = page.next;
            if paging.after.is_none() {
                break;
            }
        }
        for (of, status) in [
            ("current", Status::Current),
            ("pending", Status::Pending),
            ("disconnected", Status::Disconnected),
            ("stale", Status::Stale),
        ] {
            let count = all.iter().filter(|&&one| one == status).count() as i64;
            self.sidecars.push(Count { project: project.name.clone(), of: of.into(), count });
        }
        Ok(())
    }

    async fn add_rest(&mut self, control: &Control, project: &Project) -> Result<()> {
        let sql = "SELECT (SELECT count(*) FROM change_requests WHERE state = 'pending') AS change,
                       (SELECT count(*) FROM call_approvals WHERE state = 'pending' AND expires_at > $1) AS call,
                       (SELECT count(*) FROM holds WHERE lifted IS NULL) AS holds,
                       (SELECT count(*) FROM webhook_deliveries WHERE state = 'pending') AS deliveries,
                       count(*) FILTER (WHERE announced = 'due') AS due,
                       count(*) FILTER (WHERE announced = 'lapsed') AS lapsed,
                       count(*) FILTER (WHERE announced = 'suspended') AS suspended
                   FROM (SELECT certificate ->> 'announced' FROM deployments WHERE status = 'active') d (announced)";
        let tx = control.read(project.id).await?;
        let row = tx.query_one(sql, &[&tx.now]).await?;
        let count =
            |of: &str| Count { project: project.name.clone(), of: of.into(), count: row.get(of) };
        self.approvals.extend(["change", "call"].map(count));
        self.certifications.extend(["due", "lapsed", "suspended"].map(count));
        self.holds.push(count("holds"));
        self.deliveries.push(count("deliveries"));
        Ok(())
    }
}
