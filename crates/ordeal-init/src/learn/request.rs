//! The parts of a recorded request, and what kind of request it is.

use ordeal_engine::traffic::{Exchange, header};
use ordeal_secrets::{is_uuid, looks_generated};
use percent_encoding::percent_decode_str;
use serde_json::{Map, Value as Json, json};
use url::{Position, Url};

use super::json::leaves;
use crate::names::{has_word, identifier, is_among, singular};

/// What a client adds by itself, and Ordeal's does too or can do without.
const OF_THE_CLIENT: &str = "accept accept-encoding accept-language cache-control connection content-encoding \
    content-length content-type cookie dnt expect host if-modified-since if-none-match keep-alive origin pragma \
    priority referer te traceparent tracestate transfer-encoding upgrade-insecure-requests user-agent";
const LOG_IN: &str = "login signin sign_in log_in session token authenticate auth oauth access_token";

pub(super) enum Body {
    None,
    Json(Json),
    /// A field that comes again is a list.
    Form(Map<String, Json>),
    /// Its fields and its files.
    Multipart(Map<String, Json>, Map<String, Json>),
    Text(String),
}

pub(super) struct Request<'a> {
    pub(super) exchange: &'a Exchange,
    /// Decoded.
    pub(super) segments: Vec<String>,
    pub(super) body: Body,
}

impl<'a> Request<'a> {
    /// `None` if its body is no text.
    pub(super) fn of(exchange: &'a Exchange) -> Option<Self> {
        let kind = header(&exchange.headers, "content-type");
        // curl calls any body a form.
        let json =
            serde_json::from_slice(&exchange.body).ok().filter(|it: &Json| it.is_object() || it.is_array());
        let body = match json {
            _ if exchange.body.is_empty() => Body::None,
            Some(json) => Body::Json(json),
            None if kind.starts_with("multipart/form-data") => multipart(kind, &exchange.body)?,
            None if kind.contains("urlencoded") => {
                let mut fields = Map::new();
                url::form_urlencoded::parse(&exchange.body)
                    .for_each(|(name, it)| add(&mut fields, &name, &it));
                Body::Form(fields)
            }
            None => Body::Text(String::from_utf8(exchange.body.clone()).ok()?),
        };
        let segments =
            exchange.path().split('/').skip(1).map(|it| percent_decode_str(it).decode_utf8_lossy().into());
        Some(Self { exchange, segments: segments.collect(), body })
    }

    pub(super) fn headers(&self) -> impl Iterator<Item = &'a (String, String)> {
        let is_its_own = |name: &str| {
            !is_among(OF_THE_CLIENT, name)
                && !["sec-", "x-forwarded-"].iter().any(|start| name.starts_with(start))
        };
        self.exchange.headers.iter().filter(move |(name, _)| is_its_own(name))
    }

    /// The page that it was sent from, if the app redirects there. It may know of that only by `Referer`.
    pub(super) fn page_returned_to(&self) -> Option<String> {
        let page = Url::parse(header(&self.exchange.headers, "referer")).ok()?;
        let target = page.join(header(&self.exchange.answer.headers, "location")).ok()?;
        (self.exchange.is_redirected() && target.path() == page.path())
            .then(|| page[Position::BeforePath..Position::AfterQuery].to_owned())
    }

    /// The values of its body, each with the name of its field.
    pub(super) fn fields(&self) -> Vec<(String, Json)> {
        let named = |json: &Json| {
            let name = |keys: Vec<String>| keys.into_iter().rfind(|key| key.parse::<u32>().is_err());
            leaves(json)
                .into_iter()
                .map(|(keys, value)| (name(keys).unwrap_or_default(), value.clone()))
                .collect()
        };
        match &self.body {
            Body::Json(json) => named(json),
            Body::Form(fields) | Body::Multipart(fields, _) => named(&fields.clone().into()),
            Body::None | Body::Text(_) => Vec::new(),
        }
    }

    fn graphql(&self) -> Option<&str> {
        let Body::Json(json) = &self.body else { return None };
        json["query"].as_str().filter(|query| query.trim_end().ends_with('}')).map(str::trim_start)
    }

    pub(super) fn is_write(&self) -> bool {
        self.exchange.method != "GET" && self.graphql().is_none_or(|query| query.starts_with("mutation"))
    }

    pub(super) fn sends_password(&self) -> bool {
        self.fields().iter().any(|(name, _)| is_password(name))
    }

    pub(super) fn is_login(&self) -> bool {
        let mut words = self.words().rev().take(2);
        let is_named = words.any(|word| is_among(LOG_IN, &singular(&word)));
        let is_a_sign_up =
            has_word("register signup up registration", &self.words().last().unwrap_or_default());
        let has_credential =
            self.sends_password() || header(&self.exchange.headers, "authorization").starts_with("Basic");
        self.is_write() && is_named && has_credential && !is_a_sign_up
    }

    /// The fixed words of its path.
    pub(super) fn words(&self) -> impl DoubleEndedIterator<Item = String> {
        let fixed = self.segments.iter().filter(|it| !it.is_empty() && !is_id(it) && *it != "api");
        fixed.map(|word| identifier(word.trim_end_matches(".json").trim_end_matches(".php")))
    }

    /// What its body says that it does.
    pub(super) fn action(&self) -> Option<String> {
        let of_graphql = self.graphql().and_then(|query| {
            query
                .split(|c: char| !c.is_alphanumeric() && c != '_')
                .find(|word| !["", "query", "mutation"].contains(word))
        });
        let named = self
            .fields()
            .into_iter()
            .filter(|(name, _)| is_among("action op operation method command", name));
        let word = of_graphql
            .map(str::to_owned)
            .or_else(|| named.filter_map(|it| it.1.as_str().map(Into::into)).next());
        word.filter(|word| !is_id(word) && word.len() < 30).map(|word| identifier(&word))
    }
}

pub(super) fn is_password(field: &str) -> bool {
    has_word(
        "password passwd pass pwd secret passphrase",
        field.trim_end_matches(|c: char| c.is_ascii_digit()),
    )
}

/// Whether a part of a path is no word. A version such as `v1` is none either.
pub(super) fn is_id(text: &str) -> bool {
    text.contains(|c: char| c.is_ascii_digit() || c == '@')
}

/// Whether a value is so unlikely that to meet it twice is no chance.
pub(super) fn is_distinctive(text: &str) -> bool {
    let is_date = text.get(..10).is_some_and(|it| it.split('-').map(str::len).eq([4, 2, 2]));
    !is_date
        && (is_uuid(text)
            || looks_generated(text, 10)
            || text.len() >= 8 && text.bytes().all(|it| it.is_ascii_digit()))
}

fn add(fields: &mut Map<String, Json>, name: &str, value: &str) {
    match fields.entry(name).or_insert(Json::Null) {
        Json::Array(values) => values.push(value.into()),
        none @ Json::Null => *none = value.into(),
        first => *first = json!([first.take(), value]),
    }
}

fn multipart(kind: &str, body: &[u8]) -> Option<Body> {
    let (mut fields, mut files) = (Map::new(), Map::new());
    for part in ordeal_core::multipart::parts(kind, body)? {
        let text = String::from_utf8(part.content).ok()?;
        match part.file {
            Some(name) => {
                drop(files.insert(part.field, json!({ "name": name, "type": part.media_type, "text": text })))
            }
            None => add(&mut fields, &part.field, &text),
        }
    }
    Some(Body::Multipart(fields, files))
}
