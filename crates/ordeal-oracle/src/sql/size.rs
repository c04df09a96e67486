//! Refuses SQL that SQLite would take too long to compile, since it cannot be interrupted then.

use std::collections::{HashMap, HashSet};
use std::ops::ControlFlow;

use sqlparser::ast::{Expr, Query, Select, SelectItem, Visit, Visitor, visit_expressions};

use super::error::SqlError;

const LONGEST: usize = 1 << 20;
const MOST_SELECTS: usize = 1_000;
const MOST_COPIES: u64 = 100_000;

pub(super) fn check_text(sql: &str) -> Result<(), SqlError> {
    let selects = || sql.as_bytes().windows(6).filter(|word| word.eq_ignore_ascii_case(b"select")).count();
    if sql.len() > LONGEST || selects() > MOST_SELECTS {
        return Err(SqlError::new(format!(
            "this SQL is over the limit of 1 MiB, or of {MOST_SELECTS} selects"
        )));
    }
    Ok(())
}

/// SQLite copies the expression of a subquery's column to each use of it, so a chain of `a + a as a`
/// doubles at every step.
pub(super) fn check_copies(tree: &impl Visit) -> Result<(), SqlError> {
    match tree.visit(&mut Copies::default()) {
        ControlFlow::Continue(()) => Ok(()),
        ControlFlow::Break(()) => {
            let message = format!("a column of this query is over the limit of {MOST_COPIES} terms");
            Err(SqlError::new(message).help("each use of a subquery's column counts all its terms again"))
        }
    }
}

#[derive(Default)]
struct Copies {
    /// The most terms that a column of each name has had.
    terms: HashMap<String, u64>,
    /// The columns that `with name(a, b)` names. Any expression may be theirs.
    listed: HashSet<String>,
    largest_unnamed: u64,
}

impl Copies {
    fn of(&self, expression: &Expr) -> u64 {
        let mut sum = 0_u64;
        let _ = visit_expressions(expression, |part| {
            let name = match part {
                Expr::Identifier(name) => Some(name),
                Expr::CompoundIdentifier(names) => names.last(),
                _ => None,
            };
            if let Some(name) = name.map(|name| name.value.to_lowercase()) {
                let listed = if self.listed.contains(&name) { self.largest_unnamed } else { 1 };
                sum = sum.saturating_add(self.terms.get(&name).map_or(listed, |terms| listed.max(*terms)));
            }
            ControlFlow::<()>::Continue(())
        });
        sum.max(1)
    }
}

impl Visitor for Copies {
    type Break = ();

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<()> {
        let columns = query.with.iter().flat_map(|with| &with.cte_tables).flat_map(|it| &it.alias.columns);
        self.listed.extend(columns.map(|column| column.name.value.to_lowercase()));
        ControlFlow::Continue(())
    }

    fn post_visit_select(&mut self, select: &Select) -> ControlFlow<()> {
        let columns = select.projection.iter().filter_map(|item| match item {
            SelectItem::ExprWithAlias { expr, alias } => Some((Some(alias), self.of(expr))),
            SelectItem::UnnamedExpr(expr) => Some((None, self.of(expr))),
            _ => None,
        });
        for (alias, terms) in columns.collect::<Vec<_>>() {
            let most = match alias {
                _ if terms > MOST_COPIES => return ControlFlow::Break(()),
                Some(alias) => self.terms.entry(alias.value.to_lowercase()).or_default(),
                None => &mut self.largest_unnamed,
            };
            *most = terms.max(*most);
        }
        ControlFlow::Continue(())
    }
}
