//! A trace, read and judged again without the app.

use ordeal_core::{Config, RunResult, Verdict};
use ordeal_engine::{Exploration, Stored};
use ordeal_trace::Trace;

use crate::shop::{self, Variant, shop};
use crate::support::*;

/// The result, the run's trace, and the first finding's.
async fn run(config: &str, variant: Variant) -> (RunResult, Trace, Option<Trace>) {
    let folder = tempfile::tempdir().unwrap();
    let engine = engine(config, shop(variant)).with_traces(folder.path());
    let result = engine.explore(&Exploration::default()).await.unwrap();
    let read = |path: &Option<String>| Trace::read(path.as_ref().unwrap().as_ref()).unwrap();
    let (whole, first) = (read(&result.trace), result.findings.first().map(|finding| read(&finding.trace)));
    (result, whole, first)
}

fn judge(trace: &Trace, config: Option<&str>) -> RunResult {
    let config = config.map(|text| Config::parse("edited.toml", text).unwrap());
    Stored::new(trace.clone(), config).unwrap().judge().unwrap()
}

#[tokio::test(start_paused = true)]
async fn it_gives_the_same_result_offline() {
    let (live, trace, _) = run(&shop::config(), Variant::DoubleCharge).await;
    assert_eq!(only_finding(&judge(&trace, None)).id, only_finding(&live).id);

    let (live, trace, _) = run(&shop::config(), Variant::Correct).await;
    let offline = judge(&trace, None);
    assert_verdict(&offline, Verdict::Pass);
    assert_eq!(statuses(&offline, "kill", "paid"), statuses(&live, "kill", "paid"));
    assert_eq!(offline.strength.unwrap().mutants, live.strength.unwrap().mutants);
}

#[tokio::test(start_paused = true)]
async fn a_new_invariant_finds_the_defect_in_an_old_run() {
    // A race would find it without any invariant.
    let old = [shop::OPERATIONS, shop::PAID, "[faults]\nexclude = ['race *']"].concat();
    let (live, trace, _) = run(&old, Variant::DoubleCharge).await;
    assert_verdict(&live, Verdict::Pass);
    assert_eq!(only_finding(&judge(&trace, Some(&shop::config()))).failure.property, "charged_once");
    let eventual = shop::config().replace("unique =", "within = '1m'\nunique =");
    assert_verdict(&judge(&trace, Some(&eventual)), Verdict::Inconclusive);
}

#[tokio::test(start_paused = true)]
async fn a_trace_holds_the_evidence_and_the_plan_of_its_failure() {
    let (live, whole, first) = run(&shop::config(), Variant::DoubleCharge).await;
    for trace in [whole, first.unwrap()] {
        let stored = Stored::new(trace, None).unwrap();
        let sql = "select count(*) - count(distinct ref) from charges";
        let twice = ordeal_oracle::query(stored.config(), &stored.evidence(None).unwrap(), sql).unwrap();
        assert_eq!(twice.rows[0][0].to_string(), "1");
        assert!(stored.evidence(Some(9999)).is_none());

        let (plan, sought) = stored.plan(None).unwrap();
        assert_eq!(sought, Some(only_finding(&live).signature()));
        let again = engine(&shop::config(), shop(Variant::DoubleCharge))
            .replay(&plan, sought.as_ref(), 1)
            .await
            .unwrap();
        assert_eq!(again.replay.unwrap().reproduced, 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_trace_that_is_cut_short_never_passes() {
    let (_, mut trace, _) = run(&shop::config(), Variant::Correct).await;
    trace.entries.truncate(trace.entries.len() / 2);
    assert_verdict(&judge(&trace, None), Verdict::Inconclusive);
}
