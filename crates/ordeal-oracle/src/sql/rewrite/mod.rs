//! Rewrites a query so that its arithmetic is exact and its comparisons cannot mix sorts.
//!
//! The walk works out which [`Kinds`] each expression can have, from the values that the columns
//! really hold. A comparison of two certain kinds is checked here and left as it is, so a join
//! keeps its index, and a mismatch is found although the join would never bring the two values
//! together. An uncertain side is wrapped in a function that checks each value as it passes.

mod call;
mod compare;
mod expr;
mod functions;
mod precedence;
mod query;
mod scope;

use std::collections::BTreeSet;

use sqlparser::ast::{Expr, Ident};

use self::scope::{Guess, Relation, Scope, Unresolved};
use super::catalog::{Catalog, ColumnName};
use super::error::{Part, SqlError};
use super::kinds::Kinds;
pub(super) use functions::is_allowed;

type Rewritten<T = ()> = Result<T, SqlError>;

pub(super) struct Rewriter<'c> {
    catalog: &'c Catalog<'c>,
    /// One for each enclosing `select`, innermost last.
    scopes: Vec<Scope>,
    /// What the enclosing `with` clauses define, innermost last.
    common_tables: Vec<(String, Relation)>,
    guesses: Vec<Guess>,
    /// Numbers sources and the places where values are matched.
    counter: usize,
    /// The half of an invariant that is being rewritten.
    part: Part,
    notes: Notes,
}

/// What the walk learnt of a query.
#[derive(Default)]
pub(super) struct Notes {
    pub(super) tables: BTreeSet<String>,
    /// Columns that `using` and `natural` compare, of which SQLite's authorizer is not told.
    pub(super) using: BTreeSet<ColumnName>,
    pub(super) join_keys: BTreeSet<ColumnName>,
    pub(super) guessed: BTreeSet<ColumnName>,
    pub(super) doubtful: bool,
    pub(super) unresolved: Vec<Unresolved>,
    /// Texts that have to be the names of services, and where each is.
    pub(super) services: Vec<(String, Part)>,
    /// `must` names a column or a table.
    pub(super) must_reads: bool,
}

/// What is known of an expression's value.
#[derive(Clone, Debug, Default)]
struct Typed {
    kinds: Kinds,
    /// The column of evidence that it is a copy of.
    origin: Option<ColumnName>,
    /// The source in a `from` that it is a column of, and its name there.
    source: Option<(usize, String)>,
}

impl From<Kinds> for Typed {
    fn from(kinds: Kinds) -> Self {
        Self { kinds, ..Self::default() }
    }
}

impl<'c> Rewriter<'c> {
    pub(super) fn new(catalog: &'c Catalog<'c>) -> Self {
        Self {
            catalog,
            scopes: Vec::new(),
            common_tables: Vec::new(),
            guesses: Vec::new(),
            counter: 0,
            part: Part::Each,
            notes: Notes::default(),
        }
    }

    /// Rewrites `must`. For each column of the subjects: its origin, and whether `must` names it.
    pub(super) fn condition(
        &mut self,
        subjects: Relation,
        must: &mut Expr,
    ) -> Rewritten<Vec<(Option<ColumnName>, bool)>> {
        self.part = Part::Must;
        self.scopes.push(Scope::default());
        self.add_source(String::new(), subjects);
        self.expr(must)?;
        let fields = self.scope().sources.iter().flat_map(|source| &source.relation.fields);
        Ok(fields.map(|field| (field.typed.origin.clone(), field.used)).collect())
    }

    pub(super) fn finish(mut self) -> Notes {
        self.settle_guesses();
        self.notes
    }

    fn note_read(&mut self) {
        self.notes.must_reads |= self.part == Part::Must;
    }

    fn next_number(&mut self) -> usize {
        self.counter += 1;
        self.counter
    }
}

/// Finished SQL as a node of the tree: an unquoted name is printed as it is.
fn raw(sql: String) -> Expr {
    Expr::Identifier(Ident::new(sql))
}

/// Passes an expression through one of Ordeal's functions.
fn wrap(expr: &mut Expr, function: &str) {
    *expr = raw(format!("ordeal_{function}({expr})"));
}

/// An expression for a message, without the quotes that templates put around every name.
fn as_written(expr: &Expr) -> String {
    expr.to_string().replace('`', "")
}

fn unsupported(what: impl ToString) -> SqlError {
    let what = what.to_string();
    SqlError::new(format!("`{what}` cannot be checked")).help("write it another way").at(what)
}

fn unparenthesised(expr: &mut Expr) -> &mut Expr {
    match expr {
        Expr::Nested(inner) => unparenthesised(inner),
        other => other,
    }
}
