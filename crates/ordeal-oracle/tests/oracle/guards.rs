//! What must never pass.

use std::time::Duration;

use ordeal_core::{Table, Unreadable};
use ordeal_oracle::Oracle;
use serde_json::json;

use crate::support::{check, check_on, each, evidence, in_words, one_invariant, span};

const TEMPLATES: [&str; 5] = [
    "unique = 'charges.ref'",
    "agree = ['charges.ref', 'orders.ref']\nby = 'id'",
    "conserved = 'charges.ref'",
    "included = ['charges.ref', 'orders.ref']",
    "acknowledged = ['place_order.ref', 'charges.ref']",
];

fn every_form() -> Vec<String> {
    TEMPLATES.map(String::from).into_iter().chain([each("select ref from charges", "ref <> 0")]).collect()
}

fn with_charges(charges: serde_json::Value) -> serde_json::Value {
    let good = json!([{"id": 1, "ref": 7}]);
    json!({"place_order": [{"ref": 7}], "orders": good, "charges_before": good, "charges": charges})
}

#[test]
fn every_form_holds_on_good_evidence() {
    for rule in every_form() {
        check(&rule, with_charges(json!([{"id": 1, "ref": 7}])), "held 1");
    }
}

#[test]
fn a_misspelt_column_cannot_pass() {
    for rule in every_form() {
        let rule = rule.replace("charges.ref", "charges.rev").replace("ref from", "rev as ref from");
        check(&rule, with_charges(json!([{"id": 1, "ref": 7}])), "misconfigured: there is no column");
    }
    let tables = || json!({"orders": [{"id": 1, "state": "paid", "order_id": 1}], "charges": [{"order": 2}]});
    check(
        &each("select * from orders", "\"staet\" <> 'lost'"),
        tables(),
        "misconfigured: there is no column `staet`",
    );
    check(
        &each("select * from orders", "order_id in (select order_id from charges)"),
        tables(),
        "misconfigured: `order_id` is not a column of the subquery's tables",
    );
    check(
        &each(
            "select exists (select 1 from charges where order_id = o.order_id) as found from orders o",
            "found",
        ),
        tables(),
        "misconfigured: `order_id = o.order_id` compares a column with itself",
    );
}

#[test]
fn a_null_cannot_pass() {
    for rule in every_form() {
        let found =
            in_words(&crate::support::judge(&rule, &evidence(with_charges(json!([{"id": 1, "ref": null}])))));
        assert!(found.starts_with("null") || found.starts_with("missing"), "{rule}: {found}");
    }
    let tables = || json!({"orders": [{"n": 2, "state": null}]});
    check(
        &each("select * from orders", "state <> 'lost'"),
        tables(),
        "null: `state <> 'lost'` is NULL for n 2, state NULL",
    );
    check(&each("select * from orders", "n"), tables(), "false: `n` is 2, not true,");
    check(&each("select * from orders", "iif(n, 'true', 0)"), tables(), "false");
}

#[test]
fn an_empty_table_cannot_pass() {
    for rule in every_form() {
        for columns in [vec![], vec!["id".to_owned(), "ref".to_owned()]] {
            let mut evidence = evidence(json!({"orders": [], "charges_before": []}));
            evidence.tables.push(Ok(Table::new("charges", columns, Vec::new()).into()));
            check_on(&rule, &evidence, "no subjects");
            Oracle::new(&one_invariant(&rule)).unwrap().validate(&evidence).unwrap();
        }
    }
}

#[test]
fn columns_that_were_never_seen_prove_no_pass_and_are_no_mistake() {
    let none_lost = each("select count(*) as n from outbox where staet = 'lost'", "n = 0");
    check(
        &none_lost,
        json!({"outbox": []}),
        "unjudged: table outbox has no rows, so its columns are not known",
    );
    check(&none_lost, json!({"outbox": [], "outbox_before": [{"staet": "new"}]}), "held 1");
    check(&each("select count(*) as n from outbox", "n = 0"), json!({"outbox": []}), "held 1");

    let tables = || json!({"orders": [{"id": 1, "state": "paid"}], "charges": []});
    let joined = |column| {
        each(
            &format!("select o.id, {column} as x from orders o left join charges c on c.order_id = o.id"),
            "x is not null",
        )
    };
    check(&joined("amount"), tables(), "false");
    check(&joined("staet"), tables(), "unjudged");
    check(&each("select * from orders union all select * from charges", "id > 0"), tables(), "unjudged");
    check(
        &each("select id, amount from orders left join charges using (id)", "amount > 0"),
        tables(),
        "null",
    );
}

