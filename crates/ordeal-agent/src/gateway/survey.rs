//! Joins what the gateway sees in the volumes with what the holders see in their namespaces.

use super::fleet::Fleet;
use super::sockets::Sockets;
use crate::side::unix::{Address, Role};
use crate::side::watcher::{Tree, Watcher};
use crate::{Error, Medium, Sighting, Survey};

pub(super) async fn run(
    survey: Survey,
    watcher: &Watcher,
    fleet: &Fleet,
    sockets: &Sockets,
) -> Result<Vec<Sighting>, Error> {
    let tops = survey.folders.iter().map(|folder| (folder.path.clone(), None)).collect();
    let tree = || Tree { root: "/".into(), tops, likely: Vec::new(), left_out: Vec::new() };
    watcher.begin(&survey.folders, tree).map_err(|cause| Error::failed("watch the shared volumes", cause))?;
    watcher.mute(survey.muted);
    if survey.may_wait {
        watcher.await_readers().await;
    }
    let (mut sightings, mut endpoints) = watcher.take();
    for endpoint in &mut endpoints {
        // What is left to notice of a socket that is relayed is a connection that came before the relay did.
        if let Address::File(inode, _) = &mut endpoint.address
            && let Some(real) = sockets.real_behind(*inode)
        {
            (*inode, endpoint.sighting.uses, endpoint.sighting.is_uncounted) = (real, 0, false);
        }
    }
    let is_shared = |instance: &str| survey.shared_networks.iter().any(|shared| shared == instance);
    let matters = !endpoints.is_empty() || !survey.shared_networks.is_empty();
    for (instance, traffic) in if matters { fleet.local_traffic(is_shared).await? } else { Vec::new() } {
        let here = |sighting| Sighting { network: Some(instance.clone()), ..sighting };
        let ports = traffic.ports.iter().map(|&(port, uses)| Sighting::counted(Medium::Port(port), uses));
        sightings.extend(ports.map(here));
        sightings.extend(traffic.guesses.into_iter().map(|(network, uses)| Sighting {
            network: Some(network),
            ..Sighting::counted(Medium::UnknownEnd, uses)
        }));
        for socket in &traffic.sockets {
            let listens_here =
                || traffic.sockets.iter().any(|it| it.role == Role::Listener && it.address == socket.address);
            let is_uncounted = match socket.role {
                Role::Listener => false,
                Role::Datagrams => true,
                Role::Connection => is_shared(&instance) || !listens_here(),
            };
            for endpoint in endpoints.iter_mut().filter(|it| it.address == socket.address) {
                endpoint.sighting.is_uncounted |= is_uncounted;
            }
            if let Address::Abstract(name) = &socket.address
                && socket.role != Role::Connection
                && is_shared(&instance)
            {
                sightings.push(here(Sighting::uncounted(Medium::Abstract(name.clone()))));
            }
        }
    }
    sightings.extend(endpoints.into_iter().map(|endpoint| endpoint.sighting));
    let guesses = sockets.take_guesses().into_iter();
    sightings.extend(guesses.map(|(path, uses)| Sighting::counted(Medium::Socket(path), uses)));
    Ok(sightings)
}
