//! Interception and packet rules.

use std::net::SocketAddr;
use std::time::Duration;

use ordeal_agent::{Action, Aim, CallAction, Direction, Firing, Release};

use crate::stack::{PATIENCE, Stack, docker, until};

const LONG: Duration = Duration::from_secs(600);
const REQUEST: &str = "POST /jobs HTTP/1.1|Host: b|Content-Length: 0||";
const REPLY: &str = "HTTP/1.1 201 Created|Content-Length: 0||";

#[tokio::test]
async fn connections_open_end_and_fail_as_they_would_unrelayed() {
    let mut stack = Stack::start().await;
    assert_eq!(stack.add(&["a", "b"], &[]).await, [""; 0]);
    let (mut a, mut b) = (stack.puppet("a").await, stack.puppet("b").await);

    b.does("listen [::]:80").await;
    for address in stack.addresses("b") {
        assert_eq!(a.says(&format!("connect {}", SocketAddr::new(address, 81))).await, "ConnectionRefused");
        a.does(&format!("connect {}", SocketAddr::new(address, 80))).await;
        b.does("accept").await;
        a.does(&format!("send {REQUEST}")).await;
        a.does("shut").await;
        assert_eq!([b.says("recv").await, b.says("recv").await], [format!("got {REQUEST}"), "end".into()]);
        let observed = stack.gateway.observe().await.unwrap();
        assert_eq!((observed.in_flight, observed.open.len()), (1, 1));
        b.does(&format!("send {REPLY}")).await;
        b.does("close").await;
        assert_eq!([a.says("recv").await, a.says("recv").await], [format!("got {REPLY}"), "end".into()]);
        let [call] = &stack.gateway.observe().await.unwrap().calls[..] else { panic!("not one call") };
        assert_eq!([&call.caller, &call.callee, &call.name], ["a", "b", "POST /jobs"]);
    }

    let (mut a, mut b) = stack.pair("a", "b", 82).await;
    a.does("send unread").await;
    b.does("reset").await;
    assert_eq!(a.says("recv").await, "ConnectionReset");

    let (_a, mut b) = stack.pair("a", "b", 83).await;
    docker(&["kill", &stack.container("a-puppet")]);
    assert_eq!(b.says("recv").await, "end");

    // The runner has not said that it is gone, so connections to it are still intercepted.
    docker(&["rm", "-f", &stack.container("a")]);
    assert_eq!(
        b.briefly(&format!("connect {}:80", stack.addresses("a")[0]))
            .await
            .replace("TimedOut", "HostUnreachable"),
        "HostUnreachable"
    );
    assert!(stack.gateway.observe().await.unwrap_err().to_string().contains("the holder of a"));
}

#[tokio::test]
async fn a_partition_is_silence_in_the_direction_asked_for() {
    let mut stack = Stack::start().await;
    stack.add(&["a", "b"], &[]).await;
    let gateway = &stack.gateway;
    let partition =
        async |direction, expires| stack.arm("a", "b", Action::Partition(direction), expires).await;

    let idle = partition(Direction::Both, LONG).await;
    let (mut b, mut a) = stack.pair("b", "a", 90).await;
    b.does("send the other link").await;
    assert_eq!(a.says("recv").await, "got the other link");
    a.does("send works").await;
    assert_eq!(b.says("recv").await, "got works");
    a.does("bind [::]:53").await;
    b.does("bind [::]:53").await;
    a.does("throw b:53").await;
    assert_eq!(b.says("catch").await, "got ball");
    assert!(matches!(gateway.heal(idle).await.unwrap(), Firing::Missed(_)));

    for (port, direction) in [(91, Direction::Both), (92, Direction::Requests), (93, Direction::Replies)] {
        let (mut a, mut b) = stack.pair("a", "b", port).await;
        let id = partition(direction, LONG).await;
        a.does("send \x01request").await;
        b.does("send \x01reply").await;
        let mut late = Vec::new();
        for (end, text, passes) in
            [(&mut b, "got \x01request", Direction::Replies), (&mut a, "got \x01reply", Direction::Requests)]
        {
            if direction == passes {
                assert_eq!(end.says("recv").await, text);
            } else {
                assert_eq!(end.briefly("recv").await, "WouldBlock", "{direction:?}");
                late.push((end, text));
            }
        }
        assert_eq!(gateway.fired(id).await.unwrap().caller, "a");
        for address in stack.addresses("b") {
            let connect = format!("connect {}", SocketAddr::new(address, port));
            assert_eq!(stack.puppet("a").await.briefly(&connect).await, "TimedOut");
        }
        assert!(
            matches!(gateway.heal(id).await.unwrap(), Firing::Fired(proof) if proof.ends_with("packets dropped"))
        );
        for (end, text) in late {
            assert_eq!(end.says("recv").await, text);
        }
    }

    // TCP gives up on what a socket sent before it was reset, and goes on sending what it sent before a close.
    let (mut aborts, mut hears_nothing) = stack.pair("a", "b", 94).await;
    let (mut closes, mut hears_late) = stack.pair("a", "b", 95).await;
    let id = partition(Direction::Requests, LONG).await;
    hears_nothing.does("send \x01unread").await;
    for (caller, ending) in [(&mut aborts, "reset"), (&mut closes, "close")] {
        caller.does("send \x01timed out").await;
        caller.does(ending).await;
    }
    assert_eq!(hears_late.briefly("recv").await, "WouldBlock");
    gateway.heal(id).await.unwrap();
    until(async || (gateway.observe().await.unwrap().held == 0).then_some(())).await;
    assert_eq!(hears_late.briefly("recv").await, "got \x01timed out");
    assert_eq!(hears_nothing.says("recv").await, "ConnectionReset");

    let id = partition(Direction::Both, Duration::from_secs(2)).await;
    stack.pair("a", "b", 96).await;
    assert!(gateway.heal(id).await.is_ok());

    partition(Direction::Both, LONG).await;
    gateway.forget().await.unwrap();
    stack.pair("a", "b", 97).await;
}

