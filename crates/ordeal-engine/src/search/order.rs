//! Which faults erase the late damage of which. A kill erases the timers in a service's memory. So kills of the
//! services that call no other come first, then kills of the callers from the top down, and faults that kill
//! nothing can follow either. Only the change from the first to the second takes a watch.

use std::collections::BTreeSet;

use ordeal_core::{Edge, Fault, FaultKind, Target};

/// Which services call which.
#[derive(Default)]
pub(super) struct Topology {
    links: Vec<(String, String)>,
}

/// Trials with a lower one run first.
pub(super) type Stage = (Lane, usize, String, bool);

/// Trials of one lane can follow each other on a copy without a watch in between.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Lane {
    LeafKills,
    CallerKills,
    Others,
}

impl Topology {
    pub(super) fn new(graph: &[Edge]) -> Self {
        Self { links: graph.iter().map(|edge| (edge.caller.clone(), edge.callee.clone())).collect() }
    }

    fn is_leaf(&self, service: &str) -> bool {
        self.links.iter().all(|(caller, _)| caller != service)
    }

    /// These services and all that call them, however indirectly.
    fn with_callers<'a>(&'a self, services: impl IntoIterator<Item = &'a str>) -> BTreeSet<&'a str> {
        let (mut all, mut new) = (BTreeSet::new(), services.into_iter().collect::<Vec<_>>());
        while let Some(service) = new.pop() {
            if all.insert(service) {
                new.extend(
                    self.links
                        .iter()
                        .filter(|(_, callee)| callee == service)
                        .map(|(caller, _)| caller.as_str()),
                );
            }
        }
        all
    }

    /// Whether a fault would kill a service that may remember an earlier one.
    pub(super) fn erases(&self, fault: &Fault, earlier: &Fault) -> bool {
        let victims = fault.victims();
        if victims.is_empty() {
            return false;
        }
        let (touched, wiped) = (earlier.target.services(), earlier.victims());
        // A crash of a caller leaves work that its next start may take up on a timer.
        let follows_a_crash = earlier.kind == FaultKind::CrashCaller && fault.kind != FaultKind::CrashCaller;
        if follows_a_crash && victims.iter().any(|it| wiped.contains(it)) {
            return true;
        }
        // A broker or a store keeps what it has handed to a service that then went silent.
        let stores = self
            .links
            .iter()
            .filter(|(caller, callee)| touched.contains(&caller.as_str()) && self.is_leaf(callee));
        let stores: Vec<&str> = stores
            .map(|(_, callee)| callee.as_str())
            .filter(|_| wiped.iter().all(|it| !self.is_leaf(it)))
            .collect();
        // Where only a store was killed, its callers merely saw an error.
        let felt = self.with_callers(if wiped.is_empty() { touched.clone() } else { wiped.clone() });
        victims
            .iter()
            .any(|it| !wiped.contains(it) && (touched.is_empty() || felt.contains(it) || stores.contains(it)))
    }

    pub(super) fn stage(&self, fault: &Fault) -> Stage {
        match fault.victims().first() {
            None => (Lane::Others, 0, String::new(), false),
            Some(victim) if self.is_leaf(victim) => (Lane::LeafKills, 0, String::new(), false),
            Some(victim) => (
                Lane::CallerKills,
                self.with_callers([*victim]).len(),
                (*victim).to_owned(),
                fault.kind == FaultKind::CrashCaller,
            ),
        }
    }
}

/// The faults of one trial that a later one may erase. A second fault in the start after a crash goes with that crash.
pub(super) fn to_watch(faults: &[Fault]) -> impl Iterator<Item = &Fault> {
    let has_victims = |fault: &Fault| !fault.victims().is_empty();
    let kills = faults.iter().any(has_victims);
    faults.iter().filter(move |fault| !kills || has_victims(fault))
}

/// Within a stage, the kinds that find defects soonest come first, and a kind of the user's own before all.
pub(super) fn urgency(fault: &Fault) -> (Option<usize>, bool) {
    (FaultKind::BUILT_IN.iter().position(|kind| *kind == fault.kind), fault.target == Target::Client)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chain_of_services_takes_a_watch_only_between_stages() {
        let links = [
            ("web", "orders"),
            ("orders", "db"),
            ("orders", "payments"),
            ("payments", "db"),
            ("web", "cache"),
        ];
        let topology =
            Topology { links: links.map(|(caller, callee)| (caller.into(), callee.into())).into() };
        let on_calls =
            [FaultKind::LoseReply, FaultKind::CrashCaller, FaultKind::CrashCallee].into_iter().flat_map(
                |kind| links.map(|(caller, callee)| Fault::on_call(kind.clone(), caller, callee, "write")),
            );
        let kills =
            ["db", "web", "cache", "payments", "orders"].map(|it| Fault::on_service(FaultKind::Kill, it));
        let mut faults: Vec<Fault> = on_calls.chain(kills).collect();
        faults.sort_by_key(|fault| topology.stage(fault));
        let (mut watches, mut unwatched) = (0, Vec::new());
        for fault in &faults {
            if unwatched.iter().any(|earlier| topology.erases(fault, earlier)) {
                (watches, unwatched) = (watches + 1, Vec::new());
            }
            unwatched.push(fault.clone());
        }
        assert_eq!(watches, 1);
    }
}
