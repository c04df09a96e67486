//! Keeps the stand-ins in a stored trace from changing a verdict.

use std::collections::{BTreeSet, HashSet};

use ordeal_core::config::{Column, Rule};
use ordeal_core::template::text_of;
use ordeal_core::{Config, Failure, Value};
use ordeal_oracle::judge::{Assessment, Judged, Rules};
use ordeal_secrets::is_stand_in;
use ordeal_trace::{Event, Trace};

/// What masking has done to a trace.
#[derive(Default)]
pub(super) struct Masking {
    /// The properties that mean what they meant in the run, which judged them on the true values.
    unchanged: HashSet<String>,
    /// The tables and columns that hold stand-ins, in lower case.
    columns: BTreeSet<(String, String)>,
}

impl Masking {
    /// `then` are the rules that the trace was made with.
    pub(super) fn of(trace: &Trace, now: &Rules, then: Option<&Rules>) -> Self {
        let (mut columns, mut has_verdicts) = (BTreeSet::new(), false);
        let mut add = |table: &str, name: &str| columns.insert((table.to_lowercase(), name.to_lowercase()));
        for entry in &trace.entries {
            match &entry.event {
                Event::Read { tables, .. } => {
                    for change in tables.iter().flatten() {
                        let cells = change.rows.iter().flat_map(|row| change.columns.iter().zip(row));
                        for (name, _) in cells.filter(|(_, cell)| holds_stand_in(cell)) {
                            add(&change.name, name);
                        }
                    }
                }
                Event::Performed(row) => {
                    for (name, _) in row.values.iter().filter(|(_, value)| is_stand_in(&text_of(value))) {
                        add(&row.operation, name);
                    }
                }
                Event::TrialEnded { held, .. } => has_verdicts |= held.is_some(),
                _ => {}
            }
        }
        let Some(then) = then.filter(|_| has_verdicts && (trace.is_masked() || !columns.is_empty())) else {
            return Self { columns, ..Self::default() };
        };
        let checks = now.config.operations().iter().flat_map(|operation| operation.all_properties());
        let properties = now.config.invariants().iter().map(|it| it.name.value.clone()).chain(checks);
        let is_unchanged = |name: &String| {
            then.meaning(name).zip(now.meaning(name)).is_some_and(|(masked, plain)| fits(&masked, &plain))
        };
        Self { unchanged: properties.filter(is_unchanged).collect(), columns }
    }

    /// Whether the run's own verdicts stand for every invariant.
    pub(super) fn decides_invariants(&self, config: &Config) -> bool {
        config.invariants().iter().all(|it| self.unchanged.contains(&it.name.value))
    }

    /// Replaces what was concluded from stand-ins. `failures` and `held` are the run's own verdicts on the trial.
    pub(super) fn correct(
        &self,
        config: &Config,
        judged: &mut Judged,
        failures: &[Failure],
        held: &[String],
    ) {
        let corrected = |(property, own): (&String, &Assessment)| {
            let invariant = config.invariant(property);
            let broken = failures.iter().find(|failure| failure.property == *property);
            let assessment = match (own, broken) {
                _ if !self.unchanged.contains(property) => {
                    let hidden = match (invariant, own) {
                        (Some(invariant), _) => self.hidden_from(&invariant.rule),
                        (None, Assessment::Broken(failure)) => {
                            is_compared_with_stand_in(failure).then_some("its value")
                        }
                        (None, _) => None,
                    };
                    let reason = |it| format!("the trace holds {it} only masked; run explore again");
                    hidden.map_or_else(|| own.clone(), |it| Assessment::Unreadable(reason(it)))
                }
                // A body that was too long to be stored.
                (Assessment::Unreadable(_), _) if invariant.is_none() => own.clone(),
                (_, Some(failure)) => Assessment::Broken(failure.clone().into()),
                _ if held.contains(property) => Assessment::Held,
                (Assessment::Held | Assessment::Broken(_), _) => {
                    Assessment::Inapplicable("the run did not judge it".to_owned())
                }
                _ => own.clone(),
            };
            (property.clone(), assessment)
        };
        judged.assessments = judged.assessments.iter().map(corrected).collect();
    }

