//! `[[invariant]]`: what must be true of the evidence.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Located;
use super::column::Column;
use super::parse::format::{Name, Wait};
use super::parse::invariant::{RuleKeys, unread_rule};

/// One business promise.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
pub struct Invariant {
    /// Its name, which is also its property's name.
    #[serde(with = "Name")]
    pub name: Located<String>,
    /// The promise in your own words.
    pub promise: Option<String>,
    /// How it is checked.
    #[serde(skip, default = "unread_rule")]
    #[schemars(!skip, flatten, with = "RuleKeys")]
    pub rule: Rule,
    /// How long it may take to become true. Without it, it must hold once the app has settled.
    #[serde(default, with = "Wait")]
    pub within: Option<Duration>,
}

/// How an invariant is checked. Every template compiles to `each` and `must`.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Rule {
    /// `each` selects the subjects, and `must` has to be true of every one.
    Each {
        /// A query.
        each: Located<String>,
        /// An expression over the query's columns.
        must: Located<String>,
    },
    /// `unique = "charges.order_id"`, or a list of columns of one table: no value occurs twice.
    Unique(Vec<Located<Column>>),
    /// `agree = ["orders.state", "payments.state"]` with `by = "order_id"` (or one key column for
    /// each table): every key is in both tables, with equal values.
    Agree {
        /// The two columns to compare.
        columns: [Located<Column>; 2],
        /// The key column of each table.
        by: [Located<String>; 2],
    },
    /// `conserved = "accounts.balance"`, or a list: the columns' sum is what it was before the
    /// first pass, or `total` if that is given.
    Conserved {
        /// The columns to add up.
        columns: Vec<Located<Column>>,
        /// The sum, as a decimal.
        total: Option<String>,
    },
    /// `included = ["charges.order_id", "orders.id"]`: every value of the first is in the second.
    Included([Located<Column>; 2]),
    /// `acknowledged = ["place_order.ref", "orders.ref"]`: an operation's value is in the table
    /// once if its outcome was ok, at most once if unknown, and never if it failed.
    Acknowledged([Located<Column>; 2]),
}
