//! HTTP/1.0 and 1.1 (RFC 9112).

mod body;

use std::collections::VecDeque;

use httparse::{EMPTY_HEADER, Header, ParserConfig, Status};

use self::body::{Length, Preview, Rest, items, values};
use super::framer::{Framer, Input, Match, NOT_A_WRITE, Stop, TOO_LONG};
use super::http::Pieces;
use super::http2::Http2;
use super::samples::Sample;
use super::script::Script;
use super::websocket::WebSocket;
use super::{CallId, CannotTamper, Effect, Event, Protocol, Side, Tamper, excerpt, http};

const MAX_HEADERS: usize = 256;
const MALFORMED: Stop = Stop::Opaque("an HTTP head was malformed or had more than 256 headers");

pub(super) fn recognise(from: Side, bytes: &[u8]) -> Match {
    if from == Side::Server || !bytes.first().is_some_and(u8::is_ascii_uppercase) {
        return Match::No;
    }
    let mut request = httparse::Request::new(&mut []);
    let parsed = request.parse(bytes);
    match (request.version, parsed) {
        (Some(_), _) => Match::Yes(Box::new(Http1::default())),
        (None, Ok(_)) => Match::Maybe,
        (None, Err(_)) => Match::No,
    }
}

#[derive(Default)]
struct Http1 {
    waiting: VecDeque<Request>,
    /// For each side, the body that it is in the middle of.
    bodies: [Option<(Rest, Option<CallId>)>; 2],
    /// How to read the rest of the server's, if it is that of a success.
    pieces: Option<Pieces>,
    /// What to do once the connection has stopped being HTTP/1.
    upgrade: Option<Stop>,
}

struct Request {
    id: CallId,
    is_head: bool,
    is_connect: bool,
    /// The client will not use the connection again.
    is_last: bool,
    is_whole: bool,
    effect: Effect,
    /// A copy to send again.
    duplicate: Option<Vec<u8>>,
}

impl Framer for Http1 {
    fn step(&mut self, from: Side, input: Input<'_>, script: &mut Script) -> Result<(), Stop> {
        if let Some(upgrade) = self.upgrade.take() {
            return Err(upgrade);
        }
        if let Some((rest, id)) = self.bodies[from as usize] {
            return self.body(from, rest, id, input, script);
        }
        match (from, input.bytes) {
            (_, [b'\r' | b'\n', ..]) => {
                script.pass(from, 1, None);
                Ok(())
            }
            (Side::Client, _) => self.request(input, script),
            (Side::Server, _) => self.response(input, script),
        }
    }

    fn tamper(&mut self, how: Tamper, bytes: Option<&[u8]>, script: &mut Script) -> Result<(), CannotTamper> {
        let pipelined = self.waiting.len() > 1 || self.bodies[Side::Server as usize].is_some();
        let request = self.waiting.back_mut().ok_or(TOO_LONG)?;
        let id = request.id;
        let reply = match how {
            Tamper::Duplicate => {
                request.duplicate = Some(bytes.filter(|_| request.is_whole).ok_or(TOO_LONG)?.to_vec());
                return Ok(());
            }
            _ if pipelined => return Err(CannotTamper("an earlier request is still to be answered")),
            Tamper::Swallow if request.effect != Effect::Write || request.is_connect => {
                return Err(NOT_A_WRITE);
            }
            Tamper::Swallow => http::recall(script, id).unwrap_or_else(http::bare_success),
            Tamper::Error => http::unavailable(),
        };
        script.discard_request();
        if !request.is_whole {
            // A client that is answered early may or may not send the rest, so nothing more can be framed.
            script.discard(Side::Client, usize::MAX);
        }
        let empty = http::record_reply(script, id, reply.status, Some(&reply.body));
        script.reply(id, empty);
        script.inject(Side::Server, encode(&reply, request), Some(id));
        script.end(Side::Server, id);
        self.waiting.pop_back();
        Ok(())
    }
}

impl Http1 {
    fn request(&mut self, input: Input<'_>, script: &mut Script) -> Result<(), Stop> {
        let mut headers = [EMPTY_HEADER; MAX_HEADERS];
        let mut request = httparse::Request::new(&mut headers);
        let head = complete(request.parse(input.bytes))?;
        let headers = &*request.headers;
        let length = Length::of(headers)?.unwrap_or(Length::Known(0));
        // Such a client sends no body until the server has seen the head.
        let expects = values(headers, "expect").next().is_some();
        let visible = if expects { Input::complete(&input.bytes[..head]) } else { input };
        let preview = Preview::of(Side::Client, visible, head, length)?;

        let method = request.method.unwrap_or_default();
        let target = request.path.unwrap_or_default().as_bytes();
        let header = |name: &str| values(headers, name).next();
        let mut call = http::call(Protocol::Http, method.as_bytes(), target, header, &preview.known);
        call.cannot_duplicate = preview.whole.is_none().then_some(TOO_LONG);
        excerpt::add_body(&mut call.detail, " ", &preview.start);
        call.trace_id = values(headers, "traceparent").find_map(excerpt::trace_id);
        let effect = call.effect;
        let id = script.begin(call);
        self.waiting.push_back(Request {
            id,
            is_head: method == "HEAD",
            is_connect: method == "CONNECT",
            is_last: request.version == Some(0) || has(headers, "connection", "close"),
            is_whole: preview.whole.is_some(),
            effect,
            duplicate: None,
        });
        self.pass(Side::Client, preview.len, preview.rest, Some(id), script);
        Ok(())
    }

