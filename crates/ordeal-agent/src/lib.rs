//! The proxy and packet rules that Ordeal runs beside each service.

mod control;
mod error;
mod fault;
pub mod launch;
mod observed;
pub mod protocol;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use control::{Gateway, Instance, Tunnel};
pub use error::Error;
pub use fault::{Action, Aim, CallAction, Direction, Fault, FaultId, Hit, Outcome, Release};
pub use launch::{Launch, Token};
pub use observed::{Call, Effect, Observed};

/// Runs the agent until it is killed. `args` are those of a [`Launch`], without the program's name.
pub fn run(args: impl IntoIterator<Item = String>) -> Result<(), Error> {
    Err(Error::Invalid(format!("this build has no role {:?}", args.into_iter().next())))
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
