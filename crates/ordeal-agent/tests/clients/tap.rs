//! Writes down what each end sends to the relay.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use ordeal_agent::{Edge, Relay};
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};

use crate::escape::escape;

#[derive(Clone, Default)]
pub(crate) struct Tap(Arc<Mutex<Log>>);

#[derive(Default)]
struct Log {
    title: String,
    /// For each connection, the start of each line and the bytes that follow.
    connections: Vec<Vec<(String, Vec<u8>)>>,
}

impl Tap {
    pub(crate) async fn serve(self, front: TcpListener, relay: Relay, server: SocketAddr) {
        loop {
            let client = front.accept().await.unwrap().0;
            let index = {
                let log = &mut *self.0.lock().unwrap();
                log.connections.push(vec![(format!("\n== {}", log.title), Vec::new())]);
                log.connections.len() - 1
            };
            let (inner, back) = (listen().await, listen().await);
            let (to_relay, accepted) = pair(&inner).await;
            let (upstream, from_relay) = pair(&back).await;
            tokio::spawn(self.clone().join(index, "> ", client, to_relay));
            tokio::spawn(self.clone().join(
                index,
                "< ",
                TcpStream::connect(server).await.unwrap(),
                from_relay,
            ));
            let relay = relay.clone();
            tokio::spawn(async move { relay.serve(accepted, upstream, Edge::new("client", "server")).await });
            // The relay delivers a duplicate on a connection of its own.
            tokio::spawn(async move {
                while let Ok((mut second, _)) = back.accept().await {
                    drop(
                        copy_bidirectional(&mut second, &mut TcpStream::connect(server).await.unwrap()).await,
                    );
                }
            });
        }
    }

    pub(crate) fn name_next(&self, title: &str) {
        self.0.lock().unwrap().title = title.into();
    }

    /// Writes to each connection that has the latest title, since a client may have several.
    pub(crate) fn note(&self, line: &str) {
        let log = &mut *self.0.lock().unwrap();
        let heading = format!("\n== {}", log.title);
        for lines in log.connections.iter_mut().filter(|lines| lines[0].0 == heading) {
            lines.push((line.into(), Vec::new()));
        }
    }

    pub(crate) fn transcript(&self) -> String {
        let log = self.0.lock().unwrap();
        let lines =
            log.connections.iter().flatten().map(|(start, bytes)| format!("{start}{}\n", escape(bytes)));
        format!("# Recorded by tests/clients.\n{}", lines.collect::<String>())
    }

    async fn join(self, index: usize, mark: &str, mut end: TcpStream, mut relay: TcpStream) {
        end.set_nodelay(true).and(relay.set_nodelay(true)).unwrap();
        let ((mut from_end, mut to_end), (mut from_relay, mut to_relay)) = (end.split(), relay.split());
        let inward = async {
            let mut buffer = vec![0; 64 * 1024];
            while let Ok(len @ 1..) = from_end.read(&mut buffer).await {
                self.add(index, mark, &buffer[..len]);
                drop(to_relay.write_all(&buffer[..len]).await);
            }
            drop(to_relay.shutdown().await);
        };
        let outward = async {
            drop(copy(&mut from_relay, &mut to_end).await);
            drop(to_end.shutdown().await);
        };
        tokio::join!(inward, outward);
    }

    fn add(&self, index: usize, mark: &str, bytes: &[u8]) {
        let lines = &mut self.0.lock().unwrap().connections[index];
        match lines.last_mut() {
            Some((start, line)) if start == mark => line.extend(bytes),
            _ => lines.push((mark.into(), bytes.into())),
        }
    }
}

async fn listen() -> TcpListener {
    TcpListener::bind("127.0.0.1:0").await.unwrap()
}

async fn pair(listener: &TcpListener) -> (TcpStream, TcpStream) {
    (TcpStream::connect(listener.local_addr().unwrap()).await.unwrap(), listener.accept().await.unwrap().0)
}
