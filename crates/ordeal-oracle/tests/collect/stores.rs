use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use ordeal_core::{Table, Unreadable, Value};
use ordeal_oracle::collect::{Access, Collector};
use tokio::time::Instant;

use crate::support::{Local, collectors, lines, refused};

struct Fixed(Vec<Table>);

#[async_trait]
impl Collector for Fixed {
    async fn read(&self, _: &[&str], _: &dyn Access) -> Vec<Result<Table, Unreadable>> {
        self.0.iter().cloned().map(Ok).collect()
    }
}

fn table(name: &str, columns: &[&str], rows: Vec<Vec<Value>>) -> Table {
    Table::new(name, columns.iter().map(|&name| name.into()).collect(), rows)
}

async fn custom(table: Table) -> Result<Table, Unreadable> {
    let mut collectors = collectors(&["collector = 'mine'"]);
    collectors.register("mine", Arc::new(Fixed(vec![table])));
    collectors.read(&Local::default()).await.remove(0)
}

#[tokio::test]
async fn a_collector_gets_its_tables_together_and_results_keep_their_order() {
    let mut collectors =
        collectors(&["collector = 'mine'", "collector = 'other'", "collector = 'mine'\ncolumns = ['b']"]);
    let tables = vec![table("t0", &["a"], vec![]), table("t2", &["a"], vec![vec![Value::Integer(1)]])];
    collectors.register("mine", Arc::new(Fixed(tables)));
    let [first, second, third] = collectors.read(&Local::default()).await.try_into().unwrap();
    assert_eq!(lines(first), ["a"]);
    assert!(refused(second, "no collector named `other`"));
    assert_eq!(lines(third), ["a b", "1 NULL"]);
}

#[tokio::test]
async fn a_faulty_collector_gives_no_table() {
    refused(custom(table("wrong", &["a"], vec![])).await, "one result for each table");
    refused(custom(table("t0", &["a", "b"], vec![vec![Value::Null]])).await, "a row has 1 cells");
    refused(custom(table("t0", &["a", "a"], vec![])).await, "two columns are named `a`");
}

#[tokio::test]
async fn limits_are_refused_loudly() {
    refused(custom(table("t0", &[], vec![vec![]; 5_000_001])).await, "limit of 5000000 rows");
    // Zeroed memory that is never touched costs nothing.
    let huge = vec![vec![Value::Bytes(vec![0; 1 << 30])]];
    let error = custom(table("t0", &["a"], huge)).await.map(|_| Table::default());
    refused(error, "limit of 1024 MiB");
}

#[tokio::test(start_paused = true)]
async fn stores_that_hang_run_out_of_time_together() {
    let mut collectors = collectors(&["service = 'a'\nrun = 'hang'", "service = 'b'\nrun = 'hang'"]);
    collectors.set_time_limit(Duration::from_secs(5));
    let started = Instant::now();
    // The engine reads from a spawned task, so the future has to be `Send`.
    let results = tokio::spawn(async move { collectors.read(&Local::default()).await }).await.unwrap();
    assert_eq!(started.elapsed(), Duration::from_secs(5));
    assert_eq!(results.len(), 2);
    for result in results {
        assert!(!refused(result, "did not finish within 5s"));
    }
}

#[tokio::test]
async fn a_server_that_is_down_or_left_out_of_the_build_is_unreadable() {
    for (kind, built) in [
        ("postgres", cfg!(feature = "postgres")),
        ("mysql", cfg!(feature = "mysql")),
        ("redis", cfg!(feature = "redis")),
    ] {
        let read = Local::default().read(&format!("{kind} = '{kind}://app:${{SECRET}}@db/0'")).await;
        let reason =
            if built { "cannot reach db:".to_owned() } else { format!("lacks the `{kind}` feature") };
        assert_eq!(refused(read, &reason), !built);
    }
}

#[cfg(feature = "postgres")]
#[tokio::test]
async fn a_bad_connection_string_is_explained_and_not_shown() {
    let read = async |url: &str| Local::default().read(&format!("postgres = '{url}'")).await;
    for url in [
        "postgres://app:s3cr/et@db/x",
        "postgres://s3cr:12/et@db/x",
        "postgres://s3cr:1#et@db",
        "mysql://a:s3cr@db",
    ] {
        assert!(refused(read(url).await, "expected a URL such as postgres://"), "{url}");
    }
    refused(read("${MISSING}").await, "MISSING is not set");
}
