//! What HTTP means, whichever version carries it.

mod fields;
mod graphql;
mod variant;

use serde::Deserialize;
use serde_json::value::RawValue;

use self::variant::Operations;
use super::framer::INJECTED;
use super::reader::is_one_of;
use super::samples::Sample;
use super::script::Script;
use super::shape::{phrase, shape};
use super::{Call, CallId, Effect, Event, Protocol, Side, excerpt};

/// The headers that a [`Sample`] keeps.
pub(super) const BODY_HEADERS: [&str; 3] = ["content-type", "content-encoding", "grpc-encoding"];

/// Names a request, given as much of its body as is known. No header goes into its detail.
pub(super) fn call<'a>(
    protocol: Protocol,
    method: &[u8],
    target: &[u8],
    header: impl Fn(&str) -> Option<&'a [u8]>,
    body: &[u8],
) -> Call {
    let target = without_authority(target);
    let query = target.get(path(target).len() + 1..).unwrap_or_default();
    let operations = Operations::of(header, query, body);
    let effect =
        if is_one_of(method, "GET HEAD OPTIONS TRACE QUERY PROPFIND") { Effect::Read } else { Effect::Write };
    let mut call = Call::new(protocol, format!("{} {}", shape(method), shape(path(target))), effect);
    call.variant = operations.variant();
    call.effect = operations.effect().unwrap_or(effect);
    excerpt::add(&mut call.detail, "", target);
    call
}

/// A target without its query.
pub(super) fn path(target: &[u8]) -> &[u8] {
    target.split(|byte| b"?#".contains(byte)).next().unwrap_or_default()
}

/// Records a reply, given the start of its body, and says whether it is empty.
pub(super) fn record_reply(script: &mut Script, id: CallId, status: u16, body: Option<&[u8]>) -> bool {
    let reads = script.call(id).is_some_and(|call| call.effect == Effect::Read);
    let empty = match status {
        204 | 304 => true,
        404 => reads,
        200 => body.is_some_and(holds_nothing),
        201..300 => body.is_some_and(|body| !body.is_empty() && holds_nothing(body)),
        _ => false,
    };
    script.outcome(id, status.to_string(), empty);
    // Only JSON, whose field names give warning of a credential.
    if let Some(json @ [b'{' | b'[', ..]) = body {
        script.add_body(id, " => ", json);
    }
    empty
}

/// What the later pieces of a successful reply's body are.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Pieces {
    /// Each is a message, unless it is blank or JSON without values.
    Messages,
    /// Server-sent events, among which comments keep the connection alive.
    Events,
}

impl Pieces {
    pub(super) fn of<'a>(status: u16, header: impl Fn(&str) -> Option<&'a [u8]>) -> Option<Self> {
        let is_events = header("content-type").is_some_and(|kind| kind.starts_with(b"text/event-stream"))
            && header("content-encoding").is_none();
        (status / 100 == 2).then_some(if is_events { Self::Events } else { Self::Messages })
    }

    /// Takes a piece that is about to be passed. A long poll can send its head first and its data much later.
    pub(super) fn follow(self, script: &mut Script, id: CallId, piece: &[u8]) {
        let count = match self {
            Self::Messages => usize::from(!holds_nothing(piece)),
            Self::Events => events(piece),
        };
        if count == 0 {
            return;
        }
        let was_empty = script.call(id).is_some_and(|call| std::mem::take(&mut call.empty));
        if was_empty && matches!(piece, [b'{' | b'[', ..]) {
            script.add_body(id, " => ", piece);
        }
        script.emit(Side::Server, Event::Data(id));
        script.messages(Side::Server, id, count);
    }
}

/// How many server-sent events have data in this piece.
fn events(piece: &[u8]) -> usize {
    let (mut count, mut is_counted) = (0, false);
    for line in piece.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii_end) {
        let is_data = line.starts_with(b"data:");
        count += usize::from(is_data && !is_counted);
        is_counted = is_data || is_counted && !line.is_empty();
    }
    count
}

