//! Requests over reused connections, one at a time on each.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::net::TcpStream;

use super::message::{Hello, VERSION};
use super::wire;
use crate::{Error, Token};

const MAX_IDLE: usize = 8;

#[derive(Debug)]
pub(crate) struct Pool {
    /// Who answers, for error messages.
    name: String,
    address: SocketAddr,
    token: Token,
    idle: Mutex<Vec<TcpStream>>,
}

impl Pool {
    pub(crate) fn new(name: impl Into<String>, address: SocketAddr, token: Token) -> Self {
        Self { name: name.into(), address, token, idle: Mutex::default() }
    }

    /// Asks, and waits for as long as it takes. Dropping the future withdraws the request.
    pub(crate) async fn wait<T: DeserializeOwned>(&self, request: &impl Serialize) -> Result<T, Error> {
        let (answer, stream) = self.take_over(request).await?;
        let mut idle = self.idle.lock();
        if idle.len() < MAX_IDLE {
            idle.push(stream);
        }
        Ok(answer)
    }

    pub(crate) async fn ask<T: DeserializeOwned>(
        &self,
        request: &impl Serialize,
        within: Duration,
    ) -> Result<T, Error> {
        tokio::time::timeout(within, self.wait(request))
            .await
            .unwrap_or_else(|_| Err(self.lost(format_args!("no answer in {} s", within.as_secs()))))
    }

    /// Asks, and keeps the connection for what follows the answer.
    pub(crate) async fn take_over<T: DeserializeOwned>(
        &self,
        request: &impl Serialize,
    ) -> Result<(T, TcpStream), Error> {
        let exchange = async {
            let mut stream = self.connection().await?;
            wire::send(&mut stream, request).await?;
            let answer: Result<T, Error> = wire::receive(&mut stream).await?;
            io::Result::Ok(answer.map(|answer| (answer, stream)))
        };
        exchange.await.map_err(|cause| self.lost(cause))?
    }

    async fn connection(&self) -> io::Result<TcpStream> {
        let idle = self.idle.lock().pop();
        if let Some(stream) = idle {
            return Ok(stream);
        }
        let mut stream = TcpStream::connect(self.address).await?;
        stream.set_nodelay(true)?;
        wire::send(&mut stream, &Hello { version: VERSION, token: self.token.clone() }).await?;
        Ok(stream)
    }

    fn lost(&self, cause: impl std::fmt::Display) -> Error {
        Error::failed(format!("reach {}", self.name), cause)
    }

    /// Repeats a request until the agent, which may still be starting, answers it.
    pub(crate) async fn ask_until_up<T: DeserializeOwned>(
        &self,
        request: &impl Serialize,
        within: Duration,
    ) -> Result<(T, TcpStream), Error> {
        let deadline = tokio::time::Instant::now() + within;
        let not_up = format!("reach {}", self.name);
        let mut last = self.lost(format_args!("no answer in {} s", within.as_secs()));
        while let Ok(answer) = tokio::time::timeout_at(deadline, self.take_over(request)).await {
            match answer {
                Err(Error::Failed { action, cause }) if action == not_up => last = self.lost(cause),
                answer => return answer,
            }
            if tokio::time::Instant::now() >= deadline {
                break;
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        Err(last)
    }
}
