//! Where the next page is.

use ordeal_core::config::{JsonPath, Paging};
use serde_json::Value as Json;
use url::{Url, form_urlencoded};

use super::is_http;
use crate::collect::failure::Failure;
use crate::collect::json::{Document, invalid};

/// What `paging` makes of a page.
pub(super) enum Next {
    Page(Url),
    /// It has the end that `paging` describes.
    End,
    /// There is no `paging`, or it finds nothing here.
    Unknown,
}

/// What follows a page that has `items` items and no `Link` header.
pub(super) fn next(
    paging: Option<&Paging>,
    url: &Url,
    document: &mut Document<'_>,
    items: usize,
) -> Result<Next, Failure> {
    match paging {
        None => Ok(Next::Unknown),
        Some(Paging::NextUrl(path)) => by_marker(path, document, |link| follow(url, link)),
        Some(Paging::Cursor { next, param }) => {
            by_marker(next, document, |cursor| Ok(with(url, param, cursor)))
        }
        Some(Paging::Page(_) | Paging::Offset(_)) if items == 0 => Ok(Next::End),
        Some(Paging::Page(param)) => advance(url, param, 1).map(Next::Page),
        Some(Paging::Offset(param)) => advance(url, param, items).map(Next::Page),
    }
}

pub(super) fn follow(url: &Url, link: &str) -> Result<Url, Failure> {
    url.join(link).ok().filter(is_http).ok_or_else(|| Failure::new("its next page is not an HTTP URL"))
}

/// Goes by the URL or cursor that the body gives.
fn by_marker(
    path: &JsonPath,
    document: &mut Document<'_>,
    locate: impl FnOnce(&str) -> Result<Url, Failure>,
) -> Result<Next, Failure> {
    let unusable = |what: &str| Failure::new(format!("`paging.next` (`{}`) finds {what}", path.source()));
    match document.matches(path)?[..] {
        [] => Ok(Next::Unknown),
        [one] => match serde_json::from_str(one.get()).map_err(invalid)? {
            Json::Null | Json::Bool(false) => Ok(Next::End),
            Json::String(text) if text.is_empty() => Ok(Next::End),
            Json::String(text) => locate(&text).map(Next::Page),
            Json::Number(_) => locate(one.get()).map(Next::Page),
            _ => Err(unusable("neither a string nor a number")),
        },
        _ => Err(unusable("more than one value")),
    }
}

pub(super) fn advance(url: &Url, param: &str, step: usize) -> Result<Url, Failure> {
    let current = url.query_pairs().find(|(name, _)| name == param).map_or(Ok(0), |(_, value)| value.parse());
    let current: usize = current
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
