//! Mistakes are reported at their place, with a fix.

use ordeal_core::config::ConfigError;
use ordeal_core::{Config, Unreadable};
use ordeal_oracle::Oracle;
use serde_json::json;

use crate::support::{config, each, evidence, one_invariant};

#[track_caller]
fn assert_problem(config: &Config, error: &ConfigError, place: &str, says: &str) {
    let [problem] = error.problems() else { panic!("{error}") };
    assert_eq!(&config.source().text[problem.span.clone()], place, "{error}");
    assert!(error.to_string().contains(says), "{error}");
}

#[track_caller]
fn before_the_app_starts(rule: &str, place: &str, says: &str) {
    let config = one_invariant(rule);
    assert_problem(&config, &Oracle::new(&config).unwrap_err(), place, says);
}

#[test]
fn faulty_sql() {
    for (sql, place, says) in [
        ("select id from orders wher id > 0", "id", "syntax error"),
        ("select id from ordrs", "ordrs", "did you mean `orders`?"),
        ("select id from sqlite_master", "sqlite_master", "there is no table"),
        ("select * from pragma_table_info('orders')", "pragma_table_info", "there is no table function"),
        ("select outcom as id from history", "outcom", "did you mean `outcome`?"),
        ("select o.order_di as id from place_order o", "o.order_di", "did you mean `order_id`?"),
        ("select seq as id from history where outcome = \"ok\"", "\"ok\"", "write 'ok'"),
        ("select id from orders where state in ('new', \"paid\")", "\"paid\"", "write 'paid'"),
        ("select coalesce(error, \"none\") as id from history", "\"none\"", "single quotes"),
        (
            "select seq as id from history where status = '201'",
            "status = '201'",
            "compares a number with text",
        ),
        ("select random() as id", "random()", "another answer each time"),
        ("select id from orders where at < datetime('now')", "datetime('now')", "another answer each time"),
        ("select unixepoch() as id", "unixepoch()", "another answer each time"),
        ("select current_timestamp as id", "current_timestamp", "another answer each time"),
        ("select load_extension('x') as id", "load_extension", "there is no function"),
        ("select cuont(*) as id from orders", "cuont", "did you mean `count`?"),
        ("delete from orders", "delete", "can only be read"),
        ("pragma query_only = 0", "pragma", "can only be read"),
        ("select id from orders; drop table orders", "drop", "only one query"),
        ("select id from orders natural join charges", "natural", "using (...)"),
    ] {
        before_the_app_starts(&each(sql, "id > 0"), place, says);
    }
}

#[test]
fn faulty_conditions() {
    let sql = "select o.id, count(*) as total from orders o group by o.id";
    before_the_app_starts(&each(sql, "totl = 1"), "totl", "did you mean `total`?");
    before_the_app_starts(&each(sql, "qty = 1"), "qty", "sees the columns that `each` selects");
    before_the_app_starts(&each(sql, "o.id = 1"), "o.id", "without a table in front");
    before_the_app_starts(&each(sql, "total = = 1"), "=", "syntax error");
    before_the_app_starts(&each(sql, "0) or (1"), ")", "syntax error");
    before_the_app_starts(&each(sql, "total = 1, id > 0"), ",", "one condition");
    before_the_app_starts(&each(sql, "count(*) < 2"), "'''count(*) < 2 '''", "cannot aggregate");
    before_the_app_starts(
        r#"each = "select * from orders"
        must = "state = \"paid\"""#,
        r#""state = \"paid\"""#,
        "write 'paid'",
    );
}

#[test]
fn what_no_evidence_could_change_is_refused() {
    for must in ["1=1", "true", "false", "length('id') = (select 2)"] {
        before_the_app_starts(
            &each("select id from orders", must),
            &format!("'''{must} '''"),
            "reads no column",
        );
    }
    before_the_app_starts(&each("select 0 as n", "n = 0"), "'''select 0 as n '''", "reads no table");
    Oracle::new(&one_invariant(&each("select 1", "not exists (select 1 from locks)"))).unwrap();
}

#[test]
fn a_text_that_a_built_in_column_never_holds_is_refused() {
    let count = |from: &str| each(&format!("select count(*) as n from {from}"), "n = 0");
    for (from, place, says) in [
        ("(select o.ref from place_order o where o.outcome = 'OK')", "'OK'", "did you mean `ok`?"),
        ("(select outcome as how from history) where ('failed') = how", "'failed'", "did you mean `fail`?"),
        ("history where phase in ('main', 'warm-up')", "'warm-up'", "setup, main, recovery, control"),
        ("history where operation <> 'place_ordr'", "'place_ordr'", "did you mean `place_order`?"),
        ("faults where case firing when 'hit' then 1 end", "'hit'", "`firing` is never 'hit'"),
        ("calls where effect = 'writes'", "'writes'", "did you mean `write`?"),
        ("logs where level = 'ERROR'", "'ERROR'", "lower case: 'error'"),
        ("spans where status = 'failed'", "'failed'", "ok, error, unset"),
    ] {
        before_the_app_starts(&count(from), place, says);
    }
    before_the_app_starts(&each("select * from place_order", "outcome <> 'lost'"), "'lost'", "is never");
    for from in [
        "read_order where status = 'PAID'",
        "orders where outcome = 'OK'",
        "history where upper(outcome) = 'OK' or outcome > 'g' or error in (outcome, 'reset')",
        "(select outcome from history union all select 'none') where outcome = 'none'",
    ] {
        Oracle::new(&one_invariant(&count(from))).unwrap();
    }
}

