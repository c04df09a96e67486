//! All the holders, made to look like one.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::sync::{RwLock, watch};
use tokio::task::JoinSet;

use crate::control::message::{Peers, ToHolder};
use crate::control::pool::Pool;
use crate::holder::LocalTraffic;
use crate::launch::{GATEWAY_PORT, HOLDER_PORT};
use crate::proof::Proof;
use crate::{Action, Error, Fault, FaultId, Firing, Hit, Instance, Observed, Release, Seal, Signal, Token};

const START_WITHIN: Duration = Duration::from_secs(30);
const ANSWER_WITHIN: Duration = Duration::from_secs(30);
const MAX_FAULTS_REMEMBERED: usize = 256;

pub(super) struct Fleet {
    token: Token,
    /// Held for reading while holders are asked, so that none is asked after it was taken away.
    members: RwLock<Vec<Arc<Member>>>,
    /// The gateway's own relay, which is a member whenever the others are set.
    own: OnceLock<Arc<Member>>,
    regrouped: watch::Sender<()>,
    book: Mutex<Book>,
    seal: Mutex<Option<Seal>>,
    /// Every address that an instance has had.
    addresses: Mutex<BTreeSet<IpAddr>>,
}

struct Member {
    instance: Instance,
    pool: Pool,
    /// The gateway's address as this holder sees it.
    gateway: SocketAddr,
}

#[derive(Default)]
struct Book {
    last_id: u64,
    faults: BTreeMap<FaultId, Entry>,
    /// The last calls of holders that were taken away.
    bequeathed: Observed,
}

#[derive(Clone)]
struct Entry {
    fault: Fault,
    armed_at: Instant,
    armed_on: Vec<Instance>,
    calls_seen: u64,
    /// From holders that were taken away.
    bequeathed: Proof,
    outcome: Option<Firing>,
}

impl Fleet {
    pub(super) fn new(token: Token) -> Self {
        Self {
            token,
            members: RwLock::default(),
            own: OnceLock::new(),
            regrouped: watch::Sender::default(),
            book: Mutex::default(),
            seal: Mutex::default(),
            addresses: Mutex::default(),
        }
    }

    pub(super) fn set_seal(&self, seal: Seal) {
        *self.seal.lock() = Some(seal);
    }

    pub(super) fn add_own_relay(&self, address: SocketAddr, guests: Vec<crate::Member>) {
        let pool = Pool::new("the gateway's relay", address, self.token.clone());
        let (instance, gateway) =
            (Instance { guests, ..Instance::default() }, SocketAddr::new(address.ip(), GATEWAY_PORT));
        self.own.get_or_init(|| Arc::new(Member { instance, pool, gateway }));
    }

    fn peers_of(&self, own: &Instance, instances: &[Instance]) -> Peers {
        let seal = self.seal.lock().clone().map(|mut seal| {
            seal.names.retain(|instance, _| *instance == own.name);
            seal
        });
        let former = self.addresses.lock().iter().copied().collect();
        Peers { own: own.clone(), peers: instances.to_vec(), former, seal }
    }

    pub(super) async fn set_instances(&self, instances: Vec<Instance>) -> Result<Vec<String>, Error> {
        self.addresses.lock().extend(instances.iter().flat_map(|instance| &instance.addresses));
        let enlisting =
            instances.iter().map(|own| enlist(self.peers_of(own, &instances), self.token.clone()));
        let (new, notes): (Vec<_>, Vec<_>) = all(enlisting.collect()).await?.into_iter().unzip();

        let mut members = self.members.write().await;
        let old = std::mem::replace(&mut *members, new.into_iter().chain(self.own.get().cloned()).collect());
        self.regrouped.send_replace(());
        for member in old.iter().filter(|old| members.iter().all(|it| it.instance != old.instance)) {
            self.dismiss(member).await;
        }
        for (id, entry) in self.in_force() {
            // A reset acts once, on the connections that were open then.
            if entry.fault.action != Action::Reset && entry.armed_at.elapsed() < entry.fault.expires {
                self.arm_on(&members, id).await?;
            }
        }
        let mut notes = notes.concat();
        notes.sort();
        notes.dedup();
        Ok(notes)
    }

