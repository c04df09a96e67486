//! A request that a client made, and its answer.

use std::io::Read;

use ordeal_trace::Answer;
use serde_json::Value as Json;

const LARGEST_BODY: u64 = 16 << 20;
const MOST_HEADERS: usize = 256;
/// How far into a JSON document values are looked for.
const DEEPEST: usize = 6;
const MOST_ITEMS: usize = 100;

#[derive(Clone, Debug, Default)]
pub(super) struct Exchange {
    /// The service, as in `http://orders:8000`.
    pub(super) origin: String,
    pub(super) method: String,
    /// The path and the query.
    pub(super) target: String,
    /// By lower-case name.
    pub(super) headers: Vec<(String, String)>,
    pub(super) body: Vec<u8>,
    pub(super) answer: Answer,
}

pub(super) fn header<'a>(headers: &'a [(String, String)], name: &str) -> &'a str {
    headers.iter().find(|(own, _)| own == name).map_or("", |(_, value)| value)
}

impl Exchange {
    pub(super) fn path(&self) -> &str {
        self.target.split('?').next().unwrap_or_default()
    }

    pub(super) fn is_redirected(&self) -> bool {
        (300..400).contains(&self.answer.status) && !header(&self.answer.headers, "location").is_empty()
    }

    pub(super) fn is_answered_with(&self, media_type: &str) -> bool {
        header(&self.answer.headers, "content-type").contains(media_type)
    }

    /// Whether it fetches a part of a page, or only asks what may be sent.
    pub(super) fn is_incidental(&self) -> bool {
        let is_asset = ["image/", "font", "css", "javascript", "wasm", "event-stream"]
            .iter()
            .any(|it| self.is_answered_with(it));
        ["OPTIONS", "HEAD"].contains(&self.method.as_str())
            || self.method == "GET"
                && (is_asset || [101, 304].contains(&self.answer.status) || self.path().ends_with(".ico"))
    }
}

/// Each string, number and boolean of a document, with the keys that lead to it.
pub(super) fn leaves(json: &Json) -> Vec<(Vec<String>, &Json)> {
    let (mut found, mut waiting) = (Vec::new(), std::collections::VecDeque::from([(Vec::new(), json)]));
    while let Some((keys, value)) = waiting.pop_front() {
        let below = |key: String, value| ([&keys[..], &[key]].concat(), value);
        match value {
            Json::Object(_) | Json::Array(_) if keys.len() >= DEEPEST => {}
            Json::Object(fields) => waiting.extend(fields.iter().map(|(key, it)| below(key.clone(), it))),
            Json::Array(items) => {
                waiting.extend(
                    items.iter().take(MOST_ITEMS).enumerate().map(|(at, it)| below(at.to_string(), it)),
                );
            }
            Json::Null => {}
            _ => found.push((keys, value)),
        }
    }
    found
}

/// The HTTP/1 exchanges of one connection, each with the place of its request among the client's bytes.
pub(super) fn parse(origin: &str, sent: &[u8], mut received: &[u8]) -> Vec<(usize, Exchange)> {
    let (mut exchanges, mut rest) = (Vec::new(), sent);
    loop {
        let at = sent.len() - rest.len();
        let Some(mut exchange) = request(&mut rest) else { return exchanges };
        let mut answers = std::iter::from_fn(|| answer(&mut received, exchange.method == "HEAD"));
        let Some(last) = answers.find(|it| it.status >= 200 || it.status == 101) else { return exchanges };
        (exchange.origin, exchange.answer) = (origin.to_owned(), last);
        exchanges.push((at, exchange));
    }
}

fn request(bytes: &mut &[u8]) -> Option<Exchange> {
    let mut room = [httparse::EMPTY_HEADER; MOST_HEADERS];
    let mut head = httparse::Request::new(&mut room);
    let httparse::Status::Complete(len) = head.parse(bytes).ok()? else { return None };
    let (method, target, headers) = (head.method?.to_owned(), head.path?.to_owned(), named(head.headers));
    *bytes = &bytes[len..];
    Some(Exchange { method, target, body: body(bytes, &headers, 0)?, headers, ..Exchange::default() })
}

fn answer(bytes: &mut &[u8], is_to_head: bool) -> Option<Answer> {
    let mut room = [httparse::EMPTY_HEADER; MOST_HEADERS];
    let mut head = httparse::Response::new(&mut room);
    let httparse::Status::Complete(len) = head.parse(bytes).ok()? else { return None };
    let (status, headers) = (head.code?, named(head.headers));
    *bytes = &bytes[len..];
    let is_empty = is_to_head || status < 200 || [204, 304].contains(&status);
    let content = if is_empty { Vec::new() } else { body(bytes, &headers, bytes.len())? };
    Some(Answer {
        status: status.into(),
        headers,
        body: String::from_utf8_lossy(&content).into(),
        ..Answer::default()
    })
}

fn named(headers: &[httparse::Header<'_>]) -> Vec<(String, String)> {
    headers
        .iter()
        .map(|it| (it.name.to_ascii_lowercase(), String::from_utf8_lossy(it.value).into()))
        .collect()
}

/// `unstated` is the length of one that says nothing of its end.
fn body(bytes: &mut &[u8], headers: &[(String, String)], unstated: usize) -> Option<Vec<u8>> {
    let mut content = Vec::new();
    if header(headers, "transfer-encoding").eq_ignore_ascii_case("chunked") {
        loop {
            let httparse::Status::Complete((start, len)) = httparse::parse_chunk_size(bytes).ok()? else {
                return None;
            };
            let (chunk, rest) = bytes[start..].split_at_checked(len.try_into().ok()?)?;
            content.extend(chunk);
            *bytes = rest.get(2..)?;
            if len == 0 {
                break;
            }
        }
    } else {
        let (whole, rest) =
            bytes.split_at_checked(header(headers, "content-length").parse().unwrap_or(unstated))?;
        (content, *bytes) = (whole.to_vec(), rest);
    }
    let decoder: Box<dyn Read> = match header(headers, "content-encoding") {
        "gzip" => Box::new(flate2::read::MultiGzDecoder::new(&content[..])),
        "deflate" => Box::new(flate2::read::ZlibDecoder::new(&content[..])),
        "br" => Box::new(brotli_decompressor::Decompressor::new(&content[..], 4096)),
        _ => Box::new(&content[..]),
    };
    let mut plain = Vec::new();
    // What came before an error may still hold the value that is looked for.
    let _ = decoder.take(LARGEST_BODY).read_to_end(&mut plain);
    Some(plain)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_connection_is_read_up_to_its_last_whole_exchange() {
        let sent = b"POST /a HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nab\r\n1\r\nc\r\n0\r\n\r\n\
                     HEAD /b HTTP/1.1\r\n\r\nGET /c?d HTTP/1.1\r\n\r\nGET /never HTTP/1.1\r\n\r\n";
        let received = b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 201 Created\r\nContent-Length: 2\r\n\r\nok\
                         HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nHTTP/1.0 200 OK\r\n\r\nthe rest";
        let show = |(_, it): &(usize, Exchange)| {
            format!(
                "{} {} {} {}",
                it.target,
                String::from_utf8_lossy(&it.body),
                it.answer.status,
                it.answer.body
            )
        };
        let shown: Vec<String> = parse("", sent, received).iter().map(show).collect();
        assert_eq!(shown, ["/a abc 201 ok", "/b  200 ", "/c?d  200 the rest"]);
        for len in 0..received.len() {
            assert!(parse("", sent, &received[..len]).len() <= 3);
        }
    }
}
