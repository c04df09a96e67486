//! A team's own tests as the workload.

use std::net::TcpListener;

use crate::support::{Folder, assert_says};

fn shop(variant: &'static str, port: u16, tests: &str) -> Folder {
    let service = |name| {
        format!(
            "image: ordeal-fixture/python, pull_policy: never, environment: [VARIANT], volumes: ['.:/app:ro', '{name}:/data']"
        )
    };
    let compose = format!(
        "services:\n  web: {{{}, command: python3 /app/shop.py, ports: ['{port}:8000']}}\n  \
         ledger: {{{}, command: python3 /app/shop.py}}\n  tester: {{{}, command: sleep 9999, init: true}}\n\
         volumes: {{orders: {{}}, entries: {{}}, scratch: {{}}}}",
        service("orders"),
        service("entries"),
        service("scratch")
    );
    let config = format!(
        "app = {{ recover_within = '2s' }}
         faults = {{ kinds = ['error'] }}
         table = {{ name = 'entries', sqlite = 'ledger:/data/shop.db', query = 'select ref from entries' }}
         invariant = {{ name = 'kept', acknowledged = ['place_order.ref', 'entries.ref'] }}
         [[operation]]
         name = 'api_tests'
         {tests}
         [[operation]]
         name = 'place_order'
         sent_by = 'api_tests'
         request = 'POST http://web:8000/orders'
         json = {{ ref = '{{ref}}' }}"
    );
    let sources = [("shop.py", include_str!("shop.py")), ("checks.py", include_str!("checks.py"))];
    Folder {
        variant,
        ..Folder::with(&[&sources[..], &[("compose.yaml", &compose), ("ordeal.toml", &config)]].concat())
    }
}

const EXPLORE: [&str; 4] = ["explore", "--fail-fast", "--replay-attempts=1", "--jobs=1"];

#[test]
fn a_request_that_tests_in_a_service_make_is_an_acknowledged_operation() {
    let folder = shop("buggy", 1, "service = 'tester'\ntests = 'python3 /app/checks.py ${ORDEAL_URL}'");
    let result = folder.json(&EXPLORE, 1);
    assert_eq!(result["findings"][0]["property"], "kept", "{result}");
    let shown = folder.text(&["show", "--json"], 0);
    assert!(shown.contains("/orders?api_key=") && !shown.contains("planted"), "{shown}");
}

#[test]
fn tests_at_a_published_port_pass_a_correct_app_and_name_what_fails_in_a_stuck_one() {
    // Below the ports that Linux hands out, so that no other test can get it meanwhile.
    let port = (21_000..22_000).find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap();
    let tests = format!("tests = 'python3 checks.py http://localhost:{port}'");
    shop("fixed", port, &tests).json(&["explore", "--jobs=2"], 0);
    let said = shop("stuck", port, &tests).text(&EXPLORE, 1);
    assert_says(&said, &["test_an_order_is_placed", "HTTP Error 503"]);
}

#[test]
fn tests_that_would_reach_another_stack_or_none_prove_nothing() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let folder = shop("fixed", port, "tests = 'touch ran'");
    for (from, to) in [("touch", "touch"), ("touch", "env A=${ORDEAL_URL} touch")] {
        folder.edit("ordeal.toml", from, to);
        assert_says(&folder.text(&["try"], 3), &[&format!("port {port} of web is taken")]);
    }
    assert!(!folder.path.join("ran").exists());

    folder.edit("compose.yaml", &format!("'{port}:8000'"), "'8000'");
    folder.edit("ordeal.toml", "touch ran", "true");
    assert_says(&folder.text(&["try"], 3), &["passed without calling the copy"]);
}

#[test]
fn a_secret_that_failing_tests_print_is_masked() {
    let folder = shop("fixed", 1, r#"tests = ['sh', '-c', 'echo "$SIGNING_SECRET $ORDEAL_URL"; exit 1']"#);
    folder.edit("ordeal.toml", "recover_within", "start_within = '20s', recover_within");
    let output = folder.command(&["try"]).env("SIGNING_SECRET", "planted-4711-sesame").output().unwrap();
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(said.contains("REDACTED") && !said.contains("planted"), "{said}");
}
