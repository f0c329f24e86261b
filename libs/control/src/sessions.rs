//! Browsers that are signed in. A session acts as the token that started it, and ends with it.

use jiff::{SignedDuration, Timestamp};
use remit_policy::governance::TokenId;
use serde::{Deserialize, Serialize};

use crate::{
    Actor, Control, ProjectId, Result,
    principals::{self, Token},
    secret::{self, Hashed, Secret},
};

pub const LIFETIME: SignedDuration = SignedDuration::from_hours(12);
const PREFIX: &str = "remit_session";
const LINK_PREFIX: &str = "remit_link";

#[derive(Serialize, Deserialize)]
struct Session {
    project_id: ProjectId,
    token_id: TokenId,
    expires_at: Timestamp,
}

/// Trades a token or a [`link`] for a new session's secret.
pub async fn start(control: &Control, credential: &Secret) -> Result<Secret> {
    let (token, _) = if credential.expose().starts_with(LINK_PREFIX) {
        find(control, credential).await?
    } else {
        principals::bearer(control, credential).await?
    };
    store(control, &token, PREFIX).await
}

/// Stands in for a token where one should not be shown: it opens only the console, and expires.
pub async fn link(control: &Control, token: &Secret) -> Result<Secret> {
    store(control, &principals::bearer(control, token).await?.0, LINK_PREFIX).await
}

async fn store(control: &Control, token: &Token, prefix: &str) -> Result<Secret> {
    let (tx, secret) = (control.transaction(token.project_id).await?, Secret::generate(prefix)?);
    tx.execute("DELETE FROM sessions WHERE expires_at <= $1", &[&tx.now]).await?;
    let row = Session { project_id: tx.project, token_id: token.id, expires_at: tx.now + LIFETIME };
    tx.insert("sessions", &Hashed { row: &row, hash: secret.hash() }).await?;
    tx.commit().await?;
    Ok(secret)
}

async fn find(control: &Control, session: &Secret) -> Result<(Token, Actor)> {
    let (tx, session): (_, Session) = secret::row(control, "sessions", "true", session).await?;
    secret::enter(&tx, session.project_id).await?;
    let sql = "SELECT * FROM tokens WHERE id = $1 AND revoked_at IS NULL";
    let token = tx.first(sql, &[&session.token_id]).await?.filter(|_| tx.now < session.expires_at);
    let token = token.ok_or_else(secret::unauthenticated)?;
    let actor = principals::holder(&tx, &token).await?;
    Ok((token, actor))
}

pub async fn authenticate(control: &Control, session: &Secret) -> Result<Actor> {
    Ok(find(control, session).await?.1)
}

pub async fn end(control: &Control, session: &Secret) -> Result<()> {
    let tx = control.transaction(authenticate(control, session).await?.project).await?;
    tx.execute("DELETE FROM sessions WHERE hash = $1", &[&session.hash().to_string()]).await?;
    tx.commit().await
}
