//! Under a fault errors are allowed, but answers must be true.

use std::time::Duration;

use ordeal_core::Verdict;
use ordeal_engine::fake::{FakeRuntime, Response};
use serde_json::{Value as Json, json};

use crate::support::*;

const PRICES: &str = r#"
app.recover_within = "3s"

[[operation]]
name = "add"
request = "PUT http://api/{sku}"
let = { sku = "{uuid}", price = "{int 1..99}" }
json = "{price}"

[[operation]]
name = "change"
request = "PUT http://api/{sku}"
let = { new_price = "{int 100..199}" }
json = "{new_price}"

[[operation]]
name = "read"
request = "GET http://api/{sku}"
expect.json."$" = "{new_price}"
"#;

/// `without_store` is what the API answers to a read when the store does not.
fn prices(is_durable: bool, without_store: fn() -> Response) -> FakeRuntime {
    let api = move |service: ordeal_engine::fake::Context, request: ordeal_engine::fake::Request| async move {
        let (method, sku) = request.line.split_once(' ').unwrap();
        let reply = service.call("store", &format!("{method} /prices"), json!([sku, request.body])).await;
        reply.unwrap_or_else(
            |_| if method == "GET" { without_store() } else { Response::new(503, Json::Null) },
        )
    };
    FakeRuntime::new().service("api", api).service("store", move |service, request| async move {
        let access = |prices: &mut Json| {
            let price = &mut prices[request.body[0].as_str().unwrap()];
            if request.line.starts_with("PUT") {
                *price = request.body[1].clone();
            }
            Response::new(if price.is_null() { 404 } else { 200 }, price.clone())
        };
        if is_durable { service.disk(access) } else { service.memory(access) }
    })
}

fn unavailable() -> Response {
    Response::new(503, Json::Null)
}

#[tokio::test(start_paused = true)]
async fn errors_and_the_old_value_of_a_write_in_doubt_are_allowed() {
    let config =
        format!("{PRICES}[faults]\nkinds = ['lose_request', 'lose_reply', 'kill', 'pause', 'crash_caller']");
    assert_verdict(&explore(&config, prices(true, unavailable)).await, Verdict::Pass);
}

#[tokio::test(start_paused = true)]
async fn a_made_up_value_during_a_fault_is_a_failure() {
    let result = explore(PRICES, prices(true, || Response::new(200, 0))).await;
    assert!(result.findings.iter().any(|it| it.failure.property == "read.$" && it.failure.actual == "0"));
}

#[tokio::test(start_paused = true)]
async fn a_404_for_what_was_acknowledged_is_a_failure() {
    for app in [prices(true, || Response::new(404, Json::Null)), prices(false, unavailable)] {
        let result = explore(&format!("{PRICES}[faults]\nkinds = ['kill']"), app).await;
        assert!(
            result
                .findings
                .iter()
                .any(|it| it.failure.property == "read.status" && it.failure.mismatch == "absent")
        );
    }
}

const JOBS: &str = r#"
app.recover_within = "10s"
faults.kinds = ["kill", "pause"]
table = [{ name = "done", http = "http://api/done", columns = ["ref"] }]
operation = [{ name = "submit", request = "POST http://api/", let.ref = "{uuid}", json.ref = "{ref}" }]
invariant = [{ name = "finished", acknowledged = ["submit.ref", "done.ref"], within = "5s" }]
"#;

/// Each job takes `seconds`, in silence. A kill loses those under way, unless they are resumed.
fn jobs(seconds: u64, resumes: bool) -> FakeRuntime {
    FakeRuntime::new().service("api", move |service, request| async move {
        let mut begin =
            if has_just_restarted(&service) && resumes { rows(&service, "jobs") } else { Vec::new() };
        if request.line == "POST /" {
            insert(&service, "jobs", request.body.clone());
            begin.push(request.body);
        }
        let worker = service.clone();
        service.spawn(async move {
            tokio::time::sleep(Duration::from_secs(seconds)).await;
            begin.retain(|job| !rows(&worker, "done").contains(job));
            begin.into_iter().for_each(|job| insert(&worker, "done", job));
        });
        Response::new(200, rows(&service, "done"))
    })
}

