//! Runs commands on a MongoDB server. The official driver cannot take a connection that is already open.

use std::io;

use bson::spec::BinarySubtype;
use bson::{Binary, Document, doc};
use rsasl::prelude::{Mechname, SASLClient, SASLConfig};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::collect::failure::Failure;
use crate::collect::server::Server;
use crate::collect::{Access, Stream};

const OP_MSG: u32 = 2013;
const MECHANISM: &str = "SCRAM-SHA-256";
const LARGEST_MESSAGE: u32 = 48_000_000;
/// The header after its length, the flags, and the kind of section.
const BEFORE_BODY: usize = 17;

pub(super) struct Connection(Box<dyn Stream>);

impl Connection {
    pub(super) async fn open(server: &Server, access: &dyn Access) -> Result<Self, Failure> {
        let mut connection = Self(server.connect_as_asked(access).await?);
        if !server.user.is_empty() {
            connection.log_in(server).await?;
        }
        Ok(connection)
    }

    async fn log_in(&mut self, server: &Server) -> Result<(), Failure> {
        let source = server.parameters.get("authSource").unwrap_or(&server.database);
        let source = if source.is_empty() { "admin" } else { source };
        let config = SASLConfig::with_credentials(None, server.user.clone(), server.password.clone())
            .map_err(broken)?;
        let mechanism = Mechname::parse(MECHANISM.as_bytes()).map_err(broken)?;
        let mut session = SASLClient::new(config).start_suggested(&[mechanism]).map_err(broken)?;
        let mut command =
            doc! { "saslStart": 1, "mechanism": MECHANISM, "options": { "skipEmptyExchange": true } };
        let mut challenge: Option<Vec<u8>> = None;
        loop {
            let mut bytes = Vec::new();
            if session.step(challenge.as_deref(), &mut bytes).map_err(broken)?.is_finished() {
                return Ok(());
            }
            command.insert("payload", Binary { subtype: BinarySubtype::Generic, bytes });
            let reply = self.run(source, command).await?;
            challenge = Some(reply.get_binary_generic("payload").map_err(broken)?.clone());
            command = doc! { "saslContinue": 1, "conversationId": reply.get("conversationId").cloned() };
        }
    }

    pub(super) async fn run(&mut self, database: &str, mut command: Document) -> Result<Document, Failure> {
        command.insert("$db", database);
        let reply = self.exchange(&command.to_vec().map_err(broken)?).await.map_err(broken)?;
        let reply = Document::from_reader(reply.get(BEFORE_BODY..).unwrap_or_default()).map_err(broken)?;
        let Ok(message) = reply.get_str("errmsg") else { return Ok(reply) };
        let said = format!("MongoDB says: {}", message.trim_end_matches('.'));
        Err(match reply.get_i32("code") {
            Ok(18) => {
                Failure::misconfigured(format!("{said}; a root user needs `?authSource=admin` in the URL"))
            }
            // Not authorised, an invalid name, and a user without SCRAM-SHA-256.
            Ok(13 | 73 | 334) => Failure::misconfigured(said),
            _ => Failure::new(said),
        })
    }

    async fn exchange(&mut self, body: &[u8]) -> io::Result<Vec<u8>> {
        let header = [(4 + BEFORE_BODY + body.len()) as u32, 1, 0, OP_MSG, 0].map(u32::to_le_bytes);
        self.0.write_all(&[header.as_flattened(), &[0], body].concat()).await?;
        self.0.flush().await?;
        let len = self.0.read_u32_le().await?.checked_sub(4).filter(|len| *len < LARGEST_MESSAGE);
        let mut reply = vec![0; len.ok_or_else(|| io::Error::other("its answer is not MongoDB's"))? as usize];
        self.0.read_exact(&mut reply).await.map(|_| reply)
    }
}

pub(super) fn broken(error: impl std::fmt::Display) -> Failure {
    Failure::new(format!("the connection to MongoDB failed: {error}"))
}