/// Keeps the reply to a write, if it is a success.
pub(super) fn remember(script: &mut Script, id: CallId, sample: Sample) {
    let samples = script.samples.clone();
    if let Some(call) =
        script.call(id).filter(|call| call.effect == Effect::Write && sample.status / 100 == 2)
    {
        samples.remember(&operation(call), sample);
    }
}

/// The reply that the server last gave to a call of this name and variant.
pub(super) fn recall(script: &mut Script, id: CallId) -> Option<Sample> {
    let samples = script.samples.clone();
    samples.recall(&operation(script.call(id)?))
}

fn operation(call: &Call) -> String {
    phrase(&call.name, call.variant.as_deref().unwrap_or_default())
}

pub(super) fn unavailable() -> Sample {
    Sample { status: 503, headers: vec![("content-type", b"text/plain".into())], body: INJECTED.into() }
}

pub(super) fn bare_success() -> Sample {
    Sample { status: 200, headers: vec![("content-type", b"application/json".into())], body: b"{}".into() }
}

/// A request to a proxy names the host, and may name a user. `CONNECT` names nothing else.
fn without_authority(target: &[u8]) -> &[u8] {
    match target.windows(3).position(|mark| mark == b"://") {
        _ if target.starts_with(b"/") => target,
        Some(at) => {
            let rest = &target[at + 3..];
            rest.iter().position(|&byte| byte == b'/').map_or(b"/", |at| &rest[at..])
        }
        None => target.rsplit(|&byte| byte == b'@').next().unwrap_or_default(),
    }
}

/// No body, or JSON without values: `[]`, `{"job": null}`, `{"items": [], "total": 0}`.
fn holds_nothing(body: &[u8]) -> bool {
    let body = rpc_result(body).unwrap_or(body);
    let has_empty_list = body.windows(2).any(|pair| pair == b"[]");
    let mut rest = body.trim_ascii();
    let mut depth = 0i32;
    while let Some((first, tail)) = rest.split_first() {
        depth += i32::from(b"[{".contains(first)) - i32::from(b"]}".contains(first));
        let next = match first {
            b'[' | b']' | b'{' | b'}' | b',' => Some(tail),
            b'0' if has_empty_list => Some(tail),
            b'f' if has_empty_list => tail.strip_prefix(b"alse"),
            b'n' => tail.strip_prefix(b"ull"),
            b'"' => tail
                .splitn(2, |&byte| byte == b'"')
                .nth(1)
                .and_then(|rest| rest.trim_ascii().strip_prefix(b":")),
            _ => None,
        };
        let Some(next) = next else { return false };
        rest = next.trim_ascii();
    }
    depth == 0
}

/// The result in a JSON-RPC reply, whose version and id are no data.
fn rpc_result(body: &[u8]) -> Option<&[u8]> {
    #[derive(Deserialize)]
    struct Reply<'a> {
        #[serde(borrow)]
        result: &'a RawValue,
    }
    memchr::memmem::find(body, b"\"jsonrpc\"")?;
    serde_json::from_slice::<Reply<'_>>(body).ok().map(|reply| reply.result.get().as_bytes())
}

#[cfg(test)]
mod tests {
    use super::holds_nothing;

    #[test]
    fn json_without_values_is_empty() {
        for body in ["", " [ ]\n", "null", "{}", r#"{"job": null}"#, r#"{"items":[],"total":0,"more":false}"#]
        {
            assert!(holds_nothing(body.as_bytes()), "{body}");
        }
        assert!(holds_nothing(br#"{"jsonrpc":"2.0","id":7,"result":null}"#));
        assert!(!holds_nothing(br#"{"jsonrpc":"2.0","id":7,"result":{"job":1}}"#));
        assert!(!holds_nothing(br#"{"jsonrpc":"2.0","id":7,"error":{"code":1}}"#));
        for body in ["0", "ok", "[", r#"["a"]"#, r#"{"stock":0}"#, r#"{"items":[],"total":10}"#] {
            assert!(!holds_nothing(body.as_bytes()), "{body}");
        }
    }
}
