//! Data that services pass to each other where no fault can be placed.

use crate::peers::{self, PEER, run, used_by};
use crate::support::*;

async fn start(a: &str, b: &str) -> (Files, Running) {
    let peer = "image: ordeal-fixture/python, working_dir: /app, command: python3 peer.py";
    let files = Files::new(&format!(
        "services:\n  a: {{{peer}, environment: [PORT=8000], {a}}}\n  b: {{{peer}, environment: [PORT=8001], {b}}}\n\
         volumes: {{shared: {{}}, own: {{}}}}"
    ));
    files.write("peer.py", PEER);
    let copy = files.start().await;
    (files, copy)
}

const SHARING: &str = "volumes: ['.:/app:ro', 'shared:/shared']";

#[tokio::test]
async fn a_spool_in_a_shared_volume_is_a_channel_and_a_socket_is_relayed() {
    let (_files, copy) = start(SHARING, SHARING).await;
    peers::pass_data_through_a_folder(&*copy, "/shared", "volume shared").await;
    peers::pass_data_to(&*copy, "'/shared/pay.sock'", None).await;
    copy.finish().await;
}

#[tokio::test]
async fn a_socket_that_lies_too_deep_to_be_relayed_is_a_channel() {
    let (_files, copy) = start(SHARING, SHARING).await;
    let path = "/shared/a/b/c/d/pay.sock";
    let address = format!("os.makedirs('/shared/a/b/c/d', exist_ok=True) or '{path}'");
    peers::pass_data_to(&*copy, &address, Some(&format!("socket {path}"))).await;
    copy.finish().await;
}

#[tokio::test]
async fn a_database_that_another_service_polls_is_a_channel() {
    let (_files, copy) = start("volumes: ['.:/app']", "volumes: ['.:/app']").await;
    peers::pass_data_through_a_database(&*copy, "/app", "folder /app").await;
    copy.finish().await;
}

#[tokio::test]
async fn a_read_only_mount_hides_no_channel() {
    let (_files, copy) = start("volumes: ['.:/app:ro', 'shared:/shared:ro']", SHARING).await;
    let handover = async {
        run(&*copy, "b", "write('/shared/report')").await;
        run(&*copy, "a", "read('/shared/report')").await;
    };
    assert_eq!(used_by(&*copy, handover).await, ["volume shared"]);
    peers::pass_data_to(&*copy, "'/shared/pay.sock'", None).await;
    copy.finish().await;
}

#[tokio::test]
async fn a_shared_loopback_is_relayed() {
    let (_files, copy) =
        start("volumes: ['.:/app:ro']", "volumes: ['.:/app:ro'], network_mode: 'service:a'").await;
    peers::pass_data_over_loopback(&*copy, None).await;
    copy.finish().await;
}

#[tokio::test]
async fn a_call_through_the_proxy_is_none_over_a_shared_loopback() {
    let files = Files::new(
        r#"
x-peer: &peer {image: ordeal-fixture/python, volumes: ['.:/app:ro'], command: python3 /app/peer.py}
services:
  web: *web
  a: {<<: *peer, environment: [PORT=8000]}
  b: {<<: *peer, environment: [PORT=8001], network_mode: 'service:a'}
"#,
    );
    files.write("peer.py", PEER);
    let copy = files.start().await;
    run(&*copy, "b", "echo(80)").await;
    let call = run(&*copy, "a", "import urllib.request as web; web.urlopen('http://web/').read()");
    assert_eq!(used_by(&*copy, call).await, [""; 0]);
    copy.finish().await;
}

#[tokio::test]
async fn what_a_service_or_ordeal_does_alone_is_no_channel() {
    let (_files, copy) = start("volumes: ['.:/app:ro', 'shared:/shared', 'own:/own']", SHARING).await;
    peers::keep_to_themselves(&*copy, "/shared", "'/own'").await;
    let collect =
        async { assert!(copy.read_files("b", &["/shared/a.log".into()]).await.unwrap()[0].is_some()) };
    assert_eq!(used_by(&*copy, collect).await, [""; 0]);
    copy.finish().await;
}
