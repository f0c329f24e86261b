//! Who a gate calls as. Each identity is in the sidecars' snapshot only while the gate runs.

use postgres_types::Json;
use remit_policy::{
    ids::GateId,
    snapshot::{EntryId, Key},
};

use crate::{Result, Tx, Write};

async fn keys(tx: &Tx, id: GateId) -> Result<Vec<Key>> {
    let row = tx.query_one("SELECT keys FROM gates WHERE id = $1", &[&id]).await?;
    Ok(row.try_get::<_, Json<_>>(0)?.0)
}

pub(super) async fn withdraw(tx: &mut Write, id: GateId) -> Result<()> {
    for key in keys(tx, id).await? {
        tx.unpublish(EntryId::Key(key.hash)).await?;
        tx.unpublish(EntryId::Agent(key.agent)).await?;
    }
    Ok(())
}
