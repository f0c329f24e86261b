//! The open change requests, sorted by whose turn it is.

use std::collections::{BTreeMap, HashMap};

use remit_policy::governance::{
    ChangeRequestId,
    review::{self, Approval, Quorum},
};
use serde::Deserialize;

use super::{ChangeSummary, review::SUMMARY};
use crate::{Actor, Control, Page, Paging, Result, Tx, applications};

/// In the order that they matter to the one who asks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Turn {
    /// Their approval would count.
    Yours,
    /// They wrote it.
    Submitted,
    Others,
}

#[derive(Debug)]
pub struct Pile {
    pub turn: Turn,
    pub total: usize,
    /// Newest first.
    pub page: Page<ChangeSummary>,
}

/// The piles that hold anything, each with the same page of its requests.
pub async fn triage(
    control: &Control,
    actor: &Actor,
    application: Option<&str>,
    paging: &Paging,
) -> Result<Vec<Pile>> {
    let tx = control.read(actor.project).await?;
    let application = applications::filter(&tx, application).await?;
    let given = given(&tx).await?;
    let sql = "SELECT id, author, editors, required_approvals, required_governance_approvals
               FROM change_requests WHERE state = 'pending' AND ($1::uuid IS NULL OR application_id = $1)
               ORDER BY id DESC";
    let mut turns: BTreeMap<Turn, Vec<ChangeRequestId>> = BTreeMap::new();
    for row in tx.query(sql, &[&application]).await? {
        let (id, editors): (_, Vec<String>) = (row.get(0), row.get(2));
        let count = |column| row.get::<_, i32>(column).unsigned_abs();
        let quorum = Quorum { approvals: count(3), governance_approvals: count(4) };
        let turn = if review::independent(actor, row.get(1), &editors).is_err() {
            Turn::Submitted
        } else if quorum.admits(actor, given.get(&id).map_or(&[], Vec::as_slice)).is_ok() {
            Turn::Yours
        } else {
            Turn::Others
        };
        turns.entry(turn).or_default().push(id);
    }

    let (before, fetch) = (paging.before_id()?, paging.fetch()? as usize);
    let (sql, mut piles) = (format!("{SUMMARY} WHERE c.id = ANY ($1) ORDER BY c.id DESC"), vec![]);
    for (turn, ids) in turns {
        let wanted = Vec::from_iter(ids.iter().filter(|id| id.0 < before).take(fetch));
        let page = paging.page(tx.all(&sql, &[&wanted]).await?, |one: &ChangeSummary| one.id);
        piles.push(Pile { turn, total: ids.len(), page });
    }
    Ok(piles)
}

/// The approvals that open requests have so far.
async fn given(tx: &Tx) -> Result<HashMap<ChangeRequestId, Vec<Approval>>> {
    #[derive(Deserialize)]
    struct Row {
        id: ChangeRequestId,
        given: Vec<Approval>,
    }
    let sql = "SELECT c.id, json_agg(a) AS given
               FROM change_requests c JOIN approvals a ON a.change_request_id = c.id
               WHERE state = 'pending' AND required_approvals > 1 GROUP BY c.id";
    Ok(tx.all::<Row>(sql, &[]).await?.into_iter().map(|row| (row.id, row.given)).collect())
}
