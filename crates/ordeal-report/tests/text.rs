//! The reports that need no browser.
#![allow(clippy::unwrap_used, reason = "a test may panic")]

mod support;

use ordeal_core::{RunResult, Verdict};
use ordeal_report::{highlighted, junit, markdown, summary};
use support::{HOSTILE, shop, shop_with};

fn first_finding(result: &RunResult) -> Vec<String> {
    summary(result).lines().take_while(|line| !line.is_empty()).map(str::to_owned).collect()
}

#[test]
fn the_evidence_of_a_double_charge_is_both_calls_and_both_rows() {
    let lines = first_finding(&shop());
    let count = |parts: &[&str]| lines.iter().filter(|line| parts.iter().all(|it| line.contains(it))).count();
    assert_eq!(count(&[" call ", "orders -> payments", "-> 201"]), 2, "{lines:#?}");
    assert_eq!(count(&[" call ", "[lose_reply]"]), 1, "{lines:#?}");
    assert_eq!(count(&[" row ", " charges "]), 2, "{lines:#?}");
    assert_eq!(count(&[" log ", "order left pending"]), 1, "{lines:#?}");
}

#[test]
fn a_finding_fits_one_screen_however_much_happened() {
    assert!(first_finding(&shop()).len() <= 24);
    let mut result = shop_with("");
    let finding = &mut result.findings[0];
    finding.sequence = vec![finding.sequence.clone(); 50].concat();
    finding.story.entries = vec![finding.story.entries.clone(); 50].concat();
    finding.failure.rows = vec![finding.failure.rows.clone(); 50].concat();
    let lines = first_finding(&result);
    assert!(lines.len() <= 30, "{lines:#?}");
}

#[test]
fn a_finding_fits_100_columns_and_keeps_its_words() {
    let mut result = shop();
    let finding = &mut result.findings[0];
    finding.headline = "charged twice ".repeat(20);
    finding.failure.actual = finding.headline.clone();
    finding.sequence = vec![finding.headline.clone(); 3];
    finding.story.entries.iter_mut().for_each(|entry| entry.text = "x".repeat(300));
    let lines = first_finding(&result);
    assert!(lines.iter().all(|line| line.chars().count() <= 100), "{lines:#?}");
    assert!(lines.concat().matches("twice").count() >= 40, "{lines:#?}");
}

#[test]
fn findings_come_before_coverage_and_the_verdict_is_last() {
    let text = summary(&shop());
    assert!(text.starts_with("FINDING charged_once-") && text.contains("\nCoverage"), "{text}");
    assert!(text.lines().last().unwrap().starts_with("FAIL: 1 finding"), "{text}");
}

#[test]
fn the_app_cannot_steer_the_terminal_and_colour_adds_no_meaning() {
    let text = summary(&shop_with(HOSTILE));
    assert!(!text.contains(|c: char| c.is_control() && c != '\n'));
    let coloured = highlighted(&text);
    let plain: String = coloured.split('\u{1b}').skip(1).map(|it| it.split_once('m').unwrap().1).collect();
    assert_eq!(plain, text);
}

#[test]
fn junit_is_red_exactly_when_the_verdict_is_no_pass() {
    let red = |result: &RunResult| ["<failure", "<error"].map(|tag| junit(result).matches(tag).count());
    let mut result = shop();
    assert_eq!(red(&result), [2, 0]);
    result.unconfirmed = std::mem::take(&mut result.findings);
    result.verdict = Verdict::Inconclusive;
    assert_eq!(red(&result), [0, 2]);
    result.findings = std::mem::take(&mut result.unconfirmed);
    (result.findings[0].accepted, result.verdict) = (Some("known".to_owned()), Verdict::Pass);
    assert_eq!(red(&result), [0, 0]);
    assert!(junit(&result).contains("<skipped message=\"accepted: known\""));
    assert_eq!(red(&RunResult::default()), [0, 1]);
}

#[test]
fn junit_has_each_message_in_the_text_too() {
    let mut accepted = shop();
    accepted.findings[0].accepted = Some("known".to_owned());
    for xml in [junit(&accepted), junit(&RunResult::default())] {
        assert!(xml.contains(" message=\""), "{xml}");
        for element in xml.split(" message=\"").skip(1) {
            let (message, rest) = element.split_once('"').unwrap();
            assert!(rest.split('<').next().unwrap().contains(message), "{message} is not in {rest}");
        }
    }
}

#[test]
fn markdown_has_the_verdict_the_finding_and_the_matrix() {
    let text = markdown(&shop());
    assert!(text.starts_with("## Ordeal: FAIL: 1 finding"), "{text}");
    for part in
        ["### FINDING ` charged_once-", "| fault | place_order |", "| lose_reply | **FAIL 1/", "Strength: "]
    {
        assert!(text.contains(part), "`{part}` is not in:\n{text}");
    }
}

#[test]
fn markdown_keeps_the_text_of_the_app_inside_code() {
    let mut result = shop_with(HOSTILE);
    for regressions in [result.regressions.clone(), Vec::new()] {
        result.regressions = regressions;
        let text = markdown(&result);
        // The text has three backticks in a row, so four open and close code.
        let outside: String = text.split("````").step_by(2).collect();
        assert!(text.contains("<script>"));
        for markup in ["<script", "<img", "](", "@team", "\n# "] {
            assert!(!outside.contains(markup), "`{markup}` is in:\n{outside}");
        }
    }
}