    fn response(&mut self, input: Input<'_>, script: &mut Script) -> Result<(), Stop> {
        let mut headers = [EMPTY_HEADER; MAX_HEADERS];
        let mut response = httparse::Response::new(&mut headers);
        let head = complete(
            ParserConfig::default()
                .allow_spaces_after_header_name_in_responses(true)
                .allow_obsolete_multiline_headers_in_responses(true)
                .parse_response(&mut response, input.bytes),
        )?;
        let (status, headers) = (response.code.unwrap_or_default(), &*response.headers);
        let request = self.waiting.front();
        let to_http2 = status == 101 && has(headers, "upgrade", "h2c");
        if to_http2 || status / 100 == 1 && status != 101 {
            // The real reply is still to come.
            if let Some(request) = request.filter(|_| to_http2) {
                self.upgrade = Some(Stop::Switch(Box::new(Http2::upgraded(request.id))));
            }
            script.pass(Side::Server, head, None);
            return Ok(());
        }
        let tunnels = status == 101 || status / 100 == 2 && request.is_some_and(|request| request.is_connect);
        let is_head = request.is_some_and(|request| request.is_head);
        let length = if tunnels || is_head || matches!(status, 204 | 304) {
            Length::Known(0)
        } else {
            Length::of(headers)?.unwrap_or(Length::UntilClose)
        };
        let pieces = Pieces::of(status, |name| values(headers, name).next());
        // Events are read one by one, so that a greeting is not taken for data.
        let is_events = pieces == Some(Pieces::Events);
        let visible = if is_events { Input::complete(&input.bytes[..head]) } else { input };
        let preview = Preview::of(Side::Server, visible, head, length)?;
        self.pieces = pieces;

        let id = self.waiting.pop_front().map(|Request { id, duplicate, .. }| {
            if let Some(bytes) = duplicate {
                script.resend(id, bytes);
            }
            let start = Some(&preview.start[..]).filter(|_| !is_head && !tunnels);
            let empty = http::record_reply(script, id, status, start);
            script.reply(id, empty);
            let streams = pieces.is_some() && preview.rest.is_some();
            script.messages(Side::Server, id, usize::from(streams && !empty));
            id
        });
        if let (Some(id), Some(body)) = (id, preview.whole) {
            let kept = |name| Some((name, values(headers, name).next()?.to_vec()));
            let headers = http::BODY_HEADERS.into_iter().filter_map(kept).collect();
            http::remember(script, id, Sample { status, headers, body });
        }
        if let Some(id) = id.filter(|_| status == 101 && has(headers, "upgrade", "websocket")) {
            script.emit(Side::Server, Event::WebSocket(id));
            self.upgrade = Some(Stop::Tunnel("it is a WebSocket", Box::new(WebSocket::new(id))));
        } else if tunnels {
            self.upgrade = Some(Stop::Opaque("it was upgraded or tunnelled from HTTP"));
        }
        self.pass(Side::Server, preview.len, preview.rest, id, script);
        Ok(())
    }

    /// Plans the next piece of a body whose head has passed.
    fn body(
        &mut self,
        from: Side,
        rest: Rest,
        id: Option<CallId>,
        input: Input<'_>,
        script: &mut Script,
    ) -> Result<(), Stop> {
        let pieces = self.pieces.filter(|_| from == Side::Server);
        let is_empty = id.and_then(|id| script.call(id)).is_some_and(|call| call.empty);
        let piece = match pieces {
            Some(pieces) if is_empty || pieces == Pieces::Events => rest.telling_piece(input)?,
            _ => rest.piece(input.bytes)?,
        };
        match (id, pieces, rest) {
            (Some(id), Some(pieces), _) => pieces.follow(script, id, piece.data),
            (Some(id), None, Rest::Chunks) if !piece.data.is_empty() => script.messages(from, id, 1),
            _ => {}
        }
        self.pass(from, piece.len, piece.next, id, script);
        Ok(())
    }

    fn pass(&mut self, from: Side, len: usize, rest: Option<Rest>, id: Option<CallId>, script: &mut Script) {
        script.pass(from, len, id);
        self.bodies[from as usize] = rest.map(|rest| (rest, id));
        if let (Side::Server, None, Some(id)) = (from, rest, id) {
            script.end(from, id);
        }
    }
}

fn complete(parsed: httparse::Result<usize>) -> Result<usize, Stop> {
    match parsed.map_err(|_| MALFORMED)? {
        Status::Complete(len) => Ok(len),
        Status::Partial => Err(Stop::More),
    }
}

/// Whether a header's comma-separated list has this item.
fn has(headers: &[Header<'_>], name: &str, value: &str) -> bool {
    items(headers, name).any(|item| item.eq_ignore_ascii_case(value.as_bytes()))
}

fn encode(reply: &Sample, request: &Request) -> Vec<u8> {
    let reason = if reply.status == 503 { "Service Unavailable" } else { "OK" };
    let mut bytes = format!("HTTP/1.1 {} {reason}\r\n", reply.status).into_bytes();
    for (name, value) in &reply.headers {
        bytes.extend([name.as_bytes(), b": ", value, b"\r\n"].concat());
    }
    if request.is_last || !request.is_whole {
        bytes.extend(b"connection: close\r\n");
    }
    if reply.status != 204 {
        bytes.extend(format!("content-length: {}\r\n", reply.body.len()).bytes());
    }
    bytes.extend(b"\r\n");
    if !request.is_head {
        bytes.extend(&reply.body);
    }
    bytes
}
