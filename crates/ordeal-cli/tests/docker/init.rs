//! From a Compose file alone to a finding.

use crate::support::{Folder, assert_says};

const WRITTEN: &str = r#"[[operation]]
name = "place_order"
request = "POST http://orders:8000/orders"
let = { ref = "{uuid}" }
json = { ref = "{ref}" }
[[invariant]]
name = "orders_are_shipped"
included = ["orders.ref", "shipments.ref"]
within = "3s""#;

#[test]
fn a_probe_and_a_few_written_lines_find_a_dual_write() {
    let folder = Folder::of("defects/dual_write", "buggy");
    std::fs::remove_file(folder.path.join("ordeal.toml")).unwrap();
    folder.text(&["init", "--probe"], 0);
    let draft = folder.read("ordeal.toml");
    let proposal = "# included = [\"orders.ref\", \"shipments.ref\"]";
    assert_says(&draft, &["http://warehouse:8000/health", "\nname = \"shipments\"", proposal]);
    assert!(!draft.contains("secret") && draft.lines().count() < 80, "{draft}");

    assert!(WRITTEN.lines().count() <= 15);
    folder.append("ordeal.toml", &format!("{WRITTEN}\n[faults]\nkinds = ['lose_reply']"));
    let result = folder.json(&["explore", "--fail-fast", "--replay-attempts=1", "--jobs=1"], 1);
    let finding = &result["findings"][0];
    assert!(finding["property"] == "orders_are_shipped" && finding["fault"]["kind"] != "none", "{finding:#}");
}

const SERVING_ITS_DOCUMENT: &str = r#"
services:
  api:
    image: ordeal-fixture/python
    command: [sh, -c, 'python3 -c "$$SETUP" && exec python3 -m http.server -d /www 5000']
    environment: { SETUP: "import sqlite3; sqlite3.connect('/data/a.db').execute('create table jobs (id, state)')" }
    volumes: [".:/www:ro", "data:/data"]
  db:
    image: ordeal-fixture/postgres
    environment: { POSTGRES_USER: app, POSTGRES_PASSWORD_FILE: /run/secrets/db }
    secrets: [db]
    volumes: ["./schema.sql:/docker-entrypoint-initdb.d/schema.sql:ro"]
volumes: { data: }
secrets: { db: { file: password.txt } }
"#;

#[test]
fn a_probe_finds_the_port_the_document_and_the_tables_behind_a_secret() {
    let folder = Folder::with(&[
        ("compose.yaml", SERVING_ITS_DOCUMENT),
        ("password.txt", "planted@/:#%41\n"),
        ("schema.sql", "create table \"order\" (ref text); create table schema_migrations (version int);"),
        ("openapi.json", include_str!("../openapi/fastapi.json")),
    ]);
    folder.text(&["init", "--openapi", "http://api:5000/openapi.json"], 0);
    let draft = folder.read("ordeal.toml");
    let proposal = "# acknowledged = [\"create_order.ref\", \"orders.ref\"]";
    assert_says(&draft, &["POST http://api:5000/orders/", "sqlite = \"api:/data/a.db\"", proposal]);
    assert!(!draft.contains("planted") && !draft.contains("migrations"), "{draft}");
    assert_says(&folder.text(&["check"], 0), &["tables: 2"]);
}
