//! Long polls and streams: what is said of them while they are open, and faults on the data that they bring.

use ordeal_agent::{Action, Aim, CallAction, FaultId, OpenCall};

use crate::rig::{CHARGE, GRPC_HEAD, GRPC_POLL, HTTP2_OPENING, Peer, REPLY, REQUEST, Rig, WATCH};

const POLL: &[u8] = b"GET /jobs HTTP/1.1\r\n\r\n";
const CHUNKED: &[u8] = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n";
const GRPC_MESSAGE: &[u8] = b"\0\0\x07\0\0\0\0\0\x01\0\0\0\0\x02\x08\x07";
const GRPC_NOTHING: &[u8] = b"\0\0\x05\0\0\0\0\0\x01\0\0\0\0\0";
const GRPC_OK: &[u8] = b"\0\0\x0f\x01\x05\0\0\0\x01\0\x0bgrpc-status\x010";

/// The name of each, whether it is in flight, and its messages.
fn open(rig: &Rig) -> Vec<(String, bool, u64)> {
    let summary = |open: OpenCall| (open.call.name, open.in_flight, open.messages);
    rig.relay.observe().open.into_iter().map(summary).collect()
}

async fn lose_data(rig: &Rig, call: &str, nth: u32) -> FaultId {
    rig.arm(Action::Call(Aim { with_data: true, nth, ..Aim::new(call) }, CallAction::LoseReply)).await
}

async fn grpc_poll(rig: &Rig) -> (Peer, Peer) {
    let (mut worker, mut queue) = rig.connect().await;
    worker.tells(&mut queue, &[HTTP2_OPENING, GRPC_POLL, GRPC_MESSAGE].concat()).await;
    queue.tells(&mut worker, GRPC_HEAD).await;
    (worker, queue)
}

#[tokio::test]
async fn a_call_is_open_until_it_ends() {
    let rig = Rig::new().await;
    let (mut caller, mut callee) = rig.connect().await;
    caller.tells(&mut callee, REQUEST).await;
    assert_eq!(open(&rig), [(CHARGE.into(), true, 0)]);
    callee.tells(&mut caller, REPLY).await;
    assert_eq!(open(&rig), []);
}

#[tokio::test]
async fn server_sent_events_are_counted_without_their_comments() {
    const HEAD: &[u8] = b"HTTP/1.0 200 OK\r\nContent-Type: text/event-stream\r\n\r\n: hello\n\n";
    let rig = Rig::new().await;
    let (mut worker, mut queue) = rig.connect().await;
    worker.tells(&mut queue, POLL).await;
    queue.tells(&mut worker, HEAD).await;
    assert_eq!(open(&rig), [("GET /jobs".into(), false, 0)]);
    queue.tells(&mut worker, b"data: a\ndata: b\n\nid: 2\r\ndata: c\r\n\r\n").await;
    assert_eq!(open(&rig), [("GET /jobs".into(), false, 2)]);

    let id = lose_data(&rig, "GET /jobs", 1).await;
    queue.tells(&mut worker, b": ping\n\n").await;
    queue.send(b"data: d\n\n").await;
    worker.gets_reset().await;
    assert_eq!(rig.heal(id).await, "fired: the data of a reply that was still open was dropped");
}

#[tokio::test]
async fn a_websocket_stays_open_and_counts_no_pings() {
    let rig = Rig::new().await;
    let (mut worker, mut queue) = rig.connect().await;
    worker.tells(&mut queue, b"GET /jobs HTTP/1.1\r\nUpgrade: websocket\r\n\r\n").await;
    queue.tells(&mut worker, b"HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\n\r\n").await;
    assert_eq!(open(&rig), [("GET /jobs".into(), false, 0)]);
    worker.tells(&mut queue, b"\x81\x82\0\0\0\0hi\x89\x80\0\0\0\0").await;
    queue.tells(&mut worker, &[b"\x8a\0\x02\x7e\0\x80", &[0x81; 128][..], b"\x80\x01x"].concat()).await;
    assert_eq!(open(&rig)[0], ("GET /jobs".into(), false, 2));
    drop((worker, queue));
    let calls = rig.until(|observed| observed.open.is_empty()).await;
    assert!(calls.iter().all(|call| call.name != "GET /jobs"), "it ended twice: {calls:?}");
}

#[tokio::test]
async fn a_grpc_stream_counts_both_directions_and_loses_its_next_message() {
    let rig = Rig::new().await;
    let (mut worker, mut queue) = grpc_poll(&rig).await;
    assert_eq!(open(&rig), [(WATCH.into(), true, 1)]);
    queue.tells(&mut worker, &GRPC_MESSAGE.repeat(2)).await;
    assert_eq!(open(&rig), [(WATCH.into(), false, 3)]);

    let id = lose_data(&rig, WATCH, 1).await;
    queue.tells(&mut worker, GRPC_NOTHING).await;
    queue.send(GRPC_MESSAGE).await;
    worker.gets_reset().await;
    assert!(rig.heal(id).await.starts_with("fired"));
}

#[tokio::test]
async fn a_grpc_poll_from_before_the_fault_is_struck_when_it_brings_data() {
    let rig = Rig::new().await;
    let (mut idle, mut idle_queue) = grpc_poll(&rig).await;
    let (mut worker, mut queue) = grpc_poll(&rig).await;
    let id = lose_data(&rig, WATCH, 1).await;
    idle_queue.tells(&mut idle, &[GRPC_NOTHING, GRPC_OK].concat()).await;
    queue.send(&[GRPC_MESSAGE, GRPC_OK].concat()).await;
    worker.gets_reset().await;
    assert_eq!(rig.heal(id).await, "fired: the reply (OK) was dropped");
}

#[tokio::test]
async fn an_http_poll_from_before_the_fault_is_struck_when_it_brings_data() {
    let rig = Rig::new().await;
    for (early, late) in [(&[][..], CHUNKED), (CHUNKED, &[][..])] {
        let mut polls = [rig.connect().await, rig.connect().await, rig.connect().await];
        for (worker, queue) in &mut polls {
            worker.tells(queue, POLL).await;
            queue.tells(worker, early).await;
        }
        let id = lose_data(&rig, "GET /jobs", 2).await;
        let [(idle, idle_queue), (first, first_queue), (second, second_queue)] = &mut polls;
        idle_queue.tells(idle, &[late, b"2\r\n[]\r\n0\r\n\r\n"].concat()).await;
        // However many pieces it has, a reply counts once.
        first_queue.tells(first, &[late, b"2\r\n[7\r\n"].concat()).await;
        first_queue.tells(first, b"3\r\n,8]\r\n0\r\n\r\n").await;
        second_queue.send(&[late, b"3\r\n[9]\r\n0\r\n\r\n"].concat()).await;
        second.gets_reset().await;
        assert_eq!(rig.heal(id).await, "fired: the reply (200) was dropped");
    }
}
