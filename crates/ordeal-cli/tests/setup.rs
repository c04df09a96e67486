//! `init`, `schema` and `completions`, which start nothing.
#![allow(clippy::unwrap_used, reason = "a test may panic")]

mod support;

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::{Path, PathBuf};

use serde_json::{Value as Json, json};
use support::{Folder, assert_says, repository, run};

const PETSTORE: &str = include_str!("openapi/petstore.yaml");
const FASTAPI: &str = include_str!("openapi/fastapi.json");
const COMPOSE: &str = r#"
services:
  api:
    image: example/api
    ports: ["18080:8080"]
    environment: { DATABASE_URL: "postgres://app:planted-1@db/app" }
    healthcheck: { test: "curl -f http://admin:planted-2@localhost:8080/healthz?token=planted-3" }
  worker: { image: example/api, command: work }
  db:
    image: postgres:17
    environment: { POSTGRES_USER: app, POSTGRES_PASSWORD_FILE: /run/secrets/db }
    secrets: [db]
  old-db: { image: mariadb:11, environment: { MARIADB_ROOT_PASSWORD: planted-4, MARIADB_DATABASE: old } }
  cache: { image: redis:7, command: redis-server --requirepass planted-5 }
  mail: { image: mailhog/mailhog }
secrets:
  db: { file: password.txt }
"#;

fn app() -> Folder {
    Folder::with(&[("compose.yaml", COMPOSE), ("password.txt", "planted-6\n")])
}

/// The draft, which must be valid and short, and hold no credential.
#[track_caller]
fn draft(folder: &Folder, options: &[&str]) -> String {
    let said = folder.text(&[&["init"], options].concat(), 0);
    let draft = folder.read("ordeal.toml");
    assert_says(&folder.text(&["check"], 0), &["is valid"]);
    assert!(!said.contains("planted") && !draft.contains("planted"), "{said}{draft}");
    assert!(draft.lines().count() < 150 && draft.len() < 8000, "{draft}");
    draft
}

#[track_caller]
fn draft_from(document: &str) -> String {
    let folder = app();
    folder.write("api", document);
    draft(&folder, &["--openapi", "api"])
}

#[test]
fn init_recognises_services_and_refers_to_their_credentials() {
    assert_says(
        &draft(&app(), &[]),
        &[
            "ready = [\"http://api:8080/healthz\"]",
            "spare = [\"mail\"]",
            "postgres://${db.POSTGRES_USER}:${db.POSTGRES_PASSWORD}@db/",
            "mysql://root:${old-db.MARIADB_ROOT_PASSWORD}@old-db/",
            "redis://:${REDIS_PASSWORD}@cache",
        ],
    );
}

#[test]
fn the_examples_in_a_draft_are_valid_once_uncommented() {
    let folder = app();
    let mut is_example = false;
    let uncomment = |line: &str| {
        is_example = line.starts_with("# [[") || is_example && !line.is_empty();
        format!("{}\n", if is_example { &line[2..] } else { line })
    };
    let whole: String = draft(&folder, &[]).lines().map(uncomment).collect();
    folder.write("ordeal.toml", &whole);
    let (said, _) = run(folder.command(&["check"]).env("REDIS_PASSWORD", "any"), 0);
    assert_says(&said, &["operations: 2", "tables: 3", "invariants: 1"]);
}

#[test]
fn init_never_overwrites_and_names_a_compose_file_elsewhere() {
    let folder = app();
    folder.write("ordeal.toml", "mine");
    assert_says(&folder.text(&["init"], 2), &["exists", "-c FILE"]);
    assert_eq!(folder.read("ordeal.toml"), "mine");
    std::fs::create_dir(folder.path.join("tests")).unwrap();
    folder.text(&["init", "-c", "tests/other.toml", "-f", "compose.yaml"], 0);
    assert_says(&folder.read("tests/other.toml"), &["compose = [\"../compose.yaml\"]"]);
}

#[test]
fn openapi_3_0_in_yaml_gives_links_and_nested_resources() {
    assert_says(
        &draft_from(PETSTORE),
        &[
            "POST http://api:8080/v1/pets\"",
            "capture = { pet_id = \"$.data.number\" }",
            "\"$.name\" = \"{name}\"",
            "GET http://api:8080/v1/pets/{pet_id}/visits/{visit_id}",
            "Idempotency-Key = \"{uuid}\"",
            "within = \"10s\"",
            "steps = [\"add_pet\", \"create_visit\", \"read_visit\"]",
            "X-Key = \"${API_KEY}\"",
            "Not drafted: DELETE /pets/{petId}",
        ],
    );
}

