//! Evidence in a database, ready to be judged as it is or with one thing changed.

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::fmt;
use std::ops::ControlFlow;

use ordeal_core::Value;
use ordeal_core::config::Rule;
use ordeal_core::evidence::Evidence;
use parking_lot::Mutex;
use rusqlite::types::ValueRef;

use super::judgement::{Checked, Judgement};
use super::offenders::{Excused, Offenders};
use super::oracle::Oracle;
use super::{place, wording};
use crate::sql::{
    Catalog, Cause, Database, KindCache, Kinds, Outline, Plan, SqlError, from_sqlite, quote_name, with_sqlite,
};

/// One read of the evidence, loaded by [`Oracle::load`].
pub struct Loaded<'a> {
    oracle: &'a Oracle,
    pub(super) catalog: Catalog<'a>,
    /// One for each invariant.
    plans: Vec<Result<Plan, SqlError>>,
    /// The tables that each plan was made for.
    outlines: Vec<Vec<Option<Outline>>>,
    judgements: Vec<OnceCell<Judgement>>,
    database: Result<Database, SqlError>,
    kinds: KindCache,
}

/// What one oracle keeps from a read of the evidence to the next, so that judging costs only what has changed.
/// A clone starts empty.
#[derive(Default)]
pub struct Cache(Mutex<Option<Kept>>);

#[derive(Default)]
struct Kept {
    plans: Vec<Result<Plan, SqlError>>,
    outlines: Vec<Vec<Option<Outline>>>,
    judgements: Vec<OnceCell<Judgement>>,
    database: Option<Database>,
    kinds: KindCache,
}

impl Cache {
    /// Lets `look` see the evidence as `oracle` loads it.
    pub fn with<T>(
        &mut self,
        oracle: &Oracle,
        evidence: &Evidence,
        look: impl FnOnce(&Loaded<'_>) -> T,
    ) -> T {
        let kept = self.0.get_mut().take().unwrap_or_default();
        let loaded = Loaded::after(kept, oracle, evidence);
        let seen = look(&loaded);
        let Loaded { plans, outlines, judgements, database, kinds, .. } = loaded;
        self.0 = Some(Kept { plans, outlines, judgements, database: database.ok(), kinds }).into();
        seen
    }
}

impl Clone for Cache {
    fn clone(&self) -> Self {
        Self::default()
    }
}

impl fmt::Debug for Cache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Cache")
    }
}

/// A change to one row of a table. Rows count from 0, as in [`Evidence::tables`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Edit {
    /// The row is lost.
    Remove {
        /// Which row.
        row: usize,
    },
    /// The row is there twice.
    Duplicate {
        /// Which row.
        row: usize,
    },
    /// One of its cells has another value.
    Set {
        /// Which row.
        row: usize,
        /// The cell's column.
        column: String,
        /// The new value.
        value: Value,
    },
}

/// An [`Edit`] that does not fit the evidence.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("table {table} cannot be edited: {reason}")]
pub struct EditError {
    table: String,
    reason: String,
}

impl<'a> Loaded<'a> {
    pub(super) fn new(oracle: &'a Oracle, evidence: &'a Evidence) -> Self {
        Self::after(Kept::default(), oracle, evidence)
    }

    fn after(kept: Kept, oracle: &'a Oracle, evidence: &'a Evidence) -> Self {
        let Kept { plans, outlines, judgements, database, mut kinds } = kept;
        let catalog = Catalog::with_cache(&oracle.config, evidence, &mut kinds);
        let mut earlier = plans.into_iter().zip(outlines).zip(judgements);
        let renew = |(statement, first): &(_, Plan)| {
            let outline: Vec<_> = first.tables.iter().map(|it| Some(catalog.get(it)?.outline())).collect();
            let same = earlier.next().filter(|((_, old), _)| *old == outline);
            same.unwrap_or_else(|| ((Plan::new(statement, &catalog), outline), OnceCell::new()))
        };
        let ((plans, outlines), mut judgements): ((Vec<_>, Vec<_>), Vec<_>) =
            oracle.compiled.iter().map(renew).unzip();
        let mut changed = None;
        let database =
            database.map_or_else(|| Database::open(oracle.time_limit), Ok).and_then(|mut database| {
                changed = Some(database.load(&catalog, &plans.iter().flatten().collect::<Vec<_>>())?);
                Ok(database)
            });
        for (judgement, (_, plan)) in judgements.iter_mut().zip(&*oracle.compiled) {
            if changed.as_ref().is_none_or(|changed| !changed.is_disjoint(&plan.tables)) {
                judgement.take();
            }
        }
        Self { oracle, catalog, plans, outlines, judgements, database, kinds }
    }

