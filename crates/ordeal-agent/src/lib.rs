//! The proxy and packet rules that Ordeal runs beside each service.
//!
//! A runner starts the agent in containers as a [`Launch`] describes and controls them all through a
//! [`Gateway`]. A runtime without containers uses a [`Relay`] in its own process. `docs/design/agent.md`
//! says how both work.
//!
//! This crate is a part of Ordeal itself. Nothing in it is kept from one release to the next.
// Elsewhere, only the client and the relay are built.
#![cfg_attr(not(target_os = "linux"), allow(dead_code))]

pub mod bridge;
mod control;
mod error;
mod fault;
#[cfg(target_os = "linux")]
mod gateway;
#[cfg(target_os = "linux")]
mod holder;
pub mod keys;
pub mod launch;
#[cfg(unix)]
pub mod mirror;
mod observed;
#[cfg(target_os = "linux")]
mod packets;
mod power;
mod proof;
pub mod protocol;
mod relay;
#[cfg(target_os = "linux")]
mod role;
#[cfg(target_os = "linux")]
mod sandbox;
#[cfg(target_os = "linux")]
mod seal;
#[cfg(target_os = "linux")]
mod shared;
mod side;
mod socket;
pub mod witness;

pub use ordeal_call::{Call, Direction, Effect, Firing, Timestamp};

pub use control::{Gateway, Instance, Member, Seal, SocketFolder, Tunnel, inquiry};
pub use error::Error;
pub use fault::{Action, Aim, CallAction, Fault, FaultId, Hit, Release, Signal};
pub use launch::{Launch, Token};
pub use observed::{Blocked, Observed, OpenCall, Segment};
pub use power::{Loss, Mounts};
pub use relay::{Edge, Relay};
#[cfg(target_os = "linux")]
pub use sandbox::{Census, Muted, Sandbox, StandIn};
pub use side::{Medium, SharedFolder, Sighting, Survey};

/// Runs the agent until it is stopped. `args` are those of a [`Launch`], without the program's name.
pub fn run(args: impl IntoIterator<Item = String>) -> Result<(), Error> {
    let args: Vec<String> = args.into_iter().collect();
    #[cfg(target_os = "linux")]
    return role::run(&args.iter().map(String::as_str).collect::<Vec<_>>());
    #[cfg(not(target_os = "linux"))]
    Err(Error::Invalid(format!("`ordeal-agent {}` runs only on Linux", args.join(" "))))
}
