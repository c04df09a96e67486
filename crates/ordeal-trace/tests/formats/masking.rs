use base64::prelude::*;
use ordeal_core::{LogLine, Table, Timestamp, Value};
use ordeal_trace::{Event, Redactor, TableChange};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value as Json, json};

use crate::events::every_event;

fn knowing(secret: &str) -> Redactor {
    let mut redactor = Redactor::default();
    redactor.add(secret);
    redactor
}

fn masked(secret: &str, mut event: Event) -> Event {
    knowing(secret).event(&mut event);
    event
}

#[test]
fn each_languages_escapes_are_seen_through() {
    let redactor = knowing("a/b+c &'é😀\"z");
    let kept: Vec<&str> = [
        r#"a/b+c &'é😀"z"#,
        r#"a\/b+c &'\u00e9\ud83d\ude00\"z"#,
        r#"a/b\u002Bc \u0026\u0027\u00E9\uD83D\uDE00\u0022z"#,
        r#"a/b+c &'é😀\\\"z"#,
        "a%2Fb%2Bc+%26%27%C3%A9%F0%9F%98%80%22z",
        "a/b%2bc%20%26'%c3%a9%f0%9f%98%80%22z",
        "a%252Fb%252Bc%2520%2526%2527%25C3%25A9%25F0%259F%2598%2580%2522z",
        "a/b+c &amp;&#39;é😀&quot;z",
        r#"a/b+c &''é😀"z"#,
        "612f622b63202627c3a9f09f9880227a",
    ]
    .into_iter()
    .filter(|spelling| redactor.mask(&format!("\\n é %20{spelling}%zz\\")) != "\\n é %20REDACTED_1%zz\\")
    .collect();
    assert!(kept.is_empty(), "{kept:#?}");
}

#[test]
fn a_key_of_several_lines_is_masked_line_by_line() {
    let redactor = knowing("-----BEGIN KEY-----\nplantedplantedplanted1\nplantedplantedplanted2\n");
    assert_eq!(redactor.mask("log: plantedplantedplanted2"), "log: REDACTED_1");
    assert_eq!(knowing("planted\n").mask("[planted]"), "[REDACTED_1]");
}

#[test]
fn a_secret_is_masked_in_every_place_that_the_app_can_fill() {
    let events = || every_event().into_iter().map(|entry| entry.event);
    assert!(json!(events().collect::<Vec<_>>()).to_string().matches("planted-value").count() > 25);
    let stored = events().map(|event| json!(masked("planted-value", event)).to_string());
    let kept: Vec<String> = stored.filter(|json| json.contains("planted")).collect();
    assert!(kept.is_empty(), "{kept:#?}");
}

#[test]
fn a_secret_that_a_recorded_call_cuts_off_is_masked() {
    let mut event =
        every_event().into_iter().map(|it| it.event).find(|it| matches!(it, Event::Observed { .. })).unwrap();
    let Event::Observed { calls, .. } = &mut event else { panic!() };
    calls[0].detail = "/a?k=planted-and-lo => planted-and-long-; ok".to_owned();
    assert!(!json!(masked("planted-and-long-enough", event)).to_string().contains("planted-and"));
}

