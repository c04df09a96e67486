//! A power cut for one service, without any change to its container.
//!
//! The tracer runs in the service's process namespace and follows its system calls. Before each write to a file it
//! keeps what the write replaces, and a sync drops that. At the cut it stops every thread and puts the rest back.
//! It prints one line of JSON when it follows them all, cuts when it reads a line, and then prints the [`Loss`].

#[cfg(target_os = "linux")]
mod files;
#[cfg(target_os = "linux")]
mod ptrace;
#[cfg(target_os = "linux")]
mod syscall;
#[cfg(target_os = "linux")]
pub(crate) mod tracer;
#[cfg(target_os = "linux")]
mod unsynced;

use serde::{Deserialize, Serialize};

/// Where the service has its file systems, beside the root. Files on any other, such as a tmpfs, are left alone.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Mounts {
    /// Volumes that only it writes.
    pub own: Vec<String>,
    /// Volumes that another service may write too.
    pub shared: Vec<String>,
    /// Files of the host, which are never changed.
    pub host: Vec<String>,
}

/// What a cut did.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Loss {
    /// The files that lost something.
    pub files: Vec<String>,
    /// How many bytes they lost in all.
    pub bytes: u64,
    /// Why some unsynced write may have survived.
    pub doubt: Option<String>,
}