#[test]
fn a_service_that_the_app_does_not_have_is_refused() {
    let services = ["orders", "payments"];
    for (sql, must) in [
        ("select count(*) as n from logs where service = 'order'", "n = 0"),
        ("select * from calls", "callee in ('payments', 'order')"),
        ("select * from place_order", "service <> 'order'"),
    ] {
        let config = one_invariant(&each(sql, must));
        let oracle = Oracle::new(&config).unwrap();
        assert_problem(&config, &oracle.check_services(&services).unwrap_err(), "'order'", "mean `orders`?");
        oracle.check_services(&["order", "payments"]).unwrap();
    }
    let rule = each("select * from logs", "service <> 'named-by-its-sdk'");
    let config = one_invariant(&format!("{rule}\n[app]\nopentelemetry = true"));
    Oracle::new(&config).unwrap().check_services(&services).unwrap();
}

#[test]
fn faulty_templates() {
    before_the_app_starts("included = ['charges.id', 'history.sqe']", "'history.sqe'", "did you mean `seq`?");
    before_the_app_starts("included = ['charges.id', 'charges.ID']", "'charges.ID'", "matches itself");
    before_the_app_starts(
        "acknowledged = ['place_order.rfe', 'orders.ref']",
        "'place_order.rfe'",
        "did you mean `ref`?",
    );
    before_the_app_starts(
        "acknowledged = ['orders.ref', 'place_order.ref']",
        "'orders.ref'",
        "is no operation",
    );
    before_the_app_starts("conserved = 'place_order.qty'", "'place_order.qty'", "earlier sum");
}

#[test]
fn sql_that_is_too_deep_is_an_error_and_no_crash() {
    for must in [vec!["1"; 50_000].join(" + "), format!("{}1{}", "(".repeat(5000), ")".repeat(5000))] {
        assert!(Oracle::new(&one_invariant(&each("select 1", &must))).is_err());
    }
    let long = vec!["seq"; 90].join(" + ");
    assert!(Oracle::new(&one_invariant(&each("select seq from history", &long))).is_ok());
}

#[test]
fn sql_that_would_take_too_long_to_compile_is_refused() {
    let chain = |steps: usize, step: &str| {
        let step = |at: usize| format!(", c{}{step} from c{at})", at + 1);
        let steps_text: String = (0..steps).map(step).collect();
        let sql = format!("with c0 as (select seq as a from history){steps_text} select a from c{steps}");
        Oracle::new(&one_invariant(&each(&sql, "a > 0"))).map(drop).map_err(|error| error.to_string())
    };
    assert_eq!(chain(8, " as (select a + a as a"), Ok(()));
    assert!(chain(40, " as (select a + a as a").unwrap_err().contains("100000 terms"));
    assert!(chain(40, "(a) as (select a + a").unwrap_err().contains("100000 terms"));
    assert!(chain(2000, " as (select a").unwrap_err().contains("1000 selects"));
}

#[test]
fn every_faulty_invariant_is_reported() {
    let faulty =
        |name: &str| format!("[[invariant]]\nname = '{name}'\n{}\n", each("select 1 from nowhere", "1"));
    assert_eq!(Oracle::new(&config(&(faulty("a") + &faulty("b")))).unwrap_err().problems().len(), 2);
}

#[test]
fn mistakes_that_only_the_tables_show() {
    let evidence = evidence(
        json!({"orders": [{"id": 1, "state": "paid"}], "charges": [{"order_id": "1", "state": "paid"}]}),
    );
    for (rule, place, says) in [
        (each("select * from orders", "staet = 'paid'"), "staet", "did you mean `state`?"),
        (each("select refunded from orders", "refunded"), "refunded", "under `columns`"),
        (each("select state from orders, charges", "state = 'paid'"), "state", "more than one table"),
        (
            each("select id from orders o join charges c on c.order_id = o.id", "id > 0"),
            "c.order_id = o.id",
            "cast(",
        ),
        (
            "agree = ['orders.state', 'charges.state']\nby = ['id', 'oder_id']".into(),
            "'oder_id'",
            "did you mean `order_id`?",
        ),
    ] {
        let config = one_invariant(&rule);
        assert_problem(&config, &Oracle::new(&config).unwrap().validate(&evidence).unwrap_err(), place, says);
    }
}

#[test]
fn a_table_that_its_store_rejects_is_reported_once() {
    let config = one_invariant("unique = 'orders.id'");
    let mut evidence = evidence(json!({}));
    evidence.tables.push(Err(Unreadable::misconfigured("orders", "404")));
    assert_problem(
        &config,
        &Oracle::new(&config).unwrap().validate(&evidence).unwrap_err(),
        "\"orders\"",
        "404",
    );
}
