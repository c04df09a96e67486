//! A delayed request is held for as long as its caller waits, and no longer counts as held after that.

use std::time::{Duration, Instant};

use ordeal_agent::{Action, Aim, CallAction, Fault, FaultId};
use tokio::io::AsyncWriteExt;

use crate::rig::{CHARGE, GRPC_POLL, HTTP2_OPENING, Peer, REPLY, REQUEST, Rig, WATCH, fault};

async fn hold(rig: &Rig, caller: &mut Peer, name: &str, request: &[u8]) -> FaultId {
    let id = rig.aim(name, CallAction::Delay).await;
    caller.send(request).await;
    rig.fired(id).await;
    assert_eq!(rig.relay.observe().held, 1);
    id
}

#[tokio::test]
async fn until_a_half_close_and_a_prompt_heal_leaves_the_caller_its_head_start() {
    let rig = Rig::new().await;
    let (mut caller, mut callee) = rig.connect().await;
    let id = hold(&rig, &mut caller, CHARGE, REQUEST).await;
    let gave_up = Instant::now();
    caller.0.shutdown().await.unwrap();
    rig.until(|observed| observed.held == 0).await;
    let (outcome, ()) = tokio::join!(rig.heal(id), async {
        callee.gets(REQUEST).await;
        assert!(gave_up.elapsed() >= Duration::from_millis(250));
        callee.send(REPLY).await;
    });
    assert_eq!(outcome, "fired: the request was delivered after the caller gave up and answered with 201");
}

#[tokio::test]
async fn until_its_stream_is_reset() {
    let rig = Rig::new().await;
    let (mut caller, mut callee) = rig.connect().await;
    caller.tells(&mut callee, HTTP2_OPENING).await;
    let id = hold(&rig, &mut caller, WATCH, GRPC_POLL).await;
    caller.send(b"\0\0\x04\x03\0\0\0\0\x01\0\0\0\x08").await;
    rig.until(|observed| observed.held == 0).await;
    assert_eq!(rig.heal(id).await, "fired: the request was delivered after the caller gave up");
}

#[tokio::test]
async fn until_postgres_is_asked_to_cancel_that_very_connection() {
    const DELETE: &[u8] = b"Q\0\0\0\x15delete from jobs\0";
    let rig = Rig::new().await;
    let (mut caller, mut callee) = rig.connect().await;
    caller.tells(&mut callee, b"\0\0\0\x12\0\x03\0\0user\0app\0\0").await;
    callee.tells(&mut caller, b"R\0\0\0\x08\0\0\0\0K\0\0\0\x0c\0\0\0\x07mineZ\0\0\0\x05I").await;
    let id = hold(&rig, &mut caller, "DELETE jobs", DELETE).await;
    let cancel = async |key: &[u8]| {
        let (mut canceller, mut server) = rig.connect().await;
        canceller.tells(&mut server, &[b"\0\0\0\x10\x04\xd2\x16.\0\0\0\x07", key].concat()).await;
    };
    cancel(b"else").await;
    callee.tells(&mut caller, b"N\0\0\0\x05\0").await;
    assert_eq!(rig.relay.observe().held, 1);

    cancel(b"mine").await;
    rig.until(|observed| observed.held == 0).await;
    callee.gets(DELETE).await;
    callee.tells(&mut caller, b"C\0\0\0\rDELETE 2\0Z\0\0\0\x05I").await;
    assert!(rig.heal(id).await.starts_with("fired: the request was delivered after the caller gave up"));
}

#[tokio::test]
async fn even_if_the_callee_closes_the_connection_as_idle() {
    let rig = Rig::new().await;
    let (mut caller, callee) = rig.connect().await;
    let id = hold(&rig, &mut caller, CHARGE, REQUEST).await;
    drop(callee);
    rig.until(|observed| observed.open.is_empty()).await;
    assert_eq!(rig.relay.observe().held, 1);
    caller.has_nothing();

    drop(caller);
    let mut second = rig.accept().await;
    assert_eq!(rig.relay.observe().held, 0);
    second.gets(REQUEST).await;
    second.send(REPLY).await;
    assert_eq!(rig.heal(id).await, "fired: the late request, on a new connection, was answered with 201");
}

#[tokio::test]
async fn or_until_the_fault_expires_which_is_after_the_relays_other_limits() {
    let rig = Rig::new().await;
    let (mut caller, mut callee) = rig.connect().await;
    let (expires, armed) = (Duration::from_secs(6), Instant::now());
    let delay = fault(Action::Call(Aim::new(CHARGE), CallAction::Delay));
    rig.relay.arm(Fault { expires, ..delay }).await.unwrap();
    caller.tells(&mut callee, REQUEST).await;
    assert!(armed.elapsed() >= expires);
}
