use proptest::{prelude::*, sample::Index};

use super::{cut, seeded};
use crate::sse::{Event, Splitter};

/// The data of each event, having checked that no byte was lost.
fn data(chunks: &[&[u8]]) -> Vec<String> {
    let (mut splitter, mut raw, mut all) = (Splitter::new(1000), Vec::new(), Vec::new());
    for chunk in chunks {
        let each = |event: Event| {
            raw.extend_from_slice(event.raw);
            all.extend(event.data().map(|data| String::from_utf8(data.into()).unwrap()));
            Ok(())
        };
        splitter.feed(chunk, each).unwrap();
    }
    assert_eq!([&raw, splitter.pending()].concat(), chunks.concat());
    all
}

#[test]
fn every_line_ending_and_form_of_data_is_read() {
    let stream = "\u{feff}data: a\r\rdata:b\r\ndata\r\ndata:  c\r\n\r\n: hb\n\ndatum: x\n\ndata: d\n\rdata: e";
    assert_eq!(data(&[stream.as_bytes()]), ["a", "b\n\n c", "d"]);
}

#[test]
fn new_data_keeps_the_other_fields() {
    let event = Event { raw: b"id: 1\r\ndata: a\r\nevent: x\r\ndata: b\r\n\r\n" };
    assert_eq!((event.id(), event.name()), (Some(&b"1"[..]), Some(&b"x"[..])));
    assert_eq!(event.with_data(b"[\r\r1]"), b"id: 1\nevent: x\ndata: [\ndata: 1]\n\n");
}

#[test]
fn an_endless_event_is_refused() {
    let mut splitter = Splitter::new(10);
    assert_eq!(splitter.feed(b"data: 1\n\ndata: 2345", |_| Ok(())), Ok(()));
    assert!(splitter.feed(b"6", |_| Ok(())).is_err());
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn any_chunking_gives_the_same_events(
        stream in "(data: |data|:|id: 1|語|\r|\n|\r\n){0,40}",
        cuts in prop::collection::vec(any::<Index>(), 0..20),
    ) {
        prop_assert_eq!(data(&cut(stream.as_bytes(), &cuts)), data(&[stream.as_bytes()]));
    }
}
