//! A browser's recording.

use base64::prelude::{BASE64_STANDARD, Engine};
use ordeal_engine::traffic::Exchange;
use ordeal_trace::Answer;
use serde::Deserialize;
use url::{Position, Url};

#[derive(Deserialize)]
struct File {
    log: Log,
}

#[derive(Deserialize)]
struct Log {
    entries: Vec<Entry>,
}

#[derive(Deserialize)]
struct Entry {
    request: Request,
    response: Response,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Request {
    method: String,
    url: String,
    #[serde(default)]
    headers: Vec<Pair>,
    post_data: Option<Content>,
}

#[derive(Deserialize)]
struct Response {
    status: i64,
    #[serde(default)]
    headers: Vec<Pair>,
    content: Option<Content>,
}

#[derive(Deserialize)]
struct Pair {
    name: String,
    #[serde(default)]
    value: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Content {
    mime_type: String,
    text: Option<String>,
    encoding: Option<String>,
    params: Vec<Pair>,
}

/// Each exchange has the origin that the browser called.
pub(super) fn read(text: &str) -> Result<Vec<Exchange>, serde_json::Error> {
    let exchange = |Entry { request, response }: Entry| {
        let url = Url::parse(&request.url)
            .ok()
            .filter(|url| url.scheme().starts_with("http") && response.status > 0)?;
        let (headers, body) = message(request.headers, request.post_data);
        let (answer_headers, content) = message(response.headers, response.content);
        Some(Exchange {
            origin: url.origin().ascii_serialization(),
            method: request.method.to_ascii_uppercase(),
            target: url[Position::BeforePath..Position::AfterQuery].to_owned(),
            headers,
            body,
            answer: Answer {
                status: response.status,
                headers: answer_headers,
                body: String::from_utf8_lossy(&content).into(),
                ..Answer::default()
            },
        })
    };
    let all: Vec<Exchange> =
        serde_json::from_str::<File>(text)?.log.entries.into_iter().filter_map(exchange).collect();
    let is_word =
        |text: &str| !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    if let Some(Exchange { method, target, .. }) = all.iter().find(|it| !is_word(&it.method)) {
        let path = target.split('?').next().unwrap_or_default();
        return Err(serde::de::Error::custom(format!("the request for {path} has {method:?} as its method")));
    }
    Ok(all)
}

fn message(headers: Vec<Pair>, content: Option<Content>) -> (Vec<(String, String)>, Vec<u8>) {
    let Content { mime_type, text, encoding, params } = content.unwrap_or_default();
    // Firefox gives all cookies in one header, a line each.
    let lines = headers
        .iter()
        .flat_map(|it| it.value.lines().map(|line| (it.name.to_ascii_lowercase(), line.to_owned())));
    let mut headers: Vec<(String, String)> = lines.filter(|(name, _)| !name.starts_with(':')).collect();
    if !mime_type.is_empty() && headers.iter().all(|(name, _)| name != "content-type") {
        headers.push(("content-type".to_owned(), mime_type));
    }
    let body = match text.filter(|text| !text.is_empty()) {
        Some(text) if encoding.as_deref() == Some("base64") => {
            BASE64_STANDARD.decode(text).unwrap_or_default()
        }
        Some(text) => text.into(),
        None => {
            let pairs = params.iter().map(|it| (&it.name, &it.value));
            url::form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish().into()
        }
    };
    (headers, body)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_method_that_is_no_word_is_refused_with_its_path() {
        let file = |method: &str, status: i64| {
            let request = json!({ "method": method, "url": "http://web/orders?token=planted" });
            json!({ "log": { "entries": [{ "request": request, "response": { "status": status } }] } })
                .to_string()
        };
        assert_eq!(read(&file("post", 201)).unwrap()[0].method, "POST");
        assert!(read(&file("", 0)).unwrap().is_empty());
        for method in ["", " POST ", "PÖST"] {
            let said = read(&file(method, 201)).err().unwrap().to_string();
            assert_eq!(said, format!("the request for /orders has {method:?} as its method"));
        }
    }
}
