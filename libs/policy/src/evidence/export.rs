//! An audit export: each entry on a line as it was hashed, with its hash added, then a checkpoint.

use serde::{Deserialize, Serialize};

use super::checkpoint::{Checkpoint, PublicKey};
use crate::{digest::Digest, governance::audit::AuditEntry};

const HASH_MEMBER: &str = r#","hash":""#;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct LastLine {
    checkpoint: Checkpoint,
}

/// `entry` is the stored JSON object.
pub fn write_entry(entry: &[u8], hash: Digest, out: &mut Vec<u8>) {
    out.extend(entry.strip_suffix(b"}").unwrap_or(entry));
    out.extend(format!("{HASH_MEMBER}{hash}\"}}\n").bytes());
}

pub fn write_checkpoint(checkpoint: Checkpoint, out: &mut Vec<u8>) {
    serde_json::to_writer(&mut *out, &LastLine { checkpoint }).expect("it has only string keys");
    out.push(b'\n');
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Broken {
    #[error(
        "this is neither an entry nor a checkpoint; the export was edited, reformatted or cut short"
    )]
    Unreadable,
    #[error("entry {0} does not match its hash, so it was edited")]
    Edited(i64),
    #[error(
        "entry {expected} should come next, but this is entry {found}; entries are missing or out of order"
    )]
    OutOfPlace { expected: i64, found: i64 },
    #[error("entry {0} does not follow the entry before it, so one of them was replaced")]
    Unlinked(i64),
    #[error("the checkpoint is for entry {signed}, but the entries end at {last}")]
    WrongLength { signed: i64, last: i64 },
    #[error("the checkpoint is for other entries than these")]
    OtherChain,
    #[error("the checkpoint's signature is not valid")]
    BadSignature,
    #[error("the checkpoint is signed by {0}, which is not a trusted key")]
    UntrustedKey(PublicKey),
    #[error("something follows the checkpoint, which nothing vouches for")]
    AfterCheckpoint,
    #[error("no checkpoint ends the export, so it was cut short")]
    NoCheckpoint,
}

/// Checks an export a line at a time, in constant memory.
pub struct Verifier<'a> {
    trusted: &'a [PublicKey],
    sequence: i64,
    hash: Digest,
    checkpoint: Option<Checkpoint>,
}

impl<'a> Verifier<'a> {
    pub fn new(trusted: &'a [PublicKey]) -> Self {
        Self { trusted, sequence: 0, hash: Digest::default(), checkpoint: None }
    }

    pub fn line(&mut self, line: &str) -> Result<(), Broken> {
        let line = line.trim_start_matches('\u{feff}').trim();
        if line.is_empty() {
            Ok(())
        } else if self.checkpoint.is_some() {
            Err(Broken::AfterCheckpoint)
        } else if let Ok(LastLine { checkpoint }) = serde_json::from_str(line) {
            self.end(checkpoint)
        } else {
            self.entry(line)
        }
    }

    fn entry(&mut self, line: &str) -> Result<(), Broken> {
        let read = || {
            let (members, hash) = line.strip_suffix("\"}")?.rsplit_once(HASH_MEMBER)?;
            let text = format!("{members}}}");
            Some((
                serde_json::from_str::<AuditEntry>(&text).ok()?,
                Digest::of(&text),
                hash.parse().ok()?,
            ))
        };
        let (AuditEntry { sequence, previous, .. }, hash, stated) =
            read().ok_or(Broken::Unreadable)?;
        if hash != stated {
            return Err(Broken::Edited(sequence));
        }
        if sequence != self.sequence + 1 {
            return Err(Broken::OutOfPlace { expected: self.sequence + 1, found: sequence });
        }
        if previous != self.hash {
            return Err(Broken::Unlinked(sequence));
        }
        (self.sequence, self.hash) = (sequence, hash);
        Ok(())
    }

