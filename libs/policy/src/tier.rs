//! How much harm an application could do, and so how much review it gets.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[derive(Serialize, Deserialize, ToSchema, strum::Display, strum::EnumString)]
#[derive(strum::VariantArray, postgres_types::ToSql, postgres_types::FromSql)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[postgres(name = "tier", rename_all = "snake_case")]
pub enum Tier {
    Low,
    #[default]
    Medium,
    High,
    Critical,
}
