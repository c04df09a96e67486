//! HTTP/2 without TLS (RFC 9113), and gRPC on top of it. Each stream is a call.

mod frame;
mod stream;
mod tamper;

use std::collections::BTreeMap;

use self::frame::{
    DATA, Fields, Frame, HEADERS, MALFORMED, PREFACE, PUSH_PROMISE, RST_STREAM, SETTINGS, Table,
};
use self::stream::Stream;
use self::tamper::{Duplicate, Intercepted};
use super::framer::{Framer, Input, Match, SET_UP, Stop, TOO_LONG};
use super::script::Script;
use super::{CallId, CannotTamper, Side, Tamper};

const MAX_STREAMS: usize = 8192;

/// How much of a request's body is waited for to find its variant. Every peer has room for this much.
const BODY_PREVIEW: usize = 16_384;

/// A server may send its settings without waiting for the client's preface.
pub(super) fn recognise(from: Side, bytes: &[u8]) -> Match {
    match (from, bytes) {
        (Side::Client, _) => Match::opening::<Http2>(bytes, PREFACE),
        (Side::Server, [0, 0, len, SETTINGS, 0, 0, 0, 0, 0, ..]) if len % 6 == 0 => {
            Match::Yes(Box::new(Http2::default()))
        }
        (Side::Server, [0] | [0, 0, ..]) if bytes.len() < 9 => Match::Maybe,
        _ => Match::No,
    }
}

#[derive(Default)]
pub(super) struct Http2 {
    /// For each side, whether its preface has passed.
    opened: [bool; 2],
    tables: [Table; 2],
    streams: BTreeMap<u32, Stream>,
    /// The newest stream's id.
    newest: u32,
    /// The newest stream's head, and whether that was the whole request.
    head: (Fields, bool),
    /// A head that waits for its body. Decoding changes the table, so it cannot be done again.
    decoded: Option<Fields>,
    intercepted: Intercepted,
}

impl Http2 {
    /// Takes over from HTTP/1, whose last request is answered on stream 1.
    pub(super) fn upgraded(call: CallId) -> Self {
        Self { streams: BTreeMap::from([(1, Stream::new(call, false))]), newest: 1, ..Self::default() }
    }
}

impl Framer for Http2 {
    fn step(&mut self, from: Side, input: Input<'_>, script: &mut Script) -> Result<(), Stop> {
        match from {
            Side::Client if self.opened[from as usize] => {
                self.request(&Frame::first(input)?, input, script)?
            }
            Side::Client if input.first(PREFACE.len())? == PREFACE => script.pass(from, PREFACE.len(), None),
            Side::Client => return Err(MALFORMED),
            Side::Server => self.reply(&Frame::first(input)?, input, script)?,
        }
        self.opened[from as usize] = true;
        self.answer_intercepted(script);
        Ok(())
    }

    fn tamper(&mut self, how: Tamper, _: Option<&[u8]>, script: &mut Script) -> Result<(), CannotTamper> {
        let stream = self.streams.get_mut(&self.newest).ok_or(SET_UP)?;
        let (fields, ends_stream) = &self.head;
        if how != Tamper::Duplicate {
            self.intercepted.add(self.newest, stream, how, script)?;
            self.streams.remove(&self.newest);
            self.answer_intercepted(script);
        } else if Duplicate::is_too_long(fields) {
            return Err(TOO_LONG);
        } else {
            stream.copy = Some(Duplicate::new(fields, *ends_stream));
        }
        Ok(())
    }
}

impl Http2 {
    fn request(&mut self, frame: &Frame<'_>, input: Input<'_>, script: &mut Script) -> Result<(), Stop> {
        if frame.kind == HEADERS {
            return self.request_fields(frame, input, script);
        }
        let mut call = None;
        if let Some(stream) = self.streams.get_mut(&frame.stream).filter(|_| frame.kind == DATA) {
            stream.request_data(frame, frame.content().ok_or(MALFORMED)?, script);
            stream.copy = stream.copy.take().and_then(|copy| copy.with(frame));
            call = Some(stream.call);
        }
        self.intercepted.frame(frame, call, script);
        if frame.kind == RST_STREAM
            && let Some(stream) = self.streams.remove(&frame.stream)
        {
            script.end(Side::Client, stream.call);
        }
        Ok(())
    }

