//! Finds an invariant that would catch a wrong row. Each is tried before it is offered: it must hold on
//! the control, must not break on the trials that passed, and must break on the mutant.

use std::collections::BTreeSet;
use std::sync::OnceLock;

use ordeal_core::config::DraftSection;
use ordeal_core::evidence::{Evidence, PackedTable};
use ordeal_core::{Config, Mutant, MutantStatus, Table, Value};

use super::control::Control;
use super::state::is_number;
use super::toml_text;
use crate::{Edit, Judgement, Oracle, sql_name};

/// A column with more values than this is no set of states.
const MOST_STATES: usize = 6;
const MOST_TRIED: usize = 40;

/// What is wrong with a table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Wrong<'a> {
    Lost,
    Duplicated,
    Value(&'a str),
}

/// Suggests the check that would catch a mutant.
pub struct Adviser<'a> {
    control: &'a Control,
    under_faults: &'a Evidence,
    /// The configured tables, after the views of the operations that write.
    relations: OnceLock<Vec<Relation>>,
}

struct Relation {
    name: String,
    is_operation: bool,
    columns: Vec<Column>,
}

struct Column {
    name: String,
    values: BTreeSet<String>,
    is_distinct: bool,
    is_numeric: bool,
}

/// An invariant without its heading.
struct Draft {
    name: String,
    promise: String,
    rule: Vec<(&'static str, toml::Value)>,
    /// It spans stores, or a store and an answer, so it may take time to come true.
    is_eventual: bool,
}

impl<'a> Adviser<'a> {
    /// A suggestion has to hold on the control, and on what was seen under faults.
    pub fn new(control: &'a Control, under_faults: &'a Evidence) -> Self {
        Self { control, under_faults, relations: OnceLock::new() }
    }

    fn relations(&self) -> &[Relation] {
        self.relations.get_or_init(|| Self::survey(self.control))
    }

    fn survey(control: &Control) -> Vec<Relation> {
        let evidence = &control.evidence;
        let view = |operation: &ordeal_core::config::Operation| {
            let columns: Vec<String> = operation.value_names().into_iter().map(str::to_owned).collect();
            let rows = evidence.history.iter().filter(|row| row.operation == *operation.name);
            let rows = rows.map(|row| {
                columns.iter().map(|it| row.values.get(it).map_or(Value::Null, Value::from)).collect()
            });
            let rows = rows.collect();
            Relation::new(&Table::new(&operation.name.value, columns, rows), true)
        };
        let views = control.config().operations().iter().filter(|it| !it.read_only && !it.setup).map(view);
        let tables = excerpts(evidence).map(|table| Relation::new(&table, false));
        views.chain(tables).collect()
    }

    /// Gives a survivor its suggestion.
    pub(super) fn advise(
        &self,
        mutant: Mutant,
        table: &PackedTable,
        wrong: Wrong<'_>,
        edits: &[Edit],
    ) -> Mutant {
        if mutant.status != MutantStatus::Survived {
            return mutant;
        }
        let catches = |oracle: &Oracle| self.catches_edits(oracle, &table.name, edits);
        let suggestion = self.first_that(self.drafts(&table.name, wrong), &catches);
        let none = "no simple invariant that held in every trial would catch it; write one, or exclude it";
        let detail = suggestion.is_none().then(|| none.to_owned());
        mutant.advised(suggestion, detail)
    }

    /// An invariant that ties a column to a value elsewhere, if the evidence bears one out.
    pub(super) fn relation(&self, table: &PackedTable, column: &str, edits: &[Edit]) -> Option<String> {
        let own = self.relations().iter().find(|it| !it.is_operation && it.name == table.name)?;
        let column = own.columns.iter().find(|it| it.name == column && it.values.len() > 1)?;
        let drafts = self.ties(own, column).into_iter().chain(self.sums(own, column).into_iter().skip(1));
        self.first_that(drafts.collect(), &|oracle| self.catches_edits(oracle, &table.name, edits))
    }

    /// An invariant that breaks on evidence in which these tables differ from the control's.
    pub fn for_evidence(&self, tables: &[String], mutated: &Evidence) -> Option<String> {
        let of_table = |relation: &Relation| {
            let values = relation.columns.iter().map(|column| Wrong::Value(&column.name));
            let wrongs: Vec<Wrong<'_>> = [Wrong::Lost, Wrong::Duplicated].into_iter().chain(values).collect();
            wrongs.into_iter().flat_map(|wrong| self.drafts(&relation.name, wrong)).collect::<Vec<_>>()
        };
        let changed = self.relations().iter().filter(|it| !it.is_operation && tables.contains(&it.name));
        self.first_that(changed.flat_map(of_table).collect(), &|oracle| is_broken(oracle, mutated))
    }

    fn catches_edits(&self, oracle: &Oracle, table: &str, edits: &[Edit]) -> bool {
        let mut loaded = oracle.load(&self.control.evidence);
        edits.iter().all(|edit| {
            loaded
                .check_with(table, edit)
                .is_ok_and(|checked| checked.iter().any(|it| it.judgement.breach().is_some()))
        })
    }

