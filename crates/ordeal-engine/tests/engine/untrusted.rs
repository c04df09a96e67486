//! A plan from someone else gets no more than the configuration allows, and always comes to an end.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use ordeal_core::generator::Random;
use ordeal_core::{
    Config, Failure, Fault, FaultKind, Placement, Plan, PlannedFault, RECOVERS, RunResult, Signature, Step,
    StepId, Target, Trial, Verdict,
};
use ordeal_engine::Engine;
use ordeal_engine::fake::FakeRuntime;
use ordeal_faults::{App, Runtime, RuntimeError, Service};
use ordeal_trace::Regression;

use crate::shop::{self, Variant, shop};
use crate::support::*;

fn plan(fault: Fault) -> Plan {
    let config = Config::parse("ordeal.toml", &shop::config()).unwrap();
    Trial::new(&config, &["place_order", "read_order"])
        .with_fault(Placement::Before, "place_order", fault)
        .into()
}

fn kill() -> Plan {
    plan(Fault::on_service(FaultKind::Kill, "payments"))
}

/// What `verify` and `replay` make of a plan.
async fn results(engine: &Engine, plan: Plan) -> [RunResult; 2] {
    let failure = Failure::new(RECOVERS, "");
    let signature = Signature::new(&failure, "place_order", &plan.trials()[0].faults()[0].fault);
    let definition = engine.workload().definition(RECOVERS).unwrap();
    let regression = Regression::new(signature.id(), signature, definition, plan.clone());
    [engine.verify(&[regression]).await.unwrap(), engine.replay(&plan, None, 3).await.unwrap()]
}

async fn assert_refused(engine: &Engine, plan: Plan, said: &str) {
    for result in results(engine, plan).await {
        assert_verdict(&result, Verdict::Inconclusive);
        let told = format!("{:?}{:?}", result.reasons, result.regressions);
        assert!(result.coverage.is_empty() && told.contains(said), "{told}");
    }
}

#[tokio::test(start_paused = true)]
async fn it_cannot_wait_much_longer_than_the_configuration_does() {
    let long = [
        kill().with_watch(Duration::from_secs(600)),
        kill().with_hold(Duration::from_secs(600)),
        kill().with_latency(Duration::from_secs(600)),
    ];
    for plan in long {
        assert_refused(&engine(&shop::config(), shop(Variant::Correct)), plan, "raise `hold`").await;
    }
    let patient = engine(&(shop::config() + "[faults]\nhold = '10m'"), shop(Variant::Correct));
    for result in results(&patient, kill().with_hold(Duration::from_secs(600))).await {
        assert_verdict(&result, Verdict::Pass);
    }
}

#[tokio::test(start_paused = true)]
async fn the_plan_of_a_trace_has_the_limits_of_a_regression() {
    let trial = kill().trials()[0].clone();
    let insistent = Step { retry: u32::MAX, ..trial.steps()[0].clone() };
    let plan = trial.with_steps([insistent]).into();
    assert_refused(&engine(&shop::config(), shop(Variant::Correct)), plan, "limit").await;
}

#[tokio::test(start_paused = true)]
async fn it_cannot_turn_on_a_command_that_kinds_leaves_out() {
    let config = shop::config()
        + "[faults]\nkinds = ['kill']\n[[fault]]\nname = 'wipe'\ninject = 'true'\nheal = 'true'";
    let wipe = plan(Fault::new(FaultKind::Custom("wipe".to_owned()), Target::Nothing));
    assert_refused(&engine(&config, shop(Variant::Correct)), wipe, "`kinds`").await;
}

/// An app that is no private copy, as an attached namespace is none.
struct Attached(FakeRuntime, Arc<AtomicBool>);

#[async_trait]
impl Runtime for Attached {
    fn services(&self) -> Vec<Service> {
        self.0.services()
    }

    fn is_fresh(&self) -> bool {
        self.1.load(Ordering::Relaxed)
    }

    async fn start(&self) -> Result<Arc<dyn App>, RuntimeError> {
        self.0.start().await
    }

    async fn shutdown(&self) -> Result<(), RuntimeError> {
        self.0.shutdown().await
    }
}

#[tokio::test(start_paused = true)]
async fn only_a_private_copy_takes_a_fault_that_kinds_leaves_out() {
    let is_private = Arc::new(AtomicBool::new(false));
    let config = shop::config() + "[faults]\nkinds = ['lose_reply']";
    let engine = engine(&config, Attached(shop(Variant::Correct), is_private.clone()));
    assert_refused(&engine, kill(), "`kinds`").await;
    is_private.store(true, Ordering::Relaxed);
    assert_verdict(&results(&engine, kill()).await[0], Verdict::Pass);
}

fn any_plan(random: &mut Random) -> Plan {
    fn one_of<T: Clone>(random: &mut Random, items: &[T]) -> T {
        items[random.below(items.len())].clone()
    }
    let faults = [
        Fault::on_service(FaultKind::Kill, "orders"),
        Fault::on_service(FaultKind::Pause, "payments"),
        Fault::on_call(FaultKind::CrashCaller, "orders", "payments", "POST /charges"),
        Fault::on_call(FaultKind::Delay, "orders", "payments", "POST /charges"),
        Fault::on_call(FaultKind::LoseReply, "orders", "payments", "POST /never"),
        Fault::new(FaultKind::LoseReply, Target::Client),
    ];
    let placements = [Placement::Before, Placement::InFlight, Placement::After, Placement::InRecovery];
    let plan = kill();
    let step = |id| Step {
        after: None,
        rival: None,
        id: StepId(id),
        client: random.below(2) as u32,
        operation: one_of(random, &["place_order", "read_order"]).to_owned(),
        retry: 0,
    };
    let trial = plan.trials()[0].clone().with_steps((1..=3).map(step));
    let fault = |_| PlannedFault {
        until: None,
        wait_ms: None,
        fault: one_of(random, &faults),
        step: StepId(1 + random.below(3) as u32),
        placement: one_of(random, &placements),
        lingers: random.below(2) == 0,
    };
    plan.with_trials([trial.with_faults((0..3).map(fault))])
}

#[tokio::test(start_paused = true)]
async fn no_arrangement_of_faults_waits_for_ever() {
    let engine = engine(shop::OPERATIONS, shop(Variant::Correct));
    let mut random = Random::new(0, "plans");
    for plan in (0..150).map(|_| any_plan(&mut random)) {
        // The clock is paused, so this passes only when nothing else can happen.
        let ended = tokio::time::timeout(Duration::from_secs(3600), engine.replay(&plan, None, 1)).await;
        assert!(ended.is_ok(), "{}", serde_json::json!(plan));
    }
}
