//! The five templates, and what a breach says.

use ordeal_core::Value;
use ordeal_oracle::{Judgement, Mismatch};
use serde_json::json;

use crate::support::{breach, check, each};

#[test]
fn unique() {
    let rule = "unique = 'charges.order_id'";
    check(rule, json!({"charges": [{"order_id": "abc"}, {"order_id": "def"}]}), "held 2");
    check(
        rule,
        json!({"charges": [{"order_id": "abc"}, {"order_id": "abc"}]}),
        "duplicate: 2 charges for order_id 'abc'",
    );
    check(
        rule,
        json!({"charges": [{"order_id": "abc"}, {"order_id": null}]}),
        "null: order_id is NULL in 1 row of charges",
    );
    check(rule, json!({"charges": [{"order_id": "#7.0"}, {"order_id": 7}]}), "duplicate");

    let rule = "unique = ['stock.order', 'stock.n']";
    check(rule, json!({"stock": [{"order": 1, "n": 1}, {"order": 1, "n": 2}]}), "held 2");
    check(
        rule,
        json!({"stock": [{"order": 1, "n": 2}, {"order": 1, "n": 2}]}),
        "duplicate: 2 rows of stock for order 1, n 2",
    );
}

#[test]
fn agree() {
    let rule = "agree = ['orders.state', 'charges.state']\nby = ['id', 'order_id']";
    let both = |orders, charges| json!({"orders": orders, "charges": charges});
    let order = |id, state| json!({"id": id, "state": state});
    let charge = |id, state| json!({"order_id": id, "state": state});
    let (a, b, paid) = (Some("a"), Some("b"), Some("paid"));
    check(rule, both(vec![order(a, paid)], vec![charge(a, paid)]), "held 1");
    check(
        rule,
        both(vec![order(a, paid)], vec![charge(a, Some("void"))]),
        "differs: orders.state is 'paid' but charges.state is 'void' for id 'a'",
    );
    check(
        rule,
        both(vec![order(a, paid), order(b, paid)], vec![charge(a, paid)]),
        "missing: id 'b' is in orders but not in charges",
    );
    check(
        rule,
        both(vec![order(a, paid)], vec![charge(a, paid), charge(b, paid)]),
        "missing: order_id 'b' is in charges but not in orders",
    );
    check(rule, both(vec![order(a, None)], vec![charge(a, None)]), "null: orders.state is NULL");
    check(rule, both(vec![order(None, paid)], vec![charge(None, paid)]), "null: a row has NULL for its key");
    check(rule, both(vec![order(a, paid)], vec![]), "missing");
    check(rule, both(vec![], vec![]), "no subjects");
    check(
        "agree = ['orders.due', 'orders.paid']\nby = 'id'",
        json!({"orders": [{"id": 1, "due": "#12.50", "paid": 12.5}]}),
        "held 1",
    );
}

#[test]
fn conserved() {
    let rule = "conserved = ['stock.qty', 'orders.qty']";
    let after = |stock, orders| json!({"stock_before": [{"qty": 0.3}], "orders_before": [], "stock": stock, "orders": orders});
    check(rule, after(json!([{"qty": 0.1}]), json!([{"qty": 0.2}])), "held 1");
    check(
        rule,
        after(json!([{"qty": 0.3}]), json!([{"qty": 0.2}])),
        "differs: stock.qty + orders.qty adds up to 0.5, but it was 0.3 before",
    );
    check(rule, after(json!([{"qty": 0.3}]), json!([{"qty": null}])), "null");
    check(rule, after(json!([]), json!([])), "differs");
    check("conserved = 'stock.qty'", json!({"stock": [], "stock_before": []}), "no subjects");
    check(
        "conserved = 'stock.qty'",
        json!({"stock": [{"qty": 1}]}),
        "unjudged: table stock_before could not be read",
    );

    let rule = "conserved = 'stock.qty'\ntotal = '-99.50'";
    check(rule, json!({"stock": [{"qty": -100}, {"qty": 0.5}]}), "held 1");
    check(rule, json!({"stock": []}), "differs: stock.qty adds up to 0, not -99.5");
}

#[test]
fn included() {
    let rule = "included = ['charges.order_id', 'orders.id']";
    let charged = |id| json!({"charges": [{"order_id": id}], "orders": [{"id": 1}, {"id": null}]});
    check(rule, charged(json!(1)), "held 1");
    check(rule, charged(json!(2)), "missing: charges.order_id 2 is not in orders.id");
    check(rule, charged(json!(null)), "null");
    check(
        "included = ['jobs.parent', 'jobs.id']",
        json!({"jobs": [{"id": 1, "parent": 1}, {"id": 2, "parent": 3}]}),
        "missing",
    );

    let rule = "included = ['place_order.order_id', 'orders.id']";
    let placed =
        |outcome| json!({"place_order": [{"order_id": 1}, {"outcome": outcome}], "orders": [{"id": 1}]});
    check(rule, placed("unknown"), "held 1");
    check(rule, placed("ok"), "null");
}

