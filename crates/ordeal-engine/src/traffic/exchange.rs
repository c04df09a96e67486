//! A request that a client made, and its answer.

use std::io::Read;

use ordeal_trace::Answer;

const LARGEST_BODY: u64 = 16 << 20;
const MOST_HEADERS: usize = 256;

/// An HTTP request and its answer.
#[derive(Clone, Debug, Default)]
pub struct Exchange {
    /// The service, as in `http://orders:8000`.
    pub origin: String,
    /// In upper case.
    pub method: String,
    /// The path and the query.
    pub target: String,
    /// By lower-case name.
    pub headers: Vec<(String, String)>,
    /// The request's body.
    pub body: Vec<u8>,
    /// What came back.
    pub answer: Answer,
}

/// The first value of a header, or an empty text.
pub fn header<'a>(headers: &'a [(String, String)], name: &str) -> &'a str {
    headers.iter().find(|(own, _)| own == name).map_or("", |(_, value)| value)
}

impl Exchange {
    /// The target without its query.
    pub fn path(&self) -> &str {
        self.target.split('?').next().unwrap_or_default()
    }

    /// Whether the answer leads elsewhere.
    pub fn is_redirected(&self) -> bool {
        (300..400).contains(&self.answer.status) && !header(&self.answer.headers, "location").is_empty()
    }

    /// Whether the answer has this media type.
    pub(crate) fn is_answered_with(&self, media_type: &str) -> bool {
        header(&self.answer.headers, "content-type").contains(media_type)
    }

    /// Whether it fetches a part of a page, or only asks what may be sent.
    pub fn is_incidental(&self) -> bool {
        let is_asset = ["image/", "font", "css", "javascript", "wasm", "event-stream"]
            .iter()
            .any(|it| self.is_answered_with(it));
        ["OPTIONS", "HEAD"].contains(&self.method.as_str())
            || self.method == "GET"
                && (is_asset || [101, 304].contains(&self.answer.status) || self.path().ends_with(".ico"))
    }
}

/// The HTTP/1 exchanges of one connection. Each comes with the place of its request among the client's bytes, and
/// with the end of its answer among the server's if there was one.
pub(super) fn parse(origin: &str, sent: &[u8], received: &[u8]) -> Vec<(usize, Exchange, Option<usize>)> {
    let (mut exchanges, mut requests, mut answers) = (Vec::new(), sent, received);
    loop {
        let at = sent.len() - requests.len();
        let Some(mut exchange) = request(&mut requests) else { return exchanges };
        let last = std::iter::from_fn(|| answer(&mut answers, exchange.method == "HEAD"))
            .find(|it| it.status >= 200 || it.status == 101);
        let end = last.as_ref().map(|_| received.len() - answers.len());
        answers = if last.is_some() { answers } else { &[] };
        (exchange.origin, exchange.answer) = (origin.to_owned(), last.unwrap_or_default());
        exchanges.push((at, exchange, end));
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
    let content = match if is_empty { Some(Vec::new()) } else { body(bytes, &headers, bytes.len()) } {
        Some(content) => content,
        // A client may leave once it has the status of a refusal.
        None if status >= 400 => std::mem::take(bytes).to_vec(),
        None => return None,
    };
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
    fn each_whole_request_is_read_with_its_answer_if_it_has_one() {
        let sent = b"POST /a HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nab\r\n1\r\nc\r\n0\r\n\r\n\
                     HEAD /b HTTP/1.1\r\n\r\nGET /c?d HTTP/1.1\r\n\r\nGET /never HTTP/1.1\r\n\r\n";
        let received = b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 201 Created\r\nContent-Length: 2\r\n\r\nok\
                         HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nHTTP/1.0 200 OK\r\n\r\nthe rest";
        let show = |(_, it, _): &(usize, Exchange, _)| {
            format!(
                "{} {} {} {}",
                it.target,
                String::from_utf8_lossy(&it.body),
                it.answer.status,
                it.answer.body
            )
        };
        let shown: Vec<String> = parse("", sent, received).iter().map(show).collect();
        assert_eq!(shown, ["/a abc 201 ok", "/b  200 ", "/c?d  200 the rest", "/never  0 "]);
        for len in 0..received.len() {
            assert_eq!(parse("", sent, &received[..len]).last().map(|it| it.2), Some(None));
        }
    }

    /// `curl --fail` leaves as soon as it has the status.
    #[test]
    fn a_refusal_counts_without_its_body() {
        let status = |head: &[u8]| parse("", b"POST /a HTTP/1.1\r\n\r\n", head)[0].1.answer.status;
        assert_eq!(status(b"HTTP/1.1 403 Forbidden\r\nContent-Length: 9\r\n\r\n"), 403);
        assert_eq!(status(b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n"), 0);
    }
}
