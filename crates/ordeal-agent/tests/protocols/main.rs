//! The framers, on conversations that were written as examples or recorded from real clients.
//! `docs/design/protocols.md` says how to add one and how to fuzz for longer.

#![cfg(test)]

mod calls;
mod credentials;
mod escape;
mod examples;
mod fuzz;
mod heap;
mod limits;
mod player;
mod polls;
mod splits;
mod transcript;
mod variants;
