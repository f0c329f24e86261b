//! The history of an application's saves.

use jiff::Timestamp;
use remit_policy::{
    governance::{diff::Diff, widening},
    ids::ApplicationId,
    manifest::Manifest,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::ToSchema;

use super::{Application, load};
use crate::{Actor, Control, Page, Paging, Result, Tx, Write};

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Revision {
    pub application_id: ApplicationId,
    /// Counts from 1.
    pub number: i32,
    pub author: String,
    pub created_at: Timestamp,
    /// The record and the draft after the save.
    pub snapshot: Value,
    pub diff: Diff,
    pub edits_manifest: bool,
}

pub(super) async fn record(
    tx: &Write,
    before: Option<&Application>,
    app: &Application,
) -> Result<Diff> {
    let blank = Manifest::default();
    let draft = before.map_or(&blank, |before| &before.draft);
    let mut diff = Diff::of_fields(&json!(before.map(|before| &before.record)), &json!(app.record));
    diff.extend(widening::manifests(draft, &app.draft).changes);
    let revision = Revision {
        application_id: app.id,
        number: app.revision,
        author: tx.actor.name.clone(),
        created_at: tx.now,
        snapshot: json!(app.body()),
        diff,
        edits_manifest: *draft != app.draft,
    };
    tx.insert("revisions", &revision).await?;
    Ok(revision.diff)
}

/// Who changed the manifest after one revision, up to and including another.
pub(crate) async fn editors(
    tx: &Tx,
    application: ApplicationId,
    after: i32,
    until: i32,
) -> Result<Vec<String>> {
    let sql = "SELECT DISTINCT author FROM revisions
               WHERE application_id = $1 AND number > $2 AND number <= $3 AND edits_manifest";
    Ok(tx.query(sql, &[&application, &after, &until]).await?.iter().map(|row| row.get(0)).collect())
}

/// Newest first.
pub async fn revisions(
    control: &Control,
    actor: &Actor,
    application: &str,
    paging: &Paging,
) -> Result<Page<Revision>> {
    let tx = control.read(actor.project).await?;
    let (app, before) = (load(&tx, application).await?, paging.after()?.unwrap_or(i32::MAX));
    let sql = "SELECT * FROM revisions WHERE application_id = $1 AND number < $2 ORDER BY number DESC LIMIT $3";
    let rows = tx.all(sql, &[&app.id, &before, &paging.fetch()?]).await?;
    Ok(paging.page(rows, |revision: &Revision| revision.number))
}
