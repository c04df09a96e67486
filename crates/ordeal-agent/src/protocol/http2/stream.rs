//! One HTTP/2 stream: a plain request, or a gRPC call.

use super::frame::{Fields, Frame};
use super::tamper::Duplicate;
use crate::protocol::framer::TOO_LONG;
use crate::protocol::http::Pieces;
use crate::protocol::messages::{Header, Scanner};
use crate::protocol::reader::{Reader, prefix};
use crate::protocol::samples::{MAX_SAMPLE_BODY, Sample};
use crate::protocol::script::Script;
use crate::protocol::{Call, CallId, Effect, Event, Protocol, Side, excerpt, http};

const GRPC_CODES: [&str; 17] = [
    "OK",
    "CANCELLED",
    "UNKNOWN",
    "INVALID_ARGUMENT",
    "DEADLINE_EXCEEDED",
    "NOT_FOUND",
    "ALREADY_EXISTS",
    "PERMISSION_DENIED",
    "RESOURCE_EXHAUSTED",
    "FAILED_PRECONDITION",
    "ABORTED",
    "OUT_OF_RANGE",
    "UNIMPLEMENTED",
    "INTERNAL",
    "UNAVAILABLE",
    "DATA_LOSS",
    "UNAUTHENTICATED",
];

/// A gRPC message with no fields set: not compressed, and of length 0.
pub(super) const EMPTY_MESSAGE: [u8; 5] = [0; 5];

pub(super) struct Stream {
    pub(super) call: CallId,
    pub(super) is_grpc: bool,
    has_request_data: bool,
    is_request_over: bool,
    /// From the reply's head, once that has come.
    status: Option<u16>,
    has_reply_data: bool,
    /// How to read the body of a plain reply, if it is a success.
    pieces: Option<Pieces>,
    /// For each side, the place among its gRPC messages.
    scanners: [Scanner; 2],
    /// The reply so far, until it grows too long.
    sample: Option<Sample>,
    pub(super) copy: Option<Duplicate>,
}

impl Stream {
    pub(super) fn new(call: CallId, is_grpc: bool) -> Self {
        Self {
            call,
            is_grpc,
            has_request_data: false,
            is_request_over: false,
            status: None,
            has_reply_data: false,
            pieces: None,
            scanners: Default::default(),
            sample: None,
            copy: None,
        }
    }

    pub(super) fn begin(fields: &Fields, frame: &Frame<'_>, body: &[u8], script: &mut Script) -> Self {
        let field = |name| fields.get(name).unwrap_or_default();
        let is_grpc = field("content-type")
            .strip_prefix(b"application/grpc")
            .is_some_and(|rest| !rest.starts_with(b"-web"));
        let mut call = if is_grpc {
            let method = prefix(http::path(field(":path")), 200).escape_ascii().to_string();
            let method = method.trim_start_matches('/');
            let routine = method.starts_with("grpc.health.") || method.starts_with("grpc.reflection.");
            let mut call =
                Call::new(Protocol::Grpc, method, if routine { Effect::Handshake } else { Effect::Write });
            excerpt::add(&mut call.detail, "", method.as_bytes());
            call
        } else {
            http::call(Protocol::Http2, field(":method"), field(":path"), |name| fields.get(name), body)
        };
        call.trace_id = excerpt::trace_id(field("traceparent"));
        call.cannot_duplicate = Duplicate::is_too_long(fields).then_some(TOO_LONG);
        Self { is_request_over: frame.ends_stream(), ..Self::new(script.begin(call), is_grpc) }
    }

    pub(super) fn request_data(&mut self, frame: &Frame<'_>, data: &[u8], script: &mut Script) {
        self.is_request_over |= frame.ends_stream();
        if data.is_empty() {
            return;
        }
        let is_first = !std::mem::replace(&mut self.has_request_data, true);
        if is_first {
            script.add_body(self.call, " ", data);
        }
        let count = if self.is_grpc { self.grpc_messages(Side::Client, frame, data).len() } else { 1 };
        // A request that is over with its first message is no stream.
        let is_unary = is_first && self.is_request_over && count == 1;
        script.messages(Side::Client, self.call, if is_unary { 0 } else { count });
    }

