//! Tells apart the operations of an API that has one path for all of them.

use super::fields::Fields;
use super::graphql;
use crate::protocol::Effect;
use crate::protocol::shape::shape;

/// Fields that commonly name an operation. They can hold data too, so only a plain word is taken.
const SELECTORS: [&str; 7] = ["method", "op", "operation", "action", "command", "cmd", "type"];

const MAX_WORD: usize = 64;
const MAX_OPERATIONS: usize = 4;

/// The operations that a request names.
#[derive(Default)]
pub(super) struct Operations {
    names: Vec<String>,
    /// What each GraphQL operation among them does.
    effects: Vec<Effect>,
    /// Some request of a batch is not known to be a GraphQL query.
    has_others: bool,
}

impl Operations {
    pub(super) fn of<'a>(header: impl Fn(&str) -> Option<&'a [u8]>, query: &[u8], body: &[u8]) -> Self {
        let text = |name| header(name).and_then(|value| std::str::from_utf8(value).ok());
        let content_type = text("content-type").unwrap_or_default();
        let mut found = Self::default();
        // SOAP 1.2 has its action in the content type. Both end in the operation, after a service or a URL.
        let declared = [text("x-amz-target"), text("soapaction"), after(content_type, "action=")];
        let last_parts = declared.into_iter().flatten().filter_map(|name| {
            name.split(';').next()?.trim_matches(['"', ' ']).rsplit(['.', '/', '#', ':']).next()
        });
        found.names.extend(last_parts.filter_map(declared_name));
        if !found.names.is_empty() {
            return found;
        }
        found.add(&Fields::of_form(query));
        let as_text = || String::from_utf8_lossy(body);
        let requests = match body.trim_ascii_start() {
            _ if content_type.split(';').next() == Some("application/graphql") => {
                found.add_graphql(&as_text(), None);
                Vec::new()
            }
            [b'{' | b'[', ..] => Fields::of_json(body),
            [b'<', ..] => {
                let xml = as_text();
                let method = after(&xml, "<methodName>").and_then(|rest| rest.split_once('<'));
                found.names.extend(method.and_then(|(name, _)| declared_name(name)));
                Vec::new()
            }
            _ if content_type.contains("form-urlencoded") => vec![Fields::of_form(body)],
            _ => Vec::new(),
        };
        for request in &requests {
            found.has_others |= !found.add(request);
        }
        found
    }

    /// The same however a batch is ordered, and however often it repeats an operation.
    pub(super) fn variant(&self) -> Option<String> {
        let mut names: Vec<&str> = self.names.iter().map(String::as_str).collect();
        names.sort_unstable();
        names.dedup();
        names.truncate(MAX_OPERATIONS);
        (!names.is_empty()).then(|| names.join(", "))
    }

    /// What they can change, if that is known better than from the request's method.
    pub(super) fn effect(&self) -> Option<Effect> {
        if self.effects.contains(&Effect::Write) {
            return Some(Effect::Write);
        }
        self.effects.first().copied().filter(|_| !self.has_others)
    }

    /// Says whether the request is GraphQL.
    fn add(&mut self, request: &Fields) -> bool {
        let operation = request.get("operationName");
        if request.get("query").is_some_and(|document| self.add_graphql(document, operation)) {
            return true;
        }
        // JSON-RPC, AWS's query protocol, and a persisted GraphQL query.
        let declared = (request.get("jsonrpc").and(request.get("method")))
            .or(request.get("Version").and(request.get("Action")))
            .or(operation);
        match declared {
            Some(name) => self.names.extend(declared_name(name)),
            None => {
                let words = SELECTORS.iter().filter_map(|name| request.get(name));
                let words: Vec<&str> = words.filter(|word| is_plain(word)).collect();
                self.names.extend((!words.is_empty()).then(|| words.join(" ")));
            }
        }
        false
    }

    fn add_graphql(&mut self, document: &str, name: Option<&str>) -> bool {
        let Some(operation) = graphql::operation(document, name) else { return false };
        let name = operation.name.or(operation.first_field).and_then(declared_name).unwrap_or_default();
        self.names.push(format!("{} {name}", operation.kind).trim_end().to_owned());
        self.effects.push(if operation.kind == "mutation" { Effect::Write } else { Effect::Read });
        true
    }
}

fn after<'a>(text: &'a str, mark: &str) -> Option<&'a str> {
    text.split_once(mark).map(|(_, rest)| rest)
}

fn is_word(text: &str) -> bool {
    text.len() <= MAX_WORD
        && text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-/".contains(c))
}

fn is_plain(text: &str) -> bool {
    is_word(text) && shape(text.as_bytes()) == text
}

/// A name that a programmer chose, in which a digit or two is no id: `ListObjectsV2`.
fn declared_name(text: &str) -> Option<String> {
    let has_id = text.bytes().filter(u8::is_ascii_digit).count() > 2;
    is_word(text).then(|| if has_id { shape(text.as_bytes()) } else { text.to_owned() })
}
