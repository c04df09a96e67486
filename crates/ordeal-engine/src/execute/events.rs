//! The events of one trial. Steps and faults start and end at these, never by the clock.

use std::collections::HashMap;

use ordeal_core::Moment;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

#[derive(Default)]
pub(super) struct Events(Mutex<HashMap<Moment, CancellationToken>>);

impl Events {
    fn token(&self, moment: Moment) -> CancellationToken {
        self.0.lock().entry(moment).or_default().clone()
    }

    pub(super) fn signal(&self, moment: Moment) {
        self.token(moment).cancel();
    }

    /// Signals an event when the guard is dropped, so that trouble leaves nobody waiting for it.
    pub(super) fn signal_at_last(&self, moment: Moment) -> impl Drop + use<> {
        self.token(moment).drop_guard()
    }

    pub(super) fn has(&self, moment: Moment) -> bool {
        self.token(moment).is_cancelled()
    }

    pub(super) async fn wait(&self, moment: Moment) {
        self.token(moment).cancelled().await;
    }

    /// Waits for an event until another has come, and says whether it came.
    pub(super) async fn wait_until(&self, moment: Moment, last_chance: Moment) -> bool {
        self.token(last_chance).run_until_cancelled(self.wait(moment)).await;
        self.has(moment)
    }
}
