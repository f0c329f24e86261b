//! YAML, and so JSON, as people write it.

use std::{fs::File, io, path::Path};

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;

/// `-` is standard input.
pub fn read<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let read = || match path.to_str() {
        Some("-") => decode(io::stdin()),
        _ => decode(File::open(path)?),
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

pub fn parse<T: DeserializeOwned>(text: &str) -> Result<T> {
    decode(text.as_bytes())
}

fn decode<T: DeserializeOwned>(input: impl io::Read) -> Result<T> {
    // Otherwise an environment called `no`, or a tool called `on`, would become a boolean.
    let options = serde_saphyr::options! { strict_booleans: true, with_snippet: false };
    Ok(serde_saphyr::from_reader_with_options(input, options)?)
}
