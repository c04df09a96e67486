//! Promises that tie the effects of an operation to it and to each other.
//!
//! A clean run cannot show how an app gives up. So a row that says that it was given up is excused, and so is an effect
//! that some unused table could make good.

use ordeal_core::Value;
use ordeal_core::template::text_of;
use ordeal_oracle::sql_name;
use toml::Table;

use super::effects::{self, Effect, Sample, refers};
use super::nested::{self, spoken};
use super::step::{Kind, Step};
use crate::names::{has_word, identifier, is_among, singular};
use crate::probe::Form;

const GIVEN_UP: [&str; 6] = ["failed", "cancelled", "canceled", "rejected", "expired", "refunded"];
const MAKING_GOOD: &str = "refund reversal cancellation void compensation chargeback return release";
const MOST_EFFECTS: usize = 5;

#[derive(Clone, Debug)]
pub(super) struct Promise {
    pub(super) name: String,
    pub(super) sentence: String,
    pub(super) rule: Table,
    pub(super) tables: Vec<String>,
}

impl Promise {
    pub(super) fn each(
        name: String,
        sentence: String,
        [each, must]: [String; 2],
        tables: Vec<String>,
    ) -> Self {
        let rule = Table::from_iter([("each".to_owned(), each.into()), ("must".to_owned(), must.into())]);
        Self { name, sentence, rule, tables }
    }
}

/// The effects of one operation.
pub(super) struct Tied {
    /// The value that they are tied to.
    pub(super) key: String,
    /// The operation binds or sends that value itself.
    pub(super) is_own: bool,
    effects: Vec<Effect>,
    /// The one that the operation is about.
    main: usize,
}

