//! Damage that comes late: after a long time-out, or from a timer.

use std::time::Duration;

use ordeal_core::{OwedState, Verdict};
use ordeal_engine::fake::{Context, FakeRuntime, Response};
use serde_json::{Value as Json, json};

use crate::owed::{CONFIG, charge, numbered, shop, with};
use crate::support::*;

fn giving_up_after(time_out: u64) -> FakeRuntime {
    shop(
        |_| (),
        move |service, order| async move {
            for _ in 0..2 {
                let call = service.call_within(
                    Duration::from_secs(time_out),
                    "payments",
                    "POST /charges",
                    order.clone(),
                );
                if call.await.is_ok() {
                    return;
                }
            }
        },
    )
}

#[tokio::test(start_paused = true)]
async fn a_call_is_held_until_its_caller_gives_up_or_to_a_stated_limit() {
    let app = giving_up_after;
    let config = with("faults.kinds = ['delay']");
    assert_verdict(&explore(&config, app(20)).await, Verdict::Fail);
    let patient = explore(&config, app(60)).await;
    assert_verdict(&patient, Verdict::Pass);
    assert!(
        patient.notes[0].contains("orders did not give up on a call that was held for 35s"),
        "{:?}",
        patient.notes
    );
    assert_verdict(
        &explore(&with("faults = { kinds = ['delay'], max_hold = '70s' }"), app(60)).await,
        Verdict::Fail,
    );
}

/// Sends a charge that failed again, from a timer in its memory.
fn retrying_after(seconds: u64) -> FakeRuntime {
    shop(
        |_| (),
        move |service, order| async move {
            if service.call("payments", "POST /charges", order.clone()).await.is_err() {
                let own = service.clone();
                after(&service, seconds, async move { charge(&own, "POST /charges", order, 1).await });
            }
        },
    )
}

#[tokio::test(start_paused = true)]
async fn late_damage_is_waited_for_before_a_kill_can_erase_it() {
    for (seconds, jobs) in [(5, 1), (20, 1), (30, 3)] {
        let mut options = options(0, None);
        options.jobs = jobs;
        let engine = engine(CONFIG, retrying_after(seconds));
        let result = engine.explore(&options).await.unwrap();
        assert_eq!((only_finding(&result).plan.faults().count(), result.effort.watch_ms), (1, 35_000));
        assert_verdict(&engine.verify(&[saved(&engine, &result)]).await.unwrap(), Verdict::Fail);
    }
    assert_verdict(&explore(CONFIG, retrying_after(100)).await, Verdict::Pass);
    assert_verdict(&explore(&with("faults.watch = '2m'"), retrying_after(100)).await, Verdict::Fail);
}

#[tokio::test(start_paused = true)]
async fn a_clean_sweep_takes_two_watches() {
    let result = explore(
        CONFIG,
        shop(|_| (), async |service, order| charge(&service, "POST /charges", order, 1).await),
    )
    .await;
    assert_verdict(&result, Verdict::Pass);
    // The same order twice is charged twice, which rules that race out and must cost no further watch.
    let left: Vec<_> = result.owed.iter().filter(|owed| owed.state != OwedState::Done).collect();
    assert!(result.complete && left.len() == 1 && left[0].point.ends_with("the same request"), "{left:?}");
    assert_eq!(result.effort.waited_ms.div_ceil(result.effort.watch_ms), 2);
}

#[tokio::test(start_paused = true)]
async fn late_damage_shows_in_a_read_where_there_is_no_invariant() {
    let config = r#"operation = [
        { name = "order", request = "POST http://orders/", let.ref = "{uuid}", json.ref = "{ref}" },
        { name = "read", request = "GET http://view/{ref}", expect.json."$" = true },
    ]
    faults = { kinds = ["lose_reply"], spare = ["view"] }"#;
    let app = |seconds| {
        retrying_after(seconds).service("view", |service, request| async move {
            let charges = service.call("payments", "GET /charges", Json::Null).await.unwrap().body;
            let own = charges
                .as_array()
                .unwrap()
                .iter()
                .filter(|it| request.line.ends_with(it["ref"].as_str().unwrap()));
            Response::new(200, own.count() <= 1)
        })
    };
    assert_eq!(only_finding(&explore(config, app(10)).await).failure.property, "read.$");
    assert_verdict(&explore(config, app(1000)).await, Verdict::Pass);
}

#[tokio::test(start_paused = true)]
async fn a_fix_that_only_puts_the_damage_off_is_none() {
    let finder = engine(CONFIG, retrying_after(0));
    let regression = [saved(&finder, &finder.explore(&options(0, None)).await.unwrap())];
    assert_verdict(&engine(CONFIG, retrying_after(25)).verify(&regression).await.unwrap(), Verdict::Fail);
}

/// Asks for a quote, and charges some seconds after its answer.
fn charging_later(line: &'static str, seconds: u64, tries: usize) -> FakeRuntime {
    shop(
        |_| (),
        move |service, order| async move {
            let (own, later) = (service.clone(), numbered(&service));
            charge(&service, "POST /rpc", order, 1).await;
            after(&service, seconds, async move { charge(&own, line, later, tries).await });
        },
    )
}

