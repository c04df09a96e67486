//! A plan orders its steps and faults by events, so it can stage a race.

use ordeal_core::{Fault, FaultKind, Moment, Placement, StepId, Trial, Verdict};
use ordeal_engine::fake::{FakeRuntime, Response};
use serde_json::{Value as Json, json};

use crate::support::*;

const CONFIG: &str = r#"
    operation = [{ name = "count", request = "POST http://api/" }]
    table = [{ name = "counter", http = "http://store/", rows = "$" }]
    invariant = [{ name = "counted", each = "select n, (select count(*) from history) as sent from counter", must = "n = sent" }]"#;

/// Reads the count, and writes it back with one more.
fn app() -> FakeRuntime {
    let app = FakeRuntime::new().service("api", |service, _| async move {
        let read = service.call("store", "GET /", Json::Null).await.unwrap();
        let more = json!(read.body["n"].as_i64().unwrap() + 1);
        service.call("store", "PUT /", more).await.unwrap()
    });
    app.service("store", |service, request| async move {
        if request.line == "PUT /" {
            service.disk(|disk| *disk = request.body);
        }
        Response::new(200, json!({ "n": service.disk(|disk| disk.as_i64().unwrap_or(0)) }))
    })
}

async fn replay(second_waits_for: Moment) -> ordeal_core::RunResult {
    let engine = engine(CONFIG, app());
    let held = Fault::on_call(FaultKind::Delay, "api", "store", "PUT /");
    let mut trial = Trial::new(engine.workload().config(), &["count", "count"]).with_fault(
        Placement::Before,
        "count",
        held,
    );
    let mut steps = trial.steps().to_vec();
    (steps[1].client, steps[1].after) = (1, Some(second_waits_for));
    trial = trial.with_steps(steps);
    let is_race = second_waits_for == Moment::FaultFired(0);
    trial.faults_mut()[0].until =
        Some(if is_race { Moment::StepEnded(StepId(2)) } else { Moment::FaultFired(0) });
    engine.replay(&trial.into(), None, 3).await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn one_client_can_be_held_at_a_call_while_another_runs() {
    assert_eq!(only_finding(&replay(Moment::FaultFired(0)).await).replay.reproduced, 3);
    assert_verdict(&replay(Moment::StepEnded(StepId(1))).await, Verdict::Pass);
}

#[tokio::test(start_paused = true)]
async fn a_step_whose_event_never_comes_is_no_pass() {
    assert_inconclusive(&replay(Moment::FaultFired(7)).await, "the event that it waits for never came");
}
