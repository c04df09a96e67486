//! The files of the Python tool, as far as nothing has to start.
#![allow(clippy::unwrap_used, reason = "a test may panic")]

#[path = "support/python.rs"]
mod python;
mod support;

use python::{MANIFEST, TRACE, workspace};
use serde_json::{Value as Json, json};
use support::{Folder, assert_says};

/// Writes a changed copy of the trace, and gives why `replay` refuses it.
#[track_caller]
fn refusal(folder: &Folder, pointer: &str, value: Json) -> String {
    let mut trace: Json = serde_json::from_str(&folder.read(TRACE)).unwrap();
    *trace.pointer_mut(pointer).unwrap() = value;
    folder.write("other.json", &trace.to_string());
    folder.text(&["replay", "other.json"], 2)
}

#[test]
fn convert_prints_a_native_file_that_is_valid() {
    let folder = workspace();
    assert_says(&folder.text(&["check"], 0), &["operations: 1", "no effect here: workload_mutations"]);
    folder.write("native.toml", &folder.text(&["convert"], 0));
    assert_says(&folder.read("native.toml"), &["GET http://worker:8000/status", "kinds = [\"kill\"]"]);
    assert_says(&folder.text(&["check", "-c", "native.toml"], 0), &["is valid"]);
    assert_says(&folder.text(&["convert", "-c", "native.toml"], 2), &["[compose] table"]);
    folder.edit("ordeal.toml", "steps = 10", "steps 10");
    assert_says(&folder.text(&["convert"], 2), &["ordeal.toml:6:"]);
}

#[test]
fn flags_of_its_other_runners_are_bad_usage() {
    for flag in ["--resume", "--save-state", "--generate-tests"] {
        assert_says(&workspace().text(&["explore", "--runner", "compose", flag], 2), &[flag]);
    }
}

#[test]
fn a_trace_cannot_add_a_request_to_the_configuration() {
    let said = refusal(&workspace(), "/actions/2/name", json!("wipe"));
    assert_says(&said, &["sends requests that ordeal.toml lacks", "--allow-unsafe-artifacts"]);
}

#[test]
fn a_trace_alone_reaches_no_other_file_host_or_variable() {
    let folder = workspace();
    std::fs::remove_file(folder.path.join("ordeal.toml")).unwrap();
    folder.write("../outside.yaml", &folder.read("compose.yaml"));
    std::os::unix::fs::symlink("../outside.yaml", folder.path.join("link.yaml")).unwrap();
    for (pointer, value, expected) in [
        ("/compose/file", json!("../outside.yaml"), "outside the workspace"),
        ("/compose/file", json!("link.yaml"), "outside the workspace"),
        ("/compose/base_url", json!("http://elsewhere.invalid"), "sends requests only to that"),
        ("/compose/requests/0/headers", json!({ "X": "${VARIANT}" }), "would read the variable VARIANT"),
        ("/compose/requests/0/headers", json!({ "Cookie": "<redacted>" }), "without its secrets"),
        ("/actions/3/name", json!("melt"), "unknown fault `melt`"),
        ("/schema_version", json!(2), "schema_version 1"),
    ] {
        assert_says(&refusal(&folder, pointer, value), &[expected]);
    }
}

#[test]
fn verify_refuses_a_manifest_or_trace_that_was_tampered_with() {
    for (file, from, to, expected) in [
        (TRACE, "\"kind\": \"fault\"", "\"kind\": \"lifecycle\"", "does not match `binding.trace_sha256`"),
        (MANIFEST, TRACE, "../outside.json", "outside the workspace"),
        (MANIFEST, TRACE, "missing.json", "cannot be read"),
        (MANIFEST, "regression-manifest/v1", "regression-manifest/v2", "no manifest of the schema"),
    ] {
        let folder = workspace();
        folder.write("../outside.json", &folder.read(TRACE));
        folder.edit(file, from, to);
        assert_says(&folder.text(&["verify", "--ci"], 2), &[expected]);
    }
}
