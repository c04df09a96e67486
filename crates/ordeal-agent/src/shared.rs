//! Names the ends of a connection between services that share a network or a Unix socket.

use crate::witness::SocketId;
use crate::{Edge, Instance, Member, Relay};

pub(crate) async fn owner<'a>(
    relay: &Relay,
    socket: Option<SocketId>,
    members: &'a [Member],
) -> Option<&'a Member> {
    let names = members.iter().map(|member| member.instance.clone()).collect();
    let name = relay.runner()?.owner(socket?, names).await?;
    members.iter().find(|member| member.instance == name)
}

/// Who in the network of an instance has a socket. One that has closed counts as the instance's own.
pub(crate) async fn end(relay: &Relay, socket: impl FnOnce() -> Option<SocketId>, of: &Instance) -> Member {
    if of.guests.is_empty() {
        return of.member();
    }
    owner(relay, socket(), &of.members()).await.cloned().unwrap_or_else(|| of.member())
}

/// `None` if a service calls itself, as a health check does. An end that has gone is taken for another service, so
/// that no call between two goes unseen.
pub(crate) fn edge(caller: Option<&Member>, callee: Option<&Member>, members: &[Member]) -> Option<Edge> {
    let other =
        |end: Option<&Member>| members.iter().find(|it| end.is_none_or(|end| end.service != it.service));
    let callee = callee.or_else(|| other(caller))?;
    let caller = caller.or_else(|| other(Some(callee)))?;
    (caller.service != callee.service)
        .then(|| Edge::new(&caller.service, &callee.service).between(&caller.instance, &callee.instance))
}
