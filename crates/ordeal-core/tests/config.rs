//! Reading `ordeal.toml`, and what is said about its mistakes.
#![allow(clippy::unwrap_used, reason = "a test may panic")]

use std::time::Duration;

use ordeal_core::Config;
use ordeal_core::config::{Check, ColumnType, json_schema, matches_pattern, parse_duration};
use ordeal_core::generator::{Generator, Random};
use ordeal_core::template::{Scope, Template};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value as Json, json};

const OPERATION: &str = "[[operation]]\nname = \"read\"\nrequest = \"GET http://api/\"\n";

#[test]
fn each_mistake_has_its_place_and_its_fix() {
    for (more, place, said) in [
        ("expcet = {}", "4:1", "did you mean `expect`?"),
        ("retry = \"once\"", "4:9", "number"),
        ("timeout = \"soon\"", "4:11", "500ms"),
        ("headers = { X = \"{tokn}\" }\nlet = { token = 1 }", "4:18", "did you mean `{token}`?"),
        ("capture = { id = \"id\" }", "4:18", "JSONPath"),
        ("json = {}\ntext = \"\"", "5:", "json"),
        ("[[process]]\nname = \"api\"\nrun = \"api {prot}\"", "6:7", "did you mean `port`?"),
        ("[[process]]\nname = \"api\"\nrun = \"api\"\nneeds = \"api\"", "5:8", "cycle"),
        ("[kubernetes]\nnamespace = \"staging\"", "5:13", "the current one is never assumed"),
        ("[[fault]]\nname = \"kill\"\ninject = \"a\"\nheal = \"b\"", "5:8", "built-in"),
        ("[[scenario]]\nname = \"s\"\nsteps = [\"raed\"]", "6:10", "did you mean `read`?"),
        ("[[operation]]\nname = \"read\"\nrequest = \"GET http://api/\"", "5:8", "already"),
        (
            "[[operation]]\nname = \"w\"\nrequest = \"POST http://api/\"\nexpect.within = 1",
            "7:",
            "is a write",
        ),
        ("[[accept]]\nproperty = \"recover\"\nreason = \"known\"", "5:12", "did you mean `recovers`?"),
        ("[[accept]]\nproperty = \"recovers\"", "4:1", "reason"),
        ("success = {}", "4:11", "needs one of: status, location"),
        ("success = { has = [] }", "4:11", "needs one of: status, location"),
        ("success.stauts = 200", "4:9", "did you mean `status`?"),
        ("success.status = 0", "4:18", "from 100 to 599"),
        ("success.lacks = 'errors'", "4:17", "as in \"$.errors\""),
        ("success.location = '/orders/{id}'", "4:29", "no earlier step binds"),
        (
            "[[operation]]\nname = 'c'\nservice = 's'\nrun = 'c'\nsuccess.location = '/'",
            "8:20",
            "beside `run`",
        ),
        ("[faults]\nexclude = ['a', '']", "5:17", "names no point"),
        ("[faults]\nexclude = '**'", "5:11", "names no point"),
        ("[faults]\nmax_hold = 0", "5:12", "longer than zero"),
        ("[[table]]\nname = 't'\nsqlite = 'a:/b'\ndelimiter = ';'", "7:13", "prints CSV"),
        (
            "[[table]]\nname = 't'\nservice = 's'\nrun = 'c'\nformat = 'csv'\ndelimiter = '\\t'",
            "9:13",
            "one character",
        ),
        (
            "[[table]]\nname = 't'\nservice = 's'\nrun = 'c'\nformat = 'csv'\ntypes.a = 'numbr'",
            "9:11",
            "`number`?",
        ),
        ("expect.status = [200, 99]", "4:23", "`status` must be from 100 to 599"),
        ("expect.contains = ['a', '{int 3..1}']", "4:25", "from low to high"),
        ("json = { a = [1, '{int 3..1}'] }", "4:18", "from low to high"),
        ("json = { a = nan }", "4:14", "no such number"),
        ("json = 9223372036854775808", "4:8", "too large"),
        ("let.uuid = 1", "4:5", "cannot name a value"),
        ("checks = []", "4:1", "unknown key `checks` in [[operation]]"),
        ("service = 's'", "4:11", "no meaning beside `request`"),
        ("[app]\nallow_hosts = ['a', 'http://b']", "5:21", "no scheme"),
        ("[app]\ntls_verify = 'no'", "5:14", "`tls_verify` must be true or false"),
        ("[faults]\nplacements = 'inflight'", "5:14", "did you mean `in_flight`?"),
        ("[explore]\nfault_probability = nan", "5:21", "from 0 to 1"),
        ("[[scenario]]\nname = 's'\nsteps = []", "6:9", "at least 1"),
        ("[[invariant]]\nname = 'i'\nincluded = 'a.b'", "6:12", "must be 2"),
        ("[[invariant]]\nname = 'i'\neach = 'q'", "4:1", "needs `must`"),
        ("[[table]]\nname = 't'", "4:1", "needs one of: postgres"),
        ("[aap]", "4:2", "did you mean `app`?"),
        ("name = ", "4:", "invalid TOML"),
        ("timeout = \u{201c}5s\u{201d}", "4:", "straight quotes"),
        ("timeout =\u{a0}5", "4:", "no-break space"),
        ("[app]\ncompose = \"deploy\\compose.yaml\"", "5:", "single quotes"),
    ] {
        let error = Config::parse("ordeal.toml", &format!("{OPERATION}{more}")).unwrap_err().to_string();
        assert!(error.contains(&format!("ordeal.toml:{place}")) && error.contains(said), "{more}\n{error}");
    }
}

