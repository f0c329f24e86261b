//! Who may change what, on what evidence.

pub mod attestation;
pub mod audit;
pub mod certification;
pub mod denial;
pub mod diff;
pub mod drift;
pub mod lifecycle;
pub mod record;
pub mod review;
pub mod roles;
#[cfg(test)]
mod tests;
pub mod tier_policy;
pub mod upstream;
pub mod widening;

crate::ids! {
    AttestationId,
    /// Also the `approval_id` of a deployment.
    ChangeRequestId,
    PrincipalId,
    ProjectId,
    TokenId,
    UpstreamId,
}
