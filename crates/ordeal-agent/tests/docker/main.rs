//! The gateway and the holder in containers. Needs a Docker engine, `rustc` and a static `/bin/busybox`.

#![cfg(test)]

mod gateway;
mod holder;
#[expect(dead_code, reason = "it is a program of its own, and is named here so that it is linted")]
mod puppet;
mod stack;
