//! The relay and each of its faults, between real sockets on loopback.

#![cfg(test)]

mod call_faults;
mod delay;
mod link_faults;
mod open_calls;
mod rig;
mod transparency;