impl Tied {
    /// `earlier` are the steps before it in its scenario.
    pub(super) fn find(step: &Step, earlier: &[&Step], samples: &[Sample<'_>]) -> Option<Self> {
        let made_up = |step: &Step| {
            let keys = step.lets.iter().filter(|(_, it)| matches!(it.kind, Kind::Named | Kind::MadeUp));
            keys.map(|(name, _)| name.clone()).collect::<Vec<_>>()
        };
        let own = made_up(step).into_iter().chain(step.inputs.clone()).chain(step.captures.keys().cloned());
        let keys = own
            .map(|key| (key, true))
            .chain(earlier.iter().flat_map(|it| made_up(it)).map(|key| (key, false)));
        let tie = |(key, is_own): (String, bool)| {
            let values: Vec<Value> =
                samples.iter().map(|it| it.run.values.get(&key).map(Value::from)).collect::<Option<_>>()?;
            let effects = effects::reached_from(
                key.trim_end_matches(|c: char| c.is_ascii_digit() || c == '_'),
                &values,
                samples,
            );
            let rank = |it: &Effect| {
                let is_named = singular(&identifier(&it.table)).ends_with(&step.noun);
                (
                    it.form.is_log(),
                    !is_named,
                    it.is_changed,
                    it.parent.is_some(),
                    it.state.is_empty(),
                    it.rows,
                )
            };
            let main = (0..effects.len()).min_by_key(|at| rank(&effects[*at]))?;
            Some(Self { key, is_own, effects, main })
        };
        // A value that was sent is known even if the answer is lost.
        let all = keys.filter(|(key, _)| !ordeal_secrets::is_credential(key)).filter_map(tie);
        all.min_by_key(|it| (step.captures.contains_key(&it.key), std::cmp::Reverse(it.effects.len())))
    }

    /// The effect and those that lead to it, from the one that holds the key.
    fn chain(&self, mut at: usize) -> Vec<&Effect> {
        let mut chain = vec![&self.effects[at]];
        while let Some((parent, _)) = &self.effects[at].parent {
            at = *parent;
            chain.insert(0, &self.effects[at]);
        }
        chain
    }

    /// The tables of an effect's chain, joined, and the condition that ties them to the operation `o`.
    fn joined(&self, at: usize, key: &str) -> (String, String) {
        let chain = self.chain(at);
        let join = |pair: &[&Effect]| {
            let own = pair[1].parent.as_ref().map_or("", |(_, own)| own);
            format!(
                " join {} on {} = {}",
                pair[1].table,
                column(pair[1], &pair[1].column),
                like(pair[1], column(pair[0], own))
            )
        };
        (
            chain[0].table.clone() + &chain.windows(2).map(join).collect::<String>(),
            format!("{} = {}", column(chain[0], &chain[0].column), like(chain[0], format!("o.{key}"))),
        )
    }

    /// How many rows of an effect the operation `o` has, in their last state if `are_finished`.
    fn count(&self, at: usize, key: &str, are_finished: bool) -> String {
        let (effect, (tables, tie)) = (&self.effects[at], self.joined(at, key));
        let state = effect.state.iter().filter(|_| are_finished);
        let state: String =
            state.map(|(name, end)| format!(" and {} = {}", column(effect, name), literal(end))).collect();
        format!("(select count(*) from {tables} where {tie}{state})")
    }

    /// `key` is the name under which the operation has it. `idle` are the tables that no step writes.
    pub(super) fn promises(
        &self,
        step: &Step,
        key: &str,
        samples: &[Sample<'_>],
        idle: &[&str],
    ) -> Vec<Promise> {
        let (main, operation, key) = (&self.effects[self.main], &step.name, &sql_name(key));
        let tables = |effects: &[usize]| {
            effects.iter().flat_map(|at| self.chain(*at)).map(|it| it.table.clone()).collect()
        };
        let (own, is_log) = (&main.table, main.form.is_log());
        let mut promises = Vec::new();
        if !main.is_changed {
            let sentence = format!(
                "{own} has {} for each acknowledged {operation}{}",
                rows_text(main),
                if is_log { "" } else { ", and never more" }
            );
            let each = format!(
                "select o.{key}, o.outcome, {} as found\nfrom {operation} o where o.{key} is not null",
                self.count(self.main, key, false)
            );
            let must = format!("{} or (found = 0 and outcome <> 'ok')", is_found(main));
            let mut kept =
                Promise::each(format!("{operation}_is_kept"), sentence, [each, must], tables(&[self.main]));
            let is_plain = !is_log && !main.is_cast && !main.column.contains(nested::ARROW);
            if is_plain && main.parent.is_none() && main.rows == 1 {
                let columns =
                    vec![format!("{operation}.{}", key.trim_matches('"')), format!("{own}.{}", main.column)];
                kept.rule = Table::from_iter([("acknowledged".to_owned(), columns.into())]);
            }
            promises.push(kept);
        }
        let mut was_given_up = false;
        if let Some((name, end)) = main.state.first().filter(|_| !is_log) {
            let text = text_of(&end.into());
            was_given_up = GIVEN_UP.contains(&text.to_lowercase().as_str());
            let is_answered = samples.iter().all(|it| it.run.answer.body.contains(&format!("\"{text}\"")));
            let (joined, tie) = self.joined(self.main, key);
            let each = format!(
                "select o.{key}, o.outcome, {} as reached\nfrom {joined} join {operation} o on {tie}",
                column(main, name)
            );
            let mut must = format!("reached = {}", literal(end));
            let mut sentence = format!("After {operation}, {own}.{} ends as {text}", spoken(name));
            if main.is_changed {
                must += " or outcome <> 'ok'";
            } else if matches!(end, Value::Text(_)) {
                must += &format!(" or lower(reached) in ('{}')", GIVEN_UP.join("', '"));
                must += if is_answered { " and outcome <> 'ok'" } else { "" };
                sentence +=
                    if is_answered { ", unless it fails and is given up" } else { ", unless it is given up" };
            }
            promises.push(Promise::each(
                format!("{operation}_finishes"),
                sentence,
                [each, must],
                tables(&[self.main]),
            ));
        }

        let may_be_made_good = idle.iter().any(|table| has_word(MAKING_GOOD, table));
        let others = (0..self.effects.len()).filter(|at| *at != self.main && !was_given_up);
        // What the main row refers to is made before it, and does no harm alone.
        let is_prepared = |it: &Effect| {
            let is_parent = self.chain(self.main).iter().any(|link| std::ptr::eq(*link, it));
            let is_referred_to =
                it.parent.as_ref().is_some_and(|(_, own)| refers(own, (&it.table, &it.column)));
            !it.is_changed && (is_parent || is_referred_to) || !self.is_own && it.parent.is_none()
        };
        for at in others.filter(|at| !is_prepared(&self.effects[*at])).take(MOST_EFFECTS) {
            let (effect, both) = (&self.effects[at], tables(&[self.main, at]));
            let [of_main, of_other] = [self.main, at].map(|it| self.count(it, key, true));
            let query = |found: &str, given: &str| {
                format!("select o.{key}, {found} as found\nfrom {operation} o where {given} > 0")
            };
            let [subject, object] = [main, effect].map(described);
            let sentence =
                format!("Each {operation} that is in {subject} has {} in {object}", rows_text(effect));
            let (other, must) = (&effect.table, is_found(effect));
            promises.push(Promise::each(
                format!("{own}_have_{other}"),
                sentence,
                [query(&of_other, &of_main), must],
                both,
            ));
            // An event or an entry in an index stays, whatever becomes of its subject.
            let stays = effect.form.is_log() || effect.form == Form::Items;
            // Otherwise the join alone would make it true.
            let can_fail = effect.parent.is_none() || !main.state.is_empty() && !stays;
            if can_fail && !may_be_made_good && !is_among("outbox inbox", &singular(other)) {
                let (subject, of_main) = match stays {
                    true => (own.clone(), self.count(self.main, key, false)),
                    false => (subject, of_main),
                };
                let sentence = format!("Each {operation} that is in {object} is in {subject}");
                let rule = [query(&of_main, &of_other), "found > 0".to_owned()];
                promises.push(Promise::each(
                    format!("{other}_have_{own}"),
                    sentence,
                    rule,
                    tables(&[self.main, at]),
                ));
            }
        }
        promises
    }
}

fn column(effect: &Effect, name: &str) -> String {
    nested::sql(&effect.table, name)
}

/// A value, as the effect's column holds it.
fn like(effect: &Effect, value: String) -> String {
    if effect.is_cast { format!("cast({value} as text)") } else { value }
}

fn is_found(effect: &Effect) -> String {
    format!("found {} {}", if effect.form.is_log() { ">=" } else { "=" }, effect.rows)
}

pub(super) fn literal(value: &Value) -> String {
    match value {
        Value::Text(text) => format!("'{}'", text.replace('\'', "''")),
        Value::Bool(flag) => u8::from(*flag).to_string(),
        other => other.to_string(),
    }
}

fn rows_text(effect: &Effect) -> String {
    let rows = if effect.rows == 1 { "one row".to_owned() } else { format!("{} rows", effect.rows) };
    if effect.form.is_log() { format!("at least {rows}") } else { rows }
}

fn described(effect: &Effect) -> String {
    let state: Vec<String> =
        effect.state.iter().map(|(name, end)| format!("{} {end}", spoken(name))).collect();
    if state.is_empty() {
        effect.table.clone()
    } else {
        format!("{} with {}", effect.table, state.join(" and "))
    }
}
