//! Sends requests to one broker.

use std::io;

use bytes::{Bytes, BytesMut};
use kafka_protocol::messages::{ApiKey, RequestHeader, ResponseHeader};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::collect::failure::Failure;
use crate::collect::server::Server;
use crate::collect::{Access, Stream};

const LARGEST_MESSAGE: u32 = 256 << 20;

pub(super) struct Connection(Box<dyn Stream>);

impl Connection {
    pub(super) async fn open(server: &Server, access: &dyn Access) -> Result<Self, Failure> {
        server.connect_as_asked(access).await.map(Self)
    }

    pub(super) async fn ask<Q, R>(&mut self, (key, version): (ApiKey, i16), request: Q) -> Result<R, Failure>
    where
        Q: Encodable + HeaderVersion,
        R: Decodable + HeaderVersion,
    {
        let header =
            RequestHeader::default().with_request_api_key(key as i16).with_request_api_version(version);
        let mut bytes = BytesMut::new();
        header
            .with_client_id(Some("ordeal".into()))
            .encode(&mut bytes, Q::header_version(version))
            .map_err(broken)?;
        request.encode(&mut bytes, version).map_err(broken)?;
        let mut reply = self.exchange(&bytes).await.map_err(broken)?;
        ResponseHeader::decode(&mut reply, R::header_version(version)).map_err(broken)?;
        R::decode(&mut reply, version).map_err(broken)
    }

    async fn exchange(&mut self, request: &[u8]) -> io::Result<Bytes> {
        self.0.write_all(&[&(request.len() as u32).to_be_bytes(), request].concat()).await?;
        self.0.flush().await?;
        let len = Some(self.0.read_u32().await?).filter(|len| *len < LARGEST_MESSAGE);
        let mut reply = vec![0; len.ok_or_else(|| io::Error::other("its answer is not Kafka's"))? as usize];
        self.0.read_exact(&mut reply).await.map(|_| reply.into())
    }
}

pub(super) fn broken(error: impl std::fmt::Display) -> Failure {
    Failure::new(format!("the connection to Kafka failed: {error}"))
}