fn read(more: &str) -> Config {
    Config::parse("t", &format!("{OPERATION}{more}")).unwrap()
}

#[test]
fn the_waits_have_defaults_and_max_hold_is_at_least_hold() {
    let seconds = |more| {
        let faults = read(more).faults().clone();
        [faults.hold, faults.max_hold, faults.watch].map(|it| it.as_secs())
    };
    assert_eq!(seconds(""), [3, 35, 35]);
    assert_eq!(seconds("[faults]\nmax_hold = 5\nwatch = 0"), [3, 5, 0]);
    assert_eq!(seconds("[faults]\nhold = '1m'\nwatch = '0s'"), [60, 60, 0]);
    assert!(!read("").explore().sample && read("[explore]\nsample = true").explore().sample);
}

#[test]
fn a_pattern_matches_the_whole_text() {
    for (pattern, text, is_match) in [
        ("a", "a", true),
        ("a", "ab", false),
        ("a*", "a", true),
        ("*b", "abc", false),
        ("a*a", "a", false),
        ("a*b*b", "ab", false),
        ("a**é*c", "a/x/é/c", true),
        ("*b*a*", "ab", false),
        ("a?[b]", "a?[b]", true),
    ] {
        assert_eq!(matches_pattern(pattern, text), is_match, "{pattern} and {text}");
    }
    let faults = read("[faults]\nexclude = ['a -> b POST /c', 'a -> *']").faults().clone();
    let found = ["a -> b POST /c", "a -> b POST /cd", "delay a -> b"].map(|name| faults.excludes(name));
    assert_eq!(found, [Some("a -> b POST /c"), Some("a -> *"), None]);
}

#[test]
fn the_status_of_success_is_the_default_of_the_check() {
    let check = |more: &str| read(more).operations().last().unwrap().checks[0].clone();
    assert_eq!(check("success.status = [200, 302]"), Check::Status(vec![200, 302]));
    assert_eq!(check("success.status = 302\nexpect.status = 303"), Check::Status(vec![303]));
    assert_eq!(check("success.has = '$.id'"), Check::Status(Vec::new()));
    let command = "[[operation]]\nname = 'c'\nservice = 's'\nrun = 'c'\nsuccess.status = [0, 3]";
    assert_eq!(check(command), Check::Exit(vec![0, 3]));
}

#[test]
fn the_values_that_success_uses_are_inputs() {
    let success = "success = { location = '{a}', json = { '$.b' = '{b}' }, contains = '{c}' }";
    let config = read(&format!("{success}\n[values]\na = 1\nb = 2\nc = 3"));
    assert_eq!(Vec::from_iter(config.operations()[0].inputs()), ["a", "b", "c"]);
    assert_eq!(config.operations()[0].templates().len(), 4);
}

