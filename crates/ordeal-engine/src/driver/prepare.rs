//! Fills in an operation's templates, once for all its attempts.

use ordeal_core::config::{Action, Body, Operation};
use ordeal_core::template::{Scope, TemplateError};
use ordeal_oracle::values::Environment;
use ordeal_secrets::is_credential;
use ordeal_trace::{Answer, Request};
use sha2::{Digest, Sha256};
use url::Url;

/// A request that is ready to be sent.
#[derive(Clone, Debug)]
pub(crate) struct Prepared {
    pub(crate) request: Request,
    pub(crate) delivery: Delivery,
}

#[derive(Clone, Debug)]
pub(crate) enum Delivery {
    Http { method: String, url: Url },
    Command { service: String, words: Vec<String> },
    Tests { service: Option<String>, words: Vec<String>, variables: Environment },
}

impl Prepared {
    /// The error says why the request cannot be made.
    pub(crate) fn new(operation: &Operation, scope: &mut dyn Scope) -> Result<Self, String> {
        let said = |error: TemplateError| error.to_string();
        match &operation.action {
            Action::Command { run, .. } | Action::Tests { run, .. } => {
                let (words, shown): (Vec<String>, Vec<String>) =
                    run.iter().map(|word| word.render_both(scope)).collect::<Result<_, _>>().map_err(said)?;
                if words.iter().any(|word| word.contains('\0')) {
                    return Err("a value holds a NUL, which no argument of a command can".to_owned());
                }
                // Not quoted as a shell would, so that a secret keeps the spelling that is masked.
                let service = operation.action.service().map(|it| it.value.clone());
                let line = format!("{}$ {}", service.as_deref().unwrap_or_default(), shown.join(" "));
                let delivery = match service {
                    Some(service) if !operation.action.is_tests() => Delivery::Command { service, words },
                    service => Delivery::Tests { service, words, variables: Environment::new() },
                };
                Ok(Self { request: Request { line, ..Request::default() }, delivery })
            }
            Action::Http { method, url, headers, body } => {
                let url = parse_url(&url.render_url(scope).map_err(said)?)?;
                let header = |(name, value): (&String, &ordeal_core::template::Template)| {
                    Ok((name.to_ascii_lowercase(), value.render(scope)?))
                };
                let mut headers: Vec<(String, String)> =
                    headers.iter().map(header).collect::<Result<_, _>>().map_err(said)?;
                let (content_type, body) =
                    body.as_ref().map(|body| render(body, scope)).transpose().map_err(said)?.unzip();
                if let Some(content_type) =
                    content_type.filter(|_| headers.iter().all(|(name, _)| name != "content-type"))
                {
                    headers.push(("content-type".to_owned(), content_type));
                }
                Ok(Self {
                    request: Request {
                        line: format!("{method} {url}"),
                        headers,
                        body: body.unwrap_or_default(),
                    },
                    delivery: Delivery::Http { method: method.clone(), url },
                })
            }
        }
    }

    /// The request that an answer redirects this one to, as a browser would send it.
    pub(crate) fn redirected(&self, answer: &Answer) -> Option<Self> {
        let Delivery::Http { method, url: from } = &self.delivery else { return None };
        let (_, location) = answer.headers.iter().find(|(name, _)| name == "location")?;
        let mut url = parse_url(from.join(location).ok()?.as_str()).ok()?;
        // A server that was told another name for itself uses that name.
        let authority = &url[url::Position::BeforeHost..url::Position::AfterPort];
        if self.request.headers.iter().any(|(name, value)| name == "host" && value == authority) {
            url = from.join(&url[url::Position::BeforePath..]).ok()?;
        }
        let (mut method, Request { mut headers, mut body, .. }) = (method.clone(), self.request.clone());
        match answer.status {
            301 | 302 if method != "POST" => {}
            307 | 308 => {}
            301..=303 => {
                headers.retain(|(name, _)| !name.starts_with("content-"));
                (method, body) = (if method == "HEAD" { method } else { "GET".to_owned() }, String::new());
            }
            _ => return None,
        }
        headers.retain(|(name, _)| url.origin() == from.origin() || name != "host" && !is_credential(name));
        Some(Self {
            request: Request { line: format!("{method} {url}"), headers, body },
            delivery: Delivery::Http { method, url },
        })
    }

    pub(crate) fn path(&self) -> Option<&str> {
        match &self.delivery {
            Delivery::Http { url, .. } => Some(url.path()),
            Delivery::Command { .. } | Delivery::Tests { .. } => None,
        }
    }

    pub(crate) fn is_get(&self) -> bool {
        matches!(&self.delivery, Delivery::Http { method, .. } if method == "GET")
    }

    /// A plain GET, for readiness and tables.
    pub(crate) fn get(url: &str, headers: &[(String, String)]) -> Result<Self, String> {
        let url = parse_url(url)?;
        let headers =
            headers.iter().map(|(name, value)| (name.to_ascii_lowercase(), value.clone())).collect();
        Ok(Self {
            request: Request { line: format!("GET {url}"), headers, body: String::new() },
            delivery: Delivery::Http { method: "GET".to_owned(), url },
        })
    }
}

fn parse_url(text: &str) -> Result<Url, String> {
    match Url::parse(text) {
        Ok(url) if ["http", "https"].contains(&url.scheme()) => Ok(url),
        Ok(_) => Err(format!("`{text}` is not an HTTP URL")),
        Err(error) => Err(format!("`{text}` is not a URL: {error}")),
    }
}

/// The media type and the content.
fn render(body: &Body, scope: &mut dyn Scope) -> Result<(String, String), TemplateError> {
    let fields = body.fields().map(|(name, value)| Ok((name, value.render(scope)?)));
    let fields: Vec<(&String, String)> = fields.collect::<Result<_, _>>()?;
    Ok(match body {
        Body::Json(json) => ("application/json".to_owned(), json.render(scope)?.to_string()),
        Body::Text(text) => ("text/plain; charset=utf-8".to_owned(), text.render(scope)?),
        Body::Form(_) => {
            let form = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
            ("application/x-www-form-urlencoded".to_owned(), form)
        }
        Body::Multipart(_, files) => {
            let field =
                |(name, value): (&String, String)| format!("name=\"{}\"\r\n\r\n{value}", quoted(name));
            let mut parts: Vec<String> = fields.into_iter().map(field).collect();
            for (field, file) in files {
                let (name, text) = (file.name.render(scope)?, file.text.render(scope)?);
                let kind = file.media_type.as_ref().map(|it| it.render(scope)).transpose()?;
                let [field, name, kind] = [field, &name, kind.as_deref().unwrap_or("text/plain")].map(quoted);
                parts.push(format!(
                    "name=\"{field}\"; filename=\"{name}\"\r\nContent-Type: {kind}\r\n\r\n{text}"
                ));
            }
            // No part can hold its own digest.
            let boundary = hex::encode(&Sha256::digest(parts.concat())[..16]);
            let parts = parts
                .iter()
                .map(|part| format!("--{boundary}\r\nContent-Disposition: form-data; {part}\r\n"));
            let content = parts.chain([format!("--{boundary}--\r\n")]).collect();
            (format!("multipart/form-data; boundary={boundary}"), content)
        }
    })
}

/// As browsers escape a name in a part's header.
fn quoted(text: &str) -> String {
    text.replace('"', "%22").replace('\r', "%0D").replace('\n', "%0A")
}
