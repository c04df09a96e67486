//! What `report`, `merge` and `--save` read and write, also when the disk takes no more.
#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used, reason = "a test may panic")]

mod support;

use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use serde_json::json;
use support::{Folder, assert_says, copy, repository, run};

const MANIFEST: &str = "ordeal-regressions/manifest.json";
const SAVE: [&str; 4] = ["merge", "shard.json", "--save", "--runner=process"];

/// The shop, with the results of schema 1.
fn shop() -> Folder {
    let folder = Folder::of("shop", "correct");
    copy(&repository().join("crates/ordeal-trace/tests/formats/golden/results"), &folder.path);
    folder
}

#[test]
fn results_of_schema_1_are_reported_and_a_later_one_is_named_as_such() {
    let folder = shop();
    for (name, said) in [
        ("shard.json", "charged_once"),
        ("strength.json", "SURVIVED"),
        ("verify.json", "1 of 1 regression green"),
    ] {
        assert_says(&folder.text(&["report", name], 0), &[said]);
    }
    folder.write("LATER.JSON", r#"{ "schema": 2, "outcome": "pass" }"#);
    assert_says(&folder.text(&["report", "LATER.JSON"], 2), &["upgrade"]);
}

/// Saves while no file may grow past this many blocks, which have 512 or 1,024 bytes by the shell.
fn save_within(folder: &Folder, blocks: u32) -> String {
    let mut command = Command::new("sh");
    command.args([
        "-c",
        &format!("trap '' XFSZ; ulimit -f {blocks}; exec \"$@\""),
        "sh",
        env!("CARGO_BIN_EXE_ordeal"),
    ]);
    run(command.args(SAVE).current_dir(&folder.path), 1).0
}

fn saved(folder: &Folder) -> BTreeMap<PathBuf, Vec<u8>> {
    let files =
        fs::read_dir(folder.path.join("ordeal-regressions")).unwrap().map(|entry| entry.unwrap().path());
    files.map(|path| (path.clone(), fs::read(path).unwrap())).collect()
}

#[test]
fn a_full_disk_leaves_the_regressions_as_they_were() {
    let folder = shop();
    let entry =
        |n| json!({ "id": format!("old-{n}"), "path": format!("old-{n}.json"), "config": "ordeal.toml" });
    fs::create_dir(folder.path.join("ordeal-regressions")).unwrap();
    folder.write(
        MANIFEST,
        &json!({ "format": 1, "regressions": (0..100).map(entry).collect::<Vec<_>>() }).to_string(),
    );
    let before = saved(&folder);
    // The regression is cut off at the first limit, and the manifest at the second.
    for (blocks, file) in [(1, "charged_once-"), (4, "manifest.json")] {
        let said = save_within(&folder, blocks);
        assert_eq!(saved(&folder).keys().collect::<Vec<_>>(), before.keys().collect::<Vec<_>>());
        assert!(saved(&folder) == before);
        assert_says(&said, &[&format!("could not write ordeal-regressions/{file}"), "make room"]);
    }
    folder.text(&SAVE, 1);
    assert_eq!(saved(&folder).len(), 2);
}

#[test]
fn a_signal_does_not_cut_a_save_short() {
    let folder = shop();
    fs::create_dir(folder.path.join("ordeal-regressions")).unwrap();
    // A pipe in the manifest's place holds the save at its first step.
    run(Command::new("mkfifo").arg(folder.path.join(MANIFEST)), 0);
    let mut merging = folder.command(&SAVE).stdout(Stdio::null()).spawn().unwrap();
    let mut manifest = fs::File::options().write(true).open(folder.path.join(MANIFEST)).unwrap();
    run(Command::new("sh").args(["-c", &format!("kill -TERM {}", merging.id())]), 0);
    let fed = manifest.write_all(br#"{ "format": 1, "regressions": [] }"#);
    drop(manifest);
    assert_eq!(merging.wait().unwrap().code(), Some(1));
    fed.unwrap();
    assert_eq!(saved(&folder).len(), 2);
    assert_says(&folder.read(MANIFEST), &["charged_once-"]);
}

#[test]
fn output_that_could_not_be_written_is_no_success() {
    let full = fs::File::options().write(true).open("/dev/full").unwrap();
    let (_, said) = run(shop().command(&["schema"]).stdout(full), 3);
    assert_says(&said, &["could not write to standard output", "No space left"]);
}

#[test]
fn a_link_in_the_folder_of_runs_is_not_written_through() {
    let config = "process = [{ name = 'app', run = 'false' }]\noperation = [{ name = 'ask', request = 'GET http://app/' }]";
    let folder = Folder::with(&[("ordeal.toml", config), ("notes.txt", "mine")]);
    fs::create_dir(folder.path.join(".ordeal")).unwrap();
    std::os::unix::fs::symlink("../notes.txt", folder.path.join(".ordeal/.gitignore")).unwrap();
    folder.text(&["explore"], 3);
    assert_eq!(folder.read("notes.txt"), "mine");
}
