use super::{Dialect, Statement, Transaction};
use crate::protocol::Effect::{self, Handshake, InTransaction, Read, Write};

/// Sends the requests down one connection.
#[track_caller]
fn check(dialect: Dialect, requests: &[(&str, &str, Effect)]) {
    let mut transaction = Transaction::default();
    for &(sql, name, effect) in requests {
        let described = transaction.describe(&Statement::parse_all(sql.as_bytes(), dialect), dialect, true);
        assert_eq!((described.name.as_str(), described.effect), (name, effect), "{sql}");
    }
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
            ("SET autocommit=1", "COMMIT[REPLACE stock]", Write),
            ("CREATE PROCEDURE p() BEGIN DELETE FROM a; COMMIT; END", "CREATE PROCEDURE", Write),
        ],
    );
}
