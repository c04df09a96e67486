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

/// Who in the network of an instance has a socket, if that can be told.
pub(crate) async fn end(
    relay: &Relay,
    socket: impl FnOnce() -> Option<SocketId>,
    of: &Instance,
) -> Option<Member> {
    if of.guests.is_empty() {
        return Some(of.member());
    }
    owner(relay, socket(), &of.members()).await.cloned()
}

/// Whether [`edge`] has more than one service to choose from for an end.
pub(crate) fn is_a_guess(caller: Option<&Member>, callee: Option<&Member>, members: &[Member]) -> bool {
    let Some(known) = caller.xor(callee) else { return caller.is_none() };
    let mut others = members.iter().map(|it| &it.service).filter(|service| **service != known.service);
    others.next().is_some_and(|first| others.any(|service| service != first))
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_end_is_a_guess_unless_one_service_is_left() {
        let all = [("a-1", "a"), ("b-1", "b"), ("b-2", "b"), ("c-1", "c")]
            .map(|(instance, service)| Member { instance: instance.into(), service: service.into() });
        let (a, b) = (Some(&all[0]), Some(&all[1]));
        assert!(!is_a_guess(a, b, &all) && !is_a_guess(None, a, &all[..3]));
        assert!(is_a_guess(None, a, &all) && is_a_guess(b, None, &all) && is_a_guess(None, None, &all[..2]));
    }
}