    pub(super) async fn observe(&self) -> Result<Observed, Error> {
        let members = self.members.read().await;
        let seen = all(ask(members.iter(), |_| ToHolder::Observe)).await?;
        let mut observed = std::mem::take(&mut self.book.lock().bequeathed);
        seen.into_iter().for_each(|seen| observed.merge(seen));
        observed.calls.sort_by_key(|call| call.ended);
        Ok(observed)
    }

    /// Asks the holder of each instance.
    pub(super) async fn local_traffic(
        &self,
        is_shared: impl Fn(&str) -> bool,
    ) -> Result<Vec<(String, LocalTraffic)>, Error> {
        let members = self.members.read().await;
        let asking = members.iter().filter(|it| !it.instance.addresses.is_empty()).cloned().map(|member| {
            let request = ToHolder::Survey { is_shared: is_shared(&member.instance.name) };
            async move { Ok((member.instance.name.clone(), member.pool.ask(&request, ANSWER_WITHIN).await?)) }
        });
        let asking = asking.collect();
        all(asking).await
    }

    pub(super) async fn arm(&self, fault: Fault) -> Result<FaultId, Error> {
        fault.check()?;
        let members = self.members.read().await;
        let id = self.book.lock().add(fault);
        self.arm_on(&members, id).await.map(|()| id)
    }

    /// Numbers a call that one of the caller's replicas has seen.
    pub(super) fn count(&self, id: FaultId) -> Result<u64, Error> {
        self.entry(id, |entry| {
            entry.calls_seen += 1;
            entry.calls_seen
        })
    }

    pub(super) async fn fired(&self, id: FaultId) -> Result<Hit, Error> {
        let mut regrouped = self.regrouped.subscribe();
        loop {
            let mut waiting = JoinSet::new();
            for member in self.armed(&self.members.read().await, id)? {
                waiting.spawn(async move { member.pool.wait(&ToHolder::Fired(id)).await });
            }
            tokio::select! {
                biased;
                _ = regrouped.changed() => {}
                Some(hit) = waiting.join_next() => {
                    return hit.map_err(|cause| Error::failed("wait for a fault", cause))?;
                }
            }
        }
    }

    pub(super) async fn release(&self, id: FaultId, release: Release) -> Result<(), Error> {
        let members = self.members.read().await;
        all::<()>(ask(&self.armed(&members, id)?, |_| ToHolder::Release(id, release))).await.map(drop)
    }

    pub(super) async fn heal(&self, id: FaultId) -> Result<Firing, Error> {
        let members = self.members.read().await;
        if let Some(outcome) = self.entry(id, |entry| entry.outcome.clone())? {
            return Ok(outcome);
        }
        let proofs = all(ask(&self.armed(&members, id)?, |_| ToHolder::Heal(id))).await?;
        self.entry(id, |entry| {
            let mut proof = entry.bequeathed.clone();
            proofs.into_iter().for_each(|other| proof.merge(other));
            entry.outcome.insert(proof.outcome(&entry.fault)).clone()
        })
    }

    pub(super) async fn signal(&self, instance: &str, signal: Signal) -> Result<u32, Error> {
        let member =
            self.members.read().await.iter().find(|member| member.instance.name == instance).cloned();
        match member {
            Some(member) => member.pool.wait(&ToHolder::Signal(signal)).await,
            None => Ok(0),
        }
    }

    pub(super) async fn forget(&self) -> Result<(), Error> {
        let members = self.members.read().await;
        all::<()>(ask(members.iter(), |_| ToHolder::Forget)).await?;
        let mut book = self.book.lock();
        *book = Book { last_id: book.last_id, ..Book::default() };
        Ok(())
    }

    /// Arms those of the caller's holders that do not have the fault yet.
    async fn arm_on(&self, members: &[Arc<Member>], id: FaultId) -> Result<(), Error> {
        let (fault, unarmed) = self.entry(id, |entry| {
            let lacks_it = |member: &&Arc<Member>| {
                member.instance.hosts(&entry.fault.caller) && !entry.armed_on.contains(&member.instance)
            };
            let unarmed: Vec<_> = members.iter().filter(lacks_it).collect();
            entry.armed_on.extend(unarmed.iter().map(|member| member.instance.clone()));
            let expires = entry.fault.expires.saturating_sub(entry.armed_at.elapsed());
            (Fault { expires, ..entry.fault.clone() }, unarmed)
        })?;
        let arm = |member: &Member| ToHolder::Arm { id, fault: fault.clone(), gateway: member.gateway };
        all::<()>(ask(unarmed, arm)).await.map(drop)
    }

