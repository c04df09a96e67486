//! The runner's part in seeing every link: keys and certificates for TLS, and stand-ins for the outside.
//!
//! Whether a client takes a certificate shows only when it has been tried, and a refusal fails a call that would have
//! worked. So each refusal changes how later copies are made, and the run starts again: first the services are made to
//! trust the run's authority, and then the link is left untouched.

mod authority;
mod mail;
mod responder;
mod stubs;
pub(crate) mod trust;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::OnceLock;

use ordeal_agent::inquiry::{Link, Refusal};
use ordeal_agent::keys;
use ordeal_core::Config;
use ordeal_core::config::Stub;
use ordeal_core::limit::{MIB, read_file};
use parking_lot::Mutex;
use tokio::sync::watch;

use self::authority::Authority;
pub(crate) use self::responder::{Lookout, Responder};
use crate::RuntimeError;

/// What the configuration says.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Settings {
    pub(crate) stubs: Vec<Stub>,
    /// The services that run tests.
    pub(crate) recorded: Vec<String>,
    /// In DER.
    keys: Vec<Vec<u8>>,
}

impl Settings {
    /// The paths of the keys start at `directory`.
    pub(crate) fn read(config: &Config, directory: &Path) -> Result<Self, RuntimeError> {
        let mut keys = Vec::new();
        for file in &config.app().tls_keys {
            let wrong = |problem: &dyn std::fmt::Display| {
                RuntimeError::Invalid(format!("`tls_keys` under [app] names {}: {problem}", file.value))
            };
            let bytes = read_file(directory.join(&file.value), MIB).map_err(|cause| wrong(&cause))?;
            let found = keys::in_text(ordeal_core::text::decode_text(&bytes).unwrap_or_default().as_bytes());
            if found.is_empty() {
                return Err(wrong(
                    &"it holds no private key in PEM without a password; `openssl pkey` writes one",
                ));
            }
            keys.extend(found);
        }
        let suites = config.operations().iter().filter(|operation| operation.action.is_tests());
        let recorded = suites.filter_map(|suite| Some(suite.action.service()?.value.clone())).collect();
        Ok(Self { stubs: config.stubs().to_vec(), recorded, keys })
    }
}

impl std::fmt::Debug for Settings {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Settings").finish_non_exhaustive()
    }
}

/// What the copies of one run share.
#[derive(Default)]
pub(crate) struct Links {
    pub(crate) settings: Settings,
    authority: OnceLock<Result<Authority, RuntimeError>>,
    learnt: Mutex<Learnt>,
    adjustments: watch::Sender<Vec<String>>,
}

#[derive(Default)]
struct Learnt {
    /// Those that were found in some copy.
    keys: Vec<Vec<u8>>,
    needs_trust: bool,
    /// By caller and callee, since plain processes have other ports in each copy.
    untouched: BTreeMap<(String, String), Refusal>,
    /// The callees for whose key a client did not wait.
    awaited: BTreeSet<String>,
}

impl Links {
    pub(crate) fn new(settings: Settings) -> Self {
        Self { settings, ..Self::default() }
    }

    pub(crate) fn adjustments(&self) -> Vec<String> {
        self.adjustments.borrow().clone()
    }

    /// Only an app that needs it has its trust changed.
    fn needs_trust(&self) -> bool {
        !self.settings.stubs.is_empty() || self.learnt.lock().needs_trust
    }

    fn authority(&self) -> Result<&Authority, RuntimeError> {
        let make =
            || Authority::new().map_err(|cause| RuntimeError::failed("make a certificate authority", cause));
        self.authority.get_or_init(make).as_ref().map_err(Clone::clone)
    }

    fn known_key(&self, certificate: &[u8]) -> Option<Vec<u8>> {
        self.settings
            .keys
            .iter()
            .chain(&self.learnt.lock().keys)
            .find(|key| keys::fits(key, certificate))
            .cloned()
    }

    /// `was_trusting` says whether the copy in which it happened trusted the authority.
    fn learn(&self, Link { caller, callee, .. }: Link, refusal: Refusal, was_trusting: bool) {
        let mut learnt = self.learnt.lock();
        let (is_new, adjustment) = match refusal {
            Refusal::Impatient => (
                learnt.awaited.insert(callee.clone()),
                format!("{caller} left while the TLS key of {callee} was looked for"),
            ),
            Refusal::Certificate if !was_trusting => (
                !std::mem::replace(&mut learnt.needs_trust, true),
                format!("{caller} has to trust Ordeal's certificate authority in order to call {callee}"),
            ),
            _ => {
                let adjustment = format!("the TLS of {caller} -> {callee} has to be left untouched");
                (learnt.untouched.insert((caller, callee), refusal).is_none(), adjustment)
            }
        };
        if is_new {
            self.adjustments.send_modify(|all| all.push(adjustment));
        }
    }
}
