//! What SQL means here, seen through `query`.

use ordeal_core::evidence::{Evidence, FaultRecord};
use ordeal_core::{Fault, FaultKind, Firing, LogLine, Value};
use ordeal_oracle::{QueryError, query};
use serde_json::json;

use crate::support::{config, evidence, ms, span};

fn shop() -> Evidence {
    evidence(json!({
        "place_order": [{"ref": "a", "qty": 2, "order_id": 1}, {"ref": "b", "qty": 1, "outcome": "unknown"}],
        "read_order": [{"order_id": 1, "status": "paid"}],
        "orders": [
            {"id": 1, "state": "paid", "qty": 2, "note": "it's", "extra": {"n": 7, "text": "7", "tags": [1, 2]}},
            {"id": 2, "state": "new", "qty": 5, "note": "now", "extra": null},
            {"id": 3, "state": "Paid", "qty": 1, "note": null, "extra": null},
        ],
        "charges": [{"order_id": 1, "amount": 0.1}, {"order_id": 1, "amount": "#0.20"}, {"order_id": 2, "amount": "#12.50"}],
        "stock": [
            {"sku": "a", "n": "#12345678901234567890.01"}, {"sku": "b", "n": "#12345678901234567890.02"},
            {"sku": "c", "n": "#-0.12345678901234567891"}, {"sku": "d", "n": 5},
        ],
        "cache": [{"key": "count", "value": 1}, {"key": "name", "value": "tea"}, {"key": "raw", "value": "1"}],
        "jobs": [{"id": "1"}],
        "locks": "connection refused",
    }))
}

fn answer(evidence: &Evidence, sql: &str) -> Result<String, QueryError> {
    let line = |row: &Vec<Value>| row.iter().map(Value::to_string).collect::<Vec<_>>().join(",");
    Ok(query(&config(""), evidence, sql)?.rows.iter().map(line).collect::<Vec<_>>().join(" "))
}

