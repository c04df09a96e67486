//! Finds the values in a project that must never be shown.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use ordeal_secrets::Secrets;
use serde_json::Value;

use super::fields::text;
use crate::secrets::look_under;

const MAX_SECRET_FILE: u64 = 64 * 1024;

pub(super) fn find(document: &Value, variables: &HashMap<String, String>) -> Vec<String> {
    let (mut found, mut paths) = (Secrets::default(), BTreeSet::new());
    for (_, service) in entries(&document["services"]) {
        for (name, value) in entries(&service["environment"]).chain(entries(&service["build"]["args"])) {
            found.add_variable(name, &text(value).unwrap_or_default());
        }
        for command in [&service["command"], &service["entrypoint"], &service["healthcheck"]["test"]] {
            let words = command.as_array().map_or(std::slice::from_ref(command), Vec::as_slice);
            found.look_in(&words.iter().filter_map(text).collect::<Vec<_>>().join(" "));
        }
        for volume in service["volumes"].as_array().into_iter().flatten() {
            let short = || Some(text(volume)?.split(':').next()?.to_owned());
            paths.extend(text(&volume["source"]).or_else(short));
        }
        // What is in the context may be copied into the image.
        paths.extend(text(&service["build"]["context"]).or_else(|| text(&service["build"])));
    }
    paths.extend(entries(&document["volumes"]).filter_map(|(_, it)| text(&it["driver_opts"]["device"])));
    for (name, config) in entries(&document["configs"]) {
        paths.extend(text(&config["file"]));
        let variable = text(&config["environment"]).and_then(|name| variables.get(&name).cloned());
        variable.or_else(|| text(&config["content"])).inspect(|content| found.look_in_file(name, content));
    }
    // A volume's name is no path, and the host's own folders are not the project's.
    let is_the_projects = |path: &&Path| {
        let is_system = ["/proc", "/sys", "/dev"].iter().any(|it| path.starts_with(it));
        path.is_absolute() && path.parent().is_some() && !is_system
    };
    paths.iter().map(Path::new).filter(is_the_projects).for_each(|path| look_under(&mut found, path));
    for (name, secret) in entries(&document["secrets"]) {
        let variable = text(&secret["environment"]).and_then(|name| variables.get(&name).cloned());
        let file = text(&secret["file"])
            .filter(|file| {
                std::fs::metadata(file).is_ok_and(|is| is.is_file() && is.len() <= MAX_SECRET_FILE)
            })
            .and_then(|file| std::fs::read_to_string(file).ok());
        for content in [variable, file, text(&secret["content"])].into_iter().flatten() {
            found.add(content.trim());
            found.look_in_file(name, &content);
        }
    }
    found.longest_first()
}

fn entries(mapping: &Value) -> impl Iterator<Item = (&String, &Value)> {
    mapping.as_object().into_iter().flatten()
}