    fn end(&mut self, checkpoint: Checkpoint) -> Result<(), Broken> {
        if !checkpoint.is_signed() {
            return Err(Broken::BadSignature);
        }
        if !self.trusted.contains(&checkpoint.public_key) {
            return Err(Broken::UntrustedKey(checkpoint.public_key));
        }
        if checkpoint.sequence != self.sequence {
            return Err(Broken::WrongLength { signed: checkpoint.sequence, last: self.sequence });
        }
        if checkpoint.hash != self.hash {
            return Err(Broken::OtherChain);
        }
        self.checkpoint = Some(checkpoint);
        Ok(())
    }

    pub fn finish(self) -> Result<Checkpoint, Broken> {
        self.checkpoint.ok_or(Broken::NoCheckpoint)
    }
}

#[cfg(test)]
mod tests {
    use ed25519_dalek::SigningKey;
    use jiff::Timestamp;
    use proptest::prelude::*;

    use super::*;
    use crate::governance::{ProjectId, audit::Outcome};

    fn export(key: u8, actors: &[&str]) -> Vec<String> {
        let (project, at) = (ProjectId(uuid::Uuid::from_u128(1)), Timestamp::UNIX_EPOCH);
        let (mut out, mut previous) = (Vec::new(), Digest::default());
        for (sequence, actor) in (1..).zip(actors) {
            let entry = AuditEntry {
                project,
                sequence,
                at,
                actor: (*actor).into(),
                action: "key.issued".into(),
                outcome: Outcome::Allow,
                subject: "k".into(),
                application_id: None,
                reason: None,
                detail: serde_json::json!({"a": 1, "hash": "x"}),
                previous,
            };
            let bytes = serde_json::to_vec(&entry).unwrap();
            previous = Digest::of(&bytes);
            write_entry(&bytes, previous, &mut out);
        }
        let key = SigningKey::from_bytes(&[key; 32]);
        write_checkpoint(
            Checkpoint::sign(&key, project, actors.len() as i64, previous, at),
            &mut out,
        );
        String::from_utf8(out).unwrap().lines().map(Into::into).collect()
    }

    fn verify<'a>(lines: impl IntoIterator<Item = &'a String>) -> Result<i64, Broken> {
        let trusted = [PublicKey::from(&SigningKey::from_bytes(&[1; 32]))];
        let mut verifier = Verifier::new(&trusted);
        lines.into_iter().try_for_each(|line| verifier.line(line))?;
        verifier.finish().map(|checkpoint| checkpoint.sequence)
    }

    #[test]
    fn each_kind_of_tampering_is_named() {
        let (real, other) = (export(1, &["ann", "bob", "cy"]), export(2, &["ann", "eve", "cy"]));
        let pick = |order: &[usize]| verify(order.iter().map(|&index| &real[index]));
        assert_eq!(pick(&[0, 1, 2, 3]), Ok(3));
        assert_eq!(pick(&[1, 2, 3]), Err(Broken::OutOfPlace { expected: 1, found: 2 }));
        assert_eq!(pick(&[0, 2, 1, 3]), Err(Broken::OutOfPlace { expected: 2, found: 3 }));
        assert_eq!(pick(&[0, 1, 3]), Err(Broken::WrongLength { signed: 3, last: 2 }));
        assert_eq!(pick(&[0, 1, 2]), Err(Broken::NoCheckpoint));
        assert_eq!(pick(&[]), Err(Broken::NoCheckpoint));
        assert_eq!(pick(&[0, 1, 2, 3, 2]), Err(Broken::AfterCheckpoint));
        assert_eq!(verify([&real[0], &real[1].replace("bob", "eve")]), Err(Broken::Edited(2)));
        assert_eq!(verify([&real[0], &other[1], &real[2]]), Err(Broken::Unlinked(3)));
        assert_eq!(verify(other[..3].iter().chain([&real[3]])), Err(Broken::OtherChain));
        assert!(matches!(verify(&other), Err(Broken::UntrustedKey(_))));
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, ..crate::seeded() })]

        #[test]
        fn no_changed_character_passes(line in 0..3_usize, place: prop::sample::Index, new in "[0-9a-f\"{}]") {
            let mut lines = export(1, &["ann", "bob"]);
            let at = place.index(lines[line].len());
            prop_assume!(lines[line][at..=at] != new);
            lines[line].replace_range(at..=at, &new);
            prop_assert!(verify(&lines).is_err());
        }
    }
}
