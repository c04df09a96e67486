//! Rewrites calls of functions.

use sqlparser::ast::{
    DuplicateTreatment, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArgumentClause,
    FunctionArguments, Ident, Value, WindowFrameUnits, WindowSpec, WindowType,
};

use super::compare::Test;
use super::functions::{FUNCTIONS, Treatment, treatment};
use super::query::plain;
use super::{Kinds, Rewriter, Rewritten, SqlError, raw, unsupported, wrap};
use crate::sql::functions::reads_clock;

const UNREPEATABLE: [&str; 6] =
    ["random", "randomblob", "now", "current_date", "current_time", "current_timestamp"];

impl Rewriter<'_> {
    /// The SQL for a call, and its kinds.
    pub(super) fn call(&mut self, function: &mut Function, written: &str) -> Rewritten<(String, Kinds)> {
        let name = plain(&function.name).to_ascii_lowercase();
        if UNREPEATABLE.contains(&name.as_str()) {
            return Err(unrepeatable(written));
        }
        let treatment = treatment(&name).ok_or_else(|| {
            let known = FUNCTIONS.iter().flat_map(|(_, names)| names.split(' '));
            SqlError::new(format!("there is no function `{name}`")).suggest(&name, known).at(&name)
        })?;
        self.clauses(function)?;
        let FunctionArguments::List(list) = &mut function.args else { return Err(unsupported(written)) };
        let distinct = list.duplicate_treatment == Some(DuplicateTreatment::Distinct);
        let mut arguments = Vec::new();
        for argument in &mut list.args {
            match argument {
                FunctionArg::Unnamed(FunctionArgExpr::Expr(argument)) => arguments.push(argument),
                FunctionArg::Unnamed(FunctionArgExpr::Wildcard) => {}
                _ => return Err(unsupported(written)),
            }
        }

        let kinds = match treatment {
            Treatment::Plain(kinds) => {
                let given: Vec<Kinds> =
                    arguments.into_iter().map(|argument| self.narrow(argument)).collect::<Rewritten<_>>()?;
                // A part of binary data is binary.
                match given.first() {
                    Some(whole) if name.starts_with("substr") && whole.contains(Kinds::BYTES) => *whole,
                    _ => kinds,
                }
            }
            Treatment::Opaque(kinds) => {
                for argument in arguments {
                    if self.expr(argument)?.kinds.is_mixed() && distinct {
                        self.uniform(written).apply(argument);
                    }
                }
                kinds
            }
            Treatment::Date(kinds, least) => {
                self.date_arguments(arguments, least, written)?;
                kinds
            }
            Treatment::Choice => self.choice(&name, arguments)?,
            Treatment::Comparison if arguments.is_empty() => Kinds::NONE,
            Treatment::Comparison => {
                let test = if name == "nullif" { Test::Equality } else { Test::Order };
                let first = arguments.remove(0);
                let kinds = self.compare(first, arguments, test, written)?;
                if test == Test::Order && kinds.may_be_wide() {
                    return Ok((format!("ordeal_from_sort_key({function})"), kinds));
                }
                kinds
            }
            Treatment::Arithmetic => {
                arguments.iter_mut().try_for_each(|argument| self.number(argument, written).map(drop))?;
                let arguments: Vec<String> = arguments.iter().map(ToString::to_string).collect();
                return Ok((exact(&name, function, &arguments), Kinds::ANY_NUMBER));
            }
        };
        Ok((function.to_string(), kinds))
    }

    fn choice(&mut self, name: &str, arguments: Vec<&mut Expr>) -> Rewritten<Kinds> {
        let count = arguments.len();
        let mut kinds = Kinds::NONE;
        for (index, argument) in arguments.into_iter().enumerate() {
            let these = self.expr(argument)?.kinds;
            match name {
                "typeof" => kinds = Kinds::TEXT,
                "if" | "iif" if index % 2 == 0 && index + 1 < count => {}
                "lag" | "lead" | "nth_value" if index == 1 => {}
                _ => kinds |= these,
            }
        }
        Ok(kinds)
    }

    fn date_arguments(&mut self, arguments: Vec<&mut Expr>, least: usize, written: &str) -> Rewritten {
        if arguments.len() < least {
            return Err(unrepeatable(written));
        }
        for (index, argument) in arguments.into_iter().enumerate() {
            if let Expr::Value(literal) = argument
                && let Value::SingleQuotedString(text) = &literal.value
                // In place of a time, `subsec` means now.
                && (reads_clock(text) || (index < least && text.to_ascii_lowercase().starts_with("subsec")))
            {
                return Err(unrepeatable(written));
            }
            self.narrow(argument)?;
            wrap(argument, "no_clock");
        }
        Ok(())
    }

    fn clauses(&mut self, function: &mut Function) -> Rewritten {
        if let Some(filter) = &mut function.filter {
            self.expr(filter)?;
        }
        if let Some(WindowType::WindowSpec(window)) = &mut function.over {
            self.window(window)?;
        }
        let FunctionArguments::List(list) = &mut function.args else { return Ok(()) };
        list.clauses.iter_mut().try_for_each(|clause| match clause {
            FunctionArgumentClause::OrderBy(terms) => {
                terms.iter_mut().try_for_each(|term| self.sort_term(&mut term.expr))
            }
            other => Err(unsupported(other)),
        })
    }

    pub(super) fn window(&mut self, window: &mut WindowSpec) -> Rewritten {
        for term in &mut window.partition_by {
            let clause = format!("partition by {term}");
            if self.expr(term)?.kinds.is_mixed() {
                self.uniform(&clause).apply(term);
            }
        }
        // A range is measured on the numbers themselves.
        let by_range =
            window.window_frame.as_ref().is_some_and(|frame| frame.units == WindowFrameUnits::Range);
        for term in &mut window.order_by {
            if by_range { self.expr(&mut term.expr).map(drop)? } else { self.sort_term(&mut term.expr)? }
        }
        Ok(())
    }
}

fn unrepeatable(written: &str) -> SqlError {
    SqlError::new(format!("`{written}` gives another answer each time, so a run could not be judged again"))
        .help("compare with times in the evidence, such as history.ended, or use `within`")
        .at(written)
}

fn exact(name: &str, function: &Function, arguments: &[String]) -> String {
    // The same call, with its `distinct`, `filter` and `over`, of another function.
    let call = |name: &str, argument: String| {
        let mut function = Function { name: vec![Ident::new(name)].into(), ..function.clone() };
        if let FunctionArguments::List(list) = &mut function.args {
            list.args = vec![FunctionArg::Unnamed(FunctionArgExpr::Expr(raw(argument)))];
        }
        function.to_string()
    };
    let sum = |term: &String| match function.over {
        None => call("ordeal_sum", term.clone()),
        Some(_) => format!(
            "ordeal_sum_list({})",
            call("group_concat", format!("ordeal_text(ordeal_add({term}, 0))"))
        ),
    };
    match (name, arguments) {
        ("sum", [term]) => sum(term),
        ("total", [term]) => format!("coalesce({}, 0)", sum(term)),
        ("avg", [term]) => format!("ordeal_divide({}, {})", sum(term), call("count", term.clone())),
        ("abs", [number]) => format!("ordeal_abs({number})"),
        ("round", [number]) => format!("ordeal_round({number}, 0)"),
        ("round", [number, places]) => format!("ordeal_round({number}, {places})"),
        // SQLite says what is wrong with the arguments.
        _ => function.to_string(),
    }
}
