//! The network of one copy: a sealed namespace, or with `allow = ["*"]` this machine's.

use std::io;
use std::net::SocketAddr;

use ordeal_agent::Blocked;
use tokio::net::{TcpListener, TcpStream};
use tokio::process::Command;

use super::Recipe;
use crate::agent::{cannot_seal, seal};
use crate::{RuntimeError, loopback};

pub(super) enum Network {
    Open,
    #[cfg(target_os = "linux")]
    Sealed(ordeal_agent::Sandbox),
}

impl Network {
    /// `census` lists the processes of each service, to say whose a blocked call was.
    pub(super) fn new(
        recipe: &Recipe,
        census: impl Fn() -> Vec<(String, Vec<i32>)> + Send + Sync + 'static,
    ) -> Result<Self, RuntimeError> {
        let Some(seal) = seal(&recipe.outside) else { return Ok(Self::Open) };
        #[cfg(target_os = "linux")]
        {
            let sockets: Vec<_> =
                recipe.outside.mounts.iter().map(|path| recipe.directory.join(path)).collect();
            let sandbox = crate::agent_image::with_program(|agent| {
                ordeal_agent::Sandbox::start(
                    agent,
                    seal,
                    &sockets,
                    super::private_folder()?.path(),
                    Box::new(census),
                )
            });
            sandbox.map(Self::Sealed).map_err(cannot_seal)
        }
        #[cfg(not(target_os = "linux"))]
        {
            drop((seal, census));
            Err(cannot_seal("only Linux gives processes a network of their own"))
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
