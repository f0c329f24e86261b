//! The files of the spool: a folder for each chain, and in it segments of whole batches.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
};

use remit_policy::{
    ids::ChainId,
    ledger::{Batch, Line, Sealer},
};

/// A segment's name says where the chain stood when it began, so that it can be sealed even after
/// those before it were shipped and deleted.
pub fn create(dir: &Path, sealer: &Sealer) -> io::Result<(PathBuf, File)> {
    let next = sealer.seal(false);
    let path = dir.join(format!("{:020}-{}.jsonl", next.batch, next.previous));
    let file = File::options().append(true).create(true).open(&path)?;
    Ok((path, file))
}

fn sealer_at_start(chain: ChainId, segment: &Path) -> Option<Sealer> {
    let (batch, previous) = segment.file_stem()?.to_str()?.split_once('-')?;
    Some(Sealer::resume(chain, batch.parse().ok()?, previous.parse().ok()?))
}

/// Oldest first.
pub fn list(dir: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths: Vec<_> =
        fs::read_dir(dir)?.map(|entry| Ok(entry?.path())).collect::<io::Result<_>>()?;
    paths.sort();
    Ok(paths)
}

/// Closes a chain whose process is gone: drops a torn last line, and seals what was left open.
pub fn close_chain(chain: ChainId, dir: &Path) -> io::Result<()> {
    let segments = list(dir)?;
    for (index, segment) in segments.iter().enumerate() {
        let Some(mut sealer) = sealer_at_start(chain, segment) else { continue };
        let (bytes, last) = (fs::read(segment)?, index + 1 == segments.len());
        let (mut tail, mut closed) = (bytes.as_slice(), false);
        while let Some(batch) = Batch::take(&mut tail) {
            (sealer, closed) = (Sealer::after(&batch.seal), batch.seal.last);
        }
        if tail.is_empty() && (closed || !last) {
            continue;
        }
        let whole_lines = memchr::memrchr(b'\n', tail).map_or(0, |end| end + 1);
        sealer.add(&tail[..whole_lines]);
        let mut seal = Vec::new();
        Line::Seal(sealer.seal(last)).write_to(&mut seal);
        let mut file = File::options().append(true).open(segment)?;
        file.set_len((bytes.len() - tail.len() + whole_lines) as u64)?;
        file.write_all(&seal)?;
        file.sync_data()?;
    }
    Ok(())
}
