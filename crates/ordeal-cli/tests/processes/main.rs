//! The binary on plain processes. These need the fixtures' programs, which `--workspace` builds.
#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used, reason = "a test may panic")]

mod commands;
mod follow_ups;
mod inputs;
mod lifecycle;
mod owed;
mod resume;
#[path = "../support/runners.rs"]
mod runners;
mod scale;
mod snapshot;
#[path = "../support/mod.rs"]
mod support;

use ordeal_core::config::Runner::Process;
use runners::{app, conforms, whole_loop};

#[test]
fn the_double_charge_goes_through_the_whole_loop() {
    whole_loop(Process, "double_charge", "lose_reply", "charged_once");
}

#[test]
fn the_lost_stock_goes_through_the_whole_loop() {
    whole_loop(Process, "lost_stock", "crash_caller", "stock_is_reserved");
}

#[test]
fn the_disagreement_goes_through_the_whole_loop() {
    whole_loop(Process, "disagree", "lose_reply", "payments_agree");
}

#[tokio::test]
async fn the_runtime_conforms() {
    assert_eq!(conforms(&app("compose_e2e", Process, "fixed")).await, ["replace"]);
}
