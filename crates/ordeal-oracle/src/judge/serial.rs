//! Judges the property `serial order`: a race changes the tables as its two steps do one after the other.
//!
//! Each pass has other ids and times, so only what both serial orders agree on is compared: how many rows a table
//! gains, and how much the sum of a column moves.

use std::collections::{BTreeMap, HashMap};

use ordeal_core::evidence::{Chunk, Evidence, HistoryRow, Outcome, PackedTable, Phase};
use ordeal_core::{Config, Failure, SERIAL_ORDER, Step, Trial, Value};
use ordeal_trace::{Purpose, Reading};

use super::Assessment;

/// A larger number is most likely a time.
const LARGEST_AMOUNT: f64 = 1e9;

/// A table, and one of its columns or else its number of rows.
type Measure = (String, Option<String>);

/// What the main pass of a trial did.
#[derive(Clone, Debug, Default)]
struct Effect {
    changes: BTreeMap<Measure, f64>,
    acknowledged_writes: usize,
    has_unknown_outcome: bool,
}

#[derive(Clone, Debug, Default)]
pub(super) struct SerialOrders {
    /// What the serial orders of each race did, since the app was fresh.
    known: HashMap<Vec<Step>, Vec<Effect>>,
    current: Option<Current>,
}

#[derive(Clone, Debug)]
struct Current {
    steps: Vec<Step>,
    is_race: bool,
    before: Vec<PackedTable>,
    effect: Effect,
    /// Its recovery pass has begun, whose changes are not the race's.
    is_over: bool,
    assessment: Option<Assessment>,
}

impl SerialOrders {
    pub(super) fn begin(&mut self, config: &Config, purpose: Purpose, trial: &Trial, evidence: &Evidence) {
        if let Some(Current { steps, effect, .. }) = self.current.take().filter(|it| !it.is_race) {
            self.known.entry(steps).or_default().push(effect);
        }
        let is_race = trial.overlap().is_some();
        self.current =
            (!config.tables().is_empty() && (is_race || purpose == Purpose::SerialOrder)).then(|| Current {
                steps: trial.unordered_steps(),
                is_race,
                before: evidence.tables.iter().flatten().cloned().collect(),
                effect: Effect::default(),
                is_over: false,
                assessment: None,
            });
    }

    pub(super) fn perform(&mut self, config: &Config, row: &HistoryRow) {
        let Some(Current { effect, is_over, .. }) = &mut self.current else { return };
        *is_over |= row.phase != Phase::Main;
        if !*is_over {
            let is_write = config.operation(&row.operation).is_some_and(|it| !it.read_only);
            effect.acknowledged_writes += usize::from(is_write && row.outcome == Outcome::Ok);
            effect.has_unknown_outcome |= row.outcome == Outcome::Unknown;
        }
    }

    /// An invariant says more than this property can, so while one `is_in_doubt`, its verdict is awaited.
    pub(super) fn read(&mut self, evidence: &Evidence, reading: Reading, is_in_doubt: bool) {
        let is_open =
            |it: &&mut Current| !it.is_over && !matches!(it.assessment, Some(Assessment::Broken(_)));
        let Some(current) = self.current.as_mut().filter(is_open) else { return };
        current.effect.changes = changes(&current.before, evidence);
        let serial = self.known.get(&current.steps).filter(|it| it.len() > 1);
        let is_due =
            reading.settled && !is_in_doubt && reading.waited >= reading.patience.max(reading.allowance);
        current.assessment = current.is_race.then(|| match serial.map(|it| compare(&current.effect, it)) {
            None => Assessment::Inapplicable("its serial orders were not run".to_owned()),
            Some(Assessment::Broken(_)) if !is_due => {
                Assessment::NotJudged("the trial ended before it could be judged".to_owned())
            }
            Some(assessment) => assessment,
        });
    }

    /// Whether the tables have yet to be read for it, or to come right.
    pub(super) fn is_pending(&self) -> bool {
        self.current.as_ref().is_some_and(|it| {
            it.is_race && !it.is_over && matches!(it.assessment, None | Some(Assessment::NotJudged(_)))
        })
    }

