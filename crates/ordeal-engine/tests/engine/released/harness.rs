//! A team's own test: it builds a plan in code, and asserts on the verdict.
//!
//! It runs the shop as plain processes, so `fixture-shop` has to be on `PATH`. With `Runner::Compose` the
//! same test runs on Docker.

use ordeal_core::config::Runner;
use ordeal_core::{Fault, FaultKind, Placement, Trial, Verdict};
use ordeal_engine::Project;

async fn a_lost_reply_charges_nobody_twice() -> Result<(), Box<dyn std::error::Error>> {
    let project = Project::read("../../fixtures/shop/ordeal.toml")?.with_runner(Runner::Process);
    let lost_reply = Fault::on_call(FaultKind::LoseReply, "orders", "payments", "POST /charges");
    let trial = Trial::new(project.config(), &["place_order", "read_order"]);
    let plan = trial.with_fault(Placement::Before, "place_order", lost_reply).into();

    let engine = project.engine().await?;
    let result = engine.replay(&plan, None, 3).await?;
    engine.runtime().shutdown().await?;

    // A pass means that the fault fired each time, and that every promise in ordeal.toml held.
    assert_eq!(result.verdict, Verdict::Pass, "{:#?} {:?}", result.findings, result.reasons);
    Ok(())
}
