//! Values read from files, which can be rotated without a restart.

use std::{
    path::PathBuf,
    time::{Duration, Instant, SystemTime},
};

use anyhow::Result;
use parking_lot::Mutex;

const RECHECK: Duration = Duration::from_secs(1);

pub struct Watched<T> {
    files: Vec<PathBuf>,
    load: Box<dyn Fn() -> Result<T> + Send + Sync>,
    loaded: Mutex<Option<Loaded<T>>>,
}

struct Loaded<T> {
    value: T,
    modified: Vec<Option<SystemTime>>,
    checked: Instant,
}

impl<T: Clone> Watched<T> {
    pub fn new(
        files: impl IntoIterator<Item = PathBuf>,
        load: impl Fn() -> Result<T> + Send + Sync + 'static,
    ) -> Self {
        Self { files: files.into_iter().collect(), load: Box::new(load), loaded: Mutex::new(None) }
    }

    pub fn get(&self) -> Result<T> {
        let mut loaded = self.loaded.lock();
        let recent = |last: &&Loaded<T>| self.files.is_empty() || last.checked.elapsed() < RECHECK;
        if let Some(last) = loaded.as_ref().filter(recent) {
            return Ok(last.value.clone());
        }
        let modified: Vec<_> =
            self.files.iter().map(|file| file.metadata().ok()?.modified().ok()).collect();
        let (value, modified) = match loaded.take() {
            Some(last) if last.modified == modified => (last.value, modified),
            // A file that is there but unusable is probably half-way through a rotation.
            Some(last) if modified.iter().all(Option::is_some) => match (self.load)() {
                Ok(value) => (value, modified),
                Err(error) => {
                    tracing::warn!("keeping the last good value: {error:#}");
                    (last.value, last.modified)
                }
            },
            _ => ((self.load)()?, modified),
        };
        *loaded = Some(Loaded { value: value.clone(), modified, checked: Instant::now() });
        Ok(value)
    }
}

impl<T> std::fmt::Debug for Watched<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Watched").field(&self.files).finish()
    }
}
