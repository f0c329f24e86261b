use proptest::prelude::*;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::seeded;
use crate::json::{Kind, Result, Scanner, check_name, retain, scan, scan_str, splice};

fn fault(text: &str) -> String {
    scan_str(text, |_| Ok(())).unwrap_err().message
}

#[test]
#[rustfmt::skip]
fn only_one_strict_value_is_read() {
    for text in [
        "", " ", "{} {}", "{}x", "[1,]", "{\"a\":1,}", "{\"a\"}", "{a:1}", "/**/1", "NaN", "01",
        "1.", "-", "1e", "+1", "tru", "'a'", "\"a", "\"\n\"", "\"\\x\"", "\"\\u12g4\"", "\"\\",
        "[1 2]", "{}\0", "\u{c}1",
    ] {
        assert!(fault(text).contains("cannot be read"), "{text:?}");
    }
    assert!(fault("\u{feff}{}").contains("byte order mark"));
    assert!(scan(b"\"\xff\"", |_| Ok(())).unwrap_err().message.contains("UTF-8"));
}

#[test]
fn nesting_stops_at_128() {
    let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
    assert_eq!(scan_str(&nested(128), |_| Ok(())), Ok(()));
    assert!(fault(&nested(129)).contains("deeper than 128"));
    assert!(fault(&"{\"a\":".repeat(1 << 20)).contains("deeper than 128"));
}

#[test]
fn a_repeated_key_is_refused_however_it_is_written_and_wherever_it_is() {
    let many: String = (0..100).map(|n| format!("\"k{n}\":0,")).collect();
    for text in [
        r#"{"a":1,"a":1}"#,
        r#"{"a":1,"\u0061":2}"#,
        r#"[{"x":{"a":{},"b":{"a":1},"a":2}}]"#,
        &format!("{{{many}\"k7\":1}}"),
    ] {
        assert!(fault(text).contains("repeats the key"), "{text}");
    }
    assert_eq!(scan_str(r#"{"a":{"a":1},"b":[{"a":1},{"a":1}]}"#, |_| Ok(())), Ok(()));
}

#[test]
fn half_a_surrogate_pair_passes_in_text_but_not_in_a_key_or_name() {
    assert_eq!(scan_str(r#"["\ud83d"]"#, |_| Ok(())), Ok(()));
    assert!(fault(r#"{"\ud83d":1}"#).contains("Unicode"));
    assert!(scan_str(r#""m\ud83d""#, Scanner::name).is_err());
    for name in ["", " m", "m ", "m\0x", "m\u{a0}", "m\u{85}x", &"m".repeat(2049)] {
        assert!(check_name(name).is_err(), "{name:?}");
    }
    assert_eq!(check_name("modèle un"), Ok(()));
}

#[test]
fn a_look_alike_of_an_inspected_key_is_refused_even_alone() {
    let fields = |text| scan_str(text, |json| json.fields(&["params", "task"], |_, _| Ok(())));
    for text in [r#"{"Params":1}"#, "{\"param\u{17f}\":1}", "{\"tas\u{212a}\":null}"] {
        assert!(fields(text).unwrap_err().message.contains("could be taken for"), "{text}");
    }
    assert_eq!(fields(r#"{"params":{"Params":1},"paramss":2}"#), Ok(()));

    let proto = |text| {
        let mut seen = 0;
        scan_str(text, |json| {
            json.proto_fields(&["taskId"], |json, _| json.skip().map(|_| seen += 1))
        })
        .map(|()| seen)
        .ok()
    };
    assert_eq!([proto(r#"{"taskId":1}"#), proto(r#"{"task_id":1}"#)], [Some(1); 2]);
    for text in [r#"{"taskId":null,"task_id":1}"#, r#"{"Task_id":1}"#, r#"{"taskid":1}"#] {
        assert_eq!(proto(text), None, "{text}");
    }
}

#[test]
fn editing_leaves_every_other_byte() {
    let without = |gone: &str| retain("[ 1.0 ,\n 2e0, 3 ]", |item| Ok(!gone.contains(&item[..1])));
    assert_eq!(without("").unwrap(), "[ 1.0 ,\n 2e0, 3 ]");
    assert_eq!(without("1").unwrap(), "[ 2e0, 3 ]");
    assert_eq!(without("2").unwrap(), "[ 1.0, 3 ]");
    assert_eq!(without("3").unwrap(), "[ 1.0 ,\n 2e0 ]");
    assert_eq!(without("123").unwrap(), "[  ]");
    let text = "abcdef";
    assert_eq!(splice(text, [(&text[4..5], ""), (&text[1..2], "BB")]), "aBBcdf");
}

fn values() -> impl Strategy<Value = Value> {
    let text = || "[a-c\"\\\\\n\u{1}é語🙂]{0,90}";
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        any::<f64>().prop_map(Value::from),
        text().prop_map(Value::from),
    ];
    leaf.prop_recursive(3, 24, 6, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..6).prop_map(Value::from),
            prop::collection::btree_map(text(), inner, 0..6).prop_map(|members| json!(members)),
        ]
    })
}

fn rebuild(json: &mut Scanner) -> Result<Value> {
    let (mut items, mut members) = (Vec::new(), serde_json::Map::new());
    match json.kind() {
        Kind::String => json.string().map(Value::from),
        Kind::Array => {
            json.array(|json| rebuild(json).map(|item| items.push(item))).map(|()| items.into())
        }
        Kind::Object => json
            .members(|json, key| rebuild(json).map(|value| drop(members.insert(key.into(), value))))
            .map(|()| members.into()),
        _ => json.skip().map(|text| serde_json::from_str(text).unwrap()),
    }
}

proptest! {
    #![proptest_config(seeded(400))]

    #[test]
    fn the_scanner_reads_what_serde_json_wrote(value in values()) {
        for text in [format!("{value}"), format!("{value:#}")] {
            prop_assert_eq!(&scan_str(&text, rebuild).unwrap(), &value);
        }
    }

    #[test]
    fn the_scanner_and_serde_json_agree_on_damaged_text(
        value in values(),
        at: prop::sample::Index,
        byte in prop::sample::select(&b"\"\\{}[]:,0-e. \nu\0"[..]),
    ) {
        let mut bytes = value.to_string().into_bytes();
        *at.get_mut(&mut bytes) = byte;
        let valid = str::from_utf8(&bytes).is_ok_and(|text| serde_json::from_str::<IgnoredAny>(text).is_ok());
        match scan(&bytes, |_| Ok(())) {
            Ok(()) => prop_assert!(valid),
            Err(refusal) => prop_assert!(!valid || refusal.message.contains("repeats")),
        }
    }

    #[test]
    fn escapes_are_judged_alike_at_every_offset(tail in r#"(\\{1,5}|\\u[0-9aFg]{3,4}|\\[ntr/bx"]|[a"]){0,6}"#) {
        for padding in 0..140 {
            let text = format!("\"{}{tail}\"", "a".repeat(padding));
            let valid = serde_json::from_str::<IgnoredAny>(&text).is_ok();
            prop_assert_eq!(scan_str(&text, |_| Ok(())).is_ok(), valid, "{}", text);
        }
    }
}
