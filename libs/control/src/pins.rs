//! Resolving grants against what exists, and comparing pins with it later.

use futures_util::future::{join_all, try_join_all};
use remit_policy::{
    catalog::Catalog,
    digest::Digest,
    governance::{diff::Change, drift, widening},
    manifest::Manifest,
    pins::{Pins, UpstreamPin},
    tier::Tier,
    upstream::Upstream,
};
use serde_json::{Value, json};

use crate::{Control, Denial, ProjectId, Result, Tx, catalogs, input, link, upstreams};

/// The upstreams that a manifest's grants name in one environment.
pub struct Reach {
    pub within: Vec<Upstream>,
    /// Their `min_tier` is higher than the deployment's tier.
    pub above: Vec<Upstream>,
}

impl Reach {
    pub async fn load(tx: &Tx, manifest: &Manifest, environment: &str, tier: Tier) -> Result<Self> {
        let all = upstreams::all_in(tx, environment).await?.into_iter();
        let (within, above) =
            all.filter(|one| manifest.reaches(one)).partition(|one| one.min_tier <= tier);
        Ok(Self { within, above })
    }

    pub fn notes(&self) -> impl Iterator<Item = String> {
        self.above.iter().map(|one| {
            format!("The upstream {} stays out of reach: it needs tier {}.", one.name, one.min_tier)
        })
    }

    /// Pins each upstream as it was last listed, keeping the successors that `previous` accepted.
    pub async fn pin(&self, tx: &Tx, manifest: &Manifest, previous: &Pins) -> Result<Pins> {
        let mut pins = Pins::new();
        for upstream in &self.within {
            let catalog = catalogs::current(tx, upstream).await?;
            if upstream.protocol.has_catalog() && catalog.is_none() {
                let message = format!(
                    "No sidecar has listed {} as it is now configured. Try again.",
                    upstream.name
                );
                return Err(Denial::conflict("catalog_unavailable", message).into());
            }
            remember(tx, upstream, catalog.as_ref()).await?;
            let mut pin = UpstreamPin::resolve(manifest, upstream, catalog.as_ref());
            if let Some(previous) = previous.get(&upstream.name) {
                drift::inherit(&mut pin, previous);
            }
            pins.insert(upstream.name.clone(), pin);
        }
        Ok(pins)
    }
}

/// Has sidecars list these upstreams now. The caller holds no connection, since this waits.
pub async fn list(control: &Control, project: ProjectId, upstreams: &[Upstream]) -> Result<()> {
    let listed = upstreams.iter().filter(|one| one.protocol.has_catalog());
    try_join_all(listed.map(|one| link::fresh_catalog(control, project, one))).await.map(drop)
}

/// As [`list`], for a step that must go on, from the last listing, while a server is down.
pub async fn try_list(control: &Control, project: ProjectId, upstreams: &[Upstream]) {
    join_all(upstreams.chunks(1).map(|one| list(control, project, one))).await;
}

pub async fn upstreams_of(tx: &Tx, environment: &str, pins: &Pins) -> Result<Vec<Upstream>> {
    let mut upstreams = upstreams::all_in(tx, environment).await?;
    upstreams.retain(|one| pins.contains_key(&one.name));
    Ok(upstreams)
}

/// Each way in which what exists now differs from these pins.
pub async fn drift(tx: &Tx, environment: &str, pins: &Pins) -> Result<Vec<String>> {
    let (upstreams, mut drifted) = (upstreams_of(tx, environment, pins).await?, Vec::new());
    for (name, pin) in pins {
        let upstream = upstreams.iter().find(|one| one.name == *name);
        let catalog = catalog_of(tx, upstream).await?;
        drifted.extend(drift::drift(name, pin, upstream, catalog.as_ref()));
    }
    Ok(drifted)
}

/// What an upstream offers, if it still exists and has been listed.
pub async fn catalog_of(tx: &Tx, upstream: Option<&Upstream>) -> Result<Option<Catalog>> {
    let Some(upstream) = upstream else { return Ok(None) };
    catalogs::current(tx, upstream).await
}

/// The part of an upstream's settings that is pinned, as JSON.
pub fn configuration(Upstream { protocol, url, credential, .. }: &Upstream) -> String {
    json!({"protocol": protocol, "url": url, "credential": credential}).to_string()
}

/// The JSON that a pinned digest stands for.
pub async fn definition(tx: &Tx, digest: Digest) -> Result<Option<String>> {
    let row = tx.query_opt("SELECT json FROM definitions WHERE digest = $1", &[&digest]).await?;
    Ok(row.map(|row| row.get(0)))
}

/// Keeps what each digest stands for, so that a later diff can show it.
pub async fn remember(tx: &Tx, upstream: &Upstream, catalog: Option<&Catalog>) -> Result<()> {
    let config = configuration(upstream);
    let definitions =
        catalog.into_iter().flat_map(|catalog| catalog.tools.values().chain(&catalog.profile));
    let (digests, texts): (Vec<_>, Vec<_>) = (definitions
        .filter_map(|one| Some((one.digest?, one.json.as_str()))))
    .chain([(upstream.digest(), config.as_str())])
    .unzip();
    let sql = "INSERT INTO definitions (digest, json) SELECT * FROM unnest($1::bytea[], $2::text[])
               ON CONFLICT DO NOTHING";
    tx.execute(sql, &[&digests, &texts]).await.map(drop)
}

/// Changes between two sets of pins, with the definitions in place of their digests.
pub async fn changes(tx: &Tx, before: &Pins, after: &Pins) -> Result<Vec<Change>> {
    let mut changes = widening::pins(before, after);
    for side in changes.iter_mut().flat_map(|change| [&mut change.before, &mut change.after]) {
        let Some(digest) = side.as_str().and_then(|text| text.parse::<Digest>().ok()) else {
            continue;
        };
        let Some(text) = definition(tx, digest).await? else { continue };
        // A definition that could not be stored as a value is shown as its text.
        let storable = |value: &Value| !input::holds_nul(value) && !input::is_too_deep(value);
        let parsed = serde_json::from_str(&text).ok().filter(storable);
        *side = parsed.unwrap_or_else(|| Value::from(text));
    }
    Ok(changes)
}
