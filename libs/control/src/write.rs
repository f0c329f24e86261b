//! A governance write: its lock, its audit entries and its changes to the snapshot.

use std::ops::Deref;

use remit_policy::{
    digest::Digest,
    governance::{
        audit::{AuditEntry, Outcome},
        denial::{Kind, Stamp},
    },
    ids::ApplicationId,
    restore::{Revocation, Revoked},
    snapshot::{Entry, EntryId, Version},
};
use serde::Serialize;
use serde_json::{Value, json};

use crate::{Actor, Control, Error, Result, Tx, link, webhooks};

/// Notified, with the project's id, when its snapshot changes.
pub const SNAPSHOT_CHANNEL: &str = "remit_snapshot";

/// What an audit entry says.
#[derive(Clone, Debug)]
pub struct Event {
    action: &'static str,
    subject: String,
    application: Option<ApplicationId>,
    reason: Option<String>,
    detail: Value,
}

impl Event {
    pub fn new(action: &'static str, subject: impl ToString) -> Self {
        let subject = clipped(&subject.to_string());
        Self { action, subject, application: None, reason: None, detail: json!({}) }
    }

    pub fn application(self, application: impl Into<Option<ApplicationId>>) -> Self {
        Self { application: application.into(), ..self }
    }

    pub fn reason(self, reason: impl Into<Option<String>>) -> Self {
        Self { reason: reason.into(), ..self }
    }

    pub fn detail(self, detail: impl Serialize) -> Self {
        Self { detail: json!(detail), ..self }
    }
}

/// A refused attempt quotes text that nothing has checked, and the log is kept for ever.
fn clipped(text: &str) -> String {
    text.chars().take(2000).collect()
}

#[derive(Clone, Copy, PartialEq)]
struct Head {
    audit_sequence: i64,
    audit_hash: Digest,
    snapshot: Version,
}

pub struct Write {
    tx: Tx,
    control: Control,
    pub actor: Actor,
    /// The application that a refusal of this write is filed under.
    pub concerns: Option<ApplicationId>,
    locked: Head,
    head: Head,
    /// Webhooks hear of these if it commits.
    audited: Vec<AuditEntry>,
}

impl Deref for Write {
    type Target = Tx;

    fn deref(&self) -> &Tx {
        &self.tx
    }
}

impl Write {
    pub(crate) async fn begin(control: &Control, actor: &Actor) -> Result<Self> {
        Self::lock(control, control.transaction(actor.project).await?, actor).await
    }

    pub(crate) async fn lock(control: &Control, mut tx: Tx, actor: &Actor) -> Result<Self> {
        let sql =
            "SELECT audit_sequence, audit_hash, epoch, snapshot_sequence FROM heads FOR UPDATE";
        let row = tx.query_one(sql, &[]).await?;
        tx.client().batch_execute("SAVEPOINT locked").await?;
        tx.now = control.now();
        let snapshot = Version { epoch: row.get(2), sequence: row.get(3) };
        let head = Head { audit_sequence: row.get(0), audit_hash: row.get(1), snapshot };
        Ok(Self {
            tx,
            control: control.clone(),
            actor: actor.clone(),
            concerns: None,
            locked: head,
            head,
            audited: Vec::new(),
        })
    }

    pub fn stamp(&self, reason: impl Into<Option<String>>) -> Stamp {
        Stamp { by: self.actor.name.clone(), at: self.now, reason: reason.into() }
    }

    pub async fn audit(&mut self, event: Event) -> Result<()> {
        self.append(event, Outcome::Allow).await
    }

    pub(crate) async fn append(&mut self, event: Event, outcome: Outcome) -> Result<()> {
        let entry = AuditEntry {
            project: self.project,
            sequence: self.head.audit_sequence + 1,
            at: self.now,
            actor: self.actor.name.clone(),
            action: event.action.into(),
            outcome,
            subject: event.subject,
            application_id: event.application,
            reason: event.reason,
            detail: event.detail,
            previous: self.head.audit_hash,
        };
        let bytes = serde_json::to_vec(&entry)?;
        let hash = Digest::of(&bytes);
        let AuditEntry { sequence, at, actor, action, application_id, .. } = &entry;
        self.execute(
            "INSERT INTO audit_entries (sequence, at, actor, action, outcome, application_id, entry, hash)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8)",
            &[sequence, at, actor, action, &outcome.to_string(), application_id, &bytes, &hash],
        )
        .await?;
        (self.head.audit_sequence, self.head.audit_hash) = (entry.sequence, hash);
        self.audited.extend((outcome == Outcome::Allow).then_some(entry));
        Ok(())
    }

