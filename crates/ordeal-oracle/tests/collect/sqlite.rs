use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ordeal_core::{Table, Unreadable};
use rusqlite::Connection;
use tempfile::TempDir;

use crate::support::{Local, collectors, lines, refused};

/// Two tables, many pages apart, whose sums always add up to zero.
const LEDGER: &str = "create table a (n, padding); create table b (n, padding);
    with recursive i(n) as (select 1 union all select n + 1 from i where n < 200)
    insert into a select 0, zeroblob(1000) from i; insert into b select * from a;";
const TRANSFER: &str = "begin; update a set n = n + 1; update b set n = n - 1; commit;";

struct App {
    access: Local,
    database: Arc<Mutex<Connection>>,
    _folder: TempDir,
}

fn table(query: &str) -> String {
    format!("sqlite = 'db:/my data.db'\nquery = '''{query}'''")
}

impl App {
    fn new(mode: &str, sql: &str) -> Self {
        let folder = tempfile::tempdir().expect("a temporary folder");
        let database = Connection::open(folder.path().join("my data.db")).expect("a database");
        let access = Local { root: folder.path().into(), ..Local::default() };
        let app = Self { access, database: Arc::new(database.into()), _folder: folder };
        app.run(&format!("pragma journal_mode = {mode}; pragma synchronous = off; {sql}"));
        app
    }

    fn run(&self, sql: &str) {
        run(&self.database, sql);
    }

    /// Runs `sql` just before each of the collector's file reads whose number passes `when`.
    fn write_during_copy(&self, sql: &'static str, when: impl Fn(u32) -> bool + Send + 'static) {
        let (database, mut reads) = (Arc::clone(&self.database), 0);
        *self.access.before_read.lock().expect("not poisoned") = Some(Box::new(move |_| {
            if when(reads) {
                run(&database, sql);
            }
            reads += 1;
        }));
    }

    async fn read(&self, query: &str) -> Result<Table, Unreadable> {
        self.access.read(&table(query)).await
    }

    /// How many transfers each of the two tables has seen.
    async fn transfers(&self) -> Result<[String; 2], Unreadable> {
        let tables = [table("select distinct n from a"), table("select distinct -n from b")];
        let [a, b] = collectors(&tables).read(&self.access).await.try_into().expect("two results");
        Ok([a?, b?].map(|table| lines(Ok(table))[1..].join(",")))
    }
}

fn run(database: &Mutex<Connection>, sql: &str) {
    database.lock().expect("not poisoned").execute_batch(sql).expect("valid SQL");
}

#[tokio::test]
async fn values_keep_their_meaning() {
    let app = App::new(
        "delete",
        r#"create table t (i integer, r real, d decimal(9, 2), b boolean, at datetime, u uuid, j json, s text, x blob, bad text, z);
        insert into t values (9223372036854775807, 0.5, 19.99, 1, '2024-05-01 14:00:00.5+02:00',
            'A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11', '{"a": [1.10]}', '7', x'00ff', cast(x'ff' as text), null)"#,
    );
    assert_eq!(
        lines(app.read("select * from t;").await)[1],
        "9223372036854775807 real(0.5) decimal(19.99) true '2024-05-01T12:00:00.500000Z' \
         'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11' json({\"a\":[1.10]}) '7' x'00ff' x'ff' NULL"
    );
    assert_eq!(lines(app.read("select i, s from t where 0").await), ["i s"]);
}

#[tokio::test]
async fn only_committed_rows_are_read() {
    for mode in ["delete", "truncate", "persist", "wal"] {
        let app = App::new(mode, &format!("{LEDGER} {TRANSFER}"));
        // With so small a cache, the open transaction's pages reach the disk.
        app.run("pragma cache_size = 1; begin; update a set n = 99");
        assert_eq!(app.transfers().await.unwrap(), ["1", "1"], "{mode}");
    }
}

