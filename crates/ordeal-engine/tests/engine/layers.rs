//! Data flows one way through the engine, so each layer may use only those below it.

use std::fs;
use std::path::{Path, PathBuf};

/// From the bottom up. The rest of the crate is its public face.
const LAYERS: [&str; 6] = ["driver", "workload", "execute", "search", "pool", "commands"];
const FACE: [&str; 6] = ["Engine", "Project", "Stored", "Exploration", "project", "stored"];

fn sources(path: &Path) -> Vec<(PathBuf, String)> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| sources(&entry.unwrap().path())).collect(),
        Err(_) => vec![(path.to_owned(), fs::read_to_string(path).unwrap())],
    }
}

fn layer(name: &str) -> Vec<(PathBuf, String)> {
    sources(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(name))
}

/// The items at the crate's root that a file names.
fn used(text: &str) -> Vec<&str> {
    let words = |text: &'_ str| text.split(|c: char| !c.is_alphanumeric() && c != '_').count();
    let of_path = |rest: &'_ str| match rest.starts_with('{') {
        true => words(rest.split(';').next().unwrap()),
        false => 1,
    };
    let paths = text.split("crate::").skip(1);
    paths
        .flat_map(|rest| rest.split(|c: char| !c.is_alphanumeric() && c != '_').take(of_path(rest)))
        .collect()
}

#[test]
fn no_layer_uses_one_above_it() {
    for (height, name) in LAYERS.iter().enumerate().filter(|(_, name)| **name != "commands") {
        for (path, text) in layer(name) {
            let above =
                used(&text).into_iter().find(|it| LAYERS[height + 1..].contains(it) || FACE.contains(it));
            assert_eq!(above, None, "{}", path.display());
        }
    }
    assert_eq!(used("use crate::{pool, lock};\ncrate::search::graph(it)").concat(), "poollocksearch");
}

#[test]
fn the_search_is_pure() {
    for (path, text) in layer("search") {
        for impure in ["tokio", "async ", "Instant", "SystemTime", "AppCopy", "ordeal_faults"] {
            assert!(!text.replace("Stay::Instant", "").contains(impure), "{} has {impure}", path.display());
        }
    }
}

#[test]
fn only_the_executor_touches_the_app() {
    for (path, text) in ["search", "pool", "commands"].into_iter().flat_map(layer) {
        assert!(!text.contains(".app.inject") && !text.contains(".app.observe"), "{}", path.display());
    }
}

#[test]
fn only_one_function_gives_a_run_a_pass() {
    let crates = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let all =
        ["core", "oracle", "engine", "cli"].map(|name| sources(&crates.join(format!("ordeal-{name}/src"))));
    for (path, text) in all.concat().into_iter().filter(|(path, _)| !path.ends_with("conclusion.rs")) {
        let set = text.split(".verdict = ").skip(1).map(|rest| rest.split(';').next().unwrap());
        for value in set {
            assert!(
                value.contains(".max(") || value == "Verdict::Inconclusive",
                "{}: {value}",
                path.display()
            );
        }
    }
}
