//! Programs that follow the manual of 0.1.0. They only have to compile, and are never edited.
#![allow(dead_code, reason = "nothing runs them")]

mod adapter;
mod harness;
mod names;