#[test]
fn openapi_3_1_in_json_is_fetched_and_its_writes_are_put_in_order() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/openapi.json", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        BufReader::new(&stream).lines().find(|line| line.as_ref().unwrap().is_empty());
        write!(stream, "HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{FASTAPI}", FASTAPI.len()).unwrap();
    });
    let draft = draft(&app(), &["--openapi", &url]);
    let names: Vec<&str> = draft.lines().filter_map(|line| line.strip_prefix("name = ")).collect();
    assert_eq!(names, ["\"create_user\"", "\"create_order\"", "\"read_order\""]);
    assert_says(&draft, &["user_id = \"{user_id}\"", "qty = \"{int 1..3}\"", "note = \"{string 8}\""]);
}

#[test]
fn openapi_gives_the_log_in_wrapped_bodies_and_the_writes_that_matter() {
    let message = |key: &str, fields: &[&str]| {
        let inner = json!({ "properties": Json::from_iter(fields.iter().map(|it| (*it, json!({ "type": "string" })))) });
        json!({ "content": { "application/json": { "schema": { "properties": { key: inner } } } } })
    };
    let post =
        |sent: Json, answer: Json| json!({ "post": { "requestBody": sent, "responses": { "201": answer } } });
    let mut paths = Json::from_iter(
        (0..12).map(|number| (format!("/tags{number}"), json!({ "post": { "security": [] } }))),
    );
    paths["/users"] = post(message("user", &["email", "password"]), json!({}));
    paths["/users"]["post"]["security"] = json!([]);
    paths["/users/login"] = post(message("user", &["email", "password"]), message("user", &["token"]));
    paths["/orders"] = post(message("order", &["note"]), message("order", &["id"]));
    paths["/orders/{id}"] = json!({ "get": { "responses": { "200": message("order", &["id", "note"]) } } });
    let components = json!({ "securitySchemes": { "jwt": { "type": "http", "scheme": "bearer" } } });
    let document =
        json!({ "openapi": "3.0.3", "paths": paths, "components": components, "security": [{ "jwt": [] }] });
    assert_says(
        &draft_from(&document.to_string()),
        &[
            "name = \"sign_up\"",
            "json = { user = { email = \"{email}\", password = \"{password}\" } }\ncapture = { token = \"$.user.token\" }",
            "Authorization = \"Bearer {token}\"",
            "json = { order = { note = \"{note}\" } }",
            "capture = { order_id = \"$.order.id\" }",
            "\"$.order.note\" = \"{note}\"",
        ],
    );
}

#[test]
fn words_that_only_old_yaml_takes_for_booleans_stay_words() {
    let document = "openapi: 3.0.3\npaths: {/a: {post: {requestBody: {content: {application/json: {schema:\n  \
                    {required: [on, country], properties: {on: {type: boolean}, country: {enum: [NO]}, b: {}}}}}}}}}";
    assert_says(&draft_from(document), &["on = true", "country = \"NO\""]);
}

#[test]
fn init_picks_the_service_and_the_port_that_clients_call() {
    let web = "web: {image: a, ports: ['8000:8000']}";
    for (services, expected) in [
        ("chat: {image: a, ports: ['25:25', '80:80', '443:443']}".to_owned(), "GET http://chat:80/"),
        (
            "web: {image: a, ports: ['1:3000'], healthcheck: {test: 'curl --noproxy localhost localhost:3000/up'}}".to_owned(),
            "GET http://web:3000/up",
        ),
        (format!("cache: {{image: b, ports: ['6379:6379']}}, {web}"), "GET http://web:8000/"),
        (format!("bouncer: {{image: b, ports: ['6432:6432']}}, {web}"), "GET http://web:8000/"),
        (format!("playwright: {{image: b, ports: ['9323:9323']}}, {web}"), "GET http://web:8000/"),
        (format!("db: {{image: postgres, environment: [PGPORT=5433]}}, {web}"), "@db:5433/"),
        (format!("cache: {{image: redis, environment: [REDIS_PASSWORD=planted]}}, {web}"), "\"redis://cache\""),
        (format!("cache: {{image: redis-stack, environment: ['REDIS_ARGS=--requirepass planted']}}, {web}"), "redis://:${"),
        (format!("seed: {{image: postgres, command: psql -f a.sql}}, {web}"), "GET http://web:8000/"),
    ] {
        let draft = draft(&Folder::with(&[("compose.yaml", &format!("services: {{{services}}}"))]), &[]);
        assert!(draft.contains(expected) && !draft.contains("seed"), "{services}\n{draft}");
    }
}

