//! Earlier successful replies, from which a plausible one can be made.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

const MAX_SAMPLES: usize = 256;

/// The largest body that is remembered.
pub(super) const MAX_SAMPLE_BODY: usize = 8 * 1024;

/// The latest successful reply to each HTTP or gRPC write of one server, kept in memory only.
///
/// A swallowed call is answered with it, since a caller would notice a made-up body. Clones share
/// their contents.
#[derive(Clone, Default)]
pub struct Samples(Arc<Mutex<HashMap<String, Sample>>>);

#[derive(Clone)]
pub(super) struct Sample {
    pub(super) status: u16,
    /// Only those that say how to read the body.
    pub(super) headers: Vec<(&'static str, Vec<u8>)>,
    pub(super) body: Vec<u8>,
}

impl Samples {
    pub(super) fn remember(&self, call: &str, sample: Sample) {
        let mut samples = self.lock();
        if sample.body.len() <= MAX_SAMPLE_BODY && (samples.len() < MAX_SAMPLES || samples.contains_key(call))
        {
            samples.insert(call.to_owned(), sample);
        }
    }

    pub(super) fn recall(&self, call: &str) -> Option<Sample> {
        self.lock().get(call).cloned()
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<String, Sample>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