#[test]
fn read_only_is_a_guess_until_it_is_written() {
    assert!(read("").operations()[0].read_only_is_guessed);
    assert!(!read("read_only = true").operations()[0].read_only_is_guessed);
}

#[test]
fn an_operation_in_no_scenario_is_unused() {
    let more = "[[operation]]\nname = 'a'\nrequest = 'GET http://api/'\nsetup = true\n\
                [[operation]]\nname = 'b'\nrequest = 'GET http://api/'\n";
    assert!(read(more).unused_operations().is_empty());
    let config = read(&format!("{more}[[scenario]]\nname = 's'\nsteps = 'read'"));
    assert_eq!(config.unused_operations(), [&config.operations()[2]]);
}

#[test]
fn the_keys_for_csv_are_stored_only_when_they_are_used() {
    let table = |more| {
        read(&format!("[[table]]\nname = 't'\nservice = 's'\nrun = 'c'\nformat = 'csv'\n{more}")).tables()[0]
            .clone()
    };
    let typed = table("delimiter = \"\\t\"\ntypes.qty = 'number'");
    assert_eq!((typed.delimiter, typed.types["qty"]), (Some('\t'), ColumnType::Number));
    // A saved regression has a digest of this.
    assert_eq!(
        json!(table("")).to_string(),
        r#"{"name":"t","source":{"command":{"service":"s","run":["c"],"format":"csv","rows":null}},"columns":[]}"#
    );
}

/// Saved regressions have digests of these.
#[test]
fn a_number_that_stands_for_text_is_kept_as_it_was_written() {
    let config = read("expect.text = 1.10\n[[invariant]]\nname = 'i'\nconserved = 'a.b'\ntotal = 99.50");
    assert_eq!(json!(config.operations()[0].checks[1]), json!({ "equals": ["text", "1.10"] }));
    assert_eq!(json!(config.invariants()[0].rule)["conserved"]["total"], "99.50");
}

#[test]
fn the_schema_shows_defaults_as_they_are_written() {
    let schema = json_schema();
    let faults = &schema["properties"]["faults"]["properties"];
    assert_eq!([&faults["watch"]["default"], &faults["latency"]["default"]], ["35s", "300ms"]);
    assert!(!schema.to_string().contains("null"));
}

#[test]
fn one_run_shows_the_mistakes_of_several_sections() {
    let error = Config::parse("t", &format!("{OPERATION}retyr = 1\n[app]\nredy = []")).unwrap_err();
    assert_eq!(error.problems().len(), 2);
}

#[test]
fn a_byte_order_mark_and_crlf_change_nothing() {
    let windows = Config::parse("t", &format!("\u{feff}{}", OPERATION.replace('\n', "\r\n"))).unwrap();
    assert_eq!(windows.properties(["read"]), ["read.status", "recovers"]);
}

#[test]
fn crlf_changes_no_text_of_several_lines() {
    let unix = format!("{OPERATION}text = \"\"\"\none\ntwo\"\"\"\nexpect.text = '''\na\nb'''\n");
    let operations = |text: &str| Config::parse("t", text).unwrap().operations()[0].clone();
    assert_eq!(operations(&unix.replace('\n', "\r\n")).templates(), operations(&unix).templates());
}

#[test]
fn an_encoding_that_is_not_read_is_named() {
    let wide: Vec<u8> = "\u{feff}a = 1".chars().flat_map(|c| u32::from(c).to_le_bytes()).collect();
    assert!(ordeal_core::text::decode_text(&wide).unwrap_err().contains("UTF-32"));
}

#[test]
fn durations_are_read_as_people_write_them() {
    for (text, milliseconds) in
        [("500ms", 500), ("1m30s", 90_000), ("2", 2000), ("1.5s", 1500), ("1m 30s", 90_000)]
    {
        assert_eq!(parse_duration(text), Ok(Duration::from_millis(milliseconds)), "{text}");
    }
    assert!(["", "-1", "fast", "1e99"].into_iter().all(|text| parse_duration(text).is_err()));
}

