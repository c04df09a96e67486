//! Which values are secrets.

use std::collections::BTreeSet;

use ordeal_core::Config;
use ordeal_core::config::{Action, Body, Operation, Rule, TableSource};
use ordeal_core::template::{Bindings, JsonTemplate, Template, text_of};
use ordeal_faults::Service;
use ordeal_oracle::judge::answer::Document;
use ordeal_oracle::values::{Environment, Values};
use ordeal_secrets::{
    Certainty, credentials_in, is_credential, is_credential_field, is_credential_variable, is_plain_word,
};
use ordeal_trace::{Exchange, Redactor};

/// A redactor that knows every secret that can be known before the app runs.
pub(crate) fn redactor(config: &Config, services: &[Service], environment: &Environment) -> Redactor {
    let mut redactor = Redactor::default();
    let hosts = services
        .iter()
        .flat_map(|service| service.aliases.iter().chain(&service.volumes).chain([&service.name]));
    for name in hosts.cloned().chain(names(config)) {
        redactor.allow(&name);
        let words = name.split(|it: char| !it.is_ascii_alphanumeric());
        words.filter(|word| is_plain_word(word)).for_each(|word| redactor.allow(word));
    }

    // A variable that opens a URL is its address; hiding that would make every request unreadable.
    let is_address = |value: &&String| {
        url::Url::parse(value)
            .is_ok_and(|url| &url[url::Position::BeforePath..] == "/" && !value.contains('@'))
    };
    // The name of a service's database or user is no secret.
    let is_plain = |name: &str| {
        name.contains('.') && ["_USER", "_DB", "_DATABASE"].iter().any(|end| name.ends_with(end))
    };
    for (name, value) in environment.iter().filter(|(name, value)| !is_address(value) && !is_plain(name)) {
        // A short one is more often a port or a region.
        if value.len() >= 6 || is_credential_variable(name) {
            redactor.add(value);
        }
        redactor.learn_text(value);
    }
    let none = Bindings::new();
    let literal = |template: &Template| {
        template.render(&mut Values::fixed(&none, environment)).ok().filter(|_| !template.generates())
    };
    let sent = sent_as_credentials(config);
    let values = config.operations().iter().flat_map(|operation| &operation.lets).chain(config.values());
    let sent_values =
        values.filter(|(name, _)| sent.contains(name.as_str())).flat_map(|(_, it)| it.templates());
    for value in credential_templates(config).chain(sent_values).filter_map(literal) {
        redactor.add_named(&value);
    }
    // What a check spells out is no secret, even under a name like `token_state`.
    let checks = config.operations().iter().flat_map(|operation| &operation.checks);
    let expected = checks.flat_map(|check| check.templates()).filter(|it| it.environment().next().is_none());
    for text in expected.filter_map(literal) {
        if redactor.mask(&text) == text {
            redactor.allow(&text);
        }
    }
    for template in sent_templates(config) {
        // With a placeholder in it, it still has the credentials that are written out.
        add_written(&mut redactor, &literal(template).unwrap_or_else(|| template.source().to_owned()));
    }
    for process in config.processes() {
        let named = process.env.iter().filter(|(name, _)| is_credential_variable(name));
        named.filter_map(|(_, value)| literal(value)).for_each(|value| redactor.add(&value));
        let words = process.run.iter().chain(process.env.values().map(|it| &it.value)).map(Template::source);
        add_written(&mut redactor, &words.collect::<Vec<_>>().join(" "));
    }
    // A comment may keep an old password.
    for (_, comment) in config.source().text.lines().filter_map(|line| line.split_once("# ")) {
        add_written(&mut redactor, comment);
    }
    redactor.allow_config(&config.source().text);
    redactor
}

/// Adds the credentials in a URL, a body or a command line of the configuration.
fn add_written(redactor: &mut Redactor, text: &str) {
    let found = credentials_in(text, is_credential_field).into_iter();
    for secret in found.filter(|it| it.certainty == Certainty::Sure).map(|it| &text[it.at]) {
        if !secret.contains('{') {
            redactor.add(&percent_encoding::percent_decode_str(secret).decode_utf8_lossy());
            redactor.add(secret);
        }
    }
}