    /// Puts an entry in the sidecars' snapshot, unless it is there already.
    pub async fn publish(&mut self, entry: Entry) -> Result<()> {
        let (environment, application) = match &entry {
            Entry::Upstream(upstream) => (Some(&upstream.environment), None),
            Entry::Agent(agent) => (Some(&agent.id.environment), Some(agent.id.application)),
            Entry::Key(key) => (Some(&key.agent.environment), Some(key.agent.application)),
            Entry::Hold(hold) => (hold.environment.as_ref(), hold.application()),
            Entry::Revocation(_) => (None, None),
        };
        let (id, text) = (serde_json::to_string(&entry.id())?, serde_json::to_string(&entry)?);
        let sql =
            "INSERT INTO snapshot_entries AS old (id, environment, application_id, sequence, entry)
                   VALUES ($1, $2, $3, $4, $5)
                   ON CONFLICT (project_id, id) DO UPDATE SET sequence = $4, entry = $5
                   WHERE old.entry IS DISTINCT FROM $5";
        let next = self.locked.snapshot.sequence + 1;
        if self.execute(sql, &[&id, &environment, &application, &next, &text]).await? > 0 {
            self.head.snapshot.sequence = next;
        }
        Ok(())
    }

    /// Has sidecars remember that something was taken away, so that no restore gives it back.
    pub(crate) async fn revoked(&mut self, of: Revoked) -> Result<()> {
        self.publish(Entry::Revocation(Revocation { id: uuid::Uuid::now_v7(), of })).await
    }

    pub async fn unpublish(&mut self, id: EntryId) -> Result<()> {
        let sql = "UPDATE snapshot_entries SET sequence = $2, entry = NULL WHERE id = $1 AND entry IS NOT NULL";
        let next = self.locked.snapshot.sequence + 1;
        if self.execute(sql, &[&serde_json::to_string(&id)?, &next]).await? > 0 {
            self.head.snapshot.sequence = next;
        }
        Ok(())
    }

    /// Commits. If that changed the snapshot, it returns once the current sidecars have the change.
    pub async fn commit(self) -> Result<()> {
        let (control, project, before) = (self.control.clone(), self.project, self.locked.snapshot);
        let version = self.commit_now().await?;
        if version != before {
            link::settle(&control, project, version).await?;
        }
        Ok(())
    }

    /// Commits without waiting for sidecars, and gives the snapshot's version.
    pub async fn commit_now(mut self) -> Result<Version> {
        // Each version has an entry of its own, so that the log tells apart two histories of it.
        if self.head != self.locked && self.head.audit_hash == self.locked.audit_hash {
            let event = Event::new("snapshot.published", self.project).detail(self.head.snapshot);
            self.audit(event).await?;
        }
        let Head { audit_sequence, audit_hash, snapshot } = self.head;
        if self.head != self.locked {
            let sql =
                "UPDATE heads SET audit_sequence = $1, audit_hash = $2, snapshot_sequence = $3";
            self.execute(sql, &[&audit_sequence, &audit_hash, &snapshot.sequence]).await?;
        }
        if snapshot != self.locked.snapshot {
            let project = self.project.to_string();
            self.execute("SELECT pg_notify($1, $2)", &[&SNAPSHOT_CHANNEL, &project]).await?;
        }
        webhooks::events::announce_audited(&self, &self.audited).await?;
        self.tx.commit().await?;
        Ok(snapshot)
    }

    /// Commits a step that worked. One that a rule refused is undone, and audited as `attempt`.
    pub async fn conclude<T>(mut self, attempt: Event, result: Result<T>) -> Result<T> {
        match &result {
            Ok(_) => self.commit().await?,
            Err(Error::Denied(denial))
                if matches!(denial.kind, Kind::Forbidden | Kind::Conflict) =>
            {
                self.client().batch_execute("ROLLBACK TO locked").await?;
                self.head = self.locked;
                self.audited.clear();
                let missing: Vec<_> = denial.missing.iter().map(|unmet| &unmet.id).collect();
                let application = attempt.application.or(self.concerns);
                let event = (attempt.application(application).reason(denial.code.to_owned()))
                    .detail(json!({"message": clipped(&denial.message), "missing": missing}));
                self.append(event, Outcome::Deny).await?;
                self.commit().await?;
            }
            Err(_) => {}
        }
        result
    }
}
