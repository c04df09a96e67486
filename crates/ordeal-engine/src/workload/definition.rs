//! The digests by which a regression knows that a promise or a request has been edited. Changing how they are
//! computed would make every saved regression read as edited.

use ordeal_core::Plan;
use ordeal_core::config::{Action, Body, Fields, Operation};
use ordeal_core::template::{JsonTemplate, Template};
use ordeal_secrets::is_credential;
use serde_json::{Value as Json, json};
use sha2::{Digest, Sha256};

use super::Workload;

impl Workload {
    /// A digest of what a property means, or `None` if there is no such property. It does not change
    /// with layout, comments, addresses or credentials.
    pub fn definition(&self, property: &str) -> Option<String> {
        Some(digest(&self.rules.meaning(property)?))
    }

    /// A digest of what the setup and the operations of a plan send, and take from their answers. It does not
    /// change with layout, comments, ports or credentials.
    pub fn requests(&self, plan: &Plan) -> String {
        let (config, planned) = (self.config(), plan.operations());
        let is_sent =
            |it: &&Operation| it.setup || planned.contains(it.sent_by.as_ref().unwrap_or(&it.name).as_str());
        let mut operations: Vec<&Operation> = config.operations().iter().filter(is_sent).collect();
        operations.sort_by_key(|operation| operation.name.as_str());
        let values = named(config.values().iter().map(|(name, it)| (name, value(it))));
        digest(&operations.into_iter().map(request).chain([values]).collect::<Json>().to_string())
    }
}

fn digest(text: &str) -> String {
    hex::encode(&Sha256::digest(text)[..8])
}

fn request(operation: &Operation) -> Json {
    let action = match &operation.action {
        Action::Command { service, run } => json!([service.value, run]),
        Action::Tests { service, run } => json!(["tests", service.as_deref(), run]),
        Action::Http { method, url, headers, body } => {
            let body = body.as_ref().map(|body| match body {
                Body::Json(json) => value(json),
                Body::Form(fields) => form(fields),
                Body::Multipart(fields, files) => json!([form(fields), files]),
                Body::Text(text) => json!(text),
            });
            let headers = named(headers.iter().map(|(name, it)| (name, json!(it))));
            json!([method, without_port(url), headers, body])
        }
    };
    let lets = named(operation.lets.iter().map(|(name, it)| (name, value(it))));
    let captures = named(operation.captures.iter().map(|(name, it)| (name, json!(it))));
    json!([operation.name.value, action, lets, captures, operation.success, operation.read_only])
}

fn form(fields: &Fields) -> Json {
    named(
        fields
            .iter()
            .map(|(name, values)| (name, if let [one] = &values[..] { json!(one) } else { json!(values) })),
    )
}

fn value(template: &JsonTemplate) -> Json {
    match template {
        JsonTemplate::Object(fields) => named(fields.iter().map(|(name, it)| (name, value(it)))),
        JsonTemplate::Array(items) => items.iter().map(value).collect(),
        other => json!(other),
    }
}

/// In the order of their names, and without credentials, which a digest could give away.
fn named<'a>(fields: impl Iterator<Item = (&'a String, Json)>) -> Json {
    let fields: std::collections::BTreeMap<_, _> = fields.filter(|(name, _)| !is_credential(name)).collect();
    json!(fields)
}

fn without_port(url: &Template) -> String {
    let rest = url.source().split_once("://").map_or(url.source(), |(_, rest)| rest);
    let (authority, path) = rest.split_at(rest.find(['/', '?', '{']).unwrap_or(rest.len()));
    format!("{}{path}", authority.split(':').next().unwrap_or_default())
}
