//! Keeps comparisons from mixing text, numbers and binary data.

use sqlparser::ast::{Expr, Query, SelectItem, SetExpr, Value};

use super::{Kinds, Rewriter, Rewritten, SqlError, Typed, raw, unparenthesised, unsupported, wrap};
use crate::sql::catalog::ColumnName;
use crate::sql::functions::CAST_HELP;
use crate::sql::quote_text;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Test {
    Equality,
    Order,
}

/// A function that checks values as they pass, with its further arguments.
pub(super) struct Guard {
    function: &'static str,
    arguments: String,
}

impl Guard {
    /// Lets through values of the same sort as `other`.
    fn comparable(other: &str, comparison: &str) -> Self {
        Self { function: "comparable", arguments: format!("{other}, {}", quote_text(comparison)) }
    }

    pub(super) fn around(&self, sql: &str) -> Expr {
        raw(format!("ordeal_{}({sql}, {})", self.function, self.arguments))
    }

    pub(super) fn apply(&self, expr: &mut Expr) {
        *expr = self.around(&expr.to_string());
    }
}

impl Rewriter<'_> {
    /// A guard for values that are all matched with each other.
    pub(super) fn uniform(&mut self, comparison: &str) -> Guard {
        Guard {
            function: "uniform",
            arguments: format!("{}, {}", self.next_number(), quote_text(comparison)),
        }
    }

    /// Rewrites a value and those that it is compared with, and returns the kinds of them all.
    pub(super) fn compare(
        &mut self,
        left: &mut Expr,
        others: Vec<&mut Expr>,
        test: Test,
        written: &str,
    ) -> Rewritten<Kinds> {
        if let Expr::Tuple(parts) = unparenthesised(left) {
            return self.compare_rows(parts, others, test, written);
        }
        for other in &others {
            self.refuse_double_quoted_text(left, other)?;
        }
        let mut operands: Vec<(&mut Expr, Typed)> = Vec::new();
        let mut texts = Vec::new();
        for operand in [left].into_iter().chain(others) {
            if let Expr::Value(literal) = unparenthesised(operand)
                && let Value::SingleQuotedString(text) = &literal.value
            {
                texts.push(text.clone());
            }
            let typed = self.expr(operand)?;
            operands.push((operand, typed));
        }
        if let [(_, a), (_, b)] = operands.as_slice() {
            self.note_pair(a, b, test, written)?;
        }
        // In `x in (y, 'a')`, the text is compared with `x` alone.
        let columns = if operands.len() == 2 { &operands[..] } else { &operands[..1] };
        for column in
            columns.iter().filter(|_| test == Test::Equality).filter_map(|(_, it)| it.origin.as_ref())
        {
            self.check_texts(column, &texts)?;
        }

        let certain = operands.iter().map(|(_, typed)| typed.kinds).find(|kinds| kinds.is_certain());
        let all = operands.iter().fold(Kinds::NONE, |all, (_, typed)| all | typed.kinds);
        let guard = match certain {
            Some(kinds) => Guard::comparable(kinds.example().1, written),
            None => Guard::comparable(&operands[0].0.to_string(), written),
        };
        for (index, (operand, typed)) in operands.into_iter().enumerate() {
            certain_mismatch(certain.unwrap_or_default(), typed.kinds, written)?;
            if typed.kinds.is_mixed() && (certain.is_some() || index > 0) {
                guard.apply(operand);
            }
            if test == Test::Order && all.may_be_wide() {
                wrap(operand, "sort_key");
            }
        }
        Ok(all)
    }

    fn compare_rows(
        &mut self,
        left: &mut [Expr],
        others: Vec<&mut Expr>,
        test: Test,
        written: &str,
    ) -> Rewritten<Kinds> {
        let mut rows = Vec::new();
        for other in others {
            match unparenthesised(other) {
                Expr::Tuple(row) if row.len() == left.len() => rows.push(row),
                _ => return Err(unsupported(written)),
            }
        }
        for (index, part) in left.iter_mut().enumerate() {
            self.compare(part, rows.iter_mut().map(|row| &mut row[index]).collect(), test, written)?;
        }
        Ok(Kinds::ANY)
    }

    /// Refuses a text that a built-in column can never equal.
    fn check_texts(&mut self, (table, column): &ColumnName, texts: &[String]) -> Rewritten {
        let Some(domain) = self.catalog.domain(table, column) else { return Ok(()) };
        for text in texts {
            domain.check(column, text)?;
            if domain.takes_for_service(text) {
                self.notes.services.push((text.clone(), self.part));
            }
        }
        Ok(())
    }

    /// Notes the keys of a join. A column that equals itself is a name that missed its table.
    fn note_pair(&mut self, a: &Typed, b: &Typed, test: Test, written: &str) -> Rewritten {
        match (&a.source, &b.source) {
            (Some(this), Some(that)) if this == that => {
                Err(SqlError::new(format!("`{written}` compares a column with itself"))
                    .help("put a table in front of each name; one of them is not in the table that you meant")
                    .at(written))
            }
            (Some((this, _)), Some((that, _))) if this != that && test == Test::Equality => {
                self.notes.join_keys.extend(a.origin.iter().chain(&b.origin).cloned());
                Ok(())
            }
            _ => Ok(()),
        }
    }

    /// `left in (select ...)`.
    pub(super) fn membership(&mut self, left: &mut Expr, query: &mut Query, written: &str) -> Rewritten {
        let parts = match unparenthesised(left) {
            Expr::Tuple(parts) => parts.iter_mut().collect(),
            single => vec![single],
        };
        let result = self.query(query)?;
        for (index, part) in parts.into_iter().enumerate() {
            let this = self.expr(part)?;
            let Some(that) = result.fields.get(index).filter(|_| result.open.is_empty()) else { continue };
            if this.source.is_some() && this.source == that.typed.source {
                return Err(SqlError::new(format!(
                    "`{}` is not a column of the subquery's tables",
                    that.name
                ))
                .help("it means the outer row's own value, which always matches; check its name")
                .at(written));
            }
            let (these, those) = (this.kinds, that.typed.kinds);
            certain_mismatch(these, those, written)?;
            if these.is_mixed() && those.is_mixed() {
                let guard = self.uniform(written);
                guard.apply(part);
                guard_result(&mut query.body, index, &guard)?;
            } else if these.is_mixed() && those.is_certain() {
                Guard::comparable(those.example().1, written).apply(part);
            } else if these.is_certain() && those.is_mixed() {
                guard_result(&mut query.body, index, &Guard::comparable(these.example().1, written))?;
            }
        }
        Ok(())
    }
}

