//! The likeliest trials come first, and no time goes into waits that could pass side by side.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use ordeal_core::{Cell, OwedState, Replay, RunResult, Verdict};
use ordeal_engine::fake::{FakeRuntime, Response};
use ordeal_engine::{Exploration, Progress};
use ordeal_faults::{App, Runtime, RuntimeError, Service};
use serde_json::{Value as Json, json};

use crate::support::*;

const CONFIG: &str = r#"
    operation = [{ name = "load", request = "POST http://api/", let.ref = "{uuid}", json.ref = "{ref}" }]
    table = [{ name = "imports", http = "http://store/imports", columns = ["ref"] }]
    invariant = [{ name = "kept", acknowledged = ["load.ref", "imports.ref"] }]
"#;

/// An import makes so many like calls before the one that matters. The store keeps it on its disk, or only in memory.
fn importer(items: usize, tries: usize, is_durable: bool) -> FakeRuntime {
    let app = FakeRuntime::new().service("api", move |service, request| async move {
        for _ in 0..items {
            let _ = service.call("store", "POST /items", Json::Null).await;
        }
        for _ in 0..tries {
            if service.call("store", "POST /imports", request.body.clone()).await.is_ok() {
                return Response::new(200, Json::Null);
            }
        }
        Response::new(500, Json::Null)
    });
    app.service("store", move |service, request| async move {
        let keep = |all: &mut Json| {
            let new = request.body.get("ref").map(|_| request.body.clone());
            *all = all.as_array().into_iter().flatten().cloned().chain(new).collect();
            if request.line.starts_with("GET") { all.clone() } else { Json::Null }
        };
        Response::new(200, if is_durable { service.disk(keep) } else { service.memory(keep) })
    })
}

async fn told(config: &str, app: impl Runtime + 'static, options: &Exploration) -> (RunResult, Vec<String>) {
    let lines = Arc::new(Mutex::new(Vec::new()));
    let heard = lines.clone();
    let engine =
        engine(config, app).with_progress(move |it: &Progress| heard.lock().unwrap().push(it.to_string()));
    let result = engine.explore(options).await.unwrap();
    (result, lines.lock().unwrap().clone())
}

fn until_a_finding() -> Exploration {
    let mut options = options(0, None);
    options.fail_fast = true;
    options
}

#[tokio::test(start_paused = true)]
async fn the_call_that_carries_the_passes_values_is_struck_first() {
    let (result, lines) = told(CONFIG, importer(7, 2, true), &until_a_finding()).await;
    assert_eq!(
        (only_finding(&result).fault.point().as_str(), result.effort.swept),
        ("lose_reply api -> store POST /imports", 1)
    );
    let place = |start: &str| lines.iter().position(|line| line.starts_with(start)).unwrap();
    assert!(
        ["planned ", "[1/", "seen, not yet confirmed: ", "found: ", "shrinking"].map(place).is_sorted(),
        "{lines:#?}"
    );
}

#[tokio::test(start_paused = true)]
async fn like_calls_hold_up_no_other_kind_of_fault_and_only_one_replay_waits_out_the_deadline() {
    let (result, _) = told(CONFIG, importer(60, 1, false), &until_a_finding()).await;
    let finding = only_finding(&result);
    assert_eq!(
        (finding.fault.point().as_str(), finding.replay),
        ("kill store", Replay { attempted: 3, reproduced: 3 })
    );
    assert!(result.effort.swept <= 12 && result.effort.duration_ms < 90_000, "{:?}", result.effort);
    assert!(result.notes.iter().any(|it| it.contains("so further replays ended after 2s")));
    assert!(
        result.notes.iter().any(|it| it.contains("60 times; numbers 1, 2, 30 and 60 stand for the rest"))
    );
}

