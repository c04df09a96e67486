//! What earlier handshakes have shown of each server and client.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use parking_lot::Mutex;
use rustls::pki_types::CertificateDer;
use rustls::sign::CertifiedKey;

use crate::control::inquiry::{Link, Refusal};

const MOST_REMEMBERED: usize = 1024;

/// What a relay has learnt, so that only a first connection waits for the runner.
#[derive(Default)]
pub(crate) struct Memory(pub(super) Mutex<Known>);

#[derive(Default)]
pub(super) struct Known {
    pub(super) untouched: HashMap<Link, Option<Refusal>>,
    /// By the certificate. `None` if its key was not found.
    pub(super) real: HashMap<CertificateDer<'static>, Option<Arc<CertifiedKey>>>,
    pub(super) issued: HashMap<String, Arc<CertifiedKey>>,
    /// What each link's client last showed.
    pub(super) clients: HashMap<Link, Arc<CertifiedKey>>,
    /// The links on which a client has taken an issued certificate.
    trusting: HashSet<Link>,
}

impl Memory {
    pub(crate) fn note_trust(&self, link: &Link) {
        self.0.lock().trusting.insert(link.clone());
    }

    pub(crate) fn is_trusted_on(&self, link: &Link) -> bool {
        self.0.lock().trusting.contains(link)
    }
}

pub(super) fn remember<K: std::hash::Hash + Eq, V>(map: &mut HashMap<K, V>, key: K, value: V) {
    if map.len() >= MOST_REMEMBERED {
        map.clear();
    }
    map.insert(key, value);
}
