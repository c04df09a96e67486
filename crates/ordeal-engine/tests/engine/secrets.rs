//! Planted secrets reach nothing that is kept, and masking them changes no verdict.

use base64::prelude::*;
use ordeal_core::{RunResult, Verdict};
use ordeal_engine::fake::{Context, FakeRuntime, Request, Response};
use ordeal_engine::{Exploration, Stored};
use ordeal_trace::{Regression, Trace};
use serde_json::{Value as Json, json};

use crate::support::*;

/// The result, the verdict that its trace gets offline, and all that was kept.
async fn run(config: &str, app: FakeRuntime) -> (RunResult, Verdict, String) {
    let folder = tempfile::tempdir().unwrap();
    let engine =
        engine(&format!("faults = {{ kinds = ['kill'], exclude = ['invariant known'] }}\n{config}"), app)
            .with_traces(folder.path());
    let result = engine.explore(&Exploration::default()).await.unwrap();
    let trace = Trace::read(&folder.path().join("run.trace")).unwrap();
    let offline = Stored::new(trace, None).unwrap().judge().unwrap().verdict;
    let files =
        std::fs::read_dir(folder.path()).unwrap().map(|file| std::fs::read(file.unwrap().path()).unwrap());
    let traces: String = files.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()).collect();
    let kept = format!("{}{traces}", json!(result));
    (result, offline, kept)
}

/// Repeats all that it is sent, and the password of a Basic header.
fn parrot() -> FakeRuntime {
    FakeRuntime::new().service("api", |_, Request { line, headers, body, .. }| async move {
        let basic =
            headers.iter().find_map(|(_, value)| BASE64_STANDARD.decode(value.strip_prefix("Basic ")?).ok());
        let login = basic.map(|login| String::from_utf8(login).unwrap());
        let mut answer = json!({ "line": line, "headers": headers, "body": body, "login": login });
        answer["code"] = json!(["planted", "by-the-app"].join("-"));
        Response::new(200, if line == "GET /code" { answer } else { json!([line, headers, body, login]) })
    })
}

#[tokio::test(start_paused = true)]
async fn a_credential_is_known_wherever_the_configuration_puts_it() {
    let basic = format!("headers.Authorization = 'Basic {}'", BASE64_STANDARD.encode("ann:planted-password"));
    let mut leaked = Vec::new();
    for (url, more) in [
        ("?api_key=planted-literal", ""),
        ("?n={uuid}&access_token=planted-literal", ""),
        ("", "headers.X-Session-Id = 'planted-literal'"),
        ("", "headers.X-Auth-Key = 'planted-literal'"),
        ("", basic.as_str()),
        ("", "json.users = [{ password = 'planted-literal' }]"),
        ("", "text = 'user=ann&password=planted-literal'"),
        ("", "let.k = 'planted-literal'\nheaders.Authorization = 'Bearer {k}'"),
        ("", "text = '{password}'\n[values]\npassword = 'planted-literal'"),
        (
            "?token={c}",
            "[[operation]]\nname = 'get'\nsetup = true\nrequest = 'GET http://api/code'\ncapture.c = '$.code'",
        ),
    ] {
        let config = format!("[[operation]]\nname = 'send'\nrequest = 'POST http://api/{url}'\n{more}");
        let (result, offline, kept) = run(&config, parrot()).await;
        assert_eq!((result.verdict, offline), (Verdict::Pass, Verdict::Pass), "{config}");
        leaked.extend(kept.contains("planted").then_some(config));
    }
    assert!(leaked.is_empty(), "{leaked:#?}");
}

