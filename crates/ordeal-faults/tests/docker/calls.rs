//! Faults on links and calls, between real clients and servers.

use std::time::Duration;

use ordeal_core::{CallTarget, Direction, Fault, FaultKind, Firing, Link, Target};
use ordeal_faults::{ActiveFault, OpenCall};

use crate::support::*;

const PROJECT: &str = r#"
services:
  store:
    image: ordeal-fixture/redis
    command: redis-server --appendonly yes
    healthcheck: {test: "redis-cli ping | grep PONG"}
    networks: [back]
  client:
    image: ordeal-fixture/redis
    entrypoint: sleep 9999
    networks: [default, back]
networks: {back: {internal: true}}
"#;

const INCREMENT: &str = "redis-cli -h store incr n | grep '^[0-9]'";

async fn count(copy: &Running) -> u32 {
    copy.sh("store", "redis-cli incrby n 0").await.parse().unwrap()
}

#[tokio::test]
async fn each_fault_on_a_call_does_what_it_says() {
    let files = Files::new(PROJECT);
    let copy = files.start().await;
    assert_eq!(copy.sh("client", INCREMENT).await, "1");
    let seen = copy.observe().await.unwrap().calls.pop().unwrap();
    assert_eq!([&seen.caller, &seen.callee, &seen.protocol], ["client", "store", "redis"]);
    let target = CallTarget::new(seen.caller, seen.callee, seen.name);
    let arm = async |kind| -> Box<dyn ActiveFault> {
        copy.inject(&Fault::new(kind, Target::Call(target.clone())), &SETTINGS).await.unwrap()
    };
    assert!(matches!(arm(FaultKind::CrashCallee).await.heal().await.unwrap(), Firing::Missed(_)));

    // Whether the caller is told of success, and how often the store acts. Nobody awaits `fired`.
    let cases = [
        (FaultKind::LoseRequest, false, 0),
        (FaultKind::LoseReply, false, 1),
        (FaultKind::Error, false, 0),
        (FaultKind::Duplicate, true, 2),
        (FaultKind::Swallow, true, 0),
        (FaultKind::Delay, false, 1),
        (FaultKind::CrashCaller, false, 1),
        (FaultKind::CrashCallee, true, 1),
    ];
    for (kind, acknowledged, applied) in cases {
        let before = count(&copy).await;
        let fault = arm(kind.clone()).await;
        let patience = if kind == FaultKind::Delay { 3 } else { 100 };
        assert_eq!(
            copy.succeeds("client", &format!("timeout {patience} {INCREMENT}")).await,
            acknowledged,
            "{kind}"
        );
        let victim = [(FaultKind::CrashCaller, "client"), (FaultKind::CrashCallee, "store")];
        if let Some((_, victim)) = victim.iter().find(|(crash, _)| *crash == kind) {
            fault.fired().await;
            assert_eq!(copy.problems().await, [format!("{victim} exited with code 137")]);
        }
        proof(fault).await;
        copy.until_ready().await;
        assert_eq!(count(&copy).await - before, applied, "{kind}");
    }

    let delay = arm(FaultKind::Delay).await;
    let (answered, firing) = tokio::join!(copy.succeeds("client", INCREMENT), async {
        until("the request is held", async || copy.observe().await.unwrap().held == 1).await;
        delay.heal().await.unwrap()
    });
    assert!(answered && matches!(firing, Firing::Partly(_)), "{firing:?}");

    let _left_armed = arm(FaultKind::LoseRequest).await;
    copy.sh("client", "redis-cli -h store ping").await;
    copy.reset().await.unwrap();
    assert_eq!(copy.observe().await.unwrap().calls, []);
    assert_eq!(copy.sh("client", INCREMENT).await, "1");
    copy.finish().await;
}

#[tokio::test]
async fn a_blocked_call_is_open_and_only_a_mutant_repeats_a_watched_command() {
    const WATCHED: &str = r"printf 'watch n\nincr n\n' | redis-cli -h store";
    let files = Files::new(PROJECT);
    let copy = files.start().await;
    tokio::join!(copy.sh("client", "redis-cli -h store blpop jobs 0"), async {
        let is_waiting = |open: &OpenCall| open.call.name == "BLPOP jobs" && !open.in_flight;
        until("the client waits", async || copy.observe().await.unwrap().open.iter().any(is_waiting)).await;
        copy.sh("store", "redis-cli lpush jobs tea").await
    });

    let fault = Fault::new(FaultKind::Duplicate, Target::Call(CallTarget::new("client", "store", "INCR n")));
    for (settings, applied) in [(SETTINGS, 1), (SETTINGS.as_mutant(), 2)] {
        let before = count(&copy).await;
        let duplicate = copy.inject(&fault, &settings).await.unwrap();
        copy.sh("client", WATCHED).await;
        assert_eq!(duplicate.heal().await.unwrap().took_effect(), settings.is_mutant);
        assert_eq!(count(&copy).await - before, applied);
        assert!(!copy.observe().await.unwrap().calls.pop().unwrap().can_duplicate);
    }
    copy.finish().await;
}

#[tokio::test]
async fn each_fault_on_a_link_does_what_it_says() {
    let files = Files::new(PROJECT);
    let copy = files.start().await;
    let inject = async |kind| -> Box<dyn ActiveFault> {
        let link = Link::new("client", "store", Direction::Both);
        copy.inject(&Fault::new(kind, Target::Link(link)), &SETTINGS).await.unwrap()
    };

    let partition = inject(FaultKind::Partition).await;
    assert!(!copy.succeeds("client", &format!("timeout 2 {INCREMENT}")).await);
    assert!(copy.connect("store", 6379).await.is_ok());
    proof(partition).await;
    assert_eq!(copy.sh("client", INCREMENT).await, "1");

    let latency = inject(FaultKind::Latency).await;
    let started = std::time::Instant::now();
    copy.sh("client", "redis-cli -h store -r 5 ping").await;
    assert!(started.elapsed() >= SETTINGS.latency * 5);
    proof(latency).await;

    let (waited, ()) = tokio::join!(copy.succeeds("client", "redis-cli -h store blpop jobs 0"), async {
        until("the client waits", async || {
            copy.succeeds("store", "redis-cli client list | grep blpop").await
        })
        .await;
        let reset = inject(FaultKind::Reset).await;
        tokio::time::timeout(Duration::from_secs(60), reset.fired()).await.unwrap();
        proof(reset).await;
    });
    assert!(!waited);
    copy.finish().await;
}
