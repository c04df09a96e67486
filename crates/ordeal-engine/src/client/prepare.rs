//! Fills in an operation's templates, once for all its attempts.

use ordeal_core::config::{Action, Body, Operation};
use ordeal_core::{Scope, TemplateError};
use ordeal_trace::Request;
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
}

impl Prepared {
    /// The error says why the request cannot be made.
    pub(crate) fn new(operation: &Operation, scope: &mut dyn Scope) -> Result<Self, String> {
        let said = |error: TemplateError| error.to_string();
        match &operation.action {
            Action::Command { service, run } => {
                let words: Vec<String> =
                    run.iter().map(|word| word.render(scope)).collect::<Result<_, _>>().map_err(said)?;
                // Not quoted as a shell would, so that a secret keeps the spelling that is masked.
                let line = format!("{}$ {}", service.value, words.join(" "));
                Ok(Self {
                    request: Request { line, ..Request::default() },
                    delivery: Delivery::Command { service: service.value.clone(), words },
                })
            }
            Action::Http { method, url, headers, body } => {
                let url = parse_url(&url.render_url(scope).map_err(said)?)?;
                let header = |(name, value): (&String, &ordeal_core::Template)| {
                    Ok((name.to_ascii_lowercase(), value.render(scope)?))
                };
                let mut headers: Vec<(String, String)> =
                    headers.iter().map(header).collect::<Result<_, _>>().map_err(said)?;
                let (content_type, body) =
                    body.as_ref().map(|body| render(body, scope)).transpose().map_err(said)?.unzip();
                if let Some(content_type) =
                    content_type.filter(|_| headers.iter().all(|(name, _)| name != "content-type"))
                {
                    headers.push(("content-type".to_owned(), content_type.to_owned()));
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

fn render(body: &Body, scope: &mut dyn Scope) -> Result<(&'static str, String), TemplateError> {
    Ok(match body {
        Body::Json(json) => ("application/json", json.render(scope)?.to_string()),
        Body::Text(text) => ("text/plain; charset=utf-8", text.render(scope)?),
        Body::Form(fields) => {
            let mut form = url::form_urlencoded::Serializer::new(String::new());
            for (name, value) in fields {
                form.append_pair(name, &value.render(scope)?);
            }
            ("application/x-www-form-urlencoded", form.finish())
        }
    })
}
