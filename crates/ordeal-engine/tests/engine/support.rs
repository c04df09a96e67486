use std::sync::Arc;
use std::time::Duration;

use ordeal_core::{Config, Finding, RunResult, Status, Verdict};
use ordeal_engine::fake::Context;
use ordeal_engine::{Engine, Exploration, Workload};
use ordeal_faults::Runtime;
use serde_json::{Value as Json, json};

pub(crate) const TOKEN: &str = "planted-env-secret";

pub(crate) fn engine(config: &str, runtime: impl Runtime + 'static) -> Engine {
    let config = Config::parse("ordeal.toml", config).unwrap_or_else(|error| panic!("{error}"));
    // Only the tests of leaks need them all, and they would double the time of the others.
    engine_with(config.with_repeats_at_most(2), runtime)
}

pub(crate) fn engine_with(config: Config, runtime: impl Runtime + 'static) -> Engine {
    let workload =
        Workload::new(config, runtime.services(), |name| (name == "TOKEN").then(|| TOKEN.to_owned()));
    Engine::new(workload.unwrap_or_else(|error| panic!("{error}")), Arc::new(runtime))
}

pub(crate) fn options(seed: u64, max_time: Option<u64>) -> Exploration {
    let mut options = Exploration::default();
    (options.seed, options.max_time) = (seed, max_time.map(Duration::from_secs));
    options
}

pub(crate) async fn explore(config: &str, runtime: impl Runtime + 'static) -> RunResult {
    engine(config, runtime).explore(&Exploration::default()).await.unwrap()
}

#[track_caller]
pub(crate) fn assert_verdict(result: &RunResult, verdict: Verdict) {
    let findings: Vec<&str> =
        result.findings.iter().chain(&result.unconfirmed).map(|it| it.headline.as_str()).collect();
    assert_eq!(result.verdict, verdict, "{findings:#?} {:#?} {:#?}", result.reasons, result.regressions);
}

#[track_caller]
pub(crate) fn only_finding(result: &RunResult) -> &Finding {
    assert_verdict(result, Verdict::Fail);
    assert_eq!(
        result.findings.len(),
        1,
        "{:#?}",
        result.findings.iter().map(|it| &it.headline).collect::<Vec<_>>()
    );
    &result.findings[0]
}

pub(crate) fn statuses(result: &RunResult, kind: &str, property: &str) -> Vec<Status> {
    let cells =
        result.coverage.iter().filter(|cell| cell.fault.kind.name() == kind && cell.property == property);
    cells.map(|cell| cell.status).collect()
}

/// The rows that a service keeps under a name.
pub(crate) fn rows(service: &Context, name: &str) -> Vec<Json> {
    service.disk(|disk| disk[name].as_array().cloned().unwrap_or_default())
}

pub(crate) fn insert(service: &Context, name: &str, row: Json) {
    let all = [rows(service, name), vec![row]].concat();
    service.disk(|disk| disk[name] = json!(all));
}

/// Whether this is the first request since the service was killed.
pub(crate) fn has_just_restarted(service: &Context) -> bool {
    let is_first = service.memory(|memory| std::mem::replace(&mut memory["up"], json!(true)).is_null());
    let ran_before = service.disk(|disk| !std::mem::replace(&mut disk["ran"], json!(true)).is_null());
    is_first && ran_before
}

/// The only finding of a run, as `--save` keeps it.
#[track_caller]
pub(crate) fn saved(engine: &Engine, result: &RunResult) -> ordeal_trace::Regression {
    let (finding, workload) = (only_finding(result), engine.workload());
    let regression =
        ordeal_trace::Regression::of(finding, workload.definition(&finding.failure.property).unwrap());
    regression.unwrap().with_requests(workload.requests(&finding.plan))
}

/// Calls `work` every so many milliseconds, from a service's first request until it is killed.
pub(crate) fn every<F: Future<Output = ()> + Send>(
    service: &Context,
    milliseconds: u64,
    work: impl Fn(Context) -> F + Send + 'static,
) {
    if service.memory(|memory| std::mem::replace(&mut memory["ticks"], json!(true)).is_null()) {
        let own = service.clone();
        service.spawn(async move {
            loop {
                tokio::time::sleep(Duration::from_millis(milliseconds)).await;
                work(own.clone()).await;
            }
        });
    }
}

/// Does `work` after so many seconds, unless the service is killed first.
pub(crate) fn after(service: &Context, seconds: u64, work: impl Future<Output = ()> + Send + 'static) {
    service.spawn(async move {
        tokio::time::sleep(Duration::from_secs(seconds)).await;
        work.await;
    });
}

#[track_caller]
pub(crate) fn assert_inconclusive(result: &RunResult, said: &str) {
    assert_verdict(result, Verdict::Inconclusive);
    assert!(!result.complete && result.reasons.iter().any(|it| it.contains(said)), "{:?}", result.reasons);
}
