//! A transaction that sees one project's rows.

use deadpool_postgres::{Client, TimeoutType};
use jiff::Timestamp;
use postgres_types::{Json, ToSql};
use serde::{Serialize, de::DeserializeOwned};
use tokio::time::timeout;
use tokio_postgres::Row;

use crate::{Control, Error, ProjectId, Result, control::TIMEOUT};

pub type Params<'a> = &'a [&'a (dyn ToSql + Sync)];

/// Rolls back when dropped. Statements are prepared once for each connection.
pub struct Tx {
    client: Option<Client>,
    pub project: ProjectId,
    pub now: Timestamp,
}

impl Tx {
    pub(crate) async fn begin(control: &Control, project: ProjectId, mode: &str) -> Result<Self> {
        let mut tx = Self { client: Some(control.client().await?), project, now: control.now() };
        // A stalled process must not hold a project's lock for ever.
        let begin = format!(
            "BEGIN {mode}; SET LOCAL remit.project = '{project}'; SET LOCAL jit = off;
             SET LOCAL lock_timeout = '30s'; SET LOCAL idle_in_transaction_session_timeout = '60s';
             CALL require_isolation()"
        );
        let Ok(begun) = timeout(TIMEOUT, tx.client().batch_execute(&begin)).await else {
            drop(tx.client.take().map(Client::take));
            return Err(deadpool_postgres::PoolError::Timeout(TimeoutType::Recycle).into());
        };
        Ok(begun.map(|()| tx)?)
    }

    pub fn client(&self) -> &Client {
        self.client.as_ref().expect("only ending the transaction takes its client")
    }

    pub async fn commit(mut self) -> Result<()> {
        self.client().batch_execute("COMMIT").await?;
        self.client = None;
        Ok(())
    }

    pub async fn execute(&self, sql: &str, params: Params<'_>) -> Result<u64> {
        Ok(self.client().execute(&self.client().prepare_cached(sql).await?, params).await?)
    }

    pub async fn query(&self, sql: &str, params: Params<'_>) -> Result<Vec<Row>> {
        Ok(self.client().query(&self.client().prepare_cached(sql).await?, params).await?)
    }

    pub async fn query_opt(&self, sql: &str, params: Params<'_>) -> Result<Option<Row>> {
        Ok(self.client().query_opt(&self.client().prepare_cached(sql).await?, params).await?)
    }

    pub async fn query_one(&self, sql: &str, params: Params<'_>) -> Result<Row> {
        Ok(self.client().query_one(&self.client().prepare_cached(sql).await?, params).await?)
    }

    /// Runs a `SELECT`, and reads each row into the fields that its columns name.
    pub async fn all<T: DeserializeOwned>(
        &self,
        select: &str,
        params: Params<'_>,
    ) -> Result<Vec<T>> {
        let rows =
            self.query(&format!("SELECT to_json(found) FROM ({select}) found"), params).await?;
        rows.iter().map(|row| Ok(row.try_get::<_, Json<T>>(0)?.0)).collect()
    }

    /// The first row of [`Self::all`].
    pub async fn first<T: DeserializeOwned>(
        &self,
        select: &str,
        params: Params<'_>,
    ) -> Result<Option<T>> {
        Ok(self.all(select, params).await?.into_iter().next())
    }

    /// Inserts a value's fields into the columns of the same names.
    pub async fn insert(&self, table: &str, row: &impl Serialize) -> Result<()> {
        let (columns, row) = columns(row)?;
        let sql = format!(
            "INSERT INTO {table} ({columns}) SELECT {columns} FROM json_populate_record(NULL::{table}, $1)"
        );
        self.execute(&sql, &[&row]).await.map(drop)
    }

    /// Writes a value's fields to the row that has its `id`.
    pub async fn update(&self, table: &str, row: &impl Serialize) -> Result<()> {
        let (columns, row) = columns(row)?;
        let id: uuid::Uuid = serde_json::from_value(row["id"].clone())?;
        let sql = format!(
            "UPDATE {table} SET ({columns}) = (SELECT {columns} FROM json_populate_record(NULL::{table}, $1))
             WHERE id = $2"
        );
        self.execute(&sql, &[&row, &id]).await.map(drop)
    }
}

fn columns(row: &impl Serialize) -> Result<(String, serde_json::Value)> {
    let row = serde_json::to_value(row)?;
    let fields = row.as_object().ok_or_else(|| Error::Internal("a row must be a struct".into()))?;
    let names: Vec<_> = fields.keys().map(|name| format!("\"{name}\"")).collect();
    Ok((names.join(", "), row))
}

impl Drop for Tx {
    fn drop(&mut self) {
        let Some(client) = self.client.take() else { return };
        let Ok(runtime) = tokio::runtime::Handle::try_current() else {
            return drop(Client::take(client));
        };
        // The connection returns to the pool only once it is out of the transaction.
        runtime.spawn(async move {
            if !matches!(timeout(TIMEOUT, client.batch_execute("ROLLBACK")).await, Ok(Ok(()))) {
                drop(Client::take(client));
            }
        });
    }
}