#[tokio::test(start_paused = true)]
async fn work_that_waits_for_a_timer_is_struck_also_by_shards() {
    let config = with("faults.kinds = ['lose_reply']");
    for (line, seconds) in [("POST /charges", 12), ("POST /rpc", 5), ("POST /rpc", 1)] {
        let result = explore(&config, charging_later(line, seconds, 2)).await;
        assert!(only_finding(&result).headline.contains(line), "{seconds}");
        assert_verdict(&explore(&config, charging_later(line, seconds, 1)).await, Verdict::Pass);
    }
    let (engine, mut shards) = (engine(&config, charging_later("POST /charges", 12, 2)), Vec::new());
    for shard in ["1/3", "2/3", "3/3"] {
        let mut options = options(0, None);
        options.shard = Some(shard.parse().unwrap());
        shards.push(engine.explore(&options).await.unwrap());
    }
    assert_verdict(&ordeal_core::merge(shards).unwrap(), Verdict::Fail);
}

#[tokio::test(start_paused = true)]
async fn moving_a_call_to_a_timer_or_raising_its_time_out_is_no_fix() {
    let config = with("faults.kinds = ['lose_reply']");
    let finder = engine(&config, shop(|_| (), async |it, order| charge(&it, "POST /rpc", order, 2).await));
    let regression = [saved(&finder, &finder.explore(&options(0, None)).await.unwrap())];
    for (tries, verdict) in [(2, Verdict::Fail), (1, Verdict::Pass)] {
        let verifier = engine(&config, charging_later("POST /rpc", 5, tries));
        assert_verdict(&verifier.verify(&regression).await.unwrap(), verdict);
    }

    let config = with("faults.kinds = ['delay']");
    let finder = engine(&config, giving_up_after(2));
    let regression = [saved(&finder, &finder.explore(&options(0, None)).await.unwrap())];
    let result = engine(&config, giving_up_after(60)).verify(&regression).await.unwrap();
    assert_verdict(&result, Verdict::Inconclusive);
    assert!(result.regressions[0].detail.contains("raise `max_hold`"), "{:?}", result.regressions);
}

#[tokio::test(start_paused = true)]
async fn no_kill_erases_the_timer_that_a_start_sets_for_what_a_crash_left() {
    let resume = |service: &Context| {
        let is_first = service.memory(|memory| std::mem::replace(&mut memory["up"], json!(true)).is_null());
        let (own, left) = (service.clone(), service.disk(|disk| disk["charging"].take()));
        if is_first && !left.is_null() {
            after(service, 20, async move { charge(&own, "POST /charges", left, 1).await });
        }
    };
    let app = shop(resume, async |service, order| {
        service.disk(|disk| disk["charging"] = order.clone());
        charge(&service, "POST /charges", order, 1).await;
        service.disk(|disk| disk["charging"] = Json::Null);
    });
    let config = with("faults = { kinds = ['kill', 'crash_caller'], placements = ['before'] }");
    assert_eq!(only_finding(&explore(&config, app).await).fault.kind.name(), "crash_caller");
}

#[tokio::test(start_paused = true)]
async fn damage_that_the_recovery_pass_would_repair_is_found() {
    let app = shop(
        |_| (),
        async |service, order| {
            // Only the next order flushes the outbox.
            insert(&service, "outbox", order);
            let mut left = Vec::new();
            for order in rows(&service, "outbox") {
                if service.call("payments", "POST /charges", order.clone()).await.is_err() {
                    left.push(order);
                }
            }
            service.disk(|disk| disk["outbox"] = json!(left));
        },
    );
    let config = with("faults.kinds = ['lose_request']")
        .replace("unique = \"charges.ref\"", "acknowledged = ['order.ref', 'charges.ref'], within = '2s'");
    assert_eq!(only_finding(&explore(&config, app).await).failure.mismatch, "missing");
}

#[tokio::test(start_paused = true)]
async fn an_accepted_failure_hides_no_late_damage_of_its_fault() {
    let config = format!(
        "{}\naccept = [{{ property = 'order.$', reason = 'known' }}]",
        with("faults.kinds = ['lose_reply']")
    );
    let config = config.replace("json.ref = \"{ref}\"", "json.ref = \"{ref}\", expect.json.'$' = true");
    let app = retrying_after(0).service("orders", |service, request| async move {
        let is_paid = request.line != "POST /"
            || service.call("payments", "POST /charges", request.body.clone()).await.is_ok();
        let own = service.clone();
        after(&service, 10, async move {
            charge(&own, "POST /charges", request.body, usize::from(!is_paid)).await
        });
        Response::new(200, is_paid)
    });
    let result = explore(&config, app).await;
    assert_verdict(&result, Verdict::Fail);
    assert!(result.findings.iter().any(|it| it.failure.property == "charged_once"));
}
