//! Judging again after one edit, and what an invariant reads.

use ordeal_core::Value;
use ordeal_oracle::{Edit, Oracle};
use serde_json::json;

use crate::support::{config, each, evidence, one_invariant};

const INVARIANTS: &str = r#"
[[invariant]]
name = "once"
unique = "charges.order_id"
[[invariant]]
name = "right_amount"
agree = ["orders.due", "charges.amount"]
by = ["id", "order_id"]
[[invariant]]
name = "positive"
each = "select * from orders"
must = "due > 0"
"#;

#[test]
fn an_edit_is_judged_as_edited_evidence_is_and_then_undone() {
    let oracle = Oracle::new(&config(INVARIANTS)).unwrap();
    let original = evidence(json!({
        "charges": [{"order_id": 1, "amount": 2.5, "rowid": 9}, {"order_id": 2, "amount": 4, "rowid": 8}],
        "orders": [{"id": 1, "due": 2.5}, {"id": 2, "due": 4}],
    }));
    let mut loaded = oracle.load(&original);
    let untouched = loaded.check();
    let values = [
        Value::Null,
        Value::Integer(2),
        Value::Text("2".into()),
        Value::Decimal("-1.00000000000000000001".into()),
    ];
    let mut changed = 0;
    for row in 0..2 {
        let mut edits = vec![Edit::Remove { row }, Edit::Duplicate { row }];
        for column in ["order_id", "amount", "rowid"] {
            edits.extend(values.iter().map(|value| Edit::Set {
                row,
                column: column.into(),
                value: value.clone(),
            }));
        }
        for edit in edits {
            let mut edited = original.clone();
            let mut table = edited.tables[0].as_ref().unwrap().unpack();
            match &edit {
                Edit::Remove { .. } => drop(table.rows.remove(row)),
                Edit::Set { column, value, .. } => {
                    table.rows[row][table.columns.iter().position(|name| name == column).unwrap()] =
                        value.clone();
                }
                _ => table.rows.push(table.rows[row].clone()),
            }
            edited.tables[0] = Ok(table.into());
            let found = loaded.check_with("charges", &edit).unwrap();
            let expected = oracle.check(&edited);
            for (now, before) in expected.iter().zip(&untouched) {
                assert_eq!(
                    found.iter().find(|it| it.invariant == now.invariant).unwrap_or(before),
                    now,
                    "{edit:?}"
                );
            }
            for now in &expected[..2] {
                let breaks = loaded.breaks_with(&now.invariant, "charges", &edit);
                assert_eq!(breaks, Ok(now.judgement.breach().is_some()), "{edit:?}");
            }
            assert_eq!(loaded.check(), untouched, "{edit:?}");
            changed += usize::from(expected != untouched);
        }
    }
    assert_eq!(changed, 19);
}

#[test]
fn edits_that_do_not_fit_or_touch_nothing() {
    let oracle = Oracle::new(&config(INVARIANTS)).unwrap();
    let evidence = evidence(json!({"stock": [{"n": 1}], "orders": "down"}));
    let mut loaded = oracle.load(&evidence);
    assert_eq!(loaded.check_with("stock", &Edit::Remove { row: 0 }), Ok(Vec::new()));
    assert!(loaded.check_with("stock", &Edit::Remove { row: 1 }).is_err());
    assert!(
        loaded.check_with("stock", &Edit::Set { row: 0, column: "m".into(), value: Value::Null }).is_err()
    );
    assert!(loaded.check_with("orders", &Edit::Remove { row: 0 }).is_err());
    assert!(loaded.check_with("history", &Edit::Remove { row: 0 }).is_err());
}

#[test]
fn what_an_invariant_reads() {
    let sql = "select o.ref, c.*, (select count(*) from locks) as n from place_order o join charges c using (order_id)";
    let oracle = Oracle::new(&one_invariant(&each(sql, "amount > 0"))).unwrap();
    let dotted = |reads: std::collections::BTreeSet<(String, String)>| {
        reads.into_iter().map(|(table, column)| format!("{table}.{column}")).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(Vec::from_iter(oracle.tables("it")), ["charges", "locks", "place_order"]);
    assert_eq!(
        dotted(oracle.reads("it")),
        "charges.amount charges.order_id place_order.order_id place_order.ref"
    );
    let evidence =
        evidence(json!({"charges": [{"order_id": 1, "Amount": 2, "note": ""}], "locks": [{"key": 1}]}));
    assert_eq!(
        dotted(oracle.load(&evidence).reads("it")),
        "charges.Amount charges.note charges.order_id place_order.order_id place_order.ref"
    );
    assert!(oracle.tables("other").is_empty());
}

#[test]
fn an_oracle_can_be_shared_between_threads() {
    let oracle = Oracle::new(&one_invariant("unique = 'orders.id'")).unwrap();
    let evidence = evidence(json!({"orders": [{"id": 1}]}));
    let elsewhere =
        std::thread::scope(|scope| scope.spawn(|| oracle.clone().check(&evidence)).join().unwrap());
    assert_eq!(elsewhere, oracle.check(&evidence));
}
