//! `remit.yaml`: an application's record and manifest, and perhaps the upstreams that it uses.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use remit_control::input;
use remit_policy::{
    digest::Digest,
    governance::{
        diff::{Change, Diff},
        record::Record,
        upstream::UpstreamSettings,
    },
    manifest::Manifest,
};
use serde_json::{Map, Value, json};

use crate::{client::Client, document};

type Fields = Map<String, Value>;

#[derive(clap::Args)]
pub struct Location {
    /// The application's file
    #[arg(long, short, env = "REMIT_FILE", default_value = "remit.yaml")]
    pub file: PathBuf,
}

pub struct RemitFile {
    pub name: String,
    pub manifest: Manifest,
    /// Only the fields that the file sets. The others, such as owners, may be managed elsewhere.
    pub record: Fields,
    /// As admin shows them: defaults filled in, and each environment in full.
    pub upstreams: BTreeMap<String, Value>,
}

impl RemitFile {
    pub fn read(path: &Path) -> Result<Self> {
        let absent = path != "-" && !path.exists();
        ensure!(!absent, "there is no {}; `remit init` writes one", path.display());
        Self::from_fields(document::read(path)?).with_context(|| path.display().to_string())
    }

    fn from_fields(mut fields: Fields) -> Result<Self> {
        let Some(Value::String(name)) = fields.remove("name") else {
            bail!("name: give the application's name, as text");
        };
        let mut upstreams = BTreeMap::new();
        if let Some(Value::Object(defined)) = fields.get("upstreams") {
            for (name, settings) in defined {
                let settings = upstream(settings).with_context(|| format!("upstreams.{name}"))?;
                upstreams.insert(name.clone(), settings);
            }
            fields["upstreams"] = upstreams.keys().map(String::as_str).collect();
        }
        if let Some(tier) = fields.remove("risk_level") {
            ensure!(
                *fields.entry("tier").or_insert(tier.clone()) == tier,
                "risk_level: differs from `tier`"
            );
        }
        // A key with nothing after it, as when every item under it is commented out.
        fields.retain(|_, value| !value.is_null());
        let (manifest, mut record): (Fields, Fields) =
            fields.into_iter().partition(|(field, _)| Manifest::FIELDS.contains(&field.as_str()));
        let known = json!(Record::default());
        if let Some(field) = record.keys().find(|field| known.get(field).is_none()) {
            let known = known.as_object().into_iter().flat_map(Map::keys).map(String::as_str);
            let known: Vec<_> = Manifest::FIELDS.iter().copied().chain(known).collect();
            bail!("unknown field `{field}`; the fields are name, {}", known.join(", "));
        }
        let manifest: Manifest = input::read(manifest.into())?;
        manifest.validate().map_err(|problem| anyhow!(problem))?;
        let usual = json!(input::read::<Record>(record.clone().into())?);
        record.iter_mut().for_each(|(field, value)| *value = usual[field].clone());
        Ok(Self { name, manifest, record, upstreams })
    }

    /// The same for the same manifest, so that deploying twice is deploying once.
    pub fn version(&self) -> String {
        format!("{:.12}", Digest::of(json!(self.manifest).to_string()).to_string())
    }

    /// The fields in which admin's copy differs. A null puts one back to its default.
    pub fn edits(&self, stored: &Value) -> Fields {
        let manifest = json!(self.manifest);
        let manifest =
            Manifest::FIELDS.iter().map(|&field| (field.to_owned(), manifest[field].clone()));
        manifest
            .chain(self.record.clone())
            .filter(|(field, value)| stored[field] != *value)
            .collect()
    }

    /// For each upstream that admin lacks or has otherwise: its name, and how it differs.
    pub async fn upstream_changes(&self, client: &Client) -> Result<Vec<(&str, Vec<Change>)>> {
        let mut changed = Vec::new();
        for (name, wanted) in &self.upstreams {
            let stored = client.find(&upstream_path(name)).await?.unwrap_or_default();
            let mut changes = Diff::of_fields(&stored, wanted).changes;
            let is_blank = |value: &Value| *value == json!({}) || *value == false;
            changes.retain(|change| {
                wanted.get(&change.field).is_some()
                    && !(stored.is_null() && is_blank(&change.after))
            });
            changes
                .iter_mut()
                .for_each(|change| change.field = format!("upstreams.{name}.{}", change.field));
            changed.extend((!changes.is_empty()).then_some((name.as_str(), changes)));
        }
        Ok(changed)
    }
}

pub fn upstream_path(name: &str) -> String {
    format!("/v1/upstreams/{}", crate::client::segment(name))
}

fn upstream(written: &Value) -> Result<Value> {
    let settings = |mut fields: Fields| {
        fields.retain(|_, value| !value.is_null());
        let settings: UpstreamSettings = input::read(fields.into())?;
        settings.validate()?;
        anyhow::Ok(json!(settings))
    };
    let mut shared: Fields = input::read(written.clone())?;
    let own: Option<BTreeMap<String, Fields>> = input::read(shared.remove("environments").into())?;
    let mut full = settings(shared.clone())?;
    full["environments"] = json!({});
    for (environment, fields) in own.unwrap_or_default() {
        full["environments"][environment] =
            settings(shared.clone().into_iter().chain(fields).collect())?;
    }
    Ok(full)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<RemitFile> {
        RemitFile::from_fields(document::parse(text)?)
    }

    #[test]
    fn a_file_means_the_same_however_it_was_saved() {
        let plain =
            "name: a\nenvironments: [no]\nmodels:\n  - gpt-*\ninstructions: |\n  Be\n  brief\n";
        let version = parse(plain).unwrap().version();
        let saved = format!("\u{feff}---\n{}tools:\n  # - erp.read\n", plain.replace('\n', "\r\n"));
        let file = parse(&saved).unwrap();
        assert_eq!(file.version(), version);
        assert_eq!(file.record["environments"], json!(["no"]));
    }

    #[test]
    fn a_mistake_is_named() {
        for (text, cause) in [
            ("models: []", "name"),
            ("name: a\nmodles: []", "`modles`"),
            ("name: a\ntier: huge", "tier"),
            ("name: a\ntools: []\ntools: ['*']", "duplicate"),
            ("name: a\nupstreams: {erp: {protocol: mcp, uri: x}}", "upstreams.erp"),
        ] {
            let error = format!("{:#}", parse(text).err().unwrap());
            assert!(error.contains(cause), "{error}");
        }
    }

    #[test]
    fn a_grant_that_left_the_file_leaves_the_draft_but_an_owner_stays() {
        let mut stored = json!(parse("name: a\ntools: [x]\nmode: observe").unwrap().manifest);
        stored["business_owner"] = "ann".into();
        assert_eq!(
            json!(parse("name: a").unwrap().edits(&stored)),
            json!({"tools": [], "mode": null})
        );
    }
}
