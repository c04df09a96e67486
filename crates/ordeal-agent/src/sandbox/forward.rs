//! Carries allowed traffic out of the namespace.
//!
//! Every address is local in there. So a socket at the very address that a process calls takes its traffic,
//! and this process makes the same call from outside.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::io;
use std::io::ErrorKind;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use socket2::Type;
use tokio::net::{TcpListener, UdpSocket};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::inside::Inside;
use crate::inquiry::Link;
use crate::packets::queue::{Answer, Kind, Packet};
use crate::seal::{Guard, Namespace};
use crate::socket;

const DIAL_WITHIN: Duration = Duration::from_secs(30);
const CLAIM_WITHIN: Duration = Duration::from_secs(2);
const IDLE_FOR: Duration = Duration::from_secs(60);
const LONGEST_DATAGRAM: usize = 65_536;

type Listeners = Arc<Mutex<HashMap<SocketAddr, Arc<TcpListener>>>>;

pub(super) struct Forwarder {
    guard: Arc<Guard<Inside>>,
    listeners: Listeners,
    datagrams: HashMap<SocketAddr, Arc<UdpSocket>>,
    tasks: JoinSet<io::Result<()>>,
}

impl Forwarder {
    pub(super) fn new(guard: Arc<Guard<Inside>>) -> Self {
        Self { guard, listeners: Listeners::default(), datagrams: HashMap::new(), tasks: JoinSet::new() }
    }

    pub(super) fn serves(&self, to: SocketAddr) -> bool {
        self.listeners.lock().contains_key(&to) || self.datagrams.contains_key(&to)
    }

    pub(super) fn carry(&mut self, packet: Packet) {
        while self.tasks.try_join_next().is_some() {}
        let answer = match packet.kind {
            Kind::Syn if self.guard.stand_in(&packet).is_some() => {
                self.stand_in_at(packet.to).map_or(Answer::Refused, |()| Answer::Pass)
            }
            Kind::Syn => {
                return drop(self.tasks.spawn(connect(self.guard.clone(), self.listeners.clone(), packet)));
            }
            Kind::Datagram(_) if self.take_datagrams(packet.to).is_ok() => Answer::Pass,
            Kind::Segment => Answer::Pass,
            _ => Answer::Unreachable,
        };
        self.guard.queue.answer(packet, answer);
    }

    fn stand_in_at(&mut self, to: SocketAddr) -> io::Result<()> {
        let mut listeners = self.listeners.lock();
        let Entry::Vacant(new) = listeners.entry(to) else { return Ok(()) };
        let listener = TcpListener::from_std(self.guard.namespace.bind(to, Type::STREAM)?.into())?;
        let (listener, guard) = (new.insert(Arc::new(listener)).clone(), self.guard.clone());
        self.tasks.spawn(async move {
            loop {
                let ((accepted, from), inside) = (socket::accept(&listener).await, &guard.namespace);
                let callee = guard.names.lock().stand_in(to).unwrap_or_default();
                let caller = inside.service_at(from).unwrap_or_else(|| inside.caller(from, &callee));
                (inside.stand_in)(accepted, Link { caller, callee, port: to.port() });
            }
        });
        Ok(())
    }

    fn take_datagrams(&mut self, to: SocketAddr) -> io::Result<()> {
        if let Entry::Vacant(new) = self.datagrams.entry(to) {
            let socket = UdpSocket::from_std(self.guard.namespace.bind(to, Type::DGRAM)?.into())?;
            self.tasks.spawn(pass_datagrams(new.insert(Arc::new(socket)).clone(), to));
        }
        Ok(())
    }
}

/// The SYN waits while the host is dialled, so the process's `connect` meets the same fate.
async fn connect(guard: Arc<Guard<Inside>>, listeners: Listeners, syn: Packet) -> io::Result<()> {
    let dialled =
        timeout(DIAL_WITHIN, socket::dial(syn.to, None)).await.unwrap_or_else(|late| Err(late.into()));
    // Not before, since a port that this machine does not serve may be one that a process is about to take.
    let opened = dialled.and_then(|outer| match listeners.lock().entry(syn.to) {
        Entry::Occupied(known) => Ok((outer, known.get().clone())),
        Entry::Vacant(new) => {
            let listener = TcpListener::from_std(guard.namespace.bind(syn.to, Type::STREAM)?.into())?;
            Ok((outer, new.insert(Arc::new(listener)).clone()))
        }
    });
    let answer = match opened.as_ref().map_err(io::Error::kind) {
        Ok(_) => Answer::Pass,
        Err(ErrorKind::ConnectionRefused) => Answer::Refused,
        Err(_) => Answer::Unreachable,
    };
    guard.queue.answer(syn, answer);
    let (outer, listener) = opened?;
    let (inner, _) = timeout(CLAIM_WITHIN, listener.accept()).await??;
    socket::join(inner, outer).await;
    Ok(())
}

async fn pass_datagrams(inner: Arc<UdpSocket>, to: SocketAddr) -> io::Result<()> {
    let (mut buffer, mut flows) = (vec![0; LONGEST_DATAGRAM], JoinSet::new());
    let mut senders: HashMap<SocketAddr, mpsc::Sender<Vec<u8>>> = HashMap::new();
    loop {
        let (length, from) = inner.recv_from(&mut buffer).await?;
        if flows.try_join_next().is_some() {
            senders.retain(|_, flow| !flow.is_closed());
        }
        let flow = senders.entry(from).or_insert_with(|| {
            let (sender, datagrams) = mpsc::channel(256);
            flows.spawn(flow(inner.clone(), (from, to), datagrams));
            sender
        });
        // A datagram for which there is no room is lost, as on any network.
        let _ = flow.try_send(buffer[..length].to_vec());
    }
}

/// Carries the datagrams of one sender, and the answers to them.
async fn flow(
    inner: Arc<UdpSocket>,
    (from, to): (SocketAddr, SocketAddr),
    mut datagrams: mpsc::Receiver<Vec<u8>>,
) -> io::Result<()> {
    let outer = socket::datagrams_for(to).await?;
    outer.connect(to).await?;
    let mut buffer = Vec::with_capacity(LONGEST_DATAGRAM);
    loop {
        buffer.clear();
        tokio::select! {
            Some(datagram) = datagrams.recv() => outer.send(&datagram).await?,
            length = outer.recv_buf(&mut buffer) => inner.send_to(&buffer[..length?], from).await?,
            () = tokio::time::sleep(IDLE_FOR) => return Ok(()),
        };
    }
}
