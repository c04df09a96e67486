//! A team's own test: it builds a plan in code, and asserts on the verdict.
//!
//! It needs only `python3` and the folder `app` beside it.
#![cfg(test)]

use std::time::Duration;

use ordeal_core::{Config, Fault, FaultKind, Placement, Plan, Table, Trial, Unreadable, Value, Verdict};
use ordeal_engine::collect::{Access, Collector};
use ordeal_engine::{Project, ProjectError, async_trait};

const CONFIG: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/app/ordeal.toml");

#[tokio::test]
async fn an_order_is_charged_although_a_reply_is_lost() -> Result<(), Box<dyn std::error::Error>> {
    let project = Project::read(CONFIG)?;
    let lost_reply = Fault::on_call(FaultKind::LoseReply, "orders", "payments", "POST /charges");
    let trial = Trial::new(project.config(), &["place_order", "read_charge"]);
    let plan = trial.with_fault(Placement::Before, "place_order", lost_reply).into();

    let result =
        project.run(async |engine| Ok::<_, ProjectError>(engine.replay(&plan, None, 3).await?)).await?;

    // A pass means that the fault fired each time, and that every promise in ordeal.toml held.
    assert_eq!(result.verdict, Verdict::Pass, "{:#?} {:?}", result.findings, result.reasons);
    Ok(())
}

#[tokio::test]
async fn orders_at_the_same_time_keep_every_promise() -> Result<(), Box<dyn std::error::Error>> {
    let project = Project::read(CONFIG)?;
    let (config, charge) = (project.config(), ["orders", "payments", "POST /charges"]);
    let order = Trial::new(config, &["place_order"]);
    let kill = Fault::on_service(FaultKind::Kill, "payments");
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

/// A table of the files that `payments` keeps.
struct Charges;

#[async_trait]
impl Collector for Charges {
    async fn read(&self, _: &[&str], access: &dyn Access) -> Vec<Result<Table, Unreadable>> {
        let table = match access.exec("payments", &["ls".into(), "/data".into()]).await {
            Ok(listing) if listing.exit_code == Some(0) => {
                let names = String::from_utf8_lossy(&listing.stdout);
                let rows = names.lines().map(|name| vec![Value::Text(name.into())]);
                Ok(Table::new("charges", vec!["ref".into()], rows.collect()))
            }
            other => Err(Unreadable::new("charges", format!("ls failed: {other:?}"))),
        };
        vec![table]
    }
}

#[tokio::test]
async fn a_promise_is_judged_on_a_table_of_our_own() -> Result<(), Box<dyn std::error::Error>> {
    let promise = "table = [{ name = 'charges', collector = 'files' }]
        invariant = [{ name = 'charged', acknowledged = ['place_order.ref', 'charges.ref'] }]";
    let config = Config::parse("ordeal.toml", &format!("{promise}\n{}", include_str!("app/ordeal.toml")))?;
    let project =
        Project::new(config, CONFIG.trim_end_matches("ordeal.toml")).with_collector("files", Charges);
    let kill = Fault::on_service(FaultKind::Kill, "payments");
    let plan = Trial::new(project.config(), &["place_order"])
        .with_fault(Placement::After, "place_order", kill)
        .into();

    let result =
        project.run(async |engine| Ok::<_, ProjectError>(engine.replay(&plan, None, 1).await?)).await?;
    assert_eq!(result.verdict, Verdict::Pass, "{:#?} {:?}", result.findings, result.reasons);
    Ok(())
}
