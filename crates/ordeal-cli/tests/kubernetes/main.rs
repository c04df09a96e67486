//! The binary on a real cluster. `cargo xtask test --kubernetes` starts one and runs these.
#![allow(clippy::unwrap_used, reason = "a test may panic")]

mod attached;
mod chaos_mesh;
mod cluster;
mod context;
mod defects;
mod guards;
mod job;
#[path = "../support/runners.rs"]
mod runners;
mod seal;
mod stand_in;
mod suite;
#[path = "../support/mod.rs"]
mod support;
mod throwaway;
