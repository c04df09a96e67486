//! Two clients on one subject, in the default sweep.

use std::time::Duration;

use ordeal_core::{Finding, PlanSize, Replay, RunResult, Status, Verdict};
use ordeal_engine::fake::{Context, FakeRuntime, Request, Response};
use serde_json::{Value as Json, json};

use crate::support::*;

const WALLET: &str = r#"
    faults = { kinds = ['race'], watch = '2s' }
    app.recover_within = '5s'
    table = [{ name = "wallets", http = "http://store/wallets", columns = ["id", "balance", "writes"] }]

    [[operation]]
    name = "open"
    request = "POST http://api/open"
    let.id = "{uuid}"
    json.id = "{id}"

    [[operation]]
    name = "top_up"
    request = "POST http://api/top_up"
    let.amount = "{int 1..99}"
    json = { id = "{id}", amount = "{amount}" }
"#;
const ADDS_UP: &str = r#"
    [[invariant]]
    name = "adds_up"
    each = "select balance, (select total(amount) from top_up t where t.id = w.id and outcome = 'ok') as paid from wallets w"
    must = "balance = paid"
"#;

#[derive(Clone, Copy, PartialEq)]
enum Guard {
    None,
    Lock,
    /// Tries again if the balance has changed, and counts each try.
    Retry,
    Refusal,
    /// Checks that the wallet is new, and then makes it.
    LockButNotForOpening,
}

