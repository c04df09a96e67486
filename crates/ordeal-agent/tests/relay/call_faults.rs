//! Faults on one call.

use std::time::Duration;

use ordeal_agent::{Action, Aim, CallAction, Error, Fault, Release};
use tokio::io::AsyncReadExt;

use crate::rig::{CHARGE, GRPC_POLL, HTTP2_OPENING, Peer, REPLY, REQUEST, Rig, WATCH, fault, soon};

const POLL: &[u8] = b"*3\r\n$5\r\nBRPOP\r\n$4\r\njobs\r\n$1\r\n5\r\n";
const JOB: &[u8] = b"*2\r\n$4\r\njobs\r\n$3\r\ntea\r\n";
const ACK: &[u8] = b"\x01\x00\x01\x00\x00\x00\x0d\x00\x3c\x00\x50\x00\x00\x00\x00\x00\x00\x00\x01\x00\xce";

#[tokio::test]
async fn lose_request_hits_the_nth_call_over_all_connections_and_only_that() {
    let rig = Rig::new().await;
    let id = rig.arm(Action::Call(Aim { nth: 2, ..Aim::new(CHARGE) }, CallAction::LoseRequest)).await;
    let (mut caller, mut callee) = rig.connect().await;
    caller.charges(&mut callee).await;
    let (mut unlucky, mut unaware) = rig.connect().await;
    unlucky.send(REQUEST).await;
    unlucky.gets_reset().await;
    unaware.gets_reset().await;
    caller.charges(&mut callee).await;
    let faults: Vec<_> = rig.relay.observe().calls.into_iter().map(|call| call.fault).collect();
    assert_eq!(faults, [None, Some("test".into()), None]);
    assert!(rig.heal(id).await.starts_with("fired"));
}

#[tokio::test]
async fn a_fault_whose_call_never_comes_says_why() {
    let rig = Rig::new().await;
    let other = rig.aim("POST /refunds", CallAction::LoseReply).await;
    let later = rig.arm(Action::Call(Aim { nth: 2, ..Aim::new(CHARGE) }, CallAction::LoseReply)).await;
    let (mut caller, mut callee) = rig.connect().await;
    caller.charges(&mut callee).await;
    assert_eq!(rig.heal(other).await, "missed: orders did not call payments with POST /refunds");
    assert_eq!(rig.heal(later).await, "missed: POST /charges was seen 1 time, and the fault was aimed at #2");
    caller.charges(&mut callee).await;
    let zeroth = fault(Action::Call(Aim { nth: 0, ..Aim::new(CHARGE) }, CallAction::LoseReply));
    assert!(matches!(rig.relay.arm(zeroth).await, Err(Error::Invalid(_))));
}

#[tokio::test]
async fn lose_reply_waits_for_the_whole_reply_however_large() {
    const SIZE: usize = 3 << 20;
    let rig = Rig::new().await;
    let id = rig.aim(CHARGE, CallAction::LoseReply).await;
    let (mut caller, mut callee) = rig.connect().await;
    caller.tells(&mut callee, REQUEST).await;
    callee.send(format!("HTTP/1.1 200 OK\r\nContent-Length: {SIZE}\r\n\r\n").as_bytes()).await;
    callee.send(&vec![b'x'; SIZE - 1]).await;
    caller.has_nothing();
    callee.send(b"x").await;
    caller.gets_reset().await;
    assert_eq!(rig.heal(id).await, "fired: the reply (200) was dropped");
}

