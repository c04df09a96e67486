//! A fault during a start, and a client that gives up, on real processes.

use crate::support::{Folder, assert_says};

const CONFIG: &str = r#"
    app.recover_within = '5s'
    process = [
        { name = 'store', run = 'python3 notes.py store', health = ['python3', '-c', 'import socket; socket.create_connection(("127.0.0.1", {port}))'] },
        { name = 'api', run = 'python3 notes.py api', env.STORE = '{store}', needs = 'store' },
    ]
    operation = [{ name = 'add', request = 'POST http://api/', json.ref = '{uuid}' }]
    table = [
        { name = 'notes', http = 'http://api/', columns = ['ref'] },
        { name = 'copies', http = 'http://store/', columns = ['ref'] },
    ]"#;

fn notes(variant: &'static str, more: &str) -> Folder {
    let config = format!("{CONFIG}\n{more}");
    Folder {
        variant,
        ..Folder::with(&[("ordeal.toml", &config), ("notes.py", include_str!("apps/notes.py"))])
    }
}

#[test]
fn a_service_that_a_fault_keeps_from_starting_is_started_again() {
    let result = notes("", "faults = { kinds = ['crash_caller', 'lose_request'] }").json(&["explore"], 0);
    assert_says(&result["owed"].to_string(), &["lose_request api -> store POST /members after crash_caller"]);
}

#[test]
fn a_handler_that_is_cancelled_half_way_is_found() {
    let more = "faults = { kinds = ['give_up'], repeats = 2 }
        invariant = [{ name = 'copied', included = ['copies.ref', 'notes.ref'] }]";
    let said = notes("cancels", more).text(&["explore", "--fail-fast"], 1);
    assert_says(&said, &["the client gave up while api -> store POST /notes was under way; copied broke"]);
    notes("", more).text(&["explore"], 0);
}

#[test]
fn an_answer_that_was_meant_for_another_client_is_found() {
    let config = r#"
        faults = { kinds = ['give_up'], repeats = 2 }
        process = [
            { name = 'cache', run = 'python3 profiles.py cache' },
            { name = 'api', run = 'python3 profiles.py api', env.CACHE = '{cache}', needs = 'cache' },
        ]
        operation = [{ name = 'show', request = 'GET http://api/{me}', let.me = '{uuid}', expect.json.'$.user' = '{me}' }]"#;
    let files = [("ordeal.toml", config), ("profiles.py", include_str!("apps/profiles.py"))];
    let said = Folder { variant: "reuses", ..Folder::with(&files) }.text(&["explore", "--fail-fast"], 1);
    assert_says(&said, &["the client gave up while api -> cache GET", "show.$.user broke"]);
    Folder::with(&files).text(&["explore"], 0);
}
