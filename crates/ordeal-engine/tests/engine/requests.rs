//! What is sent, and what is kept of it.

use std::sync::{Arc, Mutex};

use ordeal_core::{Config, Verdict};
use ordeal_engine::fake::{FakeRuntime, Request, Response};
use ordeal_engine::{Exploration, Workload};
use ordeal_faults::Runtime;
use serde_json::{Value as Json, json};

use crate::support::*;

const LOGIN: &str = r#"
faults.kinds = ["kill"]

[[operation]]
name = "log_in"
setup = true
request = "POST http://api/login"
form = { user = "a b&c", password = "${TOKEN}" }
capture = { access = "$.access_token" }

[[operation]]
name = "write"
request = "post http://api/notes/{title}"
let = { title = "a/b?c" }
headers = { Authorization = "Bearer {access}" }
text = "about {title}"
expect.json."$.state" = "ok"
"#;

fn app(heard: Arc<Mutex<Vec<Request>>>) -> FakeRuntime {
    FakeRuntime::new().service("api", move |service, request| {
        heard.lock().unwrap().push(request.clone());
        async move {
            if request.line == "POST /login" {
                has_just_restarted(&service);
                let mut response = Response::new(200, json!({ "access_token": "planted-captured-token" }));
                response.headers.push(("set-cookie".into(), "sid=planted-cookie-value; Path=/".into()));
                return response;
            }
            let echo = format!("{:?} {TOKEN}", request.headers);
            Response::new(
                200,
                json!({ "state": if has_just_restarted(&service) { json!(echo) } else { json!("ok") } }),
            )
        }
    })
}

#[tokio::test(start_paused = true)]
async fn setup_cookies_forms_and_text_reach_the_app_as_data() {
    let heard = Arc::default();
    explore(LOGIN, app(Arc::clone(&heard))).await;
    let heard = heard.lock().unwrap();
    assert_eq!(heard[0].body, format!("user=a+b%26c&password={TOKEN}"));
    assert_eq!((heard[1].line.as_str(), &heard[1].body), ("POST /notes/a%2Fb%3Fc", &json!("about a/b?c")));
    let header = |name: &str| heard[1].headers.iter().find(|(it, _)| it == name).unwrap().1.clone();
    assert_eq!(header("cookie"), "sid=planted-cookie-value");
    assert_eq!(header("authorization"), "Bearer planted-captured-token");
    assert_eq!(header("traceparent").split('-').map(str::len).collect::<Vec<_>>(), [2, 32, 16, 2]);
}

#[tokio::test(start_paused = true)]
async fn a_page_gives_its_cookies_fields_and_numbers_and_a_given_cookie_wins() {
    let config = r#"
        faults.kinds = ["kill"]
        [[operation]]
        name = "open"
        request = "GET http://api/form"
        capture = { second = "cookie b", hidden = "field h", number = 'text matching No\. (\d+)' }
        [[operation]]
        name = "send"
        request = "POST http://api/form"
        headers.Cookie = "b=3"
        form.all = ["{second}", "{hidden}", "{number}"]"#;
    let heard = Arc::new(Mutex::new(Vec::<Request>::new()));
    let kept = heard.clone();
    let app = FakeRuntime::new().service("api", move |_, request| {
        kept.lock().unwrap().push(request);
        let page = "<!-- <input name=h value=old> --><INPUT value='x&amp;y' name=h>No. 17";
        let mut response = Response::new(200, page);
        response.headers.extend(["a=1; Path=/", "b=2"].map(|cookie| ("set-cookie".into(), cookie.into())));
        async { response }
    });
    assert_verdict(&explore(config, app).await, Verdict::Pass);
    let sent = &heard.lock().unwrap()[1];
    assert_eq!(sent.body, "all=2&all=x%26y&all=17");
    assert!(sent.headers.contains(&("cookie".into(), "a=1; b=3".into())), "{:?}", sent.headers);
}

#[tokio::test(start_paused = true)]
async fn secrets_reach_no_trace_and_no_result_even_when_echoed() {
    let folder = tempfile::tempdir().unwrap();
    let engine = engine(LOGIN, app(Arc::default())).with_traces(folder.path());
    let result = engine.explore(&Exploration::default()).await.unwrap();
    assert!(only_finding(&result).failure.actual.contains("REDACTED"));
    let traces =
        std::fs::read_dir(folder.path()).unwrap().map(|file| std::fs::read(file.unwrap().path()).unwrap());
    let stored: Vec<Vec<u8>> = traces.chain([json!(result).to_string().into_bytes()]).collect();
    assert_eq!(stored.len(), 3);
    assert!(stored.iter().all(|bytes| !String::from_utf8_lossy(bytes).contains("planted")));
}

#[tokio::test(start_paused = true)]
async fn a_write_is_never_sent_again_unasked() {
    let config = r#"
        operation = [{ name = "write", request = "POST http://api/", let.ref = "{uuid}", json.ref = "{ref}" }]
        table = [{ name = "writes", http = "http://api/", columns = ["ref"] }]
        invariant = [{ name = "once", unique = "writes.ref" }]"#;
    let app = FakeRuntime::new().service("api", |service, request| async move {
        if request.line == "POST /" {
            insert(&service, "writes", request.body);
        }
        Response::new(200, rows(&service, "writes"))
    });
    assert_verdict(&explore(config, app.clone()).await, Verdict::Pass);
    assert_verdict(&explore(&config.replace("let.ref", "retry = 1, let.ref"), app).await, Verdict::Fail);
}

