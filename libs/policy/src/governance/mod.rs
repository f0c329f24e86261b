//! Who may change what, on what evidence.

pub mod audit;
pub mod denial;
pub mod roles;

crate::ids! {
    AttestationId,
    /// Also the `approval_id` of a deployment.
    ChangeRequestId,
    PrincipalId,
    ProjectId,
    TokenId,
    UpstreamId,
}