    pub(super) fn assessment(&self) -> Option<Assessment> {
        self.current.as_ref()?.assessment.clone()
    }
}

fn compare(race: &Effect, serial: &[Effect]) -> Assessment {
    let writes = || serial.iter().map(|it| it.acknowledged_writes);
    // An app may turn a client away, or fail it, rather than make it wait.
    if race.has_unknown_outcome || writes().all(|count| race.acknowledged_writes < count) {
        return Assessment::Held;
    }
    let is_same = |one: f64, other: f64| (one - other).abs() <= 1e-6 * one.abs().max(1.0);
    let is_agreed = |(measure, change): &(&Measure, &f64)| {
        !is_same(**change, 0.0)
            && serial.iter().all(|it| it.changes.get(*measure).is_some_and(|it| is_same(**change, *it)))
    };
    let has_more_writes = writes().all(|count| race.acknowledged_writes > count);
    let mut assessment = Assessment::Inapplicable("no table changes alike in both serial orders".to_owned());
    for (measure, &expected) in serial.iter().take(1).flat_map(|it| &it.changes).filter(is_agreed) {
        let Some(&actual) = race.changes.get(measure) else { continue };
        // A count of attempts or a duration grows when clients meet, and nothing is lost by that.
        let is_harmless = measure.1.is_some() && !has_more_writes && actual / expected > 1.0;
        if !is_same(expected, actual) && !is_harmless {
            return Assessment::Broken(failure(measure, expected, actual).into());
        }
        assessment = Assessment::Held;
    }
    assessment
}

fn failure((table, column): &Measure, expected: f64, actual: f64) -> Failure {
    let what = match column {
        Some(column) => format!("the sum of {table}.{column}"),
        None => format!("the number of rows in {table}"),
    };
    let [expected, actual] = [expected, actual].map(|it| (it * 1e6).round() / 1e6);
    let mut failure = Failure::new(SERIAL_ORDER, "differs");
    failure.summary = format!("{what} changed by {actual}, and by {expected} if the clients take turns");
    failure.expected = format!("{what} changes by {expected}, as in both serial orders");
    failure.actual = format!("it changed by {actual}, and both clients were acknowledged");
    failure
}

/// Only the chunks that two reads do not share are decoded.
fn changes(before: &[PackedTable], evidence: &Evidence) -> BTreeMap<Measure, f64> {
    let mut changes = BTreeMap::new();
    for new in evidence.tables.iter().flatten() {
        let Some(old) = before.iter().find(|it| it.name == new.name) else { continue };
        changes.insert((new.name.clone(), None), new.rows.len() as f64 - old.rows.len() as f64);
        let mut surplus: HashMap<&Chunk, (f64, &[String])> = HashMap::new();
        for (table, sign) in [(new, 1.0), (old, -1.0)] {
            for chunk in table.rows.chunks() {
                surplus.entry(chunk).or_insert((0.0, &table.columns)).0 += sign;
            }
        }
        let mut sums: BTreeMap<&String, f64> = new.columns.iter().map(|column| (column, 0.0)).collect();
        for (chunk, (times, columns)) in surplus.into_iter().filter(|(_, (times, _))| *times != 0.0) {
            for (column, cell) in chunk.rows().flat_map(|row| columns.iter().zip(row)) {
                *sums.entry(column).or_default() += times * amount(&cell);
            }
        }
        let amounts = sums.into_iter().filter(|(_, sum)| sum.is_finite());
        changes.extend(amounts.map(|(column, sum)| ((new.name.clone(), Some(column.clone())), sum)));
    }
    changes
}

/// NaN for a cell that is no amount, which takes its column out of the comparison.
fn amount(cell: &Value) -> f64 {
    let number = if *cell == Value::Null { Some(0.0) } else { cell.to_string().parse::<f64>().ok() };
    number.filter(|it| it.abs() < LARGEST_AMOUNT).unwrap_or(f64::NAN)
}
