//! From a team's tests to a finding, with no written line.

mod stores;

use std::net::TcpListener;

use serde_json::json;

use crate::support::{Folder, assert_says};

const SCRIPT: &str = r#"set -eu
send() { curl -fsS -b jar -c jar "$@"; }
csrf=$(send "$SHOP/login" | sed 's/.*value="\([^"]*\)".*/\1/')
send "$SHOP/login" -d "csrf=$csrf&user=ann&password=planted-sesame"
send "$SHOP/basket" -d "csrf=$csrf" -e "$SHOP/shelf"
printf 'two\r\nlines' >scan.txt
number=$(send "$SHOP/orders" -F "csrf=$csrf" -F "note=for Ann" -F tag=sea -F tag=sun -F scan=@scan.txt | tr -dc 0-9)
send "$SHOP/orders/$number"
send "$SHOP/orders" -d csrf=wrong || true"#;

fn shop(port: u16) -> Folder {
    let service = |name| {
        format!(
            "image: ordeal-fixture/python, command: python3 /app/shop.py, volumes: ['./shop.py:/app/shop.py:ro', '{name}:/data']"
        )
    };
    let compose = format!(
        "services: {{web: {{{}, ports: ['{port}:8000']}}, payments: {{{}}}}}\nvolumes: {{orders: {{}}, charges: {{}}}}",
        service("orders"),
        service("charges")
    );
    Folder::with(&[("compose.yaml", &compose), ("shop.py", include_str!("shop.py")), ("test.sh", SCRIPT)])
}

#[test]
fn a_script_of_pages_and_forms_finds_a_double_charge() {
    // Below the ports that Linux hands out, so that no other test can get it meanwhile.
    let port = (20_000..21_000).find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap();
    let folder = shop(port);
    let said =
        folder.text(&["learn", "--", "env", &format!("SHOP=http://localhost:{port}"), "sh", "test.sh"], 0);
    assert_says(&said, &["log_in", "(setup)", "the app refused are left out: POST /orders", "APP_PASSWORD"]);
    let config = folder.read("ordeal.toml");
    assert_says(&config, &["\"field csrf\"", "text matching", "[\"sea\", \"sun\"]", "contains = \"{note}\""]);
    assert_says(&config, &["referer = \"/shelf\"", "location = \"/shelf\""]);
    assert!(!format!("{said}{config}").contains("planted") && !config.contains("audit_log"), "{config}");

    folder.append("ordeal.toml", "[faults]\nkinds = ['lose_reply']");
    folder.edit("ordeal.toml", "recover_within = ", "recover_within = '3s' # ");
    let finding = &folder.json(&["explore", "--fail-fast", "--replay-attempts=1"], 1)["findings"][0];
    assert_says(finding["promise"].as_str().unwrap(), &["has one row in", "charges"]);
}

#[test]
fn a_taken_port_is_named_and_nothing_is_written() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let folder = shop(port);
    let said = folder.text(&["learn", "--", "true"], 3);
    assert_says(&said, &[&format!("port {port} of web is taken"), "$ORDEAL_URL_WEB", "no HTTP/1 request"]);
    assert!(!folder.path.join("ordeal.toml").exists());
}

#[test]
fn a_browsers_recording_gives_a_proposal_beside_a_configuration() {
    let folder = Folder::of("defects/stale_cache", "fixed");
    let own = folder.read("ordeal.toml");
    let entry = |method: &str, url: &str, sent: &str, status: u16| {
        let content = json!({ "mimeType": "application/json", "text": r#"{"sku": "tea", "price": 4}"# });
        let request = json!({ "method": method, "url": url, "postData": { "mimeType": "application/json", "text": sent } });
        json!({ "request": request, "response": { "status": status, "content": content } })
    };
    let entries = [
        entry("POST", "https://staging.test/products", r#"{"sku": "tea", "price": 4}"#, 201),
        entry("POST", "https://tracker.test/events", "{}", 200),
        entry("GET", "https://staging.test/products/tea", "", 200),
        entry("POST", "https://staging.test/gone", "{}", 201),
    ];
    folder.write("shop.har", &format!("\u{feff}{}", json!({ "log": { "entries": entries } })));
    assert_says(&folder.text(&["learn", "--har", "shop.har"], 0), &["POST /gone is left out", "404"]);
    assert_eq!(folder.read("ordeal.toml"), own);
    let proposal = folder.read("ordeal.learnt.toml");
    assert_says(
        &proposal,
        &["GET http://catalog:8000/products/{sku}", "\"$.price\" = 4", "create_product.sku"],
    );
    assert!(!proposal.contains("events"), "{proposal}");
    assert_says(&folder.text(&["learn", "--har", "shop.har"], 2), &["ordeal.learnt.toml exists"]);
}
