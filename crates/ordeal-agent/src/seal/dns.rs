//! The name server that a sealed service's queries come to.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use simple_dns::rdata::RData;
use simple_dns::{CLASS, Packet, PacketFlag, QTYPE, RCODE, ResourceRecord, TYPE};
use socket2::{SockRef, Type};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::names::{Lookup, Wanted, plain};
use super::{Guard, Namespace};
use crate::launch::DNS_PORT;
use crate::socket;

pub(super) const PORT: u16 = 53;
const ANSWER_WITHIN: Duration = Duration::from_secs(4);
const IDLE_FOR: Duration = Duration::from_secs(30);
const LONGEST_DATAGRAM: usize = 4096;
const MOST_AT_ONCE: usize = 256;

#[derive(Clone, Copy)]
enum Transport {
    Udp,
    Tcp,
}

pub(super) fn serve<N: Namespace>(guard: &Arc<Guard<N>>, tasks: &mut JoinSet<()>) -> io::Result<()> {
    let mut listen = |address: IpAddr| {
        let bind = |kind| guard.namespace.bind((address, DNS_PORT).into(), kind);
        tasks.spawn(serve_udp(guard.clone(), Arc::new(UdpSocket::from_std(bind(Type::DGRAM)?.into())?)));
        tasks.spawn(serve_tcp(guard.clone(), TcpListener::from_std(bind(Type::STREAM)?.into())?));
        Ok(())
    };
    // Without IPv6 there is no such address, and nothing to redirect to it either.
    let _ = listen(Ipv6Addr::LOCALHOST.into());
    listen(Ipv4Addr::LOCALHOST.into())
}

async fn serve_udp<N: Namespace>(guard: Arc<Guard<N>>, socket: Arc<UdpSocket>) {
    let (mut buffer, mut queries) = (vec![0; LONGEST_DATAGRAM], JoinSet::new());
    loop {
        let Ok((length, from)) = socket.recv_from(&mut buffer).await else { continue };
        let (guard, socket, query) = (guard.clone(), socket.clone(), buffer[..length].to_vec());
        make_room(&mut queries).await;
        queries.spawn(async move {
            socket.send_to(&answer(&guard, &query, from, Transport::Udp).await?, from).await
        });
    }
}

async fn serve_tcp<N: Namespace>(guard: Arc<Guard<N>>, listener: TcpListener) {
    let mut connections = JoinSet::<io::Result<()>>::new();
    loop {
        let ((mut stream, from), guard) = (socket::accept(&listener).await, guard.clone());
        make_room(&mut connections).await;
        connections.spawn(async move {
            loop {
                let query = timeout(IDLE_FOR, receive(&mut stream)).await??;
                send(&mut stream, &answer(&guard, &query, from, Transport::Tcp).await?).await?;
            }
        });
    }
}

async fn make_room<T: 'static>(tasks: &mut JoinSet<T>) {
    while tasks.try_join_next().is_some() {}
    if tasks.len() >= MOST_AT_ONCE {
        tasks.join_next().await;
    }
}

/// The name that a query asks about.
pub(super) fn name_in(query: &[u8]) -> Option<String> {
    Some(plain(&Packet::parse(query).ok()?.questions.first()?.qname.to_string()))
}

async fn answer<N: Namespace>(
    guard: &Guard<N>,
    query: &[u8],
    from: SocketAddr,
    over: Transport,
) -> io::Result<Vec<u8>> {
    let parsed = Packet::parse(query).map_err(io::Error::other)?;
    let mut reply = Packet::new_reply(parsed.id());
    reply.set_flags(PacketFlag::RECURSION_DESIRED | PacketFlag::RECURSION_AVAILABLE);
    let [question] = &parsed.questions[..] else { return Err(io::ErrorKind::InvalidData.into()) };
    reply.questions.push(question.clone());
    let wanted = match question.qtype {
        QTYPE::TYPE(TYPE::A) => Wanted::Ipv4,
        QTYPE::TYPE(TYPE::AAAA) => Wanted::Ipv6,
        _ => Wanted::Other,
    };
    let name = plain(&question.qname.to_string());
    let lookup = guard.names.lock().decide(&name, wanted);
    let mut addresses = Vec::new();
    match lookup {
        Lookup::Forward(host) => match forward(guard, &name, query, over).await {
            Some(answer) => {
                addresses_in(&answer)
                    .into_iter()
                    .for_each(|address| guard.names.lock().learn(&host, address));
                return Ok(answer);
            }
            None => *reply.rcode_mut() = RCODE::ServerFailure,
        },
        Lookup::Answer(known) => addresses = known,
        Lookup::NoSuchName => *reply.rcode_mut() = RCODE::NameError,
        Lookup::Block { host, placeholder } => {
            guard.count(guard.namespace.caller(from, &host), host, None);
            addresses.extend(placeholder);
        }
    }
    reply.answers.extend(addresses.into_iter().map(|address| {
        let data = match address {
            IpAddr::V4(address) => RData::A(address.into()),
            IpAddr::V6(address) => RData::AAAA(address.into()),
        };
        ResourceRecord::new(question.qname.clone(), CLASS::IN, 0, data)
    }));
    reply.build_bytes_vec_compressed().map_err(io::Error::other)
}

fn addresses_in(answer: &[u8]) -> Vec<IpAddr> {
    let address = |record: &ResourceRecord<'_>| match &record.rdata {
        RData::A(it) => Some(Ipv4Addr::from(it.address).into()),
        RData::AAAA(it) => Some(Ipv6Addr::from(it.address).into()),
        _ => None,
    };
    Packet::parse(answer).map(|it| it.answers.iter().filter_map(address).collect()).unwrap_or_default()
}

/// Asks the name servers in turn, as the service would have.
async fn forward<N: Namespace>(
    guard: &Guard<N>,
    name: &str,
    query: &[u8],
    over: Transport,
) -> Option<Vec<u8>> {
    let servers = guard.names.lock().servers.clone();
    if !guard.names.lock().is_own(name) {
        guard.asking.lock().push(name.to_owned());
    }
    let mut answer = None;
    for server in servers {
        if let Ok(Ok(bytes)) = timeout(ANSWER_WITHIN, ask((server, PORT).into(), N::MARK, query, over)).await
        {
            answer = Some(bytes);
            break;
        }
    }
    let mut asking = guard.asking.lock();
    asking.iter().position(|asked| asked == name).map(|at| asking.swap_remove(at));
    answer
}

async fn ask(server: SocketAddr, mark: Option<u32>, query: &[u8], over: Transport) -> io::Result<Vec<u8>> {
    match over {
        Transport::Tcp => {
            let mut stream = socket::dial(server, mark).await?;
            send(&mut stream, query).await?;
            receive(&mut stream).await
        }
        Transport::Udp => {
            let socket = socket::datagrams_for(server).await?;
            mark.map_or(Ok(()), |mark| SockRef::from(&socket).set_mark(mark))?;
            socket.connect(server).await?;
            socket.send(query).await?;
            let mut answer = Vec::with_capacity(LONGEST_DATAGRAM);
            socket.recv_buf(&mut answer).await.map(|_| answer)
        }
    }
}

async fn receive(stream: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut message = vec![0; stream.read_u16().await?.into()];
    stream.read_exact(&mut message).await.map(|_| message)
}

async fn send(stream: &mut TcpStream, message: &[u8]) -> io::Result<()> {
    stream.write_all(&[&(message.len() as u16).to_be_bytes(), message].concat()).await
}
