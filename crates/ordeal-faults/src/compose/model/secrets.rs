//! Finds the values in a project that must never be shown.

use std::collections::HashMap;

use serde_json::Value;

use super::fields::text;
use crate::secrets::Secrets;

const MAX_SECRET_FILE: u64 = 64 * 1024;

pub(super) fn find(document: &Value, variables: &HashMap<String, String>) -> Vec<String> {
    let mut found = Secrets::default();
    for (_, service) in entries(&document["services"]) {
        for (name, value) in entries(&service["environment"]).chain(entries(&service["build"]["args"])) {
            found.add_variable(name, &text(value).unwrap_or_default());
        }
        for command in [&service["command"], &service["entrypoint"], &service["healthcheck"]["test"]] {
            let words = command.as_array().map_or(std::slice::from_ref(command), Vec::as_slice);
            found.look_in(&words.iter().filter_map(text).collect::<Vec<_>>().join(" "));
        }
    }
    for (_, secret) in entries(&document["secrets"]) {
        let variable = text(&secret["environment"]).and_then(|name| variables.get(&name).cloned());
        let file = text(&secret["file"])
            .filter(|file| {
                std::fs::metadata(file).is_ok_and(|is| is.is_file() && is.len() <= MAX_SECRET_FILE)
            })
            .and_then(|file| std::fs::read_to_string(file).ok());
        for content in [variable, file, text(&secret["content"])].into_iter().flatten() {
            found.add(content.trim());
        }
    }
    found.longest_first()
}

fn entries(mapping: &Value) -> impl Iterator<Item = (&String, &Value)> {
    mapping.as_object().into_iter().flatten()
}