struct One(Json);

impl Scope for One {
    fn variable(&mut self, _: &str) -> Option<Json> {
        Some(self.0.clone())
    }

    fn environment(&mut self, _: &str) -> Option<String> {
        None
    }

    fn generate(&mut self, generator: &Generator) -> Json {
        generator.generate(&mut Random::new(0, ""))
    }
}

#[test]
fn a_lone_placeholder_keeps_its_type() {
    let render = |text| Template::parse(text).unwrap().render_json(&mut One(json!(2))).unwrap();
    assert_eq!(
        [render("{n}"), render("{n}{n}"), render("{{n}}"), render("{int 4..4}")],
        [json!(2), json!("22"), json!("{n}"), json!(4)]
    );
}

#[test]
fn a_value_cannot_climb_a_path() {
    let render = |text, value: &str| Template::parse(text).unwrap().render_url(&mut One(json!(value)));
    for (text, value) in [
        ("http://api/a/{v}/b", ".."),
        ("http://api/a/{v}", "."),
        ("http://api/a/{v}{v}?b", "."),
        ("http://api/a/%2E{v}", "."),
        ("http://api/a/{v}.{v}/b", ""),
        ("http://api/a/{v};b=1", ".."),
    ] {
        assert!(render(text, value).unwrap_err().to_string().contains("leads to another path"), "{text}");
    }
    assert_eq!(render("http://api/../{v}a/?b=/{v}", "..").unwrap(), "http://api/../..a/?b=/..");
    assert_eq!(render("http://api/{v}", "%2e%2e/..").unwrap(), "http://api/%252e%252e%2F..");
}

#[test]
fn a_value_cannot_grow_without_end() {
    let config =
        Config::parse("t", &format!("{OPERATION}let = {{ v = 1, a = '{{v}}{{v}}', b = ['{{v}}'] }}"))
            .unwrap();
    for name in ["a", "b"] {
        let template = &config.operations()[0].lets[name];
        let grown = (0..300).try_fold(json!("a"), |value, _| template.render(&mut One(value)));
        assert!(grown.map(drop).unwrap_err().to_string().contains("over the limit"), "{name}");
    }
}

#[test]
fn the_default_query_quotes_the_name_and_keeps_its_stored_form() {
    for (source, sql) in [
        ("postgres = 'postgres://db'", r#"select * from "user-x""#),
        ("mysql = 'mysql://db'", "select * from `User-x`"),
        ("sqlite = 'db:/a'", r#"select * from "User-x""#),
        ("sqlite = 'db:/a'\nquery = 'select * from User-x'", "select * from User-x"),
    ] {
        let config = Config::parse("t", &format!("{OPERATION}[[table]]\nname = 'User-x'\n{source}")).unwrap();
        assert_eq!(config.tables()[0].sql().unwrap(), sql);
        // A saved regression has a digest of this.
        assert!(json!(config.tables()).to_string().contains(r#""query":"select * from User-x""#));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 256, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn a_value_in_a_url_stays_one_segment(value in "[a-z/?#@:%& é{}]{1,12}") {
        let template = Template::parse("http://api/items/{v}/end").unwrap();
        let url = url::Url::parse(&template.render_url(&mut One(json!(value))).unwrap()).unwrap();
        let segments: Vec<&str> = url.path_segments().unwrap().collect();
        prop_assert_eq!((url.host_str(), url.query(), segments.len()), (Some("api"), None, 3));
        prop_assert_eq!(percent_encoding::percent_decode_str(segments[1]).decode_utf8().unwrap(), value);
    }

    #[test]
    fn a_damaged_file_is_read_or_refused_with_a_place_inside_it(at in 0..OPERATION.len(), junk in "[\\[\\]{}\"'=.$é\n a-z0-9]{0,6}") {
        let text = format!("{}{junk}{}", &OPERATION[..at], &OPERATION[at..]);
        if let Err(error) = Config::parse("t", &text) {
            prop_assert!(!error.problems().is_empty() && error.problems().iter().all(|it| it.span.end <= text.len()));
        }
    }
}
