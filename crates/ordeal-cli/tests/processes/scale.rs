//! Jobs and shards cover what a single run covers.

use std::collections::BTreeSet;

use ordeal_core::config::Runner::Process;
use serde_json::Value as Json;

use crate::runners::app;
use crate::support::{Folder, assert_says};

fn shop(variant: &'static str) -> Folder {
    let folder = app("shop", Process, variant);
    folder.append(
        "ordeal.toml",
        "[faults]\nkinds = ['lose_reply', 'lose_request', 'crash_callee', 'replace']\nhold = '500ms'\nrepeats = 2",
    );
    folder
}

fn covered(result: &Json) -> BTreeSet<String> {
    let cell = |it: &Json| {
        format!("{} {} {} {} {}", it["status"], it["operation"], it["fault"], it["property"], it["reason"])
    };
    result["coverage"].as_array().unwrap().iter().map(cell).collect()
}

/// Runs three shards, and keeps what each printed.
fn shards(folder: &Folder) {
    std::fs::create_dir(folder.path.join("shards")).unwrap();
    for index in 1..=3 {
        let output = folder.command(&["explore", "--json", &format!("--shard={index}/3")]).output().unwrap();
        std::fs::write(folder.path.join(format!("shards/{index}.json")), output.stdout).unwrap();
    }
}

#[test]
fn jobs_and_merged_shards_cover_what_one_run_covers() {
    let folder = shop("correct");
    let (single, side_by_side) = (folder.json(&["explore"], 0), folder.json(&["explore", "--jobs=3"], 0));
    assert_eq!(covered(&side_by_side), covered(&single));
    let judged = covered(&folder.json(&["judge"], 0));
    assert!(
        covered(&single).iter().all(|cell| cell.contains("not_exercised") || judged.contains(cell)),
        "{judged:#?}"
    );

    shards(&folder);
    let merged = folder.json(&["merge", "shards", "--html=all.html"], 0);
    assert_eq!(covered(&merged), covered(&single));
    // Trials of two shards may suggest the same second fault.
    assert!(merged["effort"]["swept"].as_u64() >= single["effort"]["swept"].as_u64());
    assert_says(&folder.read("all.html"), &["lose_request"]);

    // A shard that crashed leaves an empty file.
    folder.write("shards/2.json", "");
    let lacking = folder.json(&["merge", "shards"], 3);
    assert_eq!(lacking["reasons"][0], "shard 2/3 is missing");
    assert!(
        covered(&lacking)
            .iter()
            .any(|cell| cell.starts_with("\"not_exercised") && cell.contains("shard 2/3 is missing"))
    );
    assert_says(&folder.text(&["merge", "shards/1.json", "shards/1.json"], 2), &["given twice"]);
    folder.write("shards/2.json", &folder.read("shards/1.json").replace("\"seed\": 0", "\"seed\": 1"));
    assert_says(&folder.text(&["merge", "shards"], 2), &["differ"]);
}

#[test]
fn a_defect_that_several_shards_meet_is_one_finding() {
    let folder = shop("double_charge");
    shards(&folder);
    let merged = folder.json(&["merge", "shards", "--save"], 1);
    assert_eq!(merged["findings"].as_array().unwrap().len(), 1);
    assert_says(&folder.text(&["verify", "--ci"], 1), &["charged_once still breaks"]);
}
