//! With no fault armed, the ends cannot tell that the relay is there.

use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::rig::{CHARGE, Peer, REPLY, REQUEST, Rig, soon};

#[tokio::test]
async fn a_call_is_in_flight_and_then_recorded_before_its_caller_has_the_reply() {
    let rig = Rig::new().await;
    let (mut caller, mut callee) = rig.connect().await;
    caller.tells(&mut callee, REQUEST).await;
    assert_eq!(rig.relay.observe().in_flight, 1);
    callee.tells(&mut caller, REPLY).await;
    let observed = rig.relay.observe();
    let [call] = &observed.calls[..] else { panic!("{observed:?}") };
    assert_eq!(
        [&call.caller, &call.callee, &call.protocol, &call.name],
        ["orders", "payments", "http", CHARGE]
    );
    assert_eq!((call.status.as_deref(), call.fault.as_deref()), (Some("201"), None));
    assert!(0 < call.started.0 && call.started <= call.ended);
    assert_eq!((observed.in_flight, observed.held), (0, 0));
}

#[tokio::test]
async fn a_long_poll_is_not_in_flight_nor_for_long_an_unanswered_opaque_turn() {
    let rig = Rig::new().await;
    let (mut caller, mut callee) = rig.connect().await;
    caller.tells(&mut callee, b"*3\r\n$5\r\nBRPOP\r\n$4\r\njobs\r\n$1\r\n0\r\n").await;
    assert_eq!(rig.relay.observe().in_flight, 0);
    let (mut caller, mut callee) = rig.connect().await;
    caller.tells(&mut callee, b"\x01one way").await;
    assert_eq!(rig.until(|observed| observed.in_flight == 0).await, []);
}

#[tokio::test]
async fn half_a_message_is_not_kept_back() {
    let rig = Rig::new().await;
    let (mut caller, mut callee) = rig.connect().await;
    let (start, rest) = REQUEST.split_at(20);
    caller.tells(&mut callee, start).await;
    caller.tells(&mut callee, rest).await;
    callee.tells(&mut caller, REPLY).await;
}

#[tokio::test]
async fn either_end_can_half_close_and_go_on_reading() {
    let rig = Rig::new().await;
    for (mut first, mut second) in both_ways(&rig).await {
        first.send(b"\x01last words").await;
        first.0.shutdown().await.unwrap();
        second.gets(b"\x01last words").await;
        second.gets_end().await;
        second.tells(&mut first, b"\x01still heard").await;
        drop(second);
        first.gets_end().await;
    }
}

#[tokio::test]
async fn a_reset_arrives_as_a_reset_after_the_bytes_before_it() {
    let rig = Rig::new().await;
    for (mut first, mut second) in both_ways(&rig).await {
        first.send(b"\x01last words").await;
        first.reset();
        second.gets(b"\x01last words").await;
        second.gets_reset().await;
    }
}

#[tokio::test]
async fn writing_to_an_end_that_has_closed_fails() {
    let rig = Rig::new().await;
    for (first, mut second) in both_ways(&rig).await {
        drop(first);
        second.gets_end().await;
        soon(async {
            while second.0.write_all(b"\x01anyone?").await.is_ok() {
                tokio::time::sleep(Duration::from_millis(2)).await;
            }
        })
        .await;
    }
}

#[tokio::test]
async fn a_reader_that_stops_stops_the_writer_and_loses_nothing() {
    let rig = Rig::new().await;
    for (mut writer, mut reader) in both_ways(&rig).await {
        let written = fill(&mut writer).await;
        drop(writer);
        let mut bytes = Vec::new();
        soon(reader.0.read_to_end(&mut bytes)).await.unwrap();
        assert_eq!(bytes.len(), written);
        assert!(bytes.chunks(BLOCK).all(|chunk| *chunk == block()[..chunk.len()]));
    }
}

#[tokio::test]
async fn a_reset_reaches_an_end_that_is_not_reading() {
    let rig = Rig::new().await;
    for (mut first, second) in both_ways(&rig).await {
        fill(&mut first).await;
        first.reset();
        soon(second.0.ready(tokio::io::Interest::ERROR)).await.unwrap();
    }
}

#[tokio::test]
async fn calls_that_nobody_collects_are_dropped_and_counted() {
    const CALLS: usize = 20_000;
    let rig = Rig::new().await;
    let (mut caller, mut callee) = rig.connect().await;
    for _ in 0..CALLS / 500 {
        caller.tells(&mut callee, &b"*1\r\n$4\r\nPING\r\n".repeat(500)).await;
        callee.tells(&mut caller, &b"+PONG\r\n".repeat(500)).await;
    }
    let observed = rig.relay.observe();
    assert!(observed.dropped > 0);
    assert_eq!(observed.calls.len() + observed.dropped as usize, CALLS);
    assert_eq!(rig.relay.observe().dropped, 0);
}

async fn both_ways(rig: &Rig) -> [(Peer, Peer); 2] {
    let (caller, callee) = rig.connect().await;
    [rig.connect().await, (callee, caller)]
}

const BLOCK: usize = 251 * 256;

fn block() -> &'static [u8] {
    static BYTES: std::sync::LazyLock<Vec<u8>> =
        std::sync::LazyLock::new(|| (0..BLOCK).map(|at| (at % 251) as u8).collect());
    &BYTES
}

/// Writes until no more is taken, which must happen long before memory runs out.
async fn fill(writer: &mut Peer) -> usize {
    let mut written = 0;
    let pause = Duration::from_millis(300);
    while let Ok(count) = tokio::time::timeout(pause, writer.0.write(&block()[written % BLOCK..])).await {
        written += count.unwrap();
        assert!(written < 128 << 20, "the relay takes bytes without end");
    }
    written
}
