//! Which trial a free copy takes next. Each lane gets a copy if there are enough, so that all kinds of fault are
//! tried from the start, and the watches of the lanes pass side by side.

use std::collections::HashMap;

use ordeal_core::{Fault, FaultKind};

use super::order::{Lane, Topology};
use super::rank::Round;

/// A trial that waits for a copy.
pub(super) struct Waiting<'a> {
    pub(super) fault: &'a Fault,
    pub(super) lane: Lane,
    pub(super) round: Round,
    pub(super) needs_fresh_app: bool,
    /// It is a race whose serial orders may well break a promise, which would cost the app.
    pub(super) risks_a_reset: bool,
}

/// What a free copy has behind it and beside it.
pub(super) struct Situation<'a> {
    pub(super) topology: &'a Topology,
    /// The faults whose late damage may yet come, and must not be erased.
    pub(super) binding: Vec<&'a Fault>,
    /// Those of the preview, whose trials can run again instead.
    pub(super) previewed: Vec<&'a Fault>,
    /// The lane of each trial that another copy is running.
    pub(super) served: Vec<Lane>,
}

impl Situation<'_> {
    /// The position of the trial to take, in a queue that is sorted by round.
    pub(super) fn choose<'q>(&self, queue: impl Iterator<Item = Waiting<'q>>) -> Option<usize> {
        // All that matters of a fault here is whom it kills, and how.
        let mut erases: HashMap<(Vec<&str>, bool), (bool, bool)> = HashMap::new();
        let has_much_to_lose = self.binding.iter().any(|fault| fault.kind != FaultKind::Race);
        let (mut best, mut has_main_work) = (None, false);
        for (position, Waiting { fault, lane, round, needs_fresh_app, risks_a_reset }) in queue.enumerate() {
            has_main_work |= round < Round::Rest;
            if round == Round::Rest && has_main_work {
                break;
            }
            let key = (fault.victims(), fault.kind == FaultKind::CrashCaller);
            let (erases_binding, erases_preview) = *erases.entry(key).or_insert_with(|| {
                (
                    self.binding.iter().any(|earlier| self.topology.erases(fault, earlier)),
                    self.previewed.iter().any(|earlier| self.topology.erases(fault, earlier)),
                )
            });
            let others = self.served.iter().filter(|it| **it == lane).count();
            let is_watching = !self.binding.is_empty() || !self.previewed.is_empty();
            if erases_binding || needs_fresh_app && is_watching || risks_a_reset && has_much_to_lose {
                continue;
            }
            if others == 0 {
                return Some(position);
            }
            // A copy that kills nothing can still do so after kills, but not the other way round.
            let cost = (erases_preview, lane == Lane::Others, others);
            if best.is_none_or(|(least, _)| cost < least) {
                best = Some((cost, position));
            }
        }
        best.map(|(_, position)| position)
    }
}
