//! The keys of `[[operation]]` that make its action and its checks.

use std::time::Duration;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use super::convert::{mistake, written_as};
use super::format::{Command, Equalities, Headers, Wait, template};
use super::section::{Read, Section, keys};
use crate::config::{Action, Body, Check, Fields, JsonPath, Located, Operation, Selector, Success, Upload};
use crate::template::{JsonTemplate, Template};

const TESTS_TIMEOUT: Duration = Duration::from_secs(300);
const FORMS: [(&str, &[&str]); 3] = [
    ("request", &["headers", "json", "form", "multipart", "files", "text", "follow_redirects", "sent_by"]),
    ("run", &["service"]),
    ("tests", &["service"]),
];

#[derive(Deserialize, JsonSchema)]
pub(in crate::config) struct ActionKeys {
    /// A method and a URL, such as "POST http://orders:8000/orders".
    request: Option<Request>,
    /// The service that `run` or `tests` runs in.
    service: Option<Located<String>>,
    /// A program and its arguments. No shell reads them.
    run: Option<Command>,
    /// The command of a test suite. Without `service` it runs on this machine.
    tests: Option<Command>,
    /// Request headers.
    #[serde(default, with = "Headers")]
    headers: IndexMap<String, Template>,
    /// A JSON body.
    json: Option<JsonTemplate>,
    /// A form body. A field with a list is sent once for each item.
    form: Option<Fields>,
    /// The same, sent as multipart/form-data.
    multipart: Option<Fields>,
    /// The files of a multipart body, by the names of their fields.
    files: Option<IndexMap<String, Upload>>,
    /// A plain body.
    text: Option<Template>,
    #[serde(default)]
    expect: Expect,
    /// It changes nothing, so Ordeal may ask again. By default, its method decides.
    read_only: Option<bool>,
}

/// What the answer must be.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct Expect {
    /// Default: any 2xx.
    #[schemars(inner(range(min = 100, max = 599)))]
    status: Option<Vec<i64>>,
    /// A command's exit code. Default: 0.
    #[schemars(inner(range(min = 0, max = 255)))]
    exit: Option<Vec<i64>>,
    /// The value at each JSONPath.
    #[serde(with = "Equalities")]
    json: Vec<(JsonPath, JsonTemplate)>,
    /// The value of each header.
    #[serde(with = "Headers")]
    headers: IndexMap<String, Template>,
    /// The whole body, trimmed.
    text: Option<Template>,
    /// Text that the body holds.
    contains: Vec<Located<Template>>,
    /// How long the checks may take to come true.
    #[serde(with = "Wait")]
    within: Option<Duration>,
}

written_as!(Request((String, Located<Template>)), |request: Located<String>| {
    match request.trim().split_once(char::is_whitespace) {
        Some((method, url)) if method.chars().all(|c| c.is_ascii_alphabetic()) => template(url.trim())
            .map(|value| (method.to_ascii_uppercase(), Located { value, span: request.span.clone() })),
        _ => Err(mistake("a request is a method and a URL", "for example \"GET http://orders:8000/health\"")),
    }
});

/// Holds the place of the action until [`operation`] has read it.
pub(in crate::config) fn unread_action() -> Action {
    Action::Command { service: String::new().into(), run: Vec::new() }
}

pub(super) fn operation(section: &Section<'_>) -> Read<Operation> {
    let mut plain: Operation = keys(section)?;
    let ActionKeys {
        request,
        service,
        run,
        tests,
        headers,
        json,
        form,
        multipart,
        files,
        text,
        expect,
        read_only,
    } = keys(section)?;
    section.one_form(&FORMS)?;
    section.at_most_one(&["json", "form", "multipart", "text"])?;
    section.at_most_one(&["json", "form", "files", "text"])?;
    let within = expect.within;
    if plain.sent_by.is_some() {
        let unused = ["let", "expect", "retry", "timeout", "setup", "faultable", "follow_redirects", "files"];
        section.refuse(unused, "sent_by")?;
    }
    let (action, is_safe) = match (request, tests) {
        (_, Some(Command(run))) => {
            section.refuse(["retry", "read_only"], "tests")?;
            section.get("expect").map_or(Ok(()), |expect| expect.refuse(["within"], "tests"))?;
            plain.timeout = section.get("timeout").map_or(TESTS_TIMEOUT, |_| plain.timeout);
            (Action::Tests { service, run }, false)
        }
        (Some(Request((method, url))), _) => {
            let is_safe = ["GET", "HEAD", "OPTIONS"].contains(&method.as_str());
            let body = json.map(Body::Json).or(form.map(Body::Form)).or(text.map(Body::Text));
            let has_parts = multipart.is_some() || files.is_some();
            let parts = Body::Multipart(multipart.unwrap_or_default(), files.into_iter().flatten().collect());
            let body = body.or(has_parts.then_some(parts));
            (Action::Http { method, url, headers, body }, is_safe)
        }
        (None, None) => {
            let service = service.ok_or_else(|| section.needs("service"))?;
            // A command has no method to go by; polling it with `within` says that it is safe to repeat.
            (Action::Command { service, run: run.ok_or_else(|| section.needs("run"))?.0 }, within.is_some())
        }
    };
    let is_http = action.is_http();
    let read_only_is_guessed = is_http && read_only.is_none();
    let read_only = read_only.unwrap_or(is_safe);
    if let Some(expect) = section.get("expect") {
        match is_http {
            true => expect.refuse(["exit"], "request")?,
            false => expect.refuse(["status", "headers"], "run")?,
        }
        if within.is_some() && !read_only {
            return Err(expect
                .problem_at("within", "`within` sends the request again and again, and this one is a write")
                .help("move the check to a read, or set `read_only = true` if the request changes nothing"));
        }
    }
    if let Some((section, success)) = section.get("success").zip(plain.success.as_ref()) {
        check_success(&section, success, is_http)?;
    }
    let checks = checks(expect, plain.success.as_ref(), is_http);
    Ok(Operation { action, checks, within, read_only, read_only_is_guessed, ..plain })
}

fn check_success(section: &Section<'_>, success: &Success, is_http: bool) -> Read<()> {
    if !is_http {
        section.refuse(["location"], "run")?;
    }
    let (low, high) = if is_http { (100, 599) } else { (0, 255) };
    if success.status.iter().any(|code| !(low..=high).contains(code)) {
        return Err(section.problem_at("status", format!("`status` must be from {low} to {high}")));
    }
    if *success == Success::default() {
        return Err(section.needs_one_of(&["status", "location", "json", "contains", "has", "lacks"]));
    }
    Ok(())
}

fn checks(expect: Expect, success: Option<&Success>, is_http: bool) -> Vec<Check> {
    let Expect { status, exit, json, headers, text, contains, within: _ } = expect;
    let codes = status.or(exit).or(success.map(|it| it.status.clone())).unwrap_or_default();
    let mut checks = vec![match is_http {
        true => Check::Status(codes),
        false => Check::Exit(if codes.is_empty() { vec![0] } else { codes }),
    }];
    checks.extend(json.into_iter().map(|(path, value)| Check::Equals(Selector::Json(path), value)));
    let headers =
        headers.into_iter().map(|(name, value)| (Selector::Header(name.to_ascii_lowercase()), value));
    let texts = headers.chain(text.map(|text| (Selector::Text, text)));
    checks.extend(texts.map(|(selector, value)| Check::Equals(selector, JsonTemplate::Text(value))));
    checks.extend(contains.into_iter().map(|text| Check::Contains(text.value)));
    checks
}
