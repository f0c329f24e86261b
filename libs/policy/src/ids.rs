//! One type for each kind of id, so that one cannot stand in for another.

/// Declares UUID newtypes that work in JSON, SQL and OpenAPI.
#[macro_export]
macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident),* $(,)?) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        #[derive(serde::Serialize, serde::Deserialize, utoipa::ToSchema)]
        #[derive(postgres_types::ToSql, postgres_types::FromSql)]
        #[postgres(transparent)]
        pub struct $name(pub uuid::Uuid);

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                self.0.fmt(f)
            }
        }

        impl std::str::FromStr for $name {
            type Err = uuid::Error;

            fn from_str(text: &str) -> std::result::Result<Self, Self::Err> {
                text.parse().map(Self)
            }
        }
    )*};
}

ids! {
    ApplicationId,
    /// The hash chain that one start of a sidecar writes.
    ChainId,
    DeploymentId,
    GateId,
    HoldId,
    KeyId,
    ReleaseId,
    SidecarId,
    /// Chosen by a sidecar, kept in its state folder, and shown only to admin.
    SidecarSecret,
}

impl SidecarSecret {
    /// Ids are public and tokens are shared, so only this keeps one sidecar from speaking for another.
    pub fn id(self) -> SidecarId {
        SidecarId(crate::digest::Digest::of(self.0).uuid())
    }
}
