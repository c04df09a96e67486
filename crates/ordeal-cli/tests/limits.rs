//! Input past a limit, and what an attached namespace must be spared, are refused before anything runs.
#![cfg(unix)]
#![allow(clippy::unwrap_used, reason = "a test may panic")]

mod support;

use serde_json::{Value as Json, json};
use support::{Folder, assert_says, run};

const APP: &str =
    "[[process]]\nname = 'api'\nrun = 'true'\n[[operation]]\nname = 'a'\nrequest = 'GET http://api/'\n";

#[test]
fn a_file_that_never_ends_is_refused() {
    let config = format!("app.tls_ca = '/dev/zero'\n{APP}");
    let folder =
        Folder::with(&[("ordeal.toml", &config), ("compose.yaml", "services: { api: { image: a } }")]);
    for line in
        [&["check", "-c", "/dev/zero"][..], &["check"], &["init", "-c", "new.toml", "--openapi", "/dev/zero"]]
    {
        assert_says(&folder.text(line, 2), &["/dev/zero", "past the limit of"]);
    }
}

#[test]
fn a_deep_file_is_refused_whichever_tool_it_is_for() {
    let deep = format!("{{{}=", ["a"; 70].join(".")).repeat(70) + "1" + &"}".repeat(70);
    for start in [format!("{APP}json"), "[compose]\ninitial_state".to_owned()] {
        let folder = Folder::with(&[("ordeal.toml", &format!("{start} = {deep}"))]);
        assert_says(&folder.text(&["check"], 2), &["100 levels of nesting", "ordeal.toml:"]);
    }
}

#[test]
fn attempts_have_a_limit() {
    for line in [&["replay", "a", "--attempts=1001"][..], &["observe", "--attempts=1001", "--", "true"]] {
        assert_says(&Folder::with(&[]).text(line, 2), &["..=1000"]);
    }
}

fn draft(document: &str, exit_code: i32) -> String {
    let folder = Folder::with(&[("api", document), ("compose.yaml", "services: { api: { image: a } }")]);
    let said = folder.text(&["init", "--openapi", "api"], exit_code);
    if exit_code == 0 { folder.read("ordeal.toml") } else { said }
}

#[test]
fn an_openapi_document_cannot_multiply_itself() {
    let own = json!({ "$ref": "#/s" });
    let fields: Json = (0..24).map(|it| (format!("f{it}"), own.clone())).collect();
    let doubled = |it| (format!("v{it}"), json!({ "default": format!("{{v{0}}}{{v{0}}}", it + 1) }));
    let document = json!({
        "openapi": "3.1.0",
        "servers": [{ "url": "http://api/?{v0}", "variables": (0..60).map(doubled).collect::<Json>() }],
        "s": { "allOf": vec![&own; 8], "oneOf": [&own], "properties": fields },
        "paths": { "/a": { "post": { "requestBody": { "content": { "application/json": { "schema": own } } } } } },
    });
    assert_says(&draft(&document.to_string(), 0), &["POST http://api", "f23"]);

    let level = |it: usize| format!("a{}: &a{0} [{}]\n", it + 1, vec![format!("*a{it}"); 9].join(","));
    let aliases = format!("a0: &a0 a\n{}", (0..12).map(level).collect::<String>());
    assert_says(&draft(&aliases, 2), &["too many aliases"]);
    assert_says(&draft(&"[".repeat(100_000), 2), &["127 levels"]);
    assert_says(&draft(&"- ".repeat(100_000), 2), &["too deep"]);
}

#[test]
fn what_could_harm_an_attached_namespace_is_refused() {
    let config = format!(
        "app.runner = 'kubernetes'\nkubernetes = {{ namespace = 'shop', context = 'staging' }}\n{APP}\
         [[table]]\nname = 'keys'\nredis = 'redis://api'\n\
         [[fault]]\nname = 'own'\nservice = 'api'\ninject = 'true'\nheal = 'true'"
    );
    let folder = Folder::with(&[("ordeal.toml", &config)]);
    let (_, said) = run(folder.command(&["check"]).env("KUBECONFIG", folder.path.join("missing")), 2);
    assert_says(&said, &[r#"keys = "cart:*""#, r#"["kubectl", "exec", "${ORDEAL_POD_API}", "--", ...]"#]);
    folder.text(&["check", "--runner", "process"], 0);
}
