//! Which answers acknowledge an operation, and what a client may conclude from the others.

use ordeal_core::config::{Check, Operation, Selector, Success, matches_pattern};
use ordeal_core::evidence::Outcome;
use ordeal_core::template::Bindings;
use ordeal_trace::Reply;
use serde_json::Value as Json;

use super::answer::{Document, has_expected_status};
use crate::values::{Environment, Values};

/// How some apps fill a field for errors when there is none.
const NO_ERROR: [&str; 7] = ["", "0", "false", "none", "null", "ok", "success"];

/// What the client may conclude from one attempt.
pub fn outcome(
    operation: &Operation,
    reply: &Reply,
    values: &Bindings,
    environment: &Environment,
) -> Outcome {
    let answer = match reply {
        Reply::Refused(_) => return Outcome::Fail,
        Reply::Lost(_) => return Outcome::Unknown,
        Reply::Answered(answer) => answer,
    };
    let is_expected = has_expected_status(operation, answer);
    match (operation.action.is_http(), answer.status) {
        _ if lacking(operation, &Document::new(answer), values, environment).is_some() => Outcome::Unknown,
        _ if operation.success.as_ref().is_some_and(|success| !success.status.is_empty()) => Outcome::Ok,
        (false, 0) | (true, ..300) => Outcome::Ok,
        (false, _) | (true, 300..400) if is_expected => Outcome::Ok,
        _ if operation.success.is_some() => Outcome::Unknown,
        (true, status @ 400..499) if status != 408 && !answer.redirected => Outcome::Fail,
        // A command that failed may have done half its work, and a redirect may lead to an error page.
        _ => Outcome::Unknown,
    }
}

/// What the client may conclude from all attempts together.
pub fn combine(earlier: Outcome, later: Outcome) -> Outcome {
    match (earlier, later) {
        (Outcome::Ok, _) | (_, Outcome::Ok) => Outcome::Ok,
        (Outcome::Fail, Outcome::Fail) => Outcome::Fail,
        _ => Outcome::Unknown,
    }
}

/// What an answer lacks to be a success, whatever its status suggests.
pub(super) fn lacking(
    operation: &Operation,
    document: &Document<'_>,
    values: &Bindings,
    environment: &Environment,
) -> Option<String> {
    match &operation.success {
        Some(success) => unmet(success, document, values, environment),
        None if redirects_to_an_error(operation, document) => {
            Some("a redirect that names no error".to_owned())
        }
        None => {
            error_field(operation, document).map(|field| format!("an answer without an error in `{field}`"))
        }
    }
}

fn unmet(
    success: &Success,
    document: &Document<'_>,
    values: &Bindings,
    environment: &Environment,
) -> Option<String> {
    let Success { status, location, json, contains, has, lacks } = success;
    let allowed = (!status.is_empty()).then(|| Check::Status(status.clone()));
    let equal = json.iter().map(|(path, value)| Check::Equals(Selector::Json(path.clone()), value.clone()));
    let mut checks = allowed.into_iter().chain(equal).chain(contains.clone().map(Check::Contains));
    let is_there = |path: &&ordeal_core::config::JsonPath| {
        document.select(&Selector::Json((*path).clone())).iter().any(|value| !value.is_null())
    };
    let redirect = || {
        let pattern = location.as_ref()?.render(&mut Values::fixed(values, environment)).unwrap_or_default();
        let given = document.select(&Selector::Header("location".to_owned()));
        // A server may spell out its own address.
        let is_it = |given: &str| {
            let path = url::Url::parse(given).map(|url| url[url::Position::BeforePath..].to_owned());
            matches_pattern(&pattern, given) || path.is_ok_and(|path| matches_pattern(&pattern, &path))
        };
        (!given.iter().filter_map(Json::as_str).any(is_it)).then(|| format!("a redirect to {pattern}"))
    };
    checks
        .find_map(|check| document.compare(&check, values, environment))
        .map(|mismatch| mismatch.expected)
        .or_else(redirect)
        .or_else(|| Some(format!("an answer with {}", has.iter().find(|it| !is_there(it))?.source())))
        .or_else(|| Some(format!("an answer without {}", lacks.iter().find(is_there)?.source())))
}

/// As to `/error`, or to `/cart?error=payment`, unless a check reads the address.
fn redirects_to_an_error(operation: &Operation, document: &Document<'_>) -> bool {
    let is_location = |selector: &Selector| matches!(selector, Selector::Header(name) if name.eq_ignore_ascii_case("location"));
    let is_checked =
        operation.checks.iter().any(|it| matches!(it, Check::Equals(selector, _) if is_location(selector)));
    let location = document.answer.headers.iter().find(|(name, _)| name == "location");
    let names_one = |(_, location): &(String, String)| {
        let mut parts =
            location.split(['/', '?', '&']).map(|part| part.split_once('=').unwrap_or((part, "yes")));
        parts.any(|(name, value)| name == "error" && !NO_ERROR.contains(&value))
    };
    (300..400).contains(&document.answer.status) && !is_checked && location.is_some_and(names_one)
}

/// The field in which GraphQL, JSON-RPC and their like report an error inside a 2xx, unless a check reads it.
fn error_field(operation: &Operation, document: &Document<'_>) -> Option<&'static str> {
    // Most answers have none of these words, and need not be parsed.
    let may_have = ["\"error", "\"success\"", "\"ok\""].iter().any(|it| document.answer.body.contains(it));
    let is_http = operation.action.is_http() && document.answer.status < 300;
    let body = (may_have && is_http).then(|| document.json()?.as_object()).flatten()?;
    let has_errors = body.get("errors").and_then(Json::as_array).is_some_and(|errors| !errors.is_empty());
    let is_envelope = body.keys().all(|key| ["data", "errors", "extensions"].contains(&key.as_str()));
    let is_denied = |field: &str| !operation.read_only && body.get(field) == Some(&Json::Bool(false));
    let has_error = body.get("error").is_some_and(|error| match error {
        Json::String(text) => !NO_ERROR.contains(&text.to_lowercase().as_str()),
        Json::Object(fields) => fields.get("code").map_or(!fields.is_empty(), |code| *code != 0),
        other => *other == true,
    });
    // What a read returns may be the record of something that failed.
    let is_bare = body.keys().all(|key| ["status", "error", "message", "code"].contains(&key.as_str()));
    let is_its_own = !operation.read_only || is_bare || body.contains_key("jsonrpc");
    let fields = [
        ("errors", has_errors && is_envelope),
        ("error", has_error && is_its_own),
        ("status", !operation.read_only && body.get("status").is_some_and(|status| status == "error")),
        ("success", is_denied("success")),
        ("ok", is_denied("ok")),
    ];
    let (field, _) = fields.into_iter().find(|(_, is_error)| *is_error)?;
    // An operation that is meant to be refused checks for just that.
    let expects_it = |check: &Check| {
        matches!(check, Check::Equals(Selector::Json(path), expected) if path.source().contains(field)
            && !matches!(expected, ordeal_core::template::JsonTemplate::Constant(Json::Bool(true) | Json::Null)))
    };
    (!operation.checks.iter().any(expects_it)).then_some(field)
}