#[tokio::test(start_paused = true)]
async fn a_captured_link_cannot_lead_outside_the_app() {
    let config = r#"operation = [
        { name = "find", request = "GET http://api/", capture.link = "$" },
        { name = "follow", request = "GET {link}" },
    ]"#;
    let app =
        FakeRuntime::new().service("api", |_, _| async { Response::new(200, "http://elsewhere.invalid/") });
    let result = explore(config, app).await;
    assert_verdict(&result, Verdict::Inconclusive);
    assert!(
        result.reasons[0].contains("`elsewhere.invalid` is not a service of the app"),
        "{:?}",
        result.reasons
    );
}

#[test]
fn mistakes_that_need_the_list_of_services_are_shown_in_place() {
    let services =
        FakeRuntime::new().service("orders", |_, _| async { Response::new(200, Json::Null) }).services();
    let check = |text: &str| {
        let config = Config::parse("ordeal.toml", &format!("[[operation]]\nname = 'a'\n{text}")).unwrap();
        Workload::new(config, services.clone(), |_| None).map(drop).map_err(|error| error.to_string())
    };
    for (text, said) in [
        ("request = 'GET http://ordres/'", "did you mean `orders`?"),
        ("request = 'GET http://localhost:8000/'", "publishes no port"),
        ("request = 'GET http://elsewhere.invalid/{uuid}'", "allow_hosts"),
        ("request = 'GET http://orders/${KEY}'", "KEY is not set"),
        ("service = 'order'\nrun = 'true'", "did you mean `orders`?"),
    ] {
        let error = check(text).unwrap_err();
        assert!(error.contains(said) && error.contains("ordeal.toml:3:"), "{error}");
    }
    assert_eq!(
        check("request = 'GET http://elsewhere.invalid/'\n[app]\nallow_hosts = ['elsewhere.invalid']"),
        Ok(())
    );
}

/// A server on loopback whose certificate is its own.
#[tokio::test]
async fn https_needs_a_certificate_that_is_trusted() {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let key = rustls::pki_types::PrivateKeyDer::try_from(made.signing_key.serialize_der()).unwrap();
    #[allow(deprecated, reason = "the tests use the provider that the product does")]
    let server = rustls::ServerConfig::builder()
        .with_no_client_auth()
        .with_single_cert(vec![made.cert.der().clone()], key);
    let acceptor = tokio_rustls::TlsAcceptor::from(Arc::new(server.unwrap()));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            if let Ok(mut stream) = acceptor.accept(stream).await {
                assert!(stream.read(&mut [0; 4096]).await.unwrap() > 0);
                stream.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nhi").await.unwrap();
                let _ = stream.shutdown().await;
            }
        }
    });
    let run = async |setting: &str, pem: Option<String>| {
        let text = format!(
            "app = {{ allow_hosts = ['{address}'], settle = '1ms'{setting} }}
             operation = [{{ name = 'read', request = 'GET https://{address}/', expect.text = 'hi' }}]"
        );
        let config = Config::parse("ordeal.toml", &text).unwrap();
        let plan = ordeal_core::Trial::of(&config, &config.scenarios()[0], 0).into();
        let mut workload = Workload::new(config, Vec::new(), |_| None).unwrap();
        pem.iter().for_each(|pem| workload.trust(pem.as_bytes()).unwrap());
        ordeal_engine::Engine::new(workload, Arc::new(FakeRuntime::new()))
            .replay(&plan, None, 1)
            .await
            .unwrap()
    };
    assert!(run("", None).await.reasons[0].contains("tls_ca"));
    assert_verdict(&run("", Some(made.cert.pem())).await, Verdict::Pass);
    assert_verdict(&run(", tls_verify = false", None).await, Verdict::Pass);
}

#[tokio::test(start_paused = true)]
async fn a_secret_that_is_cut_short_is_still_masked() {
    let config =
        "operation = [{ name = 'log_in', request = 'POST http://api/', expect.contains = 'welcome' }]";
    let app = FakeRuntime::new()
        .service("api", |_, _| async { Response::new(200, json!({ "token": "planted.".repeat(40) })) });
    assert!(!json!(only_finding(&explore(config, app).await)).to_string().contains("planted"));
}

#[tokio::test(start_paused = true)]
async fn a_call_whose_name_holds_a_secret_is_struck_and_stays_masked() {
    let config = "faults.kinds = ['lose_reply']\noperation = [{ name = 'write', request = 'POST http://api/', text = '${TOKEN}' }]";
    let app = FakeRuntime::new().service("store", |_, _| async { Response::new(200, Json::Null) }).service(
        "api",
        |service, _| async move {
            service
                .call("store", &format!("POST /{TOKEN}"), Json::Null)
                .await
                .unwrap_or(Response::new(503, Json::Null))
        },
    );
    let result = explore(config, app).await;
    assert_verdict(&result, Verdict::Pass);
    assert!(!json!(result).to_string().contains("planted"));
}