/// Fails if every value of one side is of another sort than every value of the other.
pub(super) fn certain_mismatch(these: Kinds, those: Kinds, comparison: &str) -> Rewritten {
    if these.is_certain() && those.is_certain() && (these | those).is_mixed() {
        let (this, that) = (these.example().0, those.example().0);
        return Err(SqlError::new(format!("`{comparison}` compares {this} with {that}"))
            .help(CAST_HELP)
            .at(comparison));
    }
    Ok(())
}

/// Guards one column of a query's result.
pub(super) fn guard_result(body: &mut SetExpr, index: usize, guard: &Guard) -> Rewritten {
    match body {
        SetExpr::Select(select) => {
            for (position, item) in select.projection.iter_mut().enumerate().take(index + 1) {
                let SelectItem::ExprWithAlias { expr, .. } = item else {
                    return Err(SqlError::new("a column that `*` stands for may hold both text and numbers")
                        .help("name the columns, so that their values can be checked"));
                };
                if position == index {
                    guard.apply(expr);
                }
            }
        }
        SetExpr::Query(query) => guard_result(&mut query.body, index, guard)?,
        SetExpr::SetOperation { left, right, .. } => {
            guard_result(left, index, guard)?;
            guard_result(right, index, guard)?;
        }
        SetExpr::Values(values) => {
            values
                .rows
                .iter_mut()
                .filter_map(|row| row.content.get_mut(index))
                .for_each(|value| guard.apply(value));
        }
        other => return Err(unsupported(other)),
    }
    Ok(())
}
