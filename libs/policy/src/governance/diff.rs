//! What a change does, as its approver reads it.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::ToSchema;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Change {
    pub field: String,
    /// Null for something added.
    pub before: Value,
    /// Null for something removed.
    pub after: Value,
    /// Whether it could allow more than before. Doubt counts as yes.
    pub widening: bool,
}

impl Change {
    pub fn new(field: &str, before: impl Serialize, after: impl Serialize, widening: bool) -> Self {
        Self { field: field.into(), before: json!(before), after: json!(after), widening }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Diff {
    /// Whether any of the changes is a widening.
    pub widens: bool,
    pub changes: Vec<Change>,
    /// What else the approver should know.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
}

impl Diff {
    /// Adds a change, unless nothing changed.
    pub fn compare<T: Serialize + PartialEq>(
        &mut self,
        field: &str,
        before: T,
        after: T,
        widening: bool,
    ) {
        if before != after {
            self.extend([Change::new(field, before, after, widening)]);
        }
    }

    /// The fields that differ between two objects, for changes that are not judged.
    pub fn of_fields(before: &Value, after: &Value) -> Self {
        let fields: BTreeSet<_> = [before, after]
            .into_iter()
            .filter_map(Value::as_object)
            .flat_map(|o| o.keys())
            .collect();
        let mut diff = Self::default();
        fields
            .into_iter()
            .for_each(|field| diff.compare(field, &before[field], &after[field], false));
        diff
    }

    pub fn widenings(&self) -> impl Iterator<Item = &Change> {
        self.changes.iter().filter(|change| change.widening)
    }

    /// The fields that widen, for a message.
    pub fn widened_fields(&self) -> String {
        let fields: BTreeSet<_> = self.widenings().map(|change| change.field.as_str()).collect();
        Vec::from_iter(fields).join(", ")
    }
}

impl Extend<Change> for Diff {
    fn extend<I: IntoIterator<Item = Change>>(&mut self, changes: I) {
        for change in changes {
            self.widens |= change.widening;
            self.changes.push(change);
        }
    }
}

impl FromIterator<Change> for Diff {
    fn from_iter<I: IntoIterator<Item = Change>>(changes: I) -> Self {
        let mut diff = Self::default();
        diff.extend(changes);
        diff
    }
}
