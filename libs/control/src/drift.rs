//! What has changed under an application's active releases since they were reviewed.

use remit_policy::governance::drift::{self, Part};

use crate::{Actor, Control, Result, applications, deployments, pins, upstreams};

#[derive(Debug)]
pub struct Drift {
    pub environment: String,
    pub version: String,
    pub upstream: String,
    pub part: Part,
    /// The JSON that was approved last, if there was any.
    pub before: Option<String>,
    /// The JSON that is there now, if there is any.
    pub after: Option<String>,
}

/// Judged on what sidecars listed last.
pub async fn of(control: &Control, actor: &Actor, application: &str) -> Result<Vec<Drift>> {
    let (tx, mut found) = (control.read(actor.project).await?, Vec::new());
    let app = applications::load(&tx, application).await?;
    for deployment in deployments::all_active(&tx, app.id).await? {
        let (environment, version) = (&deployment.environment, &deployment.version);
        let present = upstreams::all_in(&tx, environment).await?;
        for (name, pin) in &deployment.pins {
            let upstream = present.iter().find(|one| one.name == *name);
            let catalog = pins::catalog_of(&tx, upstream).await?;
            for part in drift::parts(pin, upstream, catalog.as_ref()) {
                let (pinned, after) = match &part {
                    Part::Upstream | Part::Configuration => {
                        (pin.config.last().copied(), upstream.map(pins::configuration))
                    }
                    Part::Profile => {
                        let now = catalog.as_ref().and_then(|catalog| catalog.profile.as_ref());
                        (pin.profile.last().copied(), now.map(|now| now.json.clone()))
                    }
                    Part::Tool(tool) | Part::RemovedTool(tool) => {
                        let now = catalog.as_ref().and_then(|catalog| catalog.tools.get(tool));
                        let pinned = pin.tools[tool].last().map(|pin| pin.definition);
                        (pinned, now.map(|now| now.json.clone()))
                    }
                };
                found.push(Drift {
                    environment: environment.clone(),
                    version: version.clone(),
                    upstream: name.clone(),
                    part,
                    before: pins::definition(&tx, pinned.unwrap_or_default()).await?,
                    after,
                });
            }
        }
    }
    Ok(found)
}
