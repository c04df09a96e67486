use super::{Described, Dialect, Statement, Syntax, Transaction};
use crate::protocol::Effect::{self, Handshake, InTransaction, Read, Write};

fn describe(transaction: &mut Transaction, sql: &str, dialect: Dialect) -> Described {
    let syntax = Syntax { dialect, backslashes: dialect == Dialect::Mysql };
    transaction.describe(&Statement::parse_all(sql.as_bytes(), true, syntax), dialect, true)
}

/// Sends the requests down one connection.
#[track_caller]
fn check(dialect: Dialect, requests: &[(&str, &str, Effect)]) {
    let mut transaction = Transaction::default();
    let mut wrong = Vec::new();
    for &(sql, name, effect) in requests {
        let described = describe(&mut transaction, sql, dialect);
        if (described.name.as_str(), described.effect) != (name, effect) {
            wrong.push(format!("{sql} is {}, {:?}", described.name, described.effect));
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn statements_are_named_by_verb_and_table() {
    check(
        Dialect::Postgres,
        &[
            ("insert into public.Orders (a) values ('x;y') returning id", "INSERT orders", Write),
            ("/* a /* b; */ c */ UPDATE ONLY \"Stock\" SET n = 1 -- ; drop", "UPDATE Stock", Write),
            ("insert into a select * from b on conflict (x) do update set y = 1", "INSERT a", Write),
            ("select extract(epoch from at), (select 1 from b) from a", "SELECT a", Read),
            (
                "select a is distinct from b, replace(c, $$;$$, E'\\';') from (select * from t) s",
                "SELECT t",
                Read,
            ),
            ("with due as (select * from jobs) select * from due", "SELECT jobs", Read),
            (
                "with j as (delete from jobs returning *) insert into done select * from j",
                "DELETE jobs, INSERT done",
                Write,
            ),
            ("with j as (select id from jobs for update) update jobs set a = 1 from j", "UPDATE jobs", Write),
            ("select place_order($1)", "SELECT place_order()", Write),
            ("select * from app.claim(3)", "SELECT claim()", Write),
            ("select pg_notify('c', id::text) from orders", "SELECT pg_notify()", Write),
            ("select 1", "SELECT", Handshake),
            ("select pg_catalog.version()", "SELECT", Handshake),
            ("select oid from pg_catalog.pg_type", "SELECT pg_type", Handshake),
            ("-- ping", "PING", Handshake),
            ("create table if not exists events_20240102 (a int)", "CREATE TABLE events_{id}", Write),
            (
                "insert into a values (1); insert into a values (2); delete from b",
                "INSERT a; DELETE b",
                Write,
            ),
        ],
    );
}

#[test]
fn a_commit_is_named_by_what_it_changed() {
    check(
        Dialect::Postgres,
        &[
            ("begin", "BEGIN", InTransaction),
            ("select * from stock for no key update", "SELECT stock FOR UPDATE", InTransaction),
            ("insert into orders values (1)", "INSERT orders", InTransaction),
            ("insert into outbox values (1)", "INSERT outbox", InTransaction),
            ("insert into orders values (2)", "INSERT orders", InTransaction),
            ("commit", "COMMIT[INSERT orders, INSERT outbox]", Write),
            ("begin; select * from orders", "SELECT orders", InTransaction),
            ("commit", "COMMIT", Read),
            ("begin; delete from orders; rollback", "DELETE orders; ROLLBACK", InTransaction),
            ("begin; delete from orders; end", "COMMIT[DELETE orders]", Write),
        ],
    );
}

#[test]
fn mysql_quotes_and_commits_in_its_own_way() {
    check(
        Dialect::Mysql,
        &[
            ("INSERT IGNORE INTO `shop`.`orders` VALUES ('\\';', \"a;\") # ; drop", "INSERT orders", Write),
            ("/*!40101 SET NAMES utf8 */", "SET", Handshake),
            ("START TRANSACTION", "BEGIN", InTransaction),
            ("REPLACE stock VALUES (1)", "REPLACE stock", InTransaction),
            ("SET autocommit=1", "SET autocommit", Handshake),
            ("CREATE TEMPORARY TABLE t (n int)", "CREATE TABLE t", InTransaction),
            ("DROP PREPARE s", "DEALLOCATE", Handshake),
            ("COMMIT", "COMMIT[REPLACE stock, CREATE TABLE t]", Write),
            ("BEGIN; DELETE FROM a", "DELETE a", InTransaction),
            ("LOCK TABLES a WRITE", "COMMIT[DELETE a]", Write),
            ("BEGIN; DELETE FROM a", "DELETE a", InTransaction),
            ("FLUSH PRIVILEGES", "COMMIT[DELETE a, FLUSH]", Write),
            ("XA START 'x'", "XA START", InTransaction),
            ("DELETE FROM a", "DELETE a", InTransaction),
            ("XA END 'x'", "XA END", Handshake),
            ("XA COMMIT 'x' ONE PHASE", "COMMIT[DELETE a, XA COMMIT]", Write),
            ("CREATE PROCEDURE p() BEGIN DELETE FROM a; COMMIT; END", "CREATE PROCEDURE", Write),
        ],
    );
}

#[test]
fn unlocking_commits_only_what_was_done_under_table_locks() {
    let mut without_autocommit = Transaction::default();
    without_autocommit.correct(true, true);
    let effects = ["DELETE FROM a", "UNLOCK TABLES", "LOCK TABLES a WRITE", "DELETE FROM a", "UNLOCK TABLES"]
        .map(|sql| describe(&mut without_autocommit, sql, Dialect::Mysql).effect);
    assert_eq!(effects, [InTransaction, Read, Write, InTransaction, Write]);
}

#[test]
fn the_count_of_one_change_does_not_speak_for_another() {
    let sql = "with old as (update jobs set a = 1) update jobs set b = 1";
    assert!(describe(&mut Transaction::default(), sql, Dialect::Postgres).change.is_none());
}

#[test]
fn postgres_writes_that_look_like_reads() {
    check(
        Dialect::Postgres,
        &[
            ("-- note\rdelete from jobs", "DELETE jobs", Write),
            ("select * into archive from orders", "SELECT INTO archive", Write),
            ("select \"placeOrder\"($1)", "SELECT placeOrder()", Write),
            ("select nextval('ids') from generate_series(1, 50)", "SELECT nextval()", Write),
            ("select ship(id) as done from orders", "SELECT ship()", Write),
            ("select id, app.ship(id) from orders", "SELECT ship()", Write),
            ("select id, ship(id) from orders", "SELECT orders", Write),
            ("select id from orders where claim(id)", "SELECT orders", Write),
            ("select * from orders o, lateral ship(o.id)", "SELECT ship()", Write),
            ("select * from orders o join ship(o.id) on true", "SELECT ship()", Write),
            ("with r as (select ship(1)) select * from orders, r", "SELECT ship()", Write),
            (
                "select pg_terminate_backend(pid) from pg_stat_activity",
                "SELECT pg_terminate_backend()",
                Write,
            ),
            ("explain analyse delete from jobs", "EXPLAIN", Write),
            ("explain (analyze, format json) execute plan", "EXPLAIN", Write),
            ("explain analyze select ship(1)", "EXPLAIN", Write),
            ("copy (select ship(1)) to stdout", "COPY", Write),
            ("declare c cursor with hold for select ship(1)", "DECLARE", Write),
        ],
    );
}

#[test]
fn mysql_writes_that_look_like_reads() {
    check(
        Dialect::Mysql,
        &[
            ("/*M!100100 DELETE FROM jobs */", "DELETE jobs", Write),
            ("SET STATEMENT max_statement_time=1 FOR DELETE FROM jobs", "DELETE jobs", Write),
            ("SET @id = place_order(1)", "SET", Write),
            ("SET PASSWORD FOR ann = 'x'", "SET PASSWORD", Write),
            ("SET GLOBAL read_only = 1", "SET GLOBAL", Write),
            ("SET @@persist.read_only = 1", "SET PERSIST", Write),
            ("RESET MASTER", "RESET", Write),
            ("START REPLICA", "START", Write),
            ("SELECT `ship`(1), 2 FROM DUAL", "SELECT ship()", Write),
            ("SELECT NEXT VALUE FOR ids", "SELECT nextval()", Write),
            ("SELECT * FROM orders INTO OUTFILE '/tmp/a'", "SELECT INTO OUTFILE", Write),
            ("UPDATE \"orders\" SET n = 1", "UPDATE orders", Write),
        ],
    );
}

#[test]
fn reads_that_look_like_writes() {
    check(
        Dialect::Postgres,
        &[
            ("select * from (values (1)) as t(n)", "SELECT", Handshake),
            ("select array_agg(id) from orders", "SELECT orders", Read),
            ("select to_char(at, 'YYYY') from orders", "SELECT orders", Read),
            ("select id, rank() over (order by sqrt(n)) from orders limit (1)", "SELECT orders", Read),
            ("select soundex(name), id from orders where metaphone(name, 4) = $1", "SELECT orders", Read),
            ("select pg_catalog.format_type(a, b), c from pg_attribute", "SELECT pg_attribute", Handshake),
            ("select * from orders o, lateral jsonb_each(o.items)", "SELECT orders", Read),
            ("select distinct(sku) from orders", "SELECT orders", Read),
            ("explain delete from jobs", "EXPLAIN", Read),
            ("explain analyze select * from jobs for update", "EXPLAIN", Read),
            ("copy orders (id) to stdout", "COPY orders TO", Read),
            ("declare c cursor with hold for select * from jobs", "DECLARE", Read),
            ("reset all", "RESET", Handshake),
        ],
    );
    check(
        Dialect::Mysql,
        &[
            ("SELECT n INTO @n FROM orders", "SELECT orders", Read),
            ("SET sql_mode = (SELECT CONCAT(REPLACE(@@sql_mode, 'A', ''), ',B'))", "SET", Handshake),
            ("SET sql_mode = @@global.sql_mode", "SET", Handshake),
        ],
    );
}

#[test]
fn statements_share_a_variant_if_only_their_values_differ() {
    use Dialect::{Mysql, Postgres};
    let alike: &[(Dialect, &[&str])] = &[
        (
            Postgres,
            &[
                "insert into a values (1, now())",
                "INSERT INTO tenant.\"a\" VALUES ($1, $2, now()), ($3, $4, NOW()) /* trace */",
                "begin; insert into a values (-1.5e-3, null, now()), ('x'::uuid, true, now()), (1, now())",
            ],
        ),
        (Postgres, &["delete from e_20240102 where id in (1)", "delete from e_20250304 where id in (2, -3)"]),
        (Postgres, &["update a set n = n + 1", "update a set n = n + -7"]),
        (Postgres, &["update a set n = n - 1", "update a set n = n - $1"]),
        (Postgres, &["update a set b = array[1, 2]", "update a set b = array['x']"]),
        (Mysql, &["update `a` set b = \"x\"", "update a set b = ?", "update a set b = _binary'y'"]),
    ];
    let mut seen = Vec::new();
    for &(dialect, texts) in alike {
        let variant = |sql| describe(&mut Transaction::default(), sql, dialect).variant.unwrap();
        for sql in texts {
            assert_eq!(variant(sql), variant(texts[0]), "{sql}");
        }
        assert!(!seen.contains(&variant(texts[0])), "{}", texts[0]);
        seen.push(variant(texts[0]));
    }
}
