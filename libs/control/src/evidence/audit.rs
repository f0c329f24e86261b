//! Reading and exporting the audit log.

use futures_util::{Stream, stream};
use jiff::Timestamp;
use remit_policy::{
    digest::Digest,
    evidence::{checkpoint::Checkpoint, export},
    governance::audit::{AuditEntry, Outcome},
};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::signing::KeyFile;
use crate::{Actor, Control, Paging, Result, Tx, applications, ledger};

const EXPORTED_AT_ONCE: i64 = 500;

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = HashedAuditEntry)]
pub struct Entry {
    #[serde(flatten)]
    pub entry: AuditEntry,
    pub hash: Digest,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = AuditPage)]
pub struct Page {
    pub items: Vec<Entry>,
    /// Pass it as `after` for the following page. Null on the last.
    pub next: Option<String>,
    /// Like `next`, but never null: poll with it to get every later entry once.
    pub cursor: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Order {
    #[default]
    Asc,
    Desc,
}

#[derive(Debug, Default, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Filter {
    /// An id or a name.
    pub application: Option<String>,
    pub action: Option<String>,
    pub actor: Option<String>,
    #[param(inline)]
    pub outcome: Option<Outcome>,
    /// Entries from this time on.
    pub since: Option<Timestamp>,
    /// Entries before this time.
    pub until: Option<Timestamp>,
    /// Oldest first by default.
    #[param(inline)]
    pub order: Option<Order>,
}

/// Entries are numbered under a lock that lasts until commit, so none can appear behind a cursor.
pub async fn list(
    control: &Control,
    actor: &Actor,
    filter: &Filter,
    paging: &Paging,
) -> Result<Page> {
    let tx = ledger::read(control, actor.project).await?;
    let application = applications::filter(&tx, filter.application.as_deref()).await?;
    let (beyond, order) = match filter.order.unwrap_or_default() {
        Order::Asc => (">", "ASC"),
        Order::Desc => ("<", "DESC"),
    };
    let sql = format!(
        "SELECT entry, hash FROM audit_entries
         WHERE ($1::int8 IS NULL OR sequence {beyond} $1) AND ($2::uuid IS NULL OR application_id = $2)
             AND ($3::text IS NULL OR action = $3) AND ($4::text IS NULL OR actor = $4)
             AND ($5::text IS NULL OR outcome = $5)
             AND ($6::timestamptz IS NULL OR at >= $6) AND ($7::timestamptz IS NULL OR at < $7)
         ORDER BY sequence {order} LIMIT $8"
    );
    let Filter { action, actor, outcome, since, until, .. } = filter;
    let (since, until) = (&ledger::bound(*since), &ledger::bound(*until));
    let (after, outcome) = (paging.after::<i64>()?, outcome.map(|outcome| outcome.to_string()));
    let rows = tx
        .query(
            &sql,
            &[&after, &application, action, actor, &outcome, since, until, &paging.fetch()?],
        )
        .await?;
    let entries = rows
        .iter()
        .map(|row| Ok(Entry { entry: serde_json::from_slice(row.get(0))?, hash: row.get(1) }));
    let page = paging.page(entries.collect::<Result<_>>()?, |last| last.entry.sequence);
    let cursor =
        page.items.last().map(|last| last.entry.sequence).or(after).unwrap_or(0).to_string();
    Ok(Page { items: page.items, next: page.next, cursor })
}

/// Signs the log as it stands.
pub async fn checkpoint(control: &Control, actor: &Actor, keys: &KeyFile) -> Result<Checkpoint> {
    sign(&control.read(actor.project).await?, keys).await
}

pub(crate) async fn sign(tx: &Tx, keys: &KeyFile) -> Result<Checkpoint> {
    let head = tx.query_one("SELECT audit_sequence, audit_hash FROM heads", &[]).await?;
    Ok(Checkpoint::sign(&keys.signing_key()?, tx.project, head.get(0), head.get(1), tx.now))
}

/// The whole log, in pieces. Entries never change, so no transaction waits for a slow reader.
pub async fn export(
    control: Control,
    actor: &Actor,
    keys: &KeyFile,
) -> Result<impl Stream<Item = Result<Vec<u8>>> + use<>> {
    let checkpoint = checkpoint(&control, actor, keys).await?;
    Ok(stream::try_unfold(Some((control, checkpoint, 0_i64)), async |state| {
        let Some((control, checkpoint, done)) = state else { return Ok(None) };
        let mut out = Vec::new();
        if done >= checkpoint.sequence {
            export::write_checkpoint(checkpoint, &mut out);
            return Ok(Some((out, None)));
        }
        let sql = "SELECT entry, hash FROM audit_entries WHERE sequence > $1 AND sequence <= $2 ORDER BY sequence";
        let last = checkpoint.sequence.min(done + EXPORTED_AT_ONCE);
        for row in
            ledger::read(&control, checkpoint.project).await?.query(sql, &[&done, &last]).await?
        {
            export::write_entry(row.get(0), row.get(1), &mut out);
        }
        Ok(Some((out, Some((control, checkpoint, last)))))
    }))
}
