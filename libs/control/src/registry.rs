//! The inventory of applications, across every project that the caller may read.

use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use remit_policy::{
    governance::{
        certification::{Certification, WINDOW},
        lifecycle::Stage,
        record::Record,
    },
    ids::ApplicationId,
    tier::Tier,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::{IntoParams, ToSchema};

use crate::{
    Actor, Control, Denial, Error, Page, Paging, ProjectId, Result,
    applications::Standing,
    principals,
    projects::{self, Project},
};

/// Rows read at a time. No transaction stays open between them, however slow the reader.
const CHUNK: usize = 250;

const COLUMNS: &[&str] = &[
    "project",
    "id",
    "name",
    "kind",
    "origin",
    "tier",
    "stage",
    "status",
    "certification",
    "certified_release",
    "certified_at",
    "recertify_by",
    "due_reasons",
    "business_owner",
    "technical_owner",
    "owners",
    "intended_use",
    "out_of_scope_use",
    "data_classes",
    "eu_ai_act_risk_tier",
    "liveness",
    "environments",
    "project_id",
];

#[derive(Clone, Debug, Default, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct RegistryFilter {
    pub tier: Option<Tier>,
    /// The certification state.
    #[serde(alias = "certification")]
    pub state: Option<Certification>,
    pub stage: Option<Stage>,
    /// A principal's id or name.
    #[serde(alias = "owner")]
    pub owner_id: Option<String>,
    /// A project's id or name.
    #[serde(alias = "project")]
    pub project_id: Option<String>,
    /// Rows to skip. `after` is quicker.
    #[serde(default)]
    pub offset: usize,
    /// `csv` gives every row that matches, unless `limit` is set.
    #[serde(default)]
    pub format: Format,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
#[schema(as = RegistryFormat)]
pub enum Format {
    #[default]
    Json,
    Csv,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct RegistryRow {
    pub project_id: ProjectId,
    pub project: String,
    pub id: ApplicationId,
    pub name: String,
    pub stage: Stage,
    #[serde(flatten)]
    pub record: Record,
    #[serde(flatten)]
    pub standing: Standing,
}

/// By project, then name, after a cursor of the form `project id/name`.
async fn rows(
    control: &Control,
    actor: &Actor,
    filter: RegistryFilter,
    after: Option<&str>,
) -> Result<impl Stream<Item = Result<RegistryRow>> + Send + use<>> {
    let parse = |cursor: &str| {
        cursor
            .split_once('/')
            .and_then(|(project, name)| Some((project.parse::<ProjectId>().ok()?, name.to_owned())))
    };
    let cursor = after
        .map(|cursor| {
            parse(cursor)
                .ok_or_else(|| Denial::invalid("after: pass the `next` of the page before"))
        })
        .transpose()?;
    let mut projects = projects::visible(control, actor).await?;
    projects.retain(|project| {
        filter
            .project_id
            .as_ref()
            .is_none_or(|wanted| *wanted == project.name || *wanted == project.id.to_string())
    });
    projects.retain(|project| cursor.as_ref().is_none_or(|(first, _)| project.id >= *first));
    let (control, mut skip) = (control.clone(), filter.offset);
    let chunks = stream::iter(projects).flat_map(move |project| {
        let start = cursor
            .clone()
            .filter(|(first, _)| *first == project.id)
            .map(|(_, name)| name)
            .unwrap_or_default();
        let (control, filter) = (control.clone(), filter.clone());
        stream::try_unfold(Some(start), move |after| {
            let (control, project, filter) = (control.clone(), project.clone(), filter.clone());
            async move {
                let Some(after) = after else { return Ok::<_, Error>(None) };
                chunk(&control, &project, &filter, &after).await.map(Some)
            }
        })
    });
    let rows = chunks.map_ok(|rows| stream::iter(rows).map(Ok)).try_flatten();
    Ok(rows.try_filter(move |_| {
        let keep = skip == 0;
        skip = skip.saturating_sub(1);
        std::future::ready(keep)
    }))
}

/// Some rows, and the name to go on from if there may be more.
async fn chunk(
    control: &Control,
    project: &Project,
    filter: &RegistryFilter,
    after: &str,
) -> Result<(Vec<RegistryRow>, Option<String>)> {
    #[derive(Deserialize)]
    struct Found {
        id: ApplicationId,
        name: String,
        stage: Stage,
        record: Record,
    }
    let tx = control.read(project.id).await?;
    let owner = match &filter.owner_id {
        Some(owner) => Some(
            principals::find(&tx, owner).await?.map_or(owner.clone(), |principal| principal.name),
        ),
        None => None,
    };
    // The last condition only spares work: the certificate itself says what state it is in.
    let sql = "SELECT id, name, stage, record FROM applications a
               WHERE name > $1 AND ($2::text IS NULL OR record ->> 'tier' = $2) AND ($3::text IS NULL OR stage = $3)
                   AND ($4::text IS NULL OR $4 IN (record ->> 'business_owner', record ->> 'technical_owner') OR record -> 'owners' ? $4)
                   AND ($5::text IS NULL OR ($5 = 'uncertified') <> (id IN (
                       SELECT application_id FROM deployments WHERE status = 'active' AND ($5 IN ('uncertified', 'certified')
                           OR certificate -> 'marks' <> '[]' OR (certificate ->> 'recertify_by')::timestamptz < $6))))
               ORDER BY name LIMIT $7";
    let (tier, stage, state) = (
        filter.tier.map(|one| one.to_string()),
        filter.stage.map(|one| one.to_string()),
        filter.state.map(|one| one.to_string()),
    );
    let found: Vec<Found> = tx
        .all(sql, &[&after, &tier, &stage, &owner, &state, &(tx.now + WINDOW), &(CHUNK as i64)])
        .await?;
    let next = found.get(CHUNK - 1).map(|last| last.name.clone());
    let standings =
        Standing::of(&tx, &Vec::from_iter(found.iter().map(|one| (one.id, one.stage)))).await?;
    let rows =
        found.into_iter().zip(standings).map(|(Found { id, name, stage, record }, standing)| {
            RegistryRow {
                project_id: project.id,
                project: project.name.clone(),
                id,
                name,
                stage,
                record,
                standing,
            }
        });
    Ok((
        rows.filter(|row| filter.state.is_none_or(|state| state == row.standing.certification))
            .collect(),
        next,
    ))
}

pub async fn list(
    control: &Control,
    actor: &Actor,
    filter: RegistryFilter,
    paging: &Paging,
) -> Result<Page<RegistryRow>> {
    let rows = rows(control, actor, filter, paging.after.as_deref()).await?;
    let rows = rows.take(paging.fetch()? as usize).try_collect().await?;
    Ok(paging.page(rows, |row: &RegistryRow| format!("{}/{}", row.project_id, row.name)))
}

/// The registry as CSV, a piece at a time.
pub async fn export(
    control: &Control,
    actor: &Actor,
    filter: RegistryFilter,
    paging: &Paging,
) -> Result<impl Stream<Item = Result<Vec<u8>>> + Send + use<>> {
    let rows = rows(control, actor, filter, paging.after.as_deref()).await?;
    let lines = rows.take(paging.limit.map_or(usize::MAX, |limit| limit as usize)).map_ok(|row| {
        let row = json!(row);
        COLUMNS.iter().map(|&column| cell(&row[column])).collect::<Vec<_>>()
    });
    let header = stream::iter([Ok(COLUMNS.iter().map(|&column| column.to_owned()).collect())]);
    Ok(header.chain(lines).ready_chunks(CHUNK).map(|lines| {
        // Quoting every cell keeps a spreadsheet that splits on `;` from finding a formula inside one.
        let mut csv =
            csv::WriterBuilder::new().quote_style(csv::QuoteStyle::Always).from_writer(Vec::new());
        for line in lines {
            csv.write_record(line?).map_err(|error| Error::Internal(error.to_string()))?;
        }
        csv.into_inner().map_err(|error| Error::Internal(error.to_string()))
    }))
}

/// Text that a spreadsheet shows as text, never as a formula.
fn cell(value: &Value) -> String {
    let text = match value {
        Value::Array(items) => {
            items.iter().filter_map(Value::as_str).collect::<Vec<_>>().join(", ")
        }
        other => other.as_str().unwrap_or_default().to_owned(),
    };
    let formula = text.starts_with(['\t', '\r', '\n'])
        || text.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
    if formula { format!("'{text}") } else { text }
}
