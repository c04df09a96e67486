//! Correct apps that are easy to take for broken ones.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use ordeal_core::{PlanSize, Verdict};
use ordeal_engine::Progress;
use ordeal_engine::fake::{Context, FakeRuntime, Request, Response};
use serde_json::{Value as Json, json};
use tokio::time::{Instant, sleep};

use crate::support::*;

const CONFIG: &str = r#"
    app = { recover_within = "3s", ready = ["http://api/health"] }
    table = [{ name = "orders", http = "http://api/orders", columns = ["ref"] }]
    invariant = [{ name = "stored_once", acknowledged = ["order.ref", "orders.ref"] }]
    [[operation]]
    name = "order"
    request = "POST http://api/orders"
    let.ref = "{uuid}"
    json.ref = "{ref}"
    retry = 1
"#;

/// Stores each order once, unless `guard` has an answer of its own to a request that is no look at the table.
fn api(guard: impl Fn(&Context, &Request) -> Option<Response> + Send + Sync + 'static) -> FakeRuntime {
    FakeRuntime::new().service("api", move |service, request| {
        let answer = (request.line != "GET /orders").then(|| guard(&service, &request)).flatten();
        if answer.is_none()
            && request.line == "POST /orders"
            && !rows(&service, "orders").contains(&request.body)
        {
            insert(&service, "orders", request.body);
        }
        std::future::ready(answer.unwrap_or_else(|| Response::new(200, rows(&service, "orders"))))
    })
}

fn with_header(mut response: Response, name: &str, value: &str) -> Response {
    response.headers.push((name.to_owned(), value.to_owned()));
    response
}

fn header<'a>(request: &'a Request, name: &str) -> &'a str {
    request.headers.iter().find(|(it, _)| it == name).map_or("", |(_, value)| value)
}

#[tokio::test(start_paused = true)]
async fn a_rate_limit_is_waited_out_or_named() {
    let limited = |most: usize, seconds: u64, status: u16| {
        let recent: Mutex<Vec<Instant>> = Mutex::default();
        api(move |_, request| {
            let mut recent = recent.lock().unwrap();
            recent.retain(|at| at.elapsed().as_secs() < seconds);
            let is_order = request.line.starts_with("POST");
            let is_over = is_order && recent.len() >= most;
            recent.extend((is_order && !is_over).then(Instant::now));
            is_over
                .then(|| with_header(Response::new(status, "slow down"), "retry-after", &seconds.to_string()))
        })
    };
    for (most, seconds, status) in [(3, 2, 429), (10, 60, 429), (1, 2, 429), (3, 2, 503)] {
        assert_verdict(&explore(CONFIG, limited(most, seconds, status)).await, Verdict::Pass);
    }
    assert_inconclusive(&explore(CONFIG, limited(2, 3600, 429)).await, "lift the app's rate limit");
}

