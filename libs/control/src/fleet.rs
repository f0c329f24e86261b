//! One project's applications, with those that need attention first.

use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use jiff::{SignedDuration, Timestamp};
use remit_policy::{
    governance::{certification::WINDOW, lifecycle::Stage},
    ids::ApplicationId,
    tier::Tier,
};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{
    Actor, Control, Denial, Error, Page, Paging, Result, Tx, ledger,
    projects::Project,
    registry::{self, RegistryRow},
};

/// How far back an application's traffic goes.
pub const HOURS: usize = 24;

/// Why an application needs attention, the most urgent first.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, strum::VariantArray)]
#[serde(rename_all = "snake_case")]
pub enum Concern {
    Held,
    Lapsed,
    Due,
    InReview,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
pub struct FleetFilter {
    /// Part of a name, an owner's name or a description.
    pub search: Option<String>,
    pub tier: Option<Tier>,
    pub stage: Option<Stage>,
    pub concern: Option<Concern>,
}

#[derive(Debug)]
pub struct Fleet {
    /// Of those that match the filter, whatever its `concern`.
    pub total: i64,
    /// How many of them have each [`Concern`], in its order.
    pub concerned: [i64; 4],
    pub page: Page<Member>,
}

#[derive(Debug)]
pub struct Member {
    pub row: RegistryRow,
    pub concerns: Vec<Concern>,
    /// Calls in each hour, ending with the present one.
    pub calls: [i64; HOURS],
    pub refusals: [i64; HOURS],
}

#[derive(Deserialize)]
struct Ranked {
    id: ApplicationId,
    name: String,
    rank: i32,
    concerns: Vec<Concern>,
}

#[derive(Deserialize)]
struct Ranking {
    total: i64,
    concerned: [i64; 4],
    ranked: Vec<Ranked>,
}

/// Each `IN` becomes one hash table, whatever the planner believes of the tables' sizes.
const RANKING: &str = "
    WITH certificates AS MATERIALIZED (
        SELECT application_id, (certificate ->> 'recertify_by')::timestamptz AS deadline,
            certificate -> 'marks' <> '[]' AS marked
        FROM deployments WHERE status = 'active'),
    matching AS MATERIALIZED (
        SELECT id, name, stage = 'retired' AS retired,
            stage <> 'retired' AND (id IN (SELECT application_id FROM holds
                    WHERE lifted IS NULL AND application_id IS NOT NULL)
                OR EXISTS (SELECT FROM holds WHERE lifted IS NULL AND target = '\"project\"')) AS held,
            id IN (SELECT application_id FROM certificates WHERE deadline <= $1) AS lapsed,
            id IN (SELECT application_id FROM certificates WHERE deadline < $2 OR marked) AS due,
            id IN (SELECT application_id FROM change_requests
                WHERE state = 'pending' AND application_id IS NOT NULL) AS in_review
        FROM applications
        WHERE ($3::text IS NULL OR record ->> 'tier' = $3) AND ($4::text IS NULL OR stage = $4)
            AND ($5::text IS NULL OR strpos(lower(concat_ws(' ', name COLLATE \"default\",
                record ->> 'business_owner', record ->> 'technical_owner', record ->> 'description',
                btrim(record ->> 'owners', '[]'))), lower($5)) > 0)),
    ranked AS (
        SELECT id, name,
            CASE WHEN held THEN 0 WHEN lapsed THEN 1 WHEN due THEN 2 WHEN in_review THEN 3
                WHEN retired THEN 5 ELSE 4 END AS rank,
            array_remove(ARRAY[CASE WHEN held THEN 'held' END,
                CASE WHEN lapsed THEN 'lapsed' WHEN due THEN 'due' END,
                CASE WHEN in_review THEN 'in_review' END], NULL) AS concerns
        FROM matching)
    SELECT count(*) AS total,
        ARRAY[count(*) FILTER (WHERE held), count(*) FILTER (WHERE lapsed),
            count(*) FILTER (WHERE due AND NOT lapsed), count(*) FILTER (WHERE in_review)] AS concerned,
        ARRAY(SELECT to_json(page) FROM (SELECT * FROM ranked
            WHERE ($6::text IS NULL OR $6 = ANY (concerns)) AND (rank, name) > ($7, $8)
            ORDER BY rank, name LIMIT $9) page) AS ranked
    FROM matching";

async fn rank(tx: &Tx, filter: &FleetFilter, after: (i32, &str), limit: i64) -> Result<Ranking> {
    let FleetFilter { search, tier, stage, concern } = filter;
    let [tier, stage, concern] = [json!(tier), json!(stage), json!(concern)];
    let (window, search) = (tx.now + WINDOW, search.as_deref().map(str::trim));
    let (tier, stage, concern) = (tier.as_str(), stage.as_str(), concern.as_str());
    let found = tx
        .first(
            RANKING,
            &[&tx.now, &window, &tier, &stage, &search, &concern, &after.0, &after.1, &limit],
        )
        .await?;
    found.ok_or_else(|| Error::Internal("a count gave no row".into()))
}

/// In the order given.
async fn rows(tx: &Tx, ids: &[ApplicationId]) -> Result<Vec<RegistryRow>> {
    let project: Option<Project> =
        tx.first("SELECT * FROM projects WHERE id = $1", &[&tx.project]).await?;
    let project = project.ok_or_else(|| Error::Internal("the project is gone".into()))?;
    let sql = "SELECT id, name, stage, record FROM applications WHERE id = ANY ($1)
               ORDER BY array_position($1, id)";
    registry::rows(tx, &project, tx.all(sql, &[&ids]).await?).await
}

/// A cursor has the form `rank/name`.
pub async fn list(
    control: &Control,
    actor: &Actor,
    filter: &FleetFilter,
    paging: &Paging,
) -> Result<Fleet> {
    let after = paging.after.as_deref().unwrap_or("0/").split_once('/');
    let after = after.and_then(|(rank, name)| Some((rank.parse().ok()?, name)));
    let after =
        after.ok_or_else(|| Denial::invalid("after: pass the `next` of the page before"))?;
    let tx = ledger::read(control, actor.project).await?;
    let Ranking { total, concerned, ranked } = rank(&tx, filter, after, paging.fetch()?).await?;
    let Page { items, next } = paging.page(ranked, |one| format!("{}/{}", one.rank, one.name));
    let ids: Vec<_> = items.iter().map(|one| one.id).collect();
    let member = |(row, Ranked { concerns, .. })| Member {
        row,
        concerns,
        calls: [0; HOURS],
        refusals: [0; HOURS],
    };
    let mut items: Vec<_> = rows(&tx, &ids).await?.into_iter().zip(items).map(member).collect();

    let sql = "SELECT array_position($1, application_id) - 1, start, sum(calls)::int8,
                   coalesce(sum(calls) FILTER (WHERE refused <> ''), 0)::int8
               FROM call_totals WHERE application_id = ANY ($1) AND span = 3600 AND start > $2
               GROUP BY 1, 2";
    let since = tx.now - SignedDuration::from_hours(HOURS as i64);
    for row in tx.query(sql, &[&ids, &since]).await? {
        let age = tx.now.duration_since(row.get::<_, Timestamp>(1)).as_hours().max(0);
        let (member, hour) = (&mut items[row.get::<_, i32>(0) as usize], HOURS - 1 - age as usize);
        member.calls[hour] += row.get::<_, i64>(2);
        member.refusals[hour] += row.get::<_, i64>(3);
    }
    Ok(Fleet { total, concerned, page: Page { items, next } })
}

/// Every application that matches, as the registry's CSV.
pub async fn export(
    control: &Control,
    actor: &Actor,
    filter: &FleetFilter,
) -> Result<impl Stream<Item = Result<Vec<u8>>> + Send + use<>> {
    let (control, project) = (control.clone(), actor.project);
    let all = rank(&ledger::read(&control, project).await?, filter, (0, ""), i64::MAX).await?;
    let ids: Vec<_> = all.ranked.into_iter().map(|one| one.id).collect();
    let chunks = stream::iter(ids).chunks(registry::CHUNK).then(move |ids| {
        let control = control.clone();
        async move { rows(&control.read(project).await?, &ids).await }
    });
    Ok(registry::csv(chunks.map_ok(|rows| stream::iter(rows).map(Ok)).try_flatten()))
}
