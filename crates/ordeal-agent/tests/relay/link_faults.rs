//! Faults on all the traffic of one edge, and forgetting.

use std::time::{Duration, Instant};

use ordeal_agent::{Action, CallAction, Direction, Error, Fault};

use crate::rig::{CHARGE, REPLY, REQUEST, Rig, fault};

#[tokio::test]
async fn latency_slows_both_ways() {
    const LATENCY: Duration = Duration::from_millis(80);
    let rig = Rig::new().await;
    let (mut caller, mut callee) = rig.connect().await;
    let id = rig.arm(Action::Latency(LATENCY)).await;
    let start = Instant::now();
    caller.charges(&mut callee).await;
    assert!(start.elapsed() >= 2 * LATENCY);
    assert_eq!(rig.heal(id).await, "fired: 2 messages slowed by 80ms");
}

#[tokio::test]
async fn healing_latency_hands_on_what_it_held() {
    let rig = Rig::new().await;
    let (mut caller, mut callee) = rig.connect().await;
    let id = rig.arm(Action::Latency(Duration::from_secs(500))).await;
    caller.send(REQUEST).await;
    drop(caller);
    rig.until(|observed| observed.held > 0).await;
    callee.has_nothing();
    rig.heal(id).await;
    callee.gets(REQUEST).await;
    callee.gets_end().await;
    rig.until(|observed| observed.held == 0).await;
}

#[tokio::test]
async fn a_link_fault_without_traffic_has_missed() {
    let rig = Rig::new().await;
    let (mut caller, mut callee) = rig.connect_to("stock").await;
    for action in
        [Action::Latency(Duration::from_secs(500)), Action::Partition(Direction::Both), Action::Reset]
    {
        let id = rig.arm(action).await;
        caller.charges(&mut callee).await;
        assert!(rig.heal(id).await.starts_with("missed"));
    }
}

#[tokio::test]
async fn reset_cuts_open_connections_and_spares_new_ones() {
    let rig = Rig::new().await;
    let mut open = [rig.connect().await, rig.connect().await];
    for (caller, callee) in &mut open {
        caller.tells(callee, REQUEST).await;
    }
    let id = rig.arm(Action::Reset).await;
    for (caller, callee) in &mut open {
        caller.gets_reset().await;
        callee.gets_reset().await;
    }
    let observed = rig.relay.observe();
    let ends: Vec<_> =
        observed.calls.iter().map(|call| (call.status.as_deref(), call.fault.as_deref())).collect();
    assert_eq!((ends, observed.in_flight), (vec![(None, Some("test")); 2], 0));
    let (mut caller, mut callee) = rig.connect().await;
    caller.charges(&mut callee).await;
    assert_eq!(rig.heal(id).await, "fired: 2 connections cut");
}

#[tokio::test]
async fn a_partition_stalls_one_direction_until_it_expires() {
    let rig = Rig::new().await;
    let (mut caller, mut callee) = rig.connect().await;
    let (start, expires) = (Instant::now(), Duration::from_secs(2));
    let id = rig.relay.arm(Fault { expires, ..fault(Action::Partition(Direction::Replies)) }).await.unwrap();
    caller.charges(&mut callee).await;
    assert!(start.elapsed() >= expires);
    assert_eq!(rig.heal(id).await, "fired: 1 message stalled");
}

#[tokio::test]
async fn a_partition_does_not_deliver_what_a_reset_socket_sent() {
    let rig = Rig::new().await;
    let (mut caller, mut callee) = rig.connect().await;
    let id = rig.arm(Action::Partition(Direction::Requests)).await;
    caller.send(b"\x01timed out").await;
    rig.fired(id).await;
    caller.send(b"\x01again").await;
    rig.until(|observed| observed.held == 2).await;
    caller.reset();
    rig.until(|observed| observed.held == 1).await;
    callee.has_nothing();
    rig.heal(id).await;
    callee.gets_reset().await;
}

#[tokio::test]
async fn forgetting_leaves_nothing_to_deliver_or_observe() {
    let rig = Rig::new().await;
    let (mut caller, mut callee) = rig.connect().await;
    caller.charges(&mut callee).await;
    let id = rig.aim(CHARGE, CallAction::Delay).await;
    rig.aim(CHARGE, CallAction::HoldReply).await;
    caller.send(REQUEST).await;
    rig.fired(id).await;
    rig.arm(Action::Partition(Direction::Replies)).await;
    rig.relay.forget().await;
    callee.gets_reset().await;
    assert_eq!(rig.relay.observe(), Default::default());
    assert!(matches!(rig.relay.heal(id).await, Err(Error::Invalid(_))));
    let (mut caller, mut callee) = rig.connect().await;
    caller.tells(&mut callee, REQUEST).await;
    callee.tells(&mut caller, REPLY).await;
}
