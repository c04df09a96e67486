//! What each key of `[compose]` becomes.
#![allow(clippy::unwrap_used, reason = "a test may panic")]

use std::collections::BTreeMap;

use ordeal_core::Config;
use ordeal_python::{ImportError, Settings};
use serde_json::{Value as Json, json};

fn settings(keys: &str) -> Result<Settings, ImportError> {
    Settings::parse(&format!("[compose]\nbase_url = 'http://localhost:18080/'\n{keys}")).unwrap()
}

fn text(keys: &str) -> Result<String, ImportError> {
    let services = [("api", BTreeMap::from([(18080, 80)])), ("db", BTreeMap::from([(18081, 81)]))];
    settings(keys)?.lower(&services.map(|(name, ports)| (name.to_owned(), ports)))
}

/// The native configuration, which must be valid.
#[track_caller]
fn lower(keys: &str) -> Json {
    let text = text(keys).unwrap();
    Config::parse("lowered", &text).unwrap_or_else(|error| panic!("{error}"));
    toml::from_str(&text).unwrap()
}

#[track_caller]
fn request(keys: &str) -> Json {
    let state = "initial_state = { n = 7, on = true, user = { tags = ['a{b}'] } }";
    lower(&format!("{state}\n[[compose.requests]]\n{keys}"))["operation"][0].take()
}

fn names(config: &Json) -> Vec<&str> {
    config["operation"].as_array().unwrap().iter().map(|it| it["name"].as_str().unwrap()).collect()
}

#[test]
fn the_defaults_are_that_tools() {
    let expected = json!({
        "app": {
            "compose": "compose.yaml", "ready": "http://api:80/", "ready_below": 500, "ready_means_working": true,
            "start_within": "60s", "recover_within": "30s",
        },
        "faults": { "kinds": ["delay_response", "corrupt_response"], "placements": ["before"], "spare": ["api", "db"] },
        "explore": {
            "seed": 42, "max_time": "60s", "sample": true, "fail_fast": true, "replay_attempts": 3,
            "steps": 50, "fault_probability": 0.3,
        },
        "operation": [{
            "name": "root", "request": "GET http://api:80/", "headers": { "Host": "localhost:18080" },
            "timeout": "5s", "follow_redirects": true,
        }],
    });
    assert_eq!(lower(""), expected);
}

#[test]
fn numbers_are_read_as_python_reads_them() {
    let config = lower("steps = 2.9\nseed = '5'\nmax_time = 0.5\nrequest_timeout = '1.5'");
    let explore = &config["explore"];
    assert_eq!(json!([explore["steps"], explore["seed"], explore["max_time"]]), json!([2, 5, "0.5s"]));
    assert_eq!(config["operation"][0]["timeout"], "1.5s");
}

#[test]
fn faults_strike_only_the_named_services() {
    let faults = lower("services = ['db']")["faults"].take();
    assert_eq!(faults["kinds"], json!(["kill", "restart", "delay_response", "corrupt_response"]));
    assert_eq!(faults["spare"], json!(["api"]));
    assert_eq!(lower("faults = []")["faults"]["kinds"], json!([]));
    assert_eq!(lower("services = ['db']\nfaults = ['kill', 'kill']")["faults"]["kinds"], json!(["kill"]));
}

#[test]
fn a_write_is_faulted_and_sent_again_only_if_it_says_so() {
    for (keys, expected) in [
        ("method = 'head'", json!([null, null])),
        ("method = 'post'", json!([false, null])),
        ("method = 'POST'\nfaultable = true", json!([null, 1])),
        ("faultable = false", json!([false, null])),
    ] {
        let operation = request(keys);
        assert_eq!(json!([operation["faultable"], operation["retry"]]), expected, "{keys}");
    }
}

#[test]
fn urls_lead_to_the_service_behind_the_port() {
    for (path, expected) in [
        ("//a?b=1", "http://api:80/a?b=1"),
        ("a/{n:03d}/{on}", "http://api:80/a/007/True"),
        ("http://127.0.0.1:18081/x", "http://db:81/x"),
        ("/${HOME}", "http://api:80/$${HOME}}"),
    ] {
        assert_eq!(request(&format!("path = '{path}'"))["request"], format!("GET {expected}"));
    }
}

#[test]
fn templates_give_strings_and_leave_keys_alone() {
    let operation = request(
        "method = 'PUT'\nheaders = { Authorization = 'Bearer ${TOKEN}', N = 5, host = 'shop' }\n\
         json = { '{n}' = ['{n}', 7, '{{n}}', '{user[tags][0]}', '${KEY}'] }\nexpect_json = { a = '${KEY}' }",
    );
    assert_eq!(operation["headers"], json!({ "Authorization": "Bearer ${TOKEN}", "N": "5", "host": "shop" }));
    assert_eq!(operation["json"], json!({ "{n}": ["7", 7, "{{n}}", "a{{b}}", "${KEY}"] }));
    assert_eq!(operation["expect"]["json"], json!({ "$.a": "$${KEY}}" }));
}

