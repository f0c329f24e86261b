//! What waits for a decision, and the page that each decision is made on.

mod differences;
mod list;
mod request;
mod scores;
mod steps;

use remit_control::changes::ChangeKind;

use super::Routes;

pub fn routes() -> Routes {
    list::routes().merge(request::routes()).merge(steps::routes())
}

/// What a change request asks for, in a line.
fn title(
    kind: ChangeKind,
    subject: &str,
    [application, version, environment]: [Option<&String>; 3],
) -> String {
    let [application, version, environment] =
        [application, version, environment].map(|part| part.map_or("", String::as_str));
    let part = |at| subject.split('/').nth(at).unwrap_or_default();
    match kind {
        ChangeKind::ApplicationDeployment => {
            format!("Release {application} {version} to {environment}")
        }
        ChangeKind::Recertification => format!("Recertify {application} in {environment}"),
        ChangeKind::RegistryChange => format!("Reclassify {application}"),
        ChangeKind::SuiteChange => format!("Loosen the suite {} of {application}", part(2)),
        ChangeKind::UpstreamChange => format!("Loosen the upstream {}", part(1)),
        ChangeKind::PlannedChange => format!("Accept a change to {} in {environment}", part(1)),
        ChangeKind::TierPolicyChange => "Loosen the tier policy".into(),
    }
}
