//! Projects, the tenants. Each starts with one administrator.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use uuid::Uuid;

use crate::{
    Actor, Control, Denial, Event, Page, Paging, ProjectId, Result, Role, Write, input,
    principals::{self, NewPrincipal, NewToken},
    secret::Secret,
};

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Project {
    pub id: ProjectId,
    pub name: String,
    pub created_at: Timestamp,
}

#[derive(Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewProject {
    pub name: String,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct CreatedProject {
    #[serde(flatten)]
    pub project: Project,
    /// For its first principal, `admin`. Shown once.
    pub token: Secret,
}

/// Every project, oldest first.
pub async fn all(control: &Control) -> Result<Vec<Project>> {
    let tx = control.read(ProjectId(Uuid::nil())).await?;
    tx.all("SELECT * FROM projects ORDER BY id", &[]).await
}

/// The projects that an actor may read.
pub async fn visible(control: &Control, actor: &Actor) -> Result<Vec<Project>> {
    let mut projects = all(control).await?;
    projects.retain(|project| actor.has(Role::PlatformAdmin) || project.id == actor.project);
    Ok(projects)
}

pub async fn list(control: &Control, actor: &Actor, paging: &Paging) -> Result<Page<Project>> {
    let (after, fetch) = (paging.after::<ProjectId>()?, paging.fetch()? as usize);
    let rest =
        visible(control, actor).await?.into_iter().filter(|project| Some(project.id) > after);
    Ok(paging.page(rest.take(fetch).collect(), |project| project.id))
}

/// The actor in the project with this id or name. Outside its own, it can only read.
pub async fn enter(control: &Control, actor: Actor, project: &str) -> Result<Actor> {
    let named = |one: &Project| one.name == project || one.id.to_string() == project;
    match visible(control, &actor).await?.into_iter().find(named) {
        Some(found) if found.id == actor.project => Ok(actor),
        // No principal's name holds a slash, so a visitor is never taken for a member.
        Some(found) => {
            let name = format!("platform/{}", actor.name);
            Ok(Actor { project: found.id, name, roles: vec![Role::Auditor], ..actor })
        }
        None => {
            Err(Denial::not_found("project_not_found", format!("No project is called {project}."))
                .into())
        }
    }
}

pub async fn create(control: &Control, actor: &Actor, new: NewProject) -> Result<CreatedProject> {
    if let Err(denial) = actor.require(&[Role::PlatformAdmin]) {
        let attempt = Event::new("project.created", &new.name);
        return control.write(actor).await?.conclude(attempt, Err(denial.into())).await;
    }
    input::name("name", &new.name, "._-")?;
    let (token, by) =
        (Secret::generate(principals::TOKEN_PREFIX)?, format!("platform/{}", actor.name));
    match found(control, &new.name, by, vec![Role::Admin], &token).await? {
        Some(project) => Ok(CreatedProject { project, token }),
        None => {
            Err(Denial::conflict("conflict", format!("A project is already called {}.", new.name))
                .into())
        }
    }
}

/// On the first run, creates the project `default`, whose principal `admin` holds this token and
/// administers the platform. Later it does nothing, and gives `None`.
pub async fn bootstrap(control: &Control, token: &Secret) -> Result<Option<Project>> {
    found(control, "default", Actor::SYSTEM.into(), vec![Role::Admin, Role::PlatformAdmin], token)
        .await
}

async fn found(
    control: &Control,
    name: &str,
    by: String,
    roles: Vec<Role>,
    token: &Secret,
) -> Result<Option<Project>> {
    let tx = control.transaction(ProjectId(Uuid::now_v7())).await?;
    let project = Project { id: tx.project, name: name.into(), created_at: tx.now };
    let sql = "INSERT INTO projects VALUES ($1, $2, $3) ON CONFLICT DO NOTHING";
    if tx.execute(sql, &[&project.id, &name, &tx.now]).await? == 0 {
        return Ok(None);
    }
    tx.execute("INSERT INTO heads DEFAULT VALUES", &[]).await?;
    let mut tx = Write::lock(control, tx, &Actor { name: by, ..Actor::system(project.id) }).await?;
    tx.audit(Event::new("project.created", project.id).detail(&project)).await?;
    let admin = principals::add(&mut tx, NewPrincipal::person("admin", roles)).await?;
    principals::store_token(&mut tx, &admin, NewToken::default(), token).await?;
    tx.commit().await?;
    Ok(Some(project))
}
