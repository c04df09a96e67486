//! The binary on a real engine. These need `cargo xtask images`, and never skip.
#![allow(clippy::unwrap_used, reason = "a test may panic")]

mod beside;
mod defects;
mod embedding;
mod engines;
mod init;
mod learn;
mod links;
mod outside;
mod python;
mod regressions;
#[path = "../support/runners.rs"]
mod runners;
mod shop;
mod snapshot;
mod suite;
#[path = "../support/mod.rs"]
mod support;
mod tap;
mod trouble;
mod watched;
