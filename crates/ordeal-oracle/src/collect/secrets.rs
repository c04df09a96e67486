//! Keeps credentials out of reasons, even when a store or a command repeats them.

use std::cmp::Reverse;

use ordeal_core::config::{TableSource, TableSpec};
use ordeal_core::template::Template;
use percent_encoding::percent_decode_str;
use url::Url;

use super::Access;

/// A value this short is more likely a port or a flag, and hiding it would garble the reason.
const SHORTEST_SECRET: usize = 5;
const MAX_REASON_CHARS: usize = 1_000;

/// The reason without anything that the tables' definitions might hold as a secret.
pub(super) fn hide(reason: String, tables: &[&TableSpec], access: &dyn Access) -> String {
    let mut secrets: Vec<String> = tables.iter().flat_map(|table| secrets(table, access)).collect();
    secrets.retain(|secret| !secret.is_empty());
    secrets.sort_by_key(|secret| Reverse(secret.len()));
    let mut reason = secrets.iter().fold(reason, |reason, secret| reason.replace(secret, "***"));
    // Shortened only now, since half a secret would not be recognised.
    if let Some((end, _)) = reason.char_indices().nth(MAX_REASON_CHARS) {
        reason.replace_range(end.., "...");
    }
    reason
}

fn secrets(table: &TableSpec, access: &dyn Access) -> Vec<String> {
    let mut likely = Vec::new();
    let mut certain = Vec::new();
    for template in table.templates() {
        let environment = template.environment().map(|name| format!("${{{name}}}"));
        let variables = template.variables().map(|name| format!("{{{name}}}"));
        for placeholder in environment.chain(variables) {
            likely.extend(Template::parse(&placeholder).ok().and_then(|alone| access.render(&alone).ok()));
            // Inside a URL it is percent-encoded.
            let in_url =
                Template::parse(&format!("?{placeholder}")).ok().and_then(|url| access.render_url(&url).ok());
            likely.extend(in_url.map(|url| url.trim_start_matches('?').to_owned()));
        }
        for text in [access.render(template), access.render_url(template)].into_iter().flatten() {
            certain.extend(text.split([' ', '\'', '"']).flat_map(url_passwords));
        }
    }
    if let TableSource::Http { headers, .. } = &table.source {
        let values = headers.values().filter_map(|value| access.render(value).ok());
        likely.extend(values.filter_map(|value| value.rsplit(' ').next().map(str::to_owned)));
    }
    likely.retain(|value| value.len() >= SHORTEST_SECRET);
    [likely, certain].concat()
}

/// The URL is a store's, so its password is one whatever it looks like.
fn url_passwords(word: &str) -> Vec<String> {
    let Some(url) = word.split_once("://").and_then(|(_, rest)| Url::parse(&format!("any://{rest}")).ok())
    else {
        return Vec::new();
    };
    let in_query =
        url.query_pairs().filter(|(key, _)| key == "password").map(|(_, value)| value.into_owned());
    let written = url.password().unwrap_or_default();
    in_query
        .chain([written.to_owned(), percent_decode_str(written).decode_utf8_lossy().into_owned()])
        .collect()
}