/// The names in a configuration, and its SQL without the values.
fn names(config: &Config) -> Vec<String> {
    let without_values = |sql: &str| sql.split('\'').step_by(2).collect::<Vec<_>>().join(" ");
    let mut names: Vec<String> = config.scenarios().iter().map(|it| it.name.to_string()).collect();
    for operation in config.operations() {
        names.extend(operation.lets.keys().chain(operation.captures.keys()).cloned());
        names.extend(operation.all_properties());
    }
    for table in config.tables() {
        names.extend(table.columns.iter().chain([&table.name.value]).cloned());
        if let TableSource::Postgres { query, .. }
        | TableSource::Mysql { query, .. }
        | TableSource::Sqlite { query, .. } = &table.source
        {
            names.push(without_values(query));
        }
    }
    for invariant in config.invariants() {
        names.push(invariant.name.value.clone());
        names.push(match &invariant.rule {
            Rule::Each { each, must } => without_values(&format!("{} {}", each.value, must.value)),
            template => serde_json::json!(template).to_string(),
        });
    }
    // Its keys, so that the masked configuration stays valid.
    let keys = config
        .source()
        .text
        .split('=')
        .filter_map(|before| before.trim_end().rsplit([' ', '\n', '{', ',']).next());
    names.extend(keys.filter(|key| key.split('.').all(is_plain_word)).map(str::to_owned));
    names.extend(
        ["operation", "invariant", "scenario", "process", "table", "faults", "values"].map(str::to_owned),
    );
    names.extend(config.operations().iter().map(|it| it.name.value.clone()));
    names
}

/// Adds what one exchange reveals. This comes before the exchange is stored.
pub(crate) fn learn(redactor: &mut Redactor, config: &Config, exchange: &Exchange) {
    let sent = sent_as_credentials(config);
    let is_secret = |name: &str| is_credential_field(name) || sent.contains(name);
    for (name, value) in exchange.values.iter().filter(|(name, _)| sent.contains(name.as_str())) {
        redactor.learn_named(name, &text_of(value));
    }
    redactor.learn_exchange(exchange);
    if let (Some(answer), Some(operation)) =
        (exchange.reply.answer(), config.operation(&exchange.position.operation))
    {
        let document = Document::new(answer);
        for (name, selector) in operation.captures.iter().filter(|(name, _)| is_secret(name)) {
            document.select(selector).iter().for_each(|value| redactor.learn_named(name, &text_of(value)));
        }
    }
}

/// Whether an operation captures a value that some request sends as a credential.
pub(crate) fn gives_credential(config: &Config, operation: &Operation) -> bool {
    !operation.captures.is_empty()
        && sent_as_credentials(config).iter().any(|it| operation.captures.contains_key(*it))
}

/// Whether an operation's body has a field such as `password`. A token against forgery is in every form.
pub(crate) fn sends_password(operation: &Operation) -> bool {
    let is_password = |name: &String| {
        let name = name.to_lowercase();
        name.ends_with("pass")
            || ["passw", "passphrase", "passcode", "pwd", "secret"].iter().any(|it| name.contains(it))
    };
    fn has(json: &JsonTemplate, is_it: &impl Fn(&String) -> bool) -> bool {
        matches!(json, JsonTemplate::Object(fields) if fields.iter().any(|(name, it)| is_it(name) || has(it, is_it)))
    }
    match &operation.action {
        Action::Http { body: Some(Body::Json(json)), .. } => has(json, &is_password),
        Action::Http { body: Some(body), .. } => body.fields().any(|(name, _)| is_password(name)),
        _ => false,
    }
}

/// The values of pairs such as `api_key={key}`.
fn after_credential_names(text: &str) -> Vec<&str> {
    let pairs =
        text.split(|c: char| c.is_whitespace() || "?&#;".contains(c)).filter_map(|it| it.split_once('='));
    pairs.filter(|(name, _)| is_credential_field(name)).map(|(_, value)| value).collect()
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
    let of_operations = config.operations().iter().flat_map(Operation::sent_templates);
    let of_tables = config.tables().iter().flat_map(|table| table.templates());
    let of_faults = config.command_faults().iter().flat_map(|fault| fault.templates());
    of_operations.chain(of_tables).chain(of_faults).chain(config.app().ready.iter().map(|url| &url.value))
}

/// Every template that stands under a name like `Authorization` or `password`.
fn credential_templates(config: &Config) -> impl Iterator<Item = &Template> {
    let of_tables = config.tables().iter().flat_map(|table| match &table.source {
        TableSource::Http { headers, .. } => named_credentials(headers),
        _ => Vec::new(),
    });
    config
        .operations()
        .iter()
        .flat_map(credentials_of)
        .chain(of_tables)
        .chain(credential_fields(config.values().iter()))
}

fn credentials_of(operation: &Operation) -> Vec<&Template> {
    let mut found = credential_fields(operation.lets.iter());
    if let Action::Http { headers, body, .. } = &operation.action {
        found.extend(named_credentials(headers));
        match body {
            Some(Body::Json(json)) => found.extend(credentials_within(json)),
            Some(body) => found.extend(named_credentials(body.fields())),
            None => {}
        }
    }
    found
}

fn named_credentials<'a>(named: impl IntoIterator<Item = (&'a String, &'a Template)>) -> Vec<&'a Template> {
    named.into_iter().filter(|(name, _)| is_credential(name)).map(|(_, template)| template).collect()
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
