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
    folder.append("ordeal.toml", WRITTEN);
    let result = folder.json(&["explore", "--fail-fast", "--replay-attempts", "1"], 1);
    let finding = &result["findings"][0];
    assert!(finding["property"] == "orders_are_shipped" && finding["fault"]["kind"] != "none", "{finding:#}");
}
