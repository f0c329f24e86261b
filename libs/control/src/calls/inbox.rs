//! Everything that waits for a person, in one list: change requests and single calls.

use std::cmp::Reverse;

use remit_policy::governance::ChangeRequestId;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use utoipa::{IntoParams, ToSchema};
use uuid::Uuid;

use super::approvals::{self, CallApproval};
use crate::{
    Actor, Control, Denial, Page, Paging, Result, applications,
    changes::{self, ChangeFilter, ChangeRequestView, ChangeSummary, Decision},
};

#[derive(Debug, Serialize, ToSchema)]
#[serde(untagged)]
pub enum InboxItem {
    Change(ChangeSummary),
    Call(CallApproval),
}

#[derive(Debug, Serialize, ToSchema)]
#[serde(untagged)]
pub enum ApprovalView {
    Change(Box<ChangeRequestView>),
    Call(Box<CallApproval>),
}

#[derive(Debug, Default, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct InboxFilter {
    /// An id or a name.
    pub application: Option<String>,
    /// That of a change request or of a call; `pending` by default.
    #[serde(alias = "status")]
    pub state: Option<String>,
    /// `call`, or a kind of change request.
    pub kind: Option<String>,
}

impl InboxItem {
    /// Ids of both kinds are in order of time.
    fn id(&self) -> Uuid {
        match self {
            Self::Change(change) => change.id.0,
            Self::Call(call) => call.id,
        }
    }
}

/// Newest first.
pub async fn list(
    control: &Control,
    actor: &Actor,
    filter: InboxFilter,
    paging: &Paging,
) -> Result<Page<InboxItem>> {
    fn parse<T: DeserializeOwned>(field: &str, word: &str) -> Result<T, Denial> {
        serde_json::from_value(word.into())
            .map_err(|error| Denial::invalid(format!("{field}: {error}")))
    }
    let InboxFilter { application, state, kind } = filter;
    let (state, only_calls) =
        (state.as_deref().unwrap_or("pending"), kind.as_deref() == Some("call"));
    let (of_change, of_call) = (parse("state", state), parse("state", state).ok());
    let of_change = if of_call.is_some() { of_change.ok() } else { Some(of_change?) };

    let (mut items, mut more) = (Vec::new(), false);
    if let Some(state) = of_call.filter(|_| only_calls || kind.is_none()) {
        let tx = control.read(actor.project).await?;
        let application = applications::filter(&tx, application.as_deref()).await?;
        items.extend(
            approvals::list(&tx, application, state, paging)
                .await?
                .into_iter()
                .map(InboxItem::Call),
        );
    }
    if of_change.is_some() && !only_calls {
        let kind = kind.map(|kind| parse("kind", &kind)).transpose()?;
        let page = changes::list(
            control,
            actor,
            &ChangeFilter { application, state: of_change, kind },
            paging,
        )
        .await?;
        more = page.next.is_some();
        items.extend(page.items.into_iter().map(InboxItem::Change));
    }
    items.sort_by_key(|item| Reverse(item.id()));
    let page = paging.page(items, InboxItem::id);
    let next = page.next.or(page.items.last().filter(|_| more).map(|last| last.id().to_string()));
    Ok(Page { items: page.items, next })
}

async fn call(control: &Control, actor: &Actor, id: Uuid) -> Result<Option<CallApproval>> {
    approvals::find(&control.read(actor.project).await?, id).await
}

pub async fn get(control: &Control, actor: &Actor, id: Uuid) -> Result<ApprovalView> {
    Ok(match call(control, actor, id).await? {
        Some(call) => ApprovalView::Call(call.into()),
        None => {
            ApprovalView::Change(changes::get(control, actor, ChangeRequestId(id)).await?.into())
        }
    })
}

pub async fn decide(
    control: &Control,
    actor: &Actor,
    id: Uuid,
    decision: Decision,
) -> Result<ApprovalView> {
    Ok(match call(control, actor, id).await? {
        Some(_) => {
            ApprovalView::Call(approvals::decide(control, actor, id, decision).await?.into())
        }
        None => ApprovalView::Change(
            changes::decide(control, actor, ChangeRequestId(id), decision).await?.into(),
        ),
    })
}