#[test]
fn acknowledged() {
    let cases: [(&[&str], usize, &str); 16] = [
        (&["ok"], 1, "held"),
        (&["ok"], 0, "missing: place_order with ref 'abc' was acknowledged, but orders has no row for it"),
        (&["ok"], 2, "duplicate"),
        (&["unknown"], 0, "held"),
        (&["unknown"], 1, "held"),
        (
            &["unknown"],
            2,
            "duplicate: place_order with ref 'abc' had an unknown outcome, but orders has 2 rows",
        ),
        (&["fail"], 0, "held"),
        (&["fail"], 1, "unexpected: place_order with ref 'abc' failed, but orders has 1 row for it"),
        (&["fail", "ok"], 1, "held"),
        (&["fail", "ok"], 2, "duplicate"),
        (&["unknown", "ok"], 0, "missing"),
        (&["unknown", "ok"], 2, "held"),
        (&["ok", "ok"], 3, "duplicate"),
        (&["ok", "ok", "ok"], 1, "held"),
        (&["ok", "ok", "ok"], 2, "missing"),
        (&["ok", "ok", "ok"], 3, "held"),
    ];
    for (outcomes, rows, expected) in cases {
        let sent: Vec<_> = outcomes.iter().map(|outcome| json!({"ref": "abc", "outcome": outcome})).collect();
        let stored = [vec![json!({"ref": "abc"}); rows], vec![json!({"ref": "seed"})]].concat();
        check(
            "acknowledged = ['place_order.ref', 'orders.ref']",
            json!({"place_order": sent, "orders": stored}),
            expected,
        );
    }
}

#[test]
fn acknowledged_with_a_captured_value() {
    let rule = "acknowledged = ['place_order.order_id', 'orders.id']";
    let placed = |sent| json!({"place_order": sent, "orders": [{"id": 1}, {"id": 2}, {"id": 2}]});
    check(rule, placed(json!([{"order_id": 1}, {"outcome": "unknown"}, {"outcome": "fail"}])), "held 1");
    check(rule, placed(json!([{"outcome": "unknown"}])), "no subjects");
    check(
        rule,
        placed(json!([{"outcome": "ok"}])),
        "null: place_order was acknowledged without a value for order_id",
    );
    check(rule, placed(json!([{"order_id": 2}, {"order_id": 2}])), "duplicate");
}

#[test]
fn a_breach_has_counts_a_few_rows_and_the_keys_of_the_first() {
    let mut orders =
        vec![json!({"id": 1, "ref": "r-1", "qty": null}), json!({"id": 2, "ref": "r-2", "qty": 1})];
    orders.extend((3..10).map(|id| json!({"id": id, "ref": format!("r-{id}"), "qty": 0})));
    let found = breach(&each("select qty, id, ref from orders", "qty > 0"), json!({"orders": orders}));
    assert_eq!((found.subjects, found.offenders, found.kind, found.rows.len()), (9, 8, Mismatch::False, 5));
    assert_eq!(found.summary, "`qty > 0` is false for id 3, ref 'r-3', qty 0");
    assert_eq!(found.columns, ["qty", "id", "ref"]);
    assert_eq!(found.rows[0], [Value::Integer(0), Value::Integer(3), Value::Text("r-3".into())]);
    assert_eq!(found.keys, ["orders.id=3", "r-3"]);

    let judgement = Judgement::Broken(found);
    assert_eq!(serde_json::from_value::<Judgement>(json!(judgement)).unwrap(), judgement);
}

#[test]
fn a_subject_is_the_same_one_although_its_values_change() {
    let stuck = |id: i64, tries: i64| {
        let orders = json!([{"tries": tries, "id": id, "state": format!("try {tries}")}]);
        breach(&each("select * from orders", "state = 'done'"), json!({"orders": orders}))
    };
    assert!(stuck(1, 1).shares_subject(&stuck(1, 2)));
    assert!(!stuck(1, 1).shares_subject(&stuck(2, 1)));

    let pending = |n| {
        breach(
            &each("select count(*) as n from outbox", "n = 0"),
            json!({"outbox": vec![json!({"a": 1}); n]}),
        )
    };
    assert!(pending(1).shares_subject(&pending(2)));

    let twice = |ids: std::ops::Range<i64>| {
        let charges: Vec<_> = ids.flat_map(|id| [json!({"id": id}), json!({"id": id})]).collect();
        breach("unique = 'charges.id'", json!({"charges": charges}))
    };
    assert!(!twice(0..20).shares_subject(&twice(20..40)));
    assert!(twice(0..20).shares_subject(&twice(19..40)));
    assert!(twice(0..1500).shares_subject(&twice(1499..1500)));
}

#[test]
fn a_summary_is_one_short_line_whatever_the_app_stored() {
    let note = format!("a\n\u{1b}[31m{}", "é".repeat(5000));
    let summary =
        breach(&each("select * from orders", "note = 'x'"), json!({"orders": [{"note": note}]})).summary;
    assert!(summary.chars().count() < 200 && !summary.contains(char::is_control), "{summary}");
}
