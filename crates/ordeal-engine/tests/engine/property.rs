//! Over generated apps: no command passes unless each promise was judged under each owed fault.
//!
//! The truth comes from the app itself, which notes each call that failed and each restart.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ordeal_core::{Fault, FaultKind, OwedKind, Placement, RunResult, Status, Trial, Verdict, merge};
use ordeal_engine::fake::{Context, FakeRuntime, Response};
use ordeal_engine::{Stored, Trace};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value as Json, json};

use crate::support::*;

/// One write that an order makes.
#[derive(Clone, Debug)]
struct Write {
    /// A GET, or a POST with the name of the heartbeat, or with one of its own.
    line: &'static str,
    /// In milliseconds after the order was answered.
    delay: Option<u64>,
    /// The defect: if it fails it is sent again after so many seconds, and stored again.
    repeats_after: Option<u64>,
}

#[derive(Clone, Debug)]
struct Spec {
    writes: Vec<Write>,
    heartbeat: Option<u64>,
    /// The table of the second invariant is one that no order changes.
    has_idle_invariant: bool,
    budget: Option<u64>,
    jobs: usize,
    seed: u64,
}

fn spec() -> impl Strategy<Value = Spec> {
    let line = prop::sample::select(vec!["POST /rpc", "POST /rows", "GET /add"]);
    let write = (line, prop::option::weighted(0.3, 0..100u64), prop::option::weighted(0.2, 0..7u64));
    let write = write.prop_map(|(line, delay, repeats_after)| Write { line, delay, repeats_after });
    let rest = (
        prop::option::of(200..1400u64),
        prop::bool::weighted(0.15),
        prop::option::weighted(0.2, 4..12u64),
        1..3usize,
        0..100u64,
    );
    (prop::collection::vec(write, 1..3), rest).prop_map(
        |(writes, (heartbeat, has_idle_invariant, budget, jobs, seed))| Spec {
            writes,
            heartbeat,
            has_idle_invariant,
            budget,
            jobs,
            seed,
        },
    )
}

/// Each write whose reply the app missed although it had been stored, or although it had not, and each restart.
type Felt = Arc<Mutex<BTreeSet<String>>>;

async fn send(service: Context, (index, write): (usize, Write), order: Json, felt: Felt) {
    let (store, row) =
        (format!("store{index}"), json!({ "ref": format!("{index}-{}", order.as_str().unwrap()) }));
    if service.call(&store, write.line, row.clone()).await.is_err() {
        felt.lock().unwrap().insert(format!("write {index} failed"));
        if let Some(seconds) = write.repeats_after {
            let own = service.clone();
            after(&service, seconds, async move { drop(own.call(&store, write.line, row).await) });
        }
    }
}

fn app(spec: &Spec, felt: &Felt) -> FakeRuntime {
    let (own, noted) = (spec.clone(), felt.clone());
    let front = FakeRuntime::new().service("front", move |service, request| {
        let (spec, felt) = (own.clone(), noted.clone());
        async move {
            felt.lock().unwrap().extend(has_just_restarted(&service).then(|| "front restarted".to_owned()));
            spec.heartbeat.inspect(|period| {
                every(&service, *period, async |it| drop(it.call("store0", "POST /rpc", json!(0)).await))
            });
            for (index, write) in spec.writes.into_iter().enumerate().filter(|_| request.line == "POST /") {
                let (delay, work) =
                    (write.delay, send(service.clone(), (index, write), request.body.clone(), felt.clone()));
                match delay {
                    None => work.await,
                    Some(delay) => service.spawn(async move {
                        tokio::time::sleep(Duration::from_millis(delay)).await;
                        work.await;
                    }),
                }
            }
            Response::new(200, json!([{ "ref": "seeded" }]))
        }
    });
    (0..spec.writes.len()).fold(front, |app, index| {
        let felt = felt.clone();
        app.service(&format!("store{index}"), move |service, request| {
            felt.lock()
                .unwrap()
                .extend(has_just_restarted(&service).then(|| format!("store{index} restarted")));
            request.body.get("ref").into_iter().for_each(|_| insert(&service, "rows", request.body.clone()));
            std::future::ready(Response::new(200, rows(&service, "rows")))
        })
    })
}

