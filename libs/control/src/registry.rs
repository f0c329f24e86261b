//! The inventory of applications, across every project that the caller may read.

use std::collections::VecDeque;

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
    Actor, Control, Denial, Error, Page, Paging, Params, ProjectId, Result, Tx,
    applications::Standing,
    principals,
    projects::{self, Project},
};

/// Rows read at a time. No transaction stays open between them, however slow the reader.
pub(crate) const CHUNK: usize = 250;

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
    "approved_tier",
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
    #[param(inline)]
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

/// A walk through the registry, by project and then name.
struct Scan {
    control: Control,
    filter: RegistryFilter,
    /// Those still to read, from the one in hand.
    projects: VecDeque<Project>,
    /// The last name read in that one.
    after: String,
}

/// The last condition only spares work: the certificate itself says what state it is in.
const MATCHING: &str = "
    SELECT id, name, stage, record FROM applications
    WHERE name > $1 AND ($2::text IS NULL OR record ->> 'tier' = $2) AND ($3::text IS NULL OR stage = $3)
        AND ($4::text IS NULL OR $4 IN (record ->> 'business_owner', record ->> 'technical_owner')
            OR record -> 'owners' ? $4)
        AND ($5::text IS NULL OR ($5 = 'uncertified') <> (id IN (
            SELECT application_id FROM deployments
            WHERE status = 'active' AND ($5 IN ('uncertified', 'certified') OR certificate -> 'marks' <> '[]'
                OR (certificate ->> 'recertify_by')::timestamptz < $6))))
    ORDER BY name LIMIT $7";

#[derive(Deserialize)]
pub(crate) struct Found {
    id: ApplicationId,
    name: String,
    stage: Stage,
    record: Record,
}

pub(crate) async fn rows(
    tx: &Tx,
    project: &Project,
    found: Vec<Found>,
) -> Result<Vec<RegistryRow>> {
    let standings =
        Standing::of(tx, &Vec::from_iter(found.iter().map(|one| (one.id, one.stage)))).await?;
    let row = |(Found { id, name, stage, record }, standing)| RegistryRow {
        project_id: project.id,
        project: project.name.clone(),
        id,
        name,
        stage,
        record,
        standing,
    };
    Ok(found.into_iter().zip(standings).map(row).collect())
}

impl Scan {
    /// A cursor has the form `project id/name`.
    async fn new(
        control: &Control,
        actor: &Actor,
        filter: RegistryFilter,
        cursor: Option<&str>,
    ) -> Result<Self> {
        let mut projects = VecDeque::from(projects::visible(control, actor).await?);
        if let Some(wanted) = &filter.project_id {
            projects.retain(|project| *wanted == project.name || *wanted == project.id.to_string());
        }
        let mut after = "";
        if let Some(cursor) = cursor {
            let start = cursor.split_once('/').and_then(|(id, name)| {
                Some((projects.iter().position(|project| project.id.to_string() == id)?, name))
            });
            let (done, name) = start
                .ok_or_else(|| Denial::invalid("after: pass the `next` of the page before"))?;
            projects.drain(..done);
            after = name;
        }
        Ok(Self { control: control.clone(), filter, projects, after: after.into() })
    }

    fn rows(self) -> impl Stream<Item = Result<RegistryRow>> + Send {
        let chunks = stream::try_unfold(self, async |mut scan| {
            let Some(project) = scan.projects.front().cloned() else { return Ok::<_, Error>(None) };
            Ok(Some((scan.chunk(project).await?, scan)))
        });
        chunks.map_ok(|rows| stream::iter(rows).map(Ok)).try_flatten()
    }

    async fn chunk(&mut self, project: Project) -> Result<Vec<RegistryRow>> {
        let (tx, RegistryFilter { tier, state, stage, owner_id, offset, .. }) =
            (self.control.read(project.id).await?, self.filter.clone());
        let owner = match owner_id {
            Some(owner) => Some(principals::find(&tx, &owner).await?.map_or(owner, |one| one.name)),
            None => None,
        };
        // Unless each row's state must be worked out, the database can count off those to skip.
        let skipping = offset > 0 && state.is_none();
        let limit = i64::try_from(if skipping { offset } else { CHUNK }).unwrap_or(i64::MAX);
        let params: Params = &[
            &self.after,
            &tier.map(|one| one.to_string()),
            &stage.map(|one| one.to_string()),
            &owner,
            &state.map(|one| one.to_string()),
            &(tx.now + WINDOW),
            &limit,
        ];
        if skipping {
            let row = tx
                .query_one(&format!("SELECT count(*), max(name) FROM ({MATCHING}) skipped"), params)
                .await?;
            let skipped: i64 = row.get(0);
            self.filter.offset -= skipped as usize;
            self.go_on(row.get::<_, Option<String>>(1).filter(|_| skipped == limit));
            return Ok(Vec::new());
        }
        let found: Vec<Found> = tx.all(MATCHING, params).await?;
        self.go_on(found.get(CHUNK - 1).map(|last| last.name.clone()));
        let mut rows = rows(&tx, &project, found).await?;
        rows.retain(|row| state.is_none_or(|state| state == row.standing.certification));
        self.filter.offset -= rows.drain(..offset.min(rows.len())).count();
        Ok(rows)
    }

    /// From this name, or else from the start of the next project.
    fn go_on(&mut self, after: Option<String>) {
        if after.is_none() {
            self.projects.pop_front();
        }
        self.after = after.unwrap_or_default();
    }
}

pub async fn list(
    control: &Control,
    actor: &Actor,
    filter: RegistryFilter,
    paging: &Paging,
) -> Result<Page<RegistryRow>> {
    let rows = Scan::new(control, actor, filter, paging.after.as_deref()).await?.rows();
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
    let rows = Scan::new(control, actor, filter, paging.after.as_deref()).await?.rows();
    Ok(csv(rows.take(paging.limit.map_or(usize::MAX, |limit| limit as usize))))
}

pub(crate) fn csv(
    rows: impl Stream<Item = Result<RegistryRow>> + Send,
) -> impl Stream<Item = Result<Vec<u8>>> + Send {
    let lines = rows.map_ok(|row| {
        let row = json!(row);
        COLUMNS.iter().map(|&column| cell(&row[column])).collect::<Vec<_>>()
    });
    let header = stream::iter([Ok(COLUMNS.iter().map(|&column| column.to_owned()).collect())]);
    header.chain(lines).ready_chunks(CHUNK).map(|lines| {
        // Quoting every cell keeps a spreadsheet that splits on `;` from finding a formula inside one.
        let mut csv =
            csv::WriterBuilder::new().quote_style(csv::QuoteStyle::Always).from_writer(Vec::new());
        for line in lines {
            csv.write_record(line?).map_err(|error| Error::Internal(error.to_string()))?;
        }
        csv.into_inner().map_err(|error| Error::Internal(error.to_string()))
    })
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
