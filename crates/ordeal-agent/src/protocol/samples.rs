//! What one connection has seen, and another needs.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

const MAX_SAMPLES: usize = 256;
/// For each map of a [`Cluster`].
pub(super) const MAX_REMEMBERED: usize = 16_384;

/// The largest body that is remembered.
pub(super) const MAX_SAMPLE_BODY: usize = 8 * 1024;

/// What the connections to one server share, in memory only. Clones share their contents.
#[derive(Clone, Default)]
pub struct Samples {
    /// The latest success of each write. A swallowed call is answered with it, since a caller would notice a
    /// made-up body.
    replies: Arc<Mutex<HashMap<String, Sample>>>,
    cluster: Arc<Mutex<Cluster>>,
}

/// What a client may learn from one server and use with another.
#[derive(Default)]
pub(super) struct Cluster {
    /// The names of Kafka's topics, by their ids.
    pub(super) topics: HashMap<Vec<u8>, String>,
    /// For each MongoDB session, the number of its latest transaction and what that has changed.
    pub(super) transactions: HashMap<Vec<u8>, (i64, Vec<String>)>,
}

#[derive(Clone)]
pub(super) struct Sample {
    pub(super) status: u16,
    /// Only those that say how to read the body.
    pub(super) headers: Vec<(&'static str, Vec<u8>)>,
    pub(super) body: Vec<u8>,
}

impl Samples {
    /// Those for another server of the same client.
    pub(crate) fn beside(&self) -> Self {
        Self { replies: Arc::default(), cluster: self.cluster.clone() }
    }

    pub(super) fn cluster(&self) -> MutexGuard<'_, Cluster> {
        self.cluster.lock()
    }

    pub(super) fn remember(&self, call: &str, sample: Sample) {
        let mut samples = self.replies.lock();
        if sample.body.len() <= MAX_SAMPLE_BODY && (samples.len() < MAX_SAMPLES || samples.contains_key(call))
        {
            samples.insert(call.to_owned(), sample);
        }
    }

    pub(super) fn recall(&self, call: &str) -> Option<Sample> {
        self.replies.lock().get(call).cloned()
    }
}
