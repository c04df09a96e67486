//! What is known of each property under each fault at each operation.

use std::collections::HashSet;

use indexmap::IndexMap;
use ordeal_core::{
    Cell, Config, Fault, Owed, OwedKind, OwedState, Placement, PlannedFault, RECOVERS, RunResult,
    SERIAL_ORDER, Status, Trial, TrialSummary,
};
use ordeal_trace::Purpose;

use crate::judge::{Assessment, Judged};

/// A cell names only its first few trials, so that a long run does not grow.
const MOST_TRIALS_OF_A_CELL: usize = 4;
/// Beyond this many, cells that would all say the same are left out.
const MOST_ALIKE_CELLS: usize = 5000;

/// Which promise was exercised under which fault, over the trials so far.
#[derive(Debug, Default)]
pub struct Coverage {
    cells: IndexMap<(String, Fault, String), Cell>,
    trials: Vec<TrialSummary>,
}

/// The work that a trial with one fault stands for.
pub fn owed_trial(trial: &Trial) -> Owed {
    owed_at(trial, trial.faults().first())
}

/// The same for a fault that is not yet part of its trial.
pub fn owed_at(trial: &Trial, first: Option<&PlannedFault>) -> Owed {
    let mut owed = Owed::new(OwedKind::Trial, first.map_or(&Fault::NONE, |planned| &planned.fault).point());
    owed.operation = first.map(|planned| trial.anchor(planned).to_owned());
    owed.placement = first.map(|planned| planned.placement);
    owed
}

/// Work that `exclude` may name.
pub fn unless_excluded(config: &Config, owed: Owed) -> Owed {
    match config.faults().excludes(&owed.point).filter(|_| owed.state != OwedState::Done) {
        Some(pattern) => {
            owed.with(OwedState::Excluded, format!("`exclude` under [faults] has \"{pattern}\""))
        }
        None => owed,
    }
}

impl Coverage {
    /// Adds the cells of a trial that has not run, with the reason to give if it never does.
    pub fn expect(&mut self, config: &Config, trial: &Trial, reason: &str) {
        for (operation, fault, _, property) in cells_of(config, trial) {
            let cell = self.entry(operation, fault, property);
            if cell.status == Status::NotExercised
                && cell.reason.as_ref().is_none_or(|it| it == Owed::ENDED_FIRST)
            {
                cell.reason = Some(reason.to_owned());
            }
        }
    }

    /// Whether a plan of so many trials is small enough for each to have all its cells before it runs.
    pub fn can_expect(config: &Config, trials: usize) -> bool {
        let all = config.properties(config.operations().iter().map(|it| it.name.as_str()));
        trials.saturating_mul(all.len()) <= MOST_ALIKE_CELLS
    }

