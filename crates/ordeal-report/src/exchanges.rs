//! Each request of a trace with its answer, in full.

use ordeal_core::text::excerpt;
use ordeal_trace::{Event, Exchange, Trace};
use serde_json::{Value as Json, json};

use crate::page::Page;
use crate::timeline::step;

const LONGEST_BODY: usize = 2000;

/// Of a poll that is answered alike again and again, only the last.
fn all(trace: &Trace) -> Vec<&Exchange> {
    let mut all: Vec<&Exchange> = Vec::new();
    for entry in &trace.entries {
        if let Event::Exchanged(exchange) = &entry.event {
            let body = |it: &Exchange| it.reply.answer().map(|answer| (answer.status, answer.body.clone()));
            all.pop_if(|last| last.position == exchange.position && body(last) == body(exchange));
            all.push(exchange);
        }
    }
    all
}

/// For a terminal.
pub fn exchanges(trace: &Trace) -> String {
    let mut page = Page::default();
    let mut message =
        |name: Option<String>, sign: char, first: String, headers: &[(String, String)], body: &str| {
            name.into_iter().for_each(|name| page.heading(name));
            let headers = headers
                .iter()
                .filter(|(_, value)| !value.is_empty())
                .map(|(name, value)| format!("{name}: {value}"));
            let body = (!body.trim().is_empty()).then(|| body.to_owned());
            for line in [first].into_iter().chain(headers).chain(body) {
                page.line(2, format!("{sign} {}", excerpt(&line, LONGEST_BODY)));
            }
        };
    for Exchange { position, request, reply, .. } in all(trace) {
        message(Some(step(position)), '>', request.line.clone(), &request.headers, &request.body);
        let (headers, body) =
            reply.answer().map(|it| (&it.headers[..], it.body.as_str())).unwrap_or_default();
        message(None, '<', reply.to_string(), headers, body);
    }
    page.finish()
}

/// For a program.
pub fn exchanges_json(trace: &Trace) -> Json {
    let json = |Exchange { position, request, reply, .. }: &Exchange| {
        let answer =
            reply.answer().map(|it| json!({ "status": it.status, "headers": it.headers, "body": it.body }));
        let error = answer.is_none().then(|| reply.to_string());
        let request = json!({ "line": request.line, "headers": request.headers, "body": request.body });
        json!({ "operation": position.operation, "request": request, "answer": answer, "error": error })
    };
    all(trace).into_iter().map(json).collect()
}
