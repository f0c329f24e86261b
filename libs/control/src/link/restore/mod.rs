//! Noticing that the database has been restored from a backup, and keeping later stops in force.
//!
//! Each delta carries a signed checkpoint of the audit log. A sidecar that returns with one which
//! the log no longer holds is a witness: it proves the restore, whatever has been written since, and
//! it is asked what it remembers before it is sent anything. A stop comes back if it has admin's
//! receipt, or if it concerns only what that sidecar could have stopped by refusing calls itself.

mod holds;
mod receipts;
mod revocations;

use jiff::SignedDuration;
pub(super) use receipts::Issuer;
use remit_policy::{
    digest::Digest,
    evidence::checkpoint::Checkpoint,
    governance::audit::Outcome,
    restore::Recollection,
    snapshot::{Entry, EntryId, Version},
};
use serde_json::json;

use super::{head, sidecars::deciding_seconds};
use crate::{
    Actor, Control, Error, Event, Result, Role, Tx, Write, evidence::signing::KeyFile,
    sidecar_tokens::SidecarToken,
};

const RESTORED: &str = "database.restored";
const EPOCH_STARTED: &str = "snapshot.epoch_started";
const MAX_DOUBTED: usize = 1000;
/// For how long a person's word that the database was restored stands in for the audit key.
const VOUCHED_FOR: SignedDuration = SignedDuration::from_hours(24);
/// An epoch is the time at which it began, so a witness cannot hold one much later than its checkpoint.
const CLOCK_SLACK_SECONDS: i64 = 3600;

/// Whether the log still has this entry, and so all before it.
pub(super) async fn log_holds(tx: &Tx, sequence: i64, hash: Digest) -> Result<bool> {
    let sql = "SELECT FROM audit_entries WHERE sequence = $1 AND hash = $2";
    Ok(tx.query_opt(sql, &[&sequence, &hash]).await?.is_some())
}

pub(super) struct Witness<'a> {
    pub token: &'a SidecarToken,
    pub name: &'a str,
    pub version: Version,
    pub checkpoint: &'a Checkpoint,
}

