//! Routes for evidence.

use crate::Routes;

pub fn routes() -> Routes {
    Routes::new()
}

#[derive(Clone, Default, clap::Args)]
#[group(id = "evidence")]
pub struct Args {}

#[derive(Clone)]
pub struct State {}

impl State {
    pub fn new(_: &Args) -> anyhow::Result<Self> {
        Ok(Self {})
    }
}
