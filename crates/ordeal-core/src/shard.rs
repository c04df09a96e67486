//! Splits one plan over several runs, and joins their results.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::{
    Cell, Edge, Fault, Finding, Owed, OwedKind, OwedState, ParseError, Point, RunResult, Status, Verdict,
};

const MOST_SHARDS: u32 = 10_000;

/// One of several runs that share a plan.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Shard {
    /// Which one, from 1.
    pub index: u32,
    /// How many there are.
    pub count: u32,
    /// A digest of the configuration, so that only like runs are joined.
    #[serde(default)]
    pub config: String,
    /// The configuration's invariants, each of which some shard has to exercise.
    #[serde(default)]
    pub invariants: Vec<String>,
}

impl Shard {
    /// The reason of a cell that its own shard did not plan, because its recordings lacked the call.
    const UNSEEN: &str = "its shard did not see this call";

    /// The index of the shard that tries a fault at an operation. Only names decide it, so shards that
    /// record the app separately still agree.
    pub fn owner(&self, operation: &str, fault: &Fault) -> u32 {
        let digest = Sha256::digest(format!("{operation}\n{}\n{}", fault.kind, fault.target.spelling()));
        u32::from_le_bytes([digest[0], digest[1], digest[2], digest[3]]) % self.count.max(1) + 1
    }
}

impl FromStr for Shard {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let numbers =
            text.split_once('/').and_then(|(i, n)| Some((i.trim().parse().ok()?, n.trim().parse().ok()?)));
        match numbers {
            Some((index, count)) if (1..=count).contains(&index) && count <= MOST_SHARDS => {
                Ok(Self { index, count, config: String::new(), invariants: Vec::new() })
            }
            _ => Err(ParseError(format!(
                "expected I/N with I from 1 to N and N at most {MOST_SHARDS}, such as 2/4"
            ))),
        }
    }
}

impl fmt::Display for Shard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.index, self.count)
    }
}

/// Results that do not belong together.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct MergeError(String);

/// Joins the results of shards. One that is missing leaves its cells NOT EXERCISED, and the whole
/// cannot pass.
///
/// # Errors
///
/// There are none, or they are not distinct shards of one plan.
pub fn merge(results: Vec<RunResult>) -> Result<RunResult, MergeError> {
    let refuse = |problem: String| Err(MergeError(problem));
    let mut shards: BTreeMap<u32, RunResult> = BTreeMap::new();
    let mut first: Option<(Shard, u64)> = None;
    for result in results {
        let Some(shard) = result.effort.shard.clone() else {
            return refuse(
                "one of these results is no shard; each must come from a sweep with a `shard`".into(),
            );
        };
        let (like, seed) = first.get_or_insert((shard.clone(), result.effort.seed));
        if (like.count, &like.config, *seed) != (shard.count, &shard.config, result.effort.seed) {
            return refuse(format!(
                "shards {like} and {shard} differ in their number, configuration or seed"
            ));
        }
        if shards.insert(shard.index, result).is_some() {
            return refuse(format!("shard {shard} is given twice"));
        }
    }
    let Some((plan, seed)) = first.filter(|(plan, _)| (1..=MOST_SHARDS).contains(&plan.count)) else {
        return refuse("there is no shard to merge".into());
    };

    let mut whole = RunResult::default();
    whole.effort.seed = seed;
    let missing: Vec<u32> = (1..=plan.count).filter(|index| !shards.contains_key(index)).collect();
    whole.reasons.extend(missing.iter().map(|index| format!("shard {index}/{} is missing", plan.count)));
    let (mut cells, mut owed) = (IndexMap::new(), IndexMap::new());
    whole.sample = shards.values().all(|part| part.sample);
    for (index, mut part) in shards {
        renumber(&mut part, whole.trials.last().map_or(0, |trial| trial.number));
        if part.verdict == Verdict::Inconclusive && part.reasons.is_empty() {
            part.reasons.push("it has no verdict".to_owned());
        }
        // What was left undone is asked again, of the whole.
        let reasons = std::mem::take(&mut part.reasons);
        let gaps = part.gaps();
        part.reasons = reasons.into_iter().filter(|reason| !gaps.contains(reason)).collect();
        if part.owed.is_empty() && part.verdict == Verdict::Pass {
            part.reasons
                .push("an older Ordeal made it, which did not list what it owed; run it again".to_owned());
        }
        for new in std::mem::take(&mut part.owed) {
            let known: &mut Owed = owed.entry(new.key()).or_insert_with(|| new.clone());
            if new.state > known.state {
                *known = new;
            }
        }
        for mut cell in std::mem::take(&mut part.coverage) {
            let owner =
                if cell.fault == Fault::NONE { index } else { plan.owner(&cell.operation, &cell.fault) };
            if owner != index && cell.status == Status::NotExercised {
                let lost =
                    missing.contains(&owner).then(|| format!("shard {owner}/{} is missing", plan.count));
                cell.reason = lost.or(Some(Shard::UNSEEN.to_owned()));
            }
            add_cell(&mut cells, cell, owner == index);
        }
        whole
            .reasons
            .extend(part.reasons.drain(..).map(|reason| format!("shard {index}/{}: {reason}", plan.count)));
        add_rest(&mut whole, part);
    }
    let detailed = cells.keys().filter(|(.., property)| property != Cell::EVERY_PROPERTY);
    let tried: std::collections::HashSet<_> =
        detailed.map(|(at, fault, _)| (at.clone(), fault.clone(), Cell::EVERY_PROPERTY.to_owned())).collect();
    whole.coverage =
        cells.into_iter().filter(|(key, _)| !tried.contains(key)).map(|(_, (cell, _))| cell).collect();
    let taken_by_none = |owed: Owed| match (owed.state, owed.kind, missing.is_empty()) {
        (OwedState::Elsewhere, _, false) => owed.with(OwedState::Untried, "its shard is missing"),
        (OwedState::Elsewhere, OwedKind::Trial, _) => owed.with(OwedState::Undone, Shard::UNSEEN),
        (OwedState::Elsewhere, ..) => Owed { state: OwedState::Undone, ..owed },
        _ => owed,
    };
    whole.owed = owed.into_values().map(taken_by_none).collect();
    whole.conclude();
    Ok(whole)
}