fn config(spec: &Spec) -> String {
    let stores = (0..spec.writes.len()).map(|index| format!("store{index}"));
    let promise = |name: String| {
        format!(
            "[[table]]\nname = '{name}'\nhttp = 'http://{name}/'\ncolumns = ['ref']\n[[invariant]]\nname = 'once_in_{name}'\nunique = '{name}.ref'\n"
        )
    };
    let promises: String =
        stores.chain(spec.has_idle_invariant.then(|| "front".to_owned())).map(promise).collect();
    format!(
        "app = {{ recover_within = '3s', ready = ['http://front/'] }}\n\
         faults = {{ kinds = ['lose_reply', 'kill', 'crash_caller'], watch = '8s' }}\n\
         operation = [{{ name = 'order', request = 'POST http://front/', let.ref = '{{uuid}}', json = '{{ref}}' }}]\n{promises}"
    )
}

/// What a pass claims, checked against the app and against the cells.
fn assert_earned(spec: &Spec, result: &RunResult, felt: &BTreeSet<String>) {
    let has_defect = spec.writes.iter().any(|write| write.repeats_after.is_some());
    assert!(
        has_defect || result.verdict != Verdict::Fail,
        "a false alarm: {:?}",
        result.findings[0].headline
    );
    if result.verdict != Verdict::Pass {
        return assert!(result.verdict == Verdict::Fail || !result.complete && !result.reasons.is_empty());
    }
    assert!(result.complete && !has_defect && !spec.has_idle_invariant, "a false pass");
    let indices = 0..spec.writes.len();
    let owed = indices.flat_map(|it| [format!("write {it} failed"), format!("store{it} restarted")]);
    assert_eq!(*felt, owed.chain(["front restarted".to_owned()]).collect());
    // A trial with two faults has no cells.
    for owed in result.owed.iter().filter(|it| it.kind == OwedKind::Trial && !it.point.contains(" after ")) {
        let point = owed.point.split(" against ").next().unwrap().trim_end_matches(" 2 times");
        let of_fault = result.coverage.iter().filter(|cell| cell.fault.point() == point);
        let judged = of_fault
            .filter(|it| it.status == Status::Pass && it.placements.contains(&owed.placement.unwrap()));
        let promises =
            judged.filter(|cell| cell.property.starts_with("once_in") || cell.property == "recovers");
        assert_eq!(promises.count(), spec.writes.len() + 1, "{owed:?}");
    }
}

async fn check(spec: Spec) {
    let (config, folder, felt) = (config(&spec), tempfile::tempdir().unwrap(), Felt::default());
    let take = || std::mem::take(&mut *felt.lock().unwrap());
    let mut options = options(spec.seed, spec.budget);
    (options.jobs, options.fail_fast) = (spec.jobs, true);
    let explorer = engine(&config, app(&spec, &felt)).with_traces(folder.path());
    let (result, felt_in_run) = (explorer.explore(&options).await.unwrap(), take());
    assert_earned(&spec, &result, &felt_in_run);
    let is_defective = |write: &Write| write.repeats_after.is_some();
    if spec.budget.is_none() && !spec.has_idle_invariant {
        assert_verdict(
            &result,
            if spec.writes.iter().any(is_defective) { Verdict::Fail } else { Verdict::Pass },
        );
    }
    let trace = Trace::read(result.trace.as_ref().unwrap().as_ref()).unwrap();
    assert_earned(&spec, &Stored::new(trace, None).unwrap().judge().unwrap(), &felt_in_run);

    let engine = engine(&config, app(&spec, &felt));
    if result.verdict == Verdict::Fail {
        assert_ne!(engine.verify(&[saved(&engine, &result)]).await.unwrap().verdict, Verdict::Pass);
        return;
    }
    let mut shards = Vec::new();
    for shard in ["1/2", "2/2"] {
        options.shard = Some(shard.parse().unwrap());
        shards.push(engine.explore(&options).await.unwrap());
    }
    assert_ne!(merge(shards[..1].to_vec()).unwrap().verdict, Verdict::Pass);
    assert_earned(&spec, &merge(shards).unwrap(), &take());

    let kill = Fault::on_service(FaultKind::Kill, "front");
    let plan = Trial::new(engine.workload().config(), &["order"])
        .with_fault(Placement::Before, "order", kill)
        .into();
    assert_eq!(
        engine.replay(&plan, None, 1).await.unwrap().verdict == Verdict::Pass,
        !spec.has_idle_invariant
    );
    let unfelt = engine.observe(&Default::default(), async |_| Ok(0)).await.unwrap();
    assert_verdict(&unfelt, Verdict::Inconclusive);
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 16, max_shrink_iters: 0, failure_persistence: None, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default()
    })]

    #[test]
    fn no_command_passes_unless_each_promise_was_judged_under_each_owed_fault(spec in spec()) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().start_paused(true).build();
        runtime.unwrap().block_on(check(spec));
    }
}
