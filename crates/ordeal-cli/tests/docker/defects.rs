//! A few defects of the corpus, on real servers. `cargo xtask defects` runs them all.

use serde_json::json;

use crate::support::{Folder, assert_says};

/// Other faults show each defect too, and which copy comes first with its own is chance.
fn buggy(fixture: &str) -> Folder {
    let folder = Folder::of(&format!("defects/{fixture}"), "buggy");
    folder.append("ordeal.toml", "[faults]\nkinds = ['lose_reply']");
    folder
}

/// Finds the defect, and gives what `verify` says of the fix.
fn find_and_fix(mut folder: Folder, property: &str) -> String {
    // Each further copy starts its own servers, and takes the processor from other tests.
    let result = folder.json(&["explore", "--fail-fast", "--save", "--jobs=1"], 1);
    let finding = &result["findings"][0];
    assert_eq!(finding["property"], property, "{finding:#}");
    assert_eq!(finding["replay"], json!({ "attempted": 3, "reproduced": 3 }));
    folder.variant = "fixed";
    folder.text(&["verify", "--ci"], 0)
}

#[test]
fn a_dual_write_in_postgresql_is_mended_by_an_outbox() {
    assert_says(&find_and_fix(buggy("dual_write"), "orders_are_shipped"), &["green"]);
}

#[test]
fn a_job_in_redis_is_mended_by_another_command() {
    assert_says(&find_and_fix(buggy("job_lost"), "jobs_finish"), &["BRPOP", "is gone"]);
}

#[test]
fn a_charge_over_grpc_is_mended_by_one_key() {
    assert_says(&find_and_fix(buggy("charged_twice"), "charged_once"), &["its fault fired"]);
}

#[test]
fn a_lost_update_in_postgresql_is_mended_by_a_lock() {
    let folder = Folder::of("defects/lost_update", "buggy");
    folder.append("ordeal.toml", "[faults]\nkinds = ['race']");
    assert_says(&find_and_fix(folder, "balance_adds_up"), &["the race was run at each of"]);
}

#[test]
fn an_entry_that_a_power_cut_loses_is_mended_by_a_sync() {
    let folder = Folder::of("defects/unsynced_ack", "buggy");
    assert_says(&find_and_fix(folder, "entries_are_kept"), &["its fault fired"]);
}

#[test]
fn a_mail_that_is_sent_twice_is_mended_by_not_sending_again() {
    assert_says(&find_and_fix(buggy("mailed_twice"), "welcomed_once"), &["its fault fired"]);
}