#[test]
fn odd_documents_still_give_a_valid_draft() {
    let post = |schema: Json| json!({ "post": { "requestBody": { "content": { "application/json": { "schema": schema } } } } });
    let with = |place: &str, name: &str, schema: Json| {
        let parameter = json!({ "in": place, "name": name, "required": true, "schema": schema });
        json!({ "parameters": [parameter], "post": {} })
    };
    let to = |name: &str| json!({ "$ref": format!("#/cycles/{name}") });
    let cycles = json!({
        "alias": to("alias"),
        "tree": { "allOf": [to("tree")], "properties": { "children": { "type": "array", "items": to("tree") } } },
    });
    let mut paths = json!({
        "/alias": post(to("alias")),
        "/tree": post(to("tree")),
        "/names": post(json!({ "properties": { "a-b": {}, "a_b": {}, "uuid": {}, "名前": {} } })),
        "/values": post(json!({ "properties": {
            "share": { "type": "number", "minimum": 0.25, "maximum": 0.75 }, "text": { "const": "${HOME}" },
        } })),
        "/a b": with("query", "q", json!({ "type": "array", "items": { "enum": ["x&y"] } })),
        "/nameless": with("header", "", json!({})),
        "/lines": with("header", "X-Lines", json!({ "const": "a\nb" })),
        "/secret": with("header", "X-Token", json!({ "pattern": ".*", "default": "planted-7" })),
    });
    (0..300).for_each(|number| paths[format!("/things{number}")] = post(json!({})));
    assert_says(
        &draft_from(&json!({ "openapi": "3.1.0", "paths": paths, "cycles": cycles }).to_string()),
        &["a_b = \"{a_b_2}\"", "share = 0.5", "$${HOME}", "/a%20b?q=x%26y", "Not drafted: POST /things"],
    );
}

#[test]
fn an_unusable_document_is_explained_and_nothing_is_written() {
    let folder = app();
    for (document, expected) in [
        ("swagger: '2.0'", "is Swagger 2"),
        ("{ \"openapi\": ", "neither JSON nor YAML"),
        ("<html>", "no `openapi` version"),
        ("openapi: 3.1.0", "no operation"),
    ] {
        folder.write("api", document);
        assert_says(&folder.text(&["init", "--openapi", "api"], 2), &[expected]);
    }
    assert_says(&folder.text(&["init", "--openapi", "missing"], 2), &["could not read missing"]);
    assert!(!folder.path.join("ordeal.toml").exists());
}

/// Knows the keywords that say what shape a value has.
fn fits(value: &Json, schema: &Json, root: &Json) -> bool {
    let list = |it: &Json| it.as_array().cloned().unwrap_or_else(|| vec![it.clone()]);
    let is_a = |kind: &Json| match value {
        Json::Object(_) => kind == "object",
        Json::Array(_) => kind == "array",
        Json::String(_) => kind == "string",
        Json::Number(number) => kind == "number" || kind == "integer" && number.is_i64(),
        _ => kind == "boolean",
    };
    let mut fields = value.as_object().into_iter().flatten();
    let holds = |(keyword, rule): (&String, &Json)| match keyword.as_str() {
        "$ref" => fits(value, root.pointer(&rule.as_str().unwrap()[1..]).unwrap(), root),
        "anyOf" => list(rule).iter().any(|choice| fits(value, choice, root)),
        "type" => list(rule).iter().any(is_a),
        "enum" => list(rule).contains(value),
        "required" => list(rule).iter().all(|key| value.get(key.as_str().unwrap()).is_some()),
        "items" => value.as_array().into_iter().flatten().all(|item| fits(item, rule, root)),
        _ => true,
    };
    *schema != false
        && schema.as_object().into_iter().flatten().all(holds)
        && fields.all(|(key, field)| {
            fits(field, schema["properties"].get(key).unwrap_or(&schema["additionalProperties"]), root)
        })
}

fn configurations(folder: &Path) -> Vec<PathBuf> {
    let within = |path: PathBuf| match path.file_name().unwrap().to_str().unwrap() {
        "python" | "Cargo.toml" | "containerd.toml" => Vec::new(),
        _ if path.is_dir() => configurations(&path),
        name => Vec::from_iter(name.ends_with(".toml").then(|| path.clone())),
    };
    folder.read_dir().unwrap().flat_map(|entry| within(entry.unwrap().path())).collect()
}

#[test]
fn the_schema_takes_every_fixture_and_no_misspelt_key() {
    let schema: Json = serde_json::from_str(&Folder::with(&[]).text(&["schema"], 0)).unwrap();
    let is_valid = |text: &str| fits(&toml::from_str(text).unwrap(), &schema, &schema);
    let files = configurations(&repository().join("fixtures"));
    assert!(files.len() > 10, "{files:?}");
    for file in files {
        let text = std::fs::read_to_string(&file).unwrap();
        assert!(is_valid(&text), "{file:?}");
        assert!(!is_valid(&text.replace("[[operation]]", "[[operation]]\nretyr = 1")), "{file:?}");
    }
}

#[test]
fn completions_know_the_commands_and_their_flags() {
    for shell in ["bash", "zsh", "fish"] {
        assert_says(
            &Folder::with(&[]).text(&["completions", shell], 0),
            &["explore", "fail-fast", "openapi"],
        );
    }
}
