//! How many offline mutants are judged in a second, at 1,000 rows a table.
#![allow(clippy::print_stdout, clippy::unwrap_used, reason = "this is a benchmark")]

use std::sync::Arc;
use std::time::{Duration, Instant};

use ordeal_core::Config;
use ordeal_engine::fake::{FakeRuntime, Response};
use ordeal_engine::{Engine, Exploration, Stored, Workload};
use ordeal_faults::Runtime;
use ordeal_trace::Trace;
use serde_json::{Value as Json, json};

const ROWS: usize = 1000;
const RUNS: usize = 31;
const CONFIG: &str = r#"
faults.kinds = ["replace"]
operation = [{ name = "read", request = "GET http://api/", expect.json = { "$.state" = "ok", "$.version" = 3 } }]
table = [
    { name = "orders", http = "http://api/rows" },
    { name = "charges", http = "http://api/rows" },
    { name = "shipments", http = "http://api/rows" },
]
invariant = [
    { name = "ordered_once", unique = "orders.id" },
    { name = "charged_once", unique = "charges.id" },
    { name = "amounts_agree", agree = ["orders.amount", "charges.amount"], by = "id" },
    { name = "states_agree", agree = ["orders.state", "shipments.state"], by = "id" },
    { name = "conserved", conserved = "shipments.amount" },
]"#;

#[tokio::main(flavor = "current_thread", start_paused = true)]
async fn main() {
    let app = FakeRuntime::new().service("api", |_, request| async move {
        let rows =
            (0..ROWS).map(|n| json!({ "id": format!("order-{n:08}"), "amount": n + 1, "state": "paid" }));
        let is_table = request.line == "GET /rows";
        Response::new(
            200,
            if is_table { rows.collect::<Json>() } else { json!({ "state": "ok", "version": 3 }) },
        )
    });
    let folder = tempfile::tempdir().unwrap();
    let workload = Workload::new(Config::parse("bench", CONFIG).unwrap(), app.services(), |_| None).unwrap();
    let result = Engine::new(workload, Arc::new(app))
        .with_traces(folder.path())
        .explore(&Exploration::default())
        .await;
    let mut trace = Trace::read(result.unwrap().trace.unwrap().as_ref()).unwrap();
    let whole = Stored::new(trace.clone(), None).unwrap();
    // A trace without its last entry has the same trials, and gets no mutants.
    trace.entries.pop();
    let cut = Stored::new(trace, None).unwrap();
    assert!(cut.judge().unwrap().strength.is_none());

    // The difference is small beside a machine's noise, so both take turns and the best times count.
    let (mut with, mut without) = (Duration::MAX, Duration::MAX);
    for _ in 0..RUNS {
        with = with.min(time_to_judge(&whole));
        without = without.min(time_to_judge(&cut));
    }
    let (time, counts) = (with.saturating_sub(without), whole.judge().unwrap().strength.unwrap().counts);
    let judged = counts.killed + counts.survived;
    println!("judging the trials: {without:.1?}; {counts:?}");
    println!("{judged} mutants in {time:.1?} more: {:.0} a second", judged as f64 / time.as_secs_f64());
}

fn time_to_judge(stored: &Stored) -> Duration {
    let began = Instant::now();
    stored.judge().unwrap();
    began.elapsed()
}