    /// Collects what a holder knows before its container goes.
    async fn dismiss(&self, member: &Member) {
        for (id, _) in self.in_force().iter().filter(|(_, entry)| entry.armed_on.contains(&member.instance)) {
            // Proof that cannot be had is no proof, so the fault will read as missed.
            let proof = member.pool.ask(&ToHolder::Heal(*id), ANSWER_WITHIN).await.unwrap_or_default();
            self.book.lock().faults.entry(*id).and_modify(|entry| {
                entry.armed_on.retain(|instance| *instance != member.instance);
                entry.bequeathed.merge(proof);
            });
        }
        let last: Result<Observed, _> = member.pool.ask(&ToHolder::Observe, ANSWER_WITHIN).await;
        let last = last.unwrap_or_else(|_| Observed { dropped: 1, ..Observed::default() });
        self.book.lock().bequeathed.merge(Observed { held: 0, in_flight: 0, open: Vec::new(), ..last });
    }

    fn in_force(&self) -> Vec<(FaultId, Entry)> {
        let book = self.book.lock();
        book.faults
            .iter()
            .filter(|(_, entry)| entry.outcome.is_none())
            .map(|(&id, entry)| (id, entry.clone()))
            .collect()
    }

    fn armed(&self, members: &[Arc<Member>], id: FaultId) -> Result<Vec<Arc<Member>>, Error> {
        self.entry(id, |entry| {
            members.iter().filter(|member| entry.armed_on.contains(&member.instance)).cloned().collect()
        })
    }

    fn entry<T>(&self, id: FaultId, with: impl FnOnce(&mut Entry) -> T) -> Result<T, Error> {
        self.book.lock().faults.get_mut(&id).map(with).ok_or_else(|| id.unknown())
    }
}

impl Book {
    fn add(&mut self, fault: Fault) -> FaultId {
        if self.faults.len() >= MAX_FAULTS_REMEMBERED {
            let oldest = self.faults.iter().find(|(_, entry)| entry.outcome.is_some()).map(|(&id, _)| id);
            self.faults.retain(|&id, _| Some(id) != oldest);
        }
        self.last_id += 1;
        let entry = Entry {
            fault,
            armed_at: Instant::now(),
            armed_on: Vec::new(),
            calls_seen: 0,
            bequeathed: Proof::default(),
            outcome: None,
        };
        self.faults.insert(FaultId(self.last_id), entry);
        FaultId(self.last_id)
    }
}

/// Waits for a holder to come up and tells it its peers.
async fn enlist(peers: Peers, token: Token) -> Result<(Arc<Member>, Vec<String>), Error> {
    let own = peers.own.clone();
    let name = format!("the holder of {}", own.name);
    let address = own.addresses.first().ok_or_else(|| Error::Invalid(format!("{name} has no address")))?;
    let pool = Pool::new(&name, SocketAddr::new(*address, HOLDER_PORT), token);
    let (notes, stream) = pool.ask_until_up(&ToHolder::SetPeers(Box::new(peers)), START_WITHIN).await?;
    let local = stream.local_addr().map_err(|cause| Error::failed(format!("reach {name}"), cause))?;
    Ok((Arc::new(Member { instance: own, pool, gateway: SocketAddr::new(local.ip(), GATEWAY_PORT) }), notes))
}

fn ask<'a, T: DeserializeOwned + Send + 'static>(
    members: impl IntoIterator<Item = &'a Arc<Member>>,
    request: impl Fn(&Member) -> ToHolder,
) -> JoinSet<Result<T, Error>> {
    let asking = members.into_iter().map(|member| (member.clone(), request(member)));
    asking.map(|(member, request)| async move { member.pool.ask(&request, ANSWER_WITHIN).await }).collect()
}

/// Lets every task finish, even if one fails.
async fn all<T: 'static>(tasks: JoinSet<Result<T, Error>>) -> Result<Vec<T>, Error> {
    tasks.join_all().await.into_iter().collect()
}