    fn first_that(&self, drafts: Vec<Draft>, catches: &dyn Fn(&Oracle) -> bool) -> Option<String> {
        let config = self.control.config();
        drafts.into_iter().take(MOST_TRIED).map(|draft| draft.text(config)).find(|text| {
            let Ok(extended) = Config::parse("", &format!("{}\n{text}\n", config.source().text)) else {
                return false;
            };
            let is_new =
                |it: &Config| it.invariants().iter().all(|own| config.invariant(&own.name).is_none());
            let extended = extended.with_valid_invariants(is_new);
            Oracle::new(&extended).is_ok_and(|oracle| {
                let holds = oracle
                    .check(&self.control.evidence)
                    .iter()
                    .all(|it| matches!(it.judgement, Judgement::Held { .. }));
                holds && catches(&oracle) && !is_broken(&oracle, self.under_faults)
            })
        })
    }

    fn drafts(&self, table: &str, wrong: Wrong<'_>) -> Vec<Draft> {
        let Some(own) = self.relations().iter().find(|it| !it.is_operation && it.name == table) else {
            return Vec::new();
        };
        let keys = own.columns.iter().filter(|column| column.is_distinct && column.values.len() > 1);
        let sums = || own.columns.iter().flat_map(|column| self.sums(own, column));
        let stored =
            self.joins(own).into_iter().map(|(key, other, other_key)| stored(own, key, other, other_key));
        match wrong {
            Wrong::Lost => stored.chain(sums()).chain(self.count(own)).collect(),
            Wrong::Duplicated => {
                keys.map(|key| unique(own, key)).chain(stored).chain(sums()).chain(self.count(own)).collect()
            }
            Wrong::Value(name) => {
                let Some(column) = own.columns.iter().find(|column| column.name == name) else {
                    return Vec::new();
                };
                self.ties(own, column)
                    .into_iter()
                    .chain(self.sums(own, column))
                    .chain(self.states(own, column))
                    .collect()
            }
        }
    }

    /// Pairs of columns that hold the same keys.
    fn joins<'s>(&'s self, own: &'s Relation) -> Vec<(&'s Column, &'s Relation, &'s Column)> {
        let mut joins = Vec::new();
        for other in self.relations().iter().filter(|other| other.name != own.name) {
            for (key, other_key) in
                own.columns.iter().flat_map(|key| other.columns.iter().map(move |it| (key, it)))
            {
                if other_key.is_distinct && key.values.len() > 1 && key.is_alike(other_key) {
                    joins.push((key, other, other_key));
                }
            }
        }
        // Small numbers match by chance, so text comes first.
        joins.sort_by_key(|(key, ..)| key.is_numeric);
        joins
    }

    /// The column is a key that is kept elsewhere too, or equals a column of the row with the same key.
    fn ties(&self, own: &Relation, column: &Column) -> Vec<Draft> {
        let mut drafts = Vec::new();
        for (key, other, other_key) in self.joins(own) {
            if key.name == column.name {
                drafts.push(stored(own, key, other, other_key));
                continue;
            }
            for mirror in other.columns.iter().filter(|it| it.name != other_key.name && it.is_alike(column)) {
                let (table, name) = (&own.name, &column.name);
                let acknowledged = if other.is_operation { " where b.outcome = 'ok'" } else { "" };
                let [a, a_key, stored, b, b_key, expected] =
                    [table, &key.name, name, &other.name, &other_key.name, &mirror.name]
                        .map(|it| sql_name(it));
                let each = format!(
                    "select a.{a_key}, a.{stored} as stored, b.{expected} as expected \
                     from {a} a join {b} b on b.{b_key} = a.{a_key}{acknowledged}"
                );
                drafts.push(Draft {
                    name: format!("{table}_{name}_matches_{}", other.name),
                    promise: format!("{table}.{name} equals {}.{}", other.name, mirror.name),
                    rule: vec![("each", each.into()), ("must", "stored = expected".into())],
                    is_eventual: true,
                });
            }
        }
        drafts
    }

    /// The column's sum is constant: alone, which comes first, or together with another.
    fn sums(&self, own: &Relation, column: &Column) -> Vec<Draft> {
        let tables = self.relations().iter().filter(|other| !other.is_operation);
        let others = tables
            .flat_map(|other| other.columns.iter().filter(|it| it.is_numeric).map(move |it| (other, it)));
        let this = format!("{}.{}", own.name, column.name);
        let others =
            others.map(|(other, it)| format!("{}.{}", other.name, it.name)).filter(|other| *other != this);
        let lists = [vec![this.clone()]].into_iter().chain(others.map(|other| vec![this.clone(), other]));
        let draft = |list: Vec<String>| Draft {
            name: format!("{}_{}_is_conserved", own.name, column.name),
            promise: format!("The sum of {} never changes", list.join(" and ")),
            rule: vec![("conserved", list.into())],
            is_eventual: true,
        };
        lists.filter(|_| column.is_numeric).map(draft).collect()
    }

