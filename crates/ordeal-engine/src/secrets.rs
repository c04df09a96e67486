//! Which values are secrets.

use std::collections::BTreeSet;

use ordeal_core::config::{Action, Body, Operation, TableSource};
use ordeal_core::{Bindings, Config, JsonTemplate, Template, text_of};
use ordeal_faults::Service;
use ordeal_trace::{Exchange, Redactor};
use serde_json::Value as Json;

use crate::judge::answer::Document;
use crate::values::{Environment, Values};

/// Passwords that tutorials use, and that are also words in every configuration and log.
const COMMON_WORDS: [&str; 7] =
    ["postgres", "postgresql", "mariadb", "password", "secret", "rabbitmq", "example"];

/// A redactor that knows every secret that can be known before the app runs.
pub(crate) fn redactor(config: &Config, services: &[Service], environment: &Environment) -> Redactor {
    let mut redactor = Redactor::default();
    let names = config.operations.iter().map(|it| &it.name).chain(config.tables.iter().map(|it| &it.name));
    let hosts = services.iter().flat_map(|service| service.aliases.iter().chain([&service.name]));
    names
        .map(|name| &name.value)
        .chain(hosts)
        .map(String::as_str)
        .chain(COMMON_WORDS)
        .for_each(|word| redactor.allow(word));

    // A variable that opens a URL is its address; hiding that would make every request unreadable.
    let is_address = |value: &&String| {
        url::Url::parse(value).is_ok_and(|url| url.path() == "/" && url.password().is_none())
    };
    // The name of a service's database or user is no secret.
    let is_plain = |name: &str| {
        name.contains('.') && ["_USER", "_DB", "_DATABASE"].iter().any(|end| name.ends_with(end))
    };
    for (_, value) in environment.iter().filter(|(name, value)| !is_address(value) && !is_plain(name)) {
        redactor.add(value);
        add_url_password(&mut redactor, value);
    }
    let none = Bindings::new();
    let literal = |template: &Template| {
        template.render(&mut Values::fixed(&none, environment)).ok().filter(|_| !template.generates())
    };
    for template in credential_templates(config) {
        literal(template).iter().for_each(|value| add_header_value(&mut redactor, value));
    }
    for url in config.tables.iter().flat_map(|table| table.templates()).filter_map(literal) {
        add_url_password(&mut redactor, &url);
    }
    // What a check spells out is no secret, even under a name like `token_state`.
    let checks = config.operations.iter().flat_map(|operation| &operation.checks);
    let expected = checks.flat_map(|check| check.templates()).filter(|it| it.environment().next().is_none());
    expected.filter_map(literal).for_each(|text| redactor.allow(&text));
    redactor
}

/// Adds what one exchange reveals. This comes before the exchange is stored.
pub(crate) fn learn(redactor: &mut Redactor, config: &Config, exchange: &Exchange) {
    let sent_as_credentials: BTreeSet<&str> =
        credential_templates(config).flat_map(Template::variables).collect();
    let is_secret = |name: &str| Redactor::is_credential(name) || sent_as_credentials.contains(name);
    for (_, value) in exchange.values.iter().filter(|(name, _)| is_secret(name)) {
        redactor.add(&text_of(value));
    }
    let answer = exchange.reply.answer();
    for (name, value) in
        exchange.request.headers.iter().chain(answer.iter().flat_map(|answer| &answer.headers))
    {
        let cookies = match name.as_str() {
            "set-cookie" => 1,
            "cookie" => usize::MAX,
            _ if Redactor::is_credential(name) => {
                add_header_value(redactor, value);
                0
            }
            _ => 0,
        };
        for (_, cookie) in value.split(';').take(cookies).filter_map(|pair| pair.split_once('=')) {
            redactor.add(cookie.trim().trim_matches('"'));
        }
    }
    let (Some(answer), Some(operation)) = (answer, config.operation(&exchange.position.operation)) else {
        return;
    };
    let document = Document::new(answer);
    document.json().iter().for_each(|json| add_credential_fields(redactor, json));
    for (_, selector) in operation.captures.iter().filter(|(name, _)| is_secret(name)) {
        document.select(selector).iter().for_each(|value| redactor.add(&text_of(value)));
    }
}

/// Every template that stands under a name like `Authorization` or `password`.
fn credential_templates(config: &Config) -> impl Iterator<Item = &Template> {
    let of_tables = config.tables.iter().flat_map(|table| match &table.source {
        TableSource::Http { headers, .. } => named_credentials(headers),
        _ => Vec::new(),
    });
    config.operations.iter().flat_map(credentials_of).chain(of_tables)
}

fn credentials_of(operation: &Operation) -> Vec<&Template> {
    let mut found = credential_fields(operation.lets.iter());
    if let Action::Http { headers, body, .. } = &operation.action {
        found.extend(named_credentials(headers));
        match body {
            Some(Body::Form(fields)) => found.extend(named_credentials(fields)),
            Some(Body::Json(JsonTemplate::Object(fields))) => found.extend(credential_fields(fields.iter())),
            _ => {}
        }
    }
    found
}

fn named_credentials(named: &indexmap::IndexMap<String, Template>) -> Vec<&Template> {
    named.iter().filter(|(name, _)| Redactor::is_credential(name)).map(|(_, template)| template).collect()
}

fn credential_fields<'a>(fields: indexmap::map::Iter<'a, String, JsonTemplate>) -> Vec<&'a Template> {
    let of_field = |(name, value): (&String, &'a JsonTemplate)| match value {
        _ if Redactor::is_credential(name) => value.templates(),
        JsonTemplate::Object(inner) => credential_fields(inner.iter()),
        _ => Vec::new(),
    };
    fields.flat_map(of_field).collect()
}

/// The secret of `Bearer abc` is `abc`, which an app may echo by itself.
fn add_header_value(redactor: &mut Redactor, value: &str) {
    let is_scheme =
        |word: &str| ["bearer", "basic", "token", "digest"].contains(&word.to_ascii_lowercase().as_str());
    redactor.add(
        value.split_once(' ').filter(|(word, _)| is_scheme(word)).map_or(value, |(_, secret)| secret).trim(),
    );
}

fn add_url_password(redactor: &mut Redactor, text: &str) {
    let Ok(url) = url::Url::parse(text) else { return };
    let in_query =
        url.query_pairs().filter(|(name, _)| Redactor::is_credential(name)).map(|(_, value)| value);
    let in_authority =
        url.password().map(|password| percent_encoding::percent_decode_str(password).decode_utf8_lossy());
    in_query.chain(in_authority).for_each(|secret| redactor.add(&secret));
}

fn add_credential_fields(redactor: &mut Redactor, json: &Json) {
    match json {
        Json::Array(items) => items.iter().for_each(|item| add_credential_fields(redactor, item)),
        Json::Object(fields) => fields.iter().for_each(|(name, value)| match value {
            // `token_type` names the kind of a credential, not one.
            Json::String(text) if Redactor::is_credential(name) && !name.ends_with("ype") => {
                redactor.add(text)
            }
            _ => add_credential_fields(redactor, value),
        }),
        _ => {}
    }
}
