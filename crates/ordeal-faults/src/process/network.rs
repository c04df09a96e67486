//! The network and the files of one copy: sealed namespaces, or with `allow = ["*"]` this machine's.
#![cfg_attr(not(target_os = "linux"), allow(unused_variables, reason = "only Linux has a sealed network"))]

use std::fs::File;
use std::io;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use ordeal_agent::inquiry::Link;
use ordeal_agent::{Blocked, Sighting};
use ordeal_core::config::OutsideConfig;
use rustix::fs::{Mode, OFlags};
use tokio::net::{TcpListener, TcpStream};
use tokio::process::Command;

use crate::agent::{cannot_seal, seal};
use crate::links::Links;
use crate::{RuntimeError, loopback};

pub(super) enum Network {
    Open,
    #[cfg(target_os = "linux")]
    Sealed(Box<ordeal_agent::Sandbox>),
}

impl Network {
    /// `census` lists the processes of each service, to say whose a blocked call was.
    pub(super) fn new(
        outside: &OutsideConfig,
        links: &Links,
        census: impl Fn() -> Vec<(String, Vec<i32>)> + Send + Sync + 'static,
        stand_in: impl Fn(TcpStream, Link) + Send + Sync + 'static,
    ) -> Result<Self, RuntimeError> {
        let Some(seal) = seal(outside, links) else { return Ok(Self::Open) };
        #[cfg(target_os = "linux")]
        {
            let start = |agent: PathBuf| {
                ordeal_agent::Sandbox::start(&agent, seal, Box::new(census), Box::new(stand_in))
            };
            let sandbox = crate::agent_image::program().and_then(start);
            sandbox.map(|sandbox| Self::Sealed(Box::new(sandbox))).map_err(cannot_confine)
        }
        #[cfg(not(target_os = "linux"))]
        {
            drop((seal, census, stand_in));
            Err(cannot_confine("only Linux gives processes a network of their own"))
        }
    }

    /// Drops what the processes have written outside the copy's folder, which is now `folder`.
    pub(super) fn renew(
        &self,
        outside: &OutsideConfig,
        root: &Path,
        directories: Vec<PathBuf>,
        folder: &Path,
    ) -> Result<(), RuntimeError> {
        match self {
            Self::Open => Ok(()),
            #[cfg(target_os = "linux")]
            Self::Sealed(sandbox) => {
                let directories: Vec<PathBuf> = directories.into_iter().chain([root.to_owned()]).collect();
                let allowed: Vec<_> = outside.mounts.iter().map(|path| root.join(path)).collect();
                sandbox.renew(folder, &directories, &allowed).map_err(|cause| {
                    RuntimeError::Invalid(format!(
                        "the app was not started, since Ordeal cannot keep it from changing your real files here: \
                         {cause}. That needs Linux 5.12 or later, with overlayfs.\n\
                         If it may write and delete whatever you can, and use this machine's sockets, add this to \
                         the configuration:\n  [outside]\n  {}",
                        outside.allowing(["/".to_owned()])
                    ))
                })
            }
        }
    }

    /// The folder that shows what the processes have as `/`.
    pub(super) fn root(&self) -> PathBuf {
        match self {
            Self::Open => "/".into(),
            #[cfg(target_os = "linux")]
            Self::Sealed(sandbox) => sandbox.root(),
        }
    }

    /// Opens a file as the processes would find it. It does not wait for the writer of a pipe.
    pub(super) fn open(&self, path: &Path) -> io::Result<File> {
        match self {
            Self::Open => Ok(rustix::fs::open(
                path,
                OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC,
                Mode::empty(),
            )?
            .into()),
            #[cfg(target_os = "linux")]
            Self::Sealed(sandbox) => sandbox.open(path),
        }
    }

    /// The folders that hold what the processes have changed in their directories.
    pub(super) fn changes(&self) -> Vec<PathBuf> {
        match self {
            Self::Open => Vec::new(),
            #[cfg(target_os = "linux")]
            Self::Sealed(sandbox) => sandbox.changes(),
        }
    }

    /// What has passed by side channels since the last time, outside the `private` folders of the services.
    pub(super) async fn survey(&self, services: usize, private: Vec<PathBuf>) -> io::Result<Vec<Sighting>> {
        match self {
            Self::Open => Ok(Vec::new()),
            #[cfg(target_os = "linux")]
            Self::Sealed(sandbox) => sandbox.survey(services, private).await,
        }
    }

    /// Until the result is dropped, what is read is Ordeal's own doing.
    pub(super) fn mute(&self) -> Option<Box<dyn Send + '_>> {
        match self {
            Self::Open => None,
            #[cfg(target_os = "linux")]
            Self::Sealed(sandbox) => Some(Box::new(sandbox.mute())),
        }
    }

    pub(super) fn is_sealed(&self) -> bool {
        !matches!(self, Self::Open)
    }

    pub(super) fn confine(&self, command: &mut Command) {
        match self {
            Self::Open => {}
            #[cfg(target_os = "linux")]
            Self::Sealed(sandbox) => sandbox.confine(command.as_std_mut()),
        }
    }

    /// Says that a process is going to listen on this port.
    pub(super) fn claim(&self, port: u16) {
        match self {
            Self::Open => {}
            #[cfg(target_os = "linux")]
            Self::Sealed(sandbox) => sandbox.claim(port),
        }
    }

    pub(super) fn listen(&self) -> io::Result<TcpListener> {
        match self {
            Self::Open => loopback::listen(),
            #[cfg(target_os = "linux")]
            Self::Sealed(sandbox) => sandbox.listen(),
        }
    }

    pub(super) async fn connect(&self, address: SocketAddr) -> io::Result<TcpStream> {
        match self {
            Self::Open => TcpStream::connect(address).await,
            #[cfg(target_os = "linux")]
            Self::Sealed(sandbox) => sandbox.connect(address).await,
        }
    }

    pub(super) fn take_blocked(&self) -> Vec<Blocked> {
        match self {
            Self::Open => Vec::new(),
            #[cfg(target_os = "linux")]
            Self::Sealed(sandbox) => sandbox.take_blocked(),
        }
    }
}

fn cannot_confine(cause: impl std::fmt::Display) -> RuntimeError {
    cannot_seal(format_args!("{cause}. Nor can it keep it from changing your real files"))
}
