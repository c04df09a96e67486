//! The setup that gets a token, for an API that asks for one.

use ordeal_core::template::Template;
use serde_json::Value as Json;
use toml::{Table, Value as Toml};

use super::api::Operation;
use super::chain::Route;
use super::schema::{Document, unwrapped};
use crate::names::{ends_with_word, has_word, identifier, json_path};

pub(super) fn is_login(route: &Route<'_>) -> bool {
    route.method == "post" && ends_with_word("login signin token authenticate", route.path)
}

/// The security scheme that a route cannot do without.
pub(super) fn scheme<'a>(document: Document<'a>, route: &Route<'a>) -> Option<&'a Json> {
    let choices = route.spec.get("security").unwrap_or(&document.root["security"]).as_array()?;
    // An empty choice lets anybody in.
    let names: Vec<&String> =
        choices.iter().map(|it| it.as_object()?.keys().next()).collect::<Option<_>>()?;
    Some(document.resolve(&document.root["components"]["securitySchemes"][names.first()?]))
}

/// The header that carries the token of the log-in, if the scheme takes one.
pub(super) fn header(scheme: &Json) -> Option<(String, Toml)> {
    let word = match (scheme["type"].as_str()?, scheme["name"].as_str()) {
        ("apiKey", Some("Authorization")) => "Token",
        ("oauth2" | "openIdConnect", _) => "Bearer",
        _ => scheme["scheme"].as_str().filter(|it| it.eq_ignore_ascii_case("bearer")).map(|_| "Bearer")?,
    };
    Some(("Authorization".to_owned(), format!("{word} {{token}}").into()))
}

pub(super) fn advice(scheme: &Json) -> String {
    let header = match (scheme["name"].as_str(), scheme["scheme"] == "basic") {
        (Some(header), _) => format!("{header} = \"${{API_KEY}}\""),
        (None, true) => "Authorization = \"Basic ${API_LOGIN}\"".to_owned(),
        (None, false) => "Authorization = \"Bearer ${API_TOKEN}\"".to_owned(),
    };
    format!("It needs a credential: add {header} to its `headers`.")
}

/// The sign-up, if anybody may do that, and the log-in. Nothing if no route needs them, or none gives a token.
pub(super) fn operations<'a>(
    document: Document<'a>,
    routes: &'a [Route<'a>],
) -> Vec<(&'a Route<'a>, Operation)> {
    let is_needed = routes.iter().any(|route| scheme(document, route).and_then(header).is_some());
    let open = || routes.iter().filter(|it| is_needed && it.method == "post" && !it.path.contains('{'));
    let log_in =
        open().filter(|it| is_login(it)).find_map(|it| Some((it, token(document, it)?, form(document, it)?)));
    let Some((login, token, credentials)) = log_in else { return Vec::new() };
    let is_a_sign_up = |it: &&Route<'a>| {
        scheme(document, it).is_none() && ends_with_word("register signup registration users", it.path)
    };
    let sign_up = open().filter(is_a_sign_up).find_map(|route| Some((route, form(document, route)?)));

    let (mut known, mut all) = (Table::new(), Vec::new());
    let has_account = sign_up.is_some();
    for (name, route, Form { key, wrapper, fields }) in
        sign_up.map(|it| ("sign_up", it.0, it.1)).into_iter().chain([("log_in", login, credentials)])
    {
        let (mut lets, mut sent) = (Table::new(), Table::new());
        for (field, schema) in fields {
            // OAuth's form calls any account's name `username`.
            let is_the_email =
                field == "username" && !known.contains_key("username") && known.contains_key("email");
            let value = if is_the_email { "email".to_owned() } else { identifier(&field) };
            let example = match value.as_str() {
                "grant_type" => "password".into(),
                _ if !has_account => "change-me".into(),
                "email" => "{string 12}@example.com".into(),
                _ if has_word("password", &value) => "{string 12}-Aa1".into(),
                _ => document.example(&schema, 1),
            };
            lets.extend((!known.contains_key(&value)).then(|| (value.clone(), example)));
            sent.insert(field, format!("{{{value}}}").into());
        }
        known.extend(lets.clone());
        let body = wrapper.into_iter().fold(sent, |fields, key| Table::from_iter([(key, fields.into())]));
        let capture =
            Table::from_iter((name == "log_in").then(|| ("token".to_owned(), token.clone().into())));
        let tables =
            [("let", lets), (key, body), ("capture", capture)].into_iter().filter(|it| !it.1.is_empty());
        let keys = [("setup", true.into())].into_iter().chain(tables.map(|(key, it)| (key, Toml::Table(it))));
        let advice = (!has_account).then(|| "Put in an account that a fresh app has.".to_owned());
        all.push((
            route,
            Operation {
                name: name.to_owned(),
                method: "POST".to_owned(),
                path: Template::escape(route.path),
                keys: keys.map(|(key, value)| (key.to_owned(), value)).collect(),
                advice: Vec::from_iter(advice),
                ..Operation::default()
            },
        ));
    }
    all
}

/// A body that has a password.
struct Form {
    /// `json` or `form`.
    key: &'static str,
    wrapper: Vec<String>,
    fields: Vec<(String, Json)>,
}

fn form<'a>(document: Document<'a>, route: &Route<'a>) -> Option<Form> {
    let (schema, is_form) = document.content(&route.spec["requestBody"])?;
    let (wrapper, schema) = unwrapped(document, schema);
    let (key, fields) = (if is_form { "form" } else { "json" }, document.fields(&schema));
    fields.iter().any(|(name, _)| has_word("password", name)).then_some(Form { key, wrapper, fields })
}

/// The JSONPath of the token in a route's answer.
fn token<'a>(document: Document<'a>, route: &Route<'a>) -> Option<String> {
    let (schema, _) = route.successes().find_map(|(_, response)| document.content(response))?;
    let (mut keys, schema) = unwrapped(document, schema);
    let is_it = |name: &&String| ends_with_word("token jwt access", name) && !has_word("refresh", name);
    keys.push(schema["properties"].as_object()?.keys().find(is_it)?.clone());
    Some(json_path(&keys))
}
