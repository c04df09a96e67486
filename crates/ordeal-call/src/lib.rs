//! A call between two services, as Ordeal's agent reports it and its engine reads it.
//!
//! The agent is copied into containers and has to stay small, so it shares these types without the rest of
//! `ordeal-core`. Other programs take them from there.

mod call;
mod fault;
mod time;

pub use call::{Call, Effect};
pub use fault::{Direction, Firing};
pub use time::Timestamp;