#[tokio::test(start_paused = true)]
async fn a_session_that_a_restart_loses_is_opened_again() {
    let app = api(|service, request| match request.line.as_str() {
        "POST /login" => {
            insert(service, "logins", json!(1));
            let token = format!("session-{}", rows(service, "logins").len());
            service.memory(|memory| memory[&token] = json!(true));
            Some(with_header(
                Response::new(200, json!({ "token": token })),
                "set-cookie",
                &format!("id={token}; Secure"),
            ))
        }
        "GET /health" => None,
        _ => {
            let token = [header(request, "authorization"), header(request, "cookie")].concat();
            let token = token.rsplit([' ', '=']).next().unwrap().to_owned();
            service.memory(|memory| memory[&token].is_null()).then(|| Response::new(401, "log in"))
        }
    });
    let login =
        "[[operation]]\nname = 'login'\nrequest = 'POST http://api/login'\njson.password = 'letmein-1'\n";
    let (head, order) = CONFIG.split_at(CONFIG.find("[[operation]]").unwrap());
    let read = "[[operation]]\nname = 'read'\nrequest = 'GET http://api/mine'\n";
    for setup in ["setup = true", ""] {
        let bearer = "headers.Authorization = 'Bearer {token}'\n";
        for config in [
            format!("{head}{login}{setup}\ncapture.token = '$.token'\n{order}{bearer}{read}{bearer}"),
            format!("{head}{login}{setup}\n{order}{read}"),
        ] {
            assert_verdict(&explore(&config, app.clone()).await, Verdict::Pass);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_app_that_asks_for_patience_for_ever_has_not_recovered() {
    let app = api(|service, request| {
        if has_just_restarted(service) {
            insert(service, "stuck", json!(1));
        }
        (request.line == "POST /orders" && !rows(service, "stuck").is_empty())
            .then(|| Response::new(429, "busy"))
    });
    let config = format!("faults = {{ kinds = ['kill'] }}\nexplore.fail_fast = true\n{CONFIG}");
    let result = explore(&config, app).await;
    assert_eq!(only_finding(&result).failure.property, "recovers");
    assert!(result.effort.duration_ms < 600_000, "{:?}", result.effort);
}

#[tokio::test(start_paused = true)]
async fn a_form_with_a_session_is_opened_again_however_the_app_turns_it_away() {
    let to_login = with_header(Response::new(302, ""), "location", "/accounts/sign-in?next=/orders");
    for (refusal, more) in
        [(Response::new(403, "no"), ""), (to_login.clone(), ""), (to_login, "follow_redirects = true\n")]
    {
        let last_login = Mutex::new(None::<Instant>);
        let app = api(move |service, request| {
            let session = service.memory(|memory| memory["session"].clone());
            let has_session =
                session.as_str().is_some_and(|it| header(request, "cookie") == format!("id={it}"));
            match request.line.as_str() {
                "POST /enter"
                    if last_login
                        .lock()
                        .unwrap()
                        .replace(Instant::now())
                        .is_some_and(|it| it.elapsed().as_secs() < 9) =>
                {
                    Some(with_header(Response::new(429, "later"), "retry-after", "9"))
                }
                "POST /enter" => {
                    insert(service, "logins", json!(1));
                    let id = format!("session-{}", rows(service, "logins").len());
                    service.memory(|memory| memory["session"] = json!(id));
                    Some(with_header(Response::new(200, 1), "set-cookie", &format!("id={id}")))
                }
                "GET /form" => Some(Response::new(200, json!({ "proof": session }))),
                "POST /orders" if !has_session || session != header(request, "x-proof") => {
                    Some(refusal.clone())
                }
                _ => None,
            }
        });
        let (head, order) = CONFIG.split_at(CONFIG.find("[[operation]]").unwrap());
        let config = format!(
            "faults.kinds = ['kill']\n{head}\
             [[operation]]\nname = 'enter'\nsetup = true\nrequest = 'POST http://api/enter'\n\
             [[operation]]\nname = 'form'\nsetup = true\nrequest = 'GET http://api/form'\ncapture.proof = '$.proof'\n\
             {order}headers.X-Proof = '{{proof}}'\n{more}"
        );
        assert_verdict(&explore(&config, app).await, Verdict::Pass);
    }
}

#[tokio::test(start_paused = true)]
async fn an_account_that_a_kill_loses_is_not_signed_up_again() {
    let app = api(|service, request| {
        let has_account = service.memory(|memory| {
            memory["account"] = json!(memory["account"] == true || request.line == "POST /users");
            memory["account"] == true
        });
        let answer = if has_account {
            Response::new(200, json!({ "token": "token-of-ann" }))
        } else {
            Response::new(401, "who?")
        };
        (request.line != "GET /health" && (!has_account || request.line != "POST /orders")).then_some(answer)
    });
    let step = |name: &str| {
        format!(
            "[[operation]]\nname = '{name}'\nsetup = true\nrequest = 'POST http://api/{name}'\ncapture.token = '$.token'\n"
        )
    };
    let config = format!(
        "faults.kinds = ['kill']\n{CONFIG}headers.Authorization = 'Bearer {{token}}'\n{}{}",
        step("users"),
        step("login")
    );
    assert_eq!(only_finding(&explore(&config, app).await).failure.property, "recovers");
}

#[tokio::test(start_paused = true)]
async fn what_expires_while_a_fault_holds_the_client_up_is_no_finding() {
    let ordered = Mutex::new(Instant::now());
    let app = api(move |_, request| {
        let mut ordered = ordered.lock().unwrap();
        *ordered = if request.line == "POST /orders" { Instant::now() } else { *ordered };
        (request.line.starts_with("PUT") && ordered.elapsed().as_secs() >= 2)
            .then(|| Response::new(410, "expired"))
    });
    let config = format!(
        "faults.kinds = ['pause']\n{CONFIG}[[operation]]\nname = 'confirm'\nrequest = 'PUT http://api/confirm/{{ref}}'"
    );
    assert_inconclusive(&explore(&config, app).await, "breaks without any fault too if confirm comes");
}

#[tokio::test(start_paused = true)]
async fn a_slow_start_that_readiness_does_not_cover_is_waited_for() {
    let starting = |again: u64| {
        api(move |service, request| {
            let (own, seconds) = (service.clone(), if has_just_restarted(service) { again } else { 20 });
            if service.memory(|memory| std::mem::replace(&mut memory["starts"], json!(true)).is_null()) {
                after(service, seconds, async move { own.memory(|memory| memory["ready"] = json!(true)) });
            }
            let is_starting =
                request.line != "GET /health" && service.memory(|memory| memory["ready"].is_null());
            is_starting.then(|| Response::new(503, "starting"))
        })
    };
    let config = format!("faults.kinds = ['kill']\n{CONFIG}");
    assert_verdict(&explore(&config, starting(20)).await, Verdict::Pass);
    assert_eq!(only_finding(&explore(&config, starting(200)).await).failure.property, "recovers");
}

#[tokio::test(start_paused = true)]
async fn stock_that_runs_out_inside_a_200_or_in_a_read_leads_to_a_reset_too() {
    let is_out = |service: &Context| rows(service, "orders").len() >= 12;
    let in_a_200 = api(move |service, request| {
        let is_new = request.line == "POST /orders" && !rows(service, "orders").contains(&request.body);
        (is_new && is_out(service)).then(|| Response::new(200, "sold out"))
    });
    let in_a_read = api(move |service, request| {
        (request.line == "GET /left").then(|| Response::new(200, !is_out(service)))
    });
    let read = "[[operation]]\nname = 'look'\nrequest = 'GET http://api/left'\nexpect.json.'$' = true";
    for (app, more) in [(in_a_200, "expect.contains = '{ref}'"), (in_a_read, read)] {
        let result = explore(&format!("{CONFIG}{more}"), app).await;
        assert_verdict(&result, Verdict::Pass);
        assert!(result.notes[0].contains("so the app was reset"), "{:?}", result.notes);
    }
}

#[tokio::test(start_paused = true)]
async fn stock_that_ordeal_uses_up_leads_to_a_reset() {
    let with_stock = |stock| {
        api(move |service, request| {
            let orders = rows(service, "orders");
            let is_out =
                request.line == "POST /orders" && orders.len() >= stock && !orders.contains(&request.body);
            is_out.then(|| Response::new(409, "out of stock"))
        })
    };
    for stock in [4, 5, 12] {
        let result = explore(CONFIG, with_stock(stock)).await;
        assert_verdict(&result, Verdict::Pass);
        assert!(result.notes[0].contains(&format!("is refused after {stock} passes")), "{:?}", result.notes);
    }
    assert_inconclusive(&explore(CONFIG, with_stock(2)).await, "order works only 2 times on a fresh app");
}

#[tokio::test(start_paused = true)]
async fn a_quota_that_only_faults_use_up_is_a_finding() {
    let app = api(|service, request| {
        if has_just_restarted(service) {
            insert(service, "leaked", json!(1));
        }
        (request.line == "POST /orders" && rows(service, "leaked").len() >= 3)
            .then(|| Response::new(409, "no slot"))
    });
    assert_eq!(PlanSize::from(&only_finding(&explore(CONFIG, app).await).plan).faults, 3);
}

#[tokio::test(start_paused = true)]
async fn a_start_that_always_takes_longer_than_recover_within_is_waited_for() {
    let starting = |again: u64| {
        api(move |service, _| {
            let (own, seconds) = (service.clone(), if has_just_restarted(service) { again } else { 4 });
            if service.memory(|memory| std::mem::replace(&mut memory["starts"], json!(true)).is_null()) {
                after(service, seconds, async move { own.memory(|memory| memory["ready"] = json!(true)) });
            }
            service.memory(|memory| memory["ready"].is_null()).then(|| Response::new(503, "starting"))
        })
    };
    let result = explore(CONFIG, starting(4)).await;
    assert_verdict(&result, Verdict::Pass);
    assert!(result.notes[0].contains("even a plain start"), "{:?}", result.notes);
    assert_eq!(only_finding(&explore(CONFIG, starting(30)).await).failure.property, "recovers");
}

#[tokio::test(start_paused = true)]
async fn a_job_that_always_takes_longer_than_recover_within_gets_its_own_time() {
    let poll = "[[operation]]\nname = 'poll'\nrequest = 'GET http://api/{ref}'\nexpect = { json.'$' = true, within = '60s' }";
    let app = api(|service, request| {
        let began = service.disk(|disk| disk[request.line.as_str()].as_u64());
        static START: std::sync::LazyLock<Instant> = std::sync::LazyLock::new(Instant::now);
        let now = START.elapsed().as_secs();
        service.disk(|disk| disk[request.line.as_str()] = json!(began.unwrap_or(now)));
        (request.line.len() > 30).then(|| Response::new(200, began.is_some_and(|began| now > began + 5)))
    });
    assert_verdict(&explore(&format!("{CONFIG}{poll}"), app).await, Verdict::Pass);
}

#[tokio::test(start_paused = true)]
async fn slow_work_is_no_defect_even_without_within() {
    let app = FakeRuntime::new().service("api", |service, request| async move {
        if request.line == "POST /orders" && !rows(&service, "queue").contains(&request.body) {
            insert(&service, "queue", request.body);
        }
        every(&service, 2000, async |it| it.disk(|disk| disk["orders"] = disk["queue"].clone()));
        Response::new(200, rows(&service, "orders"))
    });
    assert_verdict(&explore(CONFIG, app).await, Verdict::Pass);
}

/// Answers `failure` when its call to the store fails.
fn front(success: Response, failure: Response) -> FakeRuntime {
    api(|_, _| None).service("front", move |service, request| {
        let (success, failure) = (success.clone(), failure.clone());
        async move {
            match request.line.as_str() {
                "POST /orders"
                    if service.call("api", "POST /orders", request.body.clone()).await.is_err() =>
                {
                    failure
                }
                "POST /orders" => success,
                line => Response::new(
                    if rows(&service, "none").is_empty() && line.len() > 30 { 200 } else { 404 },
                    1,
                ),
            }
        }
    })
}

#[tokio::test(start_paused = true)]
async fn an_error_inside_a_200_or_a_302_acknowledges_nothing() {
    let config = format!(
        "faults.kinds = ['lose_request']\n{}",
        CONFIG.replace("POST http://api", "POST http://front").replace("retry = 1", "")
    );
    let (ok, to) =
        (|body| Response::new(200, body), |place| with_header(Response::new(302, ""), "location", place));
    for (success, failure, says) in [
        (ok(json!({ "data": 1 })), ok(json!({ "data": null, "errors": [{ "message": "down" }] })), ""),
        (
            ok(json!({ "jsonrpc": "2.0", "result": 1 })),
            ok(json!({ "jsonrpc": "2.0", "error": { "code": 1 } })),
            "",
        ),
        (ok(json!({ "error": "none" })), ok(json!({ "error": "the store is down" })), ""),
        (ok(json!({ "status": "ok" })), ok(json!({ "status": "error" })), ""),
        (ok(json!(1)), to("/oops"), ""),
        (to("/cart?error="), to("/cart?error=payment"), "expect.status = 302"),
        (ok(json!({ "state": "done" })), ok(json!({ "state": "failed" })), "success.json.'$.state' = 'done'"),
        (ok(json!("thanks")), ok(json!("sorry")), "success.contains = 'thanks'"),
        (to("http://front/orders/7"), to("/cart"), "success = { status = 302, location = '/orders/*' }"),
        (to("/thanks"), ok(json!("the form again")), "success.status = 302"),
    ] {
        let app = front(success, failure);
        assert_verdict(&explore(&format!("{config}{says}"), app.clone()).await, Verdict::Pass);
        if !says.is_empty() && !says.contains("302") {
            assert_verdict(&explore(&config, app).await, Verdict::Fail);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_steps_that_build_on_one_without_success_are_skipped() {
    let config = CONFIG
        .replace("POST http://api", "POST http://front")
        .replace("retry = 1", "success.contains = 'thanks'");
    let config = format!(
        "faults.kinds = ['lose_request']\n{config}[[operation]]\nname = 'pay'\nrequest = 'PUT http://front/{{ref}}'"
    );
    let result = explore(&config, front(Response::new(200, "thanks"), Response::new(200, "sorry"))).await;
    assert_verdict(&result, Verdict::Pass);
    assert!(
        result
            .trials
            .iter()
            .flat_map(|it| &it.sequence)
            .any(|it| it == "pay: skipped, since no step gave `{ref}`")
    );
}

#[tokio::test(start_paused = true)]
async fn the_page_after_a_redirect_neither_refuses_nor_repeats_a_write() {
    for status in [403, 503] {
        let app = api(|_, _| None).service("pages", async |_, _| Response::new(200, 1));
        let app = app.service("front", move |service, request| async move {
            if request.line == "POST /orders" {
                insert(&service, "orders", request.body);
                return with_header(Response::new(303, ""), "location", "/thanks");
            }
            let is_shown =
                request.line == "GET /orders" || service.call("pages", "GET /", Json::Null).await.is_ok();
            Response::new(if is_shown { 200 } else { status }, rows(&service, "orders"))
        });
        let config = CONFIG.replace("api/orders", "front/orders");
        let config = format!("faults = {{ kinds = ['lose_request'] }}\n{config}follow_redirects = true");
        assert_verdict(&explore(&config, app).await, Verdict::Pass);
    }
}

#[tokio::test(start_paused = true)]
async fn a_get_that_works_only_once_is_named_and_no_finding() {
    let app = api(|service, request| {
        let was_used = request.line.len() > 30
            && service.disk(|disk| std::mem::replace(&mut disk[&request.line], json!(true)) == true);
        was_used.then(|| Response::new(410, "used"))
    });
    let config = format!("{CONFIG}[[operation]]\nname = 'confirm'\nrequest = 'GET http://api/{{ref}}'\n");
    let result = explore(&config, app.clone()).await;
    assert_inconclusive(&result, "give it `read_only = false`");
    assert_eq!((result.unconfirmed.len(), result.reasons.len()), (0, 1), "{:?}", result.reasons);
    assert_verdict(&explore(&format!("{config}read_only = false"), app).await, Verdict::Pass);
}

#[tokio::test(start_paused = true)]
async fn a_failure_without_a_fault_is_told_at_once_and_keeps_its_step() {
    let config = format!("{CONFIG}[[operation]]\nname = 'read'\nrequest = 'GET http://api/{{ref}}'\n")
        .replace("\"3s\"", "\"30s\"");
    let app = |is_forbidden: bool| {
        api(move |_, request| {
            (is_forbidden && request.line.len() > 30).then(|| Response::new(403, "no role"))
        })
    };
    let (told, began) = (Arc::new(Mutex::new(None)), Instant::now());
    let heard = told.clone();
    let finder = engine(&config, app(true)).with_progress(move |progress| {
        if let Progress::Failed(text) = progress {
            *heard.lock().unwrap() = Some((text.clone(), began.elapsed()));
        }
    });
    let result = finder.explore(&options(0, None)).await.unwrap();
    let (text, after) = told.lock().unwrap().clone().unwrap();
    assert!(
        text.contains("GET http://api/")
            && text.contains("403 \"no role\"")
            && after < Duration::from_secs(1),
        "{text}"
    );
    assert!(result.effort.duration_ms < 30_000);
    assert_verdict(
        &engine(&config, app(false)).verify(&[saved(&finder, &result)]).await.unwrap(),
        Verdict::Pass,
    );
}

#[tokio::test(start_paused = true)]
async fn try_sends_each_step_once() {
    let sent = Arc::new(Mutex::new(0));
    let counted = sent.clone();
    let app = api(move |_, request| {
        *counted.lock().unwrap() += usize::from(request.line == "POST /orders");
        None
    });
    assert_verdict(&engine(CONFIG, app).try_once(0).await.unwrap(), Verdict::Pass);
    assert_eq!(*sent.lock().unwrap(), 1);
    let refusing = api(|_, request| (request.line == "POST /orders").then(|| Response::new(403, "no")));
    assert_eq!(
        only_finding(&engine(CONFIG, refusing).try_once(0).await.unwrap()).failure.property,
        "order.status"
    );
}

#[tokio::test(start_paused = true)]
async fn the_tables_of_a_failing_trial_are_read_at_its_end() {
    let app = FakeRuntime::new().service("api", |service, request| async move {
        let is_first = has_just_restarted(&service);
        if request.line == "POST /orders" {
            sleep(Duration::from_millis(5)).await;
            insert(&service, "orders", request.body);
            return Response::new(if rows(&service, "restarts").is_empty() { 200 } else { 202 }, 1);
        }
        (0..usize::from(is_first)).for_each(|_| insert(&service, "restarts", json!(1)));
        Response::new(200, rows(&service, "orders"))
    });
    let folder = tempfile::tempdir().unwrap();
    let config =
        format!("faults = {{ kinds = ['kill'], placements = ['before'] }}\n{CONFIG}expect.status = 200");
    let result = engine(&config, app).with_traces(folder.path()).explore(&options(0, None)).await.unwrap();
    let trace = ordeal_engine::Trace::read(only_finding(&result).trace.as_ref().unwrap().as_ref()).unwrap();
    let evidence = ordeal_engine::Stored::new(trace, None).unwrap().evidence(None).unwrap();
    let answered = evidence.history.iter().filter(|row| row.status.is_some());
    assert_eq!(evidence.tables[0].as_ref().unwrap().rows.len(), answered.count());
}