    fn request_fields(
        &mut self,
        frame: &Frame<'_>,
        input: Input<'_>,
        script: &mut Script,
    ) -> Result<(), Stop> {
        if self.streams.len() >= MAX_STREAMS {
            return Err(Stop::Opaque("more than 8,192 HTTP/2 streams were open"));
        }
        let (block, len) = frame::block(input)?;
        let fields = match self.decoded.take() {
            Some(fields) => fields,
            None => self.tables[Side::Client as usize].decode(&block)?,
        };
        let is_new = frame.stream > self.newest;
        if is_new {
            let has_body = !frame.ends_stream() && may_name_an_operation(&fields);
            let Ok(body) = (if has_body { body_after(input, len, frame.stream) } else { Ok(Vec::new()) })
            else {
                self.decoded = Some(fields);
                return Err(Stop::More);
            };
            self.newest = frame.stream;
            self.streams.insert(frame.stream, Stream::begin(&fields, frame, &body, script));
        }
        let call = self.streams.get(&frame.stream).map(|stream| stream.call);
        self.intercepted.fields(frame, len, &fields, call, script);
        if is_new {
            self.head = (fields, frame.ends_stream());
        }
        Ok(())
    }

    fn reply(&mut self, frame: &Frame<'_>, input: Input<'_>, script: &mut Script) -> Result<(), Stop> {
        let mut stream = self.streams.get_mut(&frame.stream);
        let mut len = frame.len;
        let tells = match (frame.kind, &mut stream) {
            (HEADERS | PUSH_PROMISE, stream) => {
                let block;
                (block, len) = frame::block(input)?;
                let stream = stream.as_mut().filter(|_| frame.kind == HEADERS);
                let wants_body =
                    stream.as_ref().is_some_and(|stream| stream.awaits_head()) && !frame.ends_stream();
                let body = if wants_body { data_after(input, len, frame.stream)? } else { None };
                let fields = self.tables[Side::Server as usize].decode(&block)?;
                stream.is_some_and(|stream| stream.reply_fields(&fields, frame, body, script))
            }
            (DATA, Some(stream)) => {
                stream.reply_data(frame, frame.content().ok_or(MALFORMED)?, script);
                true
            }
            (RST_STREAM, Some(stream)) => {
                script.outcome(stream.call, "reset", false);
                true
            }
            _ => false,
        };
        script.pass(Side::Server, len, stream.filter(|_| tells).map(|stream| stream.call));
        if (frame.ends_stream() || frame.kind == RST_STREAM)
            && let Some(stream) = self.streams.remove(&frame.stream)
        {
            script.end(Side::Server, stream.call);
            if frame.ends_stream() {
                stream.finish(script);
            }
        }
        Ok(())
    }

    fn answer_intercepted(&mut self, script: &mut Script) {
        if self.opened[Side::Server as usize] {
            self.intercepted.answer(script);
        }
    }
}

fn may_name_an_operation(request: &Fields) -> bool {
    let kind = String::from_utf8_lossy(request.get("content-type").unwrap_or_default());
    !kind.starts_with("application/grpc")
        && ["json", "form-urlencoded", "xml", "graphql"].iter().any(|text| kind.contains(text))
        && request.get("expect").is_none()
}

/// The start of a request's body, from the frames at `at` and later.
fn body_after(input: Input<'_>, mut at: usize, stream: u32) -> Result<Vec<u8>, Stop> {
    let mut body = Vec::new();
    while let Some(frame) = Frame::at(&input.bytes[at..]).filter(Frame::is_whole) {
        at += frame.len;
        if frame.stream != stream || !matches!(frame.kind, DATA | HEADERS | RST_STREAM) {
            continue;
        }
        body.extend(frame.content().filter(|_| frame.kind == DATA).unwrap_or_default());
        if frame.kind != DATA || frame.ends_stream() || body.len() >= BODY_PREVIEW {
            return Ok(body);
        }
    }
    input.wait().map(|()| body)
}

/// The data in the frame at `at`, if it is of this stream. Looking further would stall other streams.
fn data_after(input: Input<'_>, at: usize, stream: u32) -> Result<Option<&[u8]>, Stop> {
    match Frame::at(&input.bytes[at..]) {
        Some(next) if (next.kind, next.stream) != (DATA, stream) => Ok(None),
        Some(next) if next.is_whole() => Ok(next.content()),
        _ => input.wait().map(|()| None),
    }
}
