//! What upstreams offer, as this sidecar last saw it.

use remit_policy::link::Listing;

use crate::Sidecar;

pub async fn list_for_admin(sidecar: &'static Sidecar, environment: String, upstream: String) {
    let config =
        sidecar.snapshot.read().upstream(&environment, &upstream).map(|known| known.digest);
    if let Some(config) = config {
        let catalog = Err("this sidecar cannot list it".into());
        sidecar.report(Listing { environment, upstream, config, catalog });
    }
}