    fn count(&self, own: &Relation) -> Option<Draft> {
        let table = &own.name;
        let (now, before) = (sql_name(table), sql_name(&format!("{table}_before")));
        let each = format!("select count(*) as now, (select count(*) from {before}) as at_first from {now}");
        Some(Draft {
            name: format!("{table}_keeps_its_rows"),
            promise: format!("{table} neither gains nor loses a row"),
            rule: vec![("each", each.into()), ("must", "now = at_first".into())],
            is_eventual: false,
        })
    }

    /// The column holds one of the few values that it was ever seen to hold.
    fn states(&self, own: &Relation, column: &Column) -> Option<Draft> {
        let under_faults = excerpts(self.under_faults).filter(|table| table.name == own.name);
        let later = under_faults
            .flat_map(|table| Relation::new(&table, false).columns)
            .filter(|it| it.name == column.name);
        let values: BTreeSet<String> =
            later.flat_map(|it| it.values).chain(column.values.iter().cloned()).collect();
        let (table, name) = (&own.name, &column.name);
        let is_state =
            values.len() <= MOST_STATES && (values.len() == 1 || !column.is_distinct && !column.is_numeric);
        is_state.then(|| Draft {
            name: format!("{table}_{name}_is_valid"),
            promise: format!("{table}.{name} holds a known value"),
            rule: vec![
                ("each", format!("select * from {}", sql_name(table)).into()),
                (
                    "must",
                    format!("{} in ({})", sql_name(name), values.into_iter().collect::<Vec<_>>().join(", "))
                        .into(),
                ),
            ],
            is_eventual: true,
        })
    }
}

/// A part of a large table is enough to guess from, since each guess is tried on the whole.
fn excerpts(evidence: &Evidence) -> impl Iterator<Item = Table> {
    let before = |name: &str| evidence.before.iter().flatten().find(|it| it.name == name);
    evidence.tables.iter().flatten().map(move |table| table.excerpt(before(&table.name)))
}

fn is_broken(oracle: &Oracle, evidence: &Evidence) -> bool {
    oracle.check(evidence).iter().any(|checked| checked.judgement.breach().is_some())
}

fn unique(own: &Relation, key: &Column) -> Draft {
    Draft {
        name: format!("{}_{}_is_unique", own.name, key.name),
        promise: format!("No two rows of {} have the same {}", own.name, key.name),
        rule: vec![("unique", format!("{}.{}", own.name, key.name).into())],
        is_eventual: false,
    }
}

/// Every key of `other` is in the table.
fn stored(own: &Relation, key: &Column, other: &Relation, other_key: &Column) -> Draft {
    let columns = vec![format!("{}.{}", other.name, other_key.name), format!("{}.{}", own.name, key.name)];
    let (template, which) =
        if other.is_operation { ("acknowledged", "acknowledged") } else { ("included", "row of") };
    Draft {
        name: format!("{}_{}_is_in_{}", other.name, other_key.name, own.name),
        promise: format!("Every {which} {} has its row in {}", other.name, own.name),
        rule: vec![(template, columns.into())],
        is_eventual: true,
    }
}

impl Draft {
    fn text(self, config: &Config) -> String {
        let is_taken = |name: &String| config.invariant(name).is_some();
        let numbered = (2..).map(|number| format!("{}_{number}", self.name));
        let name =
            [self.name.clone()].into_iter().chain(numbered).find(|name| !is_taken(name)).unwrap_or_default();
        let within = self.is_eventual.then(|| ("within", toml_text::duration(config.app().recover_within)));
        let section = DraftSection::repeated("invariant").with("name", name).with("promise", self.promise);
        section.with_all(self.rule).with_all(within).to_string().trim_end().to_owned()
    }
}

impl Relation {
    fn new(table: &Table, is_operation: bool) -> Self {
        let column = |(index, name): (usize, &String)| {
            let cells =
                || table.rows.iter().filter_map(|row| row.get(index)).filter(|cell| **cell != Value::Null);
            let values: BTreeSet<String> = cells().map(literal).collect();
            let is_numeric = !values.is_empty() && cells().all(is_number);
            Column { name: name.clone(), is_distinct: values.len() == table.rows.len(), is_numeric, values }
        };
        Self {
            name: table.name.clone(),
            is_operation,
            columns: table.columns.iter().enumerate().map(column).collect(),
        }
    }
}

impl Column {
    fn is_alike(&self, other: &Self) -> bool {
        let (few, many) = if self.values.len() <= other.values.len() { (self, other) } else { (other, self) };
        !few.values.is_empty() && few.values.is_subset(&many.values)
    }
}

/// The value as SQL writes it.
fn literal(value: &Value) -> String {
    match value {
        Value::Text(text) | Value::Json(text) => format!("'{}'", text.replace('\'', "''")),
        Value::Decimal(text) if text.contains('.') => {
            text.trim_end_matches('0').trim_end_matches('.').to_owned()
        }
        other => other.to_string(),
    }
}
