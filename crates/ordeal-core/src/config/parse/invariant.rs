//! The keys of `[[invariant]]` that make its rule.

use schemars::JsonSchema;
use serde::Deserialize;

use super::convert::written_as;
use super::format::Quantity;
use super::section::{Read, Section, keys};
use crate::config::{Column, Invariant, Located, Rule};

const RULES: [(&str, &[&str]); 6] = [
    ("each", &["must"]),
    ("unique", &[]),
    ("agree", &["by"]),
    ("conserved", &["total"]),
    ("included", &[]),
    ("acknowledged", &[]),
];

#[derive(Deserialize, JsonSchema)]
pub(in crate::config) struct RuleKeys {
    /// A query that selects the subjects.
    each: Option<Located<String>>,
    /// "table.column", or several columns of one table: no value occurs twice.
    #[schemars(length(min = 1))]
    unique: Option<Vec<Located<Column>>>,
    /// Two columns that are equal for each key of `by`, such as ["orders.state", "payments.state"].
    agree: Option<[Located<Column>; 2]>,
    /// Columns whose sum never changes, such as "accounts.balance".
    #[schemars(length(min = 1))]
    conserved: Option<Vec<Located<Column>>>,
    /// Every value of the first column is in the second, as in ["charges.order_id", "orders.id"].
    included: Option<[Located<Column>; 2]>,
    /// An operation's value, and the column that holds it once if it was acknowledged, such as
    /// ["place_order.ref", "orders.ref"].
    acknowledged: Option<[Located<Column>; 2]>,
    /// What has to be true of each subject.
    must: Option<Located<String>>,
    /// The key column of `agree`, or one for each table.
    #[serde(default)]
    #[schemars(length(min = 1, max = 2))]
    by: Vec<Located<String>>,
    /// The sum of `conserved`.
    total: Option<Decimal>,
}

written_as!(Decimal(String), |number: Quantity| {
    let is_whole = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    match number.0.strip_prefix('-').unwrap_or(&number.0).splitn(2, '.').all(is_whole) {
        true => Ok(number.0),
        false => Err("expected a number such as 1000 or \"99.50\"".to_owned()),
    }
});

/// Holds the place of the rule until [`invariant`] has read it.
pub(in crate::config) fn unread_rule() -> Rule {
    Rule::Unique(Vec::new())
}

pub(super) fn invariant(section: &Section<'_>) -> Read<Invariant> {
    let it: RuleKeys = keys(section)?;
    section.one_form(&RULES)?;
    let rule = if let Some(each) = it.each {
        Rule::Each { each, must: it.must.ok_or_else(|| section.needs("must"))? }
    } else if let Some(columns) = it.unique {
        if columns.iter().any(|column| column.table != columns[0].table) {
            return Err(section.problem_at("unique", "these columns must belong to one table"));
        }
        Rule::Unique(columns)
    } else if let Some(columns) = it.agree {
        let (first, last) = it.by.first().zip(it.by.last()).ok_or_else(|| section.needs("by"))?;
        Rule::Agree { columns, by: [first.clone(), last.clone()] }
    } else if let Some(columns) = it.conserved {
        Rule::Conserved { columns, total: it.total.map(|total| total.0) }
    } else if let Some(columns) = it.included {
        Rule::Included(columns)
    } else {
        Rule::Acknowledged(it.acknowledged.ok_or_else(|| section.needs("acknowledged"))?)
    };
    Ok(Invariant { rule, ..keys(section)? })
}
