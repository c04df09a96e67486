//! Neither other copies nor a starved machine may confirm a missed deadline.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use ordeal_core::{Replay, RunResult, Status, Verdict};
use ordeal_engine::fake::{Context, FakeRuntime, Response};
use ordeal_faults::{App, Runtime, RuntimeError, Service};
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::support::*;

const DEADLINE: Duration = Duration::from_secs(30);
const CONFIG: &str = r#"
    faults = { kinds = ["kill", "pause"], placements = ["before"], hold = "5s" }
    operation = [{ name = "write", request = "POST http://jobs/" }]
    table = [{ name = "jobs", http = "http://jobs/", rows = "$" }, { name = "ledger", http = "http://ledger/", rows = "$" }]
    invariant = [
        { name = "finished", each = "select ok from jobs", must = "ok", within = "30s" },
        { name = "balanced", each = "select ok from ledger", must = "ok" },
    ]"#;

/// After a kill, a service is wrong from one time to another.
fn answer(service: &Context, wrong: Option<(Duration, Duration)>) -> Response {
    if let (true, Some((from, until))) = (has_just_restarted(service), wrong) {
        let later = service.clone();
        service.spawn(async move {
            sleep(from).await;
            later.disk(|disk| disk["wrong"] = json!(true));
            sleep(until - from).await;
            later.disk(|disk| disk["wrong"] = json!(false));
        });
    }
    insert(service, "reads", json!(1));
    let is_right = service.disk(|disk| disk["wrong"] != true);
    Response::new(200, json!({ "ok": is_right, "reads": rows(service, "reads").len() }))
}

/// The idle services give the other copies trials to be in the middle of.
fn app(jobs_take: Duration, ledger_breaks_after: Option<Duration>) -> FakeRuntime {
    let app = FakeRuntime::new()
        .service("jobs", move |service, request| async move {
            if request.line == "POST /" {
                sleep(Duration::from_millis(400)).await;
            }
            answer(&service, Some((Duration::ZERO, jobs_take)))
        })
        .service("ledger", move |service, _| async move {
            answer(&service, ledger_breaks_after.map(|after| (after, 100 * DEADLINE)))
        });
    (0..2).fold(app, |app, idle| app.service(&format!("idle{idle}"), |_, _| async { Response::new(200, "") }))
}

/// An app on a machine that is stalled for a share of the time.
pub(crate) struct Measured(pub(crate) FakeRuntime, pub(crate) f64, pub(crate) Instant);

#[async_trait]
impl Runtime for Measured {
    fn services(&self) -> Vec<Service> {
        self.0.services()
    }

    fn stalled(&self) -> Option<Duration> {
        Some(self.2.elapsed().mul_f64(self.1))
    }

    async fn start(&self) -> Result<Arc<dyn App>, RuntimeError> {
        self.0.start().await
    }

    async fn shutdown(&self) -> Result<(), RuntimeError> {
        Ok(())
    }
}

async fn until_a_finding(app: impl Runtime + 'static, jobs: usize, seed: u64) -> RunResult {
    let mut options = options(seed, None);
    (options.jobs, options.fail_fast) = (jobs, true);
    engine(CONFIG, app).explore(&options).await.unwrap()
}

/// How many deadlines a run waited out one after another, by the paused clock.
fn deadlines(result: &RunResult) -> u128 {
    u128::from(result.effort.duration_ms) / DEADLINE.as_millis()
}

#[tokio::test(start_paused = true)]
async fn replays_run_side_by_side_only_on_a_machine_that_is_known_to_be_calm() {
    let broken = || app(100 * DEADLINE, None);
    let calm = until_a_finding(Measured(broken(), 0.01, Instant::now()), 4, 0).await;
    assert_eq!(only_finding(&calm).replay, Replay { attempted: 3, reproduced: 3 });
    let stalled = until_a_finding(Measured(broken(), 0.5, Instant::now()), 4, 0).await;
    for result in [stalled, until_a_finding(broken(), 4, 0).await] {
        assert_eq!(only_finding(&result).plan, only_finding(&calm).plan);
        assert!(deadlines(&result) > deadlines(&calm));
    }
}

