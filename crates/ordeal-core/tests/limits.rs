//! A configuration past a limit is refused with its place, and one below it is read.
#![allow(clippy::unwrap_used, reason = "a test may panic")]

use ordeal_core::Config;
use ordeal_core::config::JsonPath;
use ordeal_core::template::Template;

const OPERATION: &str = "[[operation]]\nname = \"read\"\nrequest = \"GET http://api/\"\n";

fn refusal(more: &str) -> String {
    let said = Config::parse("t", &format!("{OPERATION}{more}")).unwrap_err().to_string();
    assert!(said.len() < 20_000, "{} bytes", said.len());
    said
}

#[test]
fn dotted_keys_count_as_nesting() {
    let nested = |tables, parts| {
        let key = vec!["a"; parts].join(".");
        format!("json = {}1{}", format!("{{{key}=").repeat(tables), "}".repeat(tables))
    };
    assert!(Config::parse("t", &format!("{OPERATION}{}", nested(9, 10))).is_ok());
    for (tables, parts, limit) in [(70, 70, "100 levels"), (100, 1, "80 levels"), (1, 100, "80 parts")] {
        let said = refusal(&nested(tables, parts));
        assert!(said.contains(limit), "{said}");
    }
    assert!(refusal(&nested(70, 70)).contains("t:4:"));
}

#[test]
fn a_json_path_that_would_take_too_long_is_refused() {
    let filters = |depth| format!("${}.a{}", "[?@".repeat(depth), "]".repeat(depth));
    for (path, limit) in [
        (filters(30), "10 levels"),
        (filters(100_000), "2000 bytes"),
        (format!("$[?{}@.a{}]", "(".repeat(30), ")".repeat(30)), "10 levels"),
        (format!("${}", "..*".repeat(20)), "4 uses"),
        (format!("${}", "[0,0]".repeat(40)), "1024 combinations"),
        ("$[?$[?$[?$[0]]]]".to_owned(), "2 filters"),
    ] {
        let said = refusal(&format!("capture.a = '{path}'"));
        assert!(said.contains("t:4:13") && said.contains(limit), "{said}");
    }
    for path in [&filters(10), r"$['[[[[[[[[[[[\'\\','.......']", "$..a[?match(@.b, 'c') && @.d < $.e]"] {
        assert_eq!(JsonPath::parse(path).err(), None);
    }
}

#[test]
fn many_sections_are_read_up_to_the_limit_and_many_mistakes_are_counted() {
    let sections = |count, rest: &str| -> String {
        (0..count).map(|it| format!("[[operation]]\nname = 'a{it}'\n{rest} = 'GET http://api/'\n")).collect()
    };
    assert_eq!(Config::parse("t", &sections(10_000, "request")).unwrap().operations().len(), 10_000);
    assert!(refusal(&sections(10_000, "request")).contains("limit of 10000 [[operation]]"));
    let lets: String = (0..2001).map(|it| format!("let.a{it} = 1\n")).collect();
    assert!(refusal(&lets).contains("limit of 2000 values"));
    assert!(refusal(&sections(100, "reqest")).ends_with("and 70 more"));
}

#[test]
fn a_text_full_of_braces_is_read() {
    for end in ["", "}"] {
        let text = "{a {text b ".repeat(100_000) + end;
        assert_eq!(Template::parse(&text).unwrap().variables().count(), 0);
    }
}
