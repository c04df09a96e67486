//! What must never pass.

use ordeal_core::{Status, Verdict};
use ordeal_engine::Exploration;
use ordeal_engine::fake::{FakeRuntime, Response};
use serde_json::{Value as Json, json};

use crate::support::*;

const CONFIG: &str = r#"
app = { recover_within = "2s", start_within = "2s" }
operation = [{ name = "write", request = "POST http://api/" }]
table = [{ name = "items", http = "http://store/" }]

[[invariant]]
name = "positive"
each = "select n from items"
must = "n > 0"
"#;

/// The table has a count of the writes beside what `store` says, so that the scenario changes it.
fn app(store: fn(bool) -> Response) -> FakeRuntime {
    let app = FakeRuntime::new().service("api", |service, _| async move {
        service.call("store", "POST /", Json::Null).await.unwrap_or(Response::new(503, Json::Null))
    });
    app.service("store", move |service, request| async move {
        if has_just_restarted(&service) {
            insert(&service, "restarts", json!(1));
        }
        if request.line == "POST /" {
            insert(&service, "writes", json!(1));
            return Response::new(200, Json::Null);
        }
        let mut response = store(!rows(&service, "restarts").is_empty());
        response
            .body
            .get_mut(0)
            .into_iter()
            .for_each(|row| row["writes"] = json!(rows(&service, "writes").len()));
        response
    })
}

#[tokio::test(start_paused = true)]
async fn the_control_passes() {
    assert_verdict(&explore(CONFIG, app(|_| Response::new(200, json!([{ "n": 7 }])))).await, Verdict::Pass);
}

#[tokio::test(start_paused = true)]
async fn an_empty_table_is_not_exercised() {
    let result = explore(
        &CONFIG.replace("store/\"", "store/\", columns = ['n']"),
        app(|_| Response::new(200, json!([]))),
    )
    .await;
    assert_verdict(&result, Verdict::Inconclusive);
    assert_eq!(result.reasons, ["invariant positive was never exercised: it had no subjects"]);
    assert!(!statuses(&result, "kill", "positive").contains(&Status::Pass));
}

#[tokio::test(start_paused = true)]
async fn a_null_is_a_violation() {
    assert_eq!(
        only_finding(&explore(CONFIG, app(|_| Response::new(200, json!([{ "n": null }])))).await)
            .failure
            .mismatch,
        "null"
    );
}

#[tokio::test(start_paused = true)]
async fn a_table_that_cannot_be_read_is_inconclusive_at_any_time() {
    let after_a_kill = app(|restarted| Response::new(if restarted { 500 } else { 200 }, json!([{ "n": 7 }])));
    for app in [app(|_| Response::new(500, json!([]))), after_a_kill] {
        let result = explore(CONFIG, app).await;
        assert_verdict(&result, Verdict::Inconclusive);
        assert!(result.reasons[0].contains("items could not be read"), "{:?}", result.reasons);
    }
}

#[tokio::test(start_paused = true)]
async fn a_faulty_query_is_shown_in_place_before_any_fault() {
    for (store, said) in [(json!([{ "m": 7 }]), "column"), (json!([{ "n": "7" }]), "text")] {
        let app = FakeRuntime::new().service("api", |_, _| async { Response::new(200, Json::Null) });
        let app = app.service("store", move |_, _| std::future::ready(Response::new(200, store.clone())));
        let engine =
            engine(CONFIG, app).with_progress(|progress| assert!(!progress.to_string().starts_with('[')));
        let error = engine.explore(&Exploration::default()).await.unwrap_err().to_string();
        assert!(error.contains("ordeal.toml:") && error.contains(said), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_run_that_does_nothing_says_why() {
    let healthy = || app(|_| Response::new(200, json!([{ "n": 7 }])));
    let setup =
        "operation = [{ name = 'seed', setup = true, request = 'POST http://api/', expect.status = 201 }, ";
    for (config, app, said) in [
        (
            format!("faults.kinds = ['partition']\n{CONFIG}"),
            healthy(),
            "no fault was exercised: a fake app has no links",
        ),
        (CONFIG.replace("operation = [", setup), healthy(), "setup failed: seed expected 201, got 200"),
        (CONFIG.replace("api/\"", "api/\", capture.id = '$.id'"), healthy(), "could not capture `id`"),
        (
            CONFIG.replace("app = {", "app = { ready = 'http://store/',"),
            app(|_| Response::new(503, "cold")),
            "service store was not ready",
        ),
    ] {
        let result = explore(&config, app).await;
        assert_verdict(&result, Verdict::Inconclusive);
        assert!(result.reasons[0].contains(said), "{:?}", result.reasons);
    }
}

#[tokio::test(start_paused = true)]
async fn an_invariant_that_is_always_untrue_of_some_other_row_is_no_pass() {
    let config = format!("faults.kinds = ['kill']\n{}", CONFIG.replace("select n", "select id, n"));
    let app = FakeRuntime::new().service("api", |_, _| async { Response::new(200, Json::Null) });
    let app = app.service("store", |service, _| async move {
        if has_just_restarted(&service) {
            insert(&service, "restarts", json!(1));
        }
        insert(&service, "reads", json!(1));
        let n = i32::from(rows(&service, "restarts").is_empty());
        Response::new(200, json!([{ "id": rows(&service, "reads").len(), "n": n }]))
    });
    assert_verdict(&explore(&config, app).await, Verdict::Inconclusive);
}