#[tokio::test]
async fn a_checkpoint_between_two_files_loses_no_commit() {
    for moment in 0..5 {
        let app = App::new("wal", &format!("{LEDGER} pragma wal_checkpoint(truncate); {TRANSFER}"));
        app.write_during_copy("pragma wal_checkpoint(truncate)", move |read| read == moment);
        assert_eq!(app.transfers().await.unwrap(), ["1", "1"], "before read {moment}");
    }
}

#[tokio::test]
async fn a_rollback_between_two_files_shows_no_uncommitted_row() {
    for moment in 0..5 {
        let app = App::new("delete", LEDGER);
        app.run("pragma cache_size = 1; begin; update a set n = 99");
        app.write_during_copy("rollback", move |read| read == moment);
        assert_eq!(app.transfers().await.unwrap(), ["0", "0"], "before read {moment}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_file_that_never_stands_still_is_unreadable() {
    let app = App::new("delete", LEDGER);
    app.write_during_copy(TRANSFER, |_| true);
    assert!(!refused(app.read("select n from a").await, "was being written"));
}

#[tokio::test]
async fn tables_agree_under_a_concurrent_writer() {
    for mode in ["delete", "wal"] {
        let app = App::new(mode, LEDGER);
        let stop = Arc::new(AtomicBool::new(false));
        let (database, stopped) = (Arc::clone(&app.database), Arc::clone(&stop));
        let writer = std::thread::spawn(move || {
            while !stopped.load(Ordering::SeqCst) {
                run(&database, TRANSFER);
                std::thread::sleep(Duration::from_millis(2));
            }
        });
        let mut seen = std::collections::HashSet::new();
        while seen.len() < 20 && !writer.is_finished() {
            match app.transfers().await {
                Ok([a, b]) => {
                    assert!(a == b && !a.contains(','), "{mode}: {a} and {b}");
                    seen.insert(a);
                }
                Err(error) => assert!(error.reason.contains("was being written"), "{error}"),
            }
        }
        stop.store(true, Ordering::SeqCst);
        writer.join().unwrap();
    }
}

#[tokio::test]
async fn a_query_that_writes_fails_and_changes_nothing() {
    let app = App::new("delete", LEDGER);
    let elsewhere = app.access.root.join("other.db");
    let vacuum = format!("vacuum into '{}' ", elsewhere.display());
    for write in ["delete from a", "delete from a returning n", "select 1; delete from a", &vacuum] {
        let tables = [table(write), table("select count(*) from a")];
        let [written, count] = collectors(&tables).read(&app.access).await.try_into().unwrap();
        assert!(refused(written, "changes nothing"), "{write}");
        assert_eq!(lines(count)[1], "200");
    }
    assert!(!elsewhere.exists());
}

#[tokio::test]
async fn what_is_missing_or_broken_is_unreadable() {
    let app = App::new("delete", LEDGER);
    assert!(!refused(app.read("select * from later").await, "has not created it yet"));
    assert!(refused(app.read("select m from a").await, "no such column: m"));
    assert!(refused(app.read("select \"m\" from a").await, "no such column"));
    assert!(!refused(app.access.read("sqlite = 'db:/other.db'").await, "db has no file /other.db"));

    let path = app.access.root.join("my data.db");
    let whole = std::fs::read(&path).unwrap();
    std::fs::write(&path, &whole[..whole.len() / 2]).unwrap();
    assert!(!refused(app.read("select n from b").await, "malformed"));
}

#[tokio::test]
async fn an_endless_query_is_stopped() {
    let app = App::new("delete", LEDGER);
    let mut collectors = collectors(&[table(
        "with recursive i(n) as (select 1 union all select n from i) select count(*) from i",
    )]);
    collectors.set_time_limit(Duration::from_millis(100));
    // The test's runtime cannot end while the query's thread runs.
    refused(collectors.read(&app.access).await.remove(0), "did not finish within");
}