    /// Judges every invariant, in the configuration's order.
    pub fn check(&self) -> Vec<Checked> {
        (0..self.plans.len()).map(|index| self.checked(index, self.judge(index))).collect()
    }

    /// The tables and columns that an invariant reads of this evidence. Empty if it is faulty.
    pub fn reads(&self, invariant: &str) -> BTreeSet<(String, String)> {
        let plan = self.oracle.position(invariant).and_then(|index| self.plans[index].as_ref().ok());
        plan.map(|plan| plan.reads.clone()).unwrap_or_default()
    }

    /// Judges the invariants that read what an edit changes in a configured table, as if it had been
    /// made. The others are left out, and the edit is undone.
    ///
    /// # Errors
    ///
    /// The table was not read, or has no such row or column.
    pub fn check_with(&mut self, table: &str, edit: &Edit) -> Result<Vec<Checked>, EditError> {
        self.suppose(table, edit, None)
    }

    /// Whether an edit breaks one invariant. This is quicker, since it stops at the first offender.
    ///
    /// # Errors
    ///
    /// As for [`Loaded::check_with`].
    pub fn breaks_with(&mut self, invariant: &str, table: &str, edit: &Edit) -> Result<bool, EditError> {
        Ok(self
            .suppose(table, edit, Some(invariant))?
            .iter()
            .any(|checked| checked.judgement.breach().is_some()))
    }

    fn suppose(&mut self, table: &str, edit: &Edit, only: Option<&str>) -> Result<Vec<Checked>, EditError> {
        let refuse = |reason: String| EditError { table: table.to_owned(), reason };
        let (schema, read) = (self.catalog.get(table).and_then(|schema| Some((schema, schema.read()?))))
            .ok_or_else(|| refuse("it is no [[table]] that was read".to_owned()))?;
        let (Edit::Remove { row } | Edit::Duplicate { row } | Edit::Set { row, .. }) = edit;
        if *row >= read.rows.len() {
            return Err(refuse(format!("it has no row {row}")));
        }
        let (name, which) = (quote_name(&schema.name), format!("where {} = ?1", schema.row_number()));
        let (change, value, widened) = match edit {
            Edit::Remove { .. } => (format!("delete from {name} {which}"), None, None),
            Edit::Duplicate { .. } => {
                (format!("insert into {name} select * from {name} {which}"), None, None)
            }
            Edit::Set { column, value, .. } => {
                schema.position(column).ok_or_else(|| refuse(format!("it has no column `{column}`")))?;
                let widened = self.catalog.widened(&schema.name, column, Kinds::of(value));
                (format!("update {name} set {} = ?2 {which}", quote_name(column)), Some(value), widened)
            }
        };

        let sees_it = |index: &usize| match (edit, &self.plans[*index]) {
            (Edit::Set { column, .. }, Ok(plan)) => {
                plan.reads.iter().any(|(of, read)| *of == schema.name && read.eq_ignore_ascii_case(column))
            }
            _ => self.oracle.compiled[*index].1.tables.contains(&schema.name),
        };
        let is_wanted =
            |index: &usize| only.is_none_or(|name| *self.oracle.config.invariants()[*index].name == name);
        let readers = (0..self.plans.len()).filter(is_wanted).filter(sees_it);
        let most = if only.is_some() { 1 } else { u64::MAX };
        let rejudge = || {
            let judge = |index: usize| match (&widened, &self.plans[index]) {
                // The guards were chosen for the kinds of value that the column had.
                (Some(catalog), Ok(_)) => {
                    self.run(index, &Plan::new(&self.oracle.compiled[index].0, catalog)?, most)
                }
                (_, plan) => self.run(index, plan.as_ref().map_err(Clone::clone)?, most),
            };
            readers.map(|index| self.checked(index, judge(index))).collect()
        };
        let is_loaded = self.plans.iter().flatten().any(|plan| plan.tables.contains(&schema.name));
        let Some(database) = self.database.as_ref().ok().filter(|_| is_loaded) else { return Ok(rejudge()) };
        let row = ValueRef::Integer(database.row_number(&schema.name, *row).unwrap_or_default());
        let judged = match value {
            Some(value) => with_sqlite(value, |value| database.suppose(&change, (row, value), rejudge)),
            None => database.suppose(&change, (row,), rejudge),
        };
        judged.map_err(|error| refuse(error.to_string()))
    }

