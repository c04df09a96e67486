//! Which test failed, and on which assertion.

/// How pytest, unittest, Go, TAP, Jest, RSpec, Playwright and k6 begin the line that names a failed test.
const NAMES_A_TEST: [&str; 8] = ["FAILED ", "FAIL: ", "ERROR: ", "--- FAIL", "not ok", "● ", "1) ", "✗ "];

/// From a JUnit report if there is one, and otherwise from what the tests printed.
pub(super) fn describe(report: &[u8], printed: &str) -> String {
    from_report(report).unwrap_or_else(|| from_output(printed))
}

fn from_report(report: &[u8]) -> Option<String> {
    let report = roxmltree::Document::parse(std::str::from_utf8(report).ok()?).ok()?;
    let mut failures = report.descendants().filter(|node| node.has_tag_name("testcase")).filter_map(|test| {
        let failure = test.children().find(|node| ["failure", "error"].contains(&node.tag_name().name()))?;
        let said = failure.attribute("message").or(failure.text()).unwrap_or_default();
        Some(format!(
            "{} failed: {}",
            test.attribute("name")?,
            said.trim().lines().next().unwrap_or_default()
        ))
    });
    let (first, more) = (failures.next()?, failures.count());
    Some(if more > 0 { format!("{first} (and {more} more)") } else { first })
}

fn from_output(printed: &str) -> String {
    let lines: Vec<&str> = printed.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
    let test = lines.iter().position(|line| NAMES_A_TEST.iter().any(|start| line.starts_with(start)));
    let Some((name, after)) = test.and_then(|at| lines[at..].split_first()) else {
        return lines.last().copied().unwrap_or_default().to_owned();
    };
    let has = |word: &str| after.iter().find(|line| line.to_lowercase().contains(word));
    let assertion = ["error:", "assert", "expect", "_test.go"].into_iter().find_map(has);
    assertion.map_or_else(|| (*name).to_owned(), |assertion| format!("{name}: {assertion}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_test_and_its_assertion_are_named() {
        let report = r#"<?xml version="1.0" encoding="utf-8"?><testsuites><testsuite name="pytest" errors="0" failures="2"
            skipped="0" tests="3" time="0.1" timestamp="2031-01-05T10:00:00.123456" hostname="h"><testcase classname="t"
            name="test_a" time="0.0" /><testcase classname="t" name="test_buy" time="0.0"><failure message="assert 500 ==
            201">def test_buy()</failure></testcase><testcase name="test_c"><error message="no" /></testcase></testsuite></testsuites>"#;
        let report = report.split_whitespace().collect::<Vec<_>>().join(" ");
        assert_eq!(describe(report.as_bytes(), ""), "test_buy failed: assert 500 == 201 (and 1 more)");
        for (printed, expected) in [
            (
                "F\nFAIL: test_buy (t.T)\nTraceback\n  self.assertEqual(a, 201)\nAssertionError: 500 != 201\n\nFAILED (failures=1)",
                "FAIL: test_buy (t.T): AssertionError: 500 != 201",
            ),
            (
                "--- FAIL: TestBuy (0.00s)\n    shop_test.go:9: got 500\nFAIL",
                "--- FAIL: TestBuy (0.00s): shop_test.go:9: got 500",
            ),
            (
                "one\ncurl: (22) The requested URL returned error: 500\n",
                "curl: (22) The requested URL returned error: 500",
            ),
        ] {
            assert_eq!(describe(b"", printed), expected);
        }
    }
}