#[tokio::test(start_paused = true)]
async fn copies_lose_no_trial_and_no_damage_that_was_still_to_come() {
    let slow = || app(Duration::from_secs(6), None);
    let passed = |result: &RunResult| result.coverage.iter().filter(|it| it.status == Status::Pass).count();
    let (alone, together) = (until_a_finding(slow(), 1, 0).await, until_a_finding(slow(), 3, 0).await);
    assert_verdict(&together, Verdict::Pass);
    assert_eq!(passed(&together), passed(&alone));
    for seed in 0..3 {
        let result =
            until_a_finding(app(Duration::from_secs(6), Some(Duration::from_secs(4))), 2, seed).await;
        assert_eq!(only_finding(&result).failure.property, "balanced");
    }
}

/// Each job takes `usual` seconds, and the first after a kill `after_a_kill`.
fn worker(usual: u64, after_a_kill: u64) -> FakeRuntime {
    FakeRuntime::new().service("api", move |service, request| async move {
        if request.line == "POST /" {
            let (later, took) =
                (service.clone(), if has_just_restarted(&service) { after_a_kill } else { usual });
            service.spawn(async move {
                sleep(Duration::from_secs(took)).await;
                insert(&later, "done", request.body);
            });
        }
        Response::new(200, rows(&service, "done"))
    })
}

#[tokio::test(start_paused = true)]
async fn a_starved_machine_stretches_deadlines_and_confirms_none_on_an_app_that_it_slows() {
    let config = r#"
        app.recover_within = "10s"
        faults = { kinds = ["kill"], placements = ["before"] }
        table = [{ name = "done", http = "http://api/done", columns = ["ref"] }]
        operation = [{ name = "submit", request = "POST http://api/", let.ref = "{uuid}", json.ref = "{ref}" }]
        invariant = [{ name = "finished", acknowledged = ["submit.ref", "done.ref"], within = "10s" }]"#;
    let run = async |app, stalled| explore(config, Measured(app, stalled, Instant::now())).await;
    assert_verdict(&run(worker(0, 25), 0.0).await, Verdict::Fail);
    assert_verdict(&run(worker(0, 25), 1.0).await, Verdict::Pass);
    assert_verdict(&run(worker(0, 4000), 1.0).await, Verdict::Fail);
    let starved = run(worker(8, 4000), 1.0).await;
    assert_verdict(&starved, Verdict::Inconclusive);
    assert!(starved.reasons[0].contains("overloaded"), "{:?}", starved.reasons);

    let finder = engine(config, worker(0, 4000));
    let regression = [saved(&finder, &finder.explore(&options(0, None)).await.unwrap())];
    let verifier = engine(config, Measured(worker(8, 4000), 1.0, Instant::now()));
    let result = verifier.verify(&regression).await.unwrap();
    assert_verdict(&result, Verdict::Inconclusive);
    assert!(result.regressions[0].detail.contains("overloaded"), "{:?}", result.regressions);
}

#[tokio::test(start_paused = true)]
async fn a_trial_that_is_run_again_repeats_no_value_on_its_app() {
    let config = CONFIG.replace("POST http://jobs/", "POST http://front/{uuid}");
    for jobs in 2..=4 {
        let repeated = Arc::new(Mutex::new(Vec::new()));
        let noted = repeated.clone();
        let app = app(Duration::from_secs(3), None).service("front", move |service, request| {
            if service.disk(|disk| std::mem::replace(&mut disk[&request.line], json!(true)) == true) {
                noted.lock().unwrap().push(request.line);
            }
            async move { service.call("jobs", "POST /", json!({})).await.unwrap_or(Response::new(503, "")) }
        });
        let mut options = options(0, None);
        (options.jobs, options.fail_fast) = (jobs, true);
        assert_verdict(&engine(&config, app).explore(&options).await.unwrap(), Verdict::Pass);
        assert_eq!(*repeated.lock().unwrap(), [""; 0]);
    }
}