#[tokio::test(start_paused = true)]
async fn calls_that_others_stand_for_are_still_owed_and_tried_last() {
    let config = format!("faults.kinds = ['lose_request', 'crash_caller']\n{CONFIG}");
    let (result, lines) = told(&config, importer(9, 1, true), &options(0, None)).await;
    assert_verdict(&result, Verdict::Pass);
    assert_eq!(result.trials_that_are(OwedState::Done).count(), 20);
    let is_of_the_rest =
        |line: &&String| [3, 5, 6, 7, 8].iter().any(|nth| line.contains(&format!("/items #{nth}")));
    let trials: Vec<bool> =
        lines.iter().filter(|it| it.starts_with('[')).map(|it| is_of_the_rest(&it)).collect();
    assert!(trials.is_sorted() && trials.contains(&true), "{lines:#?}");
}

#[tokio::test(start_paused = true)]
async fn with_a_copy_for_each_lane_a_sweep_takes_one_watch() {
    let mut options = options(0, None);
    options.jobs = 3;
    let (result, _) = told(CONFIG, importer(0, 1, true), &options).await;
    assert_verdict(&result, Verdict::Pass);
    assert!(result.effort.duration_ms < 2 * result.effort.watch_ms, "{:?}", result.effort);
}

/// An app on a machine with room for two copies at work, and with so much free memory.
struct Roomy(FakeRuntime, u64, Arc<Mutex<usize>>);

#[ordeal_engine::async_trait]
impl Runtime for Roomy {
    fn services(&self) -> Vec<Service> {
        self.0.services()
    }

    fn room_for_copies(&self) -> usize {
        2
    }

    fn free_memory(&self) -> Option<u64> {
        Some(self.1)
    }

    async fn start(&self) -> Result<Arc<dyn App>, RuntimeError> {
        *self.2.lock().unwrap() += 1;
        self.0.start().await
    }

    async fn shutdown(&self) -> Result<(), RuntimeError> {
        Ok(())
    }
}

