//! Rewrites expressions.

use sqlparser::ast::{
    BinaryOperator as Op, CaseWhen, Expr, Ident, InTarget, UnaryOperator, Value, ValueWithSpan,
};

use super::compare::Test;
use super::{Kinds, Rewriter, Rewritten, SqlError, Typed, as_written, precedence, raw, unsupported, wrap};
use crate::sql::{number, quote_text};

impl Rewriter<'_> {
    pub(super) fn expr(&mut self, expr: &mut Expr) -> Rewritten<Typed> {
        match expr {
            Expr::Identifier(name) => Ok(self.column(None, name)),
            Expr::CompoundIdentifier(parts) => match parts.as_slice() {
                [table, name] => Ok(self.column(Some(table), name)),
                _ => Err(unsupported(expr)),
            },
            Expr::Nested(inner) => self.expr(inner),
            Expr::Collate { expr: inner, .. } => Ok(self.expr(inner)?.kinds.into()),
            Expr::Subquery(query) => {
                Ok(self.query(query)?.fields.first().map_or(Kinds::NONE, |field| field.typed.kinds).into())
            }
            _ => {
                let written = as_written(expr);
                precedence::regroup(expr);
                self.computed(expr, &written).map(Typed::from)
            }
        }
    }

    fn computed(&mut self, expr: &mut Expr, written: &str) -> Rewritten<Kinds> {
        match expr {
            Expr::Value(value) => {
                let (sql, kinds) = literal(value)?;
                *expr = raw(sql);
                return Ok(kinds);
            }
            Expr::BinaryOp { left, op, right } => {
                let (replacement, kinds) = self.binary(left, op, right, written)?;
                replacement.into_iter().for_each(|sql| *expr = raw(sql));
                return Ok(kinds);
            }
            Expr::UnaryOp { op: UnaryOperator::Plus, expr: inner } => return Ok(self.expr(inner)?.kinds),
            Expr::UnaryOp { op: UnaryOperator::Minus, expr: inner } => {
                let kinds = self.number(inner, written)?;
                *expr = raw(format!("ordeal_subtract(0, {inner})"));
                return Ok(kinds | Kinds::NUMBER);
            }
            Expr::Cast { expr: inner, data_type, .. } => {
                self.expr(inner)?;
                let (sql, kinds) = cast(inner, &data_type.to_string());
                *expr = raw(sql);
                return Ok(kinds);
            }
            Expr::Case { operand, conditions, else_result, .. } => {
                return self.case(operand.as_deref_mut(), conditions, else_result.as_deref_mut(), written);
            }
            Expr::Function(function) => {
                let (sql, kinds) = self.call(function, written)?;
                *expr = raw(sql);
                return Ok(kinds);
            }
            _ => self.predicate(expr, written)?,
        }
        Ok(Kinds::NUMBER)
    }

    fn predicate(&mut self, expr: &mut Expr, written: &str) -> Rewritten {
        match expr {
            Expr::UnaryOp { expr: inner, .. }
            | Expr::IsNull(inner)
            | Expr::IsNotNull(inner)
            | Expr::IsTrue(inner)
            | Expr::IsNotTrue(inner)
            | Expr::IsFalse(inner)
            | Expr::IsNotFalse(inner) => self.expr(inner).map(drop),
            Expr::IsDistinctFrom(left, right) | Expr::IsNotDistinctFrom(left, right) => {
                self.compare(left, vec![right], Test::Equality, written).map(drop)
            }
            Expr::Between { expr, low, high, .. } => {
                self.compare(expr, vec![low, high], Test::Order, written).map(drop)
            }
            Expr::In { expr, target: InTarget::List(list), .. } => {
                self.compare(expr, list.iter_mut().collect(), Test::Equality, written).map(drop)
            }
            Expr::In { expr, target: InTarget::Subquery(query), .. } => self.membership(expr, query, written),
            Expr::Like { expr, pattern, escape_char, .. } => {
                self.refuse_double_quoted_text(expr, pattern)?;
                [expr, pattern]
                    .into_iter()
                    .chain(escape_char)
                    .try_for_each(|part| self.narrow(part).map(drop))
            }
            Expr::Exists { subquery, .. } => self.query(subquery).map(drop),
            _ => Err(unsupported(written)),
        }
    }

    /// The SQL that replaces the whole operation, if any does, and its kinds.
    fn binary(
        &mut self,
        left: &mut Expr,
        op: &Op,
        right: &mut Expr,
        written: &str,
    ) -> Rewritten<(Option<String>, Kinds)> {
        let function = match op {
            Op::Plus => "add",
            Op::Minus => "subtract",
            Op::Multiply => "multiply",
            Op::Divide => "divide",
            Op::Modulo => "remainder",
            Op::Eq | Op::NotEq | Op::Is | Op::IsNot => {
                return self
                    .compare(left, vec![right], Test::Equality, written)
                    .map(|_| (None, Kinds::NUMBER));
            }
            Op::Lt | Op::LtEq | Op::Gt | Op::GtEq => {
                return self.compare(left, vec![right], Test::Order, written).map(|_| (None, Kinds::NUMBER));
            }
            _ => {
                for side in [left, right] {
                    if self.expr(side)?.kinds.contains(Kinds::NUMBER)
                        && matches!(op, Op::StringConcat | Op::Glob)
                    {
                        wrap(side, "text");
                    }
                }
                let kinds = match op {
                    Op::StringConcat | Op::Arrow => Kinds::TEXT,
                    Op::LongArrow => Kinds::JSON,
                    _ => Kinds::NUMBER,
                };
                return Ok((None, kinds));
            }
        };
        self.number(left, written)?;
        self.number(right, written)?;
        Ok((Some(format!("ordeal_{function}({left}, {right})")), Kinds::ANY_NUMBER))
    }

    fn case(
        &mut self,
        operand: Option<&mut Expr>,
        branches: &mut [CaseWhen],
        otherwise: Option<&mut Expr>,
        written: &str,
    ) -> Rewritten<Kinds> {
        let mut conditions = branches.iter_mut().map(|branch| &mut branch.condition);
        match operand {
            Some(operand) => {
                self.compare(operand, conditions.collect(), Test::Equality, written).map(drop)?
            }
            None => conditions.try_for_each(|condition| self.expr(condition).map(drop))?,
        }
        let mut results = branches.iter_mut().map(|branch| &mut branch.result).chain(otherwise);
        results.try_fold(Kinds::NONE, |kinds, result| Ok(kinds | self.expr(result)?.kinds))
    }

    /// An operand of arithmetic.
    pub(super) fn number(&mut self, expr: &mut Expr, written: &str) -> Rewritten<Kinds> {
        let kinds = self.expr(expr)?.kinds;
        if kinds.is_certain() && !kinds.contains(Kinds::NUMBER) {
            return Err(SqlError::new(format!("`{written}` uses {} as a number", kinds.example().0))
                .help("convert it with cast(x as numeric)")
                .at(written));
        }
        Ok(kinds)
    }

    /// An argument of one of SQLite's own functions, to which a wide number goes as text.
    pub(super) fn narrow(&mut self, expr: &mut Expr) -> Rewritten<Kinds> {
        let kinds = self.expr(expr)?.kinds;
        if kinds.may_be_wide() {
            wrap(expr, "narrow");
        }
        Ok(kinds)
    }

    pub(super) fn sort_term(&mut self, term: &mut Expr) -> Rewritten {
        if self.expr(term)?.kinds.may_be_wide() {
            wrap(term, "sort_key");
        }
        Ok(())
    }

    /// Finds `state = "paid"` even where the table's columns are not known yet.
    pub(super) fn refuse_double_quoted_text(&mut self, left: &Expr, right: &Expr) -> Rewritten {
        let double_quoted = |expr: &Expr| match expr {
            Expr::Identifier(Ident { value, quote_style: Some('"'), .. }) => Some(value.clone()),
            _ => None,
        };
        match (double_quoted(left), double_quoted(right)) {
            (None, Some(text)) if self.find(None, &text).is_none() => Err(SqlError::new(format!(
                "\"{text}\" is in double quotes, which make it the name of a column"
            ))
            .help(format!("write '{text}' for text; if it is a column, put its table in front"))
            .at(format!("\"{text}\""))),
            _ => Ok(()),
        }
    }
}