#[tokio::test]
async fn replicas_count_as_one_caller_and_faults_follow_a_replacement() {
    let mut stack = Stack::start().await;
    stack.add(&["a#1", "a#2", "b"], &[]).await;
    let aim = Aim { nth: 2, ..Aim::new("POST /jobs") };
    let id = stack.arm("a", "b", Action::Call(aim, CallAction::HoldReply), LONG).await;
    let mut pairs = [stack.pair("a#1", "b", 80).await, stack.pair("a#2", "b", 81).await];
    for (a, b) in &mut pairs {
        a.does(&format!("send {REQUEST}")).await;
        b.says("recv").await;
        b.does(&format!("send {REPLY}")).await;
    }
    let [(first, _), (second, _)] = &mut pairs;
    assert_eq!(first.says("recv").await, format!("got {REPLY}"));
    let hit = tokio::time::timeout(PATIENCE, stack.gateway.fired(id)).await.unwrap().unwrap();
    assert_eq!([hit.caller, hit.callee], ["a#2", "b"]);
    assert_eq!(
        stack.calls(2).await.into_iter().map(|call| call.fault).collect::<Vec<_>>(),
        [None, Some("test".into())]
    );
    assert_eq!(stack.gateway.observe().await.unwrap().held, 1);
    docker(&["kill", &stack.container("b-puppet")]);
    stack.gateway.release(id, Release::Deliver).await.unwrap();
    assert_eq!(
        [second.says("recv").await, second.says("recv").await],
        [format!("got {REPLY}"), "end".into()]
    );
    for _ in 0..2 {
        assert_eq!(stack.gateway.heal(id).await.unwrap(), Firing::Fired("the reply (201) was held".into()));
    }

    let id = stack.arm("a", "b", Action::Partition(Direction::Both), LONG).await;
    stack.instances.retain(|instance| instance.name == "a#1");
    stack.add(&["a#3", "b#2"], &["--no-syn-queue"]).await;
    let connect = format!("connect {}:81", stack.addresses("b#2")[0]);
    for caller in ["a#1", "a#3"] {
        assert_eq!(stack.puppet(caller).await.briefly(&connect).await, "TimedOut", "{caller}");
    }
    assert!(matches!(stack.gateway.heal(id).await.unwrap(), Firing::Fired(_)));

    // Without the queue, connections still work, and the loss of refusals is admitted.
    let notes = stack.gateway.set_instances(stack.instances.clone()).await.unwrap();
    assert!(matches!(&notes[..], [note] if note.contains("NFQUEUE")));
    let (mut a, mut b) = stack.pair("a#3", "b#2", 80).await;
    a.does(&format!("send {REQUEST}")).await;
    assert_eq!(b.says("recv").await, format!("got {REQUEST}"));
    let id = stack.arm("a", "b", Action::Reset, LONG).await;
    assert_eq!([a.says("recv").await, b.says("recv").await], ["ConnectionReset"; 2]);
    // Connections from earlier in this test may still be open, and are cut too.
    assert!(matches!(stack.gateway.heal(id).await.unwrap(), Firing::Fired(proof) if proof.ends_with(" cut")));
}
