//! The relay and each of its faults, between real sockets on loopback.

#![cfg(test)]

mod call_faults;
mod link_faults;
mod rig;
mod transparency;
