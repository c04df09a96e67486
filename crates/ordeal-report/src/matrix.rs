//! Coverage cells, gathered by operation, kind of fault and target.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use ordeal_core::{Cell, Fault, FaultKind, OwedState, RunResult, Status};

use crate::page::counted;

pub(crate) struct Matrix<'a> {
    /// In the order of their first cells.
    pub(crate) operations: Vec<&'a str>,
    pub(crate) kinds: BTreeSet<&'a FaultKind>,
    pub(crate) groups: HashMap<(&'a str, &'a FaultKind), Group<'a>>,
}

/// The cells of one operation under one kind of fault.
#[derive(Default)]
pub(crate) struct Group<'a> {
    pub(crate) points: BTreeMap<&'a Fault, Vec<&'a Cell>>,
    /// Of its faults that were tried or owed.
    pub(crate) tally: Tally,
}

/// How many cells or faults have each status.
#[derive(Clone, Copy, Default)]
pub(crate) struct Tally {
    pub(crate) passed: usize,
    pub(crate) failed: usize,
    pub(crate) unexercised: usize,
}

impl<'a> Matrix<'a> {
    pub(crate) fn new(result: &'a RunResult) -> Self {
        let cells = &result.coverage;
        let mut matrix = Self { operations: Vec::new(), kinds: BTreeSet::new(), groups: HashMap::new() };
        let mut known = BTreeSet::new();
        for cell in cells {
            matrix.operations.extend(known.insert(&cell.operation).then_some(cell.operation.as_str()));
            matrix.kinds.insert(&cell.fault.kind);
            let group = matrix.groups.entry((&cell.operation, &cell.fault.kind)).or_default();
            group.points.entry(&cell.fault).or_default().push(cell);
        }
        let left = result.owed.iter().filter(|it| matches!(it.state, OwedState::Untried | OwedState::Undone));
        let left: BTreeSet<_> = left.map(|owed| (owed.operation.as_deref(), owed.point.as_str())).collect();
        for ((operation, _), group) in &mut matrix.groups {
            for (fault, cells) in &group.points {
                let status = Tally::of(cells.iter().copied()).status();
                if status != Status::NotExercised
                    || left.contains(&(Some(*operation), fault.point().as_str()))
                {
                    group.tally.add(status);
                }
            }
        }
        matrix
    }

    /// A row for each kind of fault, under a row of headings. Of many operations, only those with a failure
    /// get a column of their own.
    pub(crate) fn rows(&self, most_columns: usize) -> Vec<Vec<String>> {
        let tally = |operations: &[&str], kind| {
            let groups = operations.iter().filter_map(|operation| self.groups.get(&(*operation, kind)));
            groups.map(|group| group.tally).reduce(Tally::plus)
        };
        let fails =
            |name: &&str| self.kinds.iter().any(|kind| tally(&[name], kind).is_some_and(|it| it.failed > 0));
        let shown: Vec<&str> = match self.operations.len() <= most_columns {
            true => self.operations.clone(),
            false => self.operations.iter().copied().filter(fails).take(most_columns - 1).collect(),
        };
        let rest: Vec<&str> = self.operations.iter().copied().filter(|name| !shown.contains(name)).collect();
        let mut columns: Vec<(String, Vec<&str>)> =
            shown.iter().map(|name| ((*name).to_owned(), vec![*name])).collect();
        let other = if shown.is_empty() { "operation" } else { "other operation" };
        columns.extend((!rest.is_empty()).then(|| (counted(rest.len(), other), rest)));

        let heading =
            ["fault".to_owned()].into_iter().chain(columns.iter().map(|(name, _)| name.clone())).collect();
        let row = |kind: &&'a FaultKind| {
            let cells = columns
                .iter()
                .map(|(_, operations)| tally(operations, kind).map_or("-".to_owned(), Tally::label));
            [kind.to_string()].into_iter().chain(cells).collect()
        };
        [heading].into_iter().chain(self.kinds.iter().map(row)).collect()
    }
}

impl Tally {
    pub(crate) fn of<'a>(cells: impl IntoIterator<Item = &'a Cell>) -> Self {
        let mut tally = Self::default();
        cells.into_iter().for_each(|cell| tally.add(cell.status));
        tally
    }

    fn add(&mut self, status: Status) {
        *match status {
            Status::Pass => &mut self.passed,
            Status::Fail => &mut self.failed,
            Status::NotExercised => &mut self.unexercised,
        } += 1;
    }

    fn plus(self, other: Self) -> Self {
        Self {
            passed: self.passed + other.passed,
            failed: self.failed + other.failed,
            unexercised: self.unexercised + other.unexercised,
        }
    }

    pub(crate) fn status(self) -> Status {
        match self {
            Self { failed: 1.., .. } => Status::Fail,
            Self { passed: 1.., .. } => Status::Pass,
            _ => Status::NotExercised,
        }
    }

    /// The gravest status, and how many of all have it.
    pub(crate) fn label(self) -> String {
        let (all, status) = (self.passed + self.failed + self.unexercised, self.status());
        match status {
            Status::Fail => format!("FAIL {}/{all}", self.failed),
            Status::Pass => format!("PASS {}/{all}", self.passed),
            Status::NotExercised => word(status).to_owned(),
        }
    }
}

pub(crate) fn word(status: Status) -> &'static str {
    match status {
        Status::Pass => "PASS",
        Status::Fail => "FAIL",
        Status::NotExercised => "NOT EXERCISED",
    }
}

/// Why faults were not exercised at all, with how many each reason covers, the commonest first.
pub(crate) fn reasons<'a>(matrix: &Matrix<'a>) -> Vec<(usize, &'a str)> {
    let mut counts: BTreeMap<&str, usize> = BTreeMap::new();
    for cells in matrix.groups.values().flat_map(|group| group.points.values()) {
        if cells.iter().all(|cell| cell.status == Status::NotExercised) {
            *counts
                .entry(cells.iter().find_map(|cell| cell.reason.as_deref()).unwrap_or_default())
                .or_default() += 1;
        }
    }
    let mut reasons: Vec<(usize, &str)> = counts.into_iter().map(|(reason, count)| (count, reason)).collect();
    reasons.sort_by_key(|(count, _)| std::cmp::Reverse(*count));
    reasons
}
