//! The control protocol, spoken by the runner to the gateway and by the gateway to the holders.

mod client;
pub mod inquiry;
pub(crate) mod message;
pub(crate) mod pool;
pub(crate) mod server;
mod tunnel;
pub(crate) mod wire;

pub use client::Gateway;
pub use message::{Instance, Member, Seal, SocketFolder};
pub use tunnel::Tunnel;
