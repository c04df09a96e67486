//! Tells whether a recorded request is the one that an operation describes.

use ordeal_core::config::{Action, Body, Operation};
use ordeal_core::template::{Bindings, Template, text_of};
use ordeal_oracle::values::{Environment, Values};
use percent_encoding::percent_decode_str;
use serde_json::Value as Json;

use super::{Exchange, header};

/// Stands on both sides of a placeholder's name, in a template that has been filled in.
const MARK: char = '\u{1}';

/// The value that each of the operation's placeholders had, if the request fits. It may have more parameters,
/// headers and fields than the operation names.
pub(crate) fn recognise(
    operation: &Operation,
    sent: &Exchange,
    environment: &Environment,
) -> Option<Bindings> {
    let Action::Http { method, url, headers, body } = &operation.action else { return None };
    let marks: Bindings = operation
        .inputs()
        .iter()
        .map(|name| ((*name).to_owned(), format!("{MARK}{name}{MARK}").into()))
        .collect();
    let marked = |template: &Template| template.render(&mut Values::fixed(&marks, environment)).ok();
    let (url, mut found) = (marked(url).filter(|_| *method == sent.method)?, Found::default());

    let target = url.splitn(4, '/').nth(3).unwrap_or_default();
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    let (wanted, given) = (segments(path), segments(sent.path().strip_prefix('/')?));
    (wanted.len() == given.len()).then_some(())?;
    wanted.iter().zip(&given).try_for_each(|(wanted, given)| found.text(wanted, given))?;
    found.fields(
        pairs(query.as_bytes()),
        &pairs(sent.target.split_once('?').unwrap_or_default().1.as_bytes()),
    )?;
    for (name, value) in headers {
        let (_, given) = sent.headers.iter().find(|(own, _)| own.eq_ignore_ascii_case(name))?;
        found.text(&marked(value)?, given)?;
    }
    match body {
        None => {}
        Some(Body::Text(text)) => found.text(&marked(text)?, &String::from_utf8_lossy(&sent.body))?,
        Some(Body::Json(json)) => {
            let wanted = json.render(&mut Values::fixed(&marks, environment)).ok()?;
            found.json(&wanted, &serde_json::from_slice(&sent.body).ok()?)?;
        }
        Some(form) => {
            let wanted = form.fields().map(|(name, value)| Some((name.clone(), marked(value)?)));
            let given = match ordeal_core::multipart::parts(header(&sent.headers, "content-type"), &sent.body)
            {
                Some(parts) => {
                    parts.into_iter().map(|part| (part.field.clone(), part.into_value())).collect()
                }
                None => pairs(&sent.body),
            };
            found.fields(wanted.collect::<Option<_>>()?, &given)?;
        }
    }
    Some(found.0)
}

fn segments(path: &str) -> Vec<String> {
    path.split('/').map(|segment| percent_decode_str(segment).decode_utf8_lossy().into()).collect()
}

fn pairs(form: &[u8]) -> Vec<(String, String)> {
    url::form_urlencoded::parse(form).into_owned().collect()
}

#[derive(Default)]
struct Found(Bindings);

impl Found {
    /// A name that comes twice must have one value.
    fn bind(&mut self, name: &str, value: Json) -> Option<()> {
        (text_of(self.0.entry(name.to_owned()).or_insert_with(|| value.clone())) == text_of(&value))
            .then_some(())
    }

    fn text(&mut self, wanted: &str, given: &str) -> Option<()> {
        let mut parts = wanted.split(MARK).peekable();
        let mut rest = given.strip_prefix(parts.next()?)?;
        while let Some((name, after)) = parts.next().zip(parts.next()) {
            let (value, left) = if parts.peek().is_some() {
                rest.split_once(after)?
            } else {
                (rest.strip_suffix(after)?, "")
            };
            self.bind(name, value.into())?;
            rest = left;
        }
        rest.is_empty().then_some(())
    }

    fn fields(&mut self, wanted: Vec<(String, String)>, given: &[(String, String)]) -> Option<()> {
        let mut left: Vec<_> = given.iter().collect();
        wanted.iter().try_for_each(|(name, value)| {
            let at = left.iter().position(|(own, _)| own == name)?;
            self.text(value, &left.remove(at).1)
        })
    }

    fn json(&mut self, wanted: &Json, given: &Json) -> Option<()> {
        match wanted {
            Json::Object(fields) => fields.iter().try_for_each(|(name, it)| self.json(it, given.get(name)?)),
            Json::Array(items) => {
                items.iter().enumerate().try_for_each(|(at, it)| self.json(it, given.get(at)?))
            }
            Json::String(text) => match text.split(MARK).collect::<Vec<_>>()[..] {
                ["", name, ""] => self.bind(name, given.clone()),
                _ => self.text(text, given.as_str()?),
            },
            constant => ordeal_oracle::judge::answer::same(constant, given).then_some(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use ordeal_core::Config;
    use serde_json::json;

    use super::*;

    #[test]
    fn placeholders_take_what_was_sent_and_all_else_must_be_equal() {
        let order = "request = 'POST http://a/shops/{shop}/orders?v=2', json = { kind = 'buy', items = [{ n = '{n}' }] }";
        let form = "request = 'POST http://a/', form = { ref = 'r-{x}-{y}' }";
        for (operation, target, body, expected) in [
            (
                order,
                "/shops/a%20b/orders?x&v=2",
                r#"{"kind": "buy", "items": [{"n": 3, "m": 4}]}"#,
                json!({ "shop": "a b", "n": 3 }),
            ),
            (order, "/shops/a/orders?v=2", r#"{"kind": "sell", "items": [{"n": 3}]}"#, Json::Null),
            (order, "/shops/a/orders?v=3", r#"{"kind": "buy", "items": [{"n": 3}]}"#, Json::Null),
            (order, "/shops/a/b/orders?v=2", r#"{"kind": "buy", "items": [{"n": 3}]}"#, Json::Null),
            (form, "/", "a=1&ref=r-1-2-3", json!({ "x": "1", "y": "2-3" })),
            (form, "/", "ref=s-1-2", Json::Null),
            ("request = 'POST http://a/', headers = { Key = '{key}' }", "/", "", Json::Null),
        ] {
            let text = format!(
                "operation = [{{ name = 't', tests = 'x' }}, {{ name = 'o', sent_by = 't', {operation} }}]"
            );
            let config = Config::parse("", &text).expect("a configuration");
            let sent = Exchange {
                method: "POST".into(),
                target: target.into(),
                body: body.into(),
                ..Exchange::default()
            };
            assert_eq!(
                json!(recognise(&config.operations()[1], &sent, &Environment::new())),
                expected,
                "{target} {body}"
            );
        }
    }
}