fn literal(literal: &ValueWithSpan) -> Rewritten<(String, Kinds)> {
    let width = literal.span.end.column.saturating_sub(literal.span.start.column);
    Ok(match &literal.value {
        Value::Null => ("null".to_owned(), Kinds::NONE),
        Value::Boolean(flag) => (flag.to_string(), Kinds::NUMBER),
        Value::SingleQuotedString(text) => (quote_text(text), Kinds::TEXT),
        // The parser reads 0xff and x'ff' alike; only their widths differ.
        Value::HexStringLiteral(hex) if width == hex.len() as u64 + 2 => (format!("0x{hex}"), Kinds::NUMBER),
        Value::HexStringLiteral(hex) => (format!("x'{hex}'"), Kinds::BYTES),
        Value::Number(digits, _) if digits.parse::<i64>().is_ok() => (digits.clone(), Kinds::NUMBER),
        Value::Number(digits, _) => {
            let digits = digits.replace('_', "");
            let number = number::parse(&digits).ok_or_else(|| unsupported(&digits))?;
            (format!("ordeal_number('{digits}')"), Kinds::of_stored((&number).into()))
        }
        other => return Err(unsupported(other)),
    })
}

/// Reads the type's name by SQLite's rules of affinity.
fn cast(value: &Expr, to: &str) -> (String, Kinds) {
    let to = to.to_ascii_lowercase();
    if to.contains("int") {
        (format!("ordeal_integer({value})"), Kinds::ANY_NUMBER)
    } else if ["char", "clob", "text"].iter().any(|word| to.contains(word)) {
        (format!("cast(ordeal_text({value}) as text)"), Kinds::TEXT)
    } else if to.contains("blob") {
        (format!("cast(ordeal_text({value}) as blob)"), Kinds::BYTES)
    } else {
        (format!("ordeal_number({value})"), Kinds::ANY_NUMBER)
    }
}
