//! Answers HTTP requests to outside hosts as `[[stub]]` says, and keeps what had an effect.

mod request;

use std::collections::{HashMap, HashSet};
use std::io::{self, Read};
use std::sync::Arc;

use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper::http::request::Parts;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use ordeal_agent::inquiry::{Link, Wire};
use ordeal_core::config::{Destination, Stub};
use ordeal_core::generator::{Generator, Random};
use ordeal_core::template::{Scope, TemplateError};
use parking_lot::Mutex;
use serde_json::{Value as Json, json};

use self::request::Fields;
use super::Links;
use crate::BlockedCalls;

const LARGEST_BODY: usize = 16 << 20;
const MOST_TURNED_AWAY: usize = 1000;
/// How often a number is drawn, in search of one that no answer has had.
const DRAWS: usize = 20;

/// What the outside has got from one copy since it was fresh.
pub(super) struct Received {
    /// Mail is under `None`.
    pub(super) tables: HashMap<Option<String>, Vec<Json>>,
    pub(super) turned_away: Vec<BlockedCalls>,
    /// The first answer to each idempotency key of each stub.
    answers: HashMap<(usize, String), Response<Full<Bytes>>>,
    random: Random,
    numbers: HashSet<Option<i64>>,
}

impl Default for Received {
    fn default() -> Self {
        let (tables, turned_away, answers, numbers) = Default::default();
        Self { tables, turned_away, answers, random: Random::new(0, "stubs"), numbers }
    }
}

pub(super) fn is_for(stub: &Stub, link: &Link) -> bool {
    stub.host.covers(&Destination { host: link.callee.clone(), port: Some(link.port) })
}

pub(super) async fn serve(
    stream: impl Wire + 'static,
    links: Arc<Links>,
    link: Link,
    received: Arc<Mutex<Received>>,
) {
    let service = service_fn(move |request: Request<Incoming>| {
        let (links, link, received) = (links.clone(), link.clone(), received.clone());
        async move {
            let (head, body) = request.into_parts();
            let mut body =
                Limited::new(body, LARGEST_BODY).collect().await.map_err(io::Error::other)?.to_bytes();
            if head.headers.get("content-encoding").is_some_and(|encoding| encoding == "gzip") {
                let mut plain = Vec::new();
                flate2::read::MultiGzDecoder::new(&body[..])
                    .take(LARGEST_BODY as u64)
                    .read_to_end(&mut plain)?;
                body = plain.into();
            }
            let answer = received.lock().answer(&links.settings.stubs, &link, &head, &body);
            io::Result::Ok(answer)
        }
    });
    let mut server = auto::Builder::new(TokioExecutor::new());
    // A provider acts on a request whose sender has left.
    server.http1().half_close(true);
    // The client may be cut off at any moment.
    let _ = server.serve_connection(TokioIo::new(stream), service).await;
}

impl Received {
    pub(super) fn turn_away(&mut self, link: &Link, advice: String) {
        if self.turned_away.len() < MOST_TURNED_AWAY {
            let calls = BlockedCalls::new(&link.caller, &link.callee, Some(link.port));
            self.turned_away.push(BlockedCalls { advice: Some(advice), ..calls });
        }
    }

    fn answer(&mut self, stubs: &[Stub], link: &Link, head: &Parts, body: &[u8]) -> Response<Full<Bytes>> {
        let mut own = stubs.iter().enumerate().filter(|(_, stub)| is_for(stub, link));
        let taken = own.find_map(|(index, stub)| {
            Some((index, stub, stub.request.matches(head.method.as_str(), head.uri.path())?))
        });
        let outcome = match taken {
            Some((index, stub, captures)) => {
                self.apply((index, stub), head, body, request::fields(head, body, &captures))
            }
            None => Err(suggestion(link, head)),
        };
        outcome.unwrap_or_else(|advice| {
            self.turn_away(link, advice);
            let mut answer = Response::new(
                json!({ "error": "Ordeal has no stub that answers this request" }).to_string().into(),
            );
            *answer.status_mut() = StatusCode::NOT_IMPLEMENTED;
            answer
        })
    }