#[tokio::test(start_paused = true)]
async fn further_copies_work_while_calls_are_held_if_there_is_memory_for_them() {
    let config = r#"faults = { kinds = ["delay"], watch = "1s" }
        operation = [{ name = "write", request = "POST http://api/" }]"#;
    let patient = FakeRuntime::new().service("store", |_, _| async { Response::new(200, Json::Null) });
    let patient = patient.service("api", |service, _| async move {
        for _ in 0..8 {
            let _ = service.call_within(Duration::from_secs(600), "store", "POST /", Json::Null).await;
        }
        Response::new(200, Json::Null)
    });
    for (memory, copies, holds) in [(64 << 30, 4, 2), (1 << 20, 2, 4)] {
        let started = Arc::new(Mutex::new(0));
        let result = explore(config, Roomy(patient.clone(), memory, started.clone())).await;
        assert_verdict(&result, Verdict::Pass);
        assert_eq!(
            (*started.lock().unwrap(), result.effort.duration_ms / result.effort.max_hold_ms),
            (copies, holds)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_table_that_is_served_from_a_store_lets_the_app_settle() {
    let through = CONFIG.replace("http://store/imports", "http://front/imports");
    let app = |line: &'static str| {
        importer(0, 1, true).service("front", move |service, _| async move {
            let _ = service.call("store", line, Json::Null).await;
            let rows = service.call("store", "GET /imports", Json::Null).await;
            rows.unwrap_or(Response::new(503, Json::Null))
        })
    };
    let narrow = "faults = { kinds = ['lose_request'], watch = '0s' }";
    let direct = explore(&format!("{narrow}\n{CONFIG}"), app("GET /")).await;
    // A read may also write, such as to a log of accesses.
    for line in ["GET /", "POST /accesses"] {
        let result = explore(&format!("{narrow}\n{through}"), app(line)).await;
        assert_verdict(&result, Verdict::Pass);
        assert_eq!(result.owed, direct.owed);
        assert!(result.effort.duration_ms < direct.effort.duration_ms + 1000, "{:?}", result.effort);
    }
}

#[tokio::test(start_paused = true)]
async fn late_damage_is_blamed_on_its_own_fault_and_its_delay_is_named() {
    let app = importer(0, 1, true).service("api", |service, request| async move {
        if service.call("store", "POST /imports", request.body.clone()).await.is_err() {
            let own = service.clone();
            after(&service, 20, async move { drop(own.call("store", "POST /imports", request.body).await) });
            return Response::new(500, Json::Null);
        }
        Response::new(200, Json::Null)
    });
    let result = engine(CONFIG, app).explore(&until_a_finding()).await.unwrap();
    let finding = only_finding(&result);
    assert_eq!(finding.plan.faults().count(), 1);
    let said =
        |seconds| finding.headline.contains(&format!("POST /imports was lost; {seconds} s later kept broke"));
    assert!((19..=21).any(said), "{}", finding.headline);
}

fn many_operations(count: usize) -> (String, FakeRuntime) {
    let operation = |it| {
        format!(
            "[[operation]]\nname = 'op{it}'\nrequest = 'POST http://api/{it}'\nexpect.json.'$.ok' = true\n"
        )
    };
    let app = FakeRuntime::new().service("api", |_, _| async {
        tokio::time::sleep(Duration::from_millis(50)).await;
        Response::new(200, json!({ "ok": true }))
    });
    ((0..count).map(operation).collect(), app)
}

#[tokio::test(start_paused = true)]
async fn recording_says_how_long_it_takes_and_keeps_to_the_budget() {
    let (config, app) = many_operations(40);
    let (result, lines) = told(&config, app, &options(0, Some(5))).await;
    assert_inconclusive(&result, "time ran out before the scenarios were recorded");
    assert!(
        lines.contains(&"recording takes about 7s".to_owned()) && result.effort.duration_ms < 8000,
        "{lines:#?}"
    );
}

#[tokio::test(start_paused = true)]
async fn in_a_large_plan_a_fault_that_was_never_tried_has_one_cell() {
    let (config, app) = many_operations(40);
    let (result, _) = told(&config, app, &options(0, Some(20))).await;
    assert_inconclusive(&result, "time ran out with");
    let untried = result.coverage.iter().filter(|cell| cell.trials.is_empty());
    assert!(
        untried.clone().count() > 100 && untried.clone().all(|cell| cell.property == Cell::EVERY_PROPERTY)
    );
}

#[tokio::test(start_paused = true)]
async fn a_late_write_is_struck_although_reading_a_table_makes_the_same_call() {
    let config = r#"faults.kinds = ["lose_reply", "kill"]
        operation = [{ name = "load", request = "POST http://api/", let.ref = "{uuid}", json.ref = "{ref}" }]
        table = [{ name = "imports", http = "http://api/imports", columns = ["ref"] }]
        invariant = [{ name = "once", unique = "imports.ref" }]"#;
    let app = FakeRuntime::new().service("store", |service, request| async move {
        request.body.get("ref").into_iter().for_each(|_| insert(&service, "imports", request.body.clone()));
        Response::new(200, rows(&service, "imports"))
    });
    let app = app.service("api", |service, request| async move {
        if request.line.starts_with("GET") {
            return service
                .call("store", "POST /rpc", Json::Null)
                .await
                .unwrap_or(Response::new(503, Json::Null));
        }
        let own = service.clone();
        after(&service, 8, async move {
            if own.call("store", "POST /rpc", request.body.clone()).await.is_err() {
                let _ = own.call("store", "POST /rpc", request.body).await;
            }
        });
        Response::new(202, Json::Null)
    });
    let result = engine(config, app).explore(&until_a_finding()).await.unwrap();
    assert_eq!(only_finding(&result).fault.point(), "lose_reply api -> store POST /rpc");
}

#[tokio::test(start_paused = true)]
async fn work_after_the_reply_is_first_struck_by_a_crash_that_replays_exactly() {
    let app = importer(0, 1, true).service("front", |service, request| async move {
        let own = service.clone();
        service.spawn(async move {
            tokio::time::sleep(Duration::from_millis(100)).await;
            while own.call("store", "POST /locks", Json::Null).await.is_err() {}
            let _ = own.call("store", "POST /imports", request.body).await;
        });
        Response::new(202, Json::Null)
    });
    let config = format!("faults.kinds = ['kill', 'crash_caller']\n{}", CONFIG.replace("//api/", "//front/"));
    let (result, _) = told(&config, app, &until_a_finding()).await;
    assert_eq!(only_finding(&result).fault.point(), "crash_caller front -> store POST /locks");
}