    /// A masked column of which a rule needs more than to know which of its values are equal.
    fn hidden_from<'a>(&'a self, rule: &'a Rule) -> Option<&'a str> {
        let masked = |column: &&Column| {
            let table = column.table.to_lowercase();
            let table = table.strip_suffix("_before").unwrap_or(&table).to_owned();
            self.columns.contains(&(table, column.column.to_lowercase()))
        };
        match rule {
            Rule::Unique(_) => None,
            Rule::Conserved { columns, .. } => {
                columns.iter().map(|it| &it.value).find(masked).map(|it| &*it.column)
            }
            // A short secret is masked under a credential's name, and not under another.
            Rule::Agree { columns, .. } | Rule::Included(columns) | Rule::Acknowledged(columns) => {
                match columns.iter().map(|it| &it.value).filter(masked).collect::<Vec<_>>()[..] {
                    [only] => Some(&only.column),
                    _ => None,
                }
            }
            Rule::Each { each, must } => {
                let sql = format!("{} ; {}", each.value, must.value).to_lowercase();
                let tokens = tokens(&sql);
                let is_read =
                    |table: &str| tokens.iter().any(|it| it.strip_suffix("_before").unwrap_or(it) == table);
                let mut read = self.columns.iter().filter(|(table, _)| is_read(table));
                read.find(|(_, column)| looks_into(&tokens, column)).map(|(_, column)| column.as_str())
            }
        }
    }
}

fn holds_stand_in(cell: &Value) -> bool {
    match cell {
        Value::Text(text) | Value::Decimal(text) => is_stand_in(text),
        Value::Bytes(bytes) => str::from_utf8(bytes).is_ok_and(is_stand_in),
        Value::Integer(whole) => *whole > 999_999_000_000 && is_stand_in(&whole.to_string()),
        _ => false,
    }
}

fn is_compared_with_stand_in(failure: &Failure) -> bool {
    is_stand_in(failure.actual.trim_matches('"')) != is_stand_in(failure.expected.trim_matches('"'))
}

/// Whether a text could be the masked one, with any value in the place of each stand-in.
fn fits(masked: &str, plain: &str) -> bool {
    let mut parts = masked.split("REDACTED_");
    let Some(mut rest) = plain.strip_prefix(parts.next().unwrap_or_default()) else { return false };
    for part in parts.map(|part| part.trim_start_matches(|it: char| it.is_ascii_digit())) {
        // A secret stays within its string.
        let Some((_, after)) = rest.split_once(part).filter(|(secret, _)| !secret.contains("\",\"")) else {
            return false;
        };
        rest = after;
    }
    rest.is_empty()
}

/// The words and signs of some SQL. A qualified name is its last part, and a literal is `'`.
fn tokens(sql: &str) -> Vec<&str> {
    let mut tokens = Vec::new();
    for (index, code) in sql.split('\'').enumerate() {
        let mut rest = if index % 2 == 1 { "'" } else { code };
        while let Some(first) = rest.chars().next() {
            let is_word = |it: char| it.is_alphanumeric() || it == '_';
            let end = if is_word(first) {
                rest.find(|it| !is_word(it)).unwrap_or(rest.len())
            } else {
                first.len_utf8()
            };
            match &rest[..end] {
                "." => drop(tokens.pop()),
                _ if first.is_whitespace() || "\"`".contains(first) => {}
                token => tokens.push(token),
            }
            rest = &rest[end..];
        }
    }
    tokens
}

/// Whether SQL does more with a column than to select, group, count or join by it, or to test it for NULL.
fn looks_into(tokens: &[&str], column: &str) -> bool {
    let at = |index: Option<usize>| index.and_then(|it| tokens.get(it)).copied().unwrap_or(";");
    let is_among = |list: &str, token: &str| list.split(' ').any(|it| it == token);
    let is_literal = |token: &str| token == "'" || token.starts_with(|it: char| it.is_ascii_digit());
    (0..tokens.len()).filter(|index| tokens[*index] == column).any(|index| {
        let [earlier, before] = [2, 1].map(|back| at(index.checked_sub(back)));
        let [after, next, last] = [1, 2, 3].map(|ahead| at(Some(index + ahead)));
        let is_argument =
            before == "(" && !is_among("count using in on and or where not select ( ;", earlier);
        let is_unequal = matches!((after, next), ("<", ">") | ("!", "="));
        let is_other_side = matches!((earlier, before), ("<", ">") | ("!", "="));
        let compared = if is_unequal { last } else { next };
        is_argument
            || (after == "=" || is_unequal) && is_literal(compared)
            || before == "=" && is_literal(earlier)
            || is_among("like glob regexp match between < > | + - * / %", after) && !is_unequal
            || is_among("like glob < > | + - /", before) && !is_other_side
            || after == "not" && next != "null" && next != "in"
            || after == "in" && is_literal(last)
            || after == "as"
                && next != column
                && looks_into(tokens.get(index + 3..).unwrap_or_default(), next)
    })
}
