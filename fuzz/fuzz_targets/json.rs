//! The JSON scanner against serde_json, and the other readers of JSON and templates.
#![no_main]

use remit_policy::{digest::canonical, function::Signature, instructions::Template};
use remit_protocols::json;
use serde::de::IgnoredAny;
use serde_json::Value;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let scanned = json::scan(bytes, |json| json.skip());
    let Ok(text) = str::from_utf8(bytes) else { return assert!(scanned.is_err()) };
    let is_json = serde_json::from_str::<IgnoredAny>(text).is_ok();
    match &scanned {
        Ok(span) => assert!(is_json && *span == text.trim()),
        // The scanner is stricter in three ways only.
        Err(refusal) => {
            let reasons = ["repeats the key", "nested deeper", "not valid Unicode"];
            assert!(!is_json || reasons.iter().any(|reason| refusal.message.contains(reason)));
        }
    }
    if let Ok(once) = canonical(text) {
        assert!(scanned.is_ok() || text.matches(['[', '{']).count() > 128);
        assert_eq!(canonical(&once).unwrap(), once);
    }
    if let (Ok(span), Ok(Value::Array(all))) = (scanned, serde_json::from_str(text)) {
        assert_eq!(json::retain(span, |_| Ok(true)).unwrap(), span);
        let mut keep = false;
        let halved = json::retain(span, |_| {
            keep = !keep;
            Ok(keep == bytes.len().is_multiple_of(2))
        });
        let expected: Value = all.into_iter().skip(bytes.len() % 2).step_by(2).collect();
        assert_eq!(serde_json::from_str::<Value>(&halved.unwrap()).unwrap(), expected);
    }
    let _ = Signature::read(text);
    let template = Template::from(text.to_owned());
    assert!(template.matches(&template.fill(|_| Some("{{x}}")).unwrap()));
});
