//! Second faults and leaks, in the default sweep.

use ordeal_core::{Config, PlanSize, RunResult, Verdict};
use ordeal_engine::fake::{FakeRuntime, Response};
use serde_json::{Value as Json, json};

use crate::shop::{self, Variant, shop};
use crate::support::*;

#[tokio::test(start_paused = true)]
async fn a_call_that_only_a_recovery_makes_is_struck() {
    let config = shop::config() + "[faults]\nkinds = ['lose_request']";
    let result = explore(&config, shop(Variant::GivesUpAtLast)).await;
    let finding = only_finding(&result);
    assert_eq!((finding.failure.property.as_str(), PlanSize::from(&finding.plan).faults), ("paid", 2));
    let excluded = config + "\nexclude = ['* #2 after lose_request *']";
    assert_verdict(&explore(&excluded, shop(Variant::GivesUpAtLast)).await, Verdict::Pass);
}

/// It has ten connections, and may keep the one on which a call has failed.
async fn with_a_pool(leaks: bool, more: &str) -> RunResult {
    let app = FakeRuntime::new().service("api", move |service, _| async move {
        let lost = service.memory(|it| it.as_i64().unwrap_or(0));
        let works = lost < 10 && service.call("db", "POST /notes", Json::Null).await.is_ok();
        service.memory(|it| *it = json!(lost + i64::from(leaks && !works)));
        Response::new(if works { 200 } else { 503 }, Json::Null)
    });
    let app = app.service("db", |_, _| async { Response::new(200, Json::Null) });
    let config = format!(
        "operation = [{{ name = 'add', request = 'POST http://api/' }}]\napp.recover_within = '2s'\n{more}"
    );
    engine_with(Config::parse("", &config).unwrap(), app).explore(&options(0, None)).await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_fault_is_repeated_more_often_than_a_pool_has_connections() {
    let result = with_a_pool(true, "faults.kinds = ['lose_reply']").await;
    let finding = only_finding(&result);
    let start = "add: the reply to api -> db POST /notes was lost (10 times); recovers broke";
    assert!(finding.headline.starts_with(start), "{}", finding.headline);
    assert_verdict(
        &with_a_pool(true, "faults = { kinds = ['lose_reply'], repeats = 0 }").await,
        Verdict::Pass,
    );

    let result = with_a_pool(false, "").await;
    assert_verdict(&result, Verdict::Pass);
    for kind in ["lose_reply", "give_up"] {
        let point = format!("{kind} api -> db POST /notes 16 times");
        assert!(result.owed.iter().any(|owed| owed.point == point), "{:#?}", result.owed);
    }
}

#[tokio::test(start_paused = true)]
async fn a_retry_that_comes_seconds_after_the_reply_is_struck() {
    let app = FakeRuntime::new().service("api", |service, request| async move {
        if service.call("db", "POST /notes", request.body.clone()).await.is_err() {
            let own = service.clone();
            after(&service, 8, async move { drop(own.call("db", "POST /notes", request.body).await) });
        }
        Response::new(200, Json::Null)
    });
    let app = app.service("db", |service, request| async move {
        request.body.get("ref").into_iter().for_each(|_| insert(&service, "notes", request.body.clone()));
        Response::new(200, rows(&service, "notes"))
    });
    let config = r#"
        faults.kinds = ['lose_request']
        operation = [{ name = 'add', request = 'POST http://api/', let.ref = '{uuid}', json.ref = '{ref}' }]
        table = [{ name = 'notes', http = 'http://db/notes', columns = ['ref'] }]
        invariant = [{ name = 'kept', acknowledged = ['add.ref', 'notes.ref'] }]"#;
    assert_eq!(PlanSize::from(&only_finding(&explore(config, app).await).plan).faults, 2);
}

#[tokio::test(start_paused = true)]
async fn repeats_of_which_some_did_not_fire_are_not_done() {
    // After each tenth error it does without the call for a pass or two, as a circuit breaker would.
    let app = FakeRuntime::new().service("api", |service, _| async move {
        let count = service.memory(|it| it.as_i64().unwrap_or(0));
        let counts = count % 12 >= 10 || service.call("db", "POST /notes", Json::Null).await.is_err();
        service.memory(|it| *it = json!(count + i64::from(counts)));
        Response::new(200, Json::Null)
    });
    let app = app.service("db", |_, _| async { Response::new(200, Json::Null) });
    let config =
        "operation = [{ name = 'add', request = 'POST http://api/' }]\nfaults.kinds = ['lose_reply']";
    let engine = engine_with(Config::parse("", config).unwrap(), app);
    assert_inconclusive(&engine.explore(&options(0, None)).await.unwrap(), "16 times at add was not done");
}