#[track_caller]
fn answers(evidence: &Evidence, cases: &[(&str, &str)]) {
    let wrong: Vec<_> = cases
        .iter()
        .map(|(sql, expected)| (sql, expected, answer(evidence, sql)))
        .filter(|(_, expected, found)| found.as_deref() != Ok(expected))
        .collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn decimals_are_exact() {
    answers(
        &shop(),
        &[
            (
                "select 0.1 + 0.2 = 0.3, 12.50 = 12.5, 1.1 * 1.1, 0.3 - 0.1, 7 / 2, 1 / 0, 5.5 % 2",
                "1,1,1.21,0.2,3.5,NULL,1.5",
            ),
            (
                "select sum(amount), avg(amount), total(amount) from charges where order_id = 1",
                "0.3,0.15,0.3",
            ),
            ("select sum(amount), avg(amount), total(amount) from charges where order_id = 9", "NULL,NULL,0"),
            ("select sum(distinct order_id), sum(amount) filter (where amount > 1) from charges", "3,12.5"),
            (
                "select sum(amount) over (order by amount), avg(amount) over (partition by order_id) from charges order by 1",
                "0.1,0.15 0.3,0.15 12.8,12.5",
            ),
            (
                "select 9223372036854775807 + 1, -9223372036854775808, - -1, 1e3",
                "9223372036854775808,-9223372036854775808,1,1000",
            ),
            (
                "select round(2.675, 2), round(-2.5), abs(-0.1), cast('1.10' as numeric), cast(-2.7 as integer)",
                "2.68,-3,0.1,1.1,-2",
            ),
            ("select count(distinct n), sum(n) from stock where sku < 'c'", "2,24691357802469135780.03"),
            ("select sku from stock where n = 12345678901234567890.020", "b"),
            ("select sku from stock where n > 12345678901234567890.01", "b"),
            ("select sku from stock where n between -1 and 5", "c d"),
            ("select sku from stock order by n desc", "b a d c"),
            ("select sku, n * 2 as twice from stock order by twice limit 1", "c,-0.24691357802469135782"),
            ("select * from stock order by 2 limit 1", "c,-0.12345678901234567891"),
            ("select min(n), sku from stock", "-0.12345678901234567891,c"),
            ("select max(n, 6), n || '', cast(n as text), length(n) from stock where sku = 'd'", "6,5,5,1"),
            ("select n || '!', length(n) from stock where sku = 'a'", "12345678901234567890.01!,23"),
            ("select b.n - a.n from stock a, stock b where a.sku = 'a' and b.sku = 'b'", "0.01"),
        ],
    );
}

#[test]
fn rewriting_keeps_the_meaning_of_ordinary_sql() {
    let evidence = shop();
    let plain = rusqlite::Connection::open_in_memory().unwrap();
    plain
        .execute_batch(
            r#"
        create table orders(id, state, qty, note, extra);
        insert into orders values (1, 'paid', 2, 'it''s', '{"n":7,"text":"7","tags":[1,2]}'),
            (2, 'new', 5, 'now', null), (3, 'Paid', 1, null, null);
        create table charges(order_id, amount);
        insert into charges values (1, 0.1), (1, 0.2), (2, 12.5);"#,
        )
        .unwrap();
    let mut cases = Vec::new();
    for sql in [
        "select 1 + 2 * 3 - 4, (1 + 2) * 3, 10 - 2 - 3, 2 * 3 % 4, 1 << 2 + 1, 6 & 3 | 8, 0x1f, 1_000",
        "select qty + extra ->> 'n' * 2, extra -> 'tags', 'n=' || id from orders",
        "select 'a''''b', 'c\\''d', '--', note = 'it''s', hex(x'1f') from orders -- remark",
        "select not qty = 2, qty is 2, qty is not 2, note isnull, note notnull, note not null from orders",
        "select id from orders where qty is distinct from 2 and id > 2 or id == 1;",
        "select id from orders where state = 'PAID' collate nocase order by state collate nocase, id desc",
        "select id from orders where state like 'p%' and state not like '%x' escape '!' and state glob 'p*'",
        "select id, case state when 'paid' then 1 when 'new' then 2 end, case when qty > 1 then 'many' else 'one' end from orders",
        "select id from orders where (id, qty) in (select order_id, 2 from charges) or (id, state) = (3, 'Paid')",
        "select id from orders where id not in (1, 2) or qty not between 1 and 4 or id in ()",
        "select o.id, count(c.order_id) n from orders o left join charges c on c.order_id = o.id group by 1 having n < 2 order by n, 1",
        "select * from (select id as order_id, state from orders) left join charges using (order_id) order by 1, 3",
        "select o.*, (select count(*) from charges where order_id = id) from orders o",
        "select id from orders except select order_id from charges union all select 9 order by 1 desc limit 1 + 1 offset 0",
        "with recursive up as (select 1 as n union all select n + 1 from up where n < 3) select group_concat(n order by n desc) from up",
        "with a(x) as (values (1), (2)), b as (select x * 2 as y from a) select y from b where y in (select qty from orders)",
        "select id, row_number() over w, lag(state, 1, '-') over w, sum(qty) over (order by id rows 1 preceding) from orders window w as (order by id)",
        "select sum(value), json_group_array(key) from orders, json_each(extra, '$.tags')",
        "select json_object('a', json(extra)), json_extract(extra, '$.n') + 1 from orders where id = 1",
        "select substr(state, 2), substring(state, 1, 1), trim(state, 'p'), upper(state), iif(qty > 1, 'y', 'n'), nullif(qty, 2), coalesce(note, '') from orders",
        "select date('2024-05-01T12:00:00.000000Z', '+1 day'), unixepoch('2024-05-01'), strftime('%Y', '2024-05-01'), typeof(1), true, false",
        "select id, cast(qty as varchar(9)), cast(qty as double precision), cast(qty as numeric(9, 2)), not state glob 'p*' or id = 1 from orders",
        "select qty > 1 = 1, qty = 2 is null, (state like 'p%') = 0, qty between 1 and 2 = 0, qty is 2 = 0 from orders",
        "select qty is not distinct from 2 = 0, qty = 2 like 1, qty in (2) = 0, -qty * 2, ~qty + 1, +qty from orders",
        "select 1 as key, 2 as value, 3 as level, 4 as user, 5 as position, 6 as status, 7 as interval, 8 as top",
        "with t(top, interval, position, date, trim, extract, floor, array, at, rows, user) as (values (1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11))
         select top, interval, position, date, trim, extract, floor, array, at, rows, user, t.top from t where date = 4 and interval = 2",
        "select distinct [order_id], `order_id` as \"order\" from \"CHARGES\"",
    ] {
        let mut statement = plain.prepare(sql).unwrap();
        let width = statement.column_count();
        let cell = |cell: rusqlite::types::Value| match cell {
            rusqlite::types::Value::Integer(whole) => whole.to_string(),
            rusqlite::types::Value::Real(real) => real.to_string(),
            rusqlite::types::Value::Text(text) => text,
            _ => "NULL".to_owned(),
        };
        let line = |row: &rusqlite::Row<'_>| {
            Ok((0..width).map(|index| cell(row.get_unwrap(index))).collect::<Vec<_>>().join(","))
        };
        let expected: Vec<String> = statement.query_map((), line).unwrap().map(Result::unwrap).collect();
        cases.push((sql, expected.join(" ")));
    }
    answers(&evidence, &cases.iter().map(|(sql, expected)| (*sql, expected.as_str())).collect::<Vec<_>>());
}

