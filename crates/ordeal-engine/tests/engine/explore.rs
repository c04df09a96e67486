//! Finding, confirming and shrinking.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ordeal_core::{FaultKind, Placement, PlanSize, Replay, Status, Verdict};
use ordeal_engine::fake::{FakeRuntime, Response};
use serde_json::json;

use crate::shop::{self, Variant, shop};
use crate::support::*;

const READ: &str = r#"
app.recover_within = "3s"
operation = [{ name = "read", request = "GET http://api/", expect.json."$.state" = "ok" }]
"#;

#[tokio::test(start_paused = true)]
async fn finds_a_double_charge_once_and_shrinks_it() {
    let result = explore(&shop::config(), shop(Variant::DoubleCharge)).await;
    let finding = only_finding(&result);
    let start = "place_order: the reply to orders -> payments POST /charges was lost; charged_once broke: 2 charges for ref";
    assert!(finding.headline.starts_with(start), "{}", finding.headline);
    assert_eq!(finding.replay, Replay { attempted: 3, reproduced: 3 });
    assert_eq!(PlanSize::from(&finding.plan), PlanSize { operations: 1, faults: 1 });
    assert!(finding.other_points.iter().any(|point| point.fault.kind == FaultKind::CrashCaller));
    assert_eq!(statuses(&result, "lose_request", "charged_once"), [Status::Pass]);
    assert_eq!(statuses(&result, "crash_caller", "charged_once"), [Status::Fail]);
}

#[tokio::test(start_paused = true)]
async fn a_correct_app_passes_with_any_seed_and_in_every_tier() {
    for seed in 0..3 {
        let result =
            engine(&shop::config(), shop(Variant::Correct)).explore(&options(seed, Some(40))).await.unwrap();
        assert_verdict(&result, Verdict::Pass);
        assert!(result.effort.pairs > 0 && result.effort.random > 0, "{:?}", result.effort);
        assert_eq!(result.graph[0].calls, ["POST /charges"]);
    }
}

#[tokio::test(start_paused = true)]
async fn every_operation_meets_every_service_fault_before_and_in_flight() {
    let result = explore(&shop::config(), shop(Variant::Correct)).await;
    let kinds = [FaultKind::Kill, FaultKind::Restart, FaultKind::Pause];
    let cells: Vec<_> = result
        .coverage
        .iter()
        .filter(|it| kinds.contains(&it.fault.kind) && it.property == "recovers")
        .collect();
    assert_eq!(cells.len(), 2 * 2 * 3);
    assert!(
        cells
            .iter()
            .all(|it| it.status == Status::Pass && it.placements == [Placement::Before, Placement::InFlight])
    );
    let partition = result.coverage.iter().find(|cell| cell.fault.kind == FaultKind::Partition).unwrap();
    assert_eq!(
        (partition.status, partition.reason.as_deref()),
        (Status::NotExercised, Some("a fake app has no links, and only the built-in faults"))
    );
}

#[tokio::test(start_paused = true)]
async fn the_seed_fixes_the_order() {
    let order = async |seed| {
        let lines = Arc::new(Mutex::new(Vec::new()));
        let heard = lines.clone();
        let engine = engine(&shop::config(), shop(Variant::Correct))
            .with_progress(move |it| heard.lock().unwrap().push(it.to_string()));
        engine.explore(&options(seed, None)).await.unwrap();
        lines.lock().unwrap().clone()
    };
    assert_eq!(order(1).await, order(1).await);
    assert_ne!(order(1).await, order(2).await);
}

#[tokio::test(start_paused = true)]
async fn what_the_budget_leaves_out_is_not_exercised() {
    let result = engine(&shop::config(), shop(Variant::Correct)).explore(&options(0, Some(6))).await.unwrap();
    assert!((1..result.effort.planned).contains(&result.effort.swept), "{:?}", result.effort);
    assert_eq!(statuses(&result, "pause", "paid"), [Status::NotExercised; 4]);
    let paused = result.coverage.iter().find(|cell| cell.fault.kind.name() == "pause").unwrap();
    assert_eq!(paused.reason.as_deref(), Some("time ran out"));
    assert_verdict(&result, Verdict::Inconclusive);
    assert!(!result.complete && result.reasons[0].contains("`sample`"), "{:?}", result.reasons);

    let mut sample = options(0, Some(6));
    sample.sample = true;
    let result = engine(&shop::config(), shop(Variant::Correct)).explore(&sample).await.unwrap();
    assert_eq!((result.verdict, result.sample, result.complete), (Verdict::Pass, true, false));
}

#[tokio::test(start_paused = true)]
async fn concurrent_clients_expose_a_race() {
    let config = r#"
        operation = [{ name = "add", request = "POST http://api/" }]
        table = [{ name = "counter", http = "http://api/", rows = "$" }]
        faults.kinds = ["pause"]
        [[invariant]]
        name = "counted"
        each = "select n, (select count(*) from add_one) as adds from counter"
        must = "n = adds""#
        .replace("\"add\"", "\"add_one\"");
    let app = FakeRuntime::new().service("api", |service, request| async move {
        let n = service.disk(|disk| disk.as_i64().unwrap_or(0));
        if request.line == "POST /" {
            tokio::time::sleep(Duration::from_millis(5)).await;
            service.disk(|disk| *disk = json!(n + 1));
        }
        Response::new(200, json!({ "n": n }))
    });
    assert_verdict(&explore(&config, app.clone()).await, Verdict::Pass);
    let result = engine(&config, app).explore(&options(0, Some(10))).await.unwrap();
    assert_eq!(result.findings[0].plan.trials()[0].clients().len(), 2);
}

