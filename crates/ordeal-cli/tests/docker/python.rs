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
    folder.variant = "fixed";
    assert_says(&folder.text(&["verify", "--ci"], 0), &["1 of 1 regression green"]);
    folder.edit("ordeal.toml", "expect_json", "# expect_json");
    assert_says(&folder.text(&["verify", "--ci"], 3), &["0 of 1 regression green"]);

    std::fs::remove_file(folder.path.join("ordeal.toml")).unwrap();
    folder.variant = "buggy";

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

#[test]
fn a_sound_app_passes_its_client_faults_behind_a_redirect() {
    let compose =
        "services: { web: { image: ordeal-fixture/python, command: python3 -m http.server -d /www 80,
                   ports: ['18472:80'], volumes: ['.:/www:ro'], stop_signal: SIGINT } }";
    let config = "[compose]\nbase_url = 'http://localhost:18472'\nsteps = 1\n\
                  requests = [{ path = '/stock', expect_json = { 'items.0' = 'tea', 'bins.0' = 2 } }]";
    let folder = Folder::with(&[("compose.yaml", compose), ("ordeal.toml", config)]);
    std::fs::create_dir(folder.path.join("stock")).unwrap();
    folder.write("stock/index.html", r#"{ "items": ["tea"], "bins": { "0": 2.0 } }"#);
    let result = folder.json(&["explore", "--jobs", "1"], 0);
    for kind in ["delay_response", "corrupt_response"] {
        let mut cells = result["coverage"].as_array().unwrap().iter();
        assert!(cells.any(|cell| cell["fault"]["kind"] == kind && cell["status"] == "pass"), "{result:#}");
    }
}
