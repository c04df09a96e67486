//! The Compose runtime on a real engine.
#![expect(clippy::unwrap_used, reason = "helpers fail the test that calls them")]

mod calls;
mod cleanup;
mod evidence;
mod failures;
mod faults;
mod isolation;
#[path = "../peers/mod.rs"]
mod peers;
mod power;
mod priming;
mod project;
mod pulls;
mod side_channels;
mod startup;
mod support;
