//! A team's own test: it builds a plan in code, and asserts on the verdict.
//!
//! It runs the shop as plain processes, so `fixture-shop` has to be on `PATH`. With `Runner::Compose` the
//! same test runs on Docker.
#![cfg(test)]

use std::time::Duration;

use ordeal_core::config::Runner;
use ordeal_core::{Fault, FaultKind, Placement, Plan, Trial, Verdict};
use ordeal_engine::{Project, ProjectError};

#[tokio::test]
async fn a_lost_reply_charges_nobody_twice() -> Result<(), Box<dyn std::error::Error>> {
    let project = Project::read("../../fixtures/shop/ordeal.toml")?.with_runner(Runner::Process);
    let lost_reply = Fault::on_call(FaultKind::LoseReply, "orders", "payments", "POST /charges");
    let trial = Trial::new(project.config(), &["place_order", "read_order"]);
    let plan = trial.with_fault(Placement::Before, "place_order", lost_reply).into();

    let result =
        project.run(async |engine| Ok::<_, ProjectError>(engine.replay(&plan, None, 3).await?)).await?;

    // A pass means that the fault fired each time, and that every promise in ordeal.toml held.
    assert_eq!(result.verdict, Verdict::Pass, "{:#?} {:?}", result.findings, result.reasons);
    Ok(())
}

#[tokio::test]
async fn orders_at_the_same_time_keep_every_promise() -> Result<(), Box<dyn std::error::Error>> {
    let project = Project::read("../../fixtures/shop/ordeal.toml")?.with_runner(Runner::Process);
    let (config, charge) = (project.config(), ["orders", "payments", "POST /charges"]);
    let order = Trial::new(config, &["place_order"]);
    let kill = Fault::on_service(FaultKind::Kill, "inventory");
    let plan = Plan::from_iter([
        order.clone().with_race(config, "place_order", charge, "place_order"),
        order.with_client(config, &["place_order"]).with_lasting_fault(
            Placement::Before,
            "place_order",
            kill,
        ),
    ]);
    let plan = plan.with_watch(Duration::from_secs(1));

    let result =
        project.run(async |engine| Ok::<_, ProjectError>(engine.replay(&plan, None, 1).await?)).await?;
    assert_eq!(result.verdict, Verdict::Pass, "{:#?} {:?}", result.findings, result.reasons);
    Ok(())
}
