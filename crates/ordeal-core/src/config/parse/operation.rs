//! Reads `[[operation]]`.

use std::time::Duration;

use indexmap::IndexMap;

use super::reader::{Node, Read, Section};
use crate::config::{Action, Body, Check, Operation, Selector, Success, file};
use crate::template::is_name;
use crate::{Generator, Step};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
/// Each is a column of a view, and SQLite allows no more.
const MOST_VALUES: usize = 2_000;

pub(super) fn operation(node: Node<'_>) -> Read<Operation> {
    let section = node.section::<file::Operation>("[[operation]]")?;
    let action = action(&section)?;
    let is_safe = matches!(&action, Action::Http { method, .. } if ["GET", "HEAD", "OPTIONS"].contains(&method.as_str()));
    let expect = section.optional("expect", |node| node.section::<file::Expect>("`expect`"))?;
    let within =
        expect.as_ref().map(|expect| expect.optional("within", Node::duration)).transpose()?.flatten();
    // A command has no method to go by; polling it with `within` says that it is safe to repeat.
    let is_polled_command = within.is_some() && matches!(action, Action::Command { .. });
    let read_only = section.optional("read_only", Node::flag)?.unwrap_or(is_safe || is_polled_command);
    if let Some(within) = expect.as_ref().and_then(|expect| expect.node("within")).filter(|_| !read_only) {
        return Err(within
            .problem("`within` sends the request again and again, and this one is a write")
            .help("move the check to a read, or set `read_only = true` if the request changes nothing"));
    }
    let is_http = matches!(action, Action::Http { .. });
    let success = section.optional("success", |node| success(node, is_http))?;
    let mut checks = checks(expect.as_ref(), &action)?;
    let has_status = expect.iter().any(|expect| expect.node("status").or(expect.node("exit")).is_some());
    if let Some(Success { status, .. }) = success.as_ref().filter(|it| !has_status && !it.status.is_empty()) {
        checks[0] = if is_http { Check::Status(status.clone()) } else { Check::Exit(status.clone()) };
    }
    Ok(Operation {
        name: section.required("name", Node::name)?,
        lets: section.or_default("let", |node| values(node, Node::json_template))?,
        checks,
        within,
        success,
        captures: section.or_default("capture", |node| values(node, selector))?,
        retry: section.or_default("retry", |node| node.integer_in(0, Step::MOST_RETRIES.into()))? as u32,
        timeout: section.optional("timeout", Node::duration)?.unwrap_or(DEFAULT_TIMEOUT),
        setup: section.or_default("setup", Node::flag)?,
        read_only,
        read_only_is_guessed: is_http && section.node("read_only").is_none(),
        faultable: section.optional("faultable", Node::flag)?.unwrap_or(true),
        follow_redirects: section.or_default("follow_redirects", Node::flag)?,
        action,
    })
}

fn success(node: Node<'_>, is_http: bool) -> Read<Success> {
    let section = node.section::<file::Success>("`success`")?;
    if !is_http {
        section.refuse(&["location"], "run")?;
    }
    let (low, high) = if is_http { (100, 599) } else { (0, 255) };
    let equality = |entry: Node<'_>| Ok((entry.json_path_of(entry.key())?, entry.json_template()?));
    let success = Success {
        status: section.or_default("status", |node| node.list(|code| code.integer_in(low, high)))?,
        location: section.optional("location", Node::template)?,
        json: section.or_default("json", Node::entries)?.into_iter().map(equality).collect::<Read<_>>()?,
        contains: section.optional("contains", Node::template)?,
        has: section.or_default("has", |node| node.list(Node::json_path))?,
        lacks: section.or_default("lacks", |node| node.list(Node::json_path))?,
    };
    if success == Success::default() {
        return Err(
            section.problem("this `success` needs one of: status, location, json, contains, has, lacks")
        );
    }
    Ok(success)
}

fn action(section: &Section<'_>) -> Read<Action> {
    let node = section.exactly_one(&["request", "run"])?;
    if node.key() == "run" {
        section.refuse(&["headers", "json", "form", "text", "follow_redirects"], "run")?;
        return Ok(Action::Command {
            service: section.required("service", Node::located_text)?,
            run: node.command()?,
        });
    }
    section.refuse(&["service"], "request")?;
    let request = node.text()?;
    let (method, url) = request
        .trim()
        .split_once(char::is_whitespace)
        .filter(|(method, _)| method.chars().all(|c| c.is_ascii_alphabetic()))
        .ok_or_else(|| {
            node.problem("a request is a method and a URL")
                .help("for example \"GET http://orders:8000/health\"")
        })?;
    let body = section.at_most_one(&["json", "form", "text"])?.map(|body| match body.key() {
        "json" => body.json_template().map(Body::Json),
        "form" => body.map(Node::template).map(Body::Form),
        _ => body.template().map(Body::Text),
    });
    Ok(Action::Http {
        method: method.to_ascii_uppercase(),
        url: node.locate(node.template_of(url.trim())?),
        headers: section.or_default("headers", Node::headers)?,
        body: body.transpose()?,
    })
}

pub(super) fn values<'a, T>(node: Node<'a>, read: impl Fn(Node<'a>) -> Read<T>) -> Read<IndexMap<String, T>> {
    if let Some(extra) = node.entries()?.get(MOST_VALUES) {
        return Err(extra.problem(format!("`{}` is over the limit of {MOST_VALUES} values", node.key())));
    }
    node.map(|entry| {
        let name = entry.key();
        if is_name(name) && matches!(Generator::parse(name), Ok(None)) {
            return read(entry);
        }
        Err(entry
            .problem(format!("`{name}` cannot name a value"))
            .help("use ASCII letters, digits and `_`, start with a letter, and avoid `uuid` and `null`"))
    })
}

fn selector(node: Node<'_>) -> Read<Selector> {
    let text = node.text()?;
    match text.strip_prefix("header ").or_else(|| text.strip_prefix("header:")) {
        Some(name) => Ok(Selector::Header(name.trim().to_ascii_lowercase())),
        None if text == "text" => Ok(Selector::Text),
        None => node.json_path().map(Selector::Json),
    }
}

fn checks(expect: Option<&Section<'_>>, action: &Action) -> Read<Vec<Check>> {
    let is_http = matches!(action, Action::Http { .. });
    let Some(expect) = expect else {
        return Ok(vec![if is_http { Check::Status(Vec::new()) } else { Check::Exit(vec![0]) }]);
    };
    let mut checks = if is_http {
        expect.refuse(&["exit"], "request")?;
        vec![Check::Status(expect.or_default("status", |node| node.list(|code| code.integer_in(100, 599)))?)]
    } else {
        expect.refuse(&["status", "headers"], "run")?;
        let codes = expect.or_default("exit", |node| node.list(|code| code.integer_in(0, 255)))?;
        vec![Check::Exit(if codes.is_empty() { vec![0] } else { codes })]
    };
    for entry in expect.or_default("json", Node::entries)? {
        checks.push(Check::Equals(Selector::Json(entry.json_path_of(entry.key())?), entry.json_template()?));
    }
    for (name, value) in expect.or_default("headers", Node::headers)? {
        checks.push(Check::Equals(
            Selector::Header(name.to_ascii_lowercase()),
            crate::JsonTemplate::Text(value),
        ));
    }
    if let Some(text) = expect.optional("text", Node::template)? {
        checks.push(Check::Equals(Selector::Text, crate::JsonTemplate::Text(text)));
    }
    checks.extend(
        expect.or_default("contains", |node| node.list(Node::template))?.into_iter().map(Check::Contains),
    );
    Ok(checks)
}
