//! What a [`Conversation`](super::Conversation) tells the relay, and what the relay can ask of it.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::Effect;

/// One end of a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Side {
    /// The caller, which opened it.
    Client,
    /// The callee, which accepted it.
    Server,
}

impl Side {
    /// The opposite end.
    #[must_use]
    pub fn other(self) -> Self {
        match self {
            Self::Client => Self::Server,
            Self::Server => Self::Client,
        }
    }
}

/// A wire protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Protocol {
    /// HTTP/1.0 and 1.1.
    Http,
    /// HTTP/2.
    Http2,
    /// gRPC over HTTP/2.
    Grpc,
    /// PostgreSQL 3.
    Postgres,
    /// MySQL and MariaDB.
    Mysql,
    /// RESP 2 and 3.
    Redis,
    /// AMQP 0-9-1.
    Amqp,
    /// Kafka.
    Kafka,
    /// MongoDB.
    Mongodb,
    /// NATS, with JetStream.
    Nats,
    /// SMTP.
    Smtp,
    /// Anything else.
    Opaque,
}

impl Protocol {
    /// The name in reports and in the `calls` table.
    pub fn name(self) -> &'static str {
        match self {
            Self::Http => "http",
            Self::Http2 => "http2",
            Self::Grpc => "grpc",
            Self::Postgres => "postgres",
            Self::Mysql => "mysql",
            Self::Redis => "redis",
            Self::Amqp => "amqp",
            Self::Kafka => "kafka",
            Self::Mongodb => "mongodb",
            Self::Nats => "nats",
            Self::Smtp => "smtp",
            Self::Opaque => "opaque",
        }
    }
}

/// Tells apart the calls of one conversation. Later calls have greater ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CallId(pub(super) u64);

/// A request and its reply, or a message that travels alone.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Call {
    /// Its id within the conversation.
    pub id: CallId,
    /// What it was spoken in.
    pub protocol: Protocol,
    /// The shape without ids or values: `POST /orders/{id}`. It never changes after [`Event::Begin`].
    pub name: String,
    /// What tells calls of one name apart, without ids or values. It never changes after [`Event::Begin`].
    pub variant: Option<String>,
    /// Why its connection is not understood, if it is not.
    pub opaque_reason: Option<&'static str>,
    /// Why no network or driver would deliver it twice, or [`Tamper::Duplicate`] cannot.
    pub cannot_duplicate: Option<CannotTamper>,
    /// A short excerpt with values and without credentials. It can grow until [`Event::End`].
    pub detail: String,
    /// What it can change.
    pub effect: Effect,
    /// False for a message that the server pushed; that message counts as the reply.
    pub has_request: bool,
    /// False for a message that the protocol does not answer.
    pub has_reply: bool,
    /// The request waits for work to arrive.
    pub blocking: bool,
    /// The W3C trace id it carried, in lower-case hex.
    pub trace_id: Option<String>,
    /// The reply said that there was nothing. Known at [`Event::End`].
    pub empty: bool,
    /// The reply in a word, or `None` if none came. Known at [`Event::End`].
    pub status: Option<String>,
}

impl Call {
    /// A request that expects a reply. It gets its id when it begins.
    pub(super) fn new(protocol: Protocol, name: impl Into<String>, effect: Effect) -> Self {
        Self {
            id: CallId(0),
            protocol,
            name: name.into(),
            variant: None,
            opaque_reason: None,
            cannot_duplicate: Some(CannotTamper("the call is no request that could be delivered twice")),
            detail: String::new(),
            effect,
            has_request: true,
            has_reply: true,
            blocking: false,
            trace_id: None,
            empty: false,
            status: None,
        }
    }

    /// A message that the server sends unasked.
    pub(super) fn pushed(protocol: Protocol, name: impl Into<String>) -> Self {
        Self { has_request: false, status: Some("pushed".into()), ..Self::new(protocol, name, Effect::Write) }
    }
}

/// The next thing that happened in a conversation.
///
/// Each call gives `Begin`, its request's `Bytes`, `Reply`, its reply's `Bytes`, then `End`.
/// Calls can overlap, and a streaming request can go on after its reply has started.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    /// A call starts. The peer has been given nothing of it that it can act on.
    Begin(Call),
    /// A call's reply starts. The client has been given nothing of it that it can act on.
    /// The server is sure to have finished only at `End`. One AMQP confirm can answer several calls:
    /// each gets its `Reply`, and the bytes are part of the last.
    Reply {
        /// The call that is answered.
        call: CallId,
        /// The reply says that there is nothing, or nothing so far.
        empty: bool,
    },
    /// The next bytes of a reply that has started bring data. It can come many times for one call.
    Data(CallId),
    /// Messages have passed on a stream.
    Messages {
        /// The stream, or the call that opened a WebSocket.
        call: CallId,
        /// Never 0.
        count: usize,
    },
    /// The call that is about to end has opened a WebSocket, which lasts as long as the connection.
    WebSocket(CallId),
    /// The server has given the key by which another connection can cancel this one's requests.
    CancelKey(Bytes),
    /// The client asks to cancel the request of the connection that has this key.
    Cancel(Bytes),
    /// Bytes to write to `from.other()`. Those of one direction must be written in order, so
    /// holding some back means holding back all that follow.
    Bytes {
        /// The side they come from, or seem to.
        from: Side,
        /// The call they are part of. Heartbeats, for one, are part of none.
        call: Option<CallId>,
        /// Never empty.
        bytes: Bytes,
    },
    /// A call is over: all its bytes have been given out, or the connection ended first.
    End(Call),
    /// Carries out [`Tamper::Duplicate`] for HTTP. Open a second connection to the same server and
    /// write `bytes`. To know when it has been answered, frame that connection with a conversation
    /// of its own and wait for `End`. It comes just before the first request's `Reply`, and not at
    /// all if an HTTP/2 request turns out to be unfinished by then or too long.
    Resend {
        /// The call that is repeated.
        call: CallId,
        /// All that the second connection has to send.
        bytes: Bytes,
    },
    /// The client has begun a TLS handshake, and nothing more happens until
    /// [`Conversation::take_hello`](super::Conversation::take_hello).
    Tls(Upgrade),
    /// The client's login is tied to the certificate that it was shown.
    ChannelBinding,
    /// From here on the connection is not understood, and each turn is a call.
    Opaque {
        /// Why, in a few words that hold nothing from the wire.
        reason: &'static str,
    },
}

/// What leads up to a TLS handshake.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Upgrade {
    /// Nothing: the connection starts with it.
    Direct,
    /// A request for encryption, and its answer.
    Postgres,
    /// The server's greeting, and a request for encryption.
    Mysql,
    /// The server's greeting.
    Nats,
    /// `STARTTLS`, and all before it.
    Smtp,
}

impl Upgrade {
    /// Why the rest is opaque, if nobody opens it.
    pub fn reason(self) -> &'static str {
        match self {
            Self::Direct => "it is encrypted with TLS",
            Self::Postgres => "PostgreSQL turned on encryption",
            Self::Mysql => "MySQL turned on TLS",
            Self::Nats => "NATS turned on TLS",
            Self::Smtp => "SMTP turned on TLS",
        }
    }
}

/// A change to a call that takes knowledge of its protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tamper {
    /// The server does not act, and the client gets a protocol-level failure.
    Error,
    /// Nothing lasts on the server, and the client is told that it succeeded.
    Swallow,
    /// The server gets the request twice, and the client gets the first reply.
    Duplicate,
}

/// Why a call cannot be tampered with. The call goes on unchanged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct CannotTamper(pub(super) &'static str);
