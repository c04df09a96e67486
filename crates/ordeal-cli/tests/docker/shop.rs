//! The shop's checked-in promises, against each of its variants.

use serde_json::{Value as Json, json};

use crate::support::{Folder, assert_says};

/// `kind` only saves time; `cargo xtask defects` finds each of these unaided.
fn is_caught(variant: &'static str, kind: &str, property: &str) {
    let folder = Folder::of("shop", variant);
    folder.append("ordeal.toml", &format!("[faults]\nkinds = ['{kind}']"));
    let result = folder.json(&["explore", "--fail-fast", "--jobs=2"], 1);
    let finding = &result["findings"][0];
    assert_eq!(
        (&finding["property"], &finding["replay"]["reproduced"]),
        (&json!(property), &json!(3)),
        "{finding:#}"
    );

    let order = finding["rows"][0]["order_id"].as_str().unwrap();
    assert_says(finding["headline"].as_str().unwrap(), &["place_order: ", order]);
    let story = finding["story"]["entries"].as_array().unwrap();
    for kind in ["operation", "fault", "call", "span", "log", "row"] {
        assert!(story.iter().any(|entry| entry["kind"] == kind), "no {kind} in {story:#?}");
    }
    assert_says(
        &folder.text(&["query", finding["id"].as_str().unwrap(), "select * from orders"], 0),
        &[order],
    );
}

#[test]
fn the_lost_stock_is_caught() {
    is_caught("lost_stock", "crash_caller", "stock_is_reserved");
}

#[test]
fn each_invariant_that_alone_guards_something_is_missed_and_can_be_replaced() {
    let folder = Folder::of("shop", "correct");
    folder.append("ordeal.toml", "[faults]\nkinds = ['lose_reply']");
    let mutants = folder.json(&["explore"], 0)["strength"]["mutants"].take();
    let whole = folder.read("ordeal.toml");
    // Mutants of the history need the live app, and the rest is judged from the trace.
    let survivors = || -> Vec<Json> {
        serde_json::from_value(folder.json(&["judge"], 0)["strength"]["survivors"].take()).unwrap()
    };
    assert_eq!(survivors(), Vec::<Json>::new());

    let mut missed = Vec::new();
    for section in whole.split("[[invariant]]").skip(1).map(|rest| rest.split("[faults]").next().unwrap()) {
        let name = section.split('"').nth(1).unwrap();
        folder.write("ordeal.toml", &whole.replace(&format!("[[invariant]]{section}"), ""));
        let gaps = survivors();
        let guards_alone =
            mutants.as_array().unwrap().iter().any(|mutant| mutant["killed_by"] == json!([name]));
        assert!(!guards_alone || !gaps.is_empty(), "{name} is not missed");
        missed.extend((!gaps.is_empty()).then_some(name));
        for suggestion in
            gaps.iter().map(|gap| gap["suggestion"].as_str().unwrap_or_else(|| panic!("{name}: {gap:#}")))
        {
            if !folder.read("ordeal.toml").contains(suggestion) {
                folder.append("ordeal.toml", suggestion);
            }
        }
        assert_eq!(survivors(), Vec::<Json>::new(), "with the suggestions for {name}");
    }
    assert_eq!(
        missed,
        ["charged_once", "payments_agree", "stock_is_reserved", "stock_is_conserved", "orders_are_kept"]
    );
}