#[test]
fn dotted_paths_become_json_paths() {
    for (dotted, expected) in [
        ("json", "$"),
        ("json.json.a", "$.json.a"),
        ("a..b", "$.a.b"),
        ("items.0.id", "$.items[0,'0'].id"),
        ("a-b c", "$[\"a-b c\"]"),
    ] {
        let operation = request(&format!("expect_status = [200, 201]\nexpect_json = {{ '{dotted}' = 1 }}"));
        assert_eq!(operation["expect"], json!({ "status": [200, 201], "json": { expected: 1 } }));
    }
}

#[test]
fn a_request_comes_after_the_capture_that_it_needs() {
    let config = lower(
        "requests = [
            { path = '/{id}/{status}/{uuid}/{order[lines][0]}' },
            { name = 'then', requires = ['id'] },
            { name = 'never', requires = ['nothing'] },
            { name = 'history', capture = { id = 'json.id', status = 'status', uuid = 'u', order = 'json' } },
        ]",
    );
    assert_eq!(names(&config), ["history_", "request-1", "then"]);
    let [first, second, third] = [0, 1, 2].map(|at| &config["operation"][at]);
    assert_eq!(first["capture"]["order_lines_0"], "$.lines[0,'0']");
    assert_eq!(
        second["request"],
        "GET http://api:80/{text id}/{text status}/{text _uuid}/{text order_lines_0}"
    );
    assert_eq!(third["let"], json!({ "needs_id": "{id}" }));
}

#[test]
fn a_capture_replaces_the_initial_state() {
    let config =
        lower("initial_state = { page = 1 }\nrequests = [{ path = '/{page}', capture = { page = 'next' } }]");
    assert_eq!(config["values"], json!({ "page": 1 }));
    assert_eq!(config["operation"][0]["request"], "GET http://api:80/{text page}");
}

#[test]
fn a_captured_link_brings_its_own_slash() {
    let config = lower("requests = [{ capture = { href = 'href' } }, { path = '{href}' }]");
    assert_eq!(config["operation"][1]["request"], "GET http://api:80{text href}");
}

#[test]
fn names_that_differ_only_in_punctuation_stay_apart() {
    let config = lower("requests = [{ name = ' a b ' }, { name = 'a.b' }, { name = '1' }]");
    assert_eq!(names(&config), ["a_b", "a_b_", "_1"]);
}

#[test]
fn keys_without_an_effect_are_named() {
    assert_eq!(
        settings("project_name = ''\nkeep_running = false\ndelay_seconds = 0.5").unwrap().note(),
        None
    );
    let note = settings("project_name = 'x'\nworkload_mutations = 4").unwrap().note().unwrap();
    assert!(note.ends_with(": project_name, workload_mutations."), "{note}");
}

#[test]
fn bad_input_is_refused_with_the_key() {
    for (keys, expected) in [
        ("step = 1", "did you mean `steps`?"),
        ("steps = 0", "compose.steps must be"),
        ("fault_probability = 2", "from 0 to 1"),
        ("keep_running = 'yes'", "true or false"),
        ("delay_seconds = -1", "compose.delay_seconds"),
        ("faults = ['kill']", "compose.services must name"),
        ("faults = ['pause']", "`pause`"),
        ("services = ['ap']", "`ap`"),
        ("requests = [1]", "must be a table"),
        ("requests = [{ name = 'a' }, { name = 'a ' }]", "named `a`"),
        ("requests = [{ name = ' ' }]", "requests[1].name"),
        ("requests = [{ method = 'GET /' }]", "letters only"),
        ("requests = [{ expect_status = 600 }]", "100 to 599"),
        ("requests = [{ faultable = 1 }]", "true or false"),
        ("requests = [{ path = '/{' }]", "lone brace"),
        ("requests = [{ path = '/{who}' }]", "`{who}` has no value"),
        ("requests = [{ requires = ['who'] }]", "no request can be the first"),
        ("requests = [{ path = 'http://example.com/' }]", "publishes the port 80"),
        ("[[operation]]", "both [compose] and [[operation]]"),
    ] {
        let error = text(keys).unwrap_err().to_string();
        assert!(error.contains(expected), "{keys}: {error}");
    }
}

#[test]
fn a_small_file_cannot_ask_for_a_huge_configuration() {
    let many = format!("requests = [{}]", "{},".repeat(1001));
    let repeated = format!(
        "initial_state.a = '{}'\nrequests = [{}]",
        "x".repeat(100_000),
        "{ json = '{a}{a}{a}{a}{a}{a}{a}{a}{a}{a}' },".repeat(5)
    );
    for keys in [many, repeated] {
        assert!(text(&keys).err().is_some_and(|error| error.to_string().contains("limit")));
    }
}

#[test]
fn what_the_copy_may_reach_is_kept() {
    assert_eq!(
        lower("[outside]\nallow = ['pay.example:443']")["outside"],
        json!({ "allow": ["pay.example:443"] })
    );
}
