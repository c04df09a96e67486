//! The runtime for plain processes, in real namespaces.
#![cfg(target_os = "linux")]
#![expect(clippy::unwrap_used, reason = "helpers fail the test that calls them")]

mod files;
#[path = "../peers/mod.rs"]
mod peers;
mod side_channels;
mod support;
