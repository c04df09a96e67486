//! Delta debugging: which smaller plan to try next. Running it is the caller's business.

use std::collections::BTreeSet;

use ordeal_core::{Config, Plan, Step, StepId, Trial};
use petgraph::graphmap::DiGraphMap;
use petgraph::visit::Dfs;

/// Proposes ever smaller plans, until no trial, step or fault can be taken away.
#[derive(Clone, Debug)]
pub(crate) struct Shrinker<'a> {
    config: &'a Config,
    best: Plan,
    /// The operation whose step failed. A plan without it would show a fix nothing.
    needed: Option<&'a str>,
    /// Whole trials go first, since that takes away the most for one run.
    by_trial: bool,
    chunks: usize,
    next: usize,
    refuted: Vec<Plan>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Part {
    Trial(usize),
    Step(usize, StepId),
    Fault(usize, usize),
}

impl<'a> Shrinker<'a> {
    pub(crate) fn new(config: &'a Config, plan: Plan, needed: Option<&'a str>) -> Self {
        Self { config, best: plan, needed, by_trial: true, chunks: 2, next: 0, refuted: Vec::new() }
    }

    /// The smallest plan known to fail.
    pub(crate) fn best(&self) -> &Plan {
        &self.best
    }

    /// The next plan to try, or `None` once the best is minimal.
    pub(crate) fn propose(&mut self) -> Option<Plan> {
        loop {
            let parts = self.parts();
            let size = parts.len().div_ceil(self.chunks).max(1);
            // Later parts go first, since what follows the damage is least likely to matter.
            let Some(chunk) = parts.rchunks(size).nth(self.next) else {
                match (size, self.by_trial) {
                    (1, false) => return None,
                    (1, true) => (self.by_trial, self.chunks) = (false, 2),
                    _ => self.chunks *= 2,
                }
                self.next = 0;
                continue;
            };
            self.next += 1;
            let plan = self.without(chunk);
            let has = |plan: &Plan, name: &str| {
                plan.trials().iter().flat_map(|it| it.steps()).any(|it| it.operation == name)
            };
            let is_whole = self.needed.is_none_or(|name| has(&plan, name) || !has(&self.best, name));
            if !plan.trials().is_empty() && is_whole && !self.refuted.contains(&plan) {
                self.refuted.push(plan.clone());
                return Some(plan);
            }
        }
    }

    /// Says that a proposed plan still breaks the promise.
    pub(crate) fn accept(&mut self, plan: Plan) {
        (self.best, self.chunks, self.next) = (plan, (self.chunks - 1).max(2), 0);
    }

    fn parts(&self) -> Vec<Part> {
        let of_trial = |(index, trial): (usize, &Trial)| {
            if self.by_trial {
                return vec![Part::Trial(index)];
            }
            let faults = (0..trial.faults().len()).map(|fault| Part::Fault(index, fault));
            faults.chain(trial.steps().iter().map(|step| Part::Step(index, step.id))).collect()
        };
        self.best.trials().iter().enumerate().flat_map(of_trial).collect()
    }

    /// The best plan without these parts, and without all that needs them.
    fn without(&self, parts: &[Part]) -> Plan {
        let reduce = |(index, trial): (usize, &Trial)| {
            let needs = dependencies(trial, self.config);
            let mut gone = BTreeSet::new();
            for step in trial.steps().iter().filter(|step| parts.contains(&Part::Step(index, step.id))) {
                let mut dependents = Dfs::new(&needs, step.id);
                gone.extend(std::iter::from_fn(|| dependents.next(&needs)));
            }
            let mut smaller = trial.clone();
            smaller.retain(|step| !gone.contains(&step), |fault| !parts.contains(&Part::Fault(index, fault)));
            (!smaller.steps().is_empty() && !parts.contains(&Part::Trial(index))).then_some(smaller)
        };
        self.best.with_trials(self.best.trials().iter().enumerate().filter_map(reduce))
    }
}

/// An edge from each step to those that use a value it binds.
fn dependencies(trial: &Trial, config: &Config) -> DiGraphMap<StepId, ()> {
    let mut graph = DiGraphMap::new();
    for (position, step) in trial.steps().iter().enumerate() {
        graph.add_node(step.id);
        for input in config.operation(&step.operation).map(|operation| operation.inputs()).unwrap_or_default()
        {
            let binds = |earlier: &&Step| {
                let operation = config.operation(&earlier.operation);
                // The second client of a race starts with the first one's values.
                (earlier.client == step.client || earlier.client == 0 && trial.race().is_some())
                    && operation.is_some_and(|it| it.outputs().any(|name| name == input))
            };
            if let Some(source) = trial.steps()[..position].iter().rfind(binds) {
                graph.add_edge(source.id, step.id, ());
            }
        }
    }
    graph
}

#[cfg(test)]
mod tests {
    use ordeal_core::{Fault, FaultKind, Placement, PlanSize, PlannedFault};
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const CONFIG: &str = r#"
        operation = [
            { name = "create", request = "POST http://a/", capture = { id = "$.id" } },
            { name = "other", request = "POST http://a/other" },
            { name = "change", request = "PUT http://a/{id}" },
            { name = "read", request = "GET http://a/{id}" },
        ]"#;

    fn plan(config: &Config, anchors: &[u32]) -> Plan {
        let trial = |(seed, step): (usize, &u32)| {
            let fault = Fault::on_service(FaultKind::Kill, "a");
            let faults = vec![PlannedFault::new(fault, StepId(*step), Placement::Before)];
            Trial::of(config, &config.scenarios()[0], seed as u64).with_faults(faults)
        };
        anchors.iter().enumerate().map(trial).collect()
    }

    fn shrink(config: &Config, plan: Plan, fails: impl Fn(&Plan) -> bool) -> Plan {
        let mut shrinker = Shrinker::new(config, plan, None);
        while let Some(smaller) = shrinker.propose() {
            for trial in smaller.trials() {
                assert!(trial.faults().iter().all(|fault| trial.step(fault.step).is_some()));
                let uses_id = trial.steps().iter().any(|step| step.id > StepId(2));
                assert!(!uses_id || trial.step(StepId(1)).is_some());
            }
            if fails(&smaller) {
                shrinker.accept(smaller);
            }
        }
        shrinker.best
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn keeps_only_the_faults_that_matter_and_the_steps_they_need(
            anchors in prop::collection::vec(1..=4u32, 1..24),
            needed in 1..4usize,
        ) {
            let config = Config::parse("t", CONFIG).unwrap();
            let hits = |plan: &Plan| plan.faults().filter(|(_, fault)| fault.step == StepId(3)).count();
            let whole = plan(&config, &[anchors, vec![3; needed]].concat());
            let smallest = shrink(&config, whole, |plan| hits(plan) >= needed);
            prop_assert_eq!(PlanSize::from(&smallest), PlanSize { operations: 2 * needed, faults: needed });
        }
    }
}