impl Witness<'_> {
    /// Whether it comes from a history that the database has lost.
    pub async fn is_ahead(&self, control: &Control) -> Result<bool> {
        let Checkpoint { project, sequence, hash, .. } = *self.checkpoint;
        let _turn = control.hub().admitting.acquire().await;
        Ok(project == self.token.project_id
            && !log_holds(&control.read(project).await?, sequence, hash).await?)
    }

    /// Without this, any sidecar could stop a whole project by claiming a restore.
    pub async fn require_proof(&self, control: &Control, keys: &KeyFile) -> Result<()> {
        let tx = control.read(self.token.project_id).await?;
        let (epoch, vouched) = (head(&tx).await?.epoch, self.is_vouched_for(&tx).await?);
        drop(tx);
        let trusted = keys.public_keys()?.trusted.contains(&self.checkpoint.public_key);
        if vouched || (trusted && self.checkpoint.is_signed()) {
            return Ok(());
        }
        let once = Digest::of(json!([self.token.id, epoch]).to_string());
        if let Some(mut tx) = first_time(control, self.token, once).await? {
            let event = self.event().reason("checkpoint_untrusted".to_owned());
            tx.append(event, Outcome::Deny).await?;
            tx.commit_now().await?;
        }
        Err(Error::Internal(format!(
            "{} is ahead of the database, but no audit key here signed its checkpoint; if the \
             database was restored, put the audit key back, or say so with POST /v1/epochs",
            self.name
        )))
    }

    async fn is_vouched_for(&self, tx: &Tx) -> Result<bool> {
        let sql = "SELECT FROM audit_entries
                   WHERE action = $1 AND outcome <> 'deny' AND actor <> 'system' AND at > $2 LIMIT 1";
        let since = tx.now - VOUCHED_FOR;
        Ok(self.version.epoch < head(tx).await?.epoch
            && tx.query_opt(sql, &[&EPOCH_STARTED, &since]).await?.is_some())
    }

    /// Brings back the stops that it remembers, in an epoch that it will accept.
    pub async fn testify(
        &self,
        control: &Control,
        keys: &KeyFile,
        mut recalled: Recollection,
    ) -> Result<()> {
        let testimony = (self.token.scope(), self.version, self.checkpoint.hash, &recalled);
        let once = Digest::of(serde_json::to_vec(&testimony)?);
        let Some(mut tx) = first_time(control, self.token, once).await? else { return Ok(()) };
        tracing::warn!(sidecar = self.name, "the database was restored; bringing back later stops");
        tx.audit(self.event()).await?;
        let (issuer, vouched) = (Issuer::new(keys, tx.project)?, self.is_vouched_for(&tx).await?);
        let signed = self.checkpoint.signed_at.min(tx.now).as_second();
        let epoch = self.version.epoch.min(signed + CLOCK_SLACK_SECONDS);
        if head(&tx).await?.epoch <= epoch {
            begin_epoch(&mut tx, epoch).await?;
        }
        let receipts = std::mem::take(&mut recalled.receipts);
        let doubted = self.sift(&mut recalled, |stop| vouched || issuer.honours(&receipts, stop));
        if !doubted.is_empty() {
            let event = self.event().detail(json!({"sidecar": self.name, "stops": doubted}));
            tx.append(event.reason("stops_unproven".to_owned()), Outcome::Deny).await?;
        }
        revocations::bring_back(&mut tx, &recalled.revocations).await?;
        holds::bring_back(&mut tx, self, &recalled).await?;
        tx.commit_now().await.map(drop)
    }

    /// Takes out the stops that are neither proved nor its own to make, and gives the first of them.
    fn sift(
        &self,
        recalled: &mut Recollection,
        is_proved: impl Fn(&Entry) -> bool,
    ) -> Vec<EntryId> {
        let mut doubted = Vec::new();
        let mut believes = |stop: Entry, is_its_own: bool| {
            let believed = is_its_own || is_proved(&stop);
            doubted.extend((!believed && doubted.len() < MAX_DOUBTED).then(|| stop.id()));
            believed
        };
        let spans_all = self.token.spans(None, None);
        recalled.revocations.retain(|one| believes(Entry::Revocation(*one), spans_all));
        recalled.holds.retain(|hold| {
            let is_its_own = self.token.spans(hold.environment.as_deref(), hold.application());
            believes(Entry::Hold(hold.clone()), is_its_own)
        });
        doubted
    }

    fn event(&self) -> Event {
        let Self { token, name, checkpoint, .. } = self;
        Event::new(RESTORED, token.project_id)
            .detail(json!({"sidecar": name, "token": token.id, "lost_checkpoint": checkpoint}))
    }
}

/// A write, unless one was made for this digest before. Most of a fleet has the same to say.
async fn first_time(
    control: &Control,
    token: &SidecarToken,
    once: Digest,
) -> Result<Option<Write>> {
    let _turn = control.hub().admitting.acquire().await;
    let tx = control.write(&Actor::system(token.project_id)).await?;
    let sql = "INSERT INTO testimonies (digest) VALUES ($1) ON CONFLICT DO NOTHING";
    Ok((tx.execute(sql, &[&once]).await? == 1).then_some(tx))
}

async fn begin_epoch(tx: &mut Write, after: i64) -> Result<Version> {
    // Other lost epochs may be unknown yet, and the time is later than them all.
    let least = tx.now.as_second().max(after.saturating_add(1));
    tx.execute("UPDATE heads SET epoch = greatest(epoch + 1, $1)", &[&least]).await?;
    // Those that were connected at the backup may have had heartbeats until just now.
    let sql = "UPDATE sidecars SET stale_at = now() + make_interval(secs => $1) WHERE id IN (
                   SELECT id FROM sidecars WHERE connection IS NOT NULL AND stale_at < now() + make_interval(secs => $1)
                   FOR UPDATE SKIP LOCKED)";
    tx.execute(sql, &[&deciding_seconds(tx).await?]).await?;
    let version = head(tx).await?;
    tx.audit(Event::new(EPOCH_STARTED, tx.project).detail(version)).await?;
    Ok(version)
}

/// A person's word that the database was restored, for when the audit key was lost with it.
pub async fn start_epoch(control: &Control, actor: &Actor) -> Result<Version> {
    let mut tx = control.write(actor).await?;
    let result = async {
        actor.require(&[Role::Admin])?;
        begin_epoch(&mut tx, 0).await
    }
    .await;
    tx.conclude(Event::new(EPOCH_STARTED, actor.project), result).await
}
