//! The files of the Python tool, unchanged.

#[path = "../support/python.rs"]
mod files;

use std::io::Write;

use serde_json::json;

use self::files::{MANIFEST, TRACE, workspace};
use crate::support::{Folder, assert_says};

#[test]
fn its_regression_is_red_until_the_fix_with_or_without_a_configuration() {
    let mut folder = workspace();
    let manifest = folder.read(MANIFEST);
    assert_says(&folder.text(&["verify", "--ci"], 1), &["FAIL fnd_compose_8ba00a945bf992b4"]);
    std::fs::remove_file(folder.path.join("ordeal.toml")).unwrap();

    let file = std::fs::File::create(folder.path.join("trace.json.gz")).unwrap();
    let mut packed = flate2::write::GzEncoder::new(file, flate2::Compression::fast());
    packed.write_all(folder.read(TRACE).as_bytes()).unwrap();
    packed.finish().unwrap();
    let result = folder.json(&["replay", "trace.json.gz", "--attempts", "1"], 1);
    assert_eq!(result["replay"], json!({ "attempted": 1, "reproduced": 1 }));

    folder.variant = "fixed";
    let said = folder.text(&["verify", "fnd_compose_8ba00a945bf992b4", "--allow-unsafe-artifacts"], 0);
    assert_says(&said, &["1 of 1 regression green"]);
    assert_eq!(folder.read(MANIFEST), manifest);
}

#[test]
fn its_configuration_and_flags_find_a_lost_write() {
    let folder = Folder::of("python", "buggy");
    folder.edit("compose.yaml", "e2e, worker]", "e2e, notes]");
    folder.write(
        "ordeal.toml",
        "[compose]
        base_url = 'http://127.0.0.1:18471'
        health_path = '/health'
        services = ['worker']
        initial_state = { word = 'tea' }
        requests = [
            { name = 'read', path = '/notes/{id}', requires = ['id'], expect_json = { text = '{status}' } },
            { method = 'POST', path = '/notes', json = { text = '{word}' }, capture = { id = 'id', status = 'text' } },
        ]",
    );
    let flags =
        "explore --runner compose --seed 7 --max-time 600 --replay-attempts 1 --save-artifacts --workers 1";
    let result = folder.json(&flags.split(' ').collect::<Vec<_>>(), 1);
    let finding = &result["findings"][0];
    assert_eq!(json!([finding["property"], finding["fault"]["kind"]]), json!(["read.status", "kill"]));
    assert_eq!(finding["replay"], json!({ "attempted": 1, "reproduced": 1 }));
    assert_says(&folder.read("ordeal-regressions/manifest.json"), &[finding["id"].as_str().unwrap()]);
}
