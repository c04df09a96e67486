//! A relay with a test's hands on both ends of each connection.

use std::io::ErrorKind;
use std::time::Duration;

use ordeal_agent::{Action, Aim, Call, CallAction, Edge, Fault, FaultId, Firing, Hit, Observed, Relay};
use socket2::SockRef;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

pub(crate) const REQUEST: &[u8] = b"POST /charges HTTP/1.1\r\nHost: payments\r\nContent-Length: 3\r\n\r\ntea";
pub(crate) const REPLY: &[u8] = b"HTTP/1.1 201 Created\r\nContent-Length: 4\r\n\r\npaid";
pub(crate) const CHARGE: &str = "POST /charges";

pub(crate) const HTTP2_OPENING: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";
pub(crate) const GRPC_POLL: &[u8] =
    b"\0\0\x21\x01\x04\0\0\0\x01\x83\x04\x0b/Jobs/Watch\x0f\x10\x10application/grpc";
pub(crate) const GRPC_HEAD: &[u8] = b"\0\0\0\x04\0\0\0\0\0\0\0\x01\x01\x04\0\0\0\x01\x88";
pub(crate) const WATCH: &str = "Jobs/Watch";

pub(crate) struct Rig {
    pub(crate) relay: Relay,
    callee: TcpListener,
}

impl Rig {
    pub(crate) async fn new() -> Self {
        Self { relay: Relay::new(), callee: TcpListener::bind("127.0.0.1:0").await.unwrap() }
    }

    /// The caller's and the callee's end of a new connection from `orders` to `payments`.
    pub(crate) async fn connect(&self) -> (Peer, Peer) {
        self.connect_to("payments").await
    }

    pub(crate) async fn connect_to(&self, callee: &str) -> (Peer, Peer) {
        let front = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let caller = TcpStream::connect(front.local_addr().unwrap()).await.unwrap();
        let accepted = front.accept().await.unwrap().0;
        let upstream = TcpStream::connect(self.callee.local_addr().unwrap()).await.unwrap();
        let (relay, edge) = (self.relay.clone(), Edge::new("orders", callee));
        tokio::spawn(async move { relay.serve(accepted, upstream, edge).await });
        (Peer::new(caller), self.accept().await)
    }

    pub(crate) async fn accept(&self) -> Peer {
        Peer::new(soon(self.callee.accept()).await.unwrap().0)
    }

    pub(crate) async fn arm(&self, action: Action) -> FaultId {
        self.relay.arm(fault(action)).await.unwrap()
    }

    pub(crate) async fn aim(&self, call: &str, action: CallAction) -> FaultId {
        self.arm(Action::Call(Aim::new(call), action)).await
    }

    pub(crate) async fn fired(&self, id: FaultId) -> Hit {
        soon(self.relay.fired(id)).await
    }

    /// The outcome as one line, such as `fired: 1 connection cut`.
    pub(crate) async fn heal(&self, id: FaultId) -> String {
        match self.relay.heal(id).await.unwrap() {
            Firing::Fired(proof) => format!("fired: {proof}"),
            Firing::Partly(how) => format!("partly: {how}"),
            Firing::Missed(why) => format!("missed: {why}"),
        }
    }

    /// Observes until the condition holds, and returns all calls seen on the way.
    pub(crate) async fn until(&self, holds: impl Fn(&Observed) -> bool) -> Vec<Call> {
        let mut calls = Vec::new();
        soon(async {
            loop {
                let mut observed = self.relay.observe();
                calls.append(&mut observed.calls);
                observed.calls.clone_from(&calls);
                if holds(&observed) {
                    return observed.calls;
                }
                tokio::time::sleep(Duration::from_millis(2)).await;
            }
        })
        .await
    }
}

pub(crate) fn fault(action: Action) -> Fault {
    let expires = Duration::from_secs(600);
    Fault { caller: "orders".into(), callee: "payments".into(), action, label: "test".into(), expires }
}

pub(crate) struct Peer(pub(crate) TcpStream);

impl Peer {
    fn new(stream: TcpStream) -> Self {
        stream.set_nodelay(true).unwrap();
        Self(stream)
    }

    pub(crate) async fn send(&mut self, bytes: &[u8]) {
        soon(self.0.write_all(bytes)).await.unwrap();
    }

    pub(crate) async fn gets(&mut self, expected: &[u8]) {
        let mut bytes = vec![0; expected.len()];
        soon(self.0.read_exact(&mut bytes)).await.unwrap();
        assert_eq!(bytes.escape_ascii().to_string(), expected.escape_ascii().to_string());
    }

    pub(crate) async fn tells(&mut self, other: &mut Self, bytes: &[u8]) {
        self.send(bytes).await;
        other.gets(bytes).await;
    }

    /// One whole HTTP call.
    pub(crate) async fn charges(&mut self, callee: &mut Self) {
        self.tells(callee, REQUEST).await;
        callee.tells(self, REPLY).await;
    }

    pub(crate) async fn gets_end(&mut self) {
        assert_eq!(soon(self.0.read(&mut [0])).await.unwrap(), 0);
    }

    pub(crate) async fn gets_reset(&mut self) {
        assert_eq!(
            soon(self.0.read(&mut [0])).await.map_err(|error| error.kind()),
            Err(ErrorKind::ConnectionReset)
        );
    }

    /// No byte, end or reset has arrived. Use it once the relay is known to have acted.
    pub(crate) fn has_nothing(&self) {
        let peeked = SockRef::from(&self.0).peek(&mut [std::mem::MaybeUninit::uninit()]);
        assert_eq!(peeked.map_err(|error| error.kind()), Err(ErrorKind::WouldBlock));
    }

    pub(crate) fn reset(self) {
        SockRef::from(&self.0).set_linger(Some(Duration::ZERO)).unwrap();
    }
}

pub(crate) async fn soon<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(30), work).await.expect("it never happened")
}
