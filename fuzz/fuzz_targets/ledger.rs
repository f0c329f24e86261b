//! The splitter of ledger batches, on a damaged spool and on hostile text inside a sound one.
#![no_main]

use remit_policy::{
    ids::ChainId,
    ledger::{Batch, Decision, Line, Sealer},
};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (mut rest, mut taken) = (bytes, Vec::new());
    while let Some(batch) = Batch::take(&mut rest) {
        let _ = (batch.is_intact(), batch.lines().count());
        taken.extend_from_slice(batch.bytes);
    }
    assert_eq!([&taken, rest].concat(), bytes);

    // No text in a record can end its batch early.
    let line = Line::Decision(Decision {
        prompt: Some(String::from_utf8_lossy(bytes)),
        ..Decision::default()
    });
    let (mut spool, mut sealer) = (Vec::new(), Sealer::new(ChainId(Default::default())));
    line.write_to(&mut spool);
    sealer.add(&spool);
    Line::Seal(sealer.seal(false)).write_to(&mut spool);
    let batch = Batch::take(&mut &spool[..]).unwrap();
    assert!(batch.is_intact() && batch.bytes == spool);
    assert_eq!(batch.lines().map(Result::unwrap).collect::<Vec<_>>(), [line]);
    assert!(Batch::take(&mut &spool[..bytes.len() % spool.len()]).is_none());
});