    /// Whether the next header block is a plain reply's head, whose meaning depends on the body.
    pub(super) fn awaits_head(&self) -> bool {
        !self.is_grpc && self.status.is_none()
    }

    /// Takes the reply's head or trailers. `body` is the data directly behind a head.
    /// Says whether the client can act on them.
    pub(super) fn reply_fields(
        &mut self,
        fields: &Fields,
        frame: &Frame<'_>,
        body: Option<&[u8]>,
        script: &mut Script,
    ) -> bool {
        let status = fields.number(":status").and_then(|status| u16::try_from(status).ok());
        if status.is_some_and(|status| status < 200) {
            return false;
        }
        if let Some(status) = status.filter(|_| self.status.is_none()) {
            self.status = Some(status);
            let kept = |name| Some((name, prefix(fields.get(name)?, 200).to_vec()));
            let headers = http::BODY_HEADERS.into_iter().filter_map(kept).collect();
            self.sample = Some(Sample { status, headers, body: Vec::new() });
            // What answers a gRPC call with another status is a proxy.
            self.is_grpc &= status == 200;
            if !self.is_grpc {
                self.pieces = Pieces::of(status, |name| fields.get(name));
                let body = body.filter(|_| self.pieces != Some(Pieces::Events)).unwrap_or_default();
                self.has_reply_data = !body.is_empty();
                let empty = http::record_reply(script, self.call, status, Some(body));
                self.announce(empty, script);
            }
        }
        if !self.is_grpc {
            return true;
        }
        let Some(code) = fields.number("grpc-status") else { return frame.ends_stream() };
        let empty =
            code == 0 && (!self.has_reply_data || script.call(self.call).is_some_and(|call| call.empty));
        self.sample.take_if(|_| code != 0);
        script.outcome(self.call, *GRPC_CODES.get(code).unwrap_or(&"UNKNOWN"), empty);
        self.announce(empty, script);
        true
    }

    pub(super) fn reply_data(&mut self, frame: &Frame<'_>, data: &[u8], script: &mut Script) {
        if data.is_empty() {
            return;
        }
        self.sample.take_if(|sample| sample.body.len() + data.len() > MAX_SAMPLE_BODY);
        self.sample.iter_mut().for_each(|sample| sample.body.extend(data));
        let is_first = !std::mem::replace(&mut self.has_reply_data, true);
        if self.is_grpc {
            let empty = is_first && data == EMPTY_MESSAGE;
            script.call(self.call).into_iter().for_each(|call| call.empty = empty);
            if is_first {
                script.add_body(self.call, " => ", data);
                self.announce(empty, script);
            }
            let lengths = self.grpc_messages(Side::Server, frame, data);
            if lengths.iter().any(|&len| len > 0) {
                script.emit(Side::Server, Event::Data(self.call));
            }
            script.messages(Side::Server, self.call, lengths.len());
            return;
        }
        if let Some(status) = self.status.filter(|_| is_first && self.pieces != Some(Pieces::Events)) {
            http::record_reply(script, self.call, status, Some(data));
        }
        if let Some(pieces) = self.pieces {
            pieces.follow(script, self.call, data);
        }
    }

    /// Notes that the reply is complete.
    pub(super) fn finish(self, script: &mut Script) {
        if let Some(sample) = self.sample {
            http::remember(script, self.call, sample);
        }
    }

    /// The length of each message that starts in a frame.
    fn grpc_messages(&mut self, from: Side, frame: &Frame<'_>, data: &[u8]) -> Vec<usize> {
        let scanner = &mut self.scanners[from as usize];
        let lengths = scanner
            .scan(data, |header| Some(Header { len: Reader(header.get(1..)?).big(4)?, is_message: true }));
        scanner.skip(frame.unseen());
        lengths
    }

    fn announce(&mut self, empty: bool, script: &mut Script) {
        if let Some(call) = script.call(self.call).filter(|_| !self.is_request_over) {
            call.cannot_duplicate = Some(TOO_LONG);
        }
        if let Some(bytes) = self.copy.take().and_then(Duplicate::into_connection) {
            script.resend(self.call, bytes);
        }
        script.reply(self.call, empty);
    }
}