fn wallet(guard: Guard) -> FakeRuntime {
    let app = FakeRuntime::new().service("api", move |service, request| async move {
        let has_lock =
            guard == Guard::Lock || guard == Guard::LockButNotForOpening && request.line != "POST /open";
        while has_lock && service.memory(|it| std::mem::replace(it, json!(true))) == json!(true) {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        let status = act(guard, &service, &request).await.unwrap_or(503);
        service.memory(|it| *it = if has_lock { Json::Null } else { it.take() });
        Response::new(status, Json::Null)
    });
    app.service("store", |service, Request { line, body, .. }| async move {
        let mut all = rows(&service, "wallets");
        let own = all.iter_mut().find(|it| it["id"] == body["id"]);
        let answer = match (line.as_str(), own) {
            ("GET /wallets", _) => return Response::new(200, all),
            ("GET /balance", own) => own.map_or(Json::Null, |it| it["balance"].clone()),
            ("POST /wallets", own) if own.is_none() || body["is_checked"] == false => {
                all.push(json!({ "id": body["id"], "balance": 0, "writes": 0 }));
                json!(true)
            }
            ("PUT /balance", Some(own)) => {
                let is_current = body["old"].is_null() || body["old"] == own["balance"];
                own["writes"] = json!(own["writes"].as_i64().unwrap() + 1);
                own["balance"] = if is_current { body["new"].clone() } else { own["balance"].clone() };
                json!(is_current)
            }
            _ => json!(false),
        };
        service.disk(|disk| disk["wallets"] = json!(all));
        Response::new(200, answer)
    })
}

async fn act(guard: Guard, service: &Context, Request { line, body, .. }: &Request) -> Option<u16> {
    let call = async |line, body| Some(service.call("store", line, body).await.ok()?.body);
    loop {
        let balance = call("GET /balance", body.clone()).await?;
        let is_done = match (line.as_str(), balance.as_i64()) {
            ("POST /open", Some(_)) => return Some(409),
            ("POST /open", None) => {
                let is_checked = guard != Guard::LockButNotForOpening;
                call("POST /wallets", json!({ "id": body["id"], "is_checked": is_checked })).await?
            }
            (_, None) => return Some(404),
            (_, Some(old)) => {
                let checked = [Guard::Retry, Guard::Refusal].contains(&guard).then_some(old);
                let new = old + body["amount"].as_i64()?;
                call("PUT /balance", json!({ "id": body["id"], "old": checked, "new": new })).await?
            }
        };
        match (is_done == true, guard) {
            (true, _) => return Some(200),
            (false, Guard::Retry) => {}
            (false, _) => return Some(409),
        }
    }
}

#[track_caller]
fn sure_finding(result: &RunResult) -> &Finding {
    let finding = only_finding(result);
    assert_eq!(finding.replay, Replay { attempted: 3, reproduced: 3 });
    finding
}

#[tokio::test(start_paused = true)]
async fn a_lost_update_is_found_shown_and_guarded() {
    let config = [WALLET, ADDS_UP].concat();
    let buggy = engine(&config, wallet(Guard::None));
    let result = buggy.explore(&options(0, None)).await.unwrap();
    let finding = sure_finding(&result);
    let start = "top_up: a second client ran top_up while api -> store PUT /balance was held; adds_up broke";
    assert!(finding.headline.starts_with(start), "{}", finding.headline);
    assert_eq!(PlanSize::from(&finding.plan), PlanSize { operations: 3, faults: 1 });
    assert_eq!(
        finding.clients,
        [
            ["client 1: top_up", "client 2: top_up"],
            ["store: GET /balance", ""],
            ["held at store: PUT /balance", ""],
            ["", "store: GET /balance"],
            ["", "store: PUT /balance"],
            ["", "-> 200"],
            ["store: PUT /balance", ""],
            ["-> 200", ""],
        ]
    );
    let saved = [saved(&buggy, &result)];
    assert_verdict(&buggy.verify(&saved).await.unwrap(), Verdict::Fail);
    assert_verdict(&engine(&config, wallet(Guard::Lock)).verify(&saved).await.unwrap(), Verdict::Pass);
}

#[tokio::test(start_paused = true)]
async fn the_serial_orders_need_no_written_promise() {
    let buggy = engine(WALLET, wallet(Guard::None));
    let result = buggy.explore(&options(0, None)).await.unwrap();
    let summary = &sure_finding(&result).failure.summary;
    assert!(summary.starts_with("the sum of wallets.balance changed by"), "{summary}");
    let saved = [saved(&buggy, &result)];
    for guard in [Guard::Lock, Guard::Retry, Guard::Refusal] {
        assert_verdict(&engine(WALLET, wallet(guard)).verify(&saved).await.unwrap(), Verdict::Pass);
    }
}

#[tokio::test(start_paused = true)]
async fn the_same_request_twice_gets_past_a_check() {
    let result = explore(WALLET, wallet(Guard::LockButNotForOpening)).await;
    assert_eq!(
        sure_finding(&result).headline,
        "open: a second client sent the same request while api -> store POST /wallets was held; serial order \
         broke: the number of rows in wallets changed by 2, and by 1 if the clients take turns"
    );
}

#[tokio::test(start_paused = true)]
async fn a_lock_a_retry_and_a_refusal_are_correct() {
    for (guard, jobs) in [(Guard::Lock, 1), (Guard::Retry, 2), (Guard::Refusal, 3)] {
        let mut options = options(jobs, None);
        options.jobs = jobs as usize;
        let result = engine(&[WALLET, ADDS_UP].concat(), wallet(guard)).explore(&options).await.unwrap();
        assert_verdict(&result, Verdict::Pass);
        assert_eq!(statuses(&result, "race", "serial order"), [Status::Pass; 4]);
        let point = "race api -> store PUT /balance against top_up";
        assert!(result.complete && result.owed.iter().any(|owed| owed.point == point), "{:#?}", result.owed);
    }
}

#[tokio::test(start_paused = true)]
async fn a_promise_that_allows_for_only_one_client_raises_no_alarm() {
    let once = "[[invariant]]\nname = 'once'\neach = 'select writes from wallets'\nmust = 'writes < 2'";
    let config = [&WALLET.replace("['race']", "['race', 'lose_request']"), once].concat();
    let result = explore(&config, wallet(Guard::Lock)).await;
    assert_verdict(&result, Verdict::Pass);
    let note = "top_up is not raced against top_up, since once breaks even if the clients take turns";
    assert!(result.notes.iter().any(|it| it.starts_with(note)), "{:#?}", result.notes);

    let mut parts = Vec::new();
    for shard in ["1/2", "2/2"] {
        let mut options = options(0, None);
        options.shard = shard.parse().ok();
        parts.push(engine(&config, wallet(Guard::Lock)).explore(&options).await.unwrap());
    }
    assert_verdict(&ordeal_core::merge(parts).unwrap(), Verdict::Pass);
}

#[tokio::test(start_paused = true)]
async fn a_list_of_kinds_gets_no_race_unasked() {
    let result = explore(&WALLET.replace("['race']", "['lose_reply']"), wallet(Guard::None)).await;
    assert_verdict(&result, Verdict::Pass);
}

#[tokio::test(start_paused = true)]
async fn a_write_that_its_scenario_has_refused_races_too() {
    let config = r#"
        faults = { kinds = ['race'], watch = '2s' }
        operation = [
            { name = 'plan', request = 'POST http://api/plan', let.shift = '{uuid}', json = '{shift}' },
            { name = 'first_leaves', request = 'POST http://api/first', json = '{shift}' },
            { name = 'second_leaves', request = 'POST http://api/second', json = '{shift}' },
        ]
        table = [{ name = 'leaves', http = 'http://store/leaves', columns = ['shift', 'who'] }]
        invariant = [{ name = 'one_stays', each = 'select count(distinct who) as n from leaves group by shift', must = 'n < 2' }]"#;
    let app = FakeRuntime::new().service("api", |service, Request { line, body, .. }| async move {
        let Ok(all) = service.call("store", "GET /leaves", Json::Null).await else {
            return Response::new(503, Json::Null);
        };
        if line != "POST /plan" && all.body.as_array().unwrap().iter().all(|it| it["shift"] != body) {
            let _ = service.call("store", "POST /leaves", json!({ "shift": body, "who": line })).await;
        }
        Response::new(200, Json::Null)
    });
    let app = app.service("store", |service, request| async move {
        if request.line == "POST /leaves" && !rows(&service, "leaves").contains(&request.body) {
            insert(&service, "leaves", request.body);
        }
        Response::new(200, rows(&service, "leaves"))
    });
    assert_eq!(sure_finding(&explore(config, app).await).failure.property, "one_stays");
}

#[tokio::test(start_paused = true)]
async fn a_read_that_a_cache_takes_over_is_named_and_not_owed() {
    let reads = std::sync::Arc::new(std::sync::atomic::AtomicU32::new(0));
    let app = FakeRuntime::new().service("api", move |service, _| {
        let is_cached = reads.fetch_add(1, std::sync::atomic::Ordering::Relaxed) > 6;
        async move {
            for line in ["GET /settings", "POST /notes"].into_iter().skip(usize::from(is_cached)) {
                let _ = service.call("store", line, Json::Null).await;
            }
            Response::new(200, Json::Null)
        }
    });
    let app = app.service("store", |_, _| async { Response::new(200, json!({ "is": "done" })) });
    let result =
        explore("faults.kinds = ['race']\noperation = [{ name = 'add', request = 'POST http://api/' }]", app)
            .await;
    assert_verdict(&result, Verdict::Pass);
    let note = "add no longer made the read api -> store GET /settings, so it was not struck";
    assert!(result.notes.iter().any(|it| it == note), "{:#?}", result.notes);
}
