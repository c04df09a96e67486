//! Which values are secrets.

mod syntax;

use std::collections::BTreeSet;

use ordeal_core::config::{Action, Body, Operation, TableSource};
use ordeal_core::{Bindings, Config, JsonTemplate, Template, is_credential, text_of};
use ordeal_faults::Service;
use ordeal_trace::{Exchange, Redactor};
use syntax::{after_credential_names, embedded, in_cookie, in_fields, in_header};

use crate::judge::answer::Document;
use crate::values::{Environment, Values};

/// Passwords that tutorials use, and that are also words in every configuration and log.
const COMMON_WORDS: [&str; 7] =
    ["postgres", "postgresql", "mariadb", "password", "secret", "rabbitmq", "example"];

/// Twice what a trace keeps of a body.
const SEARCHED_OF_BODY: usize = 512 << 10;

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
        url::Url::parse(value)
            .is_ok_and(|url| &url[url::Position::BeforePath..] == "/" && !value.contains('@'))
    };
    // The name of a service's database or user is no secret.
    let is_plain = |name: &str| {
        name.contains('.') && ["_USER", "_DB", "_DATABASE"].iter().any(|end| name.ends_with(end))
    };
    for (_, value) in environment.iter().filter(|(name, value)| !is_address(value) && !is_plain(name)) {
        redactor.add(value);
        embedded(value).iter().for_each(|secret| redactor.add(secret));
    }
    let none = Bindings::new();
    let literal = |template: &Template| {
        template.render(&mut Values::fixed(&none, environment)).ok().filter(|_| !template.generates())
    };
    let sent = sent_as_credentials(config);
    let values = config.operations.iter().flat_map(|operation| &operation.lets).chain(&config.values);
    let sent_values =
        values.filter(|(name, _)| sent.contains(name.as_str())).flat_map(|(_, it)| it.templates());
    for value in credential_templates(config).chain(sent_values).filter_map(literal) {
        in_header(&value).iter().for_each(|secret| redactor.add(secret));
    }
    // What a check spells out is no secret, even under a name like `token_state`.
    let checks = config.operations.iter().flat_map(|operation| &operation.checks);
    let expected = checks.flat_map(|check| check.templates()).filter(|it| it.environment().next().is_none());
    expected.filter_map(literal).for_each(|text| redactor.allow(&text));
    for template in sent_templates(config) {
        // With a placeholder in it, it still has the credentials that are written out.
        let text = literal(template).unwrap_or_else(|| template.source().to_owned());
        embedded(&text).iter().filter(|secret| !secret.contains('{')).for_each(|secret| redactor.add(secret));
    }
    redactor
}

/// Adds what one exchange reveals. This comes before the exchange is stored.
pub(crate) fn learn(redactor: &mut Redactor, config: &Config, exchange: &Exchange) {
    let sent = sent_as_credentials(config);
    let is_secret = |name: &str| is_credential(name) || sent.contains(name);
    let mut found: Vec<String> =
        exchange.values.iter().filter(|(name, _)| is_secret(name)).map(|(_, value)| text_of(value)).collect();
    found.extend(embedded(&exchange.request.line));
    let answer = exchange.reply.answer();
    for (name, value) in exchange.request.headers.iter().chain(answer.iter().flat_map(|it| &it.headers)) {
        match name.as_str() {
            "set-cookie" => found.extend(value.split(';').take(1).flat_map(in_cookie)),
            "cookie" => found.extend(value.split(';').flat_map(in_cookie)),
            "location" => found.extend(embedded(value)),
            _ if is_credential(name) => found.extend(in_header(value)),
            _ => {}
        }
    }
    if let (Some(answer), Some(operation)) = (answer, config.operation(&exchange.position.operation)) {
        found.extend(in_fields(&answer.body[..answer.body.floor_char_boundary(SEARCHED_OF_BODY)]));
        let document = Document::new(answer);
        for (_, selector) in operation.captures.iter().filter(|(name, _)| is_secret(name)) {
            found.extend(document.select(selector).iter().map(text_of));
        }
    }
    // A trace holds the configuration already, and an invariant must still find its 'pending' in the rows.
    let is_quoted =
        |value: &str| ['\'', '"'].iter().any(|q| config.source.text.contains(&format!("{q}{value}{q}")));
    found.iter().filter(|value| !is_quoted(value)).for_each(|secret| redactor.add(secret));
}

/// The names of the values that are sent as credentials.
fn sent_as_credentials(config: &Config) -> BTreeSet<&str> {
    let after_names = sent_templates(config).flat_map(|template| {
        let values = after_credential_names(template.source());
        let is_among = move |name: &&str| values.iter().any(|value| value.contains(&format!("{{{name}}}")));
        template.variables().filter(is_among)
    });
    credential_templates(config).flat_map(Template::variables).chain(after_names).collect()
}

fn sent_templates(config: &Config) -> impl Iterator<Item = &Template> {
    let of_operations = config.operations.iter().flat_map(Operation::sent_templates);
    let of_tables = config.tables.iter().flat_map(|table| table.templates());
    let of_faults = config.command_faults.iter().flat_map(|fault| fault.templates());
    of_operations.chain(of_tables).chain(of_faults).chain(config.app.ready.iter().map(|url| &url.value))
}

/// Every template that stands under a name like `Authorization` or `password`.
fn credential_templates(config: &Config) -> impl Iterator<Item = &Template> {
    let of_tables = config.tables.iter().flat_map(|table| match &table.source {
        TableSource::Http { headers, .. } => named_credentials(headers),
        _ => Vec::new(),
    });
    config
        .operations
        .iter()
        .flat_map(credentials_of)
        .chain(of_tables)
        .chain(credential_fields(config.values.iter()))
}

fn credentials_of(operation: &Operation) -> Vec<&Template> {
    let mut found = credential_fields(operation.lets.iter());
    if let Action::Http { headers, body, .. } = &operation.action {
        found.extend(named_credentials(headers));
        match body {
            Some(Body::Form(fields)) => found.extend(named_credentials(fields)),
            Some(Body::Json(json)) => found.extend(credentials_within(json)),
            _ => {}
        }
    }
    found
}

fn named_credentials(named: &indexmap::IndexMap<String, Template>) -> Vec<&Template> {
    named.iter().filter(|(name, _)| is_credential(name)).map(|(_, template)| template).collect()
}

fn credential_fields<'a>(fields: indexmap::map::Iter<'a, String, JsonTemplate>) -> Vec<&'a Template> {
    let of_field = |(name, value): (&String, &'a JsonTemplate)| match is_credential(name) {
        true => value.templates(),
        false => credentials_within(value),
    };
    fields.flat_map(of_field).collect()
}

fn credentials_within(json: &JsonTemplate) -> Vec<&Template> {
    match json {
        JsonTemplate::Object(fields) => credential_fields(fields.iter()),
        JsonTemplate::Array(items) => items.iter().flat_map(credentials_within).collect(),
        JsonTemplate::Text(_) | JsonTemplate::Constant(_) => Vec::new(),
    }
}