#[tokio::test(start_paused = true)]
async fn damage_that_adds_up_is_blamed_on_all_its_faults() {
    let app = FakeRuntime::new().service("api", |service, _| async move {
        if has_just_restarted(&service) {
            insert(&service, "leaks", json!(1));
        }
        Response::new(200, json!({ "state": if rows(&service, "leaks").len() < 3 { "ok" } else { "full" } }))
    });
    let result = explore(READ, app).await;
    assert_eq!(PlanSize::from(&only_finding(&result).plan).faults, 3);
}

#[tokio::test(start_paused = true)]
async fn a_failure_that_never_replays_makes_the_run_inconclusive() {
    let once = Arc::new(AtomicBool::new(true));
    let app = FakeRuntime::new().service("api", move |service, _| {
        let fails = has_just_restarted(&service) && once.swap(false, Ordering::Relaxed);
        async move { Response::new(200, json!({ "state": if fails { "odd" } else { "ok" } })) }
    });
    let result = explore(READ, app).await;
    assert_verdict(&result, Verdict::Inconclusive);
    assert_eq!((result.findings.len(), result.unconfirmed[0].replay.reproduced), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn a_promise_that_breaks_without_faults_is_no_recovery_defect() {
    let app =
        FakeRuntime::new().service("api", |_, _| async { Response::new(200, json!({ "state": "bad" })) });
    let result = explore(READ, app).await;
    assert!(only_finding(&result).headline.contains("without any fault, so this is no recovery defect"));
    assert_eq!(result.effort.swept, 0);
}

#[tokio::test(start_paused = true)]
async fn an_app_that_errs_for_good_breaks_recovers_and_a_slow_one_does_not() {
    let app = |down_for: u64| {
        FakeRuntime::new().service("api", move |service, _| async move {
            if has_just_restarted(&service) {
                service.memory(|memory| memory["down"] = json!(true));
                let later = service.clone();
                service.spawn(async move {
                    tokio::time::sleep(Duration::from_secs(down_for)).await;
                    later.memory(|memory| memory["down"] = json!(false));
                });
            }
            Response::new(
                if service.memory(|it| it["down"] == true) { 503 } else { 200 },
                json!({ "state": "ok" }),
            )
        })
    };
    assert_verdict(&explore(READ, app(2)).await, Verdict::Pass);
    assert_eq!(only_finding(&explore(READ, app(5)).await).failure.property, "recovers");
}

#[tokio::test(start_paused = true)]
async fn an_accepted_finding_stays_visible_and_hides_no_other() {
    let accept = |what: &str| format!("{}\n[[accept]]\n{what}\nreason = 'known'", shop::config());
    let id = only_finding(&explore(&shop::config(), shop(Variant::DoubleCharge)).await).id.clone();
    let result = explore(&accept("property = 'charged_once'"), shop(Variant::DoubleCharge)).await;
    assert_verdict(&result, Verdict::Pass);
    assert_eq!(result.findings[0].accepted.as_deref(), Some("known"));
    // An id stands for its own operation and fault, and the same promise breaks at others too.
    let by_id = accept(&format!("finding = '{id}'"));
    let result = explore(&by_id, shop(Variant::DoubleCharge)).await;
    assert_verdict(&result, Verdict::Fail);
    assert_eq!(result.findings.iter().map(|it| it.accepted.is_some()).collect::<Vec<_>>(), [true, false]);
    let only_there = format!("faults.kinds = ['lose_reply', 'lose_request']\n{by_id}");
    assert_verdict(&explore(&only_there, shop(Variant::DoubleCharge)).await, Verdict::Pass);
    let narrow =
        explore(&accept("property = 'charged_once'\nfault = 'lose_reply'"), shop(Variant::DoubleCharge))
            .await;
    assert_verdict(&narrow, Verdict::Fail);
    assert_verdict(
        &explore(&accept("property = 'charged_once'"), shop(Variant::Optimistic)).await,
        Verdict::Fail,
    );
}

#[tokio::test(start_paused = true)]
async fn a_spared_service_is_never_touched() {
    let result =
        explore(&(shop::config() + "[faults]\nspare = ['payments']"), shop(Variant::DoubleCharge)).await;
    assert_verdict(&result, Verdict::Pass);
    assert!(result.coverage.iter().all(|cell| !cell.fault.target.services().contains(&"payments")));
}

#[tokio::test(start_paused = true)]
async fn shrinking_keeps_a_later_write_that_the_promise_needs() {
    let config = r#"
        faults = { kinds = ["kill"], placements = ["before"] }
        table = [{ name = "state", http = "http://api/", rows = "$" }]
        invariant = [{ name = "closed", each = "select open from state", must = "open = 0" }]
        operation = [
            { name = "reserve", request = "POST http://api/reserve" },
            { name = "release", request = "POST http://api/release", faultable = false },
        ]"#;
    let app = FakeRuntime::new().service("api", |service, request| async move {
        let change = match request.line.as_str() {
            "POST /reserve" if has_just_restarted(&service) => 2,
            "POST /reserve" => 1,
            "POST /release" => -1,
            _ => 0,
        };
        let open = (service.disk(|disk| disk["open"].as_i64()).unwrap_or(0) + change).max(0);
        service.disk(|disk| disk["open"] = json!(open));
        Response::new(200, json!({ "open": open }))
    });
    let result = explore(config, app).await;
    assert_eq!(PlanSize::from(&only_finding(&result).plan), PlanSize { operations: 2, faults: 1 });
}
