use anyhow::Result;
use proptest::{prelude::*, test_runner::RngSeed};
use remit_policy::evaluation::{Reply, Trial};
use serde_json::json;

use super::{csv, evals, promptfoo, reading::Reading};

fn passes(reading: &Reading, at: usize, text: &str) -> bool {
    let mut trial =
        Trial { reply: Reply { text: text.into(), ..Reply::default() }, ..Trial::default() };
    trial.grade(&reading.cases[at]);
    trial.passed(&reading.cases[at], None).unwrap()
}

/// The lines that stopped an import.
fn refused(reading: Result<Reading>) -> Vec<usize> {
    let message = reading.unwrap_err().to_string();
    let lines =
        message.lines().filter_map(|line| line.trim().strip_prefix("line ")?.split_once(':'));
    lines.map(|(number, _)| number.parse().unwrap()).collect()
}

#[test]
fn csv_is_read_with_any_delimiter() {
    for delimiter in [",", ";", "\t", "|"] {
        let text = "Our tests\nq@__expected\nhello@contains: yes\n".replace('@', delimiter);
        let reading = csv::read(&text, None).unwrap();
        assert_eq!(reading.cases[0].input, "hello");
        assert!(passes(&reading, 0, "oh yes") && !passes(&reading, 0, "no"));
    }
    assert_eq!(
        csv::read("q;__expected\na, b;1,5\n", None).unwrap().cases[0].assert[0].value,
        "1,5"
    );
}

#[test]
fn a_quoted_value_in_a_list_keeps_its_comma() {
    let text = "q,__expected\nprice,\"contains-all: \"\"2,500\"\",EUR\"\n";
    let reading = csv::read(text, None).unwrap();
    assert_eq!(reading.cases[0].assert[0].value, json!(["2,500", "EUR"]));
    assert!(!passes(&reading, 0, "2 or 500 EUR") && passes(&reading, 0, "2,500 EUR"));
}

#[test]
fn empty_rows_are_skipped_and_an_empty_cell_is_reported() {
    let reading = csv::read("q,__expected\na,contains: ok\n\n,\n\nb,\n", None).unwrap();
    assert_eq!(reading.cases.iter().map(|case| case.assert.len()).collect::<Vec<_>>(), [1, 0]);
    assert!(reading.notes[0].starts_with("line 6: has no assertion"), "{:?}", reading.notes);
    assert!(csv::read("q,__expected\n", None).unwrap().cases.is_empty());
}

#[test]
fn every_unusable_row_is_named() {
    let text = "q,__expected\n\"two\nlines\",ok\na,javascript: true\nb,similar(0.8): x\nc,regex: (\n\
                d,1,000\n,lonely\ne,contains:\nf,Python\n\"g,ok\nh,ok\n";
    assert_eq!(refused(csv::read(text, None)), [4, 5, 6, 7, 8, 9, 11]);
    assert_eq!(refused(csv::read("a,b,__expected\n1,2,3\n", None)), [2]);
    let chosen = csv::read("a,b,__expected\n1,2,{{b}}\n", Some("{{a}} + {{ b }}")).unwrap();
    assert!(chosen.cases[0].input == "1 + 2" && passes(&chosen, 0, "2"));
}

