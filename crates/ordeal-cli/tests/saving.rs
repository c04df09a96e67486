//! What `report`, `merge` and `--save` read and write, also when the disk takes no more.
#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used, reason = "a test may panic")]

mod support;

use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use ordeal_trace::{Trace, TraceWriter};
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

/// Runs a command while no file may grow past this many blocks, which have 512 or 1,024 bytes by the shell.
fn within(folder: &Folder, blocks: u32, arguments: &[&str]) -> String {
    let mut command = Command::new("sh");
    command.args([
        "-c",
        &format!("trap '' XFSZ; ulimit -f {blocks}; exec \"$@\""),
        "sh",
        env!("CARGO_BIN_EXE_ordeal"),
    ]);
    run(command.args(arguments).current_dir(&folder.path), 1).0
}

fn saved(folder: &Folder) -> BTreeMap<PathBuf, Vec<u8>> {
    let files = children(&folder.path.join("ordeal-regressions")).into_iter();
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
        let said = within(&folder, blocks, &SAVE);
        assert_eq!(saved(&folder).keys().collect::<Vec<_>>(), before.keys().collect::<Vec<_>>());
        assert!(saved(&folder) == before);
        assert_says(&said, &[&format!("could not write ordeal-regressions/{file}"), "make room"]);
    }
    folder.text(&SAVE, 1);
    assert_eq!(saved(&folder).len(), 2);
}

#[test]
fn a_regression_is_dropped_by_the_start_of_its_id_even_if_its_file_is_damaged() {
    let folder = shop();
    folder.text(&SAVE, 1);
    let before = saved(&folder);
    assert_says(&folder.text(&["drop", "other"], 2), &["there is no regression `other`", "charged_once-"]);
    assert!(saved(&folder) == before);
    fs::write(before.keys().find(|path| !path.ends_with(MANIFEST)).unwrap(), "<<<<<<< HEAD").unwrap();
    folder.text(&["drop", "charged"], 0);
    assert_eq!(saved(&folder).len(), 1);
    assert_says(&folder.text(&["check", "--runner=process"], 0), &["regressions: 0"]);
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
    let folder = Folder::with(&[("ordeal.toml", NEVER_STARTS), ("notes.txt", "mine")]);
    fs::create_dir(folder.path.join(".ordeal")).unwrap();
    std::os::unix::fs::symlink("../notes.txt", folder.path.join(".ordeal/.gitignore")).unwrap();
    folder.text(&["explore"], 3);
    assert_eq!(folder.read("notes.txt"), "mine");
}

/// Its answer is wrong after a restart.
const FORGETFUL: &str = r#"
app.settle = "10ms"
# The seal needs a file, and this app calls nothing.
outside.allow = ["*"]
faults = { kinds = ["kill"], placements = ["before"], hold = "100ms" }
explore.replay_attempts = 1
process = [{ name = "app", run = ["sh", "-c", 'echo up >> "$DATA_DIR/lives"; exec sleep 1000'], health = "test -f {data}/lives" }]
operation = [{ name = "count", service = "app", run = ["sh", "-c", 'wc -l < "$DATA_DIR/lives"'], read_only = true, expect.text = "1" }]
"#;
const NEVER_STARTS: &str = "process = [{ name = 'app', run = 'false' }]\noperation = [{ name = 'ask', request = 'GET http://app/' }]";

fn children(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect()
}

#[test]
fn a_full_disk_still_shows_the_finding_and_names_each_file() {
    let folder = Folder::with(&[("ordeal.toml", FORGETFUL), ("old.xml", "an older run's")]);
    let said = within(&folder, 1, &["explore", "--junit=old.xml", "--html=page.html"]);
    assert_says(&said, &["count.text broke", "attempted 1 / reproduced 1"]);
    let named = |file: &str| said.lines().any(|line| line.contains("could not write") && line.contains(file));
    for file in ["run.trace", "count-text-", "result.json", "report.html", "old.xml", "page.html"] {
        assert!(named(file), "{file} in {said}");
    }
    assert!(!said.contains("Report:") && !said.contains("ordeal show"), "{said}");
    assert!(!folder.path.join("old.xml").exists());
}

#[test]
fn the_other_reports_tell_of_one_that_was_not_written() {
    let folder = shop();
    let said =
        folder.text(&["merge", "shard.json", "--junit=r.xml", "--markdown=/dev/full", "--html=/dev/full"], 1);
    assert!(!said.contains("Report:"), "{said}");
    assert_says(&folder.read("r.xml"), &["could not write /dev/full"]);
}

#[test]
fn only_the_user_can_read_a_run() {
    let folder = Folder::with(&[("ordeal.toml", FORGETFUL)]);
    let root = folder.path.join(".ordeal");
    fs::create_dir(&root).unwrap();
    fs::set_permissions(&root, fs::Permissions::from_mode(0o755)).unwrap();
    folder.text(&["explore"], 1);
    let run = children(&root.join("runs")).remove(0);
    let mode = |path: &PathBuf| path.metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!(children(&run).iter().map(mode).collect::<Vec<_>>(), [0o600; 4]);
    assert_eq!([&root.join("runs"), &root, &run].map(mode), [0o700; 3]);
}

#[test]
fn old_runs_go_but_not_the_latest_evidence_of_a_finding() {
    let folder = shop();
    folder.write("ordeal.toml", NEVER_STARTS);
    let run = |number: u32| folder.path.join(format!(".ordeal/runs/20200101-000000-{number}"));
    for number in 1..=106 {
        fs::create_dir_all(run(number)).unwrap();
        // The first has a finding whose trace was never written.
        let result = if number == 1 { "shard.json" } else { "verify.json" };
        fs::copy(folder.path.join(result), run(number).join("result.json")).unwrap();
    }
    for (number, file) in [(2, "a.trace"), (3, "a.trace"), (4, "notes.txt")] {
        fs::write(run(number).join(file), "").unwrap();
    }
    // This one may still be running.
    fs::remove_file(run(5).join("result.json")).unwrap();
    assert_says(&folder.text(&["explore"], 3), &["removed the old run", "000000-6 and 1 older"]);
    assert_eq!((1..=106).filter(|number| !run(*number).exists()).collect::<Vec<_>>(), [2, 6]);
}

#[test]
fn a_result_beyond_the_limits_is_refused() {
    let folder =
        Folder::with(&[("deep.json", &format!(r#"{{"findings": [{{"rows": {}"#, "[".repeat(100_000)))]);
    assert_says(&folder.text(&["report", "deep.json"], 2), &["limit of 127 levels"]);
    fs::File::create(folder.path.join("large.json")).unwrap().set_len(257 << 20).unwrap();
    assert_says(&folder.text(&["report", "large.json"], 2), &["over the limit of 256 MiB"]);
}

#[test]
fn a_query_warns_of_a_trace_that_is_cut_between_two_events() {
    let folder = Folder::with(&[]);
    let whole = Trace::read(&repository().join("crates/ordeal-trace/tests/formats/golden/v1.trace")).unwrap();
    let said_of = |entries: &[_]| {
        let mut writer = TraceWriter::create(&folder.path.join("a.trace")).unwrap();
        entries.iter().for_each(|entry| writer.append(entry).unwrap());
        folder.text(&["query", "a.trace", "select count(*) from history"], 0)
    };
    assert!(!said_of(&whole.entries).contains("warning"));
    assert_says(&said_of(&whole.entries[..whole.entries.len() / 2]), &["warning: the trace is cut short"]);
}
