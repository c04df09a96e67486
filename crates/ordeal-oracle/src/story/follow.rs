//! Decides which events belong to the story: by key, by trace id and, failing those, by time.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::Duration;

use ordeal_core::Timestamp;
use ordeal_core::evidence::{HistoryRow, LinkedBy, Phase};

use super::event::Event;
use super::graph::CausalGraph;
use super::rows::Change;
use super::term::Term;
use crate::key::stands_alone;

/// A service may log an error this long after its cause has passed.
const COMPLAINS_WITHIN: Duration = Duration::from_secs(1);

/// From a reference to its order, and from the order to its charge.
const HOPS: usize = 2;
/// Each key costs a pass over all the evidence.
const MOST_KEYS_A_HOP: usize = 16;

/// The trial, phase and client of an operation.
type Pass = (u32, Phase, u32);

pub(super) fn follow(graph: &mut CausalGraph<'_>, keys: Vec<Term>, trial: u32) {
    let mut follower = Follower { graph, trial, known: Vec::new(), tried: HashSet::new() };
    let mut found: Vec<usize> = keys.iter().flat_map(|key| follower.start_from(key)).collect();
    if found.is_empty() {
        found = follower.main_pass(if keys.is_empty() { LinkedBy::TraceId } else { LinkedBy::Time });
    }
    for _ in 0..HOPS {
        found = follower.hop(&found);
    }
    follower.old_rows();
    follower.traces();
    follower.faults_and_neighbours();
}

struct Follower<'g, 'a> {
    graph: &'g mut CausalGraph<'a>,
    trial: u32,
    /// The fields that the subject is known by.
    known: Vec<Term>,
    tried: HashSet<Term>,
}

