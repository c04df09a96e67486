//! Reads, unpacks and decodes one export, in bounded memory.

use std::borrow::Cow;
use std::io::Read;

use flate2::read::MultiGzDecoder;
use http_body_util::BodyExt;
use hyper::Request;
use hyper::body::Incoming;
use hyper::header::HeaderMap;
use prost::Message;
use serde::de::DeserializeOwned;
use serde_json::Value as Json;

use super::convert;
use super::inbox::{Inbox, Signal};

/// Before and after decompression. SDKs send batches of a few hundred kilobytes.
const MAX_EXPORT_BYTES: usize = 16 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Encoding {
    Grpc,
    Protobuf,
    Json,
}

impl Encoding {
    pub(super) fn of(headers: &HeaderMap) -> Self {
        match header(headers, "content-type") {
            kind if kind.starts_with("application/grpc") => Self::Grpc,
            kind if kind.starts_with("application/json") => Self::Json,
            _ => Self::Protobuf,
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Refusal {
    #[error("an export was not valid OTLP: {0}")]
    Malformed(String),
    #[error("an export was larger than {} MiB; lower the exporter's batch size", MAX_EXPORT_BYTES >> 20)]
    TooLarge,
    #[error("an export was compressed with something other than gzip")]
    Compression,
    #[error("too many exports were arriving at once")]
    Busy,
    #[error("an export was cut short")]
    Interrupted,
    #[error("no such path")]
    NoSuchPath,
}

pub(super) async fn receive(
    inbox: &Inbox,
    signal: Signal,
    encoding: Encoding,
    request: Request<Incoming>,
) -> Result<(), Refusal> {
    let (head, mut body) = request.into_parts();
    let mut bytes = Vec::new();
    let mut reserved = inbox.reserve(0).ok_or(Refusal::Busy)?;
    while let Some(frame) = body.frame().await {
        let Ok(data) = frame.map_err(|_| Refusal::Interrupted)?.into_data() else { continue };
        if bytes.len() + data.len() > MAX_EXPORT_BYTES {
            return Err(Refusal::TooLarge);
        }
        reserved.merge(inbox.reserve(data.len()).ok_or(Refusal::Busy)?);
        bytes.extend_from_slice(&data);
    }
    let message = match encoding {
        Encoding::Grpc => unframe(&bytes, &header(&head.headers, "grpc-encoding"))?,
        Encoding::Protobuf | Encoding::Json => {
            decompress(&bytes, &header(&head.headers, "content-encoding"))?
        }
    };
    match signal {
        Signal::Spans => inbox.add_spans(convert::spans(decode(&message, encoding)?)),
        Signal::Logs => inbox.add_logs(convert::logs(decode(&message, encoding)?)),
    }
    Ok(())
}

fn header(headers: &HeaderMap, name: &str) -> String {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default().to_ascii_lowercase()
}

/// A gRPC message follows a byte that says whether it is compressed, and its length.
fn unframe<'a>(body: &'a [u8], compression: &str) -> Result<Cow<'a, [u8]>, Refusal> {
    match body.split_first_chunk::<5>() {
        Some((&[compressed, ref length @ ..], message))
            if u32::from_be_bytes(*length) as usize == message.len() =>
        {
            decompress(message, if compressed == 0 { "identity" } else { compression })
        }
        _ => Err(Refusal::Malformed("a gRPC call must hold exactly one message".to_owned())),
    }
}

fn decompress<'a>(bytes: &'a [u8], compression: &str) -> Result<Cow<'a, [u8]>, Refusal> {
    match compression {
        "" | "identity" | "none" => Ok(bytes.into()),
        "gzip" | "x-gzip" => {
            let mut plain = Vec::new();
            MultiGzDecoder::new(bytes)
                .take(MAX_EXPORT_BYTES as u64 + 1)
                .read_to_end(&mut plain)
                .map_err(malformed)?;
            if plain.len() > MAX_EXPORT_BYTES { Err(Refusal::TooLarge) } else { Ok(plain.into()) }
        }
        _ => Err(Refusal::Compression),
    }
}

fn decode<T: Message + Default + DeserializeOwned>(message: &[u8], encoding: Encoding) -> Result<T, Refusal> {
    if encoding != Encoding::Json {
        return T::decode(message).map_err(malformed);
    }
    let mut json = serde_json::from_slice(message).map_err(malformed)?;
    normalise(&mut json);
    // serde's own message would quote the app's data.
    serde_json::from_value(json).map_err(|_| malformed("a JSON field has the wrong type"))
}

/// Rewrites what protobuf's JSON mapping allows and the generated types refuse: null for a default,
/// an empty list left out, and a double written as a string.
fn normalise(json: &mut Json) {
    match json {
        Json::Array(items) => items.iter_mut().for_each(normalise),
        Json::Object(fields) => {
            fields.retain(|_, value| !value.is_null());
            if let Some(Json::String(text)) = fields.get("doubleValue").cloned() {
                fields.clear();
                match text.parse().ok().and_then(serde_json::Number::from_f64) {
                    Some(number) => fields.insert("doubleValue".to_owned(), number.into()),
                    None => fields.insert("stringValue".to_owned(), text.into()),
                };
            }
            for (name, value) in fields {
                normalise(value);
                if let ("arrayValue" | "kvlistValue", Json::Object(list)) = (name.as_str(), value) {
                    list.entry("values").or_insert(Json::Array(Vec::new()));
                }
            }
        }
        _ => {}
    }
}

fn malformed(error: impl ToString) -> Refusal {
    Refusal::Malformed(error.to_string())
}