/// Moves the numbers of a shard's trials past those of the shards before it.
fn renumber(part: &mut RunResult, past: u32) {
    part.trials.sort_by_key(|trial| trial.number);
    let in_cells = part.coverage.iter_mut().flat_map(|cell| &mut cell.trials);
    let numbers = part.trials.iter_mut().map(|trial| &mut trial.number).chain(in_cells);
    numbers.for_each(|number| *number = number.saturating_add(past));
}

/// The graver status wins, and between equals the word of the shard that owns the cell.
fn add_cell(cells: &mut IndexMap<(String, Fault, String), (Cell, bool)>, cell: Cell, is_own: bool) {
    let key = (cell.operation.clone(), cell.fault.clone(), cell.property.clone());
    if cells.get(&key).is_none_or(|(known, was_own)| (cell.status, is_own) > (known.status, *was_own)) {
        cells.insert(key, (cell, is_own));
    }
}

fn add_rest(whole: &mut RunResult, part: RunResult) {
    part.findings.into_iter().for_each(|finding| add_finding(&mut whole.findings, finding));
    whole.add_blocked(part.blocked);
    whole.unconfirmed.extend(part.unconfirmed);
    whole.trials.extend(part.trials);
    part.graph.into_iter().for_each(|edge| add_edge(&mut whole.graph, edge));
    for note in part.notes {
        whole.notes.extend((!whole.notes.contains(&note)).then_some(note));
    }
    let (sum, effort) = (&mut whole.effort, part.effort);
    for (sum, count) in [
        (&mut sum.planned, effort.planned),
        (&mut sum.swept, effort.swept),
        (&mut sum.later, effort.later),
        (&mut sum.pairs, effort.pairs),
        (&mut sum.random, effort.random),
        (&mut sum.walked, effort.walked),
    ] {
        *sum = sum.saturating_add(count);
    }
    (sum.watch_ms, sum.max_hold_ms) = (effort.watch_ms, effort.max_hold_ms);
    sum.waited_ms = sum.waited_ms.max(effort.waited_ms);
    sum.duration_ms = sum.duration_ms.max(effort.duration_ms);
}

/// Shards that meet one defect at different points give one finding.
fn add_finding(findings: &mut Vec<Finding>, new: Finding) {
    let is_same =
        |known: &&mut Finding| known.failure.is_like(&new.failure) && known.accepted == new.accepted;
    let Some(known) = findings.iter_mut().find(is_same) else { return findings.push(new) };
    let description =
        new.plan.faults().next().map_or_else(|| new.fault.to_string(), |(trial, it)| trial.describe(it));
    let own =
        (new.id != known.id).then_some(Point { operation: new.operation, fault: new.fault, description });
    for point in own.into_iter().chain(new.other_points) {
        known.other_points.extend((!known.other_points.contains(&point)).then_some(point));
    }
}

fn add_edge(graph: &mut Vec<Edge>, new: Edge) {
    let is_same = |edge: &&mut Edge| (&edge.caller, &edge.callee) == (&new.caller, &new.callee);
    let Some(known) = graph.iter_mut().find(is_same) else { return graph.push(new) };
    known.opaque |= new.opaque;
    for (all, more) in [(&mut known.protocols, new.protocols), (&mut known.calls, new.calls)] {
        all.extend(more);
        all.sort();
        all.dedup();
    }
}
