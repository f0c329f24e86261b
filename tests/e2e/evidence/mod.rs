//! Admin's side of the link, the ledger, the audit log and what is concluded from them.

mod assurance;
mod audit;
mod calls;
mod drafts;
mod ledger;
mod link;
mod restore;

use remit_tests::{Api, Remit};

/// Calls admin with a sidecar's token.
fn as_sidecar(remit: &Remit) -> Api {
    Api::new(&remit.url, &remit.sidecar_token)
}
