//! Lists, a page at a time.

use std::str::FromStr;

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::{Denial, Result};

const DEFAULT_LIMIT: u32 = 100;
const MAX_LIMIT: u32 = 1000;

#[derive(Clone, Debug, Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Paging {
    /// 1 to 1,000; 100 by default.
    pub limit: Option<u32>,
    /// The `next` of the page before.
    #[serde(alias = "cursor", alias = "next")]
    pub after: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Page<T> {
    pub items: Vec<T>,
    /// Pass it as `after` for the following page. Null on the last.
    pub next: Option<String>,
}

impl Paging {
    /// The query parameters that it reads.
    pub const NAMES: &[&str] = &["limit", "after", "cursor", "next"];

    /// How many rows to ask for: one more than fit, to learn whether a page follows.
    pub fn fetch(&self) -> Result<i64> {
        match self.limit.unwrap_or(DEFAULT_LIMIT) {
            limit @ 1..=MAX_LIMIT => Ok(i64::from(limit) + 1),
            _ => Err(Denial::invalid(format!("limit: between 1 and {MAX_LIMIT}")).into()),
        }
    }

    pub fn after<T: FromStr>(&self) -> Result<Option<T>> {
        let after = self.after.as_deref().map(str::parse).transpose();
        after.map_err(|_| Denial::invalid("after: pass the `next` of the page before").into())
    }

    /// For a list that is newest first by time-ordered id: what each id must be below.
    pub fn before_id(&self) -> Result<uuid::Uuid> {
        Ok(self.after()?.unwrap_or(uuid::Uuid::max()))
    }

    pub fn page<T, C: ToString>(&self, mut items: Vec<T>, cursor: impl Fn(&T) -> C) -> Page<T> {
        let limit = self.limit.unwrap_or(DEFAULT_LIMIT) as usize;
        let more = items.len() > limit;
        items.truncate(limit);
        Page { next: items.last().filter(|_| more).map(|last| cursor(last).to_string()), items }
    }
}

impl<T> Page<T> {
    pub fn map<U>(self, convert: impl FnMut(T) -> U) -> Page<U> {
        Page { items: self.items.into_iter().map(convert).collect(), next: self.next }
    }
}
