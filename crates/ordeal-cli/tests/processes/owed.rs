//! What a run owes on real processes: no write hides behind a heartbeat or beside the proxy.

use serde_json::json;

use crate::support::{Folder, assert_says};

const CONFIG: &str = r#"
    faults.kinds = ['lose_reply']
    process = [
        { name = 'payments', run = 'python3 rpc.py payments' },
        { name = 'orders', run = 'python3 rpc.py orders', env.PAYMENTS = 'http://{payments}/', needs = 'payments' },
    ]
    operation = [{ name = 'order', request = 'POST http://orders/', json.ref = '{uuid}', retry = 0 }]
    table = [{ name = 'charges', http = 'http://payments/', columns = ['ref'] }]
    invariant = [{ name = 'charged_once', unique = 'charges.ref' }]"#;

fn rpc(variant: &'static str) -> Folder {
    Folder { variant, ..Folder::with(&[("ordeal.toml", CONFIG), ("rpc.py", include_str!("apps/rpc.py"))]) }
}

#[test]
fn a_write_is_struck_although_a_heartbeat_has_its_name() {
    let finding = &rpc("tcp").json(&["explore", "--fail-fast"], 1)["findings"][0];
    assert_eq!(
        [&finding["property"], &finding["fault"]["variant"], &finding["replay"]["reproduced"]],
        [&json!("charged_once"), &json!("charge"), &json!(3)]
    );
}

#[test]
fn work_that_goes_over_a_unix_socket_is_owed_until_it_is_excluded() {
    let folder = rpc("socket");
    folder.edit("ordeal.toml", "['lose_reply']", "['lose_reply', 'pause']\nfaults.hold = '200ms'");
    let result = folder.json(&["explore"], 3);
    let undone: Vec<_> =
        result["owed"].as_array().unwrap().iter().filter(|it| it["state"] != "done").collect();
    assert_eq!((undone.len(), &result["complete"]), (1, &json!(false)), "{undone:?}");
    assert_says(undone[0]["point"].as_str().unwrap(), &["socket ", "payments.sock"]);
    folder.edit(
        "ordeal.toml",
        "faults.hold",
        &format!("faults.exclude = [{}]\nfaults.hold", undone[0]["point"]),
    );
    assert_eq!(folder.json(&["explore"], 0)["complete"], true);
}

#[test]
fn moving_a_call_to_a_unix_socket_is_no_fix() {
    let mut folder = rpc("tcp");
    folder.json(&["explore", "--fail-fast", "--save"], 1);
    folder.variant = "socket";
    assert_says(&folder.text(&["verify", "--ci"], 3), &["payments.sock was never struck"]);
}

#[test]
fn the_report_says_why_calls_or_spans_are_lacking() {
    let folder = rpc("opaque");
    folder.edit(
        "ordeal.toml",
        "['lose_reply']",
        "['pause']\nfaults.hold = '200ms'\napp.opentelemetry = true",
    );
    let notes = folder.json(&["explore"], 0)["notes"].to_string();
    assert_says(&notes, &["orders -> payments are not understood", "was not recognised", "no span arrived"]);
}

#[test]
fn services_that_never_call_each_other_owe_no_call() {
    let config = "faults = { kinds = ['lose_reply', 'pause'], hold = '200ms' }
        process = [{ name = 'a', run = 'fixture-compose-e2e notes' }, { name = 'b', run = 'fixture-compose-e2e notes' }]
        operation = [{ name = 'read', request = 'GET http://a/health' }]";
    let folder = Folder { variant: "fixed", ..Folder::with(&[("ordeal.toml", config)]) };
    assert_eq!(folder.json(&["explore"], 0)["complete"], true);
}

#[test]
fn one_pass_shows_each_exchange() {
    let folder = rpc("tcp");
    assert_says(&folder.text(&["try"], 0), &["> POST http://orders/", "< 200", r#""result": true"#]);
    folder.edit("ordeal.toml", "retry = 0", "expect.status = 201");
    assert_says(&folder.text(&["try"], 1), &["< 200", "expected 201"]);
}