#[tokio::test]
async fn lose_reply_has_not_fired_without_a_finished_reply() {
    let rig = Rig::new().await;
    let id = rig.aim(CHARGE, CallAction::LoseReply).await;
    let (mut caller, mut callee) = rig.connect().await;
    caller.tells(&mut callee, REQUEST).await;
    assert_eq!(rig.heal(id).await, "missed: no reply had come by the heal");
    callee.tells(&mut caller, REPLY).await;

    let id = rig.aim(CHARGE, CallAction::LoseReply).await;
    caller.tells(&mut callee, REQUEST).await;
    drop(callee);
    caller.gets_end().await;
    assert_eq!(rig.heal(id).await, "missed: the call ended without a reply");

    let id = rig.aim(CHARGE, CallAction::LoseReply).await;
    let (mut caller, mut callee) = rig.connect().await;
    caller.tells(&mut callee, REQUEST).await;
    callee.send(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n5\r\nhello\r\n").await;
    caller.gets_reset().await;
    assert!(rig.heal(id).await.starts_with("partly"));
}

#[tokio::test]
async fn with_data_skips_empty_polls_and_catches_one_sent_before_arming() {
    let rig = Rig::new().await;
    let (mut idle, mut idle_queue) = rig.connect().await;
    let (mut worker, mut queue) = rig.connect().await;
    idle.tells(&mut idle_queue, POLL).await;
    worker.tells(&mut queue, POLL).await;
    let id =
        rig.arm(Action::Call(Aim { with_data: true, ..Aim::new("BRPOP jobs") }, CallAction::LoseReply)).await;
    idle_queue.tells(&mut idle, b"*-1\r\n").await;
    queue.send(JOB).await;
    worker.gets_reset().await;
    assert!(rig.heal(id).await.starts_with("fired"));

    let id = rig
        .arm(Action::Call(Aim { with_data: true, ..Aim::new("BRPOP jobs") }, CallAction::LoseRequest))
        .await;
    idle.tells(&mut idle_queue, POLL).await;
    idle_queue.tells(&mut idle, JOB).await;
    assert!(rig.heal(id).await.starts_with("missed"));
}

#[tokio::test]
async fn a_held_reply_outlives_its_callee_and_is_delivered_or_discarded() {
    let rig = Rig::new().await;
    for release in [Release::Deliver, Release::Discard] {
        let id = rig.aim(CHARGE, CallAction::HoldReply).await;
        let (mut caller, mut callee) = rig.connect().await;
        caller.tells(&mut callee, REQUEST).await;
        callee.send(REPLY).await;
        assert_eq!(rig.fired(id).await.callee, "payments");
        callee.reset();
        assert_eq!(rig.relay.observe().held, 1);
        caller.has_nothing();
        rig.relay.release(id, release).await.unwrap();
        if release == Release::Deliver {
            caller.gets(REPLY).await;
        }
        caller.gets_reset().await;
        assert_eq!(rig.heal(id).await, "fired: the reply (201) was held");
        assert_eq!(rig.relay.observe().held, 0);
    }
}

#[tokio::test]
async fn the_callee_sees_its_caller_die_while_the_reply_is_held() {
    let rig = Rig::new().await;
    let id = rig.aim(CHARGE, CallAction::HoldReply).await;
    let (mut caller, mut callee) = rig.connect().await;
    caller.tells(&mut callee, REQUEST).await;
    callee.send(REPLY).await;
    rig.fired(id).await;
    drop(caller);
    callee.gets_end().await;
    rig.relay.release(id, Release::Discard).await.unwrap();
    assert!(rig.heal(id).await.starts_with("fired"));
}

#[tokio::test]
async fn what_a_fault_holds_is_delivered_when_it_expires() {
    let rig = Rig::new().await;
    let (mut caller, mut callee) = rig.connect().await;
    for action in [CallAction::HoldReply, CallAction::Delay] {
        let expiring =
            Fault { expires: Duration::from_secs(2), ..fault(Action::Call(Aim::new(CHARGE), action)) };
        let id = rig.relay.arm(expiring).await.unwrap();
        caller.charges(&mut callee).await;
        rig.fired(id).await;
    }
}

#[tokio::test]
async fn a_delayed_request_arrives_after_its_caller_gave_up_on_a_connection_that_is_still_open() {
    let rig = Rig::new().await;
    for give_up in [drop, Peer::reset] {
        let id = rig.aim(CHARGE, CallAction::Delay).await;
        let (mut caller, mut callee) = rig.connect().await;
        caller.send(REQUEST).await;
        rig.fired(id).await;
        callee.has_nothing();
        give_up(caller);
        callee.gets(REQUEST).await;
        callee.has_nothing();
        assert_eq!(rig.relay.observe().held, 0);
        callee.send(REPLY).await;
        assert_eq!(
            rig.heal(id).await,
            "fired: the request was delivered after the caller gave up and answered with 201"
        );
        assert!(!matches!(soon(callee.0.read(&mut [0])).await, Ok(1)));
    }
}

#[tokio::test]
async fn a_delay_whose_caller_waits_it_out_has_only_partly_fired() {
    let rig = Rig::new().await;
    let id = rig.aim(CHARGE, CallAction::Delay).await;
    let (mut caller, mut callee) = rig.connect().await;
    caller.send(REQUEST).await;
    rig.fired(id).await;
    let (outcome, ()) = tokio::join!(rig.heal(id), async {
        callee.gets(REQUEST).await;
        callee.tells(&mut caller, REPLY).await;
    });
    assert!(outcome.starts_with("partly: the caller never gave up"), "{outcome}");
}

#[tokio::test]
async fn a_delayed_http2_request_arrives_without_its_cancellation() {
    const POST: &[u8] = b"\0\0\x0c\x01\x05\0\0\0\x01\x83\x86\x04\x08/charges";
    const CANCEL: &[u8] = b"\0\0\x04\x03\0\0\0\0\x01\0\0\0\x08";
    let rig = Rig::new().await;
    let id = rig.aim(CHARGE, CallAction::Delay).await;
    let (mut caller, mut callee) = rig.connect().await;
    caller.tells(&mut callee, HTTP2_OPENING).await;
    caller.send(POST).await;
    rig.fired(id).await;
    caller.send(CANCEL).await;
    callee.gets(POST).await;
    callee.has_nothing();
    callee.gets(CANCEL).await;
    assert_eq!(rig.heal(id).await, "fired: the request was delivered after the caller gave up");
}

#[tokio::test]
async fn error_and_swallow_answer_for_a_callee_that_sees_nothing() {
    let rig = Rig::new().await;
    for (action, answer) in [(CallAction::Error, "HTTP/1.1 503"), (CallAction::Swallow, "HTTP/1.1 201")] {
        let (mut caller, mut callee) = rig.connect().await;
        caller.charges(&mut callee).await;
        let id = rig.aim(CHARGE, action).await;
        caller.send(REQUEST).await;
        caller.gets(answer.as_bytes()).await;
        assert!(rig.heal(id).await.starts_with("fired"));
        callee.has_nothing();
    }
}

#[tokio::test]
async fn a_duplicate_is_delivered_twice_and_answered_once() {
    let rig = Rig::new().await;
    let id = rig.aim(CHARGE, CallAction::Duplicate).await;
    let (mut caller, mut callee) = rig.connect().await;
    caller.tells(&mut callee, REQUEST).await;
    callee.send(REPLY).await;
    let mut second = rig.accept().await;
    second.gets(REQUEST).await;
    assert_eq!(rig.relay.observe().held, 1);
    second.send(b"HTTP/1.1 409 Conflict\r\nContent-Length: 0\r\n\r\n").await;
    caller.gets(REPLY).await;
    assert_eq!(rig.heal(id).await, "fired: the second delivery was answered with 409");
    caller.has_nothing();
}

#[tokio::test]
async fn two_faults_hit_a_call_and_its_retry() {
    let rig = Rig::new().await;
    let lost = rig.aim(CHARGE, CallAction::LoseReply).await;
    let retry = rig.arm(Action::Call(Aim { nth: 2, ..Aim::new(CHARGE) }, CallAction::LoseRequest)).await;
    let (mut caller, mut callee) = rig.connect().await;
    caller.tells(&mut callee, REQUEST).await;
    callee.send(REPLY).await;
    caller.gets_reset().await;
    let (mut caller, mut callee) = rig.connect().await;
    caller.send(REQUEST).await;
    callee.gets_reset().await;
    assert!(rig.heal(lost).await.starts_with("fired") && rig.heal(retry).await.starts_with("fired"));
}

#[tokio::test]
async fn an_unknown_protocol_takes_faults_at_each_turn_but_cannot_be_forged() {
    let rig = Rig::new().await;
    let forged = rig.aim("turn", CallAction::Error).await;
    let lost = rig.arm(Action::Call(Aim { nth: 2, ..Aim::new("turn") }, CallAction::LoseReply)).await;
    let (mut caller, mut callee) = rig.connect().await;
    caller.tells(&mut callee, b"\x01one").await;
    callee.tells(&mut caller, b"\x02one").await;
    caller.tells(&mut callee, b"\x01two").await;
    callee.send(b"\x02two").await;
    caller.gets_reset().await;
    assert!(rig.heal(forged).await.starts_with("missed") && rig.heal(lost).await.starts_with("fired"));
    let reason = rig.relay.observe().calls.remove(0).opaque_reason;
    assert_eq!(reason.as_deref(), Some("its protocol was not recognised"));
}

#[tokio::test]
async fn a_pushed_message_can_be_lost_or_delayed() {
    let rig = Rig::new().await;
    for action in [CallAction::LoseReply, CallAction::LoseRequest, CallAction::Delay] {
        let id = rig.arm(Action::Call(Aim { with_data: true, ..Aim::new("push") }, action)).await;
        let (mut consumer, mut broker) = rig.connect().await;
        broker.send(b"\x02work").await;
        rig.fired(id).await;
        if action == CallAction::Delay {
            consumer.has_nothing();
            assert!(rig.heal(id).await.starts_with("fired"));
            consumer.gets(b"\x02work").await;
        } else {
            consumer.gets_reset().await;
            assert_eq!(rig.heal(id).await, "fired: the pushed message was dropped");
        }
    }
}

#[tokio::test]
async fn a_message_without_a_reply_takes_faults_too() {
    let rig = Rig::new().await;
    for action in [CallAction::LoseRequest, CallAction::LoseReply, CallAction::HoldReply, CallAction::Delay] {
        let (mut consumer, mut broker) = rig.connect().await;
        consumer.tells(&mut broker, b"AMQP\0\0\x09\x01").await;
        consumer.tells(&mut broker, ACK).await;
        let ack = rig.relay.observe().calls.pop().unwrap();
        assert!(!ack.has_reply, "{ack:?}");
        let id = rig.aim(&ack.name, action).await;
        consumer.send(ACK).await;
        rig.fired(id).await;
        match action {
            CallAction::LoseRequest => broker.gets_reset().await,
            CallAction::LoseReply => {
                broker.gets(ACK).await;
                consumer.gets_reset().await;
            }
            CallAction::HoldReply => {
                // What the caller sent before it was killed still arrives.
                consumer.send(ACK).await;
                drop(consumer);
                rig.relay.release(id, Release::Discard).await.unwrap();
                broker.gets(&ACK.repeat(2)).await;
                broker.gets_end().await;
            }
            _ => broker.has_nothing(),
        }
        assert!(rig.heal(id).await.starts_with("fired"), "{action:?}");
        if action == CallAction::Delay {
            broker.gets(ACK).await;
        }
    }
}

#[tokio::test]
async fn only_calls_of_the_variant_that_is_aimed_at_are_counted() {
    let rpc = |method: &str| {
        format!("POST /rpc HTTP/1.1\r\nContent-Length: 17\r\n\r\n{{\"method\":\"{method}\"}}").into_bytes()
    };
    let aim = |variant: &str| Aim { variant: Some(variant.into()), nth: 2, ..Aim::new("POST /rpc") };
    let rig = Rig::new().await;
    let id = rig.arm(Action::Call(aim("take"), CallAction::LoseRequest)).await;
    let other = rig.arm(Action::Call(aim("give"), CallAction::LoseRequest)).await;
    let (mut caller, mut callee) = rig.connect().await;
    for method in ["ping", "take", "ping", "ping"] {
        caller.tells(&mut callee, &rpc(method)).await;
        callee.tells(&mut caller, REPLY).await;
    }
    caller.send(&rpc("take")).await;
    callee.gets_reset().await;
    assert!(rig.heal(id).await.starts_with("fired"));
    assert_eq!(rig.heal(other).await, "missed: orders did not call payments with POST /rpc (give)");
    assert_eq!(rig.relay.observe().calls[1].variant.as_deref(), Some("take"));
}

#[tokio::test]
async fn only_a_replay_repeats_what_depends_on_a_check() {
    const TRANSACTION: &[u8] = b"MULTI\r\nDECR stock\r\nEXEC\r\n";
    const DONE: &[u8] = b"+OK\r\n+QUEUED\r\n*1\r\n:4\r\n";
    let rig = Rig::new().await;
    let (mut caller, mut callee) = rig.connect().await;
    for (action, outcome) in
        [(CallAction::Duplicate, "missed: the request depends on a WATCH"), (CallAction::Replay, "fired")]
    {
        caller.tells(&mut callee, b"WATCH stock\r\n").await;
        callee.tells(&mut caller, b"+OK\r\n").await;
        let id = rig.aim("MULTI[DECR stock]", action).await;
        caller.tells(&mut callee, TRANSACTION).await;
        callee.tells(&mut caller, DONE).await;
        if action == CallAction::Replay {
            callee.gets(b"*1\r\n$5\r\nMULTI\r\nDECR stock\r\n*1\r\n$4\r\nEXEC\r\n").await;
            callee.send(DONE).await;
        }
        assert!(rig.heal(id).await.starts_with(outcome), "{action:?}");
        callee.has_nothing();
        assert!(!rig.relay.observe().calls.pop().unwrap().can_duplicate);
    }
}

#[tokio::test]
async fn a_duplicate_of_an_unfinished_stream_has_missed() {
    let rig = Rig::new().await;
    let id = rig.aim(WATCH, CallAction::Duplicate).await;
    let (mut caller, mut callee) = rig.connect().await;
    caller.tells(&mut callee, &[HTTP2_OPENING, GRPC_POLL].concat()).await;
    callee.tells(&mut caller, b"\0\0\x10\x01\x05\0\0\0\x01\x88\0\x0bgrpc-status\x010").await;
    assert!(rig.heal(id).await.starts_with("missed"));
    assert!(!rig.relay.observe().calls[0].can_duplicate);
}