#[tokio::test(start_paused = true)]
async fn a_promise_with_a_deadline_gets_all_of_it_and_no_more() {
    assert_verdict(&explore(JOBS, jobs(4, true)).await, Verdict::Pass);
    assert_eq!(only_finding(&explore(JOBS, jobs(4, false)).await).fault.kind.name(), "kill");
    assert_eq!(only_finding(&explore(JOBS, jobs(7, true)).await).fault.kind.name(), "none");
}

#[tokio::test(start_paused = true)]
async fn a_deadline_runs_out_although_a_fault_is_still_armed() {
    let config = r#"
        app.recover_within = "2s"
        faults.kinds = ["lose_reply", "lose_request"]
        operation = [
            { name = "submit", request = "POST http://api/", let.ref = "{uuid}", json = "{ref}" },
            { name = "read", request = "GET http://api/{ref}", expect = { json."$" = true, within = "2s" } },
        ]"#;
    // A few passes after one call has failed it stops calling, so the next fault waits for ever.
    let app = FakeRuntime::new().service("worker", |_, _| async { Response::new(200, Json::Null) });
    let app = app.service("api", |service, request| async move {
        if let Some(job) = request.line.strip_prefix("GET /") {
            return Response::new(200, rows(&service, "done").contains(&json!(job)));
        }
        if rows(&service, "since").len() < 2 {
            if service.call("worker", "POST /", Json::Null).await.is_err()
                || !rows(&service, "since").is_empty()
            {
                insert(&service, "since", json!(1));
            }
            insert(&service, "done", request.body);
        }
        Response::new(200, Json::Null)
    });
    let result = tokio::time::timeout(Duration::from_secs(300), explore(config, app)).await.unwrap();
    assert_verdict(&result, Verdict::Fail);
}

const PAYING: &str = r#"
app.recover_within = "2s"
operation = [
    { name = "create", request = "POST http://api/", capture.id = "$" },
    { name = "pay", request = "PUT http://api/{id}" },
    { name = "read", request = "GET http://api/{id}", expect.json."$" = "paid" },
]"#;

/// Orders have small whole numbers as ids. `after_failure` is the status and the state of a payment that failed.
fn paying(after_failure: (u16, Json)) -> FakeRuntime {
    let app = FakeRuntime::new().service("bank", |_, _| async { Response::new(200, Json::Null) });
    app.service("api", move |service, request| {
        let after_failure = after_failure.clone();
        async move {
            let (method, id) = request.line.split_once(" /").unwrap();
            if method == "POST" {
                insert(&service, "orders", json!("pending"));
                return Response::new(200, rows(&service, "orders").len() - 1);
            }
            let id: usize = id.parse().unwrap();
            if method == "PUT" {
                let paid = service.call("bank", "POST /", Json::Null).await.is_ok();
                let (status, state) = if paid { (200, json!("paid")) } else { after_failure };
                service.disk(|disk| disk["orders"][id] = state);
                return Response::new(status, Json::Null);
            }
            let state = rows(&service, "orders").swap_remove(id);
            Response::new(if state.is_null() { 404 } else { 200 }, state)
        }
    })
}

#[tokio::test(start_paused = true)]
async fn shrinking_keeps_a_write_without_which_the_check_fails_anyway() {
    let result = explore(PAYING, paying((200, json!("pending")))).await;
    let finding = only_finding(&result);
    assert_eq!((finding.operation.as_str(), finding.plan.trials()[0].steps().len()), ("pay", 3));
}

#[tokio::test(start_paused = true)]
async fn what_was_acknowledged_under_a_short_id_may_not_vanish_with_a_later_write() {
    assert_verdict(&explore(PAYING, paying((503, json!("pending")))).await, Verdict::Pass);
    assert_eq!(only_finding(&explore(PAYING, paying((503, Json::Null))).await).failure.mismatch, "absent");
}

#[tokio::test(start_paused = true)]
async fn a_cold_app_gets_longer_than_its_deadlines() {
    let config =
        format!("{}faults.kinds = ['pause']", JOBS.replace("faults.kinds = [\"kill\", \"pause\"]", ""));
    let app = FakeRuntime::new().service("api", |service, request| async move {
        let (worker, is_cold) = (service.clone(), rows(&service, "done").is_empty());
        if request.line == "POST /" {
            service.spawn(async move {
                tokio::time::sleep(Duration::from_secs(if is_cold { 8 } else { 1 })).await;
                insert(&worker, "done", request.body);
            });
        }
        Response::new(200, rows(&service, "done"))
    });
    assert_verdict(&explore(&config, app).await, Verdict::Pass);
}
