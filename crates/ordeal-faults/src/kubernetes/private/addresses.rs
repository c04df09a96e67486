//! Moves the objects, and the addresses in them, to the copy's namespace.

use std::collections::BTreeSet;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value as Json;

use crate::kubernetes::api::name;
use crate::kubernetes::manifests::each;

/// The objects as they are applied to one namespace. Addresses of the app's own services follow them there.
pub(in crate::kubernetes) fn moved(objects: &[Json], namespace: &str) -> Vec<Json> {
    move_all(objects, namespace).0
}

/// Names that look like a Service in another namespace, and stay as they are.
pub(super) fn outside_hosts(objects: &[Json]) -> BTreeSet<String> {
    move_all(objects, "ordeal-copy").1
}

fn move_all(objects: &[Json], namespace: &str) -> (Vec<Json>, BTreeSet<String>) {
    let services = objects.iter().filter(|object| object["kind"] == "Service").map(name).collect();
    let homes = objects
        .iter()
        .filter_map(|object| object["metadata"]["namespace"].as_str())
        .chain(["default"])
        .collect();
    let mut addresses = Addresses { services, homes, namespace, outside: BTreeSet::new() };
    let mut objects = objects.to_vec();
    for object in &mut objects {
        object["metadata"]["namespace"] = namespace.into();
        if object["kind"] == "RoleBinding" {
            let accounts = each(object, "subjects").filter(|subject| subject["kind"] == "ServiceAccount");
            accounts.for_each(|account| account["namespace"] = namespace.into());
        }
        let is_secret = object["kind"] == "Secret";
        for (field, value) in
            object.as_object_mut().into_iter().flatten().filter(|(field, _)| *field != "metadata")
        {
            addresses.follow(value, is_secret && field == "data");
        }
    }
    (objects, addresses.outside)
}

struct Addresses<'a> {
    services: BTreeSet<&'a str>,
    /// The namespaces that the manifests were written for.
    homes: BTreeSet<&'a str>,
    namespace: &'a str,
    outside: BTreeSet<String>,
}

impl Addresses<'_> {
    fn follow(&mut self, value: &mut Json, is_encoded: bool) {
        match value {
            Json::String(text) if is_encoded => {
                let decoded = BASE64_STANDARD
                    .decode(text.replace(['\r', '\n'], ""))
                    .ok()
                    .and_then(|bytes| String::from_utf8(bytes).ok());
                *text =
                    decoded.map_or(text.clone(), |decoded| BASE64_STANDARD.encode(self.rewrite(&decoded)));
            }
            Json::String(text) => *text = self.rewrite(text),
            Json::Array(items) => items.iter_mut().for_each(|item| self.follow(item, is_encoded)),
            Json::Object(fields) => fields.values_mut().for_each(|field| self.follow(field, is_encoded)),
            _ => {}
        }
    }

    /// `db.shop` and `db.anywhere.svc...` would reach the real database.
    fn rewrite(&mut self, text: &str) -> String {
        let is_in_host = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '.';
        let mut is_after_authority = false;
        let rewrite = |piece: &str| {
            let (host, after) = piece.split_at(piece.trim_end_matches(|c| !is_in_host(c)).len());
            let mut labels: Vec<&str> = host.split('.').collect();
            let is_ours = |at: &usize| match labels.get(at + 2) {
                _ if !self.services.contains(labels[*at]) => false,
                Some(next) => *next == "svc",
                None => self.homes.contains(labels[at + 1]),
            };
            if let Some(at) = (0..labels.len() - 1).find(is_ours) {
                labels[at + 1] = self.namespace;
            } else if labels.iter().skip(2).any(|label| *label == "svc")
                || matches!(labels[..], [first, _] if self.services.contains(first))
                    && (is_after_authority || after == ":" || host == text)
            {
                self.outside.insert(host.to_owned());
            }
            is_after_authority = after == "@" || piece == "/";
            labels.join(".") + after
        };
        text.split_inclusive(|c| !is_in_host(c)).map(rewrite).collect()
    }
}
