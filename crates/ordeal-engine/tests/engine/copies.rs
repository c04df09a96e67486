//! Several copies, and several shards, come to the verdict that one would.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use ordeal_core::{RunResult, Verdict, merge};
use ordeal_engine::fake::{FakeRuntime, Response};
use serde_json::json;

use crate::shop::{self, Variant, shop};
use crate::support::*;

async fn side_by_side(config: &str, app: FakeRuntime, jobs: usize) -> RunResult {
    let mut options = options(0, None);
    options.jobs = jobs;
    engine(config, app).explore(&options).await.unwrap()
}

async fn shard(config: &str, app: FakeRuntime, which: &str) -> RunResult {
    let mut options = options(0, None);
    options.shard = Some(which.parse().unwrap());
    engine(config, app).explore(&options).await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn copies_find_what_one_finds() {
    let config = shop::config();
    let alone = explore(&config, shop(Variant::DoubleCharge)).await;
    let together = side_by_side(&config, shop(Variant::DoubleCharge), 3).await;
    assert_eq!(only_finding(&together).failure.property, only_finding(&alone).failure.property);
    assert_eq!(only_finding(&together).replay, only_finding(&alone).replay);
}

#[tokio::test(start_paused = true)]
async fn a_plan_that_fails_only_beside_other_copies_is_not_the_one_that_is_kept() {
    let config = r#"
        faults.kinds = ["kill"]
        operation = [
            { name = "write", request = "POST http://api/", faultable = false },
            { name = "read", request = "GET http://api/", expect.json."$.state" = "ok" },
        ]"#;
    let busy = Arc::new(AtomicUsize::new(0));
    let app = FakeRuntime::new().service("api", move |service, request| {
        let busy = busy.clone();
        async move {
            let is_back = has_just_restarted(&service);
            let last = service.disk(|disk| std::mem::replace(&mut disk["last"], json!(request.line)));
            // Counted by a task that no kill ends.
            let is_contended = tokio::spawn(async move {
                let others = busy.fetch_add(1, Ordering::Relaxed);
                tokio::time::sleep(Duration::from_millis(200)).await;
                others + busy.fetch_sub(1, Ordering::Relaxed) > 1
            });
            let fails = (is_contended.await.unwrap() || last == "POST /") && is_back;
            Response::new(200, json!({ "state": if fails { "odd" } else { "ok" } }))
        }
    });
    let result = side_by_side(config, app.clone(), 3).await;
    let replayed = engine(config, app).replay(&result.findings[0].plan, None, 1).await.unwrap();
    assert_verdict(&replayed, Verdict::Fail);
}

const READ: &str =
    r#"operation = [{ name = "read", request = "GET http://api/", expect.json."$.state" = "ok" }]"#;

fn answering(state: &'static str) -> FakeRuntime {
    FakeRuntime::new()
        .service("api", move |_, _| async move { Response::new(200, json!({ "state": state })) })
}

#[tokio::test(start_paused = true)]
async fn a_shard_that_never_came_to_plan_is_no_pass() {
    let config = format!("{READ}\naccept = [{{ property = 'read.$.state', reason = 'known' }}]");
    assert_verdict(&shard(&config, answering("odd"), "1/2").await, Verdict::Inconclusive);
}

#[tokio::test(start_paused = true)]
async fn shards_owe_together_what_one_run_owes_even_if_one_has_nothing_to_do() {
    let config = format!("{}\n[faults]\nkinds = ['lose_request']", shop::config());
    let mut parts = Vec::new();
    for index in 1..=3 {
        parts.push(shard(&config, shop(Variant::Correct), &format!("{index}/3")).await);
    }
    let (whole, alone) = (merge(parts.clone()).unwrap(), explore(&config, shop(Variant::Correct)).await);
    assert_verdict(&whole, Verdict::Pass);
    assert_eq!((whole.complete, whole.owed.len()), (true, alone.owed.len()));
    assert!(alone.owed.iter().all(|owed| whole.owed.contains(owed)), "{:#?}", whole.owed);

    // The shard that owns the call did not see it.
    let has_work = |part: &&mut RunResult| part.effort.swept > 0;
    parts.iter_mut().find(has_work).unwrap().owed.retain(|owed| owed.operation.is_none());
    let whole = merge(parts).unwrap();
    assert_verdict(&whole, Verdict::Inconclusive);
    assert!(whole.reasons[0].contains("its shard did not see this call"), "{:?}", whole.reasons);
}
