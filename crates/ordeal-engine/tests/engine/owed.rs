//! Defects that are easy to pass over: behind a heartbeat, a shard or a step that is never sent.

use std::time::Duration;

use ordeal_core::{Plan, Status, Trial, Verdict};
use ordeal_engine::fake::{Context, FakeRuntime, Response};
use serde_json::{Value as Json, json};

use crate::support::*;

pub(crate) const CONFIG: &str = r#"
    app = { recover_within = "3s", ready = ["http://orders/health"] }
    operation = [{ name = "order", request = "POST http://orders/", let.ref = "{uuid}", json.ref = "{ref}" }]
    table = [{ name = "charges", http = "http://payments/charges", columns = ["ref"] }]
    invariant = [{ name = "charged_once", unique = "charges.ref" }]
"#;

pub(crate) fn with(more: &str) -> String {
    format!("{more}\n{CONFIG}")
}

/// `order` does the work of one order. Payments stores whatever has a `ref`.
pub(crate) fn shop<F: Future<Output = ()> + Send + 'static>(
    at_start: impl Fn(&Context) + Send + Sync + 'static,
    order: impl Fn(Context, Json) -> F + Send + Sync + 'static,
) -> FakeRuntime {
    let app = FakeRuntime::new().service("orders", move |service, request| {
        at_start(&service);
        let work = (request.line == "POST /").then(|| order(service, request.body));
        async move {
            if let Some(work) = work {
                work.await;
            }
            Response::new(200, Json::Null)
        }
    });
    app.service("payments", |service, request| async move {
        request.body.get("ref").into_iter().for_each(|_| insert(&service, "charges", request.body.clone()));
        Response::new(200, rows(&service, "charges"))
    })
}