#[test]
fn text_and_numbers_are_never_compared() {
    let evidence = shop();
    for sql in [
        "select 7 = '7'",
        "select 7 is not '7'",
        "select 1 from orders where id < '7'",
        "select 1 from orders o join jobs j on j.id = o.id",
        "select 1 from orders left join jobs using (id)",
        "select 1 from orders o where not exists (select 1 from jobs j where j.id = o.id)",
        "select 1 from orders where id in (5, '1')",
        "select 1 from orders where id not in (select id from jobs)",
        "select 1 from orders where (id, qty) in (select id, 2 from jobs)",
        "select 1 from orders where (id, qty) = ('1', 2)",
        "select 1 from orders where id between 0 and '9'",
        "select case id when '1' then 1 end from orders",
        "select nullif(id, '1') from orders",
        "select max(id, '1') from orders",
        "select id from orders except select id from jobs",
        "select 1 from orders where id = (select max(id) from jobs)",
        "with j as (select id as x from jobs) select 1 from (select * from j) t, orders where t.x = orders.id",
        "select count(*) from (select id from orders union all select id from jobs) group by id",
        "select 1 from orders where cast(id as text) = 1",
        "select 1 from orders where extra ->> 'text' = 7",
        "select 1 from orders where json_extract(extra, '$.n') = extra ->> 'text'",
        "select 1 from orders o join jobs j on j.id = o.extra ->> 'n'",
        "select 1 from orders where coalesce(note, 0) = 0",
        "select 1 from orders, json_each(extra, '$.tags') where value = '1'",
        "select 1 from cache where value > 0",
        "select 1 from cache where value in (select id from orders)",
        "select 1 from orders where id in (select value from cache)",
        "select 1 from cache a where value in (select b.value from cache b)",
        "select distinct value from cache",
        "select count(distinct value) from cache",
        "select count(*) over (partition by value) from cache",
        "select 1 from jobs where id = x'31'",
    ] {
        let found = answer(&evidence, sql);
        assert!(
            matches!(&found, Err(QueryError::Invalid(why)) if why.contains("compares")),
            "{sql}: {found:?}"
        );
    }
    for sql in [
        "select id + 1 from jobs",
        "select sum(value) from cache",
        "select cast(state as integer) from orders",
    ] {
        let found = answer(&evidence, sql);
        assert!(
            matches!(&found, Err(QueryError::Invalid(why)) if why.contains("a number")),
            "{sql}: {found:?}"
        );
    }
    answers(
        &evidence,
        &[
            ("select o.id from orders o join jobs j on cast(j.id as integer) = o.id", "1"),
            ("select o.id from orders o join jobs j on j.id = cast(o.id as text)", "1"),
            ("select key from cache where key = 'count' and value > 0", "count"),
            ("select count(*) from cache a join cache b on a.key = b.key and a.value = b.value", "3"),
            ("select count(distinct value) from cache where key <> 'raw'", "2"),
        ],
    );
}

#[test]
fn a_query_is_refused_what_an_invariant_is() {
    let evidence = shop();
    assert!(matches!(answer(&evidence, "select * from locks"), Err(QueryError::Unanswered(_))));
    for sql in [
        "",
        "update orders set id = 1",
        "with x as (select 1) delete from orders",
        "select date(note) from orders",
        "select ordeal_text(1)",
        "select ?1",
        "select 1e99999",
    ] {
        assert!(matches!(answer(&evidence, sql), Err(QueryError::Invalid(_))), "{sql}");
    }
}

#[test]
fn results_keep_the_names_that_were_written() {
    let result = query(&config(""), &shop(), "select o.id, qty + 1, sum(qty) as n from orders o").unwrap();
    assert_eq!(result.columns, ["id", "qty + 1", "n"]);
}

#[test]
fn built_in_tables() {
    let mut evidence = shop();
    let log = |line: &str| LogLine::new("orders", "stdout", ms(5), line);
    evidence.logs = vec![
        log("plain"),
        log(r#"{"level":"WARNING","msg":"slow","traceId":"AB","order":1}"#),
        log(r#"{"level":50,"fields":{"message":"lost"},"trace_id":"0000"}"#),
    ];
    evidence.spans.push(span(1, "orders", "POST /orders", 1000, 1050));
    evidence.spans[0].attributes.insert("order.id".into(), json!(1));
    evidence.faults.push(FaultRecord {
        trial: 2,
        operation: "place_order".into(),
        fault: Fault::on_service(FaultKind::Kill, "orders"),
        firing: Firing::Fired("exit code 137".into()),
        started: ms(2000),
        ended: ms(2500),
    });
    answers(
        &evidence,
        &[
            (
                "select seq, outcome, status, bindings ->> 'ref' from history",
                "1,ok,201,a 2,unknown,NULL,b 3,ok,201,NULL",
            ),
            ("select ref, qty, order_id from place_order", "a,2,1 b,1,NULL"),
            ("select started, duration_ms from history limit 1", "2024-05-01T12:00:01.000000Z,100"),
            ("select status, history_status, order_id from read_order", "paid,201,1"),
            (
                "select level, message, trace_id, fields ->> 'order' from logs",
                "NULL,plain,NULL,NULL warn,slow,ab,1 error,lost,NULL,NULL",
            ),
            (
                "select ref, attributes ->> '$.\"order.id\"' from spans join place_order using (trace_id)",
                "a,1",
            ),
            (
                "select ref, kind, target, firing from faults f join place_order o on o.started between f.started and f.ended",
                "b,kill,orders,fired",
            ),
            ("select count(*) from calls where effect = 'write'", "0"),
        ],
    );
}
