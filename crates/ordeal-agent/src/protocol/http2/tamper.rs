//! Answers a stream in the server's place, or copies it for a second connection.

use std::collections::{BTreeMap, BTreeSet};

use super::frame::{self, DATA, END_STREAM, Fields, Frame, PREFACE, SETTINGS, WINDOW_UPDATE};
use super::stream::{EMPTY_MESSAGE, Stream};
use crate::protocol::framer::{INJECTED, NOT_A_WRITE};
use crate::protocol::reader::Reader;
use crate::protocol::samples::Sample;
use crate::protocol::script::Script;
use crate::protocol::{CallId, CannotTamper, Effect, Side, Tamper, http};

/// How much a new connection may send before the server grants more.
const FIRST_WINDOW: usize = 65_535;

/// An HPACK instruction to empty the table, which is right whatever size the server has asked for.
const NO_TABLE: &[u8] = &[0x20];

/// A request as stream 1 of a new connection.
pub(super) struct Duplicate {
    frames: Vec<u8>,
    data: usize,
    is_complete: bool,
}

impl Duplicate {
    pub(super) fn new(fields: &Fields, ends_stream: bool) -> Self {
        Self { frames: fields.encode(1, &[], ends_stream), data: 0, is_complete: ends_stream }
    }

    pub(super) fn is_too_long(head: &Fields) -> bool {
        head.number("content-length").is_some_and(|len| len > FIRST_WINDOW)
    }

    /// Adds a frame of the request, or gives up.
    pub(super) fn with(mut self, frame: &Frame<'_>) -> Option<Self> {
        let data = frame.content().filter(|_| frame.kind == DATA && frame.is_whole() && !self.is_complete)?;
        self.data += data.len();
        self.frames.extend(frame::encode_data(1, data));
        if frame.ends_stream() {
            self.is_complete = true;
            self.frames.extend(frame::encode(DATA, END_STREAM, 1, &[]));
        }
        (self.data <= FIRST_WINDOW).then_some(self)
    }

    pub(super) fn into_connection(self) -> Option<Vec<u8>> {
        // Nobody will grant the server more room for its reply, so it gets plenty at the start.
        const ROOM: usize = 1 << 30;
        let stream_window = [&[0, 4][..], &(ROOM as u32).to_be_bytes()].concat();
        let settings = frame::encode(SETTINGS, 0, 0, &stream_window);
        self.is_complete.then(|| [PREFACE, &settings, &frame::window_update(0, ROOM), &self.frames].concat())
    }
}

/// The streams that the server never saw, and what must be done to hide that from both ends.
#[derive(Default)]
pub(super) struct Intercepted {
    streams: BTreeSet<u32>,
    /// Replies that wait for the server's settings, which must be the first thing that the client gets.
    unsent: Vec<(CallId, bool, Vec<u8>)>,
    /// Data that we sent, for which the client's credit must not reach the server.
    debt: usize,
    /// Data that we dropped, for which the client is yet to get credit: by stream, and under 0 for the
    /// connection. Some clients read no reply until they have sent their whole request.
    credit: BTreeMap<u32, usize>,
}

impl Intercepted {
    /// Drops the request that was just planned, and makes up its reply.
    pub(super) fn add(
        &mut self,
        id: u32,
        stream: &Stream,
        how: Tamper,
        script: &mut Script,
    ) -> Result<(), CannotTamper> {
        let call = stream.call;
        if how == Tamper::Swallow && script.call(call).is_none_or(|call| call.effect != Effect::Write) {
            return Err(NOT_A_WRITE);
        }
        if self.streams.len() >= 1024 {
            return Err(CannotTamper("1,024 calls of this connection have been intercepted already"));
        }
        let grpc = |body: &[u8]| Sample {
            status: 200,
            headers: vec![("content-type", b"application/grpc".into())],
            body: body.into(),
        };
        let reply = match (how, stream.is_grpc) {
            (Tamper::Error, true) => grpc(&[]),
            (Tamper::Error, false) => Sample { body: Vec::new(), ..http::unavailable() },
            (_, true) => http::recall(script, call).unwrap_or_else(|| grpc(&EMPTY_MESSAGE)),
            (_, false) => http::recall(script, call).unwrap_or_else(http::bare_success),
        };
        let mut head = Fields::default();
        head.add(":status", reply.status.to_string());
        reply.headers.iter().for_each(|(name, value)| head.add(name, value));
        let mut empty = false;
        let frames = match (how, stream.is_grpc) {
            (Tamper::Error, true) => {
                script.outcome(call, "UNAVAILABLE", empty);
                head.add("grpc-status", "14");
                head.add("grpc-message", INJECTED);
                vec![head.encode(id, &[], true)]
            }
            (_, true) => {
                empty = reply.body == EMPTY_MESSAGE;
                script.outcome(call, "OK", empty);
                let mut trailers = Fields::default();
                trailers.add("grpc-status", "0");
                vec![
                    head.encode(id, &[], false),
                    frame::encode_data(id, &reply.body),
                    trailers.encode(id, &[], true),
                ]
            }
            (_, false) => {
                empty = http::record_reply(script, call, reply.status, Some(&reply.body));
                let end = frame::encode(DATA, END_STREAM, id, &[]);
                vec![head.encode(id, &[], false), frame::encode_data(id, &reply.body), end]
            }
        };
        script.discard_request();
        self.streams.insert(id);
        self.debt += reply.body.len();
        self.unsent.push((call, empty, frames.concat()));
        Ok(())
    }

    /// Sends the client what it is owed, once the server has spoken.
    pub(super) fn answer(&mut self, script: &mut Script) {
        if !self.credit.is_empty() {
            let credits = std::mem::take(&mut self.credit).into_iter();
            let frames = credits.flat_map(|(stream, credit)| frame::window_update(stream, credit));
            script.inject(Side::Server, frames.collect::<Vec<_>>(), None);
        }
        for (call, empty, bytes) in self.unsent.drain(..) {
            script.reply(call, empty);
            script.inject(Side::Server, bytes, Some(call));
            script.end(Side::Server, call);
        }
    }

    /// Plans a header block from the client. Once one has been dropped, the server's table no longer
    /// matches the client's, so every later block is written out in full.
    pub(super) fn fields(
        &self,
        frame: &Frame<'_>,
        len: usize,
        fields: &Fields,
        call: Option<CallId>,
        script: &mut Script,
    ) {
        if self.streams.is_empty() {
            return script.pass(Side::Client, len, call);
        }
        script.discard(Side::Client, len);
        if !self.streams.contains(&frame.stream) {
            script.inject(Side::Client, fields.encode(frame.stream, NO_TABLE, frame.ends_stream()), call);
        }
    }

    /// Plans any other frame from the client.
    pub(super) fn frame(&mut self, frame: &Frame<'_>, call: Option<CallId>, script: &mut Script) {
        if self.streams.contains(&frame.stream) {
            script.discard(Side::Client, frame.len);
            if frame.kind == DATA {
                *self.credit.entry(0).or_default() += frame.len - 9;
                if !frame.ends_stream() {
                    *self.credit.entry(frame.stream).or_default() += frame.len - 9;
                }
            }
        } else if let (WINDOW_UPDATE, 0, 1.., Some(credit)) =
            (frame.kind, frame.stream, self.debt, Reader(frame.payload).big(4))
        {
            let repaid = self.debt.min(credit);
            self.debt -= repaid;
            script.discard(Side::Client, frame.len);
            script.inject(Side::Client, frame::window_update(0, credit - repaid), None);
        } else {
            script.pass(Side::Client, frame.len, call);
        }
    }
}