#[test]
fn declared_columns_are_known_without_rows() {
    let config = one_invariant(&each("select count(*) as n from outbox where state = 'lost'", "n = 0"));
    let text = config.source().text.replace("[[table]]", "[[table]]\ncolumns = ['state']");
    let config = ordeal_core::Config::parse("ordeal.toml", &text).unwrap();
    for rows in [json!([]), json!([{"id": 1}])] {
        let checked = Oracle::new(&config).unwrap().check(&evidence(json!({"outbox": rows})));
        assert_eq!(in_words(&checked[0].judgement), "held 1");
    }
}

#[test]
fn an_unreadable_table_cannot_pass() {
    for rule in every_form() {
        let refused = evidence(with_charges(json!("connection refused")));
        check_on(&rule, &refused, "unjudged: table charges could not be read: connection refused");
        Oracle::new(&one_invariant(&rule)).unwrap().validate(&refused).unwrap();
        check(
            &rule,
            json!({"orders": [], "charges_before": []}),
            "unjudged: table charges could not be read",
        );
    }
    // SQLite's authorizer is told of neither of these reads.
    let tables = || json!({"orders": [{"id": 1}], "charges": "cut off after 10 rows"});
    check(&each("select o.id from orders o left join charges using (id)", "id > 0"), tables(), "unjudged");
    check(&each("select count(*) as n from charges", "n = 0"), tables(), "unjudged");
    check("unique = 'orders.id'", tables(), "held 1");

    let mut ragged = evidence(json!({"orders": [{"id": 1}]}));
    ragged.tables[0].as_mut().unwrap().rows =
        [vec![ordeal_core::Value::Integer(1)], Vec::new()].into_iter().collect();
    check_on("unique = 'orders.id'", &ragged, "unjudged");
    check(
        "unique = 'orders.id'",
        json!({"orders": [{"id": 1, "ID": 2}]}),
        "misconfigured: table orders could not be read: it has two",
    );
}

#[test]
fn an_incomplete_table_cannot_pass() {
    let rule = each("select count(*) as n from logs where level = 'error'", "n = 0");
    let mut evidence = evidence(json!({}));
    check_on(&rule, &evidence, "held 1");
    evidence.incomplete.push(Unreadable::new("logs", "too many"));
    check_on(&rule, &evidence, "unjudged: table logs is incomplete: too many");
}

#[test]
fn absent_spans_cannot_pass() {
    let charged = |must| {
        each(
            "select seq, (select count(*) from spans s where s.trace_id = o.trace_id) as n from place_order o",
            must,
        )
    };
    let no_errors = each("select * from spans", "status <> 'error'");
    let mut evidence = evidence(json!({"place_order": [{}]}));
    check_on(&charged("n <= 1"), &evidence, "unjudged: it would also hold if no span had arrived");
    check_on(&no_errors, &evidence, "no subjects");

    evidence.spans.push(span(1, "payments", "charge", 0, 1));
    check_on(&charged("n <= 1"), &evidence, "unjudged");
    check_on(&charged("n = 1"), &evidence, "held 1");
    check_on(&no_errors, &evidence, "held 1");

    evidence.spans.push(span(1, "payments", "charge", 2, 3));
    check_on(&charged("n <= 1"), &evidence, "false");
}

#[test]
fn seven_compared_with_the_text_seven_cannot_pass() {
    for rule in every_form() {
        let charges = json!([{"id": 1, "ref": "7"}, {"id": 2, "ref": 7}]);
        check(&rule, with_charges(charges), "misconfigured");
    }
    for rule in &every_form()[1..] {
        check(rule, with_charges(json!([{"id": 1, "ref": "7"}])), "misconfigured");
    }
    check(
        TEMPLATES[3],
        with_charges(json!([{"ref": "7"}])),
        "misconfigured: `charges.ref = orders.ref` compares text with a number; convert the column in its table's `query`",
    );
}

#[test]
fn a_query_that_never_ends_is_stopped() {
    let rule = each(
        "with recursive up(n) as (select 1 union all select n + 1 from up) select n from up",
        "n > (select count(*) from logs)",
    );
    let oracle = Oracle::new(&one_invariant(&rule)).unwrap().with_time_limit(Duration::from_millis(20));
    let found = in_words(&oracle.check(&evidence(json!({})))[0].judgement);
    assert!(found.starts_with("unjudged: the query ran for more than 20ms"), "{found}");
}