#[tokio::test(start_paused = true)]
async fn an_address_with_a_key_in_it_is_a_secret() {
    for address in ["http://api/?key=planted-value", "https://planted-value@errors/"] {
        let text = "operation = [{ name = 'send', request = 'POST http://api/', text = '${URL}' }]";
        let config = ordeal_core::Config::parse("ordeal.toml", text).unwrap();
        let services = ordeal_faults::Runtime::services(&parrot());
        let workload = ordeal_engine::Workload::new(config, services, |_| Some(address.to_owned())).unwrap();
        assert!(!workload.mask(address).contains("planted"), "{address}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_state_under_a_name_like_a_credentials_changes_no_verdict() {
    let app = || {
        FakeRuntime::new().service("api", |_, _| async {
            let mut response = Response::new(200, json!({ "token_phase": "pending" }));
            response.headers.push(("x-token-state".into(), "fresh".into()));
            response
        })
    };
    for rest in [
        "expect.headers.X-Token-State = 'fresh'",
        "[[table]]\nname = 'states'\nhttp = 'http://api/'\n\
         [[invariant]]\nname = 'known'\neach = 'select * from states'\nmust = \"token_phase = 'pending'\"",
    ] {
        let (result, offline, _) =
            run(&format!("[[operation]]\nname = 'read'\nrequest = 'GET http://api/'\n{rest}"), app()).await;
        assert_eq!((result.verdict, offline), (Verdict::Pass, Verdict::Pass), "{rest}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_whose_name_holds_an_encoded_secret_is_struck_and_replayed() {
    let config = "faults.kinds = ['lose_reply']
        operation = [{ name = 'write', request = 'POST http://api/', text = '${TOKEN}', expect.json.'$' = true }]";
    let name = format!("POST /{}/{}", TOKEN.replace('-', "%2D"), BASE64_URL_SAFE.encode(TOKEN));
    let app = FakeRuntime::new().service("store", |_, _| async { Response::new(200, Json::Null) });
    let app = app.service("api", move |service: Context, _| {
        let name = name.clone();
        async move { Response::new(200, service.call("store", &name, Json::Null).await.is_ok()) }
    });
    let finder = engine(config, app.clone());
    let found = finder.explore(&Exploration::default()).await.unwrap();
    let regression =
        Regression::of(only_finding(&found), finder.workload().definition("write.$").unwrap()).unwrap();
    assert!(regression.title.contains("POST /REDACTED_1/REDACTED_1 "), "{}", regression.title);
    let verified = engine(config, app).verify(&[regression]).await.unwrap();
    assert_eq!(verified.regressions[0].replay.reproduced, 3);
}

fn new_token() -> String {
    format!("planted-{}", std::time::UNIX_EPOCH.elapsed().unwrap().as_nanos())
}

#[tokio::test(start_paused = true)]
async fn a_token_is_known_before_the_calls_that_made_it_are_stored() {
    let app = FakeRuntime::new().service("store", |_, _| async { Response::new(200, Json::Null) });
    let app = app.service("api", |service, _| async move {
        let token = new_token();
        let _ = service.call("store", "POST /sessions", json!(token)).await;
        Response::new(200, json!({ "token": token }))
    });
    let (.., kept) = run("operation = [{ name = 'log_in', request = 'POST http://api/' }]", app).await;
    assert!(kept.contains("POST /sessions") && !kept.contains("planted"));
}

#[tokio::test(start_paused = true)]
async fn a_cookie_that_a_redirect_sets_is_known() {
    let app = FakeRuntime::new().service("api", |_, request| async move {
        let mut response =
            Response::new(if request.line == "POST /" { 303 } else { 200 }, json!(request.headers));
        let headers = [("location", "/home".to_owned()), ("set-cookie", format!("sid={}", new_token()))];
        response.headers.extend(headers.map(|(name, value)| (name.to_owned(), value)));
        response
    });
    let config = "operation = [{ name = 'log_in', request = 'POST http://api/', follow_redirects = true }]";
    let (.., kept) = run(config, app).await;
    assert!(kept.contains("sid=") && !kept.contains("planted"));
}

#[tokio::test(start_paused = true)]
async fn a_mistake_in_an_invariant_quotes_no_secret_from_the_rows() {
    let config = "operation = [{ name = 'write', request = 'POST http://api/', text = '${TOKEN}' }]
        table = [{ name = 't', http = 'http://api/' }]
        invariant = [{ name = 'positive', each = 'select n from t', must = 'cast(n as numeric) > 0' }]";
    let app = FakeRuntime::new().service("api", |_, _| async { Response::new(200, json!([{ "n": TOKEN }])) });
    let error = engine(config, app).explore(&Exploration::default()).await.unwrap_err().to_string();
    assert!(error.contains("REDACTED") && !error.contains("planted"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn observe_shows_no_secret_in_its_graph() {
    let config = "operation = [{ name = 'write', request = 'POST http://api/', text = '${TOKEN}' }]";
    let app = FakeRuntime::new().service("store", |_, _| async { Response::new(200, Json::Null) });
    let app = app.service("api", |service, _| async move {
        Response::new(200, service.call("store", &format!("POST /{TOKEN}"), Json::Null).await.is_ok())
    });
    let result = engine(config, app).observe(&Default::default(), async |_| Ok(0)).await.unwrap();
    assert_eq!(result.graph[0].calls, ["POST /REDACTED_1"]);
}

const WRITE: &str = "operation = [{ name = 'write', request = 'POST http://api/' }]
    table = [{ name = 'users', http = 'http://api/' }]";

/// Each write adds the row that `row` makes from the number of rows so far.
fn keeping(row: fn(&Context, usize) -> Json) -> FakeRuntime {
    FakeRuntime::new().service("api", move |service, request| async move {
        if request.line == "POST /" {
            insert(&service, "rows", row(&service, rows(&service, "rows").len()));
        }
        Response::new(200, if request.line == "GET /" { json!(rows(&service, "rows")) } else { Json::Null })
    })
}

#[tokio::test(start_paused = true)]
async fn credentials_in_rows_reach_no_finding_and_equal_ones_stay_equal() {
    let app = keeping(|service, count| {
        let key = format!("planted-key-{}", if has_just_restarted(service) { 0 } else { count });
        json!({ "id": count, "api_key": key, "password_hash": format!("planted-{count}"), "pin": "q7z",
            "profile": { "oauth": { "refresh_token": "planted-refresh" } }, "token_type": "readable-kind",
            "name": "smtp_password", "value": "planted-setting" })
    });
    for rule in [
        "unique = 'users.api_key'",
        "each = 'select *, count(*) as n from users group by api_key'\nmust = 'n = 1'",
    ] {
        let (result, offline, kept) =
            run(&format!("{WRITE}\n[[invariant]]\nname = 'once'\n{rule}"), app.clone()).await;
        assert_eq!((only_finding(&result).failure.property.as_str(), offline), ("once", Verdict::Fail));
        assert!(
            kept.contains("readable-kind") && !kept.contains("planted") && !kept.contains("q7z"),
            "{rule}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_secret_that_is_learnt_late_leaves_the_traces_and_the_result() {
    // Only the last trials give the first value a credential's name.
    let restarts = std::sync::Arc::new(std::sync::atomic::AtomicU32::new(0));
    let app = FakeRuntime::new().service("api", move |service, _| {
        let is_wrong = has_just_restarted(&service);
        let count = restarts.fetch_add(is_wrong.into(), std::sync::atomic::Ordering::Relaxed);
        let name = if count >= 3 { "token" } else { "note" };
        async move { Response::new(200, json!({ "ok": !is_wrong, name: "planted-late-value" })) }
    });
    let config = "operation = [{ name = 'read', request = 'GET http://api/', expect.json.'$.ok' = true }]";
    let (result, offline, kept) = run(config, app).await;
    assert_eq!((result.verdict, offline), (Verdict::Fail, Verdict::Fail));
    assert!(kept.contains(r#""note":"REDACTED_"#) && !kept.contains("planted"));
}

#[tokio::test(start_paused = true)]
async fn a_promise_about_the_form_of_a_secret_gets_the_same_verdict_from_the_trace() {
    let app = || {
        keeping(
            |_, count| json!({ "token": format!("tok_planted{count}"), "pin": 4000 + count, "copy": 4000 + count }),
        )
    };
    let promising = |must: &str| {
        format!(
            "{WRITE}\n[[invariant]]\nname = 'form'\nwithin = '1s'\neach = 'select * from users'\nmust = \"{must}\""
        )
    };
    for (must, verdict) in
        [("token like 'tok%' and pin = copy", Verdict::Pass), ("token not like 'tok%'", Verdict::Fail)]
    {
        let (result, offline, kept) = run(&promising(must), app()).await;
        assert_eq!((result.verdict, offline), (verdict, verdict), "{must}");
        assert!(!kept.contains("planted") && !kept.contains("control does not pass"), "{must}");
    }

    // A promise that the run did not judge cannot be read from the stand-ins.
    let folder = tempfile::tempdir().unwrap();
    let engine = engine(&promising("copy is not null"), app()).with_traces(folder.path());
    engine.explore(&Exploration::default()).await.unwrap();
    for (must, verdict) in [
        ("token not like 'tok%'", Verdict::Inconclusive),
        ("length(token) = 12", Verdict::Inconclusive),
        ("token is not null and copy >= 4000", Verdict::Pass),
    ] {
        let config = ordeal_core::Config::parse("ordeal.toml", &promising(must)).unwrap();
        let stored =
            Stored::new(Trace::read(&folder.path().join("run.trace")).unwrap(), Some(config)).unwrap();
        assert_eq!(stored.judge().unwrap().verdict, verdict, "{must}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_password_that_is_also_a_name_leaves_the_name_readable() {
    for password in ["users", "amount", "balance", "write", "request", "postgres", "user"] {
        let config = format!(
            "operation = [{{ name = 'write', request = 'POST http://api/', json.password = '{password}' }}]
            table = [{{ name = 'users', http = 'http://api/' }}]
            invariant = [{{ name = 'once', unique = 'users.amount' }}]"
        );
        let app = keeping(|_, count| json!({ "amount": count, "balance": 1, "user_id": 1 }));
        let (result, offline, kept) = run(&config, app).await;
        assert_eq!((result.verdict, offline), (Verdict::Pass, Verdict::Pass), "{password}");
        for name in [
            "unique = 'users.amount'",
            "balance",
            "user_id",
            "name = 'write', request",
            "password = 'REDACTED_",
        ] {
            assert!(kept.contains(name), "{password} hides {name}");
        }
        assert!(!kept.contains(&format!(r#""password":"{password}""#)), "{password}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_token_of_an_answer_that_a_fault_destroyed_is_masked() {
    let app = FakeRuntime::new().service("store", |_, _| async { Response::new(200, Json::Null) });
    let app = app.service("api", |service, _| async move {
        let token = new_token();
        let _ = service.call("store", "POST /logins", json!({ "id": token })).await;
        Response::new(200, json!({ "token": token }))
    });
    let folder = tempfile::tempdir().unwrap();
    let config =
        "faults.kinds = ['crash_caller']\noperation = [{ name = 'log_in', request = 'POST http://api/' }]";
    let result =
        engine(config, app).with_traces(folder.path()).explore(&Exploration::default()).await.unwrap();
    assert_verdict(&result, Verdict::Pass);
    let trace = std::fs::read(folder.path().join("run.trace")).unwrap();
    assert!(!String::from_utf8_lossy(&trace).contains("planted"));
}

#[tokio::test(start_paused = true)]
async fn a_finding_is_kept_when_no_trace_can_be_written() {
    let app = FakeRuntime::new()
        .service("api", |service, _| async move { Response::new(200, !has_just_restarted(&service)) });
    let config = "faults.kinds = ['kill']\noperation = [{ name = 'read', request = 'GET http://api/', expect.text = 'true' }]";
    let folder = tempfile::tempdir().unwrap();
    let engine = engine(config, app).with_traces(folder.path().join("gone"));
    let result = engine.explore(&Exploration::default()).await.unwrap();
    let finding = only_finding(&result);
    assert_eq!((finding.replay.reproduced, &finding.trace), (3, &None));
    for file in ["run.trace", &format!("{}.trace", finding.id)] {
        assert!(
            result.reasons.iter().any(|it| it.contains("could not write") && it.contains(file)),
            "{file}"
        );
    }
}