#[test]
fn text_is_not_mistaken_for_syntax() {
    assert_eq!(refused(csv::read("q,__expected\n\"one,a\ntwo,b\n\"three,c\nfour,d\n", None)), [2]);
    let reading = csv::read("id,q,__expected\n7,a,Grade: A\n", Some("{{id}} {{q}}")).unwrap();
    assert!(reading.cases[0].input == "7 a" && passes(&reading, 0, "Grade: A"));
    let reading = evals::read(r#"{"input": "a", "ideal": 1.50}"#, evals::Match::Equals).unwrap();
    assert!(passes(&reading, 0, "1.50"));
}

#[test]
fn yaml_takes_its_prompt_and_defaults() {
    let text = "
prompts: ['Answer in {{language}}: {{question}}']
providers: [openai:gpt-4o]
defaultTest:
  vars: {language: English}
  assert: [{type: not-icontains, value: sorry, metric: tone}]
tests:
  - description: Oslo
    vars: {question: Is Oslo in Sweden?}
    assert:
      - type: starts-with
        value: no
";
    let reading = promptfoo::read(text, None).unwrap();
    let case = &reading.cases[0];
    assert_eq!((&*case.id, &*case.input), ("Oslo", "Answer in English: Is Oslo in Sweden?"));
    assert_eq!(case.assert[0].dimension, "tone");
    assert!(passes(&reading, 0, "no, Norway"));
    assert!(!passes(&reading, 0, "no, SORRY") && !passes(&reading, 0, "yes"));
}

#[test]
fn yaml_numbers_that_stand_for_text_keep_their_spelling() {
    let text = "
# Größe
defaultTest: {vars: {build: &build 0x1F}}
tests:
  - description: 2.0
    vars: {version: 1.10, limit: !!float 1e3, again: *build}
    assert:
      - {type: equals, value: 1.10}
      - {type: contains-any, value: [2.50, +7, word]}
      - {type: numeric, value: 1.50}
      - {type: is-json, value: {minimum: 1.0}}
";
    let reading = promptfoo::read(text, Some("{{version}} {{build}} {{again}} {{limit}}")).unwrap();
    let case = &reading.cases[0];
    assert_eq!((&*case.id, &*case.input), ("2.0", "1.10 0x1F 0x1F 1e3"));
    let values: Vec<_> = case.assert.iter().map(|one| &one.value).collect();
    assert_eq!(json!(values), json!(["1.10", ["2.50", "+7", "word"], 1.5, {"minimum": 1.0}]));
}

#[test]
fn yaml_that_cannot_be_used_is_named_by_line() {
    let text = "- vars: {q: a}\n  assert:\n    - {type: contains, value: a}\n    - {type: python, value: x}\n\
                - vars: {q: b}\n  asserts: []\n\
                - vars: {q: c}\n  assert:\n    - {type: equals, value: c, transform: x}\n";
    assert_eq!(refused(promptfoo::read(text, None)), [4, 5, 9]);
}

#[test]
fn evals_samples_keep_their_conversation() {
    let text = r#"{"input": [{"role": "system", "content": "Be brief"}, {"role": "user", "content": "2+2?"}], "ideal": ["4", "four"]}

{"input": "3+3?", "ideal": 6}"#;
    let reading = evals::read(text, evals::Match::default()).unwrap();
    assert_eq!(
        (&*reading.cases[0].history[0].content, &*reading.cases[0].input),
        ("Be brief", "2+2?")
    );
    assert!(passes(&reading, 0, "four.") && !passes(&reading, 0, "42") && passes(&reading, 1, "6"));
    let broken = format!("{text}\n{{\"input\": \"cut\n{{\"input\": \"a\"}}\n");
    assert_eq!(refused(evals::read(&broken, evals::Match::default())), [4, 5]);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(4), ..ProptestConfig::default() })]

    #[test]
    fn every_row_that_a_spreadsheet_writes_becomes_its_own_case(
        inputs in prop::collection::vec("[a-c][a-c,;\"\n é]{0,6}[a-c]", 1..6),
        delimiter in prop::sample::select(b",;\t".to_vec()),
    ) {
        let mut writer = ::csv::WriterBuilder::new().delimiter(delimiter).from_writer(Vec::new());
        writer.write_record(["q", "__expected"]).unwrap();
        inputs.iter().for_each(|input| writer.write_record([input, "ok"]).unwrap());
        let text = String::from_utf8(writer.into_inner().unwrap()).unwrap();
        let cases = csv::read(&text, None).unwrap().cases;
        let ids: std::collections::BTreeSet<_> = cases.iter().map(|case| &case.id).collect();
        prop_assert_eq!(ids.len(), inputs.len());
        prop_assert_eq!(cases.into_iter().map(|case| case.input).collect::<Vec<_>>(), inputs);
    }
}
