//! Each invariant in `docs/invariants.md` holds of a sound app and catches its defect.

use ordeal_oracle::Oracle;
use serde_json::{Value as Json, json};

use crate::support::{config, evidence, in_words};

const PAGE: &str = include_str!("../../../../docs/invariants.md");

/// One order that went well.
fn sound() -> Json {
    json!({
        "place_order": [{"ref": "abc", "qty": 2, "order_id": 1}],
        "orders": [{"id": 1, "ref": "abc", "state": "paid"}],
        "charges": [{"order_id": 1}],
        "jobs": [{"order_id": 1, "state": "done"}],
        "outbox": [{"id": 1, "sent_at": "2024-05-01T12:00:00.000000Z"}],
        "cache": [{"key": "order:1", "value": "paid"}],
        "locks": [],
        "stock_before": [{"sku": "tea", "qty": 10}],
        "stock": [{"sku": "tea", "qty": 8}],
    })
}

/// The table that an invariant's defect spoils, its rows then, and the kind of mismatch.
fn defect(invariant: &str) -> (&'static str, Json, &'static str) {
    let job = |state| json!({"order_id": 1, "state": state});
    match invariant {
        "paid_orders_are_charged" => ("charges", json!([]), "false"),
        "charged_once" => ("charges", json!([{"order_id": 1}, {"order_id": 1}]), "duplicate"),
        "one_row_per_request" => {
            ("orders", json!([{"id": 1, "ref": "abc"}, {"id": 2, "ref": "abc"}]), "duplicate")
        }
        "accepted_jobs_finish" => ("jobs", json!([job("taken")]), "false"),
        "published_is_processed" => ("jobs", json!([]), "missing"),
        "paid_orders_are_fulfilled" => ("jobs", json!([]), "false"),
        "outbox_drains" => ("outbox", json!([{"id": 1, "sent_at": null}]), "false"),
        "one_effect_per_event" => ("jobs", json!([job("done"), job("done")]), "duplicate"),
        "sagas_end" => ("orders", json!([{"id": 1, "state": "reserving"}]), "false"),
        "cache_matches_database" => ("cache", json!([{"key": "order:1", "value": "new"}]), "false"),
        "locks_are_released" => ("locks", json!([{"key": "lock:1"}]), "false"),
        "no_update_is_lost" => ("stock", json!([{"sku": "tea", "qty": 10}]), "false"),
        other => panic!("the page has an invariant `{other}` that is not tested"),
    }
}

#[test]
fn every_recipe_catches_its_defect() {
    let blocks: Vec<&str> =
        PAGE.split("```toml\n").skip(1).filter_map(|rest| rest.split("```").next()).collect();
    let config = config(&blocks.concat());
    let oracle = Oracle::new(&config).unwrap();
    oracle.validate(&evidence(sound())).unwrap();
    assert_eq!(config.invariants().len(), 12);
    for (index, checked) in oracle.check(&evidence(sound())).into_iter().enumerate() {
        assert_eq!(in_words(&checked.judgement), "held 1", "{}", checked.invariant);
        let (table, rows, kind) = defect(&checked.invariant);
        let mut spoilt = sound();
        spoilt[table] = rows;
        let found = in_words(&oracle.check(&evidence(spoilt))[index].judgement);
        assert!(found.starts_with(kind), "{}: {found}", checked.invariant);
    }
}
