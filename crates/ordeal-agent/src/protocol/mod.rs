//! Splits the bytes of a connection into named calls, without doing any I/O.
//!
//! Give a [`Conversation`] what each side sends, and write out the [`Event::Bytes`] it returns, in
//! order. Unless [`Conversation::tamper`] is used, those are exactly the bytes that went in.
//! `docs/design/protocols.md` says how each protocol's calls are named.
//!
//! ```
//! use ordeal_agent::protocol::{Conversation, Event, Samples, Side};
//!
//! let mut conversation = Conversation::new(Samples::default());
//! conversation.receive(Side::Client, b"\x00hello");
//! let mut for_server = Vec::new();
//! while let Some(event) = conversation.next_event() {
//!     if let Event::Bytes { from: Side::Client, bytes, .. } = event {
//!         for_server.extend_from_slice(&bytes);
//!     }
//! }
//! assert_eq!(for_server, b"\x00hello");
//! ```

mod amqp;
mod compression;
mod conversation;
mod detect;
mod digest;
mod event;
mod excerpt;
mod framer;
mod http;
mod http1;
mod http2;
mod kafka;
mod messages;
mod mongodb;
mod mysql;
mod nats;
mod opaque;
mod postgres;
mod reader;
mod redis;
mod samples;
mod script;
mod shape;
mod smtp;
mod sql;
mod websocket;

pub use conversation::{Conversation, PATIENCE};
pub use event::{Call, CallId, CannotTamper, Event, Protocol, Side, Tamper, Upgrade};
pub use samples::Samples;
pub use shape::has_id;

use crate::Effect;
