//! Notices data that services pass to each other where no fault can be placed: through files, Unix sockets
//! and loopback. `docs/design/seal.md` states the rules.

#[cfg(target_os = "linux")]
mod handovers;
#[cfg(target_os = "linux")]
pub(crate) mod ports;
#[cfg(target_os = "linux")]
pub(crate) mod unix;
#[cfg(target_os = "linux")]
pub(crate) mod watcher;

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// A folder that several services can reach, and one of them can write.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SharedFolder {
    /// Where the agent finds it.
    pub path: PathBuf,
    /// How many services reach it.
    pub services: usize,
    /// It is shared for its data, unlike the folder with the code, where services also keep files of their own.
    pub is_for_data: bool,
    /// Some service connects to its sockets without a trace, as through a read-only mount.
    pub hides_connections: bool,
}

/// Asks a gateway what has passed since the last time. Watching begins with the first after a reset.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Survey {
    /// The folders to watch.
    pub folders: Vec<SharedFolder>,
    /// The instances whose network other services use too.
    pub shared_networks: Vec<String>,
    /// From now on, what is read or connected to at or below these paths is Ordeal's own doing.
    pub muted: Vec<PathBuf>,
    /// Ordeal leaves the app alone until the answer comes, so the agent may wait to see who takes a new file.
    pub may_wait: bool,
}

/// What data passes through.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Medium {
    /// The files of a folder.
    Folder(PathBuf),
    /// A Unix socket with a path.
    Socket(PathBuf),
    /// A named pipe.
    Pipe(PathBuf),
    /// A Unix socket with an abstract name.
    Abstract(String),
    /// A port on loopback.
    Port(u16),
    /// TCP, where it cannot be told which of the services that share a network is at one end.
    UnknownEnd,
}

/// The use of one medium since the last survey.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sighting {
    /// What was used.
    pub medium: Medium,
    /// How many writes, connections or packets there were.
    pub uses: u64,
    /// Data may be passing that nothing counts.
    pub is_uncounted: bool,
    /// The instance in whose network it is, if it is in one and there are several.
    pub network: Option<String>,
    /// The services that were seen at its ends, the server last. Empty if that cannot be seen.
    pub services: Vec<String>,
}

impl Sighting {
    pub(crate) fn counted(medium: Medium, uses: u64) -> Self {
        Self { medium, uses, is_uncounted: false, network: None, services: Vec::new() }
    }

    pub(crate) fn uncounted(medium: Medium) -> Self {
        Self { is_uncounted: true, ..Self::counted(medium, 0) }
    }
}
