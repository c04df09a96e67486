//! The process that makes the namespaces and the sockets in them, and the way to ask it.

use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rustix::mount::{MountPropagationFlags, mount_change};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags,
};
use rustix::process::{getegid, geteuid};
use rustix::thread::{UnshareFlags, move_into_link_name_space};
use serde::{Deserialize, Serialize};
use socket2::{Domain, Protocol, Socket, Type};

use super::overlay::{self, Plan};
use crate::packets::netlink::{self, Attributes, CREATE};

const ANSWER_WITHIN: Duration = Duration::from_secs(60);
const LONGEST_REQUEST: usize = 1 << 18;

#[derive(Serialize, Deserialize)]
enum Request {
    /// Its domain, type and protocol.
    Socket([i32; 3]),
    View(Plan),
}

pub(super) struct Helper {
    process: Child,
    /// The helper ends when this is closed.
    channel: Mutex<Socket>,
    /// In the order in which they are entered.
    namespaces: Mutex<Arc<[File]>>,
}

impl Helper {
    pub(super) fn start(agent: &Path) -> io::Result<Self> {
        let (channel, theirs) = Socket::pair(Domain::UNIX, Type::SEQPACKET, None)?;
        channel.set_read_timeout(Some(ANSWER_WITHIN))?;
        let process = Command::new(agent)
            .arg("sandbox")
            .env_clear()
            .process_group(0)
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        let helper = Self { process, channel: channel.into(), namespaces: Mutex::default() };
        receive(&helper.channel.lock())?;
        Ok(helper)
    }

    /// Has the commands that are confined from now on start in a new mount namespace.
    pub(super) fn make_view(&self, plan: Plan) -> io::Result<()> {
        self.ask(&Request::View(plan))?;
        let mut namespaces = Vec::new();
        for kind in ["user", "net", "mnt"] {
            let theirs = File::open(format!("/proc/{}/ns/{kind}", self.id()))?;
            if theirs.metadata()?.ino() != std::fs::metadata(format!("/proc/self/ns/{kind}"))?.ino() {
                namespaces.push(theirs);
            }
        }
        let old = std::mem::replace(&mut *self.namespaces.lock(), namespaces.into());
        // Whoever lets go of a mount namespace last waits until it is taken apart.
        tokio::task::spawn_blocking(move || drop(old));
        Ok(())
    }

    fn ask(&self, request: &Request) -> io::Result<Option<OwnedFd>> {
        let channel = self.channel.lock();
        channel
            .send_with_flags(&rmp_serde::to_vec(request).map_err(io::Error::other)?, libc::MSG_NOSIGNAL)?;
        receive(&channel)
    }

    pub(super) fn id(&self) -> u32 {
        self.process.id()
    }

    pub(super) fn socket(
        &self,
        domain: Domain,
        kind: Type,
        protocol: Option<Protocol>,
    ) -> io::Result<Socket> {
        let made = self.ask(&Request::Socket([domain.into(), kind.into(), protocol.map_or(0, i32::from)]))?;
        made.map(Socket::from).ok_or_else(|| io::Error::other("no descriptor is free"))
    }

    #[expect(unsafe_code, reason = "a namespace is entered between fork and exec")]
    pub(super) fn confine(&self, command: &mut Command) {
        let namespaces = self.namespaces.lock().clone();
        // Entering a mount namespace changes the directory to its root.
        let directory = command.get_current_dir().map_or_else(PathBuf::new, Path::to_owned);
        let directory =
            std::ffi::CString::new(directory.into_os_string().into_encoded_bytes()).unwrap_or_default();
        let enter = move || {
            namespaces.iter().try_for_each(|namespace| move_into_link_name_space(namespace.as_fd(), None))?;
            Ok(rustix::process::chdir(directory.as_c_str())?)
        };
        // SAFETY: the closure makes system calls only. It takes no lock, and allocates nothing.
        unsafe { command.pre_exec(enter) };
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

/// An answer is one zero byte with the socket that was asked for, or the text of an error.
fn receive(channel: &Socket) -> io::Result<Option<OwnedFd>> {
    let (mut text, mut space) = ([0; 512], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))]);
    let mut attached = RecvAncillaryBuffer::new(&mut space);
    let length = rustix::io::retry_on_intr(|| {
        rustix::net::recvmsg(
            channel,
            &mut [IoSliceMut::new(&mut text)],
            &mut attached,
            RecvFlags::CMSG_CLOEXEC,
        )
    })?
    .bytes;
    match (&text[..length], attached.drain().next()) {
        ([0], Some(RecvAncillaryMessage::ScmRights(mut sockets))) => Ok(sockets.next()),
        ([0], _) => Ok(None),
        ([], _) => Err(io::Error::other("the process that holds the namespace has ended")),
        (text, _) => Err(io::Error::other(String::from_utf8_lossy(text))),
    }
}