    pub(super) fn judge(&self, index: usize) -> Result<Judgement, SqlError> {
        if let Some(known) = self.judgements[index].get() {
            return Ok(known.clone());
        }
        let judgement = self.run(index, self.plans[index].as_ref().map_err(Clone::clone)?, u64::MAX)?;
        Ok(self.judgements[index].get_or_init(|| judgement).clone())
    }

    /// Stops after `most` offenders.
    fn run(&self, index: usize, plan: &Plan, most: u64) -> Result<Judgement, SqlError> {
        plan.runnable(&self.catalog)?;
        for table in &plan.tables {
            if let Some(reason) = self.catalog.get(table).and_then(|schema| schema.incomplete) {
                return Err(SqlError::evidence(format!("table {table} is incomplete: {reason}")));
            }
        }
        let rule = &self.oracle.config.invariants()[index].rule;
        let excused = || self.oracle.excused.get(index).cloned().unwrap_or_default();
        let judgement = self.tally(rule, plan, &plan.sql, most, excused())?;
        let held = matches!(judgement, Judgement::Held { .. });
        // A row that is missing from an empty table is missing whatever the columns are called.
        if held || plan.doubtful {
            plan.verified()?;
        }
        if held && plan.tables.contains("spans") {
            let without_spans = format!("with spans as (select * from main.spans where 0) {}", plan.sql);
            if matches!(self.tally(rule, plan, &without_spans, 1, excused())?, Judgement::Held { .. }) {
                return Err(SqlError::evidence(
                    "it would also hold if no span had arrived, and spans can be lost",
                )
                .help("have it require a span, as `n = 1` does and `n <= 1` does not"));
            }
        }
        Ok(judgement)
    }

    /// The rows that break an invariant now. None, if it cannot be judged.
    pub(super) fn offending(&self, index: usize) -> Excused {
        let mut excused = Excused::default();
        if let (Ok(plan), Ok(database)) = (&self.plans[index], &self.database) {
            // What is not listed is held against the app later, which errs on the safe side.
            let _ = database.each_row(&plan.sql, |row| {
                offence(row)?.into_iter().for_each(|(cells, _)| excused.add(&cells));
                Ok(ControlFlow::Continue(()))
            });
        }
        excused
    }

    fn tally(
        &self,
        rule: &Rule,
        plan: &Plan,
        sql: &str,
        mut most: u64,
        mut excused: Excused,
    ) -> Result<Judgement, SqlError> {
        let (mut subjects, mut offenders) = (0, Offenders::default());
        self.database.as_ref().map_err(Clone::clone)?.each_row(sql, |row| {
            match offence(row)? {
                Some((cells, _)) if excused.take(&cells) => return Ok(ControlFlow::Continue(())),
                Some((cells, verdict)) => {
                    offenders.add(wording::offence(rule, plan, &cells, &verdict));
                    most -= 1;
                }
                None => {}
            }
            subjects += 1;
            Ok(if most == 0 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
        })?;
        Ok(match offenders.into_breach(subjects) {
            Some(breach) => Judgement::Broken(breach),
            None if subjects == 0 => Judgement::NoSubjects,
            None => Judgement::Held { subjects },
        })
    }

    fn checked(&self, index: usize, judged: Result<Judgement, SqlError>) -> Checked {
        let invariant = &self.oracle.config.invariants()[index];
        let judgement = judged.unwrap_or_else(|error| {
            let error =
                if matches!(invariant.rule, Rule::Each { .. }) { error } else { place::in_template(error) };
            Judgement::Unjudged { reason: error.to_string(), misconfigured: error.cause == Cause::Query }
        });
        Checked { invariant: invariant.name.value.clone(), judgement }
    }
}

/// A row's cells and what `must`, its last column, made of them, unless that was true.
fn offence(row: &rusqlite::Row<'_>) -> rusqlite::Result<Option<(Vec<Value>, Value)>> {
    let width = row.as_ref().column_count().saturating_sub(1);
    let verdict = row.get_ref(width)?;
    if verdict == ValueRef::Integer(1) {
        return Ok(None);
    }
    let cells = (0..width).map(|index| row.get_ref(index).map(from_sqlite));
    Ok(Some((cells.collect::<Result<_, _>>()?, from_sqlite(verdict))))
}
