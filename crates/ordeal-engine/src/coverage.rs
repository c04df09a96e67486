//! What is known of each property under each fault at each operation.

use indexmap::IndexMap;
use ordeal_core::{Cell, Config, Fault, Placement, RECOVERS, Status, Trial};

use crate::judge::{Assessment, Judged, NO_SUBJECTS};

#[derive(Debug, Default)]
pub(crate) struct Coverage {
    cells: IndexMap<(String, Fault, String), Known>,
}

#[derive(Debug)]
struct Known {
    cell: Cell,
    /// A complete sweep would exercise it.
    expected: bool,
    tried: bool,
}

impl Coverage {
    /// Adds the cells of a trial that has not run, with the reason to give if it never does.
    pub(crate) fn expect(&mut self, config: &Config, trial: &Trial, reason: &str, expected: bool) {
        for (operation, fault, _, property) in cells_of(config, trial) {
            let known = self.entry(operation, fault, property);
            known.expected |= expected;
            known.cell.reason.get_or_insert_with(|| reason.to_owned());
        }
    }

    /// Adds what a trial showed. Only one with at most one fault and one client belongs to any cell.
    pub(crate) fn add(&mut self, config: &Config, judged: &Judged) {
        let shortfall = judged.shortfall();
        for (operation, fault, placement, property) in cells_of(config, &judged.trial) {
            let (status, reason) = match (judged.assessments.get(&property), &shortfall) {
                (Some(Assessment::Broken(_)), _) if judged.missed().is_none() => (Status::Fail, None),
                (_, Some(shortfall)) => (Status::NotExercised, Some(shortfall.as_str())),
                (Some(Assessment::Held), _) => (Status::Pass, None),
                (Some(Assessment::NotJudged(it) | Assessment::Unreadable(it)), _) => {
                    (Status::NotExercised, Some(&**it))
                }
                _ => (Status::NotExercised, Some("its step was never answered")),
            };
            self.entry(operation, fault, property).learn(status, reason, placement);
        }
    }

    /// Marks a cell as broken by a plan that has no cell of its own.
    pub(crate) fn fail(&mut self, operation: &str, fault: &Fault, property: &str) {
        self.entry(operation.to_owned(), fault.clone(), property.to_owned()).learn(Status::Fail, None, None);
    }

    fn entry(&mut self, operation: String, fault: Fault, property: String) -> &mut Known {
        self.cells.entry((operation, fault, property)).or_insert_with_key(|(operation, fault, property)| {
            let (operation, fault, property) = (operation.clone(), fault.clone(), property.clone());
            let status = Status::NotExercised;
            let cell = Cell { operation, fault, property, status, reason: None, placements: Vec::new() };
            Known { cell, expected: false, tried: false }
        })
    }

    /// The cells that a complete sweep would have exercised, and that were not.
    pub(crate) fn missing(&self) -> impl Iterator<Item = &Cell> {
        let missing =
            self.cells.values().filter(|known| known.expected && known.cell.status == Status::NotExercised);
        // Not every scenario gives every invariant a subject.
        let is_another_scenario_s = |cell: &Cell| {
            cell.reason.as_deref() == Some(NO_SUBJECTS)
                && self.cells().any(|other| other.property == cell.property && other.status == Status::Pass)
        };
        missing.map(|known| &known.cell).filter(move |cell| !is_another_scenario_s(cell))
    }

    pub(crate) fn cells(&self) -> impl Iterator<Item = &Cell> {
        self.cells.values().map(|known| &known.cell)
    }

    /// Why these cells cannot add up to a pass, if they cannot.
    pub(crate) fn gaps(&self, config: &Config) -> Vec<String> {
        let under_fault = || self.cells().filter(|cell| cell.fault != Fault::NONE);
        if under_fault().all(|cell| cell.status == Status::NotExercised) {
            let reason = under_fault().find_map(|cell| cell.reason.as_deref());
            return vec![format!(
                "no fault was exercised: {}",
                reason.unwrap_or("[faults] leaves none to inject")
            )];
        }
        let never_judged = config.invariants.iter().filter_map(|invariant| {
            let mut cells = under_fault().filter(|cell| cell.property == *invariant.name);
            let tried = self.cells.values().find(|it| it.tried && it.cell.property == *invariant.name);
            let reason =
                tried.and_then(|known| known.cell.reason.as_deref()).unwrap_or("no trial reached it");
            let is_unjudged = cells.all(|cell| cell.status == Status::NotExercised);
            is_unjudged.then(|| format!("{} was never exercised under a fault: {reason}", *invariant.name))
        });
        never_judged.collect()
    }
}

impl Known {
    fn learn(&mut self, status: Status, reason: Option<&str>, placement: Option<Placement>) {
        let cell = &mut self.cell;
        if status >= cell.status {
            (cell.status, cell.reason) = (status, reason.map(str::to_owned));
        }
        if let Some(placement) =
            placement.filter(|it| status != Status::NotExercised && !cell.placements.contains(it))
        {
            cell.placements.push(placement);
            cell.placements.sort();
        }
        self.tried = true;
    }
}

fn cells_of(config: &Config, trial: &Trial) -> Vec<(String, Fault, Option<Placement>, String)> {
    let operations = trial.steps.iter().map(|step| step.operation.as_str());
    let cells = |operation: &str, fault: &Fault, placement, properties: Vec<String>| -> Vec<_> {
        properties.into_iter().map(|it| (operation.to_owned(), fault.clone(), placement, it)).collect()
    };
    match &trial.faults[..] {
        _ if trial.clients().len() > 1 => Vec::new(),
        [] => {
            let own = |name| config.properties([name]).into_iter().filter(|it| it != RECOVERS).collect();
            operations.flat_map(|name| cells(name, &Fault::NONE, None, own(name))).collect()
        }
        [only] => {
            let all = operations.chain(trial.recovery.iter().map(String::as_str));
            cells(trial.anchor(only), &only.fault, Some(only.placement), config.properties(all))
        }
        _ => Vec::new(),
    }
}
