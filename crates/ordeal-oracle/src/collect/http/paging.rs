//! Where the next page is.

use ordeal_core::config::{JsonPath, Paging};
use serde_json::Value as Json;
use url::{Url, form_urlencoded};

use super::is_http;
use crate::collect::failure::Failure;
use crate::collect::json::{Document, invalid};

/// The page after one that has `items` items and no `Link` header.
pub(super) fn next(
    paging: Option<&Paging>,
    url: &Url,
    document: &mut Document<'_>,
    items: usize,
) -> Result<Option<Url>, Failure> {
    match paging {
        None => confirm_last(&document.tree).map(|()| None),
        Some(Paging::NextUrl(path)) => marker(path, document)?.map(|link| follow(url, &link)).transpose(),
        Some(Paging::Cursor { next, param }) => {
            Ok(marker(next, document)?.map(|cursor| with(url, param, &cursor)))
        }
        Some(Paging::Page(_) | Paging::Offset(_)) if items == 0 => Ok(None),
        Some(Paging::Page(param)) => advance(url, param, 1, 1).map(Some),
        Some(Paging::Offset(param)) => advance(url, param, 0, items).map(Some),
    }
}

pub(super) fn follow(url: &Url, link: &str) -> Result<Url, Failure> {
    url.join(link).ok().filter(is_http).ok_or_else(|| Failure::new("its next page is not an HTTP URL"))
}

/// The URL or cursor that the body gives, if it gives one.
fn marker(path: &JsonPath, document: &mut Document<'_>) -> Result<Option<String>, Failure> {
    let unusable = |what: &str| Failure::new(format!("`paging.next` (`{}`) finds {what}", path.source()));
    match document.matches(path)?[..] {
        [] => confirm_last(&document.tree).map(|()| None),
        [one] => match serde_json::from_str(one.get()).map_err(invalid)? {
            Json::Null | Json::Bool(false) => Ok(None),
            Json::String(text) => Ok(Some(text).filter(|text| !text.is_empty())),
            Json::Number(_) => Ok(Some(one.get().to_owned())),
            _ => Err(unusable("neither a string nor a number")),
        },
        _ => Err(unusable("more than one value")),
    }
}

/// Missing or misspelt `paging` looks just like a last page, unless the body says otherwise.
fn confirm_last(body: &Json) -> Result<(), Failure> {
    match sign_of_more(body) {
        Some(field) => Err(Failure::new(format!(
            "its `{field}` says that more pages follow, but nothing leads to them; set or correct `paging`"
        ))),
        None => Ok(()),
    }
}

fn sign_of_more(envelope: &Json) -> Option<&str> {
    envelope.as_object()?.iter().find_map(|(name, value)| {
        let more = match (name.replace(['_', '-'], "").to_ascii_lowercase().as_str(), value) {
            ("hasmore" | "hasnext" | "hasnextpage", Json::Bool(more)) => *more,
            ("next", Json::String(link)) => link.starts_with(['/', '?']) || link.contains("://"),
            (
                "nextcursor" | "nextlink" | "nextpagetoken" | "nextpageurl" | "nexturl",
                Json::String(marker),
            ) => !marker.is_empty(),
            _ => return sign_of_more(value),
        };
        more.then_some(name.as_str())
    })
}

fn advance(url: &Url, param: &str, first: usize, step: usize) -> Result<Url, Failure> {
    let current =
        url.query_pairs().find(|(name, _)| name == param).map_or(Ok(first), |(_, value)| value.parse());
    let current = current
        .map_err(|_| Failure::misconfigured(format!("`{param}` in the URL must be a whole number")))?;
    Ok(with(url, param, &current.saturating_add(step).to_string()))
}

/// Sets one query parameter, and leaves the others exactly as they were written.
fn with(url: &Url, param: &str, value: &str) -> Url {
    let is_other = |pair: &&str| form_urlencoded::parse(pair.as_bytes()).any(|(name, _)| name != param);
    let others: Vec<&str> = url.query().unwrap_or_default().split('&').filter(is_other).collect();
    let mut next = url.clone();
    next.set_query(Some(&others.join("&")));
    next.query_pairs_mut().append_pair(param, value);
    next
}
