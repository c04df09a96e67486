//! Answers that never end, never come, or are no UTF-8.

use std::sync::Arc;

use ordeal_core::{Config, RunResult, Trial, Verdict};
use ordeal_engine::fake::{FakeRuntime, Response};
use ordeal_engine::{Engine, Workload};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;

use crate::support::*;

/// One pass against a server on loopback that sends `start`, and then `for_ever` again and again.
async fn pass(rest: &str, start: &'static [u8], for_ever: &'static [u8]) -> RunResult {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move {
        let more = for_ever.repeat(1 << 16);
        while let Ok((stream, _)) = listener.accept().await {
            let mut lines = BufReader::new(stream).lines();
            while lines.next_line().await.unwrap().is_some_and(|line| !line.is_empty()) {}
            let mut stream = lines.into_inner();
            stream.write_all(&[b"HTTP/1.1 200 OK\r\n", start].concat()).await.unwrap();
            while !more.is_empty() && stream.write_all(&more).await.is_ok() {}
        }
    });
    let text = format!(
        "app = {{ allow_hosts = '{address}', settle = '1ms', recover_within = '100ms' }}
         [[operation]]\nname = 'read'\nrequest = 'GET http://{address}/'\ntimeout = '2m'\n{}",
        rest.replace("ADDRESS", &address.to_string())
    );
    let config = Config::parse("ordeal.toml", &text).unwrap();
    let plan = Trial::new(&config, &["read"]).with_recovery(&[]).into();
    let workload = Workload::new(config, Vec::new(), |_| None).unwrap();
    Engine::new(workload, Arc::new(FakeRuntime::new())).replay(&plan, None, 1).await.unwrap()
}

#[tokio::test]
async fn a_check_on_an_endless_body_is_no_pass() {
    let result = pass("expect.contains = 'a'", b"\r\n", b"a\xff").await;
    assert_verdict(&result, Verdict::Inconclusive);
    assert!(result.reasons[0].contains("longer than the limit"), "{:?}", result.reasons);
}

#[tokio::test]
async fn endless_headers_are_no_answer() {
    assert!(only_finding(&pass("", b"", b"a: b\r\n").await).failure.actual.contains("too large"));
}

#[tokio::test]
async fn values_that_differ_in_a_byte_that_is_no_utf_8_stay_different() {
    let rest = "[[table]]\nname = 'people'\nhttp = 'http://ADDRESS/'\n[[invariant]]\nname = 'once'\nunique = 'people.value'";
    let rest = format!("{rest}\n[faults]\nexclude = 'invariant once'");
    assert_verdict(&pass(&rest, b"\r\n[\"Zo\xeb\", \"Zo\xe9\"]", b"").await, Verdict::Pass);
    assert_verdict(&pass(&rest, b"\r\n[\"Zo\xeb\", \"Zo\xeb\"]", b"").await, Verdict::Fail);
}

#[tokio::test]
async fn a_byte_order_mark_says_how_an_answer_is_read() {
    for answer in [&b"\r\n\xff\xfeZ\0o\0\xeb\0\r\0\n\0"[..], b"\r\n\xef\xbb\xbfZo\xc3\xab"] {
        assert_verdict(&pass("expect.text = 'Zoë'", answer, b"").await, Verdict::Pass);
    }
}

#[tokio::test(start_paused = true)]
async fn an_answer_that_never_comes_is_given_up() {
    let app = FakeRuntime::new()
        .service("api", |_, _| async { Response::new(200, 1) })
        .service("mute", |_, _| std::future::pending());
    let read = "operation = [{ name = 'read', request = 'GET http://api/' }]\n";
    let table = "table = [{ name = 't', http = 'http://mute/' }]\ninvariant = [{ name = 'once', unique = 't.value' }]";
    for (config, verdict) in [
        (read.replace("api", "mute"), Verdict::Fail),
        (format!("{read}app.ready = 'http://mute/'"), Verdict::Inconclusive),
        (format!("{read}{table}"), Verdict::Inconclusive),
    ] {
        let result = explore(&config, app.clone()).await;
        assert_verdict(&result, verdict);
        assert!(serde_json::json!(result).to_string().contains("timed out after"), "{config}");
    }
}

#[tokio::test]
async fn an_answer_in_gzip_is_read() {
    use std::io::Write;
    let mut zip =
        flate2::write::GzEncoder::new(b"Content-Encoding: gzip\r\n\r\n".to_vec(), Default::default());
    zip.write_all(b"plain").unwrap();
    let rest = "headers.Accept-Encoding = 'gzip, br'\nexpect.text = 'plain'";
    assert_verdict(&pass(rest, zip.finish().unwrap().leak(), b"").await, Verdict::Pass);
}

#[tokio::test]
async fn long_numbers_that_differ_are_never_taken_for_equal() {
    let expecting = |number: &str| format!("expect.json.'$' = {number}");
    assert_verdict(
        &pass(&expecting("9007199254740993"), b"\r\n9007199254740992.0", b"").await,
        Verdict::Fail,
    );
    assert_verdict(
        &pass(&expecting("0.1"), b"\r\n0.1000000000000000000001", b"").await,
        Verdict::Inconclusive,
    );
    assert_verdict(&pass(&expecting("0.1"), b"\r\n0.1000000000000000000000", b"").await, Verdict::Pass);
}
