//! Deadlines pass side by side, or are cut short, and neither changes a verdict.

use ordeal_core::{Replay, RunResult, Verdict};
use ordeal_engine::fake::{FakeRuntime, Response};
use ordeal_faults::Runtime;
use serde_json::{Value as Json, json};
use tokio::time::Instant;

use crate::load::Measured;
use crate::support::*;

const CONFIG: &str = r#"
    faults = { kinds = ["lose_request"], watch = "1s" }
    operation = [{ name = "order", request = "POST http://api/", let.ref = "{uuid}", json.ref = "{ref}" }]
    table = [{ name = "sent", http = "http://store/sent", columns = ["ref", "line"] }]
    [[invariant]]
    name = "all_is_sent"
    each = "select (select count(*) from sent where ref = o.ref) as n from \"order\" o where outcome = 'ok'"
    must = "n = 2"
"#;

/// An order makes two calls. One that fails is made again after `back_off(earlier failures)` seconds.
fn sender(back_off: fn(u64) -> u64) -> FakeRuntime {
    let app = FakeRuntime::new().service("store", |service, request| async move {
        if request.line.starts_with("POST") {
            insert(&service, "sent", json!({ "ref": request.body["ref"], "line": request.line }));
        }
        Response::new(200, rows(&service, "sent"))
    });
    app.service("api", move |service, request| async move {
        for line in ["POST /parcels", "POST /bills"] {
            if service.call("store", line, request.body.clone()).await.is_err() {
                let (own, body, earlier) = (service.clone(), request.body.clone(), rows(&service, "failed"));
                insert(&service, "failed", Json::Null);
                after(&service, back_off(earlier.len() as u64), async move {
                    drop(own.call("store", line, body).await);
                });
            }
        }
        Response::new(200, Json::Null)
    })
}

async fn on_copies(config: &str, app: impl Runtime + 'static, jobs: usize) -> RunResult {
    let mut options = options(0, None);
    (options.jobs, options.fail_fast) = (jobs, true);
    engine(config, app).explore(&options).await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn replays_wait_for_their_deadline_beside_the_trial_that_they_repeat() {
    let on_a_quiet_machine = Measured(sender(|_| 1000), 0.0, Instant::now());
    let result = on_copies(&format!("{CONFIG}within = '30s'"), on_a_quiet_machine, 4).await;
    assert_eq!(only_finding(&result).replay, Replay { attempted: 3, reproduced: 3 });
    // The deadline is `recover_within` and `within` together.
    assert!(result.effort.duration_ms < 90_000, "{:?}", result.effort);
}

#[tokio::test(start_paused = true)]
async fn an_app_that_mends_slowly_loses_no_trial_to_replays_that_began_early() {
    let (alone, together) =
        (on_copies(CONFIG, sender(|_| 6), 1).await, on_copies(CONFIG, sender(|_| 6), 4).await);
    assert_verdict(&together, Verdict::Pass);
    assert_eq!(together.owed, alone.owed);
}

#[tokio::test(start_paused = true)]
async fn a_replay_is_cut_short_only_if_its_own_plan_has_outlasted_the_deadline() {
    let app = sender(|earlier| if earlier == 0 { 3 } else { 1000 });
    let config = format!("app.recover_within = '60s'\n{}", CONFIG.replace("\"1s\"", "\"0s\""));
    let result = on_copies(&config, app.clone(), 1).await;
    let plan = &only_finding(&result).plan;
    assert_eq!(plan.faults().count(), 2);
    assert_verdict(&engine(&config, app).replay(plan, None, 1).await.unwrap(), Verdict::Fail);
}

#[tokio::test(start_paused = true)]
async fn a_lone_copy_waits_for_a_deadline_once_even_after_other_faults() {
    let app = sender(|earlier| if earlier == 0 { 0 } else { 1000 });
    let config = format!("app.recover_within = '60s'\n{CONFIG}");
    // The first trial holds, and a replay of the second on a fresh app does too. Nothing is lost by that.
    assert_eq!(only_finding(&on_copies(&config, app, 1).await).plan.faults().count(), 2);

    let app = FakeRuntime::new().service("store", |service, request| async move {
        let mut all = service.memory(|it| it.as_array().cloned().unwrap_or_default());
        all.extend(request.body.get("ref").map(|_| request.body.clone()));
        service.memory(|it| *it = json!(all));
        Response::new(200, all)
    });
    let app = app.service("api", |service, request| async move {
        let is_stored = service.call("store", "POST /parcels", request.body).await.is_ok();
        Response::new(if is_stored { 200 } else { 503 }, Json::Null)
    });
    let config = r#"
        faults.kinds = ["lose_reply", "kill"]
        app.recover_within = "60s"
        operation = [{ name = "order", request = "POST http://api/", let.ref = "{uuid}", json.ref = "{ref}" }]
        table = [{ name = "sent", http = "http://store/sent", columns = ["ref"] }]
        invariant = [{ name = "kept", acknowledged = ["order.ref", "sent.ref"] }]"#;
    let result = on_copies(config, app, 1).await;
    assert_eq!(only_finding(&result).replay, Replay { attempted: 3, reproduced: 3 });
    assert!(result.effort.duration_ms < 110_000, "{:?}", result.effort);
}