impl<'a> Follower<'_, 'a> {
    fn matching(&self, test: impl Fn(&Event<'a>) -> bool) -> Vec<usize> {
        (0..self.graph.events.len()).filter(|index| test(&self.graph.events[*index])).collect()
    }

    fn members(&self) -> Vec<usize> {
        (0..self.graph.events.len()).filter(|index| self.graph.linked_by(*index).is_some()).collect()
    }

    fn operations(&self, events: &[usize]) -> Vec<&'a HistoryRow> {
        let row = |index: &usize| {
            if let Event::Operation(row) = self.graph.events[*index] { Some(row) } else { None }
        };
        events.iter().filter_map(row).collect()
    }

    fn passes(&self, events: &[usize]) -> HashSet<Pass> {
        self.operations(events).into_iter().map(|row| (row.trial, row.phase, row.client)).collect()
    }

    fn is_old_row(&self, event: usize) -> bool {
        matches!(&self.graph.events[event], Event::Row(row) if row.is_old())
    }

    fn is_in_main_pass(&self, event: &Event<'_>) -> bool {
        matches!(event, Event::Operation(row) if row.trial == self.trial && row.phase == Phase::Main)
    }

    fn main_pass(&mut self, linked_by: LinkedBy) -> Vec<usize> {
        let operations = self.matching(|event| self.is_in_main_pass(event));
        operations.iter().for_each(|operation| self.graph.bring(None, *operation, linked_by));
        operations
    }

    fn start_from(&mut self, key: &Term) -> Vec<usize> {
        let mut holders = self.matching(|event| event.holds(key));
        let fields = holders.iter().flat_map(|holder| self.graph.events[*holder].fields());
        let names: HashSet<Term> = fields.filter(|field| key.is(field)).collect();
        // Every pass touches a shared account. Its story is what this trial did to it.
        let in_main = |holder: &usize| self.is_in_main_pass(&self.graph.events[*holder]);
        if self.passes(&holders).len() > 1 && holders.iter().any(in_main) {
            holders.retain(|holder| in_main(holder) || self.is_old_row(*holder));
        }
        self.known.extend(names.iter().cloned());
        self.tried.extend(names);
        holders.iter().for_each(|holder| self.graph.bring(None, *holder, LinkedBy::Key));
        holders
    }

    /// Follows the other keys of operations and rows, and returns the events that it adds.
    fn hop(&mut self, from: &[usize]) -> Vec<usize> {
        let mut candidates = Vec::new();
        for source in from {
            let event = &self.graph.events[*source];
            if matches!(event, Event::Operation(_) | Event::Row(_)) {
                let keys =
                    event.fields().into_iter().filter(|field| field.identifies() && field.entity != "seq");
                candidates
                    .extend(keys.filter(|key| self.tried.insert(key.clone())).map(|key| (*source, key)));
            }
            if candidates.len() >= MOST_KEYS_A_HOP {
                break;
            }
        }
        let holders = |(source, key): (usize, Term)| (source, self.matching(|event| event.holds(&key)), key);
        let mut candidates: Vec<_> = candidates.into_iter().take(MOST_KEYS_A_HOP).map(holders).collect();
        // The rarest first: once they are known, they show the common ones up.
        candidates.sort_by_key(|(_, holders, key)| (!stands_alone(&key.value), holders.len()));

        let (mut added, earlier) = (Vec::new(), self.known.len());
        let is_own = |(_, holders, key): &&(usize, Vec<usize>, Term)| self.is_of_one_pass(holders, key);
        let own: Vec<Term> = candidates.iter().filter(is_own).map(|(.., key)| key.clone()).collect();
        self.known.extend(own.iter().cloned());
        for (source, holders, key) in candidates {
            if !own.contains(&key) && self.is_common(&holders, &key, earlier) {
                continue;
            }
            self.known.push(key);
            for holder in holders {
                // Its own keys lead back to it, which is no better reason than the one it came with.
                if self.graph.linked_by(holder) == Some(LinkedBy::Time) {
                    continue;
                }
                added.extend(self.graph.linked_by(holder).is_none().then_some(holder));
                self.graph.bring(Some(source), holder, LinkedBy::Key);
            }
        }
        added
    }

    /// A long value that one pass alone knows, such as the `ref` that it made up.
    fn is_of_one_pass(&self, holders: &[usize], key: &Term) -> bool {
        let passes = self.passes(holders);
        stands_alone(&key.value)
            && passes.len() == 1
            && passes.iter().all(|(_, phase, _)| *phase != Phase::Setup)
            && !holders.iter().any(|holder| self.is_old_row(*holder))
    }

    /// Whether other subjects have the value too: several passes or the seed data know it, or it
    /// stands beside another order's id. Keys from `earlier` on were found in this hop, so the
    /// subject may have more of their sort.
    fn is_common(&self, holders: &[usize], key: &Term, earlier: usize) -> bool {
        let passes = self.passes(holders);
        let is_another = |field: &Term| {
            let settled = |(index, known): (usize, &Term)| index < earlier || stands_alone(&known.value);
            let mut namesakes =
                self.known.iter().enumerate().filter(|(_, known)| known.entity == field.entity);
            field.identifies()
                && !key.is(field)
                && namesakes.any(settled)
                && !self.known.iter().any(|known| known.is(field))
        };
        let beside_another = |holder: &usize| {
            let event = &self.graph.events[*holder];
            // What holds one of the subject's keys is the subject's, as both rows of a duplicate are.
            matches!(event, Event::Row(_))
                && self.graph.linked_by(*holder).is_none()
                && event.fields().iter().any(is_another)
        };
        passes.len() > 1
            || passes.iter().any(|(_, phase, _)| *phase == Phase::Setup)
            || holders.iter().any(|holder| self.is_old_row(*holder) || beside_another(holder))
    }

    /// Seed rows that the story names, such as its product's stock. They lead no further.
    fn old_rows(&mut self) {
        let mut named: HashMap<String, Vec<(usize, Term)>> = HashMap::new();
        for member in self.members() {
            for field in self.graph.events[member].fields() {
                named.entry(field.value.clone()).or_default().push((member, field));
            }
        }
        for index in self.matching(|event| matches!(event, Event::Row(row) if row.is_old())) {
            let Event::Row(row) = &self.graph.events[index] else { continue };
            let cell =
                row.identity.and_then(|column| row.table.columns.get(column).zip(row.cells.get(column)));
            let source = cell.and_then(|(name, cell)| {
                let namers = named.get(&cell.to_string())?;
                let key = Term::new(&row.table.name, name, cell.to_string());
                namers.iter().find(|(member, field)| *member != index && key.is(field))
            });
            match source {
                Some((member, _)) => self.graph.bring(Some(*member), index, LinkedBy::Key),
                // A counter has no key, and every pass may have moved it.
                None if cell.is_none()
                    && row.table.rows.len() == 1
                    && matches!(row.change, Change::Changed(..)) =>
                {
                    self.graph.bring(None, index, LinkedBy::Time);
                }
                None => {}
            }
        }
    }

    fn traces(&mut self) {
        let mut traces: HashMap<String, usize> = HashMap::new();
        for member in self.members() {
            if let Some(trace) = self.graph.events[member].trace_id() {
                traces.entry(trace.to_owned()).or_insert(member);
            }
        }
        // An operation that merely came across the subject, such as a listing, keeps its trace.
        for (index, event) in self.graph.events.iter().enumerate() {
            if let (Event::Operation(row), None) = (event, self.graph.linked_by(index)) {
                traces.remove(&row.trace_id);
            }
        }
        for index in 0..self.graph.events.len() {
            let event = &self.graph.events[index];
            let source = match event {
                Event::Operation(_) => None,
                Event::Log(log, record) if record.trace_id.is_none() => traces
                    .iter()
                    .filter(|(trace, _)| log.line.contains(*trace))
                    .map(|(_, source)| *source)
                    .min(),
                _ => event.trace_id().and_then(|trace| traces.get(trace)).copied(),
            };
            if let Some(source) = source.filter(|source| *source != index) {
                self.graph.bring(Some(source), index, LinkedBy::TraceId);
            }
        }
    }

    /// The faults, and what happened meanwhile without a sign of whose it was.
    fn faults_and_neighbours(&mut self) {
        let operations = self.operations(&self.members());
        let trials: BTreeSet<u32> = operations.iter().map(|row| row.trial).chain([self.trial]).collect();
        for fault in
            self.matching(|event| matches!(event, Event::Fault(record) if trials.contains(&record.trial)))
        {
            self.graph.bring(None, fault, LinkedBy::Time);
        }

        let (mut periods, mut others) = (Vec::<(usize, Timestamp, Timestamp)>::new(), Vec::new());
        for (index, event) in self.graph.events.iter().enumerate() {
            match (event, event.period(), self.graph.linked_by(index)) {
                (Event::Operation(_) | Event::Fault(_), Some((started, ended)), Some(_)) => {
                    periods.push((index, started, ended));
                }
                (Event::Operation(row), _, None) if trials.contains(&row.trial) => {
                    others.extend(event.fields())
                }
                _ => {}
            }
        }
        others.retain(|key| key.identifies() && !self.known.iter().any(|known| known.is(key)));
        for index in self.matching(|event| matches!(event, Event::Call(_) | Event::Log(..))) {
            let event = &self.graph.events[index];
            let Some((started, ended)) = event.period() else { continue };
            let is_hit = matches!(event, Event::Call(call) if call.fault.is_some());
            let slack = match event {
                // A frame of a stack trace says nothing on its own.
                Event::Log(log, _) if log.line.starts_with("  ") || log.line.starts_with('\t') => continue,
                Event::Log(..) if event.is_trouble() => COMPLAINS_WITHIN,
                _ => Duration::ZERO,
            };
            let meanwhile = |(_, from, until): &&(usize, Timestamp, Timestamp)| {
                (started <= *until || started.since(*until) < slack)
                    && (if is_hit { ended } else { started }) >= *from
            };
            if let Some((source, ..)) = periods.iter().find(meanwhile)
                && (is_hit || (event.trace_id().is_none() && !others.iter().any(|key| event.holds(key))))
            {
                self.graph.bring(Some(*source), index, LinkedBy::Time);
            }
        }
    }
}
