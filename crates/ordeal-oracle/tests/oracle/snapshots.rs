//! Which tables changed between two moments.

use ordeal_oracle::{Oracle, Snapshot};
use serde_json::{Value as Json, json};

use crate::support::{evidence, one_invariant};

fn changed(earlier: Json, later: Json) -> Vec<String> {
    Snapshot::of(&evidence(later)).changed_since(&Snapshot::of(&evidence(earlier))).into_iter().collect()
}

#[test]
fn a_table_changes_with_its_rows_and_not_with_their_order() {
    let is_changed = |rows: Json| {
        changed(json!({"orders": [{"id": 1, "qty": 2}, {"id": 2, "qty": 3}]}), json!({"orders": rows}))
            == ["orders"]
    };
    assert!(!is_changed(json!([{"qty": 3, "id": 2, "note": null}, {"id": 1, "qty": 2}])));
    assert!(!is_changed(json!("connection refused")));
    for rows in [
        json!([]),
        json!([{"id": 1, "qty": 3}, {"id": 2, "qty": 2}]),
        json!([{"id": 1, "qty": 2}, {"id": 2, "qty": "3"}]),
        json!([{"id": 1, "qty": 2}, {"id": 2, "qty": 3}, {"id": 2, "qty": 3}, {"id": 2, "qty": 3}]),
    ] {
        assert!(is_changed(rows.clone()), "{rows}");
    }
}

#[test]
fn changes_have_the_names_that_invariants_read() {
    let evidence = evidence(json!({
        "place_order": [{"ref": 7}],
        "orders_before": [], "orders": [{"ref": 7}],
        "stock_before": [{"qty": 1}], "stock": [{"qty": 1}],
    }));
    let changed = Snapshot::of(&evidence).changed_since(&Snapshot::of_tables(&evidence.before));
    let read_and_changed = |rule: &str| {
        let read = Oracle::new(&one_invariant(rule)).unwrap().tables("it");
        read.intersection(&changed).cloned().collect::<Vec<_>>()
    };
    assert_eq!(
        read_and_changed("acknowledged = ['place_order.ref', 'orders.ref']"),
        ["orders", "place_order"]
    );
    assert_eq!(read_and_changed("conserved = 'stock.qty'"), [""; 0]);
}