fn answer(result: io::Result<Option<Socket>>) -> io::Result<()> {
    let text = result.as_ref().map_or_else(|error| error.to_string().into_bytes(), |_| vec![0]);
    let sockets: Vec<_> = result.iter().flatten().map(AsFd::as_fd).collect();
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut attached = SendAncillaryBuffer::new(&mut space);
    if !sockets.is_empty() {
        attached.push(SendAncillaryMessage::ScmRights(&sockets));
    }
    rustix::net::sendmsg(io::stdin(), &[IoSlice::new(&text)], &mut attached, SendFlags::NOSIGNAL)?;
    Ok(())
}

/// The helper's whole life.
pub(crate) fn run() -> io::Result<()> {
    let real = match make_namespaces().and_then(|()| File::open("/proc/self/ns/mnt")) {
        Ok(real) => real,
        Err(error) => return answer(Err(error)),
    };
    answer(Ok(None))?;
    // Ordeal itself may have been started in a user namespace.
    let is_unprivileged = std::fs::read_to_string("/proc/self/uid_map")
        .is_ok_and(|map| !map.split_whitespace().eq(["0", "0", "4294967295"]));
    let mut request = vec![0; LONGEST_REQUEST];
    while let length @ 1.. = rustix::io::read(io::stdin(), &mut request[..])? {
        answer(match rmp_serde::from_slice(&request[..length]).map_err(io::Error::other)? {
            Request::Socket([domain, kind, protocol]) => {
                Socket::new(domain.into(), kind.into(), Some(protocol.into())).map(Some)
            }
            Request::View(plan) => move_into_link_name_space(real.as_fd(), None)
                .map_err(io::Error::from)
                .and_then(|()| unshare(UnshareFlags::NEWNS))
                .and_then(|()| overlay::enter(&plan, is_unprivileged))
                .map(|()| None),
        })?;
    }
    Ok(())
}

fn make_namespaces() -> io::Result<()> {
    let named = |what: &'static str| move |error: io::Error| io::Error::other(format!("{what}: {error}"));
    let wanted = UnshareFlags::NEWNET | UnshareFlags::NEWNS;
    // Root does without a user namespace, in which its services could not change to another user.
    if unshare(wanted).is_err() {
        become_own_user(wanted).map_err(named("this user may not make a namespace"))?;
    }
    let downstream = MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC;
    mount_change("/", downstream).map_err(io::Error::from).map_err(named("the namespace allows no mount"))?;
    route_all_to_loopback().map_err(named("the namespace's network cannot be set up"))
}

#[expect(unsafe_code, reason = "unsharing descriptors would be unsound, and is not asked for")]
fn unshare(namespaces: UnshareFlags) -> io::Result<()> {
    // SAFETY: no caller passes `FILES`.
    Ok(unsafe { rustix::thread::unshare_unsafe(namespaces) }?)
}

/// The user keeps their ids, so a service sees no root and has no privilege.
fn become_own_user(namespaces: UnshareFlags) -> io::Result<()> {
    let (user, group) = (geteuid().as_raw(), getegid().as_raw());
    unshare(namespaces | UnshareFlags::NEWUSER)?;
    std::fs::write("/proc/self/setgroups", "deny")?;
    std::fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
    std::fs::write("/proc/self/gid_map", format!("{group} {group} 1"))
}

/// Without a route a call would fail before the guard saw where it was going.
fn route_all_to_loopback() -> io::Result<()> {
    const LOOPBACK: [u8; 4] = 1_u32.to_ne_bytes();
    let socket = Socket::new(Domain::from(libc::AF_NETLINK), Type::RAW, Some(libc::NETLINK_ROUTE.into()))?;
    let socket = netlink::prepare(socket)?;
    let send = |kind, flags, header: &[u8], body| {
        netlink::exchange(&socket, &netlink::with_header(kind, flags, header, body)).map(drop)
    };
    let up = (libc::IFF_UP as u32).to_ne_bytes();
    send(libc::RTM_NEWLINK, 0, [[0; 4], LOOPBACK, up, up].as_flattened(), Attributes::new())?;
    // With 127.0.0.1 alone, the C library takes it that there is no IPv4.
    let address = [[libc::AF_INET as u8, 8, 0, libc::RT_SCOPE_HOST], LOOPBACK];
    send(
        libc::RTM_NEWADDR,
        CREATE,
        address.as_flattened(),
        Attributes::new().bytes(libc::IFA_LOCAL, &[127, 0, 0, 2]),
    )?;
    let route = |family: i32, source: &[u8]| {
        let kind = [libc::RT_TABLE_LOCAL, libc::RTPROT_BOOT, libc::RT_SCOPE_HOST, libc::RTN_LOCAL];
        let body = Attributes::new().bytes(libc::RTA_OIF, &LOOPBACK).bytes(libc::RTA_PREFSRC, source);
        send(libc::RTM_NEWROUTE, CREATE, [[family as u8, 0, 0, 0], kind, [0; 4]].as_flattened(), body)
    };
    // A kernel without IPv6 refuses this, and then nothing is sent over it either.
    let _ = route(libc::AF_INET6, &std::net::Ipv6Addr::LOCALHOST.octets());
    route(libc::AF_INET, &[127, 0, 0, 1])
}
