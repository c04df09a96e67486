//! Invariants and stories, through the public interface and a real SQLite.
#![allow(clippy::unwrap_used)]

mod cache;
mod edits;
mod guards;
mod mistakes;
mod recipes;
mod sql;
mod stories;
mod support;
mod templates;