pub(crate) async fn charge(service: &Context, line: &str, order: Json, tries: usize) {
    for _ in 0..tries {
        if service.call("payments", line, order.clone()).await.is_ok() {
            return;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_heartbeat_of_the_same_name_hides_no_write() {
    for (period, delay) in [(1000, 0), (130, 0), (400, 700)] {
        let app = |tries| {
            let beat = move |service: &Context| {
                every(service, period, async |it| charge(&it, "POST /rpc", json!("ping"), 1).await)
            };
            shop(beat, move |service, order| async move {
                let own = service.clone();
                let work = async move {
                    tokio::time::sleep(Duration::from_millis(delay)).await;
                    charge(&own, "POST /rpc", order, tries).await;
                };
                if delay == 0 { work.await } else { service.spawn(work) }
            })
        };
        let config = with("faults.kinds = ['lose_reply']")
            .replace("unique = \"charges.ref\"", "acknowledged = ['order.ref', 'charges.ref']");
        assert_eq!(only_finding(&explore(&config, app(2)).await).failure.mismatch, "duplicate", "{period}");
        assert_verdict(&explore(&config, app(1)).await, Verdict::Pass);
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_that_carries_no_value_is_still_told_from_a_heartbeat() {
    let beat =
        |service: &Context| every(service, 1000, async |it| charge(&it, "POST /rpc", json!("ping"), 1).await);
    let app = shop(beat, async |service, _| {
        insert(&service, "orders", json!(1));
        charge(&service, "POST /rpc", json!({ "ref": rows(&service, "orders").len() }), 2).await;
    });
    assert_eq!(only_finding(&explore(CONFIG, app).await).fault.kind.name(), "lose_reply");
}

#[tokio::test(start_paused = true)]
async fn a_write_that_only_the_background_makes_is_named() {
    let beat =
        |service: &Context| every(service, 500, async |it| charge(&it, "POST /ping", json!("ping"), 1).await);
    let result =
        explore(CONFIG, shop(beat, async |service, order| charge(&service, "POST /charges", order, 1).await))
            .await;
    assert_verdict(&result, Verdict::Pass);
    let cell = result.coverage.iter().find(|cell| cell.fault.target.to_string().contains("/ping")).unwrap();
    assert!(cell.status == Status::NotExercised && cell.reason.as_ref().unwrap().contains("background"));
}

#[tokio::test(start_paused = true)]
async fn a_write_that_cannot_be_told_from_a_busy_background_is_owed() {
    let chatter = |service: &Context| {
        every(service, 10, async |it| {
            insert(&it, "beats", json!(1));
            charge(&it, "POST /rpc", json!("x".repeat(rows(&it, "beats").len() % 7)), 1).await;
        });
    };
    let app = shop(chatter, async |service, _| {
        let (own, order) = (service.clone(), numbered(&service));
        service.spawn(async move {
            tokio::time::sleep(Duration::from_millis(50)).await;
            charge(&own, "POST /rpc", order, 1).await;
        });
    });
    let config = with("faults = { kinds = ['lose_reply', 'kill'], placements = ['before'], watch = 0 }");
    assert_inconclusive(&explore(&config, app).await, "cannot be told from those that the app makes");
}

#[tokio::test(start_paused = true)]
async fn a_get_that_writes_is_struck() {
    let app = shop(|_| (), async |service, order| charge(&service, "GET /charge", order, 2).await);
    assert_verdict(&explore(&with("faults.kinds = ['lose_reply']"), app).await, Verdict::Fail);
    let beside_a_post = shop(
        |_| (),
        async |service, order| {
            charge(&service, "POST /audit", Json::Null, 1).await;
            charge(&service, "GET /charge", order, 2).await;
        },
    );
    assert_verdict(&explore(&with("faults.kinds = ['delay']"), beside_a_post).await, Verdict::Fail);
}

#[tokio::test(start_paused = true)]
async fn a_fault_follows_its_call_to_any_shard() {
    for seed in 0..6 {
        let app = shop(
            |_| (),
            async |service, order| {
                let shard = format!("shard{}", order["ref"].as_str().unwrap().as_bytes()[0] % 3);
                let tries = if service.call(&shard, "POST /votes", Json::Null).await.is_ok() { 1 } else { 2 };
                for _ in 0..tries {
                    charge(&service, "POST /charges", order.clone(), 1).await;
                }
            },
        );
        let app = (0..3)
            .fold(app, |app, it| app.service(&format!("shard{it}"), async |_, _| Response::new(200, 1)));
        let result =
            engine(&with("faults.kinds = ['lose_reply']"), app).explore(&options(seed, None)).await.unwrap();
        assert!(only_finding(&result).headline.contains("POST /votes"), "{seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn verify_strikes_every_call_of_the_saved_name() {
    let app = |asks_first: bool, tries| {
        shop(
            |_| (),
            move |service, order| async move {
                if asks_first {
                    charge(&service, "POST /rpc", json!("quote"), 2).await;
                }
                charge(&service, "POST /rpc", order, tries).await;
            },
        )
    };
    let finder = engine(CONFIG, app(false, 2));
    let regression = [saved(&finder, &finder.explore(&options(0, None)).await.unwrap())];
    assert_verdict(&engine(CONFIG, app(true, 2)).verify(&regression).await.unwrap(), Verdict::Fail);
    assert_verdict(&engine(CONFIG, app(true, 1)).verify(&regression).await.unwrap(), Verdict::Pass);
}

/// A charge that carries no value of its pass.
pub(crate) fn numbered(service: &Context) -> Json {
    insert(service, "orders", json!(1));
    json!({ "ref": rows(service, "orders").len() })
}

#[tokio::test(start_paused = true)]
async fn a_batch_is_told_from_the_empty_ones_around_it() {
    let flush = |service: &Context| {
        every(service, 1000, async |it| {
            let batch = it.memory(|memory| memory["batch"].take());
            charge(&it, "POST /batches", batch, 2).await;
        });
    };
    let app = shop(flush, async |service, _| {
        let order = numbered(&service);
        service.memory(|memory| memory["batch"] = order);
    });
    assert_verdict(&explore(&with("faults.kinds = ['lose_reply']"), app).await, Verdict::Fail);
}

#[tokio::test(start_paused = true)]
async fn a_write_that_only_one_choice_leads_to_is_struck() {
    let config = with("faults.kinds = ['lose_reply']")
        .replace(r#"let.ref = "{uuid}""#, r#"let.ref = "{choice a|b|c|d|e}""#);
    for way in ["a", "c", "e"] {
        let app = shop(
            |_| (),
            move |service, order| async move {
                let (line, tries) = if order["ref"] == way { ("POST /cards", 2) } else { ("POST /cash", 1) };
                charge(&service, line, numbered(&service), tries).await;
            },
        );
        assert!(only_finding(&explore(&config, app).await).headline.contains("POST /cards"), "{way}");
    }
}

#[tokio::test(start_paused = true)]
async fn two_providers_with_one_path_are_no_shards() {
    for seed in 0..3 {
        let app = shop(
            |_| (),
            async |service, order| {
                let provider =
                    ["modern", "legacy"][usize::from(order["ref"].as_str().unwrap().as_bytes()[0] % 2)];
                let has_failed = service.call(provider, "POST /pay", order.clone()).await.is_err();
                for _ in 0..1 + usize::from(has_failed && provider == "legacy") {
                    charge(&service, "POST /charges", order.clone(), 1).await;
                }
            },
        );
        let app = ["modern", "legacy"]
            .iter()
            .fold(app, |app, it| app.service(it, async |_, _| Response::new(200, 1)));
        let result =
            engine(&with("faults.kinds = ['lose_reply']"), app).explore(&options(seed, None)).await.unwrap();
        assert!(only_finding(&result).headline.contains("legacy"), "{seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_success_without_its_id_is_a_failure_and_a_skipped_read_earns_nothing() {
    let config = r#"
        faults.kinds = ["lose_request"]
        operation = [
            { name = "order", request = "POST http://orders/", capture.id = "$.id" },
            { name = "read", request = "GET http://orders/{id}", expect.json."$.id" = "{id}" },
        ]"#;
    let app = |status_of_failure| {
        let app = FakeRuntime::new().service("store", async |_, _| Response::new(200, 1));
        app.service("orders", move |service, request| async move {
            match request.line == "POST /" && service.call("store", "POST /", Json::Null).await.is_err() {
                true => Response::new(status_of_failure, json!({ "id": null })),
                false => Response::new(200, json!({ "id": 7 })),
            }
        })
    };
    assert_eq!(only_finding(&explore(config, app(200)).await).failure.property, "order.capture id");
    let honest = explore(config, app(503)).await;
    assert_verdict(&honest, Verdict::Pass);
    assert_eq!(statuses(&honest, "lose_request", "read.$.id"), [Status::NotExercised]);
}

#[tokio::test(start_paused = true)]
async fn a_table_that_no_scenario_changes_earns_nothing_in_any_command() {
    let app = FakeRuntime::new().service("orders", async |_, _| Response::new(200, Json::Null));
    let app = app.service("payments", async |_, _| Response::new(200, json!([{ "ref": "seeded" }])));
    assert_inconclusive(&explore(CONFIG, app.clone()).await, "no scenario changed a table that it reads");
    let engine = engine(CONFIG, app.clone());
    let plan = Trial::new(engine.workload().config(), &["order"]).into();
    assert_inconclusive(
        &engine.replay(&plan, None, 1).await.unwrap(),
        "invariant charged_once was never exercised",
    );
    assert_inconclusive(&engine.replay(&Plan::default(), None, 1).await.unwrap(), "no steps");
    assert_verdict(&explore(&with("faults.exclude = 'invariant charged_once'"), app).await, Verdict::Pass);
}

#[tokio::test(start_paused = true)]
async fn a_table_that_a_later_step_changes_back_does_count() {
    let config = r#"
        table = [{ name = "state", http = "http://api/", rows = "$" }]
        invariant = [{ name = "closed", each = "select open from state", must = "not open" }]
        operation = [{ name = "open", request = "POST http://api/", retry = 3 }, { name = "close", request = "DELETE http://api/", retry = 3 }]
        faults = { kinds = ["pause"] }"#;
    let app = FakeRuntime::new().service("api", |service, request| async move {
        if request.line != "GET /" {
            service.disk(|disk| *disk = json!(request.line == "POST /"));
        }
        Response::new(200, json!({ "open": service.disk(|disk| *disk == true) }))
    });
    assert_verdict(&explore(config, app).await, Verdict::Pass);
}

#[tokio::test(start_paused = true)]
async fn a_write_that_is_never_sent_or_never_struck_is_owed_until_it_is_excluded() {
    let app = || shop(|_| (), async |service, order| charge(&service, "POST /charges", order, 1).await);
    let unused = CONFIG.replace("operation = [", "scenario = [{ name = 'buy', steps = ['order'] }]\noperation = [{ name = 'refund', request = 'POST http://orders/' },");
    assert_inconclusive(&explore(&unused, app()).await, "operation refund was never struck");
    assert_verdict(
        &explore(&format!("faults.exclude = 'operation refund'\n{unused}"), app()).await,
        Verdict::Pass,
    );

    // It audits only its first five orders, which the recordings use up.
    let audits = std::sync::Arc::new(std::sync::atomic::AtomicU32::new(0));
    let app = || {
        let audits = audits.clone();
        audits.store(0, std::sync::atomic::Ordering::Relaxed);
        shop(
            |_| (),
            move |service, order| {
                let is_audited = audits.fetch_add(1, std::sync::atomic::Ordering::Relaxed) < 5;
                async move {
                    charge(&service, "POST /audits", json!(1), usize::from(is_audited)).await;
                    charge(&service, "POST /charges", order, 1).await;
                }
            },
        )
    };
    assert_inconclusive(&explore(CONFIG, app()).await, "orders -> payments POST /audits");
    assert_verdict(&explore(&with("faults.exclude = '* POST /audits'"), app()).await, Verdict::Pass);
}