    /// Gives each of these trials that has no cell one for all its properties.
    pub fn add_untried<'r>(&mut self, trials: impl Iterator<Item = (Trial, &'r str)>) {
        let tried: HashSet<(String, Fault)> =
            self.cells.keys().map(|(operation, fault, _)| (operation.clone(), fault.clone())).collect();
        for (trial, reason) in trials {
            let point =
                trial.faults().first().map(|it| (trial.anchor(it).to_owned(), in_general(it.fault.clone())));
            if let Some((operation, fault)) = point.filter(|point| !tried.contains(point)) {
                self.entry(operation, fault, Cell::EVERY_PROPERTY.to_owned()).reason =
                    Some(reason.to_owned());
            }
        }
    }

    /// Takes over what an earlier run has shown. Its trials are in its own trace.
    pub fn take_over(&mut self, cells: Vec<Cell>) {
        for cell in cells.into_iter().filter(|cell| cell.status != Status::NotExercised) {
            let own = self.entry(cell.operation, cell.fault, cell.property);
            (own.status, own.reason, own.placements) = (cell.status, None, cell.placements);
        }
    }

    /// Adds what a trial showed. Only a race, or one with at most one fault and one client, belongs to any cell.
    pub fn add(&mut self, config: &Config, judged: &Judged, summary: Option<&TrialSummary>) {
        if matches!(judged.purpose, Purpose::Watch | Purpose::Probe | Purpose::SerialOrder) {
            return;
        }
        let mut is_named = false;
        let shortfall = judged.shortfall();
        let mut cells = cells_of(config, &judged.trial);
        if let Some(mut cell) =
            cells.last().cloned().filter(|_| judged.assessments.get(SERIAL_ORDER).is_some())
        {
            cell.3 = SERIAL_ORDER.to_owned();
            cells.push(cell);
        }
        for (operation, fault, placement, property) in cells {
            let (status, reason) = match (judged.assessments.get(&property), &shortfall) {
                (Some(Assessment::Broken(_)), _) if judged.missed().is_none() => (Status::Fail, None),
                (_, Some(shortfall)) => (Status::NotExercised, Some(shortfall.as_str())),
                (Some(Assessment::Held), _) => (Status::Pass, None),
                (other, _) => (
                    Status::NotExercised,
                    other.and_then(Assessment::reason).or(Some("its step was never sent")),
                ),
            };
            let cell = self.entry(operation, fault, property);
            let is_news = status > cell.status || cell.trials.len() < MOST_TRIALS_OF_A_CELL;
            if is_news && !cell.trials.contains(&judged.number) {
                cell.trials.push(judged.number);
                is_named = true;
            }
            learn(cell, status, reason, placement);
        }
        self.trials.extend(summary.filter(|_| is_named).cloned());
    }

    /// Marks a cell as broken by a plan that has no cell of its own.
    pub fn fail(&mut self, operation: &str, fault: &Fault, property: &str) {
        learn(self.entry(operation.to_owned(), fault.clone(), property.to_owned()), Status::Fail, None, None);
    }

    fn entry(&mut self, operation: String, fault: Fault, property: String) -> &mut Cell {
        self.cells.entry((operation, in_general(fault), property)).or_insert_with_key(
            |(operation, fault, property)| Cell::new(operation.clone(), fault.clone(), property.clone()),
        )
    }

    /// One for each operation, fault and promise.
    pub fn cells(&self) -> impl Iterator<Item = &Cell> {
        self.cells.values()
    }

    /// Each invariant is owed under some fault, since not every scenario gives it a subject.
    pub fn owed_invariants(&self, config: &Config) -> Vec<Owed> {
        let mut by_property: IndexMap<&str, Vec<&Cell>> = IndexMap::new();
        self.cells().for_each(|cell| by_property.entry(&cell.property).or_default().push(cell));
        let of_invariant = |name: &str| {
            let own = || by_property.get(name).into_iter().flatten();
            let is_judged =
                own().any(|cell| cell.fault != Fault::NONE && cell.status != Status::NotExercised);
            let reason = own().filter(|cell| !cell.trials.is_empty()).find_map(|cell| cell.reason.as_deref());
            let owed = Owed::new(OwedKind::Invariant, format!("invariant {name}"));
            unless_excluded(
                config,
                match (is_judged, reason) {
                    (true, _) => owed.done_unless(None),
                    (false, Some(reason)) => owed.with(OwedState::Undone, reason),
                    (false, None) => owed.with(OwedState::Untried, "no trial reached it"),
                },
            )
        };
        config.invariants().iter().map(|invariant| of_invariant(&invariant.name)).collect()
    }

    /// Writes the cells and the trials into a result.
    pub fn report(mut self, result: &mut RunResult) {
        self.trials.sort_by_key(|trial| trial.number);
        (result.coverage, result.trials) = (self.cells.into_values().collect(), self.trials);
    }
}

/// Which other shards a fault was armed on makes no other cell.
fn in_general(mut fault: Fault) -> Fault {
    if let ordeal_core::Target::Call(call) = &mut fault.target {
        call.or_between.clear();
    }
    fault
}

fn learn(cell: &mut Cell, status: Status, reason: Option<&str>, placement: Option<Placement>) {
    if status >= cell.status {
        (cell.status, cell.reason) = (status, reason.map(str::to_owned));
    }
    if let Some(placement) =
        placement.filter(|it| status != Status::NotExercised && !cell.placements.contains(it))
    {
        cell.placements.push(placement);
        cell.placements.sort();
    }
}

fn cells_of(config: &Config, trial: &Trial) -> Vec<(String, Fault, Option<Placement>, String)> {
    let operations = trial.steps().iter().map(|step| step.operation.as_str());
    let cells = |operation: &str, fault: &Fault, placement, properties: Vec<String>| -> Vec<_> {
        properties.into_iter().map(|it| (operation.to_owned(), fault.clone(), placement, it)).collect()
    };
    match trial.faults() {
        _ if trial.clients().len() > 1 && trial.overlap().is_none() => Vec::new(),
        [] => {
            // Invariants are judged after the whole pass, so one operation can stand for all.
            let is_large = trial.steps().len().saturating_mul(config.invariants().len()) > MOST_ALIKE_CELLS;
            let own =
                |index: usize, name: &str| match config.operation(name).filter(|_| is_large && index > 0) {
                    Some(operation) => operation.all_properties().into_iter().collect(),
                    None => config.properties([name]).into_iter().filter(|it| it != RECOVERS).collect(),
                };
            operations
                .enumerate()
                .flat_map(|(index, name)| cells(name, &Fault::NONE, None, own(index, name)))
                .collect()
        }
        [only] => {
            let all = operations.chain(trial.recovery().iter().map(String::as_str));
            cells(trial.anchor(only), &only.fault, Some(only.placement), config.properties(all))
        }
        _ => Vec::new(),
    }
}
