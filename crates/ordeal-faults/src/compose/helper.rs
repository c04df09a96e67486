//! A container of the agent's that joins the processes of a service, and answers in lines of JSON.

use std::io;
use std::pin::Pin;
use std::time::Duration;

use bollard::errors::Error;
use bollard::models::HostConfig;
use futures_util::TryStreamExt;
use ordeal_agent::Launch;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::Mutex;
use tokio_util::io::StreamReader;

use super::agent;
use super::scope::Scope;

const ANSWERS_WITHIN: Duration = Duration::from_secs(60);

/// It ends when it is dropped, or with its service.
pub(super) struct Helper {
    input: Pin<Box<dyn AsyncWrite + Send>>,
    output: Pin<Box<dyn AsyncBufRead + Send>>,
}

impl Helper {
    /// With `joins_network` it is in the service's network too, and otherwise in none.
    pub(super) async fn start(
        scope: &Scope,
        agent_image: &str,
        (instance, container): (&str, &str),
        launch: Launch,
        joins_network: bool,
    ) -> Result<Self, Error> {
        let name =
            format!("{}{}-{}", launch.args[0], crate::random_hex(8).map_err(io::Error::other)?, instance);
        let service = Some(format!("container:{container}"));
        let mut body = agent::with_input(HostConfig { pid_mode: service.clone(), ..Default::default() });
        if joins_network {
            (body.network_disabled, body.host_config.get_or_insert_default().network_mode) = (None, service);
        }
        let mut body = agent::container(agent_image, launch, body);
        // An answer may be a private key, which the engine must not write to a log.
        body.host_config.get_or_insert_default().log_config = None;
        let (_, attached) = agent::start_attached(scope, &name, body).await?;
        let output = attached.output.map_ok(|chunk| chunk.into_bytes()).map_err(io::Error::other);
        Ok(Self { input: attached.input, output: Box::pin(StreamReader::new(output)) })
    }

    pub(super) async fn ask<T: DeserializeOwned>(&mut self, line: &str) -> io::Result<T> {
        self.input.write_all(format!("{line}\n").as_bytes()).await?;
        self.input.flush().await?;
        self.answer().await
    }

    pub(super) async fn answer<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        let mut line = String::new();
        match tokio::time::timeout(ANSWERS_WITHIN, self.output.read_line(&mut line)).await?? {
            0 => Err(io::Error::other("the agent ended")),
            _ => Ok(serde_json::from_str(&line)?),
        }
    }
}

/// The error says why there is none.
pub(super) type Tracing = Mutex<Result<Helper, String>>;

/// The life of its instance that a witness was started in, and the witness if it did start.
pub(super) type Witness = tokio::sync::Mutex<(u32, Option<Helper>)>;
