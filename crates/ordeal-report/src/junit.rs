//! JUnit XML, which every CI can show.

use std::time::Duration;

use ordeal_core::{RunResult, Status, Verdict};
use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};

use crate::matrix::{Matrix, Tally};
use crate::page::Page;
use crate::result::{conclusion, labelled};

/// A test for the verdict, for each finding and regression, and for each fault that held or was not
/// exercised. Some test is red exactly when the verdict is no pass.
pub fn junit(result: &RunResult) -> String {
    let mut report = Report::new("ordeal");
    report.set_time(Duration::from_millis(result.effort.duration_ms));
    let mut add = |name: &str, cases: Vec<(String, TestCaseStatus)>| {
        let name = writable(name);
        let mut suite = TestSuite::new(name.as_str());
        for (case, status) in cases {
            let mut case = TestCase::new(writable(&case), status);
            case.set_classname(format!("ordeal.{name}"));
            suite.add_test_case(case);
        }
        if !suite.test_cases.is_empty() {
            report.add_test_suite(suite);
        }
    };
    add(
        "verdict",
        vec![("verdict".to_owned(), status(result.verdict, &conclusion(result), &result.reasons.join("\n")))],
    );

    let finding = |(label, finding): (&str, &ordeal_core::Finding)| {
        let mut page = Page::default();
        crate::finding::finding(&mut page, label, finding);
        let status = match &finding.accepted {
            Some(reason) => skipped(&format!("accepted: {reason}")),
            None => status(
                if label == "FINDING" { Verdict::Fail } else { Verdict::Inconclusive },
                &finding.headline,
                &page.finish(),
            ),
        };
        (finding.id.clone(), status)
    };
    add("findings", labelled(result).map(finding).collect());
    add(
        "regressions",
        result.regressions.iter().map(|it| (it.id.clone(), status(it.verdict, &it.detail, ""))).collect(),
    );

    let matrix = Matrix::new(result);
    for operation in &matrix.operations {
        let groups = matrix.kinds.iter().filter_map(|kind| matrix.groups.get(&(*operation, *kind)));
        let case = |(fault, cells): (&&ordeal_core::Fault, &Vec<&ordeal_core::Cell>)| {
            let status = match Tally::of(cells.iter().copied()).status() {
                Status::Pass => TestCaseStatus::success(),
                Status::NotExercised => {
                    skipped(cells.iter().find_map(|cell| cell.reason.as_deref()).unwrap_or_default())
                }
                // Its finding is the test.
                Status::Fail => return None,
            };
            Some((fault.point(), status))
        };
        add(operation, groups.flat_map(|group| &group.points).filter_map(case).collect());
    }
    // Writing to memory fails only on text that is not UTF-8, and a string never is.
    report.to_string().unwrap_or_default()
}

fn status(verdict: Verdict, message: &str, description: &str) -> TestCaseStatus {
    let mut status = match verdict {
        Verdict::Pass => return TestCaseStatus::success(),
        Verdict::Fail => TestCaseStatus::non_success(NonSuccessKind::Failure),
        Verdict::Inconclusive => TestCaseStatus::non_success(NonSuccessKind::Error),
    };
    // GitLab shows the element's text, and never its attribute.
    let text = if description.contains(message) {
        description.to_owned()
    } else {
        format!("{message}\n{description}")
    };
    status.set_message(writable(message)).set_description(writable(text.trim_end()));
    status
}

fn skipped(reason: &str) -> TestCaseStatus {
    let mut status = TestCaseStatus::skipped();
    status.set_message(writable(reason)).set_description(writable(reason));
    status
}

/// XML has no way to spell control characters, or these two.
fn writable(text: &str) -> String {
    ordeal_core::text::inert(text).replace(['\u{fffe}', '\u{ffff}'], " ")
}