#[test]
fn a_number_stays_a_number() {
    let text = knowing("48151623").mask(r#"{"pin": 48151623, "at": 1748151623000}"#);
    let json: Json = serde_json::from_str(&text).unwrap();
    assert!(json["pin"] != 48_151_623 && json["at"] == 1_748_151_623_000_i64, "{json}");

    let table = Table::new("t", vec!["pin".into()], vec![vec![Value::Integer(48_151_623)]]);
    let read = Event::Read { tables: vec![Ok(TableChange::between(None, table.into()))], reading: None };
    assert_eq!(
        json!(masked("48151623", read))["read"]["tables"][0]["Ok"]["rows"][0][0]["integer"],
        json["pin"]
    );
}

/// What is stored of a span with these attributes and of these log lines, when nothing was known before.
fn observed(attributes: Json, lines: &[&str]) -> String {
    let mut event =
        every_event().into_iter().map(|it| it.event).find(|it| matches!(it, Event::Observed { .. })).unwrap();
    let Event::Observed { calls, logs, spans, dropped } = &mut event else { panic!() };
    calls.clear();
    dropped.clear();
    *logs = lines.iter().map(|line| LogLine::new("app", "stdout", Timestamp(0), *line)).collect();
    spans.truncate(1);
    (spans[0].name, spans[0].attributes) = ("span".into(), attributes.as_object().unwrap().clone());
    let mut redactor = Redactor::default();
    redactor.learn(&event);
    redactor.event(&mut event);
    let once = event.clone();
    redactor.learn(&once);
    redactor.event(&mut event);
    assert_eq!(event, once, "masking again changes nothing");
    json!(event).to_string()
}

#[test]
fn credentials_in_log_fields_and_span_attributes_are_masked() {
    let attributes = json!({
        "http.request.header.authorization": ["Bearer planted-1"], "db.password": "q7z", "user.pin": 73914,
        "url.full": "https://planted2planted2@errors.test/1?access_token=planted-3", "user.name": "readable",
    });
    let lines = [
        r#"{"level":"info","session":{"id":"planted4planted4planted4"},"headers":[{"name":"X-Api-Key","value":"planted-5"}]}"#,
        "level=info password=q7z msg=readable",
        "{'Cookie': 'theme=dark; sid=planted-6', 'Authorization': 'Basic YW5uOnBsYW50ZWQtNw=='}",
        "<pre>{&quot;token&quot;:&quot;planted-9&quot;}</pre>",
        "echoed planted-1 planted-6 planted-7",
        "redirect to /login?next=%2Fhome%3Ftoken%3Dplanted-8",
    ];
    let stored = observed(attributes, &lines);
    for secret in ["planted", "q7z", "73914", "YW5uOn"] {
        assert!(!stored.contains(secret), "{secret} in {stored}");
    }
    assert_eq!(stored.matches("readable").count(), 2);
}

#[test]
fn a_short_secret_is_masked_as_a_word_and_not_inside_one() {
    assert_eq!(knowing("x7Qz").mask("with x7Qz, ax7Qz9"), "with REDACTED_1, ax7Qz9");
    assert_eq!(knowing("charge").mask("charge charges charge_id"), "REDACTED_1 charges charge_id");
    assert_eq!(knowing("8000").mask("port 8000, pin=8000"), "port 8000, pin=999999000001");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn base64_is_masked_wherever_the_secret_starts(before in "[ -~]{0,7}", secret in "[!-~é]{8,30}", after in "[ -~]{0,4}") {
        for engine in [BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD] {
            let masked = knowing(&secret).mask(&engine.encode(format!("{before}{secret}{after}")));
            let (start, end) = masked.split_once("REDACTED_1").ok_or(TestCaseError::fail(masked.clone()))?;
            // No more than one character on each side holds bits of the secret.
            prop_assert!(start.len() * 6 < before.len() * 8 + 6 && end.trim_end_matches('=').len() * 6 < after.len() * 8 + 12);
        }
    }

    #[test]
    fn no_text_makes_learning_fail(
        text in r#"((password|Cookie|Bearer |token|https://|@tcp\(|eyJ|-----BEGIN|Basic )?[a1é"'\\=:;,@/<>{% ]{0,5}){0,6}"#
    ) {
        let mut redactor = Redactor::default();
        for text in [&text, &json!({ "message": text, "secret": text }).to_string()] {
            redactor.learn_text(text);
            redactor.mask(text);
        }
    }

    #[test]
    fn json_stays_json_and_other_text_stays_as_it_is(secret in r#"X[a-z"\\/%&é+]{6,12}"#, other in r#"[a-z0-9"\\/%&#;é+\n ]{0,20}"#) {
        let redactor = knowing(&secret);
        prop_assert_eq!(&redactor.mask(&other), &other);
        let masked: Json = serde_json::from_str(&redactor.mask(&json!([other, secret]).to_string())).unwrap();
        prop_assert_eq!(masked, json!([other, "REDACTED_1"]));
    }
}