    /// The error is advice for the user.
    fn apply(
        &mut self,
        (index, stub): (usize, &Stub),
        head: &Parts,
        body: &[u8],
        mut fields: Fields,
    ) -> Result<Response<Full<Bytes>>, String> {
        let key = stub.idempotency_key.as_ref().and_then(|key| request::select(key, head, body, &fields));
        if let Some(first) = key.clone().and_then(|key| self.answers.get(&(index, key))) {
            return Ok(first.clone());
        }
        let (answer, json) =
            render(stub, &mut Values { fields: &fields, received: self }).map_err(|cause| {
                let names: Vec<&str> = fields.keys().map(String::as_str).take(30).collect();
                format!(
                    "The stub for {} cannot answer: {cause}. The request has: {}.",
                    stub.request,
                    names.join(", ")
                )
            })?;
        if let Some(table) = stub.table.as_ref().filter(|_| stub.status < 400) {
            json.iter().for_each(|json| request::add(&mut fields, "answer".to_owned(), json, 0));
            if stub.idempotency_key.is_some() {
                fields.entry("idempotency_key").or_insert(key.clone().into());
            }
            self.tables.entry(Some(table.value.clone())).or_default().extend(request::rows(fields));
        }
        self.answers.extend(key.map(|key| ((index, key), answer.clone())));
        Ok(answer)
    }
}

/// The answer, and its body if that is JSON.
fn render(
    stub: &Stub,
    values: &mut Values<'_>,
) -> Result<(Response<Full<Bytes>>, Option<Json>), TemplateError> {
    let json = stub.json.as_ref().map(|json| json.render(values)).transpose()?;
    let (kind, body) = match (&json, &stub.text) {
        (Some(json), _) => ("application/json", json.to_string()),
        (_, Some(text)) => ("text/plain; charset=utf-8", text.render(values)?),
        _ if stub.status == 204 => ("application/json", String::new()),
        _ => ("application/json", "{}".to_owned()),
    };
    let mut answer = Response::builder().status(stub.status);
    for (name, value) in &stub.headers {
        answer = answer.header(name, value.render(values)?);
    }
    if answer.headers_ref().is_some_and(|headers| !headers.contains_key("content-type")) {
        answer = answer.header("content-type", kind);
    }
    let answer = answer
        .body(body.into())
        .map_err(|_| TemplateError::Refused("a header would hold a line break".to_owned()))?;
    Ok((answer, json))
}

struct Values<'a> {
    fields: &'a Fields,
    received: &'a mut Received,
}

impl Scope for Values<'_> {
    fn variable(&mut self, name: &str) -> Option<Json> {
        self.fields.get(name).cloned()
    }

    fn environment(&mut self, name: &str) -> Option<String> {
        std::env::var(name).ok()
    }

    fn generate(&mut self, generator: &Generator) -> Json {
        let Received { random, numbers, .. } = self.received;
        let mut draw = || generator.generate(random);
        // A provider never gives one id twice, and an app may rely on that.
        let unused = (0..DRAWS).map(|_| draw()).find(|it| !it.is_number() || numbers.insert(it.as_i64()));
        unused.unwrap_or_else(draw)
    }
}

/// A stub for a request that none takes.
fn suggestion(link: &Link, head: &Parts) -> String {
    let mut ids = 0;
    let segment = |segment: &str| {
        if !ordeal_agent::protocol::has_id(segment) {
            return segment.to_owned();
        }
        ids += 1;
        if ids == 1 { "{id}".to_owned() } else { format!("{{id{ids}}}") }
    };
    let path: Vec<String> = head.uri.path().split('/').map(segment).collect();
    let request = format!("{} {}", head.method, path.join("/"));
    let mut text =
        format!("No stub takes {request}. Add one such as:\n  [[stub]]\n  host = {}", json!(link.callee));
    text += &format!("\n  request = {}\n  json = {{ id = \"{{uuid}}\" }}", json!(request));
    if let Some(header) = head.headers.keys().find(|name| name.as_str().contains("idempotency")) {
        text += &format!("\n  idempotency_key = \"header {header}\"");
    }
    text
}
