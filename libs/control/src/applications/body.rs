//! The flat JSON in which a record and a draft are written.

use std::collections::BTreeSet;

use remit_policy::{
    governance::record::{ApplicationKind, Origin, Record},
    manifest::Manifest,
};
use serde::Serialize;
use serde_json::{Map, Value, json};
use utoipa::ToSchema;

use crate::{Denial, Result, Tx, input, principals};

/// Some of the fields of an [`ApplicationBody`]. A null puts a field back to its default.
pub type Fields = Map<String, Value>;

const MAX_LIST: usize = 100;
const ALIASES: &[(&str, &str)] = &[
    ("risk_level", "tier"),
    ("owner", "business_owner"),
    ("business_owner_id", "business_owner"),
    ("technical_owner_id", "technical_owner"),
];

#[derive(Clone, Debug, Default, PartialEq, Serialize, ToSchema)]
pub struct ApplicationBody {
    /// 1 to 128 lower-case letters, digits, `.`, `_` and `-`. It never changes.
    pub name: String,
    #[serde(flatten)]
    pub record: Record,
    #[serde(flatten)]
    pub draft: Manifest,
}

impl ApplicationBody {
    /// This body with some fields replaced, checked, and in its usual spelling.
    pub(super) async fn with(&self, tx: &Tx, mut fields: Fields) -> Result<Self> {
        if ["stage", "lifecycle_stage", "status"].iter().any(|field| fields.contains_key(*field)) {
            let message = "A stage changes only through POST /v1/applications/{app}/lifecycle, and a status through …/status.";
            return Err(Denial::conflict("lifecycle_gate_required", message).into());
        }
        for &(alias, field) in ALIASES {
            let Some(value) = fields.remove(alias) else { continue };
            if *fields.entry(field).or_insert(value.clone()) != value {
                return Err(Denial::invalid(format!(
                    "{alias}: means `{field}`, and the two differ"
                ))
                .into());
            }
        }
        let name = match fields.remove("name") {
            Some(Value::String(name)) => name,
            Some(_) => return Err(Denial::invalid("name: expected a string").into()),
            None => self.name.clone(),
        };
        let (mut record, mut draft) = (json!(self.record), json!(self.draft));
        let default_record = json!(Record::default());
        for (field, value) in fields {
            let part = if Manifest::FIELDS.contains(&field.as_str()) {
                &mut draft
            } else if default_record.get(&field).is_some() {
                &mut record
            } else {
                let known =
                    default_record.as_object().into_iter().flat_map(Map::keys).map(String::as_str);
                let known: Vec<_> = known.chain(Manifest::FIELDS.iter().copied()).collect();
                return Err(Denial::invalid(format!(
                    "unknown field `{field}`, expected name, {}",
                    known.join(", ")
                ))
                .into());
            };
            match (value, part.as_object_mut()) {
                (Value::Null, Some(part)) => drop(part.remove(&field)),
                (value, _) => part[field] = value,
            }
        }
        let mut body = Self { name, record: input::read(record)?, draft: input::read(draft)? };
        body.draft.validate().map_err(Denial::invalid)?;
        tidy(&mut body.record)?;
        let Record { business_owner, technical_owner, owners, .. } = &mut body.record;
        for owner in business_owner.iter_mut().chain(technical_owner).chain(owners) {
            input::label("owner", owner)?;
            if owner.parse::<uuid::Uuid>().is_ok() {
                let unknown = || Denial::invalid(format!("owner: no principal has the id {owner}"));
                *owner = principals::find(tx, owner).await?.ok_or_else(unknown)?.name;
            }
        }
        Ok(body)
    }
}

fn tidy(record: &mut Record) -> Result<(), Denial> {
    if record.kind == ApplicationKind::ExternalAgent {
        record.origin = Origin::ThirdParty;
    }
    let texts = [
        ("description", &mut record.description),
        ("intended_use", &mut record.intended_use),
        ("out_of_scope_use", &mut record.out_of_scope_use),
        ("business_owner", &mut record.business_owner),
        ("technical_owner", &mut record.technical_owner),
    ];
    for (field, text) in texts {
        *text = input::note(field, text.take())?;
    }
    if !(1..=10).contains(&record.environments.len()) {
        return Err(Denial::invalid("environments: 1 to 10 names"));
    }
    record.environments.iter().try_for_each(|name| input::name("environments", name, "._-"))?;
    record.data_classes.iter().try_for_each(|class| input::label("data_classes", class))?;
    for dependency in &mut record.dependencies {
        if dependency.id.is_empty() {
            dependency.id.clone_from(&dependency.name);
        } else if dependency.name.is_empty() {
            dependency.name.clone_from(&dependency.id);
        }
        dependency.supplier_information_on_file = false;
        let labels = [&dependency.id, &dependency.name].into_iter().chain(&dependency.kind);
        labels
            .chain(&dependency.supplier_legal_entity)
            .try_for_each(|label| input::label("dependencies", label))?;
    }
    distinct("environments", record.environments.iter())?;
    distinct("data_classes", record.data_classes.iter())?;
    distinct("owners", record.owners.iter())?;
    distinct("dependencies", record.dependencies.iter().map(|dependency| &dependency.id))
}

fn distinct<'a>(
    field: &str,
    mut names: impl ExactSizeIterator<Item = &'a String>,
) -> Result<(), Denial> {
    if names.len() > MAX_LIST {
        return Err(Denial::invalid(format!("{field}: at most {MAX_LIST}")));
    }
    let mut seen = BTreeSet::new();
    match names.find(|name| !seen.insert(*name)) {
        Some(name) => Err(Denial::invalid(format!("{field}: {name} appears twice"))),
        None => Ok(()),
    }
}
